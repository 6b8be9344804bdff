"""The client asks the chosen model, and asks its fallbacks in turn when it is down.

A model that fails several times in a row is tried last for a while. Otherwise each record of a long run would sit
through its retries. That a fallback has answered is a warning once for each outage, so that cron sends one mail.
"""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from aitools.config import files, providers
from aitools.config.presets import defaults_for
from aitools.core.errors import AitoolsError, RefusedError, TemporaryError, UsageError, WindowError
from aitools.core.events import Notice, Notify, ReasoningDelta, Reply
from aitools.core.messages import Request
from aitools.core.params import API_PREFIX, PARAMS, Params, model_of
from aitools.protocols.adapter import (
    Delta,
    Json,
    ModelInfo,
)
from aitools.providers.model import Meter, ModelClient

_FAILURES_IN_OUTAGE = 3
_COOL_DOWN_SECONDS = 60


class Client:
    """A Client is the way to a model and its fallbacks. Many threads may share one.

    All but `stream` and `close` concern only the first model.
    """

    def __init__(self, params: Params, notify: Notify, *, meter: Meter | None = None) -> None:
        self._first = ModelClient(params, notify, meter)
        self.provider, self.model, self.origin = self._first.provider, self._first.model, self._first.origin
        self.ask_for_brevity = self._first.adapter.ask_for_brevity
        self.ask_for_scope = self._first.adapter.ask_for_scope
        self._models = [self._first, *(ModelClient(each, notify, meter) for each in fallback_params(params))]
        self._notify = notify
        self._lock = threading.Lock()
        self._down: dict[ModelClient, float] = {}  # Each is worth another try at this time.
        self._failures_in_row: Counter[ModelClient] = Counter()
        self._cause = ""  # This is why the first model last failed.
        self._announced: set[ModelClient] = {self._first}

    def body(self, request: Request) -> Json:
        """Return exactly what `stream` would send."""
        return self._first.body(request)

    def stream(self, request: Request) -> Iterator[Delta | Reply]:
        """Yield the answer's text as it comes, and then one `Reply`.

        A model that is down leads to the next, and so does a fallback that cannot take this request. No answer is
        ever made of two models' text, since `ModelClient` raises no `TemporaryError` once text has come.
        """
        errors: dict[ModelClient, AitoolsError] = {}
        for model in self._in_turn():
            try:
                for event in model.stream(request):
                    # A model may still fail after it has reasoned, so a fallback is announced with its first text.
                    if model not in self._announced and not isinstance(event, ReasoningDelta):
                        self._announce(model)
                    yield self._note_success(model, event) if isinstance(event, Reply) else event
                return
            except TemporaryError as error:
                errors[model] = error
                self._note_failure(model, error)
            except (UsageError, WindowError) as error:
                if model is self._first:
                    raise
                errors[model] = error  # A fallback that cannot take this request is passed over.
            except RefusedError as error:
                if model is not self._first:  # The message begins with the provider's name.
                    error.args = (f"{self._cause}, and the fallback {error}",)
                raise
        raise _with_fallback_errors(errors.pop(self._first), errors)

    def check_setup(self) -> None:
        """Raise a `UsageError` if the model surely cannot be reached. Nothing is sent."""
        self._first.adapter.check_setup()

    def window(self) -> int | None:
        """Return the model's window as the provider states it, if it does."""
        return self._first.window()

    def models(self) -> list[ModelInfo]:
        """Return all the models that the provider offers."""
        return self._first.models()

    def warm(self) -> None:
        """Do the slow imports now, while there is nothing else to do."""
        self._first.warm()

    def close(self) -> None:
        for model in self._models:
            model.close()

    def _in_turn(self) -> Iterator[ModelClient]:
        """Yield the models in their order, but with those that are down last."""
        resting = []
        for model in self._models:
            with self._lock:
                now = time.monotonic()
                is_due = self._down.get(model, now) <= now
                if is_due and model in self._down:
                    self._down[model] = now + _COOL_DOWN_SECONDS  # One request finds out for all.
            if is_due:
                yield model
            else:
                resting.append(model)
        yield from resting

    def _note_failure(self, model: ModelClient, error: TemporaryError) -> None:
        with self._lock:
            self._failures_in_row[model] += 1
            if self._failures_in_row[model] >= _FAILURES_IN_OUTAGE:
                self._down[model] = time.monotonic() + _COOL_DOWN_SECONDS
            if model is self._first:
                self._cause = _first_line(error)

    def _announce(self, model: ModelClient) -> None:
        with self._lock:
            is_news = model not in self._announced
            self._announced.add(model)
        if not is_news:
            return
        text = f"the fallback {model.model} answered, since {self._cause}"
        told = (files.read_cached(self._outage) or {}).get("told")
        told = told if isinstance(told, list) else []
        self._notify(Notice("note" if model.origin in told else "warning", text))
        if model.origin not in told:
            files.write_cached(self._outage, {"told": [*told, model.origin]})

    @cached_property
    def _outage(self) -> Path:
        """Return the file that has the fallbacks which were announced since the first model last answered."""
        return files.model_cache("outages", self.origin)

    def _note_success(self, model: ModelClient, reply: Reply) -> Reply:
        """Take in that a model is up, and return its reply, whose usage names it if it is a fallback."""
        with self._lock:
            self._down.pop(model, None)
            self._failures_in_row[model] = 0
        if model is self._first and len(self._models) > 1:
            with suppress(OSError):
                self._outage.unlink()
        if model is self._first or not reply.message.usage:
            return reply
        return reply._replace(message=reply.message._replace(usage=reply.message.usage._replace(fallback=model.model)))


def fallback_params(params: Params) -> list[Params]:
    """Return the parameters of each fallback, in their order."""
    first = providers.canonical_model(model_of(params)) if params["fallback"] else ""
    names = dict.fromkeys(map(providers.canonical_model, params["fallback"] or ()))
    return [_for_fallback(params, first, name) for name in names if name != first]


def _for_fallback(params: Params, first: str, model: str) -> Params:
    """Return the same parameters, less those that mean something only to the first model's provider."""
    provider = model.partition(":")[0]
    own = cast(dict[str, Any], copy(params))  # A copy still knows where each was set.
    own["model"] = model
    if provider != first.partition(":")[0]:
        own["service_tier"] = None
        for name, value in params.items():
            if name.startswith(API_PREFIX):
                del own[name]
            elif value == PARAMS[name].default:
                own[name] = defaults_for(model).get(name, value)
    return cast(Params, own)


def _with_fallback_errors(first: AitoolsError, others: dict[ModelClient, AitoolsError]) -> AitoolsError:
    """Return the first model's error, with a line for each fallback between its cause and its advice."""
    cause, _, advice = str(first).partition("\n")
    also = [f"The fallback {model.model} failed too: {_first_line(error)}" for model, error in others.items()]
    first.args = ("\n".join([cause, *also, advice]),)
    return first


def _first_line(error: AitoolsError) -> str:
    return str(error).partition("\n")[0]
