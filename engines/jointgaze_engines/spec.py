"""The sizes and class names that the networks, their training and their callers agree on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

SHIPPED_WEIGHTS = Path(__file__).parent / "weights"
SHIPPED_VIT = SHIPPED_WEIGHTS / "dinov2-small.safetensors"

NETWORKS = ("detector", "person", "scene", "attention")
SCENES = ("room", "sports")
STATES = ("inside", "outside", "camera", "unknown")
ACTIONS = ("stand", "sit", "move", "crouch", "handle", "reach", "jump", "lie")
# The first class stands for every word that is not listed.
TARGETS = (
    "other", "ball", "person", "face", "chessboard", "hands", "screen", "floor", "book", "hoop",
    "water", "horse", "phone", "food", "paper", "board", "bike", "dog", "car", "guitar",
)  # fmt: skip

GPU_BATCH = 8  # pictures
MAX_PEOPLE = 32
MAX_GROUPS = MAX_PEOPLE // 2
HEAD_CANDIDATES = 48
BALL_CANDIDATES = 8
HEAD_ASPECT = 0.85  # width over height of every head box

DETECTOR_SIDES = (64, 1280)  # least and most pixels on a side

EMBEDDING = 64
PATCH = 14  # DINOv2's
HEATMAP_SIDE = 32
GAZE_MODEL_SIDE = 448

# Columns of the person network's output. Every column can be averaged over time.
GAZE = slice(0, 2)  # direction in the picture's plane; its length is the certainty
DEPTH = slice(2, 3)  # the gaze's z, away from the camera
STATE = slice(3, 3 + len(STATES))
ACTION = slice(STATE.stop, STATE.stop + len(ACTIONS))
TRAITS = ACTION.stop + EMBEDDING


@dataclass(frozen=True)
class Tier:
    """One `quality`: the networks have the same shape in each, but not the same size."""

    name: str
    vit: str  # the size of DINOv2
    vit_everywhere: bool  # in the detector and the person network too, not only for the scene
    room_pixels: int  # the detector sees a picture at about this many, whatever its shape
    sports_pixels: int
    detector_width: int
    head_crop: int
    body_crop: int
    scene_side: int
    scene_width: int

    @property
    def grid(self) -> int:
        """The side of the scene's feature map."""
        return self.scene_side // PATCH


FAST = Tier("fast", "small", False, 512 * 288, 896 * 512, 48, 80, 64, 224, 64)
ACCURATE = Tier("accurate", "base", True, 640 * 352, 1280 * 704, 96, 112, 112, 336, 128)
TIERS = {tier.name: tier for tier in (FAST, ACCURATE)}


@dataclass(frozen=True)
class Setup:
    """Which networks run."""

    weights: Path = SHIPPED_WEIGHTS
    tier: Tier = FAST
    scene: str = "room"
    gaze_model: Path | None = None  # a Gaze-LLE checkpoint
    side_by_side: bool = False  # each stage has a thread, so they share the processor's cores
    cores: int | None = None  # that it may use, if not all

    @property
    def detector_tier(self) -> Tier:
        """Small heads and balls need pixels more than they need a transformer."""
        return FAST if self.scene == "sports" else self.tier

    @property
    def detector_pixels(self) -> int:
        return self.tier.sports_pixels if self.scene == "sports" else self.tier.room_pixels

    @property
    def scene_sides(self) -> tuple[int, ...]:
        return (self.tier.scene_side, GAZE_MODEL_SIDE)[: 2 if self.gaze_model else 1]

    def files(self, graph: str) -> list[Path]:
        """The files of weights that a graph is made from."""
        if graph == "detector":
            return [weights_file(self.weights, graph, self.detector_tier)]
        own = weights_file(self.weights, graph if graph in NETWORKS else "attention", self.tier)
        shipped = [SHIPPED_VIT] if graph == "scene" else []
        foreign = [self.gaze_model] if self.gaze_model and graph in ("scene", "gaze") else []
        return [own, *shipped, *foreign]


def weights_file(folder: Path, network: str, tier: Tier) -> Path:
    return folder / f"{tier.name}-{network}.safetensors"


def one_hot_scene(scene: str) -> np.ndarray:
    return np.array([[kind == scene for kind in SCENES]], np.float32)
