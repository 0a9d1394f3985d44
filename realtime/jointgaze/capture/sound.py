"""A video's sound, on the clock of its frames."""

from collections.abc import Iterator
from contextlib import closing, suppress

import av
import numpy as np

from jointgaze.capture.container import JITTER_SECONDS, JUMP_SECONDS, Address, Container
from jointgaze.capture.video import first_tick
from jointgaze.errors import JointgazeError
from jointgaze_engines.pictures import Floats

RATE = 48_000
DRIFT_SECONDS = 0.02  # more than this is mended with silence or a skip


def has_sound(address: Address) -> bool:
    with closing(Container(address)) as container:
        return _stream(container) is not None


def sound(address: Address, start: float) -> Iterator[Floats]:
    """Stereo blocks at RATE that follow each other without a gap, from the video's time `start`."""
    given = 0
    with closing(Container(address)) as container:
        origin = first_tick(address) * container.tick_seconds + start
        for seconds, block in _blocks(container, origin):
            gap = round((seconds - origin) * RATE) - given
            if given and abs(gap) <= DRIFT_SECONDS * RATE:
                gap = 0
            for left in range(gap, 0, -RATE):
                yield np.zeros((2, min(left, RATE)), np.float32)
            block = block[:, max(-gap, 0) :]
            given += max(gap, 0) + block.shape[1]
            if block.size:
                yield block


def _blocks(container: Container, origin: float) -> Iterator[tuple[float, Floats]]:
    stream, due, kind = _stream(container), None, None
    assert stream is not None
    with suppress(JointgazeError):  # the reader of its frames reports a file that breaks off
        for packet in container.packets(stream):
            if packet.stream is not stream:
                continue
            seconds = due or 0.0
            if packet.pts is not None:
                stated = (
                    float(packet.pts * packet.time_base) + container.shift * container.tick_seconds
                )
                # Around a jump, sound may be on the other side of it from the latest frame.
                astray = due is not None and not -JITTER_SECONDS < stated - due < JUMP_SECONDS
                seconds = seconds if astray and container.can_jump else stated
            due = seconds + float((packet.duration or 0) * packet.time_base)
            if due < origin - 1:
                continue
            with suppress(av.FFmpegError):  # a damaged packet becomes silence
                for frame in stream.decode(packet):
                    if kind != (kind := (frame.format.name, frame.layout.name, frame.rate)):
                        resampler = av.AudioResampler("fltp", "stereo", RATE)
                    # An edit list can have the decoder trim the packet's beginning.
                    seconds += float(((frame.pts or 0) - (packet.pts or 0)) * packet.time_base)
                    for block in resampler.resample(frame):
                        yield seconds, np.asarray(block.to_ndarray(), np.float32)
                    due = seconds = seconds + frame.samples / frame.rate


def _stream(container: Container) -> av.AudioStream | None:
    best = container.file.streams.best("audio")
    return best if isinstance(best, av.AudioStream) and best.codec_context else None
