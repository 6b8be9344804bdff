"""A PDF is measured by its pages and their text, since its size in bytes says little about its cost."""

import base64
import threading
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import pypdfium2  # type: ignore[import-untyped]

_MAX_PAGES_READ = 100  # Of a longer document, this many pages are read, evenly spread.
_MAX_REMEMBERED = 1024


class PdfSize(NamedTuple):
    """A PdfSize has a document's number of pages, and an estimate of the tokens in all their text."""

    pages: int
    text_tokens: int


_lock = threading.Lock()  # PDFium must not be used by two threads at once.
_sizes: dict[tuple[int, int], PdfSize | None] = {}  # A request is measured many times, and its file is not kept alive.


def measure(data: str, count_tokens: Callable[[str], int]) -> PdfSize | None:
    """Return the size of a PDF that is given in base64, or None if it is damaged or needs a password."""
    key = len(data), hash(data)
    with _lock:
        if key not in _sizes:
            if len(_sizes) >= _MAX_REMEMBERED:
                _sizes.clear()
            _sizes[key] = _read(data, count_tokens)
        return _sizes[key]


def _read(data: str, count_tokens: Callable[[str], int]) -> PdfSize | None:
    try:
        with closing(pypdfium2.PdfDocument(base64.b64decode(data))) as document:
            pages = len(document)
            read = min(pages, _MAX_PAGES_READ)
            total = 0
            for number in range(read):
                with closing(document[number * pages // read]) as page:
                    total += count_tokens(page.get_textpage().get_text_bounded())
    except (pypdfium2.PdfiumError, ValueError):
        return None
    return PdfSize(pages, total * pages // read) if pages else None
