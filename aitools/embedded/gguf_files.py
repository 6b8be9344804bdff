"""This module chooses among GGUF files, and reads from one's header what kind of model it holds."""

import os
import re
import struct
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from aitools.core.errors import UsageError

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9

_PREFERRED = ("q4_k_m", "q5_k_m", "q4_0", "q8_0")
_SHARD = r"-\d{5}-of-\d{5}\.gguf$"
_BITS = r"(?<![a-z0-9])(?:[it]?q|b?f|(?:mx|nv)?fp)(\d{1,2})(?![a-z0-9])"
_ENOUGH_BITS = 4  # with fewer, answers get much worse
# A draft head's name or folder starts with its kind. "MTP" later in a name marks a whole model that has one built in.
_ACCESSORY = r"mmproj|(?:^|/)(?:mtp|eagle3|dflash|dspark)[-_/]"


# The few facts that the engine needs from a GGUF file. The `gguf` package takes seconds to read a header.


class Header(NamedTuple):
    window: int
    architecture: str
    tokenizer: str


def read_header(path: Path) -> Header:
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


class Family(NamedTuple):
    name: str
    architecture: str  # this and the tokenizer, as llama.cpp calls them
    tokenizer: str
    quantization: str  # of a file that we convert
    converted_share: float  # the size of that file over that of the original weights, rounded up

    def template(self) -> str:
        return Path(__file__).with_name(f"{self.name}.jinja").read_text(encoding="utf-8")


SMOLLM2 = Family("smollm2", "llama", "smollm", "Q8_0", 0.6)  # at 4 bits it is hardly faster, and answers worse
SMOLLM3 = Family("smollm3", "smollm3", "smaug-bpe", "Q4_0", 0.35)


def family_of(header: Header) -> Family | None:
    if header.architecture == SMOLLM3.architecture:
        return SMOLLM3
    return SMOLLM2 if header.tokenizer == SMOLLM2.tokenizer else None


def choose(sizes: Mapping[str, int], wanted: str, where: str) -> list[str]:
    """One model's files, first shard first; none if there is no GGUF. `wanted` is a file, a quantisation or empty."""
    models = sorted(filter(_is_model, sizes))
    if not models and not wanted:
        return []
    for mark in [wanted] if wanted else _PREFERRED:
        pattern = rf"(?<![a-z0-9]){re.escape(mark)}(?![a-z0-9_])"
        if matches := [name for name in models if re.search(pattern, name, re.I)]:
            return _shards(min(matches, key=len), models)
    if wanted:
        raise UsageError(f"{where} has no GGUF file like {wanted!r}; it has {', '.join(models[:8]) or 'none'}")
    return _shards(_smallest_good(models, sizes), models)


def _is_model(name: str) -> bool:
    is_importance_matrix = "imatrix" in name.lower() and not _bits(name)  # with bits, it is a model made with one
    return name.lower().endswith(".gguf") and not is_importance_matrix and not re.search(_ACCESSORY, name, re.I)


def _smallest_good(models: list[str], sizes: Mapping[str, int]) -> str:
    """The smallest that is known to have enough bits, and failing that the largest."""
    totals: Counter[str] = Counter()
    for name in models:
        totals[_stem(name)] += sizes[name]

    def size(name: str) -> tuple[int, int]:
        return totals[_stem(name)], _bits(name)  # a mirror may state no sizes

    good = [name for name in models if _bits(name) >= _ENOUGH_BITS]
    return min(good, key=size) if good else max(models, key=size)


def _bits(name: str) -> int:
    """The bits to a weight, as the name states them, or 0."""
    return int(marks[-1]) if (marks := re.findall(_BITS, name, re.I)) else 0


def _shards(chosen: str, models: list[str]) -> list[str]:
    return [name for name in models if _stem(name) == _stem(chosen)]


def _stem(name: str) -> str:
    return re.sub(_SHARD, "", name)
