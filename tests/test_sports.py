"""Motion between frames, and the ball's flight through its candidates."""

import cv2
import numpy as np
import pytest

import jointgaze
from jointgaze.attention.ball import BallTracker
from jointgaze.attention.estimate import Attention, Candidate
from jointgaze.commands.demo import sample_photo
from jointgaze.perception.change import Change
from jointgaze_engines import spec

SIZE = (1280, 720)


def watching(x, y):
    steps = (np.arange(spec.HEATMAP_SIDE) + 0.5) / spec.HEATMAP_SIDE
    heatmap = np.exp(-((steps - x) ** 2 + (steps[:, None] - y) ** 2) / 0.005).astype(np.float32)
    point, none = np.array([x, y], np.float32), np.zeros(0)
    group = Candidate(point, frozenset({1, 2}), 0.5, np.zeros(len(spec.TARGETS), np.float32))
    return Attention(none, none, none, none, heatmap, point, [group])


def candidates(*rows):
    return np.array([*rows, *[(0, 0, 0)] * (spec.BALL_CANDIDATES - len(rows))], np.float32)


def arc(time):
    return 0.2 + 0.3 * time, 0.6 - 0.6 * time + 0.35 * time**2


@pytest.mark.parametrize("rate", [25, 60])
def test_the_ball_is_followed_through_clutter_and_while_hidden(rate):
    tracker, rng, misses = BallTracker(), np.random.default_rng(0), []
    for time in np.arange(2 * rate) / rate:
        seen = [] if 1.0 < time < 1.15 else [(*arc(time), 0.7)]
        clutter = [(*rng.random(2), rng.uniform(0.3, 0.8)) for _ in range(3)]
        found = tracker.update(watching(0.6, 0.5), candidates(*seen, *clutter), SIZE, time)
        misses.append(np.linalg.norm((found.peak - arc(time)) * SIZE))
    assert max(misses[rate // 4 :]) < 30
    assert (
        np.abs(np.unravel_index(found.heatmap.argmax(), (32, 32))[::-1] - found.peak * 32).max() < 1
    )


@pytest.mark.parametrize("watched", [0.25, 0.75])
def test_gaze_chooses_between_two_balls(watched):
    tracker = BallTracker()
    for time in np.arange(10) / 25:
        both = [(x, 0.3 + 0.2 * time, 0.7) for x in (0.25, 0.75)]
        found = tracker.update(watching(watched + 0.03, 0.35), candidates(*both), SIZE, time)
    assert found.peak[0] == pytest.approx(watched, abs=0.01)
    assert found.candidates[0].point.tolist() == found.peak.tolist()


def test_gaze_takes_over_from_a_ball_that_stays_hidden():
    tracker = BallTracker()
    for time in np.arange(150) / 25:
        seen = [(*arc(time), 0.8)] if time < 1 else []
        found = tracker.update(watching(0.1, 0.8), candidates(*seen), SIZE, time)
    assert found.peak.tolist() == pytest.approx([0.1, 0.8], abs=0.01)


def pan_with_ball(count, size):
    """A panning camera, and a small yellow ball that crosses its view."""
    street = cv2.resize(sample_photo("bus")[200:750], (size[0] + 8 * count, size[1]))
    for step in range(count):
        image = street[:, 5 * step :][:, : size[0]].copy()
        place = np.multiply(arc(step / 25), size)
        yield (
            cv2.circle(image, place.astype(int).tolist(), 8, (40, 210, 235), -1, cv2.LINE_AA),
            place,
        )


def test_motion_shows_the_ball_and_not_the_pan():
    change = Change()
    frames = list(pan_with_ball(4, (896, 512)))
    maps = [change.update(image, step / 25) for step, (image, _) in enumerate(frames)]
    assert maps[0] is None
    rows, columns = np.nonzero(maps[-1][:, :-12, 1] > 25)  # the pan uncovers the right edge
    assert len(rows) > 50
    assert np.mean(np.hypot(columns - frames[-1][1][0], rows - frames[-1][1][1]) < 10) > 0.9


def test_sports_finds_a_small_ball_in_flight():
    analyzer = jointgaze.Analyzer(scene="sports", backend="onnxruntime", min_head_score=0.1)
    misses = [
        np.linalg.norm(np.multiply(analyzer.process(image, step / 25).peak or (0, 0), SIZE) - place)
        for step, (image, place) in enumerate(pan_with_ball(20, SIZE))
    ]
    assert np.median(misses[5:]) < 10
