import functools
import http.server
import itertools
import socket
import threading
import time
from contextlib import contextmanager
from fractions import Fraction

import cv2
import numpy as np
import pytest
from PIL import Image

from jointgaze import JointgazeError
from jointgaze.capture import sources
from jointgaze.capture.frame import Frame
from jointgaze.capture.newest import newest
from jointgaze.capture.photos import read_photo
from jointgaze.capture.resolve import resolve_sources
from jointgaze.config import SourceConfig, StreamOptions
from jointgaze.messages import SourceChange
from media import number_of, numbered, write_video


def resolve(*urls, **options):
    return resolve_sources([SourceConfig(url=str(url)) for url in urls], StreamOptions(**options))


def frames(url, **options):
    (source,) = resolve(url, **options)
    return (item for item in source.capture(threading.Event()) if isinstance(item, Frame))


def marked(height=48, width=64):
    """Dark, with a bright top left corner."""
    image = np.zeros((height, width, 3), np.uint8)
    image[:16, :16] = 255
    return image


@contextmanager
def web_server(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.mov", "10:30 café %d.mp4"])
def test_every_frame_arrives_in_order_with_its_time(tmp_path, name):
    times = [3 + t for t in (0, 0.04, 0.08, 0.2, 0.24, 0.6, 0.64, 0.68)]
    found = list(frames(write_video(tmp_path / name, numbered(8), times=times)))
    assert [number_of(f.image) for f in found] == [f.index for f in found] == list(range(8))
    assert [f.time for f in found] == pytest.approx([t - 3 for t in times], abs=1e-3)
    assert {f.captured_at for f in found} == {None}


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_rotation_is_applied(tmp_path, degrees):
    stored = np.rot90(marked(), -degrees // 90)
    image = next(frames(write_video(tmp_path / "a.mp4", [stored] * 2, rotation=degrees))).image
    assert image.shape == (48, 64, 3)
    assert np.abs(image.astype(int) - marked()).mean() < 3


def test_pixel_aspect_is_applied(tmp_path):
    path = write_video(tmp_path / "a.mp4", [marked()] * 2, pixel_aspect=Fraction(3, 2))
    assert next(frames(path)).image.shape == (48, 96, 3)


def test_a_jump_in_a_transport_stream_takes_no_time(tmp_path):
    parts = [
        write_video(tmp_path / f"{start}.ts", numbered(5), times=[start + i / 25 for i in range(5)])
        for start in (100, 2, 500)
    ]
    (tmp_path / "all.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert [f.time for f in frames(tmp_path / "all.ts")] == pytest.approx(
        [i / 25 for i in range(15)]
    )


def test_index_and_time_keep_rising_across_loops(tmp_path):
    found = list(
        itertools.islice(frames(write_video(tmp_path / "a.mp4", numbered(3)), loop=True), 7)
    )
    assert [number_of(f.image) for f in found] == [0, 1, 2, 0, 1, 2, 0]
    assert [f.index for f in found] == list(range(7))
    assert [f.time for f in found] == pytest.approx([i / 25 for i in range(7)])
    assert [f.index for f in found if f.restart] == [3, 6]


def test_realtime_plays_no_faster_than_the_file(tmp_path):
    found = list(frames(write_video(tmp_path / "a.mp4", numbered(6)), realtime=True))
    assert found[-1].captured_at == pytest.approx(time.time(), abs=5)
    assert found[-1].captured_at - found[0].captured_at > 0.1


def test_a_video_at_a_url_is_a_file(tmp_path):
    write_video(tmp_path / "match one.mkv", numbered(5))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with web_server(handler) as host:
        found = list(frames(f"http://{host}/match%20one.mkv?key=secret"))
        with pytest.raises(JointgazeError, match="404") as refusal:
            resolve(f"http://me:secret@{host}/missing.mp4?key=secret")
    assert [(f.source, number_of(f.image)) for f in found] == [("match one", i) for i in range(5)]
    assert "secret" not in str(refusal.value)


class ShortMjpeg(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=next")
        self.end_headers()
        for image in numbered(4):
            jpeg = cv2.imencode(".jpg", image)[1].tobytes()
            head = b"--next\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            self.wfile.write(head + jpeg + b"\r\n")


def test_a_camera_that_drops_is_reopened(monkeypatch):
    monkeypatch.setattr(sources, "RETRY_SECONDS", (0.01, 0.01))
    with web_server(ShortMjpeg) as host:
        (camera,) = resolve(f"http://{host}/stream")
        items = list(itertools.islice(camera.capture(threading.Event()), 11))
    assert (camera.name, camera.live) == ("camera0", True)
    states = [item.state if isinstance(item, SourceChange) else item.index for item in items]
    assert states == ["online", 0, 1, 2, 3, "offline", "online", 4, 5, 6, 7]
    times = [item.time for item in items if isinstance(item, Frame)]
    assert times == sorted(set(times))


@pytest.mark.parametrize(
    "rest", ["me:hunter2@{}/live", "me:p@ss/hunter2@{}", "{}/pass=hunter2?x=hunter2"]
)
def test_a_password_appears_nowhere(rest, caplog):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        (camera,) = resolve(f"rtsp://{rest.format(host)}")
        assert camera.address.label == f"rtsp://{host}"
        if "p@ss" not in rest:  # FFmpeg would take part of that password for a host to look up
            assert "hunter2" not in next(camera.capture(threading.Event())).reason
    assert "hunter2" not in repr(camera) + caplog.text


def test_a_slow_reader_gets_the_newest_frame_and_every_notice():
    online, offline = SourceChange(0, "a", "online"), SourceChange(0, "a", "offline")
    taken, read, dropped = threading.Event(), threading.Event(), []

    def captured():
        yield online
        taken.wait()
        yield from (Frame("a", i, i, None, restart=i == 2) for i in range(5))
        yield offline
        read.set()

    items = newest({"a": captured()}, 8, threading.Event(), dropped.append)
    assert next(items) == [online]
    taken.set()
    read.wait()
    ((last, notice),) = items
    assert (last.index, last.restart, notice, len(dropped)) == (4, True, offline, 4)


def test_repeated_names_get_a_suffix(tmp_path):
    path = write_video(tmp_path / "a.mp4", numbered(2))
    names = [s.name for s in resolve(path, "rtsp://127.0.0.1/x", path, "rtsp://127.0.0.1/y")]
    assert names == ["a", "camera0", "a-2", "camera1"]


@pytest.mark.parametrize(
    ("mode", "name"), [("L", "a.JPG"), ("CMYK", "a.jpg"), ("RGBA", "a.png"), ("P", "é.png")]
)
def test_photos_are_read_in_any_mode(tmp_path, mode, name):
    Image.fromarray(marked()).convert(mode).save(tmp_path / name)
    assert np.abs(next(frames(tmp_path)).image.astype(int) - marked()).mean() < 3


def test_a_photos_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(marked())).save(tmp_path / "a.jpg", exif=exif)
    assert np.abs(read_photo(tmp_path / "a.jpg").astype(int) - marked()).mean() < 3


@pytest.mark.parametrize("side", [11_000, 20_000])
def test_a_huge_photo_is_refused_from_its_header(tmp_path, side):
    Image.new("1", (side, side)).save(tmp_path / "a.png")
    with pytest.raises(JointgazeError, match="120 megapixels"):
        resolve(tmp_path / "a.png")


def test_live_sources_take_turns_however_fast_one_is():
    stop, ready = threading.Event(), threading.Barrier(3)

    def camera(name, count):
        yield from (Frame(name, index, 0, None) for index in range(count))
        ready.wait()

    def first():
        yield SourceChange(0, "gate", "online")

    batches = newest(
        {"gate": first(), "quick": camera("quick", 500), "slow": camera("slow", 1)}, 1, stop, id
    )
    taken = next(batches)
    ready.wait()
    taken += itertools.chain.from_iterable(batches)
    newest_of = {item.source: item.index for item in taken if isinstance(item, Frame)}
    assert newest_of == {"quick": 499, "slow": 0} and len(taken) <= 4
