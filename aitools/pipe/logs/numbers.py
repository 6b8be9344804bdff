"""Findings on a field that is a number: a shift, a drift, or values far from the usual ones."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, compress, pairwise
from operator import ne, truediv
from statistics import median_low

from aitools.pipe.logs import daily, stats
from aitools.pipe.logs.fields import EXTREMES, Extreme, FieldTally
from aitools.pipe.logs.grouping import grouped, picked
from aitools.pipe.logs.series import MOST_GROUPS, Finding, Series
from aitools.pipe.logs.wording import Timeline, brief, counted, times_as_much

_GAUGE = re.compile(
    r"(?i)depth|size|us(?:ed|age)|lag|behind|mem|heap|rss|queue|free|conn|pending|backlog|load|temp|open|wait"
)
_COUNTER = re.compile(r"(?i)total|uptime|elapsed|processed|progress")
_SHARE = re.compile(r"(?i)rate|ratio|pct|percent|avail")
_IN_SLOT = 3  # lines that a slot of the day needs on average
_CLUSTER = 30  # extreme lines so close together that they are an event


def findings(series: Series, field: FieldTally, tests: int) -> list[Finding]:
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
    """Whether a number only counts up, as it is meant to."""
    name, example = field.column.name, field.highest[0].value
    may_count = _COUNTER.search(name) or (example.replace(b"/", b"").isdigit() and not _GAUGE.search(name))
    rises = sum(before < after for before, after in pairwise(sizes))
    return bool(may_count) and len(sizes) > 5 and rises >= 0.9 * (len(sizes) - 1)


def _labels(series: Series) -> list[FieldTally]:
    """The fields that may name what a number is about, such as a host or a disk: few values, which alternate."""
    few = [field for field in series.values if field.counts and len(field.counts) <= MOST_GROUPS]
    turns = {field: sum(map(ne, series.values[field], series.values[field][1:])) for field in few}
    return [field for field in few if field not in series.sizes and turns[field] > len(series.rows) / 20][:3]


def _explains(groups: list[list[float]]) -> bool:
    def spread(sizes: list[float]) -> float:
        middle = median_low(sizes)
        return sum(abs(size - middle) for size in sizes)

    return sum(map(spread, groups)) < 0.7 * spread(list(chain(*groups)))


def _mostly(series: Series, places: Sequence[int]) -> str:
    """Names a value that these rows have and most others lack."""
    for field in _labels(series) if len(places) >= 5 else ():
        labels = series.values[field]
        [(label, count)] = Counter(picked(labels, places)).most_common(1)
        if count >= 0.9 * len(places) and 2 * (labels.count(label) - count) < len(labels) - len(places):
            return f" {'All' if count == len(places) else 'Most'} have {field.column.name} {brief(label)}."
    return ""


def _limit(field: FieldTally, sizes: Sequence[float]) -> float | None:
    """1 or 100, if the number is a share that is usually near it."""
    highest = field.highest[0]
    limit = 100 if highest.value.endswith(b"%") or (highest.size > 1 and _SHARE.search(field.column.name)) else 1
    return limit if highest.size <= limit and 0.8 * limit <= median_low(sizes) else None


def _daily_factors(timeline: Timeline, positions: Sequence[int], sizes: Sequence[float]) -> list[float]:
    """For each line, how many times its usual size the number is at that time on a normal day."""
    if min(sizes) >= 0 < max(sizes) and (length := daily.slot_length(timeline, len(sizes) / _IN_SLOT)):
        slots = [(position - timeline.start) // length for position in positions]
        least = stats.quantile(sorted(size for size in sizes if size), 0.5) / 20
        levels = {slot: max(median_low(picked(sizes, own)), least) for slot, own in grouped(slots).items()}
        if rhythm := daily.rhythm(levels, length):
            return list(map(rhythm, slots))
    return [1] * len(sizes)


def _is_common(size: float, sizes: Sequence[float]) -> bool:
    return sum(stats.ratio(size, other) <= 1.5 for other in sizes) >= 12


def _level_shifts(
    series: Series, field: FieldTally, positions: Sequence[int], sizes: Sequence[float], tests: int
) -> Iterator[tuple[stats.Shift, float]]:
    """The shifts that are not daily, each with how many times the usual it is."""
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
    """A rise too brief for the sample to show, which the highest lines do."""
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
