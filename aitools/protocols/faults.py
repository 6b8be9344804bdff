"""A provider's error is put in a category, which decides its exit status and whether another try can help."""

import re
import time
from collections.abc import Mapping
from typing import Any, Literal

from aitools.core import codec
from aitools.core.errors import (
    AitoolsError,
    FilteredError,
    IncompleteError,
    LimitError,
    NoToolsError,
    RefusedError,
    RejectedError,
    TemporaryError,
    UsageError,
    WindowError,
)

Category = Literal[
    # Another try would fail in the same way.
    "key", "billing", "missing", "refused", "filter", "usage", "no_tools", "window", "size",
    # Another try may help.
    "rate", "temporary", "files", "malformed",
    # The answer had begun, or the time is up.
    "deadline", "broken", "oversize",
]  # fmt: skip

_MESSAGE_LENGTH = 300
_MAX_DIGITS = 12  # No window or count of tokens is longer.

# Providers share few codes, so these patterns know their words. They are matched against the whole error in lower case.
_BILLING = "|".join(
    (
        "insufficient_quota",
        "credit_balance_exhausted",
        "credit balance is too low",
        "organization_usage_limit_exceeded",
        "spend_limit_(exceeded|reached)",
        "billing_(error|hard_limit|not_active)",
        '"quotaid":"[^"]*perday',
        "exceeded_current_quota_error",
        r"reached your specified[\w ]* usage limits",
    )
)
_OVERFLOW = "|".join(
    (
        "context_length_exceeded",
        "exceed_context_size",
        "maximum (context|prompt|model) length",
        "(prompt|input) is too long",
        r"(exceeds?|longer than|greater than)[\w' ]{0,30} context (window|length|size|limit)",
        "too many tokens",
        "input tokens exceed",
        "exceeds the maximum number of tokens",
        "reduce the length of the messages",
        "context size has been exceeded",
        "context length of only",
        r"`inputs` tokens \+ `max_new_tokens` must be",
        r"string too long\. expected a string with maximum length \d{5}",
    )
)
# An example is "max_tokens is too large", but not "`inputs` tokens + `max_new_tokens` must be".
_ABOUT_LIMIT = r"(?<!\+ `)max[ _](new_|completion_|output_)?tokens\W{0,3}(must be|is too large|cannot|should be)"
# These two capture the size of the window, and that of the request.
_WINDOW = r"""(?x)
    n_ctx\\?":\ ?(\d+)                                # "n_ctx": 4096
    | (?: length\ is | length\ of(?:\ only)? | length\ \( | limit\ of | allowed\ \( | context\ size\ \( )
      \ ?(\d+)                                        # maximum context length is 4096
    | >\ (\d+)                                        # 5000 tokens > 4096 maximum
    | (\d+)\ maximum\ context
    | `max_new_tokens`\ must\ be\ <=\ (\d+)
"""
_TOKENS = r"""(?x)
    n_prompt_tokens\\?":\ ?(\d+)                      # "n_prompt_tokens": 5000
    | (?: resulted\ in | requested | requested\ about | contains | too\ long: | given: )
      \ (\d+)                                         # your messages resulted in 5000 tokens
    | (?: token\ count | request | input )\ \((\d+)   # the request (5000 tokens)
    | has\ (\d+)\ input\ tokens
"""
_FILTER = r'"(content_filter|\w*policy_?violation|bio_policy|invalid_prompt)"|was flagged'
# The status that an error inside a stream stands for, by a part of its type or code. The first match wins.
_EVENT_STATUSES = {
    "rate_limit": 429,
    "image": 400,
    "not_found": 404,
    "permission": 403,
    "invalid": 400,
    "data_residency": 400,
}
_FAILED_CHECK = r'"(tool_use_failed|json_validate_failed)"'  # Groq checks the model's calls and JSON itself.
_BAD_KEY = r"api key not valid|api_key_invalid|invalid_api_key|incorrect api key|authentication_error"
_LACKING = r"does not support (thinking|images?|vision)|image input is not supported"
_NO_TOOLS = r"does not support tools|enable-auto-tool-choice"
_STATUS_CATEGORIES: dict[int, Category] = {
    404: "missing",
    408: "temporary",
    409: "temporary",
    413: "size",
    501: "refused",
}
_ERRORS: dict[Category, tuple[type[AitoolsError], str]] = {
    "key": (RefusedError, "'ai-provider key {name}' sets a key."),
    "billing": (RefusedError, "Check the account's credit and limits."),
    "missing": (RefusedError, "'ai-provider models {name}' lists the models, and 'ai-provider list' shows the URL."),
    "refused": (RejectedError, "'ai-send --dry-run' shows the request, and 'ai-provider check {name}' tries another."),
    "filter": (FilteredError, "Reword the request, or choose another model with -m."),
    "usage": (UsageError, "Leave that out, or choose another model with -m."),
    "no_tools": (NoToolsError, "Use --no-tools, or choose another model with -m."),
    "size": (LimitError, "Send less at a time."),
    "rate": (TemporaryError, "Try again later, or raise the parameter 'retries'."),
    "temporary": (TemporaryError, "Try again later; 'ai-provider check {name}' tests the connection."),
    "broken": (IncompleteError, "The answer is incomplete; ask again."),
    "files": (UsageError, "Send fewer at once with -j, or raise the limit with 'ulimit -n'."),
    "malformed": (IncompleteError, "Ask again, or choose a more capable model with -m."),
    "deadline": (TemporaryError, "Try again later, or raise the parameter 'deadline'."),
    "oversize": (IncompleteError, "No model writes that much; check the URL in 'ai-provider list'."),
}


class Fault(Exception):
    """A Fault is a failed try. Its text may hold the key, so only what `error` makes of it is shown."""

    def __init__(
        self, category: Category, text: str, *, status: int = 0, wait: float | None = None, detail: str = ""
    ) -> None:
        super().__init__(category)
        self.category = category
        self.text = text  # It completes a sentence that starts with the provider's name.
        self.status = status
        self.wait = wait  # The provider asked for a wait of this many seconds.
        self.detail = detail  # This is the whole error, in lower case.
        self.advice: str | None = None
        self.headers: Mapping[str, str] = {}
        self.is_unreachable = False
        self.is_free = category == "files"  # The provider surely did no work that it would charge for.

    @property
    def window(self) -> int | None:
        return _number(_WINDOW, self.detail)

    @property
    def tokens(self) -> int | None:
        return _number(_TOKENS, self.detail)

    def advising(self, advice: str) -> "Fault":
        self.advice = advice
        return self

    def error(self, name: str, secrets: list[str]) -> AitoolsError:
        """Return the error that the user sees, with none of `secrets` in it."""
        text = self.text
        for secret in secrets:
            text = text.replace(secret, "[key]")
        text = " ".join(codec.scrub(text).split())
        message = f"{name} {text if len(text) <= _MESSAGE_LENGTH else text[:_MESSAGE_LENGTH] + '...'}"
        if self.category == "window":
            message += f"\n{self.advice}" if self.advice else ""
            return WindowError(message, self.window, self.tokens)
        error_type, advice = _ERRORS[self.category]
        return error_type(f"{message}\n{self.advice or advice.format(name=name)}")


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> Fault:
    """Return the fault that a response with an error's status stands for."""
    text = body.decode(errors="replace").strip()
    document = codec.loads_or_text(text)
    if text.startswith("<"):
        title = re.search(r"<title>([^<]*)", text, re.I)
        document = "a web page" + (f" titled {title[1].strip()!r}" if title else "") + ", perhaps from a proxy"
    fault = _classify(status, document, f"answered {status}", _retry_after(headers))
    if headers.get("x-should-retry") == "true" and fault.category == "refused":
        fault.category = "temporary"
    fault.headers, fault.is_free = headers, fault.category != "malformed"
    return fault


def from_event(event: Mapping[str, Any]) -> Fault:
    """Return the fault for an error that came after a status of 200. Unless it says otherwise, it is the server's."""
    error = event["error"] if isinstance(event.get("error"), dict) else event
    code, label = str(error.get("code")), f"{error.get('type')} {error.get('code')}"
    status = next((status for word, status in _EVENT_STATUSES.items() if word in label), 500)
    return _classify(int(code) if re.fullmatch("[45][0-9][0-9]", code) else status, event, "failed", None)


def filtered(reason: str) -> Fault:
    return Fault("filter", f"declined to answer: {reason}")


def _classify(status: int, document: Any, lead: str, wait: float | None) -> Fault:
    detail = (document if isinstance(document, str) else codec.dumps(document)).lower()
    if wait is None and (delay := re.search(r'"retrydelay":"(\d+(\.\d+)?)s"', detail)):
        wait = float(delay[1])
    category = _category_in_words(status, detail, wait) or _category_of_status(status)
    text = f"{lead}: {_message(document) or 'no reason given'}"
    return Fault(category, text, status=status, wait=wait, detail=detail)


def _category_in_words(status: int, detail: str, wait: float | None) -> Category | None:
    """Return the category that an error's words show, if any. The first test that holds wins."""
    if re.search(_BILLING, detail) or (status == 402 and wait is None):
        return "billing"
    if status in (402, 429):
        return "size" if "request too large" in detail else "rate"  # One request above the limit never gets through.
    if re.search(_FAILED_CHECK, detail):
        return "malformed"
    if re.search(_OVERFLOW, detail):
        # "Too many tokens" may be about the limit on the answer, and then says nothing of the window.
        return "refused" if re.search(_ABOUT_LIMIT, detail) and not _number(_WINDOW, detail) else "window"
    if re.search(_FILTER, detail):
        return "filter"
    if status == 401 or re.search(_BAD_KEY, detail):
        return "key"
    if re.search(_NO_TOOLS, detail):
        return "no_tools"
    return "usage" if re.search(_LACKING, detail) else None


def _category_of_status(status: int) -> Category:
    return _STATUS_CATEGORIES.get(status, "temporary" if status >= 500 else "refused")


def _message(document: Any) -> str:
    """Return an error's message, out of whichever JSON envelope it came in."""
    if isinstance(document, list) and document:
        return _message(document[0])
    if isinstance(document, dict):
        inner = next((document[key] for key in ("error", "message", "detail") if document.get(key)), None)
        return codec.dumps(document) if inner is None else _message(inner)
    return str(document)


def _number(pattern: str, text: str) -> int | None:
    """Return the number that `pattern` captures, which may be written with commas, unless it is 0."""
    match = re.search(pattern, re.sub(r"(?<=\d),(?=\d{3})", "", text))
    if not match:
        return None
    return int(match[match.lastindex or 0][:_MAX_DIGITS]) or None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a response asks us to wait, which it may give as a date."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(headers.get("retry-after", ""))
    try:
        return max(0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):  # The year may be out of range.
        return None
