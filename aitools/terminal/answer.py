"""Shows a send's events: the answer on stdout, as text or JSON, and tool calls on stderr."""

from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any

from aitools.core import codec
from aitools.core.errors import AitoolsError
from aitools.core.events import Event, Reply, Result, TextDelta, ToolFinished, ToolStarted
from aitools.core.messages import ToolCall
from aitools.terminal.console import Console, write, write_json, write_line
from aitools.terminal.safe import one_line

OUTPUTS = ("text", "json", "events")
_SHOWN_CHARACTERS = 200


def show(events: Generator[Event, None, None], console: Console, output: str, *, live: bool) -> Result:
    """Show a send to its end. Unless `live`, text is shown only as the final result."""
    mid_line = False
    try:
        with closing(events):
            for event in events:
                if isinstance(event, TextDelta) and not live:
                    continue
                _report(event, console)
                if output == "events" and (record := _record(event)):
                    write_line(codec.dumps(record))
                elif isinstance(event, Result):
                    if output == "json":
                        write_json(_summary(event))
                    elif event.text and not live:
                        write_line(event.text)
                elif output == "text" and isinstance(event, TextDelta):
                    write(event.text)
                    mid_line = not event.text.endswith("\n")
                elif isinstance(event, Reply) and mid_line:
                    mid_line = False
                    write("\n")
                if isinstance(event, Result):
                    result = event
    finally:
        if mid_line:
            with suppress(OSError, AitoolsError):
                write("\n")
    return result


def _report(event: Event, console: Console) -> None:
    if isinstance(event, ToolStarted):
        console.activity(f"calling {one_line(f'{event.call.name} {event.call.arguments}', _SHOWN_CHARACTERS)}")
    elif isinstance(event, ToolFinished):
        name, text = one_line(event.result.name), one_line(event.result.text.strip(), _SHOWN_CHARACTERS)
        if event.result.is_error:
            console.activity(f"{name} failed: {text}")
        else:
            console.note(f"{name} gave: {text}")
    elif isinstance(event, Result) and console.verbose:
        usage = event.usage
        console.note(f"{event.model}: {usage.input} tokens in ({usage.cached} cached), {usage.output} out")


def _record(event: Event) -> dict[str, Any] | None:
    match event:
        case TextDelta(text):
            return {"type": "text", "text": text}
        case ToolStarted(call):
            return {"type": "tool_call", **_call(call)}
        case ToolFinished(result):
            return {
                "type": "tool_result",
                "id": result.call_id,
                "name": result.name,
                "text": result.text,
                "is_error": result.is_error,
            }
        case Reply(message, finish):
            return {"type": "reply", "finish": finish, "usage": message.usage and message.usage._asdict()}
        case Result():
            return {"type": "result", **_summary(event)}
    return None


def _summary(result: Result) -> dict[str, Any]:
    return {
        "text": result.text,
        "finish": result.finish,
        "model": result.model,
        "usage": result.usage._asdict(),
        "tool_calls": list(map(_call, result.tool_calls)),
        "chat": result.chat,
        "thread": result.thread,
    }


def _call(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "name": call.name, "arguments": codec.loads_or_text(call.arguments)}
