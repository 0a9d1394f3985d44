"""What a run counts about itself, for /metrics and /status."""

import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    Summary,
)
from prometheus_client.core import CounterMetricFamily

from jointgaze.attention.dwell import Dwell
from jointgaze.messages import Episode, SourceChange
from jointgaze.pipeline.step import Step

DELAY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "jointgaze", "registry": self.registry}
        self.frames = Counter("frames", "Frames analysed", ["source"], **own)
        self.dropped = Counter("dropped_frames", "Live frames passed over", ["source"], **own)
        self.episodes = Counter("episodes", "Episodes started", ["source"], **own)
        self.online = Gauge("source_online", "1 while the source gives frames", ["source"], **own)
        self.stage_seconds = Summary("stage_seconds", "Time in each stage", ["stage"], **own)
        self.delay_seconds = Histogram(
            "delay_seconds", "From capture to result", ["source"], buckets=DELAY_BUCKETS, **own
        )
        self.dwell = defaultdict[str, Dwell](Dwell)
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def observe(self, step: Step) -> None:
        if frame := step.frame:
            self.frames.labels(frame.source).inc()
            self.dwell[frame.source].update(frame)
            if frame.captured_at is not None:
                self.delay_seconds.labels(frame.source).observe(time.time() - frame.captured_at)
        for event in step.events:
            if isinstance(event, SourceChange):
                self.online.labels(event.source).set(event.state == "online")
            elif isinstance(event, Episode) and event.phase == "start":
                self.episodes.labels(event.source).inc()

    def collect(self) -> Iterator[CounterMetricFamily]:
        family = CounterMetricFamily(
            "jointgaze_dwell_seconds", "Joint attention in each zone", labels=["source", "zone"]
        )
        for source, dwell in self.dwell.copy().items():
            for zone, seconds in dict(dwell.zones).items():
                family.add_metric([source, zone], seconds)
        yield family

    def status(self, source: str) -> dict[str, object]:
        """One source's totals, from which the viewer works out rates."""
        dwell = self.dwell.get(source) or Dwell()
        names = {
            "frames": "frames_total",
            "dropped": "dropped_frames_total",
            "delay_seconds": "delay_seconds_sum",
        }
        totals = {
            key: self.registry.get_sample_value(f"jointgaze_{name}", {"source": source}) or 0
            for key, name in names.items()
        }
        return totals | {"zones": dict(dwell.zones), "map": dwell.grid.round(1).tolist()}
