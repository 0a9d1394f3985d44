"""The error that jointgaze raises for a cause that the user can act on."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any


class JointgazeError(Exception):
    """An input, output, option or back end cannot be used; the message names the cause."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file and the cause, such as a full disk."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise JointgazeError(f"cannot write {path}: {error.strerror}") from None


def optional(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise JointgazeError(f'{module} is missing: pip install "jointgaze[{extra}]"') from None
