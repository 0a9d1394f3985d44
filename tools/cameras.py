"""Network cameras on loopback that fail on demand: mediamtx, and publishers that feed it."""

import itertools
import random
import select
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import yaml

from jointgaze_engines.pictures import Image

HOST = "127.0.0.1"
FAULTS = ("refuse", "silent", "stall", "corrupt", "resize", "restart")
RATE = 10
SIZES = ((960, 540), (640, 360))


def free_port(kind: int = socket.SOCK_STREAM) -> int:
    with socket.socket(type=kind) as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_for_port(port: int) -> None:
    for _ in range(600):
        with suppress(OSError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.05)
    raise TimeoutError(f"nothing listens on port {port}")


@contextmanager
def mediamtx() -> Iterator[dict[str, int]]:
    """Gives its ports for rtsp, hls and srt."""
    ports = {"rtsp": free_port(), "hls": free_port(), "srt": free_port(socket.SOCK_DGRAM)}
    ports["rtp"] = free_port(socket.SOCK_DGRAM) // 2 * 2  # RTCP takes the odd port after it
    ports["rtcp"] = ports["rtp"] + 1
    settings = {f"{name}Address": f"{HOST}:{port}" for name, port in ports.items()} | {
        "logLevel": "error",
        "rtmp": False,
        "webrtc": False,
        "rtspTransports": ["udp", "tcp"],
        "hlsVariant": "mpegts",
        "hlsAlwaysRemux": True,
        "readTimeout": "60s",
        "paths": {"all_others": None},
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mediamtx.yml").write_text(yaml.safe_dump(settings))
        with subprocess.Popen(["mediamtx"], cwd=folder, stdout=subprocess.DEVNULL) as server:
            try:
                wait_for_port(ports["rtsp"])
                yield ports
            finally:
                server.kill()


def encode(images: Sequence[Image], size: tuple[int, int]) -> list[tuple[bytes, bool]]:
    """H.264 with a keyframe, and its own parameters, every second."""
    codec = av.CodecContext.create("libx264", "w")
    codec.width, codec.height, codec.pix_fmt, codec.time_base = *size, "yuv420p", Fraction(1, RATE)
    codec.options = {"preset": "veryfast", "tune": "zerolatency", "g": str(RATE), "crf": "20"}
    frames = (av.VideoFrame.from_ndarray(cv2.resize(image, size), "bgr24") for image in images)
    return [(bytes(p), p.is_keyframe) for frame in frames for p in codec.encode(frame)]


class Camera:
    """Loops pictures through mediamtx. `url` leads there by way of a relay, which can fail too."""

    def __init__(self, name: str, port: int, images: Sequence[Image]) -> None:
        self.name, self._upstream, self._port = name, port, free_port()
        self.url = f"rtsp://{HOST}:{self._port}/{name}"
        self.fault: str | None = None
        self._packets = [encode(images, size) for size in SIZES]
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=job) for job in (self._publish, self._relay)]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _publish(self) -> None:
        while not self._stop.wait(0.1):
            if self.fault != "restart":
                with suppress(av.FFmpegError):
                    self._stream()

    def _stream(self) -> None:
        address = f"rtsp://{HOST}:{self._upstream}/{self.name}"
        with av.open(address, "w", "rtsp", container_options={"rtsp_transport": "tcp"}) as out:
            stream = out.add_mux_stream("h264", RATE, width=SIZES[0][0], height=SIZES[0][1])
            began, packets = time.monotonic(), self._packets[0]
            for step in itertools.count():
                if (
                    self._stop.wait(began + step / RATE - time.monotonic())
                    or self.fault == "restart"
                ):
                    return
                if packets[step % len(packets)][1]:
                    packets = self._packets[self.fault == "resize"]
                data, is_key = packets[step % len(packets)]
                packet = av.Packet(_scrambled(data) if self.fault == "corrupt" else data)
                packet.stream, packet.time_base, packet.is_keyframe = (
                    stream,
                    Fraction(1, RATE),
                    is_key,
                )
                packet.pts = packet.dts = step
                if self.fault != "stall":
                    out.mux(packet)

    def _relay(self) -> None:
        """When it refuses, the port is closed. When silent, it accepts and passes nothing on."""
        while not self._stop.wait(0.05):
            if self.fault == "refuse":
                continue
            peers: dict[socket.socket, socket.socket] = {}
            with socket.create_server((HOST, self._port)) as listener:
                while not self._stop.is_set() and self.fault != "refuse":
                    for ready in select.select([listener, *peers], [], [], 0.05)[0]:
                        if ready is listener:
                            near = listener.accept()[0]
                            far = socket.create_connection((HOST, self._upstream))
                            near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                            peers |= {near: far, far: near}
                        elif ready in peers:
                            self._pass_on(ready, peers)
            for peer in peers:
                peer.close()

    def _pass_on(self, ready: socket.socket, peers: dict[socket.socket, socket.socket]) -> None:
        with suppress(OSError):
            if data := ready.recv(2**16):
                if self.fault != "silent":
                    peers[ready].sendall(data)
                return
        for end in (peers[ready], ready):
            del peers[end]
            end.close()


def _scrambled(data: bytes) -> bytes:
    """Each slice keeps its first bytes, so that it still reaches the decoder."""
    units = data.split(b"\0\0\1")
    return b"\0\0\1".join(
        unit[:8] + bytes(random.choices(range(4, 256), k=len(unit)))
        if unit and unit[0] & 31 in (1, 5)
        else unit
        for unit in units
    )
