"""Which chat and thread a command uses."""

import os
import time
from collections.abc import Mapping
from contextvars import ContextVar

from aitools.chat.chat import Chat, Thread
from aitools.chat.position import Position
from aitools.core.errors import UsageError, unknown
from aitools.core.events import Notice, Notify
from aitools.core.records import DEFAULT_CHAT, MAIN_THREAD
from aitools.store.choose import open_store

held: ContextVar[Mapping[str, str | None]] = ContextVar("held")
"""While `talk` runs, its own values for AITOOLS_CHAT and AITOOLS_THREAD."""


def select(chat: str | None, thread: str | None) -> Thread:
    """The thread that flags, variables or the position name. A name that is unknown is an error."""
    choice = Choice(chat, thread)
    choice.require()
    return choice.thread


class Choice:
    """A chat and a thread, which may not exist yet, and how they were arrived at."""

    def __init__(self, chat: str | None, thread: str | None, *, settle: bool = True) -> None:
        chat, thread = _named(chat, "AITOOLS_CHAT"), _named(thread, "AITOOLS_THREAD")
        self.position = Position(settle=settle)
        self.chat_is_named, self.named_thread = chat is not None, thread
        self.chat = Chat(open_store(), self.position.chat if chat is None else chat)
        self.thread = self.chat.thread(self.position.thread(self.chat.name) if thread is None else thread)

    def describe(self) -> str:
        """In words: the chat, or the thread if one was named."""
        return (f"thread {self.named_thread!r} of " if self.named_thread else "") + f"chat {self.chat.name!r}"

    def require(self, *, thread: bool = True) -> None:
        if self.chat_is_named:
            Chat.load(self.chat.name, store=self.chat.store)
        elif not self.chat.exists and self.chat.name != DEFAULT_CHAT:
            raise UsageError(f"the active chat {self.chat.name!r} is gone; choose another with 'ai-chat use NAME'")
        if thread and self._thread_is_missing():
            names = [record.name for record in self.chat.threads()]
            raise unknown("thread", self.thread.name, names, "'ai-chat threads' lists them")

    def announce(self, notify: Notify) -> None:
        """For a send that will be saved, which creates what a flag or variable names."""
        if self.chat_is_named and self.chat.name != DEFAULT_CHAT and not self.chat.exists:
            notify(Notice("note", f"new chat {self.chat.name!r}"))
            return
        self.require(thread=False)
        if self._thread_is_missing():
            notify(Notice("note", f"new thread {self.thread.name!r} in chat {self.chat.name!r}"))

    def _thread_is_missing(self) -> bool:
        standing = (MAIN_THREAD, self.position.thread(self.chat.name))
        return self.thread.name not in standing and not self.thread.exists


def fresh_name(prefix: str = "") -> str:
    return f"{prefix}{time.strftime('%m%d')}-{os.urandom(4).hex()}"


def _named(flag: str | None, variable: str) -> str | None:
    return held.get(os.environ).get(variable) or None if flag is None else flag
