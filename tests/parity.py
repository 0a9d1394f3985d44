"""Runs every network of a back end on drawn scenes, for comparison with another."""

import numpy as np

from jointgaze_engines import spec
from jointgaze_engines.inference import Sight


def findings(inference, scenes):
    pictures = [inference.picture(image) for image, _ in scenes]
    found = inference.detect(pictures, [None] * len(pictures))
    traits = inference.person(pictures, [boxes for _, boxes in scenes])
    rows = zip(inference.scene(pictures), scenes, traits, pictures, strict=True)
    balls = np.zeros((spec.BALL_CANDIDATES, 3), np.float32)
    sights = [Sight(f, boxes, t, balls, (p.width, p.height)) for f, (_, boxes), t, p in rows]
    rows = zip(found, traits, inference.attend(sights), strict=True)
    return [[d.scores[:4], t, a.points, a.states, a.heatmap, a.peak] for d, t, a in rows]


def assert_alike(ours, theirs, tolerance):
    for our_picture, their_picture in zip(ours, theirs, strict=True):
        for got, want in zip(our_picture, their_picture, strict=True):
            assert np.linalg.norm(got - want) <= tolerance * np.linalg.norm(want)
