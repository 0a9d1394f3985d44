"""Measure the delay from a pushed frame to its messages, over /ingest and in Python.

usage: python tools/push_delay.py CLIP

CLIP should show joint attention that comes and goes. It is pushed to and fro, at 30 frames a
second, with the options of configs/robot.yaml. The clock starts once the JPEG and PNG exist.
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from websockets.sync.client import connect

import clips
import jointgaze
from jointgaze.config import Options, read_config
from soak import watching

CONFIG = read_config(Path(__file__).parents[1] / "configs/robot.yaml")
FRAMES = 20 * clips.RATE
CASES = (((640, 360), False), ((640, 360), True), ((1920, 1080), False), ((1920, 1080), True))


def paced(items: list) -> Iterator[tuple[int, object]]:
    began = time.monotonic()
    for index, item in enumerate(clips.to_and_fro(items, FRAMES)):
        time.sleep(max(0, began + index / clips.RATE - time.monotonic()))
        yield index, item


def over_socket(images: list[np.ndarray], depth: np.ndarray | None) -> tuple[list, list]:
    png = [] if depth is None else [cv2.imencode(".png", depth)[1].tobytes()]
    jpegs = [cv2.imencode(".jpg", image)[1].tobytes() for image in images]
    with tempfile.TemporaryDirectory() as folder, watching(CONFIG, Path(folder)) as watch:
        with connect(f"{watch.url}ingest", proxy=None, compression=None) as robot:
            for _, jpeg in paced(jpegs):
                for part in (json.dumps({"captured_at": time.time()}), *png, jpeg):
                    robot.send(part)
            time.sleep(0.2)
            delays = [*watch.delays], [*watch.event_delays]
        watch.process.terminate()
        watch.thread.join()
    return delays


def in_python(images: list[np.ndarray], depth: np.ndarray | None) -> tuple[list, list]:
    frames, events = [], []
    options = {name: value for name, value in CONFIG.items() if name in Options.model_fields}
    with jointgaze.Analyzer(**options) as analyzer:
        for index, image in paced(images):
            now = time.time()
            result = analyzer.process(image, index / clips.RATE, depth=depth, captured_at=now)
            frames.append(1000 * (time.time() - now))
            events += frames[-1:] * len(result.spans)
    return frames, events


def main(clip: Path) -> None:
    print("| way | picture | frames answered | to its `frame`, ms | to its events, ms |")
    print("|---|---|---|---|---|")
    for name, push in (("`/ingest`", over_socket), ("`Analyzer`", in_python)):
        for size, with_depth in CASES:
            images = [cv2.resize(image, size) for image in clips.read(clip)]
            noise = np.random.default_rng(0).normal(2000, 4, size[::-1])  # as a sensor has
            frames, events = push(images, noise.astype(np.uint16) if with_depth else None)
            cells = [
                name,
                "{}x{}".format(*size) + " with depth" * with_depth,
                f"{len(frames) / FRAMES:.0%}",
                *("{:.0f}, {:.0f}".format(*np.percentile(x, [50, 99])) for x in (frames, events)),
            ]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
