"""These are the library's keywords, and the options of a send that they stand for."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

from aitools.ask.checks import CODE, VERDICT, AnswerCheck, choice_check, schema_check
from aitools.ask.send_options import Function, Resolve, SendOptions, ToolOptions
from aitools.core import params, values
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.core.toolbox import Approve
from aitools.core.values import When
from aitools.input.decode import Reading

ResolveParams = Callable[[params.Layer], params.Params]
Quote = Callable[[str], str]


class Keywords(TypedDict, total=False):
    model: str
    system: str
    temperature: float
    max_tokens: int
    params: params.Layer  # any parameter, by name
    data: Any  # text, bytes, a Path or a JSON value: what a command would get on stdin
    attachments: Iterable[str | os.PathLike[str]]
    fields: Sequence[str]
    encoding: str
    header: bool  # whether a table's first row holds its names
    since: When
    until: When
    split: bool
    dry_run: bool  # nothing is sent or stored, and the request is in `Result.preview`
    schema: Mapping[str, Any] | str | type  # the answer is JSON of this shape, in `Result.value`; {} is any JSON
    choices: Sequence[str]  # the answer is exactly one of these
    prompt_file: str | os.PathLike[str]
    vars: Mapping[str, Any]  # for the prompt file
    notify: Notify  # gets notes and warnings; by default, warnings go to the `warnings` module


class ThreadKeywords(Keywords, total=False):
    history: bool  # false sends none
    save: bool  # false stores nothing
    retry: bool
    tools: Sequence[Function]  # run in this process, in place of the chat's own
    resolve: Resolve
    approve: Approve  # for the chat's tools that ask first; by default they do not run


def send_options(
    prompt: Any, keywords: Mapping[str, Any], allowed: type[Keywords], resolve: ResolveParams | None = None
) -> SendOptions:
    """`resolve` is that of the thread, if there is one."""
    prompt, keywords = settled(prompt, keywords, allowed, resolve)
    is_text, has_data = isinstance(prompt, str), keywords.get("data") is not None or keywords.get("attachments")
    if has_data and not is_text:
        raise UsageError("data and attachments go with a prompt that is text, not with a list of messages")
    if keywords.get("retry") and (prompt or has_data):
        raise UsageError("retry asks the last question again, so it takes no prompt and no data")
    alike = {name: value for name, value in keywords.items() if name in SendOptions._fields}
    tools = ToolOptions(**{name: keywords[name] for name in ("resolve", "approve") if name in keywords})
    return SendOptions(**alike)._replace(
        prompt=prompt if is_text else "",
        messages=None if is_text else prompt,
        attachments=[path if isinstance(path, str) else os.fspath(path) for path in keywords.get("attachments") or ()],
        reading=Reading.of(keywords),
        tools=tools._replace(functions=keywords.get("tools"), files=keywords.get("tool", ())),
        check=check_of(keywords),
    )


def settled(
    prompt: Any, keywords: Mapping[str, Any], allowed: type, resolve: ResolveParams | None, quote: Quote = str
) -> tuple[Any, dict[str, Any]]:
    """The prompt and the keywords, with every parameter checked in `params`, a `notify`, and any prompt file read."""
    if unexpected := keywords.keys() - allowed.__annotations__.keys():
        name = min(unexpected)
        raise TypeError(f"unexpected keyword {name!r}; a parameter can be given as params={{{name!r}: ...}}")
    named = {name: value for name, value in keywords.items() if name in params.PARAMS}
    found = {
        **keywords,
        "params": params.check_all({**keywords.get("params", {}), **named}),
        "notify": without_progress(keywords.get("notify", _warn)),
    }
    if found.keys() & {"prompt_file", "vars"}:
        return _with_prompt_file(prompt, found, allowed, resolve, quote)
    return prompt, found


def check_of(keywords: Mapping[str, Any]) -> AnswerCheck | None:
    if "choices" not in keywords:
        return schema_check(keywords["schema"]) if "schema" in keywords else keywords.get("check")
    if "schema" in keywords:
        raise UsageError("choices cannot be used with schema")
    return choice_check(keywords["choices"])


def _with_prompt_file(
    prompt: Any, keywords: Mapping[str, Any], allowed: type, resolve: ResolveParams | None, quote: Quote
) -> tuple[str, dict[str, Any]]:
    """The prompt and the keywords, with what the file adds. Options about a command's streams mean nothing here."""
    from aitools.ask.prompt_file import PromptFile

    if "prompt_file" not in keywords or not isinstance(prompt, str):
        raise UsageError("vars goes with prompt_file, and that with a prompt that is text or absent")
    file, parsers, found = PromptFile(keywords["prompt_file"]), _file_options(allowed), dict[str, Any]()
    file.bind(keywords.get("vars", {}))
    for key, (value, line) in file.options([*parsers, *_FILE_SWITCHES, *_FOR_COMMANDS]).items():
        try:
            if key in parsers and value is not None:
                found[key] = parsers[key](value)
            elif key in _FILE_SWITCHES and values.boolean(value):
                found |= _FILE_SWITCHES[key]
        except ValueError as wanted:
            raise file.error(line, f"{key} must be {wanted}") from None
    if keywords.keys() & {"schema", "choices"}:
        found = {key: value for key, value in found.items() if key not in ("schema", "choices", "check")}
    found["attachments"] = [*found.pop("attach", ()), *(keywords.get("attachments") or ())]
    found["params"] = file.params(keywords["params"], resolve)
    found |= {name: value for name, value in keywords.items() if name not in ("attachments", "params")}
    return "" if found.get("retry") else file.prompt(prompt, quote), found


def _listed(value: Any) -> list[str]:
    if isinstance(value, list):
        return list(map(values.text, value))
    return [item.strip() for item in values.text(value).split(",") if item.strip()]


def _file_options(allowed: type) -> dict[str, values.Parser]:
    """A command's option is a keyword of the same name, so the keywords' types say how to read a file's values."""
    hints = {name: hint for name, hint in allowed.__annotations__.items() if name not in params.PARAMS}
    found = {name: _PARSERS[hint] for name, hint in hints.items() if hint in _PARSERS}
    read_already = ["schema"] * ("schema" in hints) + ["attach", "tool"] * ("attachments" in hints)
    return found | dict.fromkeys(read_already, lambda value: value)


_PARSERS: dict[object, values.Parser] = {
    bool: values.boolean,
    int: values.integer(1),
    Sequence[str]: _listed,
    **dict.fromkeys((str, When, str | os.PathLike[str]), values.text),
}
_FILE_SWITCHES: dict[str, dict[str, Any]] = {
    "json": {"schema": {}},
    "test": {"check": VERDICT},
    "code": {"check": CODE},
    "no_header": {"header": False},
    "no_dedup": {"dedup": False},
    "no_history": {"history": False},
    "no_save": {"save": False},
    "temp": {"history": False, "save": False},
}
_FOR_COMMANDS = ("output", "quiet", "verbose", "no_stdin", "no_run_if_empty")


def without_progress(notify: Notify) -> Notify:
    return lambda notice: None if notice.level == "progress" else notify(notice)


def _warn(notice: Notice) -> None:
    if notice.level == "warning":
        import warnings

        warnings.warn(f"aitools: {notice.text}", stacklevel=2)
