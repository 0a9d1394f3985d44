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
