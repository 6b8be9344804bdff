"""`SqlStore` keeps chats in tables, with SQL that SQLite and PostgreSQL both understand.

The schema is a list of steps, and a store's format is the number of steps that it has had. A store takes the steps that
it lacks in one transaction, so a kill leaves it as it was. A released step never changes.
"""

import math
import os
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from aitools.core import codec
from aitools.core.messages import Usage
from aitools.core.records import Archive, ChatRecord, Spend, ThreadRecord, Turn, check_format
from aitools.store import format
from aitools.store.ledger import Ledger, SqlLedger
from aitools.store.protocol import Change, Store, ThreadTurns, Totals, vanished

_OF_CHAT = "chat TEXT NOT NULL REFERENCES ai_chats (name) ON UPDATE CASCADE ON DELETE CASCADE"

_FORMAT_1 = (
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
_FORMAT_2 = (
    "CREATE INDEX ai_threads_used ON ai_threads (chat, used, name)",
    # Every write updates this, because counting a big chat's rows takes longer than all the rest of a listing.
    f"CREATE TABLE ai_totals ({_OF_CHAT} PRIMARY KEY, threads BIGINT NOT NULL, turns BIGINT NOT NULL)",
    """INSERT INTO ai_totals SELECT name, (SELECT count(*) FROM ai_threads WHERE chat = c.name),
        (SELECT count(*) FROM ai_turns WHERE chat = c.name AND reset = 0) FROM ai_chats c""",
    # The ledger refers to no chat, since it outlives them. `ai_spent` keeps what format 1 and imports brought.
    """CREATE TABLE ai_usage (day TEXT NOT NULL, chat TEXT NOT NULL, model TEXT NOT NULL, basis TEXT NOT NULL,
        tier TEXT NOT NULL, calls BIGINT NOT NULL, input BIGINT NOT NULL, output BIGINT NOT NULL,
        cached BIGINT NOT NULL, cost DOUBLE PRECISION, cache_write BIGINT NOT NULL, reasoning BIGINT NOT NULL,
        PRIMARY KEY (day, chat, model, basis, tier))""",
    """CREATE TABLE ai_holds (owner TEXT PRIMARY KEY, chat TEXT NOT NULL, amount DOUBLE PRECISION NOT NULL,
        until DOUBLE PRECISION NOT NULL)""",
)
_STEPS = (_FORMAT_1, _FORMAT_2)

SCHEMA_VERSION = len(_STEPS)
CREATE_SCHEMA = [statement for step in _STEPS for statement in step]


_LINGER_SECONDS = 1  # A connection stays open this long after a library call, in case another follows.
# A page is large enough that its query costs little for each row, and small enough to take little memory.
_PAGE_ROWS = 256
_PAGE_CHARACTERS = 4 << 20
_ABOVE_ANY_SEQ = 2**62
_SPENT_SUMS = ("calls", "input", "output", "cached", "cost")
_SHOWN_OF_THREAD = "FROM ai_turns WHERE chat = t.chat AND thread = t.name AND reset = 0"


def upgrade_schema(version: int | None, where: str) -> list[str]:
    """Return the statements that a store of this format lacks. Refuse a store of a newer format."""
    check_format(version, where, SCHEMA_VERSION)
    return [statement for step in _STEPS[version:] for statement in step]


class Executed(NamedTuple):
    """Executed holds the rows that a statement returned, and the number that it changed."""

    rows: list[Any]
    changed: int


class SqlStore(Store, ABC):
    """A SqlStore has one connection, which threads take turns to use. A subclass supplies the database's driver."""

    has_connection = True
    where: str  # Messages call the store by this name.
    _begin = "BEGIN"
    _for_update = ""  # This clause makes a SELECT lock its row, where a transaction does not lock the whole store.
    _lock_ledger: str | None = None

    def __init__(self) -> None:
        self._connection_lock = threading.RLock()
        self._closing: threading.Timer | None = None
        with _registering:
            _stores.add(self)

    @property
    def ledger(self) -> Ledger:
        return SqlLedger(self._sql, self._transaction, self._lock_ledger)

    @abstractmethod
    def _execute(self, statement: str, values: Sequence[Any]) -> Executed:
        """Run a statement with `?` for its values, and translate the driver's errors."""

    @abstractmethod
    def _roll_back(self) -> None:
        """Abandon the transaction, if one is open."""

    def close_soon(self) -> None:
        """Keep the connection for a call that follows at once, but not for as long as an idle program lives."""

        def close() -> None:
            with self._connection_lock:
                self._closing = None
                self.close()

        with self._connection_lock:
            if not self._closing:
                self._closing = threading.Timer(_LINGER_SECONDS, close)
                self._closing.daemon = True
                try:
                    self._closing.start()
                except RuntimeError:  # A container may allow no more threads.
                    close()

    def _sql(self, statement: str, *values: Any) -> list[Any]:
        """Run a statement, and return its rows."""
        with self._connection_lock:
            return self._execute(statement, values).rows

    def _change(self, statement: str, *values: Any) -> int:
        """Run a statement, and return the number of rows that it changed. RETURNING would need SQLite 3.35."""
        with self._connection_lock:
            return self._execute(statement, values).changed

    def _pages(self, query: str, values: Sequence[Any], start: Sequence[Any]) -> Iterator[Any]:
        """Yield a query's rows a page at a time, with no cursor left open between pages.

        Each row begins with its sort key. The query's last placeholders take the key to go on after, which is `start`
        at first. The first page has one row, so that a caller who wants one pays for one. Pages then double, within
        limits on their rows and on the size of their last column.
        """
        size = 1
        while rows := self._sql(f"{query} LIMIT ?", *values, *start, size):
            yield from rows
            if len(rows) < size:
                return
            fitting = _PAGE_CHARACTERS // max(len(row[-1] or " ") for row in rows)
            start, size = rows[-1][: len(start)], max(1, min(size * 2, _PAGE_ROWS, fitting))

    @contextmanager
    def _transaction(self, chat: str | None = None) -> Iterator[None]:
        """Run a block as one transaction. Given a chat, first wait for that chat's other writers."""
        with self._connection_lock:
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
        """Parse a stored JSON body with `read`, and report a malformed one as damage to its chat."""
        try:
            return read(codec.loads(body))
        except format.MALFORMED as error:
            raise format.damaged(f"chat {chat!r} in {self.where}", error, chat) from error

    def names(self) -> list[str]:
        return sorted(name for (name,) in self._sql("SELECT name FROM ai_chats"))

    def chat(self, name: str) -> ChatRecord | None:
        for (body,) in self._sql("SELECT body FROM ai_chats WHERE name = ?", name):
            record: ChatRecord = self._read(lambda stored: format.read_chat(stored | {"name": name}), body, name)
            return record
        return None

    def create(self, archive: Archive) -> bool:
        return self.create_from(*archive)

    def create_from(self, record: ChatRecord, threads: Iterable[ThreadTurns], spent: Sequence[Spend]) -> bool:
        name, thread_count, turn_count = record.name, 0, 0
        with self._transaction():
            if not self._change("INSERT INTO ai_chats VALUES (?, ?) ON CONFLICT DO NOTHING", name, _chat_body(record)):
                return False
            for thread, turns in threads:
                if self._put_thread(name, thread.name, thread.used, codec.dumps(thread.params), "params"):
                    thread_count += 1
                else:  # A scan gives a thread again if it was used meanwhile, and the later copy is the whole one.
                    turn_count -= self._erase_turns("chat = ? AND thread = ?", name, thread.name)
                for turn in turns:
                    self._insert(name, thread.name, turn)
                    turn_count += 1
            self._sql("INSERT INTO ai_totals VALUES (?, ?, ?)", name, thread_count, turn_count)
            self._add_spent(name, spent)
        return True

    def archive(self, name: str, thread: str | None = None, holding: str = "") -> Archive | None:
        threads = [(each, list(turns)) for each, turns in self.scan(name, thread)]
        record = self.chat(name)
        return Archive(record, threads, self.spending(name)) if record else None

    def totals(self, chat: str) -> Totals:
        used = "SELECT max(used) FROM ai_threads WHERE chat = ?"
        rows = self._sql(f"SELECT threads, turns, ({used}) FROM ai_totals WHERE chat = ?", chat, chat)
        return Totals(*rows[0]) if rows else Totals()

    def scan_threads(self, chat: str, *, newest_first: bool = False) -> Iterator[ThreadRecord]:
        return (record for record, _ in self._threads_with("NULL", chat, None, newest_first))

    def scan(
        self, chat: str, thread: str | None = None, *, newest_first: bool = False, holding: str | None = None
    ) -> Iterator[ThreadTurns]:
        as_in_json = codec.dumps(holding or "")[1:-1].casefold()

        def read(bodies: Iterable[str]) -> Iterator[Turn]:
            wanted = (body for body in bodies if not as_in_json or as_in_json in body.casefold())
            return (self._read(format.read_turn, body, chat) for body in wanted)

        # Most threads of a big chat have one turn, so fetching it with the thread saves a query for each.
        one_body = f"(SELECT body {_SHOWN_OF_THREAD} LIMIT 1)"
        for record, body in self._threads_with(one_body, chat, thread, newest_first):
            if record.turns > 1:
                yield record, read(self._bodies(chat, record.name, newest_first=holding is not None))
            else:
                yield record, list(read([body] if body else []))

    def kept_ids(self) -> set[str]:
        query = "SELECT id, chat, body FROM ai_turns WHERE body LIKE ? AND id > ? ORDER BY id"
        # `kept` is the last field of a body, so an empty one is too short to match.
        rows = self._pages(query, ['%"kept":"___%'], [""])
        return {self._read(format.read_turn, body, chat).kept for _, chat, body in rows} - {""}

    def _threads_with(
        self, column: str, chat: str, only: str | None, newest_first: bool
    ) -> Iterator[tuple[ThreadRecord, Any]]:
        """Yield a chat's threads, or `only` one, each with the value of the SQL expression `column` for it."""
        query = f"""SELECT used, name, params, (SELECT count(*) {_SHOWN_OF_THREAD}), {column}
            FROM ai_threads t WHERE chat = ?"""
        rows: Iterable[Any]
        if only is not None:
            rows = self._sql(f"{query} AND name = ?", chat, only)
        elif newest_first:
            rows = self._pages(
                f"{query} AND (used, name) < (?, ?) ORDER BY used DESC, name DESC", [chat], [math.inf, ""]
            )
        else:
            rows = self._pages(f"{query} AND (used, name) > (?, ?) ORDER BY used, name", [chat], [-math.inf, ""])
        for used, name, params, turns, more in rows:
            yield ThreadRecord(name, {} if params == "{}" else self._read(dict, params, chat), turns, used), more

    def _bodies(self, chat: str, thread: str, *, newest_first: bool, with_data: bool = False) -> Iterator[str]:
        """Yield the JSON of each turn of a thread that no reset has hidden."""
        order, start = ("< ? ORDER BY seq DESC", _ABOVE_ANY_SEQ) if newest_first else ("> ? ORDER BY seq", -1)
        query = f"""SELECT seq, body FROM ai_turns WHERE chat = ? AND thread = ? AND reset = 0
            {"AND has_data = 1" if with_data else ""} AND seq {order}"""
        return (body for _, body in self._pages(query, [chat, thread], [start]))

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
        return list(self.scan_threads(chat))

    def thread_params(self, chat: str, thread: str) -> dict[str, Any] | None:
        rows = self._sql("SELECT params FROM ai_threads WHERE chat = ? AND name = ?", chat, thread)
        return self._read(dict, rows[0][0], chat) if rows else None

    def update_thread(self, chat: str, thread: str, change: Change) -> None:
        with self._transaction(chat):
            params = codec.dumps(change(self.thread_params(chat, thread) or {}))
            self._add_to_totals(chat, threads=self._put_thread(chat, thread, time.time(), params, "params"))

    def begin(self, chat: str, thread: str, turn: Turn) -> Turn:
        with self._transaction(chat):
            self._add_to_totals(chat, threads=self._put_thread(chat, thread, turn.created, "{}", "used"), turns=1)
            [(last,)] = self._sql("SELECT max(seq) FROM ai_turns WHERE chat = ? AND thread = ?", chat, thread)
            turn = turn._replace(seq=(last or 0) + 1)
            self._insert(chat, thread, turn)
        return turn

    def save(self, chat: str, turn: Turn) -> bool:
        with self._transaction():
            # The turn is found by its id, so a chat that was renamed meanwhile still gets its answer.
            return bool(self._change("UPDATE ai_turns SET body = ? WHERE id = ?", _turn_body(turn), turn.id))

    def turns(self, chat: str, thread: str, *, with_data: bool = False) -> Iterator[Turn]:
        for body in self._bodies(chat, thread, newest_first=True, with_data=with_data):
            yield self._read(format.read_turn, body, chat)

    def reset(self, chat: str, thread: str | None, kept: dict[str, Any]) -> int:
        with self._transaction(chat):
            [(number,)] = self._sql("SELECT coalesce(max(number), 0) + 1 FROM ai_resets WHERE chat = ?", chat)
            hide = "UPDATE ai_turns SET reset = ? WHERE chat = ? AND reset = 0 AND thread = coalesce(?, thread)"
            count = self._change(hide, number, chat, thread)
            self._add_to_totals(chat, turns=-count)
            if count or kept:
                row = chat, number, thread, time.time(), codec.dumps(kept)
                self._sql("INSERT INTO ai_resets VALUES (?, ?, ?, ?, ?)", *row)
        return count

    def unreset(self, chat: str, thread: str | None) -> dict[str, Any] | None:
        with self._transaction(chat):
            resets = self._sql("SELECT number, thread, kept FROM ai_resets WHERE chat = ? ORDER BY number DESC", chat)
            for number, scope, kept in resets:
                if thread in (None, scope):
                    shown = self._change("UPDATE ai_turns SET reset = 0 WHERE chat = ? AND reset = ?", chat, number)
                    self._add_to_totals(chat, turns=shown)
                    self._sql("DELETE FROM ai_resets WHERE chat = ? AND number = ?", chat, number)
                    return dict(self._read(dict, kept, chat))
        return None

    def erase_turn(self, chat: str, turn_id: str) -> None:
        with self._transaction(chat):
            self._add_to_totals(chat, turns=-self._erase_turns("id = ?", turn_id))

    def erase_threads(self, chat: str, threads: Sequence[str], *, keep_empty: bool) -> None:
        with self._transaction(chat):
            for start in range(0, len(threads), _PAGE_ROWS):
                names = threads[start : start + _PAGE_ROWS]
                among = f"IN ({', '.join('?' * len(names))})"
                self._add_to_totals(chat, turns=-self._erase_turns(f"chat = ? AND thread {among}", chat, *names))
                self._sql(f"DELETE FROM ai_resets WHERE chat = ? AND thread {among}", chat, *names)
                if not keep_empty:
                    erased = self._change(f"DELETE FROM ai_threads WHERE chat = ? AND name {among}", chat, *names)
                    self._add_to_totals(chat, threads=-erased)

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

    def _put_thread(self, chat: str, thread: str, used: float, params: str, column: str) -> bool:
        """Add a thread, or else set its `column`, which is "used" or "params". Tell whether it is new."""
        value = used if column == "used" else params
        if self._change(f"UPDATE ai_threads SET {column} = ? WHERE chat = ? AND name = ?", value, chat, thread):
            return False
        self._sql("INSERT INTO ai_threads VALUES (?, ?, ?, ?)", chat, thread, used, params)
        return True

    def _erase_turns(self, condition: str, *values: Any) -> int:
        """Erase the turns that meet a condition, and return the number that no reset had hidden."""
        shown = self._change(f"DELETE FROM ai_turns WHERE {condition} AND reset = 0", *values)
        self._sql(f"DELETE FROM ai_turns WHERE {condition}", *values)
        return shown

    def _add_to_totals(self, chat: str, *, threads: int = 0, turns: int = 0) -> None:
        add = "UPDATE ai_totals SET threads = threads + ?, turns = turns + ? WHERE chat = ?"
        self._sql(add, int(threads), turns, chat)

    def _insert(self, chat: str, thread: str, turn: Turn) -> None:
        row = turn.id, chat, thread, turn.seq, int(turn.has_data), _turn_body(turn)
        self._sql("INSERT INTO ai_turns VALUES (?, ?, ?, ?, 0, ?, ?)", *row)

    def _add_spent(self, chat: str, spent: Sequence[Spend]) -> None:
        sums = ", ".join(f"{column} = ai_spent.{column} + excluded.{column}" for column in _SPENT_SUMS)
        upsert = f"VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (chat, day, model) DO UPDATE SET {sums}"
        for day, model, calls, usage in spent:
            row = chat, day, model, calls, usage.input, usage.output, usage.cached, usage.cost
            self._sql(f"INSERT INTO ai_spent {upsert}", *row)


def _chat_body(record: ChatRecord) -> str:
    return codec.dumps({key: value for key, value in record._asdict().items() if key != "name"})


def _turn_body(turn: Turn) -> str:
    return codec.dumps(format.write_turn(turn))


_stores: "weakref.WeakSet[SqlStore]" = weakref.WeakSet()
_registering = threading.RLock()
_paused: list[SqlStore] = []


def _before_fork() -> None:
    """Lock and close every store, since a child would share a socket, or believe that it held SQLite's locks."""
    _registering.acquire()
    for store in list(_stores):
        store._connection_lock.acquire()
        _paused.append(store)
        store.close()
        if closing := store._closing:  # The child would wait for a thread that it does not have.
            closing.cancel()
            store._closing = None


def _after_fork() -> None:
    while _paused:
        _paused.pop()._connection_lock.release()
    _registering.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
