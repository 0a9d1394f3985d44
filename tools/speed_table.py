"""Time each feature through the command line, the WebSocket and `Analyzer`, small and large.

usage: python tools/speed_table.py CLIP SPORT

CLIP is 720p and shows two people; the other sizes, and twelve people, are made from it. SPORT is a
720p wide shot of a match.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import clips
import jointgaze
from jointgaze.capture.container import Address
from jointgaze.capture.video import Video

COMMAND = [sys.executable, "-m", "jointgaze"]
SIZES = {"160x90": (160, 90), "720p": clips.HD, "1080p": (1920, 1080), "4K": (3840, 2160)}
FRAMES = 600
ZONES = "zones: [{name: left, polygon: [[0, 0], [0.6, 0], [0.6, 1], [0, 1]], dwell_seconds: 1}]"
EXPORTS = [f"--export=out.{suffix}" for suffix in ("csv", "eaf", "html", "mcap")]


@dataclass
class Sample:
    images: list[np.ndarray]
    path: Path
    count: int


def run(path: Path, *arguments: str, socket: str | None = None) -> float:
    """The rate that `jointgaze run` reports, while one client reads the socket."""
    command = [*COMMAND, "run", str(path), *arguments, *(["--serve", "0"] if socket else [])]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, cwd=folder
        ) as child,
    ):
        for line in child.stderr:
            if found := re.match(r"viewer: http(\S+)", line):
                with (
                    connect(f"ws{found[1]}{socket}", max_size=None, proxy=None) as client,
                    suppress(ConnectionClosed),
                ):
                    for _ in client:
                        pass
            if found := re.search(r"at ([\d.]+) a second", line):
                return float(found[1])
    raise SystemExit(f"{command} failed")


def bench(*arguments: object) -> dict:
    command = [*COMMAND, "bench", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))


def rate(count: int, job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return count / (time.perf_counter() - began)


def batch(sample: Sample) -> float:
    """Two files, start-up included."""
    command = [*COMMAND, "batch", sample.path, sample.path, "--out", sample.path.with_suffix("")]
    return rate(2 * sample.count, lambda: subprocess.run(command, check=True, capture_output=True))


def decoding(sample: Sample) -> float:
    """For each second of one core, with the conversion of colours."""
    began = time.process_time()
    with closing(Video(Address(f"file:{sample.path}", ""))) as video:
        count = sum(frame.image is not None for frame in video.frames(""))
    return count / (time.process_time() - began)


def process(sample: Sample, photos: bool = False, depth: bool = False) -> float:
    images = sample.images[:10] if photos else clips.to_and_fro(sample.images, 150)
    more = {"depth": np.full(images[0].shape[:2], 2000, np.uint16)} if depth else {}
    with jointgaze.Analyzer() as analyzer:
        analyzer.process(images[0])

        def job() -> None:
            for index, image in enumerate(images):
                analyzer.process(image, None if photos else index / clips.RATE, **more)

        return rate(len(images), job)


def features(zones: Path) -> dict[str, Callable[[Sample], float]]:
    stored = f"--config={zones}", "--database=a.db", "--snapshot-days=1"
    return {
        "decoding alone, on one core": decoding,
        "`run`, events only": lambda x: run(x.path),
        "with an annotated MP4": lambda x: run(x.path, "--output=a.mp4"),
        "with that and `--blur-faces`": lambda x: run(x.path, "--output=a.mp4", "--blur-faces"),
        "with all four exports": lambda x: run(x.path, *EXPORTS),
        "with a zone, a database and snapshots": lambda x: run(x.path, *stored),
        "with a client of `/video`": lambda x: run(x.path, socket="video"),
        "with a client of `/events?frames=1`": lambda x: run(x.path, socket="events?frames=1"),
        "`batch`, two files, start-up included": batch,
        "`stream`": lambda x: rate(x.count, lambda: sum(1 for _ in jointgaze.stream(x.path))),
        "`Analyzer`": process,
        "`Analyzer`, with depth": lambda x: process(x, depth=True),
        "`Analyzer`, photos": lambda x: process(x, photos=True),
    }


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main(clip: Path, sport: Path, folder: Path) -> None:
    images = clips.read(clip)[:60]

    def made(name: str, frames: list[np.ndarray]) -> Sample:
        count = FRAMES // 3 if name == "4K" else FRAMES
        path = clips.write(folder / f"{name}.mp4", clips.to_and_fro(frames, count))
        return Sample(frames, path, count)

    samples = [made(name, [cv2.resize(x, size) for x in images]) for name, size in SIZES.items()]
    (folder / "zones.yaml").write_text(ZONES)
    row("frames/s", *SIZES)
    row(*["---"] * (1 + len(SIZES)))
    for name, measure in features(folder / "zones.yaml").items():
        row(name, *(round(measure(sample)) for sample in samples))

    two, twelve = samples[1].path, made("twelve", [clips.tiled(x, 3, 2) for x in images]).path
    print("\n| case | result |\n|---|---|")
    for name, path, scene in (
        ("twelve people", twelve, "room"),
        ("a match, `--scene room`", sport, "room"),
        ("a match, `--scene sports`", sport, "sports"),
    ):
        row(name, f"{run(path, '--scene', scene):.0f} frames/s")
    for name, path, scene in (("two people", two, "room"), ("a match", sport, "sports")):
        live = bench(path, "--realtime", "--scene", scene)
        row(f"live delay, {name}", "p50 {p50} ms, p99 {p99} ms".format(**live["delay_ms"]))
    long = bench(two, "--loop", "--count", 20_000)
    row("start to first result", f"{long['start_seconds']} s")
    row("peak memory in each quarter of 20,000 frames", f"{long['memory_by_quarter_mb']} MB")
    row("ms in each stage", long["stage_ms"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2]).absolute(), Path(scratch))
