"""`aitools.watch` takes its keywords here."""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, TypedDict

from aitools.ask import option_table
from aitools.ask.keywords import KeywordSet, notify_of
from aitools.core.errors import UsageError
from aitools.core.events import Notify
from aitools.core.params import Layer
from aitools.core.text import to_bytes
from aitools.core.values import When
from aitools.watching.events import WatchEvent
from aitools.watching.run import Deliver, run_watch, watch_options

WATCH = KeywordSet(option_table.WATCH, own=("data", "deliver"))


class WatchKeywords(TypedDict, total=False):
    """This type is for callers' type checkers. A test holds it to the set above."""

    data: str | bytes  # It is what the command would get on stdin.
    deliver: Deliver  # It gets the events, if there are any. If it raises, the next call finds them again.
    name: str
    since: When
    clear_after: str | float | timedelta
    remind: str | float | timedelta
    encoding: str
    dry_run: bool  # Nothing is asked or saved, and each finding is an event.
    model: str
    system: str
    temperature: float
    max_tokens: int
    params: Layer
    prompt_file: str | os.PathLike[str]
    vars: Mapping[str, Any]
    notify: Notify


def watch_logs(question: str, paths: Sequence[str | os.PathLike[str]], keywords: Mapping[str, Any]) -> list[WatchEvent]:
    """Do the run behind `aitools.watch`."""
    data = keywords.get("data")
    if not all(isinstance(path, str | os.PathLike) for path in paths) or not isinstance(data, str | bytes | None):
        raise UsageError("each log must be a path, and data must be text or bytes")
    if not paths and data is None:
        raise UsageError("there is nothing to watch; give the paths of logs, or data")
    options = watch_options(WATCH.merge({"prompt": question, "paths": list(map(os.fsdecode, paths))}, keywords))
    chunks = None if data is None else [to_bytes(data) if isinstance(data, str) else data]
    return run_watch(options._replace(data=chunks, notify=notify_of(keywords)), keywords.get("deliver") or len)
