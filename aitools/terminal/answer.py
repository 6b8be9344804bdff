"""A send's events are shown as a spinner, as the answer on stdout, and as tool calls on stderr."""

import os
import threading
import time
from collections.abc import Generator
from contextlib import ExitStack, closing, suppress
from itertools import cycle
from typing import TYPE_CHECKING, Any

from aitools.core import codec
from aitools.core.errors import AitoolsError
from aitools.core.events import Event, Preview, Reply, Result, TextDelta, ToolFinished, ToolStarted
from aitools.core.messages import ToolCall
from aitools.core.values import describe_cost
from aitools.terminal import console
from aitools.terminal.console import Console, is_capable, one_line, write, write_bytes, write_json, write_line

if TYPE_CHECKING:
    from aitools.terminal.markdown import Renderer

_FRAMES = "\u280b\u2819\u2839\u2838\u283c\u2834\u2826\u2827\u2807\u280f"
_SPINNER_DELAY_SECONDS = 0.4  # A shorter wait needs no spinner.
_FRAME_SECONDS = 0.1
_LOCAL_MODES = 3  # This is the index of `lflag` in the result of tcgetattr.

_SHOWN_CHARACTERS = 200  # A tool's arguments or result are cut to this length, so that they do not bury the answer.


class Spinner:
    """A Spinner animates the character under the cursor. Any other output stops it until the next `start`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._due: float | None = None
        self._is_drawn = False
        console.indicators.append(self.stop)
        threading.Thread(target=self._spin, daemon=True).start()

    def start(self) -> None:
        self._due = self._due or time.monotonic() + _SPINNER_DELAY_SECONDS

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
        import termios

        self._is_drawn = False
        with suppress(OSError, termios.error):
            # We draw nothing from a background job, or while another program reads a password or single keys.
            if os.tcgetpgrp(2) == os.getpgrp() and termios.tcgetattr(2)[_LOCAL_MODES] & termios.ECHO:
                os.write(2, f"{character}\b".encode())
                self._is_drawn = character != " "


class _TextWriter:
    """A text writer prints replies on stdout as they arrive, and renders their Markdown on a terminal."""

    def __init__(self) -> None:
        self.mid_line = self.has_begun = False
        self._renderer: Renderer | None = None
        self._is_rendered = is_capable()

    def add(self, text: str) -> None:
        self.has_begun = True
        if not self._is_rendered:
            write(text)
            self.mid_line = not text.endswith("\n")
            return
        if not self._renderer:
            from aitools.terminal import markdown

            self._renderer = markdown.Renderer(console.screen_size().columns)
        if shown := self._renderer.feed(text):
            self.mid_line = not shown.endswith("\n")
            write_bytes(shown.encode())

    def end(self) -> None:
        """Print whatever is held back, and end the line."""
        rest = "\n" if self.mid_line else ""
        if self._renderer:
            rest = self._renderer.end()
        self._renderer, self.mid_line = None, False
        write_bytes(rest.encode())


def show(events: Generator[Event, None, None], console: Console, output: str, *, live: bool) -> Result | None:
    """Show a send to its end. Unless `live`, text is shown only as the final result, and never as Markdown.

    With the `output` "none", nothing is printed on stdout but a dry run's request.
    """
    text, result = _TextWriter(), None
    with ExitStack() as stack:
        stack.callback(_end_quietly, text)
        spinner = None
        if is_capable() and os.isatty(2) and not console.quiet:
            spinner = stack.enter_context(closing(Spinner()))
            spinner.start()
        for event in stack.enter_context(closing(events)):
            if isinstance(event, Result) and event.preview:
                show_preview(event.preview, console)
                continue
            _report(event, console)
            if live or not isinstance(event, TextDelta):
                _print(event, output, text)
            if isinstance(event, Result):
                result = event
            if spinner and _may_ask(event):
                spinner.stop()
            elif spinner and not text.mid_line:
                spinner.start()
    return result


def show_preview(preview: Preview, console: Console) -> None:
    """Print a dry run's first request on stdout, and its size and cost on stderr."""
    write_json(preview.body)
    if preview.requests == 1:
        console.activity(f"about {preview.tokens:,} tokens")
    else:
        console.activity(f"the first of {preview.requests:,} parts; about {preview.tokens:,} tokens, before the merge")
    show_estimate(preview, console)


def show_estimate(preview: Preview, console: Console) -> None:
    if not preview.cost:
        console.activity("the cost is unknown, since the model's price is; '-p price=INPUT/OUTPUT' gives it")
        return
    console.activity(f"it would cost {preview.cost.describe()}" if preview.cost.total else "it would cost $0.00")
    if preview.cost.table:
        console.activity(f"the price is from {preview.cost.table}")


def calling(call: ToolCall) -> str:
    """Describe a tool call in one short line."""
    return f"calling {one_line(f'{call.name} {call.arguments}', _SHOWN_CHARACTERS)}"


def _may_ask(event: Event) -> bool:
    """Tell whether a request for approval may follow. All of a reply's are made before any of its calls starts."""
    return isinstance(event, Reply) and bool(event.message.calls)


def _print(event: Event, output: str, text: _TextWriter) -> None:
    """Print an event on stdout, as the format `output` requires."""
    if output == "events":
        if fields := _event_json(event):
            write_line(codec.dumps(fields))
    elif isinstance(event, Result):
        if output == "json":
            write_json(_result_json(event))
        elif output == "text" and event.text and not text.has_begun:
            write_line(event.text)
    elif output == "text" and isinstance(event, TextDelta):
        text.add(event.text)
    elif isinstance(event, Reply):
        text.end()


def _end_quietly(text: _TextWriter) -> None:
    """Show the text that has arrived, without letting a write error hide the failure that ended the send."""
    with suppress(OSError, AitoolsError):
        text.end()


def _report(event: Event, console: Console) -> None:
    """Report tool calls and usage on stderr. Lookups are mere notes, since the user did not ask for them."""
    if isinstance(event, ToolStarted):
        say = console.note if event.is_lookup else console.activity
        say(calling(event.call))
    elif isinstance(event, ToolFinished):
        name, text = one_line(event.result.name), one_line(event.result.text.strip(), _SHOWN_CHARACTERS)
        if event.result.is_error:
            say = console.note if event.is_lookup else console.activity
            say(f"{name} failed: {text}")
        else:
            console.note(f"{name} gave: {text}")
    elif isinstance(event, Result) and console.verbose:
        usage = event.usage
        cost = describe_cost(usage.cost)
        console.note(f"{event.model}: {usage.input} tokens in ({usage.cached} cached), {usage.output} out, {cost}")


def _event_json(event: Event) -> dict[str, Any] | None:
    """Return an event as the output format `events` prints it, or None if that format leaves it out."""
    match event:
        case TextDelta(text):
            return {"type": "text", "text": text}
        case ToolStarted(call):
            return {"type": "tool_call", **_call_json(call)}
        case ToolFinished(result):
            return {
                "type": "tool_result",
                "id": result.call_id,
                "name": result.name,
                "text": result.text,
                "is_error": result.is_error,
            }
        case Reply(message, finish):
            return {"type": "reply", "finish": finish, "usage": message.usage and message.usage.as_json()}
        case Result():
            return {"type": "result", **_result_json(event)}
    return None


def _result_json(result: Result) -> dict[str, Any]:
    return {
        "text": result.text,
        "finish": result.finish,
        "model": result.model,
        "usage": result.usage.as_json(),
        "tool_calls": list(map(_call_json, result.tool_calls)),
        "chat": result.chat,
        "thread": result.thread,
    }


def _call_json(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "name": call.name, "arguments": codec.loads_or_text(call.arguments)}
