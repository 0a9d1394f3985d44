import json
import signal
import socket
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from jointgaze import Episode, JointgazeError, Result
from jointgaze.outputs import hub
from jointgaze.outputs import server as server_module
from jointgaze.outputs.access import Access
from jointgaze.outputs.server import Server
from jointgaze.pipeline.metrics import Metrics
from media import phases, start

START = Episode("start", 1, 1, "a", 0.3, None, 0.0, (0.5, 0.5), (1, 2), None, 0.8, None, "")
RESULT = Result("a", 0, 0.0, None, None, 4, 4, [], [], None, [], None, None)


@pytest.fixture
def server():
    with closing(Server("0", None, ["a", "b"], Metrics().registry)) as running:
        yield running


def join(url, path, **options):
    return connect(url.replace("http", "ws") + path, proxy=None, close_timeout=0.1, **options)


def receive(client):
    return json.loads(client.recv(30))


def get(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers)) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def test_clients_of_a_real_run_get_episodes_and_jpegs(clip):
    with start("run", clip, "--loop", "--serve", "0", "--events", "/dev/null") as process:
        try:
            url = next(line for line in process.stderr if line.startswith("viewer")).split()[1]
            with join(url, "video") as video:
                frame, jpeg = receive(video), video.recv(30)
            assert "<canvas" in get(url)[1]
            assert 'jointgaze_frames_total{source="pair"}' in get(url + "metrics")[1]
            with join(url, "events") as events:
                messages = [receive(events)]
                while messages[-1].get("phase") != "start":
                    messages.append(receive(events))
                process.send_signal(signal.SIGTERM)
                messages += map(json.loads, events)
        finally:
            process.terminate()
    picture = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert picture.shape == (frame["height"], frame["width"], 3)
    assert (messages[0]["type"], messages[-1]["state"]) == ("hello", "offline")
    assert phases(messages).popitem()[1] == ["start", "end"]


def test_hello_lists_episodes_under_way_and_filters_apply(server):
    server.publish(None, None, [START])
    with (
        join(server.url, "events?frames=1") as everything,
        join(server.url, "events?source=b") as b,
    ):
        assert [e["id"] for e in receive(everything)["episodes"]] == [1]
        assert receive(b)["episodes"] == []
        server.publish(RESULT, None, [replace(START, phase="end", seq=2)])
        server.publish(replace(RESULT, source="b"), None, [replace(START, source="b", id=2, seq=3)])
        assert [receive(everything)["type"] for _ in range(4)] == ["frame", "episode"] * 2
        assert receive(b)["seq"] == 3


def test_a_quiet_socket_gets_heartbeats(server, monkeypatch):
    monkeypatch.setattr(server_module, "HEARTBEAT_SECONDS", 0.01)
    with join(server.url, "events") as client:
        assert [receive(client)["type"] for _ in range(2)] == ["hello", "heartbeat"]


def test_a_client_too_far_behind_is_closed_with_a_reason(server):
    with join(server.url, "events") as client:
        receive(client)
        server.publish(None, None, [START] * (hub.MAX_BACKLOG + 1))
        with pytest.raises(ConnectionClosedError, match="too far behind"):
            list(client)


def test_a_stalled_viewer_is_owed_only_the_newest_picture():
    room, client = hub.Hub(["a"]), hub.Client(video=True, frames=False, source=None)
    assert not room.is_watched("a")
    room.join(client)
    for index in range(50):
        room.publish(replace(RESULT, index=index), b"%d" % index, [])
    ((text, jpeg),) = client.pictures.values()
    assert (json.loads(text)["index"], jpeg, len(client.backlog)) == (49, b"49", 0)


def test_a_client_that_never_reads_does_not_hold_up_the_end():
    stalled = Server("0", None, ["a"], Metrics().registry)
    with (
        join(stalled.url, "video", max_queue=1, max_size=None),
        socket.create_connection(("127.0.0.1", int(stalled.url.rstrip("/").rpartition(":")[2]))),
    ):
        for _ in range(30):
            stalled.publish(RESULT, bytes(2_000_000), [])
            get(stalled.url + "healthz")
        with ThreadPoolExecutor() as pool:
            pool.submit(stalled.close).result(timeout=15)  # its keepalive would take 40 s
    with pytest.raises(urllib.error.URLError):
        get(stalled.url + "healthz")


def test_other_web_pages_cannot_read_the_camera(server):
    assert server.url.startswith("http://127.0.0.1:")
    with pytest.raises(InvalidStatus, match="403"):
        join(server.url, "video", origin="http://example.org")
    assert get(server.url, Host="example.org")[0] == 403
    with join(server.url, "events", origin=server.url.rstrip("/")) as own_page:
        assert receive(own_page)["type"] == "hello"


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.7", "camera.example"])
def test_any_other_bind_gets_a_token(host):
    assert len(Access.for_bind(host, None).token) >= 20


def test_a_token_guards_every_path_but_health():
    with closing(Server("0", "open sesame", ["a"], Metrics().registry)) as guarded:
        assert "sesame" not in guarded.url
        paths = ["", "metrics", "events", "video", "?token=%C3%A9", "healthz", "?token=open+sesame"]
        assert [get(guarded.url + path)[0] for path in paths] == [401] * 5 + [200] * 2
        assert get(guarded.url + "metrics", Authorization="Bearer open sesame")[0] == 200


def test_unknown_paths_and_sources_are_refused(server):
    assert [get(server.url + path)[0] for path in ("nothing", "events?source=c")] == [404, 404]


def test_a_busy_port_is_named():
    with (
        socket.create_server(("127.0.0.1", 0)) as busy,
        pytest.raises(JointgazeError, match="in use"),
    ):
        Server(str(busy.getsockname()[1]), None, [], Metrics().registry)
