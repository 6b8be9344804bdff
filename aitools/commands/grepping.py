"""ai-grep: from its options to the selected records."""

import os
from typing import Any

from aitools.batch.ordered import AHEAD
from aitools.batch.originals import Originals
from aitools.batch.sources import Source
from aitools.chat import expect
from aitools.commands.bulk import Arguments, Bulk
from aitools.core.errors import Status
from aitools.pipe.clean import clean
from aitools.terminal.console import Console, write, write_bytes

_AHEAD_OF_A_STOP = 2  # what is asked beyond the last wanted match is wasted


def grep_records(
    console: Console,
    *,
    inverts: bool,
    counts: bool,
    numbers: bool,
    max_count: int | None,
    names: bool | None,
    **shared: Any,
) -> int:
    given = Arguments(**shared)
    names = len(given.files) > 1 if names is None else names
    with Bulk(given, console) as bulk:
        bulk.open(expect.VERDICT, for_person=True)  # the model's own words are never printed
        if given.dry_run:
            return bulk.preview(bulk.items())
        bulk.prints = not console.quiet
        found = dict.fromkeys(bulk.sources, 0)
        for source in bulk.sources:
            source.originals = None if counts or console.quiet else Originals(given.encoding)
        ahead = _AHEAD_OF_A_STOP if max_count or console.quiet else AHEAD
        shown_header: tuple[str, ...] = ()
        for answer in bulk.answers(bulk.items(), ahead) if max_count != 0 else ():
            source, record = answer.item.source, answer.item.record
            if not answer.error and bool(answer.value) != inverts:
                if console.quiet:
                    return Status.OK
                found[source] += 1
                if not counts:
                    if not (names or numbers) and source.records.header != shown_header:
                        shown_header = source.records.header
                        _print("", source, source.records.head, 1)
                    prefix = (f"{source.name}:" if names else "") + (f"{record.line}:" if numbers else "")
                    _print(prefix, source, record.text, record.line)
            if source.originals:
                source.originals.forget(record.line)
            source.is_dropped = found[source] == max_count
            if source.is_dropped and source is bulk.sources[-1]:
                break
        bulk.progress.clear()
        for source, count in found.items() if counts and not console.quiet else ():
            write(f"{source.name}:{count}\n" if names else f"{count}\n")
        return bulk.status or (Status.OK if any(found.values()) else Status.NO)


def _print(prefix: str, source: Source, text: str, line: int) -> None:
    if not text:
        return
    end = "" if text.endswith(("\n", "\r")) else "\n"
    if os.isatty(1) or not source.originals:
        write(prefix + "".join(clean([text])) + end)
    else:
        write_bytes(os.fsencode(prefix) + source.originals.of(text, line) + end.encode())
