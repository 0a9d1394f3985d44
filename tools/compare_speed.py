"""Time jointgaze beside its peers, on the same clip and all cores.

usage: python tools/compare_speed.py CLIP YOLO11N_POSE.pt [ROUNDS]

It needs the `yolo` extra and `openvino`. Each round runs every contender once, in a process of its
own. A figure covers decoding and analysis of the whole clip, but not loading or warming up.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

# At the clip's own shape, as `predict` runs: a square export would be slower.
EXPORT = """
import sys
from ultralytics import YOLO

clip, checkpoint, kind = sys.argv[1:]
height, width = next(YOLO(checkpoint).predict(clip, stream=True)).orig_shape
size = [-(-side * 640 // max(height, width) // 32) * 32 for side in (height, width)]
options = {"simplify": False} if kind == "onnx" else {}  # ONNX Runtime does that as it loads
print(YOLO(checkpoint).export(format=kind, imgsz=size, **options))
"""
ULTRALYTICS = """
import itertools, os, sys, time
import cv2, torch
from ultralytics import YOLO

clip, checkpoint, *with_gaze = sys.argv[1:]
model, step, frames = YOLO(checkpoint, task="pose"), lambda found: None, None
if with_gaze:
    from jointgaze_engines.networks import gazelle

    torch.set_grad_enabled(False)
    scene, decoder, frames = gazelle.GazelleScene("base"), gazelle.GazelleDecoder(False).eval(), 20
    scene.to_empty(device="cpu").eval()
    for tensor in [*scene.parameters(), *scene.buffers()]:  # random weights take the same time
        tensor.normal_(0, 0.02)

    def step(found):
        if len(found.boxes):
            image = torch.from_numpy(cv2.resize(found.orig_img, (gazelle.SIDE,) * 2))[None]
            decoder(scene(image), found.boxes.xyxyn[None])


def run(count):
    results = itertools.islice(model.predict(clip, stream=True, verbose=False), count)
    return len([step(found) for found in results])


run(3)
torch.set_num_threads(os.cpu_count())  # after its set-up, which leaves a core idle
began = time.perf_counter()
print(run(frames) / (time.perf_counter() - began))
"""


def output(*arguments: str) -> str:
    quiet = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
    return subprocess.check_output([sys.executable, *arguments], text=True, env=os.environ | quiet)


def main(clip: str, checkpoint: str, rounds: str = "3") -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(checkpoint, Path(folder, "yolo.pt"))
        peers = {
            "Ultralytics predict": [checkpoint],
            "YOLO and Gaze-LLE ViT-B": [checkpoint, "yes"],
        }
        for kind in ("onnx", "openvino"):
            exported = output("-c", EXPORT, clip, str(copy), kind).splitlines()[-1]
            peers[f"Ultralytics {kind} export"] = [exported]
        rates: dict[str, list[float]] = {name: [] for name in ("jointgaze", *peers)}
        for _ in range(int(rounds)):
            report = output("-m", "jointgaze", "bench", clip, "--count", str(sys.maxsize))
            rates["jointgaze"].append(json.loads(report)["frames_per_second"])
            for name, model in peers.items():
                rates[name].append(float(output("-c", ULTRALYTICS, clip, *model).split()[-1]))
    ours = statistics.median(rates["jointgaze"])
    print("| contender | frames/s | range | jointgaze's lead |\n|---|---|---|---|")
    for name, each in rates.items():
        median = statistics.median(each)
        print(
            f"| {name} | {median:.1f} | {min(each):.1f} to {max(each):.1f} | {ours / median:.2f} |"
        )


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
