"""A private file of finished steps, from which the outputs can be written again.

It is a pickle, so it must only ever be read from a folder that nobody else can write to.
"""

import pickle
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jointgaze.errors import writing
from jointgaze.messages import Result
from jointgaze.pipeline.step import Step


class Journal:
    def __init__(self, path: Path, length: int = 0) -> None:
        """Go on from the first `length` bytes."""
        self.path = path
        with writing(path):
            self._file = path.open("ab")
            self._file.truncate(length)
        self.length = length

    def write(self, step: Step, extra: object = None) -> None:
        frame = step.frame.message if isinstance(step.frame, Result) else step.frame
        entry = pickle.dumps((replace(step, frame=frame, work=None), extra))
        with writing(self.path):
            self.length += self._file.write(entry)
            self._file.flush()

    def close(self) -> None:
        with writing(self.path):
            self._file.close()


def read_journal(path: Path, length: int) -> Iterator[tuple[Step, object]]:
    with path.open("rb") as file:
        while file.tell() < length:
            yield pickle.load(file)
