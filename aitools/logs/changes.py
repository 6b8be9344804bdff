"""Changes in a log are sought in how often lines come, in their numbers, and in their other values.

`find` is the entry point. `stats` does the tests, and `daily` rules out what happens every day.
"""

import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, compress, pairwise
from operator import and_, ne, truediv
from statistics import fmean, median_low
from typing import NamedTuple

from aitools.logs import daily, stats, templates
from aitools.logs.daily import EvenClock
from aitools.logs.findings import (
    MOST_GROUPS,
    Finding,
    Series,
    Timeline,
    amount,
    brief,
    counted,
    duration,
    has_codes,
    peers,
    times_as_much,
)
from aitools.logs.grouping import grouped, picked
from aitools.logs.tally import EXTREMES, Extreme, FieldTally, Row

RATE = " rate"  # a topic that no field can be called
_LEAST_SURGE = {0: 15, templates.WARNED: 8, templates.FAILED: 4}  # lines; one visit may well leave a few

_GAUGE = re.compile(
    r"(?i)depth|size|us(?:ed|age)|lag|behind|mem|heap|rss|queue|free|conn|pending|backlog|load|temp|open|wait"
)
_COUNTER = re.compile(r"(?i)total|uptime|elapsed|processed|progress")
_SHARE = re.compile(r"(?i)rate|ratio|pct|percent|avail")
_IN_SLOT = 3  # lines that a slot of the day needs on average
_CLUSTER = 30  # extreme lines so close together that they are an event

_MOST_NAMED = 6


class Rates:
    """Rates finds changes in how often lines come.

    A silence of the whole log is reported once, and is then left out of every kind's time.
    """

    def __init__(self, every: Sequence[Series], timeline: Timeline, lines: int) -> None:
        """`lines` is the number of lines in the log that have a kind."""
        self._every, self._timeline = every, timeline
        is_all = timeline.has_times and sum(series.kind.count for series in every) >= 0.9 * lines
        self._silences = _silences(every, timeline) if is_all else []
        self._stops = [(timeline.of(before) + 1, timeline.of(after)) for before, after in self._silences]
        self._paces = [EvenClock(timeline, self._stops), EvenClock(timeline, self._stops, *_events(every))]

    def findings(self) -> Iterator[Finding]:
        """Yield the silences, and the changes in rate of each kind, of all failures, and of all lines."""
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
        if len(failures := [series for series in self._every if series.kind.severity == templates.FAILED]) > 1:
            yield from self._of(failures, "failures of all kinds")
        if len(self._every) > 1 and timeline.has_times:
            yield from self._of(self._every, "lines of all kinds")

    def _missed_runs(self, series: Series) -> Iterator[Finding]:
        """Yield a finding for each time that a daily job did not run."""
        ends = [*series.positions, self._timeline.end]
        for place in daily.missed_runs(self._timeline, series.positions):
            start, end = ends[place : place + 2]
            text = (
                f"Lines of kind #{series.kind.number} come daily, but stopped: none {self._timeline.span(start, end)}."
            )
            yield Finding(text, (series.rows[place],), start, end, (RATE, False), math.inf, series.kind)

    def _of(self, group: Sequence[Series], subject: str) -> Iterator[Finding]:
        """Yield the changes in the combined rate of a group of kinds, which `subject` names."""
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
        """Return the sentence for a change in rate."""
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
    """Return the positions of the rows in order, and how many lines each stands for."""
    positions, weights = zip(
        *sorted((at, series.kind.stride) for series in group for at in series.positions), strict=True
    )
    return positions, weights


def _silences(every: Sequence[Series], timeline: Timeline) -> list[tuple[Row, Row]]:
    """Return the rows before and after each silence of the whole log that is not daily."""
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
    """Return the gaps that are too short to show in a rate, but stand out in a kind that comes regularly."""
    edges, found = [0, *positions, last], []
    for place in stats.gaps(edges):
        start, end = edges[place - 1] + 1, edges[place]
        if stats.has_beat(edges) and not any(shift.start <= end and start <= shift.end for shift in known):
            usual = count / max(1, last - (end - start))
            found.append(stats.Shift(start, end, 0, usual) if place > 1 else stats.Shift(end, last, usual, 0))
    return found


def _number_findings(series: Series, field: FieldTally, tests: int) -> list[Finding]:
    """Return the shifts and outliers of a numeric field, in all its lines or for each label such as a host."""
    sizes, values = series.sizes[field], series.values[field]
    places = list(compress(range(len(values)), map(sizes.__contains__, values)))
    if is_counter(field, [sizes[value] for value in picked(values, places)]):
        return []
    labels = [(other, grouped(picked(series.values[other], places))) for other in _labels(series)]
    ways: list[list[tuple[str, Sequence[int]]]] = [
        [(f"For {other.column.name} {brief(label)}, ", picked(places, own)) for label, own in groups.items()]
        for other, groups in labels
    ]
    # Disks that are each at their own level are looked at one by one. Other lines are first taken together.
    apart = [way for way in ways if _explains([[sizes[values[place]] for place in own] for _, own in way])]
    shifts: list[Finding] = []
    together: list[tuple[str, Sequence[int]]] = [("", places)]
    for way in [*apart, together, *(way for way in ways if way not in apart)]:
        if shifts := [shift for where, own in way for shift in _shifts(series, field, own, where, tests * len(way))]:
            break
    outliers = [found for is_up in (True, False) if (found := _outliers(series, field, places, is_up, tests))]
    news = [
        outlier
        for outlier in outliers
        if not any(
            shift.topic == outlier.topic and (shift.rows == outlier.rows or outlier.size < 3 * shift.size)
            for shift in shifts
        )
    ]
    return shifts + news or list(_cluster(series, field, places))


def is_counter(field: FieldTally, sizes: Sequence[float]) -> bool:
    """Tell whether a number only counts up, as it is meant to."""
    name, example = field.column.name, field.highest[0].value
    may_count = _COUNTER.search(name) or (example.replace(b"/", b"").isdigit() and not _GAUGE.search(name))
    rises = sum(before < after for before, after in pairwise(sizes))
    return bool(may_count) and len(sizes) > 5 and rises >= 0.9 * (len(sizes) - 1)


def _labels(series: Series) -> list[FieldTally]:
    """Return the fields that may name what a number is about, such as a host. They have few values, which alternate."""
    few = [field for field in series.values if field.counts and len(field.counts) <= MOST_GROUPS]
    turns = {field: sum(map(ne, series.values[field], series.values[field][1:])) for field in few}
    return [field for field in few if field not in series.sizes and turns[field] > len(series.rows) / 20][:3]


def _explains(groups: list[list[float]]) -> bool:
    """Tell whether numbers vary much less within these groups than they do all together."""

    def spread(sizes: list[float]) -> float:
        middle = median_low(sizes)
        return sum(abs(size - middle) for size in sizes)

    return sum(map(spread, groups)) < 0.7 * spread(list(chain(*groups)))


def _mostly(series: Series, places: Sequence[int]) -> str:
    """Return a sentence that names a value which these rows have and most others lack, if there is one."""
    for field in _labels(series) if len(places) >= 5 else ():
        labels = series.values[field]
        [(label, count)] = Counter(picked(labels, places)).most_common(1)
        if count >= 0.9 * len(places) and 2 * (labels.count(label) - count) < len(labels) - len(places):
            return f" {'All' if count == len(places) else 'Most'} have {field.column.name} {brief(label)}."
    return ""


def _limit(field: FieldTally, sizes: Sequence[float]) -> float | None:
    """Return 1 or 100 if the number is a share that is usually near that limit, and otherwise None."""
    highest = field.highest[0]
    limit = 100 if highest.value.endswith(b"%") or (highest.size > 1 and _SHARE.search(field.column.name)) else 1
    return limit if highest.size <= limit and 0.8 * limit <= median_low(sizes) else None


def _daily_factors(timeline: Timeline, positions: Sequence[int], sizes: Sequence[float]) -> list[float]:
    """Return for each line how many times its usual size the number is at that time on a normal day."""
    if min(sizes) >= 0 < max(sizes) and (length := daily.slot_length(timeline, len(sizes) / _IN_SLOT)):
        slots = [(position - timeline.start) // length for position in positions]
        least = stats.quantile(sorted(size for size in sizes if size), 0.5) / 20
        levels = {slot: max(median_low(picked(sizes, own)), least) for slot, own in grouped(slots).items()}
        if rhythm := daily.daily_rhythm(levels, length):
            return list(map(rhythm, slots))
    return [1] * len(sizes)


def _is_common(size: float, sizes: Sequence[float]) -> bool:
    return sum(stats.ratio(size, other) <= 1.5 for other in sizes) >= 12


def _level_shifts(
    series: Series, field: FieldTally, positions: Sequence[int], sizes: Sequence[float], tests: int
) -> Iterator[tuple[stats.Shift, float]]:
    """Yield the shifts in a number's level that are not daily, each with its ratio to the usual level."""
    timeline = series.timeline
    factors = _daily_factors(timeline, positions, sizes)
    even = list(map(truediv, sizes, factors))
    found = [(shift, stats.ratio(shift.level, shift.usual)) for shift in stats.level_shifts(even, tests)]
    if even != sizes:  # a rhythm is only roughly known, and dividing by it makes shifts of a small number's rounding
        rounding = min(after - before for before, after in pairwise(sorted(set(sizes))))
        # Nor is it known just when the day begins, so a few lines must be unusual for any time of day.
        found = [
            (shift, times)
            for shift, times in found
            if abs(shift.level - shift.usual) * median_low(factors[shift.start : shift.end]) > 3 * rounding
            and (
                times >= 1.5
                if shift.end - shift.start >= 12
                else times >= 3 and not _is_common(median_low(sizes[shift.start : shift.end]), sizes)
            )
        ]
    if not found and (limit := _limit(field, sizes)):  # from 98% of hits to 90% is five times the misses
        factors = [1] * len(sizes)
        found = [
            (shift._replace(level=limit - shift.level, usual=limit - shift.usual), times)
            for shift in stats.level_shifts([limit - size for size in sizes], tests)
            if (times := stats.ratio(shift.level, shift.usual)) >= 2 and not shift.is_tail
        ]
    for shift, times in found:
        factor = 1 if shift.is_gradual else median_low(factors[shift.start : shift.end])
        level, usual = shift.level * factor, shift.usual * factor

        def measure(start: int, end: int, share: float = 0.9 if shift.is_tail else 0.5) -> float | None:
            return stats.quantile(sorted(own), share) if (own := sizes[stats.between(positions, start, end)]) else None

        first = shift.end - 1 - (shift.end - shift.start) // 10 if shift.is_gradual else shift.start
        is_daily = daily.repeats(timeline, positions[first], positions[shift.end - 1], usual, measure)
        if not is_daily:
            yield shift._replace(level=level, usual=usual), times


def _shifts(series: Series, field: FieldTally, places: Sequence[int], where: str, tests: int) -> Iterator[Finding]:
    """Yield a finding for each shift in a number's level among the rows at these indexes."""
    timeline, kind, name = series.timeline, series.kind, field.column.name
    values = picked(series.values[field], places)
    sizes = list(map(series.sizes[field].__getitem__, values))

    def spelled(size: float) -> str:
        return brief(min(zip(sizes, values, strict=True), key=lambda pair: abs(pair[0] - size))[1])

    for shift, times in _level_shifts(series, field, picked(series.positions, places), sizes, tests):
        is_up = shift.level > shift.usual
        inside = places[shift.start : shift.end]
        start, end = series.span(inside)
        level, usual = spelled(shift.level), spelled(shift.usual)
        if level == usual:  # what other days led us to expect differs by less than any value shows
            continue
        extreme = (field.highest if is_up else field.lowest)[0]
        if where or not start <= timeline.of(extreme.row) <= end:
            peak = (max if is_up else min)(range(shift.start, shift.end), key=sizes.__getitem__)
            extreme = Extreme(sizes[peak], values[peak], series.rows[places[peak]])
        verb, about = "rose" if is_up else "fell", "about " * (len(set(sizes)) > 3)
        if shift.is_gradual:
            last = timeline.at(series.positions[inside[-1]])
            text = f"{name} {verb} gradually from {about}{usual} at {timeline.at(start)} to {level} at {last}, in"
        else:
            text = (
                f"{'The highest tenth of ' * shift.is_tail}{name} {verb} from {about}{usual} to {about}{level}"
                f"{times_as_much(shift.level, shift.usual)}, {timeline.span(start, end)},"
                f" in {series.lines(len(inside))} of"
            )
        text = f"{where}{text} kind #{kind.number}. The {'highest' if is_up else 'lowest'} is {brief(extreme.value)},"
        text += f" at {timeline.at(timeline.of(extreme.row))}."
        text += " That is at or near the limit of 100%." * (
            is_up and extreme.value.endswith(b"%") and 95 <= extreme.size <= 100
        )
        yield Finding(text, (extreme.row,), start, end, (name, is_up), 2 * times, kind)


def _outliers(series: Series, field: FieldTally, places: Sequence[int], is_up: bool, tests: int) -> Finding | None:
    """Return a finding for the values that lie far above or far below the rest, if there are any."""
    timeline, kind, name = series.timeline, series.kind, field.column.name
    sizes, values = series.sizes[field], series.values[field]
    extremes = field.highest if is_up else field.lowest
    by_line = {series.rows[place].line: sizes[values[place]] for place in places}
    ordered = sorted((by_line | {extreme.row.line: extreme.size for extreme in extremes}).values())
    bound = (stats.high_outliers if is_up else stats.low_outliers)(ordered)
    if bound is None and not is_up and (limit := _limit(field, ordered)):
        rests = {limit - size: size for size in ordered}
        bound = rests.get(stats.high_outliers([limit - size for size in reversed(ordered)]) or -1)
    if bound is None:
        return None
    is_beyond = bound.__le__ if is_up else bound.__ge__
    sampled = [place for place in places if is_beyond(sizes[values[place]])]
    exact = [extreme for extreme in extremes if is_beyond(extreme.size)]
    normal = [value for value in picked(values, places) if not is_beyond(sizes[value])]
    if not normal or not exact:
        return None
    usual = series.usual(field, normal)
    is_all = len(exact) < EXTREMES
    count = len(exact) if is_all else max(len(exact), len(sampled) * kind.stride)
    when = [timeline.of(extreme.row) for extreme in exact] + [series.positions[place] for place in sampled]
    start, end = min(when), max(when)
    spellings = {size: value for value, size in sizes.items()} | {extreme.size: extreme.value for extreme in exact}
    least, most = brief(spellings.get(bound, exact[-1].value)), brief(exact[0].value)
    text = (
        f"{name} is far {'higher' if is_up else 'lower'} than its usual {brief(usual)} in"
        f" {'' if is_all or kind.stride == 1 else 'about '}{count:,} of {counted(kind.count)} of kind #{kind.number}:"
        f" {most if least == most else f'{least} to {most}'}, {timeline.span(start, end)}.{_mostly(series, sampled)}"
    )
    size = stats.ratio(exact[0].size, sizes[usual]) if is_up else 4
    is_brief = 2 < count < kind.count / 2 and 5 * (end - start) < timeline.end - timeline.start
    crowding = (count - 1) * math.log(len(places) / (1 + stats.count_between(series.positions, start, end)))
    is_brief = is_brief and crowding > stats.beyond_chance(tests)
    return Finding(text, (exact[0].row,), start, end, (name, is_up), size, kind, is_change=is_brief)


def _cluster(series: Series, field: FieldTally, places: Sequence[int]) -> Iterator[Finding]:
    """Find a rise that is too brief for the sample to show, by how close together the highest values are."""
    timeline, kind, name = series.timeline, series.kind, field.column.name
    if kind.stride == 1:
        return
    highest = sorted(field.highest, key=lambda extreme: timeline.of(extreme.row))
    when = [timeline.of(extreme.row) for extreme in highest]
    rows = partial(stats.count_between, series.positions)
    close = [place for place in range(len(when) - _CLUSTER) if rows(when[place], when[place + _CLUSTER]) < 8]
    close = [place for place in close if rows(when[close[0]], when[place]) < 50]
    own = sorted(highest[close[0] : close[-1] + _CLUSTER + 1]) if close else []
    sizes = series.sizes[field]
    usual = series.usual(field, picked(series.values[field], places))
    if own and own[-1].size > max(own[0].size, 2 * sizes[usual]) and sizes[usual] > 0:
        start, end = when[close[0]], when[close[-1] + _CLUSTER]
        if daily.rate_repeats(timeline, when, start, end, 0):
            return
        text = (
            f"{name} rose from about {brief(usual)} to between {brief(own[0].value)} and {brief(own[-1].value)},"
            f" {timeline.span(start, end)}, in at least {counted(len(own))} of kind #{kind.number}."
        )
        yield Finding(text, (own[-1].row,), start, end, (name, True), own[-1].size / sizes[usual], kind)


def _value_findings(series: Series, field: FieldTally, tests: int) -> list[Finding]:
    """Return the changes in a field's values, or else one value that dominates it, or else its rare values."""
    counts = series.counts(field)
    found = _value_changes(series, field, tests)
    (top, count), *others = counts.most_common(2)
    if (
        not found
        and top.strip(b"-" + templates.QUOTED)
        and others
        and len(counts) >= 8
        and count >= max(0.3 * series.kind.count, 6 * others[0][1], 10)
    ):
        kind, name = series.kind, field.column.name
        places = [place for place, value in enumerate(series.values[field]) if value == top] or [0]
        start, end = series.positions[places[0]], series.positions[places[-1]]
        text = (
            f"One {name}, {brief(top)}, is in {'' if series.is_counted(field) else 'about '}{count:,} of"
            f" {counted(kind.count)} of kind #{kind.number}, {series.timeline.span(start, end)}. No other is in more"
            f" than {others[0][1]:,}."
        )
        found = [Finding(text, (series.rows[places[0]],), start, end, (name, True), 8, kind, is_change=False)]
    return found or list(_rare_values(series, field))


class _Run(NamedTuple):
    """A _Run is a stretch of lines in which one value is much more or much less common than elsewhere."""

    stretch: stats.Stretch
    value: bytes
    is_up: bool  # the value crowds together there, or else the others do
    is_sure: bool


def _runs(series: Series, values: Sequence[bytes], tried: Sequence[bytes], is_up: bool, tests: int) -> Iterator[_Run]:
    """Yield each value's strongest run, and prefer one that is sure."""
    for value in tried:
        flags = bytes(map(value.__eq__ if is_up else value.__ne__, values))
        if found := stats.runs(flags, 1):
            stickiness = _stickiness(stats.parts(values, found))
            sure = next((stretch for stretch in found if _is_sure(series, flags, stretch, stickiness, tests)), None)
            yield _Run(sure or found[0], value, is_up, bool(sure))


def _is_sure(series: Series, flags: bytes, stretch: stats.Stretch, stickiness: float, tests: int) -> bool:
    """Tell whether a run is not daily, and is stronger than this field's tendency to repeat a value explains."""

    def share(start: int, end: int) -> float | None:
        return fmean(own) if (own := flags[stats.between(series.positions, start, end)]) else None

    inside = flags[stretch.start : stretch.end]
    usual = (flags.count(1) - inside.count(1) + 0.5) / (len(flags) - len(inside) + 1)
    explained = sum(map(and_, inside, inside[1:])) * math.log(1 + stickiness * (1 - usual) / usual)
    start, end = series.positions[stretch.start], series.positions[stretch.end - 1]
    is_strong = stretch.strength - explained >= stats.beyond_chance(tests * len(flags))
    return is_strong and not daily.repeats(series.timeline, start, end, usual, share)


def _stickiness(parts: Sequence[Sequence[bytes]]) -> float:
    """Estimate how often a line only repeats the value before it, as the lines of one visit do."""
    turns = sum(sum(map(ne, part, part[1:])) for part in parts)
    at_random = sum(count * (1 - count / len(part)) for part in parts for count in Counter(part).values())
    return min(max(1 - (turns + math.sqrt(turns) / 2) / at_random, 0), 0.8) if turns >= 3 else 0


def _value_changes(series: Series, field: FieldTally, tests: int) -> list[Finding]:
    """Return findings for the values that appear, vanish, or change their share of the lines."""
    timeline, kind, name = series.timeline, series.kind, field.column.name
    values = series.values[field]
    sampled = Counter(values)
    tried = [value for value, count in sampled.most_common(30 if field.counts else 8) if 3 <= count < len(values) - 2]
    tests *= len(sampled)
    rises = list(_runs(series, values, tried, True, tests))
    if len(rises) > 3:  # values that take turns, as sessions do
        bar = 3 * sorted(rise.stretch.strength for rise in rises)[-4]
        rises = [rise for rise in rises if rise.stretch.strength > bar]
        if not rises and len(sampled) > MOST_GROUPS // 2:
            return []
    falls = list(_runs(series, values, [value for value in tried if sampled[value] >= len(values) / 30], False, tests))
    falls = [fall for fall in falls if fall.is_sure] if len(falls) <= 3 or rises else []
    gone = {
        value
        for (start, end, _), value, _, _ in falls
        if 20 * start >= end and 20 * values[start:end].count(value) * len(values) < sampled[value] * (end - start)
    }
    rises = [
        rise
        for rise in rises
        if rise.is_sure and (rise.value not in gone or values.index(rise.value) > len(values) / 20)
    ]
    result: list[Finding] = []
    # Of a value that gives way and the one that takes its place, the newcomer is the news.
    for stretch, value, is_up, _ in sorted(
        rises + falls, key=lambda run: (20 * run.stretch.start < run.stretch.end, not run.is_up, -run.stretch.strength)
    ):
        inside, is_from_start = range(stretch.start, stretch.end), 20 * stretch.start < stretch.end
        count = values[stretch.start : stretch.end].count(value)
        share, usual = count / len(inside), (sampled[value] - count) / max(1, len(values) - len(inside))
        start, end = series.span(inside)
        is_told = any(not is_up or is_from_start or (one.start <= start <= one.end and usual) for one in result)
        if is_told or (stats.ratio(share, usual) < 3 and abs(share - usual) < 0.3):
            continue
        subject, place = f"{name} {brief(value)}", f"kind #{kind.number}"
        percent, otherwise = f"{amount(100 * share)}%", f"{amount(100 * usual)}%"
        if is_up and not usual and not is_from_start:
            [(before, _)] = Counter(values[: stretch.start]).most_common(1)
            start = timeline.of(field.firsts[value]) if value in field.firsts else start
            text = f"{subject} is new: {series.lines(count)}, {percent} of {place} {timeline.span(start, end)}."
            text += f" Before, it was {brief(before)}." * (len(sampled) == 2)
        elif not count:
            text = f"{subject} is missing {timeline.span(start, end)}, against {otherwise} of {place} otherwise."
        else:
            verb = "is in" if is_from_start else "rose to" if is_up else "fell to"
            text = (
                f"{subject} {verb} {percent} of {place} ({series.lines(count)})"
                f" {timeline.span(start, end)}, against {otherwise} otherwise."
            )
        row = series.rows[values.index(value, stretch.start if count else 0)]
        result.append(Finding(text, (row,), start, end, (name, is_up), min(stats.ratio(share, usual), 16), kind))
    return result[:2]


def _rare_values(series: Series, field: FieldTally) -> Iterator[Finding]:
    """Yield findings for the few values that are far rarer than all the others."""
    timeline, kind = series.timeline, series.kind
    ranked = (field.counts or Counter()).most_common()
    for split in range(max(1, len(ranked) - 3), len(ranked)):
        if ranked[split - 1][1] >= (5 if split == 1 else 10) * ranked[split][1] and (
            ranked[split][1] <= max(2, kind.count / 50)
        ):
            usual = f"it is usually {brief(ranked[0][0])}" if split == 1 else "others are far more common"
            for value, count in ranked[split:]:
                first, name = field.firsts[value], field.column.name
                start, end = timeline.of(first), timeline.of(field.lasts[value])
                text = (
                    f"{name} is {brief(value)} {timeline.span(start, end)}, in {count:,} of"
                    f" {counted(kind.count)} of kind #{kind.number}; {usual}."
                )
                yield Finding(text, (first,), start, end, (f"{name} {value!r}", True), 8, kind, is_change=False)
            return


def find(every: Sequence[Series], timeline: Timeline, lines: int) -> list[Finding]:
    """Return all findings, the weightiest first, with each event reported once.

    `lines` is the number of lines in the log that have a kind.
    """
    found = list(Rates(every, timeline, lines).findings()) if every else []
    for series in every:
        tests = peers(series, every) * len(series.values)
        found += [finding for field in series.values for finding in _of_field(series, field, tests)]
    events: dict[tuple[str, bool], list[list[Finding]]] = defaultdict(list)
    for finding in sorted(found, key=lambda finding: -finding.weight):
        known = events[finding.topic]
        if event := next((event for event in known if _is_same_event(event[0], finding)), None):
            event.append(finding)
        else:
            known.append([finding])
    told = [finding for known in events.values() for event in known for finding in _tell(event)]
    return sorted(told, key=lambda finding: -finding.weight)


def _of_field(series: Series, field: FieldTally, tests: int) -> list[Finding]:
    """Return the findings for one field, treating it as a measurement, a code or a setting."""
    if field not in series.sizes:
        return _value_findings(series, field, tests)
    found = _number_findings(series, field, tests)
    if any(finding.is_change for finding in found):
        return found
    if has_codes(field) and (changes := _value_changes(series, field, tests)):
        return changes + found
    if field.counts is None or len(field.counts) > 3:
        return found
    # A number with so few values is a setting.
    return list(_rare_values(series, field)) or found or _value_findings(series, field, tests)


def _is_same_event(one: Finding, other: Finding) -> bool:
    """Tell whether two findings on one topic report the same event. Two changes do if they mostly overlap."""
    if one.is_change != other.is_change:
        return False
    shared = min(one.end, other.end) - max(one.start, other.start) + 1
    return not one.is_change or 2 * shared > max(one.end, other.end) - min(one.start, other.start) + 1


def _tell(event: list[Finding]) -> list[Finding]:
    """Return the findings that stand for an event. Totals over kinds are kept only where single kinds do not say it."""
    own = [finding for finding in event if finding.kind]
    most = 2
    if event[0].is_change and event[0].topic[0] != RATE:  # a value is best seen where it has most lines
        own, most = sorted(own, key=lambda finding: -finding.kind.count if finding.kind else 0), 1
    told = ([] if len(own) in (1, 2) else [finding for finding in event if not finding.kind][:2]) + own[:most]
    if others := list(dict.fromkeys(f"#{finding.kind.number}" for finding in own[most:] if finding.kind)):
        more = f" and {len(others) - _MOST_NAMED} more" * (len(others) > _MOST_NAMED)
        told[-1] = told[-1]._replace(text=f"{told[-1].text} Likewise in {', '.join(others[:_MOST_NAMED])}{more}.")
    return told
