"""This module builds the user's side of a turn from a prompt, its data and its attachments."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from aitools.ask.send_options import SendOptions
from aitools.core import codec
from aitools.core.chat_state import restore_braces
from aitools.core.errors import LimitError, UsageError
from aitools.core.events import Notice, Notify, ignore
from aitools.core.messages import Attachment, Message, Text, estimate_tokens, user_message
from aitools.core.params import DEFAULT_CONTEXT_FORMAT, Params, script_path
from aitools.core.stored import Turn
from aitools.core.text import too_big
from aitools.input import stdin
from aitools.input.decode import decode
from aitools.input.pipeline import LARGEST_WINDOW, Input, Pipeline, naming, open_input
from aitools.secrets.masker import Masker

if TYPE_CHECKING:
    from aitools.query.cache import Kept
    from aitools.query.keeper import Keeper

Room = Callable[[int], int]
"""Of the tokens that are wanted, how many the model's window has room for."""

_FITTED_FORMATS = ("auto", "query", "logs")
_FORMAT_OF_KIND = {"table": "query", "json": "query", "log": "logs", "text": "auto"}
_NOTES = {
    "query": "the model gets an outline of it, and queries it",
    "logs": "the model gets a digest of it",
    "auto": "'-f query' would save tokens; being neither a table nor a log, it goes whole",
}
_START = 1 << 16  # characters that show what an input is
_OUTLINE_TOKENS, _SMALLEST_OUTLINE, _SMALLEST_DIGEST = 1200, 400, 200

_LONGEST_PIPED_PROMPT = 1000  # tokens; anything longer is data that follow-ups will be about


def compose(prompt: str, data: str, params: Params, notify: Notify = ignore) -> list[str]:
    """The text of each user message. Without data that is the prompt alone, and by default the other way round too."""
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


class Written(NamedTuple):
    data: str
    attached: list[Text | Attachment]
    kept: "Kept | None" = None
    remark: str = ""  # for the model, on what it has not seen


class Inputs:
    """`data` and `paths` are as in `SendOptions`. Nothing is read before `write`."""

    def __init__(self, pipeline: Pipeline, data: Any, paths: Sequence[str]) -> None:
        self._pipeline, self._params, self._data = pipeline, pipeline.params, data
        self._paths = [*paths, None] if data is not None and stdin.PATH not in paths else [*paths]
        self._items: list[Input | Attachment] = []
        self._keeper: Keeper | None = None

    @property
    def can_write_again(self) -> bool:
        """Whether `write` could do better for a model that has turned out smaller, or to have no tools."""
        texts = [item.can_be_read_again for item in self._items if isinstance(item, Input)]
        return self._params["format"] in _FITTED_FORMATS and bool(texts) and all(texts)

    def write(self, room: Room, *, has_tools: bool) -> Written:
        self.close()
        chosen = self._choose(room, has_tools) if self._params["format"] == "auto" else {}
        data, attached, left = "", list[Text | Attachment](), self._params["max_input"]
        for item in self._opened():
            if isinstance(item, Attachment):
                attached.append(item)
                left -= len(item.data) * 3 // 4
            else:
                with naming(item.path):
                    text = self._write(item, chosen.get(item) or self._params["format"], room, has_tools)
                if item.path is None:
                    data = text
                else:
                    built_in: Params = {**self._params, "context_format": DEFAULT_CONTEXT_FORMAT}
                    attached.append(Text(*compose(f"It is the file {item.file or 'stdin'}.\n\n", text, built_in)))
                    left -= len(text.encode(errors="replace"))
            if left < 0:
                raise too_big("what is attached", self._params["max_input"], "attach less")
        if self._keeper and self._keeper.kept.tables:
            return Written(data, attached, self._keeper.kept, self._keeper.remark)
        return Written(data, attached)

    def close(self) -> None:
        if self._keeper:
            self._keeper.kept.close()
            self._keeper = None

    def _opened(self) -> Iterator[Input | Attachment]:
        """Each is opened only when it is reached, since there may be more of them than can be open at once."""
        for number, path in enumerate(self._paths):
            if number == len(self._items):
                with naming(path):
                    self._items.append(open_input(path, self._data, self._pipeline))
            yield self._items[number]

    def _choose(self, room: Room, has_tools: bool) -> dict[Input, str]:
        """Under `auto`, the format of each input that there is no room for. The smallest get the room first."""
        most, sizes = self._params["max_data"] if has_tools else LARGEST_WINDOW, {}
        for item in self._opened():
            if isinstance(item, Input):
                with naming(item.path):
                    sizes[item] = item.tokens(most)
        wanted = sum(sizes.values())
        if wanted <= (budget := room(min(wanted, most))):
            return {}
        from aitools.query.keeper import kind_of_input

        kinds = {
            each: "table" if each.is_parquet else kind_of_input(each.start(_START), each.pipeline) for each in sizes
        }
        chosen, left = {}, budget
        for each in sorted(sizes, key=sizes.__getitem__):
            if sizes[each] <= left:
                left -= sizes[each]
                continue
            chosen[each] = _FORMAT_OF_KIND[kinds[each]]
            if has_tools or chosen[each] == "logs":
                note = f"{each.file or 'stdin'}: the input is over {budget:,} tokens, so {_NOTES[chosen[each]]}"
                self._pipeline.notify(Notice("note", note))
        if has_tools and "query" in chosen.values():  # small tables too, so that they can be joined with the large
            chosen |= {each: "query" for each in sizes if kinds[each] == "table"}
        return chosen

    def _write(self, item: Input, form: str, room: Room, has_tools: bool) -> str:
        count = len(self._paths)
        if form not in _FITTED_FORMATS:
            return self._pipeline.value(item.data)
        if form == "logs":
            return self._digest(item, max(room(self._params["digest_size"]) // count, _SMALLEST_DIGEST), has_tools)
        if form == "query" and not has_tools:
            if (wanted := item.tokens(LARGEST_WINDOW)) > LARGEST_WINDOW or wanted > room(wanted):
                raise needs_tools(self._params)
        elif form == "query" and (item.is_parquet or item.start(_START).strip()):
            budget = max(room(_OUTLINE_TOKENS * min(count, 3)) // count, _SMALLEST_OUTLINE)
            return self._keeping().add_table(item, budget)
        return item.whole

    def _digest(self, log: Input, budget: int, has_tools: bool) -> str:
        if has_tools and not self._pipeline.reading.fields and log.tokens(budget) > budget:
            return self._keeping().add_log(log, budget)
        alone = self._pipeline._replace(params={**self._params, "format": "logs", "digest_size": budget})
        return alone.formatted(log.blocks())

    def _keeping(self) -> "Keeper":
        if not self._keeper:
            from aitools.query.keeper import Keeper

            self._keeper = Keeper(self._params["max_kept"], self._pipeline.notify)
        return self._keeper


def needs_tools(params: Params) -> LimitError:
    return LimitError(
        f"{params['model']} cannot read this input whole, and has no tools to query it with.\n"
        "Choose a model with tools (-m), send less (--fields), or ask in parts with --split."
    )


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
    if not prompt and not attached and estimate_tokens(data) <= _LONGEST_PIPED_PROMPT:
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
