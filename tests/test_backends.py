import logging
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from jointgaze_engines import pictures, spec
from jointgaze_engines.backends import select
from jointgaze_engines.backends.base import GRAPHS
from jointgaze_engines.backends.onnx_runtime import OnnxRuntime, OnnxRuntimeEngine
from jointgaze_engines.backends.pytorch import TorchEngine
from jointgaze_engines.backends.reference import Reference, drawn_scene
from jointgaze_engines.errors import EngineError
from media import cli

WEIGHTS = spec.SHIPPED_WEIGHTS
BY_NAME = {graph.name: graph for graph in GRAPHS}


@pytest.fixture(scope="module")
def reference():
    return Reference(WEIGHTS)


@pytest.fixture(scope="module")
def compiled(built_analyzer, cache):
    return select.load_engines("onnxruntime", WEIGHTS, cache / "jointgaze")


@pytest.mark.parametrize("people", [1, 2, 13, spec.MAX_PEOPLE])
def test_compiled_engines_equal_pytorch_for_any_number_of_people(compiled, reference, people):
    image, boxes = drawn_scene(1280, 720, people)
    picture = pictures.Pyramid(image)

    def both(name, *inputs):
        got = getattr(compiled, name)(*inputs)
        wanted = TorchEngine(reference.networks.module(name), "cpu")(*inputs)
        leading = slice(2 if name == "groups" else None)  # faint peaks can swap places
        for ours, theirs in zip(got, wanted, strict=True):
            np.testing.assert_allclose(ours[:, leading], theirs[:, leading], atol=2e-3)
        return got

    (traits,) = both("person", *pictures.person_input(picture, boxes))
    (features,) = both("scene", pictures.scene_input(picture))
    seen = features, boxes[None], traits[None]
    shape = pictures.stretch(1280, 720)[None], spec.one_hot_scene("room")
    *looks, joint, tokens, h_at = both("gaze", *seen, np.zeros((1, 8, 3), np.float32), *shape)
    (h_f,) = both("heatmap", joint, h_at, shape[1])
    both("groups", *seen, *shape, *looks, joint, tokens, h_f)


@pytest.mark.parametrize("name", ["detector", "person", "scene"])
def test_half_precision_passes_the_check(reference, name):
    reference.check(BY_NAME[name], TorchEngine(reference.networks.module(name, half=True), "cpu"))


@pytest.mark.parametrize("name", BY_NAME)
@pytest.mark.parametrize("fault", [lambda x: x * 1.2, lambda x: x * np.nan, lambda x: x[..., :-1]])
def test_a_wrong_engine_fails_the_check(compiled, reference, name, fault):
    with pytest.raises(EngineError, match="disagrees"):
        reference.check(BY_NAME[name], lambda *x: list(map(fault, getattr(compiled, name)(*x))))


@pytest.fixture
def wrong_onnx_runtime(monkeypatch, compiled, cache, tmp_path):
    """A cache of engines that have not been checked yet, and a runtime that miscomputes."""
    for path in (cache / "jointgaze").glob("detector-*.onnx"):
        shutil.copy(path, tmp_path)
    right = OnnxRuntimeEngine.__call__
    monkeypatch.setattr(OnnxRuntimeEngine, "__call__", lambda *x: [y + 50 for y in right(*x)])
    monkeypatch.setattr(select, "has_gpu", lambda: False)
    return tmp_path


def test_auto_says_so_and_takes_the_next_back_end(wrong_onnx_runtime, caplog):
    with caplog.at_level(logging.INFO):
        assert select.load_engines("auto", WEIGHTS, wrong_onnx_runtime).backend == "torch (cpu)"
    assert caplog.messages[0] == "back end: onnxruntime"
    assert "detector engine disagrees with PyTorch" in caplog.messages[1]
    assert not list(wrong_onnx_runtime.glob("*.checked"))


def test_a_back_end_asked_for_by_name_is_an_error(wrong_onnx_runtime):
    with pytest.raises(EngineError, match="onnxruntime cannot be used: its detector engine"):
        select.load_engines("onnxruntime", WEIGHTS, wrong_onnx_runtime)
    with pytest.raises(EngineError, match="needs an NVIDIA GPU"):
        select.load_engines("tensorrt", WEIGHTS, wrong_onnx_runtime)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_auto_goes_through_gpu_back_ends_that_cannot_load(monkeypatch, compiled, cache, caplog):
    monkeypatch.setattr(select, "has_gpu", lambda: True)
    assert select.load_engines("auto", WEIGHTS, cache / "jointgaze").backend == "onnxruntime"
    failed = [m.partition(" cannot")[0] for m in caplog.messages if "trying the next" in m]
    assert failed == ["back end tensorrt", "back end torch (cuda)"]


def test_the_cache_follows_the_weights_and_mends_damage(tmp_path):
    weights, graph = shutil.copytree(WEIGHTS, tmp_path / "weights"), BY_NAME["heatmap"]
    backend = OnnxRuntime(weights, tmp_path)
    backend.engine(graph)
    first = backend.build(graph)
    whole = first.read_bytes()
    first.write_bytes(whole[:100])
    backend.engine(graph)
    assert first.read_bytes() == whole

    tensors = load_file(weights / "attention.safetensors")
    tensors["heatmap.fusion"] = tensors["heatmap.fusion"] * 2
    save_file(tensors, weights / "changed", {"format": "1"})
    (weights / "changed").replace(weights / "attention.safetensors")
    assert OnnxRuntime(weights, tmp_path).build(graph) != first


def test_cached_cpu_engines_run_without_pytorch(compiled):
    program = (
        "import sys, numpy, jointgaze\n"
        "jointgaze.Analyzer(backend='onnxruntime').process(numpy.zeros((90, 160, 3), 'uint8'))\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_tensorrt_builds_every_network(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    done = cli("build", "--backend", "tensorrt", "--cache", tmp_path)
    assert done.returncode == 0, done.stderr
    built = {path.name.partition("-")[0]: path.stat().st_size for path in tmp_path.glob("*.engine")}
    assert built.keys() == BY_NAME.keys()
    stored = spec.weights_file(WEIGHTS, "backbone").stat().st_size
    assert 0.9 < built["scene"] / stored < 1.4  # the weights are stored in fp16 too


@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
def test_gpu_engines_pass_their_check(backend, tmp_path):
    if not torch.cuda.is_available() and "FAIL_WITHOUT_CUDA" not in os.environ:
        pytest.skip("needs a CUDA GPU")
    assert select.load_engines(backend, WEIGHTS, tmp_path).backend in ("tensorrt", "torch (cuda)")
