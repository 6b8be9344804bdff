"""One model, behind one interface, whichever protocol it speaks. Many threads may share a client."""

import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from aitools.config import credentials, providers
from aitools.config.presets import LOCAL, PRESETS
from aitools.core import codec
from aitools.core.errors import AitoolsError, UsageError
from aitools.core.events import Notice, Notify, Reply
from aitools.core.messages import Request
from aitools.core.params import Params, api_patch
from aitools.providers import llamacpp
from aitools.providers.backoff import Backoff
from aitools.providers.failures import Fault
from aitools.providers.protocols import schemas
from aitools.providers.protocols.base import Adapter, Delta, Fetch, Json, ModelInfo, adapter_for, is_image
from aitools.providers.stream import ReplyReader, expecting
from aitools.providers.transport import HttpResponse, Session, Transport

_LOOK_UP_SECONDS = 3
_MAX_ADJUSTMENTS = 3


class Client:
    def __init__(self, params: Params, notify: Notify) -> None:
        self._provider, name = providers.resolve(params["model"])
        self.model = f"{self._provider.name}:{name}"
        self.origin = f"{self._provider.url or self._provider.name} {name}"
        self._params = params
        self._notify = notify
        self._patch = api_patch(params)
        self._adapter = adapter_for(self._provider, name, params)
        if self._provider.name == LOCAL:
            from aitools.providers.local.engine import EmbeddedAdapter

            self._adapter = EmbeddedAdapter(self._provider, name, params, notify)
        self._backoff = Backoff(self._provider.name, params["retries"], notify)
        self._transport = Transport(self._provider.url) if self._provider.url else None
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._failure: AitoolsError | None = None
        self._schemas = self._provider.schemas
        self._known: llamacpp.Properties | None = None

    def body(self, request: Request) -> dict[str, Any]:
        """Exactly what `stream` would send."""
        return self._body(self._adapter, self._fit(request))

    def stream(self, request: Request) -> Iterator[Delta | Reply]:
        """One model call: its text as it comes, then one `Reply`."""
        self._fit(request)  # a lacking capability is reported before any key command or download
        session = self._connect()
        again, adjustments = self._backoff.policy(), 0
        while True:
            self._backoff.wait_for_turn()
            adapter, fitted, key = self._adapter, self._fit(request), session.key
            body, reader = self._body(adapter, fitted), ReplyReader(adapter, fitted)
            try:
                with session.open(adapter, adapter.path(), body, self._params["timeout"]) as response:
                    properties = self._properties(session, response, request)
                    properties.check_tools(request)
                    yield from reader.deltas(response.documents)
                    properties.check_finish(reader.draft)
                break
            except Fault as fault:
                if reader.draft.finish and fault.kind == "temporary" and not fault.status:
                    break  # the connection was lost after the whole answer had come
                if reader.has_text:
                    if fault.kind not in ("filter", "broken"):
                        fault.kind, fault.advice = "broken", None
                elif adjustments < _MAX_ADJUSTMENTS and (
                    session.renew(key) if fault.kind == "key" else self._adjust(fault, adapter, fitted, body)
                ):
                    adjustments += 1
                    continue
                elif again(fault):
                    continue
                if fault.kind == "window":
                    fault.advice = adapter.overflow_advice
                raise session.error(fault) from None
        self._backoff.succeeded()
        yield from reader.end()

    def window(self) -> int | None:
        """The model's window as the provider states it, if it does."""
        with suppress(AitoolsError, Fault), expecting(self._provider.protocol):
            if self._provider.name == LOCAL:
                from aitools.providers.local import engine

                return engine.window(self._adapter.model, self._params)
            return self._adapter.window(self._fetcher(self._connect(), _LOOK_UP_SECONDS))
        return None

    def models(self) -> list[ModelInfo]:
        """All that the provider offers."""
        if self._provider.name == LOCAL:
            from aitools.providers.local import files

            return [ModelInfo(name) for name in files.known()]
        session, again = self._connect(), self._backoff.policy()
        while True:
            self._backoff.wait_for_turn()
            try:
                with expecting(self._provider.protocol):
                    return list(self._adapter.models(self._fetcher(session, self._params["timeout"])))
            except Fault as fault:
                if fault.kind == "missing":
                    fault.advising("It has no list of models, or its URL in 'ai-provider list' is wrong.")
                if not again(fault):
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
                self._session = self._session or (self._embedded() if self._provider.name == LOCAL else self._remote())
            except AitoolsError as error:
                self._failure = error
                raise
            return self._session

    def _remote(self) -> Session:
        self._note_ignored_variable()
        self._transport = self._transport or Transport(providers.url_of(self._provider))
        return Session(self._provider, self._transport, credentials.fetch(self._provider))

    def _embedded(self) -> Session:
        from aitools.providers.local.engine import EmbeddedTransport

        self._transport = EmbeddedTransport(self._adapter.model, self._params, self._notify)
        return Session(self._provider, self._transport, None)

    def _note_ignored_variable(self) -> None:
        name, url, variable = self._provider.name, self._provider.url, self._provider.url_variable
        with suppress(UsageError):
            if providers.url_from_environment(self._provider) and providers.build(name, {}).url != url:
                advice = f"'ai-provider add {name} --url URL' moves it"
                self._notify(Notice("note", f"{name} stays at {url}, whatever {variable} says; {advice}"))

    def _fetcher(self, session: Session, silence: float) -> Fetch:
        return lambda path, body: session.fetch(self._adapter, path, body, silence)

    def _body(self, adapter: Adapter, request: Request) -> Json:
        body = adapter.body(request)
        return codec.merge_patch(body, self._patch) if self._patch else body

    def _fit(self, request: Request) -> Request:
        """Refuse what the provider lacks, and put into words a schema that it cannot enforce."""
        attached = (each for message in request.messages for each in message.attachments)
        needs = {"images" if is_image(attachment) else "pdf" for attachment in attached}
        needs.update(need for need, asked in (("tools", request.tools), ("schema", request.schema)) if asked)
        if lacking := sorted(needs.difference(self._provider.supports)):
            raise UsageError(
                f"{self._provider.name} does not support {' or '.join(lacking)}, which this request or its chat holds\n"
                "Choose another model with -m; 'ai-provider list' shows what each provider supports."
            )
        if request.schema is None:
            return request
        enforced = self._schemas == "any" or (self._schemas == "objects" and request.schema.get("type") == "object")
        if enforced and "schema" in self._provider.supports and self._adapter.enforces(request):
            return request
        return schemas.in_words(request)

    def _adjust(self, fault: Fault, adapter: Adapter, request: Request, body: Json) -> bool:
        """Whether the server refused only the way in which we asked, and another way is now set."""
        provider = adapter.provider
        no_such_path = fault.status in (404, 405, 501) and not re.search("model|deployment", fault.detail)
        if no_such_path and (provider.name, provider.protocol) == ("openai", "responses"):
            # OPENAI_BASE_URL often names a server that copies only the older protocol.
            self._adapter = adapter_for(provider._replace(protocol="chat"), adapter.model, self._params)
            return provider.url != PRESETS["openai"].url
        if fault.status not in (400, 422) or fault.kind not in ("refused", "window"):
            return False
        if request.schema is not None and re.search("schema|response.?(format|mime)|grammar", fault.detail):
            self._schemas = "none"
            return True
        return adapter.adjust(fault, body)

    def _properties(self, session: Session, response: HttpResponse, request: Request) -> llamacpp.Properties:
        """They are asked for once, and only where the server is llama.cpp and they matter."""
        matter = request.tools or self._adapter.provider.protocol == "responses"
        if self._known is None and matter and llamacpp.is_server(response.headers):
            self._known = llamacpp.properties(self._fetcher(session, _LOOK_UP_SECONDS))
        return self._known or llamacpp.Properties()
