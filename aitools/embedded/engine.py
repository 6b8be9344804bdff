"""This adapter and transport make the embedded model a provider. Its row in `PRESETS` names them.

The model speaks Chat Completions over a Unix socket. It often writes a tool call as plain text, as JSON without its
tags or as a block of SQL, so the adapter turns such bare calls into true ones.
"""

import re
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from math import ceil
from pathlib import Path
from typing import NamedTuple

from aitools.core import codec
from aitools.core.events import Notice, Notify
from aitools.core.messages import Request
from aitools.core.params import Params
from aitools.core.records import new_id
from aitools.embedded import gguf_files, install, prompts, resident
from aitools.embedded.prompts import SQL_FENCE
from aitools.protocols.adapter import Delta, Draft, Fetch, Json, ModelInfo, present
from aitools.protocols.openai import ChatCompletionsAdapter
from aitools.protocols.transport import HttpResponse, Timeouts, Transport

_JSON_CALL_OPENING = '{"name":'
_OPENING_CHARACTERS = 50  # These leave room for any white space in the opening.
# An example is {"name": "get_weather", "arguments": {"city": "Oslo"}}
_JSON_CALL = re.compile(
    r"""
    ^[ ]* \{ \s*                            # It starts a line,
    "name": \s* "(?P<name>[^"]+)", \s*
    "arguments": \s* (?P<arguments>.*) \}
    \s* (?:</tool_call>\s*)? \Z             # and ends the reply, perhaps with only its closing tag.
    """,
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_QUERY_GRAMMAR = r'root ::= "```sql\n" [^`]+ "```"'

_URL = "http://localhost/v1"  # On a Unix socket, only the path counts.
_DEFAULT_WINDOW = 16384  # Memory grows with the window, and many models are trained for far more than a laptop holds.
_MAX_TOKENS = 1024  # A small model that has begun to repeat itself would fill the window.
_MAX_TOKENS_WITH_REASONING = 4096
_MIN_PROGRESS_SECONDS = 1  # A bar that is shown for less would only flicker.


class BareCall(NamedTuple):
    """A tool call that the model wrote as plain text, and the `remark` that it wrote before it."""

    remark: str
    name: str
    arguments: str


def _with_bare_calls(
    events: Iterator[Json], showable: Callable[[str], int], find: Callable[[str], BareCall | None]
) -> Iterator[Json]:
    """Pass on Chat Completions events, with the call that `find` sees in the whole reply made a true call.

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
    """Turn JSON that calls one of `tools` into a true call. Text is held back only while all of it may be one.

    The arguments may be malformed. The model is then told so, as with any other call, and can try again.
    """

    def showable(text: str) -> int:
        opening = re.sub(r"\s", "", text[:_OPENING_CHARACTERS])[: len(_JSON_CALL_OPENING)]
        return 0 if _JSON_CALL_OPENING.startswith(opening) else len(text)

    def find(text: str) -> BareCall | None:
        found = _JSON_CALL.search(text)
        if not found or found["name"] not in tools:
            return None
        return BareCall(text[: found.start()], found["name"], found["arguments"])

    return _with_bare_calls(events, showable, find) if tools else events


def with_queries(events: Iterator[Json], request: Request, tool: str) -> Iterator[Json]:
    """Turn the first block of SQL in the reply into a call. What follows it is dropped, since it can only be a guess.

    Once there is a result, an answer may quote its query. Only a reply that starts with a block is then a call.
    """
    has_result = any(map(prompts.can_answer_from, request.messages[-1].results))

    def start(text: str) -> int:
        """Return the offset at which the block starts, or may turn out to start."""
        at = text.find(SQL_FENCE)
        if at < 0:
            at = len(text) - max(size for size in range(len(SQL_FENCE)) if text.endswith(SQL_FENCE[:size]))
        return len(text) if has_result and text[:at].strip() else at

    def find(text: str) -> BareCall | None:
        at = start(text)
        block = re.match(f"(?s){SQL_FENCE}(.*?)```", text[at:])
        return block and BareCall(text[:at], tool, codec.dumps({"sql": block[1].strip()}))

    return _with_bare_calls(events, start, find)


class EmbeddedAdapter(ChatCompletionsAdapter):
    """This speaks Chat Completions, with the guidance and the grammar that a small model needs."""

    ask_for_brevity = prompts.ONE_SENTENCE
    ask_for_scope = prompts.TOPIC_OR_WHOLE

    def check_setup(self) -> None:
        install.find(self.model)  # This refuses a path with nothing there.

    def models(self, fetch: Fetch) -> Iterator[ModelInfo]:
        return map(ModelInfo, install.known())

    def window(self, fetch: Fetch) -> int | None:
        path = install.find(self.model)
        return _window(path, self.params) if path else None

    def body(self, request: Request) -> Json:
        request = prompts.without_hopeless_lookups(request)
        must_query = self._must_query(request)
        if request.querying:
            request = prompts.queries_as_text(request, request.querying)
        body = super().body(request)
        body.setdefault("max_tokens", _MAX_TOKENS_WITH_REASONING if self._reasons else _MAX_TOKENS)
        if must_query:
            body.pop("response_format", None)
            # llama.cpp takes a grammar beside tools only if none is to be called.
            body |= {"grammar": _QUERY_GRAMMAR, "tool_choice": "none"}
        failed = [result.call_id for message in self.history(request) for result in message.results if result.is_error]
        for_template = {"enable_thinking": self._reasons, **present(failed_calls=failed)}
        return body | {"chat_template_kwargs": for_template, "return_progress": self.params["stream"]}

    def enforces(self, request: Request) -> bool:
        """A schema rules out a query, so it is enforced only once one has been made. `body` drops it if one is due."""
        request = prompts.without_hopeless_lookups(request)
        has_queried = any(message.results for message in request.messages) and not prompts.is_query_due(request)
        if request.querying and (has_queried or self._must_query(request)):
            request = prompts.queries_as_text(request, request.querying)
        return super().enforces(request)

    def read(self, events: Iterator[Json], draft: Draft, request: Request) -> Iterator[Delta]:
        request = prompts.without_hopeless_lookups(request)
        events = with_json_calls(events, [tool.name for tool in request.tools])
        if request.querying:
            events = with_queries(events, request, prompts.called_by_block(request.querying))
        return super().read(events, draft, request)

    @property
    def _reasons(self) -> bool:
        return self.params["reasoning_effort"] not in (None, "none")

    def _must_query(self, request: Request) -> bool:
        """Tell whether to force a query. Its grammar leaves no room to reason first, so a reasoning model chooses."""
        return prompts.is_query_due(request) and not self._reasons


class EmbeddedTransport(Transport):
    """This sends each request to the model's process, which it finds or starts. Making one downloads the model."""

    def __init__(self, model: str, params: Params, notify: Notify) -> None:
        super().__init__(_URL)
        resident.library()  # A missing extra is reported before the download.
        path = install.prepare(model, notify)
        self._notify = notify
        self._resident = resident.Resident(path, _window(path, params), params["keep_alive"], notify)

    @contextmanager
    def open(self, url: str, headers: Mapping[str, str], body: object, timeouts: Timeouts) -> Iterator[HttpResponse]:
        with (
            # The server's properties are fetched in the midst of a request, which must not wait for itself to end.
            nullcontext() if body is None else self._resident.use(min(timeouts)),
            resident.socket_path() as socket,
            closing(Transport(self.url, socket)) as transport,
            transport.open(url, headers, body, timeouts) as response,
            closing(self._with_progress(response.documents)) as documents,
        ):
            yield response._replace(documents=documents)

    def close(self) -> None:
        self._resident.close()

    def _with_progress(self, events: Iterator[Json]) -> Generator[Json, None, None]:
        """Pass on the events, and meanwhile show how far the model has read."""
        is_shown = False
        try:
            for event in events:
                notice = _progress_notice(event.get("prompt_progress"))
                if notice or is_shown:
                    is_shown = notice is not None
                    self._notify(notice or Notice("progress", ""))
                yield event
        finally:
            if is_shown:
                self._notify(Notice("progress", ""))


def _window(path: Path, params: Params) -> int:
    return min(gguf_files.read_header(path).window, params["context_window"] or _DEFAULT_WINDOW)


def _progress_notice(progress: Json | None) -> Notice | None:
    """Say how much of the prompt has been read. Return None once all of it has, or if it takes only a moment."""
    if not progress:
        return None
    new, done = progress["total"] - progress["cache"], progress["processed"] - progress["cache"]
    if not 0 < done < new:
        return None
    seconds = progress["time_ms"] / 1000 * new / done
    if seconds < _MIN_PROGRESS_SECONDS:
        return None
    left = ceil(seconds * (1 - done / new))
    return Notice("progress", f"reading {new:,} tokens, {left // 60}:{left % 60:02} left", done / new)
