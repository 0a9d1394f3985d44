"""Totals where one source's joint attention has rested, in seconds."""

from collections import defaultdict

import numpy as np

from jointgaze.messages import FrameMessage

GRID = (27, 48)  # rows and columns
LONGEST_STEP_SECONDS = 5.0


class Dwell:
    def __init__(self) -> None:
        self.grid = np.zeros(GRID)
        self.zones = defaultdict[str, float](float)
        self._last: FrameMessage | None = None

    def update(self, frame: FrameMessage) -> None:
        """The time since the last frame counts for the episodes that are in both."""
        last, self._last = self._last, frame
        if last is None:
            return
        seconds = min(frame.time - last.time, LONGEST_STEP_SECONDS)
        before = {group.episode for group in last.groups}
        lasting = [group for group in frame.groups if group.episode in before]
        for group in lasting:
            row, column = (
                min(int(x * n), n - 1) for x, n in zip(group.point[::-1], GRID, strict=True)
            )
            self.grid[row, column] += seconds
        for zone in {group.zone for group in lasting if group.zone is not None}:
            self.zones[zone] += seconds
