"""The text of a PDF or a web page is extracted here."""

from aitools.core.events import Notify
from aitools.sources.source import Source


def as_text(source: Source, notify: Notify) -> Source:
    raise NotImplementedError
