"""Every option, with its default and its limits. Flags, YAML and keywords all end up here."""

import difflib
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from platformdirs import user_cache_path
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from jointgaze.errors import JointgazeError
from jointgaze_engines.spec import SHIPPED_WEIGHTS, TIERS, Setup

DEFAULT_PORT = 8470
NEEDS = {"tls_key": "tls_cert", "tls_cert": "serve", "snapshot_days": "database"}

Location = Annotated[Path, AfterValidator(Path.expanduser)]
Probability = Annotated[float, Field(gt=0, lt=1)]
Seconds = Annotated[float, Field(ge=0, le=60)]
Coordinate = Annotated[float, Field(ge=0, le=1)]
Polygon = Annotated[list[tuple[Coordinate, Coordinate]], Field(min_length=3, max_length=256)]
Name = Annotated[str, Field(min_length=1, max_length=100)]


def _seconds(value: object) -> object:
    """1:02:03.5 is 3723.5."""
    if isinstance(value, str) and re.fullmatch(r"\d+(:[0-5]?\d){1,2}(\.\d+)?", value):
        return sum(float(part) * 60**i for i, part in enumerate(reversed(value.split(":"))))
    return value


Clock = Annotated[float, BeforeValidator(_seconds), Field(ge=0, allow_inf_nan=False)]
# ISO 8601, in local time unless it says otherwise, or Unix time.
Moment = Annotated[datetime, Field(gt=datetime(1969, 1, 1), lt=datetime(9000, 1, 1))]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate, naming the first fault but not its value, which may hold a password."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # A misspelt name comes first, since it is why the right one is missing.
            fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            path = ".".join(map(str, fault["loc"]))
            *outer, key = ("", "", *fault["loc"])
            if fault["type"] == "extra_forbidden":
                nested: dict[object, type[Model]] = {"sources": SourceConfig, "zones": ZoneConfig}
                owner = nested.get(outer[-2], cls)
                nearest = _nearest(key, owner.model_fields)
                raise JointgazeError(f"{path} is not an option; the nearest is {nearest}") from None
            cause = fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "literal_error":
                choices = re.findall(r"'(.*?)'", fault["ctx"]["expected"])
                cause += f"; the nearest is {_nearest(fault['input'], choices)}"
            cause = cause[0].lower() + cause[1:]
            raise JointgazeError(f"{path}: {cause}" if path else cause) from None


def _nearest(word: object, known: Iterable[str]) -> str:
    return difflib.get_close_matches(str(word), known, n=1, cutoff=0)[0]


class ZoneConfig(Model):
    name: Name
    polygon: Polygon
    dwell_seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None


class Place(Model):
    """Parts of the picture."""

    zones: list[ZoneConfig] = []
    ignore: list[Polygon] = []

    @field_validator("zones")
    @classmethod
    def _names_differ(cls, zones: list[ZoneConfig]) -> list[ZoneConfig]:
        if len({zone.name for zone in zones}) < len(zones):
            raise ValueError("two zones have the same name")
        return zones

    def within(self, shared: "Place") -> "Place":
        """These parts first, then those that all sources share."""
        names = {zone.name for zone in self.zones}
        zones = [*self.zones, *(zone for zone in shared.zones if zone.name not in names)]
        return Place(zones=zones, ignore=[*self.ignore, *shared.ignore])


class Options(Place):
    """How pictures are analysed."""

    scene: Literal["room", "sports"] = Field(
        default="room",
        description="sports follows the ball and the players, and leaves out the crowd",
    )
    quality: Literal["fast", "accurate"] = Field(
        default="fast", description="accurate downloads DINOv2-base, and wants a GPU"
    )
    method: Literal["pjat", "geometric", "geometric-2d"] = Field(
        default="pjat", description="geometric follows each gaze in 3-D to a segmented object"
    )
    objects: bool = Field(default=False, description="outline and name each episode's target")
    mask_model: str = Field(
        default="facebook/sam2.1-hiera-tiny", description="a hub name or a folder"
    )
    name_model: str = Field(default="facebook/detr-resnet-50", description="a hub name or a folder")
    depth_model: str | None = Field(
        default=None, description="a hub name or a folder, for frames that come without depth"
    )
    camera_frame: Name = Field(
        default="camera_optical", description="names the frame of `point_3d`"
    )
    backend: Literal[
        "auto", "tensorrt", "torch", "torch-inductor", "torch-tensorrt", "onnxruntime"
    ] = Field(default="auto", description="what runs the networks")
    detector: Location | None = Field(
        default=None, description="an Ultralytics pose or head checkpoint to find heads with"
    )
    gaze_model: Location | None = Field(
        default=None, description="a Gaze-LLE checkpoint to make each person's heatmap with"
    )
    weights: Location = Field(
        default=SHIPPED_WEIGHTS, description="a folder that `jointgaze train` wrote"
    )
    cache: Location = Field(
        default_factory=lambda: user_cache_path("jointgaze"),
        description="the folder for compiled engines",
    )
    min_head_score: Probability = Field(
        default=0.35, description="higher finds fewer false heads, and fewer real ones"
    )
    min_confidence: Probability = Field(
        default=0.2, description="higher reports fewer, surer groups"
    )
    smoothing_seconds: Seconds = Field(
        default=0.1, description="higher is steadier, and slower to react"
    )
    onset_seconds: Seconds = Field(
        default=0.12, description="how long a group must last to become an episode"
    )
    release_seconds: Seconds = Field(
        default=0.5, description="how long an episode outlives its group"
    )
    cue_seconds: Seconds = Field(
        default=0.4, description="how long mutual gaze or a look at the camera must last"
    )
    blur_faces: bool = Field(default=False, description="hide faces in every picture given out")
    scene_seconds: Seconds = Field(
        default=0.5,
        description="how long scene features are reused; lower is slower, but fresher",
    )

    @property
    def setup(self) -> Setup:
        return Setup(self.weights, TIERS[self.quality], self.scene, self.gaze_model)


class StreamOptions(Options):
    realtime: bool = Field(default=False, description="play a file as if it were a camera")
    loop: bool = Field(default=False, description="start a file again when it ends")
    start: Clock = Field(default=0.0, description="skip a file's frames before this time")
    end: Clock | None = Field(default=None, description="and those from this time on")
    hardware_video: bool = Field(
        default=False, description="decode with NVDEC, and encode with NVENC if the card has it"
    )

    @model_validator(mode="after")
    def _check_span(self) -> Self:
        if self.end is not None and self.end <= self.start:
            raise ValueError("end should come after start")
        return self


class SourceConfig(Place):
    url: str = Field(repr=False)
    name: Name | None = None
    transport: Literal["auto", "tcp", "udp"] = "auto"  # of RTSP


class Config(StreamOptions):
    """A whole run."""

    sources: list[SourceConfig] = []
    events: Location | None = Field(
        default=None,
        description="JSON lines of every message but `frame`; by default, standard output",
    )
    frames: Location | None = Field(default=None, description="JSON lines of `frame` messages")
    output: Location | None = Field(
        default=None, description="an annotated .mp4, or a folder for photos"
    )
    export: list[Location] = Field(
        default=[], description="also write this .csv, .eaf, .html or .mcap; may be repeated"
    )
    overwrite: bool = Field(default=False, description="replace output files that exist")
    serve: str | None = Field(
        default=None,
        description=f"[HOST:]PORT for the WebSocket and the viewer, such as {DEFAULT_PORT}",
    )
    token: str | None = Field(default=None, min_length=8, repr=False,
        description="what clients must present; generated if the host is not loopback",
    )  # fmt: skip
    origins: list[str] = Field(
        default=[], description="another web page that may connect, as https://host[:port]"
    )
    tls_cert: Location | None = Field(
        default=None, description="serve over TLS with this PEM certificate chain"
    )
    tls_key: Location | None = Field(
        default=None, description="its private key, unless the same file holds it"
    )
    rosbridge: Annotated[str, Field(pattern=r"^wss?://.")] | None = Field(
        default=None, repr=False, description="publish to rosbridge at ws://HOST:9090"
    )
    mqtt: Annotated[str, Field(pattern=r"^mqtts?://.")] | None = Field(
        default=None,
        repr=False,
        description="publish to mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/TOPIC]",
    )
    database: Location | None = Field(default=None, description="a SQLite file to add episodes to")
    snapshot_days: Annotated[float, Field(ge=0, le=36500)] = Field(
        default=0.0, description="keep a picture of each episode in the database for so long"
    )

    @property
    def inputs(self) -> list[Path]:
        """Files that no output may replace, besides the sources."""
        named = self.detector, self.gaze_model, self.database, self.tls_cert, self.tls_key
        return [path for path in named if path]

    @model_validator(mode="after")
    def _check_needs(self) -> Self:
        for name, needed in NEEDS.items():
            if getattr(self, name) and getattr(self, needed) is None:
                raise ValueError(f"{name} needs {needed}")
        return self

    @field_validator("export", "origins", mode="before")
    @classmethod
    def _allow_one(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("sources", mode="before")
    @classmethod
    def _allow_bare_urls(cls, sources: Any) -> Any:
        if not isinstance(sources, list):
            return sources
        return [{"url": s} if isinstance(s, str | int) else s for s in sources]

    @field_validator("serve")
    @classmethod
    def _check_port(cls, serve: str | None) -> str | None:
        port = serve and serve.rpartition(":")[2]
        if port is not None and not (port.isdecimal() and int(port) < 65536):
            raise ValueError(f"should be [HOST:]PORT, such as {DEFAULT_PORT}")
        return serve


class _Loader(yaml.SafeLoader):
    """Leaves each value as the text that was written, for its option to interpret.

    YAML's own guesses would turn a camera called 010 into 8, and a zone called "no" into false.
    """

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [str(key.value) for key, _ in node.value]
        for number, (key, _) in enumerate(node.value):
            if keys[number] in keys[:number]:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is repeated", key.start_mark)
        values = super().construct_mapping(node, deep)
        return {key: value for key, value in values.items() if value is not None}


def read_config(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise JointgazeError(f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, password and all
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise JointgazeError(f"{path}, line {line}: {error.problem}") from None
    except yaml.YAMLError:
        raise JointgazeError(f"{path} is not UTF-8 or UTF-16 text") from None
    if not isinstance(values, dict | None):
        raise JointgazeError(f"{path} should hold `option: value` lines")
    return values or {}
