"""Chooses among the GGUF files of a repository or a folder."""

import re
from collections import Counter
from collections.abc import Mapping

from aitools.core.errors import UsageError

_PREFERRED = ("q4_k_m", "q5_k_m", "q4_0", "q8_0")
_SHARD = r"-\d{5}-of-\d{5}\.gguf$"
_BITS = r"(?<![a-z0-9])(?:[it]?q|b?f|(?:mx|nv)?fp)(\d{1,2})(?![a-z0-9])"
_ENOUGH_BITS = 4  # with fewer, answers get much worse
# A draft head's name or folder starts with its kind. "MTP" later in a name marks a whole model that has one built in.
_ACCESSORY = r"mmproj|(?:^|/)(?:mtp|eagle3|dflash|dspark)[-_/]"


def choose(sizes: Mapping[str, int], wanted: str, where: str) -> list[str]:
    """One model's files, first shard first; none if there is no GGUF. `wanted` is a file, a quantisation or empty."""
    models = sorted(filter(_is_model, sizes))
    if not models and not wanted:
        return []
    for mark in [wanted] if wanted else _PREFERRED:
        pattern = rf"(?<![a-z0-9]){re.escape(mark)}(?![a-z0-9_])"
        if matches := [name for name in models if re.search(pattern, name, re.I)]:
            return _shards(min(matches, key=len), models)
    if wanted:
        raise UsageError(f"{where} has no GGUF file like {wanted!r}; it has {', '.join(models[:8]) or 'none'}")
    return _shards(_smallest_good(models, sizes), models)


def _is_model(name: str) -> bool:
    is_importance_matrix = "imatrix" in name.lower() and not _bits(name)  # with bits, it is a model made with one
    return name.lower().endswith(".gguf") and not is_importance_matrix and not re.search(_ACCESSORY, name, re.I)


def _smallest_good(models: list[str], sizes: Mapping[str, int]) -> str:
    """The smallest that is known to have enough bits, and failing that the largest."""
    totals: Counter[str] = Counter()
    for name in models:
        totals[_stem(name)] += sizes[name]

    def size(name: str) -> tuple[int, int]:
        return totals[_stem(name)], _bits(name)  # a mirror may state no sizes

    good = [name for name in models if _bits(name) >= _ENOUGH_BITS]
    return min(good, key=size) if good else max(models, key=size)


def _bits(name: str) -> int:
    """The bits to a weight, as the name states them, or 0."""
    return int(marks[-1]) if (marks := re.findall(_BITS, name, re.I)) else 0


def _shards(chosen: str, models: list[str]) -> list[str]:
    return [name for name in models if _stem(name) == _stem(chosen)]


def _stem(name: str) -> str:
    return re.sub(_SHARD, "", name)
