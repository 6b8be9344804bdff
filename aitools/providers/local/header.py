"""The few facts that the engine needs from a GGUF file. The `gguf` package takes seconds to read a header."""

import os
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from aitools.core.errors import UsageError

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9


class Header(NamedTuple):
    window: int
    architecture: str
    tokenizer: str


def read(path: Path) -> Header:
    window, architecture, tokenizer = None, "", ""
    try:
        with path.open("rb") as file:
            magic, _, _, entries = struct.unpack("<4sIQQ", file.read(24))
            for _ in range(entries if magic == b"GGUF" else 0):
                name, value = _value(file, _STRING), _value(file, _number(file, "I"))
                if name.endswith(b".context_length") and name.count(b".") == 1:
                    window, architecture = value, name.partition(b".")[0].decode()
                elif name == b"tokenizer.ggml.pre":
                    tokenizer = value.decode()
                if window and tokenizer:
                    break
    except OSError as error:
        raise UsageError(f"cannot read the model {path}: {error.strerror}") from error
    except (struct.error, KeyError, ValueError, AttributeError, RecursionError):
        window = None
    if not isinstance(window, int):
        raise UsageError(f"{path} is not a language model in GGUF format, or is damaged; download it again")
    return Header(window, architecture, tokenizer)


def _number(file: BinaryIO, code: str) -> Any:
    return struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0]


def _value(file: BinaryIO, kind: int) -> Any:
    """A number or a string. An array is skipped."""
    if kind == _STRING:
        size = _number(file, "Q")
        if size > 1 << 26:
            raise ValueError
        return file.read(size)
    if kind != _ARRAY:
        return _number(file, _NUMBERS[kind])
    kind, length = _number(file, "I"), _number(file, "Q")
    if kind in _NUMBERS:
        file.seek(length * struct.calcsize(_NUMBERS[kind]), os.SEEK_CUR)
    else:
        for _ in range(length):
            _value(file, kind)
    return None
