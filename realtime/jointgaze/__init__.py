"""Finds joint attention in video: who looks at the same thing, where it is, and for how long."""

from importlib import import_module
from typing import TYPE_CHECKING

from jointgaze.errors import JointgazeError
from jointgaze.messages import Cue, Episode, Group, Person, Result

if TYPE_CHECKING:
    from jointgaze.api import Analyzer, stream
    from jointgaze.outputs.render import draw

__all__ = [
    "Analyzer",
    "Cue",
    "Episode",
    "Group",
    "JointgazeError",
    "Person",
    "Result",
    "draw",
    "stream",
]

_HEAVY = {"Analyzer": "api", "stream": "api", "draw": "outputs.render"}


def __getattr__(name: str) -> object:
    """Load OpenCV and the runtimes only for a program that analyses pictures."""
    if name not in _HEAVY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HEAVY[name]}"), name)
