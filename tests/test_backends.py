import json
import logging
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from jointgaze_engines import spec
from jointgaze_engines.backends import select
from jointgaze_engines.backends.base import GRAPHS
from jointgaze_engines.backends.onnx_runtime import OnnxRuntime, OnnxRuntimeEngine
from jointgaze_engines.backends.pytorch import TorchEngine
from jointgaze_engines.backends.reference import Reference, drawn_scene
from jointgaze_engines.errors import EngineError
from jointgaze_engines.inference import Inference
from jointgaze_engines.networks import store
from media import cli
from parity import assert_alike, findings

SETUP = spec.Setup()
BY_NAME = {graph.name: graph for graph in GRAPHS}


@pytest.fixture(scope="module")
def reference():
    return Reference(SETUP)


@pytest.fixture(scope="module")
def compiled(built_analyzer, cache):
    return select.load_engines("onnxruntime", SETUP, cache / "jointgaze")


@pytest.fixture(scope="module")
def modules(reference):
    engines = {name: TorchEngine(reference.networks.module(name), "cpu") for name in BY_NAME}
    return Inference("reference", SETUP, engines)


@pytest.mark.parametrize("people", [1, 2, 13, spec.MAX_PEOPLE])
def test_compiled_engines_equal_pytorch_for_any_number_of_people(compiled, modules, people):
    scenes = [drawn_scene(1280, 720, people)]
    assert_alike(findings(compiled, scenes), findings(modules, scenes), 2e-3)


def test_a_padded_batch_equals_its_pictures_one_by_one(modules):
    scenes = [drawn_scene(640, 360, 5), drawn_scene(300, 400, 2), drawn_scene(640, 360, 1)]
    assert_alike(findings(modules, scenes), [findings(modules, [s])[0] for s in scenes], 1e-3)


@pytest.mark.parametrize("name", ["detector", "person", "scene"])
def test_half_precision_passes_the_check(reference, name):
    reference.check(BY_NAME[name], TorchEngine(reference.networks.module(name, half=True), "cpu"))


@pytest.mark.parametrize("name", BY_NAME)
@pytest.mark.parametrize("fault", [lambda x: x * 1.2, lambda x: x * np.nan, lambda x: x[..., :-1]])
def test_a_wrong_engine_fails_the_check(compiled, reference, name, fault):
    with pytest.raises(EngineError, match="disagrees"):
        reference.check(BY_NAME[name], lambda *x: list(map(fault, compiled.engines[name](*x))))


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
        assert select.load_engines("auto", SETUP, wrong_onnx_runtime).backend == "torch (cpu)"
    assert caplog.messages[0] == "back end: onnxruntime"
    assert "detector engine disagrees with PyTorch" in caplog.messages[1]
    assert not list(wrong_onnx_runtime.glob("*.checked"))


def test_a_back_end_asked_for_by_name_is_an_error(wrong_onnx_runtime):
    with pytest.raises(EngineError, match="onnxruntime cannot be used: its detector engine"):
        select.load_engines("onnxruntime", SETUP, wrong_onnx_runtime)
    with pytest.raises(EngineError, match="needs an NVIDIA GPU"):
        select.load_engines("tensorrt", SETUP, wrong_onnx_runtime)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_auto_goes_through_gpu_back_ends_that_cannot_load(monkeypatch, compiled, cache, caplog):
    monkeypatch.setattr(select, "has_gpu", lambda: True)
    assert select.load_engines("auto", SETUP, cache / "jointgaze").backend == "onnxruntime"
    failed = [m.partition(" cannot")[0] for m in caplog.messages if "trying the next" in m]
    assert failed == ["back end tensorrt", "back end torch (cuda)"]


def test_the_cache_follows_the_weights_and_mends_damage(tmp_path):
    weights, graph = shutil.copytree(SETUP.weights, tmp_path / "weights"), BY_NAME["heatmap"]
    backend = OnnxRuntime(spec.Setup(weights), tmp_path)
    backend.engine(graph)
    first = backend.build(graph)
    whole = first.read_bytes()
    first.write_bytes(whole[:100])
    backend.engine(graph)
    assert first.read_bytes() == whole

    tensors = load_file(weights / "fast-attention.safetensors")
    tensors["heatmap.fusion"] = tensors["heatmap.fusion"] * 2
    save_file(tensors, weights / "changed", {"format": store.FORMAT})
    (weights / "changed").replace(weights / "fast-attention.safetensors")
    assert OnnxRuntime(spec.Setup(weights), tmp_path).build(graph) != first


def test_cpu_engines_run_without_pytorch_even_the_first_time(tmp_path):
    program = (
        "import sys, numpy, jointgaze\n"
        "analyzer = jointgaze.Analyzer(backend='onnxruntime', cache=sys.argv[1])\n"
        "analyzer.process(numpy.zeros((90, 160, 3), 'uint8'))\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path]).returncode == 0
    assert {path.name.partition("-")[0] for path in tmp_path.glob("*.checked")} == BY_NAME.keys()


def test_tensorrt_builds_every_network(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    done = cli("build", "--backend", "tensorrt", "--cache", tmp_path)
    assert done.returncode == 0, done.stderr
    built = {path.name.partition("-")[0]: path.stat().st_size for path in tmp_path.glob("*.engine")}
    assert built.keys() == BY_NAME.keys()
    stored = 2 * spec.SHIPPED_VIT.stat().st_size
    assert 0.9 < built["scene"] / stored < 1.4  # two bytes a weight, where the file has one


def test_torch_tensorrt_has_a_converter_for_every_operator():
    if not find_spec("torch_tensorrt"):
        pytest.skip("needs torch-tensorrt-rtx")
    printed = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("coverage_probe.py")]
    )
    assert json.loads(printed.splitlines()[-1]) == {name: [] for name in BY_NAME}
