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
from contextlib import closing, suppress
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


def run(*arguments: object, socket: str | None = None) -> float:
    """The rate that `jointgaze run` reports, while one client reads the socket."""
    command = [*COMMAND, "run", *map(str, arguments), *(["--serve", "0"] if socket else [])]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as child:
        for line in child.stderr:
            if found := re.match(r"viewer: http(\S+)", line):
                with (
                    connect(f"ws{found[1]}{socket}", max_size=None) as client,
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


def decoding_ms(path: Path) -> float:
    """Processor time to decode a frame and convert its colours."""
    began = time.process_time()
    with closing(Video(Address(f"file:{path}", ""))) as video:
        count = sum(frame.image is not None for frame in video.frames(""))
    return 1000 * (time.process_time() - began) / count


def process_ms(analyzer: jointgaze.Analyzer, images: list[np.ndarray], video: bool) -> float:
    analyzer.finish()
    began = time.perf_counter()
    for index, image in enumerate(images):
        analyzer.process(image, index / clips.RATE if video else None)
    return 1000 * (time.perf_counter() - began) / len(images)


def row(name: str, figure: str) -> None:
    print(f"| {name} | {figure} |", flush=True)


def main(clip: Path, sport: Path, folder: Path) -> None:
    images, analyzer = clips.read(clip), jointgaze.Analyzer()

    def made(name: str, frames: list[np.ndarray]) -> Path:
        count = FRAMES // 4 if name == "4K" else FRAMES
        return clips.write(folder / f"{name}.mp4", clips.to_and_fro(frames, count))

    print("| case | result |\n|---|---|")
    for name, size in SIZES.items():
        frames = [cv2.resize(image, size) for image in images[:60]]
        path = made(name, frames)
        row(
            f"`run`, {name}",
            f"{run(path):.0f} frames/s; decoding takes {decoding_ms(path):.1f} ms of a core",
        )
        video, photo = process_ms(analyzer, frames, True), process_ms(analyzer, frames[:10], False)
        row(f"`Analyzer`, {name}", f"{video:.1f} ms a frame, {photo:.0f} ms a photo")
    two, twelve = folder / "720p.mp4", made("twelve", [clips.tiled(x, 3, 2) for x in images[:60]])
    for name, rate in (
        ("an annotated MP4", run(two, "--output", folder / "out.mp4")),
        ("one viewer", run(two, socket="video")),
        ("one client of `/events?frames=1`", run(two, socket="events?frames=1")),
        ("twelve people", run(twelve)),
        ("a match, `--scene room`", run(sport)),
        ("a match, `--scene sports`", run(sport, "--scene", "sports")),
    ):
        row(f"`run`, {name}", f"{rate:.0f} frames/s")
    for name, path, scene in (("two people", two, "room"), ("a match", sport, "sports")):
        live = bench(path, "--realtime", "--scene", scene)
        row(f"live delay, {name}", "p50 {p50} ms, p99 {p99} ms".format(**live["delay_ms"]))
    long = bench(two, "--loop", "--count", 20_000)
    row("start to first result", f"{long['start_seconds']} s")
    row("peak memory in each quarter of 20,000 frames", f"{long['memory_by_quarter_mb']} MB")
    row("ms in each stage", str(long["stage_ms"]))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch))
