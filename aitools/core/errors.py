"""Every failure that a user can meet is a class here, with its exit status.

A message names the cause and the next step.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aitools.core.events import Result


class Status(IntEnum):
    """A Status is a command's exit status."""

    OK = 0
    NO = 1
    USAGE = 2
    REFUSED = 3
    TEMPORARY = 4
    INCOMPLETE = 5
    LIMIT = 6
    BUG = 70


class AitoolsError(Exception):
    """AitoolsError is the base class of every error that aitools raises on purpose."""

    status = Status.BUG
    result: "Result | None" = None
    """This is the answer so far, where there is one."""


class UsageError(AitoolsError):
    """The usage, input or configuration is wrong."""

    status = Status.USAGE


class NoToolsError(UsageError):
    """The server says that this model takes no tools."""


class NoTimesError(UsageError):
    """No line of an input has a time, so --since and --until cannot apply to it."""


class EmptySpanError(UsageError):
    """No line of a log is within --since and --until."""


class RefusedError(AitoolsError):
    """The provider refused the request, its key or its content, and asking again will not help."""

    status = Status.REFUSED


class FilteredError(RefusedError):
    """The provider refused this content. Unlike a bad key, that says nothing about other requests."""


class RejectedError(RefusedError):
    """The provider refused this request for a reason that may lie in its content or in its settings."""


class TemporaryError(AitoolsError):
    """A rate limit, overload, lost connection or time-out outlasted the retries."""

    status = Status.TEMPORARY


class IncompleteError(AitoolsError):
    """Only part of the job was done."""

    status = Status.INCOMPLETE


class StoreError(IncompleteError):
    """A store or one of our files could not be written or read."""


class LimitError(AitoolsError):
    """The input or the chat does not fit, or a cap was reached."""

    status = Status.LIMIT


class CapError(LimitError):
    """A request was not sent, or its answer was cut off, because of what it would cost."""


class WindowError(LimitError):
    """The request is larger than the model's window. The sizes are in tokens, where the provider gave them."""

    def __init__(self, message: str, window: int | None = None, tokens: int | None = None) -> None:
        super().__init__(message)
        self.window = window
        self.tokens = tokens


class DataTooLargeError(WindowError):
    """The data does not fit, so it could be asked about in parts.

    `chat_and_thread` says where the turn was saved with its data, if it was.
    """

    def __init__(self, message: str, chat_and_thread: tuple[str, str] | None) -> None:
        super().__init__(message)
        self.chat_and_thread = chat_and_thread


def unknown(noun: str, name: str, known: Iterable[str], hint: str) -> UsageError:
    """Return the error for a name that does not exist. It suggests the nearest known name, or else gives `hint`."""
    from difflib import get_close_matches

    folded = {candidate.lower(): candidate for candidate in known}
    close = get_close_matches(name.lower(), folded, n=1)
    return UsageError(f"no {noun} named {name!r}; " + (f"did you mean {folded[close[0]]!r}?" if close else hint))


def missing_extra(extra: str, purpose: str) -> UsageError:
    """Return the error for a missing optional dependency, with a command that installs it into this environment."""
    import shlex
    import sys
    from importlib.metadata import requires
    from importlib.util import find_spec

    # The packages are named one by one, because `aitools[extra]` would fetch a stranger's project from PyPI.
    marked = (line.replace('"', "'").partition(";") for line in requires("aitools") or ())
    packages = [package.strip() for package, _, marker in marked if f"extra == '{extra}'" in marker]
    pip = [sys.executable, "-m", "pip", "install"]
    installer = pip if find_spec("pip") else ["uv", "pip", "install", "--python", sys.executable]
    return UsageError(f"{purpose} needs the extra {extra!r}. Install it with:\n  {shlex.join(installer + packages)}")
