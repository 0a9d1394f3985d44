"""MQTT against mosquitto, and rosbridge against a stand-in that speaks its protocol."""

import json
import os
import socket
import subprocess
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import paho.mqtt.client as paho
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from cameras import free_port, wait_for_port
from jointgaze import Group, Person
from jointgaze.messages import SourceChange
from jointgaze.outputs.bridges import rosbridge
from jointgaze.outputs.bridges.mqtt import Mqtt
from jointgaze.outputs.bridges.rosbridge import Rosbridge, Topics
from jointgaze.pipeline.step import Step
from media import call, phases, read_lines, start, wait_until
from serving import RESULT, START

PEOPLE = [
    Person(1, (0.1, 0.1, 0.2, 0.2), 1, (1, 0, 0), (0.75, 0.15), "inside", "sit"),
    Person(2, (0.7, 0.1, 0.8, 0.2), 1, (0, 0, -1), (0.15, 0.15), "camera", "sit"),
    Person(3, (0.4, 0.1, 0.5, 0.2), 1, (0, 1, 0), (0.5, 0.9), "inside", "sit"),
]
FRAME = replace(
    RESULT, source="2nd head", captured_at=1799064000.25, camera_frame="eye", people=PEOPLE,
    groups=[Group((0.5, 0.5), (1, 3), 1, None, "", 7, point_3d=(0.1, 0.2, 1.5))],
)  # fmt: skip


@pytest.fixture
def broker(program, tmp_path):
    port = free_port()
    user = "user root\n" if os.geteuid() == 0 else ""  # or it could not read this folder
    (tmp_path / "conf").write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\n"
        f"persistence true\npersistence_location {tmp_path}/\n{user}"
    )

    @contextmanager
    def running():
        with subprocess.Popen(
            [program("mosquitto"), "-c", tmp_path / "conf"], stderr=subprocess.DEVNULL
        ) as process:
            try:
                wait_for_port(port)
                yield
            finally:
                process.terminate()

    running.port = port
    return running


@contextmanager
def subscribed(port):
    """Its subscription outlives it, and the broker too."""
    client, heard, ready = (
        paho.Client(paho.CallbackAPIVersion.VERSION2, "test", False),
        [],
        threading.Event(),
    )
    client.on_message = lambda *x: heard.append((x[2].topic, x[2].payload.decode()))
    client.on_subscribe = lambda *_: ready.set()
    client.connect("127.0.0.1", port)
    client.subscribe("#", qos=1)
    client.loop_start()
    assert ready.wait(30)
    yield heard
    client.disconnect()
    client.loop_stop()


def test_mqtt_carries_a_whole_run(broker, clip, capsys):
    with broker(), subscribed(broker.port) as heard:
        assert call("run", clip, "--mqtt", f"mqtt://127.0.0.1:{broker.port}/lab/robot") == 0
        wait_until(lambda: ("lab/robot/availability", "offline") in heard)
    events = read_lines(capsys.readouterr().out)
    assert heard[0] == ("lab/robot/availability", "online")
    assert [(topic, json.loads(text)) for topic, text in heard[1:-1]] == [
        (f"lab/robot/pair/{e['type']}", e) for e in events
    ]


def test_the_last_will_speaks_for_a_killed_run(broker, clip):
    with broker(), subscribed(broker.port) as heard:
        with start(
            "run", clip, "--loop", "--realtime", "--mqtt", f"mqtt://127.0.0.1:{broker.port}"
        ) as process:
            wait_until(lambda: ("jointgaze/availability", "online") in heard)
            process.kill()
        assert wait_until(lambda: ("jointgaze/availability", "offline") in heard)


def test_events_wait_for_a_broker_that_is_down(broker, caplog):
    with broker(), subscribed(broker.port):
        pass
    with closing(Mqtt(f"mqtt://me:hunter2@127.0.0.1:{broker.port}")) as bridge:
        for seq in (1, 2):
            bridge.write(Step(None, [replace(START, seq=seq, source="a/#+")]))
            wait_until(lambda: "will be retried" in caplog.text)
            with broker(), subscribed(broker.port) as heard:
                wait_until(lambda: any(f'"seq":{seq}' in text for _, text in heard))  # noqa: B023
                assert "jointgaze/a___/episode" in dict(heard) and "hunter2" not in caplog.text


def test_ros4hri_messages():
    header = {"stamp": {"secs": 1799064000, "nsecs": 250_000_000}, "frame_id": "eye"}
    one, two, three = ids = [f"s2nd_head_{number}" for number in (1, 2, 3)]
    assert [
        (topic, {k: v for k, v in message.items() if v != header})
        for topic, message in Topics().of(FRAME)
    ] == [
        ("/humans/faces/tracked", {"ids": ids}),
        ("/humans/persons/tracked", {"ids": ids}),
        ("/humans/interactions/gazing", {"sender": one, "receiver": two}),
        ("/humans/interactions/gazing", {"sender": two, "receiver": ""}),
        ("/humans/interactions/groups", {"group_id": "episode_7", "members": [one, three]}),
        ("/jointgaze/point", {"point": {"x": 0.1, "y": 0.2, "z": 1.5}}),
    ]


@contextmanager
def stand_in(port):
    heard, connections = [], []

    def talk(connection):
        connections.append(connection)
        with suppress(ConnectionClosed):
            heard.extend(map(json.loads, connection))

    with serve(talk, "127.0.0.1", port) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield heard
        for connection in connections:
            connection.close()


def published(heard, topic):
    return [m["msg"] for m in heard if (m["op"], m["topic"]) == ("publish", topic)]


def test_rosbridge_reconnects_advertises_again_and_clears_ids(caplog):
    port = free_port()
    with closing(Rosbridge(f"ws://127.0.0.1:{port}")) as bridge:
        for seq in (1, 2):
            wait_until(lambda: caplog.text.count("will be retried") >= seq)  # noqa: B023
            bridge.write(Step(FRAME, [replace(START, seq=seq)]))
            with stand_in(port) as heard:
                wait_until(lambda: published(heard, rosbridge.POINT))
                bridge.write(Step(None, [SourceChange(9, FRAME.source, "offline")]))
                wait_until(lambda: not published(heard, rosbridge.PERSONS)[-1]["ids"])
            assert {m["topic"]: m["type"] for m in heard[:6]} == rosbridge.TYPES
            assert [json.loads(m["data"])["seq"] for m in published(heard, rosbridge.EVENTS)] == [
                seq,
                9,
            ]


def test_bridges_that_never_answer_do_not_hold_up_a_run(clip, capsys):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        place = f"127.0.0.1:{silent.getsockname()[1]}"
        assert call("run", clip, "--rosbridge", f"ws://{place}", "--mqtt", f"mqtt://{place}") == 0
    assert phases(read_lines(capsys.readouterr().out)) == {1: ["start", "end"]}


def test_a_bridge_that_is_far_behind_drops_events_and_says_so(caplog):
    events = [replace(START, seq=seq) for seq in range(2500)]
    for bridge in (
        Mqtt(f"mqtt://127.0.0.1:{free_port()}"),
        Rosbridge(f"ws://127.0.0.1:{free_port()}"),
    ):
        with closing(bridge):
            bridge.write(Step(FRAME, events))
    assert caplog.text.count("new ones are dropped") == 2
