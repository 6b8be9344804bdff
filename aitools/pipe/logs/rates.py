"""Findings on how often lines come: silences, and kinds that start, stop, surge or drop."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence

from aitools.pipe.logs import daily, kinds, stats
from aitools.pipe.logs.fields import Row
from aitools.pipe.logs.pace import EvenClock
from aitools.pipe.logs.series import Finding, Series, peers
from aitools.pipe.logs.wording import Timeline, counted, duration, times_as_much

RATE = " rate"  # a topic that no field can be called
_LEAST_SURGE = {0: 15, kinds.WARNED: 8, kinds.FAILED: 4}  # lines; one visit may well leave a few


class Rates:
    """A silence of the whole log is told once, and then taken out of every kind's time."""

    def __init__(self, every: Sequence[Series], timeline: Timeline, lines: int) -> None:
        """`lines` is how many the log has of any kind."""
        self._every, self._timeline = every, timeline
        is_all = timeline.has_times and sum(series.kind.count for series in every) >= 0.9 * lines
        self._silences = _silences(every, timeline) if is_all else []
        self._stops = [(timeline.of(before) + 1, timeline.of(after)) for before, after in self._silences]
        self._paces = [EvenClock(timeline, self._stops), EvenClock(timeline, self._stops, *_events(every))]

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
            is_enough = series.kind.count >= (4 if series.kind.severity else 8)
            found = list(self._of([series], f"lines of kind #{series.kind.number}")) if is_enough else []
            yield from (found or list(self._missed_runs(series)))[:3]
        if len(failures := [series for series in self._every if series.kind.severity == kinds.FAILED]) > 1:
            yield from self._of(failures, "failures of all kinds")
        if len(self._every) > 1 and timeline.has_times:
            yield from self._of(self._every, "lines of all kinds")

    def _missed_runs(self, series: Series) -> Iterator[Finding]:
        ends = [*series.positions, self._timeline.end]
        for place in daily.missed_runs(self._timeline, series.positions):
            start, end = ends[place : place + 2]
            text = (
                f"Lines of kind #{series.kind.number} come daily, but stopped: none {self._timeline.span(start, end)}."
            )
            yield Finding(text, (series.rows[place],), start, end, (RATE, False), math.inf, series.kind)

    def _of(self, group: Sequence[Series], subject: str) -> Iterator[Finding]:
        kind = group[0].kind if len(group) == 1 else None
        real, weights = _events(group)
        timeline, tests = self._timeline, peers(group[0], self._every) if kind else 2
        # A kind with too few lines to show a rhythm of its own may still follow that of the whole log.
        own = EvenClock(timeline, self._stops, real, weights)
        pace = max((*self._paces, own), key=lambda pace: pace.fit(real) - (pace is own) * own.slots / 2)
        positions, last = pace.paced(real), pace.end
        shifts = stats.rate_shifts(positions, weights, 0, last, tests)
        if kind:
            shifts += _missed_beats(positions, kind.count, last, shifts)
        for shift in shifts:
            low, high = bisect_left(positions, shift.start), bisect_left(positions, shift.end)
            count, is_up = sum(weights[low:high]), shift.level > shift.usual
            is_only = count == sum(weights) and not shift.is_gradual
            is_start_up = is_only and shift.start <= last / 100 and (shift.end == last or shift.end <= last / 10)
            if is_start_up or (is_up and count < (_LEAST_SURGE[kind.severity] if kind else 20)):
                continue
            start, end = pace.real(shift.start), timeline.end if shift.end == last else pace.real(shift.end - 1)
            if pace.slots and not shift.is_gradual:
                speed = (shift.end - shift.start) / (end + 1 - start)
                shift = shift._replace(level=shift.level * speed, usual=shift.usual * speed)
            if daily.rate_repeats(timeline, real, start, end, shift.usual * len(real) / sum(weights)):
                continue
            if not count:
                start, end = real[low - 1] if low else start, real[low] if low < len(real) else end
            elif is_only:
                start, end = real[0], end if shift.end == last else real[-1]
            text = self._tell(subject, shift._replace(start=start, end=end), count, weights, bool(pace.slots))
            rows = (group[0].rows[low if count else max(0, low - 1)],) if kind else ()
            yield Finding(text, rows, start, end, (RATE, is_up), stats.ratio(shift.level, shift.usual), kind)

    def _tell(self, subject: str, shift: stats.Shift, count: int, weights: Sequence[int], is_daily: bool) -> str:
        timeline, otherwise = self._timeline, "at that time on other days" if is_daily else "otherwise"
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
            return f"{subject.capitalize()} stopped: none {span}, against {usual} {otherwise}."
        if count == sum(weights):
            return f"New {subject}: {lines} {span}, and none {'before' if is_lasting else 'at any other time'}."
        return (
            f"{subject.capitalize()} {'surged' if is_up else 'dropped'} {span}: {lines} of {sum(weights):,}, which is"
            f" {level} against {usual} {otherwise}{factor}."
        )


def _events(group: Sequence[Series]) -> tuple[Sequence[int], Sequence[int]]:
    """The positions of the rows in order, and how many lines each stands for."""
    positions, weights = zip(
        *sorted((at, series.kind.stride) for series in group for at in series.positions), strict=True
    )
    return positions, weights


def _silences(every: Sequence[Series], timeline: Timeline) -> list[tuple[Row, Row]]:
    """The rows before and after each."""
    rows = sorted((row for series in every for row in series.rows), key=timeline.of)
    positions = list(map(timeline.of, rows))
    found = [
        (rows[place - 1], rows[place])
        for place in stats.gaps(positions)
        for start, end in [(positions[place - 1] + 1, positions[place] - 1)]
        if not daily.rate_repeats(timeline, positions, start, end, len(rows) / (timeline.end - timeline.start))
    ]
    whole = timeline.end - timeline.start
    active = whole - sum(timeline.of(after) - timeline.of(before) for before, after in found)
    return found if active > min(whole / 100, 600) else []  # else it is a quiet log with a burst


def _missed_beats(positions: Sequence[int], count: int, last: int, known: Sequence[stats.Shift]) -> list[stats.Shift]:
    """Gaps too short to show in a rate, which a kind that comes regularly still makes plain."""
    edges, found = [0, *positions, last], []
    for place in stats.gaps(edges):
        start, end = edges[place - 1] + 1, edges[place]
        if stats.has_beat(edges) and not any(shift.start <= end and start <= shift.end for shift in known):
            usual = count / max(1, last - (end - start))
            found.append(stats.Shift(start, end, 0, usual) if place > 1 else stats.Shift(end, last, usual, 0))
    return found
