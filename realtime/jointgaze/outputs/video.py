"""Writes annotated frames to an MP4."""

import threading
from fractions import Fraction
from pathlib import Path

import av
import av.container
from av.codec.codec import UnknownCodecError
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from jointgaze.errors import JointgazeError
from jointgaze_engines.pictures import Image

TIME_BASE = Fraction(1, 90_000)
# Written in fragments, so that it plays even after a kill, and made ordinary when closed.
CONTAINER_OPTIONS = {"movflags": "frag_keyframe+hybrid_fragmented"}
ENCODERS = {
    "h264_nvenc": {"preset": "p2", "rc": "vbr", "cq": "25", "bf": "0", "g": "60"},
    "libx264": {"preset": "ultrafast", "crf": "26", "bf": "0", "g": "60"},
}


class VideoWriter:
    """H.264 with the source's own timestamps. The file is created with its first frame."""

    def __init__(self, path: Path, step_seconds: float, hardware: bool = False) -> None:
        self._path, self._hardware = path, hardware
        self._step = Fraction(step_seconds).limit_denominator(60_000)
        self._stream: av.VideoStream | None = None
        self._reformatter = VideoReformatter()
        self._lock = threading.Lock()  # a stop can close the file while its stage still writes
        self._closed = False
        self._pts = -1

    def write(self, image: Image, time: float) -> None:
        with self._lock:
            if self._closed:
                return
            try:
                stream = self._stream = self._stream or self._open(image)
                frame = self._reformatter.reformat(
                    av.VideoFrame.from_numpy_buffer(image, "bgr24"),
                    stream.width, stream.height, "yuv420p",
                    dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG,
                )  # fmt: skip
                frame.pts = self._pts = max(round(time / TIME_BASE), self._pts + 1)
                frame.time_base = TIME_BASE
                self._mux(stream, frame)
            except av.FFmpegError as error:
                raise self._failure(error) from None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._stream is None:
                return
            try:
                with self._container:
                    self._mux(self._stream, None)
            except av.FFmpegError as error:
                raise self._failure(error) from None

    def _open(self, image: Image) -> av.VideoStream:
        self._container = av.open(
            f"file:{self._path}", "w", "mp4", container_options=CONTAINER_OPTIONS
        )
        height, width = (side + side % 2 for side in image.shape[:2])  # for 4:2:0
        encoder = "h264_nvenc" if self._hardware and _nvenc_takes(width, height) else "libx264"
        stream = self._container.add_stream(encoder, 1 / self._step, ENCODERS[encoder])
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
        codec = stream.codec_context
        codec.time_base = TIME_BASE
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        return stream

    def _mux(self, stream: av.VideoStream, frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(frame):
            packet.duration = round(self._step / TIME_BASE)  # or players cut the last frame
            self._container.mux(packet)

    def _failure(self, error: av.FFmpegError) -> JointgazeError:
        return JointgazeError(f"cannot write {self._path}: {error.strerror}")


def _nvenc_takes(width: int, height: int) -> bool:
    """Data-centre cards have no encoder, and the others limit sizes and sessions."""
    try:
        codec = av.CodecContext.create("h264_nvenc", "w")
        assert isinstance(codec, av.VideoCodecContext)
        codec.width, codec.height, codec.pix_fmt, codec.time_base = (
            width,
            height,
            "yuv420p",
            TIME_BASE,
        )
        codec.open()
    except (av.FFmpegError, UnknownCodecError):
        return False
    return True
