"""Counts what bulk work uses. It leaves no turns, so its usage goes to the store by itself."""

import time
from queue import SimpleQueue

from aitools.chat.chat import Chat
from aitools.core.errors import AitoolsError
from aitools.core.events import Notice, Notify
from aitools.core.messages import Usage
from aitools.core.records import spend_now

_SAVE_SECONDS = 10  # a command that follows a log may run until it is killed
_MOST_UNSAVED = 2000


def record_usage(chat: Chat, model: str, usages: list[Usage], notify: Notify) -> bool:
    """False, with a warning, if the store would not take it: that is no reason to fail the work itself."""
    try:
        if usages:
            chat.ensure()
            chat.store.spend(chat.name, spend_now(model, usages))
    except AitoolsError as error:
        notify(Notice("warning", f"the usage was not recorded: {error}"))
        return False
    return True


class Ledger:
    """Any thread may `add`. The rest is for the thread that owns the store."""

    def __init__(self, chat: Chat, model: str, notify: Notify) -> None:
        self._chat, self._model, self._notify = chat, model, notify
        self._arrivals: SimpleQueue[Usage] = SimpleQueue()
        self._unsaved: list[Usage] = []
        self._saved_at = time.monotonic()
        self._can_save = True
        self.add = self._arrivals.put
        self.tokens = 0

    def update(self, *, last: bool = False) -> None:
        for _ in range(self._arrivals.qsize()):
            self._unsaved.append(usage := self._arrivals.get())
            self.tokens += usage.input + usage.output
        if last or len(self._unsaved) > _MOST_UNSAVED or time.monotonic() > self._saved_at + _SAVE_SECONDS:
            usages, self._unsaved, self._saved_at = self._unsaved, [], time.monotonic()
            self._can_save = self._can_save and record_usage(self._chat, self._model, usages, self._notify)
