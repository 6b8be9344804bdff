"""What the next request of each thread would carry."""

from contextlib import suppress
from functools import cache

from aitools.chat.chat import Chat
from aitools.chat.history import History
from aitools.chat.window import Window
from aitools.core import params as parameters
from aitools.core import tokens
from aitools.core.errors import UsageError
from aitools.core.events import ignore
from aitools.core.messages import user_message
from aitools.core.records import Archive
from aitools.providers.client import Client


def carried(chat: Chat, archive: Archive) -> set[str]:
    """The ids of the turns in `archive` that a short question would carry now."""
    layers = chat.thread().layers()

    @cache
    def window(model: str | None, setting: int | None) -> Window | None:
        with suppress(UsageError):  # a chat can be read after its provider is gone
            if model:
                return Window(Client(parameters.resolve([{"model": model}]), ignore), setting, offline=True)
        return None

    found = set()
    for thread, turns in archive.threads:
        params = parameters.resolve((layers | {"thread": parameters.check_stored(thread.params, "thread")}).values())
        history = History(reversed(turns), (turn for turn in reversed(turns) if turn.has_data))
        fixed = tokens.estimate_messages([user_message(params["system"] or "")])
        plan = history.plan(fixed, params, window(params["model"], params["context_window"]))
        found |= {turn.id for turn in plan.turns}
    return found
