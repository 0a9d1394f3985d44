"""Notices mutual gaze, looks at the camera, who followed whom, and long looks at a zone."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from jointgaze.attention.episodes import UPDATE_SECONDS, Numbers, advanced
from jointgaze.capture.frame import SLACK, Frame
from jointgaze.config import Options, Place
from jointgaze.messages import Cue, CueKind, Group, Person

HEAD_REACH = 0.9  # a gaze is on a head within so many of its sizes from its centre


class Sign(NamedTuple):
    """What one frame shows of a cue."""

    kind: CueKind
    members: tuple[int, ...]
    zone: str | None = None
    episode: int | None = None
    delays: tuple[float, ...] | None = None

    @property
    def key(self) -> object:
        """The same in every frame of one cue."""
        return self.kind, self.zone or self.episode or self.members


@dataclass
class _Spell:
    since: float
    seen: float
    held: float = 0.0  # how long it has been seen, without its gaps
    announced: Cue | None = None


class Cues:
    """One source's cues. As with episodes, the ledger ends those that do not disperse."""

    def __init__(self, options: Options, place: Place, numbers: Numbers) -> None:
        self._options, self._numbers = options, numbers
        self._dwell_seconds = {zone.name: zone.dwell_seconds for zone in place.zones}
        self._spells: dict[object, _Spell] = {}
        self._time = 0.0

    def update(
        self,
        frame: Frame,
        people: Sequence[Person],
        groups: Sequence[Group],
        arrivals: Mapping[int, Mapping[int, float]],
    ) -> list[Cue]:
        """`arrivals` has, for each episode with an initiator, when each member first looked."""
        time, before, self._time = frame.time, self._time, frame.time
        events = []
        for sign in (*gazes(people), *_follows(groups, arrivals), *self._dwells(groups)):
            spell = self._spells.setdefault(sign.key, _Spell(time, time))
            if spell.seen == before:
                spell.held += time - before
            spell.seen = time
            if cue := self._announce(spell, sign, frame):
                spell.announced = cue
                events.append(cue)
        for key, spell in list(self._spells.items()):
            if time - spell.seen > self._options.release_seconds + SLACK:
                del self._spells[key]
                if spell.announced:
                    events.append(
                        replace(advanced(spell.announced, "end", frame), reason="dispersed")
                    )
        return events

    def _announce(self, spell: _Spell, sign: Sign, frame: Frame) -> Cue | None:
        if last := spell.announced:
            if last.members == sign.members or frame.time - last.time < UPDATE_SECONDS - SLACK:
                return None
            return replace(advanced(last, "update", frame), **sign._asdict())
        onset = 0 if sign.kind == "follow" else self._options.cue_seconds
        if spell.held < (self._dwell_seconds.get(sign.zone or "") or onset) - SLACK:
            return None
        self._numbers.cue += 1
        when = frame.time, frame.captured_at, spell.since
        return Cue("start", 0, self._numbers.cue, frame.source, *when, **sign._asdict())

    def _dwells(self, groups: Sequence[Group]) -> Iterator[Sign]:
        for zone, seconds in self._dwell_seconds.items():
            members = sorted(m for group in groups if group.zone == zone for m in group.members)
            if members and seconds:
                yield Sign("dwell", tuple(members), zone)


def gazes(people: Sequence[Person]) -> Iterator[Sign]:
    yield from (Sign("camera", (person.id,)) for person in people if person.state == "camera")
    looking = sorted((p for p in people if p.state == "inside"), key=lambda person: person.id)
    for one, other in itertools.combinations(looking, 2):
        if on_head(one.point, other.head) and on_head(other.point, one.head):
            yield Sign("mutual_gaze", (one.id, other.id))


def on_head(point: Sequence[float], head: Sequence[float]) -> bool:
    (x, y), (left, top, right, bottom) = point, head
    across, down = abs(x - (left + right) / 2), abs(y - (top + bottom) / 2)
    return across <= HEAD_REACH * (right - left) and down <= HEAD_REACH * (bottom - top)


def _follows(
    groups: Sequence[Group], arrivals: Mapping[int, Mapping[int, float]]
) -> Iterator[Sign]:
    for group in groups:
        if times := arrivals.get(group.episode or 0):
            order = sorted(times, key=lambda member: (times[member], member))
            delays = tuple(round(times[member] - times[order[0]], 3) for member in order)
            yield Sign("follow", tuple(order), None, group.episode, delays)
