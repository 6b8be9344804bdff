"""The highest limit on an answer that a model accepts.

Under a cap every request carries a limit, and few providers state how high one may be. So it starts high, is lowered
when a server refuses it, and is remembered.
"""

import re
import time
from functools import cached_property
from zlib import crc32

from aitools.config import files, paths
from aitools.providers.failures import Fault

_TRUSTED_SECONDS = 7 * 86400  # A name such as `-latest` may come to stand for a model that writes more.
_LEAST_LIMIT = 256  # A request that is refused with this limit is itself too large.
_LEAST_WHEN_THROTTLED = 1024
_LEAST_STATED = 1024  # A smaller number in a refusal is a status, or the size of the input.
_COMMON_LIMITS = (16_384, 4096)  # A gateway may hide why a request was refused, and a refusal costs nothing.
_ROUND = 8  # Gemini states a range that excludes its end, such as 65537.
_FIELD = r"max[ _]?(new|completion|output)?[ _]?tokens|num_predict"


class LearnedLimit:
    """The limit that the model at `origin` accepted after it had refused a higher one."""

    def __init__(self, origin: str) -> None:
        self._path = paths.cache_dir() / "limits" / f"{crc32(origin.encode()):08x}.json"

    @cached_property
    def tokens(self) -> int | None:
        kept = files.read_cached(self._path) or {}
        return kept.get("tokens") if time.time() - kept.get("time", 0) < _TRUSTED_SECONDS else None

    def keep(self, tokens: int) -> None:
        self.tokens = tokens
        files.write_cached(self._path, {"tokens": tokens, "time": time.time()})


def lowered(fault: Fault, sent: int, input_tokens: int) -> int | None:
    """Return a lower limit to try, if the figures in a refusal show that the limit `sent` may be too high.

    Some servers count the limit against the window, or against the tokens that are allowed in a minute.
    """
    numbers = _numbers_in(fault)
    if fault.kind == "window" and fault.window:
        if fault.tokens:  # This count may or may not include the limit.
            input_tokens = fault.tokens - sent if fault.tokens > sent else fault.tokens
        room = fault.window - input_tokens
        if room >= sent or (room < _LEAST_LIMIT and not fault.tokens):
            return _halved(min(sent, fault.window))
        return room if room >= _LEAST_LIMIT else None
    if fault.kind in ("window", "size"):
        return _halved(sent)
    if fault.kind not in ("refused", "billing") or not (sent in numbers or re.search(_FIELD, fault.detail)):
        return None
    if stated := [number for number in numbers if _LEAST_STATED <= number < sent]:
        return max(stated) // _ROUND * _ROUND
    return _halved(sent) if sent in numbers else None


def guessed(fault: Fault, sent: int, *, is_untried: bool) -> int | None:
    """Return a lower limit to try after a refusal that gives no figures. `is_untried` means that none has worked."""
    if fault.kind in ("refused", "billing") and re.search(_FIELD, fault.detail):
        return _halved(sent)
    if fault.kind == "refused" and fault.status in (400, 422) and is_untried:
        return next((limit for limit in _COMMON_LIMITS if limit < sent), None)
    return None


def throttled_limit(fault: Fault, sent: int) -> int:
    """Return the limit to try after a rate limit. Azure counts all of it against the tokens allowed in a minute."""
    return max(min(sent, _LEAST_WHEN_THROTTLED), sent // 8) if "token" in fault.detail else sent


def _halved(limit: int) -> int | None:
    return max(_LEAST_LIMIT, limit // 2) if limit > _LEAST_LIMIT else None


def _numbers_in(fault: Fault) -> list[int]:
    words = re.findall(r"(?<![\w.-])(?:\d{1,3}(?:,\d{3})+|\d{1,9})(?![\w-])", fault.text)
    return [int(word.replace(",", "")) for word in words]
