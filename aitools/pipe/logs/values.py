"""Findings on the values of a field: one that is new, gone, dominant or rare."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import and_, ne
from statistics import fmean
from typing import NamedTuple

from aitools.pipe.logs import daily, kinds, stats
from aitools.pipe.logs.fields import FieldTally
from aitools.pipe.logs.series import MOST_GROUPS, Finding, Series
from aitools.pipe.logs.wording import amount, brief, counted


def findings(series: Series, field: FieldTally, tests: int) -> list[Finding]:
    counts = series.counts(field)
    found = changes(series, field, tests)
    (top, count), *others = counts.most_common(2)
    if (
        not found
        and top.strip(b"-" + kinds.QUOTED)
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
    return found or list(rare(series, field))


class _Run(NamedTuple):
    stretch: stats.Stretch
    value: bytes
    is_up: bool  # the value crowds together there, or else the others do
    is_sure: bool


def _runs(series: Series, values: Sequence[bytes], tried: Sequence[bytes], is_up: bool, tests: int) -> Iterator[_Run]:
    """For each value that has any, its strongest run of those that are sure, or else of all."""
    for value in tried:
        flags = bytes(map(value.__eq__ if is_up else value.__ne__, values))
        if found := stats.runs(flags, 1):
            stickiness = _stickiness(stats.parts(values, found))
            sure = next((stretch for stretch in found if _is_sure(series, flags, stretch, stickiness, tests)), None)
            yield _Run(sure or found[0], value, is_up, bool(sure))


def _is_sure(series: Series, flags: bytes, stretch: stats.Stretch, stickiness: float, tests: int) -> bool:
    """Whether a run is more than values stay in this field anyway, and not daily."""

    def share(start: int, end: int) -> float | None:
        return fmean(own) if (own := flags[stats.between(series.positions, start, end)]) else None

    inside = flags[stretch.start : stretch.end]
    usual = (flags.count(1) - inside.count(1) + 0.5) / (len(flags) - len(inside) + 1)
    explained = sum(map(and_, inside, inside[1:])) * math.log(1 + stickiness * (1 - usual) / usual)
    start, end = series.positions[stretch.start], series.positions[stretch.end - 1]
    is_strong = stretch.strength - explained >= stats.beyond_chance(tests * len(flags))
    return is_strong and not daily.repeats(series.timeline, start, end, usual, share)


def _stickiness(parts: Sequence[Sequence[bytes]]) -> float:
    """How often a line only carries on the value before it, as the lines of one visit do."""
    turns = sum(sum(map(ne, part, part[1:])) for part in parts)
    at_random = sum(count * (1 - count / len(part)) for part in parts for count in Counter(part).values())
    return min(max(1 - (turns + math.sqrt(turns) / 2) / at_random, 0), 0.8) if turns >= 3 else 0


def changes(series: Series, field: FieldTally, tests: int) -> list[Finding]:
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


def rare(series: Series, field: FieldTally) -> Iterator[Finding]:
    """A few values that are far rarer than all the others."""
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
