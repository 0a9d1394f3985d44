"""Lets a run on one file go on from where it was stopped or killed.

The run keeps a journal, and now and then a checkpoint of what its stages remember. The same command
then writes its outputs again from the journal, copies the video so far, and analyses the rest.
"""

import hashlib
import logging
import os
import pickle
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Self

import av
from av.bitstream import BitStreamFilterContext

from jointgaze.capture.container import Address, Container
from jointgaze.capture.sources import Recording, Source
from jointgaze.config import Config
from jointgaze.errors import JointgazeError, writing
from jointgaze.outputs.files import Files
from jointgaze.outputs.journal import Journal, read_journal
from jointgaze.outputs.paths import Plan
from jointgaze.pipeline.flow import Flow
from jointgaze.pipeline.step import Step

log = logging.getLogger(__name__)

CHECKPOINT_FRAMES = 128  # over two of the video's fragments, so the one before is on disk
LEAD_SECONDS = 2.0  # an output that changed so much later than the journal is someone else's
NOT_RESULTS = {"sources", "overwrite", "cache", "serve", "token", "origins", "tls_cert", "tls_key"}


def fingerprint(config: Config, source: Source) -> str:
    """Differs if anything that the outputs depend on does."""
    models = [config.detector, config.gaze_model, *sorted(config.weights.glob("*.safetensors"))]
    files = [(f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in source.files]
    sizes = [(f.stat().st_size, f.stat().st_mtime_ns) for f in models if f and f.exists()]
    parts = version("jointgaze"), source.name, source.place, files, sizes
    text = repr(parts) + config.model_dump_json(exclude=NOT_RESULTS)
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    length: int = 0  # of the journal
    frames: int = 0
    time: float = 0.0
    memory: dict[str, bytes] = field(default_factory=dict)


class Resume:
    def __init__(self, config: Config, source: Recording, plan: Plan) -> None:
        self._source, self._outputs = source, plan.files()
        names = repr(sorted(str(path.resolve()) for path in self._outputs))
        self._folder = config.cache / "resume" / hashlib.sha256(names.encode()).hexdigest()[:16]
        self._log, self._mark = self._folder / "journal", self._folder / fingerprint(config, source)
        self._video = plan.videos.get(source.name)
        self._old_video = self._video and self._video.with_name(f".{self._video.name}.resuming")
        self._pending: Checkpoint | None = None
        self.found = self._load()

    @classmethod
    def of(cls, config: Config, sources: Sequence[Source], plan: Plan) -> Self | None:
        """None unless the run turns one file on disk into ordinary files, and nothing else."""
        source, *others = sources
        if not isinstance(source, Recording) or others or source.live or source.loop:
            return None
        ordinary = all(path.is_file() or not path.exists() for path in plan.files())
        if (
            config.database
            or config.mqtt
            or config.rosbridge
            or not (source.files and plan.files() and ordinary)
        ):
            return None
        return cls(config, source, plan)

    def begin(self) -> None:
        """Call this before the outputs are opened."""
        self._at = self.found or Checkpoint()
        with writing(self._folder):
            if not self.found:
                shutil.rmtree(self._folder, ignore_errors=True)
            self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._folder.mkdir(0o700, exist_ok=True)
            if self._video and self._old_video and self._at.frames:
                self._video.replace(self._old_video)
        self._journal = Journal(self._log, self._at.length)
        self._save(self._at)
        self._frames = self._at.frames

    def replay(self, flow: Flow, files: Files, publish: Callable[[Step], None]) -> None:
        """Bring the outputs and the pipeline to the checkpoint."""
        flow.checkpoint_frames = CHECKPOINT_FRAMES
        if not self._at.frames:
            return
        log.info("resuming at %.1f s", self._at.time)
        packets = _packets(self._old_video) if self._old_video else None
        for step, _ in read_journal(self._log, self._at.length):
            for event in step.events:
                flow.ledger.note(event)
            if frame := step.frame:
                flow.ledger.record(frame, (), cut=False)
                if packets:
                    files.videos[frame.source].copy(
                        next(packets), frame.width, frame.height, frame.time
                    )
            publish(step)
        if self._old_video:
            self._old_video.unlink()
        flow.restore(self._source.name, self._at.memory)
        self._source.start = self._at.time + 5e-4  # frames lie a millisecond apart at least

    def write(self, step: Step) -> None:
        self._journal.write(step)
        self._frames += bool(step.frame)
        if step.frame and step.work and step.work.memories is not None:
            now = Checkpoint(
                self._journal.length, self._frames, step.frame.time, step.work.memories
            )
            safe, self._pending = self._pending if self._video else now, now
            if safe:
                self._save(safe)

    def close(self, done: bool) -> None:
        """Call this after the outputs are closed."""
        with suppress(JointgazeError):  # a checkpoint names only what was written whole
            self._journal.close()
        if done:
            shutil.rmtree(self._folder, ignore_errors=True)
        elif self._log.exists():
            os.utime(self._log)
            log.info("the same command will resume this run")

    def _load(self) -> Checkpoint | None:
        try:
            found, journal = pickle.loads(self._mark.read_bytes()), self._log.stat()
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        changes = [path.stat().st_mtime for path in self._outputs if path.exists()]
        if max(changes, default=0) > journal.st_mtime + LEAD_SECONDS:
            return None
        held = sum(1 for _ in _packets(self._video)) if self._video else found.frames
        return found if held >= found.frames and journal.st_size >= found.length else Checkpoint()

    def _save(self, checkpoint: Checkpoint) -> None:
        with writing(self._mark):
            part = self._mark.with_suffix(".part")
            part.write_bytes(pickle.dumps(checkpoint))
            part.replace(self._mark)


def _packets(video: Path) -> Iterator[av.Packet]:
    """The whole frames of a video that may break off, framed as its encoder gave them."""
    with suppress(JointgazeError), closing(Container(Address(f"file:{video}", ""))) as container:
        framing = BitStreamFilterContext("h264_mp4toannexb", container.stream)
        for packet in container.packets():
            if not packet.is_corrupt:
                yield from framing.filter(packet)
