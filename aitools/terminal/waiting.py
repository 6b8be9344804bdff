"""A sign of life while an answer is awaited."""

import os
import termios
import threading
import time
from contextlib import suppress
from itertools import cycle

from aitools.terminal import console

_FRAMES = "\u280b\u2819\u2839\u2838\u283c\u2834\u2826\u2827\u2807\u280f"
_PATIENCE_SECONDS = 0.4
_FRAME_SECONDS = 0.1
_LOCAL_MODES = 3  # in what tcgetattr gives


class Spinner:
    """One character under the cursor, which stays where it is. Any other output stops it until the next `start`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._due: float | None = None
        self._is_drawn = False
        console.indicators.append(self.stop)
        threading.Thread(target=self._spin, daemon=True).start()

    def start(self) -> None:
        self._due = self._due or time.monotonic() + _PATIENCE_SECONDS

    def stop(self) -> None:
        with self._lock:
            self._due = None
            if self._is_drawn:
                self._draw(" ")

    def close(self) -> None:
        self._closed.set()
        self.stop()
        console.indicators.remove(self.stop)

    def _spin(self) -> None:
        frames = cycle(_FRAMES)
        while not self._closed.wait(_FRAME_SECONDS):
            with self._lock:
                if self._due and time.monotonic() >= self._due:
                    self._draw(next(frames))

    def _draw(self, character: str) -> None:
        self._is_drawn = False
        with suppress(OSError, termios.error):
            # Not from a background job, and not while another program reads a password or single keys.
            if os.tcgetpgrp(2) == os.getpgrp() and termios.tcgetattr(2)[_LOCAL_MODES] & termios.ECHO:
                os.write(2, f"{character}\b".encode())
                self._is_drawn = character != " "
