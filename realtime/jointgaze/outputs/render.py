"""Draws a result on its picture."""

import math
from collections.abc import Collection
from dataclasses import replace

import cv2
import numpy as np

from jointgaze.messages import Group, Person, Result
from jointgaze_engines.pictures import Floats, Image, Pyramid

Colour = tuple[int, int, int]  # BGR

LAYERS = frozenset({"heat", "people", "groups", "labels"})
THUMBNAIL_SIDE = 480
GROUP_COLOURS = ((60, 200, 255), (255, 200, 80), (140, 230, 110), (220, 130, 255), (110, 130, 255))
ALONE = (235, 235, 235)
INK = (24, 20, 18)
HEAT_RANGE = (0.05, 0.3)  # H_F from invisible to fully coloured
HEAT_OPACITY = 0.6
FONT = cv2.FONT_HERSHEY_SIMPLEX
SHIFT = 4  # OpenCV's fractional bits, so that slow motion does not step from pixel to pixel


def draw(result: Result, layers: Collection[str] = LAYERS) -> Image:
    """A copy of the result's picture with the heatmap, heads, gazes, groups and captions."""
    canvas = _Canvas(result.image.copy())
    if "heat" in layers:
        canvas.heat(result.heatmap)
    coloured = [
        (group, GROUP_COLOURS[((group.episode or rank + 1) - 1) % len(GROUP_COLOURS)])
        for rank, group in enumerate(result.groups)
    ]
    shared = {member: (group, colour) for group, colour in coloured for member in group.members}
    for person in result.people if "people" in layers else ():
        own, tint = shared.get(person.id, (None, ALONE))
        canvas.person(person, own, tint, "labels" in layers)
    for row, (group, colour) in enumerate(coloured if "groups" in layers else ()):
        canvas.group(group, colour, row, "labels" in layers)
    return canvas.image


def thumbnail(result: Result) -> bytes:
    """It shows no id, by label or by colour, since `batch` renumbers them afterwards."""
    scale = min(1, THUMBNAIL_SIDE / max(result.width, result.height))
    size = (max(1, round(scale * side)) for side in (result.width, result.height))
    groups = [replace(group, episode=None) for group in result.groups]
    small = replace(result, image=Pyramid(result.image).resized(*size), groups=groups)
    return to_jpeg(draw(small, LAYERS - {"labels"}), 75)


class _Canvas:
    def __init__(self, image: Image) -> None:
        self.image = image
        self.size = np.array(image.shape[1::-1])
        self.unit = max(math.sqrt(self.size.prod()) / 960, 0.5)  # 1 at 720p
        self.stroke = max(1, round(2 * self.unit))

    def heat(self, heatmap: Floats) -> None:
        level = ((heatmap - HEAT_RANGE[0]) / (HEAT_RANGE[1] - HEAT_RANGE[0])).clip(0, 1)
        if not level.any():
            return
        # Only the warm part of the picture is blended, which is a small one.
        cells = np.argwhere(level)[:, ::-1]
        side = len(level)
        low, high = (cells.min(0) - 1).clip(0), (cells.max(0) + 2).clip(max=side)
        (left, top), (right, bottom) = low * self.size // side, high * self.size // side
        region = self.image[top:bottom, left:right]
        if not region.size:
            return
        patch = level[low[1] : high[1], low[0] : high[0]]
        patch = cv2.resize(patch, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC).clip(0, 1)
        opacity = (HEAT_OPACITY * patch**0.8)[..., None].repeat(3, axis=2)
        tint = cv2.applyColorMap((110 + 135 * patch).astype(np.uint8), cv2.COLORMAP_INFERNO)
        kept, added = (
            cv2.resize(x.round().astype(np.uint8), region.shape[1::-1])
            for x in (255 * (1 - opacity), tint * opacity)
        )
        region[:] = cv2.add(cv2.multiply(region, kept, scale=1 / 255), added)

    def person(self, person: Person, group: Group | None, colour: Colour, label: bool) -> None:
        low, high = np.reshape(person.head, (2, 2)) * self.size
        centre, radius = (low + high) / 2, float((high - low).max()) / 2
        arm = 0.45 * min(radius, *(high - low))
        paths = [
            [(x + dx, y), (x, y), (x, y + dy)]
            for x, dx in ((low[0], arm), (high[0], -arm))
            for y, dy in ((low[1], arm), (high[1], -arm))
        ]

        gaze = complex(*person.direction[:2])
        if person.state != "camera" and abs(gaze) > 0.2:
            along = gaze / abs(gaze)
            start = complex(*centre) + along * radius * 0.8
            tip = start + gaze * max(1.3 * radius, 28 * self.unit)
            barb = along * min(abs(tip - start) / 2, 12 * self.unit)
            arrow = [start, tip, tip], [tip - barb * (1 + 0.6j), tip, tip - barb * (1 - 0.6j)]
            paths += [[(z.real, z.imag) for z in path] for path in arrow]
        self._lines(np.array(paths), colour, self.stroke)
        if group:
            towards = np.multiply(group.point, self.size) - centre
            length = float(np.linalg.norm(towards))
            steps = np.arange(1.2 * radius, length - 20 * self.unit, 14 * self.unit)
            dashes = (steps[:, None] + (0, 5 * self.unit))[..., None] / max(length, 1) * towards
            self._lines(centre + dashes, colour, max(1, self.stroke // 2))

        if label and radius > 16 * self.unit:  # a label would hide a smaller head's neighbours
            doing = "looks at camera" if person.state == "camera" else person.action
            self._label(f"{person.id} {doing}", low[0], low[1] - 4 * self.unit, 0.45, colour, INK)

    def group(self, group: Group, colour: Colour, row: int, label: bool) -> None:
        point = np.multiply(group.point, self.size)
        self._circle(point, 15 * self.unit, INK, 3 * self.stroke)
        self._circle(point, 15 * self.unit, colour, self.stroke + 1)
        self._circle(point, 3 * self.unit, colour, cv2.FILLED)
        if label:
            bottom = self.size[1] - (20 + 44 * row) * self.unit
            self._label(group.caption, 20 * self.unit, bottom, 0.8, INK, colour)

    def _lines(self, paths: np.ndarray, colour: Colour, width: int) -> None:
        """Over a shadow, without which they vanish on a pale court or wall."""
        for offset, tint in ((max(1, 0.6 * width), INK), (0, colour)):
            fixed = ((paths + offset) * 2**SHIFT).round().astype(np.int32)
            cv2.polylines(self.image, list(fixed), False, tint, width, cv2.LINE_AA, SHIFT)

    def _circle(self, centre: np.ndarray, radius: float, colour: Colour, width: int) -> None:
        fixed = (centre * 2**SHIFT).round().astype(int).tolist()
        cv2.circle(self.image, fixed, round(radius * 2**SHIFT), colour, width, cv2.LINE_AA, SHIFT)

    def _label(
        self, text: str, left: float, bottom: float, scale: float, ground: Colour, ink: Colour
    ) -> None:
        scale = max(scale * self.unit, 0.35)
        weight, pad = max(1, round(1.6 * scale)), round(10 * scale)
        (width, height), _ = cv2.getTextSize(text, FONT, scale, weight)
        x = int(max(min(left, self.size[0] - width - 2 * pad), 0))
        y = int(max(bottom, height + 2 * pad))
        cv2.rectangle(
            self.image, (x, y - height - 2 * pad), (x + width + 2 * pad, y), ground, cv2.FILLED
        )
        cv2.putText(
            self.image, text, (x + pad, y - round(1.2 * pad)), FONT, scale, ink, weight, cv2.LINE_AA
        )


def to_jpeg(image: Image, quality: int) -> bytes:
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
