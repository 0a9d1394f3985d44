"""What each WebSocket client is still owed. It lives on the server's event loop."""

import asyncio
import json
import uuid
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from jointgaze.messages import PROTOCOL, Episode, Event, Result, to_dict, to_json

MAX_BACKLOG = 2000  # messages that an /events client may fall behind


@dataclass(eq=False)
class Client:
    video: bool
    frames: bool
    source: str | None
    backlog: deque[str] = field(default_factory=deque)
    pictures: dict[str, tuple[str, bytes]] = field(default_factory=dict)  # each source's newest
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    overrun: asyncio.Event = field(default_factory=asyncio.Event)

    def follows(self, source: str) -> bool:
        return self.source in (None, source)

    def owe(self, text: str) -> None:
        """Events are never dropped silently: a client that is too far behind is closed."""
        if len(self.backlog) >= MAX_BACKLOG:
            self.overrun.set()
        if not self.overrun.is_set():
            self.backlog.append(text)
            self.wake.set()


class Hub:
    def __init__(self, sources: Sequence[str]) -> None:
        self.sources = dict.fromkeys(sources, "offline")
        self.clients: frozenset[Client] = (
            frozenset()
        )  # replaced, not changed: other threads read it
        self._run = uuid.uuid4().hex
        self._episodes: dict[int, Episode] = {}

    def join(self, client: Client) -> None:
        self.clients |= {client}
        if client.video:
            return
        hello = {
            "type": "hello",
            "protocol": PROTOCOL,
            "run": self._run,
            "sources": [
                {"name": n, "state": s} for n, s in self.sources.items() if client.follows(n)
            ],
            "episodes": [to_dict(e) for e in self._episodes.values() if client.follows(e.source)],
        }
        client.owe(json.dumps(hello))

    def leave(self, client: Client) -> None:
        self.clients -= {client}

    def is_watched(self, source: str) -> bool:
        return any(client.video and client.follows(source) for client in self.clients)

    def publish(self, result: Result | None, jpeg: bytes | None, events: Sequence[Event]) -> None:
        if result:
            self._publish_frame(result, jpeg)
        for event in events:
            if not isinstance(event, Episode):
                self.sources[event.source] = event.state
            elif event.phase == "end":
                del self._episodes[event.id]
            else:
                self._episodes[event.id] = event
            text = to_json(event)
            for client in self.clients:
                if not client.video and client.follows(event.source):
                    client.owe(text)

    def _publish_frame(self, result: Result, jpeg: bytes | None) -> None:
        wanting = [c for c in self.clients if (c.video or c.frames) and c.follows(result.source)]
        text = to_json(result) if wanting else ""
        for client in wanting:
            if not client.video:
                client.owe(text)
            elif jpeg:
                client.pictures[result.source] = text, jpeg
                client.wake.set()
