"""Writes annotated frames, and the source's sound, to an MP4."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import av.container
import numpy as np
from av.codec.codec import UnknownCodecError
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from jointgaze.capture import sound
from jointgaze.capture.container import Address
from jointgaze.errors import JointgazeError
from jointgaze_engines.pictures import Image

TIME_BASE = Fraction(1, 90_000)
KEY_FRAMES = 60
CONTAINER_OPTIONS = {
    # Written in fragments, so that it plays even after a kill, and made ordinary when closed.
    "movflags": "frag_keyframe+hybrid_fragmented+delay_moov",
    "flush_packets": "1",
    "max_interleave_delta": "500000",
}
ENCODERS = {
    "h264_nvenc": {"preset": "p2", "rc": "vbr", "cq": "25", "bf": "0", "g": str(KEY_FRAMES)},
    "libx264": {"preset": "ultrafast", "crf": "26", "bf": "0", "g": str(KEY_FRAMES)},
}


class VideoWriter:
    """H.264 with the source's own timing. The file is created with its first frame, at time 0."""

    def __init__(
        self, path: Path, step_seconds: float, hardware: bool = False, heard: Address | None = None
    ) -> None:
        """`heard` is the video whose sound goes with the frames."""
        self._path, self._hardware = path, hardware
        self._heard = heard if heard and sound.has_sound(heard) else None
        self._step = Fraction(step_seconds).limit_denominator(60_000)
        self._stream: av.VideoStream | None = None
        self._track: _Track | None = None
        self._reformatter = VideoReformatter()
        self._lock = threading.Lock()  # a stop can close the file while its stage still writes
        self._closed = False
        self._pts = -1

    def write(self, image: Image, time: float) -> None:
        with self._writing():
            if self._closed:
                return
            stream = self._advance(image.shape[1], image.shape[0], time)
            frame = self._reformatter.reformat(
                av.VideoFrame.from_numpy_buffer(image, "bgr24"),
                stream.width, stream.height, "yuv420p",
                dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG,
            )  # fmt: skip
            frame.pts, frame.time_base = self._pts, TIME_BASE
            self._mux(stream.encode(frame))

    def copy(self, packet: av.Packet, width: int, height: int, time: float) -> None:
        """Take over a frame that a writer like this one encoded, before any `write`."""
        with self._writing():
            packet.stream = self._advance(width, height, time)
            packet.pts = packet.dts = self._pts
            packet.time_base = TIME_BASE
            self._mux([packet])

    def close(self) -> None:
        with self._writing():
            failed, self._closed = self._closed, True
            if self._stream is not None and failed:
                with suppress(av.FFmpegError):
                    self._container.close()
            elif self._stream is not None:
                with self._container:
                    self._mux(self._stream.encode(None))
                    if self._track:
                        self._track.advance(self._pts * TIME_BASE + self._step, last=True)

    def _advance(self, width: int, height: int, time: float) -> av.VideoStream:
        if self._stream is None:
            self._stream, self._origin = self._open(width + width % 2, height + height % 2), time
            self._track = _Track(self._container, self._heard, time) if self._heard else None
        self._pts = max(round((time - self._origin) / TIME_BASE), self._pts + 1)
        if self._track:
            self._track.advance(self._pts * TIME_BASE)
        return self._stream

    def _open(self, width: int, height: int) -> av.VideoStream:
        self._container = av.open(
            f"file:{self._path}", "w", "mp4", container_options=CONTAINER_OPTIONS
        )
        encoder = "h264_nvenc" if self._hardware and nvenc_takes(width, height) else "libx264"
        stream = self._container.add_stream(encoder, 1 / self._step, ENCODERS[encoder])
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
        codec = stream.codec_context
        codec.time_base = TIME_BASE
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        return stream

    def _mux(self, packets: list[av.Packet]) -> None:
        for packet in packets:
            packet.duration = round(self._step / TIME_BASE)  # or players cut the last frame
            self._container.mux(packet)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except av.FFmpegError as error:
                self._closed = True  # FFmpeg crashes if it is given a packet after a failure
                raise JointgazeError(f"cannot write {self._path}: {error.strerror}") from None


class _Track:
    """AAC, which browsers play whatever the source had, written in step with the frames."""

    def __init__(
        self, container: av.container.OutputContainer, heard: Address, start: float
    ) -> None:
        self._container, self._blocks = container, sound.sound(heard, start)
        self._stream = container.add_stream(
            "aac", sound.RATE, {"aac_coder": "fast"}, layout="stereo"
        )
        self._held = np.zeros((2, 0), np.float32)
        self._written = 0

    def advance(self, seconds: Fraction, last: bool = False) -> None:
        while (wanted := round(seconds * sound.RATE) - self._written) > 0:
            if not self._held.size:
                silence = np.zeros((2, min(wanted, sound.RATE)), np.float32)
                self._held = next(self._blocks, silence)
            block, self._held = self._held[:, :wanted], self._held[:, wanted:]
            frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(block), "fltp", "stereo")
            frame.rate, frame.pts, frame.time_base = (
                sound.RATE,
                self._written,
                Fraction(1, sound.RATE),
            )
            self._written += frame.samples
            self._container.mux(self._stream.encode(frame))
        if last:
            self._container.mux(self._stream.encode(None))


def nvenc_takes(width: int, height: int) -> bool:
    """Data-centre cards have no encoder, and the others limit sizes and sessions."""
    try:
        codec = av.CodecContext.create("h264_nvenc", "w")
        assert isinstance(codec, av.VideoCodecContext)
        codec.width, codec.height = width, height
        codec.pix_fmt, codec.time_base = "yuv420p", TIME_BASE
        codec.open()
    except (av.FFmpegError, UnknownCodecError):
        return False
    return True
