"""Live sources, against mediamtx on loopback."""

import itertools
import socket
import threading
import time
from contextlib import closing

import pytest

import cameras
import soak
from jointgaze.capture import newest as newest_module
from jointgaze.capture.frame import Frame
from jointgaze.capture.newest import newest
from jointgaze.capture.resolve import resolve_sources
from jointgaze.config import SourceConfig, StreamOptions
from jointgaze.messages import SourceChange
from media import call, number_of, numbered


@pytest.fixture(scope="module")
def published(program):
    """The ports of a server on which `count` shows frames numbered from 0 to 19."""
    program("mediamtx"), program("ffmpeg")
    images = numbered(20)
    with cameras.mediamtx() as ports, closing(cameras.Camera("count", ports["rtsp"], images)):
        yield ports


def test_a_short_soak(program, built_analyzer):
    program("mediamtx")
    report = soak.soak(0, hold=0)
    assert report["faults"] == dict.fromkeys(cameras.FAULTS, 1)
    assert report["one_end_for_each_start"] and report["no_gap_in_seq"]
    assert report["episodes"] == report["episodes_stored_and_ended"] >= 3 + len(cameras.FAULTS)
    assert (report["other_cameras_disturbed"], report["exit_status"]) == (0, 0)


@pytest.mark.parametrize(
    ("url", "transport"),
    [
        ("rtsp://127.0.0.1:{rtsp}/count", "tcp"),
        ("rtsp://127.0.0.1:{rtsp}/count", "udp"),
        ("srt://127.0.0.1:{srt}?streamid=read:count", "auto"),
        ("http://127.0.0.1:{hls}/count/index.m3u8", "auto"),
    ],
)
def test_each_protocol_gives_every_frame_at_its_own_pace(published, url, transport):
    wanted = SourceConfig(url=url.format(**published), transport=transport)
    (camera,) = resolve_sources([wanted], StreamOptions())
    end = time.time() + 60
    with closing(camera.capture(threading.Event())) as captured:
        tries = itertools.takewhile(lambda _: time.time() < end, captured)
        frames = list(itertools.islice((x for x in tries if isinstance(x, Frame)), 10, 25))
    numbers = [number_of(frame.image) for frame in frames]
    assert camera.live and numbers == [(numbers[0] + step) % 20 for step in range(15)]
    assert frames[-1].time - frames[0].time == pytest.approx(1.4, abs=0.05)
    assert frames[-1].captured_at - frames[0].captured_at > 0.7  # and not in a burst


def test_a_source_that_hangs_is_reported_and_comes_back(monkeypatch):
    monkeypatch.setattr(newest_module, "SILENCE_SECONDS", 0.2)
    go_on = threading.Event()

    def captured():
        yield from (SourceChange(0, "a", "online"), Frame("a", 0, 0, None))
        go_on.wait()
        yield Frame("a", 1, 9, None)

    items = itertools.chain.from_iterable(newest({"a": captured()}, 1, threading.Event(), id))
    *_, offline = itertools.islice(items, 3)
    go_on.set()
    online, frame = itertools.islice(items, 2)
    assert (offline.state, online.state, frame.restart) == ("offline", "online", True)


def test_cameras_that_are_away_at_the_start_do_not_stop_the_run():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/hunter2/video.cgi"
        wanted = [SourceConfig(url=url), SourceConfig(url="/dev/video63", name="desk")]
        for camera in resolve_sources(wanted, StreamOptions()):
            notice = next(camera.capture(threading.Event()))
            assert notice.state == "offline" and "hunter2" not in notice.reason


@pytest.mark.parametrize("url", ["rtsp:/me:hunter2@camera/live", "me:hunter2@camera/live"])
def test_a_mistyped_url_does_not_show_its_password(url, capsys):
    assert call("run", url) == 1
    assert "hunter2" not in capsys.readouterr().err


def test_the_doctor_tries_each_camera_and_names_a_cure(published, built_analyzer, capsys):
    good, bad = (f"rtsp://me:hunter2@127.0.0.1:{published['rtsp']}/{x}" for x in ("count", "none"))
    assert call("doctor", good, bad) == 1
    said = capsys.readouterr().out
    assert "ok    back end: " in said and "gives 960x540 pictures" in said
    assert "check the path in the URL" in said and "hunter2" not in said
    assert call("doctor") == 0
