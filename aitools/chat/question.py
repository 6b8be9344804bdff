"""Builds the user's side of a turn: masked, and in the form in which it is both sent and stored."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from aitools.chat.inputs import Written
from aitools.chat.options import SendOptions
from aitools.core import codec, tokens
from aitools.core.errors import UsageError
from aitools.core.events import Notify
from aitools.core.messages import Attachment, Message, Text, user_message
from aitools.core.params import Params
from aitools.core.records import Turn
from aitools.pipe import stdin
from aitools.pipe.secrets.masker import Masker
from aitools.pipe.template import compose
from aitools.pipe.text import decode

_LONGEST_PIPED_PROMPT = 1000  # tokens; anything longer is data that follow-ups will be about


class Question(NamedTuple):
    prompt: str
    messages: tuple[Message, ...]
    has_data: bool = False
    data: str = ""
    kept: str = ""  # as in `Turn`

    @classmethod
    def of(cls, turn: Turn) -> Self:
        """The question that sends a turn again. Tool calls that finished are part of it."""
        is_answer = turn.messages[-1].role == "assistant" and not turn.messages[-1].calls
        return cls(turn.prompt, turn.messages[: -1 if is_answer else None], turn.has_data, turn.data, turn.kept)

    @classmethod
    def unread(cls, options: SendOptions, masker: Masker) -> Self:
        """What there is to record of a send before its data has been read."""
        prompt = masker.mask(codec.scrub(options.prompt))
        return cls(prompt, (user_message(prompt),), options.has_data)

    @property
    def is_unread(self) -> bool:
        return self.has_data and self.messages == (user_message(self.prompt),)


def read_question(options: SendOptions, written: Written, params: Params, masker: Masker) -> Question | None:
    """None if the data turns out to be empty, and that is a reason to send nothing."""
    if options.data is not None and stdin.PATH not in options.attachments and not written.data.strip():
        if options.skip_empty:
            return None
        if isinstance(options.data, Iterator):
            raise UsageError("stdin holds no text, so there is nothing to ask about; -n asks without data")
    question = make_question(options.prompt, written.data, params, masker, options.notify, written.attached)
    if written.kept:  # an outline is neither a prompt nor data that could be asked about in parts
        prompt = question.prompt if question.has_data else ""
        question = Question(prompt, question.messages, has_data=True, kept=written.kept.id)
    if remark := options.remark or written.remark:
        return question._replace(messages=tuple(with_instruction(question.messages, remark)))
    return question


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


def read_messages(options: SendOptions, params: Params, masker: Masker) -> tuple[str | None, Question]:
    """The system message and the question, from a list of `{role, content}`."""
    items: Any = options.messages
    if isinstance(items, Iterator):
        document = stdin.read_whole(items, params["max_input"], "stdin")
        try:
            items = codec.loads("".join(decode([document], options.reading.encoding, options.notify)))
        except ValueError as error:
            raise UsageError(f"--messages needs a JSON array on stdin: {error}") from None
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
    return "\n\n".join(system) or None, Question(messages[-1].text, tuple(messages))


def holds_secret(text: str) -> bool:
    return Masker().mask(text) != text
