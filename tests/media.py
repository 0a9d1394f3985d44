"""Makes and reads the tests' videos, and runs the command line."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from jointgaze.cli import main

COMMAND = [sys.executable, "-m", "jointgaze"]


def pan(image, count):
    return [np.roll(image, step, axis=1) for step in range(count)]


def numbered(count, height=48, width=64):
    """Frames whose brightness is eight times their number."""
    return [np.full((height, width, 3), 8 * number, np.uint8) for number in range(count)]


def number_of(image):
    return round(image.mean() / 8)


def write_video(path, images, rate=25, times=None, rotation=0, pixel_aspect=None, layout=None):
    with av.open(f"file:{path}", "w", container_options=layout) as container:
        stream = container.add_stream("libx264", rate, {"preset": "ultrafast", "crf": "16"})
        stream.height, stream.width = images[0].shape[:2]
        stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        if pixel_aspect:
            stream.codec_context.sample_aspect_ratio = pixel_aspect
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24")
            frame.pts = round(1000 * (times[index] if times else index / rate))
            frame.time_base = Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_video(path):
    with av.open(str(path)) as container:
        return [(f.time, f.to_ndarray(format="bgr24")) for f in container.decode(video=0)]


def read_lines(text_or_path):
    text = text_or_path.read_text() if isinstance(text_or_path, Path) else text_or_path
    return [json.loads(line) for line in text.splitlines()]


def cli(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def call(*arguments):
    return main(list(map(str, arguments)))


@contextmanager
def start(*arguments, stdout=subprocess.PIPE):
    """The process is killed if the test fails."""
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, text=True, stdout=stdout, stderr=subprocess.PIPE) as process:
        try:
            yield process
        except BaseException:
            process.kill()
            raise


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return outcome


def phases(messages):
    """Each episode's phases, by id, without its updates."""
    found = {}
    for message in messages:
        if message["type"] == "episode" and message["phase"] != "update":
            found.setdefault(message["id"], []).append(message["phase"])
    return found
