"""Chats and their threads are the objects that both the commands and the library work with."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, Unpack

from aitools.config import settings
from aitools.core import codec, params
from aitools.core.chat_state import check_storable
from aitools.core.errors import UsageError, unknown
from aitools.core.params import Layer, Params
from aitools.core.records import DEFAULT_CHAT, MAIN_THREAD, Archive, ChatRecord, ThreadRecord, Turn, check_name
from aitools.core.toolbox import STATE_LOCK_VARIABLE
from aitools.store.choose import as_store, open_store
from aitools.store.protocol import Change, Store

if TYPE_CHECKING:
    from aitools.ask.keywords import ThreadKeywords
    from aitools.core.events import Event, Result
    from aitools.store.document_store import Backend

_held_state_locks: set[tuple[int, int, str]] = set()


class View(MutableMapping[str, Any]):
    """A View is a dictionary in a store. Each access reads it afresh, and each change is saved at once."""

    def __init__(self, read: Callable[[], dict[str, Any]], edit: Callable[[Change], None]) -> None:
        self._read, self._apply = read, edit

    def edit(self, mutate: Callable[[dict[str, Any]], object]) -> None:
        """Let `mutate` change the dictionary in place, atomically."""

        def change(kept: dict[str, Any]) -> dict[str, Any]:
            mutate(kept)
            return kept

        self._apply(change)

    def __getitem__(self, key: str) -> Any:
        return self._read()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.edit(lambda kept: kept.update({key: value}))

    def __delitem__(self, key: str) -> None:
        self.edit(lambda kept: kept.pop(key))

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return repr(self._read())


class ParamsView(View):
    """A ParamsView holds the parameters that are set at one level, and checks each as it is set."""

    def __setitem__(self, key: str, value: Any) -> None:
        name, value = _accept_param(key, value)
        if name == "model":
            from aitools.config.providers import put_model

            self.edit(lambda kept: put_model(kept, value))
        else:
            super().__setitem__(name, value)


def _accept_param(name: str, value: Any) -> tuple[str, Any]:
    """Check a parameter, trust any script that it names, and return the name and the value to store."""
    name, value = params.check(name, value)
    if name in ("model", "fallback"):
        from aitools.config.providers import canonical_model

        value = canonical_model(value) if name == "model" else list(map(canonical_model, value))
    settings.trust_script(name, value)
    return name, value


def _models(own: dict[str, Any]) -> set[str]:
    """Return the model and the fallbacks that these parameters name."""
    fallback = own.get("fallback")
    named = [own.get("model"), *(fallback if isinstance(fallback, list) else [])]
    return {model for model in named if isinstance(model, str)}


def global_params() -> ParamsView:
    """Return the global parameters. Naming a model there pins its provider."""

    def edit(change: Change) -> None:
        with settings.edit() as kept:
            before = _models(kept["params"])
            change(kept["params"])
            for model in _models(kept["params"]) - before:
                from aitools.config.providers import pin

                pin(kept, model.partition(":")[0])

    return ParamsView(lambda: settings.read()["params"], edit)


class Chat:
    """A Chat is a named chat in a store. Nothing is cached, so what other processes change is seen at once."""

    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = check_name("chat", name)

    @classmethod
    def open(cls, name: str = DEFAULT_CHAT, *, store: "Store | Backend | None" = None) -> Self:
        """Return the chat of this name, and create it if need be. The default store is that of the commands."""
        chat = cls(open_store() if store is None else as_store(store), name)
        chat.ensure()
        return chat

    @classmethod
    def load(cls, name: str, *, store: "Store | Backend | None" = None) -> Self:
        """Return the chat of this name, or raise a UsageError if it does not exist."""
        chat = cls(open_store() if store is None else as_store(store), name)
        if name != DEFAULT_CHAT and not chat.exists:
            raise unknown("chat", name, {DEFAULT_CHAT, *chat.store.names()}, "'ai-chat list' shows them")
        return chat

    @property
    def exists(self) -> bool:
        return self.store.chat(self.name) is not None

    @property
    def record(self) -> ChatRecord:
        """Return the stored settings and state, which are empty if the chat does not exist yet."""
        return self.store.chat(self.name) or ChatRecord(self.name, time.time(), {}, [], {})

    def create(self, params: Layer | None = None, state: Mapping[str, Any] | None = None) -> bool:
        """Create the chat with its first settings. Return False if it exists already."""
        accepted = dict(_accept_param(name, value) for name, value in (params or {}).items())
        first_state = check_storable(dict(state or {}), "the state")
        return self.store.create(Archive(ChatRecord(self.name, time.time(), accepted, [], first_state)))

    def ensure(self) -> None:
        """Create the chat unless it exists."""
        if not self.exists:
            self.create()

    def update(self, change: Callable[[ChatRecord], ChatRecord]) -> None:
        """Change the chat's record atomically. The default chat is created on its first change."""
        if self.name == DEFAULT_CHAT:
            self.ensure()
        self.store.update(self.name, change)

    @property
    def params(self) -> ParamsView:
        """Return the parameters that are set on this chat. `Thread.resolve` gives those in force."""

        def edit(change: Change) -> None:
            self.update(lambda record: record._replace(params=change(record.params)))

        return ParamsView(lambda: self.record.params, edit)

    @property
    def state(self) -> View:
        """Return the state. Setting a key saves it; to change something inside a value, use `edit_state`."""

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
        """Give the list of tools, and save only what the block changed, so that others' changes are kept."""
        before = self.tools
        after = codec.loads(codec.dumpb(before))
        yield after

        def merged(record: ChatRecord) -> ChatRecord:
            kept = [tool for tool in after if tool in record.tools or tool not in before]
            return record._replace(tools=kept + [tool for tool in record.tools if tool not in [*before, *after]])

        self.update(merged)

    def thread(self, name: str = MAIN_THREAD) -> "Thread":
        """Return the thread of this name. It is created with its first turn or parameter."""
        return Thread(self, name)

    def threads(self) -> list[ThreadRecord]:
        return self.store.threads(self.name)

    def send(self, prompt: str = "", **keywords: "Unpack[ThreadKeywords]") -> "Result":
        """Call `Thread.send` on the main thread."""
        return self.thread().send(prompt, **keywords)

    def stream(self, prompt: str = "", **keywords: "Unpack[ThreadKeywords]") -> "Generator[Event, None, None]":
        """Call `Thread.stream` on the main thread."""
        return self.thread().stream(prompt, **keywords)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the state's lock. Raise a UsageError if the caller holds it already, since waiting would never end."""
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
    """A Thread is one history within a chat."""

    def __init__(self, chat: Chat, name: str) -> None:
        self.chat = chat
        self.name = check_name("thread", name)

    @property
    def exists(self) -> bool:
        return self.chat.store.thread_params(self.chat.name, self.name) is not None

    @property
    def params(self) -> ParamsView:
        """Return the parameters that this thread overrides."""

        def edit(change: Change) -> None:
            self.chat.ensure()
            self.chat.store.update_thread(self.chat.name, self.name, change)

        return ParamsView(self._own_params, edit)

    def layers(self, flags: Layer | None = None) -> dict[str, Layer]:
        """Return each source of parameters by name, weakest first."""
        built_in = {"pipe_starts_thread": self.chat.name == DEFAULT_CHAT}
        stored: dict[str, Layer] = {"chat": self.chat.record.params, "thread": self._own_params()}
        return {"built-in": built_in, **settings.layers(stored, flags or {})}

    def resolve(self, flags: Layer | None = None) -> Params:
        """Return the parameters in force, with `flags` on top."""
        layers = self.layers(flags)
        overridden = layers["environment"].keys() | layers["flag"].keys()
        for name, value in {**layers["chat"], **layers["thread"]}.items():
            path = params.script_path(name, value)
            if path and name not in overridden and not settings.is_trusted_script(path):
                raise UsageError(
                    f"chat {self.chat.name!r} would run {path}, which was not chosen on this host.\n"
                    f"If you trust it, set it again here with 'ai-param set {name}'."
                )
        return settings.in_force(layers, self.chat.name, self.name)

    def turns(self) -> Iterator[Turn]:
        """Yield the history, newest first."""
        return self.chat.store.turns(self.chat.name, self.name)

    def send(self, prompt: str = "", **keywords: "Unpack[ThreadKeywords]") -> "Result":
        """Ask, with the history as context, and save the turn. Anything short of a whole answer raises."""
        from aitools.ask.agent import collect

        return collect(self.stream(prompt, **keywords))

    def stream(self, prompt: str = "", **keywords: "Unpack[ThreadKeywords]") -> "Generator[Event, None, None]":
        """Ask as `send` does, and yield events as they happen. The last is the `Result`."""
        from aitools.ask.keywords import ON_THREAD, options_from_keywords
        from aitools.chats.sending import send
        from aitools.core.shutdown import closed_at_exit

        return closed_at_exit(send(self, options_from_keywords(prompt, keywords, ON_THREAD, self.resolve)))

    def _own_params(self) -> dict[str, Any]:
        return self.chat.store.thread_params(self.chat.name, self.name) or {}
