"""Whole chats: forking, exporting and importing."""

import io
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import Any, BinaryIO, TextIO

from aitools.chat.chat import Chat
from aitools.config import imported
from aitools.core import params
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.core.jsonstream import Cursor, Members
from aitools.core.records import ANSWERED, Archive, ChatRecord, Spend, ThreadRecord, Turn, check_name, new_id
from aitools.pipe import stdin
from aitools.store import format, ledger
from aitools.store.protocol import Store, taken
from aitools.store.scan import ThreadTurns, scanner


def fork(chat: Chat, thread: str | None, name: str) -> None:
    record = chat.record._replace(name=name, created=time.time())
    _add(chat.store, record, scanner(chat.store).scan(chat.name, thread), ())


def export(
    chat: Chat, thread: str | None, in_context: Callable[[ThreadRecord, Iterable[Turn]], set[str]] | None = None
) -> Members:
    """The document that `import_chat` takes. With `in_context`, each turn says whether its id is among those."""

    def written(record: ThreadRecord, turns: Iterable[Turn]) -> Members:
        ids = in_context(record, turns) if in_context else None
        stored = (format.write_turn(turn) | ({} if ids is None else {"in_context": turn.id in ids}) for turn in turns)
        return Members({"params": record.params, "used": record.used, "turns": stored}.items())

    threads = ((record.name, written(record, turns)) for record, turns in scanner(chat.store).scan(chat.name, thread))
    counted = [*ledger.ledger_of(chat.store).entries(chat=chat.name), *ledger.carried(chat.store, chat.name)]
    frame = format.write_archive(Archive(chat.record, (), ledger.as_spending(counted)))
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
            if imported.is_safe(name, value)
            and not (params.script_path(name, value) or imported.lifts_cap(name, value))
        }
        dropped.extend(f"{name}={value}" for name, value in checked.items() if name not in kept)
        return kept

    # Members may come in any order, so it is read twice: for all but the turns, and then for those.
    with stdin.spool() as copy:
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
    counted = ledger.as_spending(ledger.ledger_of(store).entries(chat=archive.chat.name))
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
    if not scanner(store).create_from(record, ((each, map(copied, turns)) for each, turns in threads), spent):
        raise taken(name)
