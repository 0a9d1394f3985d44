import os
import signal
import subprocess
import sys
import time

import cv2
import pytest

from media import call, read_lines, read_video

FILES = ("e.jsonl", "f.jsonl", "a.csv", "a-points.csv", "a.eaf", "a.html", "a.mcap")
# The real command, with checkpoints as close as the short clip needs, and a signal at a frame.
INTERRUPTED = """
import os, sys
from jointgaze import cli
from jointgaze.outputs import video
from jointgaze.outputs import resume

index, number, *arguments = sys.argv[1:]
resume.CHECKPOINT_FRAMES, video.ENCODERS["libx264"]["g"], write = 11, "4", resume.Resume.write

def watched(self, step):
    write(self, step)
    if step.frame and step.frame.index == int(index):
        os.kill(os.getpid(), int(number))

resume.Resume.write = watched
sys.exit(cli.main(arguments))
"""


def command(match, folder, *more):
    exports = [
        word for name in FILES[2:] if "points" not in name for word in ("--export", folder / name)
    ]
    lines = "--events", folder / FILES[0], "--frames", folder / FILES[1]
    return ["run", match, *lines, *exports, "--output", folder / "v.mp4", *more]


def interrupt(index, number, arguments):
    words = map(str, [index, int(number), *arguments])
    return subprocess.run(
        [sys.executable, "-c", INTERRUPTED, *words], capture_output=True, text=True
    )


@pytest.mark.parametrize("scene", ["room", "sports"])
def test_a_killed_run_ends_as_an_unbroken_one(match, tmp_path, caplog, scene):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert call(*command(match, whole, "--scene", scene)) == 0
    arguments = command(match, broken, "--scene", scene)
    assert interrupt(35, signal.SIGKILL, arguments).returncode == -signal.SIGKILL
    second = interrupt(62, signal.SIGINT, arguments)
    assert second.returncode == 130 and "resuming at 2.0 s" in second.stderr
    assert call(*arguments) == 0
    assert "resuming at 4.1 s" in caplog.text

    for name in FILES:
        assert (broken / name).read_bytes() == (whole / name).read_bytes(), name
    ours, theirs = read_video(broken / "v.mp4"), read_video(whole / "v.mp4")
    assert [time for time, _ in ours] == [time for time, _ in theirs]
    for (_, a), (_, b) in zip(ours, theirs, strict=True):  # alike but for the encoder's noise
        assert cv2.absdiff(cv2.blur(a, (9, 9)), cv2.blur(b, (9, 9))).max() < 25
    assert len([*broken.iterdir()]) == len(FILES) + 1
    assert call(*arguments) == 1  # it is finished now, and so not to be overwritten


def test_a_run_does_not_resume_over_what_has_changed(match, tmp_path, capsys):
    arguments = command(match, tmp_path)
    interrupt(35, signal.SIGKILL, arguments)
    assert call(*arguments, "--min-confidence", 0.5) == 1
    os.utime(tmp_path / "a.csv", (time.time() + 60,) * 2)  # as if it were edited later
    assert call(*arguments) == 1
    assert capsys.readouterr().err.count("pass --overwrite") == 2


def test_a_run_starts_again_if_its_video_is_gone(match, tmp_path):
    interrupt(35, signal.SIGKILL, command(match, tmp_path))
    (tmp_path / "v.mp4").unlink()
    assert call(*command(match, tmp_path)) == 0
    assert len(read_video(tmp_path / "v.mp4")) == len(read_lines(tmp_path / "f.jsonl")) == 90
