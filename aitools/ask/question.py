"""A question is the user's side of a turn, and is built here from a prompt, its data and its attachments."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from aitools.ask.fitting import Piece, Written
from aitools.ask.send_options import SendOptions
from aitools.core import codec
from aitools.core.chat_state import restore_braces
from aitools.core.errors import UsageError
from aitools.core.events import Notify, ignore
from aitools.core.messages import Attachment, Message, Text, estimate_tokens, user_message
from aitools.core.params import DEFAULT_CONTEXT_FORMAT, Params, script_path
from aitools.core.records import Turn, WholeTable
from aitools.input import stdin
from aitools.input.attached import Input
from aitools.input.datasets import DATA
from aitools.input.decode import Reading, decode
from aitools.input.pipeline import Pipeline
from aitools.input.shape import is_table
from aitools.secrets.masker import Masker

_PIPED_PROMPT_TOKENS = 1000  # Anything longer is data that follow-ups will be about.


def compose(prompt: str, data: str, params: Params, notify: Notify = ignore) -> list[str]:
    """Return the text of each user message. A prompt without data goes alone, and by default so does lone data."""
    template: str = params["context_format"]
    if not data or (not prompt and template == DEFAULT_CONTEXT_FORMAT):
        return [prompt or data]
    if path := script_path("context_format", template):
        from aitools.input.scripts import build_messages

        return build_messages(path, data, prompt, params, notify)
    template = _unclosable(template, data)
    if data.endswith("\n"):
        template = template.replace("{data}\n", "{data}")
    around_data = (prompt.join(map(restore_braces, piece.split("{prompt}"))) for piece in template.split("{data}"))
    return [data.join(around_data)]


def _unclosable(template: str, data: str) -> str:
    """Change the tags or the code fence around `{data}`, if the data holds what would close them."""
    before, _, after = template.partition("{data}")
    closer = after.lstrip()
    if closer.startswith("```") and "```" in data:
        fence = closer[: len(closer) - len(closer.lstrip("`"))]
        longest = max(len(run[0]) for run in re.finditer("`{3,}", data))
        return template.replace(fence, "`" * max(len(fence), longest + 1))
    if closer.startswith("</") and "<" in data:
        tag = re.escape(closer[2:].partition(">")[0])
        if re.search(rf"<\s*+/\s*+{tag}\b", data, re.IGNORECASE):
            from hashlib import sha256

            # No text can be made to hold its own hash, and equal data still gives an equal request.
            suffix = sha256(data.encode(errors="replace")).hexdigest()[:12]
            return "{data}".join(re.sub(rf"</?{tag}(?=[\s>])", rf"\g<0>-{suffix}", side) for side in (before, after))
    return template


class Question(NamedTuple):
    """A Question is the messages to send, with the prompt and the data that they were made from."""

    prompt: str
    messages: tuple[Message, ...]
    has_data: bool = False
    data: str = ""
    kept: str = ""  # This is the id of the kept data, if any.
    tables: tuple[WholeTable, ...] = ()

    @classmethod
    def of(cls, turn: Turn) -> Self:
        """Return the question that sends a turn again. Tool calls that finished are part of it."""
        is_answer = turn.messages[-1].role == "assistant" and not turn.messages[-1].calls
        messages = turn.messages[: -1 if is_answer else None]
        return cls(turn.prompt, messages, turn.has_data, turn.data, turn.kept, turn.tables)

    @classmethod
    def unread(cls, options: SendOptions, masker: Masker) -> Self:
        """Return what can be stored of a send before its data has been read."""
        prompt = masker.mask(codec.scrub(options.prompt))
        return cls(prompt, (user_message(prompt),), options.has_data)

    @property
    def is_unread(self) -> bool:
        return self.has_data and self.messages == (user_message(self.prompt),)


def read_question(options: SendOptions, written: Written, params: Params, masker: Masker) -> Question | None:
    """Return a send's question, or None if its data is empty and the user wants nothing sent then."""
    own = [piece.content for piece in written.pieces if not piece.label and isinstance(piece.content, str)]
    data = "".join(own)
    if own and not data.strip():
        if options.skip_empty:
            return None
        if isinstance(options.data, Iterator):
            raise UsageError("stdin holds no text, so there is nothing to ask about; -n asks without data")
    attached = [part for piece in written.pieces if (part := _attached(piece, params))]
    question = make_question(options.prompt, data, params, masker, options.notify, attached)
    if written.kept:  # An outline is neither a prompt nor data that could be asked about in parts.
        prompt = question.prompt if question.has_data else ""
        question = Question(prompt, question.messages, has_data=True, kept=written.kept.id)
    if question.has_data:
        question = question._replace(tables=tuple(_located(written.pieces, question.messages)))
    if remark := options.remark or written.remark:
        return question._replace(messages=tuple(with_instruction(question.messages, remark)))
    return question


def with_its_table(question: Question, params: Params, reading: Reading) -> Question:
    """Let the model query a question's data if that is a table, as it could had the data not been read for --split."""
    item = Input(None, question.data, Pipeline(params, Masker(False), reading=reading._replace(since=None, until=None)))
    if not (question.has_data and params["format"] == "auto" and is_table(item)):
        return question
    return question._replace(tables=tuple(_located([Piece(question.data, "", (DATA, item))], question.messages)))


def _attached(piece: Piece, params: Params) -> Text | Attachment | None:
    """Return a piece as a part of the message, or None for the question's own data."""
    if isinstance(piece.content, Attachment):
        return piece.content
    built_in: Params = {**params, "context_format": DEFAULT_CONTEXT_FORMAT}
    return Text(*compose(f"{piece.label}\n\n", piece.content, built_in)) if piece.label else None


def _located(pieces: Sequence[Piece], messages: Sequence[Message]) -> Iterator[WholeTable]:
    """Yield where the messages hold each table. One that a `context_format` script has rewritten is left out."""
    sent = "".join(message.text for message in messages)
    for content, _, table in pieces:
        if not table:
            continue
        name, item = table
        text, reading = codec.scrub(str(content)).rstrip("\r\n"), item.pipeline.reading
        # The fields that were picked are written with a header and tabs.
        how = ("tsv", True) if reading.fields else (item.pipeline.params["input"], reading.header)
        if (start := sent.find(text)) >= 0:
            yield WholeTable(name, item.file or "", start, start + len(text), *how)


def make_question(
    prompt: str, data: str, params: Params, masker: Masker, notify: Notify, attached: Sequence[Text | Attachment] = ()
) -> Question:
    """Join a prompt to `data` and `attached`, which are formatted and masked. Without one, the data is the prompt."""
    prompt = masker.mask(codec.scrub(prompt))
    if not (prompt.strip() or data.strip() or attached):
        raise UsageError("there is nothing to ask; give a prompt, or pipe one in")
    *first, last = map(codec.scrub, compose(prompt, data, params, notify))
    parts = (*attached, Text(last)) if last else tuple(attached)
    messages = (*map(user_message, first), Message("user", parts))
    if not prompt and not attached and estimate_tokens(data) <= _PIPED_PROMPT_TOKENS:
        return Question(data, messages)
    return Question(prompt, messages, bool(data or attached), data)


def with_instruction(messages: Iterable[Message], instruction: str) -> list[Message]:
    """Return the messages with `instruction` at the end of the last, if that is the user's and lacks it."""
    *earlier, last = messages
    if last.role != "user" or last.text.endswith(instruction):
        return [*earlier, last]
    *parts, end = last.parts
    ending = [Text(f"{end.text}\n\n{instruction}")] if isinstance(end, Text) else [end, Text(instruction)]
    return [*earlier, last._replace(parts=(*parts, *ending))]


def read_messages(options: SendOptions, params: Params, masker: Masker) -> tuple[str | None, Question]:
    """Return the system message and the question in a list of `{role, content}`."""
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
