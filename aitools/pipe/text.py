"""Bytes to text, as they arrive."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import webencodings  # type: ignore[import-untyped]

from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify, ignore
from aitools.pipe.media import media_type

_MARK_UNDECODED = "aitools-undecoded"
_MARK = 0xDC00  # plus the byte: a lone surrogate, which no real text holds


def _mark(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "".join(chr(_MARK + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error(_MARK_UNDECODED, _mark)


def decode(chunks: Iterable[bytes], encoding: str | None = None, notify: Notify = ignore) -> Iterator[str]:
    """Decode as a byte-order mark says, else as `encoding`, else as UTF-8. Never yields empty text."""
    decoder = _decoder(encoding or "utf-8")
    head = b""
    warned = False
    for chunk in chain(filter(None, chunks), [b""]):
        if len(head) < 16 and (kind := media_type(head := head + chunk[:16])):
            raise UsageError(f"the input is not text but {kind}; attach it with '-a -'")
        try:
            text = decoder(chunk, not chunk)
        except UnicodeError as error:
            raise UsageError(f"the input is not {encoding} ({error}); name another --encoding") from None
        if "\0" in text:
            raise UsageError(
                "the input is binary (it holds NUL bytes); if it is text, name its --encoding, such as utf-16-le"
            )
        if not text.isascii():
            text, undecoded = re.subn("[\udc00-\udcff]", lambda mark: f"\\x{ord(mark[0]) - _MARK:02x}", text)
            if undecoded and not warned:
                warned = True
                advice = "name the right --encoding, such as cp1252"
                notify(Notice("warning", f"bytes that are not {encoding or 'UTF-8'} are sent as \\xNN; {advice}"))
        if text:
            yield text


def _decoder(encoding: str) -> Callable[[bytes, bool], str]:
    try:
        "".encode(encoding)  # unlike `lookup`, this refuses codecs such as hex, which do not make text
        info = codecs.lookup(encoding)
    except (LookupError, ValueError):
        raise UsageError(f"no encoding named {encoding!r}; --encoding takes names such as cp1252 or utf-16") from None
    if info.name.startswith("utf-32"):  # webencodings would take its byte-order mark for that of UTF-16
        return info.incrementaldecoder(_MARK_UNDECODED).decode
    decoder = webencodings.IncrementalDecoder(webencodings.Encoding(info.name, info), _MARK_UNDECODED)
    return decoder.decode  # type: ignore[no-any-return]
