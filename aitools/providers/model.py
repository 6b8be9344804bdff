"""A ModelClient asks one model, and tries again until it has an answer or an error that must stand.

Each try is first shown to a `Meter`, which counts its cost and may limit its answer or stop it.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any, Literal, NamedTuple

from aitools.config import providers
from aitools.config.presets import Provider
from aitools.core import codec, messages
from aitools.core.errors import AitoolsError, NoToolsError, UsageError
from aitools.core.events import Notice, Notify, Reply
from aitools.core.messages import Request, Usage
from aitools.core.params import PARAMS, Params, api_patch, model_of
from aitools.protocols import billing
from aitools.protocols.adapter import (
    Adapter,
    Delta,
    Draft,
    Fetch,
    Json,
    ModelInfo,
    adapter_for,
    capability_for,
    schema_in_words,
)
from aitools.protocols.faults import Fault
from aitools.protocols.stream import LlamaProperties, ReplyReader, expecting, is_llama_server, llama_properties
from aitools.protocols.transport import HttpResponse, Session, Timeouts, Transport
from aitools.providers import refusals
from aitools.providers.retry import Retry, Throttle

# A model's window and a server's properties are only worth a short wait.
_PROBE_SILENCE_SECONDS = 3
_PROBE_SECONDS = 10
_MAX_ADJUSTMENTS = 12  # This is enough to halve the highest limit on an answer down to the lowest.
_NEAR_LIMIT = 0.9  # Servers differ a little in what they count against a limit.


class ModelCall(NamedTuple):
    """A ModelCall is one request that is about to be sent."""

    provider: Provider
    model: str
    request: Request
    terms: billing.Terms
    max_output: Callable[[], int]  # It gives the highest limit that the model accepts, which only a cap needs to know.
    was_cut_off: bool  # An earlier try reached a provisional limit.


Ending = Literal["whole", "length", "lost", "stopped"]


class AnswerSeen(NamedTuple):
    """This says how much of an answer came, and how it ended. If it was `lost`, the provider may have written on."""

    characters: int
    ending: Ending


Settle = Callable[[Usage | None, AnswerSeen], Usage | None]
"""A Settle is called once, however a call ends, with its usage and what it wrote. It gives the usage its cost.

The usage is zeros if the provider did no work, and None if it may have done some but reported none.
"""


class Allowance(NamedTuple):
    """An Allowance is the limit on an answer for which money has been set aside.

    An answer that reaches a provisional limit is asked for again. One that reaches any other ends in `error`, unless
    that limit is the model's own.
    """

    tokens: int
    is_provisional: bool = False
    error: AitoolsError | None = None

    def has_cut_off(self, draft: Draft) -> bool:
        """Tell whether the answer ended at this limit, and not sooner, as it does when the window is full."""
        written = draft.usage.output if draft.usage else 0
        return draft.finish == "length" and not 0 < written < self.tokens * _NEAR_LIMIT


class Permit(NamedTuple):
    """A Permit is a meter's consent to one call."""

    settle: Settle = lambda usage, written: usage
    allowance: Allowance | None = None


Meter = Callable[[ModelCall], Permit]
"""A Meter sees every call before it is sent, retries and fallbacks too. It may stop one with an `AitoolsError`."""


class _Attempt(NamedTuple):
    """This says how the next try of a request is made, after what the earlier ones have shown."""

    adapter: Adapter
    request: Request
    adjustments: int = 0
    max_output: int | None = None  # The server refused a higher limit on the answer.
    is_models_limit: bool = False  # It would refuse a higher one whatever the request.
    throttled_limit: int | None = None  # A higher limit ran into the provider's rate limit.
    was_cut_off: bool = False


class _Sent(NamedTuple):
    """This is one try, as it went to the server."""

    adapter: Adapter
    request: Request
    body: Json
    key: providers.Key | None
    allowance: Allowance | None

    @property
    def is_provisional(self) -> bool:
        """Tell whether the answer is asked for again if it reaches its limit."""
        return bool(self.allowance and self.allowance.is_provisional)


class ModelClient:
    """This asks one model at one provider. Many threads may share it, and what a refusal teaches one serves all."""

    def __init__(self, params: Params, notify: Notify, meter: Meter | None) -> None:
        self.provider, name = providers.resolve(model_of(params))
        self.model = f"{self.provider.name}:{name}"
        self.origin = f"{self.provider.url or self.provider.name} {name}"
        self._params, self._notify, self._meter = params, notify, meter
        self._patch, self._terms = api_patch(params), billing.terms_of(params)
        make_adapter = _imported(self.provider.adapter) if self.provider.adapter else adapter_for
        self.adapter: Adapter = make_adapter(self.provider, name, params)
        self._throttle = Throttle()
        self._probe_timeouts = Timeouts(_PROBE_SILENCE_SECONDS, min(_PROBE_SECONDS, params["deadline"]))
        self._transport = Transport(self.provider.url) if self.provider.url else None
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._failure: AitoolsError | None = None
        self._llama_properties: LlamaProperties | None = None

    @cached_property
    def _learned_limit(self) -> refusals.LearnedLimit:
        return refusals.LearnedLimit(self.origin)

    def body(self, request: Request) -> Json:
        """Return the body of the first try at a request."""
        request = self._checked(request)
        return self._body(self.adapter, _with_usable_schema(self.adapter, request))

    def stream(self, request: Request) -> Iterator[Delta | Reply]:
        """Yield the answer's text as it comes, and then one `Reply`. Nothing is tried again once text has come."""
        request = self._checked(request)  # This comes before any key command or download.
        session = self._connect()
        tokens = messages.estimate_request(request)
        retry = Retry(self.provider.name, self._throttle, self._params, tokens, self._notify)
        attempt = _Attempt(self.adapter, request)
        while True:
            sent, settle = self._prepare(attempt, session.key)
            reader, held = ReplyReader(sent.adapter, sent.request), list[Delta]()
            try:
                deltas = self._call(session, sent, reader, retry, settle)
                if sent.is_provisional:
                    held.extend(deltas)  # Nothing is handed on of an answer that may be asked for again.
                else:
                    yield from deltas
            except Fault as fault:
                if not _came_after_answer(fault, reader.draft):
                    if reader.has_text:
                        raise session.error(_broken_off(fault)) from None
                    attempt = self._next_attempt(fault, attempt, sent, retry, request)
                    continue
            reached = sent.allowance if sent.allowance and sent.allowance.has_cut_off(reader.draft) else None
            if not (reached and reached.is_provisional):
                break
            attempt = attempt._replace(was_cut_off=True, throttled_limit=None)
            retry.restart()
        self._adopt(attempt)
        self._throttle.successes += 1
        yield from held
        if reached and reached.error:
            raise reached.error
        yield from reader.end(self.model)

    def _prepare(self, attempt: _Attempt, key: providers.Key | None) -> tuple[_Sent, Settle]:
        """Build one try, within the limit that the meter allows."""
        adapter = attempt.adapter
        request = _with_usable_schema(adapter, attempt.request)
        body = self._body(adapter, request)  # What cannot be written is refused before it is counted.
        settle, allowance = self._permit(attempt, request)
        if allowance:
            adapter = _with_params(adapter, {**self._params, "max_tokens": allowance.tokens})
            body = self._body(adapter, request)
        return _Sent(adapter, request, body, key, allowance), settle

    def _permit(self, attempt: _Attempt, request: Request) -> Permit:
        def max_output() -> int:
            return attempt.max_output or self._learned_limit.tokens or attempt.adapter.max_output

        call = ModelCall(self.provider, attempt.adapter.model, request, self._terms, max_output, attempt.was_cut_off)
        settle, allowance = self._meter(call) if self._meter else Permit()
        if allowance and attempt.throttled_limit and attempt.throttled_limit < allowance.tokens:
            allowance = Allowance(attempt.throttled_limit, is_provisional=True)
        return Permit(settle, allowance)

    def _next_attempt(self, fault: Fault, attempt: _Attempt, sent: _Sent, retry: Retry, asked: Request) -> _Attempt:
        """Wait until a request that has failed may be sent again, and return how. If it may not, raise the error."""
        session = self._connect()
        if attempt.adjustments < _MAX_ADJUSTMENTS:
            is_renewed = fault.category == "key" and session.renew(sent.key)
            adjusted = attempt if is_renewed else self._adjusted(fault, attempt, sent)
            if adjusted and retry.next_turn():
                return adjusted._replace(adjustments=attempt.adjustments + 1)
        if not retry.again(fault):
            raise session.error(refusals.explained(fault, sent.adapter, asked, self._params)) from None
        if fault.category == "malformed":
            return attempt._replace(request=asked._replace(messages=[*asked.messages, refusals.correction(fault)]))
        if fault.category == "rate" and sent.allowance and not attempt.was_cut_off:
            return attempt._replace(throttled_limit=refusals.throttled_limit(fault, sent.allowance.tokens))
        return attempt

    def _call(
        self, session: Session, sent: _Sent, reader: ReplyReader, retry: Retry, settle: Settle
    ) -> Iterator[Delta]:
        """Send one try, and settle its cost however it ends. Every request to a model passes through here."""
        unreported: Usage | None = None
        ending: Ending = "stopped"
        try:
            timeouts = Timeouts(self._params["timeout"], retry.seconds_left)
            with session.open(sent.adapter, sent.adapter.path(), sent.body, timeouts) as response:
                retry.observe(response.headers)
                properties = self._properties(response, sent.request)
                properties.check_tools(sent.request)
                yield from reader.deltas(response.documents)
                properties.check_finish(reader.draft)
        except Fault as fault:
            retry.observe(fault.headers)
            unreported = Usage() if fault.is_free else None
            ending = _ending_of(fault)
            raise
        finally:
            draft = reader.draft
            if draft.finish:
                ending = "length" if draft.finish == "length" else "whole"
            priced = settle(draft.usage_so_far() or unreported, AnswerSeen(draft.size, ending))
            draft.usage = draft.usage and priced

    def window(self) -> int | None:
        """Return the model's window as the provider states it, if it does."""
        with suppress(AitoolsError, Fault), expecting(self.provider.protocol):
            return self.adapter.window(self._fetcher(self._probe_timeouts))
        return None

    def models(self) -> list[ModelInfo]:
        """Return all the models that the provider offers."""
        retry = Retry(self.provider.name, self._throttle, self._params, 0, self._notify)
        while True:
            timeouts = Timeouts(self._params["timeout"], retry.seconds_left)
            try:
                with expecting(self.provider.protocol):
                    return list(self.adapter.models(self._fetcher(timeouts)))
            except Fault as fault:
                if fault.category == "missing":
                    fault.advising("It has no list of models, or its URL in 'ai-provider list' is wrong.")
                if not retry.again(fault):
                    raise self._connect().error(fault) from None

    def warm(self) -> None:
        """Do the slow imports now, while there is nothing else to do."""
        if self._transport:
            with suppress(AitoolsError):
                self._transport.warm()

    def close(self) -> None:
        self._failure = None
        if self._transport:
            self._transport.close()

    def _connect(self) -> Session:
        """Return the session, which is opened on first use."""
        with self._lock:
            if self._failure:  # Otherwise each waiting thread would run the key command, or the download, again.
                raise self._failure
            try:
                self._session = self._session or self._open_session()
            except AitoolsError as error:
                self._failure = error
                raise
            return self._session

    def _open_session(self) -> Session:
        if self.provider.transport:
            transport = _imported(self.provider.transport)(self.adapter.model, self._params, self._notify)
            self._transport = transport
            return Session(self.provider, transport, None)
        self._note_ignored_variable()
        self._transport = self._transport or Transport(providers.url_of(self.provider))
        return Session(self.provider, self._transport, providers.fetch_key(self.provider))

    def _note_ignored_variable(self) -> None:
        """Tell the user if a variable names another URL than the one that is stored for the provider."""
        name, variable = self.provider.name, self.provider.url_variable
        with suppress(UsageError):
            url = providers.find(name).url if variable else None
            if providers.url_from_environment(self.provider) and providers.build(name, {}).url != url:
                advice = f"'ai-provider add {name} --url URL' moves it"
                self._notify(Notice("note", f"{name} stays at {url}, whatever {variable} says; {advice}"))

    def _fetcher(self, timeouts: Timeouts) -> Fetch:
        """Return a `Fetch` that connects only if it is called, since an adapter may know the answer without it."""
        return lambda path, body: self._connect().fetch(self.adapter, path, body, timeouts)

    def _body(self, adapter: Adapter, request: Request) -> Json:
        body = adapter.body(request)
        return codec.merge_patch(body, self._patch) if self._patch else body

    def _checked(self, request: Request) -> Request:
        """Refuse a request that needs what the provider lacks, and return any other as it can be sent."""
        if "tools" not in self.provider.supports:
            request = request.without_optional_tools()
        for name, param in PARAMS.items():
            if param.to_provider and self._params.get(name) is not None and name not in self.adapter.fields:
                advice = refusals.how_to_unset(name, self._params)
                raise UsageError(f"{self.provider.name} does not support {name}\n{advice}")
        needs = {capability_for(each) for message in request.messages for each in message.attachments}
        needs.update(need for need, asked in (("tools", request.tools), ("schema", request.schema)) if asked)
        if lacking := sorted(needs.difference(self.provider.supports)):
            raise (NoToolsError if lacking == ["tools"] else UsageError)(
                f"{self.provider.name} does not support {' or '.join(lacking)}, which this request or its chat holds\n"
                "Choose another model with -m; 'ai-provider list' shows what each provider supports."
            )
        return request

    def _adjusted(self, fault: Fault, attempt: _Attempt, sent: _Sent) -> _Attempt | None:
        """Return another way to ask, if the server refused only something that the user did not choose."""
        limit = None
        if sent.allowance:
            limit = refusals.lowered_limit(fault, sent.allowance.tokens, messages.most_input(sent.request))
        if not limit and (adapter := refusals.other_adapter(fault, sent.adapter, sent.request, sent.body)):
            return attempt._replace(adapter=_with_params(adapter, self._params))
        if not limit and (without_tools := refusals.without_tools(fault, attempt.request)):
            self._notify(Notice("note", f"{self.model} refused a request with query_data, so it is asked without"))
            return attempt._replace(request=without_tools)
        if sent.allowance and not limit:
            limit = refusals.guessed_limit(fault, sent.allowance.tokens, is_untried=not self._throttle.successes)
        return attempt._replace(max_output=limit, is_models_limit=fault.category == "refused") if limit else None

    def _adopt(self, attempt: _Attempt) -> None:
        """Make later requests in the way that has worked."""
        if not attempt.adjustments:
            return
        adapter = attempt.adapter
        if attempt.max_output and attempt.is_models_limit:
            self._learned_limit.keep(attempt.max_output)
        if adapter.effort != self.adapter.effort:
            wanted = self._params["reasoning_effort"]
            self._notify(Notice("note", f"{self.model} refuses the effort {wanted}, so it gets {adapter.effort}"))
        self.adapter = adapter

    def _properties(self, response: HttpResponse, request: Request) -> LlamaProperties:
        """Return the server's properties. They are fetched once, and only from llama.cpp, and only if they matter."""
        matter = request.tools or self.adapter.provider.protocol == "responses"
        if self._llama_properties is None and matter and is_llama_server(response.headers):
            self._llama_properties = llama_properties(self._fetcher(self._probe_timeouts))
        return self._llama_properties or LlamaProperties()


def _imported(name: str) -> Any:
    """Import the class that a provider's row names as MODULE:CLASS."""
    from pkgutil import resolve_name

    return resolve_name(name)


def _with_params(adapter: Adapter, params: Params) -> Adapter:
    adapter = copy(adapter)
    adapter.params = params
    return adapter


def _with_usable_schema(adapter: Adapter, request: Request) -> Request:
    """Put into words a schema that the provider cannot enforce."""
    if request.schema is None:
        return request
    enforced = adapter.schemas == "any" or (adapter.schemas == "objects" and request.schema.get("type") == "object")
    if enforced and "schema" in adapter.provider.supports and adapter.enforces(request):
        return request
    return schema_in_words(request)


def _ending_of(fault: Fault) -> Ending:
    """Say how an answer ended that the provider did not finish in the usual way."""
    if fault.status:
        return "stopped"
    # The provider has itself ended and rejected such an answer, so it has written no more than was seen or reported.
    return "whole" if fault.category in ("filter", "malformed") else "lost"


def _broken_off(fault: Fault) -> Fault:
    """Return the fault as one that ended an answer of which part may have been shown."""
    if fault.category not in ("filter", "broken", "malformed", "oversize"):
        fault.category, fault.advice = "broken", None
    return fault


def _came_after_answer(fault: Fault, draft: Draft) -> bool:
    """Tell whether the connection was lost only after all of the answer had come."""
    return bool(draft.finish) and fault.category in ("temporary", "deadline") and not fault.status
