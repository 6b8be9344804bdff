"""Incidents are opened, followed and resolved here. An incident is known by the keys of its findings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from aitools.core.values import counted
from aitools.watching.events import WatchEvent, iso_time, shown_time
from aitools.watching.state import Finding, Incident, Pulse, WatchState

_MUCH_WORSE, _LEAST_WORSE_LINES = 10, 50  # An incident is told again at so many times its size, unless it is tiny.
_MOST_INCIDENTS, _MOST_FINDINGS = 100, 50  # These bound the state. What is dropped is told again if it recurs.
_KEPT_LINES = 2  # So many lines of a finding are kept for a reminder.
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

    def __init__(self, state: WatchState, watch: str) -> None:
        self._state, self._watch = state, watch
        self._by_key = {key: incident for incident in state.incidents for key in incident.findings}
        self._earlier = state.incident_count  # An incident is never resolved by the run that tells of it.
        self._present: dict[int, list[Finding]] = {}  # By an incident's number, this has its findings of this run.

    @property
    def floods(self) -> list[str]:
        return [key for key in self._by_key if key.startswith("flood")]

    def unknown(self, findings: Iterable[Finding]) -> list[Finding]:
        """Note the findings that belong to open incidents, and return the others."""
        others = []
        for found in findings:
            if found.topic == "silence":  # While a log is silent, nothing shows that its incidents are over.
                self._prolong(found.log, found.last)
            if incident := self._by_key.get(found.key):
                self._add(incident, found)
            else:
                others.append(found)
        return others

    def alerts(
        self, confirmed: Iterable[Finding], report: Report, remind: float | None, remarks: Sequence[str]
    ) -> Iterator[WatchEvent]:
        """Yield an alert for each open incident that must be told again, and one for the new `confirmed` findings."""
        new = []
        for found in confirmed:
            if incident := self._by_key.get(found.key) or self._cause_of(found):
                self._add(incident, found)
            else:
                new.append(found)
        state = self._state
        for index, incident in enumerate(state.incidents):
            present, now = self._present.get(incident.number, []), self._now(incident.findings.values())
            if worse := [found for found in present if _is_much_worse(found, incident.findings[found.key])]:
                incident.findings.update((one.key, incident.findings[one.key]._replace(size=one.size)) for one in worse)
                state.incidents[index] = incident = incident._replace(told=now, report=report(worse))
                yield self._event(
                    "alert", incident, incident.report, worse, ["This is much worse than in the last alert."]
                )
            elif present and remind and now - incident.told >= remind:
                state.incidents[index] = incident = incident._replace(told=now)
                yield self._event(
                    "alert",
                    incident,
                    incident.report,
                    present,
                    [f"This has lasted for {_length(now - incident.opened)}."],
                )
        if new:
            new.sort(key=lambda found: -found.severity)
            state.incident_count += 1
            now = self._now(new)
            incident = Incident(state.incident_count, now, now, report(new[:_MOST_TOLD]), {})
            for found in new[:_MOST_FINDINGS]:
                self._add(incident, found)
            state.incidents = [*state.incidents, incident][-_MOST_INCIDENTS:]
            yield self._event("alert", incident, incident.report, new, remarks)

    def resolutions(self, clear_after: float) -> Iterator[WatchEvent]:
        """Close the incidents whose logs have all gone on for so long without any of their findings."""
        for incident in list(self._state.incidents):
            findings = list(incident.findings.values())
            is_over = all(self._clock(found.log) - found.last >= clear_after for found in findings)
            if is_over and incident.number <= self._earlier:
                self._state.incidents.remove(incident)
                since = shown_time(max(found.last for found in findings), self._offset(findings))
                total = sum(found.line_count for found in findings)
                report = f"This has not been seen since {since}"
                report += f", after {counted(total, 'line')}" if total else ""
                yield self._event("resolved", incident, f"{report}. The alert was:\n{incident.report}", findings, [])

    def _add(self, incident: Incident, found: Finding) -> None:
        self._present.setdefault(incident.number, []).append(found)
        old = incident.findings.get(found.key) or found._replace(
            line_count=0, lines=found.lines[-_KEPT_LINES:], values=()
        )
        incident.findings[found.key] = old._replace(
            line_count=old.line_count + found.line_count, last=max(old.last, found.last)
        )
        self._by_key[found.key] = incident

    def _prolong(self, log: str, until: int) -> None:
        for incident in self._state.incidents:
            own = [found for found in incident.findings.values() if found.log == log]
            incident.findings.update((found.key, found._replace(last=max(found.last, until))) for found in own)

    def _cause_of(self, found: Finding) -> Incident | None:
        """Return the incident of which a finding is another sign: in the same kind, or under way when that was told."""
        for incident in reversed(self._state.incidents):
            is_same_kind = found.kind and any(found.kind == one.kind for one in incident.findings.values())
            is_as_old = found.topic == "change" and found.first < incident.opened
            if (is_as_old or (is_same_kind and found.topic != "value")) and len(incident.findings) < _MOST_FINDINGS:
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
        texts = [found.text for found in findings[:_MOST_TOLD]]
        if len(findings) > _MOST_TOLD:
            texts.append(f"The list is capped: {counted(len(findings) - _MOST_TOLD, 'more finding')} had a yes.")
        # Each finding gets its share of the lines.
        most = max(_MOST_LINES // len(findings), 1)
        lines = list(dict.fromkeys(line for found in findings for line in found.lines[-most:]))[:_MOST_LINES]
        time = iso_time(self._now(findings), self._offset(findings))
        return WatchEvent(event, self._watch, time, report, [*texts, *remarks], lines, incident.number)


def _is_much_worse(found: Finding, told: Finding) -> bool:
    return 0 < _MUCH_WORSE * told.size <= found.size and (
        found.topic == "change" or found.line_count >= _LEAST_WORSE_LINES
    )
