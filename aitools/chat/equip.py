"""The tools that a send offers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from aitools.chat.chat import Chat
from aitools.config import settings
from aitools.core.events import Notify
from aitools.core.params import Params
from aitools.core.toolbox import Approve, EditState, Toolbox


def chat_toolbox(
    chat: Chat,
    params: Params,
    notify: Notify,
    approve: Approve,
    files: Sequence[str] = (),
    *,
    stored: bool = True,
    save: bool = True,
) -> Toolbox | None:
    """The chat's and the global tools unless `stored` is false, and those in `files`. None if that makes none."""
    entries = chat.tools if stored else []
    if not (files or entries or (stored and settings.read()["tools"])):
        return None
    from aitools.tools.box import open_toolbox

    toolbox = open_toolbox(
        entries,
        files,
        params,
        stored=stored,
        approve=approve,
        edit_state=state_editor(chat, save),
        chat_name=chat.name,
        notify=notify,
    )
    return toolbox if toolbox.specs else None


def state_editor(chat: Chat, save: bool) -> EditState:
    """Access to the chat's state or, for a send that is not saved, to a copy that lasts as long as the send."""
    if save:
        return chat.edit_state
    copies: dict[str, Chat] = {}

    @contextmanager
    def edit() -> Iterator[dict[str, Any]]:
        from aitools.store.sqlite import MemoryStore

        copy = Chat(MemoryStore(), chat.name)
        copy.create(state=chat.record.state)
        with copies.setdefault(chat.name, copy).edit_state() as state:
            yield state

    return edit
