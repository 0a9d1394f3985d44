"""Keeps episodes in SQLite, with the latest events, so that numbering outlives a restart."""

import json
import logging
import sqlite3
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from jointgaze.attention.episodes import Numbers
from jointgaze.attention.ledger import Ledger
from jointgaze.errors import JointgazeError
from jointgaze.messages import HISTORY, Episode, Event, SourceChange, to_json
from jointgaze.pipeline.step import Step
from jointgaze.schema import from_json

log = logging.getLogger(__name__)

APPLICATION = 0x6A67617A
FORMAT = 1
SAVE_SECONDS = 1.0  # how stale the end of an episode can be after a kill
EXPIRY_SECONDS = 60.0
DAY_SECONDS = 86_400
SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {FORMAT};
CREATE TABLE series (name TEXT NOT NULL, last_episode INTEGER NOT NULL, last_cue INTEGER NOT NULL);
CREATE TABLE episodes (
    id INTEGER PRIMARY KEY, source TEXT NOT NULL,
    started_at REAL NOT NULL, ended_at REAL NOT NULL, started REAL NOT NULL, ended REAL NOT NULL,
    x REAL NOT NULL, y REAL NOT NULL, members TEXT NOT NULL, initiator INTEGER,
    confidence REAL NOT NULL, target TEXT, caption TEXT NOT NULL, zone TEXT, reason TEXT
);
CREATE INDEX episodes_by_time ON episodes (started_at);
CREATE INDEX episodes_by_source ON episodes (source, started_at);
CREATE TABLE snapshots (episode INTEGER PRIMARY KEY, expires_at REAL NOT NULL, jpeg BLOB NOT NULL);
CREATE INDEX snapshots_by_expiry ON snapshots (expires_at);
CREATE TABLE events (seq INTEGER PRIMARY KEY, message TEXT NOT NULL);
CREATE TABLE under_way (
    type TEXT, key TEXT, source TEXT NOT NULL, message TEXT NOT NULL, time REAL, captured_at REAL,
    PRIMARY KEY (type, key)
);
INSERT INTO series VALUES (:series, 0, 0);
COMMIT;
"""
SAVE_EPISODE = """
INSERT INTO episodes VALUES (
    :id, :source, :now - :time + :started, :now, :started, :time, :x, :y, :members, :initiator,
    :confidence, :target, :caption, :zone, :reason
) ON CONFLICT (id) DO UPDATE SET
    ended_at = started_at + :time - started, ended = :time, x = :x, y = :y, members = :members,
    confidence = :confidence, target = :target, caption = :caption, zone = :zone, reason = :reason
"""


class Database:
    """One run writes to it at a time. Each event is committed before any client hears of it."""

    def __init__(self, path: Path, snapshot_days: float) -> None:
        self._path, self._snapshot_seconds = path, snapshot_days * DAY_SECONDS
        self._saved: dict[str, float] = {}
        with _naming(path), ExitStack() as stack:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
            stack.enter_context(FileLock(f"{path.resolve()}.lock", timeout=0))
            self._db = db = stack.enter_context(closing(sqlite3.connect(path)))
            if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
                db.executescript(SCHEMA.replace(":series", f"'{uuid.uuid4().hex}'"))
            _check_format(db, path)
            db.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON"
            )
            self.series, *numbers = db.execute("SELECT * FROM series").fetchone()
            self.numbers = Numbers(*numbers)
            self.seq = self._end_stranded()
            self._closed = threading.Event()
            janitor = threading.Thread(target=self._expire, name="jointgaze-expiry", daemon=True)
            janitor.start()
            stack.callback(janitor.join)
            stack.callback(self._closed.set)
            self._resources = stack.pop_all()

    def recent(self) -> list[Event]:
        rows = self._db.execute("SELECT message FROM events ORDER BY seq")
        return [_event(text) for (text,) in rows]

    def write(self, step: Step) -> None:
        frame, now = step.frame, time.monotonic()
        due = frame and now - self._saved.get(frame.source, 0) >= SAVE_SECONDS
        if not (due or step.events):
            return
        with _naming(self._path), self._db:
            self._save(step.events, step.thumbnail)
            if frame:
                self._saved[frame.source] = now
                self._db.execute(
                    "UPDATE under_way SET time = ?, captured_at = ? WHERE source = ?",
                    (frame.time, frame.captured_at, frame.source),
                )

    def close(self) -> None:
        with _naming(self._path):
            self._resources.close()

    def _expire(self) -> None:
        """On a thread of its own, since no frame may come while the cameras are offline."""
        while True:
            try:
                Archive(self._path).expire()
            except JointgazeError as error:
                log.warning("old snapshots could not be erased, and will be tried again: %s", error)
            if self._closed.wait(EXPIRY_SECONDS):
                return

    def _save(self, events: Sequence[Event], thumbnail: bytes | None) -> None:
        db = self._db
        for event in events:
            text = to_json(event)
            key: str | int
            clock: tuple[float | None, float | None]
            db.execute("INSERT INTO events VALUES (?, ?)", (event.seq, text))
            db.execute("DELETE FROM events WHERE seq <= ?", (event.seq - HISTORY,))
            if isinstance(event, SourceChange):
                key, lasts, clock = event.source, event.state == "online", (None, None)
            else:
                key, lasts, clock = event.id, event.phase != "end", (event.time, event.captured_at)
                last = f"last_{event.type}"
                db.execute(f"UPDATE series SET {last} = ?1 WHERE {last} < ?1", (event.id,))
            if lasts:
                row = event.type, key, event.source, text, *clock
                db.execute("REPLACE INTO under_way VALUES (?, ?, ?, ?, ?, ?)", row)
            else:
                db.execute("DELETE FROM under_way WHERE type = ? AND key = ?", (event.type, key))
            if isinstance(event, Episode):
                self._save_episode(event, thumbnail)

    def _save_episode(self, episode: Episode, thumbnail: bytes | None) -> None:
        (x, y), now = episode.point, episode.captured_at or time.time()
        extra = {"x": x, "y": y, "now": now, "members": json.dumps(episode.members)}
        self._db.execute(SAVE_EPISODE, vars(episode) | extra)
        if episode.phase == "start" and thumbnail and self._snapshot_seconds:
            row = episode.id, time.time() + self._snapshot_seconds, thumbnail
            self._db.execute("INSERT INTO snapshots VALUES (?, ?, ?)", row)

    def _end_stranded(self) -> int:
        """End what a killed run left under way, at the last frame known. Return the last seq."""
        ledger = Ledger()
        rows = self._db.execute("SELECT message, time, captured_at FROM under_way")
        for text, seconds, captured_at in rows.fetchall():
            ledger.note(event := _event(text))
            if seconds is not None:
                ledger.clocks[event.source] = seconds, captured_at
        (ledger.seq,) = self._db.execute("SELECT coalesce(max(seq), 0) FROM events").fetchone()
        with self._db:
            for events in ledger.close("jointgaze was killed"):
                self._save(events, None)
        return ledger.seq


class Archive:
    """Reads a database, whether or not a run is writing to it."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def episodes(
        self, source: str | None, after: datetime | None, before: datetime | None, limit: int = -1
    ) -> Iterator[dict[str, Any]]:
        """Those that overlap the period, oldest first."""
        wanted = {
            "source = ?": source,
            "(ended_at >= ? OR reason IS NULL)": after and after.timestamp(),
            "started_at < ?": before and before.timestamp(),
        }
        given = {clause: value for clause, value in wanted.items() if value is not None}
        query = f"""
            SELECT episodes.*, episode IS NOT NULL AS snapshot FROM episodes
            LEFT JOIN snapshots ON episode = id AND expires_at > ?
            WHERE {" AND ".join(["1", *given])} ORDER BY started_at LIMIT ?
        """
        with self._open("ro") as db:
            db.row_factory = sqlite3.Row
            for row in map(dict, db.execute(query, (time.time(), *given.values(), limit))):
                yield row | {
                    "members": json.loads(row["members"]),
                    "snapshot": bool(row["snapshot"]),
                }

    def snapshot(self, episode: int) -> bytes | None:
        query = "SELECT jpeg FROM snapshots WHERE episode = ? AND expires_at > ?"
        with self._open("ro") as db:
            row = db.execute(query, (episode, time.time())).fetchone()
        return row and row[0]

    def expire(self) -> None:
        """Erase the snapshots whose time is up, from the write-ahead log too."""
        with self._open("rw") as db:
            db.execute("PRAGMA secure_delete = ON")
            with db:
                gone = db.execute("DELETE FROM snapshots WHERE expires_at <= ?", (time.time(),))
            if gone.rowcount:
                db.execute("PRAGMA busy_timeout = 100")  # the run's writes wait while this does
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _open(self, mode: str) -> Iterator[sqlite3.Connection]:
        address = f"{self._path.absolute().as_uri()}?mode={mode}"
        with _naming(self._path), closing(sqlite3.connect(address, uri=True)) as db:
            _check_format(db, self._path)
            yield db


def _event(text: str) -> Event:
    event = from_json(text)
    assert isinstance(event, Event)
    return event


def _check_format(db: sqlite3.Connection, path: Path) -> None:
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION:
        raise JointgazeError(f"{path} is not a jointgaze database")
    if db.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
        raise JointgazeError(f"{path} was written by a later release of jointgaze")


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise JointgazeError(f"another run is writing to {path}") from None
    except (sqlite3.Error, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise JointgazeError(f"cannot use the database {path}: {cause}") from None
