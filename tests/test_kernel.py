import os
import subprocess
import sys

import pytest

triton = pytest.importorskip("triton")

# Triton chooses its interpreter on import, so this runs in a process of its own.
COMPARE = """
import torch
from jointgaze_engines import spec
from jointgaze_engines.kernels.heatmap import FusedHeatmap
from jointgaze_engines.networks.pjat import WIDTH, HeatmapHead

torch.manual_seed(0)
torch.set_grad_enabled(False)
head = HeatmapHead()
for parameter in head.parameters():
    parameter.normal_(0, 0.3)
inputs = torch.randn(3, WIDTH), torch.rand(3, spec.HEATMAP_SIDE**2), torch.eye(2)[[0, 1, 0]]
assert head.joint_logits(inputs[0]).sigmoid().std() > 0.05
print((FusedHeatmap(head)(*inputs) - head(*inputs)).abs().max().item())
"""


def test_the_kernel_equals_the_module_in_the_interpreter():
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    assert float(subprocess.check_output([sys.executable, "-c", COMPARE], env=environment)) < 1e-5


@pytest.mark.parametrize("architecture", [86, 90])
def test_the_kernel_compiles(architecture, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from jointgaze_engines import spec
    from jointgaze_engines.kernels.heatmap import BLOCK, fused_heatmap
    from jointgaze_engines.networks.pjat import WIDTH

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    sizes = {"CELLS": spec.HEATMAP_SIDE**2, "WIDTH": WIDTH, "SCENES": 2, "BLOCK": BLOCK}
    signature = {n: "constexpr" if n in sizes else "*fp32" for n in fused_heatmap.arg_names}
    source = triton.compiler.ASTSource(fused_heatmap, signature, sizes)
    compiled = triton.compile(source, target=GPUTarget("cuda", architecture, 32))
    assert f"sm_{architecture}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF")


CUT = """
import numpy as np, torch
from jointgaze_engines.kernels import cutouts
from jointgaze_engines.pictures import Cutouts, Pyramid

rng = np.random.default_rng(0)
one, other = (Pyramid(rng.integers(256, size=(*s, 3), dtype="u1")) for s in ((181, 323), (20, 30)))
squares = np.array([[5, 7, 20], [150, 90, 100], [300, 170, 40], [10, 10, 6]], "float32")
for parts in (Cutouts([one, other], (40, 24)), Cutouts([one] * 3 + [other], (16, 16), squares)):
    rows = cutouts.table(parts, [picture.image.ctypes.data for picture in parts.pictures])
    got = cutouts.cut(torch.from_numpy(rows), parts.size, parts.squares is None)
    print(np.abs(got.numpy().astype(int) - parts.cut()).max())
"""


def test_the_gpu_cuts_pictures_as_the_host_does():
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    whole, crops = map(
        int, subprocess.check_output([sys.executable, "-c", CUT], env=environment).split()
    )
    assert max(whole, crops) <= 2  # the host rounds at each halving


@pytest.mark.parametrize("whole", [False, True])
def test_the_cutting_kernel_compiles(whole, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from jointgaze_engines.kernels.cutouts import BLOCK, COLUMNS, sample

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    sizes = {"WHOLE": whole, "COLUMNS": COLUMNS, "BLOCK": BLOCK}
    kinds = {"rows": "*fp64", "out": "*u8", **dict.fromkeys(sizes, "constexpr")}
    source = triton.compiler.ASTSource(
        sample, {n: kinds.get(n, "i32") for n in sample.arg_names}, sizes
    )
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
