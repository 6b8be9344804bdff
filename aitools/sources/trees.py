"""Folders and archives are trees of files, and one walk decides which files of either are read."""

import os
import re
import stat
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from aitools.core.errors import LimitError, UsageError
from aitools.core.values import counted
from aitools.sources import ignores
from aitools.sources.ignores import IgnoreRule, Parts
from aitools.sources.source import Source, file_source

MAX_FILES = 50_000  # This many can be listed and looked at within seconds.
MAX_FOLDER_DEPTH = 100

EntryType = Literal["file", "folder", "link", "special file"]


class LeftOut(Counter[str]):
    """LeftOut counts what was not read, by a noun such as "hidden file"."""

    def __str__(self) -> str:
        return ", ".join(counted(count, noun) for noun, count in sorted(self.items()))


class Tree(ABC):
    """A Tree is a folder or an archive."""

    def __init__(self, path: str) -> None:
        self.path = path

    @abstractmethod
    def entries(self, folder: Parts) -> Mapping[str, EntryType]:
        """Return the names in a folder of the tree, and what each is."""

    @abstractmethod
    def source(self, file: Parts) -> Source:
        """Return a file of the tree, whose format is still to be told."""

    def inherited(self) -> tuple[Parts, list[IgnoreRule]]:
        """Return the folders above the tree, and the ignore rules that they pass down."""
        return (), []

    def walk(self, left_out: LeftOut) -> Iterator[Parts]:
        """Yield the files that are neither hidden nor ignored by git, in the order of their names."""
        above, rules = self.inherited()
        for count, (path, entry_type, reason) in enumerate(self._walk((), above, rules)):
            if count >= MAX_FILES:
                raise too_many(self.path)
            if reason:
                left_out[f"{reason} {entry_type}"] += 1
            elif entry_type == "file":
                yield path
            elif entry_type != "folder":
                # What a link leads to is outside the tree, or left out of it, or read under its own name.
                left_out[entry_type] += 1

    def _walk(self, folder: Parts, above: Parts, rules: Sequence[IgnoreRule]) -> Iterator[tuple[Parts, EntryType, str]]:
        """Yield each entry below a folder, with any reason to leave it out."""
        if len(folder) > MAX_FOLDER_DEPTH:
            raise too_deep(self.path)
        entries = self.entries(folder)
        if entries.get(ignores.FILE_NAME) == "file":
            content = self.source((*folder, ignores.FILE_NAME)).start(ignores.MAX_FILE_BYTES)
            rules = [*rules, *ignores.parse(content, len(above) + len(folder))]
        for name in sorted(entries, key=natural_order):
            path, is_folder = (*folder, name), entries[name] == "folder"
            if name.startswith("."):
                yield path, entries[name], "hidden"
            elif ignores.is_ignored(rules, above + path, is_folder):
                yield path, entries[name], "git-ignored"
            else:
                yield path, entries[name], ""
                if is_folder:
                    yield from self._walk(path, above, rules)


class FolderTree(Tree):
    """A FolderTree is a folder on disk."""

    def entries(self, folder: Parts) -> dict[str, EntryType]:
        path, found = os.path.join(self.path, *folder), dict[str, EntryType]()
        try:
            with os.scandir(path) as entries:
                for entry in entries:
                    found[entry.name] = _entry_type(entry)
                    if len(found) > MAX_FILES:
                        raise too_many(self.path)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        return found

    def source(self, file: Parts) -> Source:
        path = os.path.join(self.path, *file).removeprefix("./")
        try:
            status = os.lstat(path)
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        if not stat.S_ISREG(status.st_mode):
            raise UsageError(f"cannot read {path}: it was replaced while it was being read; try again")
        return file_source(path, status)

    def inherited(self) -> tuple[Parts, list[IgnoreRule]]:
        folder = Path(self.path).resolve()
        return folder.parts, ignores.inherited(folder)


def _entry_type(entry: os.DirEntry[str]) -> EntryType:
    if entry.is_symlink():
        return "link"
    return "folder" if entry.is_dir() else "file" if entry.is_file() else "special file"


def natural_order(name: str) -> tuple[list[str], str]:
    """Return a key that sorts day2.csv before day10.csv."""
    return [f"{len(run):04}{run}" if run.isdigit() else run for run in re.split(r"(\d+)", name)], name


def too_many(path: str) -> LimitError:
    return LimitError(f"cannot read {path}: there are over {MAX_FILES:,} files; name fewer of them")


def too_deep(path: str) -> LimitError:
    return LimitError(f"cannot read {path}: its folders or archives are nested too deeply; name what is inside")
