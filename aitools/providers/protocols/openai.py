"""What both of OpenAI's protocols share: the list of models, the prompt cache and the report of usage."""

from collections.abc import Iterator

from aitools.config import addresses
from aitools.config.presets import PRESETS
from aitools.core.messages import Request, Usage
from aitools.providers import billing, llamacpp
from aitools.providers.failures import Fault
from aitools.providers.protocols.base import Adapter, Fetch, Json, ModelInfo, is_lone, present
from aitools.providers.protocols.draft import count

_WINDOW_FIELDS = ("context_length", "context_window", "max_context_length", "max_model_len")
_EXPLICIT = {"mode": "explicit"}
_CACHE_READ_FIELDS = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
_CACHE_WRITE_FIELDS = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")


class OpenAIAdapter(Adapter):
    def models(self, fetch: Fetch) -> Iterator[ModelInfo]:
        listing = fetch("../models" if addresses.DEPLOYMENTS in str(self.provider.url) else "models", None)
        for model in listing if isinstance(listing, list) else listing["data"]:
            sizes = [*(count(model, field) for field in _WINDOW_FIELDS), count(model, "meta", "n_ctx")]
            yield ModelInfo(model["id"], next(filter(None, sizes), None))

    def window(self, fetch: Fetch) -> int | None:
        if not self.provider.lists_windows and any(self.provider.url == preset.url for preset in PRESETS.values()):
            return None
        may_be_llamacpp = not self.provider.needs_key or addresses.is_loopback(str(self.provider.url))
        return (may_be_llamacpp and llamacpp.properties(fetch).window) or super().window(fetch)

    def adjust(self, fault: Fault, sent: Json) -> bool:
        if self._places_cache() and "prompt_cache" in fault.detail:  # a gateway that is behind the times
            self.provider = self.provider._replace(cache_breakpoints=False)
            return True
        return False

    def _places_cache(self) -> bool:
        return self.provider.cache_breakpoints and self.traits.cache_breakpoints

    def _cache_options(self, request: Request) -> Json:
        return {"prompt_cache_options": _EXPLICIT} if self._places_cache() and is_lone(request) else {}

    def _cached_part(self, kind: str, system: str) -> list[Json] | None:
        """The system message with a cache breakpoint after it, where the model takes one."""
        return [{"type": kind, "text": system, "prompt_cache_breakpoint": _EXPLICIT}] if self._places_cache() else None


def read_usage(reported: Json, sent: str, written: str, tier: object) -> Usage:
    """`sent` and `written` are the protocol's names for the two counts."""
    input, output = count(reported, sent), count(reported, written)
    places = (reported.get(f"{sent}_details"), reported)
    cached = max(count(place, name) for place in places for name in _CACHE_READ_FIELDS)
    cache_write = max(count(place, name) for place in places for name in _CACHE_WRITE_FIELDS)
    reasoning = count(reported, f"{written}_details", "reasoning_tokens")
    # xAI and Gemini count reasoning only in the total. Some gateways do the same with cached input.
    apart = count(reported, "total_tokens") - input - output
    if input and apart > 0 and (apart == reasoning or (not reasoning and apart != cached + cache_write)):
        output, reasoning = output + apart, apart
    elif apart == cached + cache_write or input < cached + cache_write:
        input += cached + cache_write
    tier = billing.tier_of(reported | present(service_tier=tier))
    return Usage(input, output, cached, billing.reported_cost(reported), cache_write, reasoning, tier)
