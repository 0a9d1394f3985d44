import json

import cv2
import pytest
import torch
from torch import nn

import jointgaze
from jointgaze.cli import main
from jointgaze_engines import spec
from jointgaze_engines.errors import EngineError
from jointgaze_engines.labels import read_labels
from jointgaze_engines.training.loop import Run, Schedule, fit


def fit_line(out, seed=0, stop_after=None):
    torch.manual_seed(0)
    model, calls = nn.Sequential(nn.Dropout(0.1), nn.Linear(2, 1)), []

    def draw(rng):
        return [rng.normal(size=(64, 2)).astype("float32")]

    def losses(x):
        calls.append(1)
        if len(calls) == stop_after:
            raise KeyboardInterrupt
        return {"error": (model(x)[:, 0] - x @ torch.tensor([1.0, -2.0])).square().mean()}

    fit("line", model, draw, losses, dict, Schedule(100, 0.1, 0.0), Run(out, seed))
    return model[1].weight[0].tolist(), len(calls)


def test_training_is_seeded_and_resumes_exactly(tmp_path):
    unbroken, _ = fit_line(tmp_path / "a")
    assert unbroken == pytest.approx([0.9, -1.8], abs=0.1)
    with pytest.raises(KeyboardInterrupt):
        fit_line(tmp_path / "b", stop_after=58)
    assert fit_line(tmp_path / "b") == (unbroken, 45)
    assert fit_line(tmp_path / "c", seed=1)[0] != unbroken


def label_for(result, name):
    point = result.groups[0].point
    people = [
        {"head": p.head, "state": "inside", "point": point, "direction": p.direction[:2],
         "toward_camera": 0, "action": "stand", "target": "ball"}
        for p in result.people
    ]  # fmt: skip
    size = {"width": result.width, "height": result.height}
    groups = [{"point": point, "members": [0, 1]}]
    return {"image": name, **size, "all_heads": True, "people": people, "groups": groups}


@pytest.fixture
def labels(analyzer, pair, tmp_path):
    names = [f"{number}.jpg" for number in range(4, 10)]
    for name in names:
        cv2.imwrite(tmp_path / name, pair)
    result = analyzer.process(pair)
    text = "".join(json.dumps(label_for(result, name)) + "\n" for name in names)
    (tmp_path / "labels.jsonl").write_text(text)
    return tmp_path / "labels.jsonl"


def test_train_writes_weights_that_run(labels, pair, tmp_path, capsys):
    out = tmp_path / "tuned"
    assert main(["train", str(labels), "--out", str(out), "--length", "0.3"]) == 0
    for name in spec.NETWORKS:
        tuned, shipped = (
            spec.weights_file(f, name, spec.FAST).read_bytes() for f in (out, spec.SHIPPED_WEIGHTS)
        )
        assert tuned != shipped
    assert len(jointgaze.Analyzer(weights=out, backend="torch").process(pair).people) == 2

    assert main(["train", str(labels), "--out", str(out), "--length", "0.3", "--seed", "1"]) == 1
    assert "a run with other seed" in capsys.readouterr().err


def test_eval_scores_right_and_wrong_labels(labels, capsys):
    lines = [json.loads(line) for line in labels.read_text().splitlines()]
    for line in lines[:3]:
        line["groups"] = []
    labels.write_text("\r\n".join(map(json.dumps, lines)), encoding="utf-8-sig")
    assert main(["eval", str(labels)]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert [figures[k] for k in ("pictures", "head_ap50", "presence_accuracy", "group_ap")] == [
        6,
        1,
        0.5,
        0.5,
    ]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"width": 0}, "line 2: width"),
        ({"people": [{"head": [10, 20, 50, 70]}]}, "line 2: people.0.head"),
        ({"groups": [{"point": [0, 0], "members": [0, 1]}]}, "not an index"),
        ({"image": None}, "either `image` or `video`"),
    ],
)
def test_a_wrong_label_is_named(tmp_path, fields, cause):
    good = {"image": "a.jpg", "width": 4, "height": 3}
    (tmp_path / "l.jsonl").write_text(f"{json.dumps(good)}\n{json.dumps(good | fields)}\n")
    with pytest.raises(EngineError, match=cause):
        read_labels(tmp_path / "l.jsonl")
