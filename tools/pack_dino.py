"""Make the package's copy of DINOv2-small from the hub's: matrices as bytes, scaled row by row.

usage: python tools/pack_dino.py OUT.safetensors
"""

import sys

import torch
from safetensors.torch import save_file

from jointgaze_engines import spec
from jointgaze_engines.networks.dino import create_vit
from jointgaze_engines.networks.scene import Scene
from jointgaze_engines.networks.store import dinos

if len(sys.argv) != 2:
    sys.exit(__doc__)
(dino,) = dinos(Scene(spec.FAST))
packed = create_vit(dino.size, dino.side, pretrained=True).state_dict()
for key, value in list(packed.items()):
    if value.ndim == 2:
        scale = packed[f"{key}.scale"] = value.abs().amax(1, keepdim=True).clamp(min=1e-12) / 127
        packed[key] = (value / scale).round().to(torch.int8)
save_file({key: value.contiguous() for key, value in packed.items()}, sys.argv[1])
