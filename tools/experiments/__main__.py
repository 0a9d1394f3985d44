"""Repeat the PJAT paper's experiments, and print the tables of docs/experiments.md.

usage: python tools/experiments LAYOUTS.jsonl.gz PHOTOS/labels.jsonl DEV
"""

import sys
from pathlib import Path

import torch
from ablations import ablations
from exact_gaze import exact_gaze

if len(sys.argv) != 4:
    sys.exit(__doc__)
layouts, training, dev = map(Path, sys.argv[1:])
torch.set_num_threads(1)  # the networks are too small to gain from more
print("| measure | result |\n|---|---|")
for name, figure in exact_gaze(layouts).items():
    print(f"| {name} | {figure:.2f} |", flush=True)
print("\n| method | groups | volleyball, px | rally, px |\n|---|---|---|---|")
for name, (groups, *clips) in ablations(training, dev).items():
    print(f"| {name} | {groups:.3f} |", *(f"{pixels:.0f} |" for pixels in clips))
