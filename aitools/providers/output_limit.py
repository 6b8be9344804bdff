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


def stated_limit(fault: Fault, sent: int) -> int | None:
    """Return the lower limit that a refusal of the limit `sent` names, if it names one."""
    lower = [number for number in _numbers_in(fault) if _LEAST_STATED <= number < sent]
    return max(lower) // _ROUND * _ROUND if lower and _is_about_limit(fault, sent) else None


def guessed_limit(fault: Fault, sent: int) -> int | None:
    """Return a lower limit to try, if the limit `sent` may be why the request was refused.

    Some servers count the limit against the window, or against the tokens that are allowed in a minute.
    """
    if sent <= _LEAST_LIMIT or not (fault.kind in ("window", "size") or _is_about_limit(fault, sent)):
        return None
    if fault.kind == "window" and fault.window and fault.tokens:
        # The count in the refusal may or may not include the limit.
        room = fault.window - (fault.tokens - sent if fault.tokens > sent else fault.tokens)
        if room < sent:
            return room if room >= _LEAST_LIMIT else None
    return max(_LEAST_LIMIT, min(sent, fault.window or sent) // 2)


def throttled_limit(fault: Fault, sent: int) -> int:
    """Return the limit to try after a rate limit. Azure counts all of it against the tokens allowed in a minute."""
    return max(min(sent, _LEAST_WHEN_THROTTLED), sent // 8) if "token" in fault.detail else sent


def _is_about_limit(fault: Fault, sent: int) -> bool:
    return fault.kind in ("refused", "billing") and bool(sent in _numbers_in(fault) or re.search(_FIELD, fault.detail))


def _numbers_in(fault: Fault) -> list[int]:
    words = re.findall(r"(?<![\w.-])(?:\d{1,3}(?:,\d{3})+|\d{1,9})(?![\w-])", fault.text)
    return [int(word.replace(",", "")) for word in words]
