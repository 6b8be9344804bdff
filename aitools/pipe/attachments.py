"""Attached files, told apart by their content: an image, a PDF, or text."""

import os
from base64 import b64encode
from collections.abc import Iterable, Iterator

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Notify
from aitools.core.messages import Attachment, Text
from aitools.core.params import DEFAULT_CONTEXT_FORMAT, Params
from aitools.pipe import stdin
from aitools.pipe.masking import Masker
from aitools.pipe.render import render_value
from aitools.pipe.template import compose
from aitools.pipe.text import decode, media_type

STDIN = "-"


def read_attachments(
    paths: Iterable[str],
    params: Params,
    masker: Masker,
    notify: Notify,
    encoding: str | None = None,
    piped: Iterable[bytes] = (),
) -> list[Text | Attachment]:
    """`max_input` limits all of them together. `piped` is the content of `-`."""
    parts: list[Text | Attachment] = []
    room = params["max_input"]
    for path in paths:
        name = "stdin" if path == STDIN else codec.scrub(path)
        content = stdin.read_whole(piped if path == STDIN else _chunks(path), room, f"with {name}, the input")
        room -= len(content)
        if not content:
            raise UsageError(f"cannot attach {name}: it is empty")
        if kind := media_type(content[:16]):
            parts.append(Attachment(kind, b64encode(content).decode(), os.path.basename(name)))
            continue
        try:
            text = render_value("".join(decode([content], encoding, notify)), params, masker)
        except UsageError as error:
            raise UsageError(f"cannot attach {name}: {error}") from None
        parts.append(Text(*compose(f"It is the file {name}.\n\n", text, {"context_format": DEFAULT_CONTEXT_FORMAT})))
    return parts


def _chunks(path: str) -> Iterator[bytes]:
    try:
        with open(path, "rb") as file:
            yield from stdin.chunks(file.fileno(), path)
    except OSError as error:
        raise UsageError(f"cannot attach {path}: {error.strerror}") from error
