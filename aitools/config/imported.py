"""Which parameters may be taken from a file that someone else wrote: an exported chat, or a prompt file."""

from typing import Any

from aitools.config import models, providers, settings
from aitools.core import params


def is_safe(name: str, value: Any, own_model: str | None = None) -> bool:
    """Whether it leaves the destination and the price to the user. `own_model` is theirs, beside the global one."""
    if name == "fallback":
        return all(is_safe("model", model, own_model) for model in value)
    if name == "model":
        stored = settings.read()
        own = set(filter(None, [stored["params"].get("model"), own_model]))
        chosen = {*stored["providers"], *(providers.spelling(model.partition(":")[0]) for model in own)} - {"local"}
        is_chosen = providers.spelling(value.partition(":")[0]) in chosen
        return value in own or (is_chosen and not models.is_in_cloud(value))
    if name.startswith(params.API_PREFIX):
        # A request field can name a server for the provider to call, or another provider to pass the request to.
        return isinstance(value, bool | int | float | None)
    return name != "price"  # a low one would defeat every cap


def lifts_cap(name: str, value: Any) -> bool:
    """Whether it would take the place of a lower `max_cost` of the user's."""
    own = settings.resolve({})["max_cost"] if name == "max_cost" else None
    return own is not None and value > own
