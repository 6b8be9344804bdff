"""Inputs that belong together become one dataset, under a name that a person would guess.

Tables belong together if they come from one argument and have the same columns, or are a series that has gained some.
All logs do, and under `-f query` all other texts. A name that the user has given keeps an argument's inputs apart
from the others.
"""

import os
import re
from collections.abc import Hashable, Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from aitools.core import codec
from aitools.core.values import When
from aitools.input.attached import Argument, Input
from aitools.input.decode import Reading
from aitools.input.shape import Shape, Surveyor

DATA = "data"  # This is the name of stdin, and of whatever else has none of its own.
_LOGS = "logs"
_MAX_NAME_LENGTH = 60
_ROTATED = r"(?<=\w\.\w\w\w)[.-]\d[\d-]*$"  # app.log.2 or app.log-20260301
_UNNAMED_SHEET = r"[^\W\d]+ ?\d|Sheet"  # Sheet1, Tabelle2 or Feuil 1
_DESCRIPTOR = r"/(?:dev|proc/self)/(?:fd/\d+|stdin)"  # A shell passes <(command) as /dev/fd/63.


class Dataset(NamedTuple):
    """A Dataset is one or more inputs that the model knows as one table, log or text."""

    name: str
    items: list[Input]
    shape: Shape | None = None  # Of a lone input it is not known yet, since a short send has no need to.
    is_merged: bool = False  # It is a log whose inputs must be put on one clock.
    span: tuple[When | None, When | None] = (None, None)  # Of a merged log, only the lines between these are wanted.
    is_data: bool = False  # It holds the question's own data.

    @property
    def file(self) -> str | None:
        """Return the name of its only file, if it has one."""
        return self.items[0].file if len(self.items) == 1 else None

    @property
    def size(self) -> int | None:
        """Return how many bytes there are to read, if that is known."""
        sizes = [item.size for item in self.items]
        return None if None in sizes else sum(filter(None, sizes))


class _TableKey(NamedTuple):
    """A _TableKey is what the files of one table have in common."""

    argument: int
    part: str
    columns: frozenset[str]

    def resembles(self, other: "_TableKey") -> bool:
        """Tell whether two tables come from one place, and share at least half of their columns."""
        is_alike = 2 * len(self.columns & other.columns) >= max(len(self.columns), len(other.columns))
        return is_alike and (self.argument, self.part) == (other.argument, other.part)


def datasets(arguments: Sequence[Argument], format_name: str, reading: Reading, reserved: str) -> list[Dataset]:
    """Group the arguments' inputs, in the order in which they were given. No dataset gets the `reserved` name."""
    members: dict[Hashable, list[tuple[Argument, Input]]] = {}
    shapes: dict[Hashable, Shape | None] = {}
    is_alone = sum(len(argument.items) for argument in arguments) == 1
    surveyor, is_narrowed = Surveyor(), reading.is_narrowed
    shape: Shape | None
    key: Hashable
    for index, argument in enumerate(arguments):
        sheets = _files_with_parts(argument.items)
        for item in argument.items:
            # An input was opened without --since if others came with it, even if those have turned out empty.
            if (is_narrowed and not item.pipeline.reading.is_narrowed) or (format_name == "logs" and not is_alone):
                shape, key = "log", ("log", argument.name)
            elif is_alone:
                shape, key = None, item
            else:
                shape, columns, _ = surveyor.survey(item)
                key = _key(item, shape, columns, argument, index, sheets, format_name)
            members.setdefault(key, []).append((argument, item))
            shapes[key] = shape
    _join_short_logs(members, shapes)
    _join_series(members)
    wanted = [_name(group[:1] if _is_partial(key, members) else group, shapes[key]) for key, group in members.items()]
    _, *names = codec.distinct([reserved, *wanted])
    return [
        Dataset(
            name,
            _each_once(item for _, item in group) if shapes[key] == "log" else [item for _, item in group],
            "table" if shapes[key] == "json" and len(group) > 1 else shapes[key],
            is_merged=shapes[key] == "log" and (len(group) > 1 or is_narrowed),
            span=(reading.since, reading.until),
            is_data=any(argument.is_data for argument, _ in group),
        )
        for name, (key, group) in zip(names, members.items(), strict=True)
    ]


def _join_short_logs(
    members: dict[Hashable, list[tuple[Argument, Input]]], shapes: dict[Hashable, Shape | None]
) -> None:
    """Move a file to the log beside it if its name says so, since one that was just rotated is too short to tell."""
    logs = {(one.name, _unrotated(item)) for key, own in members.items() if shapes[key] == "log" for one, item in own}
    for key in [key for key in members if shapes[key] in ("text", "json")] if logs else ():
        others: list[tuple[Argument, Input]] = []
        for argument, item in members[key]:
            name, log = _unrotated(item), members.get(("log", argument.name))
            is_log = name and ((argument.name, name) in logs or name.endswith(".log"))
            (log if log and is_log else others).append((argument, item))
        members[key] = others
        if not others:
            del members[key]


def _join_series(members: dict[Hashable, list[tuple[Argument, Input]]]) -> None:
    """Join the tables of a series, whose files' names differ only in their digits, if one has all the columns."""
    series: dict[Hashable, list[_TableKey]] = {}
    for key, ((_, first), *_) in members.items():
        if isinstance(key, _TableKey):
            series.setdefault((key.argument, key.part, re.sub(r"\d+", "0", _path(first))), []).append(key)
    for keys in (keys for keys in series.values() if len(keys) > 1):
        widest = max(keys, key=lambda key: len(key.columns))
        if all(key.columns <= widest.columns and key.resembles(widest) for key in keys):
            joined = members[keys[0]] + [member for key in keys[1:] for member in members.pop(key)]
            order = {item: index for index, item in enumerate(joined[0][0].items)}
            members[keys[0]] = sorted(joined, key=lambda member: order[member[1]])


def _is_partial(key: Hashable, members: dict[Hashable, list[tuple[Argument, Input]]]) -> bool:
    """Tell whether a table of several files has a near twin, such as the one day's export with a renamed column.

    It must not be named after the folder then, or a saved query would leave that file out without a word.
    """
    if not isinstance(key, _TableKey) or len(members[key]) < 2:
        return False
    return any(isinstance(other, _TableKey) and other != key and key.resembles(other) for other in members)


def _path(item: Input) -> str:
    return item.source.path if item.source and item.source.part else item.file or ""


def _each_once(items: Iterable[Input]) -> list[Input]:
    """Leave out a file that two patterns have both matched, since its lines would count twice."""
    distinct: dict[Hashable, Input] = {}
    for item in items:
        source = item.source
        key = (os.path.realpath(source.stored_path), source.part) if source and not source.is_pipe else item
        distinct.setdefault(key, item)
    return list(distinct.values())


def _unrotated(item: Input) -> str:
    return re.sub(r"[.-]\d[\d-]*$", "", item.file or "")


def _key(
    item: Input, shape: Shape, columns: frozenset[str], argument: Argument, index: int, sheets: set[str], form: str
) -> Hashable:
    """Return what an input has in common with those that it belongs with, or the input itself if it stands alone."""
    if shape == "log" or (shape == "text" and form == "query"):
        return shape, argument.name
    # Records may lack any field, so their first ones need not show that they are of one sort. The user's name does.
    is_free_form = argument.name and item.format in ("json", "jsonl", "yaml")
    if shape == "text" or not (columns or is_free_form):
        return item
    # The sheets of one workbook stay apart, and each joins its namesakes in other workbooks.
    part = item.source.part.casefold() if item.source and item.source.path in sheets else ""
    return (index, part) if is_free_form else _TableKey(index, part, columns)


def _files_with_parts(items: Iterable[Input]) -> set[str]:
    """Return the paths of the workbooks and databases that have several tables."""
    first_parts: dict[str, str] = {}
    sources = (item.source for item in items if item.source and item.source.part)
    return {source.path for source in sources if first_parts.setdefault(source.path, source.part) != source.part}


def _name(group: Sequence[tuple[Argument, Input]], shape: Shape | None) -> str:
    """Name a dataset as the user has, or after its sheet, its folder or its files."""
    argument = group[0][0]
    is_whole_argument = len(group) == len(argument.items) and all(each is argument for each, _ in group)
    if argument.name and is_whole_argument:
        return argument.name
    if any(each.is_data for each, _ in group):
        return DATA
    if is_whole_argument and len(group) > 1 and os.path.isdir(argument.path):
        return _as_name(os.path.basename(os.path.abspath(argument.path)))
    name = _of_files([item for _, item in group]) or (_LOGS if shape == "log" and len(group) > 1 else DATA)
    name = _of_part(group, name)
    return _as_name(f"{argument.name}_{name}" if argument.name else name)


def _of_part(group: Sequence[tuple[Argument, Input]], of_files: str) -> str:
    """Return the name of the sheet or table that all of a group are, if that says more than the name `of_files`."""
    argument, first = group[0]
    source = first.source
    if not (source and source.part and all(item.source and item.source.part == source.part for _, item in group)):
        return of_files
    if source.header or not re.fullmatch(_UNNAMED_SHEET, source.part):  # A database's table always has a true name.
        return source.part
    return f"{of_files}_{source.part}" if source.path in _files_with_parts(argument.items) else of_files


def _of_files(items: Sequence[Input]) -> str:
    """Return the words that the files' names begin with, or else the name of the folder that they are all in."""
    paths = [_path(item) for item in items if item.file]
    named = [path for path in paths if path and path != "-" and not re.fullmatch(_DESCRIPTOR, path)]
    stems = {os.path.splitext(re.sub(_ROTATED, "", os.path.basename(path)))[0] for path in named}
    if len(stems) < 2:
        return "".join(stems)
    words = [re.findall(r"[^\W\d_]+|\d+", stem.lower()) for stem in stems]
    shared = re.sub(r"[\d_]+$", "", "_".join(_shared_start(words)))
    folders = _shared_start([os.path.normpath(path).split(os.sep)[:-1] for path in named])
    return shared or "".join(folders[-1:]).strip(".")


def _shared_start(lists: Sequence[Sequence[str]]) -> list[str]:
    return [alike[0] for alike in takewhile(lambda alike: len(set(alike)) == 1, zip(*lists, strict=False))]


def _as_name(text: str) -> str:
    """Return a name that SQL can spell without quotes, unless it is a keyword."""
    name = re.sub(r"\W+", "_", text.lower()).strip("_")[:_MAX_NAME_LENGTH]
    return name if name[:1].isalpha() else f"{DATA}_{name}".rstrip("_")
