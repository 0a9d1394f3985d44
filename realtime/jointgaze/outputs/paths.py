"""Decides which files a run will write, and refuses a plan that would destroy something."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jointgaze.capture.sources import Photos, Source
from jointgaze.config import Config
from jointgaze.errors import JointgazeError, optional
from jointgaze.outputs.exports import FORMATS
from jointgaze.outputs.exports.tables import points_path

STANDARD_OUTPUT = Path("-")


@dataclass(frozen=True)
class Plan:
    events: Path
    frames: Path | None
    videos: dict[str, Path]  # by source
    photos: dict[tuple[str, int], Path]  # by source and index
    exports: dict[str, list[Path]]  # by source

    def files(self) -> list[Path]:
        exports = [path for paths in self.exports.values() for path in paths]
        exports += [points_path(path) for path in exports if path.suffix.lower() == ".csv"]
        named = [self.events, self.frames, *self.videos.values(), *self.photos.values(), *exports]
        return [path for path in named if path and path != STANDARD_OUTPUT]


def plan_outputs(config: Config, sources: Sequence[Source]) -> Plan:
    plan = Plan(config.events or STANDARD_OUTPUT, config.frames, {}, {}, {})
    if config.output:
        _place_pictures(plan, config.output, sources)
    for path in config.export:
        if path.suffix.lower() not in FORMATS:
            raise JointgazeError(f"{path} should end in one of {', '.join(FORMATS)}")
        if path.suffix.lower() == ".mcap":
            optional("mcap", "robot")
        for source in sources:
            if isinstance(source, Photos):
                raise JointgazeError("photos have no episodes to export; use --frames")
            plan.exports.setdefault(source.name, []).append(_own(path, source, sources))
    return plan


def check_plan(plan: Plan, read: Iterable[Path], overwrite: bool) -> None:
    inputs = {*map(_identity, read)}
    taken = set()
    for path in plan.files():
        if path.is_char_device() or path.is_fifo():
            continue
        identity = _identity(path)
        if identity in inputs:
            raise JointgazeError(f"{path} is an input, and is never overwritten")
        if identity in taken:
            raise JointgazeError(f"two outputs would be written to {path}")
        taken.add(identity)
        if path.is_dir():
            raise JointgazeError(f"{path} is a folder")
        if path.exists() and not overwrite:
            raise JointgazeError(f"{path} exists; pass --overwrite to replace it")
        nearest = next(p for p in (path, *path.absolute().parents) if p.exists())
        if nearest is not path and not nearest.is_dir():
            raise JointgazeError(f"cannot write {path}: {nearest} is not a folder")
        if not os.access(nearest, os.W_OK):
            raise JointgazeError(f"cannot write {path}: permission denied")


def _place_pictures(plan: Plan, output: Path, sources: Sequence[Source]) -> None:
    is_video = output.suffix.lower() == ".mp4"
    has_photos = any(isinstance(source, Photos) for source in sources)
    if is_video and has_photos:
        raise JointgazeError("photos are annotated into a folder, not an .mp4")
    if output.suffix and not (is_video or has_photos or output.is_dir()):
        raise JointgazeError(f"{output} should end in .mp4, or be a folder")
    for source in sources:
        name = file_name(source.name)
        if isinstance(source, Photos):
            folder = output / name if len(sources) > 1 and len(source.files) > 1 else output
            for index, photo in enumerate(source.files):
                is_jpeg = photo.suffix.lower() in (".jpg", ".jpeg")
                plan.photos[source.name, index] = folder / (
                    photo.name if is_jpeg else f"{photo.name}.jpg"
                )
        elif not is_video:
            plan.videos[source.name] = output / f"{name}.mp4"
        else:
            plan.videos[source.name] = _own(output, source, sources)


def file_name(source: str) -> str:
    return re.sub(r"[^\w .-]|^\.", "_", source)


def _own(path: Path, source: Source, sources: Sequence[Source]) -> Path:
    """Where there are several sources, each gets a file of its own."""
    return path.with_stem(f"{path.stem}-{file_name(source.name)}") if len(sources) > 1 else path


def _identity(path: Path) -> object:
    """The same for every name of one file, links included."""
    if not path.exists():
        return path.resolve()
    status = path.stat()
    return status.st_dev, status.st_ino
