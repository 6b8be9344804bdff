"""A question is the user's side of a turn, and is built here from a prompt, its data and its attachments."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from aitools.ask.send_options import SendOptions
from aitools.core import codec
from aitools.core.chat_state import restore_braces
from aitools.core.errors import LimitError, UsageError
from aitools.core.events import Notice, Notify, ignore
from aitools.core.messages import Attachment, Message, Text, estimate_tokens, user_message
from aitools.core.params import DEFAULT_CONTEXT_FORMAT, Params, script_path
from aitools.core.records import Turn, WholeTable
from aitools.core.text import too_big
from aitools.input import stdin
from aitools.input.decode import decode
from aitools.input.pipeline import LARGEST_WINDOW, Input, Pipeline, naming, open_input
from aitools.input.shape import is_table, shape_of
from aitools.secrets.masker import Masker

if TYPE_CHECKING:
    from aitools.query.cache import Kept
    from aitools.query.keeper import Keeper

Room = Callable[[int], int]
"""A Room says how many of the tokens that are wanted the model's window has room for."""

_FITTED_FORMATS = ("auto", "query", "logs")
_FORMAT_OF_SHAPE = {"table": "query", "json": "query", "log": "logs", "text": "auto"}
_NOTES = {
    "query": "the model gets an outline of it, and queries it",
    "logs": "the model gets a digest of it",
    "auto": "'-f query' would save tokens; being neither a table nor a log, it goes whole",
}
_OUTLINE_TOKENS = 1200
_FULL_OUTLINES = 3  # More tables than this share the tokens of this many outlines.
# With fewer tokens than these, an outline or a digest says too little to be of use.
_SMALLEST_OUTLINE = 400
_SMALLEST_DIGEST = 200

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


class Written(NamedTuple):
    """This is a send's data and attachments, masked and written as the model will read them."""

    data: str
    attached: list[Text | Attachment]
    tables: Mapping[Input, str]  # These went whole, as these texts, and can be queried too.
    kept: "Kept | None" = None
    remark: str = ""  # This tells the model what it has not seen.


class Inputs:
    """This reads a send's piped `data` and the files at `paths`, and fits them to the model. It starts on `write`."""

    def __init__(self, pipeline: Pipeline, data: Any, paths: Sequence[str]) -> None:
        self._pipeline, self._params, self._data = pipeline, pipeline.params, data
        self._paths = [*paths, None] if data is not None and stdin.PATH not in paths else [*paths]
        self._items: list[Input | Attachment] = []
        self._keeper: Keeper | None = None
        self._noticed: set[Notice] = set()

    @property
    def can_write_again(self) -> bool:
        """Tell whether `write` could do better for a model that has turned out smaller, or to have no tools."""
        texts = [item.can_be_read_again for item in self._items if isinstance(item, Input)]
        return self._params["format"] in _FITTED_FORMATS and bool(texts) and all(texts)

    def write(self, room: Room, *, has_tools: bool) -> Written:
        """Write each input whole if there is room for it, and else as an outline or a digest."""
        chosen = self._choose(room, has_tools) if self._params["format"] == "auto" else {}
        texts = self._texts(chosen, room, has_tools)
        # A value must be spelt alike in every table, or a join would miss it. The masker knows all secrets by now.
        if self._keeper and any(item.has_missed_secrets() for item in texts):
            texts = self._texts(chosen, room, has_tools)
        texts = {item: self._pipeline.masker.mask_repeats(text) for item, text in texts.items()}
        data = "".join(text for item, text in texts.items() if item.path is None)
        attached = [
            item if isinstance(item, Attachment) else self._attached_text(item, texts[item])
            for item in self._items
            if isinstance(item, Attachment) or item.path is not None
        ]
        is_offered = has_tools and self._params["format"] == "auto"
        tables = {item: text for item, text in texts.items() if is_offered and item not in chosen and is_table(item)}
        if not (self._keeper and self._keeper.kept.tables):
            return Written(data, attached, tables)
        self._keeper.finish(self._pipeline.masker)
        return Written(data, attached, tables, self._keeper.kept, self._keeper.remark)

    def close(self) -> None:
        self._stop_keeping()
        for item in self._items:
            if isinstance(item, Input):
                item.close()

    def _texts(self, chosen: Mapping[Input, str], room: Room, has_tools: bool) -> dict[Input, str]:
        """Return what is sent of each input. Whatever was kept of them before is let go."""
        self._stop_keeping()
        texts, left = {}, self._params["max_input"]
        for item in self._opened():
            if isinstance(item, Attachment):
                left -= len(item.data) * 3 // 4  # The data is in base64.
            else:
                with naming(item.path):
                    texts[item] = self._write(item, chosen.get(item) or self._params["format"], room, has_tools)
                left -= 0 if item.path is None else len(texts[item].encode(errors="replace"))
            if left < 0:
                raise too_big("what is attached", self._params["max_input"], "attach less")
        return texts

    def _attached_text(self, item: Input, text: str) -> Text:
        built_in: Params = {**self._params, "context_format": DEFAULT_CONTEXT_FORMAT}
        return Text(*compose(f"It is the file {item.file or 'stdin'}.\n\n", text, built_in))

    def _stop_keeping(self) -> None:
        if self._keeper:
            self._keeper.kept.close()
            self._keeper = None

    def _opened(self) -> Iterator[Input | Attachment]:
        """Yield each input, opened only when it is reached, since not all of them may be able to be open at once."""
        for index, path in enumerate(self._paths):
            if index == len(self._items):
                with naming(path):
                    self._items.append(open_input(path, self._data, self._pipeline))
            yield self._items[index]

    def _choose(self, room: Room, has_tools: bool) -> dict[Input, str]:
        """Choose, for `auto`, the format of each input that there is no room for. The smallest get the room first."""
        most, sizes = self._params["max_data"] if has_tools else LARGEST_WINDOW, {}
        for item in self._opened():
            if isinstance(item, Input):
                with naming(item.path):
                    sizes[item] = item.tokens(most)
        wanted = sum(sizes.values())
        if wanted <= (budget := room(min(wanted, most))):
            return {}
        shapes = {each: shape_of(each) for each in sizes}
        chosen, left = {}, budget
        for each in sorted(sizes, key=sizes.__getitem__):
            if sizes[each] <= left:
                left -= sizes[each]
                continue
            chosen[each] = _FORMAT_OF_SHAPE[shapes[each]]
            if has_tools or chosen[each] == "logs":
                note = f"{each.file or 'stdin'}: the input is over {budget:,} tokens, so {_NOTES[chosen[each]]}"
                self._pipeline.notify(Notice("note", note))
        if has_tools and "query" in chosen.values():  # Small tables are kept too, to be joined with the large.
            chosen |= {each: "query" for each in sizes if shapes[each] == "table"}
        return chosen

    def _write(self, item: Input, format_name: str, room: Room, has_tools: bool) -> str:
        count = len(self._paths)
        if format_name not in _FITTED_FORMATS:
            return self._pipeline.value(item.data)
        if format_name == "logs":
            return self._digest(item, max(room(self._params["digest_size"]) // count, _SMALLEST_DIGEST), has_tools)
        if format_name == "query" and not has_tools:
            if (wanted := item.tokens(LARGEST_WINDOW)) > LARGEST_WINDOW or wanted > room(wanted):
                raise needs_tools(self._params)
        elif format_name == "query" and (item.is_parquet or not item.is_blank()):
            budget = max(room(_OUTLINE_TOKENS * min(count, _FULL_OUTLINES)) // count, _SMALLEST_OUTLINE)
            return self._keeper_for(item).add_table(item, budget)
        return item.whole

    def _digest(self, log: Input, budget: int, has_tools: bool) -> str:
        """Return a log's digest. A log that does not fit is kept for look-ups too, if the model has tools."""
        if has_tools and not self._pipeline.reading.fields and log.tokens(budget) > budget:
            return self._keeper_for(log).add_log(log, budget)
        alone = self._pipeline._replace(params={**self._params, "format": "logs", "digest_size": budget})
        return alone.formatted(log.blocks())

    def _keeper_for(self, item: Input) -> "Keeper":
        if not self._keeper:
            from aitools.query.keeper import Keeper

            self._keeper = Keeper(self._params["max_kept"], self._notify_once)
        item.spool(self._keeper.kept.folder)
        return self._keeper

    def _notify_once(self, notice: Notice) -> None:
        """Pass on a notice, unless an earlier reading of the same input gave it."""
        if notice not in self._noticed:
            self._pipeline.notify(notice)
        if notice.level != "progress":
            self._noticed.add(notice)


def needs_tools(params: Params) -> LimitError:
    """Return the error for input that is too large for a model without tools."""
    return LimitError(
        f"{params['model']} cannot read this input whole, and has no tools to query it with.\n"
        "Choose a model with tools (-m), send less (--fields), or ask in parts with --split."
    )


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
    if options.data is not None and stdin.PATH not in options.attachments and not written.data.strip():
        if options.skip_empty:
            return None
        if isinstance(options.data, Iterator):
            raise UsageError("stdin holds no text, so there is nothing to ask about; -n asks without data")
    question = make_question(options.prompt, written.data, params, masker, options.notify, written.attached)
    if written.kept:  # An outline is neither a prompt nor data that could be asked about in parts.
        prompt = question.prompt if question.has_data else ""
        question = Question(prompt, question.messages, has_data=True, kept=written.kept.id)
    if question.has_data:
        question = question._replace(tables=tuple(_located(written.tables, question.messages)))
    if remark := options.remark or written.remark:
        return question._replace(messages=tuple(with_instruction(question.messages, remark)))
    return question


def _located(tables: Mapping[Input, str], messages: Sequence[Message]) -> Iterator[WholeTable]:
    """Yield where the messages hold each table. One that a `context_format` script has rewritten is left out."""
    sent = "".join(message.text for message in messages)
    for table, written in tables.items():
        text, reading = codec.scrub(written).rstrip("\r\n"), table.pipeline.reading
        # The fields that were picked are written with a header and tabs.
        how = ("tsv", True) if reading.fields else (table.pipeline.params["input"], reading.header)
        if (start := sent.find(text)) >= 0:
            yield WholeTable(table.file or "", start, start + len(text), *how)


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
