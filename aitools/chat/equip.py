"""The tools that a send offers."""

from collections.abc import Sequence

from aitools.chat.chat import Chat
from aitools.config import settings
from aitools.core.events import Notify
from aitools.core.params import Params
from aitools.core.state import scratch_editor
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
    return chat.edit_state if save else scratch_editor(chat.record.state)
