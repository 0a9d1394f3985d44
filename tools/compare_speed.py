"""Time jointgaze beside Ultralytics' detector alone, on the same clip and all cores.

usage: python tools/compare_speed.py CLIP YOLO11N_POSE.pt [ROUNDS]

Each round runs every contender once, in a process of its own. A figure covers decoding and
analysis of the whole clip, but not loading or warming up.
"""

import json
import os
import statistics
import subprocess
import sys

ULTRALYTICS = """
import os, sys, time
import torch
from ultralytics import YOLO

clip, checkpoint = sys.argv[1:]
model = YOLO(checkpoint)
for _ in zip(range(10), model.predict(clip, stream=True, verbose=False)):
    pass
torch.set_num_threads(os.cpu_count())  # after its set-up, which leaves a core idle
began = time.perf_counter()
frames = sum(1 for _ in model.predict(clip, stream=True, verbose=False))
print(frames / (time.perf_counter() - began))
"""


def output(*arguments: str) -> str:
    quiet = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    return subprocess.check_output([sys.executable, *arguments], text=True, env=os.environ | quiet)


def main(clip: str, checkpoint: str, rounds: str = "3") -> None:
    ours, theirs = [], []
    for _ in range(int(rounds)):
        theirs.append(float(output("-c", ULTRALYTICS, clip, checkpoint).split()[-1]))
        report = output("-m", "jointgaze", "bench", clip, "--count", str(sys.maxsize))
        ours.append(json.loads(report)["frames_per_second"])
    for name, rates in (("Ultralytics predict", theirs), ("jointgaze", ours)):
        spread = f"{min(rates):.1f} to {max(rates):.1f}"
        print(f"{name}: {statistics.median(rates):.1f} frames/s ({spread})")
    print(f"ratio: {statistics.median(ours) / statistics.median(theirs):.2f}")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
