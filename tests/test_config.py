import re
from pathlib import Path

import pytest

from jointgaze import JointgazeError
from jointgaze.cli import main
from jointgaze.config import Config, read_config
from media import read_lines

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_people_save_it(tmp_path, encoding):
    text = 'sources: [0, {url: a.mp4, name: café}]\r\nserve: 8470\r\nonset_seconds: "0.5"\r\n'
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    config = Config.parse(read_config(tmp_path / "c.yaml"))
    assert [(s.url, s.name) for s in config.sources] == [("0", None), ("a.mp4", "café")]
    assert (config.serve, config.onset_seconds) == ("8470", 0.5)


def test_yaml_does_not_guess_at_names(tmp_path):
    text = """
    serve:
    overwrite: yes
    start: 1:02:03.5
    sources:
      - &door {url: 0, name: 010, zones: [{name: no, polygon: [[0, 0], [1, "0"], [1, 1]]}]}
      - {<<: *door, name: 2027-01-04}
    """
    (tmp_path / "c.yaml").write_text(text)
    config = Config.parse(read_config(tmp_path / "c.yaml"))
    assert [(s.name, s.zones[0].name) for s in config.sources] == [
        ("010", "no"),
        ("2027-01-04", "no"),
    ]
    assert (config.serve, config.overwrite, config.start) == (None, True, 3723.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sceen: room", "sceen is not an option; the nearest is scene"),
        ("sources: [{url: a, nme: b}]", "sources.0.nme is not an option; the nearest is name"),
        ("min_confidence: 40", "min_confidence: input should be less than 1"),
        ("scene: sport", "scene: input should be 'room' or 'sports'; the nearest is sports"),
        ("zones: [{name: a, polygon: [[0, 0], [9, 0], [1, 1]]}]", "zones.0.polygon.1.0: input"),
        (
            "sources: [{url: a, zones: [{nam: b}]}]",
            "sources.0.zones.0.nam is not an option; the nearest is name",
        ),
        ("scene: room\nscene: sports", "line 2: scene is repeated"),
        ("snapshot_days: 3", "snapshot_days needs database"),
        ("start: 1:00\nend: 59", "end should come after start"),
        ("a: 1\nsources: [rtsp://me:hunter2@x, }", "line 2"),
        ("- 1", "should hold `option: value` lines"),
    ],
)
def test_a_fault_is_named(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(JointgazeError, match=re.escape(message)) as fault:
        Config.parse(read_config(tmp_path / "c.yaml"))
    assert "hunter2" not in str(fault.value)


@pytest.mark.parametrize("name", ["camera", "broadcast", "robot"])
def test_each_shipped_config_runs_and_flags_win(name, clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = ROOT / "configs" / f"{name}.yaml"
    assert main(["run", str(clip), "--config", str(config), "--serve", "0", "--frames", "f"]) == 0
    assert [frame["source"] for frame in read_lines(tmp_path / "f")] == ["pair"] * 30


def test_the_manual_lists_every_option_with_its_default():
    rows = dict(
        re.findall(r"^\| `(\w+)` \| (.*?) \|", (ROOT / "docs/configuration.md").read_text(), re.M)
    )
    assert rows.keys() == Config.model_fields.keys()
    for name, field in Config.model_fields.items():
        if isinstance(field.default, str | float):
            assert rows[name] == f"`{field.default}`"
