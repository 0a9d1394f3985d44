"""Run every GPU parity test and benchmark.

usage: python tools/gpu_report.py CLIP [BACKEND...]

CLIP shows two people; six copies of it make the 720p frames of twelve. BACKEND defaults to torch.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from triton.testing import do_bench_cudagraph

import clips
import jointgaze
from jointgaze.commands.bench import bench
from jointgaze.config import Config
from jointgaze_engines import spec
from jointgaze_engines.backends.base import GRAPHS
from jointgaze_engines.backends.pytorch import TorchEngine
from jointgaze_engines.inference import Inference, Sight
from jointgaze_engines.kernels.heatmap import FusedHeatmap
from jointgaze_engines.networks import pjat
from jointgaze_engines.networks.graphs import Networks
from jointgaze_engines.pictures import Image

WARM_UP = 60
SCENE_EVERY = 15  # frames: the default `scene_seconds` at 30 a second


def frame_times(analyzer: jointgaze.Analyzer, frames: list[Image]) -> str:
    """From a picture in host memory to its events."""
    analyzer.finish()
    times, people = [], []
    for index, image in enumerate(frames):
        began = time.perf_counter()
        people.append(len(analyzer.process(image, index / clips.RATE).people))
        times.append(1000 * (time.perf_counter() - began))
    mean, (median, slow) = np.mean(times[WARM_UP:]), np.percentile(times[WARM_UP:], [50, 99])
    return f"mean {mean:.2f} ms, median {median:.2f}, p99 {slow:.2f}; {np.mean(people):.1f} people"


def eager_inference() -> Inference:
    """The same modules, with fp16 backbones, called one operation at a time."""
    networks = Networks(spec.Setup())
    engines = {
        g.name: TorchEngine(networks.module(g.name, half=True).cuda(), "cuda") for g in GRAPHS
    }
    return Inference("eager", networks.setup, engines)


def inference_rate(inference: Inference, frames: list[Image], threads: int = 3) -> float:
    """Upload, every network and download, in batches, without decoding or tracking."""

    def batch(first: int) -> None:
        pictures = [*map(inference.picture, frames[first : first + inference.batch])]
        found = inference.detect(pictures, [None] * len(pictures))
        boxes = [each.xyxy[:12] for each in found]
        traits = inference.person(pictures, boxes)
        if first % SCENE_EVERY < inference.batch:
            features[:] = inference.scene(pictures[:1])
        rows = zip(boxes, traits, found, strict=True)
        inference.attend([Sight(features[0], b, t, f.balls, clips.HD) for b, t, f in rows])

    features: list = []
    firsts = range(0, len(frames) - len(frames) % inference.batch, inference.batch)
    for first in firsts[:8]:
        batch(first)
    began = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(batch, [*firsts] * 4))
    return 4 * len(firsts) * inference.batch / (time.perf_counter() - began)


@torch.no_grad()
def kernel_times() -> str:
    module = Networks(spec.Setup()).attention.heatmap.cuda()
    kernel, cells = FusedHeatmap(module), spec.HEATMAP_SIDE**2
    inputs = [
        x.cuda() for x in (torch.randn(1, pjat.WIDTH), torch.rand(1, cells), torch.eye(2)[:1])
    ]

    def called(function: Callable[[], object]) -> float:
        began = time.perf_counter()
        for _ in range(2000):
            function()
        torch.cuda.synchronize()
        return (time.perf_counter() - began) / 2

    rows = []
    for name, timer in (("in a CUDA graph", do_bench_cudagraph), ("called from Python", called)):
        slow, quick = (1000 * timer(lambda f=f: f(*inputs)) for f in (module, kernel))
        rows.append(f"{name}, {quick:.1f} us against {slow:.1f} ({slow / quick:.1f} times)")
    return "; ".join(rows)


def main(clip: str, *backends: str) -> None:
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__, flush=True)
    frames = clips.to_and_fro([clips.tiled(x, 3, 2) for x in clips.read(Path(clip))], 660)
    backends = backends or ("torch",)
    for backend in backends:
        analyzer = jointgaze.Analyzer(backend=backend)
        print(f"{backend}, a frame:", frame_times(analyzer, frames))
        rate = inference_rate(analyzer._analysis.inference, frames)
        print(f"{backend}, batched inference: {rate:.0f} frames/s")
    analyzer._analysis.inference = eager_inference()
    print("eager PyTorch, a frame:", frame_times(analyzer, frames[:180]))
    print("heatmap kernel:", kernel_times())
    with tempfile.TemporaryDirectory() as folder:
        file = clips.write(Path(folder, "twelve.mp4"), clips.to_and_fro(frames, 2000))
        for backend in backends:
            config = Config.parse({"sources": [str(file)], "backend": backend})
            print(f"{backend}, a whole file:", bench(config, sys.maxsize), flush=True)
    chosen = " or ".join(f"{name}]" for name in backends)
    tests = [sys.executable, "-m", "pytest", "-q", Path(__file__).parents[1] / "tests/test_gpu.py"]
    sys.exit(subprocess.call([*tests, "-k", chosen], env=os.environ | {"FAIL_WITHOUT_CUDA": "1"}))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
