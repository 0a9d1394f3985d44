"""The command line. Each command imports what it needs, so that --help is immediate."""

import argparse
import json
import logging
import math
import os
import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

from jointgaze.config import DEFAULT_PORT, Config, Options, StreamOptions, read_config
from jointgaze.errors import JointgazeError
from jointgaze_engines.errors import EngineError
from jointgaze_engines.spec import SHIPPED_WEIGHTS, TIERS

ANALYSIS = [*Options.model_fields]
RUN_OPTIONS = [*(name for name in Config.model_fields if name not in ANALYSIS), *ANALYSIS]
BATCH_OPTIONS = [
    "events", "frames", "output", "export", "overwrite", "start", "end", "hardware_video", *ANALYSIS
]  # fmt: skip
NOT_FLAGS = ("sources", "zones", "ignore")
METAVARS = {
    "serve": "[HOST:]PORT", "token": "TEXT", "origins": "URL", "start": "[H:M:]S", "end": "[H:M:]S",
    "mqtt": "URL", "rosbridge": "URL", "camera_frame": "NAME", "depth_model": "NAME",
    "mask_model": "NAME", "name_model": "NAME",
}  # fmt: skip


def entry() -> NoReturn:
    status = main()
    if any(thread.name.startswith("jointgaze-camera") for thread in threading.enumerate()):
        sys.stdout.flush()
        os._exit(status)  # every output is closed, so a silent camera need not be waited for
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    logging.basicConfig(format="%(message)s")
    for package in ("jointgaze", "jointgaze_engines"):
        logging.getLogger(package).setLevel(logging.INFO)
    # Until a run takes the signal over, there is nothing to tidy, and Python's own handler
    # would wait for whichever library call is under way.
    interrupt = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        return arguments.pop("command")(arguments)
    except (JointgazeError, EngineError) as error:
        print("jointgaze:", *str(error).split("\n"), file=sys.stderr)
        return 1
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    finally:
        signal.signal(signal.SIGINT, interrupt)


def _run(arguments: dict[str, Any]) -> int:
    also_read = [*filter(None, [arguments.get("config")])]
    config = _config(arguments)
    from jointgaze.commands.run import run

    return run(config, also_read)


def _batch(arguments: dict[str, Any]) -> int:
    where = [arguments.pop(name) for name in ("out", "ray", "workers")]
    also_read = [*filter(None, [arguments.get("config")])]
    config = _config(arguments)
    from jointgaze.batch.season import batch

    return batch(config, where[0], where[1], where[2], also_read)


def _episodes(arguments: dict[str, Any]) -> int:
    from jointgaze.commands.episodes import Search, episodes

    episodes(Search.parse(arguments))
    return 0


def _doctor(arguments: dict[str, Any]) -> int:
    config = _config(arguments)
    from jointgaze.commands.doctor import doctor

    return doctor(config)


def _schema(_: dict[str, Any]) -> int:
    from jointgaze.schema import json_schema

    print(json.dumps(json_schema(), indent=2))
    return 0


def _demo(arguments: dict[str, Any]) -> int:
    config = _config(arguments, serve=DEFAULT_PORT, realtime=True, loop=True)
    from jointgaze.commands.demo import demo

    return demo(config)


def _build(arguments: dict[str, Any]) -> int:
    config = _config(arguments)
    from jointgaze_engines.backends.select import build_engines

    for path in build_engines(config.backend, config.setup, config.cache):
        print(path)
    return 0


def _train(arguments: dict[str, Any]) -> int:
    from jointgaze_engines.layouts import read_dataset
    from jointgaze_engines.training.loop import Run
    from jointgaze_engines.training.run import train

    labels, folder = read_dataset(arguments.pop("labels"), "train")
    folder, tier = arguments.pop("photos") or folder, TIERS[arguments.pop("quality")]
    train(labels, folder, Run(tier=tier, **arguments))
    return 0


def _eval(arguments: dict[str, Any]) -> int:
    from jointgaze.analysis import Analysis
    from jointgaze.commands.evaluate import evaluate
    from jointgaze_engines.layouts import read_dataset

    labels, folder = read_dataset(arguments.pop("labels"), "test")
    folder, scenes = arguments.pop("photos") or folder, {label.scene for label in labels}
    config = _config(arguments, scene="sports" if scenes == {"sports"} else "room")
    print(json.dumps(evaluate(labels, folder, Analysis(config))))
    return 0


def _bench(arguments: dict[str, Any]) -> int:
    frames = arguments.pop("count")
    config = _config(arguments)
    from jointgaze.commands.bench import bench

    print(json.dumps(bench(config, frames), indent=2))
    return 0


def _config(flags: dict[str, Any], **defaults: object) -> Config:
    """Flags win over the config file, and that over the command's defaults."""
    from_file = read_config(flags.pop("config")) if "config" in flags else {}
    return Config.parse(defaults | from_file | {k: v for k, v in flags.items() if v != []})


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jointgaze", description="Finds joint attention in video."
    )
    parser.add_argument("--version", action="version", version=f"jointgaze {version('jointgaze')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Any, text: str, options: Iterable[str] = ()) -> argparse.ArgumentParser:
        sub = commands.add_parser(function.__name__.lstrip("_"), help=text, description=text)
        sub.set_defaults(command=function)
        for name in options:
            if name not in NOT_FLAGS:
                _add_option(sub, name)
        if options:
            sub.add_argument(
                "--config", type=Path, metavar="FILE", default=argparse.SUPPRESS,
                help="options as YAML; flags win",
            )  # fmt: skip
        return sub

    run = command(_run, "analyse videos, photos or cameras", RUN_OPTIONS)
    run.add_argument(
        "sources", nargs="*", metavar="SOURCE",
        help="a video file or URL, a photo, a folder of photos, a camera index or device, rtsp://...",
    )  # fmt: skip
    batch = command(_batch, "analyse many files, each into a folder of its own", BATCH_OPTIONS)
    batch.add_argument("sources", nargs="*", metavar="FILE", help="a video, or a folder of them")
    batch.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the folders")
    batch.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster")
    batch.add_argument(
        "--workers",
        type=_positive,
        metavar="N",
        help="pipelines at once (default: one for two cores)",
    )

    episodes = command(_episodes, "list the episodes in a database")
    episodes.add_argument("database", metavar="DATABASE")
    episodes.add_argument("--source", metavar="NAME")
    for flag in ("--after", "--before"):
        episodes.add_argument(flag, metavar="TIME", help="ISO 8601, or Unix time")

    doctor = command(_doctor, "check this machine, and the cameras", ["backend", "cache"])
    doctor.add_argument("sources", nargs="*", metavar="SOURCE")
    command(_schema, "print the JSON Schema of the messages")
    command(_demo, "run on a built-in clip, with the viewer", RUN_OPTIONS)
    command(
        _build,
        "compile the engines ahead of time",
        ["backend", "cache", "weights", "quality", "scene", "gaze_model"],
    )

    bench = command(_bench, "time the pipeline on a video", StreamOptions.model_fields)
    bench.add_argument("sources", nargs="+", metavar="SOURCE")
    bench.add_argument(
        "--count", type=int, default=1000, metavar="N", help="stop after N frames (default: 1000)"
    )

    evaluate = command(_eval, "score the pipeline against labels", Options.model_fields)
    train = command(_train, "train the networks; run it again to resume")
    for sub in (evaluate, train):
        sub.add_argument(
            "labels",
            type=Path,
            metavar="LABELS",
            help="JSON lines, or a GazeFollow, VideoCoAtt or Volleyball folder",
        )
        sub.add_argument(
            "--photos",
            type=Path,
            metavar="PATH",
            help="the pictures' folder (default: that of LABELS)",
        )
    train.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="PATH",
        help="the folder for weights and checkpoints",
    )
    train.add_argument(
        "--from-scratch", dest="start", action="store_const", const=None, default=SHIPPED_WEIGHTS,
        help="start from the hub's backbones, not from the weights in the package",
    )  # fmt: skip
    train.add_argument("--quality", choices=TIERS, default="fast", help="which networks to train")
    train.add_argument("--seed", type=int, default=0)
    train.add_argument("--length", type=float, default=1.0, help="multiplies the number of steps")
    train.add_argument("--device", default="cpu", help="a PyTorch device, such as cuda")
    train.add_argument(
        "--adapt", action="store_true", help="also train the scene backbone's adapters; for a GPU"
    )
    train.add_argument("--workers", type=int, default=0, help="processes that prepare batches")
    train.add_argument(
        "--minutes", type=float, default=math.inf, help="fit each stage into this time"
    )
    return parser


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("should be 1 or more")
    return int(text)


def _add_option(parser: argparse.ArgumentParser, name: str) -> None:
    """A flag for a field of the config, which does the validating."""
    field = Config.model_fields[name]
    settings: dict[str, Any] = {"help": field.description, "default": argparse.SUPPRESS}
    if field.annotation is bool:
        settings["action"] = argparse.BooleanOptionalAction
    elif isinstance(field.default, str | float):
        settings["help"] += f" (default: {field.default})"
        is_choice = get_origin(field.annotation) is Literal
        settings["metavar"] = (
            "|".join(get_args(field.annotation)) if is_choice else METAVARS.get(name, "N")
        )
    else:
        settings["metavar"] = METAVARS.get(name, "PATH")
        settings["action"] = "append" if field.default == [] else "store"
    parser.add_argument(f"--{name.replace('_', '-')}", **settings)
