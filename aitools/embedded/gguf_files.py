"""One model is chosen among GGUF files by their names, and a file's header shows which family it belongs to."""

import os
import re
import struct
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from aitools.core.errors import UsageError

# These are GGUF's types of value, with the code in `struct` for each that is a number.
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_MAX_STRING_BYTES = 1 << 26  # A longer string shows a damaged file.

_PREFERRED = ("q4_k_m", "q5_k_m", "q4_0", "q8_0")
_SHARD = r"-\d{5}-of-\d{5}\.gguf$"
# This finds the 4 in Q4_K_M, IQ4_XS or MXFP4, and the 16 in F16 or BF16.
_BITS = r"(?<![a-z0-9])(?:[it]?q|b?f|(?:mx|nv)?fp)(\d{1,2})(?![a-z0-9])"
_ENOUGH_BITS = 4  # With fewer, answers get much worse.
# A draft head's name or folder starts with its method. "MTP" later in a name marks a whole model that has one built in.
_ACCESSORY = r"mmproj|(?:^|/)(?:mtp|eagle3|dflash|dspark)[-_/]"


class Header(NamedTuple):
    """These are the few facts that the engine needs from a GGUF file."""

    window: int
    architecture: str
    tokenizer: str


def read_header(path: Path) -> Header:
    """Read a file's header, for which the `gguf` package would take seconds."""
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


def _value(file: BinaryIO, value_type: int) -> Any:
    """Read a number or a string, or skip an array."""
    if value_type == _STRING:
        size = _number(file, "Q")
        if size > _MAX_STRING_BYTES:
            raise ValueError
        return file.read(size)
    if value_type != _ARRAY:
        return _number(file, _NUMBERS[value_type])
    value_type, length = _number(file, "I"), _number(file, "Q")
    if value_type in _NUMBERS:
        file.seek(length * struct.calcsize(_NUMBERS[value_type]), os.SEEK_CUR)
    else:
        for _ in range(length):
            _value(file, value_type)
    return None


class Family(NamedTuple):
    """A Family is a line of models that we can convert, and that has a chat template of ours."""

    name: str
    architecture: str  # This and the tokenizer have llama.cpp's names.
    tokenizer: str
    quantization: str  # A file that we convert gets this one.
    converted_share: float  # That file is at most this share of the size of the original weights.

    def template(self) -> str:
        return Path(__file__).with_name(f"{self.name}.jinja").read_text(encoding="utf-8")


SMOLLM2 = Family("smollm2", "llama", "smollm", "Q8_0", 0.6)  # At 4 bits it is hardly faster, and answers worse.
SMOLLM3 = Family("smollm3", "smollm3", "smaug-bpe", "Q4_0", 0.35)


def family_of(header: Header) -> Family | None:
    if header.architecture == SMOLLM3.architecture:
        return SMOLLM3
    return SMOLLM2 if header.tokenizer == SMOLLM2.tokenizer else None


def choose(sizes: Mapping[str, int], wanted: str, where: str) -> list[str]:
    """Return one model's files, first shard first, or none. `wanted` is a file, a quantisation or empty."""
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
    is_importance_matrix = "imatrix" in name.lower() and not _bits(name)  # With bits, it is a model made with one.
    return name.lower().endswith(".gguf") and not is_importance_matrix and not re.search(_ACCESSORY, name, re.I)


def _smallest_good(models: list[str], sizes: Mapping[str, int]) -> str:
    """Return the smallest model that is known to have enough bits, and failing that the largest."""
    totals: Counter[str] = Counter()
    for name in models:
        totals[_stem(name)] += sizes[name]

    def size(name: str) -> tuple[int, int]:
        return totals[_stem(name)], _bits(name)  # A mirror may state no sizes.

    good = [name for name in models if _bits(name) >= _ENOUGH_BITS]
    return min(good, key=size) if good else max(models, key=size)


def _bits(name: str) -> int:
    """Return the bits to a weight, as the name states them, or 0."""
    return int(marks[-1]) if (marks := re.findall(_BITS, name, re.I)) else 0


def _shards(chosen: str, models: list[str]) -> list[str]:
    return [name for name in models if _stem(name) == _stem(chosen)]


def _stem(name: str) -> str:
    return re.sub(_SHARD, "", name)
