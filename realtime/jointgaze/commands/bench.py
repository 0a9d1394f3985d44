"""`jointgaze bench`: how fast the pipeline runs here, and where its time goes."""

import itertools
import time
from contextlib import closing

import numpy as np
import psutil

from jointgaze.analysis import Analysis
from jointgaze.capture.resolve import resolve_sources
from jointgaze.capture.sources import raise_faults
from jointgaze.config import Config
from jointgaze.errors import JointgazeError
from jointgaze.messages import to_json
from jointgaze.pipeline.flow import Flow
from jointgaze.pipeline.metrics import Metrics


def bench(config: Config, count: int) -> dict[str, object]:
    sources = resolve_sources(config.sources, config)
    analysis, metrics, process = Analysis(config), Metrics(), psutil.Process()
    finished, delays, people, memory = [], [], [], []
    with closing(Flow(sources, analysis, metrics).run({})) as steps:
        began = time.time()
        for result in itertools.islice((s.work.result for s in steps if s.work), max(count, 0)):
            to_json(result)
            finished.append(time.time())
            people.append(len(result.people))
            memory.append(process.memory_info().rss / 1e6)
            if result.captured_at is not None:
                delays.append(1000 * (finished[-1] - result.captured_at))
    raise_faults(sources)
    if not finished:
        raise JointgazeError("no frame was analysed")

    def stage_ms(stage: str) -> float:
        total, calls = (
            metrics.registry.get_sample_value(f"jointgaze_stage_seconds_{part}", {"stage": stage})
            for part in ("sum", "count")
        )
        return round(1000 * (total or 0) / (calls or 1), 2)

    return {
        "backend": analysis.inference.backend,
        "frames": len(finished),
        "people_per_frame": round(float(np.mean(people)), 1),
        "frames_per_second": round(len(finished) / (finished[-1] - began), 1),
        "delay_ms": {f"p{p}": round(np.percentile(delays, p)) for p in (50, 99)}
        if delays
        else None,
        "stage_ms": {stage: stage_ms(stage) for stage in analysis.stages},
        "start_seconds": round(finished[0] - process.create_time(), 1),
        "peak_memory_mb": round(max(memory)),
        "memory_by_quarter_mb": [round(part.max(initial=0)) for part in np.array_split(memory, 4)],
    }
