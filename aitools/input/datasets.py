"""Inputs that belong together become one dataset, under a name that a person would guess.

Tables belong together if they come from one argument and have the same columns, or are a series that has gained some.
All logs do, and so do all other texts that are to be kept. A name that the user has given keeps an argument's inputs
apart from the others.
"""

import os
import re
from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from aitools.core import codec
from aitools.core.errors import EmptySpanError, NoTimesError, UsageError
from aitools.core.events import Notice, Notify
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
_MAX_NAMED_FILES = 5
_TIME_REACH = 200  # A log's first line has its time within so many characters.

_TEXT_SHARE = 0.5  # A folder is a tree of texts if this share of its files are texts.
_SMALL_BYTES = 1 << 20  # A larger table or log in such a tree always stays one.
_SETTINGS_BYTES = 1 << 14  # A smaller list in JSON is more often settings than data.
_MAX_DATASETS_IN_TREE = 8  # A tree may have hundreds of fixtures, whose outlines would crowd out the passages.
_PROSE_SUFFIXES = (".md", ".markdown", ".rst", ".adoc", ".tex")


class Dataset(NamedTuple):
    """A Dataset is one or more inputs that the model knows as one table, log or text."""

    name: str
    items: list[Input]
    shape: Shape | None = None  # Of a lone input it is not known yet, since a short send has no need to.
    is_merged: bool = False  # It is a log whose inputs must be put on one clock.
    span: tuple[When | None, When | None] = (None, None)  # Of a merged log, only the lines between these are wanted.
    is_data: bool = False  # It holds the question's own data.
    is_document: bool = False  # It is text that is to be indexed.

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


class Member(NamedTuple):
    """A Member is an input, with the argument that it came from and what its start has shown."""

    argument: Argument
    item: Input
    shape: Shape | None
    key: Hashable  # It has this in common with the inputs that it belongs with.

    def as_log(self) -> "Member":
        return self._replace(shape="log", key=("log", self.argument.name))

    def as_text(self) -> "Member":
        return self._replace(shape="text", key=("text", self.argument.name))


def members(arguments: Sequence[Argument], format_name: str, reading: Reading, notify: Notify) -> list[Member]:
    """Survey the arguments' inputs. A lone one is left alone, since a short send has no need to know its shape."""
    inputs = [(argument, item) for argument in arguments for item in argument.items]
    # An input was opened without --since if others came with it, even if those have turned out empty.
    is_unnarrowed = reading.is_narrowed and any(not item.pipeline.reading.is_narrowed for _, item in inputs)
    if len(inputs) == 1 and not is_unnarrowed:
        return [Member(argument, item, None, item) for argument, item in inputs]
    if format_name == "logs":
        return [Member(argument, item, None, item).as_log() for argument, item in inputs]
    found = _with_series_joined(_with_short_logs(list(_surveyed(arguments))))
    return _narrowed(found, reading, notify) if is_unnarrowed else found


def _surveyed(arguments: Sequence[Argument]) -> Iterator[Member]:
    surveyor = Surveyor()
    for index, argument in enumerate(arguments):
        sheets = _files_with_parts(argument.items)
        for item in argument.items:
            shape, columns, _ = surveyor.survey(item)
            yield Member(argument, item, shape, _key(item, shape, columns, argument, index, sheets))


def _with_short_logs(found: list[Member]) -> list[Member]:
    """Move a file to the log beside it if its name says so, since one that was just rotated is too short to tell."""
    logs = {(each.argument.name, _unrotated(each.item)) for each in found if each.shape == "log"}
    given_names = {given for given, _ in logs}

    def is_short_log(member: Member) -> bool:
        given, name = member.argument.name, _unrotated(member.item)
        return bool(name) and given in given_names and ((given, name) in logs or name.endswith(".log"))

    return [each.as_log() if logs and each.shape in ("text", "json") and is_short_log(each) else each for each in found]


def _with_series_joined(found: list[Member]) -> list[Member]:
    """Join the tables of a series, whose files' names differ only in their digits, if one has all the columns."""
    firsts = {each.key: each.item for each in reversed(found) if isinstance(each.key, _TableKey)}
    series: dict[Hashable, list[_TableKey]] = {}
    for key, first in firsts.items():
        series.setdefault((key.argument, key.part, re.sub(r"\d+", "0", _path(first))), []).append(key)
    joined: dict[Hashable, _TableKey] = {}
    for keys in series.values():
        widest = max(keys, key=lambda key: len(key.columns))
        if all(key.columns <= widest.columns and key.resembles(widest) for key in keys):
            joined |= dict.fromkeys(keys, widest)
    return [each._replace(key=joined[each.key]) if each.key in joined else each for each in found]


def _narrowed(found: list[Member], reading: Reading, notify: Notify) -> list[Member]:
    """Apply --since and --until to each table that has times. A log is narrowed later, as it is merged."""
    kept, untimed, errors = list[Member](), list[Member](), list[UsageError]()
    for member in found:
        if member.shape == "log" or (member.shape != "table" and _starts_with_time(member.item)):
            kept.append(member.as_log())
            continue
        try:
            kept.append(_narrowed_table(member, reading))
        except EmptySpanError as error:
            errors.insert(0, error)
        except NoTimesError as error:
            errors.append(error)
            kept.append(member)
            untimed.append(member)
    if len(kept) == len(untimed):
        raise errors[0]
    if untimed:
        names = ", ".join(each.item.file or "stdin" for each in untimed[:_MAX_NAMED_FILES])
        more = f" and {len(untimed) - _MAX_NAMED_FILES:,} more" if untimed[_MAX_NAMED_FILES:] else ""
        notify(Notice("note", f"--since and --until do not apply to {names}{more}, whose lines have no times"))
    return kept


def _narrowed_table(member: Member, reading: Reading) -> Member:
    from aitools.logs.narrowing import no_times

    if member.shape != "table" or member.item.is_parquet:
        raise no_times()
    item = member.item.narrowed(reading)
    item.start(0)  # This reads as far as the first row in the span.
    return member._replace(item=item)


def _starts_with_time(item: Input) -> bool:
    """Tell whether text that did not look like a log is one all the same, as a short one or one full of traces is."""
    from aitools.logs.times import Clock

    clock = Clock()
    if ".log" not in os.path.basename(item.file or ""):
        deque(clock.read([item.start(0).lstrip().partition("\n")[0][:_TIME_REACH]]), 0)
        return bool(clock.timed_lines)
    return True


def with_settings_as_texts(found: Sequence[Member]) -> list[Member]:
    """Take a tree's YAML for text if people have written comments in it, since a table would drop those."""
    small = [each for each in found if each.item.format == "yaml" and each.argument.is_tree and _can_be_text(each)]
    commented: set[int] = set()
    for each in small:
        if not (each.argument.name or id(each.argument) in commented) and _has_comments(each.item):
            commented.add(id(each.argument))
    written = {each.item for each in small if id(each.argument) in commented}
    return [each.as_text() if each.item in written else each for each in found]


def _has_comments(item: Input) -> bool:
    from aitools.tables.yaml_records import has_comments

    return bool(item.source and has_comments(item.source.start(_SMALL_BYTES).decode(errors="replace")))


def with_texts_joined(found: Sequence[Member], *, takes_small_data: bool) -> list[Member]:
    """Let all texts belong together. If it `takes_small_data`, the settings and fixtures among them join them."""
    texts = Counter(id(each.argument) for each in found if each.shape == "text")
    in_trees = [
        each
        for each in found
        if takes_small_data and each.shape != "text" and each.argument.is_tree
        if texts[id(each.argument)] >= _TEXT_SHARE * len(each.argument.items)
    ]
    sizes: Counter[Hashable] = Counter()
    for each in filter(_is_surely_data, in_trees):
        sizes[each.key] += each.item.size or _SMALL_BYTES
    apart = {key for key, _ in sizes.most_common(_MAX_DATASETS_IN_TREE)}
    joining = {
        each.item for each in in_trees if _can_be_text(each) and not (_is_surely_data(each) and each.key in apart)
    }
    return [each.as_text() if each.shape == "text" or each.item in joining else each for each in found]


def _can_be_text(member: Member) -> bool:
    item = member.item
    is_prose = (item.file or "").lower().endswith(_PROSE_SUFFIXES)
    return is_prose or (not item.is_parquet and item.size is not None and item.size < _SMALL_BYTES)


def _is_surely_data(member: Member) -> bool:
    """Tell whether a file's name agrees that it is a table or a log."""
    if member.shape == "log":
        return ".log" in os.path.basename(member.item.file or "") or member.item.format == "jsonl"
    is_long_list = member.item.format == "json" and (member.item.size or 0) > _SETTINGS_BYTES
    return member.shape == "table" and (is_long_list or member.item.format not in ("text", "json", "yaml", "html"))


def datasets(found: Iterable[Member], reading: Reading, reserved: str) -> list[Dataset]:
    """Group inputs, in the order in which they were given. No dataset gets the `reserved` name."""
    groups: dict[Hashable, list[Member]] = {}
    for member in found:
        groups.setdefault(member.key, []).append(member)
    wanted = [_name(group[:1] if _is_partial(key, groups) else group) for key, group in groups.items()]
    _, *names = codec.distinct([reserved, *wanted])
    return [_dataset(name, group, reading) for name, group in zip(names, groups.values(), strict=True)]


def _dataset(name: str, group: Sequence[Member], reading: Reading) -> Dataset:
    shape, items, is_several = group[-1].shape, [each.item for each in group], len(group) > 1
    return Dataset(
        name,
        _each_once(items) if is_several and shape in ("log", "text") else items,
        "table" if shape == "json" and is_several else shape,
        is_merged=shape == "log" and (is_several or reading.is_narrowed),
        span=(reading.since, reading.until),
        is_data=any(each.argument.is_data for each in group),
    )


def _is_partial(key: Hashable, groups: dict[Hashable, list[Member]]) -> bool:
    """Tell whether a table of several files has a near twin, such as the one day's export with a renamed column.

    It must not be named after the folder then, or a saved query would leave that file out without a word.
    """
    if not isinstance(key, _TableKey) or len(groups[key]) < 2:
        return False
    return any(isinstance(other, _TableKey) and other != key and key.resembles(other) for other in groups)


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
    item: Input, shape: Shape, columns: frozenset[str], argument: Argument, index: int, sheets: set[str]
) -> Hashable:
    """Return what an input has in common with those that it belongs with, or the input itself if it stands alone."""
    if shape == "log":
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


def _name(group: Sequence[Member]) -> str:
    """Name a dataset as the user has, or after its sheet, its folder or its files."""
    argument, shape = group[0].argument, group[0].shape
    is_whole_argument = len(group) == len(argument.items) and all(each.argument is argument for each in group)
    if argument.name and is_whole_argument:
        return argument.name
    if any(each.argument.is_data for each in group):
        return DATA
    if is_whole_argument and len(group) > 1 and os.path.isdir(argument.path):
        return _as_name(os.path.basename(os.path.abspath(argument.path)))
    name = _of_files([each.item for each in group]) or (_LOGS if shape == "log" and len(group) > 1 else DATA)
    name = _of_part(group, name)
    return _as_name(f"{argument.name}_{name}" if argument.name else name)


def _of_part(group: Sequence[Member], of_files: str) -> str:
    """Return the name of the sheet or table that all of a group are, if that says more than the name `of_files`."""
    argument, source, sources = group[0].argument, group[0].item.source, (each.item.source for each in group)
    if not (source and source.part and all(each and each.part == source.part for each in sources)):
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
