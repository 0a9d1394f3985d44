"""Every option, with its default and its limits. Flags, YAML and keywords all end up here."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from platformdirs import user_cache_path
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from jointgaze.errors import JointgazeError
from jointgaze_engines.spec import SHIPPED_WEIGHTS, TIERS, Setup

DEFAULT_PORT = 8470

Location = Annotated[Path, AfterValidator(Path.expanduser)]
Probability = Annotated[float, Field(gt=0, lt=1)]
Seconds = Annotated[float, Field(ge=0, le=60)]


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate, naming the first fault but not its value, which may hold a password."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            path = ".".join(map(str, fault["loc"]))
            if fault["type"] != "extra_forbidden":
                cause = fault["msg"].removeprefix("Value error, ")
                raise JointgazeError(f"{path}: {cause[0].lower()}{cause[1:]}") from None
            known = (SourceConfig if len(fault["loc"]) > 1 else cls).model_fields
            nearest = difflib.get_close_matches(str(fault["loc"][-1]), known, n=1, cutoff=0)
            raise JointgazeError(f"{path} is not an option; the nearest is {nearest[0]}") from None


class Options(Model):
    """How pictures are analysed."""

    scene: Literal["room", "sports"] = Field(
        default="room",
        description="sports follows the ball and the players, and leaves out the crowd",
    )
    quality: Literal["fast", "accurate"] = Field(
        default="fast", description="accurate downloads DINOv2-base, and wants a GPU"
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
    hardware_video: bool = Field(
        default=False, description="decode with NVDEC, and encode with NVENC if the card has it"
    )


class SourceConfig(Model):
    url: str
    name: str | None = None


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
    overwrite: bool = Field(default=False, description="replace output files that exist")
    serve: str | None = Field(
        default=None,
        description=f"[HOST:]PORT for the WebSocket and the viewer, such as {DEFAULT_PORT}",
    )
    token: str | None = Field(default=None, min_length=8, repr=False,
        description="what clients must present; generated if the host is not loopback",
    )  # fmt: skip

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


def read_config(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes())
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
