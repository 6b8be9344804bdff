"""The examiner compares a slice with what earlier runs saw, and finds what is unusual in it. It asks no model."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from hashlib import blake2s
from itertools import islice

import numpy as np

from aitools.core.values import counted
from aitools.logs import keys, templates
from aitools.logs.changes import Change, merged
from aitools.logs.history import SLOT, Judgement, SavedBaseline
from aitools.logs.line_kinds import is_status, words_within
from aitools.logs.samples import Sample, Timeline, as_text
from aitools.logs.series import FAILURES, TOTALS, Measure, SeriesName, ratio
from aitools.logs.stamps import DAY, HOUR
from aitools.logs.tally import Extreme, FieldTally, LineKind, Row
from aitools.logs.templates import FAILED, WARNED, Role
from aitools.logs.wording import Wording, brief, shown
from aitools.secrets.masker import Masker
from aitools.secrets.restore import PREFIX
from aitools.watching.events import shown_time
from aitools.watching.incidents import silence
from aitools.watching.slices import LogPart, Slice, stored_template
from aitools.watching.state import LOG, Finding, KnownKind, Pulse, WatchState

_MOST_KINDS, _MOST_TEMPLATES, _LONGEST_TEMPLATE = 12_000, 1000, 1000  # These keep the state within a few MB.
_LINE_WIDTH, _VALUE_WIDTH, _SHAPE_WORDS = 600, 60, 12
_MOST_VALUES = 100  # A field with more tells who or which, and not what happened.
_FEW_VALUES = 3  # While a fault concerns no more things than these, such as disks, a further one is news.
_SHOWN_FAILURES = 8  # So many kinds are shown for a change in all failures together.
_MOST_QUANTITIES = 8  # So many fields of a kind are followed to their extremes.
_LINES_FOR_RANGE = 7  # A week of a nightly job shows what its numbers usually are.
_SURGE = 10  # A kind surges if it has so many times more lines in ten minutes than it has ever had.
_LEAST_SURGE = {0: 30, WARNED: 20, FAILED: 10}  # One visit may well leave fewer lines.
_LEAST_PACE_SECONDS = 60  # The pace of lines that have only just begun is measured over so long.
_SEVERITIES = dict.fromkeys(("ERROR", "ERR", "FATAL", "FTL", "CRIT", "ALERT", "EMERG"), FAILED) | {"WRN": WARNED}
_ERROR_CODE = re.compile(rb"[A-Z]{1,5}-?\d{3,5}")  # as in ORA-00942
_FIRST_CLIENT_PORT = 32768  # A lower port says which service failed, and a higher one was picked by chance.

_LEAST_HISTORY = HOUR  # Less does not show what is usual.
_FULL_HISTORY = 8 * DAY - HOUR  # With less, an evening or a weekend may be the first of its sort,
_LEAST_EARLY_RATIO = 8  # and routine traffic is news only if it changes by this ratio.
_SURE_RATIO, _MOST_OF_THE_WAY = 3, 0.75  # So large a change lasts while its series stays this far from the usual level.


def kind_id(key: str) -> str:
    return blake2s(key.encode(), digest_size=6).hexdigest()


class _Wording(Wording):
    """A _Wording writes times in a log's zone, since those of a slice are in UTC."""

    offset = 0

    def at(self, position: float, *, with_date: bool = False) -> str:
        return shown_time(position, self.offset)


class Examiner:
    """An Examiner takes the new lines into `slice`, and then brings what the state knows of the log up to date."""

    def __init__(self, state: WatchState, masker: Masker) -> None:
        self._state, self._masker = state, masker
        self._history = SavedBaseline.from_saved(state.history) if state.history else SavedBaseline()
        self.slice = Slice(state.templates, lambda kind: not self._is_routine(kind.key))
        self._placeholders = "".join(PREFIX + digits for digits in state.secrets).encode()
        self._open = {key: each for incident in state.incidents for key, each in incident.findings.items()}

    def findings(self, starts: Mapping[str, float]) -> list[Finding]:
        """Return what is unusual in each log's lines from its start on. Earlier ones are only learned from."""
        tally, found = self.slice.tally, list[Finding]()
        for part in self.slice.parts:
            found += self._in_waits(part)
        if not tally.kinds:
            return found
        timeline = Timeline(tally, is_slice=True)
        for kind in tally.kinds:
            found += self._in_kind(Sample(kind, timeline), starts[self.slice.part_of(kind.last).log])
        # The first lines of a log without times would all seem to have come at once.
        if any(part.has_times or part.before for part in self.slice.parts):
            found += self._changes(max(min(starts.values()), timeline.start), timeline.end, found)
        return found

    def finish(self) -> None:
        """Keep the templates that later slices need, once the verdicts are in, and forget the oldest kinds."""
        state, kinds = self._state, sorted(self.slice.tally.kinds, key=lambda kind: -kind.count)
        # A template that is kept makes its siblings one kind. That must not hide them behind an open incident.
        used = [stored_template(kind.template) for kind in kinds if self._is_routine(kind.key) or _is_widened(kind)]
        used = [one for one in used if len(one) < _LONGEST_TEMPLATE and self._masked(one) == one]
        state.templates = list(dict.fromkeys(used + state.templates))[:_MOST_TEMPLATES]
        if len(state.kinds) > _MOST_KINDS:  # The kinds of a flood, which came once, go first.
            ranked = sorted(state.kinds.items(), key=lambda item: (item[1].lines > 1, item[1].last))
            state.kinds = dict(ranked[-_MOST_KINDS:])

    def _is_routine(self, key: str) -> bool:
        known = self._state.kinds.get(kind_id(key))
        return bool(known and known.is_routine)

    def _masked(self, text: str) -> str:
        """Mask the repeats of secrets that this run has recognised only later, or that an earlier run has."""
        text = self._masker.mask_repeats(text)
        return self._masker.mask_known(text, lambda: self._placeholders) if self._placeholders else text

    def _lines(self, texts: Iterable[bytes]) -> list[str]:
        masked = (self._masked(text.decode(errors="replace")) for text in dict.fromkeys(texts))
        return [shown(text, _LINE_WIDTH) for text in masked]

    def _is_private(self, text: str) -> bool:
        """Tell whether a value is a secret that was recognised late, or a placeholder, which a new key would change."""
        return bool(text) and PREFIX in self._masked(text)

    def _in_waits(self, part: LogPart) -> Iterator[Finding]:
        """Take a log's pulse, and yield a silence that has ended, unless only the log's own clock has jumped."""
        before, wait = part.before, part.longest_wait
        longest = max(wait.seconds, before.longest_wait if before else 0)
        if before and before.is_silence(wait.seconds) and 2 * (part.written - before.written) >= wait.seconds:
            found = silence(part.log, before, wait.end - wait.seconds, wait.seconds, has_ended=True)
            if part.has_times or found.key in self._open:  # Without times, it may be the runs that have paused.
                longest = before.longest_wait
                yield found
        lines = part.lines + (before.lines if before else 0)
        pulse = Pulse(part.last, part.written, longest, lines, part.has_times, part.offset, part.has_zone)
        harmless = before.harmless_wait if before else 0
        self._state.pulses[part.log] = pulse._replace(pauses=list(map(list, part.pauses)), harmless_wait=harmless)

    def _in_kind(self, sample: Sample, start: float) -> list[Finding]:
        """Return what is unusual about a kind's lines, and remember them."""
        kind, part, name = sample.kind, self.slice.part_of(sample.kind.last), kind_id(sample.kind.key)
        first, last = min(kind.first.time, int(sample.positions[0])), max(kind.last.time, int(sample.positions[-1]))
        before = self._state.kinds.get(name)
        severity = kind.severity if before and before.is_routine else _severity(kind)
        # A failure is never routine merely because it was there before the watch began.
        known = before or KnownKind(first < start and severity < FAILED, first, last, 0, 0, 0, {}, {})
        values = dict(known.values)
        new_values = list(self._new_values(kind, values))
        peak, latest = _peak(sample, known, part, start if not known.is_routine else -np.inf)
        found: list[Finding] = []
        if not known.is_routine:
            logs = {self.slice.part_of(row).log: row for row in (kind.first, kind.last)}
            new_values += [(LOG, log, row) for log, row in logs.items() if log not in (values.get(LOG) or ())]
            found = [self._new_kind(sample, start, severity, before, new_values)] if last >= start else []
            found += self._spread(kind, new_values)
        elif before:
            numbers = {one.key: one for one in (*self._out_of_range(kind, known), *self._extremes(kind, known))}
            found = [self._new_value(kind, *each) for each in new_values] + list(numbers.values())
            if surge := self._surge(sample, known, peak):
                found.append(surge)
            peak = known.peak if surge else max(peak, known.peak)
        else:
            for field, value, _ in new_values:
                values[field] = [*(values.get(field) or ()), value]
        for column, numeric in _numeric_fields(kind):
            if not any(one.field == column for one in found):
                known = known.widened(column, numeric.lowest[0].size, numeric.highest[0].size)
        lines = known.lines + kind.count
        usual = {field: gravity for field, gravity, _ in _quantities(kind)} | (known.usual if known.is_routine else {})
        known = known._replace(last=last, lines=lines, peak=peak, latest=latest, values=values, usual=usual)
        self._state.kinds[name] = known
        lag = self.slice.arrivals[kind.number] - last  # A writer's clock may be behind those of the others.
        return [one._replace(last=one.last + max(lag, 0)) for one in found]

    def _new_values(self, kind: LineKind, values: dict[str, list[str] | None]) -> Iterator[tuple[str, str, Row]]:
        """Yield each telling value that is not among a kind's `values`, and note there the fields that tell nothing."""
        for field in kind.fields:
            name = field.column.name[:_VALUE_WIDTH]
            if (known := values.get(name, [])) is None:
                continue
            told = _telling_values(kind, field)
            new = {value: row for value, row in (told or {}).items() if value not in known}
            if told is None or len(known) + len(new) > _MOST_VALUES:
                values[name] = None
            else:
                yield from ((name, value, row) for value, row in new.items() if not self._is_private(value))

    def _finding(self, topic: str, sample: Sample, start: float, what: str) -> Finding:
        """Return a finding about a kind's lines from `start` on, which says `what` they are."""
        kind, part = sample.kind, self.slice.part_of(sample.kind.last)
        index = int(sample.positions.searchsorted(start))
        rows = [*(sample.rows[index:][:1] if index else [kind.first]), kind.last]
        count = (len(sample.rows) - index) * kind.stride or 1 if index else kind.count
        first, last = min(row.time for row in rows), max(kind.last.time, int(sample.positions[-1]))
        pace = count * SLOT / max(part.last - first, _LEAST_PACE_SECONDS) if part.has_times else count
        text = f"{what}: {counted(count, 'line')}{_when(part, first, last)} in {part.log}."
        name, lines = kind_id(kind.key), self._lines(row.text for row in rows)
        return Finding(f"{topic} {name}", text, lines, part.log, first, last, count, pace, kind.severity, name)

    def _new_kind(
        self,
        sample: Sample,
        start: float,
        severity: int,
        before: KnownKind | None,
        values: Sequence[tuple[str, str, Row]],
    ) -> Finding:
        kind, is_new = sample.kind, not before and sample.kind.first.time >= start
        found = self._finding("kind", sample, start, "A new kind of line" if is_new else "A kind of line has recurred")
        entry_start, entry = self.slice.entries[kind.number]
        variants = self._lines(row.text for _, _, row in values if row.time >= start and row.text not in entry)
        entry_lines = self._lines(entry)
        others = [line for line in dict.fromkeys(found.lines + variants) if line not in entry_lines]
        words = [word for word in kind.template.words if word != templates.VALUE][:_SHAPE_WORDS]
        return found._replace(
            lines=others + entry_lines,
            severity=severity,
            entry=f"{kind.last.time} {entry_start}",
            shape=self._masked(as_text(b" ".join(word[:_VALUE_WIDTH] for word in words))),
            values=[(field, value) for field, value, row in values if row.time >= start],
        )

    def _new_value(self, kind: LineKind, field: str, value: str, row: Row) -> Finding:
        name, part = kind_id(kind.key), self.slice.part_of(row)
        what = "has come in another log" if field == LOG else f"has something new in it, '{value}',"
        text = f"A known kind of line {what}{_when(part, row.time, row.time)} in {part.log}."
        found = Finding(f"value {name} {field} {value}", text, self._lines([row.text]), part.log, row.time, row.time)
        last = kind.last.time
        return found._replace(last=last, severity=FAILED, kind=name, entry=name, values=[(field, value)])

    def _spread(self, kind: LineKind, values: Sequence[tuple[str, str, Row]]) -> Iterator[Finding]:
        """Yield the values that show an open incident to have reached something else, such as a second disk or log."""
        if not (alerted := self._open.get(f"kind {kind_id(kind.key)}")):
            return
        told = {(field, value) for field, value in alerted.values}
        every = told.union(*(map(tuple, one.values) for one in self._open.values() if one.kind == alerted.kind))
        counts = Counter(field for field, _ in every | {(field, value) for field, value, _ in values})
        for field, value, row in values:
            if (field, value) not in told and ((field, value) in every or 1 < counts[field] <= _FEW_VALUES):
                yield self._new_value(kind, field, value, row)

    def _extremes(self, kind: LineKind, known: KnownKind) -> Iterator[Finding]:
        """Yield each quantity that is far graver than when its kind became routine. A rare kind has no baseline."""
        for field, gravity, extreme in _quantities(kind):
            if 0 < (2 if extreme.value.endswith(b"%") else _SURGE) * known.usual.get(field, 0) <= gravity:
                yield self._number(kind, field, extreme, gravity / known.usual[field])

    def _out_of_range(self, kind: LineKind, known: KnownKind) -> Iterator[Finding]:
        """Yield each number that is far above all before it, or that was steady and is now zero."""
        if known.lines < max(_LINES_FOR_RANGE, kind.count):  # More lines than ever before may well have a new extreme.
            return
        for name, field in _numeric_fields(kind):
            low, high = known.ranges.get(name, (-math.inf, math.inf))
            beyond = [one for one in field.highest if one.size > high >= 0 and one.size >= _SURGE * high]
            beyond = beyond or [one for one in field.lowest if one.size <= 0 < high <= _SURGE * low]
            if beyond:
                found = self._number(kind, name, beyond[0], max(1, beyond[0].size / (high or 1)))
                before = "always zero" if not high else "far lower" if beyond[0].size > high else "never near zero"
                text = f"{found.text} Until now it was {before}."
                last = max(one.row.time for one in beyond)
                yield found._replace(text=text, last=last, values=[(name, str(beyond[0].size))])

    def _number(self, kind: LineKind, field: str, extreme: Extreme, size: float) -> Finding:
        name, part, row = kind_id(kind.key), self.slice.part_of(kind.last), extreme.row
        text = f"A number in a known kind of line has reached {brief(extreme.value)}{_when(part, row.time, row.time)}"
        lines = self._lines([row.text])
        found = Finding(f"number {name} {field}", f"{text} in {part.log}.", lines, part.log, row.time, row.time)
        return found._replace(size=size, severity=max(kind.severity, WARNED), kind=name, entry=name)

    def _surge(self, sample: Sample, known: KnownKind, peak: float) -> Finding | None:
        """Return a surge that is so large that it takes no baseline to see it."""
        kind, usual = sample.kind, known.peak
        if not self.slice.part_of(kind.last).has_times:  # A run's lines may be of any length of time.
            earlier = sum(pulse.lines for pulse in self._state.pulses.values()) - self.slice.tally.lines
            others = self.slice.tally.lines - kind.count
            is_alone = earlier <= known.lines
            usual = max(usual, known.lines if is_alone else known.lines * others / (earlier - known.lines))
        if peak < max(_SURGE * usual, _LEAST_SURGE[kind.severity]):
            return None
        what = f"A known kind of line has surged to {peak / max(usual, 1):,.0f} times its highest rate so far"
        return self._finding("surge", sample, -np.inf, what)._replace(size=peak)

    def _changes(self, start: float, end: float, others: Sequence[Finding]) -> Iterator[Finding]:
        """Yield what the detector finds against the history, and the changes of open incidents that still last."""
        if end < self._history.end - DAY:  # The log's clock was set back.
            self._history = SavedBaseline()
        lasting = {key: found for key, found in self._open.items() if found.series}
        judged = self._history.judge(self.slice.tally, [_subject(found) for found in lasting.values()])
        history = judged.history.without(self._is_private) if self._state.secrets else judged.history
        self._state.history = history.saved()
        changes = [change for change in judged.changes if self._is_news(change, judged.history, start, others)]
        told = {_key(change): change for change in reversed(merged(changes))}
        told |= {key: change for change in changes if (key := _key(change)) in lasting}
        yield from (self._change(change, judged, start) for change in told.values())
        for key in lasting.keys() - told.keys():
            found, (*_, value, usual) = lasting[key], lasting[key].series
            level = judged.history.level(_subject(found), max(start, end - SLOT), end)
            if ratio(value, usual) >= _SURE_RATIO and _is_beyond(level, value, usual, _MOST_OF_THE_WAY):
                yield found._replace(last=int(end), line_count=0, size=0)

    def _is_news(self, change: Change, history: SavedBaseline, start: float, others: Sequence[Finding]) -> bool:
        """Tell whether a change shows in the new lines, rests on enough history, and is no other finding's doing."""
        subject = change.subject
        if not change.is_news or change.is_silence or change.end < start or self._is_private("".join(subject[3:])):
            return False
        if subject.kind == FAILURES and not change.is_up:  # The end of an incident is told as its resolution.
            return False
        known = self._state.kinds.get(kind_id(subject.kind))
        if change.start - max(history.start, known.first if known else 0) < _LEAST_HISTORY:
            return False
        if not _is_beyond(history.level(subject, max(start, change.start), change.end), change.value, change.usual):
            return False
        causes = [*others, *(found for found in self._open.values() if found.last >= change.start)]
        if subject.kind in TOTALS and change.is_up and any(found.line_count for found in causes):
            return False
        if subject.kind not in TOTALS and not (known and known.is_routine):
            return False
        if subject.measure is Measure.NUMBER:  # Many follow the traffic, and it takes a day to see how far.
            return history.end - history.start > DAY or change.size >= _SURE_RATIO
        if subject.measure is not Measure.RATE:
            return True
        if change.is_up and any(found.key == f"surge {kind_id(subject.kind)}" for found in others):
            return False
        is_failing = change.is_up and (subject.kind == FAILURES or bool(change.kind and change.kind.severity))
        return is_failing or history.end - history.start >= _FULL_HISTORY or change.size >= _LEAST_EARLY_RATIO

    def _change(self, change: Change, judged: Judgement, start: float) -> Finding:
        kind, subject = change.kind, change.subject
        part = self.slice.part_of(kind.last) if kind else max(self.slice.parts, key=lambda part: part.lines)
        wording = _Wording(judged.timeline, judged.samples)
        wording.offset = part.offset
        text = self._masked(wording.sentence(change._replace(kind=None, likewise=())))
        if change.likewise:
            text += f" The same holds for {counted(len(change.likewise), 'other kind')}."
        # A change's value is a mean over all of it, which hides that it is still growing.
        value, latest = change.value, judged.history.level(subject, max(start, change.end - SLOT), change.end)
        if change.is_up and latest and latest >= 2 * value > 0:
            text, value = f"{text} In the latest lines it is {latest / value:,.0f} times that.", latest
        rows, about = list(change.rows), subject.kind
        if subject.kind == FAILURES:  # It goes by its commonest kind, whose own surge is then no second incident.
            failures = [one for one in self.slice.tally.kinds if one.severity == FAILED]
            failures.sort(key=lambda one: -one.count)
            rows, about = [one.last for one in failures[:_SHOWN_FAILURES]], failures[0].key if failures else about
        return Finding(
            _key(change),
            text,
            self._lines(row.text for row in rows),
            part.log,
            int(change.start),
            int(change.end),
            size=abs(value - change.usual),
            severity=max(kind.severity if kind else 0, WARNED),
            kind=kind_id(about),
            entry=kind_id(about) if subject.measure is Measure.NUMBER else "",
            series=[subject.measure.value, *subject[1:], change.value, change.usual],
        )


def _key(change: Change) -> str:
    return f"change {kind_id(change.identity)}"


def _subject(found: Finding) -> SeriesName:
    measure, *names, _, _ = found.series
    return SeriesName(Measure(measure), *names)


def _is_beyond(level: float | None, value: float, usual: float, share: float = 0.5) -> bool:
    """Tell whether a level is a share of the way from the usual one to a value, by ratio where there is one."""
    bound = usual * (value / usual) ** share if value * usual > 0 else usual + share * (value - usual)
    return level is not None and (level >= bound if value > usual else level <= bound)


def _when(part: LogPart, first: int, last: int) -> str:
    if not part.has_times:
        return ""
    start, end = shown_time(first, part.offset), shown_time(last, part.offset)
    return f" at {start}" if first == last else f" from {start} to {end}"


def _peak(sample: Sample, known: KnownKind, part: LogPart, start: float) -> tuple[float, float]:
    """Return the most lines that a kind has in ten minutes from `start` on, and how many in its last ten minutes."""
    if not part.has_times:
        return sample.kind.count if part.before else 0, 0
    slots, counts = np.unique(sample.positions // SLOT, return_counts=True)
    lines = counts * sample.kind.stride + (slots == known.last // SLOT) * known.latest
    return float(lines[(slots + 1) * SLOT > start].max(initial=0)), float(lines[-1])


def _severity(kind: LineKind) -> int:
    """Return a kind's severity, also where its level is a number or a letter."""
    index = keys.level_index(kind.first.text) if kind.severity < FAILED else None
    if index is None:
        return kind.severity
    level = keys.level_name(templates.words(kind.first.text)[index], is_first=not index)
    return max(kind.severity, _SEVERITIES.get(level.upper(), 0))


def _is_widened(kind: LineKind) -> bool:
    """Tell whether a plain word of a kind's template was learned to be a value."""
    return templates.template(templates.outline(kind.first.text)).words != kind.template.words


def _numeric_fields(kind: LineKind) -> Iterator[tuple[str, FieldTally]]:
    fields = (field for field in kind.fields if field.highest and field.lowest)
    return ((field.column.name[:_VALUE_WIDTH], field) for field in islice(fields, _MOST_QUANTITIES))


def _quantities(kind: LineKind) -> Iterator[tuple[str, float, Extreme]]:
    """Yield the name, the gravity and the highest value of each percentage, and of a warning's numbers with units.

    A percentage is twice as grave for each halving of what is left of 100.
    """
    fields = (field for field in kind.fields if field.highest and field.highest[0].value[-1:] not in b"0123456789")
    for field in islice(fields, _MOST_QUANTITIES):
        name, highest = field.column.name[:_VALUE_WIDTH], field.highest[0]
        if highest.value.endswith(b"%") and highest.size <= 100:
            yield name, 100 / max(100 - highest.size, 0.1), highest
        elif kind.severity and highest.size > 0:
            yield name, highest.size, highest


def _telling_values(kind: LineKind, field: FieldTally) -> Mapping[str, Row] | None:
    """Return those of a field's values that may make a line mean something else, each with its last line.

    They are a bad status that nothing marks as one, and in a failure the words or the port that say what failed. Return
    None for a field that can tell nothing.
    """
    role = kind.template.roles[field.column.word]
    if field.counts is None or (role in templates.VERDICTS and kind.verdicts):
        return None
    if kind.severity == FAILED and field.column.name.partition(" (")[0] == "port":
        ports = ((value, row) for value, row in field.lasts.items() if value.isdigit())
        return {as_text(value): row for value, row in ports if int(value[:6]) < _FIRST_CLIENT_PORT}
    if any(value.isdigit() for value in field.counts):
        if not all(map(is_status, field.counts)):
            return None
        return {as_text(value): row for value, row in field.lasts.items() if value >= b"400"}
    found: dict[str, Row] = {}
    for value, row in sorted(field.lasts.items(), key=lambda item: item[1].line):
        words = value if role is Role.SETTING or _ERROR_CODE.fullmatch(value) else words_within(value)
        if words and not field.is_number and (kind.severity == FAILED or templates.FAILURE.search(words)):
            found[as_text(words)[:_VALUE_WIDTH]] = row
    return found
