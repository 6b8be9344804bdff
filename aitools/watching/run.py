"""One run of a watch reads what is new, has the findings judged, delivers the events, and only then saves."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from aitools.ask.option_table import Given
from aitools.ask.send_options import params_of
from aitools.config import files
from aitools.core import codec
from aitools.core.errors import StoreError, TemporaryError, UsageError
from aitools.core.events import Notice, Notify, ignore
from aitools.core.params import Layer
from aitools.core.values import When, counted
from aitools.logs.stamps import HOUR
from aitools.secrets.masker import Masker, host_key
from aitools.sources.source import STDIN, descriptor_chunks, file_chunks
from aitools.watching import rotations
from aitools.watching.cursor import RotationRace
from aitools.watching.events import WatchEvent, shown_time
from aitools.watching.incidents import Incidents, silence
from aitools.watching.reading import STREAM, NewLines, StreamInput
from aitools.watching.state import Finding, StateFile, WatchState, default_name, folder, names
from aitools.watching.verdicts import Verdicts, described

if TYPE_CHECKING:
    from aitools.watching.findings import Examiner
    from aitools.watching.judge import Judge

_FIRST_RUN_SECONDS = _CLEAR_AFTER_SECONDS = HOUR
_READINGS = 3  # A rotation is over within so many tries.
_MOST_PENDING_BYTES = 4 << 20  # Findings that wait for a verdict may take so much of the state.
_MOST_REPORTS = 10  # So many that could not be delivered are kept, and need not be paid for again.
_LONGEST_QUESTION = 2000  # So much of it is kept, to be listed and to notice that it was changed.

Deliver = Callable[[list[WatchEvent]], object]


class WatchOptions(NamedTuple):
    """WatchOptions says what one run of a watch is to do."""

    question: str
    paths: Sequence[str]  # "-" is stdin.
    params: Layer
    data: Iterable[bytes] | None = None  # A program gives this in place of stdin.
    name: str | None = None
    since: When | None = None
    clear_after: float = _CLEAR_AFTER_SECONDS
    remind: float | None = None
    encoding: str | None = None
    dry_run: bool = False
    notify: Notify = ignore


def watch_options(given: Given) -> WatchOptions:
    """Return the run that merged values ask for. What only later runs would use is checked now, while someone looks."""
    if not given["prompt"].strip():
        raise UsageError("the question is empty")
    if given["since"] is not None:
        from aitools.logs.narrowing import bound

        bound(given["since"], "--since")
    try:
        "".encode(given["encoding"] or "utf-8")
    except (LookupError, ValueError):
        raise UsageError(f"no encoding named {given['encoding']!r}; --encoding takes names such as cp1252") from None
    own = {name: given[name] for name in ("name", "since", "clear_after", "remind", "encoding", "dry_run")}
    own["clear_after"] = own["clear_after"] or _CLEAR_AFTER_SECONDS
    return WatchOptions(given["prompt"], given["paths"], params_of(given, None), **own)


def run_watch(options: WatchOptions, deliver: Deliver) -> list[WatchEvent]:
    """Do one run, and return its events. `deliver` gets them, if there are any, before the position is saved."""
    with _Run(options) as run:
        return run.do(deliver)


def watches() -> Iterator[dict[str, Any]]:
    """Yield each watch with its open incidents."""
    for name in names():
        state = StateFile(name).load()
        incidents = [
            {"incident": one.number, "since": shown_time(one.opened), "report": one.report} for one in state.incidents
        ]
        ran = shown_time(state.ran) if state.ran else None
        yield {"name": name, "question": state.question, "paths": state.paths, "last_run": ran, "incidents": incidents}


class _Run(ExitStack):
    def __init__(self, options: WatchOptions) -> None:
        super().__init__()
        self._options, self._now = options, time.time()
        self._streams = [path for path in options.paths if rotations.is_stream(path)]
        self._paths = [path for path in options.paths if path not in self._streams]
        self._has_stream = bool(self._streams) or options.data is not None
        if self._has_stream and not options.name:
            raise UsageError("a watch of stdin or a pipe needs a name, by which the next run finds it; give --name")
        self._file = StateFile(options.name or default_name(options.question, rotations.stable_paths(self._paths)))
        self._reports: dict[str, str] = {}

    def do(self, deliver: Deliver) -> list[WatchEvent]:
        options, file = self._options, self._file
        stream = self._stream()
        if not options.dry_run and not self.enter_context(file.lock()).try_acquire():
            options.notify(Notice("note", f"another run of {file.name} is at work"))
            if stream:
                stream.queue(file)
            return []
        queued = file.queued()
        state, new = self._read([*map(StreamInput.queued, queued), *([stream] if stream else [])])
        incidents = Incidents(state, file.name, options.clear_after, options.remind)
        verdicts = Verdicts(state, incidents.unknown(self._findings(state, new)))
        verdicts.fold_into(incidents.floods)
        if options.dry_run:
            found = verdicts.findings.values()
            events = [*map(self._gap, new.gaps), *(self._finding(one) for one in found if one.verdict is not False)]
            if events:
                deliver(events)
            return events
        try:
            events = self._events(state, new, incidents, verdicts)
            if events:
                deliver(events)
        except BaseException:
            self._keep_for_next_run(verdicts)
            raise
        if new.examiner:
            new.examiner.finish()
        state.ran, state.reports = self._now, {}
        file.save(state)
        for path in queued:
            files.remove(path)
        if verdicts.error:
            raise verdicts.error
        return events

    @cached_property
    def _key(self) -> bytes:
        """Return the key of the position's hashes. It is kept apart, so that the state alone gives nothing away."""
        return b"" if self._options.dry_run and not folder().is_dir() else host_key(folder())

    def _stream(self) -> StreamInput | None:
        if not self._has_stream:
            return None
        own = (descriptor_chunks() if path == STDIN else file_chunks(path) for path in self._streams)
        chunks = chain(self._options.data or (), *own)
        return StreamInput.of(chunks, self.enter_context(files.spool()), self._options.encoding, self._key)

    def _read(self, streams: Sequence[StreamInput]) -> tuple[WatchState, NewLines]:
        """Load the state and read the new lines, all over again if a rotation gets in the way."""
        for _ in range(_READINGS):
            state, logs = self._file.load(), rotations.logs_of(self._paths)
            if self._paths and not logs and not state.ran:
                raise UsageError(f"there is no log in {self._paths[0]}")
            state = self._with_since(state)
            self._take_question(state)
            new = NewLines(state, self._options.encoding, self._now, self._examiner)
            with suppress(RotationRace):
                new.read_files(logs, self._key)
                if streams:
                    new.read_streams(streams)
                state.paths = [log.path for log in logs] + [STREAM] * self._has_stream
                state.pulses = {log: pulse for log, pulse in state.pulses.items() if log in state.paths}
                return state, new
        raise TemporaryError("the files kept being replaced while they were read; the next run will try again")

    def _with_since(self, state: WatchState) -> WatchState:
        """Return the state to go on from. --since cannot move a watch back, but makes a dry run start afresh."""
        since, name = self._options.since, self._file.name
        if since is None:
            return state
        if self._options.dry_run:
            return WatchState({"secrets": state.secrets})
        if state.ran and str(since) != state.since:
            advice = f"to judge those lines again, first run 'ai-watch --forget {name}'"
            self._options.notify(Notice("warning", f"--since counts only in a watch's first run; {advice}"))
        state.since = str(since)
        return state

    def _examiner(self, state: WatchState, masker: Masker) -> "Examiner":
        from aitools.watching.findings import Examiner

        try:
            return Examiner(state, masker)
        except (ValueError, KeyError, StopIteration) as error:
            raise self._file.damaged(error) from None

    @cached_property
    def _question(self) -> str:
        return Masker().mask(codec.scrub(self._options.question))

    def _take_question(self, state: WatchState) -> None:
        """Forget the verdicts if they were on another question."""
        if state.question == self._options.question:  # It has no secret, and the masker is slow to start.
            return
        if state.question and state.question != self._question[:_LONGEST_QUESTION]:
            state.kinds = {name: kind._replace(is_routine=False, values={}) for name, kind in state.kinds.items()}
            state.dismissed, state.pending = {}, [found._replace(verdict=None) for found in state.pending]
        state.question = self._question[:_LONGEST_QUESTION]

    def _starts(self, state: WatchState, examiner: "Examiner") -> dict[str, float]:
        """Return the time from which each log is judged. Their clocks may differ, so each goes by its own."""
        parts, since = examiner.slice.parts, self._options.since
        if state.ran:
            return {part.log: float("-inf") for part in parts}
        if since is not None:
            return dict.fromkeys((part.log for part in parts), min(part.time_of(since) for part in parts))
        written = max(part.written for part in parts)
        return {part.log: part.last + (written - part.written) - _FIRST_RUN_SECONDS for part in parts}

    def _findings(self, state: WatchState, new: NewLines) -> list[Finding]:
        found = []
        if examiner := new.examiner:
            found = examiner.findings(self._starts(state, examiner))
            if unsorted := examiner.slice.tally.unsorted:
                new.gaps.append(f"{counted(unsorted, 'line')} came in a flood of too many kinds, and went unjudged.")
        for log in new.quiet_logs:
            if (pulse := state.pulses.get(log)) and pulse.is_silence(wait := self._now - pulse.written):
                found.append(silence(log, pulse, pulse.last, wait, has_ended=False))
        return found

    def _events(self, state: WatchState, new: NewLines, incidents: Incidents, verdicts: Verdicts) -> list[WatchEvent]:
        self._reports = state.reports
        verdicts.ask(lambda findings: self._judge.says_yes(findings))
        verdicts.remember()
        waiting = [found for found in verdicts.findings.values() if found.verdict is None]
        state.pending = _bounded(waiting)
        if dropped := len(waiting) - len(state.pending):
            new.gaps.append(f"{counted(dropped, 'finding')} in a flood went unjudged, and will be new if they recur.")
        remarks = [f"A flood of {verdicts.flooded:,} new kinds of line was judged in groups."] * bool(verdicts.flooded)
        if state.pending:
            remarks.append(f"The requests are capped, so {counted(len(state.pending), 'finding')} must wait for a run.")
        confirmed = [found for found in verdicts.findings.values() if found.verdict]
        events = [*map(self._gap, new.gaps), *incidents.alerts(confirmed, self._report, remarks)]
        if not verdicts.error:
            events += incidents.resolutions()
        lines = new.examiner.slice.tally.lines if new.examiner else 0
        summary = f"{counted(lines, 'new line')}, {counted(len(verdicts.findings), 'new finding')}"
        self._options.notify(Notice("note", f"{self._file.name}: {summary}, {len(state.incidents)} open"))
        return events

    @cached_property
    def _judge(self) -> "Judge":
        from aitools.watching.judge import Judge

        judge = Judge(self._question, self._options.params, self._options.notify)
        self.callback(judge.close)
        return judge

    def _report(self, findings: Sequence[Finding]) -> str:
        if (key := "\n".join(sorted(found.key for found in findings))) not in self._reports:
            self._reports = {**self._reports, key: Masker().mask(self._judge.report(described(findings)))}
        return self._reports[key]

    def _keep_for_next_run(self, verdicts: Verdicts) -> None:
        """Leave the position where it was, but keep what was paid for, and findings whose lines may be gone by then."""
        with suppress(StoreError):
            state = self._file.load()
            self._take_question(state)
            state.pending = _bounded(verdicts.findings.values())
            state.reports = dict(list(self._reports.items())[-_MOST_REPORTS:])
            self._file.save(state)

    def _gap(self, report: str) -> WatchEvent:
        return WatchEvent("gap", self._file.name, self._time, codec.scrub(report))

    def _finding(self, found: Finding) -> WatchEvent:
        return WatchEvent("finding", self._file.name, self._time, found.text, (), found.lines)

    @property
    def _time(self) -> str:
        return datetime.fromtimestamp(int(self._now)).astimezone().isoformat()


def _bounded(findings: Iterable[Finding]) -> list[Finding]:
    """Return the gravest findings for which the state has room."""
    kept, room = [], _MOST_PENDING_BYTES
    for found in sorted(findings, key=lambda found: (not found.verdict, -found.severity)):
        if (room := room - len(codec.dumpb(list(found)))) > 0:
            kept.append(found)
    return kept
