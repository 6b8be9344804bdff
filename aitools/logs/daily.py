"""What repeats each day is a log's normal state: busy days, quiet nights, and the backup at two."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean, median

import numpy as np

from aitools.logs.findings import Timeline
from aitools.logs.stats import count_between
from aitools.logs.times import DAY

Measure = Callable[[int, int], float | None]
"""The level from one time to another, with both, or None if there are no lines to tell it."""

_SLOTS = (96, 48, 24, 12, 8)  # into which a day may be cut
_LATE = 1800  # seconds by which a daily event may be early or late
_FEW = 10  # lines, by which two counts may well differ
_DAYS_COMPARED = 7  # on either side

_IN_SLOT = 12  # lines that a slot of the day needs on average


def slot_length(timeline: Timeline, groups: float) -> int | None:
    """Return the seconds in a slot of the day, as few as give each slot one of the `groups` of lines.

    Return None if the log has under two days, or too few lines.
    """
    days = (timeline.end - timeline.start) / DAY * timeline.has_times
    if days < 1.9 or 4 * groups < _SLOTS[-1] * days:
        return None
    return DAY // next((slots for slots in _SLOTS if slots * days <= groups), _SLOTS[-1])


def daily_rhythm(levels: Mapping[int, float], length: int) -> Callable[[int], float] | None:
    """Return a function that gives a slot's level on a normal day, as a multiple of the usual level.

    `levels` are those of slots of `length` seconds. Return None unless slots a day apart are much more alike than
    others.
    """
    slots = DAY // length
    logs = {slot: math.log(level) for slot, level in levels.items()}

    def distances(*lags: int) -> list[float]:
        return [abs(logs[slot + lag] - log) for slot, log in logs.items() for lag in lags if slot + lag in logs]

    same, other = distances(slots), distances(slots // 2, slots * 3 // 4, slots * 5 // 4)
    if len(same) < 4 or not other or all(usual(same) >= 0.6 * usual(other) for usual in (median, fmean)):
        return None
    # Medians, so that one day's incident is no part of the rhythm, taken by turns over days and over times of day.
    shape = dict.fromkeys(range(slots), 0.0)
    for _ in range(2):
        by_day: dict[int, list[float]] = {}
        by_slot: dict[int, list[float]] = {}
        for slot, log in logs.items():
            by_day.setdefault(slot // slots, []).append(log - shape[slot % slots])
        days = {day: median(own) for day, own in by_day.items() if 2 * len(own) > len(logs) / len(by_day)}
        for slot, log in logs.items():
            if slot // slots in days:
                by_slot.setdefault(slot % slots, []).append(log - days[slot // slots])
        # Between two days that disagree, the less remarkable is the normal one.
        shape |= {slot: median(own + [0] * (len(own) % 2 == 0)) for slot, own in by_slot.items()}
    return lambda slot: math.exp(shape[slot % slots])


def _leeway(timeline: Timeline) -> int:
    """Return the seconds by which a daily event may be off. A change to or from summer time adds an hour."""
    return _LATE + 3600 * timeline.is_moved


def missed_runs(timeline: Timeline, times: Sequence[int]) -> list[int]:
    """If the times are those of a daily job, return the indexes of those after which it missed a day."""
    firsts = [0, *(place for place in range(1, len(times)) if times[place] - times[place - 1] > DAY / 2)]
    waits = [times[after] - times[before] for before, after in pairwise(firsts)]
    late = _leeway(timeline)
    is_punctual = timeline.has_times and all((wait + late) % DAY <= 2 * late for wait in waits)
    lasts = [after - 1 for after in (*firsts[1:], len(times))]
    is_job = is_punctual and all(
        times[last] - times[first] < DAY / 4 for first, last in zip(firsts, lasts, strict=True)
    )
    if not is_job or sum(wait <= DAY + late for wait in waits) < (2 if len(times) >= 5 * len(firsts) else 4):
        return []
    waits.append(timeline.end - times[firsts[-1]])
    return [last for last, wait in zip(lasts, waits, strict=True) if wait > DAY + late]


def repeats(timeline: Timeline, start: int, end: int, usual: float, measure: Measure) -> bool:
    """Tell whether a stretch that departs from the `usual` level does so at that time on other days too."""
    if not timeline.has_times or (level := measure(start, end)) is None:
        return False
    if end - start < DAY + _LATE:
        return _is_on_other_days(timeline, start, end, usual, measure)
    # From the first morning to the last evening, say: then it is the nights around it that repeat.
    first, last = max((timeline.start, start - 1), (end + 1, timeline.end), key=lambda span: span[1] - span[0])
    return _LATE < last - first < DAY and _is_on_other_days(timeline, first, last, level, measure)


def rate_repeats(timeline: Timeline, times: Sequence[int], start: int, end: int, usual: float) -> bool:
    """Do as `repeats` does, with the number of `times` in a second as the level."""
    slack = _FEW / (end + 1 - start)

    def rate(first: int, last: int) -> float:
        return count_between(times, first, last) / (last + 1 - first) + slack

    return repeats(timeline, start, end, usual + slack, rate)


def _is_on_other_days(timeline: Timeline, start: int, end: int, usual: float, measure: Measure) -> bool:
    """Tell whether half of the other days come near this stretch's level at about the same time."""
    if (level := measure(start, end)) is None:
        return False
    margin = min((end - start) // 10, _LATE) * (level < usual)  # on another day, a lull's edges may be busy
    start, end = start + margin, end - margin
    bound = level**0.6 * usual**0.4 if min(level, usual) > 0 else 0.6 * level + 0.4 * usual
    step, late = max(5, (end - start) // 4), _leeway(timeline)
    votes = []
    for day in (*range(-_DAYS_COMPARED, 0), *range(1, _DAYS_COMPARED + 1)):
        moves = range(day * DAY - late // step * step, day * DAY + late + 1, step)
        spans = [(max(start + by, timeline.start), min(end + by, timeline.end)) for by in moves]
        sizes = [measure(first, last) for first, last in spans if 2 * (last - first) >= end - start]
        if found := [size for size in sizes if size is not None]:
            is_alike = max(found) >= bound if level > usual else min(found) <= bound
            # A day on which the log has only the minutes before or after that time cannot speak against it.
            if is_alike or (timeline.start <= end + day * DAY and start + day * DAY <= timeline.end):
                votes.append(is_alike)
    return 2 * sum(votes) >= len(votes) > 0


class EvenClock:
    """An EvenClock rescales time to remove outages and the daily cycle, so that normal traffic has a constant rate."""

    def __init__(
        self,
        timeline: Timeline,
        stops: Sequence[tuple[int, int]],
        positions: Sequence[int] = (),
        weights: Sequence[int] = (),
    ) -> None:
        """The clock stands still during each of `stops`, and follows any daily rhythm of the `positions`."""
        start, end = timeline.start, timeline.end + 1
        length = slot_length(timeline, len(positions) / _IN_SLOT)
        self._real = np.unique(
            [*range(start, end, length or end - start), end, *(edge for stop in stops for edge in stop)]
        )
        lefts = self._real[:-1]
        self._speeds = np.ones(len(lefts))
        self.slots = 0  # in a day, if there is a rhythm
        if length:
            whole = (end - start) // length
            counts = np.bincount((np.array(positions) - start) // length, weights, whole)[:whole] / max(weights)
            if rhythm := daily_rhythm(dict(enumerate((counts + 0.5).tolist())), length):
                speeds = np.array(list(map(rhythm, ((lefts - start) // length).tolist())))
                self._speeds, self.slots = speeds / speeds.mean(), DAY // length
        lengths = self._speeds * np.diff(self._real)
        for stop, again in stops:
            lengths[(stop <= lefts) & (lefts < again)] = 0
        self._paced = np.concatenate(([0], np.cumsum(lengths)))
        self.end = math.ceil(self._paced[-1])

    def fit(self, positions: Sequence[int]) -> float:
        """Return the log likelihood ratio by which this clock explains the positions better than a constant rate."""
        return (
            float(np.log(self._speeds[np.searchsorted(self._real, positions, "right") - 1]).sum()) if self.slots else 0
        )

    def paced(self, positions: Sequence[int]) -> list[int]:
        """Convert real times to this clock's times."""
        # The lines of a busy second are spread over all that it lasts on this clock.
        within = np.arange(len(positions)) * 0.618 % 1 * bool(self.slots)
        return sorted(np.interp(within + positions, self._real, self._paced).astype(int).tolist())

    def real(self, paced: int) -> int:
        """Convert one of this clock's times back to real time."""
        return min(round(float(np.interp(paced, self._paced, self._real))), int(self._real[-1]) - 1)
