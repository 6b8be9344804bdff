"""These functions fork, export and import whole chats, and write one out as Markdown."""

import io
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any, BinaryIO, TextIO

from aitools.chats.manage import Carried, when
from aitools.chats.threads import Chat
from aitools.config import files, providers
from aitools.core import codec, params
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.core.json_documents import Cursor, Members
from aitools.core.stored import ANSWERED, Archive, ChatRecord, Spend, ThreadRecord, Turn, check_name, new_id
from aitools.store import format
from aitools.store.ledger import as_spending
from aitools.store.protocol import Store, ThreadTurns, carried_usage, ledger_usage, taken

_PREVIEW_LINES = 12
_PREVIEW_CHARACTERS = 1500


def fork(chat: Chat, thread: str | None, name: str) -> None:
    record = chat.record._replace(name=name, created=time.time())
    _add(chat.store, record, chat.store.scan(chat.name, thread), ())


def export(
    chat: Chat, thread: str | None, in_context: Callable[[ThreadRecord, Iterable[Turn]], set[str]] | None = None
) -> Members:
    """The document that `import_chat` takes. With `in_context`, each turn says whether its id is among those."""

    def written(record: ThreadRecord, turns: Iterable[Turn]) -> Members:
        ids = in_context(record, turns) if in_context else None
        stored = (format.write_turn(turn) | ({} if ids is None else {"in_context": turn.id in ids}) for turn in turns)
        return Members({"params": record.params, "used": record.used, "turns": stored}.items())

    threads = ((record.name, written(record, turns)) for record, turns in chat.store.scan(chat.name, thread))
    counted = [*ledger_usage(chat.store, chat.name), *carried_usage(chat.store, chat.name)]
    frame = format.write_archive(Archive(chat.record, (), as_spending(counted)))
    return Members((frame | {"threads": Members(threads)}).items())


def import_chat(store: Store, source: BinaryIO, where: str, name: str | None, notify: Notify) -> str:
    """Add an exported chat, less anything that would run code or send data somewhere new. Returns its name."""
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

    # Members may come in any order, so it is read twice: for all but the turns, and then for those.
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
    """An export's usage, less what this store's ledger has counted already, as it has if the export came from here."""
    counted = as_spending(ledger_usage(store, archive.chat.name))
    calls = {(spend.day, spend.model): spend.calls for spend in counted}
    return [spend for spend in archive.spent if spend.calls > calls.get((spend.day, spend.model), 0)]


def _read_frame(text: TextIO, where: str) -> dict[str, Any]:
    """The document with no threads in it."""
    cursor, frame = Cursor(text), dict[str, Any]()
    try:
        for member in cursor.names():
            if member == "threads" and cursor.peek() == "{":
                cursor.skip(3)
                frame[member] = {}
            else:
                frame[member] = cursor.value()
        if cursor.peek():
            raise ValueError("more follows its end")
    except ValueError as error:
        raise UsageError(f"{where} is not a JSON object ({error}); import takes what 'ai-chat export' prints") from None
    return frame


def _read_threads(text: TextIO, where: str) -> Iterator[ThreadTurns]:
    cursor = Cursor(text)
    for _ in takewhile(lambda member: member != "threads", cursor.names()):
        cursor.skip(0)
    try:
        for name in cursor.names():
            stored: dict[str, Any] = {}
            is_given = False
            for member in cursor.names():
                if member == "turns" and stored.keys() >= {"params", "used"}:  # as exported, so they need not be held
                    yield _checked(name, stored, cursor.items(), where)
                    is_given = True
                else:
                    stored[member] = cursor.value()
            if not is_given:
                yield _checked(name, stored, stored["turns"], where)
    except format.MALFORMED as error:
        raise format.damaged(where, error) from error


def _checked(name: str, stored: dict[str, Any], items: Iterable[Any], where: str) -> ThreadTurns:
    def turns() -> Iterator[Turn]:
        last = 0
        try:
            for turn in map(format.read_turn, items):
                if not (turn.messages and last < turn.seq < 2**53):
                    raise ValueError(f"thread {name!r} has turns that are empty or out of order")
                last = turn.seq
                yield turn
        except format.MALFORMED as error:
            raise format.damaged(where, error) from error

    return ThreadRecord(check_name("thread", name), dict(stored["params"]), 0, float(stored["used"])), turns()


def _add(store: Store, record: ChatRecord, threads: Iterable[ThreadTurns], spent: Sequence[Spend]) -> None:
    def copied(turn: Turn) -> Turn:
        return turn._replace(id=new_id(), status=turn.status if turn.status in ANSWERED else "failed")

    name = check_name("chat", record.name)
    if not store.create_from(record, ((each, map(copied, turns)) for each, turns in threads), spent):
        raise taken(name)


def transcript(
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
