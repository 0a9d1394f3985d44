"""MCAP: every message on a topic of its type, beside pictures and points that Foxglove shows."""

import base64
import json
from pathlib import Path
from typing import Any

from jointgaze.capture.sources import Source
from jointgaze.errors import optional
from jointgaze.messages import FrameMessage, Message, to_json
from jointgaze.pipeline.step import Step
from jointgaze.schema import json_schema

PICTURES_A_SECOND = 5


def _object(**properties: object) -> dict[str, object]:
    return {"type": "object", "properties": properties}


_TEXT, _NUMBER = {"type": "string"}, {"type": "number"}
_STAMPED = {
    "timestamp": _object(sec={"type": "integer"}, nsec={"type": "integer"}),
    "frame_id": _TEXT,
}
_XYZ = dict.fromkeys("xyz", _NUMBER)
FOXGLOVE = {
    "image": (
        "foxglove.CompressedImage",
        _object(**_STAMPED, data=_TEXT | {"contentEncoding": "base64"}, format=_TEXT),
    ),
    "point": (
        "foxglove.PoseInFrame",
        _object(
            **_STAMPED,
            pose=_object(position=_object(**_XYZ), orientation=_object(**_XYZ, w=_NUMBER)),
        ),
    ),
}


class Mcap:
    def __init__(self, path: Path, source: Source) -> None:
        writer = optional("mcap.writer", "robot").Writer
        self._name, self._file = source.name, path.open("wb")
        self._writer = writer(self._file)
        self._writer.start(library="jointgaze")
        self._channels: dict[str, int] = {}
        self._nanoseconds = 0
        self._early: list[Message] = []  # a notice has no time until a frame gives one

    def write(self, step: Step) -> None:
        self._early += [*filter(None, [step.frame]), *step.events]
        if frame := step.frame:
            self._nanoseconds = round(1e9 * (frame.captured_at or frame.time))
            self._add_foxglove(frame, step.thumbnail)
        if self._channels or frame:
            self._flush()

    def close(self) -> None:
        with self._file:
            self._flush()
            self._writer.finish()

    def _flush(self) -> None:
        for message in self._early:
            self._add(message.type, to_json(message), type(message))
        self._early.clear()

    def _add_foxglove(self, frame: FrameMessage, jpeg: bytes | None) -> None:
        stamp = dict(zip(("sec", "nsec"), divmod(self._nanoseconds, 10**9), strict=True))
        header = {"timestamp": stamp, "frame_id": frame.camera_frame or frame.source}
        if jpeg:
            image = {"data": base64.b64encode(jpeg).decode(), "format": "jpeg"}
            self._add("image", json.dumps(header | image))
        if point := next((group.point_3d for group in frame.groups), None):
            upright = {"x": 0, "y": 0, "z": 0, "w": 1}
            pose = {"position": dict(zip("xyz", point, strict=True)), "orientation": upright}
            self._add("point", json.dumps(header | {"pose": pose}))

    def _add(self, topic: str, text: str, kind: Any = None) -> None:
        if topic not in self._channels:
            name, schema = FOXGLOVE.get(topic) or (f"jointgaze.{topic}", _plain(kind))
            number = self._writer.register_schema(name, "jsonschema", json.dumps(schema).encode())
            self._channels[topic] = self._writer.register_channel(
                f"/{self._name}/{topic}", "json", number
            )
        when = self._nanoseconds
        self._writer.add_message(self._channels[topic], when, text.encode(), when)


def _plain(kind: type) -> Any:
    """A message's schema in the part of JSON Schema that Foxglove reads.

    That has no references, unions or tuples, so a field that may be null takes its other type.
    """
    definitions = json_schema()["$defs"]

    def plain(schema: dict[str, Any]) -> object:
        if "$ref" in schema:
            return plain(definitions[schema["$ref"].rpartition("/")[2]])
        if "anyOf" in schema:
            return plain(schema["anyOf"][0])
        if "properties" in schema:
            return _object(**{name: plain(each) for name, each in schema["properties"].items()})
        if schema["type"] == "array":
            return {
                "type": "array",
                "items": plain(schema.get("items") or schema["prefixItems"][0]),
            }
        return {"type": schema["type"]}

    return plain(definitions[(FrameMessage if issubclass(kind, FrameMessage) else kind).__name__])
