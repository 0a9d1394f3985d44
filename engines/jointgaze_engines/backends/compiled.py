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
        path = self._path(graph)
        if not path.exists():
            log.info("compiling the %s network, once", graph.name)
            self.cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.cache) as scratch:
                part = Path(scratch, path.name)
                part.write_bytes(self.compile(graph))
                part.replace(path)  # whole or not at all, however many processes build
        return path

    def prepare(self) -> None:
        """A chance to fill the cache in some other way, when it is found to lack an engine."""

    def engine(self, graph: Graph) -> Engine:
        path = self._path(graph)
        receipt = path.with_suffix(".checked")
        if not receipt.exists():
            self.prepare()
        if receipt.exists() and path.exists():
            if receipt.read_text() == _digest(path):
                return self.open(graph, path)
            log.warning("%s has changed since it was checked", path)
            path.unlink(missing_ok=True)
        engine = self.open(graph, self.build(graph))
        self.reference.check(graph, engine)
        receipt.write_text(_digest(path))
        return engine

    def _path(self, graph: Graph) -> Path:
        package = Path(spec.__file__).parent
        code = [package / "spec.py", *sorted(package.glob("networks/*.py"))]
        files = [*code, package / "backends/export.py", *self.setup.files(graph.name)]
        sports = graph.name == "detector" and self.setup.scene == "sports"
        parts = [self.toolchain(), repr(graph), str(sports), *map(_digest, files)]
        key = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]
        return self.cache / f"{graph.name}-{key}{self.suffix}"


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise EngineError(f"cannot read {path}: {error.strerror}") from error
