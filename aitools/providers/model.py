"""One model, behind one interface, whichever protocol it speaks: its tries, and what it learns from refusals."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy
from typing import NamedTuple

from aitools.config import credentials, providers
from aitools.config.presets import LOCAL, PRESETS, Provider
from aitools.config.settings import ResolvedParams
from aitools.core import codec, tokens
from aitools.core.errors import AitoolsError, NoToolsError, UsageError
from aitools.core.events import Notice, Notify, Reply
from aitools.core.messages import Message, Request, Usage, user_message
from aitools.core.params import API_PREFIX, PARAMS, Params, api_patch
from aitools.providers import llamacpp
from aitools.providers.backoff import Retry, Throttle
from aitools.providers.failures import Fault
from aitools.providers.protocols import schemas
from aitools.providers.protocols.base import Adapter, Delta, Fetch, Json, ModelInfo, adapter_for, capability_for
from aitools.providers.stream import ReplyReader, expecting
from aitools.providers.transport import HttpResponse, Session, Timeouts, Transport

_LOOK_UP_SILENCE = 3
_LOOK_UP_SECONDS = 10
_MAX_ADJUSTMENTS = 6


class ModelCall(NamedTuple):
    """One request that is about to be sent."""

    provider: Provider
    model: str
    params: Params
    request: Request


Settle = Callable[[Usage | None, int], Usage | None]
"""Is called once, however a call ends, with its usage and the size of what it wrote. It gives the usage its cost.

The usage is zeros if the provider did no work, and None if it may have done some but reported none.
"""


class Allowance(NamedTuple):
    """The most tokens of answer that can be paid for, and the error if the answer needs more."""

    tokens: int
    error: AitoolsError


class Permit(NamedTuple):
    settle: Settle = lambda usage, written: usage
    allowance: Allowance | None = None


Meter = Callable[[ModelCall], Permit]
"""Sees every call before it is sent, retries and fallbacks too, and may stop it by raising an `AitoolsError`."""


class ModelClient:
    """Many threads may share one."""

    def __init__(self, params: Params, notify: Notify, meter: Meter | None) -> None:
        self.provider, name = providers.resolve(params["model"])
        self.model = f"{self.provider.name}:{name}"
        self.origin = f"{self.provider.url or self.provider.name} {name}"
        self._params, self._notify, self._meter = params, notify, meter
        self._patch = api_patch(params)
        self._adapter = adapter_for(self.provider, name, params)
        if self.provider.name == LOCAL:
            from aitools.providers.local.engine import EmbeddedAdapter

            self._adapter = EmbeddedAdapter(self.provider, name, params, notify)
        self._throttle = Throttle()
        self._look_up = Timeouts(_LOOK_UP_SILENCE, min(_LOOK_UP_SECONDS, params["deadline"]))
        self._transport = Transport(self.provider.url) if self.provider.url else None
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._failure: AitoolsError | None = None
        self._known: llamacpp.Properties | None = None

    def body(self, request: Request) -> Json:
        self._check(request)
        return self._body(self._adapter, _fit(self._adapter, request))

    def stream(self, request: Request) -> Iterator[Delta | Reply]:
        self._check(request)  # before any key command or download
        session = self._connect()
        retry = Retry(self.provider.name, self._throttle, self._params, tokens.estimate_request(request), self._notify)
        adapter, adjustments, asked = self._adapter, 0, request
        while True:
            fitted, key = _fit(adapter, asked), session.key
            body = self._body(adapter, fitted)  # what cannot be written is refused before it is counted
            call = ModelCall(self.provider, adapter.model, self._params, fitted)
            settle, allowance = self._meter(call) if self._meter else Permit()
            if allowance:
                adapter = _with_params(adapter, {**self._params, "max_tokens": allowance.tokens})
                body = self._body(adapter, fitted)
            reader = ReplyReader(adapter, fitted)
            try:
                yield from self._call(session, adapter, fitted, body, reader, retry, settle)
                break
            except Fault as fault:
                if reader.draft.finish and fault.kind in ("temporary", "deadline") and not fault.status:
                    break  # the connection was lost after the whole answer had come
                if reader.has_text:
                    if fault.kind not in ("filter", "broken", "malformed", "oversize"):
                        fault.kind, fault.advice = "broken", None
                    raise session.error(fault) from None
                can_adjust = adjustments < _MAX_ADJUSTMENTS
                renewed = can_adjust and fault.kind == "key" and session.renew(key)
                adjusted = can_adjust and (adapter if renewed else self._adjusted(fault, adapter, fitted, body))
                if adjusted and retry.next_turn():
                    adapter, adjustments = adjusted, adjustments + 1
                elif not retry.again(fault):
                    raise session.error(self._explained(fault, adapter, request)) from None
                elif fault.kind == "malformed":
                    asked = request._replace(messages=[*request.messages, _correction(fault)])
        if adjustments:
            self._adopt(_with_params(adapter, self._params))
        self._throttle.successes += 1
        if allowance and reader.draft.finish == "length":
            raise allowance.error
        yield from reader.end(self.model)

    def _call(
        self,
        session: Session,
        adapter: Adapter,
        request: Request,
        body: Json,
        reader: ReplyReader,
        retry: Retry,
        settle: Settle,
    ) -> Iterator[Delta]:
        """The one place through which every request to a model passes."""
        unreported: Usage | None = None
        try:
            timeouts = Timeouts(self._params["timeout"], retry.seconds_left)
            with session.open(adapter, adapter.path(), body, timeouts) as response:
                retry.observe(response.headers)
                properties = self._properties(session, response, request)
                properties.check_tools(request)
                yield from reader.deltas(response.documents)
                properties.check_finish(reader.draft)
        except Fault as fault:
            retry.observe(fault.headers)
            unreported = Usage() if fault.is_free else None
            raise
        finally:
            draft = reader.draft
            priced = settle(draft.usage_so_far() or unreported, draft.size)
            draft.usage = draft.usage and priced

    def window(self) -> int | None:
        """The model's window as the provider states it, if it does."""
        with suppress(AitoolsError, Fault), expecting(self.provider.protocol):
            if self.provider.name == LOCAL:
                from aitools.providers.local import engine

                return engine.window(self._adapter.model, self._params)
            return self._adapter.window(self._fetcher(self._connect(), self._look_up))
        return None

    def models(self) -> list[ModelInfo]:
        """All that the provider offers."""
        if self.provider.name == LOCAL:
            from aitools.providers.local import files

            return [ModelInfo(name) for name in files.known()]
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
        return Session(self.provider, self._transport, credentials.fetch(self.provider))

    def _embedded(self) -> Session:
        from aitools.providers.local.engine import EmbeddedTransport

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
            if param.to_provider and self._params[name] is not None and name not in self._adapter.fields:
                raise UsageError(f"{self.provider.name} does not support {name}\n{self._how_to_unset(name)}")
        needs = {capability_for(each) for message in request.messages for each in message.attachments}
        needs.update(need for need, asked in (("tools", request.tools), ("schema", request.schema)) if asked)
        if lacking := sorted(needs.difference(self.provider.supports)):
            raise (NoToolsError if lacking == ["tools"] else UsageError)(
                f"{self.provider.name} does not support {' or '.join(lacking)}, which this request or its chat holds\n"
                "Choose another model with -m; 'ai-provider list' shows what each provider supports."
            )

    def _adjusted(self, fault: Fault, adapter: Adapter, request: Request, body: Json) -> Adapter | None:
        """An adapter that asks in another way, if the server refused only the way in which we asked."""
        provider = adapter.provider
        if fault.status in (404, 405, 501) and not re.search("model|deployment", fault.detail):
            older = provider.older_protocol
            is_moved = older and provider.url != PRESETS[provider.name].url
            if older and is_moved and provider.protocol == PRESETS[provider.name].protocol:
                return adapter_for(provider._replace(protocol=older), adapter.model, self._params)
        if fault.status not in (400, 422) or fault.kind not in ("refused", "window"):
            return None
        adapter = copy(adapter)  # other threads keep the one that they have until this one is known to work
        if request.schema is not None and re.search("schema|response.?(format|mime)|grammar", fault.detail):
            adapter.schemas = "none"
            return adapter
        return adapter if adapter.adjust(fault, body) or adapter.step_effort(fault) else None

    def _adopt(self, adapter: Adapter) -> None:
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
        if self._params[name] is None or not (name in adapter.fields or name.startswith(API_PREFIX)):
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

    def _properties(self, session: Session, response: HttpResponse, request: Request) -> llamacpp.Properties:
        """They are asked for once, and only where the server is llama.cpp and they matter."""
        matter = request.tools or self._adapter.provider.protocol == "responses"
        if self._known is None and matter and llamacpp.is_server(response.headers):
            self._known = llamacpp.properties(self._fetcher(session, self._look_up))
        return self._known or llamacpp.Properties()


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
    return schemas.in_words(request)


def _correction(fault: Fault) -> Message:
    """Asked again in the same words, a model is likely to make the same mistake."""
    return user_message(f"Your last reply was malformed, and the server {codec.scrub(fault.text[:1000])}. Try again.")
