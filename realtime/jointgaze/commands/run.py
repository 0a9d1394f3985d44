"""`jointgaze run`: sources through the pipeline to files and sockets."""

import logging
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from jointgaze.analysis import Analysis, Stage, Work
from jointgaze.capture.resolve import resolve_sources
from jointgaze.capture.sources import Photos, Source, raise_faults
from jointgaze.config import Config
from jointgaze.errors import JointgazeError
from jointgaze.outputs.files import Files
from jointgaze.outputs.paths import plan_outputs
from jointgaze.outputs.render import draw, to_jpeg
from jointgaze.outputs.server import Server
from jointgaze.pipeline.flow import Flow, Step
from jointgaze.pipeline.metrics import Metrics

log = logging.getLogger(__name__)

STREAM_QUALITY = 80


def run(config: Config, also_read: Sequence[Path] = ()) -> int:
    """Return the exit status. No output is touched until everything else is known to work."""
    if not config.sources:
        raise JointgazeError("give at least one source, on the command line or in the config")
    sources = resolve_sources(config.sources, config)
    plan = plan_outputs(config, sources, also_read)
    metrics = Metrics()
    with ExitStack() as stack:
        flow = Flow(sources, Analysis(config), metrics)
        signals = stack.enter_context(_stop_on_signals(flow.stop))
        server = None
        if config.serve is not None:
            server = Server(config.serve, config.token, [s.name for s in sources], metrics.registry)
            stack.callback(server.close)
            log.info("viewer: %s", server.url)
        files = Files(plan, sources, stack, config.hardware_video)
        progress = stack.enter_context(_Progress(sources))

        def publish(step: Step) -> None:
            result, jpeg = (step.work.result, step.work.jpeg) if step.work else (None, None)
            if server:
                server.publish(result, jpeg, step.events)
            files.write_messages(result, step.events)
            progress.count(step)

        stack.callback(lambda: publish(Step(None, flow.finish())))
        stages = _picture_stages(files if config.output else None, server)
        for step in stack.enter_context(closing(flow.run(stages))):
            publish(step)

    raise_faults(sources)
    # Stopping is how an endless source is meant to end; for a file it leaves the job undone.
    return 128 + signals[0] if signals and not any(s.endless for s in sources) else 0


def _picture_stages(files: Files | None, server: Server | None) -> dict[str, Stage]:
    def render(works: Sequence[Work]) -> None:
        for work in works:
            watched = server and server.hub.is_watched(work.frame.source)
            if files or watched:
                work.annotated = draw(work.result)
                work.jpeg = to_jpeg(work.annotated, STREAM_QUALITY) if watched else None

    def encode(works: Sequence[Work]) -> None:
        for work in works:
            assert files is not None and work.annotated is not None
            files.write_picture(work.result, work.annotated)

    if files:
        return {"render": render, "encode": encode}
    return {"render": render} if server else {}


@contextmanager
def _stop_on_signals(stop: threading.Event) -> Iterator[list[int]]:
    """The first Ctrl-C or SIGTERM stops the run between two messages; a second one kills it."""
    received: list[int] = []

    def handle(number: int, _: object) -> None:
        received.append(number)
        stop.set()
        signal.signal(number, signal.SIG_DFL)

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


class _Progress(ExitStack):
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

    def count(self, step: Step) -> None:
        if step.work:
            result = step.work.result
            starts = sum(event.phase == "start" for event in result.events)
            self._totals.update(frames=1, groups=len(result.groups), episodes=starts)
            self._bar.update()

    def _report(self) -> None:
        frames, seconds = self._totals["frames"], time.monotonic() - self._began
        unit, found = ("photos", "groups") if self._photos_only else ("frames", "episodes")
        log.info(
            "%s: %d, at %.1f a second; %s: %d",
            unit,
            frames,
            frames / seconds,
            found,
            self._totals[found],
        )
