"""Findings get their verdicts here, in a bounded number of requests, and a no is remembered.

A few findings are asked about one by one. Many are asked about in groups, and a group with a yes is divided until the
findings that caused it are known. A finding for which no request is left waits for the next run.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import chain

from aitools.core.errors import AitoolsError, FilteredError, IncompleteError, StoreError
from aitools.logs.templates import FAILED
from aitools.watching.state import LOG, Finding, WatchState

_MOST_REQUESTS = 30  # for the verdicts of one run
_MOST_ALONE = {FAILED: 12}  # So many failures are asked about one by one,
_MOST_OTHERS_ALONE = 6  # and so many findings of any other severity.
_GROUP, _FLOOD_GROUP, _PARTS = 10, 25, 5  # A model overlooks a line among many more. A group is divided into parts.
_FLOOD = 30  # So many new kinds that share their words are a flood.
_COMMON_WORD = 10  # A word is shared if so many new kinds have it.
_EBB = 5  # So many new kinds with the words of a flood show that it goes on.
_FLOOD_PROBES = 2  # If so many of its groups all get a yes, it is the flood itself that matters.
_ROUTINE_FLOOD = 500  # Once so many harmless-looking kinds of a flood have had a no, its further ones are routine too.
_MOST_FAILURES = 5  # A finding that no request can judge so many times is reported without a verdict.
_REASK = {"rate": 2.0, "": 2.0}  # A change that had a no is asked about again once it is so many times larger.
_REASK_OTHERS = 1.5
_MOST_DISMISSED = 2000
_GROUP_LINE_WIDTH, _MOST_CHARACTERS = 300, 8000  # A request of this size fits a small model's window.

_Unit = list[Finding]
"""A _Unit is the findings that are never asked about apart, as those in one stack trace."""


def described(findings: Iterable[Finding]) -> str:
    """Return findings as the model sees them: what was found, and then the lines that show it."""
    findings = list(findings)
    lines = dict.fromkeys(line for found in findings for line in found.lines)
    if sum(map(len, lines)) > _MOST_CHARACTERS:
        width = max(_MOST_CHARACTERS // len(lines), _GROUP_LINE_WIDTH // 2)
        lines = dict.fromkeys(line[:width] for line in lines)
    return "\n".join([*dict.fromkeys(found.text for found in findings[:_GROUP]), *lines])


def _described_group(units: Sequence[_Unit]) -> str:
    if len(units) == 1:
        return described(units[0])
    if sum(len(described(unit)) for unit in units) <= _MOST_CHARACTERS:
        return "\n\n".join(
            ["Several things were found in a log. One of them is enough for a yes.", *map(described, units)]
        )
    lines = (line for unit in units for found in unit for line in found.lines or [found.text])
    return "\n".join(["These lines of a log are unusual. One of them is enough for a yes.", *dict.fromkeys(lines)])


class Verdicts:
    """Verdicts sorts the findings of one run into those that matter, those that are routine, and those that wait."""

    def __init__(self, state: WatchState, findings: Iterable[Finding]) -> None:
        """A fresh finding replaces one that was waiting, and has its verdict unless it has grown."""
        self._state = state
        self.findings = {found.key: found for found in state.pending}
        for found in findings:
            if (old := self.findings.get(found.key)) and found.size <= _REASK_OTHERS * old.size:
                found = found._replace(verdict=old.verdict, failures=old.failures)
            if not self._was_dismissed(found):
                self.findings[found.key] = found
        self.error: AitoolsError | None = None  # This is the first failure that concerned one request alone.
        self.flooded = 0  # So many new kinds came in floods.
        self._requests = 0

    def fold_into(self, floods: Iterable[str]) -> None:
        """Make one finding of the new kinds that continue each of these floods, given by their keys."""
        for key in floods:
            words = set(key.split()[1:])
            members = [one for one in self._unjudged() if one.shape and words <= set(one.shape.split())]
            if len(members) >= _EBB:
                self._fold(key, members, members[:1])

    def ask(self, says_yes: Callable[[str], bool]) -> None:
        """Give the findings their verdicts, the gravest first. An error leaves in place those that were given."""
        floods, others = self._floods()
        queue = deque(_groups(others))
        answers: dict[str, bool | None] = {}

        def verdict(group: Sequence[_Unit]) -> bool | None:
            if (text := _described_group(group)) not in answers and self._requests < _MOST_REQUESTS:
                self._requests += 1
                answers[text] = self._verdict(says_yes, text, group)
            return answers.get(text)

        self._work(queue, verdict)
        for key, members in floods.items():
            groups = _cut(_units(members), _FLOOD_GROUP)
            if not max(one.severity for one in members) and self._state.dismissed.get(key, 0) >= _ROUTINE_FLOOD:
                self._give(members, False)
            elif all(map(verdict, groups[:_FLOOD_PROBES])):
                self._fold(key, members, list(chain(*chain(*groups[:_FLOOD_PROBES]))))
            else:
                self._work(deque(groups), verdict)
                self.flooded += len(members)
                routine = sum(self.findings[one.key].verdict is False for one in members)
                self._state.dismissed[key] = self._state.dismissed.get(key, 0) + routine

    def remember(self) -> None:
        """Make routine what has had a no."""
        state = self._state
        for found in self.findings.values():
            if found.verdict is False:
                _dismiss(state, found)
        state.dismissed = dict(list(state.dismissed.items())[-_MOST_DISMISSED:])

    def _work(self, queue: deque[list[_Unit]], verdict: Callable[[Sequence[_Unit]], bool | None]) -> None:
        while queue and self._requests < _MOST_REQUESTS:
            said = verdict(group := queue.popleft())
            if said is False or (said and len(group) == 1):
                self._give(chain(*group), said)
            elif len(group) > 1:
                queue.extendleft(reversed(_cut(group, 1 if len(group) <= _GROUP else _PARTS)))

    def _verdict(self, says_yes: Callable[[str], bool], text: str, group: Sequence[_Unit]) -> bool | None:
        """Ask once. A finding whose content is refused, or gets no clear answer, must not hold up the others."""
        try:
            return says_yes(text)
        except (FilteredError, IncompleteError) as error:
            if isinstance(error, StoreError):
                raise
            self.error = self.error or error
        for found in group[0] if len(group) == 1 else ():
            found = found._replace(failures=found.failures + 1)
            if found.failures >= _MOST_FAILURES:
                found = found._replace(verdict=True, text=f"{found.text} The model gave no verdict on this.")
            self.findings[found.key] = found
        return None

    def _give(self, findings: Iterable[Finding], verdict: bool) -> None:
        self.findings |= {found.key: found._replace(verdict=verdict) for found in findings}

    def _unjudged(self) -> list[Finding]:
        return [found for found in self.findings.values() if found.verdict is None]

    def _was_dismissed(self, found: Finding) -> bool:
        if found.key not in self._state.dismissed:
            return False
        return found.size < _REASK.get(found.measure, _REASK_OTHERS) * self._state.dismissed[found.key]

    def _floods(self) -> tuple[dict[str, list[Finding]], list[Finding]]:
        """Return the new kinds of each flood by its key, the gravest flood first, and all other findings."""
        findings = sorted(self._unjudged(), key=lambda found: -found.severity)
        counts = Counter(word for found in findings for word in set(found.shape.split()))
        by_words: dict[str, list[Finding]] = defaultdict(list)
        for found in findings:
            common = (word for word in found.shape.split() if counts[word] >= _COMMON_WORD)
            by_words[" ".join(["flood", *common]) if found.shape else ""].append(found)
        floods = {key: members for key, members in by_words.items() if key and len(members) >= _FLOOD}
        return floods, [found for key, members in by_words.items() if key not in floods for found in members]

    def _fold(self, key: str, members: Sequence[Finding], shown: Sequence[Finding]) -> None:
        """Replace the new kinds of a flood by one finding with a yes. None of them becomes routine."""
        for member in members:
            del self.findings[member.key]
        count, log = sum(one.line_count for one in members), members[0].log
        text = (
            f"A flood of {len(members):,} new kinds of line, with {count:,} lines, in {log}. They were grouped, and"
            f" the lines shown are capped at those of {len(shown)} kinds."
        )
        first, last = min(one.first for one in members), max(one.last for one in members)
        lines = [one.lines[-1][:_GROUP_LINE_WIDTH] for one in shown]
        self.findings[key] = Finding(key, text, lines, log, first, last, count, severity=FAILED, verdict=True)


def _units(findings: Iterable[Finding]) -> list[_Unit]:
    units: dict[str, _Unit] = defaultdict(list)
    for found in findings:
        units[found.entry or found.key].append(found)
    return list(units.values())


def _cut(units: Sequence[_Unit], size: int) -> list[list[_Unit]]:
    """Cut units into groups of at most `size`, and of a length that a small model can read."""
    groups: list[list[_Unit]] = []
    length = 0
    for unit in units:
        length += (own := sum(len(line) for found in unit for line in found.lines))
        if not groups or len(groups[-1]) == size or length > _MOST_CHARACTERS:
            groups.append([])
            length = own
        groups[-1].append(unit)
    return groups


def _groups(findings: Iterable[Finding]) -> list[list[_Unit]]:
    """Return the first requests about some findings, the gravest first."""
    by_severity: dict[int, list[_Unit]] = defaultdict(list)
    for unit in _units(findings):
        by_severity[max(found.severity for found in unit)].append(unit)
    return [
        group
        for severity, units in sorted(by_severity.items(), reverse=True)
        for group in _cut(units, 1 if len(units) <= _MOST_ALONE.get(severity, _MOST_OTHERS_ALONE) else _GROUP)
    ]


def _dismiss(state: WatchState, found: Finding) -> None:
    if found.topic == "number" and found.values and found.kind in state.kinds:
        ((field, number),) = found.values
        state.kinds[found.kind] = state.kinds[found.kind].widened(field, float(number))
    elif found.topic in ("change", "number"):
        state.dismissed.pop(found.key, None)  # The latest are the last to be forgotten.
        state.dismissed[found.key] = found.size
    elif found.topic == "silence" and (pulse := state.pulses.get(found.log)):
        state.pulses[found.log] = pulse._replace(harmless_wait=max(pulse.harmless_wait, found.last - found.first))
    elif known := state.kinds.get(found.kind):
        values = dict(known.values)
        for field, value in found.values:
            if (earlier := values.get(field, [])) is not None and (field != LOG or found.topic == "value"):
                values[field] = [*earlier, value]
        is_routine = known.is_routine or found.topic == "kind"
        peak = max(known.peak, found.size) if found.topic == "surge" else known.peak
        state.kinds[found.kind] = known._replace(is_routine=is_routine, values=values, peak=peak)
