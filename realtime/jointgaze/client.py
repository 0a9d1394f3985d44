"""Reads a server's /events as typed messages. It imports neither PyTorch nor OpenCV.

After a break it reconnects, and goes on from the last event that it gave. Each connection begins
with a `Hello`, whose `gap` says whether any were lost.
"""

import asyncio
import json
import re
import time
from collections.abc import AsyncGenerator, Generator
from ssl import SSLCertVerificationError, SSLContext
from typing import Any, get_args
from urllib.parse import parse_qsl, urlencode, urlsplit

from websockets.asyncio import client as asynchronous
from websockets.exceptions import InvalidStatus, InvalidURI, WebSocketException
from websockets.sync import client as synchronous

from jointgaze.errors import JointgazeError
from jointgaze.messages import Event, Hello, Message
from jointgaze.schema import from_json

SILENCE_SECONDS = 15.0  # three heartbeats
RETRY_SECONDS = (0.1, 5.0)  # the first wait, and the longest
_KNOWN = {kind.type for kind in get_args(Message)}
_BREAKS = (OSError, EOFError, WebSocketException)


class Client:
    """Iterate over it, with `for` or `async for`. `since` and `series` say where it has got to."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8470/",
        *,
        token: str | None = None,
        source: str | None = None,
        frames: bool = False,
        since: int | None = None,
        series: str | None = None,
        ssl: SSLContext | None = None,
    ) -> None:
        """`url` is the viewer's address, as the log gives it."""
        self._url, self._source, self._frames = urlsplit(re.sub("^http", "ws", url)), source, frames
        self.since, self.series, self._wait = since, series, RETRY_SECONDS[0]
        token = token or dict(parse_qsl(self._url.query)).get("token")
        self._options: dict[str, Any] = {
            "additional_headers": {"Authorization": f"Bearer {token}"} if token else {},
            "close_timeout": 1,
            "proxy": None,
        } | ({"ssl": ssl} if ssl else {})

    def __iter__(self) -> Generator[Message, None, None]:
        while True:
            try:
                with synchronous.connect(self._address(), **self._options) as socket:
                    while True:
                        yield from self._read(socket.recv(SILENCE_SECONDS))
            except _BREAKS as error:
                time.sleep(self._pause(error))

    async def __aiter__(self) -> AsyncGenerator[Message, None]:
        while True:
            try:
                async with asynchronous.connect(self._address(), **self._options) as socket:
                    while True:
                        for message in self._read(
                            await asyncio.wait_for(socket.recv(), SILENCE_SECONDS)
                        ):
                            yield message
            except _BREAKS as error:
                await asyncio.sleep(self._pause(error))

    def _address(self) -> str:
        asked = {
            "source": self._source,
            "frames": int(self._frames),
            "since": self.since,
            "series": self.series,
        }
        query = urlencode({name: value for name, value in asked.items() if value is not None})
        path = f"{self._url.path.rstrip('/').removesuffix('/events')}/events"
        return self._url._replace(path=path, query=query).geturl()

    def _read(self, text: str | bytes) -> list[Message]:
        """The message, unless it is of a type that a later release added."""
        if json.loads(text)["type"] not in _KNOWN:
            return []
        message = from_json(text)
        if isinstance(message, Hello):
            if self.since is None:
                self.since = message.seq
            elif self.since > message.seq or self.series not in (None, message.series):
                self.since = 0  # the numbering began again, and all of it follows
            self.series, self._wait = message.series, RETRY_SECONDS[0]
        elif isinstance(message, Event):
            self.since = message.seq
        return [message]

    def _pause(self, error: Exception) -> float:
        """How long to wait before trying again, if that can help."""
        if isinstance(error, InvalidStatus) and error.response.status_code < 500:
            cause = bytes(error.response.body).decode(errors="replace")
            raise JointgazeError(
                f"the server refused ({error.response.status_code}): {cause}"
            ) from None
        if isinstance(error, InvalidURI | SSLCertVerificationError):
            raise JointgazeError(f"cannot connect: {error}") from None
        wait, self._wait = self._wait, min(2 * self._wait, RETRY_SECONDS[1])
        return wait
