"""Chooses among the GGUF files of a repository or a folder."""

import re
from collections.abc import Iterable

from aitools.core.errors import UsageError

_PREFERRED = ("q4_k_m", "q5_k_m", "q4_0", "q8_0")
_SHARD = r"-\d{5}-of-\d{5}\.gguf$"


def choose(names: Iterable[str], wanted: str, where: str) -> list[str]:
    """One model's files, first shard first; none if there is no GGUF. `wanted` is a file, a quantisation or empty."""
    models = sorted(name for name in names if name.lower().endswith(".gguf") and "mmproj" not in name.lower())
    if not models and not wanted:
        return []
    for mark in [wanted] if wanted else [*_PREFERRED, "gguf"]:
        pattern = rf"(?<![a-z0-9]){re.escape(mark)}(?![a-z0-9_])"
        if matches := [name for name in models if re.search(pattern, name, re.I)]:
            stem = re.sub(_SHARD, "", min(matches, key=len))
            return [name for name in models if re.sub(_SHARD, "", name) == stem]
    raise UsageError(f"{where} has no GGUF file like {wanted!r}; it has {', '.join(models[:8]) or 'none'}")
