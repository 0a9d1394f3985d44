import os
import shutil
from pathlib import Path

import cv2
import pytest
from playwright.sync_api import sync_playwright

import jointgaze
from jointgaze.commands.demo import facing_pair, sample_photo, with_ball
from media import pan, write_video


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Engines are compiled once for the whole run, subprocesses included, and not in ~/.cache."""
    folder = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        patch.setenv("YOLO_CONFIG_DIR", str(folder))
        yield folder


@pytest.fixture(scope="session")
def built_analyzer():
    return jointgaze.Analyzer(backend="onnxruntime")


@pytest.fixture
def analyzer(built_analyzer):
    built_analyzer.finish()
    return built_analyzer


@pytest.fixture(scope="session")
def pair():
    """A picture of two people who look at the same thing."""
    return with_ball(facing_pair())


@pytest.fixture(scope="session")
def clip(tmp_path_factory, pair, built_analyzer):
    """That picture, drifting for 30 frames at 20 a second."""
    return write_video(tmp_path_factory.mktemp("clip") / "pair.mp4", pan(pair, 30), rate=20)


@pytest.fixture(scope="session")
def dev():
    folder = Path(os.environ.get("JOINTGAZE_DEV", Path(__file__).parents[2] / "shared/data/dev"))
    if not folder.is_dir():
        pytest.skip("needs the evaluation set, which is not distributed: set JOINTGAZE_DEV")
    return folder


@pytest.fixture(scope="session")
def program():
    """Finds a program that a test needs. Under CI, a missing one is a failure."""

    def find(name):
        path = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
        if not path:
            (pytest.fail if "CI" in os.environ else pytest.skip)(f"needs {name} on the PATH")
        return path

    return find


@pytest.fixture(scope="module")
def browser(program):
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"))


@pytest.fixture(scope="session")
def match(tmp_path_factory, built_analyzer):
    """Six shots of 15 frames at 10 a second, most with an episode."""
    pair = facing_pair()
    shots = [
        [with_ball(pair, step / 4) for step in range(15)],
        pan(cv2.resize(sample_photo("bus")[260:716], pair.shape[1::-1]), 15),
        [
            cv2.resize(with_ball(pair, step / 4)[:430, 100:860], pair.shape[1::-1])
            for step in range(15)
        ],
    ]
    images = [cv2.resize(image, (640, 360)) for shot in 2 * shots for image in shot]
    return write_video(tmp_path_factory.mktemp("match") / "match.mp4", images, rate=10)
