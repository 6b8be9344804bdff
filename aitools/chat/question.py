"""Builds the user's side of a turn: masked, and in the form in which it is both sent and stored."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from aitools.core import codec, tokens
from aitools.core.errors import UsageError
from aitools.core.events import Notify
from aitools.core.messages import Attachment, Message, Text, user_message
from aitools.core.params import Params
from aitools.pipe.masking import Masker
from aitools.pipe.template import compose

_LONGEST_PIPED_PROMPT = 1000  # tokens; anything longer is data that follow-ups will be about


class Question(NamedTuple):
    prompt: str
    messages: tuple[Message, ...]
    has_data: bool = False
    data: str = ""


def make_question(
    prompt: str, data: str, params: Params, masker: Masker, notify: Notify, attached: Sequence[Text | Attachment] = ()
) -> Question:
    """`data` and `attached` are already formatted and masked. With no prompt, the data is the prompt."""
    prompt = masker.mask(codec.scrub(prompt))
    if not (prompt.strip() or data.strip() or attached):
        raise UsageError("there is nothing to ask; give a prompt, or pipe one in")
    *first, last = map(codec.scrub, compose(prompt, data, params, notify))
    parts = (*attached, Text(last)) if last else tuple(attached)
    messages = (*map(user_message, first), Message("user", parts))
    if not prompt and not attached and tokens.estimate(data) <= _LONGEST_PIPED_PROMPT:
        return Question(data, messages)
    return Question(prompt, messages, bool(data or attached), data)


def with_instruction(messages: Iterable[Message], instruction: str) -> list[Message]:
    """The messages with `instruction` at the end of the last one, if that is the user's and does not have it."""
    *earlier, last = messages
    if last.role != "user" or last.text.endswith(instruction):
        return [*earlier, last]
    *parts, end = last.parts
    ending = [Text(f"{end.text}\n\n{instruction}")] if isinstance(end, Text) else [end, Text(instruction)]
    return [*earlier, last._replace(parts=(*parts, *ending))]


def read_messages(items: Any, masker: Masker) -> tuple[str | None, list[Message]]:
    """The system message and the others, from a list of `{role, content}`."""
    if not isinstance(items, list | tuple):
        raise UsageError('the messages must be an array of {"role": ..., "content": ...}')
    system, messages = [], []
    for number, item in enumerate(items, 1):
        if not isinstance(item, dict) or item.keys() - {"role", "content"} or not isinstance(item.get("content"), str):
            raise UsageError(f'message {number} must hold just "role" and "content", with text as its content')
        role, text = str(item.get("role")).lower(), masker.mask(codec.scrub(item["content"]))
        if role in ("system", "developer"):
            system.append(text)
        elif role in ("user", "assistant"):
            messages.append(Message("user" if role == "user" else "assistant", (Text(text),)))
        else:
            raise UsageError(f"message {number} has the role {role!r}; use system, user or assistant")
    if not messages or messages[-1].role != "user":
        raise UsageError("the last message must be the user's")
    return "\n\n".join(system) or None, messages
