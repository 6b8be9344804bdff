"""The unpacker opens folders and packed files."""

from aitools.core.events import Notify
from aitools.core.params import Params
from aitools.sources.source import Source


class Unpacker:
    def __init__(self, params: Params, notify: Notify, *, takes_images: bool) -> None:
        pass

    def file(self, source: Source, head: bytes) -> list[Source]:
        raise source.unreadable(f"it is {source.format}")

    def folder(self, path: str) -> list[Source]:
        raise NotImplementedError

    def pattern(self, pattern: str) -> list[Source]:
        raise NotImplementedError
