"""Chats and threads: the objects that both the commands and the library work with."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, Unpack

from aitools.chat.views import ParamsView, View, accept_param
from aitools.config import settings
from aitools.core import codec, params
from aitools.core.errors import UsageError, unknown
from aitools.core.params import Params
from aitools.core.records import DEFAULT_CHAT, MAIN_THREAD, Archive, ChatRecord, ThreadRecord, Turn, check_name
from aitools.core.state import check_storable
from aitools.core.toolbox import STATE_LOCK_VARIABLE
from aitools.store.choose import as_store, open_store
from aitools.store.protocol import Change, Store

if TYPE_CHECKING:
    from aitools.chat.keywords import ThreadKeywords
    from aitools.core.events import Event, Result
    from aitools.store.adapter import Backend

_held_state_locks: set[tuple[int, int, str]] = set()


class Chat:
    """A chat in a store. Nothing is cached, so what other processes change is seen at once."""

    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = check_name("chat", name)

    @classmethod
    def open(cls, name: str = DEFAULT_CHAT, *, store: "Store | Backend | None" = None) -> Self:
        """The chat of this name, which is created if need be. The default store is the one that the commands use."""
        chat = cls(open_store() if store is None else as_store(store), name)
        chat.ensure()
        return chat

    @classmethod
    def load(cls, name: str, *, store: "Store | Backend | None" = None) -> Self:
        """As `open`, but a chat that does not exist is a UsageError."""
        chat = cls(open_store() if store is None else as_store(store), name)
        if name != DEFAULT_CHAT and not chat.exists:
            raise unknown("chat", name, {DEFAULT_CHAT, *chat.store.names()}, "'ai-chat list' shows them")
        return chat

    @property
    def exists(self) -> bool:
        return self.store.chat(self.name) is not None

    @property
    def record(self) -> ChatRecord:
        return self.store.chat(self.name) or ChatRecord(self.name, time.time(), {}, [], {})

    def create(self, params: Params | None = None, state: Mapping[str, Any] | None = None) -> bool:
        """Create the chat with its first settings. False if it exists."""
        accepted = dict(accept_param(name, value) for name, value in (params or {}).items())
        first_state = check_storable(dict(state or {}), "the state")
        return self.store.create(Archive(ChatRecord(self.name, time.time(), accepted, [], first_state)))

    def ensure(self) -> None:
        if not self.exists:
            self.create()

    def update(self, change: Callable[[ChatRecord], ChatRecord]) -> None:
        if self.name == DEFAULT_CHAT:
            self.ensure()
        self.store.update(self.name, change)

    @property
    def params(self) -> ParamsView:
        """The parameters set on this chat. `Thread.resolve` gives those in force."""

        def edit(change: Change) -> None:
            self.update(lambda record: record._replace(params=change(record.params)))

        return ParamsView(lambda: self.record.params, edit)

    @property
    def state(self) -> View:
        """The state. Setting a key saves it; for anything more, use `edit_state`."""

        def edit(change: Change) -> None:
            with self.edit_state() as state:
                change(state)

        return View(lambda: self.record.state, edit)

    @contextmanager
    def edit_state(self) -> Iterator[dict[str, Any]]:
        """Hold the state's lock and give the state, which is saved unless the block raises."""
        with self._locked():
            state = self.record.state
            yield state
            check_storable(state, "the state")
            self.update(lambda record: record._replace(state=state))

    @property
    def tools(self) -> list[dict[str, Any]]:
        return self.record.tools

    @contextmanager
    def edit_tools(self) -> Iterator[list[dict[str, Any]]]:
        """As `edit_state`, for the tools. Only what the block changed is written, so others' changes are kept."""
        before = self.tools
        after = codec.loads(codec.dumpb(before))
        yield after

        def merged(record: ChatRecord) -> ChatRecord:
            kept = [tool for tool in after if tool in record.tools or tool not in before]
            return record._replace(tools=kept + [tool for tool in record.tools if tool not in [*before, *after]])

        self.update(merged)

    def thread(self, name: str = MAIN_THREAD) -> "Thread":
        """The thread of this name. It comes into being with its first turn or parameter."""
        return Thread(self, name)

    def threads(self) -> list[ThreadRecord]:
        return self.store.threads(self.name)

    def send(self, prompt: str = "", **keywords: "Unpack[ThreadKeywords]") -> "Result":
        """`Thread.send` on the main thread."""
        return self.thread().send(prompt, **keywords)

    def stream(self, prompt: str = "", **keywords: "Unpack[ThreadKeywords]") -> "Generator[Event, None, None]":
        """`Thread.stream` on the main thread."""
        return self.thread().stream(prompt, **keywords)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        holder = threading.get_ident(), id(self.store), self.name
        if holder in _held_state_locks or os.environ.get(STATE_LOCK_VARIABLE) == self.name:
            raise UsageError(f"the state of chat {self.name!r} is held by the caller; change its `state` argument")
        with self.store.lock_state(self.name):
            _held_state_locks.add(holder)
            try:
                yield
            finally:
                _held_state_locks.remove(holder)


class Thread:
    """One history within a chat."""

    def __init__(self, chat: Chat, name: str) -> None:
        self.chat = chat
        self.name = check_name("thread", name)

    @property
    def exists(self) -> bool:
        return self.chat.store.thread_params(self.chat.name, self.name) is not None

    @property
    def params(self) -> ParamsView:
        """The parameters that this thread overrides."""

        def edit(change: Change) -> None:
            self.chat.ensure()
            self.chat.store.update_thread(self.chat.name, self.name, change)

        return ParamsView(self._own_params, edit)

    def layers(self, flags: Params | None = None) -> dict[str, Params]:
        """Each source of parameters by name, weakest first."""
        built_in = {"pipe_starts_thread": self.chat.name == DEFAULT_CHAT}
        stored: dict[str, Params] = {"chat": self.chat.record.params, "thread": self._own_params()}
        return {"built-in": built_in, **settings.layers(stored, flags or {})}

    def resolve(self, flags: Params | None = None) -> dict[str, Any]:
        """The parameters in force, with `flags` on top."""
        layers = self.layers(flags)
        overridden = layers["environment"].keys() | layers["flag"].keys()
        for name, value in {**layers["chat"], **layers["thread"]}.items():
            path = params.script_path(name, value)
            if path and name not in overridden and not settings.is_trusted_script(path):
                raise UsageError(
                    f"chat {self.chat.name!r} would run {path}, which was not chosen on this host.\n"
                    f"If you trust it, set it again here with 'ai-param set {name}'."
                )
        return settings.ResolvedParams(layers, self.chat.name, self.name)

    def turns(self) -> Iterator[Turn]:
        """The history, newest first."""
        return self.chat.store.turns(self.chat.name, self.name)

    def send(self, prompt: str = "", **keywords: "Unpack[ThreadKeywords]") -> "Result":
        """Ask, with the history as context, and save the turn. Anything short of a whole answer raises."""
        from aitools.chat.agent import collect

        return collect(self.stream(prompt, **keywords))

    def stream(self, prompt: str = "", **keywords: "Unpack[ThreadKeywords]") -> "Generator[Event, None, None]":
        """As `send`, as a stream of events that ends with the `Result`."""
        from aitools.chat.keywords import ThreadKeywords, send_options
        from aitools.chat.send import send
        from aitools.core.shutdown import closed_at_exit

        return closed_at_exit(send(self, send_options(prompt, keywords, ThreadKeywords, self.resolve)))

    def _own_params(self) -> dict[str, Any]:
        return self.chat.store.thread_params(self.chat.name, self.name) or {}
