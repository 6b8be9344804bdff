"""Each option of the commands that ask a model is declared here once, with its parser, help and conflicts.

The commands' click options, the checks of the library's keywords and the keys of prompt files all come from this table.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, timedelta
from itertools import combinations
from typing import Any, Literal, NamedTuple

from aitools.core import params, values
from aitools.core.errors import UsageError

Given = Mapping[str, Any]
"""Given holds values by the name of their option. The prompt is under `prompt`, and the library's data under `data`."""

_MAX_JOBS = 512  # Each job takes a thread and a file descriptor.


class ValueType(NamedTuple):
    """A ValueType says what an option takes. `parse` reads it from a command line, a keyword or a prompt file."""

    form: Literal["switch", "text", "path", "count", "choice"]
    parse: values.Parser
    repeats: bool = False
    least: int = 0
    most: int | None = None
    choices: tuple[str, ...] = ()
    any_case: bool = False


def _text(value: Any) -> str:
    """Unlike `values.text`, return the very object, which may be a member of an enum or hold a file name's bytes."""
    if not isinstance(value, str):
        raise ValueError("text")
    return value


def _path(value: Any) -> str:
    return _text(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _name_or_path(value: Any) -> str | os.PathLike[str]:
    """Keep a `Path` as it is, since only text can be the name of a saved prompt."""
    return value if isinstance(value, os.PathLike) else _text(value)


def _paths(value: Any) -> tuple[str, ...]:
    is_many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return tuple(_path(path) for path in (value if is_many else [value]) if path is not None)


def _attached(value: Any) -> tuple[str | tuple[str, ...], ...]:
    """Parse what is attached, where a list inside the list holds files that are given together."""
    every = value if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]
    return tuple(_paths(each) if isinstance(each, list | tuple) else _path(each) for each in every if each is not None)


def _items(value: Any) -> list[str]:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    if isinstance(value, Mapping) or not isinstance(value, Iterable):
        raise ValueError("a list, or text with commas")
    return list(map(_text, value))


def listed(value: Any) -> list[str]:
    """Return the items of a list, or of text with commas, without the empty ones."""
    return list(filter(None, _items(value)))


def _schema(value: Any) -> Any:
    """Join a list of fields into the short form. `checks.schema_check` reads that and every other form."""
    return ",".join(_items(value)) if isinstance(value, list) else value


def _time(value: Any) -> values.When:
    if isinstance(value, datetime | timedelta):
        return value
    return value.isoformat() if isinstance(value, date) else _text(value)


def _count(least: int = 1, most: int | None = None) -> ValueType:
    def parse(value: Any) -> int:
        count: int = values.integer(least)(value)
        if most is not None and count > most:
            raise ValueError(f"a whole number from {least} to {most}")
        return count

    return ValueType("count", parse, least=least, most=most)


def _one_of(*choices: str) -> ValueType:
    def parse(value: Any) -> str:
        if value not in choices:
            raise ValueError("one of " + ", ".join(choices))
        return str(value)

    return ValueType("choice", parse, choices=choices)


_SWITCH = ValueType("switch", values.boolean)
_TEXT = ValueType("text", _text)
_TIME = ValueType("text", _time)
_PATHS = ValueType("path", _paths, repeats=True)
_ATTACHED = ValueType("path", _attached, repeats=True)
_ASSIGNMENTS = ValueType("text", lambda value: value, repeats=True)  # `assigned` reads them.


class Option(NamedTuple):
    """An Option is one row of the table. Its `name` is the long option with underscores, and a prompt file's key."""

    name: str
    help: str
    takes: ValueType = _SWITCH
    metavar: str | None = None
    short: str = ""
    opposite: str = ""  # This option turns the switch off.
    default: Any = None
    keyword: str = ""  # This is its name in the library. The keyword `x` of an option `no_x` means the opposite.
    needs_command: bool = False  # The library lacks it, even in a prompt file.

    @property
    def unset(self) -> Any:
        """Return the value that the option has when it is not given."""
        if self.takes is _SWITCH and not self.opposite:
            return False
        return () if self.takes.repeats else self.default


Sections = Mapping[str, Sequence[Option]]
"""Sections lists the options that one command takes, under the titles and in the order of its help."""

# Several commands take these options.
PROMPT_FILE = Option(
    "prompt_file",
    "Take the prompt and options from this file or saved prompt.",
    ValueType("text", _name_or_path),
    "PROMPT_FILE",
    "-P",
    keyword="prompt_file",
)
VAR = Option("var", "Fill in {var.VAR} there; repeatable.", _ASSIGNMENTS, "VAR=VALUE", keyword="vars")
MODEL = Option("model", "The model, as PROVIDER:MODEL.", _TEXT, "MODEL", "-m", keyword="model")
SYSTEM = Option("system", "The system message for this call, or @FILE.", _TEXT, "TEXT", "-s", keyword="system")
PARAM = Option(
    "param", "Set a parameter for this call; repeatable.", _ASSIGNMENTS, "NAME=VALUE", "-p", keyword="params"
)
CHAT = Option("chat", "Use this chat instead of the active one.", _TEXT, "CHAT", "-c", needs_command=True)
THREAD = Option("thread", "Use this thread of the chat.", _TEXT, "THREAD", "-t", needs_command=True)
FORMAT = Option("format", f"{', '.join(params.FORMATS)}, or the path of a script.", _TEXT, "FORMAT", "-f")
INPUT = Option("input", "How to read the data.", _one_of(*params.INPUTS)._replace(any_case=True), short="-i")
FIELDS = Option("fields", "Send only these fields.", ValueType("text", listed), "A,B.C", default=(), keyword="fields")
ENCODING = Option("encoding", "The data's encoding, if it is not UTF-8.", _TEXT, "NAME", keyword="encoding")
HEADER = Option(
    "header", "Whether a table's first row holds the names of its columns.", opposite="no_header", keyword="header"
)
SINCE = Option(
    "since", "Only a log's lines from this time or age on: 14:00, 2026-03-01, 2h.", _TIME, "TIME", keyword="since"
)
UNTIL = Option("until", "Only a log's lines up to this time or age.", _TIME, "TIME", keyword="until")
YES = Option("yes", "Do not ask before a run of over $1, or a tool that was added on this host.", short="-y")
SCHEMA = Option(
    "schema",
    "The answer is JSON of this shape: 'name, age int', a JSON Schema, or its file.",
    ValueType("text", _schema),
    "SCHEMA",
    keyword="schema",
)
CHOICES = Option(
    "choices", "The answer is exactly one of these.", ValueType("text", _items), "A,B,C", keyword="choices"
)
QUIET = Option("quiet", "Show neither notes nor tool calls.", short="-q")
VERBOSE = Option("verbose", "Show notes even when stderr is not a terminal.", short="-v")

_RECORDS = (
    Option("files", "Each FILE, or each path on stdin, is one record.", keyword="files"),
    Option("null", "As --files, with NULs between the paths on stdin.", short="-0", needs_command=True),
    FIELDS,
    ENCODING,
    HEADER,
    SINCE,
    UNTIL,
    Option("limit", "Take only the first N records.", _count(), "N", keyword="limit"),
    Option(
        "sample",
        "Take N records at random. With --pack or --by-kind, also ask each alone, and say how many agree.",
        _count(),
        "N",
        keyword="sample",
    ),
)
_REQUESTS = (
    Option("jobs", "Requests at once.", _count(most=_MAX_JOBS), "N", "-j", default=8, keyword="jobs"),
    Option("pack", "Put up to N records in one request.", _count(), "N", keyword="pack"),
    Option(
        "by_kind",
        "Log lines of one kind share the first one's answer. Not for questions about their numbers, times or ids.",
        keyword="by_kind",
    ),
    Option("no_dedup", "Ask about each of equal records.", keyword="dedup"),
    Option(
        "resume",
        "Keep the answers in FILE, and do not ask again for those that it has.",
        ValueType("path", _path),
        "FILE",
        keyword="resume",
    ),
    Option("tools", "Offer the chat's tools.", needs_command=True),
    YES,
    Option("dry_run", "Print the first request and an estimate for all; send nothing.", keyword="dry_run"),
)

SEND: Sections = {
    "Prompt and model": (PROMPT_FILE, VAR, MODEL, SYSTEM, PARAM),
    "Conversation": (
        CHAT,
        THREAD,
        Option("continue", "Stay on the current thread, even with piped data.", short="-C", needs_command=True),
        Option("new", "Start a fresh thread.", needs_command=True),
        Option("no_history", "Send no earlier turns.", keyword="history"),
        Option("no_save", "Store nothing.", keyword="save"),
        Option("temp", "Both --no-history and --no-save."),
        Option("retry", "Send the last question again, with its data and finished tool calls.", keyword="retry"),
    ),
    "Data": (
        FORMAT,
        INPUT,
        FIELDS,
        ENCODING,
        HEADER,
        SINCE,
        UNTIL,
        Option(
            "attach",
            "Attach a file, a folder or a pattern, with NAME= for its table; - is stdin; repeatable.",
            _ATTACHED,
            "FILE",
            "-a",
            keyword="attachments",
        ),
        Option("split", "Ask about input that is too big in parts, and merge the answers.", keyword="split"),
        Option("no_stdin", "Do not read stdin.", short="-n"),
        Option("no_run_if_empty", "With no data, send nothing and exit 0.", short="-r"),
        Option("messages", "Stdin is a JSON array of {role, content}: one request, no chat.", needs_command=True),
    ),
    "Tools": (
        Option("tool", "Offer this file's tools for this call; repeatable.", _PATHS, "FILE"),
        Option("no_tools", "Offer none of the chat's or the global tools.", needs_command=True),
        YES,
    ),
    "Answer": (
        Option("json", "The answer is valid JSON, or nothing is printed."),
        SCHEMA,
        CHOICES,
        Option("test", "Ask for yes or no, and exit 0 for yes, 1 for no and 5 if unclear."),
        Option("code", "Print the first code block alone.", short="-x"),
        Option(
            "output",
            "The answer alone, one JSON object, or JSON Lines as things happen.",
            _one_of("text", "json", "events"),
            default="text",
        ),
    ),
    "Other": (Option("dry_run", "Print the request body; send and store nothing.", keyword="dry_run"), QUIET, VERBOSE),
}


def _of_send(*names: str) -> tuple[Option, ...]:
    return tuple(option for options in SEND.values() for option in options if option.name in names)


QUERY: Sections = {
    "Query": (
        Option(
            "sql",
            "Run this saved query, or this SQL, with no model.",
            ValueType("path", _path),
            "FILE|SQL",
            keyword="sql",
        ),
        Option("save", "Write the query to FILE, for --sql.", ValueType("path", _path), "FILE", keyword="save"),
        Option(
            "output",
            "The default is table on a terminal, lines for a log's own lines, jsonl for JSON input, and else csv.",
            _one_of("csv", "tsv", "jsonl", "table", "lines", "chart"),
        ),
    ),
    "Prompt and model": (PROMPT_FILE, VAR, MODEL, SYSTEM, PARAM),
    "Conversation": tuple(
        option._replace(keyword="")  # The library asks in no chat, and its `save` is the query's file.
        for option in _of_send("chat", "thread", "continue", "new", "no_history", "no_save", "temp")
    ),
    "Data": _of_send(
        "input", "fields", "encoding", "header", "since", "until", "attach", "no_stdin", "no_run_if_empty"
    ),
    "Other": _of_send("yes", "dry_run", "quiet", "verbose"),
}

MAP: Sections = {
    "Prompt and model": (PROMPT_FILE, VAR, CHAT, THREAD, MODEL, SYSTEM, PARAM),
    "Records": (
        FORMAT,
        INPUT,
        Option("window", "Ask about groups of N records.", _count(), "N", needs_command=True),
        Option(
            "every",
            "Ask about the records that arrive within this time: 30, 90s, 5m.",
            ValueType("text", values.interval),
            "SECONDS",
            needs_command=True,
        ),
        *_RECORDS,
    ),
    "Requests": _REQUESTS,
    "Answers": (
        Option("json", "Each answer is valid JSON."),
        SCHEMA,
        CHOICES,
        Option(
            "output",
            "A line, an object or a row for each record. The default is csv for CSV and TSV input, and else text.",
            _one_of("text", "jsonl", "csv"),
        ),
        QUIET,
        VERBOSE,
    ),
}


def _long_only(*options: Option) -> tuple[Option, ...]:
    """Return the options without their letters, which mean something else to those who know grep."""
    return tuple(option._replace(short="") for option in options)


GREP: Sections = {
    "Output": (
        Option("invert_match", "Select the records for which the answer is no.", short="-v", needs_command=True),
        Option("count", "Print only how many records were selected.", short="-c", needs_command=True),
        Option("line_number", "Put the line number before each record.", short="-n", needs_command=True),
        Option("quiet", "Print nothing, and stop at the first selected record.", short="-q"),
        Option("max_count", "Stop after N selected records of a file.", _count(0), "N", "-m", needs_command=True),
        Option(
            "with_filename",
            "Put the file's name before each record. The default is to do so for several files.",
            short="-H",
            opposite="no_filename",
            needs_command=True,
        ),
        Option("print0", "With --files, end each name with a NUL, as xargs -0 wants.", short="-Z", needs_command=True),
    ),
    "Prompt and model": (PROMPT_FILE, VAR, *_long_only(CHAT, THREAD, MODEL, SYSTEM, PARAM)),
    "Records": (*_long_only(INPUT), *_RECORDS),
    "Requests": _REQUESTS,
    "Other": _long_only(VERBOSE),
}

_AGE = ValueType("text", lambda age: values.seconds(age.total_seconds() if isinstance(age, timedelta) else age))

WATCH: Sections = {
    "Watch": (
        Option("name", "Keep the state under this name. Stdin needs one.", _TEXT, "NAME", keyword="name"),
        SINCE._replace(help="The first run judges the lines from this time or age on. The default is the last hour."),
        Option(
            "clear_after",
            "An incident is resolved once the log has gone on for so long without it. The default is 1h.",
            _AGE,
            "AGE",
            keyword="clear_after",
        ),
        Option("remind", "Report an incident again after so long, while it lasts.", _AGE, "AGE", keyword="remind"),
        ENCODING,
        Option("output", "Text for a mail, or an object for each event.", _one_of("text", "jsonl"), default="text"),
    ),
    "Prompt and model": (PROMPT_FILE, VAR, MODEL, SYSTEM, PARAM),
    "Other": (Option("dry_run", "Show the findings; ask and save nothing.", keyword="dry_run"), QUIET, VERBOSE),
}


class Conflict(NamedTuple):
    """A Conflict names two options that cannot be used together. `output csv` names an option with one value."""

    first: str
    second: str
    reason: str = ""


def _only_one_of(*names: str) -> list[Conflict]:
    return [Conflict(*pair) for pair in combinations(names, 2)]


def _not_with(name: str, *others: str, reason: str = "") -> list[Conflict]:
    return [Conflict(name, other, reason) for other in others]


_ANSWER_FORMS = ("json", "schema", "choices", "test", "code")
_ABOUT_NEW_DATA = ("attach", "fields", "format", "input", "encoding", "since", "until", "no_run_if_empty")
CHOOSE_A_CHAT = ("chat", "thread", "continue", "new", "retry")
AS_PARAMETERS = ("model", "system", "format", "input")  # Each of these options sets the parameter of its name.

CONFLICTS = (
    *_only_one_of(*_ANSWER_FORMS),
    *_only_one_of("continue", "new", "retry"),
    *_only_one_of("thread", "new"),
    *_only_one_of("no_stdin", "no_run_if_empty"),
    *_not_with("retry", "prompt", "data", *_ABOUT_NEW_DATA),
    *_not_with("messages", "prompt", "data", *CHOOSE_A_CHAT, "attach", "split", "no_stdin"),
    *_not_with("messages", "fields", "format", "input", "since", "until", "tool", "prompt_file"),
    *_not_with("sql", "prompt", "dry_run", reason="since no model is asked"),
    *_not_with("output csv", "window", "every", reason="since it has no row for each group; use text or jsonl"),
    *_not_with("resume", "every", reason="whose groups differ from run to run; use --window"),
    *_not_with("pack", "tools", reason="since a tool call must belong to one record"),
    *_not_with("by_kind", "files", "null", "window", "every", reason="since it is for the single lines of a log"),
    *_not_with("files", "since", "until", reason="since those choose the lines of a log"),
    *_not_with("null", "since", "until", reason="since those choose the lines of a log"),
    *_not_with("files", "window", "every", reason="but --pack N sends N files at once"),
    *_not_with("null", "window", "every", reason="but --pack N sends N files at once"),
)

# When the caller uses one option of such a group, a prompt file's values for the whole group are left out.
_ALTERNATIVES = (_ANSWER_FORMS, CHOOSE_A_CHAT, ("no_stdin", "no_run_if_empty"), ("limit", "sample"))


def by_name(sections: Sections) -> dict[str, Option]:
    return {option.name: option for options in sections.values() for option in options}


def as_flag(name: str) -> str:
    """Return an option's name as it is spelt on a command line."""
    return "a prompt" if name == "prompt" else "--" + name.replace("_", "-")


def in_use(given: Given) -> set[str]:
    """Return the names of the options that are on, or have a value that is not empty."""
    return {
        name
        for name, value in given.items()
        if value is not None and value is not False and (not isinstance(value, str | tuple | list) or value)
    }


def displaced_by(given: Given) -> set[str]:
    """Return the options for which the caller's values leave no room in a prompt file."""
    used = in_use(given)
    displaced = set(given).union(*(group for group in _ALTERNATIVES if not used.isdisjoint(group)))
    if "temp" in used:  # This does not hold the other way round: naming a chat must not save a file's private data.
        displaced.update(CHOOSE_A_CHAT)
    if "retry" in used:  # The stored question already holds what the file made of its data.
        displaced.update(_ABOUT_NEW_DATA)
    return displaced


def refuse_conflicts(given: Given, spell: Callable[[str], str] = as_flag) -> None:
    """Raise a UsageError for the first conflict among `given`. `spell` names an option as the caller knows it."""
    used = in_use(given) | {f"output {given.get('output')}"}
    for first, second, reason in CONFLICTS:
        if first in used and second in used:
            raise UsageError(f"{spell(first)} cannot be used with {spell(second)}" + (f", {reason}" if reason else ""))


def assigned(assignments: Iterable[str] | Mapping[str, Any], flag: str) -> dict[str, Any]:
    """Return the values by name, from a command's NAME=VALUE words or from the library's mapping."""
    if isinstance(assignments, Mapping):
        return dict(assignments)
    found = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError(f"{flag} takes NAME=VALUE, not {assignment!r}")
        found[name] = value
    return found


def flags_of(given: Given) -> dict[str, Any]:
    """Return the checked parameters from `param`, and from the options that stand for one parameter each."""
    named = {name: given[name] for name in AS_PARAMETERS if given.get(name) is not None}
    return params.check_all(assigned(given.get("param", ()), "--param") | named)
