"""What a run counts about itself, for /metrics."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Summary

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
