"""The paths that answer over plain HTTP."""

import json
from collections.abc import Sequence
from http import HTTPStatus
from importlib.resources import files

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from websockets.datastructures import Headers
from websockets.http11 import Response

from jointgaze.config import Config
from jointgaze.outputs.database import Archive
from jointgaze.outputs.server.query import Query
from jointgaze.pipeline.metrics import Metrics

MAX_EPISODES = 10_000
POLICY = (
    "default-src 'none'; img-src 'self' blob: data:; connect-src 'self'; "
    "script-src 'unsafe-inline'; style-src 'unsafe-inline'; frame-ancestors 'none'"
)


def answer(
    status: HTTPStatus, body: str | bytes, kind: str = "text/plain; charset=utf-8"
) -> Response:
    body = body.encode() if isinstance(body, str) else body
    headers = {
        "Content-Type": kind,
        "Content-Length": str(len(body)),
        "Connection": "close",
        "Cache-Control": "no-store",
        "Content-Security-Policy": POLICY,
        "Cross-Origin-Resource-Policy": "same-origin",  # an <img> elsewhere sends no Origin
        "X-Content-Type-Options": "nosniff",
    }
    return Response(status.value, status.phrase, Headers(headers), body)


class Pages:
    def __init__(self, sources: Sequence[str], metrics: Metrics, config: Config) -> None:
        self._sources, self._metrics = sources, metrics
        self._archive, self._snapshots = (
            config.database and Archive(config.database),
            config.snapshot_days > 0,
        )

    def get(self, path: str, query: Query) -> Response:
        """It may block, so call it off the event loop."""
        if path == "/":
            page = files("jointgaze").joinpath("viewer/index.html").read_bytes()
            return answer(HTTPStatus.OK, page, "text/html; charset=utf-8")
        if path == "/metrics":
            text = generate_latest(self._metrics.registry)
            return answer(HTTPStatus.OK, text, CONTENT_TYPE_PLAIN_0_0_4)
        if path == "/status":
            sources = {name: self._metrics.status(name) for name in self._sources}
            return _json({"sources": sources, "snapshots": self._snapshots})
        if path not in ("/episodes", "/snapshot"):
            return answer(HTTPStatus.NOT_FOUND, "no such path")
        if not self._archive:
            return answer(HTTPStatus.NOT_FOUND, "this run has no database")
        if path == "/episodes":
            found = [
                *self._archive.episodes(query.source, query.after, query.before, MAX_EPISODES + 1)
            ]
            return _json({"episodes": found[:MAX_EPISODES], "more": len(found) > MAX_EPISODES})
        if jpeg := self._archive.snapshot(query.episode):
            return answer(HTTPStatus.OK, jpeg, "image/jpeg")
        return answer(HTTPStatus.NOT_FOUND, "no such snapshot")


def _json(value: object) -> Response:
    return answer(HTTPStatus.OK, json.dumps(value, separators=(",", ":")), "application/json")
