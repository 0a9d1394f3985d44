import os
import shutil
import threading

import psutil
import pytest

from cameras import free_port
from jointgaze.batch import season
from media import call, wait_until

OUTPUTS = {"--events": "e.jsonl", "--frames": "f.jsonl", "--output": "v.mp4"}
EXPORTS = ("a.csv", "a.eaf", "a.html", "a.mcap")


def flags(folder):
    named = [*OUTPUTS.items(), *(("--export", name) for name in EXPORTS)]
    return [word for flag, name in named for word in (flag, folder / name)] + ["--blur-faces"]


@pytest.fixture(scope="module")
def expected(tmp_path_factory, match):
    folder = tmp_path_factory.mktemp("expected")
    assert call("run", match, *flags(folder)) == 0
    return folder


@pytest.fixture
def ray_address(monkeypatch, cache):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # keeps it on loopback, anywhere
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 2, "object_store_memory": 100 * 2**20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    cluster.add_node(**node)
    yield cluster.address
    cluster.shutdown()


def kill_a_worker(folder, killed):
    """The first that is seen to write a piece."""

    def writers():
        everyone = psutil.process_iter(["open_files"])
        return [
            p
            for p in everyone
            if any(f.path.startswith(f"{folder}/.pieces") for f in p.info["open_files"] or ())
        ]

    worker, *_ = wait_until(writers)
    worker.kill()
    killed.append(worker.pid)


@pytest.mark.parametrize("where", ["here", "ray"])
def test_pieces_join_into_what_run_gives_though_a_worker_dies(
    match, expected, tmp_path, monkeypatch, caplog, request, where
):
    monkeypatch.setattr(season, "SHORTEST_PIECE_SECONDS", 1)
    cluster = ["--ray", request.getfixturevalue("ray_address")] if where == "ray" else []
    folder, killed = tmp_path / "match", []
    threading.Thread(target=kill_a_worker, args=(folder, killed), daemon=True).start()
    assert call("batch", match, "--out", tmp_path, "--workers", 4, *flags(tmp_path), *cluster) == 0
    assert killed and "match: in 3 pieces" in caplog.text
    assert {path.name for path in folder.iterdir()} == {
        path.name for path in expected.iterdir()
    } | {season.RECEIPT}
    for path in expected.iterdir():
        ours = (folder / path.name).read_bytes()
        if path.suffix == ".eaf":  # its link to the video is relative
            ours = ours.replace(b"./../../", b"./../", 1)
        assert ours == path.read_bytes(), path.name


def test_a_season_skips_what_is_done_and_lists_what_failed(clip, tmp_path, caplog):
    videos, out = tmp_path / "season", tmp_path / "out"
    videos.mkdir()
    for name in ("a.mp4", "c.MP4"):
        shutil.copy(clip, videos / name)
    (videos / "b.mp4").write_text("not a video")
    (videos / "notes.txt").write_text("passed over")
    assert call("batch", videos, "--out", out) == 1
    assert caplog.messages[-2:] == [
        "files: 3, failed: 1",
        f"  {videos}/b.mp4: {videos}/b.mp4 is not a video, or is damaged",
    ]
    assert sorted(p.name for p in (out / "c").glob("[!.]*")) == [
        "episodes-points.csv",
        "episodes.csv",
        "events.jsonl",
        "report.html",
    ]

    shutil.copy(clip, videos / "b.mp4")
    os.utime(videos / "c.MP4", (0, 0))  # another file by the same name
    caplog.clear()
    assert call("batch", videos, "--out", out) == 1
    assert {"a: done before", "b: done"} < set(
        caplog.messages
    ) and "pass --overwrite" in caplog.messages[-1]
    assert call("batch", videos, "--out", out, "--overwrite") == 0
    assert "c: done" in caplog.messages


def test_a_cluster_that_is_not_there_is_named(clip, tmp_path, capsys):
    assert call("batch", clip, "--out", tmp_path, "--ray", f"127.0.0.1:{free_port()}") == 1
    assert "cannot reach Ray" in capsys.readouterr().err
