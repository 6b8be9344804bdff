"""These options say what one send is to do, whoever asks: ai-send, talk or the library."""

import os
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from aitools.ask.checks import AnswerCheck
from aitools.core.events import Confirm, Notify, ignore
from aitools.core.params import Layer
from aitools.core.toolbox import UNSAVED_VARIABLE, Approve
from aitools.input.decode import AS_IT_IS, Reading

Function = Callable[..., Any] | Mapping[str, Any]
"""A tool that runs in this process: a function, or a schema in OpenAI's format whose function `Resolve` finds."""
Resolve = Callable[[str], Callable[..., Any]]


class ToolOptions(NamedTuple):
    stored: bool = True  # the chat's and the global tools
    files: Sequence[str] = ()
    functions: Sequence[Function] | None = None  # in place of all the others
    resolve: Resolve | None = None
    approve: Approve = lambda call: None
    private: bool = False  # a send that one of them starts saves nothing, even if they may change the state


class SendOptions(NamedTuple):
    prompt: str = ""
    remark: str = ""  # for the model, after the prompt, of which it is no part
    messages: Any = None  # in place of the prompt: a list of {role, content}, or the chunks of one in JSON
    data: Any = None  # text, bytes, a path, a JSON value, or an iterator over chunks of bytes
    attachments: Sequence[str] = ()  # paths; "-" is `data`
    reading: Reading = AS_IT_IS
    stdin_was_empty: bool = False  # data was meant to come, and did not
    params: Layer = MappingProxyType({})  # checked already; they win over every stored one
    tools: ToolOptions = ToolOptions()
    check: AnswerCheck | None = None
    history: bool = True
    save: bool = True
    retry: bool = False
    split: bool = False
    dry_run: bool = False
    skip_empty: bool = False  # with no data, nothing is sent and no event is yielded
    hold_remarks: bool = False  # where tools are offered, text may be a remark before a call, and is not streamed
    for_person: bool = False  # the answer may show a placeholder
    shows_cost: bool = True  # worth loading the table of prices for
    confirm: Confirm | None = None  # asks before a large run
    notify: Notify = ignore

    @property
    def saves(self) -> bool:
        return self.save and not self.dry_run and not os.environ.get(UNSAVED_VARIABLE)

    @property
    def has_data(self) -> bool:
        return self.data is not None or bool(self.attachments) or self.stdin_was_empty
