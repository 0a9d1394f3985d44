import os
from pathlib import Path

import cv2
import numpy as np
import pytest

import jointgaze
from jointgaze.commands.demo import sample_photo
from jointgaze.perception.cuts import CutDetector
from jointgaze.perception.heads import Heads
from jointgaze.perception.track import Tracker
from jointgaze_engines.pictures import Pyramid
from jointgaze_engines.scoring import match_heads


def heads(*rows):
    """From (x, y, score)."""
    rows = np.array(rows, np.float32).reshape(-1, 3)
    return Heads.ranked(np.hstack([rows[:, :2] - 0.03, rows[:, :2] + 0.03]), rows[:, 2], 0)


@pytest.mark.parametrize("rate", [10, 60])
def test_ids_follow_people_who_cross(rate):
    tracker = Tracker(0.4)
    for step in range(2 * rate):
        time = step / rate
        first, second = (0.1 + 0.4 * time, 0.5, 0.9), (0.9 - 0.4 * time, 0.52, 0.8)
        assert tracker.update(heads(first, second), time).ids.tolist() == [1, 2]


@pytest.mark.parametrize("rate", [10, 60])
@pytest.mark.parametrize(("hidden_seconds", "expected"), [(0.7, 1), (1.3, 2)])
def test_an_id_is_remembered_for_a_time_not_a_number_of_frames(rate, hidden_seconds, expected):
    tracker = Tracker(0.4)
    tracker.update(heads((0.5, 0.5, 0.9)), 0)
    for step in range(1, round(hidden_seconds * rate)):
        assert len(tracker.update(heads(), step / rate)) == 0
    assert tracker.update(heads((0.5, 0.5, 0.9)), hidden_seconds).ids.tolist() == [expected]


def test_a_faint_head_continues_a_track_but_does_not_start_one():
    tracker = Tracker(0.4)
    found = [
        tracker.update(heads((0.5, 0.5, s)), t).ids.tolist()
        for t, s in [(0, 0.45), (0.1, 0.6), (0.2, 0.45)]
    ]
    assert found == [[], [1], [1]]


def cuts(images):
    detector = CutDetector()
    return [index for index, image in enumerate(images) if detector.update(image)]


def test_a_change_of_shot_is_a_cut_even_through_black():
    one, other = (cv2.resize(sample_photo(name), (640, 360)) for name in ("zidane", "bus"))
    assert cuts([one, one, other, other, one * 0, one]) == [2, 5]


def test_a_fast_pan_and_a_flash_are_not_cuts():
    street = sample_photo("bus")
    assert cuts([street[400:670, x : x + 480] for x in range(0, 330, 80)]) == []
    assert (
        cuts([street, cv2.add(street, (120, 120, 120, 0)), street, street * 0 + 255, street]) == []
    )


def test_a_yolo_pose_checkpoint_finds_the_same_heads(analyzer):
    if "JOINTGAZE_YOLO" not in os.environ:
        pytest.skip("needs Ultralytics' yolo11n-pose.pt: set JOINTGAZE_YOLO to its path")
    yolo = jointgaze.Analyzer(detector=Path(os.environ["JOINTGAZE_YOLO"]))
    photo = sample_photo("zidane")
    ours, theirs = (np.array([p.head for p in a.process(photo).people]) for a in (analyzer, yolo))
    assert sorted(match_heads(theirs, ours, 0.5)) == [0, 1]
    assert yolo.process(photo * 0, time=0).people == []


@pytest.mark.parametrize(("name", "accepted"), [("head", True), ("giraffe", False)])
def test_a_yolo_box_checkpoint_needs_a_head_class(built_analyzer, tmp_path, name, accepted):
    from jointgaze.perception.yolo import YoloDetector, import_yolo

    model = import_yolo()("yolo11n.yaml")
    model.model.names = {i: name if i == 3 else f"thing{i}" for i in range(80)}
    for branch in model.model.model[-1].cv3:  # untrained, so make every box this class's
        branch[-1].bias.data[3] = 2.0
    model.save(tmp_path / "boxes.pt")
    if accepted:
        found = YoloDetector(tmp_path / "boxes.pt", "room")(Pyramid(sample_photo("bus")))
        assert len(found.xyxy) and found.xyxy.min() >= 0 and found.xyxy.max() <= 1
    else:
        with pytest.raises(jointgaze.JointgazeError, match="no class named head"):
            YoloDetector(tmp_path / "boxes.pt", "room")
