"""A provider's refusal often shows how to ask instead, or which of the user's settings is at fault.

What the user did not choose is changed without a word: the protocol, the way of giving a schema, or the limit on the
answer. Under a cap every request carries such a limit, and few providers state how high it may be. So it starts high,
is lowered when a server refuses it, and is remembered. What the user did choose is named in the error.
"""

import re
import time
from collections.abc import Mapping
from copy import copy
from functools import cached_property

from aitools.config import files
from aitools.config.presets import PRESETS
from aitools.config.settings import ResolvedParams
from aitools.core import codec
from aitools.core.messages import Message, Request, user_message
from aitools.core.params import API_PREFIX, Params
from aitools.protocols.adapter import (
    Adapter,
    Json,
    adapter_for,
)
from aitools.protocols.faults import Fault

_INVALID_REQUEST = (400, 422)
_NO_SUCH_ENDPOINT = (404, 405, 501)
_SCHEMA_REFUSAL = r"schema|grammar|(response|output|text)(_config)?.?(format|mime)|output_config"
_TOOL_REFUSAL = r"(?i)\btool|function.?call"
_LIMIT_FIELD = r"max[ _]?(new|completion|output)?[ _]?tokens|num_predict"
_QUOTED_CHARACTERS = 1000  # The model is shown this much of the server's complaint.

_TRUSTED_SECONDS = 7 * 86400  # A name such as `-latest` may come to stand for a model that writes more.
_LEAST_LIMIT = 256  # A request that is refused with this limit is itself too large.
_LEAST_WHEN_THROTTLED = 1024
_THROTTLED_DIVISOR = 8  # Each try costs a wait, so the limit falls faster than by halves.
_LEAST_STATED = 1024  # A smaller number in a refusal is a status, or the size of the input.
_COMMON_LIMITS = (16_384, 4096)  # A gateway may hide why a request was refused, and a refusal costs nothing.
_TEMPLATE_MARGIN = 64  # A chat template adds tokens to the input that our estimate lacks.
_ROUND = 8  # Gemini states a range that excludes its end, such as 65537.


def other_adapter(fault: Fault, adapter: Adapter, request: Request, body: Json) -> Adapter | None:
    """Return an adapter that asks in another way, if the server refused only the way in which we asked."""
    if fault.status in _NO_SUCH_ENDPOINT and not re.search("model|deployment", fault.detail):
        return _in_older_protocol(adapter)
    if fault.status not in _INVALID_REQUEST or fault.category not in ("refused", "window"):
        return None
    adapter = copy(adapter)  # Other threads keep the one that they have until this one is known to work.
    if request.schema is not None and re.search(_SCHEMA_REFUSAL, fault.detail):
        adapter.schemas = "none"
        return adapter
    return adapter if adapter.adjust(fault, body) or adapter.step_effort(fault) else None


def without_tools(fault: Fault, request: Request) -> Request | None:
    """Return the request without its optional tools, if it has any and they may be what the server refused.

    The user did not ask for them, and each server has words of its own for a model that takes none.
    """
    is_about_tools = fault.category == "no_tools" or bool(fault.status and re.search(_TOOL_REFUSAL, fault.detail))
    is_refused = fault.category == "refused" and fault.status in _INVALID_REQUEST
    plain = request.without_optional_tools()
    return plain if plain is not request and (is_about_tools or is_refused) else None


def _in_older_protocol(adapter: Adapter) -> Adapter | None:
    """Return an adapter for a vendor's older protocol, if its preset was pointed at another server."""
    provider = adapter.provider
    if not provider.older_protocol:
        return None
    preset = PRESETS[provider.name]
    if provider.url == preset.url or provider.protocol != preset.protocol:
        return None
    return adapter_for(provider._replace(protocol=provider.older_protocol), adapter.model, adapter.params)


def correction(fault: Fault) -> Message:
    """Tell the model what was malformed. Asked again in the same words, it is likely to make the same mistake."""
    complaint = codec.scrub(fault.text[:_QUOTED_CHARACTERS])
    return user_message(f"Your last reply was malformed, and the server {complaint}. Try again.")


def explained(fault: Fault, adapter: Adapter, request: Request, params: Params) -> Fault:
    """Return the fault, with advice that names whichever of the user's settings or tools it is about."""
    if fault.category == "window" and fault.window and (params["max_tokens"] or 0) >= fault.window:
        fault.category = "refused"  # No request would fit, however much were left out.
        return fault.advising(how_to_unset("max_tokens", params))
    if fault.category == "window":
        fault.advice = adapter.overflow_advice
    elif fault.category in ("refused", "usage") and fault.status:
        index = re.search(r"\btools[.\[](\d{1,5})\b", fault.detail)
        if index and int(index[1]) < len(request.tools):
            fault.advising(f"That is the tool {request.tools[int(index[1])].name}; --no-tools sends none.")
        elif named := [name for name, value in params.items() if value is not None and _names(fault, name, adapter)]:
            fault.advising("\n".join(how_to_unset(name, params) for name in named))
    return fault


def _names(fault: Fault, param: str, adapter: Adapter) -> bool:
    """Tell whether a parameter goes to the provider, and the fault names it in any spelling, as top_p or topP."""
    if not (param in adapter.fields or param.startswith(API_PREFIX)):
        return False
    if param == "reasoning_effort":
        return bool(re.search(adapter.effort_refusal, fault.detail))
    spellings = [param.rpartition(".")[2], adapter.fields.get(param), adapter.provider.renames.get(param)]
    words = (re.split("_|(?<=[a-z])(?=[A-Z])", spelling) for spelling in spellings if spelling)
    pattern = "|".join("[_ ]?".join(map(re.escape, each)) for each in words)
    return bool(re.search(rf"\b({pattern})\b", fault.detail, re.I))


def how_to_unset(name: str, params: Mapping[str, object]) -> str:
    """Tell the user where a parameter is set, and how to remove it."""
    if isinstance(params, ResolvedParams):
        return params.how_to_unset(name)
    return f"{name} is set; 'ai-param' shows where, and 'ai-param unset {name}' removes it."


class LearnedLimit:
    """This remembers the limit that the model at `origin` accepted after it had refused a higher one."""

    def __init__(self, origin: str) -> None:
        self._path = files.model_cache("limits", origin)

    @cached_property
    def tokens(self) -> int | None:
        kept = files.read_cached(self._path) or {}
        return kept.get("tokens") if time.time() - kept.get("time", 0) < _TRUSTED_SECONDS else None

    def keep(self, tokens: int) -> None:
        self.tokens = tokens
        files.write_cached(self._path, {"tokens": tokens, "time": time.time()})


def lowered_limit(fault: Fault, sent: int, input_tokens: int) -> int | None:
    """Return a lower limit to try, if the figures in a refusal show that the limit `sent` may be too high.

    Some servers count the limit against the window, or against the tokens that are allowed in a minute.
    """
    if fault.category == "window" and fault.window:
        return _within_window(fault.window, fault.tokens, sent, input_tokens)
    if fault.category in ("window", "size"):
        return _halved(sent)
    numbers = _numbers_in(fault)
    if fault.category not in ("refused", "billing") or not (sent in numbers or re.search(_LIMIT_FIELD, fault.detail)):
        return None
    if stated := [number for number in numbers if _LEAST_STATED <= number < sent]:
        return max(stated) // _ROUND * _ROUND
    return _halved(sent) if sent in numbers else None


def _within_window(window: int, counted: int | None, sent: int, input_tokens: int) -> int | None:
    """Return a limit that fits beside the input. The tokens that the server `counted` may include the limit `sent`."""
    if counted:
        input_tokens = counted - sent if counted > sent else counted
    else:
        input_tokens += _TEMPLATE_MARGIN
    room = window - input_tokens
    if room >= sent or (room < _LEAST_LIMIT and not counted):
        return _halved(min(sent, window))
    return room if room >= _LEAST_LIMIT else None


def guessed_limit(fault: Fault, sent: int, *, is_untried: bool) -> int | None:
    """Return a lower limit to try after a refusal that gives no figures. `is_untried` means that none has worked."""
    if fault.category in ("refused", "billing") and re.search(_LIMIT_FIELD, fault.detail):
        return _halved(sent)
    if fault.category == "refused" and fault.status in _INVALID_REQUEST and is_untried:
        return next((limit for limit in _COMMON_LIMITS if limit < sent), None)
    return None


def throttled_limit(fault: Fault, sent: int) -> int:
    """Return the limit to try after a rate limit. Azure counts all of it against the tokens allowed in a minute."""
    return max(min(sent, _LEAST_WHEN_THROTTLED), sent // _THROTTLED_DIVISOR) if "token" in fault.detail else sent


def _halved(limit: int) -> int | None:
    return max(_LEAST_LIMIT, limit // 2) if limit > _LEAST_LIMIT else None


def _numbers_in(fault: Fault) -> list[int]:
    """Return the whole numbers in the fault's text, such as 16,384, but none that is part of a name or a version."""
    words = re.findall(r"(?<![\w.-])(?:\d{1,3}(?:,\d{3})+|\d{1,9})(?![\w-])", fault.text)
    return [int(word.replace(",", "")) for word in words]
