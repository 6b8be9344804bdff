"""Findings on how often lines come: silences, and kinds that start, stop, surge or drop."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

from aitools.pipe.logs import kinds, stats
from aitools.pipe.logs.fields import Row
from aitools.pipe.logs.series import Finding, Series
from aitools.pipe.logs.wording import Timeline, counted, duration, times_as_much

RATE = " rate"  # a topic that no field can be called


class Rates:
    """A silence of the whole log is told once, and then taken out of every kind's time."""

    def __init__(self, every: Sequence[Series], timeline: Timeline, lines: int) -> None:
        """`lines` is how many the log has of any kind."""
        self._every, self._timeline = every, timeline
        is_all = timeline.has_times and sum(series.kind.count for series in every) >= 0.9 * lines
        self._silences = _silences(every, timeline) if is_all else []
        self._ends = [timeline.of(after) for _, after in self._silences]
        self._lost = [0, *accumulate(timeline.of(after) - timeline.of(before) - 1 for before, after in self._silences)]
        self._active_ends = list(map(self._active, self._ends))

    def _active(self, position: int) -> int:
        return position - self._lost[bisect_right(self._ends, position)]

    def _real(self, active: int) -> int:
        return min(active + self._lost[bisect_right(self._active_ends, active)], self._timeline.end)

    def findings(self) -> Iterator[Finding]:
        timeline = self._timeline
        for before, after in self._silences:
            start, end = timeline.of(before), timeline.of(after)
            text = (
                f"The log is silent from {timeline.at(start)} to {timeline.at(end)}: no lines at all for"
                f" {duration(end - start)}. The lines before and after:"
            )
            yield Finding(text, (before, after), start, end, ("silence", False), math.inf)
        for series in self._every:
            if series.kind.count >= (4 if series.kind.severity else 8):
                yield from islice(self._of([series], f"lines of kind #{series.kind.number}"), 3)
        if len(failures := [series for series in self._every if series.kind.severity == kinds.FAILED]) > 1:
            yield from self._of(failures, "failures of all kinds")
        if len(self._every) > 1 and timeline.has_times:
            yield from self._of(self._every, "lines of all kinds")

    def _of(self, group: Sequence[Series], subject: str) -> Iterator[Finding]:
        kind = group[0].kind if len(group) == 1 else None
        events = sorted((position, series.kind.stride) for series in group for position in series.positions)
        real, weights = zip(*events, strict=True)
        positions = list(map(self._active, real)) if self._ends else real
        first, last = self._timeline.start, self._active(self._timeline.end) + 1
        shifts = stats.rate_shifts(positions, weights, first, last)
        if kind:
            shifts += _missed_beats(positions, kind.count, first, last, shifts)
        for shift in shifts:
            low, high = bisect_left(positions, shift.start), bisect_left(positions, shift.end)
            count, is_up = sum(weights[low:high]), shift.level > shift.usual
            is_only = count == sum(weights) and not shift.is_gradual
            is_early = shift.start - first <= (last - first) / 100
            is_start_up = is_only and is_early and (shift.end == last or shift.end - first <= (last - first) / 10)
            if is_start_up or (is_up and count < (4 if kind else 20)):
                continue
            start, end = self._real(shift.start), self._real(shift.end - 1)
            if not count:
                start, end = real[low - 1] if low else start, real[low] if low < len(real) else end
            elif is_only:
                start, end = real[0], end if shift.end == last else real[-1]
            text = self._tell(subject, shift._replace(start=start, end=end), count, weights)
            rows = (group[0].rows[low if count else max(0, low - 1)],) if kind else ()
            yield Finding(text, rows, start, end, (RATE, is_up), stats.ratio(shift.level, shift.usual), kind)

    def _tell(self, subject: str, shift: stats.Shift, count: int, weights: Sequence[int]) -> str:
        timeline = self._timeline
        level, usual = timeline.rates(shift.level, shift.usual)
        lines, factor = counted(count, is_exact=max(weights) == 1), times_as_much(shift.level, shift.usual)
        span, is_up, is_lasting = (
            timeline.span(shift.start, shift.end),
            shift.level > shift.usual,
            shift.end >= timeline.end,
        )
        if shift.is_gradual:
            verb = "rose" if is_up else "fell"
            return f"The rate of {subject} {verb} gradually, from {usual} at the start to {level} at the end{factor}."
        if not count:
            return f"{subject.capitalize()} stopped: none {span}, against {usual} otherwise."
        if count == sum(weights):
            return f"New {subject}: {lines} {span}, and none {'before' if is_lasting else 'at any other time'}."
        return (
            f"{subject.capitalize()} {'surged' if is_up else 'dropped'} {span}: {lines} of {sum(weights):,}, which is"
            f" {level} against {usual} otherwise{factor}."
        )


def _silences(every: Sequence[Series], timeline: Timeline) -> list[tuple[Row, Row]]:
    """The rows before and after each."""
    rows = sorted((row for series in every for row in series.rows), key=timeline.of)
    found = [(rows[place - 1], rows[place]) for place in stats.gaps(list(map(timeline.of, rows)))]
    whole = timeline.end - timeline.start
    active = whole - sum(timeline.of(after) - timeline.of(before) for before, after in found)
    return found if active > min(whole / 100, 600) else []  # else it is a quiet log with a burst


def _missed_beats(
    positions: Sequence[int], count: int, first: int, last: int, known: Sequence[stats.Shift]
) -> list[stats.Shift]:
    """Gaps too short to show in a rate, which a kind that comes regularly still makes plain."""
    edges, found = [first, *positions, last], []
    for place in stats.gaps(edges):
        start, end = edges[place - 1] + 1, edges[place]
        if not any(shift.start <= end and start <= shift.end for shift in known):
            usual = count / max(1, last - first - (end - start))
            found.append(stats.Shift(start, end, 0, usual) if place > 1 else stats.Shift(end, last, usual, 0))
    return found
