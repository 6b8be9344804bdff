"""A clock on which a normal log's lines come evenly: it stands still in a silence, and runs slow in the night."""

import math
from collections.abc import Sequence

import numpy as np

from aitools.pipe.logs import daily
from aitools.pipe.logs.times import DAY
from aitools.pipe.logs.wording import Timeline

_IN_SLOT = 12  # lines that a slot of the day needs on average


class EvenClock:
    def __init__(
        self,
        timeline: Timeline,
        stops: Sequence[tuple[int, int]],
        positions: Sequence[int] = (),
        weights: Sequence[int] = (),
    ) -> None:
        """It stops from the first time of each of `stops` to the second, and follows any rhythm of the `positions`."""
        start, end = timeline.start, timeline.end + 1
        length = daily.slot_length(timeline, len(positions) / _IN_SLOT)
        self._real = np.unique(
            [*range(start, end, length or end - start), end, *(edge for stop in stops for edge in stop)]
        )
        lefts = self._real[:-1]
        self._speeds = np.ones(len(lefts))
        self.slots = 0  # in a day, if there is a rhythm
        if length:
            whole = (end - start) // length
            counts = np.bincount((np.array(positions) - start) // length, weights, whole)[:whole] / max(weights)
            if rhythm := daily.rhythm(dict(enumerate((counts + 0.5).tolist())), length):
                speeds = np.array(list(map(rhythm, ((lefts - start) // length).tolist())))
                self._speeds, self.slots = speeds / speeds.mean(), DAY // length
        lengths = self._speeds * np.diff(self._real)
        for stop, again in stops:
            lengths[(stop <= lefts) & (lefts < again)] = 0
        self._paced = np.concatenate(([0], np.cumsum(lengths)))
        self.end = math.ceil(self._paced[-1])

    def fit(self, positions: Sequence[int]) -> float:
        """How much better than an even pace this one explains the positions, as a log likelihood ratio."""
        return (
            float(np.log(self._speeds[np.searchsorted(self._real, positions, "right") - 1]).sum()) if self.slots else 0
        )

    def paced(self, positions: Sequence[int]) -> list[int]:
        # The lines of a busy second are spread over all that it lasts on this clock.
        within = np.arange(len(positions)) * 0.618 % 1 * bool(self.slots)
        return sorted(np.interp(within + positions, self._real, self._paced).astype(int).tolist())

    def real(self, paced: int) -> int:
        return min(round(float(np.interp(paced, self._paced, self._real))), int(self._real[-1]) - 1)
