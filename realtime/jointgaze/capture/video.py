"""Decodes one video as a player would show it."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import av
import av.container
import numpy as np
from av.codec.hwaccel import HWAccel
from av.video.reformatter import VideoReformatter

from jointgaze.capture.frame import Frame, check_size
from jointgaze.errors import JointgazeError
from jointgaze_engines.pictures import Image

log = logging.getLogger(__name__)

TEXT_CODECS = {"ansi", "bintext", "xbin", "idf"}  # FFmpeg would play a .txt file as a film
TIMESTAMP_JUMP_SECONDS = 10.0  # in a transport stream, a longer step is a change of clock
CUT_SHORT_SECONDS = 1.0
ASSUMED_RATE = 25


@dataclass(frozen=True)
class Address:
    """How to open a video. Only `label` may be shown, since `url` can hold a password."""

    url: str = field(repr=False)
    label: str
    format: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    timeout_seconds: float | None = None
    hardware: bool = False  # NVDEC, for the codecs that the card knows


class Video:
    def __init__(self, address: Address) -> None:
        self.label = address.label
        try:
            self._container = av.open(
                address.url,
                format=address.format,
                container_options=address.options,
                timeout=address.timeout_seconds,
                metadata_errors="replace",
                hwaccel=HWAccel("cuda", allow_software_fallback=True) if address.hardware else None,
            )
        except av.InvalidDataError:
            raise JointgazeError(f"{self.label} is not a video, or is damaged") from None
        except av.FFmpegError as error:  # its own text quotes the URL
            raise JointgazeError(f"cannot open {self.label}: {_cause(error)}") from None
        try:
            self._stream = self._choose_stream()
        except JointgazeError:
            self.close()
            raise
        self._stream.thread_type = "AUTO" if self.duration_seconds else "SLICE"  # AUTO adds delay
        self._reformatter = VideoReformatter()
        self._pixel_aspect = float(self._stream.sample_aspect_ratio or 1)
        self.step_seconds = 1 / float(self._stream.guessed_rate or ASSUMED_RATE)

    @property
    def duration_seconds(self) -> float | None:
        duration = self._container.duration
        return duration / av.time_base if duration and duration > 0 else None

    @property
    def frame_count(self) -> int | None:
        """As the file states it, or estimated."""
        return (
            self._stream.frames or round((self.duration_seconds or 0) / self.step_seconds) or None
        )

    def frames(self, source: str) -> Iterator[Frame]:
        """Every frame, with times that start at zero and always rise."""
        clock_can_jump = av.format.Flags.ts_discont in av.format.Flags(self._container.format.flags)
        time, previous = -self.step_seconds, None
        for index, picture in enumerate(self._decode()):
            stamp = picture.time
            step = stamp - previous if stamp is not None and previous is not None else 0.0
            if step <= 0 or (clock_can_jump and step > TIMESTAMP_JUMP_SECONDS):
                step = self.step_seconds
            time, previous = time + step, stamp
            yield Frame(source, index, round(time, 6), partial(self._upright, picture))

    def close(self) -> None:
        self._container.close()

    def _choose_stream(self) -> av.VideoStream:
        streams = [
            stream
            for stream in self._container.streams.video
            if av.stream.Disposition.attached_pic not in stream.disposition
            and stream.codec_context is not None
            and stream.codec_context.name not in TEXT_CODECS
        ]
        if not streams:
            raise JointgazeError(f"{self.label} holds no video")
        stream = max(streams, key=lambda s: s.width * s.height)
        check_size(self.label, stream.width, stream.height)
        return stream

    def _decode(self) -> Iterator[av.VideoFrame]:
        stream, damaged, reached = self._stream, False, 0
        try:
            for packet in self._container.demux(stream):
                reached = max(reached, (packet.pts or 0) + (packet.duration or 0))
                try:
                    yield from stream.decode(packet)
                    damaged = False
                except av.InvalidDataError:
                    if not damaged:
                        log.warning("%s: skipping damaged frames", self.label)
                    damaged = True
        except av.FFmpegError as error:
            raise JointgazeError(f"cannot read {self.label}: {_cause(error)}") from None
        # Only a file that counts its frames states a duration that can be trusted.
        if stream.frames and stream.duration and stream.time_base:
            missing = float(
                ((stream.start_time or 0) + stream.duration - reached) * stream.time_base
            )
            if missing > CUT_SHORT_SECONDS:
                raise JointgazeError(
                    f"{self.label} is cut short: its last {missing:.0f} s are missing"
                )

    def _upright(self, picture: av.VideoFrame) -> Image:
        width = round(picture.width * self._pixel_aspect)
        bgr = self._reformatter.reformat(picture, width, picture.height, "bgr24", threads=1)
        turned = np.rot90(bgr.to_ndarray(), round(picture.rotation / 90))
        return np.ascontiguousarray(turned, np.uint8)


def _cause(error: av.FFmpegError) -> str:
    return "no answer in time" if isinstance(error, av.ExitError) else str(error.strerror)
