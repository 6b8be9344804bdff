"""Whole files as records, and the signs that a user meant that and did not say so."""

import os
import re
import stat
from base64 import b64encode
from collections.abc import Iterator, Sequence

from aitools.batch.sources import Item, Source, Unusable, refuse_output
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.core.messages import Attachment
from aitools.pipe import stdin
from aitools.pipe.prepare import Pipeline
from aitools.pipe.readers.records import Original, Record
from aitools.pipe.text import decode, media_type

_LONGEST_PATH = 1 << 16
_LINES_SEEN = 20
_SUBSTITUTION = r"/(?:dev|proc/self)/fd/(?![012]$)\d+"  # what a shell puts in place of <(command)
_SPECIAL_FILES = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}
_DOCUMENT = (
    r"(?i).*\.(?:md|rst|adoc|tex|html?|xml|eml|rtf|py|[cm]?[jt]sx?|[ch](?:pp)?|cc|cs|go|rs|java|kt|swift|rb|php|lua"
    r"|sh|sql|css|tf|ya?ml|toml)"
)
_ASKS_ABOUT_WHOLE = r"(?i)\b(?:this|each|these) (?:\w+ )?(?:file|document|module|script)s?\b"
_ASKS_FOR_OVERVIEW = r"(?i)\A\W*(?:\w+ )?(?:summar|review)"
_ASKS_ABOUT_LINES = r"(?i)\b(?:line|row|record)s?\b"
_ASKS_ABOUT_NAMES = r"(?i)\b(?:file ?names?|names? (?:of|for)|paths?|renam\w+|extensions?)\b"


def file_item(source: Source, path: str, number: int) -> Item:
    return Item(source, Record(path, f"{path}\n", number, Original(path, f"{path}\n")), is_file=True)


def listed(source: Source, paths: Sequence[str], *, null: bool) -> Iterator[Item]:
    """An item for each of `paths`, where `-` stands for those on stdin."""
    each = (found for path in paths for found in (_piped_paths(null) if path == stdin.PATH else [path]) if found)
    return (file_item(source, path, number) for number, path in enumerate(each, 1))


def _piped_paths(null: bool) -> Iterator[str]:
    rest = b""
    for chunk in stdin.chunks():
        if not null and b"\0" in chunk:
            raise UsageError("the paths on stdin are parted by NULs; add -0")
        *paths, rest = re.split(b"\0" if null else rb"\r?\n", rest + chunk)
        yield from map(os.fsdecode, paths)
        if len(rest) > _LONGEST_PATH:
            raise UsageError(f"with --files, stdin must list paths, {'parted by NULs' if null else 'one to a line'}")
    yield os.fsdecode(rest)


def read_file(path: str, pipeline: Pipeline) -> tuple[str | Attachment, str]:
    """An image, a PDF, or text as it is to be sent. The second is that text as it came, if a secret has been seen."""
    try:
        _require_file(path)
        with open(path, "rb") as file:
            content = stdin.read_whole(stdin.chunks(file.fileno(), "it"), pipeline.params["max_input"], "it")
        if kind := media_type(content[:16]):
            return Attachment(kind, b64encode(content).decode(), ""), ""
        text = pipeline.text(content)
    except OSError as error:
        raise Unusable(f"cannot read it: {error.strerror}") from None
    except (UsageError, ValueError) as error:
        raise Unusable(str(error)) from None
    return text, "".join(decode([content], pipeline.reading.encoding)) if pipeline.masker.count else ""


def _require_file(path: str) -> None:
    """Look before opening, since opening a named pipe or a device may wait for ever."""
    status = os.stat(path)
    is_substitution = stat.S_ISFIFO(status.st_mode) and re.fullmatch(_SUBSTITUTION, path)
    if not (stat.S_ISREG(status.st_mode) or is_substitution):
        raise Unusable(f"it is {_SPECIAL_FILES.get(stat.S_IFMT(status.st_mode), 'a device')}, not a regular file")
    refuse_output(status, "it")


class FilesAdvice:
    """Warns of an input that looks meant for --files, and refuses it where the prompt points that way too."""

    def __init__(self, prompt: str, notify: Notify) -> None:
        self._prompt, self._notify = prompt, notify
        self._has_warned = False

    def inspect(self, source: Source, start: bytes) -> None:
        is_named = source.path != stdin.PATH
        if is_named and (kind := media_type(start[:16])):
            by_line = ", or pipe in its lines from pdftotext" * kind.endswith("pdf")
            raise UsageError(f"it is {kind}, not text; add --files to send it whole{by_line}")
        if _are_paths(start):
            how = f"--files < {source.name}" if is_named else "--files -0" if b"\0" in start else "--files"
            sign = "the records are paths, and only their names would be sent"
            self._advise(sign, f"Use {how} to send each file", is_sure=not self._asks(_ASKS_ABOUT_NAMES))
        elif is_named and not source.kind and not self._asks(_ASKS_ABOUT_LINES):
            is_document, is_about_whole = re.fullmatch(_DOCUMENT, source.path), self._asks(_ASKS_ABOUT_WHOLE)
            if is_document or is_about_whole:
                is_sure = is_about_whole or self._asks(_ASKS_FOR_OVERVIEW)
                sign = "each line would be asked about by itself, not the document as a whole"
                self._advise(sign, "Use --files to ask once about each file", is_sure=is_sure)

    def _asks(self, pattern: str) -> bool:
        return bool(re.search(pattern, self._prompt))

    def _advise(self, sign: str, remedy: str, *, is_sure: bool) -> None:
        text = f"{sign}.\n{remedy}, or '--input lines' if that is what you want."
        if is_sure:
            raise UsageError(text)
        if not self._has_warned:
            self._has_warned = True
            self._notify(Notice("warning", text))


def _are_paths(start: bytes) -> bool:
    """Whether most of the first lines name something that exists. A plain word may do so by chance."""
    lines = re.split(rb"[\0\r\n]+", start[:_LONGEST_PATH], maxsplit=_LINES_SEEN)[:_LINES_SEEN]
    exists = {line: os.path.exists(line) for line in lines if line}
    has_file = any(os.path.isfile(line) and re.search(b"[./]", line) for line in exists)
    return has_file and 2 * sum(exists.values()) > len(exists)
