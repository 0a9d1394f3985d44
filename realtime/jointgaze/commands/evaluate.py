"""`jointgaze eval`: runs the pipeline on labelled pictures, and scores it end to end."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tqdm import tqdm

from jointgaze.analysis import Analysis, Work
from jointgaze.capture.frame import Frame
from jointgaze.capture.photos import read_photo
from jointgaze.capture.resolve import resolve_sources
from jointgaze.capture.sources import Captured, Photos, Source, raise_faults
from jointgaze.config import SourceConfig, StreamOptions
from jointgaze.errors import JointgazeError
from jointgaze.measures import Pair, reliability, score
from jointgaze.pipeline.flow import Flow
from jointgaze.pipeline.metrics import Metrics
from jointgaze_engines.labels import Label


@dataclass(kw_only=True, eq=False)
class Stills(Source):
    """A video that is stored as a photo for each frame."""

    indexes: Sequence[int]

    def capture(self, stop: threading.Event) -> Iterator[Captured]:
        for index, path in zip(self.indexes, self.files, strict=True):
            yield Frame(self.name, index, index * self.step_seconds, partial(read_photo, path))


def evaluate(labels: Sequence[Label], folder: Path, analysis: Analysis) -> dict[str, object]:
    pairs = [
        Pair(label, replace(work.result, image=work.result.image[:0].copy()))  # let the picture go
        for label, work in labelled_work(labels, folder, analysis)
    ]
    figures = {key: round(value, 3) for key, value in score(pairs).items()}
    bands = [
        {"groups": count, "confidence": round(confidence, 2), "right": round(right, 2)}
        for count, confidence, right in reliability(pairs)
    ]
    return {"pictures": len(pairs), **figures, **({"reliability": bands} if bands else {})}


def labelled_work(
    labels: Sequence[Label], folder: Path, analysis: Analysis
) -> Iterator[tuple[Label, Work]]:
    """Each label with the analysis of its picture."""
    videos, clips, photos = defaultdict(list), defaultdict(list), []
    for label in labels:
        if label.video:
            videos[str(label.file)].append(label)
        elif label.clip and "index" in label.model_fields_set:
            clips[label.clip].append(label)
        else:
            photos.append(label)
    wanted = {(name, x.index): x for name, some in (videos | clips).items() for x in some}
    wanted |= {("", index): label for index, label in enumerate(photos)}
    addresses = [SourceConfig(url=str(folder / name), name=name) for name in videos]
    sources = [
        Photos(files=[folder / label.file for label in photos]),
        *resolve_sources(addresses, StreamOptions()),
    ]
    for name, frames in clips.items():
        frames.sort(key=lambda label: label.index)
        files = [folder / label.file for label in frames]
        sources.append(Stills(name=name, files=files, indexes=[label.index for label in frames]))

    works = (step.work for step in Flow(sources, analysis, Metrics()).run({}) if step.work)
    total = sum(source.frame_count or len(source.files) for source in sources)
    for work in tqdm(works, total=total, disable=None, leave=False):
        if found := wanted.pop((work.frame.source, work.frame.index), None):
            yield found, work
    raise_faults(sources)
    for name, index in wanted:
        raise JointgazeError(f"{name} has no frame {index}")
