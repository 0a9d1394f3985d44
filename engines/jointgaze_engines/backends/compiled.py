"""The cache of compiled engines, and the rule that none runs before it has been checked."""

import hashlib
import logging
import tempfile
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from jointgaze_engines import spec
from jointgaze_engines.backends.base import Engine, Graph
from jointgaze_engines.errors import EngineError

if TYPE_CHECKING:
    from jointgaze_engines.backends.reference import Reference

log = logging.getLogger(__name__)


class Backend(ABC):
    def __init__(self, setup: spec.Setup, cache: Path) -> None:
        self.setup, self.cache = setup, cache

    @cached_property
    def reference(self) -> "Reference":
        # Imported late: PyTorch takes seconds to load, and a cached CPU engine does without it.
        from jointgaze_engines.backends.reference import Reference

        return Reference(self.setup)

    @abstractmethod
    def engine(self, graph: Graph) -> Engine:
        """An engine that is known to agree with the PyTorch module."""


class CompiledBackend(Backend):
    suffix: str

    @abstractmethod
    def toolchain(self) -> str:
        """Whatever a compiled file is tied to, besides its weights and graph."""

    @abstractmethod
    def compile(self, graph: Graph) -> bytes: ...

    @abstractmethod
    def open(self, graph: Graph, path: Path) -> Engine: ...

    def build(self, graph: Graph) -> Path:
        """The graph's compiled file, which is made if the cache lacks it."""
        path = self.cache / f"{graph.name}-{self._key(graph)}{self.suffix}"
        if not path.exists():
            log.info("compiling the %s network, once", graph.name)
            self.cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.cache) as scratch:
                part = Path(scratch, path.name)
                part.write_bytes(self.compile(graph))
                part.replace(path)  # whole or not at all, however many processes build
        return path

    def engine(self, graph: Graph) -> Engine:
        path = self.build(graph)
        receipt = path.with_suffix(".checked")
        if receipt.exists() and receipt.read_text() == _digest(path):
            return self.open(graph, path)
        if receipt.exists():
            log.warning("%s has changed since it was checked", path)
            path.unlink(missing_ok=True)
            self.build(graph)
        engine = self.open(graph, path)
        self.reference.check(graph, engine)
        receipt.write_text(_digest(path))
        return engine

    def _key(self, graph: Graph) -> str:
        package = Path(spec.__file__).parent
        code = [package / "spec.py", *sorted(package.glob("networks/*.py"))]
        files = [*code, package / "backends/export.py", *self.setup.files(graph.name)]
        sports = graph.name == "detector" and self.setup.scene == "sports"
        parts = [self.toolchain(), repr(graph), str(sports), *map(_digest, files)]
        return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise EngineError(f"cannot read {path}: {error.strerror}") from error
