"""Cuts a response's bytes into JSON documents: server-sent events, JSON Lines, or one whole document.

The first line decides which, because servers mislabel their streams and some ignore `stream`. Lines are split as
bytes: a text splitter would also cut at U+2028, which JSON allows inside a string.
"""

import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from aitools.core import codec

DONE = {"type": "[DONE]"}
"""Stands for the line with which some servers close a stream of events."""

_BLOCK = 65536
_MAX_ENCODINGS = 4


class SizeLimits(NamedTuple):
    """The most that one response may hold, once it is decompressed."""

    total: int  # bytes
    document: int
    items: int  # lines, objects and arrays, each of which costs far more memory than its bytes


class WholeDocument(dict[str, Any]):
    """An object that came as a document of its own, and not as an event."""


class Garbled(Exception):
    """The response is not the JSON that it should be. `page` holds its start if it is no JSON at all."""

    def __init__(self, text: str, page: bytes = b"") -> None:
        super().__init__(text)  # completes a sentence that starts with the server's name
        self.page = page


class Oversize(Garbled):
    """The response passed its limits."""


def decompressed(chunks: Iterable[bytes], content_encoding: str) -> Iterator[bytes]:
    """The body in blocks of bounded size. httpx would expand each chunk whole, and a small one can hold gigabytes."""
    layers = [name for name in content_encoding.lower().split(",") if name.strip() in ("gzip", "x-gzip", "deflate")]
    for _ in layers[:_MAX_ENCODINGS]:
        chunks = _inflated(chunks)
    return iter(chunks)


def _inflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with a header of gzip or of zlib
    try:
        for chunk in chunks:
            while not inflater.eof and (block := inflater.decompress(chunk, _BLOCK)):
                chunk = inflater.unconsumed_tail
                yield block
    except zlib.error:
        raise Garbled("sent an answer that cannot be decompressed") from None


def documents_within(chunks: Iterable[bytes], most: SizeLimits) -> Iterator[Any]:
    pending = 0

    def counted() -> Iterator[bytes]:
        nonlocal pending
        total = items = 0
        for chunk in chunks:
            total, pending = total + len(chunk), pending + len(chunk)
            items += chunk.count(b"\n") + chunk.count(b"{") + chunk.count(b"[")
            if total > most.total or pending > most.document or items > most.items:
                raise Oversize(f"sent too much in one answer ({total >> 20} MiB, and still going)")
            yield chunk

    for document in documents(counted()):
        pending = 0
        yield document


def documents(chunks: Iterable[bytes]) -> Iterator[Any]:
    """The first line is read at once."""
    lines = _lines(chunks)
    first = next((line for line in lines if line.strip()), b"").removeprefix(b"\xef\xbb\xbf").lstrip()
    lines = chain([first], lines)
    if first.startswith((b"{", b"[")):
        return _json(lines)
    if not first or first.startswith((b"data:", b"event:", b"id:", b"retry:", b"error:", b":")):
        return _events(lines)
    raise Garbled("sent something that is not JSON", _joined(lines)[:_BLOCK])


def _joined(lines: Iterable[bytes]) -> bytes:
    """As `join`, which would first hold every line as an object of its own."""
    text = bytearray()
    for line in lines:
        text += line + b"\n"
    return bytes(text)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending = bytearray()
    for chunk in chunks:
        *whole, rest = chunk.split(b"\n")
        if whole:
            whole[0] = bytes(pending + whole[0])
            pending.clear()
            yield from whole
        pending += rest
    yield bytes(pending)


def _events(lines: Iterable[bytes]) -> Iterator[Any]:
    data = bytearray()
    for line in chain(lines, [b""]):
        field, _, value = line.strip().partition(b":")
        if field == b"data":
            if value.strip() == b"[DONE]":
                yield from [*_whole(data), DONE]
                return
            data += value + b"\n"
        elif field == b"error":  # older llama.cpp
            yield {"error": _parse(value)}
        elif not line.strip():
            yield from _whole(data)
            data.clear()


def _json(lines: Iterator[bytes]) -> Iterator[Any]:
    for line in lines:
        if line.strip():
            try:
                document = codec.loads(line)
            except ValueError:  # one document over many lines
                document = _parse(_joined(chain([line], lines)))
            yield WholeDocument(document) if isinstance(document, dict) else document


def _whole(data: bytearray) -> list[Any]:
    return [_parse(bytes(data))] if data.strip() else []


def _parse(text: bytes) -> Any:
    try:
        return codec.loads(text)
    except ValueError:
        raise Garbled("sent an answer that is cut short or is not JSON") from None
