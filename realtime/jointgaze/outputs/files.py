"""The files of a run: JSON lines, annotated videos and annotated photos."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from jointgaze.capture.sources import Source
from jointgaze.errors import JointgazeError
from jointgaze.messages import Event, Result, to_json
from jointgaze.outputs.paths import STANDARD_OUTPUT, Plan
from jointgaze.outputs.render import to_jpeg
from jointgaze.outputs.video import VideoWriter
from jointgaze_engines.pictures import Image

PHOTO_QUALITY = 92


class Files:
    """Opens the plan's files, which `stack` closes."""

    def __init__(
        self, plan: Plan, sources: Sequence[Source], stack: ExitStack, hardware: bool
    ) -> None:
        self._plan = plan
        lines = [p for p in (plan.events, plan.frames) if p and p != STANDARD_OUTPUT]
        for path in plan.files():
            with _naming(path):
                path.parent.mkdir(parents=True, exist_ok=True)
        self._streams: dict[Path, TextIO] = {STANDARD_OUTPUT: sys.stdout}
        for path in lines:
            with _naming(path):
                self._streams[path] = path.open("w", encoding="utf-8", newline="\n")
            stack.callback(self._close, path)
        self._videos = {
            s.name: stack.enter_context(
                closing(VideoWriter(plan.videos[s.name], s.step_seconds, hardware))
            )
            for s in sources
            if s.name in plan.videos
        }

    def write_messages(self, result: Result | None, events: Sequence[Event]) -> None:
        if result and self._plan.frames:
            self._write(self._plan.frames, [result])
        if events:
            self._write(self._plan.events, events)

    def write_picture(self, result: Result, annotated: Image) -> None:
        if path := self._plan.photos.get((result.source, result.index)):
            with _naming(path):
                path.write_bytes(to_jpeg(annotated, PHOTO_QUALITY))
        else:
            self._videos[result.source].write(annotated, result.time)

    def _write(self, path: Path, messages: Sequence[Result | Event]) -> None:
        """Whole lines, flushed at once, so that a reader never waits or sees half of one."""
        stream = self._streams[path]
        with _naming(path), ExitStack() as stack:
            if stream.isatty():
                stack.enter_context(tqdm.external_write_mode())
            stream.write("".join(f"{to_json(message)}\n" for message in messages))
            stream.flush()

    def _close(self, path: Path) -> None:
        with _naming(path):
            self._streams[path].close()


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise JointgazeError(f"cannot write {path}: {error.strerror}") from None
