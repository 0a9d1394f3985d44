"""Sends one /events or /video client what it is owed."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable
from concurrent.futures import Executor
from contextlib import suppress

from websockets.asyncio.server import ServerConnection
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode

from jointgaze.messages import Heartbeat, to_json
from jointgaze.outputs.server.hub import Client, Hub

HEARTBEAT_SECONDS = 5.0
PICTURES_IN_FLIGHT = 3  # more would wait in the network's buffers, and grow stale there


class Sockets:
    def __init__(self, hub: Hub, encoder: Executor) -> None:
        self._hub, self._encoder = hub, encoder
        self._closing = False

    def finish(self) -> None:
        """Close each client once it has what it is owed."""
        self._closing = True
        for client in self._hub.clients:
            client.wake.set()

    async def talk(self, connection: ServerConnection, client: Client) -> None:
        self._hub.join(client)
        jobs = self._send(connection, client), discard_input(connection), client.overrun.wait()
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._hub.clients.discard(client)
            for task in tasks:
                task.cancel()
        if client.overrun.is_set():
            await connection.close(CloseCode.TRY_AGAIN_LATER, "too far behind")
        else:
            await connection.close(CloseCode.NORMAL_CLOSURE, "finished")

    async def _send(self, connection: ServerConnection, client: Client) -> None:
        receipts: deque[Awaitable[float]] = deque()
        with suppress(ConnectionClosed):
            while client.backlog or client.pictures or not self._closing:
                if client.backlog:
                    await connection.send(client.backlog.popleft())
                elif len(receipts) >= PICTURES_IN_FLIGHT:
                    await receipts.popleft()
                elif client.pictures:
                    picture = client.pictures.pop(next(iter(client.pictures)))
                    jpeg = await picture.jpeg(client.query.hide, self._encoder)
                    await connection.send(picture.text)
                    await connection.send(jpeg)
                    receipts.append(await connection.ping())
                else:
                    await _idle(client)


async def _idle(client: Client) -> None:
    client.wake.clear()
    try:
        async with asyncio.timeout(HEARTBEAT_SECONDS):
            await client.wake.wait()
    except TimeoutError:
        if not client.video:
            client.owe(to_json(Heartbeat(time.time())))


async def discard_input(connection: ServerConnection) -> None:
    """Returns when the client goes. Unread input would stall its pongs."""
    with suppress(ConnectionClosed):
        async for _ in connection:
            pass
