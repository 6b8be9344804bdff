"""The embedded model as a client sees it: Chat Completions, over the socket of a process that starts on demand."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from math import ceil
from pathlib import Path

from aitools.config.presets import Provider
from aitools.core.events import Notice, Notify
from aitools.core.messages import Request
from aitools.core.params import Params
from aitools.providers.local import bare_sql, files, header, resident
from aitools.providers.local.bare_calls import with_json_calls
from aitools.providers.protocols.base import Delta, Json, present
from aitools.providers.protocols.chat_completions import ChatCompletionsAdapter
from aitools.providers.protocols.draft import Draft
from aitools.providers.transport import HttpResponse, Timeouts, Transport

_URL = "http://localhost/v1"  # only the path counts
_DEFAULT_WINDOW = 16384  # memory grows with the window, and many models are trained for far more than a laptop holds
_MAX_TOKENS = 1024  # a small model that has begun to repeat itself would fill the window
_MAX_TOKENS_WITH_REASONING = 4096
_SHORT_SECONDS = 1


def window(model: str, params: Params) -> int | None:
    path = files.find(model)
    return _window(path, params) if path else None


def _window(path: Path, params: Params) -> int:
    return min(header.read(path).window, int(params["context_window"] or _DEFAULT_WINDOW))


class EmbeddedTransport(Transport):
    """Making one downloads the model, if need be. Each request finds or starts the process anew."""

    def __init__(self, model: str, params: Params, notify: Notify) -> None:
        super().__init__(_URL)
        resident.library()  # refuse before the download
        path = files.prepare(model, notify)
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
            request = bare_sql.as_text(request, request.querying)
        body = super().body(request)
        body.setdefault("max_tokens", _MAX_TOKENS_WITH_REASONING if self._reasons else _MAX_TOKENS)
        if self._must_query(request):
            body.pop("response_format", None)
            # llama.cpp takes a grammar beside tools only if none is to be called.
            body |= {"grammar": bare_sql.ONLY_A_QUERY, "tool_choice": "none"}
        failed = [result.call_id for message in self.history(request) for result in message.results if result.is_error]
        for_template = {"enable_thinking": self._reasons, **present(failed_calls=failed)}
        return body | {"chat_template_kwargs": for_template, "return_progress": self.params["stream"]}

    def enforces(self, request: Request) -> bool:
        """A schema rules out a query, so it is enforced only once one has been made. `body` drops it if one is due."""
        querying, has_results = request.querying, any(message.results for message in request.messages)
        if querying and (self._must_query(request) or (has_results and not querying.is_due)):
            request = bare_sql.as_text(request, querying)
        return super().enforces(request)

    def read(self, events: Iterator[Json], draft: Draft, request: Request) -> Iterator[Delta]:
        events = with_json_calls(self._with_progress(events), [tool.name for tool in request.tools])
        if request.querying:
            events = bare_sql.with_queries(events, request, request.querying.tool)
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
