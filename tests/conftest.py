import os
from pathlib import Path

import pytest

import jointgaze
from jointgaze.commands.demo import facing_pair, with_ball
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
