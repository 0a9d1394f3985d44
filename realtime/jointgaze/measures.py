"""Scores results against labels. docs/accuracy.md defines each measure."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from jointgaze.attention.cues import gazes
from jointgaze.messages import Person, Result
from jointgaze_engines.labels import Label
from jointgaze_engines.scoring import average_precision, match_groups, match_heads, mean_recall

CENTRE = (0.5, 0.5)  # the guess for a head that was missed
SAME_PERSON_IOU = 0.3
SAME_TARGET = 0.1
BANDS = 5


@dataclass(frozen=True)
class Pair:
    label: Label
    result: Result

    def matches(self, least_iou: float) -> list[int | None]:
        """For each person found, the index of their label."""
        found = np.array([person.head for person in self.result.people], np.float32)
        truth = np.array([person.head for person in self.label.people], np.float32)
        return match_heads(found.reshape(-1, 4), truth.reshape(-1, 4), least_iou)

    def group_hits(self) -> list[tuple[float, bool]]:
        """Each reported group's confidence, and whether it is right."""
        if self.label.groups is None:
            return []
        # An unlabelled member counts against a group only where every head is labelled.
        index_of = {
            person.id: -person.id if match is None else match
            for person, match in zip(self.result.people, self.matches(SAME_PERSON_IOU), strict=True)
            if match is not None or self.label.all_heads
        }
        groups = self.result.groups
        found = [(g.point, {index_of[m] for m in g.members if m in index_of}) for g in groups]
        truth = [(g.point, set(g.members)) for g in self.label.groups]
        return [*zip((g.confidence for g in groups), match_groups(found, truth), strict=True)]


def score(pairs: Sequence[Pair]) -> dict[str, float]:
    """Each figure that the labels allow. A video's frames must come together, in order."""
    return (
        _heads(pairs)
        | _people(pairs)
        | _groups(pairs)
        | _members(pairs)
        | _cues(pairs)
        | _ball(pairs)
        | _episodes(pairs)
    )


def reliability(pairs: Sequence[Pair]) -> list[tuple[int, float, float]]:
    """For each band of confidence: its groups, their mean confidence and the share right."""
    hits = [hit for pair in pairs for hit in pair.group_hits()]
    bands = (
        [h for h in hits if min(int(h[0] * BANDS), BANDS - 1) == band] for band in range(BANDS)
    )
    return [(len(b), fmean(h[0] for h in b), fmean(h[1] for h in b)) for b in bands if b]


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
            if truth.gaze_point:
                misses.append(math.dist(person.point if person else CENTRE, truth.gaze_point))
            for field in ("state", "action"):
                if getattr(truth, field) not in (None, "unknown"):
                    classes[field].append((getattr(person, field, ""), getattr(truth, field)))
    recalls = {f"{field}_recall": mean_recall(*np.array(rows).T) for field, rows in classes.items()}
    return ({"gaze_avg_l2": float(np.mean(misses))} if misses else {}) | recalls


def _groups(pairs: Sequence[Pair]) -> dict[str, float]:
    pairs = [pair for pair in pairs if pair.label.groups is not None]
    figures = {}
    if true_groups := sum(len(pair.label.groups or ()) for pair in pairs):
        hits = [hit for pair in pairs for hit in pair.group_hits()]
        figures["group_ap"] = average_precision(hits, true_groups)
    if bands := reliability(pairs):
        counts, confidence, right = np.transpose(bands)
        figures["calibration_error"] = float(np.average(abs(confidence - right), weights=counts))
    if pairs:
        agreed = [bool(pair.result.groups) == bool(pair.label.groups) for pair in pairs]
        figures["presence_accuracy"] = float(np.mean(agreed))
    return figures


def _members(pairs: Sequence[Pair]) -> dict[str, float]:
    """Who takes part and what they look at, each judged without the other."""
    right, hits = [], []
    for pair in (pair for pair in pairs if pair.label.groups is not None):
        truth, groups = pair.label.groups or [], pair.result.groups
        inside = {member for group in groups for member in group.members}
        matched = zip(pair.result.people, pair.matches(SAME_PERSON_IOU), strict=True)
        found = {index for person, index in matched if person.id in inside}
        members = {member for group in truth for member in group.members}
        right += [(i in found) == (i in members) for i in range(len(pair.label.people))]
        hits += [any(math.dist(t.point, g.point) < SAME_TARGET for g in groups) for t in truth]
    return {"member_accuracy": fmean(right), "target_recall": fmean(hits)} if hits and right else {}


def _cues(pairs: Sequence[Pair]) -> dict[str, float]:
    """Picture by picture, where every person's state is labelled."""
    true, found = set(), set()
    for number, pair in enumerate(pairs):
        people = pair.label.people
        if people and all(person.state for person in people):
            labelled = [
                Person(i, p.head, 1, (0, 0, 1), p.gaze_point or (-1, -1), str(p.state), "")
                for i, p in enumerate(people)
            ]
            matched = zip(pair.result.people, pair.matches(SAME_PERSON_IOU), strict=True)
            seen = [replace(person, id=index) for person, index in matched if index is not None]
            true |= {(sign.kind, number, sign.members) for sign in gazes(labelled)}
            found |= {(sign.kind, number, sign.members) for sign in gazes(seen)}
    figures = {}
    for kind in sorted({cue[0] for cue in true}):
        for name, cues in (("precision", found), ("recall", true)):
            hits = [cue in true and cue in found for cue in cues if cue[0] == kind]
            figures[f"{kind}_{name}"] = fmean(hits or [0])
    return figures


def _ball(pairs: Sequence[Pair]) -> dict[str, float]:
    clips = defaultdict(list)
    for pair in pairs:
        if pair.label.ball:
            offset = np.subtract(pair.result.peak or CENTRE, pair.label.ball)
            clips[pair.label.clip or pair.label.file].append(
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


def _episodes(pairs: Sequence[Pair]) -> dict[str, float]:
    """A true episode is a run of labelled frames that all have a group."""
    delays, broken, false, seconds = [], [], 0, 0.0
    for clip in _clips(pairs):
        seconds += clip[-1].result.time - clip[0].result.time
        false += len(_ids(clip) - _ids([pair for pair in clip if pair.label.groups]))
        for shared, frames in itertools.groupby(clip, lambda pair: bool(pair.label.groups)):
            if shared:
                run = list(frames)
                ids = [_ids([pair]) for pair in run if pair.result.groups]
                broken.append(any(a.isdisjoint(b) for a, b in itertools.pairwise(ids)))
                delays += [p.result.time - run[0].result.time for p in run if p.result.groups][:1]
    figures = {"false_episodes_per_minute": 60 * false / seconds} if seconds else {}
    if broken:
        figures["episodes_found"] = len(delays) / len(broken)
    if delays:
        figures["onset_delay_seconds"] = float(np.median(delays))
        figures["episodes_broken"] = sum(broken) / len(delays)
    return figures


def _clips(pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    framed = (p for p in pairs if p.label.groups is not None and (p.label.video or p.label.clip))
    clips = itertools.groupby(framed, lambda pair: pair.label.clip or pair.label.video)
    return (list(clip) for _, clip in clips)


def _ids(pairs: Sequence[Pair]) -> set[int | None]:
    return {group.episode for pair in pairs for group in pair.result.groups}
