"""The stages that turn frames into results. They need no threads.

Each takes a batch of frames in order, from any sources, and no more than `Inference.batch`.
"""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

from jointgaze.attention import episodes
from jointgaze.attention.ball import BallTracker
from jointgaze.attention.describe import to_group, to_people, to_point
from jointgaze.attention.estimate import Attention
from jointgaze.attention.smoothing import Average, Follower, People
from jointgaze.capture.frame import Frame
from jointgaze.config import Options
from jointgaze.errors import JointgazeError
from jointgaze.messages import Episode, Result
from jointgaze.perception.change import Change
from jointgaze.perception.cuts import CutDetector
from jointgaze.perception.heads import Heads
from jointgaze.perception.scenery import Scenery
from jointgaze.perception.track import Tracker
from jointgaze.perception.yolo import YoloDetector
from jointgaze_engines import spec
from jointgaze_engines.backends.select import load_engines
from jointgaze_engines.errors import EngineError
from jointgaze_engines.inference import Features, Sight
from jointgaze_engines.pictures import Floats, Image, Pyramid


@dataclass(eq=False)
class Work:
    """A frame on its way through the stages, each of which fills in its own fields."""

    frame: Frame
    memory: "Memory"
    picture: Pyramid = field(init=False)
    cut: bool = False
    heads: Heads = field(init=False)
    balls: Floats = field(init=False)
    traits: Floats = field(init=False)
    features: Features = ()
    result: Result = field(init=False)
    annotated: Image | None = None
    jpeg: bytes | None = None


Stage = Callable[[Sequence[Work]], None]


class Analysis:
    """The networks, and whatever else all the sources of a run share."""

    def __init__(self, options: Options, threaded: bool = True) -> None:
        self.options = options
        self.episode_ids = itertools.count(1)
        self.background = ThreadPoolExecutor(1, "jointgaze-scenery")
        self._yolo = options.detector and YoloDetector(options.detector, options.scene)
        setup = replace(options.setup, side_by_side=threaded)
        try:
            self.inference = load_engines(options.backend, setup, options.cache)
        except EngineError as error:
            raise JointgazeError(str(error)) from error

    @property
    def stages(self) -> dict[str, Stage]:
        return {
            "detect": self.detect,
            "gaze": self.gaze,
            "scene": self.scene,
            "attend": self.attend,
        }

    def detect(self, works: Sequence[Work]) -> None:
        motions = [*map(self._look, works)]
        pictures = [work.picture for work in works]
        found = (
            map(self._yolo, pictures) if self._yolo else self.inference.detect(pictures, motions)
        )
        for work, (xyxy, scores, balls) in zip(works, found, strict=True):
            heads, work.balls = Heads.ranked(xyxy, scores, self.options.min_head_score), balls
            if work.cut:
                work.memory.tracker.reset()
            if not work.frame.still:
                heads = work.memory.tracker.update(heads, work.frame.time)
            work.heads = heads[: spec.MAX_PEOPLE]

    def gaze(self, works: Sequence[Work]) -> None:
        found = self.inference.person([w.picture for w in works], [w.heads.xyxy for w in works])
        for work, traits in zip(works, found, strict=True):
            work.traits = traits

    def scene(self, works: Sequence[Work]) -> None:
        for work in works:
            if work.cut:
                work.memory.scenery.reset()
            if len(work.heads):
                work.features = work.memory.scenery.update(
                    work.frame, partial(self._features, work)
                )

    def attend(self, works: Sequence[Work]) -> None:
        shots = [*map(self._smooth, works)]
        sights = [
            Sight(w.features, w.heads.xyxy, w.traits, w.balls, (w.picture.width, w.picture.height))
            for w in works
            if len(w.heads)
        ]
        findings = iter(self.inference.attend(sights))
        for work, shot in zip(works, shots, strict=True):
            least = self.options.min_confidence * (1 if work.frame.still else episodes.KEEP_SHARE)
            found = (
                Attention.of(next(findings), work.heads, least)
                if len(work.heads)
                else Attention.empty()
            )
            work.result = shot.report(work, found)

    def _look(self, work: Work) -> Image | None:
        """Take in the picture, notice a cut, and in sport give what has moved."""
        frame, memory = work.frame, work.memory
        work.picture = self.inference.picture(frame.image)
        if frame.still:
            return None
        work.cut = memory.cuts.update(frame.image) or frame.restart
        if self.options.scene != "sports" or self._yolo:
            return None
        if work.cut:
            memory.change = Change()
        return memory.change.update(self.inference.detector_view(work.picture), frame.time)

    def _features(self, work: Work) -> Features:
        return self.inference.scene([work.picture])[0]

    def _smooth(self, work: Work) -> "Shot":
        if work.cut:
            work.memory.shot = Shot(self)
        heads, shot = work.heads, work.memory.shot
        xyxy, work.traits = shot.people.update(
            heads.ids.tolist(), heads.xyxy, work.traits, work.frame.time
        )
        work.heads = Heads(xyxy, heads.scores, heads.ids)
        return shot


class Memory:
    """One source's past; a photo has its own. Each stage touches only its own parts."""

    def __init__(self, analysis: Analysis) -> None:
        self.cuts, self.change = CutDetector(), Change()
        self.tracker = Tracker(analysis.options.min_head_score)
        self.scenery = Scenery(analysis.options.scene_seconds, analysis.background)
        self.shot = Shot(analysis)


class Shot:
    """What the last stage remembers since the last cut."""

    def __init__(self, analysis: Analysis) -> None:
        options = analysis.options
        self.people = People(options.smoothing_seconds)
        self._ball = BallTracker() if options.scene == "sports" else None
        # A ball's flight is smooth already, and too quick to trail.
        self._peak = Follower(0 if self._ball else 2 * options.smoothing_seconds)
        self._heatmap = Average(0 if self._ball else options.smoothing_seconds / 2)
        self._episodes = episodes.Episodes(options, analysis.episode_ids)

    def report(self, work: Work, found: Attention) -> Result:
        frame, size = work.frame, (work.picture.width, work.picture.height)
        people = to_people(work.heads, work.traits, found)
        events: list[Episode] = []
        if frame.still:
            groups = [to_group(candidate) for candidate in found.candidates]
        else:
            if self._ball:
                found = self._ball.update(found, work.balls, size, frame.time)
            groups, events = self._episodes.update(frame, people, found.candidates)
        peak = None if found.peak is None else self._peak.update(found.peak.tolist(), frame.time)
        return Result(
            frame.source, frame.index, frame.time, frame.captured_at, frame.name, *size,
            people, groups, to_point(peak) if peak else None, events,
            self._heatmap.update(found.heatmap, frame.time), frame.image,
        )  # fmt: skip
