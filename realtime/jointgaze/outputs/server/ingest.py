"""Takes the frames that a remote client pushes to /ingest."""

import asyncio
import io
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, NamedTuple

import cv2
import numpy as np
import pydantic_core
from PIL import Image as Pillow
from pydantic import Field
from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from jointgaze.capture.frame import Frame
from jointgaze.capture.pushed import Pushed
from jointgaze.capture.space import Space
from jointgaze.config import Model
from jointgaze.errors import JointgazeError
from jointgaze.outputs.server.sockets import discard_input

MAX_PICTURE_BYTES = 8 * 2**20
MAX_HEADER_BYTES = 1024
MAX_REASON_BYTES = 120
MAX_MEGAPIXELS = 16
EXPECTED = f"expected a whole {{}} of {MAX_MEGAPIXELS} megapixels at most"


class Header(Model):
    """What a text message may say of the next JPEG."""

    captured_at: Annotated[float, Field(gt=0, lt=2**32)] | None = None
    intrinsics: list[float] | None = None


class _Parcel(NamedTuple):
    """One frame, as it was sent."""

    jpeg: bytes
    png: bytes | None
    intrinsics: list[float] | None
    captured_at: float
    skipped: int = 0  # frames that it has overtaken


class Ingest:
    def __init__(self, sources: Sequence[Pushed]) -> None:
        self._sources = sources
        self._pushers: dict[Pushed, ServerConnection] = {}

    def source(self, name: str | None) -> Pushed | None:
        """The name can be left out where there is only one."""
        named = [source for source in self._sources if name in (None, source.name)]
        return named[0] if len(named) == 1 else None

    async def talk(self, connection: ServerConnection, name: str | None) -> None:
        """The newest client wins, since the one before may be this one's own dead connection."""
        source = self.source(name)
        assert source is not None
        if earlier := self._pushers.get(source):
            earlier.transport.abort()
            source.disconnect("another client took over")
        self._pushers[source], fault = connection, None
        try:
            with suppress(ConnectionClosed):
                await self._receive(connection, source)
        except (JointgazeError, ValueError) as error:
            fault = str(error).encode("ascii", "replace")[:MAX_REASON_BYTES].decode()
        finally:
            if self._pushers.get(source) is connection:
                del self._pushers[source]
                source.disconnect(fault or "its client left")
        if fault:
            await asyncio.gather(
                connection.close(CloseCode.INVALID_DATA, fault), discard_input(connection)
            )

    async def _receive(self, connection: ServerConnection, source: Pushed) -> None:
        """Only the newest frame is decoded, or older ones would wait in the network's buffers."""
        unread = deque[_Parcel](maxlen=1)
        arrived = asyncio.Event()

        async def read() -> None:
            async for parcel in _parcels(connection):
                skipped = unread.pop().skipped + 1 if unread else 0
                unread.append(parcel._replace(skipped=skipped))
                arrived.set()

        reading = asyncio.create_task(read())
        reading.add_done_callback(lambda _: arrived.set())
        try:
            while unread or not reading.done():
                if not unread:
                    arrived.clear()
                    await arrived.wait()
                    continue
                parcel = unread.pop()
                frame = await asyncio.to_thread(_frame, source.name, parcel)
                if self._pushers.get(source) is not connection:
                    return
                source.push(frame, parcel.skipped)
            reading.result()
        finally:
            reading.cancel()
            await asyncio.gather(reading, return_exceptions=True)


async def _parcels(connection: ServerConnection) -> AsyncIterator[_Parcel]:
    header, png = Header(), None
    async for message in connection:
        if isinstance(message, str):
            header = _header(message)
        elif message.startswith(b"\x89PNG"):
            png = _checked(message, "PNG")
        else:
            captured_at = header.captured_at or time.time()
            yield _Parcel(_checked(message, "JPEG"), png, header.intrinsics, captured_at)
            header, png = Header(intrinsics=header.intrinsics), None


def _header(text: str) -> Header:
    if len(text) > MAX_HEADER_BYTES or not text.lstrip().startswith("{"):
        raise ValueError(
            f"a text message should be a JSON object of {MAX_HEADER_BYTES} bytes at most"
        )
    return Header.parse(pydantic_core.from_json(text))


def _frame(name: str, parcel: _Parcel) -> Frame:
    image = _decode(parcel.jpeg, "JPEG", cv2.IMREAD_COLOR)
    depth = _decode(parcel.png, "PNG", cv2.IMREAD_UNCHANGED) if parcel.png else None
    space = Space.of((image.shape[1], image.shape[0]), depth, parcel.intrinsics)
    return Frame(name, 0, 0.0, partial(np.asarray, image), parcel.captured_at, space=space)


def _checked(data: bytes, kind: str) -> bytes:
    """By its header alone."""
    with (
        suppress(OSError, Pillow.DecompressionBombError),
        Pillow.open(io.BytesIO(data), formats=[kind]) as head,
    ):
        if head.width * head.height <= MAX_MEGAPIXELS * 10**6:
            return data
    raise ValueError(EXPECTED.format(kind))


def _decode(data: bytes, kind: str, mode: int) -> np.ndarray:
    image = cv2.imdecode(np.frombuffer(data, np.uint8), mode)
    if image is None:
        raise ValueError(EXPECTED.format(kind))
    return image
