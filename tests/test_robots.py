"""Pushed frames, the client and the schema."""

import asyncio
import itertools
import json
import random
import runpy
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import jsonschema
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

import jointgaze
from cameras import free_port
from jointgaze.capture.frame import Frame
from jointgaze.capture.pushed import Pushed
from jointgaze.client import Client
from jointgaze.commands.demo import BACKDROP
from jointgaze.messages import FrameMessage, Heartbeat, to_json
from jointgaze.outputs.server import ingest
from jointgaze.pipeline.step import Step
from jointgaze.schema import from_json, json_schema
from media import call, start, wait_until
from serving import START, join, serving, viewer_url

ROOT = Path(__file__).parents[1]


def encoded(image, kind=".jpg"):
    return cv2.imencode(kind, image)[1].tobytes()


@pytest.mark.parametrize("pixels", [40, 150])
def test_ids_and_the_episode_last_while_the_camera_turns(analyzer, pair, pixels):
    world = cv2.copyMakeBorder(pair, 150, 150, 750, 750, cv2.BORDER_CONSTANT, value=BACKDROP)
    lefts = [450] * 4 + [450 + pixels * step for step in (1, 2, 2, 1, 0, -1, -2, 0, 0, 0)]
    results = [analyzer.process(world[:, x : x + 1560], step / 10) for step, x in enumerate(lefts)]
    assert {tuple(sorted(p.id for p in result.people)) for result in results} == {(1, 2)}
    assert [e.phase for r in results for e in r.events if e.phase != "update"] == ["start"]
    points = [
        result.groups[0].point[0] * 1560 + x
        for result, x in zip(results[3:], lefts[3:], strict=True)
    ]
    assert points == pytest.approx([1230] * len(points), abs=60)


def test_the_example_turns_toward_the_ball(built_analyzer, capsys):
    found = runpy.run_path(ROOT / "examples/pan_tilt.py")
    assert abs(np.degrees(found["angles"])).max() < 1.5
    assert [line.split(": ")[1] for line in capsys.readouterr().out.splitlines()[:-1]] == ["start"]


def test_the_async_form_keeps_order_and_loses_no_event_to_a_timeout(analyzer, pair, monkeypatch):
    expected = [analyzer.process(pair, step / 10) for step in range(4)]
    analyzer.finish()
    begun, go_on, process = threading.Event(), threading.Event(), analyzer.process

    async def run():
        async with analyzer:
            results = await asyncio.gather(*(analyzer.process_async(pair, t) for t in (0, 0.1)))
            monkeypatch.setattr(
                analyzer, "process", lambda *x: begun.set() or (go_on.wait() and process(*x))
            )
            starting = asyncio.create_task(analyzer.process_async(pair, 0.2))
            await asyncio.to_thread(begun.wait)
            starting.cancel()
            await asyncio.wait([starting])
            go_on.set()
            return [*results, await analyzer.process_async(pair, 0.3)]

    results = asyncio.run(run())
    assert [r.people for r in results] == [expected[i].people for i in (0, 1, 3)]
    assert [(e.phase, e.time) for e in results[-1].events] == [("start", 0.2)]


def test_a_robot_pushes_frames_and_hears_typed_messages(built_analyzer, pair, capsys):
    depth = encoded(np.full((270, 480), 2000, np.uint16), ".png")
    with start(
        "run", "--config", ROOT / "configs/robot.yaml", "--serve", 0, "--token", "open sesame"
    ) as process:
        url, heard = viewer_url(process), []
        with pytest.raises(InvalidStatus, match="401"):
            join(url, "ingest")
        with closing(iter(Client(url, token="open sesame", frames=True))) as messages:
            heard.append(next(messages))
            with join(url, "ingest?token=open+sesame") as robot:
                for step in range(4):
                    header = {
                        "captured_at": 1799064000 + step / 10,
                        "intrinsics": [800, 800, 480, 270],
                    }
                    for part in (json.dumps(header), depth, encoded(pair)):
                        robot.send(part)
                    while getattr(heard[-1], "index", None) != step:
                        heard.append(next(messages))
            while getattr(heard[-1], "state", None) != "offline":
                heard.append(next(messages))
        process.terminate()
    frames = [message for message in heard if isinstance(message, FrameMessage)]
    assert [frame.time for frame in frames] == [0, 0.1, 0.2, 0.3]
    assert (frames[-1].camera_frame, frames[-1].groups[0].point_3d[2]) == ("head_camera_optical", 2)
    began, ended = (message for message in heard if isinstance(message, jointgaze.Episode))
    assert (began.captured_at, ended.reason) == (1799064000.1, "source_lost")

    assert call("schema") == 0
    validator = jsonschema.Draft202012Validator(json.loads(capsys.readouterr().out))
    for message in (*heard, Heartbeat(1.5)):
        validator.validate(json.loads(to_json(message)))
    assert not validator.is_valid(json.loads(to_json(began)) | {"phase": "middle"})


def test_every_line_of_a_run_fits_the_schema_and_reads_back(match, tmp_path, capsys):
    zones = "zones: [{name: a, polygon: [[0, 0], [1, 0], [1, 1], [0, 1]], dwell_seconds: 0.2}]"
    (tmp_path / "c.yaml").write_text(zones)
    assert call("run", match, "--frames", "-", "--config", tmp_path / "c.yaml") == 0
    lines, validator = (
        capsys.readouterr().out.splitlines(),
        jsonschema.Draft202012Validator(json_schema()),
    )
    assert {json.loads(line)["type"] for line in lines} == {"frame", "episode", "cue", "source"}
    for line in lines:
        validator.validate(json.loads(line))
        assert json.loads(to_json(from_json(line))) == json.loads(line)


def test_bad_pushes_are_refused_with_a_reason_and_harm_nothing(caplog):
    rng, source = random.Random(0), Pushed(name="a")
    noise = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    jpeg, png = encoded(noise), encoded(noise[..., 0].astype(np.uint16), ".png")
    refused = [
        [b""], [b"\xff\xd8junk"], [png[:40]], [encoded(noise, ".bmp")],
        [encoded(noise, ".png"), jpeg],
        [encoded(np.zeros((4100, 4100), np.uint8))], [bytes(8 * 2**20 + 1)], ["é" * 2000], ["[]"],
        ["{"], ['{"a":' + "[" * 900], ['{"time": 1}'], ['{"captured_at": NaN}'],
        ['{"captured_at": -1}'],
        ['{"intrinsics": [1e999, 1, 1, 1]}', jpeg], ['{"intrinsics": [1]}', jpeg],
    ]  # fmt: skip

    def outcome(parts):
        with join(server.url, "ingest") as robot:
            try:
                for part in (*parts, "the end"):
                    robot.send(part)
                robot.recv(30)
            except ConnectionClosed as closed:
                return closed.rcvd.code if closed.rcvd else 1009

    with closing(serving([source])) as server:
        assert {outcome(parts) for parts in refused} == {1007, 1009}
        assert source._last is None
        for _ in range(80):
            parts = [bytearray(png), bytearray(jpeg)]
            for part in rng.choices(parts, k=rng.randrange(1, 4)):
                part[rng.randrange(len(part) if rng.random() < 0.5 else 200)] = rng.randrange(256)
            assert outcome(parts) == 1007
        outcome([jpeg])
        assert source._last.image.shape == (48, 64, 3)


def test_frames_that_come_faster_than_they_decode_are_overtaken(monkeypatch):
    source, decode, decoded = Pushed(name="a"), ingest._frame, []
    begun, go_on = threading.Event(), threading.Event()

    def slowly(name, parcel):
        begun.set()
        go_on.wait(30)
        decoded.append(parcel.captured_at)
        return decode(name, parcel)

    monkeypatch.setattr(ingest, "_frame", slowly)
    with closing(serving([source])) as server:
        with join(server.url, "ingest") as robot:
            for stamp in range(1, 21):
                robot.send(json.dumps({"captured_at": stamp}))
                robot.send(encoded(np.zeros((8, 8, 3), np.uint8)))
                assert begun.wait(30)
            assert robot.ping().wait(30)  # so the server has had them all
        go_on.set()
        wait_until(lambda: source._last and source._last.captured_at == 20)
    assert (decoded, source._last.index) == ([1, 20], 19)


def test_pushed_time_rises_whatever_the_robots_clock_does():
    source = Pushed(name="a")
    for stamp in (100, 100.5, 100.5, 3, 3.25):
        source.push(Frame("a", 0, 0, None, stamp))
    online, *frames = itertools.islice(source.capture(threading.Event()), 6)
    steps = np.diff([frame.time for frame in frames])
    assert (
        online.state == "online" and steps.min() > 0 and steps[[0, 3]] == pytest.approx([0.5, 0.25])
    )


@pytest.mark.parametrize("form", ["sync", "async"])
def test_the_client_resumes_after_a_break_and_says_when_it_cannot(form):
    port, loop = free_port(), asyncio.new_event_loop()
    client = Client(f"ws://127.0.0.1:{port}/events")
    messages = iter(client) if form == "sync" else aiter(client)

    def take(count):
        return [
            next(messages) if form == "sync" else loop.run_until_complete(anext(messages))
            for _ in range(count)
        ]

    with closing(serving(serve=port)) as server:
        server.write(Step(None, [START]))
        (hello,) = take(1)
        for connection in [*server._connections]:
            server._loop.call_soon_threadsafe(connection.transport.abort)
        server.write(Step(None, [replace(START, seq=2), replace(START, seq=3)]))
        again, *missed = take(3)
    with closing(serving(serve=port)) as server:
        server.write(Step(None, [START]))
        fresh, first = take(2)
        messages.close() if form == "sync" else loop.run_until_complete(messages.aclose())
    loop.close()
    assert hello.episodes == [START] and [m.seq for m in missed] == [2, 3] and first == START
    assert (again.gap, fresh.gap, client.since) == (False, True, 1)


def test_the_client_gives_up_on_a_wrong_token():
    with (
        closing(serving(token="open sesame")) as server,
        pytest.raises(jointgaze.JointgazeError, match="401"),
    ):
        next(iter(Client(server.url, token="open barley")))


def test_the_client_is_light():
    script = "import sys, jointgaze.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "cv2", "numpy", "av", "onnxruntime"} & set(loaded)
