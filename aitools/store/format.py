"""These functions turn chats, turns and usage into JSON values and back, in the format that stores and exports share.

A function that reads raises one of `MALFORMED` if the value has the wrong shape.
"""

from typing import Any, TypeVar, get_args

from aitools.core.errors import UsageError
from aitools.core.messages import Attachment, Message, Part, Payload, Text, ToolCall, ToolResult, Usage
from aitools.core.params import INPUTS
from aitools.core.records import (
    FORMAT_VERSION,
    Archive,
    ChatRecord,
    Cut,
    Spend,
    ThreadRecord,
    Turn,
    TurnStatus,
    WholeTable,
    check_format,
)

T = TypeVar("T")

MALFORMED = (KeyError, TypeError, ValueError, AttributeError)

_PARTS: dict[str, Any] = {"text": Text, "attachment": Attachment, "call": ToolCall, "result": ToolResult}
_PART_NAMES = {part_type: name for name, part_type in _PARTS.items()}


def damaged(where: str, error: Exception, chat: str | None = None) -> UsageError:
    """Return the error for stored data that cannot be read. With the name of a `chat`, it says how to go on."""
    import shlex

    cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
    advice = f"; mend it, erase it with `ai-chat rm {shlex.quote(chat)}`, or use another chat with -c" if chat else ""
    return UsageError(f"{where} is damaged ({cause}) and was left untouched{advice}")


def write_message(message: Message) -> dict[str, Any]:
    parts = [{"type": _PART_NAMES[type(part)], **part._asdict()} for part in message.parts]
    payload, usage = message.payload, message.usage
    extras = {"payload": payload and payload._asdict(), "usage": usage and usage.as_json()}
    return {"role": message.role, "parts": parts} | {name: extra for name, extra in extras.items() if extra}


def write_turn(turn: Turn) -> dict[str, Any]:
    stored = turn._asdict() | {"messages": list(map(write_message, turn.messages)), "cut": turn.cut._asdict()}
    if stored.pop("tables"):
        stored["tables"] = [table._asdict() for table in turn.tables]
    return stored


def write_spend(spend: Spend) -> dict[str, Any]:
    return spend._asdict() | {"usage": spend.usage.as_json()}


def write_archive(archive: Archive) -> dict[str, Any]:
    threads = {
        thread.name: {"params": thread.params, "used": thread.used, "turns": list(map(write_turn, turns))}
        for thread, turns in archive.threads
    }
    spent = list(map(write_spend, archive.spent))
    return {"version": FORMAT_VERSION, **archive.chat._asdict(), "threads": threads, "spent": spent}


def read_turn(stored: dict[str, Any]) -> Turn:
    cut = stored["cut"]
    size, window = cut["limits"]
    return Turn(
        _typed(str, stored["id"]),
        float(stored["created"]),
        _typed(str, stored["prompt"]),
        _typed(bool, stored["has_data"]),
        tuple(map(_read_message, stored["messages"])),
        _typed(str, stored["model"]),
        _among(get_args(TurnStatus), stored["status"]),
        _typed(int, stored["size"]),
        Cut(_typed(int, cut["floor"]), (int(size), int(window)), float(cut["scale"]), _typed(str, cut["summary"])),
        _typed(str, stored["error"]),
        tuple(_typed(str, call) for call in stored["started"]),
        _typed(str, stored["data"]),
        _typed(int, stored["seq"]),
        _typed(str, stored.get("kept", "")),
        tuple(map(_read_table, stored.get("tables", ()))),
    )


def read_chat(stored: dict[str, Any]) -> ChatRecord:
    return ChatRecord(
        _typed(str, stored["name"]),
        float(stored["created"]),
        _typed(dict, stored["params"]),
        [_typed(dict, tool) for tool in stored["tools"]],
        _typed(dict, stored["state"]),
    )


def read_spend(stored: dict[str, Any]) -> Spend:
    day, model, calls = _typed(str, stored["day"]), _typed(str, stored["model"]), _typed(int, stored["calls"])
    return Spend(day, model, calls, _read_usage(stored["usage"]))


def read_archive(stored: Any, where: str, chat: str | None = None) -> Archive:
    """Read a whole chat. Report a newer or malformed one as a UsageError that names `where` it is."""
    check_format(stored.get("version") if isinstance(stored, dict) else None, where)
    try:
        threads = []
        for name, thread in stored["threads"].items():
            turns = list(map(read_turn, thread["turns"]))
            threads.append(
                (ThreadRecord(name, _typed(dict, thread["params"]), len(turns), float(thread["used"])), turns)
            )
        return Archive(read_chat(stored), threads, list(map(read_spend, stored["spent"])))
    except MALFORMED as error:
        raise damaged(where, error, chat) from error


def _read_table(stored: dict[str, Any]) -> WholeTable:
    start, end = _typed(int, stored["start"]), _typed(int, stored["end"])
    header = None if stored["header"] is None else _typed(bool, stored["header"])
    name, file = _typed(str, stored["name"]), _typed(str, stored["file"])
    return WholeTable(name, file, start, end, _among(INPUTS, stored["input"]), header)


def _read_message(stored: dict[str, Any]) -> Message:
    payload, usage = stored.get("payload"), stored.get("usage")
    return Message(
        _among(("user", "assistant", "tool"), stored["role"]),
        tuple(map(_read_part, stored["parts"])),
        Payload(**payload) if payload else None,
        _read_usage(usage) if usage else None,
    )


def _read_part(stored: dict[str, Any]) -> Part:
    part_type = _PARTS[stored["type"]]
    part: Part = part_type(*[_typed(expected, stored[field]) for field, expected in part_type.__annotations__.items()])
    return part


def _read_usage(stored: dict[str, Any]) -> Usage:
    cost, names = stored["cost"], (stored.get("tier"), stored.get("fallback"))
    counts = int(stored["input"]), int(stored["output"]), int(stored["cached"])
    details = int(stored.get("cache_write", 0)), int(stored.get("reasoning", 0))
    return Usage(*counts, cost and float(cost), *details, *(name and _typed(str, name) for name in names))


def _typed(expected: type[T], value: object) -> T:
    """Return `value` if it has the expected type, or else raise TypeError."""
    if not isinstance(value, expected):
        raise TypeError(f"{value!r:.40} is no {expected.__name__}")
    return value


def _among(choices: tuple[str, ...], value: Any) -> Any:
    """Return `value` if it is one of `choices`, or else raise ValueError."""
    if value not in choices:
        raise ValueError(f"{value!r:.40} is not one of {', '.join(choices)}")
    return value
