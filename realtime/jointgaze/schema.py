"""Reads messages back into their types, and describes them as JSON Schema."""

from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from jointgaze.messages import Message

_ADAPTER: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


def from_json(text: str | bytes) -> Message:
    return _ADAPTER.validate_json(text)


def json_schema() -> dict[str, Any]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "jointgaze message",
        **_ADAPTER.json_schema(mode="serialization"),
    }
