"""A request's settings and a reply's usage bear on the bill, and are read here in the same way for all providers."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from aitools.core.params import Params, api_patch

_STANDARD_TIERS = (
    *("default", "standard", "standard_only", "auto", "on_demand"),
    *("unspecified", "traffic_type_unspecified"),
)
_STANDARD_REGIONS = ("global", "not_available")
_LIMIT_FIELDS = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens"),
    *("num_predict", "n_predict"),
)
_CHOICES_FIELDS = ("n", "best_of", "candidateCount", "candidate_count")
_MAX_TIER_LENGTH = 40
_MAX_DOLLARS = 10**13
_TICKS_PER_DOLLAR = 10**10  # This is xAI's unit.


class Terms(NamedTuple):
    """Terms are what the parameters ask for, as far as it changes the cost. The `api.*` ones override the others."""

    tier: str | None
    max_tokens: int | None
    choices: int  # The provider writes this many answers, and charges for each.
    uncappable: str | None  # This field of `api.*` removes the limit on the answer, or names another model.


def terms_of(params: Params) -> Terms:
    patch = api_patch(params)
    fields = dict(_settings_in(patch))
    limits = {name: fields[name] for name in _LIMIT_FIELDS if name in fields}
    removed = [name for name, limit in limits.items() if not _is_count(limit)]
    asked: list[Any] = [params["max_tokens"], *limits.values()]
    return Terms(
        tier_of({"service_tier": params["service_tier"]} | patch),
        max(filter(_is_count, asked), default=None),
        max(filter(_is_count, (fields.get(name, 1) for name in _CHOICES_FIELDS)), default=1),
        "model" if "model" in patch else next(iter(removed), None),
    )


def tier_of(fields: Mapping[str, Any]) -> str | None:
    """Name the class of service that a request's body or a reply's usage states.

    Anthropic's speed, region and hour-long cache change the price as a tier does, so they become part of the name.
    """
    names = (_word(fields.get(name)) for name in ("serviceTier", "trafficType", "service_tier"))
    tier = next(filter(None, names), "").removeprefix("on_demand_")  # Vertex spells `flex` as ON_DEMAND_FLEX.
    extras = []
    if (speed := _word(fields.get("speed"))) and speed != "standard":
        extras.append(speed)
    if (region := _word(fields.get("inference_geo"))) and region not in _STANDARD_REGIONS:
        extras.append(f"geo-{region}")
    if _inner(fields, "cache_creation", "ephemeral_1h_input_tokens") or _inner(fields, "cache_control", "ttl") == "1h":
        extras.append("cache-1h")
    if not extras:
        return tier or None
    return "+".join(extras if is_standard(tier) else [tier, *extras])


def is_standard(tier: str | None) -> bool:
    return not tier or tier in _STANDARD_TIERS


def reported_cost(usage: Mapping[str, Any]) -> float | None:
    """Return the dollars that a reply's usage states, or None if it does not state all of them."""
    stated = [
        _dollars(usage.get("cost")),
        _dollars(_inner(usage, "cost", "total_cost")),
        _dollars(usage.get("total_cost")),
        _dollars(usage.get("estimated_cost")),
    ]
    if ticks := _dollars(usage.get("cost_in_usd_ticks")):
        stated.append(ticks / _TICKS_PER_DOLLAR)
    cost = next((each for each in stated if each is not None), None)
    if not usage.get("is_byok"):
        return cost
    # With the user's own key at the vendor, OpenRouter's `cost` is only its fee.
    upstream = _dollars(_inner(usage, "cost_details", "upstream_inference_cost"))
    return None if upstream is None else upstream + (cost or 0)


def _settings_in(patch: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the fields at the top of a body, and those in the objects where Gemini and Ollama keep them."""
    for group in (patch, *(patch.get(name) for name in ("generationConfig", "options"))):
        if isinstance(group, Mapping):
            yield from group.items()


def _inner(fields: Mapping[str, Any], outer: str, name: str) -> Any:
    return fields[outer].get(name) if isinstance(fields.get(outer), Mapping) else None


def _word(value: object) -> str:
    return value[:_MAX_TIER_LENGTH].lower() if isinstance(value, str) else ""


def _is_count(value: object) -> bool:
    return isinstance(value, int) and value > 0


def _dollars(value: object) -> float | None:
    with suppress(ValueError, OverflowError):
        if isinstance(value, int | float | str) and 0 <= (amount := float(value)) < _MAX_DOLLARS:
            return amount
    return None
