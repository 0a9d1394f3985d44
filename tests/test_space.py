"""Depth, the geometric method, and the models from the hub."""

import itertools
import threading
from dataclasses import replace

import cv2
import numpy as np
import pytest

import jointgaze
from compare_methods import NYU, observer
from jointgaze.attention import geometric
from jointgaze.attention.estimate import Attention
from jointgaze.attention.things import Examiner
from jointgaze.capture.space import Space, gaze_ray
from jointgaze.commands.demo import sample_photo
from jointgaze.config import Options
from jointgaze_engines import spec
from jointgaze_engines.pretrained import MASK_SIDE, Namer, Regions, Segmenter
from media import wait_until

BALL = np.array([432, 222, 528, 318]) / (960, 540, 960, 540)


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter(Options().mask_model)


@pytest.mark.parametrize("seed", range(5))
def test_a_point_comes_back_in_metres_at_any_size(seed):
    rng = np.random.default_rng(seed)
    size, focal = rng.integers(200, 2000, 2), rng.uniform(900, 2000, 2)
    centre, point = (
        size * rng.uniform(0.45, 0.55, 2),
        np.array([*rng.uniform(-0.05, 0.05, 2), 1]) * rng.uniform(1, 9),
    )
    matrix = [[focal[0], 0, centre[0]], [0, focal[1], centre[1]], [0, 0, 1]]
    pixel = cv2.projectPoints(point[None], np.zeros(3), np.zeros(3), np.array(matrix), None)[
        0
    ].ravel()
    for depth in (
        np.full(size[::-1], round(1000 * point[2]), np.uint16),
        np.full(size[::-1] // 2, point[2]),
    ):
        assert Space.of(tuple(size), depth, matrix).locate((pixel + 0.5) / size) == pytest.approx(
            point, abs=1e-3
        )


@pytest.mark.parametrize("hole", [0, np.nan, np.inf, -1])
def test_a_small_hole_is_bridged_and_a_wide_one_gives_no_point(hole):
    depth = np.full((100, 100), 2.0)
    depth[48:53, 48:53], depth[:30, :30] = hole, hole
    space = Space.of((100, 100), depth)
    assert space.locate((0.5, 0.5))[2] == 2 and space.locate((0.1, 0.1)) is None


def test_an_eye_is_placed_by_depth_or_else_by_the_size_of_the_head():
    head = np.array([300, 200, 300 + 85, 300]) / (640, 480, 640, 480)  # a face 65 pixels wide
    holes, wall = np.zeros((480, 640), np.uint16), np.full((480, 640), 3000, np.uint16)
    distances = [Space.of((640, 480), depth, NYU).eye(head)[2] for depth in (None, holes, wall)]
    assert distances == pytest.approx([1.19, 1.19, 3], abs=0.01)


def test_a_look_at_the_camera_is_a_ray_to_it_from_anywhere():
    eye = np.array([1.0, -0.5, 2.0])
    assert gaze_ray(eye, (0, 0, -1)) == pytest.approx(-eye / np.linalg.norm(eye))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"depth": np.zeros((540, 960), np.uint8)}, "uint16 millimetres or float metres"),
        ({"depth": np.zeros((960, 540))}, "not aligned"),
        ({"intrinsics": (0, 0, 1, 1)}, "intrinsics should be"),
    ],
)
def test_wrong_depth_is_refused(analyzer, pair, options, cause):
    with pytest.raises(ValueError, match=cause):
        analyzer.process(pair, **options)


def test_with_depth_groups_and_episodes_are_in_metres(analyzer, pair):
    depth, intrinsics = np.full((540, 960), 1500, np.uint16), (800, 800, 279.5, 269.5)
    results = [analyzer.process(pair, t / 10, depth=depth, intrinsics=intrinsics) for t in range(4)]
    (began,) = (event for result in results for event in result.events)
    assert began.point_3d == pytest.approx((0.375, 0, 1.5), abs=0.06)
    assert (results[-1].camera_frame, results[-1].groups[0].point_3d[2]) == ("camera_optical", 1.5)
    assert analyzer.process(pair, 1).groups[0].point_3d is None


@pytest.mark.parametrize(
    ("number", "target", "decoy", "heads"),
    [
        ("00000", (606, 175), (373, 355), [(290, 420), (280, 420)]),  # a cloth, past a near box
        ("00050", (445, 200), (285, 190), [(200, 170), (195, 200)]),  # a heater, past far boards
        ("00100", (535, 195), (250, 310), [(40, 380), (50, 420)]),  # a washer, past a near wardrobe
    ],
)
def test_a_decoy_at_the_wrong_depth_fools_only_the_2d_variant(
    dev, segmenter, number, target, decoy, heads
):
    image = cv2.imread(dev / f"rgbd/rgb/rgb_{number}.jpg")
    depth = cv2.imread(dev / f"rgbd/depth/sync_depth_{number}.png", cv2.IMREAD_UNCHANGED)
    space, places = (
        Space.of((640, 480), depth, NYU),
        np.float32([target, decoy]) / np.float32([640, 480]),
    )
    regions, there, people = segmenter(image, places), space.locate(places[0]), []
    for rank, head in enumerate(heads):
        person, space = observer(space, np.divide(head, (640, 480)), there[2], there)
        people.append(replace(person, id=rank))
    found = replace(
        Attention.empty(), states=np.ones((2, 1)), targets=np.ones((2, len(spec.TARGETS)))
    )
    for in_3d, expected in ((True, places[0]), (False, places[1])):
        (group,) = geometric.candidates(people, found, regions, space, in_3d)
        assert group.members == {0, 1}
        assert (group.thing.box[:2] < expected).all() and (expected < group.thing.box[2:]).all()


def test_without_depth_a_gaze_passes_the_backdrop_and_ends_where_its_heatmap_peaks():
    masks = np.zeros((3, MASK_SIDE, MASK_SIDE), bool)
    masks[0, :, 50:60] = masks[1, :, 196:206] = masks[2, 100:, 110:146] = True
    regions, space = Regions(masks, np.ones(3, np.float32)), Space.of((500, 500))
    people = [
        jointgaze.Person(rank, (x, 0.4, x + 0.1, 0.5), 1, (way, 0, 0), (0.5, 0.45), "inside", "sit")
        for rank, (x, way) in enumerate([(0.05, 1), (0.85, -1)])
    ]
    found = replace(Attention.empty(), states=np.ones((2, 1)), targets=np.ones((2, 1)))
    (group,) = geometric.candidates(people, found, regions, space, in_3d=True)
    assert group.members == {0, 1} and group.point == pytest.approx((0.5, 0.45), abs=0.005)
    assert geometric.candidates(people, found, regions, space, in_3d=False) == []


def test_the_geometric_method_finds_the_ball_unless_it_lies_far_behind(built_analyzer, pair):
    analyzer, depth = (
        jointgaze.Analyzer(method="geometric", scene_seconds=9, onset_seconds=0),
        np.full((540, 960), 1.3),
    )
    (group,) = analyzer.process(pair, 0, depth=depth).groups
    assert group.members == (1, 2) and group.box == pytest.approx(BALL, abs=0.02)
    depth[200:340, 410:550] = 6
    assert analyzer.process(pair, 1, depth=depth).groups == []


def test_a_target_is_outlined_and_named_after_its_start_without_holding_frames_up(
    built_analyzer, pair, monkeypatch
):
    go_on, examine, calls = threading.Event(), Examiner.__call__, []
    monkeypatch.setattr(Examiner, "__call__", lambda *x: calls.append(go_on.wait()) or examine(*x))
    analyzer, clock = jointgaze.Analyzer(objects=True), itertools.count(0, 0.1)
    (began,) = (e for _ in range(8) for e in analyzer.process(pair, next(clock)).events)
    go_on.set()
    (update,) = wait_until(lambda: analyzer.process(pair, next(clock)).events)
    assert (began.box, update.phase, update.target, len(calls)) == (None, "update", "ball", 1)
    assert update.box == pytest.approx(BALL, abs=0.02)
    area = cv2.contourArea(np.float32(update.mask) * np.float32([960, 540]))
    assert area == pytest.approx(np.pi * 48**2, rel=0.15)


def test_objects_are_named_by_the_detector():
    namer, street = Namer(Options().name_model), sample_photo("bus")
    assert [namer(street, box) for box in ((0.02, 0.2, 1, 0.7), (0.4, 0.9, 0.5, 1))] == [
        "bus",
        None,
    ]


def test_a_depth_model_is_loaded_from_a_folder_and_scaled_by_heads(built_analyzer, pair, tmp_path):
    """The model is a tiny one of Depth Anything's architecture, which sees a flat wall."""
    import transformers

    backbone = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=4, num_attention_heads=2, out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )  # fmt: skip
    sizes = {"reassemble_hidden_size": 16, "neck_hidden_sizes": [8] * 4, "fusion_hidden_size": 8}
    model = transformers.DepthAnythingForDepthEstimation(
        transformers.DepthAnythingConfig(backbone_config=backbone, **sizes)
    )
    model.head.conv3.weight.data.zero_()
    model.head.conv3.bias.data.fill_(40)
    model.save_pretrained(tmp_path)
    transformers.DPTImageProcessor(
        size=140, keep_aspect_ratio=True, ensure_multiple_of=14
    ).save_pretrained(tmp_path)
    result = jointgaze.Analyzer(depth_model=str(tmp_path)).process(pair)
    by_size = Space.of((960, 540)).eye(result.people[0].head)[2]
    assert result.groups[0].point_3d[2] == pytest.approx(by_size, rel=0.05)
    with pytest.raises(jointgaze.JointgazeError, match="cannot load"):
        jointgaze.Analyzer(depth_model=str(tmp_path / "missing"))
