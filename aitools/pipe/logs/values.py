"""Findings on the values of a field: one that is new, gone, dominant or rare."""

from collections import Counter
from collections.abc import Iterator

from aitools.pipe.logs import kinds, stats
from aitools.pipe.logs.fields import FieldTally
from aitools.pipe.logs.series import MOST_GROUPS, Finding, Series
from aitools.pipe.logs.wording import amount, brief, counted


def findings(series: Series, field: FieldTally) -> list[Finding]:
    counts = series.counts(field)
    found = _value_changes(series, field)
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


def _value_changes(series: Series, field: FieldTally) -> list[Finding]:
    timeline, kind, name = series.timeline, series.kind, field.column.name
    values = series.values[field]
    sampled = Counter(values)
    tried = [value for value, count in sampled.most_common(30 if field.counts else 8) if 3 <= count < len(values) - 2]
    rises = [(found[0], value, True) for value in tried if (found := stats.runs(bytes(map(value.__eq__, values))))]
    if len(rises) > 3:  # values that take turns, as sessions do
        bar = 3 * sorted(stretch.strength for stretch, _, _ in rises)[-4]
        ahead = [rise for rise in rises if rise[0].strength > bar]
        if not ahead and len(sampled) > MOST_GROUPS // 2:
            return []
        rises = ahead
    common = [value for value in tried if sampled[value] >= len(values) / 30]
    falls = [(found[0], value, False) for value in common if (found := stats.runs(bytes(map(value.__ne__, values))))]
    falls = falls if len(falls) <= 3 or rises else []
    gone = {
        value
        for (start, end, _), value, _ in falls
        if 20 * start >= end and 20 * values[start:end].count(value) * len(values) < sampled[value] * (end - start)
    }
    rises = [rise for rise in rises if rise[1] not in gone or values.index(rise[1]) > len(values) / 20]
    result: list[Finding] = []
    # Of a value that gives way and the one that takes its place, the newcomer is the news.
    ranked = sorted(rises + falls, key=lambda run: (20 * run[0].start < run[0].end, not run[2], -run[0].strength))
    for stretch, value, is_up in ranked:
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
