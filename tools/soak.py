"""Run jointgaze on three RTSP cameras that fail in turn, and report how it held up.

usage: python tools/soak.py [MINUTES]

It needs `mediamtx` on the PATH, and the `yolo` extra for the demo's picture.
"""

import itertools
import json
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np
import psutil
import yaml
from websockets.sync.client import connect

import cameras
from jointgaze.commands.demo import facing_pair, with_ball
from jointgaze.outputs.database import Archive

TRANSPORTS = {"hall": "tcp", "shop": "udp", "yard": "tcp"}
PATIENCE_SECONDS = 60


class Watch:
    """A running jointgaze, and everything that a client of it has heard."""

    def __init__(self, process: subprocess.Popen, url: str) -> None:
        self.process, self.events = process, list[dict]()
        self.url = url.replace("http", "ws")
        self.delays, self.event_delays, self.memory = list[float](), list[float](), list[float]()
        self.states, self.open = dict[str, str](), defaultdict[str, set](set)
        self._changed = threading.Condition()
        self.thread = threading.Thread(target=self._listen, args=[self.url])
        self.thread.start()

    def until(self, condition) -> float:
        """The seconds that it took."""
        began = time.monotonic()
        with self._changed:
            if not self._changed.wait_for(condition, PATIENCE_SECONDS):
                raise TimeoutError(f"gave up with {self.states}, after {self.events[-3:]}")
        return time.monotonic() - began

    def offline_count(self, name: str) -> int:
        return sum((e["source"], e.get("state")) == (name, "offline") for e in self.events)

    def _listen(self, url: str) -> None:
        process = psutil.Process(self.process.pid)
        with connect(f"{url}events?frames=1&since=0", proxy=None) as socket:
            for message in map(json.loads, socket):
                with self._changed:
                    self._hear(message)
                    self._changed.notify_all()
                if message["type"] == "frame" and len(self.delays) % 20 == 1:
                    self.memory.append(process.memory_info().rss / 1e6)

    def _hear(self, message: dict) -> None:
        if message.get("captured_at"):
            delays = self.delays if message["type"] == "frame" else self.event_delays
            delays.append(1000 * (time.time() - message["captured_at"]))
        if message["type"] not in ("frame", "hello", "heartbeat"):
            self.events.append(message)
        if message["type"] == "source":
            self.states[message["source"]] = message["state"]
        elif message["type"] == "episode":
            episodes = self.open[message["source"]]
            (episodes.discard if message["phase"] == "end" else episodes.add)(message["id"])


@contextmanager
def watching(config: dict, folder: Path) -> Iterator[Watch]:
    (folder / "config.yaml").write_text(yaml.safe_dump(config | {"serve": 0}))
    command = [sys.executable, "-m", "jointgaze", "run", "--config", folder / "config.yaml"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = next(line for line in process.stderr if line.startswith("viewer")).split()[1]
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield Watch(process, url)
        finally:
            process.kill()


def inject(watch: Watch, camera: cameras.Camera, fault: str, hold: float) -> tuple[float, float]:
    """The seconds until it was reported, and until the camera had an episode again."""
    name = camera.name
    watch.until(lambda: watch.open[name])
    before, episodes = watch.offline_count(name), set(watch.open[name])
    camera.fault = fault
    noticed = watch.until(lambda: watch.offline_count(name) > before)
    assert not episodes & watch.open[name], "an episode outlived its camera"
    time.sleep(hold)
    camera.fault = None
    expected = before + 1 + (fault == "resize")  # which changes back
    return noticed, watch.until(lambda: watch.offline_count(name) >= expected and watch.open[name])


def soak(seconds: float, faults: Sequence[str] = cameras.FAULTS, hold: float = 6.0) -> dict:
    """Each fault is injected once at least, and then they go round until the time is up."""
    pair = facing_pair()
    images = [with_ball(pair, np.pi * step / 10) for step in range(2 * cameras.RATE)]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port = stack.enter_context(cameras.mediamtx())["rtsp"]
        fleet = [stack.enter_context(closing(cameras.Camera(n, port, images))) for n in TRANSPORTS]
        sources = [{"name": c.name, "url": c.url, "transport": TRANSPORTS[c.name]} for c in fleet]
        database = folder / "episodes.db"
        config = {"sources": sources, "database": str(database), "snapshot_days": 1}
        watch = stack.enter_context(watching(config, folder))
        watch.until(lambda: all(watch.open[camera.name] for camera in fleet))

        times, disturbed, began = defaultdict(list), 0, time.monotonic()
        for turn, fault in enumerate(itertools.cycle(faults)):
            if turn >= len(faults) and time.monotonic() - began > seconds:
                break
            camera = fleet[(turn + turn // len(faults)) % len(fleet)]
            if fault == "silent" and TRANSPORTS[camera.name] == "udp":
                camera = fleet[0]  # the relay carries only TCP
            others = [other.name for other in fleet if other is not camera]
            disturbed -= sum(map(watch.offline_count, others))
            times[fault].append(inject(watch, camera, fault, hold))
            disturbed += sum(map(watch.offline_count, others))
        minutes = (time.monotonic() - began) / 60

        for camera, fault in zip(fleet, ("silent", "stall", "refuse"), strict=True):
            camera.fault = fault
        time.sleep(0.5)
        stopping = time.monotonic()
        watch.process.send_signal(signal.SIGTERM)
        status = watch.process.wait(PATIENCE_SECONDS)
        stop_seconds = time.monotonic() - stopping
        watch.thread.join()
        stored = [*Archive(database).episodes(None, None, None)]

    lives = Counter((e["type"], e["id"], e["phase"]) for e in watch.events if "phase" in e)
    starts = [key[:2] for key in lives.elements() if key[2] == "start"]
    ends = [key[:2] for key in lives.elements() if key[2] == "end"]
    return {
        "minutes": round(minutes, 1),
        "frames": len(watch.delays),
        "faults": {fault: len(each) for fault, each in times.items()},
        "most_seconds_to_report": {f: round(max(a for a, _ in t), 1) for f, t in times.items()},
        "most_seconds_to_recover": {f: round(max(b for _, b in t), 1) for f, t in times.items()},
        "other_cameras_disturbed": disturbed,
        "episodes": sum(kind == "episode" for kind, _ in starts),
        "episodes_stored_and_ended": sum(row["reason"] is not None for row in stored),
        "one_end_for_each_start": sorted(starts) == sorted(ends) == sorted(set(ends)),
        "no_gap_in_seq": [e["seq"] for e in watch.events] == [*range(1, len(watch.events) + 1)],
        "delay_ms_p50_p99_by_quarter": [
            np.percentile(part, [50, 99]).round().tolist()
            for part in np.array_split(watch.delays, 4)
        ],
        "median_memory_mb_by_quarter": [
            round(np.median(p)) for p in np.array_split(watch.memory, 4)
        ],
        "seconds_to_stop": round(stop_seconds, 1),
        "exit_status": status,
    }


if __name__ == "__main__":
    if len(sys.argv) > 2:
        sys.exit(__doc__)
    print(json.dumps(soak(60 * float(sys.argv[1] if sys.argv[1:] else 30)), indent=2))
