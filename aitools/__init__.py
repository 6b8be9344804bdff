"""aitools brings a language model to pipelines, scripts and cron jobs.

Every command imports this package, so each public name is loaded only when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

_EXPORTS = {
    "api": "complete grep map query run_tools watch",
    "bulk.library": "RecordResult Results",
    "chats.row_library": "QueryRows",
    "chats.threads": "Chat Thread",
    "core.errors": (
        "AitoolsError CapError IncompleteError LimitError RefusedError StoreError TemporaryError UsageError"
    ),
    "core.events": "Event Notice Preview ReasoningDelta Reply Result TextDelta ToolFinished ToolStarted",
    "core.messages": "Message ToolCall ToolResult Usage",
    "core.records": "Turn",
    "store.choose": "open_store",
    "store.document_store": "JsonStore",
    "store.protocol": "Store",
    "store.sqlite": "MemoryStore SqliteStore",
    "watching.events": "WatchEvent",
}

if TYPE_CHECKING:
    from aitools.api import complete, grep, map, query, run_tools, watch
    from aitools.bulk.library import RecordResult, Results
    from aitools.chats.row_library import QueryRows
    from aitools.chats.threads import Chat, Thread
    from aitools.core.errors import (
        AitoolsError,
        CapError,
        IncompleteError,
        LimitError,
        RefusedError,
        StoreError,
        TemporaryError,
        UsageError,
    )
    from aitools.core.events import (
        Event,
        Notice,
        Preview,
        ReasoningDelta,
        Reply,
        Result,
        TextDelta,
        ToolFinished,
        ToolStarted,
    )
    from aitools.core.messages import Message, ToolCall, ToolResult, Usage
    from aitools.core.records import Turn
    from aitools.store.choose import open_store
    from aitools.store.document_store import JsonStore
    from aitools.store.protocol import Store
    from aitools.store.sqlite import MemoryStore, SqliteStore
    from aitools.watching.events import WatchEvent
else:

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS.items():
            if name in names.split():
                return getattr(import_module(f"aitools.{module}"), name)
        raise AttributeError(f"module 'aitools' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__all__ = [
    "AitoolsError", "CapError", "Chat", "Event", "IncompleteError", "JsonStore", "LimitError", "MemoryStore", "Message",
    "Notice", "Preview", "QueryRows", "ReasoningDelta", "RecordResult", "RefusedError", "Reply", "Result", "Results",
    "SqliteStore", "Store", "StoreError", "TemporaryError", "TextDelta", "Thread", "ToolCall", "ToolFinished",
    "ToolResult", "ToolStarted", "Turn", "Usage", "UsageError", "WatchEvent", "complete", "grep", "map", "open_store",
    "query", "run_tools", "watch",
]  # fmt: skip
