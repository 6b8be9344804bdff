"""Findings on a field that is a number: a shift, a drift, or values far from the usual ones."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, compress, pairwise
from operator import ne
from statistics import median_low

from aitools.pipe.logs import stats
from aitools.pipe.logs.fields import EXTREMES, Extreme, FieldTally
from aitools.pipe.logs.grouping import grouped, picked
from aitools.pipe.logs.series import MOST_GROUPS, Finding, Series
from aitools.pipe.logs.wording import brief, counted, times_as_much

_GAUGE = re.compile(
    r"(?i)depth|size|us(?:ed|age)|lag|behind|mem|heap|rss|queue|free|conn|pending|backlog|load|temp|open|wait"
)
_COUNTER = re.compile(r"(?i)total|uptime|elapsed|processed|progress")
_CLUSTER = 30  # extreme lines so close together that they are an event


def findings(series: Series, field: FieldTally) -> list[Finding]:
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
        if shifts := [shift for where, own in way for shift in _shifts(series, field, own, where)]:
            break
    outliers = [found for is_up in (True, False) if (found := _outliers(series, field, places, is_up))]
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


def _shifts(series: Series, field: FieldTally, places: Sequence[int], where: str) -> Iterator[Finding]:
    timeline, kind, name = series.timeline, series.kind, field.column.name
    values = picked(series.values[field], places)
    sizes = list(map(series.sizes[field].__getitem__, values))
    for shift in stats.level_shifts(sizes):
        is_up = shift.level > shift.usual
        inside = places[shift.start : shift.end]
        start, end = series.span(inside)
        level, usual = (brief(values[sizes.index(size)]) for size in (shift.level, shift.usual))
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
        yield Finding(text, (extreme.row,), start, end, (name, is_up), 2 * stats.ratio(shift.level, shift.usual), kind)


def _outliers(series: Series, field: FieldTally, places: Sequence[int], is_up: bool) -> Finding | None:
    timeline, kind, name = series.timeline, series.kind, field.column.name
    sizes, values = series.sizes[field], series.values[field]
    extremes = field.highest if is_up else field.lowest
    by_line = {series.rows[place].line: sizes[values[place]] for place in places}
    ordered = sorted((by_line | {extreme.row.line: extreme.size for extreme in extremes}).values())
    if (bound := (stats.high_outliers if is_up else stats.low_outliers)(ordered)) is None:
        return None
    is_beyond = bound.__le__ if is_up else bound.__ge__
    sampled = [place for place in places if is_beyond(sizes[values[place]])]
    exact = [extreme for extreme in extremes if is_beyond(extreme.size)]
    normal = sorted((value for value in picked(values, places) if not is_beyond(sizes[value])), key=sizes.__getitem__)
    if not normal or not exact:
        return None
    usual = normal[len(normal) // 2]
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
    is_brief = is_brief and count * math.log(len(places) / (1 + _rows_between(series, start, end))) > 14
    return Finding(text, (exact[0].row,), start, end, (name, is_up), size, kind, is_change=is_brief)


def _rows_between(series: Series, start: int, end: int) -> int:
    return bisect_right(series.positions, end) - bisect_left(series.positions, start)


def _cluster(series: Series, field: FieldTally, places: Sequence[int]) -> Iterator[Finding]:
    """A rise too brief for the sample to show, which the highest lines do."""
    timeline, kind, name = series.timeline, series.kind, field.column.name
    if kind.stride == 1:
        return
    highest = sorted(field.highest, key=lambda extreme: timeline.of(extreme.row))
    when = [timeline.of(extreme.row) for extreme in highest]
    close = [
        place for place in range(len(when) - _CLUSTER) if _rows_between(series, when[place], when[place + _CLUSTER]) < 8
    ]
    close = [place for place in close if _rows_between(series, when[close[0]], when[place]) < 50]
    own = sorted(highest[close[0] : close[-1] + _CLUSTER + 1]) if close else []
    sizes = series.sizes[field]
    usual = sorted(picked(series.values[field], places), key=sizes.__getitem__)[len(places) // 2]
    if own and own[-1].size > max(own[0].size, 2 * sizes[usual]) and sizes[usual] > 0:
        start, end = when[close[0]], when[close[-1] + _CLUSTER]
        text = (
            f"{name} rose from about {brief(usual)} to between {brief(own[0].value)} and {brief(own[-1].value)},"
            f" {timeline.span(start, end)}, in at least {counted(len(own))} of kind #{kind.number}."
        )
        yield Finding(text, (own[-1].row,), start, end, (name, True), own[-1].size / sizes[usual], kind)
