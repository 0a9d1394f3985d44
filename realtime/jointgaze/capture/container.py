"""Opens a video, and reads its packets on a clock that never jumps."""

import bisect
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import av
import av.container
from av.codec.hwaccel import HWAccel

from jointgaze.capture.frame import check_size
from jointgaze.errors import JointgazeError

TEXT_CODECS = {"ansi", "bintext", "xbin", "idf"}  # FFmpeg would play a .txt file as a film
UNTIMED_FORMATS = {"mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc"}  # FFmpeg invents their times
JUMP_SECONDS = 10.0  # in a transport stream, a longer step is a change of clock
JITTER_SECONDS = 1.0  # elsewhere, a shorter step back is reordering
LEAP_BYTES = 4096
AVI_HEADER_BYTES = 8
SUSPECT_PACKETS = 3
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


class Container:
    def __init__(self, address: Address) -> None:
        self.address, self.label = address, address.label
        try:
            self.file = av.open(
                address.url,
                format=address.format,
                container_options=address.options,
                timeout=address.timeout_seconds,
                metadata_errors="replace",
                hwaccel=HWAccel("cuda", allow_software_fallback=True) if address.hardware else None,
            )
        except av.InvalidDataError:
            if address.url.startswith("rtsp"):  # which is also how it reports silence
                raise JointgazeError(f"cannot open {self.label}: no proper answer") from None
            raise JointgazeError(f"{self.label} is not a video, or is damaged") from None
        except av.FFmpegError as error:  # its own text quotes the URL
            raise JointgazeError(f"cannot open {self.label}: {_cause(error)}") from None
        try:
            self.stream = self._choose_stream()
        except JointgazeError:
            self.close()
            raise
        self.step_seconds = 1 / float(self.stream.guessed_rate or ASSUMED_RATE)
        self.tick_seconds = float(self.stream.time_base or 1 / av.time_base)
        self.shift = 0  # ticks that `packets` adds at present, to undo the jumps so far
        self.resumptions: set[int] = set()  # the times of packets that follow unreadable ones

    @property
    def duration_seconds(self) -> float | None:
        duration = self.file.duration
        return duration / av.time_base if duration and duration > 0 else None

    @property
    def frame_count(self) -> int | None:
        """As the file states it, or estimated."""
        if self.duration_seconds is None:
            return self.stream.frames or None
        return round(self.duration_seconds / self.step_seconds) or 1

    @property
    def can_jump(self) -> bool:
        """Whether its clock may be reset midway, which also makes its duration a guess."""
        return av.format.Flags.ts_discont in av.format.Flags(self.file.format.flags)

    @property
    def timed(self) -> bool:
        return self.file.format.name not in UNTIMED_FORMATS

    @property
    def bursty(self) -> bool:
        """Whether frames can come sooner than they are due."""
        return self.file.format.name == "hls" or bool(self.duration_seconds)

    def packets(self, *others: av.stream.Stream) -> Iterator[av.Packet]:
        """The video's packets, each with at least one mended timestamp, among those of `others`."""
        least, most = (0, JUMP_SECONDS) if self.can_jump else (-JITTER_SECONDS, math.inf)
        step, last = round(self.step_seconds / self.tick_seconds), None
        latest, suspect = 0, 0
        for packet in self._demux(others):
            if packet.stream is self.stream:
                if packet.dts is None and packet.pts is None:
                    packet.dts = 0 if last is None else last + step - self.shift
                if packet.dts is not None:
                    gap = 0 if last is None else packet.dts + self.shift - last
                    if not least <= gap * self.tick_seconds <= most:
                        self.shift += step - gap
                    packet.dts = last = packet.dts + self.shift
                if packet.pts is not None:
                    packet.pts += self.shift
                # A decoder may not notice that packets are missing, but their time is too.
                suspect = SUSPECT_PACKETS if packet.is_corrupt else suspect - 1
                now = (last if self.can_jump else None) or ticks_of(packet)
                if suspect > 0 and now - latest > 2 * step:
                    self.resumptions.add(ticks_of(packet))
                    suspect = 0
                latest = max(latest, now)
            yield packet

    def _demux(self, others: Sequence[av.stream.Stream]) -> Iterator[av.Packet]:
        """Matroska and AVI pass over damage in silence, so here it is made to show."""
        is_matroska, is_avi = "matroska" in self.file.format.name, self.file.format.name == "avi"
        patience, asked = self.address.timeout_seconds or math.inf, time.monotonic()
        reached, leapt, lost = math.inf, False, 0
        try:
            for packet in self.file.demux(*(() if is_matroska else (self.stream, *others))):
                if time.monotonic() - asked >= patience:  # it gave up, and let go of an old packet
                    raise JointgazeError(f"cannot read {self.label}: no answer in time")
                if is_matroska and packet.pos is not None:  # bytes that no stream's packet holds
                    leapt |= packet.pos - reached > LEAP_BYTES
                    reached = packet.pos + packet.size
                if is_avi and packet.size and packet.stream is self.stream:
                    before, lost = lost, _mend_by_index(packet)  # AVI counts time in packets
                    leapt |= lost > before
                if packet.stream is self.stream and leapt:
                    packet.is_corrupt, leapt = True, False
                # An empty packet is the end, at which the reader drains its own decoder.
                if packet.size and (packet.stream is self.stream or packet.stream in others):
                    yield packet
                asked = time.monotonic()
        except av.FFmpegError as error:
            raise JointgazeError(f"cannot read {self.label}: {_cause(error)}") from None

    def close(self) -> None:
        self.file.close()

    def _choose_stream(self) -> av.VideoStream:
        streams = [
            stream
            for stream in self.file.streams.video
            if av.stream.Disposition.attached_pic not in stream.disposition
            and stream.codec_context is not None
            and stream.codec_context.name not in TEXT_CODECS
        ]
        if not streams:
            raise JointgazeError(f"{self.label} holds no video")
        stream = max(streams, key=lambda s: s.width * s.height)
        check_size(self.label, stream.width, stream.height)
        return stream


def ticks_of(packet: av.Packet) -> int:
    return packet.dts or 0 if packet.pts is None else packet.pts


def _mend_by_index(packet: av.Packet) -> int:
    """Give an AVI packet the time that the file's index has for it; return the difference."""
    entries, chunk = packet.stream.index_entries, (packet.pos or 0) - AVI_HEADER_BYTES
    number = bisect.bisect_left(entries, chunk, key=lambda entry: entry.pos)
    indexed = number < len(entries) and entries[number].pos == chunk
    if not indexed or packet.dts is None:
        return 0
    late = entries[number].timestamp - packet.dts
    packet.dts += late
    if packet.pts is not None:
        packet.pts += late
    return late


def _cause(error: av.FFmpegError) -> str:
    return "no answer in time" if isinstance(error, av.ExitError) else str(error.strerror)
