import itertools

import cv2
import numpy as np
import pytest

import jointgaze
from jointgaze.commands.demo import sample_photo
from media import pan, read_video


def test_a_photo_gives_people_and_a_group_but_no_episode(analyzer, pair):
    result = analyzer.process(pair)
    left, right = sorted(result.people, key=lambda person: person.head[0])
    (group,) = result.groups
    assert left.direction[0] > 0 > right.direction[0]
    assert np.linalg.norm(left.direction) == pytest.approx(1, abs=1e-3)
    assert left.head[2] < group.point[0] < right.head[0]
    assert (group.members, group.episode, result.events) == ((1, 2), None, [])
    row, column = np.unravel_index(result.heatmap.argmax(), result.heatmap.shape)
    assert result.peak == pytest.approx(((column + 0.5) / 32, (row + 0.5) / 32), abs=0.04)


def test_photos_are_independent(analyzer, pair):
    first = analyzer.process(pair)
    analyzer.process(sample_photo("bus"), time=0)
    again = analyzer.process(pair)
    assert (again.people, again.groups, again.peak) == (first.people, first.groups, first.peak)


def test_size_does_not_move_the_answer(analyzer, pair):
    small, large = (analyzer.process(cv2.resize(pair, None, fx=f, fy=f)) for f in (0.7, 4))
    boxes = (sorted(person.head for person in result.people) for result in (small, large))
    np.testing.assert_allclose(*boxes, atol=0.02)


@pytest.mark.parametrize("shape", [(1, 1), (3, 2000), (720, 1280)])
def test_an_empty_picture_has_nobody(analyzer, shape):
    result = analyzer.process(np.full((*shape, 3), 90, np.uint8), time=0)
    assert (result.people, result.groups, result.peak, result.heatmap.max()) == ([], [], None, 0)
    assert (jointgaze.draw(result) == 90).all()


def test_a_crowd_is_cut_to_its_32_surest_heads(analyzer):
    face = cv2.resize(sample_photo("zidane")[20:380, 850:1150], (100, 120))
    result = analyzer.process(np.tile(face, (5, 9, 1)), time=0)
    assert len({person.id for person in result.people}) == 32


def test_a_cut_ends_episodes_and_ids(analyzer, pair):
    images = [*pan(pair, 12), cv2.resize(sample_photo("bus"), pair.shape[1::-1])]
    *before, after = (analyzer.process(image, i / 20) for i, image in enumerate(images))
    assert [(e.phase, e.reason) for e in after.events] == [("end", "cut")]
    assert {p.id for r in before for p in r.people} == {1, 2}
    assert min(person.id for person in after.people) == 3


def test_stream_and_analyzer_agree_and_end_their_episodes(analyzer, clip):
    streamed = list(jointgaze.stream(clip, backend="onnxruntime"))
    pushed = [analyzer.process(result.image, result.time) for result in streamed]
    assert [r.index for r in streamed] == list(range(len(read_video(clip))))
    assert [(r.people, r.peak) for r in streamed] == [(r.people, r.peak) for r in pushed]
    assert [e.phase for r in streamed for e in r.events if e.phase != "update"] == ["start", "end"]
    assert streamed[-1].events[-1].reason == "finished"
    assert [(e.phase, e.reason) for e in analyzer.finish()] == [("end", "finished")]
    assert analyzer.finish() == []


def test_a_live_stream_has_capture_times_and_rising_indexes(clip):
    results = list(itertools.islice(jointgaze.stream(clip, realtime=True, loop=True), 5))
    assert all(
        a.index < b.index and a.captured_at < b.captured_at for a, b in itertools.pairwise(results)
    )


def test_the_torch_back_end_gives_the_same_answer(analyzer, pair):
    ours, reference = analyzer.process(pair), jointgaze.Analyzer(backend="torch").process(pair)
    assert ours.peak == pytest.approx(reference.peak, abs=5e-3)
    assert [g.members for g in ours.groups] == [g.members for g in reference.groups]


def test_drawing_marks_the_point_and_leaves_the_input_alone(analyzer, pair):
    result = analyzer.process(pair.copy())
    drawn = jointgaze.draw(result)
    x, y = (np.multiply(result.groups[0].point, pair.shape[1::-1])).round().astype(int)
    assert drawn[y, x].tolist() == [60, 200, 255]
    assert (result.image == pair).all()


@pytest.mark.parametrize(
    "image", [None, np.zeros((9, 9), np.uint8), np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8)]
)
def test_a_wrong_picture_is_refused(analyzer, image):
    with pytest.raises(
        ValueError, match=r"expected a uint8 array of shape \(height, width, 3\), got"
    ):
        analyzer.process(image)


@pytest.mark.parametrize("time", [0.5, float("nan")])
def test_time_may_not_run_backwards(analyzer, pair, time):
    analyzer.process(pair, time=1)
    with pytest.raises(ValueError, match="does not follow"):
        analyzer.process(pair, time=time)


def test_a_missing_source_is_refused_before_iteration(tmp_path):
    with pytest.raises(jointgaze.JointgazeError, match="does not exist"):
        jointgaze.stream(tmp_path / "nothing.mp4")
