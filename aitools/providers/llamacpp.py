"""What llama.cpp's server leaves unsaid in its answers, and only its properties reveal."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from aitools.core.messages import Request
from aitools.providers.failures import Fault
from aitools.providers.protocols.base import Fetch
from aitools.providers.protocols.draft import Draft, count
from aitools.providers.stream import expecting


class Properties(NamedTuple):
    window: int | None = None
    takes_tools: bool = True

    def check_tools(self, request: Request) -> None:
        """It drops the tools without a word when the model's template has no place for them."""
        if request.tools and not self.takes_tools:
            lacking = Fault("no_tools", "does not support tools with this model, whose template has no place for them")
            raise lacking.advising("Use --no-tools, or another model or template.")

    def check_finish(self, draft: Draft) -> None:
        """Over Responses, it calls an answer complete even when the window cut it short."""
        if self.window and draft.usage and draft.usage.input + draft.usage.output >= self.window:
            draft.finish = "length"


def is_server(headers: Mapping[str, str]) -> bool:
    return headers.get("server") == "llama.cpp"


def properties(fetch: Fetch) -> Properties:
    with suppress(Fault), expecting("chat"):
        stated = fetch("../props", None)
        takes_tools = (stated.get("chat_template_caps") or {}).get("supports_tools") is not False
        return Properties(count(stated, "default_generation_settings", "n_ctx") or None, takes_tools)
    return Properties()
