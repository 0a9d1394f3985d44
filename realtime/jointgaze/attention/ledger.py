"""Numbers a run's events, and sees that every episode that starts gets exactly one end."""

import itertools
from dataclasses import replace
from typing import TypeVar

from jointgaze.messages import Episode, Reason, Result, SourceChange

E = TypeVar("E", Episode, SourceChange)


class Ledger:
    """It stands after the last stage, so frames that a failure strands cannot unbalance it."""

    def __init__(self) -> None:
        self._seq = itertools.count(1)
        self._open: dict[int, Episode] = {}
        self._clocks: dict[str, tuple[float, float | None]] = {}

    def record(self, result: Result, cut: bool) -> Result:
        """The result with its events numbered, after the ends that a cut before it causes."""
        self._clocks[result.source] = result.time, result.captured_at
        events = self.end(result.source, "cut") if cut else []
        for event in map(self.number, result.events):
            self._open[event.id] = event
            if event.phase == "end":
                del self._open[event.id]
            events.append(event)
        return replace(result, events=events)

    def end(self, source: str, reason: Reason) -> list[Episode]:
        """End the source's open episodes at its latest frame."""
        ends = []
        for episode in [e for e in self._open.values() if e.source == source]:
            del self._open[episode.id]
            time, captured_at = self._clocks[source]
            ended = replace(episode, phase="end", time=time, captured_at=captured_at, reason=reason)
            ends.append(self.number(ended))
        return ends

    def number(self, event: E) -> E:
        return replace(event, seq=next(self._seq))
