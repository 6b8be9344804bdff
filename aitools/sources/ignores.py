"""These are git's rules for which files to ignore, as gitignore(5) gives them, for folders and archives alike."""

import fnmatch
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

FILE_NAME = ".gitignore"
MAX_FILE_BYTES = 1 << 20  # The longest templates have a hundredth of this.

Parts = tuple[str, ...]
"""Parts are the names along a path."""

_GIT_SECONDS = 5
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "digit": "0-9",
    "lower": "a-z",
    "space": " \t",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}


class IgnoreRule(NamedTuple):
    """An IgnoreRule is one line of an ignore file."""

    depth: int  # The file lies this many folders down, and the rule applies to what lies below it.
    steps: Sequence[re.Pattern[str] | None]  # Each matches one name, and None matches any number of them.
    ignores: bool  # This is False for a line that begins with "!".
    is_for_folders: bool

    def matches(self, path: Parts, is_folder: bool) -> bool:
        last = self.steps[-1]
        if (self.is_for_folders and not is_folder) or (last and not last.match(path[-1])):
            return False
        reached = {self.depth}  # The steps so far can have used up this many names.
        for step in self.steps:
            if step is None:
                reached = set(range(min(reached), len(path) + 1))
            elif not (reached := {at + 1 for at in reached if at < len(path) and step.match(path[at])}):
                return False
        return len(path) in reached


def is_ignored(rules: Sequence[IgnoreRule], path: Parts, is_folder: bool) -> bool:
    """Tell whether the last rule that matches a path ignores it. The folders above it are taken not to be ignored."""
    return next((rule.ignores for rule in reversed(rules) if rule.matches(path, is_folder)), False)


def parse(content: bytes, depth: int) -> Iterator[IgnoreRule]:
    """Yield the rules of an ignore file that lies `depth` folders down."""
    for line in os.fsdecode(content).removeprefix("\ufeff").replace("\r\n", "\n").split("\n"):
        pattern = line.rstrip(" ")
        if pattern.endswith("\\") and pattern != line:
            pattern += " "
        names = pattern.removeprefix("!").removesuffix("/").split("/")
        if line.startswith("#") or not names[-1]:
            continue
        if len(names) == 1:  # Without a slash, a pattern matches at any depth.
            names.insert(0, "**")
        if names[-1] == "**":  # This matches what is in a folder, and not the folder itself.
            names.append("*")
        steps = [None if name == "**" else _step(name) for name in names if name]
        yield IgnoreRule(depth, steps, not pattern.startswith("!"), pattern.endswith("/"))


def _step(name: str) -> re.Pattern[str]:
    """Compile the pattern for one name. fnmatch lacks git's escapes, named classes and "[^"."""
    name = re.sub(r"\[:(\w+):\]", lambda named: _CLASSES.get(named[1], named[0]), name)
    name = re.sub(r"\\([*?[])|\\(.)|\[\^", lambda found: f"[{found[1]}]" if found[1] else found[2] or "[!", name)
    return re.compile(fnmatch.translate(name))


def inherited(folder: Path) -> list[IgnoreRule]:
    """Return the rules that reach an absolute path from above: the user's, the repository's, and its parents'."""
    top = next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)
    files = [(path, top) for path in _settings(top)] if top else []
    files += [(each / FILE_NAME, each) for each in reversed(folder.parents) if not top or each.is_relative_to(top)]
    return [rule for path, base in files for rule in parse(_content(path), len(base.parts))]


def _settings(repository: Path) -> list[Path]:
    """Return the ignore files that lie outside a repository's tree. Git is asked where, if it is installed."""
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "git", "ignore")
    users = _ask_git(repository, "config", "--path", "core.excludesFile") or usual
    own = _ask_git(repository, "rev-parse", "--git-path", "info/exclude") or ".git/info/exclude"
    return [repository / users, repository / own]


def _ask_git(repository: Path, *words: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["git", "-C", str(repository), *words]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_GIT_SECONDS, check=True)
        return os.fsdecode(done.stdout).removesuffix("\n")
    return ""


def _content(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():  # Opening a pipe might wait for ever.
            with open(path, "rb") as file:
                return file.read(MAX_FILE_BYTES)
    return b""
