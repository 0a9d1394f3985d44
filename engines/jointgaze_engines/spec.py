"""The sizes and class names that the networks, their training and their callers agree on."""

from pathlib import Path

import numpy as np

SHIPPED_WEIGHTS = Path(__file__).parent / "weights"

SCENES = ("room", "sports")
STATES = ("inside", "outside", "camera", "unknown")
ACTIONS = ("stand", "sit", "move", "crouch", "handle", "reach", "jump", "lie")
# The first class stands for every word that is not listed.
TARGETS = (
    "other", "ball", "person", "face", "chessboard", "hands", "screen", "floor", "book", "hoop",
    "water", "horse", "phone", "food", "paper", "board", "bike", "dog", "car", "guitar",
)  # fmt: skip

MAX_PEOPLE = 32
MAX_GROUPS = MAX_PEOPLE // 2
HEAD_CANDIDATES = 48
BALL_CANDIDATES = 8
HEAD_ASPECT = 0.85  # width over height of every head box

# The detector sees the picture at about this many pixels, whatever its shape.
DETECTOR_PIXELS = {"room": 512 * 288, "sports": 896 * 512}
DETECTOR_SIDES = (64, 1280)  # least and most pixels on a side

HEAD_CROP = 80
BODY_CROP = 64
EMBEDDING = 64
SCENE_SIDE = 224
HEATMAP_SIDE = 32

# Columns of the person network's output. Every column can be averaged over time.
GAZE = slice(0, 2)  # direction in the picture's plane; its length is the certainty
DEPTH = slice(2, 3)  # the gaze's z, away from the camera
STATE = slice(3, 3 + len(STATES))
ACTION = slice(STATE.stop, STATE.stop + len(ACTIONS))
TRAITS = ACTION.stop + EMBEDDING


def weights_file(folder: Path, network: str) -> Path:
    return folder / f"{network}.safetensors"


def one_hot_scene(scene: str) -> np.ndarray:
    return np.array([[kind == scene for kind in SCENES]], np.float32)
