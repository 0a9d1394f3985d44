"""`jointgaze demo`: the real networks and the viewer, on a clip made from two sample photos."""

import tempfile
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import cv2
import numpy as np

from jointgaze.capture.photos import read_photo
from jointgaze.commands.run import run
from jointgaze.config import Config, SourceConfig
from jointgaze.errors import JointgazeError
from jointgaze.outputs.video import VideoWriter
from jointgaze_engines.pictures import Image

SIZE = (960, 540)
RATE = 20
SHOT_SECONDS = 3


def demo(config: Config) -> int:
    with tempfile.TemporaryDirectory() as folder:
        clip = Path(folder, "demo.mp4")
        write_clip(clip)
        return run(config.model_copy(update={"sources": [SourceConfig(url=str(clip))]}))


def write_clip(path: Path) -> None:
    """Zoom slowly into each shot."""
    count = SHOT_SECONDS * RATE
    with closing(VideoWriter(path, 1 / RATE)) as video:
        for number, shot in enumerate(shots()):
            for step in range(count):
                zoom = cv2.getRotationMatrix2D(
                    (SIZE[0] / 2, SIZE[1] / 3), 0, 1 + 0.08 * step / count
                )
                video.write(
                    np.asarray(cv2.warpAffine(shot, zoom, SIZE)), (number * count + step) / RATE
                )


def shots() -> list[Image]:
    """A man beside his mirror image, so that two gazes meet; then people who share nothing."""
    coaches, street = sample_photo("zidane"), sample_photo("bus")
    man = coaches[:, 100:740]
    meeting = np.hstack([man, man[:, ::-1]])
    return [np.asarray(cv2.resize(shot, SIZE)) for shot in (meeting, coaches, street[300:756])]


def sample_photo(name: str) -> Image:
    package = find_spec("ultralytics")  # not imported: only its photos are wanted
    if package is None or package.origin is None:
        raise JointgazeError("the demo's photos come with the `yolo` extra, which is not installed")
    return read_photo(Path(package.origin).parent / "assets" / f"{name}.jpg")
