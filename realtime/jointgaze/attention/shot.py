"""What the last stage remembers since the last cut, and how it makes a frame's result."""

import math
from concurrent.futures import Future
from dataclasses import replace

from jointgaze.attention import geometric
from jointgaze.attention.aids import Aids
from jointgaze.attention.ball import BallTracker
from jointgaze.attention.cues import Cues
from jointgaze.attention.describe import to_group, to_people, to_point
from jointgaze.attention.episodes import Episodes, Numbers, least_confidence
from jointgaze.attention.estimate import Attention, Thing
from jointgaze.attention.smoothing import Average, Follower, People
from jointgaze.attention.things import Examinations
from jointgaze.capture.space import Space
from jointgaze.config import Options, Place
from jointgaze.messages import Cue, Episode, Group, Person, Result
from jointgaze.perception.scenery import Scenery
from jointgaze.perception.seen import Seen
from jointgaze.perception.veil import veiled
from jointgaze_engines.pictures import Floats
from jointgaze_engines.pretrained import Regions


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
        self.time = -math.inf  # of its latest frame

    def report(self, seen: Seen, found: Attention, aids: Aids) -> Result:
        frame, size = seen.frame, seen.size
        self.time = frame.time
        people, space = to_people(seen.heads, seen.traits, found), self._space(seen, aids)
        if self._ball and not frame.still:
            found = self._ball.update(found, seen.balls, size, frame.time)
        if self._options.method != "pjat":
            found = self._by_geometry(seen, people, found, space, aids)
        events: list[Episode] = []
        cues: list[Cue] = []
        if frame.still:
            groups = self._in_photo(seen, people, found, space, aids)
        else:
            groups, events = self._in_video(seen, people, found, space, aids)
            cues = self._cues.update(frame, people, groups, self._episodes.arrivals)
        peak = None if found.peak is None else self._peak.update(found.peak.tolist(), frame.time)
        return Result(
            frame.source, frame.index, frame.time, frame.captured_at, frame.name, *size,
            people, groups, to_point(peak) if peak else None, events,
            self._heatmap.update(found.heatmap, frame.time),
            frame.image if seen.hidden is None else veiled(frame.image, seen.hidden), cues,
            camera_frame=None if space.depth is None else self._options.camera_frame,
        )  # fmt: skip

    def _space(self, seen: Seen, aids: Aids) -> Space:
        frame, model = seen.frame, aids.depth_model
        space = frame.space or Space.of(seen.size)
        if space.depth is not None or model is None or not len(seen.heads):
            return space
        relative = self._depth.update(frame, lambda: model(frame.image), aids.background)
        return space.scaled_by_heads(relative, seen.heads.xyxy)

    def _by_geometry(
        self, seen: Seen, people: list[Person], found: Attention, space: Space, aids: Aids
    ) -> Attention:
        frame, segmenter = seen.frame, aids.segmenter
        prompts = geometric.ray_prompts(people, space.size)
        if segmenter is None or not len(prompts):
            return replace(found, candidates=[])
        regions = self._regions.update(
            frame, lambda: segmenter(frame.image, prompts), aids.background
        )
        groups = geometric.candidates(
            people, found, regions, space, self._options.method == "geometric"
        )
        least = least_confidence(self._options, frame)
        return replace(found, candidates=[group for group in groups if group.confidence >= least])

    def _in_photo(
        self, seen: Seen, people: list[Person], found: Attention, space: Space, aids: Aids
    ) -> list[Group]:
        groups = []
        for each in found.candidates:
            if aids.examiner:
                members = [person for person in people if person.id in each.members]
                point = to_point(each.point.tolist())
                each = replace(
                    each,
                    thing=aids.examiner(seen.frame.image, space, point, members, each.thing),
                )
            groups.append(to_group(each, None, self._place, space))
        return groups

    def _in_video(
        self, seen: Seen, people: list[Person], found: Attention, space: Space, aids: Aids
    ) -> tuple[list[Group], list[Episode]]:
        frame, examiner = seen.frame, aids.examiner

        def begin(episode: Episode) -> Future[Thing | None]:
            assert examiner is not None
            members = [person for person in people if person.id in episode.members]
            known = Thing(episode.box, episode.mask) if episode.box and episode.mask else None
            image = frame.image.copy()  # a caller may reuse its array
            return examiner.thread.submit(examiner, image, space, episode.point, members, known)

        self.examinations.collect(frame, self._episodes, aids.patient and frame.captured_at is None)
        groups, events = self._episodes.update(frame, people, found.candidates, space)
        if examiner:
            self.examinations.follow(events, begin)
        return groups, events
