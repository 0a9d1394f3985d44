"""What the last stage remembers since the last cut, and how it makes a frame's result."""

import math
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING

from jointgaze.attention import geometric
from jointgaze.attention.ball import BallTracker
from jointgaze.attention.cues import Cues
from jointgaze.attention.describe import to_group, to_people, to_point
from jointgaze.attention.episodes import Episodes, Numbers
from jointgaze.attention.estimate import Attention, Thing
from jointgaze.attention.smoothing import Average, Follower, People
from jointgaze.attention.space import Space
from jointgaze.attention.things import Examinations
from jointgaze.config import Options, Place
from jointgaze.messages import Cue, Episode, Group, Person, Result
from jointgaze.perception.scenery import Scenery
from jointgaze.perception.veil import veiled
from jointgaze_engines.pictures import Floats
from jointgaze_engines.pretrained import Regions

if TYPE_CHECKING:
    from jointgaze.analysis import Analysis, Work


class Shot:
    def __init__(self, options: Options, place: Place, numbers: Numbers) -> None:
        self._options, self._place, self.numbers = options, place, numbers
        self.people = People(options.smoothing_seconds)
        self._ball = BallTracker() if options.scene == "sports" else None
        # A ball's flight is smooth already, and too quick to trail.
        self._peak = Follower(0 if self._ball else 2 * options.smoothing_seconds)
        self._heatmap = Average(0 if self._ball else options.smoothing_seconds / 2)
        self._episodes = Episodes(options, place, numbers)
        self._cues = Cues(options, place, numbers)
        self._depth = Scenery[Floats](options.scene_seconds)
        self._regions = Scenery[Regions](options.scene_seconds)
        self.examinations = Examinations()
        self._time = -math.inf

    def report(self, work: "Work", found: Attention, analysis: "Analysis") -> Result:
        frame, size = work.frame, (work.picture.width, work.picture.height)
        work.elapsed, self._time = frame.time - self._time, frame.time
        people, space = to_people(work.heads, work.traits, found), self._space(work, analysis)
        if self._ball and not frame.still:
            found = self._ball.update(found, work.balls, size, frame.time)
        if self._options.method != "pjat":
            found = self._by_geometry(work, people, found, space, analysis)
        events: list[Episode] = []
        cues: list[Cue] = []
        if frame.still:
            groups = self._in_photo(work, people, found, space, analysis)
        else:
            groups, events = self._in_video(work, people, found, space, analysis)
            cues = self._cues.update(frame, people, groups, self._episodes.arrivals)
        peak = None if found.peak is None else self._peak.update(found.peak.tolist(), frame.time)
        return Result(
            frame.source, frame.index, frame.time, frame.captured_at, frame.name, *size,
            people, groups, to_point(peak) if peak else None, events,
            self._heatmap.update(found.heatmap, frame.time),
            frame.image if work.hidden is None else veiled(frame.image, work.hidden), cues,
            camera_frame=None if space.depth is None else self._options.camera_frame,
        )  # fmt: skip

    def _space(self, work: "Work", analysis: "Analysis") -> Space:
        frame, model = work.frame, analysis.depth_model
        space = frame.space or Space.of((work.picture.width, work.picture.height))
        if space.depth is not None or model is None or not len(work.heads):
            return space
        relative = self._depth.update(frame, lambda: model(frame.image), analysis.background)
        return space.scaled_by_heads(relative, work.heads.xyxy)

    def _by_geometry(
        self,
        work: "Work",
        people: list[Person],
        found: Attention,
        space: Space,
        analysis: "Analysis",
    ) -> Attention:
        frame, segmenter = work.frame, analysis.segmenter
        prompts = geometric.ray_prompts(people, space.size)
        if segmenter is None or not len(prompts):
            return replace(found, candidates=[])
        regions = self._regions.update(
            frame, lambda: segmenter(frame.image, prompts), analysis.background
        )
        groups = geometric.candidates(
            people, found, regions, space, self._options.method == "geometric"
        )
        least = analysis.least_confidence(frame)
        return replace(found, candidates=[group for group in groups if group.confidence >= least])

    def _in_photo(
        self,
        work: "Work",
        people: list[Person],
        found: Attention,
        space: Space,
        analysis: "Analysis",
    ) -> list[Group]:
        groups = []
        for each in found.candidates:
            if analysis.examiner:
                members = [person for person in people if person.id in each.members]
                point = to_point(each.point.tolist())
                each = replace(
                    each,
                    thing=analysis.examiner(work.frame.image, space, point, members, each.thing),
                )
            groups.append(to_group(each, None, self._place, space))
        return groups

    def _in_video(
        self,
        work: "Work",
        people: list[Person],
        found: Attention,
        space: Space,
        analysis: "Analysis",
    ) -> tuple[list[Group], list[Episode]]:
        frame, examiner = work.frame, analysis.examiner

        def begin(episode: Episode) -> Future[Thing | None]:
            assert examiner is not None
            members = [person for person in people if person.id in episode.members]
            known = Thing(episode.box, episode.mask) if episode.box and episode.mask else None
            image = frame.image.copy()  # a caller may reuse its array
            return examiner.thread.submit(examiner, image, space, episode.point, members, known)

        self.examinations.collect(
            frame, self._episodes, analysis.threaded and frame.captured_at is None
        )
        groups, events = self._episodes.update(frame, people, found.candidates, space)
        if examiner:
            self.examinations.follow(events, begin)
        return groups, events
