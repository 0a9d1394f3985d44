"""What a request may ask for after its `?`."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import parse_qsl

from pydantic import BeforeValidator, ConfigDict, Field

from jointgaze.config import Model, Moment

Layer = Literal["heat", "people", "groups", "labels"]
Number = Annotated[int, Field(ge=0, lt=2**63)]


def _words(text: Any) -> list[str]:
    return str(text).split(",")


class Query(Model):
    model_config = ConfigDict(extra="ignore")

    source: str | None = None
    frames: bool = False
    since: Number | None = None
    series: str | None = None
    hide: Annotated[frozenset[Layer], BeforeValidator(_words)] = frozenset()
    after: Moment | None = None
    before: Moment | None = None
    episode: Number = 0

    @classmethod
    def of(cls, target: str) -> Self:
        return cls.parse(parameters(target))


def parameters(target: str) -> dict[str, str]:
    return dict(parse_qsl(target.partition("?")[2]))
