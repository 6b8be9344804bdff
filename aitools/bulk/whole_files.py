"""A whole file is one record: any file with --files, and a PDF, a Word file or an image without it."""

import os
import re
import stat
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from aitools.ask.agent import Agent
from aitools.ask.context import answer_room
from aitools.bulk.sources import Feed, Item, Unusable, file_item, held, refuse_output
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import ignore
from aitools.core.messages import Attachment, Message, estimate_messages, estimate_tokens
from aitools.input import stdin
from aitools.input.decode import decode
from aitools.input.pipeline import Pipeline
from aitools.sources.finder import Finder
from aitools.sources.source import STDIN, Source, descriptor_chunks

_LONGEST_PATH = 1 << 16  # Anything longer is no path, and would fill memory if it were held until its end.
_SUBSTITUTION = r"/(?:dev|proc/self)/fd/(?![012]$)\d+"  # A shell passes <(command) as a path such as /dev/fd/63.
_SPECIAL_FILES = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}
_ARCHIVE = r"(?i)\.(?:zip|tar(?:\.\w+)?|tgz|tbz2|txz)\Z"

Find = Callable[[str], list[Source]]


def listed(feed: Feed, paths: Sequence[str], find: Find, *, null: bool) -> Iterator[Item]:
    """Yield an item for each file at `paths`, where `-` stands for those on stdin.

    A folder on stdin is not opened, since `find` lists its files too.
    """
    for path in paths:
        if path == STDIN:
            yield from (file_item(feed, piped) for piped in _piped_paths(null) if piped)
        elif path:
            yield from opened([file_item(feed, path)], find)


def opened(items: Iterable[Item], find: Find) -> Iterator[Item]:
    """Yield the items, but the files in a folder, an archive or a pattern in its place."""
    for item in items:
        if not (item.is_file and holds_files(item.record.value)):
            yield item
            continue
        for path, sources in groupby(find(item.record.value), key=lambda source: source.stored_path):
            is_path_object = isinstance(item.record.original.value, os.PathLike)
            yield file_item(item.feed, Path(path) if is_path_object else path, tuple(sources))


def holds_files(path: str) -> bool:
    """Tell whether a path stands for other files. This goes by its name, so that a file is opened only in its turn."""
    if not os.path.lexists(path):
        return bool(re.search(r"[*?[]", path))
    return os.path.isdir(path) or (os.path.isfile(path) and bool(re.search(_ARCHIVE, path)))


def _piped_paths(null: bool) -> Iterator[str]:
    rest = b""
    for chunk in descriptor_chunks():
        if not null and b"\0" in chunk:
            raise UsageError("the paths on stdin are parted by NULs; add -0")
        *paths, rest = re.split(b"\0" if null else rb"\r?\n", rest + chunk)
        yield from map(os.fsdecode, paths)
        if len(rest) > _LONGEST_PATH:
            raise UsageError(f"with --files, stdin must list paths, {'parted by NULs' if null else 'one to a line'}")
    yield os.fsdecode(rest)


class FileReader(NamedTuple):
    """A FileReader gives a file in the form that the agent's model can take."""

    agent: Agent
    pipeline: Pipeline

    def read(self, item: Item) -> tuple[str | Attachment, str]:
        """Return a file as it is to be sent, and its text as it came if the run has seen a secret."""
        path = item.record.value
        try:
            if os.path.realpath(path) == item.feed.resume_file:
                raise Unusable("it is the --resume file")
            sources = item.sources or self._find(path)
            if len(sources) == 1:
                return self._read(sources[0])
            texts = [(source, *self._text(self._as_text(source))) for source in sources if source.format != "image"]
        except OSError as error:
            raise Unusable(f"cannot read it: {error.strerror}") from None
        except (UsageError, ValueError) as error:  # The record's label names the file already.
            raise Unusable(str(error).removeprefix(f"cannot read {path}: ")) from None
        titled = (f"{self._title(source, path)}:\n{text}" for source, text, _ in texts)
        return "\n".join(titled), "".join(typed for _, _, typed in texts)

    def _title(self, source: Source, path: str) -> str:
        return self.pipeline.masker.mask(codec.scrub(source.part if source.stored_path == path else source.name))

    def _find(self, path: str) -> list[Source]:
        """Open a file. What is no regular file is refused first, since a pipe or a device may wait for ever."""
        status = os.stat(path)
        is_substitution = stat.S_ISFIFO(status.st_mode) and re.fullmatch(_SUBSTITUTION, path)
        if not (stat.S_ISREG(status.st_mode) or is_substitution):
            raise Unusable(f"it is {_SPECIAL_FILES.get(stat.S_IFMT(status.st_mode), 'a device')}, not a regular file")
        refuse_output(status, "it")
        return Finder(self.pipeline.params, self.pipeline.notify).find(path)

    def _read(self, source: Source) -> tuple[str | Attachment, str]:
        source = held(source, self.pipeline)
        is_small = (source.length or 0) <= self.pipeline.params["max_input"]
        if source.format == "image":
            return self._attachment(source), ""
        if source.format == "pdf" and is_small and (attachment := self._as_it_is(source)):
            return attachment, ""
        if source.format == "html" and is_small:
            text, typed = self._text(source)
            if self._fits(estimate_tokens(text)) is not False:
                return text, typed
        return self._text(self._as_text(source))

    def _as_it_is(self, source: Source) -> Attachment | None:
        """Return a PDF if the model takes it and has room for it. It cannot be masked, so it must hold no secret."""
        from aitools.core import pdf
        from aitools.sources.documents import as_text

        text, masker = as_text(source, ignore), self.pipeline.masker
        if "pdf" not in self.agent.client.provider.supports:
            return None
        attachment = self._attachment(source)
        size = pdf.measure(attachment.data, estimate_tokens)
        fits = self._fits(estimate_messages([Message("user", (attachment,))]))
        if not size or not (size.pages <= pdf.MAX_PAGES_SENT if fits is None else fits):
            return None
        blocks = self.pipeline.for_source(text).blocks(text.chunks()) if masker.enabled else ()
        return None if any(map(masker.holds_placeholder, blocks)) else attachment

    def _fits(self, tokens: int) -> bool | None:
        """Tell whether the model's window has room for this much data, or return None if its size is unknown."""
        window = self.agent.window.size(tokens)
        return tokens <= window - answer_room(window, self.agent.params["max_tokens"]) if window else None

    def _attachment(self, source: Source) -> Attachment:
        return Attachment(source.media_type, b64encode(self._whole(source)).decode(), "")

    def _as_text(self, source: Source) -> Source:
        if source.format not in ("pdf", "html"):
            return source
        from aitools.sources.documents import as_text

        return as_text(source, self.pipeline.notify, self.pipeline.reading.encoding)

    def _text(self, source: Source) -> tuple[str, str]:
        content, pipeline = self._whole(source), self.pipeline.for_source(source)
        text = pipeline.text(content)
        return text, "".join(decode([content], pipeline.reading.encoding)) if pipeline.masker.count else ""

    def _whole(self, source: Source) -> bytes:
        return stdin.read_whole(source.chunks(), self.pipeline.params["max_input"], "it")
