"""Incidents are opened, followed and resolved here. An incident is known by the keys of its findings."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from aitools.core.values import counted
from aitools.logs.stamps import DAY
from aitools.watching.events import WatchEvent, iso_time, shown_time
from aitools.watching.state import Finding, Incident, Pulse, WatchState

_MUCH_WORSE, _LEAST_WORSE_LINES = 10, 50  # An incident is told again at so many times its size, unless it is tiny.
_TEN_MINUTES = 600
_STILL_HIGH = 0.5  # A finding has calmed down once it is below this share of its size.
_SAME_START = 1800  # The detector may date the start of a change so much too early.
_LONG_ABSENCE = 2  # A log with nothing but errors resolves none. One that is back after so many --clear-after is news.
_MOST_OF_PAUSE = 0.25  # One wait for a line counts for no more than this share of --clear-after.
_MISSED_LINES = 3  # A kind of line has stopped once it is absent for so many of its usual waits.
_MOST_ENDED = 200
_MOST_INCIDENTS, _MOST_FINDINGS = 40, 50  # These bound the state. What is dropped is told again if it recurs.
_KEPT_LINES = 2  # So many lines of a finding are kept for the resolution.
_MOST_TOLD, _MOST_LINES = 20, 100  # An alert has at most so many findings and lines.

Report = Callable[[Sequence[Finding]], str]


def silence(log: str, pulse: Pulse, start: int, seconds: float, *, has_ended: bool) -> Finding:
    """Return the finding that a log has had no line for so long."""
    text = (
        f"{log} {'was' if has_ended else 'has been'} silent for {_length(seconds)}, from"
        f" {shown_time(start, pulse.offset)}. Its longest pause before that was {_length(pulse.longest_wait)}."
    )
    return Finding(f"silence {log}", text, [], log, start, start + int(seconds), severity=1)


def _length(seconds: float) -> str:
    name, length = next(((name, n) for name, n in (("hour", 3600), ("minute", 60)) if seconds >= 2 * n), ("second", 1))
    return counted(round(seconds / length), name)


class Incidents:
    """Incidents follows a watch's open incidents through one run."""

    def __init__(self, state: WatchState, watch: str, clear_after: float, remind: float | None) -> None:
        self._state, self._watch, self._clear_after, self._remind = state, watch, clear_after, remind
        self._by_key = {key: incident for incident in state.incidents for key in incident.findings}
        self._present: dict[int, list[Finding]] = {}  # By an incident's number, this has its findings of this run.
        self._last_seen = {one.number: max(found.last for found in one.findings.values()) for one in state.incidents}

    @property
    def floods(self) -> list[str]:
        return [key for key in self._by_key if key.startswith("flood")]

    def unknown(self, findings: Iterable[Finding]) -> list[Finding]:
        """Note the findings that belong to open incidents, and return the others."""
        others = []
        for found in findings:
            if incident := self._by_key.get(found.key):
                self._add(incident, found)
            else:
                others.append(found)
        return others

    def alerts(self, confirmed: Iterable[Finding], report: Report, remarks: Sequence[str]) -> Iterator[WatchEvent]:
        """Yield an alert for each open incident that must be told again, and one for the new `confirmed` findings."""
        state, new = self._state, []
        for found in confirmed:
            if incident := self._by_key.get(found.key) or self._cause_of(found):
                self._add(incident, found)
            else:
                new.append(found)
        for index, incident in enumerate(state.incidents):
            if again := self._told_again(incident, report):
                state.incidents[index], event = again
                yield event
            for found in self._present.get(incident.number, ()):
                incident.findings[found.key] = self._with_recent(incident.findings[found.key], found)
        if new:
            new.sort(key=lambda found: -found.severity)
            state.incident_count += 1
            now, kept = self._now(new), {found.key: self._opening(found) for found in new[:_MOST_FINDINGS]}
            incident = Incident(state.incident_count, now, now, report(new[:_MOST_TOLD]), kept, {})
            state.incidents = [*state.incidents, incident][-_MOST_INCIDENTS:]
            yield self._event("alert", incident, incident.report, new, remarks)

    def resolutions(self) -> Iterator[WatchEvent]:
        """End each finding whose log has gone on without it for long enough, and close the incidents that have none.

        A finding that has ended is news if it comes back, even while others keep its old incident open.
        """
        for incident in list(self._state.incidents):
            for key, found in list(incident.findings.items()):
                if (now := self._clock(found.log)) < found.last - DAY and found.topic != "silence":
                    incident.findings[key] = found._replace(last=now)  # The log's clock was set back.
                elif self._is_over(found):
                    incident.ended[key] = incident.findings.pop(key)
                    self._state.ended = dict([*self._state.ended.items(), (key, found.last)][-_MOST_ENDED:])
            if not incident.findings:
                self._state.incidents.remove(incident)
                findings = list(incident.ended.values())
                since = shown_time(max(found.last for found in findings), self._offset(findings))
                total = sum(found.line_count for found in findings)
                report = f"This has not been seen since {since}"
                report += f", after {counted(total, 'line')}" if total else ""
                yield self._event("resolved", incident, f"{report}. The alert was:\n{incident.report}", findings, [])

    def _told_again(self, incident: Incident, report: Report) -> tuple[Incident, WatchEvent] | None:
        """Return a further alert for an open incident, if one is due, and the incident as it is after that."""
        if not (shown := self._present.get(incident.number)):
            return None
        now, text, told = self._now(shown), incident.report, incident.findings
        absence = min(found.first for found in shown) - self._last_seen[incident.number]
        if worse := [found for found in shown if _is_much_worse(found, told[found.key])]:
            told.update((found.key, told[found.key]._replace(size=found.size)) for found in worse)
            shown, text, remark = worse, report(worse), "This is much worse than in the last alert."
        elif absence >= max(_LONG_ABSENCE * self._clear_after, *map(self._patience, shown)):
            text, remark = report(shown), f"This is back, after {_length(absence)} without it."
        elif self._remind and now - incident.told >= self._remind:
            remark = f"This has lasted for {_length(now - incident.opened)}."
        else:
            return None
        incident = incident._replace(told=now, report=text)
        return incident, self._event("alert", incident, text, shown, [remark])

    def _add(self, incident: Incident, found: Finding) -> None:
        self._present.setdefault(incident.number, []).append(found)
        old = incident.findings.get(found.key) or _kept(found)._replace(line_count=0)
        if found.measure != old.measure:  # A slowdown may show first as a share of slow lines, and then as a time.
            old = old._replace(size=found.size, series=found.series, recent=(0, 0))
        lines, last = old.line_count + found.line_count, max(old.last, found.last)
        incident.findings[found.key] = old._replace(line_count=lines, last=last)
        self._by_key[found.key] = incident

    def _with_recent(self, kept: Finding, found: Finding) -> Finding:
        """Hold a finding's greatest size until it has been well below that for as long as it takes to resolve one."""
        size, time = kept.recent
        if found.size and found.size >= _STILL_HIGH * size:
            return kept._replace(recent=(max(size, found.size), found.last))
        is_calm = found.size and found.last - time >= self._clear_after
        return kept._replace(recent=(found.size, found.last)) if is_calm else kept

    def _is_over(self, found: Finding) -> bool:
        """Tell whether a log has gone on for long enough without a finding. Most of a long pause does not count."""
        needed = self._clear_after * (_LONG_ABSENCE if found.is_relapse else 1)
        if (known := self._state.kinds.get(found.kind)) and known.last <= found.last:
            needed = max(needed, self._patience(found))
        pauses = pulse.pauses if (pulse := self._state.pulses.get(found.log)) else ()
        dead = sum(max(0, min(length, end - found.last) - _MOST_OF_PAUSE * needed) for length, end in pauses)
        return self._clock(found.log) - found.last - dead >= needed

    def _patience(self, found: Finding) -> float:
        """Return how long a bad number is taken to last while no line gives a better one."""
        known = self._state.kinds.get(found.kind)
        is_number = "number" in (found.topic, found.measure)
        return _MISSED_LINES * (known.last - known.first) / known.lines if known and is_number else 0

    def _opening(self, found: Finding) -> Finding:
        """Return a finding as a new incident keeps it. One that flaps, as an hourly job does, gets longer to end."""
        absence = found.first - self._state.ended.get(found.key, -math.inf)
        return _kept(found)._replace(is_relapse=absence < _LONG_ABSENCE * self._clear_after)

    def _cause_of(self, found: Finding) -> Incident | None:
        """Return the incident that a finding is another sign of: the same thing, or a change that began with it."""
        for incident in self._state.incidents[::-1]:
            own = incident.findings.values()
            is_same = found.kind and any(_is_of_same_field(found, one) for one in own)
            is_as_old = min(one.first for one in own) - _SAME_START <= found.first < incident.opened
            is_sign = (is_same and found.topic != "value") or (is_as_old and found.topic == "change")
            if is_sign and len(own) + len(incident.ended) < _MOST_FINDINGS:
                return incident
        return None

    def _clock(self, log: str) -> int:
        """Return the time of a log's last line. One that is no longer watched goes by the others."""
        pulses = self._state.pulses
        return pulses[log].last if log in pulses else max((pulse.last for pulse in pulses.values()), default=0)

    def _now(self, findings: Iterable[Finding]) -> int:
        return max(max(self._clock(found.log), found.last) for found in findings)

    def _offset(self, findings: Sequence[Finding]) -> int:
        return pulse.offset if (pulse := self._state.pulses.get(findings[0].log)) else 0

    def _event(
        self,
        event: Literal["alert", "resolved"],
        incident: Incident,
        report: str,
        findings: Sequence[Finding],
        remarks: Sequence[str],
    ) -> WatchEvent:
        counts = Counter(found.text for found in findings[:_MOST_TOLD])
        texts = [f"{text} There are {count} such findings." if count > 1 else text for text, count in counts.items()]
        if len(findings) > _MOST_TOLD:
            texts.append(f"The list is capped: {counted(len(findings) - _MOST_TOLD, 'more finding')} had a yes.")
        # Each finding gets its share of the lines.
        most = max(_MOST_LINES // len(findings), 1)
        lines = list(dict.fromkeys(line for found in findings for line in found.lines[-most:]))[:_MOST_LINES]
        pulse = self._state.pulses.get(findings[0].log)
        time = iso_time(self._now(findings), self._offset(findings), has_zone=not pulse or pulse.has_zone)
        return WatchEvent(event, self._watch, time, report, [*texts, *remarks], lines, incident.number)


def _is_of_same_field(one: Finding, other: Finding) -> bool:
    """Tell whether findings concern one field of one kind, or one number in kinds that differ only in their status."""
    if one.field != other.field or one.kind == other.kind:
        return one.field == other.field
    are_numbers = one.measure == other.measure == "number" and one.log == other.log
    return are_numbers and len({str(each.series[1]).partition(" |")[0] for each in (one, other)}) == 1


def _kept(found: Finding) -> Finding:
    return found._replace(lines=found.lines[-_KEPT_LINES:], recent=(found.size, found.last))


def _is_much_worse(found: Finding, told: Finding) -> bool:
    """Compare a finding with its last alert, and with its last hour, since it may have calmed down in between."""
    before = min(told.size, told.recent[0] or told.size)
    is_count = found.topic in ("kind", "surge")
    lines = found.line_count if is_count else found.size * _TEN_MINUTES if found.measure == "rate" else math.inf
    return 0 < _MUCH_WORSE * before <= found.size and lines >= _LEAST_WORSE_LINES
