"""One HTML file that needs nothing else: a timeline, a map, the paths and the episodes."""

import base64
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from jointgaze.attention.dwell import Dwell
from jointgaze.capture.sources import Source
from jointgaze.messages import FINISHED, Episode, FrameMessage, Point, SourceChange
from jointgaze.outputs.render import to_jpeg
from jointgaze.pipeline.step import Step

THUMBNAIL_SHARE = 2 / 3
MOST_POINTS = 64  # of an episode's path


@dataclass
class Entry:
    last: Episode
    jpeg: bytes | None
    path: list[Point] = field(default_factory=list)
    most_people: int = 0


class Report:
    def __init__(self, path: Path, source: Source) -> None:
        self._path, self._source = path, source
        self._entries: dict[int, Entry] = {}
        self._dwell, self._faults = Dwell(), list[str]()
        self._ends: list[FrameMessage] = []  # the first frame and the latest
        self._frames = self._shared = 0
        path.write_bytes(b"")

    def write(self, step: Step) -> None:
        if frame := step.frame:
            self._dwell.update(frame)
            self._ends[1:] = [frame]
            self._frames, self._shared = self._frames + 1, self._shared + bool(frame.groups)
        for event in step.events:
            if isinstance(event, SourceChange) and event.reason not in (None, FINISHED):
                self._faults.append(str(event.reason))
            elif isinstance(event, Episode):
                if event.phase == "start":
                    self._entries[event.id] = Entry(
                        event, step.thumbnail and _shrunk(step.thumbnail)
                    )
                entry = self._entries[event.id]
                entry.last, entry.most_people = event, max(entry.most_people, len(event.members))
                entry.path.append(event.point)
                if event.phase == "end":
                    chosen = np.linspace(0, len(entry.path) - 1, min(len(entry.path), MOST_POINTS))
                    entry.path = [entry.path[round(index)] for index in chosen]

    def close(self) -> None:
        import jinja2

        pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
        pages.filters |= {"clock": _clock, "data": _data}
        first, last = (self._ends[0], self._ends[-1]) if self._ends else (None, None)
        begin = first.time if first else 0
        page = pages.get_template("report.html").stream(
            name=self._source.name,
            begin=begin,
            length=(last.time if last else 0) - begin + self._source.step_seconds,
            aspect=last.width / last.height if last else 16 / 9,
            frames=self._frames,
            shared=self._shared / max(self._frames, 1),
            entries=self._entries.values(),
            zones=[(zone, self._dwell.zones[zone.name]) for zone in self._source.place.zones],
            faults=self._faults,
            map=_map(self._dwell.grid),
        )
        with self._path.open("w", encoding="utf-8") as file:
            file.writelines(page)


def _shrunk(jpeg: bytes) -> bytes:
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert image is not None
    size = [max(1, round(THUMBNAIL_SHARE * side)) for side in image.shape[1::-1]]
    return to_jpeg(np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA)), 65)


def _map(seconds: np.ndarray) -> bytes:
    smooth = cv2.GaussianBlur(cv2.resize(seconds, None, fx=10, fy=10), (0, 0), 7)
    level = np.sqrt(smooth / max(smooth.max(), 1e-9))
    colours = cv2.applyColorMap((255 * level).astype(np.uint8), cv2.COLORMAP_INFERNO)
    return to_jpeg(np.asarray(colours), 85)


def _data(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02}:{tenths / 10:04.1f}".removeprefix("0:")
