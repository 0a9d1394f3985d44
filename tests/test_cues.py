"""Cues and dwell, on scripted people."""

from dataclasses import replace

import pytest

from jointgaze.attention.cues import Cues
from jointgaze.attention.dwell import Dwell
from jointgaze.attention.episodes import Episodes, Numbers
from jointgaze.capture.frame import Frame
from jointgaze.config import Options
from jointgaze.messages import Group, Person
from serving import RESULT
from test_episodes import RATES, group

OPTIONS = Options()
HEADS = {1: (0.1, 0.2), 2: (0.8, 0.2), 3: (0.5, 0.1)}
AWAY, THERE = (0.9, 0.9), (0.5, 0.6)


def play(gaze, seconds, rate, script=lambda time: []):
    """`gaze(person, time)` gives a point, or None for the camera."""
    numbers, events = Numbers(), []
    episodes, cues = Episodes(OPTIONS, OPTIONS, numbers), Cues(OPTIONS, OPTIONS, numbers)
    for index in range(seconds * rate):
        frame, people = Frame("a", index, index / rate, None), []
        for number, (x, y) in HEADS.items():
            point, box = gaze(number, frame.time), (x - 0.04, y - 0.05, x + 0.04, y + 0.05)
            state = "inside" if point else "camera"
            people.append(Person(number, box, 1, (1, 0, 0), point or AWAY, state, "sit"))
        groups, _ = episodes.update(frame, people, script(frame.time))
        events += cues.update(frame, people, groups, episodes.arrivals)
    return events


@pytest.mark.parametrize("rate", RATES)
def test_mutual_gaze_needs_both(rate):
    def gaze(person, time):
        return HEADS[2] if person == 1 else HEADS[1] if person == 2 and 1 <= time < 3 else AWAY

    began, ended = play(gaze, 5, rate)
    assert (began.kind, began.members, began.started) == ("mutual_gaze", (1, 2), 1)
    assert began.time == pytest.approx(1 + OPTIONS.cue_seconds, abs=0.01)
    assert (ended.phase, ended.id, ended.reason) == ("end", began.id, "dispersed")


@pytest.mark.parametrize("rate", RATES)
def test_a_look_at_the_camera_is_a_cue_but_a_glance_is_not(rate):
    def gaze(person, time):
        return None if (person == 3 and time >= 2) or (person == 1 and time < 0.2) else AWAY

    assert [(c.kind, c.phase, c.members) for c in play(gaze, 4, rate)] == [
        ("camera", "start", (3,))
    ]


@pytest.mark.parametrize("rate", RATES)
def test_who_looked_first_and_how_long_the_others_took(rate):
    arrivals = {2: 0.4, 1: 1.0, 3: 2.0}

    def script(time):
        members = [person for person, at in arrivals.items() if at <= time < 3]
        return [group(members, THERE)] if len(members) > 1 else []

    began, joined, ended = play(lambda p, t: THERE if t >= arrivals[p] else AWAY, 5, rate, script)
    assert (began.kind, began.episode, began.members) == ("follow", 1, (2, 1))
    assert (joined.phase, joined.members, ended.phase) == ("update", (2, 1, 3), "end")
    assert joined.delays == pytest.approx((0, 0.6, 1.6), abs=0.01)


def test_dwell_counts_each_second_once_and_not_while_the_camera_is_away():
    dwell, one = Dwell(), Group((1.0, 0.0), (1, 2), 1, None, "", 1, "shelf")
    script = {
        0: [one],
        1: [one, replace(one, episode=2)],
        2: [one, replace(one, episode=2)],
        900: [replace(one, episode=3)],
    }
    for time, groups in script.items():
        dwell.update(replace(RESULT, time=time, groups=groups))
    assert (dwell.zones, dwell.grid[0, -1], dwell.grid.sum()) == ({"shelf": 2}, 3, 3)
