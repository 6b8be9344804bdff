"""A watch's state is what it remembers between runs: one private file, which is replaced whole or not at all.

All text in it is masked. Times are in seconds since 1970, on the log's clock unless they are said to be the machine's.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from aitools.config import files
from aitools.core import codec
from aitools.core.errors import UsageError, unknown
from aitools.watching.cursor import Mark
from aitools.watching.overlap import Seen

_VERSION = 1  # Records are stored as lists, so a later release adds a field at the end, and gives it a default.
LOG = ""  # Among the values of a kind's fields, this name stands for the log that has the line.
_NAME = r"\w[\w.@-]{0,99}"
_LONGEST_STEM = 40
_LINES_FOR_HABIT = 20  # Fewer lines do not show how long a log may be quiet.
_LEAST_SILENCE, _FAR_LONGER = 600, 3  # A restart or a buffer may hold lines back for some minutes.


class Pulse(NamedTuple):
    """A Pulse says when one log last had a line, and how long it usually goes without one."""

    last: int
    written: float  # by the machine's clock
    longest_wait: float
    lines: int
    has_times: bool
    offset: int  # of its zone, in seconds east of UTC
    has_zone: bool = True  # If not, its times have none, and `offset` is the machine's.
    pauses: Sequence[Sequence[int]] = ()  # Each of its latest long waits is here, with its length and its end.
    harmless_wait: float = 0  # So long a silence has had a no.

    def is_silence(self, wait: float) -> bool:
        """Tell whether a wait is far longer than any that the log has had."""
        is_known = self.lines >= _LINES_FOR_HABIT and self.longest_wait > 0
        return is_known and wait > max(_LEAST_SILENCE, _FAR_LONGER * max(self.longest_wait, self.harmless_wait))


class KnownKind(NamedTuple):
    """A KnownKind is a kind of line that the watch has met."""

    is_routine: bool
    first: int
    last: int
    lines: int
    peak: float  # This is the most lines in ten minutes that count as routine, or 0 if that is unknown.
    latest: float  # So many lines came in the ten minutes of its last one.
    values: dict[str, list[str] | None]  # These are a field's telling values, or None once they are too many to tell.
    usual: dict[str, float]  # For each field that is a quantity, this is how grave it was when it was first met.
    ranges: Mapping[str, Sequence[float]] = {}  # Each numeric field has its lowest and highest routine value here.

    def widened(self, field: str, *numbers: float) -> "KnownKind":
        """Return the kind with these numbers in a field's range."""
        every = [*self.ranges.get(field, ()), *numbers]
        return self._replace(ranges={**self.ranges, field: [min(every), max(every)]})


class Finding(NamedTuple):
    """A Finding is something unusual in the new lines, on its way to a verdict."""

    key: str  # This is the same in every run that finds it.
    text: str
    lines: list[str]
    log: str
    first: int
    last: int
    line_count: int = 0
    size: float = 0  # This grows as it gets worse.
    severity: int = 0
    kind: str = ""
    entry: str = ""  # Findings from one entry of several lines are judged together.
    shape: str = ""  # These are a new kind's fixed words. Many kinds that share some of them are a flood.
    values: Sequence[tuple[str, str]] = ()  # A no makes these values of the kind's fields routine.
    series: Sequence[Any] = ()  # For a change, this has the name of its series, its value and the usual one.
    verdict: bool | None = None
    failures: int = 0  # So many requests about it were refused, or got no clear answer.
    # In an incident, this is its greatest size of late, and when it was last near that.
    recent: Sequence[float] = (0, 0)
    is_relapse: bool = False  # It came back soon after it had ended.

    @property
    def topic(self) -> str:
        """Return `kind`, `value`, `number`, `surge`, `change`, `flood` or `silence`."""
        return self.key.partition(" ")[0]

    @property
    def measure(self) -> str:
        """Return what `size` is a size of, such as `rate` or `number`. It is empty if that is lines in ten minutes."""
        return str(self.series[0]) if self.series else ""

    @property
    def field(self) -> str:
        return str(self.series[2]) if self.series else self.key.split(" ", 2)[2] if self.topic == "number" else ""


class Incident(NamedTuple):
    """An Incident is the findings for which one alert was given."""

    number: int
    opened: int
    told: int
    report: str
    findings: dict[str, Finding]  # Each has its count so far, and the size that it had in the last alert.
    ended: dict[str, Finding]  # These are over, and are kept only for the resolution.


class WatchState:
    """A WatchState is changed in memory during a run, and is saved only once the run's events have been delivered."""

    def __init__(self, saved: dict[str, Any]) -> None:
        self.question: str = saved.get("question", "")
        self.paths: list[str] = saved.get("paths", [])
        self.ran: float = saved.get("ran", 0)  # This is the machine's time of the last run that was completed.
        self.since: str = saved.get("since", "")  # This is the last --since that was given.
        self.secrets: list[str] = saved.get("secrets", [])  # The digits of the latest placeholders show a repeat.
        self.in_key: list[str] = saved.get("in_key", [])  # These logs were read as far as the middle of a private key.
        self.marks = [Mark(*each) for each in saved.get("marks", ())]
        self.seen = Seen(*saved.get("seen", ()))
        self.targets: dict[str, str] = saved.get("targets", {})  # This says where each link pointed.
        self.missing: list[str] = saved.get("missing", [])  # These logs were reported to have no file.
        self.pulses = {log: Pulse(*each) for log, each in saved.get("pulses", {}).items()}
        self.kinds = {kind: KnownKind(*each) for kind, each in saved.get("kinds", {}).items()}
        self.templates: list[str] = saved.get("templates", [])
        self.history: dict[str, Any] | None = saved.get("history")
        self.dismissed: dict[str, float] = saved.get("dismissed", {})  # This has the size of each change that got a no.
        self.pending = [Finding(*each) for each in saved.get("pending", ())]
        self.reports: dict[str, str] = saved.get("reports", {})  # These were paid for, but not yet delivered.
        self.ended: dict[str, int] = saved.get("ended", {})  # This has the last time of each finding that ended lately.
        self.incident_count: int = saved.get("incident_count", 0)
        self.incidents: list[Incident] = [
            Incident(number, opened, told, report, _findings_by_key(findings), _findings_by_key(ended))
            for number, opened, told, report, findings, ended in saved.get("incidents", ())
        ]

    def saved(self) -> dict[str, Any]:
        """Return the state as plain values that JSON can hold."""
        incidents = [[*each[:-2], _rows_by_key(each.findings), _rows_by_key(each.ended)] for each in self.incidents]
        records = {"marks": list(map(list, self.marks)), "pending": list(map(list, self.pending))}
        tables = {"pulses": _rows_by_key(self.pulses), "kinds": _rows_by_key(self.kinds)}
        return {"version": _VERSION, **vars(self), **records, **tables, "seen": list(self.seen), "incidents": incidents}


def _rows_by_key(records: dict[str, Any]) -> dict[str, list[Any]]:
    return {key: list(record) for key, record in records.items()}


def _findings_by_key(rows: dict[str, list[Any]]) -> dict[str, Finding]:
    return {key: Finding(*row) for key, row in rows.items()}


def folder() -> Path:
    return files.state_dir() / "watches"


def default_name(question: str, paths: Sequence[str]) -> str:
    """Return the name of a watch that was given none, such as `app.log-1a2b3c4d`."""
    stem = re.sub(r"[^\w.-]+", "", os.path.basename(paths[0]), flags=re.ASCII).strip(".-")[:_LONGEST_STEM]
    return f"{stem or 'logs'}-{crc32(os.fsencode(chr(0).join([question, *paths]))):08x}"


class StateFile:
    """A StateFile is where one watch is kept."""

    def __init__(self, name: str) -> None:
        if not re.fullmatch(_NAME, name):
            raise UsageError(f"a watch's name has up to 100 letters, digits, dots and dashes, unlike {name!r}")
        self.name, self.path = name, folder() / f"{name}.json"

    def lock(self) -> files.Lock:
        """Return the watch's lock, not yet taken."""
        return files.Lock(folder() / f".{self.path.name}.lock")

    def load(self) -> WatchState:
        saved = files.read_object(self.path)
        if saved is not None and saved.get("version") != _VERSION:
            raise self.damaged("it is from a later release" if saved.get("version") else "it has no version")
        try:
            return WatchState(saved or {})
        except (TypeError, ValueError, AttributeError) as error:
            raise self.damaged(error) from None

    def damaged(self, cause: object) -> UsageError:
        return UsageError(f"cannot read {self.path} ({cause}); start afresh with 'ai-watch --forget {self.name}'")

    def save(self, state: WatchState) -> None:
        files.write_whole(self.path, codec.dumpb(state.saved()), locked=True)

    def queued(self) -> list[Path]:
        """Return the inputs that other runs left while this watch was busy, the oldest first."""
        return sorted(folder().glob(f"{self.name}+*.queued"))

    def forget(self) -> None:
        if not self.path.exists():
            raise unknown("watch", self.name, names(), "'ai-watch --list' shows them")
        with self.lock().acquire():
            for path in (*self.queued(), self.path):
                files.remove(path)


def names() -> Iterator[str]:
    return (path.stem for path in sorted(folder().glob("[!.]*.json")))
