"""Works out what each SOURCE is, and refuses a bad one before anything is written."""

import itertools
import re
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from jointgaze.capture.photos import is_photo, photos_in, read_photo
from jointgaze.capture.sources import Camera, Photos, Recording, Source
from jointgaze.capture.video import Address, Video
from jointgaze.config import SourceConfig, StreamOptions
from jointgaze.errors import JointgazeError
from jointgaze_engines.backends.select import has_gpu

STREAM_SCHEMES = {"rtsp", "rtsps", "rtmp", "rtmps", "rtp", "srt", "tcp", "udp"}
STREAM_TIMEOUT_SECONDS = 4.0
WEB_TIMEOUT_SECONDS = 15.0
# Everything up to the last @ may be a password, however it is punctuated; so may a query.
URL = re.compile(r"(?P<scheme>[a-zA-Z][\w+.-]+)://(?:.*@)?(?P<place>[^?#]*)", re.DOTALL)


def resolve_sources(wanted: Sequence[SourceConfig], options: StreamOptions) -> list[Source]:
    if options.hardware_video and not has_gpu():
        raise JointgazeError("hardware_video needs an NVIDIA GPU, and none was found")
    sources: list[Source] = []
    cameras = itertools.count()
    for each in wanted:
        try:
            source = _resolve(each.url, options)
        except OSError as error:
            raise JointgazeError(f"cannot read {each.url}: {error.strerror}") from None
        if isinstance(source, Camera | Recording):
            source.address = replace(source.address, hardware=options.hardware_video)
        base = each.name or source.name or f"camera{next(cameras)}"
        names = itertools.chain([base], (f"{base}-{n}" for n in itertools.count(2)))
        source.name = next(name for name in names if all(name != s.name for s in sources))
        sources.append(source)
    return sources


def _resolve(text: str, options: StreamOptions) -> Source:
    if url := URL.match(text):
        return _remote(text, url["scheme"].lower(), url["place"], options)
    path = Path(text).expanduser()
    if text.isdecimal() and not path.exists():
        if sys.platform == "darwin":
            return _device(Address(text, f"camera {text}", "avfoundation", {"framerate": "30"}))
        path = Path(f"/dev/video{text}")
    if not text or not path.exists():
        raise JointgazeError(f"{path if text else 'the source'} does not exist")
    if path.is_char_device():
        return _device(
            Address(str(path), str(path), "v4l2", timeout_seconds=STREAM_TIMEOUT_SECONDS)
        )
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


def _remote(text: str, scheme: str, place: str, options: StreamOptions) -> Source:
    if scheme in STREAM_SCHEMES:
        # Some cameras take their password in the path, so only the host is ever shown.
        label = f"{scheme}://{place.partition('/')[0]}"
        settings = {"rtsp_flags": "prefer_tcp", "analyzeduration": "500000"}
        return Camera(address=Address(text, label, None, settings, STREAM_TIMEOUT_SECONDS))
    if scheme not in ("http", "https"):
        raise JointgazeError(f"{scheme}:// is not a kind of source that jointgaze reads")
    address = Address(text, f"{scheme}://{place}", timeout_seconds=WEB_TIMEOUT_SECONDS)
    recording = _recording(address, options)
    if recording.frame_count is None:  # MJPEG and live HLS have no length
        return Camera(address=replace(address, timeout_seconds=STREAM_TIMEOUT_SECONDS))
    return replace(recording, name=PurePosixPath(unquote(place)).stem)


def _device(address: Address) -> Camera:
    return Camera(address=address, step_seconds=_recording(address, StreamOptions()).step_seconds)


def _recording(address: Address, options: StreamOptions) -> Recording:
    """Open the video and decode a frame of it."""
    with closing(Video(address)) as video:
        if next(video.frames(""), None) is None:
            raise JointgazeError(f"{address.label} holds no frame that can be decoded")
        return Recording(
            address=address,
            frame_count=video.frame_count,
            step_seconds=video.step_seconds,
            realtime=options.realtime,
            loop=options.loop,
        )
