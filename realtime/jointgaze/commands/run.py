"""`jointgaze run`: sources through the pipeline to files and sockets."""

import logging
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from jointgaze.analysis import Analysis
from jointgaze.capture.pushed import Pushed
from jointgaze.capture.resolve import resolve_sources
from jointgaze.capture.sources import Source, raise_faults
from jointgaze.config import Config
from jointgaze.errors import JointgazeError
from jointgaze.outputs.bridges.mqtt import Mqtt
from jointgaze.outputs.bridges.rosbridge import Rosbridge
from jointgaze.outputs.database import Database
from jointgaze.outputs.files import Files
from jointgaze.outputs.paths import check_plan, plan_outputs
from jointgaze.outputs.progress import Progress
from jointgaze.outputs.resume import Resume
from jointgaze.outputs.server.listener import Server
from jointgaze.outputs.stages import picture_stages
from jointgaze.pipeline.flow import Flow
from jointgaze.pipeline.metrics import Metrics
from jointgaze.pipeline.step import Sink, Step

log = logging.getLogger(__name__)


def run(config: Config, also_read: Sequence[Path] = ()) -> int:
    """Return the exit status. No output is touched until everything else is known to work."""
    if not config.sources:
        raise JointgazeError("give at least one source, on the command line or in the config")
    sources = resolve_sources(config.sources, config)
    if config.serve is None and any(isinstance(source, Pushed) for source in sources):
        raise JointgazeError("ingest:// needs serve")
    plan = plan_outputs(config, sources)
    resume = Resume.of(config, sources, plan)
    inputs = [*also_read, *config.inputs, *(path for source in sources for path in source.files)]
    check_plan(plan, inputs, config.overwrite or bool(resume and resume.found))
    analysis, metrics, done = Analysis(config), Metrics(), False
    with ExitStack() as stack:
        database = Database(config.database, config.snapshot_days) if config.database else None
        sinks: list[Sink] = [stack.enter_context(closing(database))] if database else []
        if database:
            analysis.numbers = database.numbers
        flow = Flow(sources, analysis, metrics)
        flow.ledger.seq = database.seq if database else 0
        signals = stack.enter_context(_stop_on_signals(flow.stop))
        for sink in _network(config, sources, metrics, database):
            sinks.append(stack.enter_context(closing(sink)))
        if resume:
            resume.begin()
            stack.push(lambda error, *_: resume.close(done and not error))
        files = stack.enter_context(closing(Files(plan, sources, config.hardware_video)))
        sinks += [files, stack.enter_context(Progress(sources))]

        def publish(*steps: Step) -> None:
            for step in steps:
                for sink in sinks:
                    sink.write(step)

        stack.callback(lambda: publish(*flow.finish()))
        if resume:
            resume.replay(flow, files, publish)
        for step in stack.enter_context(closing(flow.run(picture_stages(config, files)))):
            publish(step)
            if resume:
                resume.write(step)
        done = not signals

    raise_faults(sources)
    # Stopping is how an endless source is meant to end; for a file it leaves the job undone.
    return 128 + signals[0] if signals and not any(s.endless for s in sources) else 0


def _network(
    config: Config, sources: Sequence[Source], metrics: Metrics, database: Database | None
) -> Iterator[Sink]:
    if config.serve is not None:
        server = Server(config, sources, metrics, database)
        log.info("viewer: %s", server.url)
        yield server
    if config.rosbridge:
        yield Rosbridge(config.rosbridge)
    if config.mqtt:
        yield Mqtt(config.mqtt)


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
