"""The library's keywords, and the options of a send that they stand for."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from aitools.chat.answer_checks import json_check
from aitools.chat.options import Function, Resolve, SendOptions, ToolOptions
from aitools.core import params
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.core.toolbox import Approve
from aitools.pipe.reading import Reading, When


class Keywords(TypedDict, total=False):
    model: str
    system: str
    temperature: float
    max_tokens: int
    params: params.Params  # any parameter, by name
    data: Any  # text, bytes, a Path or a JSON value: what a command would get on stdin
    attachments: Iterable[str | os.PathLike[str]]
    fields: Sequence[str]
    encoding: str
    header: bool  # whether a table's first row holds its names
    since: When
    until: When
    split: bool
    dry_run: bool  # nothing is sent or stored, and the request is in `Result.preview`
    schema: Mapping[str, Any]  # the answer is JSON of this shape, parsed in `Result.value`; {} is any JSON
    notify: Notify  # gets notes and warnings; by default, warnings go to the `warnings` module


class ThreadKeywords(Keywords, total=False):
    history: bool  # false sends none
    save: bool  # false stores nothing
    retry: bool
    tools: Sequence[Function]  # run in this process, in place of the chat's own
    resolve: Resolve
    approve: Approve  # for the chat's tools that ask first; by default they do not run


def send_options(prompt: Any, keywords: Mapping[str, Any], allowed: type[Keywords]) -> SendOptions:
    if unexpected := keywords.keys() - allowed.__annotations__.keys():
        name = min(unexpected)
        raise TypeError(f"unexpected keyword {name!r}; a parameter can be given as params={{{name!r}: ...}}")
    is_text, has_data = isinstance(prompt, str), keywords.get("data") is not None or keywords.get("attachments")
    if has_data and not is_text:
        raise UsageError("data and attachments go with a prompt that is text, not with a list of messages")
    if keywords.get("retry") and (prompt or has_data):
        raise UsageError("retry asks the last question again, so it takes no prompt and no data")
    named = {name: value for name, value in keywords.items() if name in params.PARAMS}
    alike = {name: value for name, value in keywords.items() if name in SendOptions._fields}
    tools = ToolOptions(**{name: keywords[name] for name in ("resolve", "approve") if name in keywords})
    return SendOptions(**alike)._replace(
        prompt=prompt if is_text else "",
        messages=None if is_text else prompt,
        attachments=[os.fspath(path) for path in keywords.get("attachments") or ()],
        reading=Reading.of(keywords),
        params=params.check_all({**keywords.get("params", {}), **named}),
        tools=tools._replace(functions=keywords.get("tools")),
        check=json_check(keywords["schema"]) if "schema" in keywords else None,
        notify=without_progress(keywords.get("notify", _warn)),
    )


def without_progress(notify: Notify) -> Notify:
    return lambda notice: None if notice.level == "progress" else notify(notice)


def _warn(notice: Notice) -> None:
    if notice.level == "warning":
        import warnings

        warnings.warn(f"aitools: {notice.text}", stacklevel=2)
