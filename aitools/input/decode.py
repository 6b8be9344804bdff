"""Decoding turns the bytes of an input into text, and refuses what is not text with advice on what to do instead."""

import codecs
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify, ignore
from aitools.core.params import Params
from aitools.core.values import When
from aitools.sources.source import holds_compressed, signature

if TYPE_CHECKING:
    from aitools.tables.records import Hints

STRAY = "[\udc00-\udcff]"  # A byte that cannot be decoded becomes a lone surrogate, which no real text holds.
_KEEP_STRAYS = "aitools-strays"
_SIGNATURE_BYTES = 16  # This much of a file's start is enough to tell its format.
_MAX_HOLE_BYTES = 1 << 30  # An input that starts with more NULs than this may be endless, as /dev/zero is.
_HOLE = b"\0" * 4  # No character has so many NULs in a row, even in UTF-32.
_NUL_SAMPLE = 100  # This many characters show whether NULs come as regularly as in UTF-16.

# These map each byte-order mark to its encoding.
_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_UTF_32_MARKS = {codecs.BOM_UTF32_LE: "utf-32-le", codecs.BOM_UTF32_BE: "utf-32-be"}


class Reading(NamedTuple):
    """A Reading says how one call reads its input. What a chat may keep, such as `format`, is a parameter instead."""

    encoding: str | None = None
    fields: Sequence[str] = ()  # If any are given, only these are sent.
    header: bool | None = None  # This says whether a table's first row holds its names. With None, it is guessed.
    since: When | None = None  # Only the lines of a log between these two times are read.
    until: When | None = None
    file: str = ""  # This is the name of the input's file, whose extension may tell its format.
    is_code: bool = False  # It is source code that is to be indexed, so no reader will look for a table in it.
    has_stored_numbers: bool = False  # The input was made from a sheet or a database.

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Make one from a command's options or a call's keywords, which have the same names."""
        return cls(**{name: given[name] for name in cls._fields if name in given and name != "file"})

    def hints(self, params: Params, notify: Notify = ignore) -> "Hints":
        """Return what the reader of records is told."""
        from aitools.tables.records import Hints

        hints = Hints(params["input"], fields=self.fields, header=self.header, notify=notify, file=self.file)
        hints = hints._replace(has_stored_numbers=self.has_stored_numbers)
        return hints._replace(format="csv", header=True, is_strict=True) if hints.format == "strict-csv" else hints

    @property
    def is_narrowed(self) -> bool:
        """Tell whether only the lines within a span of time are wanted."""
        return self.since is not None or self.until is not None


AS_IT_IS = Reading()


def decode(chunks: Iterable[bytes], encoding: str | None = None, notify: Notify = ignore) -> Iterator[str]:
    """Decode as a byte-order mark says, or else as `encoding`, or else as UTF-8. No piece of the result is empty."""
    return spell_strays(decode_exactly(chunks, encoding, notify), encoding, notify)


def decode_exactly(chunks: Iterable[bytes], encoding: str | None, notify: Notify) -> Iterator[str]:
    """Decode as `decode` does, but keep each undecodable byte as a STRAY character, so that it can be written back."""
    decoder = _Decoder(encoding or "utf-8")
    head = previous = b""
    for chunk in chain(_skip_leading_nuls(filter(None, chunks), notify), [b""]):
        if len(head) < _SIGNATURE_BYTES:
            head += chunk[:_SIGNATURE_BYTES]
            _require_text(head)
        try:
            text = decoder.decode(chunk, is_last=not chunk)
        except UnicodeError as error:
            raise UsageError(f"the input is not {encoding} ({error}); name another --encoding") from None
        if "\0" in text:
            raise _holds_nuls(text[:_NUL_SAMPLE], previous + chunk)
        previous = chunk
        if text:
            yield text


def as_it_came(text: str, encoding: str) -> bytes:
    """Return the bytes that `decode_exactly` made this text of. UTF-16 and UTF-32 become UTF-8, as line tools need."""
    return text.encode(encoding if "\n".encode(encoding) == b"\n" else "utf-8", _KEEP_STRAYS)


def marked_encoding(head: bytes, named: str | None) -> str | None:
    """Return the encoding that a byte-order mark at the start of `head` stands for, if there is one."""
    is_wide = bool(named and "32" in named and named.lower().startswith("u"))
    marks = _UTF_32_MARKS if is_wide else _MARKS
    return next((name for mark, name in marks.items() if head.startswith(mark)), None)


def spell_strays(pieces: Iterable[str], encoding: str | None, notify: Notify) -> Iterator[str]:
    """Replace each STRAY character by its byte as a hexadecimal escape, with one warning for the whole input."""
    warned = False
    for text in pieces:
        if not text.isascii():
            text, count = re.subn(STRAY, lambda stray: f"\\x{ord(stray[0]) & 0xFF:02x}", text)
            if count and not warned:
                warned = True
                advice = "name the right --encoding, such as cp1252"
                notify(Notice("warning", f"bytes that are not {encoding or 'UTF-8'} are sent as \\xNN; {advice}"))
        yield text


def _skip_leading_nuls(chunks: Iterator[bytes], notify: Notify) -> Iterator[bytes]:
    """Skip the NULs with which a log begins if it was truncated under its writer, as by logrotate's copytruncate."""
    first, skipped = next(chunks, b""), 0
    if first.startswith(_HOLE):
        while first == bytes(len(first)):
            skipped += len(first)
            if skipped > _MAX_HOLE_BYTES or not (first := next(chunks, b"")):
                raise UsageError("the input is binary (it holds only NUL bytes)")
        rest = first.lstrip(b"\0")
        skipped, first = skipped + len(first) - len(rest), rest
        notify(Notice("warning", f"skipped {skipped:,} NUL bytes at the start, as a rotated log has"))
    if first:
        yield first
        yield from chunks


def _require_text(head: bytes) -> None:
    """Refuse an input that begins as a binary format does, where it has reached a stage that takes only text."""
    if (found := signature(head)) == "parquet":
        raise UsageError("the input is a Parquet file, not text; ask about it with 'ai-send -f query PROMPT < FILE'")
    if found:
        raise UsageError(f"the input is {found}, not text; attach it with 'ai-send -a - PROMPT < FILE'")


def _holds_nuls(sample: str, recent: bytes) -> UsageError:
    """Return the error for text with NULs, which begins with `sample` and has just had the bytes `recent`."""
    if holds_compressed(recent):
        return UsageError("the input is text with a compressed file joined to it; name the files rather than cat them")
    # If a third of the start is NULs, it is probably UTF-16 without a mark.
    is_wide = sample.count("\0") >= len(sample) // 3 and _HOLE.decode() not in sample
    advice = "name its --encoding, such as utf-16-le" if is_wide else "pipe it through tr -s '\\0' '\\n'"
    return UsageError(f"the input is binary (it holds NUL bytes); if it is text, {advice}")


def _keep_strays(error: UnicodeError) -> tuple[str | bytes, int]:
    """Handle a codec's error by turning bytes into STRAY characters, or those back into bytes."""
    if isinstance(error, UnicodeEncodeError):
        return bytes(ord(stray) & 0xFF for stray in error.object[error.start : error.end]), error.end
    assert isinstance(error, UnicodeDecodeError)
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error(_KEEP_STRAYS, _keep_strays)


class _Decoder:
    """A _Decoder decodes chunks in the encoding that a byte-order mark gives, or else in the one that was named."""

    def __init__(self, encoding: str) -> None:
        try:
            "".encode(encoding)  # Unlike `lookup`, this refuses codecs such as hex, which do not make text.
            codec = codecs.lookup(encoding)
        except (LookupError, ValueError):
            advice = "--encoding takes names such as cp1252 or utf-16"
            raise UsageError(f"no encoding named {encoding!r}; {advice}") from None
        self._decoder = codec.incrementaldecoder(_KEEP_STRAYS)
        # The mark of UTF-32 begins like that of UTF-16, so it is left to its own codec.
        self._awaits_mark = not codec.name.startswith("utf-32")
        self._held = b""

    def decode(self, chunk: bytes, *, is_last: bool) -> str:
        """Return the text so far. The first bytes are held back only while they could still become a mark."""
        if self._awaits_mark:
            chunk = self._held + chunk
            if mark := next(filter(chunk.startswith, _MARKS), None):
                self._decoder = codecs.getincrementaldecoder(_MARKS[mark])(_KEEP_STRAYS)
                chunk = chunk.removeprefix(mark)
            elif not is_last and any(known.startswith(chunk) for known in _MARKS):
                self._held = chunk
                return ""
            self._awaits_mark = False
        return self._decoder.decode(chunk, is_last)
