"""The values from a command line, from keywords and from a prompt file become one typed request here.

`merge_options` joins the caller's values to a prompt file's and refuses conflicts, for bulk work too.
`send_options` then makes the `SendOptions` of one send, whoever asks: ai-send, talk or the library.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from aitools.ask import checks, option_table
from aitools.ask.checks import AnswerCheck
from aitools.ask.option_table import Given, Option
from aitools.core.errors import UsageError
from aitools.core.events import Confirm, Notify, ignore
from aitools.core.params import Layer, Params
from aitools.core.toolbox import UNSAVED_VARIABLE, Approve
from aitools.input.decode import AS_IT_IS, Reading

ResolveParams = Callable[[Layer], Params]
Function = Callable[..., Any] | Mapping[str, Any]
"""A Function is a tool that runs in this process: a callable, or a schema in OpenAI's format that `Resolve` finds."""
Resolve = Callable[[str], Callable[..., Any]]

# An option that the caller cannot take is unset too, so that one function makes the request for every caller.
_UNSET = {"prompt": "", "data": None, "paths": ()} | {
    name: option.unset
    for sections in (option_table.QUERY, option_table.SEND, option_table.MAP)
    for name, option in option_table.by_name(sections).items()
}


class ToolOptions(NamedTuple):
    """ToolOptions says which tools the model is offered, and who approves their calls."""

    stored: bool = True  # The chat's and the global tools are offered.
    files: Sequence[str] = ()
    functions: Sequence[Function] | None = None  # These replace the stored tools.
    resolve: Resolve | None = None
    approve: Approve = lambda call: None
    private: bool = False  # A send that a tool starts saves nothing, even if the tool may change the state.


class RowOptions(NamedTuple):
    """RowOptions says what becomes of a query whose rows are the answer."""

    sql: str | None  # This is the user's own query, or its path. With None, the model writes one.
    save: str | None
    output: str | None


class SendOptions(NamedTuple):
    """SendOptions says what one send is to do."""

    prompt: str = ""
    remark: str = ""  # The model reads this after the prompt, but it is not stored as part of it.
    messages: Any = None  # A list of {role, content}, or the chunks of one in JSON, replaces the prompt.
    data: Any = None  # It is text, bytes, a path, a JSON value, or an iterator over chunks of bytes.
    attachments: Sequence[str | tuple[str, ...]] = ()  # A tuple holds files given together, and "-" is `data`.
    reading: Reading = AS_IT_IS
    stdin_was_empty: bool = False  # Data was meant to come, and did not.
    params: Layer = MappingProxyType({})  # They are checked already, and win over every stored one.
    tools: ToolOptions = ToolOptions()
    check: AnswerCheck | None = None
    rows: RowOptions | None = None  # The send is to end in a query, and not in words.
    history: bool = True
    save: bool = True
    retry: bool = False
    split: bool = False
    dry_run: bool = False
    skip_empty: bool = False  # With no data, nothing is sent and no event is yielded.
    hold_remarks: bool = False  # Where tools are offered, text is not streamed, since it may only precede a call.
    for_person: bool = False  # The answer may then show a placeholder.
    shows_cost: bool = True  # The cost is shown, so the table of prices is worth loading.
    confirm: Confirm | None = None  # This asks before a large run.
    notify: Notify = ignore

    @property
    def saves(self) -> bool:
        """Tell whether the turn is to be stored."""
        return self.save and not self.dry_run and not os.environ.get(UNSAVED_VARIABLE)

    @property
    def has_data(self) -> bool:
        return self.data is not None or bool(self.attachments) or self.stdin_was_empty


def merge_options(
    options: Mapping[str, Option],
    given: Given,
    *,
    spell: Callable[[str], str] = option_table.as_flag,
    quote: Callable[[str], str] = str,
) -> dict[str, Any]:
    """Return a value for every option: the caller's, or else the prompt file's, or else the default.

    `given` holds only what the caller gave, and `options` are those that the caller can take. `spell` names an option
    in an error, and `quote` is for the variables in a file's prompt. `prompt_file` comes back as a `PromptFile`.
    """
    found = {}
    for name, value in given.items():
        try:
            found[name] = options[name].takes.parse(value) if name in options else value
        except ValueError as wanted:
            raise UsageError(f"{spell(name)} must be {wanted}, not {value!r}") from None
    if "prompt_file" in found:
        found = _with_prompt_file(options, found, spell, quote)
    elif found.get("var"):
        raise UsageError(f"{spell('var')} fills in a prompt file; name one with {spell('prompt_file')}")
    else:
        option_table.refuse_conflicts(found, spell)
    if found.get("temp"):  # A prompt file's `temp` yields to the keywords `history` and `save`.
        found |= {name: given.get(name, True) for name in ("no_history", "no_save")}
    return _UNSET | {name: option.unset for name, option in options.items()} | found


def _with_prompt_file(
    options: Mapping[str, Option], given: Given, spell: Callable[[str], str], quote: Callable[[str], str]
) -> dict[str, Any]:
    """Add what the prompt file sets to the caller's parsed values, and refuse any conflict among them all."""
    from aitools.ask.prompt_file import PromptFile

    file = PromptFile(given["prompt_file"])
    file.bind(option_table.assigned(given.get("var", ()), spell("var")))
    displaced = option_table.displaced_by(given)
    found = {**given, "prompt_file": file}
    for name, value in file.options(options).items():
        if options[name].takes.repeats and name in given:
            found[name] = (*value, *given[name])
        elif name not in displaced:
            found[name] = value
    # The file holds these options among its parameters, and they conflict as any other does.
    as_parameters = dict.fromkeys(file.parameter_options - displaced, True)
    option_table.refuse_conflicts(found | as_parameters, spell)
    if not found.get("retry"):
        found["prompt"] = file.prompt(given.get("prompt", ""), quote)
    return found


def params_of(given: Given, resolve: ResolveParams | None) -> Layer:
    """Return this call's parameters, with a prompt file's under the caller's. `resolve` is that of a thread, if any."""
    flags, file = option_table.flags_of(given), given["prompt_file"]
    return file.params(flags, resolve) if file else flags


def check_of(given: Given) -> AnswerCheck | None:
    """Return the check for the form of answer that is asked for, if one is."""
    if given["choices"] is not None:
        return checks.choice_check(given["choices"])
    if given["schema"] not in (None, ""):
        return checks.schema_check(given["schema"])
    if given["json"]:
        return checks.json_check({})
    if given["test"]:
        return checks.VERDICT
    return checks.CODE if given["code"] else None


def send_options(given: Given, resolve: ResolveParams | None = None) -> SendOptions:
    """Return the send that merged values ask for. The caller adds what concerns its own streams and callbacks."""
    return SendOptions(
        prompt=given["prompt"],
        data=given["data"],
        attachments=given["attach"],
        reading=Reading.of(given),
        check=check_of(given),
        params=params_of(given, resolve),
        tools=ToolOptions(stored=not given["no_tools"], files=given["tool"]),
        history=not given["no_history"],
        save=not given["no_save"],
        retry=given["retry"],
        split=given["split"],
        dry_run=given["dry_run"],
    )


def query_options(given: Given, resolve: ResolveParams | None = None) -> SendOptions:
    """Return the request for rows that merged values ask for. A wrong --save is refused before any cost."""
    if given["save"] is not None:
        from aitools.kept.saved import require_savable

        require_savable(given["save"])
    rows = RowOptions(given["sql"], given["save"], given["output"])
    return send_options(given, resolve)._replace(rows=rows, skip_empty=given["no_run_if_empty"])
