"""Analyses a file in pieces that begin at cuts, and joins them into what one run would give.

A cut makes the pipeline forget everything but its counters, so only ids need mending.
"""

import functools
import json
import logging
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jointgaze.analysis import Analysis
from jointgaze.attention.episodes import Numbers
from jointgaze.attention.ledger import Ledger
from jointgaze.batch.workers import CORES
from jointgaze.capture.sources import Recording
from jointgaze.capture.video import Video
from jointgaze.config import Config, Options
from jointgaze.errors import JointgazeError
from jointgaze.messages import FINISHED, Cue, FrameMessage, Result, SourceChange, Span
from jointgaze.outputs.files import Files
from jointgaze.outputs.journal import Journal, read_journal
from jointgaze.outputs.paths import plan_outputs
from jointgaze.outputs.render import draw
from jointgaze.outputs.stages import picture_stages
from jointgaze.perception.cuts import CutDetector
from jointgaze.perception.veil import veiled
from jointgaze.pipeline.flow import Flow
from jointgaze.pipeline.metrics import Metrics
from jointgaze.pipeline.step import Step

Settings = dict[str, Any]  # only the options that were given: defaults may differ between machines


@dataclass(frozen=True)
class Piece:
    journal: Path
    length: int
    people: int  # ids given out, as are `numbers`
    numbers: Numbers
    faults: list[str]


def find_cut(source: Recording, after: float, before: float) -> float | None:
    """The time of the first cut in this stretch."""
    detector = CutDetector()
    with suppress(JointgazeError), closing(Video(source.address)) as video:
        for frame in video.frames("", after, before):
            if detector.update(frame.image) and frame.damaged_since is None:
                return frame.time
    return None


def analyse(settings: Settings, source: Recording, journal: Path) -> Piece:
    config = Config.parse(settings)
    flow, analysis = _flow(config, source)
    journal = journal.with_suffix(f".{uuid.uuid4().hex}")  # a lost worker may still be writing
    with closing(Journal(journal)) as file:
        for step in flow.run(picture_stages(config, None)):
            work = step.work
            file.write(step, work and config.output and (work.result.heatmap, work.hidden))
    people = flow.memories[source.name].tracker.last_id
    return Piece(journal, file.length, people, analysis.numbers, source.faults)


def analyse_whole(settings: Settings, source: Recording) -> list[str]:
    """Write a file's outputs in one go, and return its faults."""
    config = Config.parse(settings)
    flow, _ = _flow(config, source)
    with closing(Files(plan_outputs(config, [source]), [source], config.hardware_video)) as files:
        for step in flow.run(picture_stages(config, files)):
            files.write(step)
    return source.faults


def join(settings: Settings, source: Recording, pieces: Sequence[Piece]) -> list[str]:
    """Write a file's outputs from its pieces. The video is drawn only now, with the final ids."""
    config = Config.parse(settings)
    with (
        closing(Files(plan_outputs(config, [source]), [source], config.hardware_video)) as files,
        closing(Video(source.address)) as video,
    ):
        frames = video.frames("", source.start, source.end)
        for step, drawing in _steps(pieces):
            files.write(step)
            if step.frame and drawing:
                (heatmap, hidden), image = drawing, next(frames).image
                image = image if hidden is None else veiled(image, hidden)
                result = Result(**vars(step.frame), events=[], heatmap=heatmap, image=image)
                files.write_picture(result, draw(result))
    return [fault for piece in pieces for fault in piece.faults]


def _flow(config: Config, source: Recording) -> tuple[Flow, Analysis]:
    logging.basicConfig(format="%(message)s")
    analysis = _analysis(config.model_dump_json(include=set(Options.model_fields)))
    analysis.numbers = Numbers()
    return Flow([source], analysis, Metrics()), analysis


@functools.lru_cache(1)
def _analysis(options: str) -> Analysis:
    """Each worker loads its engines once."""
    return Analysis(Options.parse(json.loads(options)), cores=CORES)


def _steps(pieces: Sequence[Piece]) -> Iterator[tuple[Step, Any]]:
    ledger, shift = Ledger(), _Shift()
    for piece in pieces:
        cut = piece is not pieces[0]
        for step, drawing in read_journal(piece.journal, piece.length):
            if step.frame:
                frame = shift.frame(step.frame)
                spans = [shift.span(e) for e in step.events if not isinstance(e, SourceChange)]
                yield replace(step, frame=frame, events=ledger.record(frame, spans, cut)), drawing
                cut = False
            elif isinstance(change := step.events[-1], SourceChange):
                is_seam = change.reason == FINISHED and piece is not pieces[-1]
                if events := [] if is_seam else ledger.change(change):
                    yield Step(None, events), None
        shift = _Shift(
            shift.person + piece.people,
            shift.episode + piece.numbers.episode,
            shift.cue + piece.numbers.cue,
        )


@dataclass(frozen=True)
class _Shift:
    """The ids that earlier pieces used."""

    person: int = 0
    episode: int = 0
    cue: int = 0

    def frame(self, frame: FrameMessage) -> FrameMessage:
        people = [replace(person, id=person.id + self.person) for person in frame.people]
        groups = [
            replace(
                g, members=self._members(g.members), episode=g.episode and g.episode + self.episode
            )
            for g in frame.groups
        ]
        return replace(frame, people=people, groups=groups)

    def span(self, span: Span) -> Span:
        members = self._members(span.members)
        if isinstance(span, Cue):
            episode = span.episode and span.episode + self.episode
            return replace(span, id=span.id + self.cue, members=members, episode=episode)
        initiator = span.initiator and span.initiator + self.person
        return replace(span, id=span.id + self.episode, members=members, initiator=initiator)

    def _members(self, members: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(member + self.person for member in members)
