"""What changed in a log, when and by how much, and what is unusual in it: each as a sentence and a real line."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, compress, islice, pairwise
from typing import NamedTuple

from aitools.pipe.logs import fields, kinds, stats
from aitools.pipe.logs.fields import Field, Row
from aitools.pipe.logs.grouping import grouped, picked
from aitools.pipe.logs.tally import Kind
from aitools.pipe.logs.wording import Timeline, amount, counted, duration, shown

VALUE_WIDTH = 60
_GAUGE = re.compile(r"(?i)depth|size|us(?:ed|age)|lag|mem|heap|rss|queue|free|conn|pending|backlog|load|temp|open|wait")
_COUNTER = re.compile(r"(?i)total|uptime|elapsed|processed|progress")
_MOST_GROUPS = 12  # values of a field, such as hosts, for each of which a number is looked at alone


class Finding(NamedTuple):
    text: str
    rows: tuple[Row, ...]  # that show it
    start: int
    end: int
    topic: tuple[str, bool]  # what moved, and whether up. Findings of one topic and time are one event.
    size: float  # how many times the usual
    kind: Kind | None = None
    is_change: bool = True

    @property
    def weight(self) -> float:
        severity, count = (self.kind.severity, self.kind.count) if self.kind else (1, 1000)
        return min(math.log2(max(self.size, 1)), 6) + 2 * severity + math.log10(count) + 2 * self.is_change


class Series:
    """A kind's sample in the order of time, with the values of each of its fields."""

    def __init__(self, kind: Kind, timeline: Timeline) -> None:
        self.kind, self.timeline = kind, timeline
        self.rows = sorted(kind.sample or [kind.first], key=timeline.of)
        self.positions = list(map(timeline.of, self.rows))
        words = kinds.words(b" ".join(row.text for row in self.rows))
        self.values = {
            field: field.column.of(words, len(kind.template.words))
            for field in kind.fields
            if field.counts is None or len(field.counts) > 1
        }
        self.sizes = {field: fields.numbers(set(self.values[field])) for field in self.values if field.is_number}
        self.sizes = {
            field: sizes
            for field, sizes in self.sizes.items()
            if sum(map(sizes.__contains__, self.values[field])) >= 0.7 * len(self.rows)
        }

    def counts(self, field: Field) -> Counter[bytes]:
        """Exact if `is_counted`, and otherwise from the sample."""
        sampled = () if field.counts else Counter(self.values[field]).items()
        return field.counts or Counter({value: count * self.kind.stride for value, count in sampled})

    def is_counted(self, field: Field) -> bool:
        return field.counts is not None or self.kind.stride == 1

    def lines(self, rows: int) -> str:
        return counted(min(rows * self.kind.stride, self.kind.count), is_exact=self.kind.stride == 1)

    def span(self, places: Sequence[int]) -> tuple[int, int]:
        is_last = places[-1] == len(self.rows) - 1 and len(places) > 1
        return self.positions[places[0]], self.timeline.end if is_last else self.positions[places[-1]]


def find(every: Sequence[Series], timeline: Timeline) -> list[Finding]:
    """All that there is to say, the weightiest first, with one event told once."""
    found = list(_Rates(every, timeline).findings()) if every else []
    for series in every:
        for field in series.values:
            of_number = list(_of_number(series, field)) if field in series.sizes else []
            is_few = field.counts is not None and len(field.counts) <= 3
            if is_few and (rare := list(_rare_values(series, field))) and not any(one.is_change for one in of_number):
                of_number = rare
            found += of_number or (_of_values(series, field) if is_few or field not in series.sizes else [])
    return _folded(sorted(found, key=lambda finding: -finding.weight))


def _folded(found: list[Finding]) -> list[Finding]:
    events: list[list[Finding]] = []
    for finding in found:
        event = next((event for event in events if _is_same_event(event[0], finding)), None)
        if event is None:
            events.append([finding])
        else:
            event.append(finding)
    result = []
    for event in events:
        own = [finding for finding in event if finding.kind]
        told = [finding for finding in event if not finding.kind][: 2 * (len(own) not in (1, 2))] + own[:2]
        if others := [f"#{finding.kind.number}" for finding in own[2:] if finding.kind]:
            also = f" Likewise {', '.join(others[:6])}" + f" and {len(others) - 6} more" * (len(others) > 6)
            told[-1] = told[-1]._replace(text=f"{told[-1].text}{also}.")
        result += told
    return result


def _is_same_event(one: Finding, other: Finding) -> bool:
    if (one.topic, one.is_change) != (other.topic, other.is_change):
        return False
    shared = min(one.end, other.end) - max(one.start, other.start) + 1
    return not one.is_change or 2 * shared > max(one.end, other.end) - min(one.start, other.start) + 1


def _times(level: float, usual: float) -> str:
    size = stats.ratio(level, usual)
    return f", {amount(size)} times {'higher' if level > usual else 'lower'}" if 2 <= size < 10_000 else ""


class _Rates:
    """How often lines come. A silence of the whole log is told once, and then taken out of every kind's time."""

    def __init__(self, every: Sequence[Series], timeline: Timeline) -> None:
        self._every, self._timeline = every, timeline
        rows = sorted((row for series in every for row in series.rows), key=timeline.of)
        rows = rows if sum(series.kind.count for series in every) >= 0.9 * timeline.sorted_lines else []
        places = stats.gaps(list(map(timeline.of, rows))) if timeline.has_times else []
        self._silences = [(rows[place - 1], rows[place]) for place in places]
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
        groups = defaultdict(list)
        for series in self._every:
            if series.kind.count >= (4 if series.kind.severity else 8):
                yield from islice(self._of([series], f"lines of kind #{series.kind.number}"), 3)
            groups["failures of all kinds" if series.kind.severity == kinds.FAILED else ""].append(series)
        if len(failures := groups["failures of all kinds"]) > 1:
            yield from self._of(failures, "failures of all kinds")
        if len(self._every) > 1 and timeline.has_times:
            yield from self._of(self._every, "lines of all kinds")

    def _of(self, group: Sequence[Series], subject: str) -> Iterator[Finding]:
        timeline = self._timeline
        kind = group[0].kind if len(group) == 1 else None
        events = sorted(
            (at, one.kind.stride, row) for one in group for at, row in zip(one.positions, one.rows, strict=True)
        )
        real, weights, rows = zip(*events, strict=True)
        positions = list(map(self._active, real)) if self._ends else real
        first, last = timeline.start, self._active(timeline.end) + 1
        shifts = stats.rate_shifts(positions, weights, first, last)
        for place in stats.gaps([first, *positions, last]) if kind else ():
            start, end = positions[place - 2] + 1 if place > 1 else first, (*positions, last)[place - 1]
            if not any(shift.start <= end and start <= shift.end for shift in shifts) and kind:
                usual = kind.count / max(1, last - first - (end - start))
                shifts.append(stats.Shift(start, end, 0, usual) if place > 1 else stats.Shift(end, last, usual, 0))
        for shift in shifts:
            low, high = bisect_left(positions, shift.start), bisect_left(positions, shift.end)
            start, end = self._real(shift.start), self._real(shift.end - 1)
            level, usual = timeline.rates(shift.level, shift.usual)
            count = sum(weights[low:high])
            lines = counted(count, is_exact=max(weights) == 1)
            example = rows[low if high > low else max(0, low - 1)]
            if shift.level > shift.usual and count < (4 if kind else 20):
                continue
            if shift.is_gradual:
                verb = "rose" if shift.level > shift.usual else "fell"
                text = f"The rate of {subject} {verb} gradually, from {usual} at the start to {level} at the end"
                text += _times(shift.level, shift.usual)
            elif not count:
                start = real[low - 1] if low else start
                resumed = f"until {timeline.at(real[low])}" if low < len(rows) else "to the end"
                text = (
                    f"{subject.capitalize()} stopped at {timeline.at(start)}: none from then {resumed}, against {usual}"
                )
                text += " before"
            elif count == sum(weights):
                is_brief = shift.end - first <= (last - first) / 10
                if shift.start - first <= (last - first) / 100 and (is_brief or shift.end == last):
                    continue  # a program that starts up
                start, end = real[0], timeline.end if shift.end == last else real[-1]
                text = f"New {subject}: {lines} {timeline.span(start, end)}, and none {'before' if shift.end == last else 'at any other time'}"
            else:
                verb = "surged" if shift.level > shift.usual else "dropped"
                text = (
                    f"{subject.capitalize()} {verb} {timeline.span(start, end)}: {lines} of {sum(weights):,}, which is"
                    f" {level} against {usual} otherwise{_times(shift.level, shift.usual)}"
                )
            topic, size = ("rate", shift.level > shift.usual), stats.ratio(shift.level, shift.usual)
            yield Finding(f"{text}.", (example,) if kind else (), start, end, topic, size, kind)


def _of_number(series: Series, field: Field) -> Iterator[Finding]:
    sizes, values = series.sizes[field], series.values[field]
    places = list(compress(range(len(values)), map(sizes.__contains__, values)))
    if is_counter(field, [sizes[value] for value in picked(values, places)]):
        return
    shifts = list(_shifts(series, field, places, ""))
    for other, labels in _labels(series) if not shifts else ():
        for label, members in grouped(picked(labels, places)).items():
            where = f" with {other.column.name} {shown(label, VALUE_WIDTH)}"
            shifts += _shifts(series, field, picked(places, members), where)
        if shifts:
            break
    yield from shifts
    for outlier in _outliers(series, field, places):
        is_told = any(
            shift.topic == outlier.topic and (shift.rows[-1] in outlier.rows or outlier.size < 3 * shift.size)
            for shift in shifts
        )
        if not is_told:
            yield outlier


def is_counter(field: Field, sizes: Sequence[float]) -> bool:
    """Whether a number only counts up, as it is meant to."""
    name, example = field.column.name, field.highest[0].value
    may_count = _COUNTER.search(name) or (example.isdigit() and not _GAUGE.search(name))
    rises = sum(before < after for before, after in pairwise(sizes))
    return bool(may_count) and len(sizes) > 5 and rises >= 0.9 * (len(sizes) - 1)


def _labels(series: Series) -> list[tuple[Field, list[bytes]]]:
    """The fields that may name what a number is about, such as a host or a disk."""
    few = [field for field in series.values if field.counts and len(field.counts) <= _MOST_GROUPS]
    return [(field, series.values[field]) for field in few if field not in series.sizes][:3]


def _mostly(series: Series, places: Sequence[int]) -> str:
    """Names a value that these rows have and most others lack."""
    for field, labels in _labels(series) if len(places) >= 5 else ():
        [(label, count)] = Counter(picked(labels, places)).most_common(1)
        if count >= 0.9 * len(places) and 2 * (labels.count(label) - count) < len(labels) - len(places):
            return f" {'All' if count == len(places) else 'Most'} have {field.column.name} {shown(label, VALUE_WIDTH)}."
    return ""


def _shifts(series: Series, field: Field, places: Sequence[int], where: str) -> Iterator[Finding]:
    timeline, kind, name = series.timeline, series.kind, field.column.name
    values = picked(series.values[field], places)
    sizes = list(map(series.sizes[field].__getitem__, values))
    for shift in stats.level_shifts(sizes):
        is_up = shift.level > shift.usual
        inside = places[shift.start : shift.end]
        start, end = series.span(inside)
        level, usual = (shown(values[sizes.index(size)], VALUE_WIDTH) for size in (shift.level, shift.usual))
        peak = (max if is_up else min)(range(shift.start, shift.end), key=sizes.__getitem__)
        extreme = (field.highest if is_up else field.lowest)[0]
        if where or not start <= timeline.of(extreme.row) <= end:
            extreme = fields.Extreme(sizes[peak], values[peak], series.rows[places[peak]])
        text = f"{name} {'rose' if is_up else 'fell'} "
        if shift.is_gradual:
            text += f"gradually from about {usual} at {timeline.at(start)} to {shown(values[-1], VALUE_WIDTH)} at"
            text += f" {timeline.at(series.positions[inside[-1]])}, in"
        else:
            about = "about " * (len(set(sizes)) > 3)
            text += f"from {about}{usual} to {about}{level}{_times(shift.level, shift.usual)},"
            text += f" {timeline.span(start, end)}, in {series.lines(len(inside))} of"
        text += f" kind #{kind.number}{where}. The {'highest' if is_up else 'lowest'} is"
        text += f" {shown(extreme.value, VALUE_WIDTH)}, at {timeline.at(timeline.of(extreme.row))}."
        yield Finding(text, (extreme.row,), start, end, (name, is_up), stats.ratio(shift.level, shift.usual) * 2, kind)


def _outliers(series: Series, field: Field, places: Sequence[int]) -> Iterator[Finding]:
    timeline, kind, name = series.timeline, series.kind, field.column.name
    sizes, values = series.sizes[field], series.values[field]
    for is_up, extremes in ((True, field.highest), (False, field.lowest)):
        by_row = {series.rows[place]: sizes[values[place]] for place in places}
        ordered = sorted((by_row | {extreme.row: extreme.size for extreme in extremes}).values())
        if (bound := (stats.high_outliers if is_up else stats.low_outliers)(ordered)) is None:
            continue
        is_beyond = bound.__le__ if is_up else bound.__ge__
        sampled = [place for place in places if is_beyond(sizes[values[place]])]
        exact = [extreme for extreme in extremes if is_beyond(extreme.size)]
        normal = sorted(
            (values[place] for place in places if not is_beyond(sizes[values[place]])), key=sizes.__getitem__
        )
        if not normal or not exact:
            continue
        usual = normal[len(normal) // 2]
        is_exact = len(exact) < fields.EXTREMES or kind.stride == 1
        count = max(len(exact), 0 if len(exact) < fields.EXTREMES else len(sampled) * kind.stride)
        when = [timeline.of(extreme.row) for extreme in exact] + [series.positions[place] for place in sampled]
        spellings = {size: value for value, size in sizes.items()} | {one.size: one.value for one in exact}
        least, most = shown(spellings[bound], VALUE_WIDTH), shown(exact[0].value, VALUE_WIDTH)
        span = (
            f"at {timeline.at(when[0])}"
            if count == 1
            else f"between {timeline.at(min(when))} and {timeline.at(max(when))}"
        )
        text = (
            f"{name} is far {'higher' if is_up else 'lower'} than its usual {shown(usual, VALUE_WIDTH)} in"
            f" {'' if is_exact else 'about '}{count:,} of {counted(kind.count)} of kind #{kind.number}:"
            f" {most if least == most else f'{least} to {most}'}, {span}.{_mostly(series, sampled)}"
        )
        size = stats.ratio(exact[0].size, sizes[usual]) if is_up else 4
        is_brief = count > 2 and 5 * (max(when) - min(when)) < timeline.end - timeline.start and 2 * count < kind.count
        yield Finding(text, (exact[0].row,), min(when), max(when), (name, is_up), size, kind, is_change=is_brief)


def _of_values(series: Series, field: Field) -> list[Finding]:
    counts = series.counts(field)
    found = _value_changes(series, field)
    (top, count), *others = counts.most_common(2)
    if not found and others and len(counts) >= 8 and count >= max(0.3 * series.kind.count, 6 * others[0][1], 10):
        kind, name = series.kind, field.column.name
        places = [place for place, value in enumerate(series.values[field]) if value == top] or [0]
        start, end = series.positions[places[0]], series.positions[places[-1]]
        text = (
            f"One {name}, {shown(top, VALUE_WIDTH)}, is in {'' if series.is_counted(field) else 'about '}{count:,} of"
            f" {counted(kind.count)} of kind #{kind.number}, {series.timeline.span(start, end)}. No other is in more"
            f" than {others[0][1]:,}."
        )
        found = [Finding(text, (series.rows[places[0]],), start, end, (name, True), 8, kind, is_change=False)]
    return found or list(_rare_values(series, field))


def _value_changes(series: Series, field: Field) -> list[Finding]:
    timeline, kind, name = series.timeline, series.kind, field.column.name
    values = series.values[field]
    sampled = Counter(values)
    tried = [value for value, count in sampled.most_common(30) if count >= 3]
    rises = [(found[0], value, True) for value in tried if (found := stats.runs(bytes(map(value.__eq__, values))))]
    if len(rises) > 3:  # values that take turns, as sessions do
        bar = 3 * sorted(stretch.strength for stretch, _, _ in rises)[-4]
        ahead = [rise for rise in rises if rise[0].strength > bar]
        if not ahead and len(sampled) > 2 * _MOST_GROUPS:
            return []
        rises = ahead
    common = [value for value in tried if sampled[value] >= len(values) / 30]
    falls = [(found[0], value, False) for value in common if (found := stats.runs(bytes(map(value.__ne__, values))))]
    falls = falls if len(falls) <= 3 or rises else []
    result: list[Finding] = []
    # Of a value that gives way and the one that takes its place, the newcomer is the news.
    for stretch, value, is_up in sorted(
        rises + falls, key=lambda run: (not run[0].start, not run[2], -run[0].strength)
    ):
        inside = range(stretch.start, stretch.end)
        count = values[stretch.start : stretch.end].count(value)
        share, usual = count / len(inside), (sampled[value] - count) / max(1, len(values) - len(inside))
        start, end = series.span(inside)
        is_told = any(not is_up or not stretch.start or (one.start <= start <= one.end and usual) for one in result)
        if is_told or (stats.ratio(share, usual) < 3 and abs(share - usual) < 0.3) or (not stretch.start and usual):
            continue
        subject, place = f"{name} {shown(value, VALUE_WIDTH)}", f"kind #{kind.number}"
        if is_up and not usual and stretch.start:
            [(before, _)] = Counter(values[: stretch.start]).most_common(1)
            start = timeline.of(field.firsts[value]) if value in field.firsts else start
            text = f"{subject} is new: {series.lines(count)}, {amount(100 * share)}% of {place} {timeline.span(start, end)}."
            text += f" Before, it was {shown(before, VALUE_WIDTH)}." * (len(sampled) == 2)
        else:
            text = (
                f"{subject} {'rose' if is_up else 'fell'} to {amount(100 * share)}% of {place} ({series.lines(count)})"
                f" {timeline.span(start, end)}, against {amount(100 * usual)}% otherwise."
            )
        row = series.rows[values.index(value, stretch.start if is_up else 0)]
        result.append(Finding(text, (row,), start, end, (name, is_up), min(stats.ratio(share, usual), 16), kind))
    return result[:2]


def _rare_values(series: Series, field: Field) -> Iterator[Finding]:
    """A few values that are far rarer than all the others."""
    timeline, kind = series.timeline, series.kind
    ranked = (field.counts or Counter()).most_common()
    for split in range(max(1, len(ranked) - 3), len(ranked)):
        if ranked[split - 1][1] >= (5 if split == 1 else 10) * ranked[split][1] and (
            ranked[split][1] <= max(2, kind.count / 50)
        ):
            usual = f"it is usually {shown(ranked[0][0], VALUE_WIDTH)}" if split == 1 else "others are far more common"
            for value, count in ranked[split:]:
                first, name = field.firsts[value], field.column.name
                start, end = timeline.of(first), timeline.of(field.lasts[value])
                text = (
                    f"{name} is {shown(value, VALUE_WIDTH)} {timeline.span(start, end)}, in {count:,} of"
                    f" {counted(kind.count)} of kind #{kind.number}; {usual}."
                )
                yield Finding(text, (first,), start, end, (f"{name} {value!r}", True), 8, kind, is_change=False)
            return
