"""The baseline says what is normal at each time: busy days, quiet nights and weekends, and the backup at two."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from aitools.logs.series import Flags, Floats, Seconds, Series, quantile, ratio
from aitools.logs.stamps import DAY, HOUR

_SHORTEST_LOG = 14 * HOUR  # A shorter log cannot hold both a day and a night.
_LONGEST_LOG = 1000 * DAY  # A longer one has a stray date, or too few lines in a day to show a cycle.
_SLOT_LENGTHS = (600, 1200, 1800, HOUR, 2 * HOUR)  # The day is cut into the shortest that hold enough lines.
_LINES_IN_SLOT = 30  # So many vary by about a fifth by chance.
_SMOOTHING = 7 * HOUR  # A running median this wide follows a night, and ignores an incident of up to half its width.
LONG_QUIET = _SMOOTHING / 3  # Even what the smoothing leaves of a night lasts this long.
_BUSY = 0.85  # This quantile of the traffic is the busy level. More than that is a surge, and no time of day.
_GRADE_RATIO, _GRADES_IN_BIN = 1.15, 3  # Traffic is graded finely, but a level is learned from several grades.
_TRAFFIC_JUMP = 1.5  # Traffic changes by this ratio from one hour to the next when an office opens or closes.
_LEAST_RATE = 0.02  # This share of the mean is expected even at the quietest time, so that a stop is still a change.
_PRIOR_LINES = 2  # A share in a few lines proves little, so this many more are assumed to have the mean.
_LULL_RATIO = 2.5  # Traffic that is this much lower for hours is worth a mention, though it may be ordinary.
_FIRST_SATURDAY = 2 * DAY  # The epoch began on a Thursday.
_ZONE_SLACK = 10 * HOUR  # A log in UTC has its users' weekend this much earlier or later.

LATE = 1800  # A daily event may be this many seconds early or late.
_DAYS_COMPARED = 7  # Days further off on either side say little of today's habits.
_ALIKE = 0.6  # Another day is alike if it goes this far from the usual level towards the level in question.
_FEW_LINES = 10  # Two counts may well differ by this much.
_LEAST_MOVE = 5  # A span is moved over another day in steps of a quarter of its length, or at least so many seconds.


class Baseline:
    """A Baseline learns a log's daily cycle from its traffic, and gives the level that any series should have.

    Traffic is normal if it is the median of the weekdays at that time. Where there is no other weekday to compare,
    and at weekends, its slow falls are normal too. A series should be as it is at other times of equal traffic.
    """

    def __init__(self, traffic: Series, *, has_times: bool, is_clock_moved: bool) -> None:
        """`traffic` is the rate of the log's routine lines. A clock is moved by the start or end of summer time."""
        self.start, self.end = float(traffic.starts[0]), float(traffic.ends[-1])
        self.lulls: list[tuple[float, float]] = []  # long quiet times that may be a night or a weekend
        self._traffic, self._has_times, self._has_profile = traffic, has_times, False
        self._late = LATE + HOUR if is_clock_moved else LATE
        self._midnight, self._slot, self._grades = self.start // DAY * DAY, DAY, np.zeros(1, np.intp)
        if has_times and _SHORTEST_LOG <= self.end - self.start <= _LONGEST_LOG:
            self._learn(traffic)

    def _learn(self, traffic: Series) -> None:
        """Give each slot of time a grade, which is higher the less traffic is normal then."""
        rate = float(traffic.mean(self.start, self.end))
        self._slot = next((slot for slot in _SLOT_LENGTHS if rate * slot >= _LINES_IN_SLOT), _SLOT_LENGTHS[-1])
        starts = np.arange(self._midnight, (self.end // DAY + 1) * DAY, self._slot)
        lines, seconds = traffic.sums(starts, starts + self._slot - 1)
        if not (is_seen := seconds >= self._slot / 2).any():
            return
        logs, is_weekend = np.log((lines + 1) / np.where(is_seen, seconds, np.nan)), _is_weekend(starts)
        weekdays = np.where(is_weekend, np.nan, logs).reshape(-1, DAY // self._slot).T
        counts = (~np.isnan(weekdays)).sum(axis=1)
        self._has_profile = bool(counts.min() >= 2)
        if self._has_profile:
            # Of two days that disagree, the one nearer to the hours around it is the normal one.
            around = np.where(np.isnan(weekdays), np.nan, self._smoothed(logs).reshape(weekdays.T.shape).T)
            tie_breaks = np.where(counts % 2 == 0, np.nanmean(around, axis=1), np.nan)
            profile = np.resize(_medians(np.column_stack((weekdays, tie_breaks))), len(logs))
            parts = np.split(logs - profile, np.flatnonzero(np.diff(is_weekend)) + 1)
            falls = np.fmin(np.concatenate([self._smoothed(part) for part in parts]), 0)
            normal = profile + np.where(_is_weekend(starts, _ZONE_SLACK), falls, 0)
        else:
            is_seen &= ~_is_stop(lines, seconds)
            smoothed = self._smoothed(np.where(is_seen, logs, np.nan))
            profile = np.full(len(logs), quantile(smoothed[is_seen], _BUSY))
            normal = np.fmin(smoothed, profile)
        normal = np.interp(starts, starts[is_seen], normal[is_seen])
        self._grades = np.rint((normal.max() - normal) / np.log(_GRADE_RATIO)).astype(np.intp)
        is_lull = is_seen & (profile - normal > np.log(_LULL_RATIO))
        edges = self._midnight + self._slot * np.flatnonzero(np.diff(is_lull, prepend=False, append=False))
        spans = np.clip(edges.reshape(-1, 2), self.start, self.end).tolist()
        self.lulls = [(start, end) for start, end in spans if end - start >= LONG_QUIET]

    def _smoothed(self, logs: Floats) -> Floats:
        half = _SMOOTHING // self._slot // 2
        return _medians(sliding_window_view(np.pad(logs, half, constant_values=np.nan), 2 * half + 1))

    def _grades_at(self, times: Floats) -> NDArray[np.intp]:
        return self._grades.take(((times - self._midnight) / self._slot).astype(np.intp), mode="clip")

    def slot_edges(self) -> Floats:
        """Return the times at which the expected level of a series may change."""
        return self._midnight + self._slot * (np.flatnonzero(np.diff(self._grades)) + 1.0)

    def expected(self, series: Series, is_normal: Flags, slots_later: int = 0) -> Floats:
        """Return the level that each cell should have, judging by the cells that are marked as normal."""
        weights = series.weights * is_normal
        mean = float(series.levels @ weights / weights.sum())
        if len(self._grades) == 1:
            return np.full(len(weights), mean)
        grades = self._grades_at(series.starts)
        bins = grades // _GRADES_IN_BIN
        totals, centres, sizes = (np.bincount(bins, cells * weights) for cells in (series.levels, grades, 1))
        known = np.flatnonzero(sizes)
        levels = totals[known] / sizes[known]
        if not (series.is_number or series.is_rate):
            levels += (mean - levels) * _PRIOR_LINES / (sizes[known] + _PRIOR_LINES)
        grades = self._grades_at(series.starts + slots_later * self._slot) if slots_later else grades
        expected: Floats = np.interp(grades, centres[known] / sizes[known], levels)
        return expected if series.is_number else np.maximum(expected, _LEAST_RATE * mean)

    def is_rough(self, start: float, end: float) -> bool:
        """Tell whether the daily cycle is only roughly known for a span, since no other day is sure to be like it."""
        is_weekend = 2 * _is_weekend(np.linspace(start, end), _ZONE_SLACK).mean() > 1
        return bool(self._grades.any() and (is_weekend or not self._has_profile))

    def follows_traffic(self, start: float, end: float, sudden_edges: Floats, *, is_fall: bool) -> bool:
        """Tell whether a span is a fall for much of a weekend, or has sudden edges only where the traffic has."""
        if is_fall and end - start > DAY / 2 and _is_weekend([start, end], _ZONE_SLACK).all():
            return True
        before, after = (self._traffic.mean(sudden_edges + by, sudden_edges + by + HOUR) for by in (-HOUR, 0))
        return all(ratio(*pair) > _TRAFFIC_JUMP for pair in zip(before.tolist(), after.tolist(), strict=True))

    def is_daily(self, series: Series, start: float, end: float, usual: float) -> bool:
        """Tell whether half of the other days depart from the `usual` level as a span does, at about the same time."""
        level = float(series.mean(start, end))
        if end - start >= DAY + LATE:  # It may be the night before it or after it that repeats.
            start, end = max((self.start, start - 1), (end + 1, self.end), key=lambda span: span[1] - span[0])
            level, usual = float(series.mean(start, end)), level
        if not self._has_times or not 0 <= end - start < DAY + LATE or np.isnan(level):
            return False
        sign = 1 if level > usual else -1
        if sign < 0:  # On another day, the edges of a quiet time may be busy.
            margin = min((end - start) // 10, LATE)
            start, end = start + margin, end - margin
        bound = usual + _ALIKE * (level - usual)
        if series.is_rate:  # Rates are compared by ratio, after allowing for small counts.
            slack = _FEW_LINES / (end + 1 - start)
            bound = (level + slack) ** _ALIKE * (usual + slack) ** (1 - _ALIKE) - slack
        days = DAY * np.delete(np.arange(-_DAYS_COMPARED, _DAYS_COMPARED + 1), _DAYS_COMPARED)
        steps = 1 + int(self._late // max(_LEAST_MOVE, (end - start) // 4))
        moves = days[:, None] + np.linspace(-self._late, self._late, 2 * steps + 1)
        firsts, lasts = np.maximum(start + moves, self.start), np.minimum(end + moves, self.end)
        levels = np.where(2 * (lasts - firsts) >= end - start, series.mean(firsts, lasts), np.nan)
        is_alike = (sign * (levels - bound) >= 0).any(axis=1)
        # A day on which the log has only the minutes before or after that time cannot speak against it.
        votes = is_alike | ((self.start <= end + days) & (start + days <= self.end) & ~np.isnan(levels).all(axis=1))
        is_weekend = _is_weekend((start + end) / 2)
        peers = votes & (_is_weekend((start + end) / 2 + days) == is_weekend)
        # A working day is no model for a surge at a quiet weekend, nor the weekend for a drop on a working day.
        if series.is_rate and self.lulls and peers.any() and is_weekend == (sign > 0):
            votes = peers
        return any(2 * (is_alike & some).sum() >= some.sum() > 0 for some in (votes, peers))


def _is_stop(lines: Floats, seconds: Floats) -> Flags:
    """Flag the runs of slots without any line that follow a busy slot and end at one. Even a night has some traffic."""
    is_stop, active = np.zeros(len(lines), np.bool_), np.flatnonzero(lines >= 1)
    is_busy = lines >= np.maximum(seconds * lines.sum() / seconds.sum() / 2, _FEW_LINES)
    for before, after in pairwise(active.tolist()):
        is_stop[before + 1 : after] = (
            is_busy[max(before - 1, 0) : before + 1].any() and is_busy[after : after + 2].any()
        )
    return is_stop


def _is_weekend(times: Seconds, slack: int = 0) -> Flags:
    flags: Flags = np.add(times, slack - _FIRST_SATURDAY) % (7 * DAY) < 2 * (DAY + slack)
    return flags


def _medians(rows: Floats) -> Floats:
    """Return the median of each row, leaving out NaN. A row that has nothing else gives NaN."""
    middles = (~np.isnan(rows)).sum(axis=1) // 2
    medians: Floats = np.sort(rows, axis=1)[np.arange(len(rows)), middles]
    return medians
