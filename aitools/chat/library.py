"""The library's functions. Parameters are keywords, or `params` for names such as `api.top_k`."""

import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from typing import Any, TypedDict, Unpack

from aitools.chat.chat import Thread
from aitools.chat.equip import chat_toolbox, state_editor
from aitools.chat.exchange import Exchange, collect
from aitools.chat.expect import expect_json
from aitools.chat.question import Question, make_question, read_messages
from aitools.chat.send import Send
from aitools.config import settings
from aitools.core import params as parameters
from aitools.core.errors import UsageError
from aitools.core.events import Event, Notice, Notify, Result
from aitools.core.params import Params
from aitools.core.toolbox import Approve, EditState, Toolbox
from aitools.pipe.masking import Masker
from aitools.pipe.render import render, render_value

Tool = Callable[..., Any] | Mapping[str, Any]
Resolve = Callable[[str], Callable[..., Any]]


class Options(TypedDict, total=False):
    model: str
    system: str
    temperature: float
    max_tokens: int
    params: Params  # any parameter, by name
    data: Any  # text, or a JSON value: what a command would get on stdin
    attachments: Iterable[str | os.PathLike[str]]
    schema: Mapping[str, Any]  # the answer is JSON of this shape, parsed in `Result.value`; {} is any JSON
    notify: Notify  # gets notes and warnings; by default, warnings go to the `warnings` module


class SendOptions(Options, total=False):
    history: bool  # false sends none
    save: bool  # false stores nothing
    tools: Sequence[Tool]  # run in this process, in place of the chat's own
    resolve: Resolve
    approve: Approve  # for the chat's tools that ask first; by default they do not run


def complete(prompt: str | Sequence[Mapping[str, str]], **options: Unpack[Options]) -> Result:
    """One request, with no chat and no store. `prompt` is text, or a list of `{role, content}`."""
    return run_tools(prompt, (), **options)


def run_tools(
    prompt: str | Sequence[Mapping[str, str]],
    tools: Sequence[Tool],
    *,
    resolve: Resolve | None = None,
    **options: Unpack[Options],
) -> Result:
    """As `complete`, calling `tools` in this process until the model answers.

    A tool is a function, or a schema in OpenAI's format whose function `resolve` finds by name at each call.
    """
    params = settings.resolve(_flags(options, Options))
    masker = Masker(params["mask_secrets"])
    if isinstance(prompt, str):
        messages = list(_question(prompt, options, params, masker).messages)
    elif options.keys() & {"data", "attachments"}:
        raise UsageError("data and attachments go with a prompt that is text, not with a list of messages")
    else:
        system, messages = read_messages(prompt, masker)
        params["system"] = system or params["system"]
    with closing(_exchange(params, options, _functions(tools, resolve, None), {})) as exchange:
        return collect(exchange.start(messages, masker).events())


def stream_turn(thread: Thread, prompt: str, options: SendOptions) -> Generator[Event, None, None]:
    chat, save = thread.chat, options.get("save", True)
    params = thread.resolve(_flags(options, SendOptions))
    masker = Masker(params["mask_secrets"])
    question = _question(prompt, options, params, masker)
    if "tools" in options:
        toolbox = _functions(options["tools"], options.get("resolve"), state_editor(chat, save))
    else:
        approve = options.get("approve", lambda call: None)
        toolbox = chat_toolbox(chat, params, options.get("notify", _warn), approve, save=save)
    with closing(_exchange(params, options, toolbox, chat.record.state)) as exchange:
        send = Send(thread, exchange, question, masker, history=options.get("history", True))
        yield from send.saved() if save else send.unsaved()


def _flags(options: Options, kind: type[Options]) -> dict[str, Any]:
    if unexpected := options.keys() - kind.__annotations__.keys():
        name = min(unexpected)
        raise TypeError(f"unexpected keyword {name!r}; a parameter can be given as params={{{name!r}: ...}}")
    named = {name: value for name, value in options.items() if name in parameters.PARAMS}
    return parameters.check_all({**options.get("params", {}), **named})


def _question(prompt: str, options: Options, params: Params, masker: Masker) -> Question:
    notify, given, attached = options.get("notify", _warn), options.get("data"), []
    if given is None or isinstance(given, str):
        data = render([given], params, (), masker, notify) if given else ""
    else:
        data = render_value(given, params, masker, notify)
    if paths := options.get("attachments"):
        from aitools.pipe.attachments import read_attachments

        attached = read_attachments([os.fspath(path) for path in paths], params, masker, notify)
    return make_question(prompt, data, params, masker, notify, attached)


def _functions(tools: Sequence[Tool], resolve: Resolve | None, edit_state: EditState | None) -> Toolbox | None:
    if not tools:
        return None
    from aitools.tools.functions import function_toolbox

    return function_toolbox(tools, resolve, edit_state)


def _exchange(params: Params, options: Options, toolbox: Toolbox | None, state: Mapping[str, Any]) -> Exchange:
    expect = expect_json(options["schema"]) if "schema" in options else None
    return Exchange(params, state=state, toolbox=toolbox, expect=expect, notify=options.get("notify", _warn))


def _warn(notice: Notice) -> None:
    if notice.level == "warning":
        import warnings

        warnings.warn(f"aitools: {notice.text}", stacklevel=2)
