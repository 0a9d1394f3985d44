"""The stages after the analysis: they draw and encode what the outputs ask for."""

from collections.abc import Sequence

from jointgaze.analysis import Stage, Work
from jointgaze.config import Config
from jointgaze.messages import Result
from jointgaze.outputs.exports.recording import PICTURES_A_SECOND
from jointgaze.outputs.files import Files
from jointgaze.outputs.render import draw, thumbnail


def picture_stages(config: Config, files: Files | None) -> dict[str, Stage]:
    """Without `files`, only thumbnails are made."""
    suffixes = {path.suffix.lower() for path in config.export}
    of_starts, of_all = bool(".html" in suffixes or config.snapshot_days), ".mcap" in suffixes
    whole = files and config.output

    def render(works: Sequence[Work]) -> None:
        for work in works:
            starts = of_starts and any(event.phase == "start" for event in work.result.events)
            if starts or (of_all and _is_due(work.result, work.elapsed)):
                work.thumbnail = thumbnail(work.result)
            if whole:
                work.annotated = draw(work.result)

    def encode(works: Sequence[Work]) -> None:
        for work in works:
            assert files is not None and work.annotated is not None
            files.write_picture(work.result, work.annotated)

    if whole:
        return {"render": render, "encode": encode}
    return {"render": render} if of_starts or of_all else {}


def _is_due(result: Result, elapsed: float) -> bool:
    """It goes by the clock alone, so that a resumed or a split run picks the same frames."""
    before, now = (PICTURES_A_SECOND * t // 1 for t in (result.time - elapsed, result.time))
    return before != now
