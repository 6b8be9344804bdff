"""A PDF or a web page can be sent as it is, or as the text that is extracted here."""

import re
from collections.abc import Iterator
from functools import partial

from aitools.core.errors import LimitError
from aitools.core.events import Notice, Notify
from aitools.core.values import show_size
from aitools.sources.source import Source

NO_TEXT = "no text; it may be a scan"

_MAX_HTML_BYTES = 1 << 26  # A page's tree takes some twenty times its size in memory.
_MAX_PDF_BYTES = 1 << 29  # A PDF that is no file of its own is held in memory.
_CHARSET = rb"""(?i)<(?:meta|\?xml)[^<>]{0,200}?(?:charset|encoding)\s*=\s*["']?([\w-]+)"""
_CHARSET_BYTES = 4096  # A page names its encoding this near its start.
_MAX_NAMED_RANGES = 20


def as_text(source: Source, notify: Notify, encoding: str | None = None) -> Source:
    """Return a source with the text of a PDF or of HTML. A PDF that cannot be opened is refused at once."""
    if source.format == "html":
        return source.converted("text", partial(_html_text, source, encoding))
    from aitools.core import pdf

    content = source.file or _whole(source, _MAX_PDF_BYTES)
    try:
        pdf.page_count(content)
    except pdf.BadPdf as error:
        raise (source.encrypted() if error.needs_password else source.damaged("it is no valid PDF")) from None
    return source.converted("text", partial(_pdf_text, source, content, notify))


def _pdf_text(source: Source, content: str | bytes, notify: Notify) -> Iterator[bytes]:
    from aitools.core import pdf

    blank = []
    try:
        for number, text in enumerate(pdf.page_texts(content), 1):
            if not text:
                blank.append(number)
            yield (f"[page {number}]\n{text}\n\n" if text else f"[page {number}: {NO_TEXT}]\n\n").encode(
                errors="replace"
            )
    except pdf.BadPdf:
        raise source.damaged("a page cannot be read") from None
    if blank:
        pages = f"page {blank[0]} has" if len(blank) == 1 else f"pages {_ranges(blank)} have"
        notify(Notice("warning", f"{source.name}: {pages} no text, so any picture or scan there is not read"))


def is_scan(start: str) -> bool:
    """Tell whether no page has any text in the `start` of what was taken from a PDF."""
    return not re.search(r"(?m)^\[page \d+\]$", start)


def _ranges(numbers: list[int]) -> str:
    """Return rising numbers in a form such as "2, 5-9"."""
    every = set(numbers)
    firsts, lasts = (
        [each for each in numbers if each - 1 not in every],
        [each for each in numbers if each + 1 not in every],
    )
    ranges = [str(first) if first == last else f"{first}-{last}" for first, last in zip(firsts, lasts, strict=True)]
    return ", ".join(ranges[:_MAX_NAMED_RANGES]) + (" and more" if ranges[_MAX_NAMED_RANGES:] else "")


def _html_text(source: Source, encoding: str | None) -> Iterator[bytes]:
    import webencodings  # type: ignore[import-untyped]

    from aitools.sources.web_pages import html_text

    content = _whole(source, _MAX_HTML_BYTES)
    declared = re.search(_CHARSET, content[:_CHARSET_BYTES])
    label = encoding or (declared[1].decode() if declared else "utf-8")
    html, _ = webencodings.decode(content, webencodings.lookup(label) or "utf-8", "backslashreplace")
    yield html_text(html).encode()


def _whole(source: Source, limit: int) -> bytes:
    content = source.start(limit + 1)
    if len(content) > limit:
        raise LimitError(f"cannot read {source.name}: it is over {show_size(limit)}, too much to take its text from")
    return content
