"""A progress bar on the last line of the terminal, which gives way to anything else that is written."""

import os
import sys
import threading
import time
from contextlib import suppress
from typing import Any, Self

from aitools.terminal.console import Console, passing_signs

_DELAY_SECONDS = 0.5  # work that is over sooner needs no bar
_BAR_WIDTH = 20
_ERASE = "\r\x1b[K"


class Progress:
    """While it is open it also stands in for `sys.stderr`, where a library may write without making way."""

    def __init__(self, console: Console, *, wanted: bool = True) -> None:
        self._is_on = wanted and not console.quiet and os.isatty(2) and os.environ.get("TERM") != "dumb"
        self._stderr = sys.stderr
        self._lock = threading.RLock()
        self._started = time.monotonic()
        self._is_drawn = self._line_is_taken = False

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def show(self, text: str, share: float | None = None) -> None:
        """Draw `text`, after a bar if the `share` that is done is known."""
        if not self._is_on or self._line_is_taken or self.seconds < _DELAY_SECONDS:
            return
        if share is not None:
            share = min(share, 1)
            text = f"[{'#' * int(share * _BAR_WIDTH):-<{_BAR_WIDTH}}] {share:4.0%} {text}"
        with self._lock, suppress(OSError):
            self._is_drawn = True
            self._put(_ERASE + text[: (os.get_terminal_size(2).columns or 80) - 1])

    def clear(self) -> None:
        if self._is_drawn:
            with self._lock, suppress(OSError):
                self._is_drawn = False
                self._put(_ERASE)

    def write(self, text: str) -> int:
        with self._lock:
            self.clear()
            if text:  # a model's download draws a bar of its own
                self._line_is_taken = not text.endswith(("\n", "\r"))
            return self._stderr.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stderr, name)

    def __enter__(self) -> Self:
        if self._is_on:
            sys.stderr = self
            passing_signs.append(self.clear)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._is_on:
            sys.stderr = self._stderr
            passing_signs.remove(self.clear)
        self.clear()

    def _put(self, text: str) -> None:
        self._stderr.write(text)
        self._stderr.flush()
