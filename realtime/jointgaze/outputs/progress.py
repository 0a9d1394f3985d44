"""Tells the user how far a run has come."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from jointgaze.capture.sources import Photos, Source
from jointgaze.messages import Episode
from jointgaze.pipeline.step import Step

log = logging.getLogger(__name__)


class Progress(ExitStack):
    """A bar while files run in a terminal, and one line of totals at the end."""

    def __init__(self, sources: Sequence[Source]) -> None:
        super().__init__()
        self._totals: Counter[str] = Counter()
        self._began = time.monotonic()
        self._photos_only = all(isinstance(source, Photos) for source in sources)
        counts = [source.frame_count or 0 for source in sources]
        hidden = any(source.endless for source in sources) or None
        self.callback(self._report)
        self._bar = self.enter_context(
            tqdm(
                total=sum(counts) if all(counts) else None,
                unit="frame",
                disable=hidden,
                leave=False,
            )
        )
        self.enter_context(logging_redirect_tqdm())

    def write(self, step: Step) -> None:
        if step.frame:
            starts = sum(isinstance(e, Episode) and e.phase == "start" for e in step.events)
            self._totals.update(frames=1, groups=len(step.frame.groups), episodes=starts)
            self._totals["analysed"] += bool(step.work)  # and not replayed
            self._bar.update()

    def _report(self) -> None:
        frames, seconds = self._totals["frames"], time.monotonic() - self._began
        unit, found = ("photos", "groups") if self._photos_only else ("frames", "episodes")
        log.info(
            "%s: %d, at %.1f a second; %s: %d",
            unit,
            frames,
            self._totals["analysed"] / seconds,
            found,
            self._totals[found],
        )
