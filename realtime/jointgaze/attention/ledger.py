"""Numbers a run's events, and sees that whatever starts gets exactly one end."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from jointgaze.messages import (
    FINISHED,
    Cue,
    Episode,
    Event,
    FrameMessage,
    Reason,
    Result,
    SourceChange,
    Span,
)

E = TypeVar("E", bound=Event)


class Standing:
    """What a series of events leaves under way, by its latest message."""

    def __init__(self) -> None:
        self.seq = 0
        self.spans: dict[tuple[str, int], Span] = {}
        self.sources: dict[str, SourceChange] = {}

    def note(self, event: Event) -> None:
        self.seq = event.seq
        if isinstance(event, SourceChange):
            self.sources[event.source] = event
        elif event.phase == "end":
            self.spans.pop((event.type, event.id), None)
        else:
            self.spans[event.type, event.id] = event


class Ledger(Standing):
    """It stands after the last stage, so frames that a failure strands cannot unbalance it."""

    def __init__(self) -> None:
        super().__init__()
        self.clocks: dict[str, tuple[float, float | None]] = {}  # of each source's latest frame

    def record(self, frame: FrameMessage, spans: Sequence[Span], cut: bool) -> list[Span]:
        """A frame's events, numbered, after the ends that a cut before it causes."""
        self.clocks[frame.source] = frame.time, frame.captured_at
        return [*(self.end(frame.source, "cut") if cut else ()), *map(self._number, spans)]

    def settle(self, result: Result, cut: bool) -> Result:
        """The result with its events as `record` gives them."""
        spans = self.record(result, result.spans, cut)
        return with_spans(result, spans) if spans else result

    def change(self, change: SourceChange) -> list[Event]:
        """The notice, numbered, after the ends that it causes."""
        if (last := self.sources.get(change.source)) and last.state == change.state:
            return []
        reason: Reason = "finished" if change.reason == FINISHED else "source_lost"
        ends = self.end(change.source, reason) if change.state == "offline" else []
        return [*ends, self._number(change)]

    def end(self, source: str, reason: Reason) -> list[Span]:
        """End what the source has under way, at its latest frame."""
        ends = []
        for span in [each for each in self.spans.values() if each.source == source]:
            time, captured_at = self.clocks[source]
            ended = replace(span, phase="end", time=time, captured_at=captured_at, reason=reason)
            ends.append(self._number(ended))
        return ends

    def close(self, reason: str = FINISHED) -> list[list[Event]]:
        """Take every source offline that still is not, and give the events of each."""
        changes = [SourceChange(0, name, "offline", reason) for name in self.sources]
        return [*filter(None, map(self.change, changes))]

    def _number(self, event: E) -> E:
        numbered = replace(event, seq=self.seq + 1)
        self.note(numbered)
        return numbered


def with_spans(result: Result, spans: Sequence[Event]) -> Result:
    episodes = [span for span in spans if isinstance(span, Episode)]
    return replace(result, events=episodes, cues=[span for span in spans if isinstance(span, Cue)])
