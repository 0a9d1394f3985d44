"""`jointgaze eval`: runs the pipeline on labelled pictures, and scores it end to end."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from jointgaze.analysis import Shared
from jointgaze.capture.resolve import resolve_sources
from jointgaze.config import Options, SourceConfig, StreamOptions
from jointgaze.errors import JointgazeError
from jointgaze.messages import Result
from jointgaze.pipeline.flow import Flow
from jointgaze.pipeline.metrics import Metrics
from jointgaze_engines.labels import Label, read_labels
from jointgaze_engines.scoring import average_precision, match_groups, match_heads, mean_recall

CENTRE = (0.5, 0.5)  # the guess for a head that was missed
SAME_PERSON_IOU = 0.3


@dataclass(frozen=True)
class Pair:
    label: Label
    result: Result

    def matches(self, least_iou: float) -> list[int | None]:
        """For each person found, the index of their label."""
        found = np.array([person.head for person in self.result.people], np.float32)
        truth = np.array([person.head for person in self.label.people], np.float32)
        return match_heads(found.reshape(-1, 4), truth.reshape(-1, 4), least_iou)


def evaluate(labels: Path, folder: Path, options: Options) -> dict[str, float]:
    pairs = list(_pairs(read_labels(labels), folder, options))
    figures = score(pairs)
    return {"pictures": len(pairs), **{key: round(value, 3) for key, value in figures.items()}}


def score(pairs: Sequence[Pair]) -> dict[str, float]:
    """Each figure that the labels allow; docs/accuracy.md defines them."""
    return _heads(pairs) | _people(pairs) | _groups(pairs) | _ball(pairs)


def _pairs(labels: list[Label], folder: Path, options: Options) -> Iterator[Pair]:
    wanted = {(str(label.file), label.index): label for label in labels}
    files = dict.fromkeys(name for name, _ in wanted)
    sources = resolve_sources(
        [SourceConfig(url=str(folder / f), name=f) for f in files], StreamOptions()
    )
    steps = Flow(sources, Shared(options), Metrics()).run({})
    total = sum(source.frame_count or 0 for source in sources)
    for result in tqdm(
        (s.work.result for s in steps if s.work), total=total, disable=None, leave=False
    ):
        if label := wanted.pop((result.source, result.index), None):
            yield Pair(label, replace(result, image=result.image[:0].copy()))  # let the picture go
    for name, index in wanted:
        raise JointgazeError(f"{name} has no frame {index}")


def _heads(pairs: Sequence[Pair]) -> dict[str, float]:
    complete = [pair for pair in pairs if pair.label.all_heads]
    hits = [
        (person.score, match is not None)
        for pair in complete
        for person, match in zip(pair.result.people, pair.matches(0.5), strict=True)
    ]
    heads = sum(len(pair.label.people) for pair in complete)
    return {"head_ap50": average_precision(hits, heads)} if heads else {}


def _people(pairs: Sequence[Pair]) -> dict[str, float]:
    misses, classes = [], defaultdict(list)
    for pair in pairs:
        found = dict(zip(pair.matches(SAME_PERSON_IOU), pair.result.people, strict=True))
        for index, truth in enumerate(pair.label.people):
            person = found.get(index)
            if points := [truth.point] if truth.point else truth.points:
                misses.append(math.dist(person.point if person else CENTRE, np.mean(points, 0)))
            for field in ("state", "action"):
                if getattr(truth, field) not in (None, "unknown"):
                    classes[field].append((getattr(person, field, ""), getattr(truth, field)))
    recalls = {f"{field}_recall": mean_recall(*np.array(rows).T) for field, rows in classes.items()}
    return ({"gaze_avg_l2": float(np.mean(misses))} if misses else {}) | recalls


def _groups(pairs: Sequence[Pair]) -> dict[str, float]:
    hits: list[tuple[float, bool]] = []
    true_groups, presence = 0, []
    for pair in pairs:
        if pair.label.groups is None:
            continue
        # An unlabelled member counts against a group only where every head is labelled.
        index_of = {
            person.id: -person.id if match is None else match
            for person, match in zip(pair.result.people, pair.matches(SAME_PERSON_IOU), strict=True)
            if match is not None or pair.label.all_heads
        }
        groups = pair.result.groups
        found = [(g.point, {index_of[m] for m in g.members if m in index_of}) for g in groups]
        truth = [(g.point, set(g.members)) for g in pair.label.groups]
        hits += zip((g.confidence for g in groups), match_groups(found, truth), strict=True)
        true_groups += len(truth)
        presence.append(bool(groups) == bool(truth))
    figures = {"group_ap": average_precision(hits, true_groups)} if true_groups else {}
    return figures | ({"presence_accuracy": float(np.mean(presence))} if presence else {})


def _ball(pairs: Sequence[Pair]) -> dict[str, float]:
    clips = defaultdict(list)
    for pair in pairs:
        if pair.label.ball:
            offset = np.subtract(pair.result.peak or CENTRE, pair.label.ball)
            clips[pair.label.file].append(
                math.hypot(*offset * (pair.label.width, pair.label.height))
            )
    if not clips:
        return {}
    return {
        "ball_px": float(np.mean([np.mean(misses) for misses in clips.values()])),
        "ball_within_30": float(
            np.mean([np.mean(np.less(misses, 30)) for misses in clips.values()])
        ),
    }
