"""What each WebSocket client is still owed. It lives on the server's event loop."""

import asyncio
import uuid
from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field

from jointgaze.attention.ledger import Standing
from jointgaze.config import Place
from jointgaze.messages import (
    HISTORY,
    PROTOCOL,
    Cue,
    Episode,
    Event,
    FrameMessage,
    Hello,
    Result,
    SourceState,
    Zone,
    to_json,
)
from jointgaze.outputs.render import LAYERS, draw, to_jpeg
from jointgaze.outputs.server.query import Query

MAX_BACKLOG = 2000  # messages that an /events client may fall behind
JPEG_QUALITY = 80


class Picture:
    """One frame for the /video clients. Each look of it is encoded once, when first sent."""

    def __init__(self, result: Result, text: str) -> None:
        self._result, self.text = result, text
        self._jpegs: dict[frozenset[str], asyncio.Future[bytes]] = {}

    async def jpeg(self, hidden: frozenset[str], encoder: Executor) -> bytes:
        if hidden not in self._jpegs:
            self._jpegs[hidden] = asyncio.get_running_loop().run_in_executor(
                encoder, lambda: to_jpeg(draw(self._result, LAYERS - hidden), JPEG_QUALITY)
            )
        return await asyncio.shield(self._jpegs[hidden])


@dataclass(eq=False)
class Client:
    video: bool
    query: Query
    room: int = MAX_BACKLOG
    backlog: deque[str] = field(default_factory=deque)
    pictures: dict[str, Picture] = field(default_factory=dict)  # each source's newest
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    overrun: asyncio.Event = field(default_factory=asyncio.Event)

    def follows(self, source: str) -> bool:
        return self.query.source in (None, source)

    def owe(self, text: str) -> None:
        """Events are never dropped silently: a client that is too far behind is closed."""
        if len(self.backlog) >= self.room:
            self.overrun.set()
        if not self.overrun.is_set():
            self.backlog.append(text)
            self.wake.set()


class Hub:
    def __init__(
        self, places: Mapping[str, Place], series: str | None = None, past: Iterable[Event] = ()
    ) -> None:
        """With a database, the `series` and the `past` are its own."""
        self.places = places
        self.clients: set[Client] = set()
        self._run = uuid.uuid4().hex
        self._series = series or self._run
        self._standing = Standing()
        self._history: deque[tuple[int, str, str]] = deque(maxlen=HISTORY)
        self.publish(None, past)

    def join(self, client: Client) -> None:
        self.clients.add(client)
        if client.video:
            return
        since, latest, gap = client.query.since, self._standing.seq, False
        if since is not None:
            foreign = since > latest or client.query.series not in (None, self._series)
            gap = foreign or since < latest - len(self._history)
            since = 0 if foreign else since
        missed = [
            text
            for seq, source, text in (() if since is None else self._history)
            if seq > (since or 0) and client.follows(source)
        ]
        client.room += len(missed)
        for text in (to_json(self._hello(client, gap)), *missed):
            client.owe(text)

    def publish(self, frame: FrameMessage | None, events: Iterable[Event]) -> None:
        if frame:
            self._publish_frame(frame)
        for event in events:
            self._standing.note(event)
            text = to_json(event)
            self._history.append((event.seq, event.source, text))
            for client in self.clients:
                if not client.video and client.follows(event.source):
                    client.owe(text)

    def _publish_frame(self, frame: FrameMessage) -> None:
        wanting = [
            c for c in self.clients if (c.video or c.query.frames) and c.follows(frame.source)
        ]
        text = to_json(frame) if wanting else ""
        picture = Picture(frame, text) if isinstance(frame, Result) else None
        for client in wanting:
            if not client.video:
                client.owe(text)
            elif picture:
                client.pictures[frame.source] = picture
                client.wake.set()

    def _hello(self, client: Client, gap: bool) -> Hello:
        standing, sources = self._standing, []
        for name in filter(client.follows, self.places):
            zones = [Zone(**dict(zone)) for zone in self.places[name].zones]
            last = standing.sources.get(name)
            state = (last.state, last.reason) if last else ("offline", None)
            sources.append(SourceState(name, *state, zones, self.places[name].ignore))
        spans = [span for span in standing.spans.values() if client.follows(span.source)]
        return Hello(
            PROTOCOL, self._run, self._series, standing.seq, gap, sources,
            [span for span in spans if isinstance(span, Episode)],
            [span for span in spans if isinstance(span, Cue)],
        )  # fmt: skip
