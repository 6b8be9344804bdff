"""These functions fork, export and import whole chats, and write one out as Markdown."""

import io
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any, BinaryIO, TextIO

from aitools.chats.manage import NextContext, show_time
from aitools.chats.threads import Chat
from aitools.config import files, providers
from aitools.core import codec, params
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.core.json_documents import Cursor, Members
from aitools.core.messages import Message
from aitools.core.records import ANSWERED, Archive, ChatRecord, Spend, ThreadRecord, Turn, check_name, new_id
from aitools.store import format
from aitools.store.ledger import as_spending
from aitools.store.protocol import Store, ThreadTurns, carried_usage, ledger_usage, taken

# A transcript shows this much of data or of a tool's result, which is enough to recognise it.
_PREVIEW_LINES = 12
_PREVIEW_CHARACTERS = 1500
_MAX_SEQ = 2**53  # Every store and JSON reader holds the numbers below this exactly.
_LEVELS_ABOVE_TURNS = 3  # In `threads`, a turn lies within the object of threads, a thread, and its `turns`.


def fork(chat: Chat, thread: str | None, name: str) -> None:
    """Copy a chat, with one thread or all, to a new chat called `name`. Its usage is not copied."""
    record = chat.record._replace(name=name, created=time.time())
    _add(chat.store, record, chat.store.scan(chat.name, thread), ())


def export(
    chat: Chat, thread: str | None, in_context: Callable[[ThreadRecord, Iterable[Turn]], set[str]] | None = None
) -> Members:
    """Return the document that `import_chat` takes. With `in_context`, each turn says whether it is in the context."""

    def written(record: ThreadRecord, turns: Iterable[Turn]) -> Members:
        ids = in_context(record, turns) if in_context else None
        stored = (format.write_turn(turn) | ({} if ids is None else {"in_context": turn.id in ids}) for turn in turns)
        return Members({"params": record.params, "used": record.used, "turns": stored}.items())

    threads = ((record.name, written(record, turns)) for record, turns in chat.store.scan(chat.name, thread))
    counted = [*ledger_usage(chat.store, chat.name), *carried_usage(chat.store, chat.name)]
    frame = format.write_archive(Archive(chat.record, (), as_spending(counted)))
    return Members((frame | {"threads": Members(threads)}).items())


def import_chat(store: Store, source: BinaryIO, where: str, name: str | None, notify: Notify) -> str:
    """Add an exported chat, without anything that would run code or send data somewhere new. Return its name."""
    import shutil

    dropped: list[str] = []

    def harmless(given: dict[str, Any]) -> dict[str, Any]:
        checked = params.check_stored(given, f"{where}'s")
        kept = {
            name: value
            for name, value in checked.items()
            if providers.is_safe_to_import(name, value)
            and not (params.script_path(name, value) or providers.lifts_cap(name, value))
        }
        dropped.extend(f"{name}={value}" for name, value in checked.items() if name not in kept)
        return kept

    # Members may come in any order, so the export is read twice: for all but the turns, and then for those.
    with files.spool() as copy:
        shutil.copyfileobj(source, copy)
        text = io.TextIOWrapper(copy, "utf-8-sig")
        frame = format.read_archive(_read_frame(text, where), where)
        dropped += [f"the tool {tool.get('name')}" for tool in frame.chat.tools]
        chat = frame.chat._replace(name=name or frame.chat.name, params=harmless(frame.chat.params), tools=[])
        threads = ((each._replace(params=harmless(each.params)), turns) for each, turns in _read_threads(text, where))
        _add(store, chat, threads, _uncounted(store, frame))
    if dropped:
        notify(Notice("warning", f"an import brings no code, address or price; left out: {', '.join(dropped)}"))
    return chat.name


def _uncounted(store: Store, archive: Archive) -> list[Spend]:
    """Return an export's usage without what this store's ledger has counted, as it has if the export came from it."""
    counted = as_spending(ledger_usage(store, archive.chat.name))
    calls = {(spend.day, spend.model): spend.calls for spend in counted}
    return [spend for spend in archive.spent if spend.calls > calls.get((spend.day, spend.model), 0)]


def _read_frame(text: TextIO, where: str) -> dict[str, Any]:
    """Read an export, but leave out its threads."""
    cursor, frame = Cursor(text), dict[str, Any]()
    try:
        for member in cursor.names():
            if member == "threads" and cursor.peek() == "{":
                cursor.skip(_LEVELS_ABOVE_TURNS)
                frame[member] = {}
            else:
                frame[member] = cursor.value()
        if cursor.peek():
            raise ValueError("more follows its end")
    except ValueError as error:
        raise UsageError(f"{where} is not a JSON object ({error}); import takes what 'ai-chat export' prints") from None
    return frame


def _read_threads(text: TextIO, where: str) -> Iterator[ThreadTurns]:
    """Yield an export's threads, each with an iterator over its turns."""
    cursor = Cursor(text)
    for _ in takewhile(lambda member: member != "threads", cursor.names()):
        cursor.skip(0)
    try:
        for name in cursor.names():
            stored: dict[str, Any] = {}
            is_given = False
            for member in cursor.names():
                # An export has the turns last, so they can be passed on without being held in memory.
                if member == "turns" and stored.keys() >= {"params", "used"}:
                    yield _checked(name, stored, cursor.items(), where)
                    is_given = True
                else:
                    stored[member] = cursor.value()
            if not is_given:
                yield _checked(name, stored, stored["turns"], where)
    except format.MALFORMED as error:
        raise format.damaged(where, error) from error


def _checked(name: str, stored: dict[str, Any], items: Iterable[Any], where: str) -> ThreadTurns:
    """Make a thread from an export's members. Its turns are checked as they are read."""

    def turns() -> Iterator[Turn]:
        last = 0
        try:
            for turn in map(format.read_turn, items):
                if not (turn.messages and last < turn.seq < _MAX_SEQ):
                    raise ValueError(f"thread {name!r} has turns that are empty or out of order")
                last = turn.seq
                yield turn
        except format.MALFORMED as error:
            raise format.damaged(where, error) from error

    return ThreadRecord(check_name("thread", name), dict(stored["params"]), 0, float(stored["used"])), turns()


def _add(store: Store, record: ChatRecord, threads: Iterable[ThreadTurns], spent: Sequence[Spend]) -> None:
    """Create a chat from copies of turns. Each gets a new id, and one that was never answered is marked as failed."""

    def copied(turn: Turn) -> Turn:
        return turn._replace(id=new_id(), status=turn.status if turn.status in ANSWERED else "failed")

    name = check_name("chat", record.name)
    if not store.create_from(record, ((each, map(copied, turns)) for each, turns in threads), spent):
        raise taken(name)


def transcript(
    chat: ChatRecord,
    threads: Iterable[ThreadTurns],
    find_context: Callable[[ThreadRecord, Iterable[Turn]], NextContext] | None,
    *,
    full: bool,
) -> Iterator[str]:
    """Yield a chat as paragraphs of Markdown.

    With `find_context`, each turn says whether it is in the context. Unless `full`, data and results are shortened.
    """
    yield f"# {chat.name}"
    yield from _settings(chat.params)
    for thread, turns in threads:
        if thread.turns or thread.params:
            yield from _thread(thread, turns, find_context(thread, turns) if find_context else None, full)


def _settings(params: dict[str, object]) -> list[str]:
    return ["\n".join(f"- {name}: {codec.dumps(value)}" for name, value in params.items())] if params else []


def _thread(thread: ThreadRecord, turns: Iterable[Turn], context: NextContext | None, full: bool) -> Iterator[str]:
    yield f"## Thread {thread.name}"
    yield from _settings(thread.params)
    if context and context.summary:
        yield f"**Summary of the turns left out:** {context.summary}"
    for turn in turns:
        marks = [show_time(turn.created), turn.model, *([turn.status] if turn.status != "done" else [])]
        if context:
            marks.append("in context" if turn.id in context.ids else "left out")
        yield f"### Turn {turn.seq} ({', '.join(marks)})"
        yield from _turn(turn, full)


def _turn(turn: Turn, full: bool) -> Iterator[str]:
    answered = {result.call_id for message in turn.messages for result in message.results}
    for index, message in enumerate(turn.messages):
        if message.role == "user" and turn.has_data:
            if index == 0:
                yield f"**You:** {turn.prompt}"
            yield from _data(message, turn.prompt, full)
        elif message.text:
            yield _speech(message)
        yield from _tool_use(message, turn, answered, full)
    if turn.error:
        yield f"**Ended:** {turn.error}"


def _data(message: Message, prompt: str, full: bool) -> Iterator[str]:
    """Yield the names of a message's attachments, and its text if that is more than the prompt."""
    for attachment in message.attachments:
        yield f"Attached: {attachment.name} ({attachment.media_type})"
    if message.text != prompt:
        yield _fenced(message.text, full)


def _speech(message: Message) -> str:
    """Write a message's text after its speaker. A text of several lines starts a paragraph of its own."""
    speaker = "**You:**" if message.role == "user" else "**Model:**"
    separator = "\n\n" if "\n" in message.text.strip() else " "
    return speaker + separator + message.text.strip("\n")


def _tool_use(message: Message, turn: Turn, answered: set[str], full: bool) -> Iterator[str]:
    """Yield a message's tool calls and results. `answered` has the ids of the turn's calls that got a result."""
    for call in message.calls:
        outcome = ""
        if call.id not in answered:
            outcome = " (started, no result)" if call.id in turn.started else " (not run)"
        yield f"**Call{outcome}:**\n{_fenced(f'{call.name} {call.arguments}', full)}"
    for result in message.results:
        yield f"**{'Error' if result.is_error else 'Result'} from {result.name}:**\n{_fenced(result.text, full)}"


def _fenced(text: str, full: bool) -> str:
    """Put text in a code fence that is longer than any inside it. Unless `full`, keep only its start."""
    start = "\n".join(text[:_PREVIEW_CHARACTERS].split("\n")[:_PREVIEW_LINES])
    if not full and text[len(start) :].strip():
        text = f"{start}\n[{len(text) - len(start):,} more characters; --full shows them]"
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", text))])
    return f"{fence}\n{text.rstrip(chr(10))}\n{fence}"
