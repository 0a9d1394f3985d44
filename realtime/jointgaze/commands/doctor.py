"""`jointgaze doctor`: what works on this machine, and what to do about what does not."""

import shutil
import subprocess
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

import av
import numpy as np

from jointgaze.api import Analyzer
from jointgaze.capture import srt
from jointgaze.capture.frame import Frame
from jointgaze.capture.pushed import Pushed
from jointgaze.capture.resolve import resolve_sources
from jointgaze.config import Config, Options, SourceConfig
from jointgaze.errors import JointgazeError
from jointgaze.messages import SourceChange
from jointgaze.outputs.video import nvenc_takes
from jointgaze_engines.backends.select import has_gpu

EXTRAS = {  # a module of each, and what it is for
    "yolo": ("ultralytics", "the demo and --detector"),
    "robot": ("paho", "MQTT and MCAP"),
    "objects": ("transformers", "masks, object names and monocular depth"),
    "ray": ("ray", "batch --ray"),
}
CODECS = {"r": ("h264", "hevc", "mjpeg", "mpeg2video", "vp9"), "w": ("libx264", "aac")}
CURES = {
    "401": "check the user and password; write @ as %40 and # as %23",
    "403": "check the user and password",
    "404": "check the path in the URL",
    "refused": "check the host and port, and that the camera's server is on",
    "Permission": "add your user to the `video` group",
    "busy": "close the program that is using it",
    "No such file": "check the cable; /dev/v4l/by-id/ has names that last",
}


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAULT"]
    subject: str
    text: str


def doctor(config: Config) -> int:
    faulty = False
    for check in (_gpu, _engines, _codecs, _extras, _sources):
        for finding in check(config):
            print(f"{finding.verdict:5} {finding.subject}: {finding.text}", flush=True)
            faulty |= finding.verdict == "FAULT"
    return int(faulty)


def _gpu(_: Config) -> Iterator[Finding]:
    if not has_gpu():
        cure = "with an NVIDIA card, install its driver, or pass --gpus all to Docker"
        yield Finding("note", "GPU", f"none, so the CPU will be used; {cure}")
        return
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    cards = subprocess.getoutput(" ".join(query)) if shutil.which(query[0]) else "found"
    yield Finding("ok", "GPU", "; ".join(cards.splitlines()))
    if not (find_spec("tensorrt") or find_spec("tensorrt_rtx")):
        yield Finding("note", "TensorRT", 'missing: pip install "jointgaze[tensorrt]"')
    if not nvenc_takes(1280, 720):
        yield Finding("note", "NVENC", "this card has no encoder, so libx264 will be used")


def _engines(config: Config) -> Iterator[Finding]:
    try:
        analyzer = Analyzer(**{name: getattr(config, name) for name in Options.model_fields})
        analyzer.process(np.zeros((360, 640, 3), np.uint8))
        yield Finding("ok", "back end", f"{analyzer.backend}, with engines in {config.cache}")
    except JointgazeError as error:
        yield Finding("FAULT", "back end", f"{error}; try another --backend or --cache")


def _codecs(_: Config) -> Iterator[Finding]:
    missing = []
    for mode, names in CODECS.items():
        for name in names:
            try:
                av.Codec(name, "r" if mode == "r" else "w")
            except ValueError:
                missing.append(name)
    if missing:
        cure = "pip install --force-reinstall --only-binary av av"
        yield Finding("FAULT", "codecs", f"PyAV lacks {', '.join(missing)}: {cure}")
    else:
        yield Finding("ok", "codecs", f"reads {', '.join(CODECS['r'])}; writes H.264 and AAC")
    if not shutil.which(srt.PROGRAM):
        yield Finding("note", "SRT", f"srt:// sources need the {srt.PROGRAM} program on the PATH")


def _extras(_: Config) -> Iterator[Finding]:
    for extra, (module, use) in EXTRAS.items():
        if find_spec(module):
            yield Finding("ok", extra, f"installed, for {use}")
        else:
            yield Finding("note", extra, f'for {use}: pip install "jointgaze[{extra}]"')


def _sources(config: Config) -> Iterator[Finding]:
    if config.sources:
        with ThreadPoolExecutor() as pool:
            yield from pool.map(lambda wanted: _try(wanted, config), config.sources)
        return
    devices = sorted(Path("/dev").glob("video*"))
    for device in devices:  # a webcam also has devices that give no pictures
        found = _try(SourceConfig(url=str(device), name=str(device)), config)
        yield found._replace(verdict="note") if found.verdict == "FAULT" else found
    if not devices:
        yield Finding("note", "cameras", "no /dev/video*; name sources or a --config to try them")


def _try(wanted: SourceConfig, config: Config) -> Finding:
    name = wanted.name or "source"
    try:
        (source,) = resolve_sources([wanted], config)
        name = source.name
        if isinstance(source, Pushed):
            return Finding("ok", name, "waits for frames on /ingest")
        for item in source.capture(threading.Event()):
            if isinstance(item, Frame):
                return Finding("ok", name, "gives {1}x{0} pictures".format(*item.image.shape))
            if isinstance(item, SourceChange) and item.reason:
                raise JointgazeError(item.reason)
        cause = "it gives no picture"
    except JointgazeError as error:
        cause = str(error)
    cure = next((cure for sign, cure in CURES.items() if sign in cause), "try it in a video player")
    return Finding("FAULT", name, f"{cause}; {cure}")
