"""The arguments of a watch become logs here, each with its rotated copies, whether or not those were named."""

import os
import re
import stat
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from aitools.core.errors import UsageError
from aitools.sources.compressed import inner_path
from aitools.sources.source import STDIN

_DATE = r"(?:(?:19|20)\d\d-?[01]\d-?[0-3]\d|[12]\d{9})(?:[-_.T]?\d[\d:]*){0,5}"
_EXTENSION = r"\.[A-Za-z]\w{0,5}"
_ROTATED = rf"""(?x) (?P<stem>.*?) (?:
      [-_.]? (?<!\d) {_DATE} (?P<extension>{_EXTENSION})?  # app.log-20260301 and app-2026-03-01.log
    | (?<=[^\d.]) \.(?:\d{{1,4}}|old)                      # app.log.1 and syslog.1, but not 10.0.0.1
)"""
_NUMBERED = rf"(?P<stem>.+)\.\d{{1,4}}(?P<extension>{_EXTENSION})?"  # app.1.log, which may be a log of its own


class WatchedLog(NamedTuple):
    """A WatchedLog is one log under the path that it has before any rotation, at which there may be no file."""

    path: str
    is_named: bool  # If not, a folder or a pattern has brought it, and it may come and go or be no text.
    former_target: str = ""  # If the path is a link, it pointed there in the last run.

    @property
    def target(self) -> str:
        return os.path.realpath(self.path) if os.path.islink(self.path) else ""

    def files(self) -> list[tuple[str, os.stat_result]]:
        """Return the log's files, the oldest first. One that is being compressed is there once."""
        found: dict[tuple[int, int], tuple[str, os.stat_result]] = {}
        for own in dict.fromkeys([*map(_unrotated, filter(None, (self.former_target, self.target))), self.path]):
            folder, name = os.path.split(own)
            near = [os.path.join(folder, each) for each in _names_in(folder) if each.startswith(_stem(name))]
            paths = {own, *(path for path in near if _unrotated(path, own) == own)}
            for path in sorted(paths, key=lambda path: (path == own, _age_order(os.path.basename(path)))):
                is_second = inner_path(path) != path and inner_path(path) in near
                if not is_second and (status := _status(path)) and stat.S_ISREG(status.st_mode):
                    found[status.st_dev, status.st_ino] = path, status
        return list(found.values())


def is_stream(argument: str) -> bool:
    """Tell whether an argument is stdin or a pipe, which has no position to come back to."""
    if argument in (STDIN, "/dev/stdin") or argument.startswith(("/dev/fd/", "/proc/self/fd/")):
        return True
    return bool((status := _status(argument)) and stat.S_ISFIFO(status.st_mode))


def logs_of(arguments: Sequence[str]) -> list[WatchedLog]:
    """Return the logs that some files, folders and patterns stand for."""
    logs: dict[str, bool] = {}
    for argument in map(os.path.abspath, arguments):
        if os.path.isdir(argument):
            paths = [os.path.join(argument, name) for name in _names_in(argument) if not name.startswith(".")]
        elif _is_pattern(argument):
            import glob

            paths = glob.glob(argument, recursive=True)
        else:
            logs[_unrotated(argument)] = True
            continue
        logs = dict.fromkeys(map(_unrotated, filter(os.path.isfile, paths)), False) | logs
    return [WatchedLog(path, logs[path]) for path in sorted(logs)]


def stable_paths(arguments: Iterable[str]) -> list[str]:
    """Return the arguments in a form that stays the same from any folder, and however `app.log*` expands."""
    paths = sorted({_unrotated(os.path.abspath(re.sub(r"(?<=[^/*])\*$", "", each))) for each in arguments})
    return [path for path in paths if not any(path.startswith(f"{other}.") for other in paths)]


def _unrotated(path: str, known: str = "") -> str:
    """Return the path of the log that a file is a copy of, or else its own. `known` is a log that is sure to be one."""
    folder, name = os.path.split(inner_path(path))
    if rotated := re.fullmatch(_ROTATED, name):
        own = rotated["stem"] + (rotated["extension"] or "")
        return os.path.join(folder, own or ".log")
    if numbered := re.fullmatch(_NUMBERED, name):
        own = os.path.join(folder, numbered["stem"] + (numbered["extension"] or ""))
        if own == known or os.path.isfile(own):
            return own
    return os.path.join(folder, name)


def _stem(name: str) -> str:
    return name.partition(".")[0]


def _age_order(name: str) -> tuple[int, list[int]]:
    """Return a key that sorts copies from old to new: dates rise, and the numbers of rotations fall."""
    numbers = list(map(int, re.findall(r"[0-9]+", inner_path(name))))
    return (1, numbers) if re.search(_DATE, name) else (0, [-number for number in numbers])


def _is_pattern(argument: str) -> bool:
    return any(sign in argument for sign in "*?[") and not os.path.exists(argument)


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:  # A file can be read in a folder that cannot be listed.
        return []


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
