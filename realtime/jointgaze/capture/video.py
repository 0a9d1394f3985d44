"""Decodes one video as a player would show it."""

import heapq
import itertools
import math
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from jointgaze.capture.container import Address, Container, ticks_of
from jointgaze.capture.frame import SLACK, Frame, check_size
from jointgaze.errors import JointgazeError
from jointgaze_engines.pictures import Image

THREAD_PIXELS = 2_500_000  # of a live frame, that one thread can keep up with
CUT_SHORT_SECONDS = 1.0
SMEAR_SECONDS = 10.0  # damage is taken to last until a keyframe, but no longer than this
PATIENCE_SECONDS = 15.0  # for a stream that sends nothing decodable


class _Picture(NamedTuple):
    frame: av.VideoFrame
    ticks: int
    passed: int  # frames since the last picture, this one included
    after_damage: bool


class Video(Container):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self.stream.thread_type = "AUTO"  # with SLICE, FFmpeg does not notice damage
        if not self.duration_seconds:  # each further thread holds a frame back
            self.stream.thread_count = 1 + self.stream.width * self.stream.height // THREAD_PIXELS
        self._reformatter = VideoReformatter()

    def frames(self, source: str, start: float = 0, end: float = math.inf) -> Iterator[Frame]:
        """The sound frames from `start` to before `end`, timed and counted from the very first."""
        packets, origin, index = self.packets(), None, -1
        if start:
            origin = first_tick(self.address)
            packets, skipped = self._from_keyframe(packets, origin, start)
            index += skipped
        seconds, size, aspect = -math.inf, None, self.stream.sample_aspect_ratio
        for picture in self._pictures(packets, origin):
            frame, before = picture.frame, seconds
            origin = picture.ticks if origin is None else origin
            index += picture.passed
            seconds = round(max((picture.ticks - origin) * self.tick_seconds, before + 1e-3), 6)
            if seconds >= end - SLACK:
                return
            resized = size not in (None, (frame.width, frame.height))
            if resized:
                check_size(self.label, frame.width, frame.height)
                aspect = self.stream.codec_context.sample_aspect_ratio
            size = frame.width, frame.height
            if seconds >= start - SLACK:
                damaged = picture.after_damage and before >= 0
                yield Frame(
                    source, index, seconds, partial(self._upright, frame, float(aspect or 1)),
                    damaged_since=before if damaged else None, resized=resized,
                )  # fmt: skip

    def _from_keyframe(
        self, packets: Iterator[av.Packet], origin: int, start: float
    ) -> tuple[Iterator[av.Packet], int]:
        """The packets from the last keyframe before `start`, and the frames before them.

        Reading is quick beside decoding, and unlike seeking it keeps count and sees every jump.
        """
        held: list[av.Packet] = []
        skipped, target = 0, origin + start / self.tick_seconds
        for packet in packets:
            if packet.is_keyframe and ticks_of(packet) < target:
                skipped += sum(ticks_of(old) >= origin for old in held)
                held.clear()
            held.append(packet)
            if ticks_of(packet) >= target:
                break
        return itertools.chain(held, packets), skipped

    def _pictures(self, packets: Iterator[av.Packet], origin: int | None) -> Iterator[_Picture]:
        """What decodes whole. A damaged frame spoils those that follow it, up to a keyframe."""
        waiting: list[int] = []  # a heap of the times of packets that have given no picture
        smear = SMEAR_SECONDS / self.tick_seconds
        in_order = self.file.format.name == "avi"  # its times are those of decoding
        damaged_at, ticks, reached, passed, heard = None, 0, 0, 0, time.monotonic()
        for packet in itertools.chain(packets, [None]):
            if packet is not None:
                heapq.heappush(waiting, ticks_of(packet))
                reached = max(reached, ticks_of(packet) + (packet.duration or 0))
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                frames, damaged_at = [], ticks
            for frame in frames:
                if frame.pts is not None and not in_order:
                    ticks = frame.pts
                elif waiting:
                    ticks = waiting[0]
                while waiting and waiting[0] <= ticks:
                    early = heapq.heappop(waiting) < (ticks if origin is None else origin)
                    passed += not early
                if ticks in self.resumptions:
                    damaged_at = ticks
                if frame.is_corrupt:
                    damaged_at = ticks
                elif damaged_at is None or frame.key_frame or ticks - damaged_at > smear:
                    yield _Picture(frame, ticks, max(passed, 1), damaged_at is not None)
                    origin = ticks if origin is None else origin
                    damaged_at, passed, heard = None, 0, time.monotonic()
            if not self.duration_seconds and time.monotonic() - heard > PATIENCE_SECONDS:
                raise JointgazeError(f"{self.label} sends nothing that can be decoded")
        if (lost := (passed + len(waiting)) * self.step_seconds) > CUT_SHORT_SECONDS:
            raise JointgazeError(f"{self.label} is damaged: its last {lost:.0f} s are unreadable")
        self._check_length(reached)

    def _check_length(self, reached: int) -> None:
        """Only a file that counts its frames states a duration that can be trusted."""
        stream = self.stream
        if stream.frames and stream.duration:
            missing = ((stream.start_time or 0) + stream.duration - reached) * self.tick_seconds
            if missing > CUT_SHORT_SECONDS:
                raise JointgazeError(
                    f"{self.label} is cut short: its last {missing:.0f} s are missing"
                )

    def _upright(self, frame: av.VideoFrame, pixel_aspect: float) -> Image:
        size = round(frame.width * pixel_aspect), frame.height
        image: np.ndarray = self._reformatter.reformat(
            frame, *size, "bgr24", threads=1
        ).to_ndarray()
        if frame.interlaced_frame:  # its two fields are two moments, so one is left out
            image = cv2.resize(image[::2], size)
        return np.ascontiguousarray(np.rot90(image, round(frame.rotation / 90)), np.uint8)


def first_tick(address: Address) -> int:
    """The timestamp of the first frame, from which times count."""
    with closing(Video(address)) as video:
        for picture in video._pictures(video.packets(), None):
            return picture.ticks
    raise JointgazeError(f"{address.label} holds no frame that can be decoded")
