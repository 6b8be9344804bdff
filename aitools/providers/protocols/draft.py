"""A reply while it arrives, and what every protocol has in common in reading one."""

import os
from typing import Any

from aitools.core import codec
from aitools.core.events import Finish
from aitools.core.messages import ToolCall, Usage
from aitools.core.tokens import BYTES_PER_TOKEN
from aitools.providers import failures
from aitools.providers.failures import Fault

MAX_ANSWER = 8 * 1024**2  # characters; the longest answers that models allow are about a tenth of that
_MAX_COUNT = 10**13

# Gateways pass on each other's finish reasons, so one list serves all protocols.
_STOPPED = ("stop", "end_turn", "stop_sequence", "tool_calls", "tool_use", "function_call", "tool_call")
_STOPPED_ELSEWHERE = ("eos", "eos_token", "end", "complete", "completed")
_CAPPED = ("length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded", "continuation")
_BLOCKED = (
    *("content_filter", "refusal", "safety", "recitation", "blocklist", "prohibited_content", "spii", "language"),
    *("escalation", "model_armor", "pup_limited_disabled", "sensitive", "guardrail_intervened"),
)
_ABORTED = ("error", "abort", "network_error", "insufficient_system_resource")
_MALFORMED = ("malformed_function_call", "unexpected_tool_call", "schema_enforcement_failed")


class Draft:
    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        self.finish: Finish | None = None  # set once all of the answer is in
        self.usage: Usage | None = None
        self.payload: dict[str, Any] | None = None
        self.size = 0

    def grow(self, size: int) -> None:
        """Count what is kept of the reply against its limit."""
        self.size += size
        if self.size > MAX_ANSWER:
            raise Fault("oversize", f"sent an answer of over {MAX_ANSWER >> 20} MiB")

    def add_call(self, id: str | None, name: str, arguments: Any) -> None:
        if not id or any(call.id == id for call in self.calls):
            id = os.urandom(5).hex()[:9]  # nine letters or digits suit every provider
        text = arguments if isinstance(arguments, str) else codec.dumps(arguments or {})
        self.grow(len(str(id)) + len(name) + len(text) + 1024)  # the 1024 bounds the number of calls too
        self.calls.append(ToolCall(str(id), codec.scrub(name), codec.scrub(text) if text.strip() else "{}"))

    def set_usage(self, usage: Usage, reported: dict[str, Any]) -> None:
        """Keep `usage`, unless it was read from a number such as NaN or 1e30, or is all zeros, as from some proxies."""
        is_sound = all(abs(value) < _MAX_COUNT for value in reported.values() if isinstance(value, int | float))
        if usage.input or usage.output or usage.cost is not None:
            self.usage = usage if is_sound else None

    def usage_so_far(self) -> Usage | None:
        """A stream that broke may have written much since its last report: Anthropic's comes before the first word."""
        if self.finish or not self.usage:
            return self.usage
        return self.usage._replace(output=max(self.usage.output, self.size // BYTES_PER_TOKEN))

    def end(self, reason: str, explanation: str | None = None) -> None:
        """Take in the finish reason. Only those that are known to be good are success."""
        word = reason.lower().removeprefix("image_")
        cause = f"{reason}: {explanation}" if explanation else reason
        if word in _BLOCKED:
            raise failures.filtered(explanation or f"its content filter stopped the answer ({reason})")
        if word in _ABORTED:
            raise Fault("temporary", f"gave up on the answer ({cause})")
        if word in _MALFORMED:
            raise Fault("malformed", f"rejected what the model wrote ({cause})")
        if word not in (*_STOPPED, *_STOPPED_ELSEWHERE, *_CAPPED):
            raise Fault("broken", f"left the answer unfinished ({cause})")
        # A gateway may close the stream with a `stop` of its own, which does not undo the cap.
        self.finish = "length" if word in _CAPPED or self.finish == "length" else "stop"


def count(source: Any, *path: str) -> int:
    """A count in nested objects, any of which may be missing or null."""
    for key in path:
        source = source.get(key) if isinstance(source, dict) else None
    return int(source) if isinstance(source, int | float) and 0 < source < _MAX_COUNT else 0
