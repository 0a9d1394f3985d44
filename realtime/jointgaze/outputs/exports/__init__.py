"""`--export`: one source's results, in the formats of other programs."""

from collections.abc import Callable
from pathlib import Path

from jointgaze.capture.sources import Source
from jointgaze.outputs.exports.elan import Elan
from jointgaze.outputs.exports.recording import Mcap
from jointgaze.outputs.exports.report import Report
from jointgaze.outputs.exports.tables import Tables
from jointgaze.pipeline.step import Sink

FORMATS: dict[str, Callable[[Path, Source], Sink]] = {
    ".csv": Tables,
    ".eaf": Elan,
    ".html": Report,
    ".mcap": Mcap,
}
