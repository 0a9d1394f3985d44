"""The networks cut into the graphs that back ends compile.

A cut falls wherever the host must step in (tracking), where results are reused across frames
(the scene), and on both sides of the heatmap head, which is a kernel on CUDA.
"""

from functools import cached_property

import torch
from torch import Tensor, nn

from jointgaze_engines import spec
from jointgaze_engines.networks import gazelle, store
from jointgaze_engines.networks.attention import Attention, Looks, mean_map
from jointgaze_engines.networks.decoder import Gaze, View
from jointgaze_engines.networks.detector import Detector
from jointgaze_engines.networks.person import Person
from jointgaze_engines.networks.pjat import Tokens
from jointgaze_engines.networks.scene import Scene


class SportsGraph(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, bgr: Tensor, motion: Tensor) -> tuple[Tensor, ...]:
        return self.detector.sports(bgr, motion)


class SceneGraph(nn.Module):
    """Our features, and Gaze-LLE's if it is used. Each has its own input."""

    def __init__(self, networks: list[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)

    def forward(self, *pictures: Tensor) -> tuple[Tensor, ...]:
        return tuple(network(x) for network, x in zip(self.networks, pictures, strict=True))


class GazeGraph(nn.Module):
    """From a `View`: each person's `Looks`, then PJAT's tokens, then H_AT."""

    def __init__(self, attention: Attention, foreign: gazelle.GazelleDecoder | None) -> None:
        super().__init__()
        self.attention, self.foreign = attention, foreign

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        view = View(*inputs[: len(View._fields)])
        gaze = self.attention.decoder(view)
        if self.foreign:
            gaze = _replaced(gaze, *self.foreign(inputs[-1], view.heads))
        looks = self.attention.looks(gaze)
        return *looks, *self.attention.encoder(view), mean_map(looks.maps, view.present)


class GroupsGraph(nn.Module):
    """The peak of H_F, then each candidate group's point, confidence and membership."""

    def __init__(self, attention: Attention) -> None:
        super().__init__()
        self.attention = attention

    def forward(self, *inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Take a `View`, `Looks`, PJAT's tokens and H_F."""
        *seen, joint, tokens, h_f = inputs
        view, looks = View(*seen[: len(View._fields)]), Looks(*seen[len(View._fields) :])
        peaks = self.attention.peaks(view, looks, Tokens(joint, tokens), h_f, spec.MAX_GROUPS)
        rows = [peaks.points, self.attention.confidence(peaks)[..., None], peaks.members.sigmoid()]
        return self.attention.peak(h_f), torch.cat(rows, dim=-1)


class Networks:
    """Loads each graph's module when first asked."""

    def __init__(self, setup: spec.Setup) -> None:
        self.setup = setup
        self._modules: dict[tuple[str, bool], nn.Module] = {}

    @cached_property
    def attention(self) -> Attention:
        return store.load(Attention, self.setup.weights, self.setup.tier)

    def module(self, graph: str, half: bool = False) -> nn.Module:
        """With `half`, the backbones run in fp16. Coordinates and probabilities never do."""
        if (graph, half) not in self._modules:
            module = self._load(graph).eval()
            large = graph in ("detector", "person", "scene")
            self._modules[graph, half] = module.half() if half and large else module
        return self._modules[graph, half]

    def _load(self, graph: str) -> nn.Module:
        folder, tier, foreign = self.setup.weights, self.setup.tier, self.setup.gaze_model
        match graph:
            case "detector":
                detector = store.load(Detector, folder, self.setup.detector_tier)
                return SportsGraph(detector) if self.setup.scene == "sports" else detector
            case "person":
                return store.load(Person, folder, tier)
            case "scene":
                others = [gazelle.load_scene(foreign)] if foreign else []
                return SceneGraph([store.load(Scene, folder, tier), *others])
            case "gaze":
                return GazeGraph(self.attention, gazelle.load_decoder(foreign) if foreign else None)
            case "heatmap":
                return self.attention.heatmap
            case "groups":
                return GroupsGraph(self.attention)
        raise ValueError(f"no graph is called {graph!r}")


def _replaced(gaze: Gaze, heat: Tensor, inside: Tensor | None) -> Gaze:
    """Another model's heatmaps. Ours still shares out the states in which it sees no target."""
    if inside is None:
        return gaze._replace(heat=heat)
    inside = inside[..., None]
    states = torch.cat([inside, (1 - inside) * gaze.state[..., 1:].softmax(-1)], dim=-1)
    return gaze._replace(heat=heat, state=(states + 1e-6).log())
