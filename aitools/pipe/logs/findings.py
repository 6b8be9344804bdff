"""What changed in a log, when and by how much, and what is unusual in it: each as a sentence and a real line."""

from collections import defaultdict
from collections.abc import Sequence

from aitools.pipe.logs import numbers, values
from aitools.pipe.logs.fields import FieldTally
from aitools.pipe.logs.rates import RATE, Rates
from aitools.pipe.logs.series import Finding, Series, has_codes, peers
from aitools.pipe.logs.wording import Timeline

_MOST_NAMED = 6


def find(every: Sequence[Series], timeline: Timeline, lines: int) -> list[Finding]:
    """All that there is to say, the weightiest first, with one event told once. `lines` are those of any kind."""
    found = list(Rates(every, timeline, lines).findings()) if every else []
    for series in every:
        tests = peers(series, every) * len(series.values)
        found += [finding for field in series.values for finding in _of_field(series, field, tests)]
    events: dict[tuple[str, bool], list[list[Finding]]] = defaultdict(list)
    for finding in sorted(found, key=lambda finding: -finding.weight):
        known = events[finding.topic]
        if event := next((event for event in known if _is_same_event(event[0], finding)), None):
            event.append(finding)
        else:
            known.append([finding])
    told = [finding for known in events.values() for event in known for finding in _tell(event)]
    return sorted(told, key=lambda finding: -finding.weight)


def _of_field(series: Series, field: FieldTally, tests: int) -> list[Finding]:
    if field not in series.sizes:
        return values.findings(series, field, tests)
    found = numbers.findings(series, field, tests)
    if any(finding.is_change for finding in found):
        return found
    if has_codes(field) and (changes := values.changes(series, field, tests)):
        return changes + found
    if field.counts is None or len(field.counts) > 3:
        return found
    # A number with so few values is a setting.
    return list(values.rare(series, field)) or found or values.findings(series, field, tests)


def _is_same_event(one: Finding, other: Finding) -> bool:
    if one.is_change != other.is_change:
        return False
    shared = min(one.end, other.end) - max(one.start, other.start) + 1
    return not one.is_change or 2 * shared > max(one.end, other.end) - min(one.start, other.start) + 1


def _tell(event: list[Finding]) -> list[Finding]:
    """The findings that stand for an event. Totals over kinds are told only where single kinds do not say it."""
    own = [finding for finding in event if finding.kind]
    most = 2
    if event[0].is_change and event[0].topic[0] != RATE:  # a value is best seen where it has most lines
        own, most = sorted(own, key=lambda finding: -finding.kind.count if finding.kind else 0), 1
    told = ([] if len(own) in (1, 2) else [finding for finding in event if not finding.kind][:2]) + own[:most]
    if others := list(dict.fromkeys(f"#{finding.kind.number}" for finding in own[most:] if finding.kind)):
        more = f" and {len(others) - _MOST_NAMED} more" * (len(others) > _MOST_NAMED)
        told[-1] = told[-1]._replace(text=f"{told[-1].text} Likewise in {', '.join(others[:_MOST_NAMED])}{more}.")
    return told
