import json

import cv2
import pytest

from jointgaze.cli import main
from jointgaze.measures import Pair, reliability, score
from jointgaze.messages import Group, Person, Result
from jointgaze_engines.labels import Label

HEADS = [(0.1, 0.1, 0.2, 0.2), (0.7, 0.1, 0.8, 0.2)]
PEOPLE = [Person(i, h, 0.9, (1, 0, 0), (0.5, 0.5), "inside", "sit") for i, h in enumerate(HEADS, 1)]


def frame(index, shared, episode, confidence=0.5):
    truth = [{"point": (0.5, 0.5), "members": [0, 1]}] * shared
    people = [{"head": head} for head in HEADS]
    label = Label(video="a.mp4", index=index, width=4, height=3, people=people, groups=truth)
    groups = [Group((0.5, 0.5), (1, 2), confidence, None, "", episode)] * bool(episode)
    return Pair(label, Result("a", index, index, None, None, 4, 3, PEOPLE, groups, None, [], 0, 0))


def test_late_broken_missed_and_false_episodes():
    truth = "..####..##..####....."
    found = "...1.2........333..4."
    rows = enumerate(zip(truth, found, strict=True))
    figures = score([frame(i, t == "#", f != "." and int(f)) for i, (t, f) in rows])
    assert figures["episodes_found"] == pytest.approx(2 / 3)
    assert figures["onset_delay_seconds"] == 1.5
    assert figures["episodes_broken"] == 0.5
    assert figures["false_episodes_per_minute"] == 3


def test_calibration_compares_confidence_with_how_often_it_is_right():
    pairs = [frame(i, i < 3, 1, 0.9) for i in range(4)] + [frame(4, False, 1, 0.25)]
    assert reliability(pairs) == [(1, 0.25, 0), (4, 0.9, 0.75)]
    assert score(pairs)["calibration_error"] == pytest.approx((0.25 + 4 * 0.15) / 5)


def test_frames_stored_as_photos_are_scored_as_a_video(analyzer, pair, tmp_path, capsys):
    cv2.imwrite(tmp_path / "a.png", pair)
    still = {"image": "a.png", "clip": "talk", "width": 960, "height": 540}
    groups = [{"point": (0.5, 0.5), "members": []}]
    lines = [json.dumps(still | {"index": index, "groups": groups}) for index in range(12)]
    (tmp_path / "labels.jsonl").write_text("\n".join(reversed(lines)))
    assert main(["eval", str(tmp_path / "labels.jsonl")]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["episodes_found"] == 1
    assert 0 < figures["onset_delay_seconds"] < 0.4
