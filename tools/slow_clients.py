"""Measure what clients that never read cost a client that does.

usage: python tools/slow_clients.py CLIP [SECONDS]
"""

import json
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from websockets.client import ClientProtocol
from websockets.uri import parse_uri

from soak import watching

PATHS = ["events?frames=1"] * 100 + ["video"] * 10


def stall(url: str) -> socket.socket:
    """A client that shakes hands, and then reads nothing."""
    protocol, place = ClientProtocol(parse_uri(url)), urlsplit(url)
    protocol.send_request(protocol.connect())
    connection = socket.create_connection((place.hostname, place.port))
    connection.sendall(b"".join(protocol.data_to_send()))
    return connection


def main(clip: str, seconds: float) -> None:
    config = {"sources": [clip], "realtime": True, "loop": True}
    with tempfile.TemporaryDirectory() as folder, watching(config, Path(folder)) as watch:
        time.sleep(5)
        for name, paths in (("alone", []), ("beside 110 stalled clients", PATHS)):
            frames, samples, end = len(watch.delays), len(watch.memory), time.monotonic() + seconds
            while time.monotonic() < end:
                with ExitStack() as stack:  # new ones, before the server's keepalive closes them
                    for path in paths:
                        stack.enter_context(stall(watch.url + path))
                    time.sleep(min(35, seconds))
            p50, p99 = np.percentile(watch.delays[frames:], [50, 99]).round(1)
            memory = [round(part.max()) for part in np.array_split(watch.memory[samples:], 4)]
            print(json.dumps({"case": name, "p50_ms": p50, "p99_ms": p99, "memory_mb": memory}))
        watch.process.terminate()
        watch.thread.join()


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(sys.argv[1], float(sys.argv[2] if sys.argv[2:] else 140))
