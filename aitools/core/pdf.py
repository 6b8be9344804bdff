"""A PDF's pages and their text are read here. They also measure it, since its size in bytes says little of its cost."""

import base64
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import pypdfium2  # type: ignore[import-untyped]

MAX_PAGES_SENT = 100  # Some providers refuse more pages, so more go as they are only into a window that is known.
_MAX_PAGES_READ = 100  # Of a longer document, this many pages are read, evenly spread.
_MAX_REMEMBERED = 1024


class PdfSize(NamedTuple):
    """A PdfSize has a document's number of pages, and an estimate of the tokens in all their text."""

    pages: int
    text_tokens: int


class BadPdf(Exception):
    """A PDF is damaged, or needs a password."""

    def __init__(self, *, needs_password: bool) -> None:
        self.needs_password = needs_password


_lock = threading.RLock()  # PDFium must not be used by two threads at once.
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


def page_count(content: str | bytes) -> int:
    """Return the number of pages in a PDF, which is given by its path or its bytes."""
    with _opened(content) as document, _lock:
        return len(document)


def page_texts(content: str | bytes) -> Iterator[str]:
    """Yield the text of each page of a PDF, which is given by its path or its bytes."""
    with _opened(content) as document:
        with _lock:
            pages = len(document)
        for index in range(pages):
            # PDFium marks a hyphen at the end of a line with either of two characters, and joins the lines.
            text = _page_text(document, index).replace("\x02", "-").replace("\ufffe", "-")
            yield text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "").strip()


def _read(data: str, count_tokens: Callable[[str], int]) -> PdfSize | None:
    try:
        with _opened(base64.b64decode(data)) as document:
            pages = len(document)
            read = min(pages, _MAX_PAGES_READ)
            total = sum(count_tokens(_page_text(document, number * pages // read)) for number in range(read))
    except (BadPdf, ValueError):
        return None
    return PdfSize(pages, total * pages // read) if pages else None


@contextmanager
def _opened(content: str | bytes) -> Iterator[pypdfium2.PdfDocument]:
    try:
        with _lock:
            document = pypdfium2.PdfDocument(content)
        try:
            yield document
        finally:
            with _lock:
                document.close()
    except (pypdfium2.PdfiumError, OSError) as error:
        locked = (pypdfium2.raw.FPDF_ERR_PASSWORD, pypdfium2.raw.FPDF_ERR_SECURITY)
        raise BadPdf(needs_password=getattr(error, "err_code", None) in locked) from None


def _page_text(document: pypdfium2.PdfDocument, index: int) -> str:
    with _lock, closing(document[index]) as page:
        return str(page.get_textpage().get_text_bounded())
