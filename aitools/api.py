"""The library's functions, which use no chat and no store."""

from collections.abc import Mapping, Sequence
from typing import Unpack

from aitools.chat.agent import collect
from aitools.chat.keywords import Keywords, send_options
from aitools.chat.options import Function, Resolve
from aitools.chat.send import send
from aitools.core.events import Result

Prompt = str | Sequence[Mapping[str, str]]


def complete(prompt: Prompt = "", **keywords: Unpack[Keywords]) -> Result:
    """One question. `prompt` is text, or a list of `{role, content}`."""
    return run_tools(prompt, (), **keywords)


def run_tools(
    prompt: Prompt = "", tools: Sequence[Function] = (), *, resolve: Resolve | None = None, **keywords: Unpack[Keywords]
) -> Result:
    """As `complete`, calling `tools` in this process until the model answers.

    A tool is a function, or a schema in OpenAI's format whose function `resolve` finds by name at each call.
    """
    options = send_options(prompt, keywords, Keywords)
    return collect(send(None, options._replace(tools=options.tools._replace(functions=tools, resolve=resolve))))
