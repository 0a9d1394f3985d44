"""The one optimisation loop that every network uses."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from jointgaze_engines import spec
from jointgaze_engines.networks import store
from jointgaze_engines.networks.store import Network

log = logging.getLogger(__name__)

T = TypeVar("T")
Arrays = Sequence[np.ndarray]
Losses = dict[str, Tensor]
FINE_TUNING_RATE = 0.2  # of a schedule's learning rate
CHECKPOINTS = 20  # in a stage
VALIDATIONS = 4


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    weight_decay: float = 0.03
    backbone_share: float = 1.0  # of the rate, for pretrained layers; lower forgets them less

    def rate(self, progress: float) -> float:
        """A short warm-up, then a cosine to zero."""
        warm = min(1.0, (progress + 1 / self.steps) / 0.03)
        return self.learning_rate * warm * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class Run:
    """What every stage of a training run shares."""

    out: Path
    seed: int = 0
    length: float = 1.0  # multiplies the number of steps
    device: str = "cpu"
    start: Path | None = None  # weights to fine-tune; without them, backbones come from the hub
    tier: spec.Tier = spec.FAST
    adapt: bool = False  # train the scene backbone's adapters, which makes its stage far slower
    workers: int = 0  # processes that prepare batches
    minutes: float = math.inf  # a stage that would take longer runs its schedule in fewer steps

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    def batch(self, on_gpu: int) -> int:
        return on_gpu if self.on_gpu else max(2, on_gpu // 8)

    def autocast(self) -> torch.autocast:
        return torch.autocast("cuda" if self.on_gpu else "cpu", torch.bfloat16, self.on_gpu)

    def first_weights(self, kind: type[Network], **from_scratch: bool) -> Network:
        torch.manual_seed(self.seed)
        if self.start is None:
            return self.place(store.fill_dinos(kind(self.tier, **from_scratch)))
        return self.place(store.restore(kind(self.tier), self.start))

    def place(self, network: Network) -> Network:
        if self.on_gpu:
            torch.backends.cuda.matmul.allow_tf32 = True
            torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles afresh for every shape
            for dino in store.dinos(network):
                dino.vit.bfloat16()
        return network.to(self.device)

    def prepared(self, make: Callable[[T], Arrays], items: Iterable[T]) -> Iterator[list[Tensor]]:
        """What `make` gives for each item, in order, on the device."""
        loader: Any = DataLoader(
            list(items),  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=lambda item: [torch.from_numpy(x) for x in make(item)],  # type: ignore[arg-type]
            num_workers=self.workers,
            multiprocessing_context="fork" if self.workers else None,  # to share decoded photos
            worker_init_fn=lambda _: cv2.setNumThreads(0),
            pin_memory=self.on_gpu,
        )
        for batch in loader:
            yield [x.to(self.device, non_blocking=True) for x in batch]


def fit(
    name: str,
    model: nn.Module,
    draw: Callable[[np.random.Generator], Arrays],
    losses: Callable[..., Losses],
    validate: Callable[[], dict[str, float]],
    schedule: Schedule,
    run: Run,
) -> None:
    """Minimise the sum of `losses` on drawn batches, from the checkpoint in `run.out` if any.

    Each step's randomness depends only on the seed and the step's number, so a resumed run
    ends with the same weights as an unbroken one.
    """
    schedule = replace(
        schedule,
        steps=max(1, round(schedule.steps * run.length)),
        learning_rate=schedule.learning_rate * (FINE_TUNING_RATE if run.start else 1.0),
    )
    optimiser = _optimiser(model, schedule)
    trained = [p for group in optimiser.param_groups for p in group["params"]]
    checkpoint = run.out / "checkpoints" / f"{run.tier.name}-{name}.pt"
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    first, spent, progress = 0, 0.0, 0.0
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=run.device)
        store.load_own_state(model, saved["model"])
        optimiser.load_state_dict(saved["optimiser"])
        first, spent, progress = saved["clock"]
        log.info("%s: resuming after step %d", name, first)

    history: dict[str, list[Tensor]] = defaultdict(list)
    steps = range(first, schedule.steps if progress < 1 else first)
    batches = run.prepared(lambda step: draw(np.random.default_rng([run.seed, step])), steps)
    started = time.monotonic() - spent
    model.train()
    for step, batch in zip(steps, batches, strict=True):
        seed = int(np.random.SeedSequence([run.seed, step]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if run.on_gpu:
            torch.cuda.manual_seed(seed)
        for group in optimiser.param_groups:
            group["lr"] = schedule.rate(progress) * group["share"]
        parts = losses(*batch)
        optimiser.zero_grad()
        torch.stack(list(parts.values())).sum().backward()
        nn.utils.clip_grad_norm_(trained, 5.0)
        optimiser.step()
        for key, value in parts.items():
            history[key].append(value.detach())

        spent, before = time.monotonic() - started, progress
        progress = min(1.0, max((step + 1) / schedule.steps, spent / 60 / run.minutes))
        if _passes(before, progress, CHECKPOINTS):
            state = {"model": store.own_state(model), "optimiser": optimiser.state_dict()}
            torch.save(
                state | {"clock": (step + 1, spent, progress)}, checkpoint.with_suffix(".part")
            )
            checkpoint.with_suffix(".part").replace(checkpoint)
            means = {key: torch.stack(values).mean().item() for key, values in history.items()}
            log.info("%s: step %d, %.0f s, loss %s", name, step + 1, spent, _text(means))
            history.clear()
        if _passes(before, progress, VALIDATIONS):
            model.eval()
            with torch.no_grad():
                log.info("%s: held out, %s", name, _text(validate()))
            model.train()
        if progress == 1:
            break
    model.eval()


def _optimiser(model: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    groups = defaultdict(list)
    for key, p in model.named_parameters():
        if p.requires_grad:
            share = schedule.backbone_share if "backbone" in key else 1.0
            groups[schedule.weight_decay if p.ndim > 1 else 0.0, share].append(p)
    return torch.optim.AdamW(
        [{"params": ps, "weight_decay": decay, "share": s} for (decay, s), ps in groups.items()],
        fused=True,
    )


def _passes(before: float, after: float, marks: int) -> bool:
    return math.floor(after * marks + 1e-9) > math.floor(before * marks + 1e-9)


def _text(figures: dict[str, float]) -> str:
    return " ".join(f"{key} {value:.3f}" for key, value in figures.items())
