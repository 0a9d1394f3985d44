"""ELAN's annotation format, EAF 3.0: tiers for joint attention, for cues and for each person."""

import itertools
import mimetypes
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from xml.sax.saxutils import XMLGenerator
from xml.sax.xmlreader import AttributesImpl

from jointgaze.capture.sources import Source
from jointgaze.messages import Cue, Episode, FrameMessage
from jointgaze.pipeline.step import Step

JOINT = "joint attention"
SHORTEST_MS = 150  # of a person's annotations; a shorter one is a flicker
STATES = {"inside": "looks in the picture", "outside": "looks outside", "camera": "looks at camera"}
DOCUMENT = {
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
    "AUTHOR": "jointgaze",
    "DATE": "1970-01-01T00:00:00Z",  # required, but a file's output never varies between runs
    "FORMAT": "3.0",
    "VERSION": "3.0",
}


class Annotation(NamedTuple):
    start: int
    end: int
    text: str


class Elan:
    def __init__(self, path: Path, source: Source) -> None:
        self._path, self._source = path, source
        self._spans = defaultdict[str, list[Annotation]](list, {JOINT: []})
        self._people = defaultdict[int, list[Annotation]](list)
        self._doing: dict[int, Annotation] = {}
        path.write_bytes(b"")

    def write(self, step: Step) -> None:
        for event in step.events:
            if isinstance(event, Episode | Cue) and event.phase == "end":
                start, who = _ms(event.started), ", ".join(map(str, event.members))
                tier, text = event.kind if isinstance(event, Cue) else JOINT, f"people {who}"
                if isinstance(event, Episode):
                    text = f"{event.id}: {event.caption} ({text})"
                text += f" in {event.zone}" if event.zone else ""
                self._spans[tier].append(Annotation(start, max(_ms(event.time), start + 1), text))
        if step.frame:
            self._follow(_doings(step.frame), _ms(step.frame.time))

    def close(self) -> None:
        last = max((annotation.end for annotation in self._doing.values()), default=0)
        self._follow({}, last + _ms(self._source.step_seconds))
        tiers = {
            f"{name} {number}" if number > 1 else name: lane
            for name, annotations in self._spans.items()
            for number, lane in enumerate(_lanes(annotations), 1)
        }
        tiers |= {f"person {number}": self._people[number] for number in sorted(self._people)}
        with self._path.open("w", encoding="utf-8") as file:
            _write(XMLGenerator(file, "UTF-8", short_empty_elements=True), self._media(), tiers)

    def _follow(self, doings: dict[int, str], now: int) -> None:
        before = self._doing
        self._doing = {person: Annotation(now, now, text) for person, text in doings.items()}
        for person, old in before.items():
            if doings.get(person) == old.text:
                self._doing[person] = old._replace(end=now)
            elif now - old.start >= SHORTEST_MS:
                self._people[person].append(old._replace(end=now))

    def _media(self) -> list[dict[str, str]]:
        return [
            {
                "MEDIA_URL": file.resolve().as_uri(),
                "RELATIVE_MEDIA_URL": f"./{quote(os.path.relpath(file, self._path.parent))}",
                "MIME_TYPE": mimetypes.guess_type(f"a{file.suffix}")[0] or "video/*",
            }
            for file in self._source.files
        ]


def _doings(frame: FrameMessage) -> dict[int, str]:
    alone = {person.id: STATES.get(person.state, "unknown") for person in frame.people}
    return alone | {m: f"{JOINT} {group.episode}" for group in frame.groups for m in group.members}


def _lanes(annotations: list[Annotation]) -> list[list[Annotation]]:
    """ELAN allows no overlap within a tier."""
    lanes: list[list[Annotation]] = [[]]
    for annotation in sorted(annotations):
        free = [lane for lane in lanes if not lane or lane[-1].end <= annotation.start]
        if free:
            free[0].append(annotation)
        else:
            lanes.append([annotation])
    return lanes


def _write(
    xml: XMLGenerator, media: list[dict[str, str]], tiers: dict[str, list[Annotation]]
) -> None:
    """As a stream: a match has too many annotations for a tree of them."""

    @contextmanager
    def element(name: str, **attributes: str) -> Iterator[None]:
        xml.startElement(name, AttributesImpl(attributes))
        yield
        xml.endElement(name)
        xml.ignorableWhitespace("\n")

    def leaf(name: str, text: str = "", **attributes: str) -> None:
        with element(name, **attributes):
            xml.characters(text)

    xml.startDocument()
    with element("ANNOTATION_DOCUMENT", **DOCUMENT):
        with element("HEADER", MEDIA_FILE="", TIME_UNITS="milliseconds"):
            for descriptor in media:
                leaf("MEDIA_DESCRIPTOR", **descriptor)
        with element("TIME_ORDER"):
            everything = enumerate(itertools.chain.from_iterable(tiers.values()), 1)
            slots = sorted((a[end], 2 * number + end) for number, a in everything for end in (0, 1))
            for value, slot in slots:
                leaf("TIME_SLOT", TIME_SLOT_ID=f"ts{slot}", TIME_VALUE=str(value))
        numbers = itertools.count(1)
        for name, annotations in tiers.items():
            with element("TIER", TIER_ID=name, LINGUISTIC_TYPE_REF="default-lt"):
                for annotation, number in zip(annotations, numbers, strict=False):
                    ends = {f"TIME_SLOT_REF{end + 1}": f"ts{2 * number + end}" for end in (0, 1)}
                    with (
                        element("ANNOTATION"),
                        element("ALIGNABLE_ANNOTATION", ANNOTATION_ID=f"a{number}", **ends),
                    ):
                        leaf("ANNOTATION_VALUE", annotation.text)
        leaf("LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID="default-lt", TIME_ALIGNABLE="true")


def _ms(seconds: float) -> int:
    return round(1000 * seconds)
