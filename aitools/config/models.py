"""What particular models need, where that differs from their protocol. A new quirk is one more row."""

from typing import NamedTuple


class ModelTraits(NamedTuple):
    max_output: int | None = None  # tokens, for a protocol that demands a cap
    refused_efforts: tuple[str, ...] = ()
    cache_breakpoints: bool = False  # it charges for cache writes, and can be told where to make them


_NO_OFF = ("none", "between_tools")

# By a part of the model's name, since clouds add prefixes and dates. The first match wins.
_TRAITS = {
    ("claude-3", "claude-opus-4-1", "claude-opus-4-2025", "claude-sonnet-4-2025"): ModelTraits(),
    ("claude-haiku-4-5", "claude-sonnet-4-5", "claude-opus-4-5"): ModelTraits(64_000),
    ("claude-sonnet-5-5",): ModelTraits(128_000, ("none",)),
    ("claude-fable", "claude-opus-5-5", "claude-opus-5-6", "claude-sonnet-5-6"): ModelTraits(128_000, _NO_OFF),
    ("claude-",): ModelTraits(128_000),
    ("gemini-flash-lite-latest", "gemini-3.5-flash-lite"): ModelTraits(refused_efforts=("none",)),
    ("gpt-5.6", "gpt-6"): ModelTraits(refused_efforts=("minimal",), cache_breakpoints=True),
}


def is_in_cloud(model: str) -> bool:
    """Whether Ollama passes this model's requests on to its maker. It ignores the case of a name."""
    return model.lower().endswith("cloud")


def traits(model: str) -> ModelTraits:
    return next((row for parts, row in _TRAITS.items() if any(part in model for part in parts)), ModelTraits())
