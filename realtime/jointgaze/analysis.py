"""The stages that turn one source's frames into results. They need no threads."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from jointgaze.attention import episodes
from jointgaze.attention.describe import to_group, to_people, to_point
from jointgaze.attention.estimate import estimate
from jointgaze.attention.smoothing import Average, Follower, PerPerson
from jointgaze.capture.frame import Frame
from jointgaze.config import Options
from jointgaze.errors import JointgazeError
from jointgaze.messages import Episode, Result
from jointgaze.perception.cuts import CutDetector
from jointgaze.perception.detect import BuiltInDetector, Detector, Heads
from jointgaze.perception.track import Tracker
from jointgaze.perception.yolo import YoloDetector
from jointgaze_engines import pictures, spec
from jointgaze_engines.backends.base import Array, to_host
from jointgaze_engines.backends.select import load_engines
from jointgaze_engines.errors import EngineError
from jointgaze_engines.pictures import Floats, Image, Pyramid


class Shared:
    """What all the sources of a run share."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.episode_ids = itertools.count(1)
        try:
            self.engines = load_engines(options.backend, options.weights, options.cache)
        except EngineError as error:
            raise JointgazeError(str(error)) from error
        self.detector: Detector = BuiltInDetector(self.engines.detector, options.scene)
        if options.detector:
            self.detector = YoloDetector(options.detector, options.scene)


@dataclass(eq=False)
class Work:
    """A frame on its way through the stages, each of which fills in its own fields."""

    frame: Frame
    analysis: "Analysis"
    picture: Pyramid = field(init=False)
    cut: bool = False
    heads: Heads = field(init=False)
    balls: Floats = field(init=False)
    traits: Floats = field(init=False)
    features: Array = None
    result: Result = field(init=False)
    annotated: Image | None = None
    jpeg: bytes | None = None


class Analysis:
    """One source's memory. Each stage touches only its own part, so each can have a thread."""

    def __init__(self, shared: Shared) -> None:
        self._shared, self._options = shared, shared.options
        self._cuts = CutDetector()
        self._tracker = Tracker(self._options.min_head_score)
        self._features: Array = None
        self._features_time = 0.0
        self._past = _Past(shared)

    def detect(self, work: Work) -> None:
        frame = work.frame
        work.picture = Pyramid(frame.image)
        heads, work.balls = self._shared.detector(work.picture)
        if frame.still:
            heads = heads[heads.scores >= self._options.min_head_score]
        else:
            work.cut = self._cuts.update(work.picture) or frame.restart
            if work.cut:
                self._tracker.reset()
            heads = self._tracker.update(heads, frame.time)
        work.heads = heads[: spec.MAX_PEOPLE]

    def gaze(self, work: Work) -> None:
        work.traits = np.zeros((0, spec.TRAITS), np.float32)
        if len(work.heads):
            crops = pictures.person_input(work.picture, work.heads.xyxy)
            work.traits = to_host(self._shared.engines.person(*crops)[0])

    def scene(self, work: Work) -> None:
        """Scene features cost ten times the detector and change slowly, so they are reused."""
        frame = work.frame
        if (
            work.cut
            or frame.time - self._features_time >= self._options.scene_seconds - episodes.SLACK
        ):
            self._features = None
        work.features = None if frame.still else self._features
        if work.features is None and len(work.heads):
            (work.features,) = self._shared.engines.scene(pictures.scene_input(work.picture))
            if not frame.still:
                self._features, self._features_time = work.features, frame.time

    def attend(self, work: Work) -> None:
        frame, options = work.frame, self._options
        if work.cut:
            self._past = _Past(self._shared)
        past = _Past(self._shared) if frame.still else self._past  # with no past, filters pass
        ids, time = work.heads.ids.tolist(), frame.time
        heads = replace(work.heads, xyxy=past.boxes.update(ids, work.heads.xyxy, time))
        traits = past.traits.update(ids, work.traits, time)
        size = work.picture.width, work.picture.height
        least = options.min_confidence * (1 if frame.still else episodes.KEEP_SHARE)
        found = estimate(
            self._shared.engines,
            work.features,
            heads,
            traits,
            work.balls,
            size,
            options.scene,
            least,
        )
        people = to_people(heads, traits, found.points, found.states)
        events: list[Episode] = []
        if frame.still:
            groups = [to_group(candidate) for candidate in found.candidates]
        else:
            groups, events = past.episodes.update(frame, people, found.candidates)
        peak = None if found.peak is None else to_point(past.peak.update(found.peak, time))
        work.result = Result(
            frame.source, frame.index, time, frame.captured_at, frame.name, *size,
            people, groups, peak, events, past.heatmap.update(found.heatmap, time), frame.image,
        )  # fmt: skip


class _Past:
    """Everything that the last stage remembers of the current shot."""

    def __init__(self, shared: Shared) -> None:
        seconds = shared.options.smoothing_seconds
        self.boxes = PerPerson(Follower, seconds)
        self.traits = PerPerson(Average, seconds)
        self.peak = Follower(2 * seconds)
        self.heatmap = Average(seconds / 2)
        self.episodes = episodes.Episodes(shared.options, shared.episode_ids)


STAGES: dict[str, Callable[[Work], None]] = {
    "detect": lambda work: work.analysis.detect(work),
    "gaze": lambda work: work.analysis.gaze(work),
    "scene": lambda work: work.analysis.scene(work),
    "attend": lambda work: work.analysis.attend(work),
}
