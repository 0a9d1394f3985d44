"""Smoothing and episodes, on scripted candidates."""

import numpy as np
import pytest

from jointgaze.attention.episodes import Episodes, Numbers
from jointgaze.attention.estimate import Candidate
from jointgaze.attention.ledger import Ledger
from jointgaze.attention.smoothing import Follower
from jointgaze.capture.frame import Frame
from jointgaze.config import Options
from jointgaze.messages import Person, Result
from jointgaze_engines import spec

RATES = [10, 25, 60]
OPTIONS = Options(min_confidence=0.4)


def group(members=(1, 2), point=(0.5, 0.5), confidence=0.8, target="food"):
    targets = np.array([word == target for word in spec.TARGETS], np.float32)
    return Candidate(np.array(point, np.float32), frozenset(members), confidence, targets)


def play(script, seconds, rate, gaze=lambda person, time: (0.5, 0.5)):
    """Run `script(time) -> candidates`; return each frame's groups, and all the events."""
    episodes, ledger, groups, events = Episodes(OPTIONS, OPTIONS, Numbers()), Ledger(), [], []
    for index in range(round(seconds * rate)):
        time = index / rate
        people = [
            Person(i, (0,) * 4, 1, (0, 0, 1), gaze(i, time), "inside", "sit") for i in range(1, 7)
        ]
        found, new = episodes.update(Frame("a", index, time, None), people, script(time))
        result = Result("a", index, time, None, None, 1, 1, people, found, None, new, None, None)
        groups.append(found)
        events += ledger.settle(result, cut=False).events
    return groups, events + ledger.end("a", "finished")


@pytest.mark.parametrize("rate", RATES)
def test_an_episode_starts_and_ends_at_the_same_times_at_any_rate(rate):
    _, (start, end) = play(lambda t: [group()] if 1 <= t < 3 else [], 5, rate)
    assert (start.phase, start.members, start.caption) == (
        "start",
        (1, 2),
        "2 people are looking at food",
    )
    assert start.started == pytest.approx(1.0)
    assert -1e-6 <= start.time - (1 + OPTIONS.onset_seconds) < 1 / rate
    assert (end.phase, end.reason, end.id) == ("end", "dispersed", start.id)
    assert end.time == pytest.approx(3 + OPTIONS.release_seconds, abs=0.06)


@pytest.mark.parametrize("rate", RATES)
def test_a_glance_is_no_episode(rate):
    groups, events = play(lambda t: [group()] if t % 1 < 0.1 else [], 4, rate)
    assert not events and not any(groups)


@pytest.mark.parametrize("rate", RATES)
def test_gaps_and_doubt_do_not_break_an_episode(rate):
    def script(time):
        return [] if 1 <= time < 1.3 else [group(confidence=0.3 if 2 <= time < 3 else 0.8)]

    assert [(e.phase, e.reason) for e in play(script, 4, rate)[1]] == [
        ("start", None),
        ("end", "finished"),
    ]


@pytest.mark.parametrize("rate", RATES)
def test_someone_who_joins_is_an_update_but_a_flicker_is_not(rate):
    def script(time):
        return [group((1, 2, 3) if time >= 2 else (1, 2, 4) if 1 <= time < 1.1 else (1, 2))]

    _, (_, update, _) = play(script, 3, rate)
    assert (update.phase, update.members) == ("update", (1, 2, 3))
    assert update.time == pytest.approx(2.2, abs=0.06)


def test_two_groups_are_two_episodes():
    groups, events = play(lambda t: [group(), group((4, 5), (0.1, 0.2), 0.6, "other")], 1, 25)
    assert [(g.episode, g.members, g.target) for g in groups[-1]] == [
        (1, (1, 2), "food"),
        (2, (4, 5), None),
    ]
    assert groups[-1][1].caption == "2 people are looking at the same spot"
    assert [e.seq for e in events] == [1, 2, 3, 4]


def test_updates_come_ten_a_second_at_most():
    _, events = play(lambda t: [group(point=(0.1 + 0.4 * t, 0.5))], 2, 60)
    steps = np.diff([e.time for e in events[:-1]])
    assert len(steps) > 10 and steps.min() >= 0.1 - 1e-5


def test_the_initiator_is_who_looked_first():
    def gaze(person, time):
        return (0.5, 0.5) if time >= (0.5 if person == 2 else 1) else (0.9, 0.1)

    def script(time):
        return [group()] if time >= 1 else []

    assert play(script, 2, 25, gaze)[1][0].initiator == 2
    assert play(script, 2, 25)[1][0].initiator is None


@pytest.mark.parametrize("seed", range(8))
def test_any_candidates_give_one_end_for_each_start_and_disjoint_groups(seed):
    rng = np.random.default_rng(seed)
    held = []

    def script(_):
        if rng.random() < 0.12:
            people, split = (rng.permutation(6) + 1).tolist(), rng.integers(2, 5)
            parts = [people[:split], people[split:]][: rng.integers(3)]
            held[:] = [group(part, rng.random(2), rng.random()) for part in parts]
        return held

    groups, events = play(script, 30, RATES[seed % 2])
    lives = {}
    for event in events:
        lives[event.id] = lives.get(event.id, "") + event.phase[0]
    assert lives and all(life == "s" + "u" * (len(life) - 2) + "e" for life in lives.values())
    for found in groups:
        members = [member for each in found for member in each.members]
        assert len(members) == len(set(members)) and all(len(each.members) >= 2 for each in found)


def follow(path, rate, seconds=1):
    follower = Follower(2 * OPTIONS.smoothing_seconds)
    times = np.arange(seconds * rate) / rate
    return times, np.array([follower.update(list(path(t)), t) for t in times])


@pytest.mark.parametrize("rate", RATES)
def test_the_point_does_not_trail_a_fast_target(rate):
    times, points = follow(lambda t: (t, 0.5), rate)  # across the picture in a second
    assert np.abs(points[:, 0] - times)[rate // 2 :].max() < 0.025


@pytest.mark.parametrize("rate", RATES)
def test_the_point_jumps_to_a_new_target(rate):
    times, points = follow(lambda t: (0.2, 0.5) if t < 0.5 else (0.6, 0.5), rate)
    np.testing.assert_allclose(points[:, 0], np.where(times < 0.5, 0.2, 0.6), atol=1e-6)


@pytest.mark.parametrize("rate", RATES)
def test_a_still_point_is_steadied(rate):
    rng = np.random.default_rng(0)
    _, points = follow(lambda t: rng.normal(0.5, 0.005, 2), rate, seconds=10)
    assert np.diff(points, axis=0).std() < 0.5 * 0.005 * 2**0.5
