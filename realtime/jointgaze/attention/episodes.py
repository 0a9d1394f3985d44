"""Follows groups through time, and turns those that last into episodes."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from jointgaze.attention.describe import to_group
from jointgaze.attention.estimate import Candidate
from jointgaze.attention.smoothing import Average, Follower, share
from jointgaze.capture.frame import Frame
from jointgaze.config import Options
from jointgaze.messages import Episode, Group, Person, Point

KEEP_SHARE = 0.6  # of the confidence that starts an episode, the share that sustains it
JOIN, LEAVE = 0.65, 0.35  # of recent time spent among the members
UPDATE_SECONDS = 0.1
UPDATE_DISTANCE = 0.02
HISTORY_SECONDS = 3.0  # how far back to look for the initiator
ON_TARGET = 0.12
SLACK = 1e-6  # so that rounding in timestamps never costs a frame


class Course:
    """One group's life, from the frame where it was first a candidate."""

    def __init__(self, first: Candidate, time: float, options: Options) -> None:
        self._seconds = options.smoothing_seconds
        self._point = Follower(2 * self._seconds)
        self._targets = Average(5 * self._seconds)
        self._belonging = dict.fromkeys(first.members, 1.0)
        self._time = time
        self.state = first
        self.since: float | None = None  # when its confidence last rose past the threshold
        self.supported_at = time
        self.announced: Episode | None = None

    def update(self, found: Candidate | None, time: float) -> None:
        elapsed, self._time = time - self._time, time
        confidence = self.state.confidence
        confidence += share(elapsed, self._seconds / 2) * (
            (found.confidence if found else 0) - confidence
        )
        if found is None:
            self.state = replace(self.state, confidence=confidence)
            return
        weight = share(elapsed, 2 * self._seconds)
        self._belonging = {
            person: level
            for person in found.members | self._belonging.keys()
            if (
                level := (1 - weight) * self._belonging.get(person, 0)
                + weight * (person in found.members)
            )
            > 1e-3
        }
        members = frozenset(
            person
            for person, level in self._belonging.items()
            if level > (LEAVE if person in self.state.members else JOIN)
        )
        point = np.array(self._point.update(found.point.tolist(), time), np.float32)
        if self._point.jumped:
            self._targets = Average(5 * self._seconds)
        targets = self._targets.update(found.targets, time)
        self.state = Candidate(
            point, members if len(members) >= 2 else found.members, confidence, targets
        )


class Episodes:
    """One source's episodes. It ends only those that disperse; the ledger ends the rest."""

    def __init__(self, options: Options, ids: Iterator[int]) -> None:
        self._options, self._ids = options, ids
        self._courses: list[Course] = []
        self._history: deque[tuple[float, dict[int, Point]]] = deque()

    def update(
        self, frame: Frame, people: list[Person], candidates: list[Candidate]
    ) -> tuple[list[Group], list[Episode]]:
        """The groups to report in this frame, and what happened to episodes."""
        time, options = frame.time, self._options
        self._history.append((time, {p.id: p.point for p in people if p.state == "inside"}))
        while time - self._history[0][0] > HISTORY_SECONDS:
            self._history.popleft()

        groups, events, kept = [], [], []
        free = {person.id for person in people}
        for course, found in self._match(candidates, time):
            course.update(found, time)
            state = course.state
            members = state.members & free
            supported = (
                len(members) >= 2 and state.confidence >= KEEP_SHARE * options.min_confidence
            )
            if supported and found:
                course.supported_at = time
            if not supported or state.confidence < options.min_confidence:
                course.since = None
            elif course.since is None:
                course.since = time

            if course.announced and time - course.supported_at > options.release_seconds + SLACK:
                events.append(_next(course.announced, "end", frame, reason="dispersed"))
                continue
            if course.announced or supported or found:
                kept.append(course)
            ripe = (
                found
                and course.since is not None
                and time - course.since >= options.onset_seconds - SLACK
            )
            if supported and (course.announced or ripe):
                number = course.announced.id if course.announced else next(self._ids)
                group = to_group(replace(state, members=members), number)
                free -= members
                groups.append(group)
                events += self._announce(course, group, number, frame)
        self._courses = kept
        return sorted(groups, key=lambda group: -group.confidence), events

    def _match(
        self, candidates: list[Candidate], time: float
    ) -> list[tuple[Course, Candidate | None]]:
        """Pair by shared members, not by place: the same people can turn to a new target."""
        pairs: list[tuple[Course, Candidate | None]] = []
        unused = list(candidates)
        for course in sorted(self._courses, key=lambda course: course.announced is None):
            likeness = [_likeness(course.state, candidate) for candidate in unused]
            best = max(likeness, default=0)
            pairs.append((course, unused.pop(likeness.index(best)) if best >= 2 else None))
        return pairs + [(Course(first, time, self._options), first) for first in unused]

    def _announce(self, course: Course, group: Group, number: int, frame: Frame) -> list[Episode]:
        fields = {key: value for key, value in vars(group).items() if key != "episode"}
        last = course.announced
        if last is None:
            assert course.since is not None
            course.announced = Episode(
                "start", 0, number, frame.source, frame.time, frame.captured_at, course.since,
                initiator=self._initiator(group), **fields,
            )  # fmt: skip
        elif frame.time - last.time >= UPDATE_SECONDS - SLACK and (
            group.members != last.members or math.dist(group.point, last.point) >= UPDATE_DISTANCE
        ):
            course.announced = _next(last, "update", frame, **fields)
        else:
            return []
        return [course.announced]

    def _initiator(self, group: Group) -> int | None:
        """The member whose gaze has rested on the point longest, if there is just one."""
        looking = set(group.members)
        for _, points in reversed(self._history):
            looking = {
                m for m in looking if m in points and math.dist(points[m], group.point) < ON_TARGET
            }
            if len(looking) < 2:
                break
        return looking.pop() if len(looking) == 1 else None


def _likeness(course: Candidate, found: Candidate) -> float:
    """Shared members, plus one for the same place, which carries a pair through a change of id."""
    shared = len(course.members & found.members)
    return shared + (math.dist(course.point, found.point) < ON_TARGET) if shared else 0


def _next(
    last: Episode, phase: Literal["update", "end"], frame: Frame, **changes: object
) -> Episode:
    return replace(last, phase=phase, time=frame.time, captured_at=frame.captured_at, **changes)  # type: ignore[arg-type]
