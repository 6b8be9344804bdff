"""A command's two output streams: results on stdout, and all else on stderr."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from aitools.core import codec
from aitools.core.errors import IncompleteError
from aitools.core.events import Notice
from aitools.terminal.safe import visible

if TYPE_CHECKING:
    from aitools.terminal.progress import ProgressBar

indicators: list[Callable[[], None]] = []
"""For each spinner or progress bar that may be on the terminal, what clears it."""


def clear_indicators() -> None:
    """Call this before writing to the terminal other than through this module."""
    for clear in indicators:
        clear()


def write_bytes(content: bytes) -> None:
    """Send bytes to stdout at once, exactly as they are."""
    # A pipe may reach the terminal through another command, and a file cannot.
    if indicators and not stat.S_ISREG(os.fstat(1).st_mode):
        clear_indicators()
    view = memoryview(content)
    while view:
        try:
            view = view[os.write(1, view) :]
        except BlockingIOError:  # a parent may have left the pipe non-blocking
            import select

            select.select([], [1], [])
        except BrokenPipeError:
            raise
        except OSError as error:
            raise IncompleteError(f"cannot write to stdout: {error.strerror}") from error


def write(text: str) -> None:
    """Send text to stdout at once: unchanged to a pipe or file, and harmless to a terminal."""
    write_bytes((visible(text) if os.isatty(1) else text).encode(errors="backslashreplace"))


def write_line(text: str) -> None:
    write(text if text.endswith("\n") else text + "\n")


def write_json(value: object) -> None:
    write_line(codec.dumps(value, indent=os.isatty(1)))


class Console:
    """Stderr. Warnings always show, activity unless `quiet`, and notes on a terminal or if `verbose`."""

    def __init__(self, program: str) -> None:
        self.program = program
        self.quiet = False
        self.verbose = False
        self.shows_progress = True
        self._bar: ProgressBar | None = None

    def say(self, text: str) -> None:
        clear_indicators()
        with suppress(OSError):  # a stderr that is closed or full must change neither the work nor the status
            os.write(2, f"{self.program}: {visible(text)}\n".encode())

    def activity(self, text: str) -> None:
        if not self.quiet:
            self.say(text)

    def note(self, text: str) -> None:
        if self.verbose or os.isatty(2):
            self.activity(text)

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}")

    def notify(self, notice: Notice) -> None:
        if notice.level != "progress":
            (self.warn if notice.level == "warning" else self.note)(notice.text)
        elif not notice.text:
            self.end_progress()
        elif self.shows_progress and not self.quiet and os.isatty(2) and os.environ.get("TERM") != "dumb":
            if not self._bar:
                from aitools.terminal.progress import ProgressBar

                self._bar = ProgressBar(indicators)
            self._bar.show(notice.text, notice.share)

    def end_progress(self) -> None:
        bar, self._bar = self._bar, None
        if bar:
            bar.close()
