"""Works out what each SOURCE is, and refuses a bad one before anything is written."""

import itertools
import math
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from jointgaze.capture import srt
from jointgaze.capture.container import Address, Container
from jointgaze.capture.photos import is_photo, photos_in, read_photo
from jointgaze.capture.pushed import Pushed
from jointgaze.capture.sources import Camera, Photos, Recording, Source
from jointgaze.capture.video import first_tick
from jointgaze.config import SourceConfig, StreamOptions
from jointgaze.errors import JointgazeError
from jointgaze_engines.backends.select import has_gpu

STREAM_SCHEMES = {"rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "tcp", "udp"}
STREAM_TIMEOUT_SECONDS = 4.0
WEB_TIMEOUT_SECONDS = 15.0
MOST_PROBES = 16
DEVICES = ("/dev/video", "/dev/v4l/")
TRANSPORTS = {
    "auto": {"rtsp_flags": "prefer_tcp"},
    "tcp": {"rtsp_transport": "tcp"},
    "udp": {"rtsp_transport": "udp", "buffer_size": "4194304"},
}
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".mkv", ".ts", ".mts", ".m2ts", ".mxf", ".webm", ".avi"}
# Everything up to the last @ may be a password, however it is punctuated; so may a query.
URL = re.compile(r"(?P<scheme>[a-zA-Z][\w+.-]+)://(?:.*@)?(?P<place>[^?#]*)", re.DOTALL)


def resolve_sources(wanted: Sequence[SourceConfig], options: StreamOptions) -> list[Source]:
    if options.hardware_video and not has_gpu():
        raise JointgazeError("hardware_video needs an NVIDIA GPU, and none was found")
    with ThreadPoolExecutor(MOST_PROBES) as pool:  # so that silent cameras time out together
        sources = [*pool.map(_resolve, wanted, itertools.repeat(options))]
    cameras, pairs = itertools.count(), [*zip(wanted, sources, strict=True)]
    names = unique_names(each.name or s.name or f"camera{next(cameras)}" for each, s in pairs)
    for (each, source), name in zip(pairs, names, strict=True):
        if isinstance(source, Camera | Recording):
            source.address = replace(source.address, hardware=options.hardware_video)
        if (options.start or options.end) and not isinstance(source, Recording):
            raise JointgazeError("start and end apply only to video files")
        source.name, source.place = name, each.within(options)
    return sources


def unique_names(bases: Iterable[str]) -> list[str]:
    """Repeats get a suffix. Case does not tell them apart, as it may not the files named so."""
    taken: dict[str, str] = {}
    for base in bases:
        names = itertools.chain([base], (f"{base}-{n}" for n in itertools.count(2)))
        name = next(name for name in names if name.casefold() not in taken)
        taken[name.casefold()] = name
    return [*taken.values()]


def _resolve(wanted: SourceConfig, options: StreamOptions) -> Source:
    if url := URL.match(wanted.url):
        return _remote(wanted, url["scheme"].lower(), url["place"], options)
    try:
        return _local(wanted.url, wanted.name is not None, options)
    except OSError as error:
        raise JointgazeError(f"cannot read {_safe(wanted.url)}: {error.strerror}") from None


def _local(text: str, named: bool, options: StreamOptions) -> Source:
    path = Path(text).expanduser()
    if text.isdecimal() and not path.exists():
        if sys.platform == "darwin":
            address = Address(text, f"camera {text}", "avfoundation", {"framerate": "30"})
            return _device(address, named)
        path = Path(f"/dev/video{text}")
    if path.is_char_device() or (not path.exists() and str(path).startswith(DEVICES)):
        return _device(Address(str(path), str(path), "v4l2", {}, STREAM_TIMEOUT_SECONDS), named)
    if not text or not path.exists():
        raise JointgazeError(f"{_safe(text) or 'the source'} does not exist")
    if path.is_dir():
        photos = photos_in(path)
        if not photos:
            raise JointgazeError(f"{path} holds no photos")
        return Photos(name=path.resolve().name, files=photos, frame_count=len(photos))
    if not path.is_file():
        raise JointgazeError(f"{path} is not an ordinary file")
    if path.stat().st_size == 0:
        raise JointgazeError(f"{path} is empty")
    if is_photo(path):
        read_photo(path)
        return Photos(name=path.stem, files=[path], frame_count=1)
    address = Address(f"file:{path}", str(path))  # the prefix keeps a colon from naming a protocol
    return replace(_recording(address, options), name=path.stem, files=[path])


def _remote(wanted: SourceConfig, scheme: str, place: str, options: StreamOptions) -> Source:
    # Some cameras take their password in the path, so only the host is ever shown.
    host, _, path = place.partition("/")
    settings = {
        "analyzeduration": "500000",
        "live_start_index": "-2",
        **TRANSPORTS[wanted.transport],
    }
    live = Address(wanted.url, f"{scheme}://{host}", None, settings, STREAM_TIMEOUT_SECONDS)
    if scheme == "ingest":
        return Pushed()
    if scheme == "srt" and not shutil.which(srt.PROGRAM):
        raise JointgazeError(f"srt:// needs the {srt.PROGRAM} program, which is not on the PATH")
    if scheme in STREAM_SCHEMES:
        return Camera(address=live)
    if scheme not in ("http", "https"):
        raise JointgazeError(f"{scheme}:// is not a kind of source that jointgaze reads")
    file = PurePosixPath(unquote(path))
    stored = Address(wanted.url, live.label, timeout_seconds=WEB_TIMEOUT_SECONDS)
    if file.suffix.lower() in VIDEO_SUFFIXES:
        stored = replace(stored, label=f"{live.label}/.../{file.name}")
    else:
        try:
            with closing(Container(live)) as probe:
                if probe.frame_count is None:  # MJPEG and live HLS have no length
                    return Camera(address=live)
        except JointgazeError as error:
            return Camera(address=live, refusal=str(error))
    recording = _recording(stored, options)
    return replace(recording, name=file.stem) if recording.frame_count else Camera(address=live)


def _device(address: Address, named: bool) -> Camera:
    """One that a config names may be unplugged for now. Any other is probably a mistake."""
    try:
        return Camera(
            address=address, step_seconds=_recording(address, StreamOptions()).step_seconds
        )
    except JointgazeError as error:
        if not named:
            raise
        return Camera(address=address, refusal=str(error))


def _recording(address: Address, options: StreamOptions) -> Recording:
    """Open the video and decode a frame of it."""
    first_tick(address)
    with closing(Container(address)) as video:
        length, count, step = video.duration_seconds, video.frame_count, video.step_seconds
        can_jump = video.can_jump
    start, end = options.start, options.end or math.inf
    if length and start >= length and not can_jump:
        raise JointgazeError(
            f"start is past the end of {address.label}, which lasts {length:.2f} s"
        )
    return Recording(
        address=address, step_seconds=step, realtime=options.realtime, loop=options.loop,
        start=start, end=end,
        frame_count=count and max(1, round(min(count, end / step) - start / step)),
    )  # fmt: skip


def _safe(text: str) -> str:
    """A mistyped URL is taken for a path, and may hold a password."""
    return re.sub(r":[^@]*@.*", ":...", text, flags=re.DOTALL)
