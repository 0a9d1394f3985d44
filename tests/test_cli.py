import json
import signal
import wave
from pathlib import Path

import av
import cv2
import numpy as np
import pytest

from jointgaze import analysis
from jointgaze.outputs import stages
from jointgaze.outputs.video import VideoWriter
from media import call, cli, numbered, phases, read_lines, read_video, start, write_video


def outputs(folder):
    return [
        "--events",
        folder / "e.jsonl",
        "--frames",
        folder / "f.jsonl",
        "--output",
        folder / "v.mp4",
    ]


def test_a_file_gives_every_frame_and_the_same_output_twice(clip, tmp_path):
    first, second = (cli("run", clip, "--frames", tmp_path / name) for name in "ab")
    assert first.returncode == 0
    assert first.stderr.startswith("back end: ")
    assert first.stdout == second.stdout
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()

    frames, events = read_lines(tmp_path / "a"), read_lines(first.stdout)
    assert [(f["index"], f["time"]) for f in frames] == [(i, i / 20) for i in range(30)]
    assert list(frames[-1]) == [
        "type", "source", "index", "time", "captured_at", "name", "width", "height",
        "people", "groups", "peak", "camera_frame",
    ]  # fmt: skip
    assert list(frames[-1]["people"][0]) == [
        "id",
        "head",
        "score",
        "direction",
        "point",
        "state",
        "action",
    ]
    assert frames[-1]["groups"][0]["members"] == [1, 2]
    assert list(events[1]) == [
        "type", "phase", "seq", "id", "source", "time", "captured_at", "started", "point",
        "members", "initiator", "confidence", "target", "caption", "reason",
        "zone", "point_3d", "box", "mask",
    ]  # fmt: skip
    assert [e["seq"] for e in events] == list(range(1, len(events) + 1))
    assert phases(events) == {1: ["start", "end"]}


def test_several_files_share_one_numbering_and_get_a_video_each(clip, tmp_path):
    assert call("run", clip, clip, *outputs(tmp_path)) == 0
    events = read_lines(tmp_path / "e.jsonl")
    assert [e["seq"] for e in events] == list(range(1, len(events) + 1))
    assert [(e["id"], e["source"]) for e in events if e.get("phase") == "start"] == [
        (1, "pair"),
        (2, "pair-2"),
    ]
    original = read_video(clip)
    for name in ("v-pair.mp4", "v-pair-2.mp4"):
        annotated = read_video(tmp_path / name)
        assert [time for time, _ in annotated] == pytest.approx([time for time, _ in original])
        change = cv2.absdiff(annotated[-1][1], original[-1][1]).max(2)
        assert np.median(change) < 6 and 0.005 < (change > 60).mean() < 0.3


def test_an_odd_size_and_uneven_times_are_encoded(tmp_path):
    writer, times = VideoWriter(tmp_path / "v.mp4", 0.04), [0, 0.04, 0.5, 0.52]
    for image, time in zip(numbered(4, 45, 63), times, strict=True):
        writer.write(image, time)
    writer.close()
    assert [time for time, _ in read_video(tmp_path / "v.mp4")] == pytest.approx(times)


def test_photos_give_frames_and_annotated_copies(built_analyzer, pair, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    for name in ("b.png", "a.JPG"):
        cv2.imwrite(tmp_path / "in" / name, pair)
    (tmp_path / "in" / "._a.JPG").write_bytes(b"\0\5\26\7")
    (tmp_path / "in" / "notes.txt").write_text("not a photo")
    assert call("run", tmp_path / "in", "--frames", "-", "--output", tmp_path / "out") == 0
    frames = read_lines(capsys.readouterr().out)
    assert [(f["type"], f["name"], len(f["groups"])) for f in frames] == [
        ("frame", "a.JPG", 1),
        ("frame", "b.png", 1),
    ]
    assert sorted(p.name for p in (tmp_path / "out").iterdir()) == ["a.JPG", "b.png.jpg"]

    (tmp_path / "in" / "a0.jpg").write_bytes(b"broken")
    assert call("run", tmp_path / "in", "--frames", "-") == 1
    assert [f["name"] for f in read_lines(capsys.readouterr().out)] == ["a.JPG", "b.png"]


def write_sound(path):
    with wave.open(str(path), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))


def write_half_a_video(path):
    path.write_bytes(write_video(path, numbered(9)).read_bytes()[:600])


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.mp4", lambda path: None, "does not exist"),
        ("a.mp4", Path.touch, "is empty"),
        ("a.mp4", lambda path: path.write_text("hello " * 500), "is not a video"),
        ("a.mp4", write_half_a_video, "is damaged"),
        ("a.txt", lambda path: path.write_text("hello\n" * 500), "video"),
        ("a.jpg", lambda path: path.write_text("hello"), "is not a photo"),
        ("a.wav", write_sound, "holds no video"),
        ("a", Path.mkdir, "holds no photos"),
        ("a.mp4", lambda path: path.symlink_to(path), "does not exist"),
    ],
)
def test_a_bad_input_gets_one_line_and_destroys_nothing(tmp_path, capfd, name, make, cause):
    make(tmp_path / name)
    earlier = outputs(tmp_path)[1::2]
    for path in earlier:
        path.write_text("earlier")
    capfd.readouterr()
    assert call("run", tmp_path / name, "--overwrite", *outputs(tmp_path)) == 1
    (line,) = capfd.readouterr().err.splitlines()
    assert name in line and cause in line
    assert {path.read_text() for path in earlier} == {"earlier"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--frames", "old.jsonl"], "pass --overwrite"),
        (["--output", "link.mp4", "--overwrite"], "is an input"),
        (["--frames", "x", "--events", "./x"], "two outputs"),
        (["--events", "old.jsonl", "--frames", "old.jsonl/x", "--overwrite"], "is not a folder"),
        (["--output", "x.avi"], "should end in .mp4"),
        (["--scene", "beach"], "scene: input should be 'room' or 'sports'"),
        (["--serve", "high"], "serve: should be [HOST:]PORT"),
        (["--weights", "nowhere", "--events", "old.jsonl", "--overwrite"], "detector.safetensors"),
        (["--detector", "no.pt", "--events", "old.jsonl", "--overwrite"], "no.pt does not exist"),
        (["--frames", "/dev/full"], "No space left"),
    ],
)
def test_a_bad_request_is_refused(clip, tmp_path, monkeypatch, capsys, flags, cause):
    monkeypatch.chdir(tmp_path)
    Path("old.jsonl").write_text("earlier")
    Path("link.mp4").symlink_to(clip)
    before = clip.read_bytes()
    assert call("run", clip, *flags) == 1
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert (Path("old.jsonl").read_text(), clip.read_bytes()) == ("earlier", before)


def test_a_file_that_is_cut_short_is_analysed_and_reported(clip, pair, tmp_path, capsys):
    short = write_video(tmp_path / "a.mp4", [pair] * 60, 10, layout={"movflags": "faststart"})
    with av.open(str(short)) as container:
        twelfth = list(container.demux())[12].pos
    short.write_bytes(short.read_bytes()[:twelfth])
    assert call("run", short, clip, *outputs(tmp_path)[:4]) == 1
    assert "a.mp4 is cut short: its last 5 s" in capsys.readouterr().err
    assert len(read_lines(tmp_path / "f.jsonl")) == 12 + 30
    ends = [e["reason"] for e in read_lines(tmp_path / "e.jsonl") if e.get("phase") == "end"]
    assert ends == ["source_lost", "finished"]


def assert_whole(folder):
    events = read_lines(folder / "e.jsonl")
    assert phases(events) and all(life == ["start", "end"] for life in phases(events).values())
    assert events[-1]["state"] == "offline"
    assert len(read_video(folder / "v.mp4")) >= len(read_lines(folder / "f.jsonl")) > 3


@pytest.mark.parametrize("stage", ["detect", "gaze", "scene", "attend", "render"])
def test_a_failing_stage_leaves_whole_outputs(clip, tmp_path, monkeypatch, stage):
    def failing(real):
        def wrapped(*arguments):
            last = arguments[-1]  # a result, or a batch of work
            if (last[0].frame if isinstance(last, list) else last).index == 25:
                raise ZeroDivisionError
            return real(*arguments)

        return wrapped

    if stage == "render":
        monkeypatch.setattr(stages, "draw", failing(stages.draw))
    else:
        monkeypatch.setattr(analysis.Analysis, stage, failing(getattr(analysis.Analysis, stage)))
    with pytest.raises(ZeroDivisionError):
        call("run", clip, *outputs(tmp_path))
    assert_whole(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_whole_outputs(clip, tmp_path, number):
    with start("run", clip, "--loop", *outputs(tmp_path)[2:]) as process:
        lines = [process.stdout.readline() for _ in range(2)]
        assert json.loads(lines[1])["phase"] == "start"
        process.send_signal(number)
        (tmp_path / "e.jsonl").write_text("".join(lines) + process.stdout.read())
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 0
    assert_whole(tmp_path)


def test_a_reader_that_leaves_is_no_error(clip):
    with start("run", clip, "--loop", "--frames", "-") as process:
        process.stdout.readline()
        process.stdout.close()
        assert "Error" not in process.stderr.read()
    assert process.returncode == 0


def test_the_demo_finds_an_episode(built_analyzer, capsys):
    assert call("demo", "--no-loop", "--no-realtime", "--serve", "0") == 0
    assert phases(read_lines(capsys.readouterr().out))[1] == ["start", "end"]


def test_bench_reports_what_it_ran(clip, capsys):
    assert call("bench", clip, "--count", 12) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["frames"], report["people_per_frame"]) == (12, 2)
    assert list(report["stage_ms"]) == ["detect", "gaze", "scene", "attend"]
