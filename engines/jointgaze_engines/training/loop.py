"""The one optimisation loop that every network uses."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from jointgaze_engines.networks import store
from jointgaze_engines.networks.store import Network

log = logging.getLogger(__name__)

Losses = dict[str, Tensor]
FINE_TUNING_RATE = 0.2  # of a schedule's learning rate
REPORTS = 20  # checkpoints and log lines in a run


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    weight_decay: float = 0.03
    backbone_share: float = 1.0  # of the rate, for pretrained layers; lower forgets them less

    def rate(self, step: int) -> float:
        """A short warm-up, then a cosine to zero."""
        warm = min(1.0, (step + 1) / (0.03 * self.steps))
        return self.learning_rate * warm * (1 + math.cos(math.pi * step / self.steps)) / 2


@dataclass(frozen=True)
class Run:
    """What every stage of a training run shares."""

    out: Path
    seed: int = 0
    length: float = 1.0  # multiplies the number of steps
    device: str = "cpu"
    start: Path | None = None  # weights to fine-tune; without them, backbones come from the hub

    def first_weights(self, kind: type[Network], **from_scratch: bool) -> Network:
        torch.manual_seed(self.seed)
        network = kind(**from_scratch) if self.start is None else store.restore(kind(), self.start)
        return network.to(self.device)


def fit(
    name: str,
    model: nn.Module,
    losses: Callable[[np.random.Generator], Losses],
    validate: Callable[[], dict[str, float]],
    schedule: Schedule,
    run: Run,
) -> None:
    """Minimise the sum of `losses`, from the checkpoint in `run.out` if there is one.

    Each step's randomness depends only on the seed and the step's number, so a resumed run
    ends with the same weights as an unbroken one.
    """
    schedule = replace(
        schedule,
        steps=max(1, round(schedule.steps * run.length)),
        learning_rate=schedule.learning_rate * (FINE_TUNING_RATE if run.start else 1.0),
    )
    trained = {key: p for key, p in model.named_parameters() if p.requires_grad}
    optimiser = torch.optim.AdamW(
        [
            {
                "params": p,
                "weight_decay": schedule.weight_decay if p.ndim > 1 else 0.0,
                "share": schedule.backbone_share if "backbone" in key else 1.0,
            }
            for key, p in trained.items()
        ],
        fused=True,
    )
    checkpoint = run.out / "checkpoints" / f"{name}.pt"
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    first = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=run.device)
        model.load_state_dict(saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        first = saved["step"]
        log.info("%s: resuming after step %d", name, first)

    history: dict[str, list[float]] = defaultdict(list)
    started = time.monotonic()
    for step in range(first, schedule.steps):
        rng = np.random.default_rng([run.seed, step])
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        if run.device != "cpu":
            torch.cuda.manual_seed(int(rng.integers(2**63)))
        for group in optimiser.param_groups:
            group["lr"] = schedule.rate(step) * group["share"]
        model.train()
        parts = losses(rng)
        optimiser.zero_grad()
        torch.stack(list(parts.values())).sum().backward()
        nn.utils.clip_grad_norm_(trained.values(), 5.0)
        optimiser.step()
        for key, value in parts.items():
            history[key].append(value.item())

        done = step + 1
        if done % math.ceil(schedule.steps / REPORTS) == 0 or done == schedule.steps:
            state = {"model": model.state_dict(), "optimiser": optimiser.state_dict(), "step": done}
            torch.save(state, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)
            model.eval()
            with torch.no_grad():
                figures = validate()
            means = {key: float(np.mean(values)) for key, values in history.items()}
            log.info(
                "%s %d/%d, %.0f s | loss %s | validation %s",
                name, done, schedule.steps, time.monotonic() - started,
                _text(means), _text(figures),
            )  # fmt: skip
            history.clear()
    model.eval()


def _text(figures: dict[str, float]) -> str:
    return " ".join(f"{key} {value:.3f}" for key, value in figures.items())
