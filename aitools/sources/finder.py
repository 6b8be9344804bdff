"""The finder turns an argument or a stream into sources.

Plain text needs only this module and `source`. Every other format is imported when it is met.
"""

import os
import stat
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from aitools.core.errors import UsageError
from aitools.core.events import Notify, ignore
from aitools.core.params import Params
from aitools.sources.source import PACKED, STDIN, Source, file_chunks, file_source, identified

if TYPE_CHECKING:
    from aitools.sources.unpacker import Unpacker


class Finder:
    """A Finder finds the sources of one command, which share one limit on what they unpack to.

    An empty file gives no source. Every error names its file. An image in a folder or an archive that also holds
    other things is left out, unless `takes_images`.
    """

    def __init__(self, params: Params, notify: Notify = ignore, *, takes_images: bool = False) -> None:
        self._params, self._notify, self._takes_images = params, notify, takes_images

    def find(self, argument: str) -> list[Source]:
        """Return the sources in a file, a pipe, a folder, or the files that match a pattern."""
        try:
            status = os.stat(argument)
        except (OSError, ValueError) as error:
            if "\0" not in argument and any(sign in argument for sign in "*?["):
                return self._unpacker.pattern(argument)
            raise UsageError(f"cannot read {argument}: {getattr(error, 'strerror', error)}") from None
        if stat.S_ISDIR(status.st_mode):
            return self._unpacker.folder(argument)
        if stat.S_ISREG(status.st_mode):
            return self._sources(file_source(argument, status))
        return self.stream(file_chunks(argument), argument)

    def stream(self, chunks: Iterator[bytes], path: str = STDIN) -> list[Source]:
        """Return the sources in a stream. Of text, no more is waited for than its first line."""
        return self._sources(Source(path, lambda: chunks, is_pipe=True))

    def _sources(self, source: Source) -> list[Source]:
        source, head = identified(source, finds_mail=self._params["input"] == "auto")
        if source.format in PACKED:
            return self._unpacker.file(source, head)
        return [source] if head else []

    @cached_property
    def _unpacker(self) -> "Unpacker":
        from aitools.sources.unpacker import Unpacker

        return Unpacker(self._params, self._notify, takes_images=self._takes_images)
