"""Starts a server without a pipeline, and talks to one."""

import json
import urllib.error
import urllib.request

import numpy as np
from websockets.sync.client import connect

from jointgaze import Episode, Result
from jointgaze.capture.pushed import Pushed
from jointgaze.config import Config
from jointgaze.outputs.server.listener import Server
from jointgaze.pipeline.metrics import Metrics

START = Episode("start", 1, 1, "a", 0.3, None, 0.0, (0.5, 0.5), (1, 2), None, 0.8, None, "")
BLANK = np.zeros((32, 32), np.float32), np.zeros((4, 4, 3), np.uint8)
RESULT = Result("a", 0, 0.0, None, None, 4, 4, [], [], None, [], *BLANK)


def serving(sources=None, **options):
    sources = sources or [Pushed(name="a"), Pushed(name="b")]
    return Server(Config.parse({"serve": 0} | options), sources, Metrics(), None)


def viewer_url(process):
    return next(line for line in process.stderr if line.startswith("viewer")).split()[1]


def join(url, path, **options):
    return connect(url.replace("http", "ws") + path, proxy=None, close_timeout=0.1, **options)


def receive(client):
    return json.loads(client.recv(30))


def get(url, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers)) as response:
            return response.status, response.read().decode("latin-1")
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
