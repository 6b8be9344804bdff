"""The client asks a model in whichever protocol it speaks, and asks its fallbacks when it is down."""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any, Literal, NamedTuple, cast

from aitools.config import providers
from aitools.config.presets import LOCAL, PRESETS, Provider, defaults_for
from aitools.config.settings import ResolvedParams
from aitools.core import codec, messages
from aitools.core.errors import AitoolsError, NoToolsError, RefusedError, TemporaryError, UsageError, WindowError
from aitools.core.events import Notice, Notify, ReasoningDelta, Reply
from aitools.core.messages import Message, Request, Usage, user_message
from aitools.core.params import API_PREFIX, PARAMS, Params, api_patch, model_of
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
from aitools.providers.retry import LearnedLimit, Retry, Throttle, guessed, lowered, throttled_limit

_LOOK_UP_SILENCE = 3
_LOOK_UP_SECONDS = 10
_MAX_ADJUSTMENTS = 12  # This is enough to halve the highest limit on an answer down to the lowest.
_NEAR_LIMIT = 0.9  # Servers differ a little in what they count against a limit.
_SCHEMA_REFUSAL = r"schema|grammar|(response|output|text)(_config)?.?(format|mime)|output_config"

# So that each record of a long run does not sit through the retries of a model that is down.
_FAILURES_IN_OUTAGE = 3
_COOL_DOWN_SECONDS = 60


class ModelCall(NamedTuple):
    """One request that is about to be sent."""

    provider: Provider
    model: str
    request: Request
    terms: billing.Terms
    max_output: Callable[[], int]  # It gives the highest limit that the model accepts, which only a cap needs to know.
    was_cut_off: bool  # An earlier try reached a provisional limit.


Ending = Literal["whole", "length", "lost", "stopped"]


class AnswerSeen(NamedTuple):
    """How much of an answer was seen, and how it ended. If contact was `lost`, the provider may have written on."""

    characters: int
    ending: Ending


Settle = Callable[[Usage | None, AnswerSeen], Usage | None]
"""Is called once, however a call ends, with its usage and what it wrote. It gives the usage its cost.

The usage is zeros if the provider did no work, and None if it may have done some but reported none.
"""


class Allowance(NamedTuple):
    """The limit on an answer for which money has been set aside.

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
    settle: Settle = lambda usage, written: usage
    allowance: Allowance | None = None


Meter = Callable[[ModelCall], Permit]
"""Sees every call before it is sent, retries and fallbacks too, and may stop it by raising an `AitoolsError`."""


class _Attempt(NamedTuple):
    """How the next try of a request is made, after what the earlier ones have shown."""

    adapter: Adapter
    request: Request
    adjustments: int = 0
    max_output: int | None = None  # The server refused a higher limit on the answer.
    is_models_limit: bool = False  # It would refuse a higher one whatever the request.
    throttled_limit: int | None = None  # A higher limit ran into the provider's rate limit.
    was_cut_off: bool = False


class _Sent(NamedTuple):
    """One try, as it went to the server."""

    adapter: Adapter
    request: Request
    body: Json
    key: providers.Key | None
    allowance: Allowance | None


class ModelClient:
    """Many threads may share one."""

    def __init__(self, params: Params, notify: Notify, meter: Meter | None) -> None:
        self.provider, name = providers.resolve(model_of(params))
        self.model = f"{self.provider.name}:{name}"
        self.origin = f"{self.provider.url or self.provider.name} {name}"
        self._params, self._notify, self._meter = params, notify, meter
        self._patch, self._terms = api_patch(params), billing.terms_of(params)
        self._adapter = adapter_for(self.provider, name, params)
        if self.provider.name == LOCAL:
            from aitools.embedded.engine import EmbeddedAdapter

            self._adapter = EmbeddedAdapter(self.provider, name, params, notify)
        self.ask_for_brevity = self._adapter.ask_for_brevity
        self._throttle = Throttle()
        self._look_up = Timeouts(_LOOK_UP_SILENCE, min(_LOOK_UP_SECONDS, params["deadline"]))
        self._transport = Transport(self.provider.url) if self.provider.url else None
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._failure: AitoolsError | None = None
        self._known: LlamaProperties | None = None

    @cached_property
    def _learned_limit(self) -> LearnedLimit:
        return LearnedLimit(self.origin)

    def body(self, request: Request) -> Json:
        self._check(request)
        return self._body(self._adapter, _fit(self._adapter, request))

    def stream(self, request: Request) -> Iterator[Delta | Reply]:
        self._check(request)  # before any key command or download
        session = self._connect()
        retry = Retry(
            self.provider.name, self._throttle, self._params, messages.estimate_request(request), self._notify
        )
        attempt = _Attempt(self._adapter, request)
        while True:
            adapter, key = attempt.adapter, session.key
            fitted = _fit(adapter, attempt.request)
            body = self._body(adapter, fitted)  # What cannot be written is refused before it is counted.
            settle, allowance = self._permit(attempt, fitted)
            if allowance:
                adapter = _with_params(adapter, {**self._params, "max_tokens": allowance.tokens})
                body = self._body(adapter, fitted)
            sent = _Sent(adapter, fitted, body, key, allowance)
            reader, held = ReplyReader(adapter, fitted), list[Delta]()
            try:
                deltas = self._call(session, sent, reader, retry, settle)
                if allowance and allowance.is_provisional:
                    held.extend(deltas)  # Nothing is handed on of an answer that may be asked for again.
                else:
                    yield from deltas
            except Fault as fault:
                is_whole = reader.draft.finish and fault.kind in ("temporary", "deadline") and not fault.status
                if not is_whole:  # Otherwise the connection was lost only after all of the answer had come.
                    if reader.has_text:
                        raise session.error(_broken_off(fault)) from None
                    attempt = self._next_attempt(fault, attempt, sent, retry, request)
                    continue
            if not (allowance and allowance.is_provisional and allowance.has_cut_off(reader.draft)):
                break
            attempt = attempt._replace(was_cut_off=True, throttled_limit=None)
            retry.restart()
        self._adopt(attempt)
        self._throttle.successes += 1
        yield from held
        if allowance and allowance.error and allowance.has_cut_off(reader.draft):
            raise allowance.error
        yield from reader.end(self.model)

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
            is_renewed = fault.kind == "key" and session.renew(sent.key)
            adjusted = attempt if is_renewed else self._adjusted(fault, attempt, sent)
            if adjusted and retry.next_turn():
                return adjusted._replace(adjustments=attempt.adjustments + 1)
        if not retry.again(fault):
            raise session.error(self._explained(fault, sent.adapter, asked)) from None
        if fault.kind == "malformed":
            return attempt._replace(request=asked._replace(messages=[*asked.messages, _correction(fault)]))
        if fault.kind == "rate" and sent.allowance and not attempt.was_cut_off:
            return attempt._replace(throttled_limit=throttled_limit(fault, sent.allowance.tokens))
        return attempt

    def _call(
        self, session: Session, sent: _Sent, reader: ReplyReader, retry: Retry, settle: Settle
    ) -> Iterator[Delta]:
        """The one place through which every request to a model passes."""
        unreported: Usage | None = None
        ending: Ending = "stopped"
        try:
            timeouts = Timeouts(self._params["timeout"], retry.seconds_left)
            with session.open(sent.adapter, sent.adapter.path(), sent.body, timeouts) as response:
                retry.observe(response.headers)
                properties = self._properties(session, response, sent.request)
                properties.check_tools(sent.request)
                yield from reader.deltas(response.documents)
                properties.check_finish(reader.draft)
        except Fault as fault:
            retry.observe(fault.headers)
            unreported = Usage() if fault.is_free else None
            ending = "stopped" if fault.status else "lost"
            raise
        finally:
            draft = reader.draft
            if draft.finish:
                ending = "length" if draft.finish == "length" else "whole"
            priced = settle(draft.usage_so_far() or unreported, AnswerSeen(draft.size, ending))
            draft.usage = draft.usage and priced

    def window(self) -> int | None:
        """The model's window as the provider states it, if it does."""
        with suppress(AitoolsError, Fault), expecting(self.provider.protocol):
            if self.provider.name == LOCAL:
                from aitools.embedded import engine

                return engine.window(self._adapter.model, self._params)
            return self._adapter.window(self._fetcher(self._connect(), self._look_up))
        return None

    def models(self) -> list[ModelInfo]:
        """All that the provider offers."""
        if self.provider.name == LOCAL:
            from aitools.embedded import install

            return [ModelInfo(name) for name in install.known()]
        session, retry = self._connect(), Retry(self.provider.name, self._throttle, self._params, 0, self._notify)
        while True:
            timeouts = Timeouts(self._params["timeout"], retry.seconds_left)
            try:
                with expecting(self.provider.protocol):
                    return list(self._adapter.models(self._fetcher(session, timeouts)))
            except Fault as fault:
                if fault.kind == "missing":
                    fault.advising("It has no list of models, or its URL in 'ai-provider list' is wrong.")
                if not retry.again(fault):
                    raise session.error(fault) from None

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
        with self._lock:
            if self._failure:  # or each waiting thread would run the key command, or the download, again
                raise self._failure
            try:
                self._session = self._session or (self._embedded() if self.provider.name == LOCAL else self._remote())
            except AitoolsError as error:
                self._failure = error
                raise
            return self._session

    def _remote(self) -> Session:
        self._note_ignored_variable()
        self._transport = self._transport or Transport(providers.url_of(self.provider))
        return Session(self.provider, self._transport, providers.fetch_key(self.provider))

    def _embedded(self) -> Session:
        from aitools.embedded.engine import EmbeddedTransport

        self._transport = EmbeddedTransport(self._adapter.model, self._params, self._notify)
        return Session(self.provider, self._transport, None)

    def _note_ignored_variable(self) -> None:
        name, variable = self.provider.name, self.provider.url_variable
        with suppress(UsageError):
            url = providers.find(name).url if variable else None
            if providers.url_from_environment(self.provider) and providers.build(name, {}).url != url:
                advice = f"'ai-provider add {name} --url URL' moves it"
                self._notify(Notice("note", f"{name} stays at {url}, whatever {variable} says; {advice}"))

    def _fetcher(self, session: Session, timeouts: Timeouts) -> Fetch:
        return lambda path, body: session.fetch(self._adapter, path, body, timeouts)

    def _body(self, adapter: Adapter, request: Request) -> Json:
        body = adapter.body(request)
        return codec.merge_patch(body, self._patch) if self._patch else body

    def _check(self, request: Request) -> None:
        """Refuse what the provider lacks."""
        for name, param in PARAMS.items():
            if param.to_provider and self._params.get(name) is not None and name not in self._adapter.fields:
                raise UsageError(f"{self.provider.name} does not support {name}\n{self._how_to_unset(name)}")
        needs = {capability_for(each) for message in request.messages for each in message.attachments}
        needs.update(need for need, asked in (("tools", request.tools), ("schema", request.schema)) if asked)
        if lacking := sorted(needs.difference(self.provider.supports)):
            raise (NoToolsError if lacking == ["tools"] else UsageError)(
                f"{self.provider.name} does not support {' or '.join(lacking)}, which this request or its chat holds\n"
                "Choose another model with -m; 'ai-provider list' shows what each provider supports."
            )

    def _adjusted(self, fault: Fault, attempt: _Attempt, sent: _Sent) -> _Attempt | None:
        """Return another way to ask, if the server refused only something that the user did not choose."""
        limit = None
        if sent.allowance:
            limit = lowered(fault, sent.allowance.tokens, messages.most_input(sent.request))
        if not limit and (adapter := self._other_adapter(fault, sent.adapter, sent.request, sent.body)):
            return attempt._replace(adapter=_with_params(adapter, self._params))
        if sent.allowance and not limit:
            limit = guessed(fault, sent.allowance.tokens, is_untried=not self._throttle.successes)
        return attempt._replace(max_output=limit, is_models_limit=fault.kind == "refused") if limit else None

    def _other_adapter(self, fault: Fault, adapter: Adapter, request: Request, body: Json) -> Adapter | None:
        """Return an adapter that asks in another way, if the server refused only the way in which we asked."""
        provider = adapter.provider
        if fault.status in (404, 405, 501) and not re.search("model|deployment", fault.detail):
            older = provider.older_protocol
            is_moved = older and provider.url != PRESETS[provider.name].url
            if older and is_moved and provider.protocol == PRESETS[provider.name].protocol:
                return adapter_for(provider._replace(protocol=older), adapter.model, self._params)
        if fault.status not in (400, 422) or fault.kind not in ("refused", "window"):
            return None
        adapter = copy(adapter)  # other threads keep the one that they have until this one is known to work
        if request.schema is not None and re.search(_SCHEMA_REFUSAL, fault.detail):
            adapter.schemas = "none"
            return adapter
        return adapter if adapter.adjust(fault, body) or adapter.step_effort(fault) else None

    def _adopt(self, attempt: _Attempt) -> None:
        """Make later requests in the way that has worked."""
        if not attempt.adjustments:
            return
        adapter = attempt.adapter
        if attempt.max_output and attempt.is_models_limit:
            self._learned_limit.keep(attempt.max_output)
        if adapter.effort != self._adapter.effort:
            wanted = self._params["reasoning_effort"]
            self._notify(Notice("note", f"{self.model} refuses the effort {wanted}, so it gets {adapter.effort}"))
        self._adapter = adapter

    def _explained(self, fault: Fault, adapter: Adapter, request: Request) -> Fault:
        """The fault, with advice that names whichever of the user's settings or tools it is about."""
        if fault.kind == "window" and fault.window and (self._params["max_tokens"] or 0) >= fault.window:
            fault.kind = "refused"  # no request would fit, however much were left out
            return fault.advising(self._how_to_unset("max_tokens"))
        if fault.kind == "window":
            fault.advice = adapter.overflow_advice
        elif fault.kind in ("refused", "usage") and fault.status:
            number = re.search(r"\btools[.\[](\d{1,5})\b", fault.detail)
            if number and int(number[1]) < len(request.tools):
                fault.advising(f"That is the tool {request.tools[int(number[1])].name}; --no-tools sends none.")
            elif named := [name for name in self._params if self._is_named(name, adapter, fault)]:
                fault.advising("\n".join(map(self._how_to_unset, named)))
        return fault

    def _is_named(self, name: str, adapter: Adapter, fault: Fault) -> bool:
        """Whether this is a parameter that the user set for the provider, and the error speaks of it."""
        if self._params.get(name) is None or not (name in adapter.fields or name.startswith(API_PREFIX)):
            return False
        if name == "reasoning_effort":
            return bool(re.search(adapter.effort_refusal, fault.detail))
        spellings = [name.rpartition(".")[2], adapter.fields.get(name), adapter.provider.renames.get(name)]
        words = (re.split("_|(?<=[a-z])(?=[A-Z])", spelling) for spelling in spellings if spelling)
        pattern = "|".join("[_ ]?".join(map(re.escape, each)) for each in words)
        return bool(re.search(rf"\b({pattern})\b", fault.detail, re.I))

    def _how_to_unset(self, name: str) -> str:
        if isinstance(self._params, ResolvedParams):
            return self._params.how_to_unset(name)
        return f"{name} is set; 'ai-param' shows where, and 'ai-param unset {name}' removes it."

    def _properties(self, session: Session, response: HttpResponse, request: Request) -> LlamaProperties:
        """They are asked for once, and only where the server is llama.cpp and they matter."""
        matter = request.tools or self._adapter.provider.protocol == "responses"
        if self._known is None and matter and is_llama_server(response.headers):
            self._known = llama_properties(self._fetcher(session, self._look_up))
        return self._known or LlamaProperties()


def _with_params(adapter: Adapter, params: Params) -> Adapter:
    adapter = copy(adapter)
    adapter.params = params
    return adapter


def _fit(adapter: Adapter, request: Request) -> Request:
    """Put into words a schema that the provider cannot enforce."""
    if request.schema is None:
        return request
    enforced = adapter.schemas == "any" or (adapter.schemas == "objects" and request.schema.get("type") == "object")
    if enforced and "schema" in adapter.provider.supports and adapter.enforces(request):
        return request
    return schema_in_words(request)


def _broken_off(fault: Fault) -> Fault:
    """Return the fault as one that ended an answer of which part may have been shown."""
    if fault.kind not in ("filter", "broken", "malformed", "oversize"):
        fault.kind, fault.advice = "broken", None
    return fault


def _correction(fault: Fault) -> Message:
    """Asked again in the same words, a model is likely to make the same mistake."""
    return user_message(f"Your last reply was malformed, and the server {codec.scrub(fault.text[:1000])}. Try again.")


# The way to a model, and to its fallbacks when it is down. Many threads may share a client.


class Client:
    """All but `stream` and `close` concern the first model."""

    def __init__(self, params: Params, notify: Notify, *, meter: Meter | None = None) -> None:
        self._first = ModelClient(params, notify, meter)
        self.provider, self.model, self.origin = self._first.provider, self._first.model, self._first.origin
        self.ask_for_brevity = self._first.ask_for_brevity
        self._models = [self._first, *(ModelClient(each, notify, meter) for each in fallback_params(params))]
        self._notify = notify
        self._lock = threading.Lock()
        self._down: dict[ModelClient, float] = {}  # when each is worth another try
        self._failures: Counter[ModelClient] = Counter()  # in a row
        self._cause = ""
        self._announced: set[ModelClient] = {self._first}

    def body(self, request: Request) -> Json:
        """Exactly what `stream` would send."""
        return self._first.body(request)

    def stream(self, request: Request) -> Iterator[Delta | Reply]:
        """One answer: its text as it comes, then one `Reply`.

        Only a `TemporaryError` leads to the next model, and none is raised once text has come.
        """
        errors: dict[ModelClient, AitoolsError] = {}
        for model in self._in_turn():
            try:
                for event in model.stream(request):
                    if model not in self._announced and not isinstance(event, ReasoningDelta):
                        self._announce(model)
                    yield self._answered(model, event) if isinstance(event, Reply) else event
                return
            except TemporaryError as error:
                errors[model] = error
                self._failed(model, error)
            except (UsageError, WindowError) as error:
                if model is self._first:
                    raise
                errors[model] = error  # a fallback that cannot take this request is passed over
            except RefusedError as error:
                if model is not self._first:
                    error.args = (f"{self._cause}, and the fallback {error}",)
                raise
        first = errors.pop(self._first)
        cause, _, advice = str(first).partition("\n")
        also = [f"The fallback {model.model} failed too: {_first_line(error)}" for model, error in errors.items()]
        first.args = ("\n".join([cause, *also, advice]),)
        raise first

    def window(self) -> int | None:
        """The model's window as the provider states it, if it does."""
        return self._first.window()

    def models(self) -> list[ModelInfo]:
        """All that the provider offers."""
        return self._first.models()

    def warm(self) -> None:
        """Do the slow imports now, while there is nothing else to do."""
        self._first.warm()

    def close(self) -> None:
        for model in self._models:
            model.close()

    def _in_turn(self) -> Iterator[ModelClient]:
        """The models in their order, but with those that are down last."""
        resting = []
        for model in self._models:
            with self._lock:
                now = time.monotonic()
                is_due = self._down.get(model, now) <= now
                if is_due and model in self._down:
                    self._down[model] = now + _COOL_DOWN_SECONDS  # one request finds out for all
            if is_due:
                yield model
            else:
                resting.append(model)
        yield from resting

    def _failed(self, model: ModelClient, error: TemporaryError) -> None:
        with self._lock:
            self._failures[model] += 1
            if self._failures[model] >= _FAILURES_IN_OUTAGE:
                self._down[model] = time.monotonic() + _COOL_DOWN_SECONDS
            if model is self._first:
                self._cause = _first_line(error)

    def _announce(self, model: ModelClient) -> None:
        with self._lock:
            is_news = model not in self._announced
            self._announced.add(model)
        if is_news:
            self._notify(Notice("warning", f"the fallback {model.model} answered, since {self._cause}"))

    def _answered(self, model: ModelClient, reply: Reply) -> Reply:
        with self._lock:
            self._down.pop(model, None)
            self._failures[model] = 0
        if model is self._first or not reply.message.usage:
            return reply
        return reply._replace(message=reply.message._replace(usage=reply.message.usage._replace(fallback=model.model)))


def fallback_params(params: Params) -> list[Params]:
    """Return the parameters of each fallback, in their order."""
    first = providers.canonical_model(model_of(params)) if params["fallback"] else ""
    names = dict.fromkeys(map(providers.canonical_model, params["fallback"] or ()))
    return [_for_fallback(params, first, name) for name in names if name != first]


def _for_fallback(params: Params, first: str, model: str) -> Params:
    """The same parameters, less those that mean something only to the first model's provider."""
    provider = model.partition(":")[0]
    own = cast(dict[str, Any], copy(params))  # a copy still knows where each was set
    own["model"] = model
    if provider != first.partition(":")[0]:
        own["service_tier"] = None
        for name, value in params.items():
            if name.startswith(API_PREFIX):
                del own[name]
            elif value == PARAMS[name].default:
                own[name] = defaults_for(model).get(name, value)
    return cast(Params, own)


def _first_line(error: AitoolsError) -> str:
    return str(error).partition("\n")[0]
