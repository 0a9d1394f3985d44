"""GPU back ends against PyTorch on the CPU. They skip without a card, unless FAIL_WITHOUT_CUDA."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import torch

import jointgaze
from jointgaze_engines import spec
from jointgaze_engines.backends.base import GRAPHS
from jointgaze_engines.backends.pytorch import TorchCpu
from jointgaze_engines.backends.reference import drawn_scene
from jointgaze_engines.inference import Inference
from parity import assert_alike, findings

pytestmark = [
    pytest.mark.skipif(
        not torch.cuda.is_available() and "FAIL_WITHOUT_CUDA" not in os.environ,
        reason="needs a CUDA GPU",
    ),
    pytest.mark.parametrize("backend", ["torch", "torch-inductor", "tensorrt", "torch-tensorrt"]),
]
SCENES = [drawn_scene(1280, 720, 12), drawn_scene(1280, 720, 1), drawn_scene(641, 483, 20)]


@cache
def analyzer(backend, scene="room"):
    return jointgaze.Analyzer(backend=backend, scene=scene)


@pytest.mark.parametrize("scene", spec.SCENES)
def test_a_mixed_batch_equals_single_pictures_on_the_cpu(backend, scene, tmp_path):
    setup = spec.Setup(scene=scene)
    cpu = TorchCpu(setup, tmp_path)
    reference = Inference("reference", setup, {graph.name: cpu.engine(graph) for graph in GRAPHS})
    wanted = [findings(reference, [each])[0] for each in SCENES]
    for _ in range(4):  # before and after capture
        assert_alike(findings(analyzer(backend, scene)._analysis.inference, SCENES), wanted, 0.06)


def test_replays_from_several_threads_give_each_its_own_answer(backend):
    inference = analyzer(backend)._analysis.inference
    wanted = [findings(inference, [each])[0] for each in SCENES]
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda i: findings(inference, [SCENES[i % 3]])[0], range(60)))
    assert_alike(answers, wanted * 20, 0)
