"""Runs a published Gaze-LLE checkpoint (Ryan et al., CVPR 2025) as the scene branch.

The layers that a checkpoint fills bear the names that they have in it.
"""

from pathlib import Path
from typing import Any

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

from jointgaze_engines import spec
from jointgaze_engines.errors import EngineError
from jointgaze_engines.networks import store
from jointgaze_engines.networks.dino import Dino

SIDE = 448
GRID = SIDE // spec.PATCH
WIDTH = 256
VIT_SIZES = {768: "base", 1024: "large"}
NATIVE_GRID = 37  # of DINOv2's position embedding
# Gaze-LLE's point is its heatmap's peak and ours is a mean, which a broad floor or a second
# bump would drag away. The heatmap is raised to this power first.
SHARPNESS = 4.0


class GazelleScene(nn.Module):
    """Turns (B, SIDE, SIDE, 3) BGR bytes into (B, WIDTH, GRID, GRID) features."""

    pos_embed: Tensor

    def __init__(self, size: str) -> None:
        super().__init__()
        self.dino = Dino(size, SIDE, adapted_blocks=0)
        self.linear = nn.Conv2d(self.dino.width, WIDTH, 1)
        self.register_buffer("pos_embed", torch.zeros(WIDTH, GRID, GRID))

    def forward(self, bgr: Tensor) -> Tensor:
        return (self.linear(self.dino(bgr)) + self.pos_embed).float()


class GazelleDecoder(nn.Module):
    """Takes the scene's features and (B, N, 4) xyxy heads in 0..1. Each person is decoded alone."""

    def __init__(self, inout: bool) -> None:
        super().__init__()
        self.inout = inout
        self.head_token = nn.Embedding(1, WIDTH)
        self.transformer = nn.Sequential(*(Block(WIDTH, num_heads=8) for _ in range(3)))
        self.heatmap_head = nn.Sequential(
            nn.ConvTranspose2d(WIDTH, WIDTH, 2, stride=2), nn.Conv2d(WIDTH, 1, 1, bias=False)
        )
        if inout:
            self.inout_token = nn.Embedding(1, WIDTH)
            self.inout_head = nn.Sequential(  # the identity holds the place of a dropout
                nn.Linear(WIDTH, 128), nn.ReLU(), nn.Identity(), nn.Linear(128, 1)
            )

    def forward(self, features: Tensor, heads: Tensor) -> tuple[Tensor, Tensor | None]:
        """(B, N, HEATMAP_SIDE ** 2) logits of where the target is, and `heatmaps`' probability."""
        maps, inside = self.heatmaps(features, heads)
        stack = maps.reshape(-1, 1, 2 * GRID, 2 * GRID)
        pooled = functional.avg_pool2d(stack, 2 * GRID // spec.HEATMAP_SIDE)
        heat = SHARPNESS * pooled.clamp(min=1e-12).log()
        return heat.reshape(heads.shape[0], -1, spec.HEATMAP_SIDE**2), inside

    def heatmaps(self, features: Tensor, heads: Tensor) -> tuple[Tensor, Tensor | None]:
        """Gaze-LLE's own (B, N, 64, 64) maps, and with `inout`, (B, N) P(target in the picture)."""
        mark, pictures = self.head_token.weight, heads.shape[0]
        scene = features.to(mark.dtype).flatten(2).transpose(1, 2)
        tokens = scene[:, None] + head_prompt(heads).to(mark.dtype)[..., None] * mark
        tokens = tokens.reshape(-1, GRID**2, WIDTH)
        if self.inout:
            first = self.inout_token.weight + torch.zeros_like(tokens[:, :1])
            tokens = torch.cat([first, tokens], dim=1)
        tokens = self.transformer(tokens)
        cells = tokens[:, -(GRID**2) :].transpose(1, 2).reshape(-1, WIDTH, GRID, GRID)
        maps = self.heatmap_head(cells).float().sigmoid().reshape(pictures, -1, 2 * GRID, 2 * GRID)
        if not self.inout:
            return maps, None
        return maps, self.inout_head(tokens[:, 0]).float().sigmoid().reshape(pictures, -1)


def head_prompt(heads: Tensor) -> Tensor:
    """1 in the cells that each head covers: (B, N, GRID ** 2)."""
    low, high = (heads[..., None] * GRID).clamp(0, GRID).split(2, dim=2)
    steps = torch.arange(GRID, dtype=heads.dtype, device=heads.device)
    # Gaze-LLE only rounds the edges, which leaves nothing of a small head. The cell under the
    # centre lies between the rounded edges whenever any does, so other prompts are unchanged.
    centre = ((low + high) / 2).floor().clamp(max=GRID - 1)
    covered = (steps >= low.round()) & (steps < high.round()) | (steps == centre)
    columns, rows = covered.to(heads.dtype).split(1, dim=2)
    return (rows.transpose(2, 3) * columns).flatten(2)


def load_decoder(path: Path) -> GazelleDecoder:
    return _load(path)[1]


def load_scene(path: Path) -> GazelleScene:
    """The checkpoint holds no DINOv2: that comes from the hub."""
    scene = _load(path)[0]
    native: Any = Dino(scene.dino.size, NATIVE_GRID * spec.PATCH, adapted_blocks=0)
    state = store.fill_dinos(native).vit.state_dict()
    # Gaze-LLE was trained on Meta's resizing of the position embedding, which is not timm's.
    first, places = state["pos_embed"].split([1, NATIVE_GRID**2], dim=1)
    places = places.transpose(1, 2).reshape(1, -1, NATIVE_GRID, NATIVE_GRID)
    places = functional.interpolate(places, scale_factor=(GRID + 0.1) / NATIVE_GRID, mode="bicubic")
    state["pos_embed"] = torch.cat([first, places.flatten(2).transpose(1, 2)], dim=1)
    scene.dino.vit.load_state_dict(state, assign=True)
    return scene


def _load(path: Path) -> tuple[GazelleScene, GazelleDecoder]:
    """Both halves, without DINOv2's weights. Every key must match."""
    refusal = f"{path} is not a Gaze-LLE checkpoint"
    try:
        with path.open("rb") as file:
            try:
                state = torch.load(file, map_location="cpu", weights_only=True)
            except Exception as error:  # junk raises many kinds, OSError among them
                raise EngineError(f"{refusal}: PyTorch cannot read it as plain tensors") from error
    except OSError as error:
        raise EngineError(f"cannot read {path}: {error.strerror}") from error
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise EngineError(f"{refusal}: it is not a dictionary of tensors")
    shapes = {str(key): tuple(value.shape) for key, value in state.items()}
    sizes: dict[tuple, str] = {(WIDTH, width, 1, 1): size for width, size in VIT_SIZES.items()}
    # An unknown backbone is refused below, by the shape of this key.
    scene = GazelleScene(sizes.get(shapes.get("linear.weight", ()), "base"))
    decoder = GazelleDecoder(inout=any(key.startswith("inout_") for key in shapes))
    wanted = store.own_state(scene) | decoder.state_dict()
    for fault, keys in (("missing", wanted.keys() - shapes), ("extra", shapes.keys() - wanted)):
        if keys:
            more = f" and {len(keys) - 3} more" if len(keys) > 3 else ""
            raise EngineError(f"{refusal}: {fault} {', '.join(sorted(keys)[:3])}{more}")
    for key, value in wanted.items():
        if shapes[key] != value.shape:
            raise EngineError(f"{refusal}: {key} is {shapes[key]}, not {tuple(value.shape)}")
        value.copy_(state[key])
    return scene.eval().requires_grad_(False), decoder.eval().requires_grad_(False)
