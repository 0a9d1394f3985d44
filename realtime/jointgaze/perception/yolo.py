"""Finds heads with an Ultralytics checkpoint. Only this module imports that AGPL package."""

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from jointgaze.errors import JointgazeError
from jointgaze_engines import pictures, spec
from jointgaze_engines.inference import Detections
from jointgaze_engines.pictures import Floats, Pyramid

INPUT_SIDE = {"room": 640, "sports": 1280}
LEAST_SCORE = 0.1
COCO_KEYPOINTS = 17
FACE, EARS, SHOULDERS = slice(0, 5), slice(3, 5), slice(5, 7)


class YoloDetector:
    def __init__(self, checkpoint: Path, scene: str) -> None:
        if not checkpoint.is_file():
            raise JointgazeError(f"the detector {checkpoint} does not exist")
        self._model = _load(checkpoint)
        self._side = INPUT_SIDE[scene]
        self._lock = threading.Lock()
        self._classes = None
        names = self._model.names
        if self._model.task == "pose":
            if self._model.model.kpt_shape[0] != COCO_KEYPOINTS:
                raise JointgazeError(f"{checkpoint} does not give the 17 COCO keypoints")
            return
        self._classes = [i for i, name in names.items() if "head" in name.lower()]
        # Ultralytics calls the class "item" when it trains with single_cls.
        if not self._classes and list(names.values()) != ["item"]:
            raise JointgazeError(f"{checkpoint} is not a pose model, and has no class named head")

    def __call__(self, picture: Pyramid) -> Detections:
        with self._lock:
            (found,) = self._model.predict(
                picture.image, imgsz=self._side, conf=LEAST_SCORE,
                classes=self._classes or None, verbose=False,
            )  # fmt: skip
        xyxy, scores = found.boxes.xyxyn.cpu().numpy(), found.boxes.conf.cpu().numpy()
        if found.keypoints is not None and len(scores):
            keypoints = found.keypoints.data.cpu().numpy()
            xyxy = pictures.head_boxes(
                heads_from_keypoints(keypoints), picture.width, picture.height
            )
            scores = scores * np.sqrt(keypoints[:, FACE, 2].max(1))
        return Detections(xyxy, scores, np.zeros((spec.BALL_CANDIDATES, 3), np.float32))


def heads_from_keypoints(keypoints: Floats) -> Floats:
    """Each head's centre and height, from (N, 17, 3) keypoints, by human proportions."""
    xy, seen = keypoints[..., :2], keypoints[..., 2]
    weights = seen[:, FACE] + 0.05
    weights[:, EARS] *= 2.5  # the ears lie near the skull's middle, the rest on its front
    centre = (xy[:, FACE] * weights[..., None]).sum(1) / weights.sum(1, keepdims=True)
    spread = np.linalg.norm(xy[:, FACE, None] - xy[:, None, FACE], axis=-1).max((1, 2))
    neck = np.linalg.norm(xy[:, SHOULDERS].mean(1) - centre, axis=1)
    size = np.clip(1.1 * neck * (seen[:, SHOULDERS].min(1) > 0.5), 1.6 * spread, 2.2 * spread)
    return np.column_stack([centre[:, 0], centre[:, 1] - 0.08 * size, size])


def import_yolo() -> Any:
    import torch  # noqa: F401  # first, or Ultralytics limits it to one thread

    # No analytics, no pip installs, and no code run by a checkpoint's pickle.
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    os.environ.setdefault("ULTRALYTICS_SAFE_LOAD", "1")
    pillow_open = Image.open
    try:
        from ultralytics import YOLO
    except ImportError:
        raise JointgazeError("a detector checkpoint needs the `yolo` extra") from None
    Image.open = pillow_open  # its replacement meets any damaged photo by importing a HEIC reader
    return YOLO


def _load(checkpoint: Path) -> Any:
    yolo = import_yolo()
    if checkpoint.suffix != ".pt":
        raise JointgazeError(f"{checkpoint} is not an Ultralytics .pt checkpoint")
    try:
        return yolo(checkpoint.resolve())
    except Exception as error:  # unpickling fails in many ways
        cause = str(error).strip().partition("\n")[0]
        raise JointgazeError(f"cannot load the detector {checkpoint}: {cause}") from error
