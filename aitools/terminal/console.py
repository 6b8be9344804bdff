"""Results go to stdout and everything else to stderr, with control characters made harmless on a terminal.

Questions are asked on the controlling terminal, because stdin holds data, which must never answer for the user.
"""

import os
import re
import stat
import sys
import threading
import time
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

from aitools.core import codec
from aitools.core.errors import IncompleteError
from aitools.core.events import Notice
from aitools.core.toolbox import Proposal

# Each control character is made visible on its own, so no sequence can be put together from two chunks.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

Style = tuple[int, ...]
"""A Style is a tuple of SGR codes. The colours are the terminal's own, which suit light and dark themes alike."""

PLAIN: Style = ()
BOLD, DIM, ITALIC, UNDERLINE, STRUCK = (1,), (2,), (3,), (4,), (9,)
RED, GREEN, YELLOW, BLUE, MAGENTA, CYAN = (31,), (32,), (33,), (34,), (35,), (36,)

_BAR_DELAY_SECONDS = 0.3  # Work that is over sooner needs no progress bar.
_BAR_WIDTH = 20
_DEFAULT_COLUMNS, _DEFAULT_LINES = 80, 24  # A terminal that was never given a size reports zeros.
_EIGHTHS = " ▏▎▍▌▋▊▉"
_ERASE = "\r\x1b[K"

indicators: list[Callable[[], None]] = []
"""Each spinner or progress bar that may be on the terminal puts the function that clears it here."""

Answer = Literal["yes", "no", "always"]

_ANSWERS: dict[str, Answer] = {
    "y": "yes",
    "yes": "yes",
    "a": "always",
    "always": "always",
    "n": "no",
    "no": "no",
    "": "no",
}


def visible(text: str) -> str:
    """Replace every control character but newline and tab with an escape, such as `\\x1b`."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    """Make text visible and put it on a single line, shortened to `width` if that is given."""
    line = visible(text).replace("\n", "\\n").replace("\t", "\\t")
    return line if width is None or len(line) <= width else line[: width - 3] + "..."


def is_capable() -> bool:
    """Tell whether stdout is a terminal that understands styles."""
    return os.isatty(1) and os.environ.get("TERM") != "dumb"


def has_colour() -> bool:
    return not os.environ.get("NO_COLOR")


def screen_size() -> os.terminal_size:
    columns, lines = os.get_terminal_size(1)
    return os.terminal_size((columns or _DEFAULT_COLUMNS, lines or _DEFAULT_LINES))


def paint(text: str, style: Style) -> str:
    """Wrap text in a style and a reset, so that an interrupted answer leaves no style behind."""
    codes = style if not style or has_colour() else [code for code in style if code < RED[0]]
    return f"\x1b[{';'.join(map(str, codes))}m{text}\x1b[0m" if codes and text else text


def cells(text: str) -> int:
    """Return the number of columns that printable text takes on a terminal."""
    return len(text) if text.isascii() else sum(map(_character_cells, text))


def _character_cells(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def bar(length: float) -> str:
    """Return a bar of so many columns, to the nearest eighth."""
    full, eighths = divmod(round(length * len(_EIGHTHS)), len(_EIGHTHS))
    return ("█" * full + _EIGHTHS[eighths]).rstrip()


class ProgressBar:
    """A ProgressBar draws on the last line of stderr.

    Until it is closed it stands in for `sys.stderr`, so that it can clear itself before a library writes there.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._due = time.monotonic() + _BAR_DELAY_SECONDS
        self._is_drawn = self._line_is_taken = False
        self._stderr, sys.stderr = sys.stderr, self
        indicators.append(self.clear)

    def show(self, text: str, share: float | None = None) -> None:
        """Draw `text`, after a bar if the `share` that is done is known."""
        if self._line_is_taken or time.monotonic() < self._due:
            return
        if share is not None:
            share = min(share, 1)
            text = f"[{'#' * int(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] {share:4.0%} {text}"
        with self._lock, suppress(OSError):
            self._is_drawn = True
            self._put(_ERASE + text[: (os.get_terminal_size(2).columns or _DEFAULT_COLUMNS) - 1])

    def clear(self) -> None:
        if self._is_drawn:
            with self._lock, suppress(OSError):
                self._is_drawn = False
                self._put(_ERASE)

    def write(self, text: str) -> int:
        with self._lock:
            self.clear()
            if text:  # An unfinished line, such as the bar of a model's download, must not be drawn over.
                self._line_is_taken = not text.endswith(("\n", "\r"))
            return self._stderr.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stderr, name)

    def close(self) -> None:
        sys.stderr = self._stderr
        indicators.remove(self.clear)
        self.clear()

    def _put(self, text: str) -> None:
        self._stderr.write(text)
        self._stderr.flush()


def _clear_indicators() -> None:
    for clear in indicators:
        clear()


def write_bytes(content: bytes) -> None:
    """Send bytes to stdout at once, exactly as they are."""
    # A pipe may reach the terminal through another command, and a file cannot.
    if indicators and not stat.S_ISREG(os.fstat(1).st_mode):
        _clear_indicators()
    view = memoryview(content)
    while view:
        try:
            view = view[os.write(1, view) :]
        except BlockingIOError:  # A parent may have left the pipe non-blocking.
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
    """A Console writes a command's messages to stderr.

    Warnings always show. Activity shows unless `quiet`, and a note also needs a terminal or `verbose`.
    """

    def __init__(self, program: str) -> None:
        self.program = program
        self.quiet = False
        self.verbose = False
        self.shows_progress = True
        self._bar: ProgressBar | None = None

    def say(self, text: str) -> None:
        _clear_indicators()
        with suppress(OSError):  # A closed or full stderr must change neither the work nor the exit status.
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
        if notice.level == "warning":
            self.warn(notice.text)
        elif notice.level == "note":
            self.note(notice.text)
        elif not notice.text:
            self.end_progress()
        elif self.shows_progress and not self.quiet and os.isatty(2) and os.environ.get("TERM") != "dumb":
            if not self._bar:
                self._bar = ProgressBar()
            self._bar.show(notice.text, notice.share)

    def end_progress(self) -> None:
        bar, self._bar = self._bar, None
        if bar:
            bar.close()


def ask_approval(call: Proposal) -> Answer | None:
    """Ask whether a tool call may run. Return None if there is no terminal."""
    return _ask(_question(call), "Run it? [y]es, [N]o, [a]lways: ")


def confirm(statement: str) -> bool:
    """Show a statement and ask whether to go on. With no terminal, the answer is yes."""
    return _ask(f"{statement}\n", "Go on? [y]es, [N]o: ") != "no"


def _ask(introduction: str, question: str) -> Answer | None:
    """Ask on the controlling terminal until the answer is a known one. Return None if there is no terminal."""
    import termios

    _clear_indicators()
    try:
        terminal = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY)
    except OSError:
        return None
    try:
        with open(terminal, "w", encoding="utf-8", closefd=False) as screen:
            # What was typed before the question could be seen is no answer to it.
            termios.tcflush(terminal, termios.TCIFLUSH)
            screen.write(introduction)
            while True:
                screen.write(question)
                screen.flush()
                line = _read_line(terminal)
                if line is None:
                    screen.write("\n")
                    return "no"
                if answer := _ANSWERS.get(line.strip().lower()):
                    return answer
    except (OSError, termios.error):
        return None
    finally:
        os.close(terminal)


def _read_line(terminal: int) -> str | None:
    """Read a line, or return None at the end of input.

    A pager on the same terminal may have put it in raw mode, where Enter sends a carriage return.
    """
    line = b""
    while not line.endswith((b"\n", b"\r")):
        if not (chunk := os.read(terminal, 1024)):
            return None
        line += chunk
    return line.decode(errors="replace")


def _question(call: Proposal) -> str:
    # The arguments are shown as the tool will get them, so that padding or a repeated key cannot hide one.
    try:
        arguments = codec.dumps(codec.loads(call.arguments))
    except ValueError:
        arguments = call.arguments
    lines = [f"The model wants to call: {call.name} {arguments}", f"  This runs {call.runs}"]
    if call.foreign:
        lines.append("  The tool was added or changed on another host.")
    return "".join(_escape_unprintable(line) + "\n" for line in lines)


def _escape_unprintable(text: str) -> str:
    """Escape more than `visible` does, since characters that take no room could hide some of a call."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
