"""Discovery asks a provider for its models, checks that it works, and picks a user's first model."""

import time
from contextlib import closing, suppress
from importlib.util import find_spec
from typing import Any

from aitools.config import providers, settings
from aitools.config.presets import LOCAL, PRESETS, Provider
from aitools.core.errors import AitoolsError, StoreError, UsageError, missing_extra
from aitools.core.events import Notice, Notify, Reply, ignore
from aitools.core.messages import Request, user_message
from aitools.core.params import Layer, Params, resolve
from aitools.protocols.adapter import ModelInfo
from aitools.providers.client import Client
from aitools.providers.model import Meter

LIST_SECONDS = 30
CHECK_PARAMS: Layer = {"max_tokens": 16, "fallback": None}  # Some providers refuse a lower limit.

_PROBE_SECONDS = 2  # An Ollama that is running answers at once.
_MODELS_SHOWN = 5


def models(name: str, params: Layer, notify: Notify) -> list[ModelInfo]:
    with closing(Client(resolve([params, {"model": f"{name}:any", "fallback": None}]), notify)) as client:
        return client.models()


def with_model(choice: str, notify: Notify) -> str:
    """Return PROVIDER[:MODEL] in its canonical form. A server with no default is asked, in case it has one model."""
    name, _, model = choice.partition(":")
    if model or providers.spelling(name) not in providers.names() or (provider := providers.find(name)).model:
        return providers.canonical_model(choice)
    offered = [each.name for each in models(name, {"retries": 0, "timeout": LIST_SECONDS}, notify) if each.chats]
    if len(offered) != 1:
        listed = ", ".join(offered[:_MODELS_SHOWN]) + (", ..." if len(offered) > _MODELS_SHOWN else "")
        raise UsageError(f"name a model, as {provider.name}:MODEL; it has {listed or 'none'}")
    return f"{provider.name}:{offered[0]}"


def check_setup(model: str) -> Provider:
    """Return a model's provider, or refuse a model that surely cannot be reached. Nothing is sent."""
    with closing(Client(resolve([{"model": model}]), ignore)) as client:
        client.check_setup()
        return client.provider


def check(params: Params, notify: Notify, meter: Meter) -> dict[str, Any]:
    """Ask the model for a word. Only that proves the address, the key, the credit and the model's name."""
    started = time.monotonic()
    with closing(Client(params, notify, meter=meter)) as client:
        *_, reply = client.stream(Request([user_message("Say OK.")]))
        assert isinstance(reply, Reply)
        seconds = round(time.monotonic() - started, 2)
        provider = client.provider
        found = {"url": provider.url, "key": providers.key_source(provider), "window": client.window()}
        return {"model": client.model, "status": "ok", **found, "seconds": seconds}


def first_pick(notify: Notify, *, save: bool = True) -> str:
    """Choose a model for a user who has none: a running Ollama's, the embedded one, or one whose key is at hand.

    The choice is saved, and then changes only on request.
    """
    found = _pick_ollama() or _pick_embedded() or _pick_by_key()
    if found is None:
        raise _no_model_error()
    model, reason = found
    fate = ""
    if save:
        try:
            with settings.edit() as stored:
                if stored["params"].get("model"):  # Another first send was quicker.
                    return str(stored["params"]["model"])
                stored["params"]["model"] = model
                providers.pin(stored, model.partition(":")[0])
            fate = " from now on"
        except StoreError:
            fate = " (the choice could not be saved)"
    advice = "'ai-provider use PROVIDER:MODEL' changes that"
    notify(Notice("warning", f"no model was set, so {model} is used{fate}: {reason}; {advice}"))
    return model


def _pick_ollama() -> tuple[str, str] | None:
    url = providers.find("ollama").url
    with suppress(AitoolsError):
        # Ollama passes its "cloud" models on to another host, which nobody has agreed to yet.
        for model in models("ollama", {"retries": 0, "timeout": _PROBE_SECONDS}, ignore):
            if model.chats and not model.is_remote:
                return f"ollama:{model.name}", f"Ollama is running at {url}"
    return None


def _pick_embedded() -> tuple[str, str] | None:
    return (providers.canonical_model(LOCAL), "it runs on this machine") if find_spec("xllamacpp") else None


def _pick_by_key() -> tuple[str, str] | None:
    for provider in map(providers.find, PRESETS):
        if provider.needs_key and provider.model and provider.url and (source := providers.key_source(provider)):
            return f"{provider.name}:{provider.model}", f"its key comes from {source}, and it is at {provider.url}"
    return None


def _no_model_error() -> UsageError:
    install = str(missing_extra(LOCAL, "")).splitlines()[-1].strip()
    keyed = next((name for name, preset in PRESETS.items() if providers.key_variable_set(preset)), None)
    hosted = (
        f"{keyed} has a key but no default model; run 'ai-provider use {keyed}:MODEL'"
        if keyed and PRESETS[keyed].needs_key
        else "set its key, such as OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY"
    )
    return UsageError(
        "no model is set, and none was found. There are three ways to get one:\n"
        "  Ollama: start it and pull a model (any other server: 'ai-provider add NAME --url URL')\n"
        f"  the embedded model, in the extra 'local': {install}\n"
        f"  a hosted provider: {hosted}"
    )
