"""The store for anything that keeps one document for each chat. A lock file makes it safe on one host."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.records import Archive, ChatRecord, Spend, ThreadRecord, Turn
from aitools.store import format
from aitools.store.document_ledger import LEDGER_ID, DocumentLedger
from aitools.store.ledger import as_spending
from aitools.store.locks import named_lock
from aitools.store.protocol import Change, vanished

Document = dict[str, Any]
"""A chat in the export format, plus `resets`. A turn that one of those hid has its number as `reset`."""


def document_id(name: str) -> str:
    """A name that is safe as a file name, also where the file system ignores case."""
    return re.sub(r"[^a-z0-9_-]", lambda match: "".join(f"%{byte:02x}" for byte in match[0].encode()), name)


class DocumentStore(ABC):
    location: str
    _locks: Path

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def _load(self, name: str) -> Document | None:
        """A document as `_parse` gives it. It may be shared with earlier calls, so it is never changed."""

    @abstractmethod
    def _put(self, name: str, document: Document | None) -> None:
        """Save a document, or remove it. The caller holds its lock."""

    @abstractmethod
    def _where(self, name: str) -> str: ...

    @abstractmethod
    def _load_ledger(self) -> Document | None: ...

    @abstractmethod
    def _put_ledger(self, document: Document) -> None: ...

    @cached_property
    def ledger(self) -> DocumentLedger:
        lock = partial(named_lock, self._locks, "ledger", "")
        return DocumentLedger(self._load_ledger, self._put_ledger, lock, f"{LEDGER_ID} in {self.location}")

    def _parse(self, name: str, content: bytes) -> Document:
        """A document, checked through and through, so that a damaged one is never written over."""
        try:
            document = codec.loads(content)
        except ValueError as error:
            raise format.damaged(self._where(name), error, name) from error
        format.read_archive(document, self._where(name), name)
        return {"resets": [], **document, "name": name}

    def _lock(self, name: str) -> AbstractContextManager[None]:
        return named_lock(self._locks, "chat", name)

    @contextmanager
    def _edit(self, name: str) -> Iterator[Document]:
        with self._lock(name):
            document = self._load(name)
            if document is None:
                raise vanished(name)
            yield (document := _editable(document))
            self._put(name, document)

    def _threads(self, chat: str) -> Mapping[str, Any]:
        document = self._load(chat)
        return document["threads"] if document else {}

    def chat(self, name: str) -> ChatRecord | None:
        document = self._load(name)
        return _record(document) if document else None

    def create(self, archive: Archive) -> bool:
        name = archive.chat.name
        with self._lock(name):
            is_free = self._load(name) is None
            if is_free:
                self._put(name, _copy(format.write_archive(archive)) | {"resets": []})
        return is_free

    def archive(self, name: str, thread: str | None = None, holding: str = "") -> Archive | None:
        if not (document := self._load(name)):
            return None
        threads = sorted(document["threads"].items(), key=lambda pair: pair[1]["used"])
        shown = {key: each | {"turns": _shown(each)} for key, each in threads if thread in (None, key)}
        return format.read_archive(_copy(document | {"threads": shown}), self._where(name))

    def kept_ids(self) -> set[str]:
        documents = filter(None, map(self._load, self.names()))
        return {turn["kept"] for document in documents for turn in _all_turns(document) if turn.get("kept")}

    def update(self, name: str, change: Callable[[ChatRecord], ChatRecord]) -> None:
        with self._edit(name) as document:
            document.update(_copy(change(_record(document))._asdict()))

    def rename(self, old: str, new: str) -> bool:
        if old == new:
            return False
        with self._lock(min(old, new)), self._lock(max(old, new)):
            document = self._load(old)
            if document is None:
                raise vanished(old)
            if self._load(new):
                return False
            self._put(new, document | {"name": new})
            self._put(old, None)
        return True

    def remove(self, name: str) -> None:
        with self._lock(name):
            self._put(name, None)

    def lock_state(self, name: str) -> AbstractContextManager[None]:
        return named_lock(self._locks, "state", name)

    def threads(self, chat: str) -> list[ThreadRecord]:
        found = [
            ThreadRecord(name, _copy(thread["params"]), len(_shown(thread)), thread["used"])
            for name, thread in self._threads(chat).items()
        ]
        return sorted(found, key=lambda thread: thread.used)

    def thread_params(self, chat: str, thread: str) -> dict[str, Any] | None:
        found = self._threads(chat).get(thread)
        return dict(_copy(found["params"])) if found else None

    def update_thread(self, chat: str, thread: str, change: Change) -> None:
        with self._edit(chat) as document:
            stored = _thread(document, thread)
            stored["params"] = _copy(change(_copy(stored["params"])))

    def begin(self, chat: str, thread: str, turn: Turn) -> Turn:
        with self._edit(chat) as document:
            stored = _thread(document, thread)
            turn = turn._replace(seq=stored["turns"][-1]["seq"] + 1 if stored["turns"] else 1)
            stored["turns"].append(_copy(format.write_turn(turn)))
            stored["used"] = turn.created
        return turn

    def save(self, chat: str, turn: Turn) -> bool:
        if self._save_in(chat, turn):
            return True
        for name in self.names():  # the chat may have been renamed meanwhile
            with suppress(UsageError):
                if self._save_in(name, turn):
                    return True
        return False

    def _save_in(self, chat: str, turn: Turn) -> bool:
        with self._lock(chat):
            document = self._load(chat)
            document = document and _editable(document)
            stored = document and next((each for each in _all_turns(document) if each["id"] == turn.id), None)
            if document and stored:
                stored.update(_copy(format.write_turn(turn)))
                self._put(chat, document)
        return bool(stored)

    def turns(self, chat: str, thread: str, *, with_data: bool = False) -> Iterator[Turn]:
        for turn in reversed(_shown(self._threads(chat).get(thread, {"turns": []}))):
            if turn["has_data"] or not with_data:
                yield format.read_turn(turn)

    def reset(self, chat: str, thread: str | None, kept: dict[str, Any]) -> int:
        with self._edit(chat) as document:
            number = max((reset["number"] for reset in document["resets"]), default=0) + 1
            threads = [stored for name, stored in document["threads"].items() if thread in (None, name)]
            turns = [turn for stored in threads for turn in _shown(stored)]
            for turn in turns:
                turn["reset"] = number
            if turns or kept:
                document["resets"].append(
                    {"number": number, "thread": thread, "created": time.time(), "kept": _copy(kept)}
                )
        return len(turns)

    def unreset(self, chat: str, thread: str | None) -> dict[str, Any] | None:
        with self._edit(chat) as document:
            for reset in reversed(document["resets"]):
                if thread in (None, reset["thread"]):
                    document["resets"].remove(reset)
                    for turn in _all_turns(document):
                        if turn.get("reset") == reset["number"]:
                            del turn["reset"]
                    return dict(_copy(reset["kept"]))
        return None

    def erase_turn(self, chat: str, turn_id: str) -> None:
        with self._edit(chat) as document:
            _erase(document, lambda turn: turn["id"] == turn_id)

    def erase_threads(self, chat: str, threads: Sequence[str], *, keep_empty: bool) -> None:
        with self._edit(chat) as document:
            named = set(threads)
            for name in document["threads"].keys() & named:
                document["threads"][name]["turns"] = []
                if not keep_empty:
                    del document["threads"][name]
            document["resets"] = [reset for reset in document["resets"] if reset["thread"] not in named]

    def erase_resets(self, chat: str, before: float) -> None:
        with self._edit(chat) as document:
            old = {reset["number"] for reset in document["resets"] if reset["created"] < before}
            _erase(document, lambda turn: turn.get("reset") in old)
            document["resets"] = [reset for reset in document["resets"] if reset["number"] not in old]

    def scrub(self) -> bool:
        return True

    def spend(self, chat: str, spent: Sequence[Spend]) -> None:
        with self._edit(chat) as document:
            held = map(format.read_spend, document["spent"])
            document["spent"] = list(map(format.write_spend, as_spending([*held, *spent])))

    def spending(self, chat: str) -> list[Spend]:
        document = self._load(chat)
        return list(map(format.read_spend, document["spent"])) if document else []


def _copy(value: Any) -> Any:
    """What goes into a kept document or comes out of one, so that the caller's later changes cannot reach it."""
    return codec.loads(codec.dumpb(value))


def _record(document: Document) -> ChatRecord:
    return format.read_chat(_copy({field: document[field] for field in ChatRecord._fields}))


def _editable(document: Document) -> Document:
    """A copy as deep as edits go, so that readers see no edit before it is saved, and none that fails."""
    threads = {name: each | {"turns": list(map(dict, each["turns"]))} for name, each in document["threads"].items()}
    return document | {"threads": threads, "resets": list(document["resets"])}


def _thread(document: Document, name: str) -> Any:
    return document["threads"].setdefault(name, {"params": {}, "used": time.time(), "turns": []})


def _shown(thread: dict[str, Any]) -> list[dict[str, Any]]:
    return [turn for turn in thread["turns"] if "reset" not in turn]


def _all_turns(document: Document) -> Iterator[dict[str, Any]]:
    return (turn for thread in document["threads"].values() for turn in thread["turns"])


def _erase(document: Document, unwanted: Callable[[dict[str, Any]], bool]) -> None:
    for thread in document["threads"].values():
        thread["turns"] = [turn for turn in thread["turns"] if not unwanted(turn)]
