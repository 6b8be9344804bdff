"""Each sheet of a workbook becomes CSV. A child process does the reading, within a limit on its memory.

The library holds a whole sheet as a grid, so two cells in opposite corners would take hundreds of gigabytes, and it
ends its process when it cannot have them.
"""

import marshal
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import IO, Any

from aitools.core.errors import LimitError
from aitools.core.events import Notice, Notify
from aitools.core.values import counted, show_size
from aitools.sources.source import Source
from aitools.sources.spool import Spool

MAX_MEMORY_BYTES = 2 << 30  # This is enough for a sheet of about 20 million cells.

_LENGTH_BYTES = 8  # Each message of the worker follows its length.


def sheets(source: Source, spool: Spool, reach: Callable[[int], None], notify: Notify) -> list[Source]:
    """Return a source for each sheet that has cells. `reach` is told how many bytes have been made so far."""
    command = [sys.executable, "-P", "-m", f"{__package__}.workbook_worker", str(MAX_MEMORY_BYTES)]
    found = []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as worker:
        assert worker.stdin and worker.stdout
        try:
            with suppress(BrokenPipeError), worker.stdin:
                worker.stdin.writelines(source.chunks())
            for name, blocks in groupby(_blocks(source, worker.stdout, reach, notify), key=lambda block: block[0]):
                extent = spool.add(rows for _, rows in blocks)
                sheet = source.converted("csv", extent.chunks)
                identity = source.identity and f"{source.identity}/{name}"
                found.append(sheet._replace(part=name, length=extent.length, identity=identity))
        except BaseException:
            worker.kill()
            raise
    if worker.returncode in (-signal.SIGABRT, -signal.SIGKILL):
        raise _too_large(source)
    if worker.returncode:
        raise source.damaged("its reader failed")
    return found


def _blocks(
    source: Source, pipe: IO[bytes], reach: Callable[[int], None], notify: Notify
) -> Iterator[tuple[str, bytes]]:
    """Yield each block of rows that the worker sends, with its sheet's name, and act on its other messages."""
    length = 0
    for message in _messages(pipe):
        match message:
            case "rows", sheet, rows:
                reach(length := length + len(rows))
                yield sheet, rows
            case "formulas", sheet, number:
                problem = f"{counted(number, 'formula')} with no saved result, so the formula stands in for the value"
                advice = "open the workbook in a spreadsheet program and save it"
                notify(Notice("warning", f"{source.name} ({sheet}) has {problem}; {advice}"))
            case "encrypted", _:
                raise source.encrypted()
            case "memory", _:
                raise _too_large(source)
            case "damaged", cause:
                raise source.damaged(cause)


def _messages(pipe: IO[bytes]) -> Iterator[Any]:
    while (length := int.from_bytes(pipe.read(_LENGTH_BYTES))) and len(message := pipe.read(length)) == length:
        yield marshal.loads(message)


def _too_large(source: Source) -> LimitError:
    problem = f"a sheet needs over {show_size(MAX_MEMORY_BYTES)} of memory"
    return LimitError(f"cannot read {source.name}: {problem}; clear any cells far from the table, or save it as CSV")
