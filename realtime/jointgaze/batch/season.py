"""Gives each file a folder and its share of the workers, and reports those that failed."""

import itertools
import json
import logging
import math
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from jointgaze.batch import pieces
from jointgaze.batch.pieces import Settings
from jointgaze.batch.workers import LocalWorkers, RayWorkers, Workers
from jointgaze.capture.resolve import VIDEO_SUFFIXES, resolve_sources, unique_names
from jointgaze.capture.sources import Recording
from jointgaze.config import Config, SourceConfig
from jointgaze.errors import JointgazeError, writing
from jointgaze.outputs.paths import check_plan, file_name, plan_outputs
from jointgaze.outputs.resume import fingerprint

log = logging.getLogger(__name__)

SHORTEST_PIECE_SECONDS = 60.0
RECEIPT = ".jointgaze.json"
DEFAULTS: Settings = {
    "events": Path("events.jsonl"),
    "export": [Path("episodes.csv"), Path("report.html")],
}
OUTPUTS = ("events", "frames", "output")
LIVE_ONLY = ("realtime", "loop", "serve", "database", "mqtt", "rosbridge")


def batch(
    config: Config, out: Path, ray: str | None, count: int | None, also_read: Sequence[Path]
) -> int:
    for name in LIVE_ONLY:
        if getattr(config, name):
            raise JointgazeError(f"batch does not take {name}")
    wanted = [file for each in config.sources for file in _expanded(each)]
    if not wanted:
        raise JointgazeError("give at least one video file, or a folder that holds some")
    paths = [Path(each.url) for each in wanted]
    names = unique_names(file_name(each.name or Path(each.url).stem) for each in wanted)
    inputs = [*paths, *also_read, *config.inputs]
    workers: Workers = RayWorkers(ray, count) if ray else LocalWorkers(count)

    def attempt(each: SourceConfig, name: str) -> str | None:
        """What went wrong, if anything."""
        try:
            fresh = _process(config, each, out.absolute() / name, workers, inputs, len(wanted))
        except Exception as error:  # whatever it is, it must not cost the other files
            return str(getattr(error, "cause", error)).strip() or type(error).__name__
        log.info("%s: %s", name, "done" if fresh else "done before")
        return None

    # More files than workers are under way, so that none idles while a file is opened or joined.
    with ThreadPoolExecutor(workers.count + 1) as threads, closing(workers):
        outcomes = [*threads.map(attempt, wanted, names)]
    failures = [f"  {path}: {cause}" for path, cause in zip(paths, outcomes, strict=True) if cause]
    log.info("files: %d, failed: %d", len(wanted), len(failures))
    for failure in failures:
        log.error("%s", failure)
    return int(bool(failures))


def _expanded(wanted: SourceConfig) -> list[SourceConfig]:
    if "://" in wanted.url:
        raise JointgazeError("batch takes files and folders, not URLs")
    path = Path(wanted.url).expanduser().absolute()
    if not path.is_dir():
        return [wanted.model_copy(update={"url": str(path)})]
    videos = [p for p in path.iterdir() if p.suffix.lower() in VIDEO_SUFFIXES and p.name[0] != "."]
    return [wanted.model_copy(update={"url": str(p), "name": None}) for p in sorted(videos)]


def _process(
    shared: Config,
    wanted: SourceConfig,
    folder: Path,
    workers: Workers,
    inputs: list[Path],
    files: int,
) -> bool:
    """Return False if the folder holds these results already."""
    settings = _settings(shared, folder)
    config = Config.parse(settings)
    (source,) = resolve_sources([wanted], config)
    if not isinstance(source, Recording):
        raise JointgazeError("it is not a video file")
    plan, receipt, made_from = (
        plan_outputs(config, [source]),
        folder / RECEIPT,
        fingerprint(shared, source),
    )
    earlier = receipt.read_text() if receipt.exists() else None
    begun, finished = (json.dumps({"made_from": made_from, "finished": x}) for x in (False, True))
    if earlier == finished and all(path.exists() for path in plan.files()):
        return False
    check_plan(plan, inputs, config.overwrite or earlier in (begun, finished))
    with writing(receipt):
        folder.mkdir(parents=True, exist_ok=True)
        receipt.write_text(begun)
    for stale in folder.glob(".pieces-*"):
        shutil.rmtree(stale, ignore_errors=True)
    # With many files to a worker, splitting them would add work and save no time.
    if faults := _analyse(settings, source, folder, workers, math.ceil(2 * workers.count / files)):
        raise JointgazeError(faults[0])
    with writing(receipt):
        receipt.write_text(finished)
    return True


def _settings(config: Config, folder: Path) -> Settings:
    """The outputs' names, placed in the file's own folder."""
    given = config.model_dump(exclude_unset=True, exclude={"sources"})
    given = DEFAULTS | given
    settings = {k: v.absolute() if isinstance(v, Path) else v for k, v in given.items()}
    settings |= {name: folder / given[name].name for name in OUTPUTS if given.get(name)}
    return settings | {"export": [folder / path.name for path in given["export"]]}


def _analyse(
    settings: Settings, source: Recording, folder: Path, workers: Workers, most: int
) -> list[str]:
    seconds = (source.frame_count or 0) * source.step_seconds
    count = max(1, min(most, workers.count, int(seconds // SHORTEST_PIECE_SECONDS)))
    marks = [source.start + seconds * step / count for step in range(1, count + 1)]
    searches = [
        workers.submit(pieces.find_cut, source, a, min(a + (b - a) / 2, source.end))
        for a, b in itertools.pairwise(marks)
    ]
    cuts = [time for search in searches if (time := search.result()) is not None]
    if not cuts:
        return workers.submit(pieces.analyse_whole, settings, source).result()
    log.info("%s: in %d pieces", folder.name, len(cuts) + 1)
    with tempfile.TemporaryDirectory(prefix=".pieces-", dir=folder) as scratch:
        jobs = [
            workers.submit(
                pieces.analyse, settings, replace(source, start=a, end=b), Path(scratch, "piece")
            )
            for a, b in itertools.pairwise([source.start, *cuts, source.end])
        ]
        wait(jobs)
        return workers.submit(
            pieces.join, settings, source, [job.result() for job in jobs]
        ).result()
