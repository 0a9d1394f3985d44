import itertools
import json
import random
import signal
import socket
import ssl
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from urllib.parse import urlencode

import cv2
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from jointgaze import JointgazeError
from jointgaze.config import Place
from jointgaze.messages import HISTORY
from jointgaze.outputs.database import Database
from jointgaze.outputs.server import hub, listener, sockets
from jointgaze.outputs.server.access import Access
from jointgaze.outputs.server.query import Query
from jointgaze.pipeline.step import Step
from media import phases, start
from serving import RESULT, START, get, join, receive, serving, viewer_url

NOISE = np.random.default_rng(0).integers(0, 256, (1500, 1500, 3), np.uint8)


@pytest.fixture
def server():
    with closing(serving()) as running:
        yield running


def test_clients_of_a_real_run_get_episodes_and_jpegs(clip):
    with start("run", clip, "--loop", "--serve", "0", "--events", "/dev/null") as process:
        try:
            url = viewer_url(process)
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
    server.write(Step(None, [START]))
    with (
        join(server.url, "events?frames=1") as everything,
        join(server.url, "events?source=b") as b,
    ):
        assert [e["id"] for e in receive(everything)["episodes"]] == [1]
        assert receive(b)["episodes"] == []
        server.write(Step(RESULT, [replace(START, phase="end", seq=2)]))
        server.write(Step(replace(RESULT, source="b"), [replace(START, source="b", id=2, seq=3)]))
        assert [receive(everything)["type"] for _ in range(4)] == ["frame", "episode"] * 2
        assert receive(b)["seq"] == 3


def test_a_quiet_socket_gets_heartbeats(server, monkeypatch):
    monkeypatch.setattr(sockets, "HEARTBEAT_SECONDS", 0.01)
    with join(server.url, "events") as client:
        assert [receive(client)["type"] for _ in range(2)] == ["hello", "heartbeat"]


def test_a_client_too_far_behind_is_closed_with_a_reason(server):
    with join(server.url, "events") as client:
        receive(client)
        server.write(Step(None, [START] * (hub.MAX_BACKLOG + 1)))
        with pytest.raises(ConnectionClosedError, match="too far behind"):
            list(client)


def test_a_stalled_viewer_is_owed_only_the_newest_picture():
    room, client = hub.Hub({"a": Place()}), hub.Client(video=True, query=Query())
    room.join(client)
    for index in range(50):
        room.publish(replace(RESULT, index=index), [])
    (picture,) = client.pictures.values()
    assert (json.loads(picture.text)["index"], len(client.backlog)) == (49, 0)


def test_a_slow_viewer_skips_frames_rather_than_find_them_waiting(server):
    with join(server.url, "video", max_queue=1) as slow, join(server.url, "video") as quick:
        for index in range(60):
            server.write(Step(replace(RESULT, index=index), []))
            assert receive(quick)["index"] == index and quick.recv(30)
        seen = [-1]
        while seen[-1] < 59:
            seen.append(receive(slow)["index"])
            slow.recv(30)
    assert len(seen) < 12


def test_each_look_of_a_frame_is_encoded_once_and_only_for_a_viewer(server, monkeypatch):
    drawn = []
    monkeypatch.setattr(
        hub, "draw", lambda r, layers: drawn.append((r.index, len(layers))) or r.image
    )
    with join(server.url, "events?frames=1") as events:
        receive(events)
        server.write(Step(RESULT, []))
        receive(events)
    with ExitStack() as stack:
        paths = ["video", "video", "video?hide=heat,labels", "video?hide=labels,heat"]
        viewers = [stack.enter_context(join(server.url, path)) for path in paths]
        get(server.url + "healthz")
        server.write(Step(replace(RESULT, index=1), []))
        assert all(receive(v)["index"] == 1 and v.recv(30)[:2] == b"\xff\xd8" for v in viewers)
    assert sorted(drawn) == [(1, 2), (1, 4)]


def updates(count):
    return [replace(START, seq=seq, phase="update") for seq in range(1, count + 1)]


@pytest.mark.parametrize(
    ("query", "gap", "first"),
    [
        ("since=9998", False, 9999),
        ("since=5", False, 6),
        ("since=4", True, 6),
        ("since=99999", True, 6),
        ("since=9998&series=another", True, 6),
    ],
)
def test_a_client_resumes_or_is_told_of_the_gap(server, query, gap, first):
    last = HISTORY + 5
    server.write(Step(None, updates(last)))
    with join(server.url, f"events?{query}") as client:
        hello = receive(client)
        server.write(Step(None, [replace(START, seq=last + 1)]))
        assert (hello["seq"], hello["gap"]) == (last, gap)
        assert all(receive(client)["seq"] == seq for seq in range(first, last + 2))


def test_clients_and_their_messages_have_limits(server, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CLIENTS", 1)
    with join(server.url, "events") as client:
        receive(client)
        with pytest.raises(InvalidStatus, match="503"):
            join(server.url, "video")
        client.send("x" * 1025)
        with pytest.raises(ConnectionClosedError, match="1009"):
            list(client)


def test_a_listed_origin_may_connect():
    with closing(serving(origins=["https://Dash.example/"])) as server:
        assert get(server.url, Origin="https://dash.example")[0] == 200
        assert {get(server.url, Origin=o)[0] for o in ("http://dash.example", "null")} == {403}


def test_tls(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(
        [*request.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    with (
        closing(serving(tls_cert=cert, tls_key=key)) as server,
        join(server.url, "events", ssl=ssl.create_default_context(cafile=cert)) as client,
    ):
        assert server.url.startswith("https://") and receive(client)["type"] == "hello"
    with pytest.raises(JointgazeError, match="not a PEM certificate and its unencrypted key"):
        serving(tls_cert=cert)


def test_any_query_gets_an_answer_that_is_not_a_failure(tmp_path):
    rng = random.Random(0)
    values = [
        "",
        "0",
        "-1",
        "1e999",
        "nan",
        "9" * 30,
        "é",
        "\0",
        "a",
        "heat,",
        "0001-01-01",
        "' OR 1 --",
    ]
    values += ["9999-12-31T23:59:59-23:00", "0001-01-01T00:00:00+23:00", "253402300799", "true"]
    with (
        closing(Database(tmp_path / "a.db", 0)),
        closing(serving(database=tmp_path / "a.db")) as server,
    ):
        for path, name, value in itertools.product(["episodes"], Query.model_fields, values):
            assert get(f"{server.url}{path}?{urlencode({name: value})}")[0] in (200, 400)
        for _ in range(100):
            query = {
                name: rng.choice(values) for name in rng.sample([*Query.model_fields, "token"], 2)
            }
            path = rng.choice(["", "events", "video", "ingest", "snapshot", "status"])
            assert get(f"{server.url}{path}?{urlencode(query)}%ff&&=")[0] in (200, 400, 404, 426)


def test_a_client_that_never_reads_does_not_hold_up_the_end():
    stalled = serving()
    with (
        join(stalled.url, "video", max_queue=1, max_size=None),
        socket.create_connection(("127.0.0.1", int(stalled.url.rstrip("/").rpartition(":")[2]))),
    ):
        for _ in range(30):
            stalled.write(Step(replace(RESULT, image=NOISE), []))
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
    with closing(serving(token="open sesame")) as guarded:
        assert "sesame" not in guarded.url
        paths = [
            "",
            "metrics",
            "status",
            "episodes",
            "snapshot",
            "events",
            "video",
            "ingest",
            "?token=%C3%A9",
        ]
        assert {get(guarded.url + path)[0] for path in paths} == {401}
        assert {get(guarded.url + path)[0] for path in ("healthz", "?token=open+sesame")} == {200}
        assert get(f"{guarded.url}?token=open+sesame", Origin="http://example.org")[0] == 403
        assert get(guarded.url + "metrics", Authorization="Bearer open sesame")[0] == 200


def test_unknown_paths_and_sources_are_refused(server):
    assert [get(server.url + path)[0] for path in ("nothing", "events?source=c")] == [404, 404]


def test_a_busy_port_is_named():
    with (
        socket.create_server(("127.0.0.1", 0)) as busy,
        pytest.raises(JointgazeError, match="in use"),
    ):
        serving(serve=busy.getsockname()[1])
