"""Publishes to ROS 1 or 2 through rosbridge: ROS4HRI's ids, gaze and groups, and our own topics."""

import json
import logging
import re
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from jointgaze.attention.cues import on_head
from jointgaze.capture.resolve import URL
from jointgaze.messages import Event, FrameMessage, SourceChange, to_json
from jointgaze.pipeline.step import Step

log = logging.getLogger(__name__)

MAX_BACKLOG = 2000
RETRY_SECONDS = (0.25, 8.0)
SETTLE_SECONDS = 0.5  # ROS drops what a new publisher sends before its subscribers have found it
CLOSE_SECONDS = 1.0
FACES, PERSONS = "/humans/faces/tracked", "/humans/persons/tracked"
GAZE, GROUPS = "/humans/interactions/gazing", "/humans/interactions/groups"
POINT, EVENTS = "/jointgaze/point", "/jointgaze/events"
TYPES = {
    FACES: "hri_msgs/IdsList",
    PERSONS: "hri_msgs/IdsList",
    GAZE: "hri_msgs/Gaze",
    GROUPS: "hri_msgs/Group",
    POINT: "geometry_msgs/PointStamped",
    EVENTS: "std_msgs/String",
}

Publication = tuple[str, Mapping[str, object]]


class Topics:
    """Turns frames into ROS messages. No I/O happens here."""

    def __init__(self) -> None:
        self._ids: dict[str, list[str]] = {}

    def of(self, frame: FrameMessage) -> Iterator[Publication]:
        # ROS 2 takes the names of ROS 1's fields too. Left out, the stamp would be "now".
        seconds, nanoseconds = divmod(1000 * round(1e6 * (frame.captured_at or frame.time)), 10**9)
        stamp = {"secs": seconds, "nsecs": nanoseconds}
        header = {"header": {"stamp": stamp, "frame_id": frame.camera_frame or ""}}
        prefix = re.sub(r"^(?=[^a-zA-Z])", "s", re.sub("[^a-zA-Z0-9]+", "_", frame.source)).rstrip(
            "_"
        )
        ids = {person.id: f"{prefix}_{person.id}" for person in frame.people}
        self._ids[frame.source] = [*ids.values()]
        everyone = [each for some in self._ids.values() for each in some]
        yield from ((topic, {**header, "ids": everyone}) for topic in (FACES, PERSONS))
        for person in frame.people:
            seen = (p for p in frame.people if p is not person and on_head(person.point, p.head))
            other = next(seen, None) if person.state == "inside" else None
            if other or person.state == "camera":  # an empty receiver is the robot, not "unknown"
                receiver = ids[other.id] if other else ""
                yield GAZE, {**header, "sender": ids[person.id], "receiver": receiver}
        for rank, group in enumerate(frame.groups, 1):
            members = [ids[member] for member in group.members]
            yield (
                GROUPS,
                {**header, "group_id": f"episode_{group.episode or rank}", "members": members},
            )
        if point := next((group.point_3d for group in frame.groups), None):
            yield POINT, {**header, "point": dict(zip("xyz", point, strict=True))}


class Rosbridge:
    """While the bridge is slow or down, events wait, and of frames only each source's newest."""

    def __init__(self, url: str) -> None:
        found = URL.match(url)
        self._url, self._label = (
            url,
            f"rosbridge at {found['place'].partition('/')[0] if found else '?'}",
        )
        self._topics = Topics()
        self._events: deque[Event] = deque()
        self._frames: dict[str, FrameMessage] = {}
        self._latest: dict[str, FrameMessage] = {}
        self._dropping = False
        self._wake, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="jointgaze-rosbridge", daemon=True)
        self._thread.start()

    def write(self, step: Step) -> None:
        if step.frame:
            self._frames[step.source] = self._latest[step.source] = step.frame
        for event in step.events:
            is_gone = isinstance(event, SourceChange) and event.state == "offline"
            if is_gone and (last := self._latest.pop(event.source, None)):
                self._frames[event.source] = replace(last, people=[], groups=[])
            dropping = len(self._events) >= MAX_BACKLOG
            if dropping and not self._dropping:
                log.warning(
                    "%s is %d events behind, so new ones are dropped", self._label, MAX_BACKLOG
                )
            self._dropping = dropping
            if not dropping:
                self._events.append(event)
        self._wake.set()

    def close(self) -> None:
        self._closed.set()
        self._wake.set()
        self._thread.join(CLOSE_SECONDS)

    def _run(self) -> None:
        wait = RETRY_SECONDS[0]
        while not self._closed.is_set():
            try:
                with connect(
                    self._url,
                    proxy=None,
                    open_timeout=4,
                    close_timeout=0.2,
                    ping_interval=5,
                    ping_timeout=5,
                ) as socket:
                    wait = RETRY_SECONDS[0]
                    self._publish(socket)
            except (OSError, EOFError, ValueError, WebSocketException) as error:
                if wait == RETRY_SECONDS[0]:  # its text may quote the URL
                    log.warning(
                        "%s is down (%s); it will be retried", self._label, type(error).__name__
                    )
                self._closed.wait(wait)
                wait = min(2 * wait, RETRY_SECONDS[1])

    def _publish(self, socket: ClientConnection) -> None:
        for topic, kind in TYPES.items():
            socket.send(
                json.dumps({"op": "advertise", "topic": topic, "type": kind, "queue_size": 100})
            )
        self._closed.wait(SETTLE_SECONDS)

        def send(topic: str, message: Mapping[str, object]) -> None:
            socket.send(json.dumps({"op": "publish", "topic": topic, "msg": message}))

        while self._events or self._frames or not self._closed.is_set():
            self._wake.wait(1)
            self._wake.clear()
            with suppress(TimeoutError):
                while True:  # the protocol lets it report faults, and unread input would stall it
                    log.warning("%s says: %.300s", self._label, socket.recv(0))
            while self._events:
                send(EVENTS, {"data": to_json(self._events[0])})
                self._events.popleft()
            for source in list(self._frames):
                for publication in self._topics.of(self._frames.pop(source)):
                    send(*publication)
