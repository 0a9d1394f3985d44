"""The files of a run: JSON lines, exports, annotated videos and annotated photos."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from jointgaze.capture.sources import Recording, Source
from jointgaze.errors import writing
from jointgaze.messages import Message, Result, to_json
from jointgaze.outputs.exports import FORMATS
from jointgaze.outputs.paths import STANDARD_OUTPUT, Plan
from jointgaze.outputs.render import to_jpeg
from jointgaze.outputs.video import VideoWriter
from jointgaze.pipeline.step import Sink, Step
from jointgaze_engines.pictures import Image

PHOTO_QUALITY = 92


class Files:
    def __init__(self, plan: Plan, sources: Sequence[Source], hardware: bool) -> None:
        self._plan = plan
        self._streams: dict[Path, TextIO] = {STANDARD_OUTPUT: sys.stdout}
        self._exports: dict[str, dict[Path, Sink]] = {source.name: {} for source in sources}
        self.videos: dict[str, VideoWriter] = {}
        with ExitStack() as stack:
            for path in plan.files():
                with writing(path):
                    path.parent.mkdir(parents=True, exist_ok=True)
            for path in {plan.events, plan.frames or STANDARD_OUTPUT} - {STANDARD_OUTPUT}:
                with writing(path):
                    self._streams[path] = path.open("w", encoding="utf-8", newline="\n")
                stack.callback(_close, path, self._streams[path])
            for source in sources:
                for path in plan.exports.get(source.name, ()):
                    with writing(path):
                        export = FORMATS[path.suffix.lower()](path, source)
                    self._exports[source.name][path] = export
                    stack.callback(_close, path, export)
                if video := plan.videos.get(source.name):
                    heard = (
                        source.address
                        if isinstance(source, Recording) and not source.loop
                        else None
                    )
                    writer = VideoWriter(video, source.step_seconds, hardware, heard)
                    self.videos[source.name] = stack.enter_context(closing(writer))
            self._stack = stack.pop_all()

    def write(self, step: Step) -> None:
        if step.frame and self._plan.frames:
            self._write_lines(self._plan.frames, [step.frame])
        if step.events:
            self._write_lines(self._plan.events, step.events)
        for path, export in self._exports.get(step.source, {}).items():
            with writing(path):
                export.write(step)

    def write_picture(self, result: Result, annotated: Image) -> None:
        if path := self._plan.photos.get((result.source, result.index)):
            with writing(path):
                path.write_bytes(to_jpeg(annotated, PHOTO_QUALITY))
        else:
            self.videos[result.source].write(annotated, result.time)

    def close(self) -> None:
        self._stack.close()

    def _write_lines(self, path: Path, messages: Sequence[Message]) -> None:
        """Whole lines, flushed at once, so that a reader never waits or sees half of one."""
        stream = self._streams[path]
        with writing(path), ExitStack() as stack:
            if stream.isatty():
                stack.enter_context(tqdm.external_write_mode())
            stream.write("".join(f"{to_json(message)}\n" for message in messages))
            stream.flush()


def _close(path: Path, file: Sink | TextIO) -> None:
    with writing(path):
        file.close()
