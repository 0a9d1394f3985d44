"""Runs the manual's commands and snippets, in a folder that holds the files that they name."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import cv2
import pytest

from cameras import free_port
from jointgaze import cli
from jointgaze.config import Config, read_config
from jointgaze.messages import to_json
from jointgaze.schema import from_json
from jointgaze_engines.labels import Label
from media import start
from serving import get, viewer_url
from test_layouts import gazefollow
from test_training import label_for

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LIVE = re.compile(r"demo|--serve|run --config configs/(camera|robot)")
CAMERA = re.compile(r"(?<=run )0|rtsp://camera.example\S*|(?<=url: )0\b")


def blocks(kind):
    pattern = re.compile(rf"^```{kind}\n(.*?)^```", re.M | re.S)
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(pattern.findall(page.read_text()))
    ]


def commands(prefix):
    texts = (block.values[0].replace("\\\n", " ").replace(" && ", "\n") for block in blocks("sh"))
    lines = (shlex.join(shlex.split(x, comments=True)) for text in texts for x in text.splitlines())
    return sorted({line for line in lines if line.startswith(prefix)})


@pytest.fixture
def folder(tmp_path, monkeypatch, clip, match, pair, analyzer):
    monkeypatch.chdir(tmp_path)
    for name in ("configs", "examples"):
        shutil.copytree(ROOT / name, name)
    camera = Path("configs/camera.yaml")
    camera.write_text(CAMERA.sub("talk.mp4", camera.read_text()))
    for name in ("season", "photos"):
        Path(name).mkdir()
    for source, name in ((clip, "talk.mp4"), (clip, "season/a.mp4"), (match, "match.mp4")):
        shutil.copy(source, name)
    photos = ["photo.jpg", *(f"photos/{number}.jpg" for number in range(6))]
    for name in photos:
        cv2.imwrite(name, pair)
    labels = (label_for(analyzer.process(pair), name) for name in photos)
    Path("labels.jsonl").write_text("".join(f"{json.dumps(label)}\n" for label in labels))
    gazefollow(Path("gazefollow"))
    shutil.copytree(Config().weights, "weights", ignore=shutil.ignore_patterns("dino*"))
    return tmp_path


@contextmanager
def served(*arguments):
    with start(*arguments, "--serve", 0, stdout=subprocess.DEVNULL) as process:
        yield viewer_url(process)
        process.terminate()
        process.communicate()
    assert process.returncode == 0


def test_every_command_is_of_a_kind_that_is_checked():
    kinds = "jointgaze ", "python tools/", "python examples/", "pip install ", "pytest", "cat "
    assert commands("") == commands(kinds)


@pytest.mark.parametrize("line", commands("jointgaze "))
def test_a_command(line, folder, capsys):
    """A file or a closed port stands in for each camera, and training is cut short."""
    line = re.sub(r"https://\S+\.mp4", "talk.mp4", line)
    line = CAMERA.sub(f"rtsp://127.0.0.1:{free_port()}/a", line)
    words = shlex.split(line)[1:]
    if "--from-scratch" in words:  # hours, or a GPU
        assert cli._parser().parse_args(words).start is None
    elif LIVE.search(line):
        with served(*words, *["--realtime", "--loop"] * ("camera.yaml" in line)) as url:
            assert get(url)[0] == 200
    else:
        if "--weights" in words:
            Path("weights").rename(words[words.index("--weights") + 1])
        if words[0] == "episodes":
            assert cli.main(["run", "talk.mp4", "--database", words[1]]) == 0
        before = {*folder.iterdir()}
        assert cli.main(words + ["--length", "0.01"] * (words[0] == "train")) == 0
        assert capsys.readouterr().out or {*folder.iterdir()} > before


@pytest.mark.parametrize("line", commands("python examples/"))
def test_an_example(line, folder):
    assert subprocess.check_output([sys.executable, *shlex.split(line)[1:]])


@pytest.mark.parametrize("tool", sorted({line.split()[1] for line in commands("python tools/")}))
def test_a_tool_loads_and_states_its_usage(tool):
    """The tools take minutes, and data that is not distributed."""
    surplus = ["x", "x"] if "soak" in tool else []  # which needs no argument
    done = subprocess.run([sys.executable, ROOT / tool, *surplus], capture_output=True, text=True)
    assert f"usage: python {tool}" in done.stderr


@pytest.mark.parametrize("line", commands("pip install "))
def test_an_extra_exists(line):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.search(r"\[(.*)]", line)[1].split(",")) <= project["optional-dependencies"].keys()


@pytest.mark.parametrize("text", blocks("python"))
def test_a_snippet(text, folder, capsys):
    if "8470" in text:
        with served("run", "--config", "configs/robot.yaml") as url:
            exec(text.replace("127.0.0.1:8470", url.split("/")[2]), {})
    else:
        exec(text, {})
    assert "2 people are looking at" in capsys.readouterr().out


@pytest.mark.parametrize("text", blocks("yaml"))
def test_a_config(text, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    assert Config.parse(read_config(tmp_path / "c.yaml")) != Config()


@pytest.mark.parametrize("text", blocks("json"))
def test_a_message_has_every_field_and_no_other(text):
    shown = json.loads(text)
    if "type" in shown:
        assert json.loads(to_json(from_json(text))) == shown
    else:
        assert Label.model_validate_json(text).model_fields_set == shown.keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (path or page.name)).read_text(), re.M)
        anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
        assert anchor in ["", *anchors], f"{path}#{anchor}"
