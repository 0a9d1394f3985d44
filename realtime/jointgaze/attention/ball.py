"""Follows the ball through its candidates, with the players' gaze choosing among them.

A beam of possible flights is kept, each with its likelihood. Every frame, each may go on to a
candidate near its course, turn sharply as at a hit, or be hidden; and a new one may begin.
"""

from dataclasses import replace

import numpy as np

from jointgaze.attention.estimate import Attention
from jointgaze_engines import spec
from jointgaze_engines.pictures import Floats, stretch

BEAM = 24
# Lengths are in units of the square root of the picture's area.
PLACE_NOISE = 0.015
ACCELERATION = 1.2  # a second, each second: gravity, spin and the camera's pan
HIT_SPEED = 1.5  # a second
HIT_CHANCE = 0.02
ELSEWHERE_CHANCE = 0.002  # a frame, that the ball is not where any flight has it
HIDDEN_CHANCE = 0.95  # weighs a frame in which the ball is none of the candidates
CLUTTER = 5.0  # divides a candidate's odds
GAZE_SHARE = 0.6  # of the belief in where a new flight begins; the rest is spread evenly
COAST_SECONDS = 0.6  # a hidden ball's speed is believed for about so long
LOST_SECONDS = 2.0  # and its place for about so long, after which the gaze decides
SAME_TARGET = 0.3  # a group whose point is this close to the ball is watching it

PLACE, VELOCITY, SEEN, WEIGHT = slice(0, 2), slice(2, 4), 4, 5
_BALL = np.array([word == "ball" for word in spec.TARGETS], np.float32)
_STEPS = (np.arange(spec.HEATMAP_SIDE, dtype=np.float32) + 0.5) / spec.HEATMAP_SIDE


class BallTracker:
    def __init__(self) -> None:
        self._flights = np.zeros((0, WEIGHT + 1))  # each one's last sighting

    def update(
        self, found: Attention, balls: Floats, size: tuple[int, int], time: float
    ) -> Attention:
        """The attention, with its peak and the group nearest the ball moved onto the ball."""
        shape = stretch(*size)
        self._advance(balls[:, :2] * shape, balls[:, 2], _gaze_at(found.heatmap, balls), time)
        if found.peak is None or not len(self._flights):
            return found
        unseen = time - self._flights[:, SEEN, None]
        places = (_expected(self._flights, unseen) / shape).clip(0, 1)
        # The likeliest place, not the likeliest flight: several flights may agree on it.
        near = np.linalg.norm(places[:, None] - places, axis=-1) < 0.03
        support = near @ self._flights[:, WEIGHT]
        best = int(support.argmax())
        trust = float(min(1, 4 * support[best]) * np.exp(-((unseen[best, 0] / LOST_SECONDS) ** 2)))
        ball = (found.peak + trust * (places[best] - found.peak)).astype(np.float32)

        bump = np.exp(-np.square(_STEPS[:, None] - ball) / (2 * 0.03**2))
        heatmap = np.maximum(
            found.heatmap * (1 - trust / 2), trust * np.outer(bump[:, 1], bump[:, 0])
        )
        candidates = list(found.candidates)
        if candidates and np.linalg.norm(candidates[0].point - ball) < SAME_TARGET:
            targets = candidates[0].targets + trust * (_BALL - candidates[0].targets)
            candidates[0] = replace(candidates[0], point=ball, targets=targets)
        return replace(found, peak=ball, heatmap=heatmap, candidates=candidates)

    def _advance(self, places: Floats, scores: Floats, gaze: Floats, time: float) -> None:
        flights = self._flights
        odds = scores.clip(0, 0.97) / (1 - scores.clip(0, 0.97)) / CLUTTER
        unseen = np.maximum(time - flights[:, SEEN, None], 1e-3)
        step = places - flights[:, None, PLACE]
        off_course = places - _expected(flights, unseen)[:, None]
        onward = (1 - HIT_CHANCE) * _density(off_course, 2 * PLACE_NOISE + ACCELERATION * unseen**2)
        hit = HIT_CHANCE * _density(step, PLACE_NOISE + HIT_SPEED * np.minimum(unseen, 0.5))

        continued = np.zeros((len(flights), len(places), WEIGHT + 1))
        continued[..., PLACE], continued[..., VELOCITY] = places, step / unseen[..., None]
        continued[..., WEIGHT] = flights[:, WEIGHT, None] * (onward + hit) * odds
        begun = np.zeros((1, len(places), WEIGHT + 1))
        spare = ELSEWHERE_CHANCE + 1 - flights[:, WEIGHT].sum()
        begun[..., PLACE], begun[..., WEIGHT] = places, spare * gaze * odds
        # Each candidate keeps the course of its likeliest past, and the weight of them all.
        ways = np.concatenate([continued, begun])
        seen = ways[ways[..., WEIGHT].argmax(0), np.arange(len(places))]
        seen[:, SEEN], seen[:, WEIGHT] = time, ways[..., WEIGHT].sum(0)

        hidden = flights.copy()
        hidden[:, WEIGHT] *= HIDDEN_CHANCE
        flights = np.concatenate([seen, hidden])
        flights[:, WEIGHT] /= flights[:, WEIGHT].sum() + spare * HIDDEN_CHANCE
        self._flights = flights[np.argsort(-flights[:, WEIGHT], kind="stable")[:BEAM]]


def _expected(flights: np.ndarray, unseen: np.ndarray) -> np.ndarray:
    return flights[:, PLACE] + flights[:, VELOCITY] * COAST_SECONDS * np.tanh(
        unseen / COAST_SECONDS
    )


def _density(offsets: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    return np.exp(-np.square(offsets).sum(-1) / (2 * deviation**2)) / (2 * np.pi * deviation**2)


def _gaze_at(heatmap: Floats, balls: Floats) -> Floats:
    """How much likelier than elsewhere the gaze makes each candidate."""
    columns, rows = (balls[:, :2] * spec.HEATMAP_SIDE).astype(int).clip(0, spec.HEATMAP_SIDE - 1).T
    root = np.sqrt(heatmap + 1e-6)  # wider than H_F, since gaze trails a ball
    return 1 - GAZE_SHARE + GAZE_SHARE * root[rows, columns] / root.mean()
