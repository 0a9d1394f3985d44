"""Follows groups through time, and turns those that last into episodes."""

import math
from collections import deque
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from jointgaze.attention.describe import to_group
from jointgaze.attention.estimate import Candidate, Thing
from jointgaze.attention.smoothing import Average, Follower, share
from jointgaze.capture.frame import SLACK, Frame
from jointgaze.capture.space import Space
from jointgaze.config import Options, Place
from jointgaze.messages import Cue, Episode, Group, Person, Phase, Point

KEEP_SHARE = 0.6  # of the confidence that starts an episode, the share that sustains it
JOIN, LEAVE = 0.65, 0.35  # of recent time spent among the members
UPDATE_SECONDS = 0.1
UPDATE_DISTANCE = 0.02
HISTORY_SECONDS = 3.0  # how far back to look for the initiator
ON_TARGET = 0.12

S = TypeVar("S", Episode, Cue)


@dataclass
class Numbers:
    """The last ids that a run gave out."""

    episode: int = 0
    cue: int = 0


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
        self.examined: Thing | None = None  # its target, as it was at the start
        self.turned = False  # to another target, since the start
        self.arrivals: dict[int, float] = {}  # when each member's gaze reached the point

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
            self.turned, self.examined = self.announced is not None, None
        targets = self._targets.update(found.targets, time)
        thing = self.examined
        if found.thing:  # which is fresher, but has no name
            thing = replace(found.thing, name=thing.name if thing else None)
        members = members if len(members) >= 2 else found.members
        self.state = Candidate(point, members, confidence, targets, thing)


class Episodes:
    """One source's episodes. It ends only those that disperse; the ledger ends the rest."""

    def __init__(self, options: Options, place: Place, numbers: Numbers) -> None:
        self._options, self._place, self._numbers = options, place, numbers
        self._courses: list[Course] = []
        self._history: deque[tuple[float, dict[int, Point]]] = deque()

    @property
    def arrivals(self) -> dict[int, dict[int, float]]:
        """For each episode that has an initiator, when each of its members first looked."""
        return {
            course.announced.id: course.arrivals
            for course in self._courses
            if course.announced and course.announced.initiator is not None
        }

    def identify(self, number: int, thing: Thing | None) -> None:
        """Say what an episode's target was at its start."""
        for course in self._courses:
            if course.announced and course.announced.id == number and not course.turned:
                course.examined = thing

    def update(
        self,
        frame: Frame,
        people: list[Person],
        candidates: list[Candidate],
        space: Space | None = None,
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
                events.append(replace(advanced(course.announced, "end", frame), reason="dispersed"))
                continue
            if course.announced or supported or found:
                kept.append(course)
            ripe = (
                found
                and course.since is not None
                and time - course.since >= options.onset_seconds - SLACK
            )
            if supported and (course.announced or ripe):
                self._numbers.episode += not course.announced
                number = course.announced.id if course.announced else self._numbers.episode
                group = to_group(replace(state, members=members), number, self._place, space)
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
        for member in set(group.members) - course.arrivals.keys():
            arrival = self._arrival(member, group.point)
            # Whoever joins later came no sooner than the episode, whatever their gaze did.
            course.arrivals[member] = max(arrival, last.started) if last else arrival
        if last is None:
            assert course.since is not None
            first, second, *_ = sorted(course.arrivals, key=course.arrivals.__getitem__)
            alone = course.arrivals[first] < course.arrivals[second]
            course.announced = Episode(
                "start", 0, number, frame.source, frame.time, frame.captured_at, course.since,
                initiator=first if alone else None, **fields,
            )  # fmt: skip
        elif frame.time - last.time >= UPDATE_SECONDS - SLACK and (
            (group.members, group.zone, bool(group.box))
            != (last.members, last.zone, bool(last.box))
            or (group.box and group.target != last.target)
            or math.dist(group.point, last.point) >= UPDATE_DISTANCE
        ):
            course.announced = replace(advanced(last, "update", frame), **fields)
        else:
            return []
        return [course.announced]

    def _arrival(self, member: int, point: Point) -> float:
        """Since when the member's gaze has rested on the point."""
        arrival = self._history[-1][0]
        for time, points in reversed(self._history):
            if member not in points or math.dist(points[member], point) >= ON_TARGET:
                break
            arrival = time
        return arrival


def _likeness(course: Candidate, found: Candidate) -> float:
    """Shared members, plus one for the same place, which carries a pair through a change of id."""
    shared = len(course.members & found.members)
    return shared + (math.dist(course.point, found.point) < ON_TARGET) if shared else 0


def least_confidence(options: Options, frame: Frame) -> float:
    """Of a candidate that is worth keeping. In video, a weaker one can sustain an episode."""
    return options.min_confidence * (1 if frame.still else KEEP_SHARE)


def advanced(last: S, phase: Phase, frame: Frame) -> S:
    return replace(last, phase=phase, time=frame.time, captured_at=frame.captured_at)
