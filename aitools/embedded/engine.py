"""The embedded model speaks Chat Completions over a socket, and its plain-text calls become tool calls."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from math import ceil
from pathlib import Path
from typing import NamedTuple

from aitools.config.presets import Provider
from aitools.core import codec
from aitools.core.events import Notice, Notify
from aitools.core.messages import CUT_RESULT, Message, Querying, Request, Text, ToolResult, user_message
from aitools.core.params import Params
from aitools.core.stored import new_id
from aitools.embedded import gguf_files, install, resident
from aitools.protocols.adapter import Delta, Draft, Json, present
from aitools.protocols.openai import ChatCompletionsAdapter
from aitools.protocols.transport import HttpResponse, Timeouts, Transport

_OPENING = '{"name":'
_CALL = r'(?ms)^ *\{\s*"name":\s*"(?P<name>[^"]+)",\s*"arguments":\s*(?P<arguments>.*)\}\s*(?:</tool_call>\s*)?\Z'

_ONLY_A_QUERY = r'root ::= "```sql\n" [^`]+ "```"'  # a grammar

_FENCE = "```sql\n"
_WORDS_IN_ROW = 5  # fewer are a figure with its label
_SHOWN_LINES = 7
_BRIEF = "You are a helpful assistant in a Unix terminal. Unless asked for more, answer in a few sentences."
_AFTER_VALUES = (
    "The query ran over all of the data, and gave:\n{}\n\n"
    "Answer my question from this result, in a sentence, unless I asked for another form."
)
# Told only that, it describes a row without saying which. Told this of a number, it queries again for ever.
_AFTER_ROWS = (
    "The query ran over all of the data, and gave:\n{}\n\n"
    "I cannot see this result. Answer my last question from it, and quote any names, commands and lines in it in full."
)
# Shown hundreds of numbers, it takes a minute to read them, and then makes up their sum.
_AFTER_MANY_VALUES = (
    "The query gave too many rows to show. They begin:\n{}\n\n"
    "If I asked how much or how many, reply with a new query that adds them up with SUM. "
    "Otherwise give these, and say that there are more."
)
_AFTER_ERROR = "The query failed:\n{}\n\nReply with a corrected query."

_URL = "http://localhost/v1"  # only the path counts
_DEFAULT_WINDOW = 16384  # memory grows with the window, and many models are trained for far more than a laptop holds
_MAX_TOKENS = 1024  # a small model that has begun to repeat itself would fill the window
_MAX_TOKENS_WITH_REASONING = 4096
_SHORT_SECONDS = 1


class BareCall(NamedTuple):
    remark: str  # the text before it
    name: str
    arguments: str


def _with_bare_calls(
    events: Iterator[Json], showable: Callable[[str], int], find: Callable[[str], BareCall | None]
) -> Iterator[Json]:
    """Chat Completions events, in which the call that `find` sees in the whole reply has become a true call.

    Of the reply so far, `showable` says how many characters need not be held back.
    """
    text, shown, has_calls = "", 0, False
    for event in events:
        if choices := event.get("choices"):
            choice = dict(choices[0])
            part = "message" if "message" in choice else "delta"
            delta = choice[part] = dict(choice.get(part) or {})
            text += delta.get("content") or ""
            has_calls = has_calls or bool(delta.get("tool_calls"))
            end = len(text) if has_calls or choice.get("finish_reason") else showable(text)
            if choice.get("finish_reason") and not has_calls and (call := find(text)):
                function = {"name": call.name, "arguments": call.arguments}
                delta["tool_calls"] = [{"index": 0, "id": new_id(), "type": "function", "function": function}]
                choice["finish_reason"], end = "tool_calls", len(call.remark.rstrip())
            delta["content"], shown = text[shown:end], max(shown, end)
            event = {**event, "choices": [choice]}
        yield event


def with_json_calls(events: Iterator[Json], tools: Collection[str]) -> Iterator[Json]:
    """A call of one of `tools` starts a line and ends the reply. Text is held back only while all of it may be one.

    Its arguments may be malformed. The model is then told so, as with any other call, and can try again.
    """

    def showable(text: str) -> int:
        return 0 if _OPENING.startswith(re.sub(r"\s", "", text[:50])[: len(_OPENING)]) else len(text)

    def find(text: str) -> BareCall | None:
        found = re.search(_CALL, text)
        if not found or found["name"] not in tools:
            return None
        return BareCall(text[: found.start()], found["name"], found["arguments"])

    return _with_bare_calls(events, showable, find) if tools else events


# The embedded model queries kept data by writing SQL in a code block, which is on record as a call of the tool.
#
# Inside a JSON string, a small model writes far worse SQL, and leaves out the quotes that it would have to escape.


def _queries_as_text(request: Request, querying: Querying) -> Request:
    """The request with a guide in place of the look-up tools, and with past queries as the model wrote them."""
    return request._replace(
        system=f"{request.system or _BRIEF}\n\n{querying.guide}",
        tools=[tool for tool in request.tools if tool.name not in querying.lookups],
        messages=[_as_text(message, querying.tool) for message in request.messages],
    )


def _as_text(message: Message, tool: str) -> Message:
    if {part.name for part in message.calls or message.results} != {tool}:
        return message
    if message.results:
        return user_message("\n\n".join(map(_told, message.results)))
    blocks = (f"{_FENCE}{_sql(call.arguments)}\n```" for call in message.calls)
    return Message("assistant", (Text("\n\n".join([message.text.rstrip(), *blocks]).lstrip()),))


def _told(result: ToolResult) -> str:
    if result.is_error:
        return _AFTER_ERROR.format(result.text)
    if _has_many_values(result):
        return _AFTER_MANY_VALUES.format("\n".join(result.text.splitlines()[1:_SHOWN_LINES]))
    return (_AFTER_ROWS if _has_rows(result) else _AFTER_VALUES).format(result.text)


def _has_rows(result: ToolResult) -> bool:
    return any(len(line.split()) >= _WORDS_IN_ROW for line in result.text.splitlines()[1:] if line[:1] != "[")


def _has_many_values(result: ToolResult) -> bool:
    return result.text.startswith(CUT_RESULT) and not _has_rows(result)


def _sql(arguments: str) -> str:
    value = codec.loads_or_text(arguments)
    return str(value.get("sql", arguments)) if isinstance(value, dict) else arguments


def with_queries(events: Iterator[Json], request: Request, tool: str) -> Iterator[Json]:
    """The first block of SQL in the reply becomes a call. What follows it is dropped, since it can only be a guess.

    Once there is a result, an answer may quote its query. Only a reply that starts with a block is then a call.
    """
    has_result = any(not (result.is_error or _has_many_values(result)) for result in request.messages[-1].results)

    def start(text: str) -> int:
        """Where the block starts, or may turn out to."""
        at = text.find(_FENCE)
        if at < 0:
            at = len(text) - max(size for size in range(len(_FENCE)) if text.endswith(_FENCE[:size]))
        return len(text) if has_result and text[:at].strip() else at

    def find(text: str) -> BareCall | None:
        at = start(text)
        block = re.match(f"(?s){_FENCE}(.*?)```", text[at:])
        return block and BareCall(text[:at], tool, codec.dumps({"sql": block[1].strip()}))

    return _with_bare_calls(events, start, find)


def window(model: str, params: Params) -> int | None:
    path = install.find(model)
    return _window(path, params) if path else None


def _window(path: Path, params: Params) -> int:
    return min(gguf_files.read_header(path).window, int(params["context_window"] or _DEFAULT_WINDOW))


class EmbeddedTransport(Transport):
    """Making one downloads the model, if need be. Each request finds or starts the process anew."""

    def __init__(self, model: str, params: Params, notify: Notify) -> None:
        super().__init__(_URL)
        resident.library()  # refuse before the download
        path = install.prepare(model, notify)
        self._resident = resident.Resident(path, _window(path, params), params["keep_alive"], notify)

    @contextmanager
    def open(self, url: str, headers: Mapping[str, str], body: object, timeouts: Timeouts) -> Iterator[HttpResponse]:
        with (
            # A look-up is made in the midst of a request, and must not wait for that to end.
            nullcontext() if body is None else self._resident.use(min(timeouts)),
            resident.socket_path() as socket,
            closing(Transport(self.url, socket)) as transport,
            transport.open(url, headers, body, timeouts) as response,
        ):
            yield response

    def close(self) -> None:
        self._resident.close()


class EmbeddedAdapter(ChatCompletionsAdapter):
    # Without this, it copies rows until its window is full.
    ask_for_brevity = "\n\nAnswer in one short sentence, with no list."

    def __init__(self, provider: Provider, model: str, params: Params, notify: Notify) -> None:
        super().__init__(provider, model, params)
        self._notify = notify

    @property
    def _reasons(self) -> bool:
        return self.params["reasoning_effort"] not in (None, "none")

    def _must_query(self, request: Request) -> bool:
        """The grammar of a query leaves no room to reason first."""
        return bool(request.querying and request.querying.is_due) and not self._reasons

    def body(self, request: Request) -> Json:
        if request.querying:
            request = _queries_as_text(request, request.querying)
        body = super().body(request)
        body.setdefault("max_tokens", _MAX_TOKENS_WITH_REASONING if self._reasons else _MAX_TOKENS)
        if self._must_query(request):
            body.pop("response_format", None)
            # llama.cpp takes a grammar beside tools only if none is to be called.
            body |= {"grammar": _ONLY_A_QUERY, "tool_choice": "none"}
        failed = [result.call_id for message in self.history(request) for result in message.results if result.is_error]
        for_template = {"enable_thinking": self._reasons, **present(failed_calls=failed)}
        return body | {"chat_template_kwargs": for_template, "return_progress": self.params["stream"]}

    def enforces(self, request: Request) -> bool:
        """A schema rules out a query, so it is enforced only once one has been made. `body` drops it if one is due."""
        querying, has_results = request.querying, any(message.results for message in request.messages)
        if querying and (self._must_query(request) or (has_results and not querying.is_due)):
            request = _queries_as_text(request, querying)
        return super().enforces(request)

    def read(self, events: Iterator[Json], draft: Draft, request: Request) -> Iterator[Delta]:
        events = with_json_calls(self._with_progress(events), [tool.name for tool in request.tools])
        if request.querying:
            events = with_queries(events, request, request.querying.tool)
        return super().read(events, draft, request)

    def _with_progress(self, events: Iterator[Json]) -> Iterator[Json]:
        """Pass on the events, and meanwhile show how far the model has read."""
        is_shown = False
        try:
            for event in events:
                notice = _reading(event.get("prompt_progress"))
                if notice or is_shown:
                    is_shown = notice is not None
                    self._notify(notice or Notice("progress", ""))
                yield event
        finally:
            if is_shown:
                self._notify(Notice("progress", ""))


def _reading(progress: Json | None) -> Notice | None:
    """Nothing, once the prompt is read or if that takes only a moment."""
    if not progress:
        return None
    new, done = progress["total"] - progress["cache"], progress["processed"] - progress["cache"]
    if not 0 < done < new:
        return None
    seconds = progress["time_ms"] / 1000 * new / done
    if seconds < _SHORT_SECONDS:
        return None
    left = ceil(seconds * (1 - done / new))
    return Notice("progress", f"reading {new:,} tokens, {left // 60}:{left % 60:02} left", done / new)
