"""Serves /events, /video, the viewer, health and metrics from a thread of its own."""

import asyncio
import json
import logging
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from importlib.resources import files
from urllib.parse import parse_qsl, urlencode
from weakref import WeakSet

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from jointgaze.errors import JointgazeError
from jointgaze.messages import Event, Result
from jointgaze.outputs.access import Access
from jointgaze.outputs.hub import Client, Hub

HEARTBEAT_SECONDS = 5.0
MAX_CLIENTS = 256
MAX_INCOMING_BYTES = 1024
CLOSE_SECONDS = 0.4  # for clients to take what they are owed when the run ends
PAGE_POLICY = (
    "default-src 'none'; img-src blob: data:; connect-src 'self'; "
    "script-src 'unsafe-inline'; style-src 'unsafe-inline'; frame-ancestors 'none'"
)

_quiet = logging.getLogger(f"{__name__}.connections")
_quiet.setLevel(logging.CRITICAL)  # websockets logs a traceback for every port scan


class Server:
    def __init__(
        self, bind: str, token: str | None, sources: Sequence[str], registry: CollectorRegistry
    ) -> None:
        host, _, port = bind.rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        self._access = Access.for_bind(host, token)
        self._registry = registry
        self._closing = False
        self._connections: WeakSet[ServerConnection] = WeakSet()
        self.hub = Hub(sources)
        self._loop = asyncio.new_event_loop()
        try:
            self._loop.run_until_complete(self._listen(host, int(port)))
        except OSError as error:
            self._loop.close()
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise JointgazeError(f"cannot serve on {host}:{port}: {cause}") from None
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="jointgaze-server", daemon=True
        )
        self._thread.start()
        bound = next(iter(self._server.sockets)).getsockname()[1]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{bound}/"
        if self._access.token and not token:  # the user's own token stays out of the log
            self.url += f"?{urlencode({'token': self._access.token})}"

    def publish(self, result: Result | None, jpeg: bytes | None, events: Sequence[Event]) -> None:
        """Never waits for a client."""
        self._loop.call_soon_threadsafe(self.hub.publish, result, jpeg, events)

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self, host: str, port: int) -> None:
        self._server = await serve(
            self._talk, host, port,
            process_request=self._route, compression=None, max_size=MAX_INCOMING_BYTES,
            server_header=None, logger=_quiet,
        )  # fmt: skip

    async def _shut_down(self) -> None:
        self._closing = True
        self._server.close(close_connections=False)
        for client in self.hub.clients:
            client.wake.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._server.wait_closed(), CLOSE_SECONDS)
        for connection in self._connections:  # a polite close would wait for its buffer to drain
            connection.transport.abort()
        stalled = asyncio.all_tasks() - {asyncio.current_task()}
        for task in stalled:
            task.cancel()
        await asyncio.gather(*stalled, return_exceptions=True)

    def _route(self, connection: ServerConnection, request: Request) -> Response | None:
        """Answer over HTTP, or return None to let a WebSocket open."""
        self._connections.add(connection)
        path, query = _parse(request)

        def answer(
            status: HTTPStatus, text: str, kind: str = "text/plain; charset=utf-8"
        ) -> Response:
            response = connection.respond(status, text)
            del response.headers["Content-Type"]
            response.headers.update(
                {
                    "Content-Type": kind,
                    "Content-Security-Policy": PAGE_POLICY,
                    "Cache-Control": "no-store",
                }
            )
            return response

        def header(name: str) -> str:
            return ",".join(request.headers.get_all(name))

        if path == "/healthz":
            return answer(HTTPStatus.OK, "ok\n")
        token = query.get("token") or header("Authorization").removeprefix("Bearer ")
        if refusal := self._access.refusal(header("Host"), header("Origin") or None, token):
            return answer(*refusal)
        if path == "/":
            page = files("jointgaze").joinpath("viewer/index.html").read_text("utf-8")
            return answer(HTTPStatus.OK, page, "text/html; charset=utf-8")
        if path == "/metrics":
            return answer(
                HTTPStatus.OK, generate_latest(self._registry).decode(), CONTENT_TYPE_PLAIN_0_0_4
            )
        if path not in ("/events", "/video"):
            return answer(HTTPStatus.NOT_FOUND, "no such path")
        if "source" in query and query["source"] not in self.hub.sources:
            return answer(HTTPStatus.NOT_FOUND, "no such source")
        if len(self.hub.clients) >= MAX_CLIENTS:
            return answer(HTTPStatus.SERVICE_UNAVAILABLE, f"the limit is {MAX_CLIENTS} clients")
        return None

    async def _talk(self, connection: ServerConnection) -> None:
        assert connection.request is not None
        path, query = _parse(connection.request)
        client = Client(path == "/video", query.get("frames") in ("1", "true"), query.get("source"))
        self.hub.join(client)
        jobs = self._send(connection, client), _discard_input(connection), client.overrun.wait()
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.hub.leave(client)
            for task in tasks:
                task.cancel()
        if client.overrun.is_set():
            await connection.close(CloseCode.TRY_AGAIN_LATER, "too far behind")
        else:
            await connection.close(CloseCode.NORMAL_CLOSURE, "finished")

    async def _send(self, connection: ServerConnection, client: Client) -> None:
        with suppress(ConnectionClosed):
            while client.backlog or client.pictures or not self._closing:
                if client.backlog:
                    await connection.send(client.backlog.popleft())
                elif client.pictures:
                    for part in client.pictures.pop(next(iter(client.pictures))):
                        await connection.send(part)
                else:
                    client.wake.clear()
                    try:
                        await asyncio.wait_for(client.wake.wait(), HEARTBEAT_SECONDS)
                    except TimeoutError:
                        if not client.video:
                            client.owe(json.dumps({"type": "heartbeat", "sent_at": time.time()}))


async def _discard_input(connection: ServerConnection) -> None:
    """Returns when the client goes. Unread input would stall its pongs."""
    with suppress(ConnectionClosed):
        async for _ in connection:
            pass


def _parse(request: Request) -> tuple[str, dict[str, str]]:
    path, _, query = request.path.partition("?")
    return path, dict(parse_qsl(query))
