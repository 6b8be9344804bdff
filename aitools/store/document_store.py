"""These stores keep one document for each chat, in a folder of JSON files or in an object of the user's."""

import os
import re
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

from aitools.config import files
from aitools.config.files import named_lock
from aitools.core import codec
from aitools.core.errors import StoreError, UsageError
from aitools.core.records import FORMAT_VERSION, Archive, ChatRecord, Spend, ThreadRecord, Turn, check_format
from aitools.store import format
from aitools.store.ledger import DocumentLedger, as_spending
from aitools.store.protocol import Change, Store, vanished

Document = dict[str, Any]
"""A Document is a chat in the export format, plus `resets`. A hidden turn has its reset's number as `reset`."""

# No chat can have these ids, since `_document_id` escapes an @.
_LEDGER_ID = "@usage"
_INDEX = "@index"
_REMOVED = {"version": FORMAT_VERSION, "removed": True}


def _document_id(name: str) -> str:
    """Return a chat's name in a form that is safe as a file name, also where the file system ignores case."""
    return re.sub(r"[^a-z0-9_-]", lambda match: "".join(f"%{byte:02x}" for byte in match[0].encode()), name)


class DocumentStore(Store, ABC):
    """A DocumentStore loads and saves each chat whole. Lock files in `_locks` make that safe on one host."""

    _locks: Path

    @abstractmethod
    def _load(self, name: str) -> Document | None:
        """Return a document as `_parse` gives it. Earlier calls may share it, so it must not be changed."""

    @abstractmethod
    def _put(self, name: str, document: Document | None) -> None:
        """Save a document, or with None remove it. The caller holds its lock."""

    @abstractmethod
    def _where(self, name: str) -> str:
        """Say where a chat is kept, for a message."""

    @abstractmethod
    def _load_ledger(self) -> Document | None: ...

    @abstractmethod
    def _put_ledger(self, document: Document) -> None: ...

    @cached_property
    def ledger(self) -> DocumentLedger:
        lock = partial(named_lock, self._locks, "ledger", "")
        return DocumentLedger(self._load_ledger, self._put_ledger, lock, f"{_LEDGER_ID} in {self.location}")

    def _parse(self, name: str, content: bytes) -> Document:
        """Parse a document and check all of it, so that a damaged one is never written over."""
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
        """Lock a chat, yield a copy of its document to be changed, and then save the copy."""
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
        for name in self.names():  # The chat may have been renamed meanwhile.
            with suppress(UsageError):
                if self._save_in(name, turn):
                    return True
        return False

    def _save_in(self, chat: str, turn: Turn) -> bool:
        """Replace the turn of the same id in this chat, and tell whether there was one."""
        with self._lock(chat):
            if not (document := self._load(chat)):
                return False
            document = _editable(document)
            for stored in _all_turns(document):
                if stored["id"] == turn.id:
                    stored.update(_copy(format.write_turn(turn)))
                    self._put(chat, document)
                    return True
        return False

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

    def spend(self, chat: str, spent: Sequence[Spend]) -> None:
        with self._edit(chat) as document:
            held = map(format.read_spend, document["spent"])
            document["spent"] = list(map(format.write_spend, as_spending([*held, *spent])))

    def spending(self, chat: str) -> list[Spend]:
        document = self._load(chat)
        return list(map(format.read_spend, document["spent"])) if document else []


def _copy(value: Any) -> Any:
    """Copy a value into or out of a cached document, so that the caller's later changes cannot reach the cache."""
    return codec.loads(codec.dumpb(value))


def _record(document: Document) -> ChatRecord:
    return format.read_chat(_copy({field: document[field] for field in ChatRecord._fields}))


def _editable(document: Document) -> Document:
    """Copy a document as deep as edits go, so that readers see no edit before it is saved, and none that fails."""
    threads = {name: each | {"turns": list(map(dict, each["turns"]))} for name, each in document["threads"].items()}
    return document | {"threads": threads, "resets": list(document["resets"])}


def _thread(document: Document, name: str) -> Any:
    """Return a thread of a document, adding it if need be."""
    return document["threads"].setdefault(name, {"params": {}, "used": time.time(), "turns": []})


def _shown(thread: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a thread's turns that no reset has hidden."""
    return [turn for turn in thread["turns"] if "reset" not in turn]


def _all_turns(document: Document) -> Iterator[dict[str, Any]]:
    return (turn for thread in document["threads"].values() for turn in thread["turns"])


def _erase(document: Document, unwanted: Callable[[dict[str, Any]], bool]) -> None:
    for thread in document["threads"].values():
        thread["turns"] = [turn for turn in thread["turns"] if not unwanted(turn)]


class _OpenFile:
    """An _OpenFile caches a chat's file. While it is open its inode cannot be reused, so a replacement is noticed."""

    document: Document

    def __init__(self, path: Path) -> None:
        self.path, self.file = path, path.open("rb")
        weakref.finalize(self, self.file.close)
        self._stamp = _stamp(os.fstat(self.file.fileno()))

    def is_current(self, path: Path) -> bool:
        return path == self.path and _stamp(path.stat()) == self._stamp


class JsonStore(DocumentStore):
    """A JsonStore keeps chats as JSON files in `folder`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).expanduser().absolute()
        self.location = str(self._folder.resolve())
        self._locks = self._folder / ".locks"
        self._ledger_path = self._folder / f"{_LEDGER_ID}.json"
        self._last: _OpenFile | None = None

    def close(self) -> None:
        self._last = None

    def names(self) -> list[str]:
        named = ((unquote(path.stem), path) for path in self._folder.glob("*.json"))
        return sorted(name for name, path in named if path == self._path(name))

    def _path(self, name: str) -> Path:
        return self._folder / f"{_document_id(name)}.json"

    def _where(self, name: str) -> str:
        return f"chat {name!r} in {self._path(name)}"

    def _load_ledger(self) -> Document | None:
        return files.read_object(self._ledger_path)

    def _put_ledger(self, document: Document) -> None:
        files.write_whole(self._ledger_path, codec.dumpb(document, indent=True), locked=True)

    def _load(self, name: str) -> Document | None:
        path, last = self._path(name), self._last
        try:
            if not (last and last.is_current(path)):
                last = _OpenFile(path)
                last.document = self._parse(name, last.file.read())
                self._last = last
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from error
        return last.document

    def _put(self, name: str, document: Document | None) -> None:
        path, self._last = self._path(name), None
        if document is None:
            files.remove(path)
            return
        files.write_whole(path, codec.dumpb(document, indent=True), locked=True)
        with files.writing(path):
            written = _OpenFile(path)
        written.document = document
        self._last = written


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    """Return what changes when a file is replaced (its inode) or edited in an editor (its size and time)."""
    return status.st_ino, status.st_size, status.st_mtime_ns


class Backend(Protocol):
    """A Backend is a user's object that keeps JSON documents by id."""

    def get(self, id: str, /) -> dict[str, Any] | None:
        """Return what was last saved under `id`, or None."""

    def save(self, id: str, data: dict[str, Any], /) -> object:
        """Keep `data` under `id`, replacing what was there."""


class GetSaveStore(DocumentStore):
    """A GetSaveStore keeps chats in a `Backend`.

    A backend can neither list nor delete, so an index is kept in it, and a removed chat is replaced by a marker.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.location = type(backend).__qualname__
        self._locks = files.state_dir() / "locks"
        self._last: tuple[str, bytes, Document] | None = None

    def names(self) -> list[str]:
        index = self._call(self._backend.get, _INDEX) or {"version": FORMAT_VERSION, "chats": []}
        check_format(index.get("version"), self._where(_INDEX))
        return sorted(index["chats"])

    def _where(self, name: str) -> str:
        return f"{name!r} in the store {type(self._backend).__name__}"

    def close(self) -> None:
        self._last = None

    def _load(self, name: str) -> Document | None:
        stored = self._call(self._backend.get, _document_id(name))
        if stored is None or stored == _REMOVED:
            return None
        content, last = codec.dumpb(stored), self._last
        if not last or last[:2] != (name, content):
            self._last = last = name, content, self._parse(name, content)
        return last[2]

    def _put(self, name: str, document: Document | None) -> None:
        content = codec.dumpb(document or _REMOVED)
        self._call(self._backend.save, _document_id(name), codec.loads(content))  # The backend may keep this copy.
        self._last = (name, content, document) if document else None
        with named_lock(self._locks, "index", ""):
            names = set(self.names())
            if (name in names) != bool(document):
                self._call(self._backend.save, _INDEX, {"version": FORMAT_VERSION, "chats": sorted(names ^ {name})})

    def _load_ledger(self) -> Document | None:
        document: Document | None = self._call(self._backend.get, _LEDGER_ID)
        return document

    def _put_ledger(self, document: Document) -> None:
        self._call(self._backend.save, _LEDGER_ID, document)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call a method of the backend, and report any failure as a StoreError."""
        try:
            return method(*arguments)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise StoreError(f"the store {type(self._backend).__name__} failed on {arguments[0]!r}: {cause}") from error
