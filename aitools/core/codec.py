"""All JSON is read and written through this codec, which has orjson's speed without its losses.

orjson rounds integers beyond 64 bits on reading and refuses them on writing, refuses lone surrogates, and cannot
read NaN. Documents that hold any of these take a slower, exact path.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import orjson

_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_BEYOND_64_BITS = b"0" * 19  # An integer with fewer digits always fits.
_MAX_INTEGER_DIGITS = 600  # Python can be set to refuse integers of more than 640 digits.


class Number(float):
    """A Number is written again as it was spelt, such as `1.10`, `1e400` or `NaN`."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __repr__(self) -> str:
        return self.text


def loads(document: str | bytes, *, strict: bool = False) -> Any:
    """Parse one document, or raise ValueError. `strict` refuses NaN and Infinity, which are not JSON."""
    raw = document.encode(errors="surrogatepass") if isinstance(document, str) else document
    if _BEYOND_64_BITS not in raw.translate(_DIGITS_TO_ZERO):
        try:
            return orjson.loads(raw)
        except orjson.JSONDecodeError:
            pass
    import json

    try:
        return json.loads(document, parse_float=Number, parse_constant=_refuse if strict else Number)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def exact_reader() -> Callable[[str, int], tuple[Any, int]]:
    """Return a reader for other people's data, which gives the value at an offset in a text, and where it ends.

    Every number keeps its spelling, and a repeated key is kept under a `distinct` name. The reader raises
    json.JSONDecodeError, which has the offset, or RecursionError.
    """
    import json

    return json.JSONDecoder(
        object_pairs_hook=keeping_repeats, parse_float=Number, parse_int=_integer, parse_constant=Number, strict=False
    ).raw_decode


def keeping_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a dict of `pairs`, and number any repeated name so that no value is lost."""
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    return {name: value for name, (_, value) in zip(distinct(name for name, _ in pairs), pairs, strict=True)}


def distinct(names: Iterable[str]) -> list[str]:
    """Return the names with the repeats among them numbered, as in `id`, `id_2`, `id_3`."""
    result = list(names)
    taken = set(result)
    last_number: dict[str, int] = {}
    for index, name in enumerate(result):
        number = last_number.get(name, 0) + 1
        if number > 1:
            while f"{name}_{number}" in taken:
                number += 1
            result[index] = f"{name}_{number}"
            taken.add(result[index])
        last_number[name] = number
    return result


def dumpb(value: object, *, indent: bool = False) -> bytes:
    """Return compact or indented JSON in UTF-8. Raise TypeError for what JSON cannot hold."""
    option = orjson.OPT_INDENT_2 if indent else 0
    try:
        return orjson.dumps(value, _spelling, option)
    except TypeError:
        return orjson.dumps(_exact(value), _spelling, option)


def dumps(value: object, *, indent: bool = False) -> str:
    return dumpb(value, indent=indent).decode()


def dumps_data(value: object) -> str:
    """Return JSON for a model to read. The value may hold a `Decimal`, any mapping, and keys that are not text."""
    try:
        return orjson.dumps(value, _as_data, orjson.OPT_NON_STR_KEYS).decode()
    except TypeError:
        return orjson.dumps(_exact(value), _as_data, orjson.OPT_NON_STR_KEYS).decode()


def loads_or_text(text: str) -> Any:
    """Parse a value from the command line as JSON, or return the text itself if it is not JSON."""
    try:
        return loads(text, strict=True)
    except ValueError:
        return text


def scrub(text: str) -> str:
    """Join surrogate pairs and replace lone halves, which providers and UTF-8 both refuse."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def merge_patch(target: Any, patch: Any) -> Any:
    """Apply a JSON merge patch (RFC 7386) to a copy of `target`: objects merge, and null removes a key."""
    if not isinstance(patch, Mapping):
        return patch
    merged = dict(target) if isinstance(target, Mapping) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge_patch(merged.get(key), value)
    return merged


def _integer(text: str) -> int | Number:
    """Parse an integer, but keep the spelling of -0 and of one that is too long for `int`."""
    return int(text) if len(text) < _MAX_INTEGER_DIGITS and text != "-0" else Number(text)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _spelling(value: object) -> orjson.Fragment:
    """Tell orjson to write a Number as it was spelt."""
    if isinstance(value, Number):
        return orjson.Fragment(value.text)
    raise TypeError


def _as_data(value: object) -> object:
    """Tell orjson how to write the further types that `dumps_data` accepts."""
    from decimal import Decimal

    if isinstance(value, Decimal):
        return orjson.Fragment(str(value))
    if isinstance(value, Mapping):
        return _exact(dict(value))
    return value.isoformat() if hasattr(value, "isoformat") else _spelling(value)  # pandas' times have isoformat.


def _exact(value: object) -> object:
    """Return a copy in which the values that orjson refuses are already written as JSON."""
    if isinstance(value, dict):
        return {scrub(key) if isinstance(key, str) else key: _exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_exact(item) for item in value]
    if type(value) is int:
        return orjson.Fragment(str(value))
    if isinstance(value, str) and not value.isascii():
        import json

        return orjson.Fragment(json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace"))
    return value
