"""The report ranks everything that could be said of a log, and fills the digest with the best of it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from itertools import chain
from typing import NamedTuple

from aitools.core.messages import estimate_tokens
from aitools.logs import changes, detect, templates
from aitools.logs.builds import excerpt
from aitools.logs.changes import RATE
from aitools.logs.findings import Finding, Series, Timeline, brief, counted, shown
from aitools.logs.tally import FieldTally, LineKind, Row, Tally

_MOST_STUDIED = 400  # kinds whose fields and times are looked into
_FEW = 5  # a kind with no more lines shows them all
_TRACE = re.compile(rb"\s+\S|Traceback|Caused by|goroutine \d|[\w.$]*(?:Error|Exception)\b|[\w./*()-]+\(.*\)$")
_TRACE_LINES = 8


class Section(Enum):
    """A Section is a heading of the digest. They are written in this order."""

    CHANGES = "Changes over time:"
    UNUSUAL = "Unusual values:"
    NO_CHANGES = "Changes over time:\nNone found."
    KINDS = "Kinds of line, each with its count and a real example:"
    END = "The end of the log:"


class Passage(NamedTuple):
    """A Passage is a piece of text that competes for room in the digest."""

    rank: float  # the highest are written first
    section: Section
    order: tuple[float, ...]  # within the section
    text: str
    kind: int = 0  # a passage about a kind is written only below that kind's first passage
    is_detail: bool = False


class Report:
    """A Report writes the digest of a tallied log."""

    def __init__(self, tally: Tally, tokens: int, reach: str) -> None:
        """`reach` is the ending of the sentence that says what the digest leaves out."""
        self._tally, self._tokens, self._reach = tally, tokens, reach
        self._missing = set(tally.kinds)
        self._kept = tally.kept_lines()
        self._width = max(240, min(tokens // 10, 2000))
        by_count = sorted(tally.kinds, key=lambda kind: -kind.count)
        sorted_lines = sum(kind.count for kind in by_count) + tally.unsorted
        rare = sum(kind.count for kind in by_count if kind.count <= 2) + tally.unsorted
        last_lines = range(max(1, tally.lines - 1000), tally.lines + 1)
        last_rows = [Row(line, text) for line in last_lines if (text := self._kept.get(line))]
        edges = b"\n".join(text[:200] for text in tally.start + [row.text for row in last_rows]).decode(
            errors="replace"
        )
        has_build = detect.is_build(edges)  # which a service's log may follow
        is_repeating = sum(kind.count for kind in by_count[:10]) > 0.8 * sorted_lines
        self._is_build = detect.is_ci_job(edges) or (has_build and not is_repeating)
        self._is_varied = has_build or 5 * rare > sorted_lines or 10 * sorted_lines < tally.lines
        studied = [] if self._is_build else [kind for kind in by_count if kind.count > 1][:_MOST_STUDIED]
        self._timeline = Timeline(chain(_rows(tally.kinds, studied), last_rows[-20:]), tally.lines)
        self._series = {kind: Series(kind, self._timeline) for kind in studied}
        self._findings = changes.find(list(self._series.values()), self._timeline, sorted_lines)
        if self._is_varied and not self._timeline.has_times:  # one step after another is no change
            self._findings = [finding for finding in self._findings if finding.topic[0] != RATE]

    def write(self) -> str:
        """Return the digest. It is cut short only if there is no room even for its headings."""
        room = self._tokens
        while (excess := estimate_tokens(text := self._within(room)) - self._tokens) > 0 and room > 0:
            room -= excess + 5
        while text and estimate_tokens(text) > self._tokens:
            text = text[: len(text) * 9 // 10]
        return text

    def other_kinds(self) -> Iterator[str]:
        """Yield a line for each kind that `write` had no room for."""
        return (next(self._describe(kind)).text for kind in self._tally.kinds if kind in self._missing)

    def _within(self, tokens: int) -> str:
        """Write a digest of about `tokens`, sharing them between the findings and the kinds."""
        tally = self._tally
        tokens -= (
            estimate_tokens(self._head("99 smaller findings, 9,999 more kinds (999,999 lines), and other lines")) + 50
        )
        if self._is_build:
            return self._with_excerpt([], tokens)
        described = [*chain(*map(self._describe, tally.kinds)), *self._end()]
        spare = tokens - sum(estimate_tokens(passage.text) for passage in described if not passage.is_detail)
        weightiest = estimate_tokens(next(self._told()).text) if self._findings else 0
        least = max(0.25 * tokens, min(0.6 * tokens, 1200), min(tokens, weightiest))
        told = _fill(self._told(), least if self._is_varied else max(least, min(spare, 0.6 * tokens)))
        tokens -= sum(estimate_tokens(passage.text) for passage in told)
        untold = len(self._findings) - sum(not passage.is_detail for passage in told)
        listed = _fill(described, tokens)
        missing = set(tally.kinds) - {tally.kinds[passage.kind - 1] for passage in listed if passage.kind}
        if self._is_varied and (missing or tally.unsorted or not tally.kinds):
            common = [kind for kind in self._series if kind.count >= tally.lines / 50]
            listed = _fill(chain(*map(self._describe, common)), tokens / 5)
            return self._with_excerpt(told + listed, tokens - sum(estimate_tokens(passage.text) for passage in listed))
        self._missing = missing
        if not any(finding.is_change for finding in self._findings):
            told.append(Passage(0, Section.NO_CHANGES, (), ""))
        parts = [counted(untold, "smaller finding")] * (untold > 0)
        if missing or tally.unsorted:
            lines = sum(kind.count for kind in missing) + tally.unsorted
            parts.append(f"{'over ' * bool(tally.unsorted)}{counted(len(missing), 'more kind')} ({counted(lines)})")
        return self._head(", ".join([*parts, "repeated lines"])) + _sections(told + listed)

    def _head(self, left_out: str) -> str:
        """Return the first line, which says what is left out.

        That comes first, because a small model takes the last thing that it read for the answer.
        """
        span = f", {self._timeline.whole()}" * self._timeline.has_times
        return f"Digest of a log of {counted(self._tally.lines)}{span}. It leaves out {left_out}{self._reach}.\n"

    def _with_excerpt(self, passages: Sequence[Passage], tokens: int) -> str:
        """Write the digest of a build or a very varied log: the passages, and then an excerpt of its lines."""
        text, count = excerpt(self._kept, tokens, drops_times=self._is_build)
        times = ", and the times" * (self._is_build and self._timeline.has_times)
        head = self._head(f"the other {counted(self._tally.lines - count)}{times}")
        return f"{head}{_sections(passages)}\nFailures with their surroundings, and the end:\n{text}"

    def _line(self, row: Row) -> str:
        return shown(row.text, self._width) + "\n"

    def _told(self) -> Iterator[Passage]:
        """Yield a passage for each finding, and for rare lines that came just as a change began."""
        changes = [finding for finding in self._findings if finding.is_change]
        for finding in self._findings:
            text = f"- {finding.text}\n" + "".join(f"    {self._line(row)}" for row in finding.rows)
            if finding.is_change:
                yield Passage(finding.weight, Section.CHANGES, (finding.start,), text)
            elif change := self._led_to(finding.start, changes[:5] if finding.end == finding.start else []):
                yield Passage(change.weight - 0.1, Section.CHANGES, (min(finding.start, change.start) - 0.5,), text)
            else:
                yield Passage(finding.weight, Section.UNUSUAL, (-finding.weight,), text)
        told = {finding.kind for finding in self._findings}
        rare = (row for kind in self._tally.kinds if kind.count <= _FEW and kind not in told for row in kind.sample)
        near = [
            (abs(change.start - self._timeline.of(row)), row, change)
            for row in rare
            if (change := self._led_to(self._timeline.of(row), changes[:5]))
        ]
        for place, (_, row, change) in enumerate(sorted(near, key=lambda found: found[:2])[:4]):
            at = self._timeline.of(row)
            text = f"- A rare line at {self._timeline.at(at)}, as this began:\n    {self._line(row)}"
            order = (min(at, change.start) - 0.5, row.line)
            yield Passage(change.weight - 0.2 - place, Section.CHANGES, order, text, is_detail=True)

    def _led_to(self, position: int, changes: Sequence[Finding]) -> Finding | None:
        """Return the change that began just after this position, if there is one."""
        reach = (self._timeline.end - self._timeline.start) / 100
        reach = max(reach, min(300, 5 * reach)) if self._timeline.has_times else reach
        later = (change for change in changes if change.start - self._timeline.start > reach)
        return next((change for change in later if -reach / 4 <= change.start - position <= reach), None)

    def _describe(self, kind: LineKind) -> Iterator[Passage]:
        """Yield the passage that introduces a kind, and then those with its details."""
        timeline, series = self._timeline, self._series.get(kind)
        share = kind.count / self._tally.lines
        is_major = share >= 0.05 or (kind.severity == templates.FAILED and kind.count >= 50)
        rank = 60 + 8 * kind.severity + 20 * (share >= 0.02) + share + kind.last.line / self._tally.lines / 100
        order = (-kind.severity, kind.count == 1, kind.first.line if kind.count == 1 else -kind.count, kind.number)
        details: list[tuple[float, str]] = []
        example = kind.first
        rank += 5 * bool(series and series.sizes)
        if trace := self._trace(kind.first):
            details.append((68, trace))
        if kind.count <= _FEW:
            worth = 64 if series and series.sizes else 56 if series and series.values else 20
            details += [(worth, f"    {self._line(row)}") for row in kind.sample[1:]]
        elif series:
            example = example if trace else _typical(series)
            details += [
                (rank - 8 * (not is_major), text)
                for field in series.values
                for rank, text in self._of_field(series, field, example)
            ]
        start, end = sorted((timeline.of(kind.first), timeline.of(kind.last)))
        start, end = (min(start, series.positions[0]), max(end, series.positions[-1])) if series else (start, end)
        when = f"at {timeline.at(start)}" if start == end else f"{timeline.at(start)} to {timeline.at(end)}"
        is_plain = kind.count == 1 and timeline.has_times and b":" in kind.first.text[:20]
        is_cut = len(example.text) > self._width
        codes = f"codes {' '.join(map(brief, kind.verdicts))}, " * bool(kind.verdicts and is_cut)
        text = f"#{kind.number} ({codes}{counted(kind.count)}{f', {when}' * (not is_plain)}) {self._line(example)}"
        yield Passage(rank, Section.KINDS, order, text, kind.number)
        for place, (own_rank, text) in enumerate(details):
            own_rank = min(own_rank + share, rank) - place / 1000 - 0.001
            yield Passage(own_rank, Section.KINDS, (*order, place), text, kind.number, is_detail=True)

    def _trace(self, row: Row) -> str:
        """Return the start and end of the stack trace below a line, since languages differ in where the cause is."""
        lines: list[bytes] = []
        while (text := self._kept.get(row.line + len(lines) + 1)) and _TRACE.match(text) and len(lines) < 100:
            lines.append(text)
        if not any(re.match(rb"\s+(?:at |File |/)", line) for line in lines):
            return ""
        if len(lines) > _TRACE_LINES + 1:
            lines[_TRACE_LINES // 2 : -_TRACE_LINES // 2] = [b"[...]"]
        return "".join(f"    {shown(line, self._width)}\n" for line in lines)

    def _of_field(self, series: Series, field: FieldTally, example: Row) -> Iterator[tuple[float, str]]:
        """Yield the lines that describe one field, each with its rank."""
        name = field.column.name
        counts = series.counts(field)
        ranked = counts.most_common()
        if field in series.sizes and len(counts) > 3:
            sizes = series.sizes[field]
            values = [value for value in series.values[field] if value in sizes]
            lowest, highest = field.lowest[0], field.highest[0]
            width = len(series.kind.template.words)
            is_in_order = series.rows[-1].line >= series.rows[0].line
            last = field.column.of(templates.words(series.kind.last.text), width)[0] if is_in_order else values[-1]
            low, high, usual = map(brief, (lowest.value, highest.value, series.usual(field, values)))
            if changes.is_counter(field, [sizes[value] for value in values]):
                yield 50, f"    {name}: counts up from {low} to {high}\n"
                return
            yield 66, f"    {name}: {low} to {high}, usually {usual}, last {brief(last)}\n"
            told = {row for finding in self._findings for row in finding.rows} | {example}
            for rank, label, extreme in ((52, "highest", highest), (44, "lowest", lowest)):
                if extreme.row not in told:
                    yield rank, f"      {label}: {self._line(extreme.row)}"
            return
        most, total = ranked[0][1], series.kind.count
        is_even = most <= 2 * ranked[-1][1] or most < total / 30
        is_even |= len(ranked) > 3 and most <= 3 * total / len(ranked) + 3
        is_setting = series.kind.template.roles[field.column.word] is templates.Role.SETTING
        if len(ranked) > 1 and (not is_even or ((is_setting or field in series.sizes) and len(ranked) <= 8)):
            listed = ranked if len(ranked) <= 8 else ranked[:4] + [one for one in ranked[-2:] if field.counts]
            text = ", ".join(f"{brief(value)} ({count:,})" for value, count in listed)
            more = f", and {'' if series.is_counted(field) else 'over '}{len(ranked) - len(listed):,} more"
            yield 48 if is_even else 62, f"    {name}: {text}{more * (len(ranked) > len(listed))}\n"
        # Another word may be another event, so with room to spare each has its line.
        if is_setting or len(ranked) <= 3:
            for value, row in field.firsts.items():
                if (
                    row != example
                    and templates.unglued(value) not in example.text
                    and (not is_even or counts[value] <= _FEW)
                ):
                    yield 16, f"      {self._line(row)}"

    def _end(self) -> Iterator[Passage]:
        """Yield passages for the last lines of the log."""
        lines = (line for line in range(self._tally.lines, 0, -1)[:50] if self._kept.get(line, b"").strip())
        for rank, line in zip((78, 46, 45), lines, strict=False):
            yield Passage(rank, Section.END, (line,), self._line(Row(line, self._kept[line])))


def _rows(every: Iterable[LineKind], studied: Iterable[LineKind]) -> Iterator[Row]:
    """Yield all the rows whose times the digest may need."""
    for kind in every:
        yield from (kind.first, kind.last, *kind.sample[:_FEW])
    for kind in studied:
        yield from kind.sample
        for field in kind.fields if kind.stride > 1 else ():
            yield from chain(field.firsts.values(), field.lasts.values())
            yield from (extreme.row for extreme in field.highest + field.lowest)


def _typical(series: Series) -> Row:
    """Return a line that has the usual values, since the first line may be the odd one."""
    misfits = [0.0] * len(series.rows[:200])
    step = len(series.rows) // len(misfits)
    for field, values in series.values.items():
        counts, sizes = series.counts(field), series.sizes.get(field, {})
        some = values[::step][: len(misfits)]
        ordered = sorted(sizes.get(value, 0) for value in some)
        for place, value in enumerate(some):
            if sizes:
                misfits[place] += not ordered[len(some) // 4] <= sizes.get(value, 0) <= ordered[len(some) * 2 // 3]
            else:
                misfits[place] -= counts[value] / series.kind.count
    return series.rows[misfits.index(min(misfits)) * step]


def _fill(passages: Iterable[Passage], tokens: float) -> list[Passage]:
    """Choose the passages of highest rank that fit in `tokens`. A detail needs its kind's first passage."""
    chosen, present = [], {0}
    texts = set()
    for passage in sorted(passages, key=lambda passage: -passage.rank):
        if (passage.is_detail and passage.kind not in present) or (passage.kind, passage.text) in texts:
            continue
        if (cost := estimate_tokens(passage.text)) <= tokens:
            tokens -= cost
            chosen.append(passage)
            present.add(passage.kind)
            texts.add((passage.kind, passage.text))
    return chosen


def _sections(passages: Sequence[Passage]) -> str:
    """Join the passages in order under their headings."""
    parts = []
    for section in Section:
        if own := sorted(
            (passage for passage in passages if passage.section is section), key=lambda passage: passage.order
        ):
            parts += [f"\n{section.value}\n", *(passage.text for passage in own)]
    return "".join(parts)
