"""Score the geometric method beside PJAT, and try to fool it with decoys on RGB-D frames.

usage: python tools/compare_methods.py GROUPS.jsonl RGBD

RGBD holds rgb/ and depth/ from NYU Depth v2, whose files sort alike.
"""

import itertools
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from jointgaze.analysis import Analysis
from jointgaze.attention import geometric
from jointgaze.capture.space import FACE_METRES, FACE_SHARE, Space, median
from jointgaze.commands.evaluate import evaluate
from jointgaze.config import Options
from jointgaze.messages import Person
from jointgaze_engines.labels import read_labels
from jointgaze_engines.pretrained import MASK_SIDE, Regions, Segmenter
from jointgaze_engines.spec import HEAD_ASPECT

NYU = (518.86, 519.47, 325.58, 253.74)
MEASURES = ("member_accuracy", "target_recall", "group_ap", "presence_accuracy")
DECOY_METRES = 1.0  # from the target's depth, at least


def observer(
    space: Space, centre: np.ndarray, z: float, target: np.ndarray
) -> tuple[Person, Space]:
    """A head at this place and depth that looks at a point in metres, and the depth with it in."""
    eye = space.unproject(centre, z)
    ray, sight = (x / np.linalg.norm(x) for x in (target - eye, eye))
    planar = target[:2] / target[2] - eye[:2] / z
    direction = *(planar / np.linalg.norm(planar) * np.sqrt(1 - (ray @ sight) ** 2)), ray @ sight
    half = space.intrinsics[0] * FACE_METRES / FACE_SHARE / z / 2 * np.array([1, 1 / HEAD_ASPECT])
    head = np.concatenate([centre - half / space.size, centre + half / space.size])
    depth = space.depth.copy()
    left, top, right, bottom = (head.clip(0, 1) * np.tile(depth.shape[::-1], 2)).astype(int)
    depth[top:bottom, left:right] = z
    person = Person(1, tuple(head), 1, direction, (0, 0), "inside", "stand")
    return person, Space(space.size, space.intrinsics, depth)


def trials(space: Space, regions: Regions) -> Iterator[tuple[Person, Space, int, int]]:
    """For each target and decoy: an observer at the target's depth, with the decoy in between."""
    small = cv2.resize(space.depth, (MASK_SIDE,) * 2, interpolation=cv2.INTER_NEAREST)
    things = {
        index: (geometric.inner_point(mask), median(small[mask]))
        for index, mask in enumerate(regions.masks)
        if mask.mean() > 0.002 and np.isfinite(small[mask]).mean() > 0.7
    }
    for (target, (there, z)), (decoy, (here, other)) in itertools.permutations(things.items(), 2):
        beyond = here + 0.15 * (here - there) / max(np.linalg.norm(here - there), 1e-6)
        if abs(z - other) > DECOY_METRES and 0.05 < beyond.min() < beyond.max() < 0.95:
            yield *observer(space, beyond, z, space.unproject(there, z)), target, decoy


def decoys(folder: Path, segmenter: Segmenter) -> None:
    grid = (np.stack(np.mgrid[:8, :8], -1).reshape(-1, 2).astype(np.float32) + 0.5) / 8
    tally, count = Counter[tuple[str, bool]](), 0
    for rgb, depth in zip(
        *(sorted((folder / kind).iterdir()) for kind in ("rgb", "depth")), strict=True
    ):
        image = cv2.imread(rgb)
        space = Space.of(image.shape[1::-1], cv2.imread(depth, cv2.IMREAD_UNCHANGED), NYU)
        regions = segmenter(image, grid)
        for person, seen, target, decoy in trials(space, regions):
            count, two = count + 1, Regions(*(x[[target, decoy]] for x in regions))
            for in_3d in (False, True):
                tally["the two", in_3d] += geometric.reached(person, [], two, seen, in_3d) == 0
                tally["every region", in_3d] += (
                    geometric.reached(person, [], regions, seen, in_3d) == target
                )
    print(f"| candidates | 2-D | 3-D |\n|---|---|---|  ({count} trials)")
    for among in ("the two", "every region"):
        print(
            f"| {among} |", *(f"{tally[among, x] / count:.2f} |" for x in (False, True)), flush=True
        )


def main(groups: Path, rgbd: Path) -> None:
    segmenter, known = Segmenter(Options().mask_model), {}
    decoys(rgbd, segmenter)

    def once(image: np.ndarray, points: np.ndarray) -> Regions:
        """Both variants ask for the same regions."""
        if (key := points.tobytes()) not in known:
            known[key] = segmenter(image, points)
        return known[key]

    print("\n| method |", *(f"{name} |" for name in MEASURES))
    for method in ("pjat", "geometric", "geometric-2d"):
        analysis = Analysis(Options(method=method))
        analysis.aids.segmenter = once
        figures = evaluate(read_labels(groups), groups.parent, analysis)
        print(f"| {method} |", *(f"{figures[name]} |" for name in MEASURES), flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
