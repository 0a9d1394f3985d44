import json
import sqlite3
import subprocess
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from jointgaze import JointgazeError
from jointgaze.messages import SourceChange
from jointgaze.outputs.database import Archive, Database
from jointgaze.pipeline.step import Step
from media import call, phases, read_lines, start, wait_until
from serving import RESULT, START, get, join, receive, viewer_url

NOON = datetime(2027, 1, 4, 12, tzinfo=UTC).timestamp()


def everything(path):
    return [*Archive(path).episodes(None, None, None)]


def test_episodes_and_numbering_survive_a_kill(clip, tmp_path):
    path = tmp_path / "my episodes?.db"
    command = (
        "run",
        clip,
        "--realtime",
        "--loop",
        "--serve",
        0,
        "--database",
        path,
        "--snapshot-days",
        1,
    )
    with (
        start(*command, stdout=subprocess.DEVNULL) as first,
        join(viewer_url(first), "events?since=0") as client,
    ):
        hello, heard = receive(client), [receive(client)]
        while heard[-1].get("phase") != "start":
            heard.append(receive(client))
        first.kill()
    assert [(e["id"], e["reason"]) for e in everything(path)] == [(1, None)]

    with start(*command, stdout=subprocess.DEVNULL) as second:
        url = viewer_url(second)
        with join(url, f"events?since={heard[-1]['seq']}&series={hello['series']}") as client:
            again = receive(client)
            while phases(heard).get(2) != ["start", "end"]:
                heard.append(receive(client))
        listed = json.loads(get(f"{url}episodes?source=pair")[1])["episodes"]
        assert get(f"{url}snapshot?episode=1")[1][:2] == "\xff\xd8"
        second.terminate()
    assert not again["gap"] and again["run"] != hello["run"]
    assert [message["seq"] for message in heard] == list(range(1, len(heard) + 1))
    assert phases(heard)[1] == ["start", "end"]
    assert [(e["id"], e["reason"], e["snapshot"]) for e in listed[:2]] == [
        (1, "source_lost", True),
        (2, "cut", True),
    ]


def test_a_stranded_episode_ends_at_its_last_saved_frame(tmp_path):
    online = SourceChange(1, "a", "online")
    with closing(Database(tmp_path / "a.db", 0)) as database:
        database.write(Step(None, [online, replace(START, seq=2, captured_at=NOON)]))
        database.write(Step(replace(RESULT, time=60.3, captured_at=NOON + 60), []))
    with closing(Database(tmp_path / "a.db", 0)) as database:
        assert [e.type for e in database.recent()] == ["source", "episode", "episode", "source"]
    (row,) = everything(tmp_path / "a.db")
    assert (row["started_at"], row["ended_at"]) == pytest.approx((NOON - 0.3, NOON + 60), abs=1e-3)


@pytest.mark.parametrize(
    ("flags", "ids"),
    [
        ([], [1, 2, 3]),
        (["--source", "b'; --"], [2]),
        (["--after", "2027-01-04T13:00:05Z"], [2, 3]),
        (["--after", "2027-01-04T14:30+01:00"], [3]),
        (["--before", NOON + 3700, "--source", "a"], [1]),
    ],
)
def test_episodes_are_found_by_source_and_time(tmp_path, capsys, flags, ids):
    with closing(Database(tmp_path / "a.db", 0)) as database:
        for hour, source in enumerate(["a", "b'; --", "a"]):
            began = replace(
                START, id=hour + 1, seq=2 * hour + 1, source=source, captured_at=NOON + 3600 * hour
            )
            ended = replace(began, phase="end", seq=began.seq + 1, time=10.3, reason="dispersed")
            database.write(Step(None, [began, ended]))
    assert call("episodes", tmp_path / "a.db", *flags) == 0
    assert [row["id"] for row in read_lines(capsys.readouterr().out)] == ids


def test_a_snapshot_is_erased_when_its_time_is_up(tmp_path, monkeypatch):
    monkeypatch.setattr("jointgaze.outputs.database.EXPIRY_SECONDS", 0.02)
    archive, now = Archive(tmp_path / "a.db"), time.time()

    def on_disk():
        return any(b"a face" in file.read_bytes() for file in tmp_path.iterdir())

    with closing(Database(tmp_path / "a.db", 1)) as database:
        database.write(Step(RESULT, [START], b"a face" * 999))
        assert archive.snapshot(1) and on_disk()
        monkeypatch.setattr(time, "time", lambda: now + 86_500)
        assert archive.snapshot(1) is None
        wait_until(lambda: not on_disk())
    assert len(everything(tmp_path / "a.db")) == 1


def test_nothing_is_stored_unless_asked_for(clip, tmp_path, monkeypatch, cache):
    monkeypatch.chdir(tmp_path)
    before = set(cache.rglob("*"))
    assert call("run", clip, "--serve", 0) == 0
    assert not any(tmp_path.iterdir()) and set(cache.rglob("*")) == before
    assert call("run", clip, "--database", "a.db") == 0
    assert [row["snapshot"] for row in everything(tmp_path / "a.db")] == [False]


def test_other_files_and_a_second_writer_are_refused(tmp_path):
    (tmp_path / "notes").write_text("not a database, " * 20)
    with closing(sqlite3.connect(tmp_path / "theirs.db")) as theirs:
        theirs.execute("CREATE TABLE episodes (title)")
    with closing(Database(tmp_path / "busy.db", 0)):
        for name, cause in (
            ("notes", "not a database"),
            ("theirs.db", "not a jointgaze"),
            ("busy.db", "another run"),
        ):
            before = (tmp_path / name).read_bytes()
            with pytest.raises(JointgazeError, match=cause):
                Database(tmp_path / name, 0)
            assert (tmp_path / name).read_bytes() == before


def test_a_database_of_format_1_opens_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.db")) as old:
        old.executescript((Path(__file__).parent / "database-format-1.sql").read_text())
    with closing(Database(tmp_path / "old.db", 0)) as database:
        assert (database.numbers.episode, database.seq) == (1, 4)
    (row,) = everything(tmp_path / "old.db")
    assert (row["members"], row["zone"], row["reason"], row["ended"]) == (
        [1, 2],
        "shelf",
        "source_lost",
        60.3,
    )
