"""Which chat and thread a command uses."""

import os
import re
import time
from collections.abc import Mapping
from contextvars import ContextVar
from itertools import islice

from aitools.chat.chat import Chat, Thread
from aitools.chat.position import Position
from aitools.core.errors import UsageError, unknown
from aitools.core.events import Notice, Notify
from aitools.core.records import DEFAULT_CHAT, MAIN_THREAD
from aitools.store.choose import open_store
from aitools.store.scan import scanner

_SUGGESTED = 1000  # threads whose names are offered

held: ContextVar[Mapping[str, str | None]] = ContextVar("held")
"""While `talk` runs, its own values for AITOOLS_CHAT and AITOOLS_THREAD."""


def select(chat: str | None, thread: str | None) -> Thread:
    """`Selection.thread`, where a name that is unknown is an error."""
    selection = Selection(chat, thread)
    selection.require()
    return selection.thread


class Selection:
    """A chat and a thread, which may not exist yet, and how they were arrived at."""

    def __init__(self, chat: str | None, thread: str | None, *, settle: bool = True) -> None:
        chat, thread = _named(chat, "AITOOLS_CHAT"), _named(thread, "AITOOLS_THREAD")
        self.position = Position(settle=settle)
        self.chat_is_named, self.named_thread = chat is not None, thread
        if chat is None and len(self.position.chats) > 1:
            raise UsageError(
                f"commands that ran side by side chose different chats ({', '.join(self.position.chats)}).\n"
                "Name one with -c, or make one active with 'ai-chat use'."
            )
        self.chat = Chat(open_store(), self.position.chats[0] if chat is None else chat)
        self._standing = self.position.threads(self.chat.name).values
        self.is_ambiguous = thread is None and len(self._standing) > 1
        name = fresh_name() if self.is_ambiguous else self._standing[0] if thread is None else thread
        self.thread = self.chat.thread(name)
        """For its parameters. If it is not clear which thread is meant, this is an unused one."""

    def current_thread(self) -> Thread:
        """The thread whose history is meant. If that is not clear, it is an error."""
        names = [self.named_thread] if self.named_thread else self.position.threads(self.chat.name).values
        if len(names) > 1:
            used = [name for name in names if self.chat.thread(name).exists]
            raise UsageError(
                f"sends from here ran side by side, so it is not clear which this one follows ({', '.join(used)}).\n"
                "Name the thread with -t, or start another with --new."
            )
        return self.chat.thread(names[0])

    def describe(self) -> str:
        """In words: the chat, or the thread if one was named."""
        return (f"thread {self.named_thread!r} of " if self.named_thread else "") + f"chat {self.chat.name!r}"

    def require(self, *, thread: bool = True) -> None:
        if self.chat_is_named:
            Chat.load(self.chat.name, store=self.chat.store)
        elif not self.chat.exists and self.chat.name != DEFAULT_CHAT:
            raise UsageError(f"the active chat {self.chat.name!r} is gone; choose another with 'ai-chat use NAME'")
        if thread and self._thread_is_missing():
            raise unknown("thread", self.thread.name, recent_threads(self.chat), "'ai-chat threads' lists them")

    def announce(self, notify: Notify) -> None:
        """For a send that will be saved, which creates what a flag or variable names."""
        if self.chat_is_named and self.chat.name != DEFAULT_CHAT and not self.chat.exists:
            notify(Notice("note", f"new chat {self.chat.name!r}"))
            return
        self.require(thread=False)
        if self._thread_is_missing():
            notify(Notice("note", f"new thread {self.thread.name!r} in chat {self.chat.name!r}"))

    def _thread_is_missing(self) -> bool:
        return self.named_thread not in (None, MAIN_THREAD, *self._standing) and not self.thread.exists


def recent_threads(chat: Chat, most: int = _SUGGESTED) -> list[str]:
    """The latest first."""
    return [each.name for each in islice(scanner(chat.store).scan_threads(chat.name, newest_first=True), most)]


def is_made_up(thread: str) -> bool:
    """Whether it is a name from `fresh_name` or a position, rather than from the user."""
    return re.fullmatch(r"\d{4}-[0-9a-f]{8}|(terminal|job)-[0-9a-f]{12}", thread) is not None


def fresh_name(prefix: str = "") -> str:
    return f"{prefix}{time.strftime('%m%d')}-{os.urandom(4).hex()}"


def active_chat() -> str | None:
    """Its name, or None if it is not clear."""
    names = [name] if (name := _named(None, "AITOOLS_CHAT")) else Position().chats
    return names[0] if len(names) == 1 else None


def _named(flag: str | None, variable: str) -> str | None:
    return held.get(os.environ).get(variable) or None if flag is None else flag
