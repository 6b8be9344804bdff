"""The report ranks everything that could be said of a log, and fills the digest with the best of it."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, IntEnum
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from aitools.core.messages import estimate_tokens
from aitools.core.values import counted
from aitools.logs import detect, templates
from aitools.logs.builds import excerpt
from aitools.logs.changes import Change
from aitools.logs.finder import find
from aitools.logs.samples import FEW_VALUES, FieldSample, Sample, Timeline, samples_of
from aitools.logs.series import Measure, quantile
from aitools.logs.tally import LineKind, Row, Tally
from aitools.logs.times import NO_TIME
from aitools.logs.wording import Wording, brief, shown, spelled

_EDGE_LINES, _EDGE_WIDTH = 1000, 200  # The marks of a build are near the starts of a log's first and last lines.
_TOP_KINDS, _REPEATING = 10, 0.8  # A log is a service's if its commonest kinds have this share of the lines.
_VARIED, _LEAST_SORTED = 0.2, 0.1  # It is varied if this share of its lines hardly recur, or less than that has a kind.
_LINE_SHARE, _WIDTHS = 0.1, (240, 2000)  # A line gets a character for every ten tokens of the digest, within these.
_HEADINGS = 50  # tokens
_CHANGE_SHARES, _CHANGE_TOKENS = (0.25, 0.6), 1200  # Changes get between these shares of the room, and at least this.
_KINDS_BESIDE_EXCERPT = 0.2  # The common kinds of a varied log get this share, and its excerpt the rest.
_COMMON, _MAJOR, _MANY_FAILURES = 0.02, 0.05, 50  # Such shares of the lines, or so many failures, come first.
_FEW = 5  # A kind with no more lines shows them all.
_LISTED = 8  # A field with no more values lists them all.
_EVEN_RATIO, _THIN = 3, 1 / 30  # Counts within this ratio of their mean, or all below this share, say nothing.
_LEADING_CHANGES, _MOST_CAUSES = 5, 4  # The weightiest changes are shown with so many rare lines from just before.
_CAUSE_SHARE, _CAUSE_SECONDS = 0.01, 300  # A cause is within this share of the log, or a few minutes, of its effect.
_TRACE = re.compile(rb"\s+\S|Traceback|Caused by|goroutine \d|[\w.$]*(?:Error|Exception)\b|[\w./*()-]+\(.*\)$")
_TRACE_LINES, _LONGEST_TRACE = 8, 100
_TYPICAL_AMONG = 200  # One of so many rows has usual values in all fields.
_FOR_VARIETY = 2  # Each further change of one sort ranks this much lower, so that many surges do not hide a slowdown.
_TIE = 0.001  # This much of a rank keeps passages in their order.


class Rank(IntEnum):
    """A Rank orders what is said about kinds: an example of each, then their numbers, then lesser details."""

    LAST_LINE = 78
    TRACE = 68
    RANGE = 66
    FEW_WITH_NUMBERS = 64
    UNEVEN_VALUES = 62
    EXAMPLE = 60
    FEW_WITH_VALUES = 56
    HIGHEST = 52
    EVEN_VALUES = 48
    LATE_LINE = 46
    LOWEST = 44
    FEW_ALIKE = 20
    OTHER_WORD = 16


# These are added to the rank of a kind's example, and the last is taken from those of a minor kind's fields.
_FOR_COMMON, _FOR_SEVERITY, _FOR_NUMBERS, _FOR_MAJOR = 20, 8, 5, 8


class Section(Enum):
    """A Section is a heading of the digest. They are written in this order."""

    CHANGES = "Changes over time:"
    NO_CHANGES = "Changes over time:\nNone found."
    UNUSUAL = "Unusual values:"
    KINDS = "Kinds of line, each with its count and a real example:"
    END = "The end of the log:"


class Passage(NamedTuple):
    """A Passage is a piece of text that competes for room in the digest."""

    rank: float  # The highest are chosen first.
    section: Section
    order: tuple[float, ...]  # within the section
    text: str
    about: LineKind | Change | None = None
    is_detail: bool = False  # It is written only below the first passage about the same thing.


class Report:
    """A Report writes the digest of a tallied log."""

    def __init__(self, tally: Tally, tokens: int, reach: str, file_of: Callable[[int], str] | None = None) -> None:
        """`reach` ends the sentence that says what the digest leaves out. A merged log tells the `file_of` a line."""
        self._file_of = file_of
        self._tally, self._tokens, self._reach = tally, tokens, reach
        self._missing = set(tally.kinds)
        self._kept = tally.kept_lines()
        self._width = int(np.clip(tokens * _LINE_SHARE, *_WIDTHS))
        counts = sorted((kind.count for kind in tally.kinds), reverse=True)
        sorted_lines = sum(counts) + tally.unsorted
        rare = sum(lines for lines in counts if lines <= 2) + tally.unsorted
        last_lines = (self._kept.get(line, b"") for line in range(tally.lines + 1)[-_EDGE_LINES:])
        edges = b"\n".join(text[:_EDGE_WIDTH] for text in chain(tally.start, last_lines)).decode(errors="replace")
        has_build = detect.is_build(edges)  # which a service's log may follow
        self._is_build = detect.is_ci_job(edges) or (
            has_build and sum(counts[:_TOP_KINDS]) <= _REPEATING * sorted_lines
        )
        self._is_varied = has_build or rare > _VARIED * sorted_lines or sorted_lines < _LEAST_SORTED * tally.lines
        self._timeline = Timeline(tally)
        self._samples = {} if self._is_build else samples_of(tally, self._timeline)
        self._wording = Wording(self._timeline, self._samples)
        timed = {key: sample for key, sample in self._samples.items() if not self._is_timeless(sample.kind)}
        self._changes = find(timed, self._timeline, sorted_lines)
        if self._is_varied and not self._timeline.has_times:  # One step after another is no change.
            self._changes = [change for change in self._changes if change.subject.measure is not Measure.RATE]
        self._about_changes = list(self._describe_changes())
        self._about_kinds = [] if self._is_build else [*chain(*map(self._describe, tally.kinds)), *self._end()]
        self.told: list[Change] = []  # the changes that `write` had room for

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

    def _within(self, tokens: float) -> str:
        """Write a digest of about `tokens`, sharing them between the changes and the kinds."""
        tally = self._tally
        tokens -= estimate_tokens(self._head("99 smaller findings, 9,999 more kinds (999,999 lines), and other lines"))
        tokens -= _HEADINGS
        if self._is_build:
            return self._with_excerpt([], tokens)
        told = _fill(self._about_changes, self._room_for_changes(tokens))
        self.told = [one.about for one in told if isinstance(one.about, Change) and not one.is_detail]
        tokens -= _cost(told)
        listed = _fill(self._about_kinds, tokens)
        missing = set(tally.kinds).difference(passage.about for passage in listed)
        if self._is_varied and (missing or tally.unsorted or not tally.kinds):
            common = [kind for kind in tally.kinds if kind.count >= max(2, _COMMON * tally.lines)]
            listed = _fill(chain(*map(self._describe, common)), _KINDS_BESIDE_EXCERPT * tokens)
            return self._with_excerpt(told + listed, tokens - _cost(listed))
        self._missing = missing
        if not any(change.is_news for change in self._changes):
            told.append(Passage(0, Section.NO_CHANGES, (), ""))
        return self._head(self._left_out()) + _sections(told + listed)

    def _room_for_changes(self, tokens: float) -> float:
        """Return the changes' share of the tokens. They get more if that leaves room for an example of each kind."""
        least, most = (share * tokens for share in _CHANGE_SHARES)
        least = max(least, min(most, _CHANGE_TOKENS), min(tokens, _cost(self._about_changes[:1])))
        spare = tokens - _cost(passage for passage in self._about_kinds if not passage.is_detail)
        return least if self._is_varied else max(least, min(spare, most))

    def _left_out(self) -> str:
        parts, unsorted = [], self._tally.unsorted
        if untold := len(self._changes) - len(self.told):
            parts.append(counted(untold, "smaller finding"))
        if self._missing or unsorted:
            lines = counted(sum(kind.count for kind in self._missing) + unsorted, "line")
            parts.append(f"{'over ' if unsorted else ''}{counted(len(self._missing), 'more kind')} ({lines})")
        return ", ".join([*parts, "repeated lines"])

    def _head(self, left_out: str) -> str:
        """Return the first line, which says what is left out.

        That comes first, because a small model takes the last thing that it read for the answer.
        """
        span = f", {self._wording.whole_span()}" if self._timeline.has_times else ""
        return (
            f"Digest of a log of {counted(self._tally.lines, 'line')}{span}. It leaves out {left_out}{self._reach}.\n"
        )

    def _with_excerpt(self, passages: Sequence[Passage], tokens: float) -> str:
        """Write the digest of a build or a very varied log: the passages, and then an excerpt of its lines."""
        text, kept = excerpt(self._kept, int(tokens), drops_times=self._is_build, file_of=self._file_of)
        times = ", and the times" if self._is_build and self._timeline.has_times else ""
        head = self._head(f"the other {counted(self._tally.lines - kept, 'line')}{times}")
        return f"{head}{_sections(passages)}\nFailures with their surroundings, and the end:\n{text}"

    def _line(self, row: Row, indent: int = 4) -> str:
        return f"{' ' * indent}{self._label(row.line)}{shown(row.text, self._width)}\n"

    def _label(self, line: int) -> str:
        return f"{self._file_of(line)}: " if self._file_of else ""

    def _is_timeless(self, kind: LineKind) -> bool:
        """Tell whether a kind is from a file without times, whose lines only seem to come all at the start."""
        return bool(self._file_of) and self._timeline.has_times and kind.last.time == NO_TIME

    def _describe_changes(self) -> Iterator[Passage]:
        """Yield a passage for each change, and for rare lines that came just as one began."""
        news = [change for change in self._changes if change.is_news][:_LEADING_CHANGES]
        causes, earlier = count(1), Counter[object]()
        for change in self._changes:
            text = f"- {self._wording.sentence(change)}\n" + "".join(map(self._line, change.rows))
            sort = change.subject.field if change.kind else change.subject.kind
            topic = (change.subject.measure, sort, change.is_up, change.is_news, not change.usual)
            weight = change.weight - _FOR_VARIETY * earlier[topic]
            earlier[topic] += 1
            if change.is_news:
                yield Passage(weight, Section.CHANGES, (change.start, 1), text, change)
            elif change.start == change.end and (effect := self._effect(change.start, news)):
                yield Passage(
                    effect.weight - next(causes) / 2,
                    Section.CHANGES,
                    (min(change.start, effect.start), 0),
                    text,
                    change,
                )
            else:
                yield Passage(weight, Section.UNUSUAL, (-change.weight,), text, change)
        changed = {change.kind for change in self._changes}
        rare = [row for kind in self._tally.kinds if kind.count <= _FEW and kind not in changed for row in kind.sample]
        near = [
            (abs(effect.start - at), row, at, effect)
            for row, at in zip(rare, self._timeline.positions(rare).tolist(), strict=True)
            if (effect := self._effect(at, news))
        ]
        for index, (_, row, at, effect) in enumerate(sorted(near)[:_MOST_CAUSES]):
            text = f"- A rare line at {self._wording.at(at)}, as this began:\n{self._line(row)}"
            order = (min(at, effect.start), 0, row.line)
            yield Passage(
                effect.weight - _TIE - _FOR_VARIETY * index, Section.CHANGES, order, text, effect, is_detail=True
            )

    def _effect(self, position: float, news: Sequence[Change]) -> Change | None:
        """Return the change that began just after a position, or a little before it, since starts are estimates."""
        reach = _CAUSE_SHARE * (self._timeline.end - self._timeline.start)
        if self._timeline.has_times:
            reach = max(reach, min(_CAUSE_SECONDS, 5 * reach))
        later = (change for change in news if change.start - self._timeline.start > reach)
        return next((change for change in later if -reach / 4 <= change.start - position <= reach), None)

    def _describe(self, kind: LineKind) -> Iterator[Passage]:
        """Yield the passage that introduces a kind, and then those with its details."""
        sample, share = self._samples.get(kind.key), kind.count / self._tally.lines
        fields = sample.varying if sample and sample.kind is kind else []
        has_numbers = any(field.sizes is not None for field in fields)
        example, details = kind.first, list[tuple[float, str]]()
        if trace := self._trace(kind.first):
            details.append((Rank.TRACE, trace))
        if kind.count <= _FEW:
            worth = Rank.FEW_WITH_NUMBERS if has_numbers else Rank.FEW_WITH_VALUES if fields else Rank.FEW_ALIKE
            details += [(worth, self._line(row)) for row in kind.sample[1:]]
        elif sample:
            example = example if trace else _typical(sample)
            details += self._of_fields(fields, example, kind)
        rank = (
            Rank.EXAMPLE + _FOR_SEVERITY * kind.severity + _FOR_COMMON * (share >= _COMMON) + _FOR_NUMBERS * has_numbers
        )
        lateness = kind.last.line / self._tally.lines / 100  # Of equally common kinds, the later is likelier to matter.
        order = (-kind.severity, kind.count == 1, kind.first.line if kind.count == 1 else -kind.count, kind.number)
        yield Passage(rank + share + lateness, Section.KINDS, order, self._introduce(kind, example), kind)
        for index, (worth_of_detail, text) in enumerate(details, 1):
            own_rank = min(worth_of_detail, rank + lateness) + share - index * _TIE
            yield Passage(own_rank, Section.KINDS, (*order, index), text, kind, is_detail=True)

    def _introduce(self, kind: LineKind, example: Row) -> str:
        """Write a kind's number, count, first and last time, and example."""
        facts = [counted(kind.count, "line")]
        if kind.verdicts and len(example.text) > self._width:
            facts.insert(0, f"codes {' '.join(map(brief, kind.verdicts))}")
        if self._is_timeless(kind):
            facts.append("no times")
        elif kind.count > 1 or not self._timeline.has_times or b":" not in example.text[: len("2026-03-05 14:02:07")]:
            positions = self._timeline.positions([kind.first, kind.last, *kind.sample])
            start, end = self._wording.at(positions.min()), self._wording.at(positions.max())
            facts.append(f"at {start}" if start == end else f"{start} to {end}")
        return f"#{kind.number} ({', '.join(facts)}) {self._line(example, 0)}"

    def _trace(self, row: Row) -> str:
        """Return the start and end of the stack trace below a line, since languages differ in where the cause is."""
        lines: list[bytes] = []
        while (
            (text := self._kept.get(row.line + len(lines) + 1)) and _TRACE.match(text) and len(lines) < _LONGEST_TRACE
        ):
            lines.append(text)
        if not any(re.match(rb"\s+(?:at |File |/)", line) for line in lines):
            return ""
        if len(lines) > _TRACE_LINES + 1:
            lines[_TRACE_LINES // 2 : -_TRACE_LINES // 2] = [b"[...]"]
        return "".join(f"    {shown(line, self._width)}\n" for line in lines)

    def _of_fields(self, fields: Sequence[FieldSample], example: Row, kind: LineKind) -> Iterator[tuple[float, str]]:
        """Yield the lines that describe a kind's fields, each with its rank."""
        is_major = kind.count >= _MAJOR * self._tally.lines or (
            kind.severity == templates.FAILED and kind.count >= _MANY_FAILURES
        )
        for field in fields:
            is_measurement = field.sizes is not None and field.distinct > FEW_VALUES
            for rank, text in self._of_number(field, example) if is_measurement else self._of_values(field, example):
                yield rank if is_major else rank - _FOR_MAJOR, text

    def _of_number(self, field: FieldSample, example: Row) -> Iterator[tuple[Rank, str]]:
        assert field.sizes is not None
        sample, sizes, lowest, highest = (
            field.sample,
            field.sizes[~np.isnan(field.sizes)],
            field.tally.lowest[0],
            field.tally.highest[0],
        )
        if (sizes[1:] >= sizes[:-1]).all() and 2 * len(field.firsts) > len(sizes):
            yield Rank.HIGHEST, f"    {field.name}: counts up from {brief(lowest.value)} to {brief(highest.value)}\n"
            return
        is_in_order = sample.rows[-1].line >= sample.rows[0].line
        last, usual = (
            field.value_in(sample.kind.last if is_in_order else sample.rows[-1]),
            spelled(field, quantile(sizes)),
        )
        yield (
            Rank.RANGE,
            f"    {field.name}: {brief(lowest.value)} to {brief(highest.value)}, usually {usual}, last {brief(last)}\n",
        )
        told = {row for change in self._changes for row in change.rows} | {example}
        for rank, label, extreme in ((Rank.HIGHEST, "highest", highest), (Rank.LOWEST, "lowest", lowest)):
            if extreme.row not in told:
                yield rank, f"      {label}: {self._line(extreme.row, 0)}"

    def _of_values(self, field: FieldSample, example: Row) -> Iterator[tuple[Rank, str]]:
        kind, tally, counts = field.sample.kind, field.tally, field.commonest
        ranked, distinct = counts.most_common(), field.distinct
        is_even = _is_even(field)
        is_setting = kind.template.roles[tally.column.word] is templates.Role.SETTING
        if distinct > 1 and (not is_even or ((is_setting or field.sizes is not None) and distinct <= _LISTED)):
            listed = ranked if distinct <= _LISTED else ranked[: _LISTED // 2] + (ranked[-2:] if tally.counts else [])
            text = ", ".join(f"{brief(value)} ({lines:,})" for value, lines in listed)
            if distinct > len(listed):
                text += f", and {'' if tally.counts or kind.stride == 1 else 'over '}{distinct - len(listed):,} more"
            yield Rank.EVEN_VALUES if is_even else Rank.UNEVEN_VALUES, f"    {field.name}: {text}\n"
        # Another word may be another event, so with room to spare each has its line.
        for value, row in tally.firsts.items() if is_setting or distinct <= FEW_VALUES else ():
            if templates.unglued(value) not in example.text and (not is_even or counts[value] <= _FEW):
                yield Rank.OTHER_WORD, self._line(row, 6)

    def _end(self) -> Iterator[Passage]:
        """Yield passages for the last lines of the log."""
        lines = (line for line in range(self._tally.lines, 0, -1)[:_EDGE_LINES] if self._kept.get(line, b"").strip())
        for rank, line in zip((Rank.LAST_LINE, Rank.LATE_LINE, Rank.LATE_LINE), lines, strict=False):
            yield Passage(rank, Section.END, (line,), f"{self._label(line)}{shown(self._kept[line], self._width)}\n")


def _is_even(field: FieldSample) -> bool:
    """Tell whether a field's values are spread so evenly, or so thinly, that their counts say nothing."""
    counts, lines = field.commonest.values(), field.sample.kind.count
    most, least = max(counts), min(counts) if field.tally.counts else 1
    is_near_mean = field.distinct > FEW_VALUES and most <= _EVEN_RATIO * (lines / field.distinct + 1)
    return most <= 2 * least or most < _THIN * lines or is_near_mean


def _typical(sample: Sample) -> Row:
    """Return a line with common values and middling numbers, since the first line may be the odd one."""
    step = max(1, len(sample.rows) // _TYPICAL_AMONG)
    fits = np.zeros(len(sample.rows[::step]))
    for field in sample.varying:
        if field.sizes is None:
            fits += np.bincount(field.codes)[field.codes[::step]] / len(field.codes)
        else:
            sizes = field.sizes[::step]
            fits += (quantile(sizes, 1 / 4) <= sizes) & (sizes <= quantile(sizes, 2 / 3))
    typical: Row = sample.rows[int(fits.argmax()) * step]
    return typical


def _cost(passages: Iterable[Passage]) -> int:
    return sum(estimate_tokens(passage.text) for passage in passages)


def _fill(passages: Iterable[Passage], tokens: float) -> list[Passage]:
    """Choose the passages of highest rank that fit in `tokens`."""
    chosen: dict[tuple[object, str], Passage] = {}
    present = set()
    for passage in sorted(passages, key=lambda passage: -passage.rank):
        if (passage.is_detail and passage.about not in present) or (passage.about, passage.text) in chosen:
            continue
        if (cost := estimate_tokens(passage.text)) <= tokens:
            tokens -= cost
            chosen[passage.about, passage.text] = passage
            present.add(passage.about)
    return list(chosen.values())


def _sections(passages: Sequence[Passage]) -> str:
    """Join the passages in order under their headings."""
    parts = []
    for section in Section:
        if own := sorted((one for one in passages if one.section is section), key=lambda passage: passage.order):
            parts += [f"\n{section.value}\n", *(passage.text for passage in own)]
    return "".join(parts)
