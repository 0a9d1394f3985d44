"""Zones, ignored regions and hidden faces, through the real networks."""

import cv2
import numpy as np
import pytest
import yaml

import jointgaze
from jointgaze.outputs.database import Archive
from jointgaze.perception.veil import Veil, veiled
from jointgaze_engines.inference import Detections
from media import call, read_lines, read_video, start
from serving import join, receive, viewer_url

MIDDLE = [[0.35, 0.2], [0.65, 0.2], [0.65, 0.8], [0.35, 0.8]]
LEFT = [[0, 0], [0.4, 0], [0.4, 1], [0, 1]]


def test_episodes_name_their_zone_and_a_long_look_is_a_cue(built_analyzer, pair):
    zones = [
        {"name": "door", "polygon": LEFT},
        {"name": "shelf", "polygon": MIDDLE, "dwell_seconds": 1},
    ]
    with jointgaze.Analyzer(zones=zones) as analyzer:
        assert analyzer.process(pair).groups[0].zone == "shelf"
        results = [analyzer.process(pair, step / 10) for step in range(15)]
        ends = analyzer.finish()
    (began,), (cue,) = [e for r in results for e in r.events], [c for r in results for c in r.cues]
    assert (began.zone, cue.kind, cue.zone, cue.members) == ("shelf", "dwell", "shelf", (1, 2))
    assert (cue.started, cue.time) == pytest.approx((began.time, began.time + 1))
    assert [(end.type, end.reason) for end in ends] == [
        ("episode", "finished"),
        ("cue", "finished"),
    ]


def test_each_source_has_its_own_zones_and_ignored_regions(clip, tmp_path):
    sources = [
        {"url": str(clip), "name": "zoned", "zones": [{"name": "shelf", "polygon": MIDDLE}]},
        {"url": str(clip), "name": "masked", "ignore": [LEFT]},
    ]
    (tmp_path / "c.yaml").write_text(yaml.safe_dump({"sources": sources}))
    assert call("run", "--config", tmp_path / "c.yaml", "--frames", tmp_path / "f") == 0
    last = {frame["source"]: frame for frame in read_lines(tmp_path / "f")}
    assert [group["zone"] for group in last["zoned"]["groups"]] == ["shelf"]
    assert [person["head"][0] > 0.5 for person in last["masked"]["people"]] == [True]


def detail(image, head):
    """How much fine structure the middle of a head's box holds."""
    low, high = np.reshape(head, (2, 2)) * image.shape[1::-1]
    (left, top), (right, bottom) = (
        (3 * a + b).astype(int) // 4 for a, b in ((low, high), (high, low))
    )
    face = cv2.resize(image[top:bottom, left:right], (24, 24), interpolation=cv2.INTER_AREA)
    return np.median(np.abs(face - cv2.blur(face.astype(float), (5, 5))))


def test_faces_are_hidden_in_every_picture_that_leaves(analyzer, clip, pair, tmp_path):
    heads = [person.head for person in analyzer.process(pair).people]
    cv2.imwrite(tmp_path / "pair.png", pair)
    assert call("run", tmp_path / "pair.png", "--blur-faces", "--output", tmp_path / "out") == 0
    kept = "--output", tmp_path / "v.mp4", "--database", tmp_path / "a.db", "--snapshot-days", 1
    with start("run", clip, "--blur-faces", "--realtime", "--loop", "--serve", 0, *kept) as process:
        with join(viewer_url(process), "video?hide=heat,people,groups,labels") as video:
            while not ((frame := receive(video)) and (jpeg := video.recv(30)) and frame["groups"]):
                pass
        process.terminate()

    def decoded(data):
        return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)

    pictures = {
        "photo": cv2.imread(tmp_path / "out/pair.png.jpg"),
        "video": read_video(tmp_path / "v.mp4")[0][1],
        "socket": decoded(jpeg),
        "snapshot": decoded(Archive(tmp_path / "a.db").snapshot(1)),
        "result": jointgaze.Analyzer(blur_faces=True, ignore=[LEFT]).process(pair).image,
    }
    for name, picture in pictures.items():
        assert all(detail(picture, head) < detail(pair, head) / 3 for head in heads), name


def found(*scores):
    boxes = np.tile(np.float32([0.4, 0.4, 0.5, 0.5]), (len(scores), 1))
    return Detections(boxes, np.float32(scores), None)


@pytest.mark.parametrize(
    ("frames", "crowd", "head_hidden", "rest_hidden"),
    [
        ({0: found(0.15)}, False, True, False),
        ({0: found(0.9), 0.3: found(0.01)}, False, True, False),
        ({0: found(0.9), 1: found(0.01)}, False, False, False),
        ({0: found(*[0.5] * 48)}, False, True, True),
        ({0: found(0.01)}, True, True, True),
    ],
)
def test_doubtful_lost_and_uncounted_heads_are_hidden_too(frames, crowd, head_hidden, rest_hidden):
    veil, noise = Veil(), np.random.default_rng(0).integers(0, 256, (500, 500, 3), np.uint8)
    *_, boxes = (veil.update(detections, time, crowd) for time, detections in frames.items())
    image = veiled(noise, boxes)
    assert (image[200:250, 200:250].std() < 20, image[:99].std() < 20) == (head_hidden, rest_hidden)
