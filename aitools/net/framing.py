"""Cuts a response's bytes into JSON documents: server-sent events, JSON Lines, or one whole document.

The first line decides which, because servers mislabel their streams and some ignore `stream`. Lines are split as
bytes: a text splitter would also cut at U+2028, which JSON allows inside a string.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from aitools.core import codec

MAX_RESPONSE = 256 * 1024**2


class Garbled(Exception):
    """The response is not the JSON that it should be. `page` holds its start if it is no JSON at all."""

    def __init__(self, text: str, page: bytes = b"") -> None:
        super().__init__(text)  # completes a sentence that starts with the server's name
        self.page = page


def documents(chunks: Iterable[bytes]) -> Iterator[Any]:
    lines = _lines(chunks)
    first = next((line for line in lines if line.strip()), b"").removeprefix(b"\xef\xbb\xbf").lstrip()
    lines = chain([first], lines)
    if first.startswith((b"{", b"[")):
        return _json(lines)
    if not first or first.startswith((b"data:", b"event:", b"id:", b"retry:", b"error:", b":")):
        return _events(lines)
    raise Garbled("sent something that is not JSON", b"\n".join(lines)[:65536])


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    pending: list[bytes] = []
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size > MAX_RESPONSE:
            raise Garbled(f"sent over {MAX_RESPONSE >> 20} MiB in one answer")
        *whole, rest = chunk.split(b"\n")
        if whole:
            whole[0] = b"".join([*pending, whole[0]])
            pending.clear()
            yield from whole
        pending.append(rest)
    yield b"".join(pending)


def _events(lines: Iterable[bytes]) -> Iterator[Any]:
    data: list[bytes] = []
    for line in chain(lines, [b""]):
        field, _, value = line.strip().partition(b":")
        if field == b"data":
            if value.strip() == b"[DONE]":
                break
            data.append(value)
        elif field == b"error":  # older llama.cpp
            yield {"error": _parse(value)}
        elif not line.strip():
            yield from _whole(data)
            data = []
    yield from _whole(data)


def _json(lines: Iterator[bytes]) -> Iterator[Any]:
    for line in lines:
        if line.strip():
            try:
                document = codec.loads(line)
            except ValueError:  # one document over many lines
                document = _parse(b"\n".join([line, *lines]))
            yield document


def _whole(data: list[bytes]) -> list[Any]:
    text = b"\n".join(data)
    return [_parse(text)] if text.strip() else []


def _parse(text: bytes) -> Any:
    try:
        return codec.loads(text)
    except ValueError:
        raise Garbled("sent an answer that is cut short or is not JSON") from None
