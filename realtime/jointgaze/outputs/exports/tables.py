"""CSV: a row for each episode, and in a second file, for each frame's points."""

import csv
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from jointgaze.capture.sources import Source
from jointgaze.messages import Episode
from jointgaze.pipeline.step import Step

EPISODE_COLUMNS = (
    "source", "episode", "start", "end", "seconds", "x", "y", "people", "members", "initiator",
    "confidence", "target", "zone", "caption", "reason",
)  # fmt: skip
POINT_COLUMNS = (
    "source", "index", "time", "people", "peak_x", "peak_y", "episode", "x", "y",
    "confidence", "zone",
)  # fmt: skip
NO_GROUP = (("",) * 5,)
# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
NOT_TEXT = re.compile(r"[\s'=+@-].*|[\d\s.,:/%$€£()eE+-]*\d[\s%)]*|true|false", re.I | re.DOTALL)


def points_path(path: Path) -> Path:
    return path.with_stem(f"{path.stem}-points")


class Tables:
    def __init__(self, path: Path, source: Source) -> None:
        self._files, self._name = ExitStack(), _text(source.name)
        self._episodes = self._open(path, EPISODE_COLUMNS)
        self._points = self._open(points_path(path), POINT_COLUMNS)

    def write(self, step: Step) -> None:
        if frame := step.frame:
            row = self._name, frame.index, frame.time, len(frame.people), *(frame.peak or ("", ""))
            groups = [(g.episode, *g.point, g.confidence, _text(g.zone)) for g in frame.groups]
            self._points.writerows((*row, *group) for group in groups or NO_GROUP)
        self._episodes.writerows(
            (
                self._name, e.id, e.started, e.time, round(e.time - e.started, 6), *e.point,
                len(e.members), list(e.members), e.initiator, e.confidence, e.target,
                _text(e.zone), e.caption, e.reason,
            )
            for e in step.events
            if isinstance(e, Episode) and e.phase == "end"
        )  # fmt: skip

    def close(self) -> None:
        self._files.close()

    def _open(self, path: Path, columns: tuple[str, ...]) -> Any:
        # The mark is how Excel knows UTF-8, and each line reaches the file as it is written.
        table = csv.writer(self._files.enter_context(path.open("w", 1, "utf-8-sig", newline="")))
        table.writerow(columns)
        return table


def _text(value: str | None) -> str | None:
    return f"'{value}" if value and NOT_TEXT.fullmatch(value) else value
