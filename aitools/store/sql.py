"""The store in SQL that SQLite and PostgreSQL both understand."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from aitools.core import codec
from aitools.core.messages import Usage
from aitools.core.records import Archive, ChatRecord, Spend, ThreadRecord, Turn
from aitools.store import format
from aitools.store.protocol import Change, vanished

_OF_CHAT = "chat TEXT NOT NULL REFERENCES ai_chats (name) ON UPDATE CASCADE ON DELETE CASCADE"
SCHEMA = (
    "CREATE TABLE ai_chats (name TEXT PRIMARY KEY, body TEXT NOT NULL)",
    f"""CREATE TABLE ai_threads ({_OF_CHAT}, name TEXT NOT NULL, used DOUBLE PRECISION NOT NULL, params TEXT NOT NULL,
        PRIMARY KEY (chat, name))""",
    # `reset` is 0 for a turn in the history, and otherwise the number of the reset that hid it.
    f"""CREATE TABLE ai_turns (id TEXT PRIMARY KEY, {_OF_CHAT}, thread TEXT NOT NULL, seq BIGINT NOT NULL,
        reset BIGINT NOT NULL, has_data INTEGER NOT NULL, body TEXT NOT NULL)""",
    "CREATE INDEX ai_turns_all ON ai_turns (chat, thread, seq)",
    "CREATE INDEX ai_turns_shown ON ai_turns (chat, thread, reset, seq)",
    "CREATE INDEX ai_turns_data ON ai_turns (chat, thread, reset, has_data, seq)",
    f"""CREATE TABLE ai_resets ({_OF_CHAT}, number BIGINT NOT NULL, thread TEXT, created DOUBLE PRECISION NOT NULL,
        kept TEXT NOT NULL, PRIMARY KEY (chat, number))""",
    f"""CREATE TABLE ai_spent ({_OF_CHAT}, day TEXT NOT NULL, model TEXT NOT NULL, calls BIGINT NOT NULL,
        input BIGINT NOT NULL, output BIGINT NOT NULL, cached BIGINT NOT NULL, cost DOUBLE PRECISION,
        PRIMARY KEY (chat, day, model))""",
)
_LARGEST_PAGE = 256


class SqlStore(ABC):
    """One connection, which threads take turns to use."""

    where: str
    _begin = "BEGIN"
    _for_update = ""

    def __init__(self) -> None:
        self._busy = threading.RLock()

    @abstractmethod
    def _execute(self, statement: str, values: Sequence[Any]) -> list[Any]:
        """Run a statement with `?` for its values, and translate the driver's errors."""

    @abstractmethod
    def _roll_back(self) -> None: ...

    @abstractmethod
    def lock_state(self, name: str) -> AbstractContextManager[None]: ...

    def _sql(self, statement: str, *values: Any) -> list[Any]:
        with self._busy:
            return self._execute(statement, values)

    @contextmanager
    def _transaction(self, chat: str | None = None) -> Iterator[None]:
        """A transaction that, given a chat, first waits for that chat's other writers."""
        with self._busy:
            try:
                self._sql(self._begin)
                if chat and not self._sql(f"SELECT 1 FROM ai_chats WHERE name = ?{self._for_update}", chat):
                    raise vanished(chat)
                yield
                self._sql("COMMIT")
            except BaseException:
                self._roll_back()
                raise

    def _read(self, read: Callable[[Any], Any], body: str, chat: str) -> Any:
        try:
            return read(codec.loads(body))
        except format.MALFORMED as error:
            raise format.damaged(f"chat {chat!r} in {self.where}", error) from error

    def names(self) -> list[str]:
        return sorted(name for (name,) in self._sql("SELECT name FROM ai_chats"))

    def chat(self, name: str) -> ChatRecord | None:
        for (body,) in self._sql("SELECT body FROM ai_chats WHERE name = ?", name):
            record: ChatRecord = self._read(lambda stored: format.read_chat(stored | {"name": name}), body, name)
            return record
        return None

    def create(self, archive: Archive) -> bool:
        name = archive.chat.name
        with self._transaction():
            insert = "INSERT INTO ai_chats VALUES (?, ?) ON CONFLICT DO NOTHING RETURNING 1"
            if not self._sql(insert, name, _chat_body(archive.chat)):
                return False
            for thread, turns in archive.threads:
                row = name, thread.name, thread.used, codec.dumps(thread.params)
                self._sql("INSERT INTO ai_threads VALUES (?, ?, ?, ?)", *row)
                for turn in turns:
                    self._insert(name, thread.name, turn)
            self._add_spent(name, archive.spent)
        return True

    def archive(self, name: str, thread: str | None = None, holding: str = "") -> Archive | None:
        spelt = codec.dumps(holding)[1:-1].casefold()
        turns: dict[str, list[Turn]] = {}
        query = "SELECT thread, body FROM ai_turns WHERE chat = ? AND reset = 0 AND thread = coalesce(?, thread)"
        for owner, body in self._sql(f"{query} ORDER BY thread, seq", name, thread):
            if not spelt or spelt in body.casefold():
                turns.setdefault(owner, []).append(self._read(format.read_turn, body, name))
        threads = [(each, turns.get(each.name, [])) for each in self.threads(name) if thread in (None, each.name)]
        record = self.chat(name)
        return Archive(record, threads, self.spending(name)) if record else None

    def update(self, name: str, change: Callable[[ChatRecord], ChatRecord]) -> None:
        with self._transaction(name):
            if record := self.chat(name):
                self._sql("UPDATE ai_chats SET body = ? WHERE name = ?", _chat_body(change(record)), name)

    def rename(self, old: str, new: str) -> bool:
        with self._transaction(old):
            if self.chat(new):
                return False
            self._sql("UPDATE ai_chats SET name = ? WHERE name = ?", new, old)
        return True

    def remove(self, name: str) -> None:
        with self._transaction(name):
            self._sql("DELETE FROM ai_chats WHERE name = ?", name)

    def threads(self, chat: str) -> list[ThreadRecord]:
        count = "SELECT count(*) FROM ai_turns WHERE chat = t.chat AND thread = t.name AND reset = 0"
        rows = self._sql(f"SELECT name, params, ({count}), used FROM ai_threads t WHERE chat = ? ORDER BY used", chat)
        return [ThreadRecord(name, self._read(dict, params, chat), turns, used) for name, params, turns, used in rows]

    def thread_params(self, chat: str, thread: str) -> dict[str, Any] | None:
        rows = self._sql("SELECT params FROM ai_threads WHERE chat = ? AND name = ?", chat, thread)
        return self._read(dict, rows[0][0], chat) if rows else None

    def update_thread(self, chat: str, thread: str, change: Change) -> None:
        with self._transaction(chat):
            params = codec.dumps(change(self.thread_params(chat, thread) or {}))
            self._put_thread(chat, thread, time.time(), params, "params")

    def begin(self, chat: str, thread: str, turn: Turn) -> Turn:
        with self._transaction(chat):
            self._put_thread(chat, thread, turn.created, "{}", "used")
            [(last,)] = self._sql("SELECT max(seq) FROM ai_turns WHERE chat = ? AND thread = ?", chat, thread)
            turn = turn._replace(seq=(last or 0) + 1)
            self._insert(chat, thread, turn)
        return turn

    def save(self, chat: str, turn: Turn, spent: Sequence[Spend] = ()) -> bool:
        with self._transaction():
            # Found by its id, so a chat that was renamed meanwhile still gets its answer.
            rows = self._sql("UPDATE ai_turns SET body = ? WHERE id = ? RETURNING chat", _turn_body(turn), turn.id)
            for (owner,) in rows:
                self._add_spent(owner, spent)
        return bool(rows)

    def turns(self, chat: str, thread: str, *, with_data: bool = False) -> Iterator[Turn]:
        # In growing pages, so that no cursor stays open and a caller that wants one turn pays for one.
        query = f"""SELECT seq, body FROM ai_turns WHERE chat = ? AND thread = ? AND reset = 0
            {"AND has_data = 1" if with_data else ""} AND seq < ? ORDER BY seq DESC LIMIT ?"""
        before, page = 2**62, 1
        while rows := self._sql(query, chat, thread, before, page):
            for _, body in rows:
                yield self._read(format.read_turn, body, chat)
            before, page = rows[-1][0], min(page * 2, _LARGEST_PAGE)

    def reset(self, chat: str, thread: str | None, kept: dict[str, Any]) -> int:
        with self._transaction(chat):
            [(number,)] = self._sql("SELECT coalesce(max(number), 0) + 1 FROM ai_resets WHERE chat = ?", chat)
            hide = "UPDATE ai_turns SET reset = ? WHERE chat = ? AND reset = 0 AND thread = coalesce(?, thread)"
            count = len(self._sql(f"{hide} RETURNING 1", number, chat, thread))
            if count or kept:
                row = chat, number, thread, time.time(), codec.dumps(kept)
                self._sql("INSERT INTO ai_resets VALUES (?, ?, ?, ?, ?)", *row)
        return count

    def unreset(self, chat: str, thread: str | None) -> dict[str, Any] | None:
        with self._transaction(chat):
            resets = self._sql("SELECT number, thread, kept FROM ai_resets WHERE chat = ? ORDER BY number DESC", chat)
            for number, scope, kept in resets:
                if thread in (None, scope):
                    self._sql("UPDATE ai_turns SET reset = 0 WHERE chat = ? AND reset = ?", chat, number)
                    self._sql("DELETE FROM ai_resets WHERE chat = ? AND number = ?", chat, number)
                    return dict(self._read(dict, kept, chat))
        return None

    def erase_turn(self, chat: str, turn_id: str) -> None:
        with self._transaction(chat):
            self._sql("DELETE FROM ai_turns WHERE id = ?", turn_id)

    def erase_threads(self, chat: str, threads: Sequence[str], *, keep_empty: bool) -> None:
        with self._transaction(chat):
            for thread in threads:
                self._sql("DELETE FROM ai_turns WHERE chat = ? AND thread = ?", chat, thread)
                self._sql("DELETE FROM ai_resets WHERE chat = ? AND thread = ?", chat, thread)
                if not keep_empty:
                    self._sql("DELETE FROM ai_threads WHERE chat = ? AND name = ?", chat, thread)

    def erase_resets(self, chat: str, before: float) -> None:
        with self._transaction(chat):
            old = "FROM ai_resets WHERE chat = ? AND created < ?"
            self._sql(f"DELETE FROM ai_turns WHERE chat = ? AND reset IN (SELECT number {old})", chat, chat, before)
            self._sql(f"DELETE {old}", chat, before)

    def spend(self, chat: str, spent: Sequence[Spend]) -> None:
        with self._transaction(chat):
            self._add_spent(chat, spent)

    def spending(self, chat: str) -> list[Spend]:
        query = "SELECT day, model, calls, input, output, cached, cost FROM ai_spent WHERE chat = ? ORDER BY day, model"
        return [Spend(day, model, calls, Usage(*usage)) for day, model, calls, *usage in self._sql(query, chat)]

    def _put_thread(self, chat: str, thread: str, used: float, params: str, column: str) -> None:
        """Add a thread, or else change one `column` of it."""
        upsert = f"VALUES (?, ?, ?, ?) ON CONFLICT (chat, name) DO UPDATE SET {column} = excluded.{column}"
        self._sql(f"INSERT INTO ai_threads {upsert}", chat, thread, used, params)

    def _insert(self, chat: str, thread: str, turn: Turn) -> None:
        row = turn.id, chat, thread, turn.seq, int(turn.has_data), _turn_body(turn)
        self._sql("INSERT INTO ai_turns VALUES (?, ?, ?, ?, 0, ?, ?)", *row)

    def _add_spent(self, chat: str, spent: Sequence[Spend]) -> None:
        sums = ", ".join(f"{column} = ai_spent.{column} + excluded.{column}" for column in ("calls", *Usage._fields))
        upsert = f"VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (chat, day, model) DO UPDATE SET {sums}"
        for spend in spent:
            self._sql(f"INSERT INTO ai_spent {upsert}", chat, spend.day, spend.model, spend.calls, *spend.usage)


def _chat_body(record: ChatRecord) -> str:
    return codec.dumps({key: value for key, value in record._asdict().items() if key != "name"})


def _turn_body(turn: Turn) -> str:
    return codec.dumps(format.write_turn(turn))
