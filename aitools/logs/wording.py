"""This module puts changes, times and values into words."""

import re
from collections.abc import Mapping

import numpy as np

from aitools.core.values import counted
from aitools.logs import templates
from aitools.logs.changes import Change, ChangeShape
from aitools.logs.samples import FieldSample, Sample, Timeline, as_text
from aitools.logs.series import ALL_LINES, FAILURES, Measure, ratio
from aitools.logs.stamps import DAY, HOUR
from aitools.logs.tally import EXTREMES

_SPANS = (("day", DAY), ("hour", HOUR), ("minute", 60), ("second", 1))
_LEAST_PER_UNIT = 5  # A rate is written in the shortest unit that has this many lines.
_HARDLY_ANY = 0.005  # A smaller rate in that unit is not worth its digits.
_TOLD_RATIOS = (2, 10_000)  # A smaller ratio is plain from the values, and a larger one means little.
_VALUE_WIDTH = 60
_BEFORE_FAILURE = 30  # So many characters are kept before the word that names a failure, since they say what failed.
_MOST_NAMED = 6  # kinds that changed likewise
_SAME_SIZE = 1.25  # A value of the log that is this near to a size may stand for it.
_NEAR_FULL = 95  # percent
_MOSTLY, _FEWEST_FOR_MOSTLY = 0.9, 5  # Fewer lines may share a value by chance.


class Wording:
    """A Wording writes about one log, whose samples show how it spells its values."""

    def __init__(self, timeline: Timeline, samples: Mapping[str, Sample]) -> None:
        self._timeline, self._samples = timeline, samples

    def at(self, position: float, *, with_date: bool = False) -> str:
        """Write a position as a time or a line number."""
        timeline = self._timeline
        if not timeline.has_times:
            return f"line {int(position)}"
        is_dated = with_date or min(position, timeline.start) // DAY != timeline.end // DAY
        return timeline.clock.show(position, with_date=is_dated)

    def whole_span(self) -> str:
        """Write the span of the whole log, with its time zone if it has one."""
        timeline, offset = self._timeline, self._timeline.clock.offset
        zone = "" if offset is None else f" UTC{offset / 3600:+g}" if offset else " UTC"
        return f"from {self.at(timeline.start, with_date=True)} to {self.at(timeline.end, with_date=True)}{zone}"

    def sentence(self, change: Change) -> str:
        """Say what changed, when, and by how much."""
        sample = self._samples.get(change.subject.kind)
        field = sample.fields.get(change.subject.field) if sample and change.subject.field else None
        if change.subject.measure is Measure.RATE:
            text = self._of_rate(change)
        elif change.subject.measure is Measure.NUMBER:
            text = self._of_number(change, field)
        elif change.subject.measure is Measure.SHARE:
            text = self._of_value(change, field)
        else:
            text = self._of_share(change, field)
        if change.shape is ChangeShape.ORDINARY:
            text += " That is likely ordinary, as a night or a weekend is."
        if change.subject.group:
            text = f"For {shown(change.subject.group, _VALUE_WIDTH)}, {text}"
        if others := change.likewise:
            more = f" and {len(others) - _MOST_NAMED} more" if len(others) > _MOST_NAMED else ""
            text += f" Likewise in {', '.join(f'#{kind.number}' for kind in others[:_MOST_NAMED])}{more}."
        return text

    def _span(self, change: Change) -> str:
        """Write when a change was, as in "from 10:00:00 to 10:05:00 (5 minutes)"."""
        if change.start == change.end:
            return f"at {self.at(change.start)}"
        if change.is_lasting:
            return f"from {self.at(change.start)} to the end"
        length = f" ({_duration(change.end - change.start)})" if self._timeline.has_times else ""
        return f"from {self.at(change.start)} to {self.at(change.end)}{length}"

    def _of_rate(self, change: Change) -> str:
        totals = {ALL_LINES: "lines of all kinds", FAILURES: "failures of all kinds"}
        subject = totals.get(change.subject.kind, f"lines of {_kind(change)}")
        span, (rate, usual), lines = self._span(change), self._rates(change), _lines(change)
        if change.shape is ChangeShape.DRIFT:
            return f"The rate of {subject} {_verb(change)} gradually {span}, from {usual} to {rate}{_times(change)}."
        if change.is_silence:
            return f"The log is silent {span}: no lines at all, against {usual} otherwise."
        if not change.value:
            return f"{_capitalized(subject)} stopped: none {span}, against {usual} otherwise."
        if not change.usual:
            return f"New {subject}: {lines} {span}, and none {'before' if change.is_lasting else 'at any other time'}."
        if change.kind and change.lines < change.kind.count:
            lines += f" of {change.kind.count:,}"
        return (
            f"{_capitalized(subject)} {'surged' if change.is_up else 'dropped'} {span}: {lines}, which is {rate}"
            f" against {usual} otherwise{_times(change)}."
        )

    def _rates(self, change: Change) -> list[str]:
        """Write a change's rate and the usual one, in one unit."""
        rates = (change.value, change.usual)
        if not self._timeline.has_times:
            return [f"{_percent(min(rate, 1))} of all lines" for rate in rates]
        name, length = next((span for span in _SPANS[::-1] if span[1] * max(rates) >= _LEAST_PER_UNIT), _SPANS[0])
        return [
            f"{_amount(rate * length)} per {name}" if rate * length >= _HARDLY_ANY else "hardly any" for rate in rates
        ]

    def _of_number(self, change: Change, field: FieldSample | None) -> str:
        name, kind, span = change.subject.field, _kind(change), self._span(change)
        value, usual = spelled(field, change.value), spelled(field, change.usual)
        if change.shape is ChangeShape.RESTART:
            return f"{name} started again from {value} {span}, after it had climbed to {usual}, in {kind}."
        if change.shape is ChangeShape.CLIMB:
            return f"{name} never falls, as with a counter or a leak: it rose from {usual} to {value}, in {kind}."
        if field and change.shape in (ChangeShape.OUTLIERS, ChangeShape.CLUSTER):
            far, extremes = ("higher", field.tally.highest) if change.is_up else ("lower", field.tally.lowest)
            least = brief(extremes[: int(change.lines)][-1].value)
            values = (
                value if least == value else f"{least} to {value}" if change.lines < EXTREMES else f"as far as {value}"
            )
            text = f"{name} is far {far} than its usual {usual} in {_part(change)}: {values}, {span}."
            return text + _mostly(change, field)
        if change.shape is ChangeShape.DRIFT:
            start, end = self.at(change.start), self.at(change.end)
            text = f"{name} {_verb(change)} gradually from about {usual} at {start} to {value} at {end}, in {kind}."
        else:
            text = f"{name} {_verb(change)} from about {usual} to about {value}{_times(change)}, {span},"
            text += f" in {_lines(change)} of {kind}."
        if field and change.rows:
            extreme, at = brief(field.value_in(change.rows[0])), self.at(self._timeline.of(change.rows[0]))
            text += f" The {'highest' if change.is_up else 'lowest'} is {extreme}, at {at}."
            if (
                change.is_up
                and (full := re.fullmatch(r"(\d+\.?\d*)%", extreme))
                and _NEAR_FULL <= float(full[1]) <= 100
            ):
                text += " That is at or near the limit of 100%."
        return text

    def _of_value(self, change: Change, field: FieldSample | None) -> str:
        name, value, kind = change.subject.field, shown(change.subject.value, _VALUE_WIDTH), _kind(change)
        span, share, usual = self._span(change), _percent(change.value), _percent(change.usual)
        ranked = field.commonest.most_common() if field else []
        if change.shape is ChangeShape.DOMINANT:
            return f"One {name}, {value}, is in {_part(change)}, {span}. No other is in more than {usual}."
        if change.shape is ChangeShape.RARE:
            is_sole = field and ranked[0][1] == round(change.usual * field.sample.kind.count)
            others = f"it is usually {brief(ranked[0][0])}" if is_sole else "others are far more common"
            return f"{name} is {value} {span}, in {_part(change)}; {others}."
        if not change.usual:
            rest = [brief(other) for other, _ in ranked if as_text(other) != change.subject.value]
            before = f" Before, it was {rest[0]}." if len(rest) == 1 else ""
            return f"{name} {value} is new: {_lines(change)}, {share} of {kind} {span}.{before}"
        if not change.value:
            return f"{name} {value} is missing {span}, against {usual} of {kind} otherwise."
        return (
            f"{name} {value} {_verb(change)} to {share} of {kind} ({_lines(change)}) {span}, against {usual} otherwise."
        )

    def _of_share(self, change: Change, field: FieldSample | None) -> str:
        """Say that a number is stuck, is often very high, or is no number."""
        name, span, usual = change.subject.field, self._span(change), _percent(change.usual)
        example = brief(field.value_in(change.rows[0])) if field and change.rows else "one value"
        where = f"{_percent(change.value)} of {_kind(change)} ({_lines(change)}) {span}"
        if change.subject.measure is Measure.REPEAT:
            return f"{name} is stuck at {example} {span}, in {_lines(change)} of {_kind(change)}."
        if change.subject.measure is Measure.TAIL:
            return (
                f"{name} is far higher than usual, over {change.subject.value} times its median, in {where}, against"
                f" {usual} otherwise. The highest is {example}.{_mostly(change, field)}"
            )
        if change.shape is ChangeShape.RARE:
            return f"{name} is {example} in place of a number in {_part(change)}, {span}."
        if change.is_up:
            return f"{name} is {example} in place of a number in {where}, against {usual} otherwise."
        return f"{name} became a number {span}, in {_kind(change)}; otherwise {usual} of its values are none."


def spelled(field: FieldSample | None, size: float) -> str:
    """Write a size as the field's nearest value is written. If none is near, write it in that value's unit."""
    if not field or field.sizes is None:
        return _amount(size)
    index = int(np.nanargmin(np.abs(field.sizes - size)))
    known = [(float(field.sizes[index]), field.value(index))]
    known += [
        (extreme.size, extreme.value) for extreme in field.tally.highest + field.tally.lowest if extreme.size == size
    ]
    nearest, value = known[-1]
    parts = re.fullmatch(r"(\d+\.?\d*)([^\d]*)", as_text(value))
    if ratio(nearest, size) < _SAME_SIZE:
        return brief(value)
    return f"{_amount(size * float(parts[1]) / nearest)}{parts[2]}" if parts and nearest else _amount(size)


def _mostly(change: Change, field: FieldSample | None) -> str:
    """Name a label that nearly all of a number's extreme lines have, and most other lines lack, if there is one."""
    if not field or field.sizes is None or change.lines < _FEWEST_FOR_MOSTLY * field.sample.kind.stride:
        return ""
    inside = np.flatnonzero(field.sample.between(change.start, change.end))
    order = np.argsort(field.sizes[inside] * (-1 if change.is_up else 1))
    rows = inside[order[: int(change.lines) // field.sample.kind.stride]]
    for label in field.sample.labels if len(rows) else ():
        code = np.bincount(label.codes[rows]).argmax()
        share = (label.codes[rows] == code).mean()
        if share >= _MOSTLY and 2 * (np.delete(label.codes, rows) == code).sum() < len(label.codes) - len(rows):
            return f" {'All' if share == 1 else 'Most'} have {label.name} {brief(label.value(label.firsts[code]))}."
    return ""


def _kind(change: Change) -> str:
    if change.kind:
        return f"kind #{change.kind.number}"
    words = re.sub(r"\*( \*)+", "*", change.subject.kind).removeprefix("* ").removesuffix(" |")
    return f"kind '{shown(words, 2 * _VALUE_WIDTH)}'"


def _lines(change: Change) -> str:
    is_estimate = change.kind and change.kind.stride > 1
    return f"{'about ' if is_estimate else ''}{counted(change.lines, 'line')}"


def _part(change: Change) -> str:
    """Write how many of a kind's lines a change is in, as in "3 of 1,000 lines of kind #1"."""
    count, stride = (change.kind.count, change.kind.stride) if change.kind else (0, 1)
    is_estimate = stride > 1 and change.lines >= EXTREMES
    return f"{'about ' if is_estimate else ''}{change.lines:,.0f} of {counted(count, 'line')} of {_kind(change)}"


def _verb(change: Change) -> str:
    return "rose" if change.is_up else "fell"


def _times(change: Change) -> str:
    """Return a clause such as ", 3 times higher", or nothing if the ratio is small or huge."""
    if not _TOLD_RATIOS[0] <= change.size < _TOLD_RATIOS[1]:
        return ""
    return f", {_amount(change.size)} times {'higher' if change.is_up else 'lower'}"


def _capitalized(text: str) -> str:
    return text[0].upper() + text[1:]


def _duration(seconds: float) -> str:
    name, length = next((span for span in _SPANS if seconds >= 2 * span[1]), _SPANS[-1])
    return counted(round(seconds / length), name)


def _percent(share: float) -> str:
    return f"{_amount(100 * share)}%"


def _amount(size: float) -> str:
    """Write a number to two significant digits, or as a whole number from ten on."""
    return f"{size:,.0f}" if abs(size) >= 10 else f"{size:.2g}"


def brief(value: bytes) -> str:
    """Write a field's value, shortened if it is long."""
    return shown(as_text(value), _VALUE_WIDTH)


def shown(text: str | bytes, width: int) -> str:
    """Shorten a long text to its start, its end, and any failure that it names between them."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    if len(text) <= width:
        return text
    head, tail = width * 2 // 3, width // 3
    failure = templates.FAILURE.search(text.encode("ascii", "replace"))
    if failure and head < failure.start() < len(text) - tail:
        middle = text[max(tail, failure.start() - _BEFORE_FAILURE) :][:tail]
        return f"{text[:tail]}[...]{middle}[...]{text[-tail:]}"
    return f"{text[:head]}[...]{text[-tail:]}"
