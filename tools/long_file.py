"""Run configs/broadcast.yaml on a 2-minute and a 20-minute 1080p file, and compare them.

usage: python tools/long_file.py SPORT [FLAG...]

Both files repeat the clip SPORT, with sound. Flags go to `jointgaze run`. It needs `ffmpeg`.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONFIG = Path(__file__).absolute().parents[1] / "configs/broadcast.yaml"
RATE = 25
ENCODE = f"-f lavfi -i sine -shortest -vf scale=1920:1080,fps={RATE} -preset veryfast -c:a aac"


def ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)


def main(sport: Path, scratch: Path, flags: list[str]) -> None:
    ffmpeg("-i", sport, *ENCODE.split(), once := scratch / "once.mp4")
    print("| minutes | frames/s, start-up included | peak memory, MB |\n|---|---|---|")
    for minutes in (2, 20):
        (folder := scratch / str(minutes)).mkdir()
        ffmpeg("-stream_loop", -1, "-i", once, "-t", 60 * minutes, "-c", "copy", folder / "in.mp4")
        command = [sys.executable, "-m", "jointgaze", "run", "in.mp4", "--config", CONFIG]
        began = time.monotonic()
        _, status, usage = os.wait4(subprocess.Popen([*command, *flags], cwd=folder).pid, 0)
        seconds = time.monotonic() - began
        if status:
            sys.exit("the run failed")
        frames = {line.split(",")[1] for line in (folder / "episodes-points.csv").open()}
        rate, megabytes = (len(frames) - 1) / seconds, usage.ru_maxrss * 1024 / 1e6
        print(f"| {minutes} | {rate:.1f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]), Path(folder), sys.argv[2:])
