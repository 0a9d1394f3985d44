"""Listens on a thread of its own, and decides what becomes of each request."""

import asyncio
import logging
import os
import socket
import ssl
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import urlencode
from weakref import WeakSet

from websockets.asyncio.server import ServerConnection, serve
from websockets.http11 import Request, Response

from jointgaze.capture.pushed import Pushed
from jointgaze.capture.sources import Source
from jointgaze.config import Config
from jointgaze.errors import JointgazeError
from jointgaze.outputs.database import Database
from jointgaze.outputs.server.access import Access
from jointgaze.outputs.server.hub import Client, Hub
from jointgaze.outputs.server.ingest import MAX_PICTURE_BYTES, Ingest
from jointgaze.outputs.server.pages import Pages, answer
from jointgaze.outputs.server.query import Query, parameters
from jointgaze.outputs.server.sockets import Sockets
from jointgaze.pipeline.metrics import Metrics
from jointgaze.pipeline.step import Step

SOCKETS = ("/events", "/video", "/ingest")
MAX_CLIENTS = 256
MAX_INCOMING_BYTES = 1024
CLOSE_SECONDS = 0.4  # for clients to take what they are owed when the run ends

_quiet = logging.getLogger(f"{__name__}.connections")
_quiet.setLevel(logging.CRITICAL)  # websockets logs a traceback for every port scan


class Server:
    def __init__(
        self, config: Config, sources: Sequence[Source], metrics: Metrics, database: Database | None
    ) -> None:
        host, _, port = str(config.serve).rpartition(":")
        host = host.strip("[]") or "127.0.0.1"
        self._access = Access.for_bind(host, config.token, config.origins)
        places = {source.name: source.place for source in sources}
        self._hub = Hub(places, database.series, database.recent()) if database else Hub(places)
        self._pages = Pages([*places], metrics, config)
        self._encoder = ThreadPoolExecutor(1, "jointgaze-render")
        self._sockets = Sockets(self._hub, self._encoder)
        self._ingest = Ingest([source for source in sources if isinstance(source, Pushed)])
        self._connections: WeakSet[ServerConnection] = WeakSet()
        tls = _tls(config)
        self._loop = asyncio.new_event_loop()
        try:
            self._loop.run_until_complete(self._listen(host, int(port), tls))
        except OSError as error:
            self._loop.close()
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise JointgazeError(f"cannot serve on {host}:{port}: {cause}") from None
        self._thread = threading.Thread(
            target=self._loop.run_forever, name="jointgaze-server", daemon=True
        )
        self._thread.start()
        bound = next(iter(self._server.sockets)).getsockname()[1]
        shown = socket.gethostname() if host in ("0.0.0.0", "::") else host
        self.url = f"http{'s' if tls else ''}://{f'[{shown}]' if ':' in shown else shown}:{bound}/"
        if self._access.token and not config.token:  # the user's own token stays out of the log
            self.url += f"?{urlencode({'token': self._access.token})}"

    def write(self, step: Step) -> None:
        """Never waits for a client."""
        self._loop.call_soon_threadsafe(self._hub.publish, step.frame, step.events)

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._shut_down(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._encoder.shutdown(cancel_futures=True)
        self._loop.close()

    async def _listen(self, host: str, port: int, tls: ssl.SSLContext | None) -> None:
        self._server = await serve(
            self._talk, host, port, ssl=tls,
            process_request=self._route, compression=None, max_size=MAX_INCOMING_BYTES,
            max_queue=2, server_header=None, logger=_quiet,
        )  # fmt: skip

    async def _shut_down(self) -> None:
        self._server.close(close_connections=False)
        self._sockets.finish()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._server.wait_closed(), CLOSE_SECONDS)
        for connection in self._connections:  # a polite close would wait for its buffer to drain
            connection.transport.abort()
        stalled = asyncio.all_tasks() - {asyncio.current_task()}
        for task in stalled:
            task.cancel()
        await asyncio.gather(*stalled, return_exceptions=True)

    async def _route(self, connection: ServerConnection, request: Request) -> Response | None:
        """Answer over HTTP, or return None to let a WebSocket open."""
        self._connections.add(connection)
        path = request.path.partition("?")[0]

        def header(name: str) -> str:
            return ",".join(request.headers.get_all(name))

        if path == "/healthz":
            return answer(HTTPStatus.OK, "ok\n")
        token = parameters(request.path).get("token")
        token = token or header("Authorization").removeprefix("Bearer ")
        if refusal := self._access.refusal(header("Host"), header("Origin") or None, token):
            return answer(*refusal)
        try:
            query = Query.of(request.path)
        except JointgazeError as error:
            return answer(HTTPStatus.BAD_REQUEST, str(error))
        if path not in SOCKETS:
            return await asyncio.to_thread(self._pages.get, path, query)
        if query.source not in (None, *self._hub.places):
            return answer(HTTPStatus.NOT_FOUND, "no such source")
        if path == "/ingest" and not self._ingest.source(query.source):
            return answer(HTTPStatus.NOT_FOUND, "name a source whose url is ingest://")
        if len(self._server.connections) >= MAX_CLIENTS:
            return answer(HTTPStatus.SERVICE_UNAVAILABLE, f"the limit is {MAX_CLIENTS} clients")
        if path == "/ingest":
            connection.protocol.max_message_size = MAX_PICTURE_BYTES
        return None

    async def _talk(self, connection: ServerConnection) -> None:
        assert connection.request is not None
        target = connection.request.path
        path, query = target.partition("?")[0], Query.of(target)
        if path == "/ingest":
            await self._ingest.talk(connection, query.source)
        else:
            await self._sockets.talk(connection, Client(path == "/video", query))


def _tls(config: Config) -> ssl.SSLContext | None:
    if config.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(config.tls_cert, config.tls_key, password="")
    except OSError as error:
        is_content = isinstance(error, ssl.SSLError)
        cause = "they are not a PEM certificate and its unencrypted key" if is_content else None
        raise JointgazeError(
            f"cannot use tls_cert and tls_key: {cause or error.strerror}"
        ) from None
    return context
