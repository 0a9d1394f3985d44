"""The networks cut into the graphs that back ends compile, each for one picture.

A cut falls wherever the host must step in (tracking, cropping), where results are reused
across frames (the scene), and on both sides of the heatmap head, which is a kernel on CUDA.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn

from jointgaze_engines import spec
from jointgaze_engines.networks import store
from jointgaze_engines.networks.attention import Attention, Looks, mean_map
from jointgaze_engines.networks.detector import Detector
from jointgaze_engines.networks.person import Person
from jointgaze_engines.networks.pjat import Tokens
from jointgaze_engines.networks.scene import Neck, SceneBackbone, View


class SceneGraph(nn.Module):
    def __init__(self, backbone: SceneBackbone, neck: Neck) -> None:
        super().__init__()
        self.backbone, self.neck = backbone, neck

    def forward(self, bgr: Tensor) -> Tensor:
        return self.neck(self.backbone(bgr))


class GazeGraph(nn.Module):
    """Each person's heatmap, point, state and target; then PJAT's tokens and H_AT."""

    def __init__(self, attention: Attention) -> None:
        super().__init__()
        self.attention = attention

    def forward(
        self,
        features: Tensor,
        heads: Tensor,
        traits: Tensor,
        balls: Tensor,
        stretch: Tensor,
        scene: Tensor,
    ) -> tuple[Tensor, ...]:
        view = View(features, heads, traits, torch.ones_like(heads[..., 0]), balls, stretch, scene)
        looks = self.attention.looks(self.attention.decoder(view))
        return *looks, *self.attention.encoder(view), mean_map(looks.maps, view.present)


class GroupsGraph(nn.Module):
    """The peak of H_F, then each candidate group's point, membership and confidence."""

    def __init__(self, attention: Attention) -> None:
        super().__init__()
        self.attention = attention

    def forward(
        self, features: Tensor, heads: Tensor, traits: Tensor, stretch: Tensor, scene: Tensor,
        maps: Tensor, points: Tensor, states: Tensor, targets: Tensor,
        joint: Tensor, tokens: Tensor, h_f: Tensor,
    ) -> tuple[Tensor, Tensor]:  # fmt: skip
        present = torch.ones_like(heads[..., 0])
        view = View(features, heads, traits, present, torch.empty(0), stretch, scene)
        looks = Looks(maps, points, states, targets)
        peaks = self.attention.peaks(view, looks, Tokens(joint, tokens), h_f, spec.MAX_GROUPS)
        rows = [peaks.points, self.attention.confidence(peaks)[..., None], peaks.members.sigmoid()]
        return self.attention.peak(h_f), torch.cat(rows, dim=-1)


@dataclass
class Networks:
    """Loads each graph's module from a folder of weights, when first asked."""

    folder: Path

    @cached_property
    def attention(self) -> Attention:
        return store.load(Attention, self.folder)

    def module(self, graph: str, half: bool = False) -> nn.Module:
        """With `half`, the backbones run in fp16. Coordinates and probabilities never do."""
        dtype = torch.float16 if half else torch.float32
        match graph:
            case "detector":
                return store.load(Detector, self.folder).to(dtype)
            case "person":
                return store.load(Person, self.folder).to(dtype)
            case "scene":
                backbone = store.load(SceneBackbone, self.folder).to(dtype)
                return SceneGraph(backbone, self.attention.neck).eval()
            case "gaze":
                return GazeGraph(self.attention).eval()
            case "heatmap":
                return self.attention.heatmap
            case "groups":
                return GroupsGraph(self.attention).eval()
        raise ValueError(f"no graph is called {graph!r}")
