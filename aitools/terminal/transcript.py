"""A stored chat as Markdown, for reading and for export."""

import re
from collections.abc import Callable, Iterable, Iterator

from aitools.chat.listing import Carried, when
from aitools.core import codec
from aitools.core.records import ChatRecord, ThreadRecord, Turn
from aitools.store.scan import ThreadTurns

_PREVIEW_LINES = 12
_PREVIEW_CHARACTERS = 1500


def blocks(
    chat: ChatRecord,
    threads: Iterable[ThreadTurns],
    carried: Callable[[ThreadRecord, Iterable[Turn]], Carried] | None,
    *,
    full: bool,
) -> Iterator[str]:
    """With `carried`, each turn says whether it is in the context. Unless `full`, data and results are shortened."""
    yield f"# {chat.name}"
    yield from _settings(chat.params)
    for thread, turns in threads:
        if thread.turns or thread.params:
            yield from _thread(thread, turns, carried(thread, turns) if carried else None, full)


def _settings(params: dict[str, object]) -> list[str]:
    return ["\n".join(f"- {name}: {codec.dumps(value)}" for name, value in params.items())] if params else []


def _thread(thread: ThreadRecord, turns: Iterable[Turn], carried: Carried | None, full: bool) -> Iterator[str]:
    yield f"## Thread {thread.name}"
    yield from _settings(thread.params)
    if carried and carried.summary:
        yield f"**Summary of the turns left out:** {carried.summary}"
    for turn in turns:
        marks = [when(turn.created), turn.model, *([turn.status] if turn.status != "done" else [])]
        if carried:
            marks.append("in context" if turn.id in carried.ids else "left out")
        yield f"### Turn {turn.seq} ({', '.join(marks)})"
        yield from _turn(turn, full)


def _turn(turn: Turn, full: bool) -> Iterator[str]:
    answered = {result.call_id for message in turn.messages for result in message.results}
    for index, message in enumerate(turn.messages):
        if message.role == "user" and turn.has_data:
            yield from [f"**You:** {turn.prompt}"] if index == 0 else []
            yield from (f"Attached: {each.name} ({each.media_type})" for each in message.attachments)
            yield from [_fenced(message.text, full)] if message.text != turn.prompt else []
        elif message.text:
            speaker = "**You:**" if message.role == "user" else "**Model:**"
            yield speaker + ("\n\n" if "\n" in message.text.strip() else " ") + message.text.strip("\n")
        for call in message.calls:
            fate = "" if call.id in answered else " (started, no result)" if call.id in turn.started else " (not run)"
            yield f"**Call{fate}:**\n{_fenced(f'{call.name} {call.arguments}', full)}"
        for result in message.results:
            yield f"**{'Error' if result.is_error else 'Result'} from {result.name}:**\n{_fenced(result.text, full)}"
    if turn.error:
        yield f"**Ended:** {turn.error}"


def _fenced(text: str, full: bool) -> str:
    start = "\n".join(text[:_PREVIEW_CHARACTERS].split("\n")[:_PREVIEW_LINES])
    if not full and text[len(start) :].strip():
        text = f"{start}\n[{len(text) - len(start):,} more characters; --full shows them]"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", text))])
    return f"{fence}\n{text.rstrip(chr(10))}\n{fence}"
