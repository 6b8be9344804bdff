"""The library's keywords are checked against the table of options here, and become the options of a send."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

from aitools.ask import option_table
from aitools.ask.option_table import Option, Sections
from aitools.ask.send_options import Function, Resolve, ResolveParams, SendOptions, merge_options, send_options
from aitools.core import params
from aitools.core.events import Notice, Notify
from aitools.core.toolbox import Approve
from aitools.core.values import When

_PARAMETER_KEYWORDS = ("temperature", "max_tokens")  # The commands have no option for these.
_NOT_KEYWORDS = {"prompt": "a prompt", "messages": "a list of messages"}


class KeywordSet(NamedTuple):
    """A KeywordSet says which keywords a function takes: those of a command's options, and some of its `own`."""

    sections: Sections
    own: tuple[str, ...]
    lacks: tuple[str, ...] = ()

    @property
    def keywords(self) -> set[str]:
        return {*self._by_keyword(), *_PARAMETER_KEYWORDS, "notify", *self.own}.difference(self.lacks)

    def merge(
        self, given: Mapping[str, Any], keywords: Mapping[str, Any], quote: Callable[[str], str] = str
    ) -> dict[str, Any]:
        """Return the merged values for `keywords`. `given` holds those that the function worked out itself."""
        if unexpected := keywords.keys() - self.keywords:
            name = min(unexpected)
            raise TypeError(f"unexpected keyword {name!r}; a parameter can be given as params={{{name!r}: ...}}")
        found = {
            option.name: _value_of(option, keywords[keyword])
            for keyword, option in self._by_keyword().items()
            if keywords.get(keyword) is not None
        }
        found["param"] = option_table.assigned(found.get("param", ()), "params") | {
            name: keywords[name] for name in _PARAMETER_KEYWORDS if name in keywords
        }
        options = option_table.by_name(self.sections)
        taken = {name: each for name, each in options.items() if not each.needs_command and name not in self.lacks}
        return merge_options(taken, {**found, **given}, spell=self._spell, quote=quote)

    def _by_keyword(self) -> dict[str, Option]:
        return {option.keyword: option for option in option_table.by_name(self.sections).values() if option.keyword}

    def _spell(self, name: str) -> str:
        keywords = {option.name: keyword for keyword, option in self._by_keyword().items()}
        return (_NOT_KEYWORDS | keywords).get(name, name)


def _value_of(option: Option, value: Any) -> Any:
    """Return the option's value for its keyword's value, which is the opposite where `save` stands for `no_save`."""
    return not value if option.name == f"no_{option.keyword}" else value


WITHOUT_CHAT = KeywordSet(option_table.SEND, own=("data",), lacks=("history", "save", "retry"))
ON_THREAD = KeywordSet(option_table.SEND, own=("data", "tools", "resolve", "approve"))
FOR_ROWS = KeywordSet(option_table.QUERY, own=("data",))


# These types are for callers' type checkers. A test holds them to the sets above.


class _SharedKeywords(TypedDict, total=False):
    model: str
    system: str
    temperature: float
    max_tokens: int
    params: params.Layer  # It holds any parameters by name.
    data: Any  # It is what a command would get on stdin: text, bytes, a Path or a JSON value.
    attachments: Iterable[str | os.PathLike[str]]
    fields: Sequence[str]
    encoding: str
    header: bool  # It tells whether a table's first row holds its names.
    since: When
    until: When
    dry_run: bool  # Nothing is sent or stored, and the request is in `Result.preview`.
    prompt_file: str | os.PathLike[str]
    vars: Mapping[str, Any]  # These fill in the prompt file.
    notify: Notify  # It gets notes and warnings. By default, warnings go to the `warnings` module.


class Keywords(_SharedKeywords, total=False):
    split: bool
    schema: Mapping[str, Any] | str | type  # The answer is JSON of this shape, in `Result.value`. {} is any JSON.
    choices: Sequence[str]  # The answer is exactly one of these.


class QueryKeywords(_SharedKeywords, total=False):
    sql: str | os.PathLike[str]  # This query, or the one in this file, is run with no model.
    save: str | os.PathLike[str]  # The query is written to this file.


class ThreadKeywords(Keywords, total=False):
    history: bool  # With False, no earlier turns are sent.
    save: bool  # With False, nothing is stored.
    retry: bool
    tools: Sequence[Function]  # These run in this process, instead of the chat's own.
    resolve: Resolve
    approve: Approve  # Without it, the chat's tools that ask first do not run.


def options_from_keywords(
    prompt: Any, keywords: Mapping[str, Any], keyword_set: KeywordSet, resolve: ResolveParams | None = None
) -> SendOptions:
    """Return the send that a call asks for. `resolve` is that of the thread, if there is one."""
    is_text = isinstance(prompt, str)
    own = {"prompt": prompt if is_text else "", "messages": not is_text, "data": keywords.get("data")}
    options = send_options(keyword_set.merge(own, keywords), resolve)
    callbacks = {name: keywords[name] for name in ("resolve", "approve") if name in keywords}
    return options._replace(
        messages=None if is_text else prompt,
        tools=options.tools._replace(functions=keywords.get("tools"), **callbacks),
        notify=notify_of(keywords),
    )


def notify_of(keywords: Mapping[str, Any]) -> Notify:
    """Return the function that gets a call's notes and warnings. Progress is only for terminals."""
    notify: Notify = keywords.get("notify") or _warn
    return lambda notice: None if notice.level == "progress" else notify(notice)


def _warn(notice: Notice) -> None:
    if notice.level == "warning":
        import warnings

        warnings.warn(f"aitools: {notice.text}", stacklevel=2)
