"""What must hold for any input, tried on seeded random ones."""

import gzip
import random
import re
from collections import defaultdict
from contextlib import suppress
from fractions import Fraction

import cv2
import numpy as np
import pytest
import torch

import jointgaze
from jointgaze.attention.aids import Aids
from jointgaze.attention.episodes import Numbers
from jointgaze.attention.estimate import Attention as Found
from jointgaze.attention.estimate import Candidate
from jointgaze.attention.ledger import Ledger
from jointgaze.attention.shot import Shot
from jointgaze.capture.frame import Frame
from jointgaze.commands.demo import BACKDROP
from jointgaze.config import Options
from jointgaze.messages import SourceChange
from jointgaze.perception.heads import Heads
from jointgaze.perception.seen import Seen
from jointgaze_engines import spec
from jointgaze_engines.errors import EngineError
from jointgaze_engines.layouts import read_dataset
from jointgaze_engines.networks import store
from jointgaze_engines.networks.attention import Attention, mean_map
from jointgaze_engines.networks.decoder import View
from jointgaze_engines.pictures import Pyramid, stretch
from media import write_video
from test_layouts import BALLS, GAZE_TEST, GROUPS, gazefollow, videocoatt, volleyball

SEEDS = range(12)


@pytest.fixture(scope="module")
def model():
    return store.load(Attention, spec.SHIPPED_WEIGHTS, spec.FAST)


def attend(model, view):
    looks, tokens = model.looks(model.decoder(view)), model.encoder(view)
    h_f = model.heatmap(tokens.joint, mean_map(looks.maps, view.present), view.scene)
    return h_f, model.peaks(view, looks, tokens, h_f, 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_pjat_ignores_the_order_of_people_and_whatever_pads_them(model, seed):
    torch.manual_seed(seed)
    real = int(torch.randint(1, spec.MAX_PEOPLE, ()))
    corners = 0.85 * torch.rand(1, spec.MAX_PEOPLE, 2)
    heads = torch.cat([corners, corners + 0.01 + 0.14 * torch.rand_like(corners)], -1)
    traits = torch.rand(1, spec.MAX_PEOPLE, spec.TRAITS)
    traits[..., spec.GAZE] -= 0.5
    present = (torch.arange(spec.MAX_PEOPLE) < real).float()[None]
    shared = {
        "features": torch.randn(1, spec.FAST.scene_width, spec.FAST.grid, spec.FAST.grid),
        "balls": torch.rand(1, spec.BALL_CANDIDATES, 3),
        "stretch": torch.from_numpy(stretch(*torch.randint(300, 2000, (2,)).tolist()))[None],
        "scene": torch.eye(len(spec.SCENES))[[seed % 2]],
    }
    order = torch.randperm(int(torch.randint(real, spec.MAX_PEOPLE + 1, ())))
    (h_f, peaks), (other_h_f, others) = (
        attend(model, View(heads=heads[:, x], traits=traits[:, x], present=present[:, x], **shared))
        for x in (torch.arange(real), order)
    )
    members = others.members.sigmoid()[..., order.argsort()]
    close = {"atol": 1e-4, "rtol": 1e-3}
    torch.testing.assert_close(other_h_f, h_f, **close)
    torch.testing.assert_close(others.confidence, peaks.confidence, **close)
    torch.testing.assert_close(members[..., :real], peaks.members.sigmoid(), **close)
    assert not members[..., real:].any()


def any_sight(rng):
    """Up to six people, who look at each other, at the camera or at nothing, and their groups."""
    ids = np.sort(rng.permutation(6)[: rng.integers(7)]) + 1
    centres = np.column_stack([ids / 7, ids * 0 + 0.3]).astype(np.float32)
    heads = Heads(np.hstack([centres - 0.05, centres + 0.05]), np.ones(len(ids), np.float32), ids)
    states, actions, targets = (
        rng.dirichlet(np.ones(len(words)), len(ids)).astype(np.float32)
        for words in (spec.STATES, spec.ACTIONS, spec.TARGETS)
    )
    states[:, 0] *= 3
    parts = np.split(rng.permutation(ids), [rng.integers(2, 5)])
    candidates = [
        Candidate(rng.random(2, np.float32), frozenset(part.tolist()), rng.random(), targets[0])
        for part in parts
        if len(part) >= 2 and rng.random() < 0.7
    ]
    blank = Found.empty().heatmap
    return heads, Found(centres[::-1], states, actions, targets, blank, None, candidates)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_episode_and_cue_ends_once_at_any_frame_rate(seed):
    rng = np.random.default_rng(seed)
    zone = {"name": "top", "polygon": [(0, 0), (1, 0), (1, 0.6), (0, 0.6)], "dwell_seconds": 0.3}
    timing = {f"{name}_seconds": rng.choice([0, 0.1, 0.5]) for name in ("onset", "release", "cue")}
    options, numbers, ledger = Options(zones=[zone], **timing), Numbers(), Ledger()
    shot, aids = Shot(options, options, numbers), Aids(options, patient=True)
    steps = rng.uniform(0.2, 1.8, 1500) / np.geomspace(2, 120, len(SEEDS))[seed]
    events, picture = ledger.change(SourceChange(0, "a", "online")), np.zeros((9, 16, 3), np.uint8)
    heads, found = any_sight(rng)
    for index, (time, step) in enumerate(zip(steps.cumsum().tolist(), steps, strict=True)):
        if rng.random() < 1 - np.exp(-step / 0.7):
            heads, found = any_sight(rng)
        if lost := rng.random() < 0.002:
            for state in ("offline", "online"):
                events += ledger.change(SourceChange(0, "a", state))
        if cut := lost or rng.random() < 0.002:
            shot = Shot(options, options, numbers)
        seen = Seen(Frame("a", index, time, lambda: picture))
        seen.picture, seen.heads = Pyramid(picture), heads
        seen.traits = np.zeros((len(heads), spec.TRAITS), np.float32)
        result = ledger.settle(shot.report(seen, found, aids), cut)
        events += result.spans
        assert {("episode", group.episode) for group in result.groups} <= ledger.spans.keys()
    events += [event for last in ledger.close() for event in last]

    lives = defaultdict(list)
    for event in (event for event in events if event.type != "source"):
        lives[event.type, event.id].append(event)
    assert [event.seq for event in events] == [*range(1, len(events) + 1)]
    assert {kind for kind, _ in lives} == {"episode", "cue"}
    for life in lives.values():
        assert re.fullmatch("su*e", "".join(event.phase[0] for event in life))
        times = [life[0].started, *(event.time for event in life)]
        assert times == sorted(times) and life[-1].reason
        assert all(np.diff(times[1:-1]) > 0.0999)


@pytest.mark.parametrize("seed", SEEDS)
def test_coordinates_are_those_of_the_picture_as_shown(analyzer, pair, tmp_path, seed):
    """Whatever its size, shape, rotation and pixel aspect."""
    rng = np.random.default_rng(seed)
    top, bottom, left, right = rng.random(4) * ([250, 250, 20, 20], [20, 20, 150, 150])[seed % 2]
    margins = [int(margin) for margin in (top, bottom, left, right)]
    shown = cv2.copyMakeBorder(pair, *margins, cv2.BORDER_CONSTANT, value=BACKDROP)
    turns, aspect = seed // 2 % 4, rng.choice([Fraction(1), Fraction(4, 3), Fraction(10, 11)])
    stored, scale = np.rot90(shown, -turns), np.exp(rng.uniform(-0.7, 0.7))
    size = [2 * round(side * scale / 2) for side in (stored.shape[1] / aspect, stored.shape[0])]
    stored = cv2.resize(stored, size, interpolation=cv2.INTER_AREA)
    clip = write_video(tmp_path / "a.mp4", [stored], rotation=90 * turns, pixel_aspect=aspect)

    (result,), plain = jointgaze.stream(clip), analyzer.process(pair)
    assert result.width / result.height == pytest.approx(shown.shape[1] / shown.shape[0], rel=0.01)

    def pixels(found, image):
        boxes = np.reshape(sorted(person.head for person in found.people), (-1, 2, 2))
        return np.vstack([boxes.mean(1), found.peak]) * image.shape[1::-1]

    moved = pixels(result, shown) - (margins[2], margins[0])
    np.testing.assert_allclose(moved[:-1], pixels(plain, pair)[:-1], atol=12)  # a head is 170 high
    np.testing.assert_allclose(moved[-1], pixels(plain, pair)[-1], atol=48)  # the ball's radius


LINE = (
    b'{"image": "a.jpg", "width": 640, "height": 480, "ball": [0.5, 0.5], "people": [{"head": '
    b'[0.1, 0.2, 0.2, 0.36], "state": "inside", "points": [[0.5, 0.6]], "toward_camera": 0}], '
    b'"groups": [{"point": [0.5, 0.6], "members": [0]}]}\n'
)
ODDITIES = [
    *b"nan inf -1 0 1e999 1e308 null [] {} , \x00 \xff \xff\xfe ../ \xc2\xb2 \xd9\xa3".split(),
    b"\n", b"", b"9" * 5000, b"[" * 2000,
]  # fmt: skip


def mangled(data, rng):
    for _ in range(rng.randint(1, 3)):
        words = [match.span() for match in re.finditer(rb"[\w.-]+", data)] or [(0, 0)]
        start, end = rng.choice(words)
        end = rng.choice([end, end, start, start + 1, len(data)])
        data = data[:start] + rng.choice([*ODDITIES, rng.randbytes(2)]) + data[end:]
    return data


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (None, "labels.jsonl"),
        (None, "labels.jsonl.gz"),
        (gazefollow, GAZE_TEST),
        (videocoatt, GROUPS),
        (volleyball, BALLS),
        (volleyball, "videos/4/annotations.txt"),
    ],
)
def test_a_mangled_label_file_is_read_or_refused_with_a_message(tmp_path, build, name):
    file, rng, refused = tmp_path / name, random.Random(name), 0
    root = build(tmp_path) if build else file
    sound = (
        file.read_bytes() if build else gzip.compress(9 * LINE, mtime=0) if "gz" in name else LINE
    )
    for _ in range(300):
        file.write_bytes(mangled(sound, rng))
        refused += 1
        with suppress(EngineError):
            for label in read_dataset(root, "test")[0]:
                assert type(label).model_validate_json(label.model_dump_json()) == label
            refused -= 1
    assert refused
