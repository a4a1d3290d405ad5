from __future__ import annotations

from collections import deque

import moocore
import numpy as np

from hblemo_sampler._algorithm.box import Array

WINDOW = 10
# Exact hypervolumes grow exponentially dearer with the objectives.
MAX_EXACT_OBJECTIVES = 4


class HypervolumeRule:
    """Eq. 17: has the front's hypervolume stood still over the last `WINDOW` generations?"""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._fronts: deque[Array] = deque(maxlen=WINDOW)

    def record(self, front: Array) -> None:
        """Note one generation's feasible front, which may be empty."""
        self._fronts.append(front)

    def is_met(self) -> bool:
        if len(self._fronts) < WINDOW or any(len(front) == 0 for front in self._fronts):
            return False
        measures = self._measures()
        high, low = max(measures), min(measures)
        return high - low <= self._tolerance * (abs(high) + abs(low))

    def _measures(self) -> list[float]:
        points = np.concatenate(self._fronts)
        if points.shape[1] == 1:
            return [float(front.min()) for front in self._fronts]
        # One reference point serves the window. It lies 10% beyond the worst values, or a
        # front of one or two points would have no volume.
        best, width = points.min(axis=0), np.ptp(points, axis=0)
        scaled = [(front - best) / np.where(width > 0, width, 1.0) for front in self._fronts]
        if points.shape[1] <= MAX_EXACT_OBJECTIVES:
            return [moocore.hypervolume(front, ref=1.1) for front in scaled]
        return [moocore.hv_approx(front, ref=1.1, nsamples=1024) for front in scaled]
