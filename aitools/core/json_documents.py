"""JSON documents that are too big to hold are written and read piece by piece, and others are checked by schema.

jsonschema is slow to load, so it is imported only when a schema is used.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TextIO

from aitools.core import codec

_CHUNK_CHARACTERS = 1 << 20


class Members(NamedTuple):
    """Members stands for an object whose pairs are made as they are written. Any iterator does so for an array."""

    pairs: Iterable[tuple[str, Any]]


def json_pieces(value: Any, *, indent: bool, depth: int = 0) -> Iterator[str]:
    """Yield, piece by piece, the text that `codec.dumps` would give."""
    margin = "\n" + "  " * depth if indent else ""
    labelled: Iterable[tuple[str, Any]]
    if isinstance(value, Members):
        brackets, labelled = "{}", ((codec.dumps(name) + (": " if indent else ":"), each) for name, each in value.pairs)
    elif isinstance(value, Iterator):
        brackets, labelled = "[]", (("", each) for each in value)
    else:
        yield codec.dumps(value, indent=indent).replace("\n", margin)
        return
    lead = brackets[0]
    for label, each in labelled:
        yield lead + (margin and margin + "  ") + label
        yield from json_pieces(each, indent=indent, depth=depth + 1)
        lead = ","
    yield margin + brackets[1] if lead == "," else brackets


class Cursor:
    """A Cursor moves through a JSON file from its start.

    Take the value at which it stands with `value`, `names`, `items` or `skip`. All of them raise ValueError for what is
    not JSON.
    """

    def __init__(self, file: TextIO) -> None:
        import json

        self._decode = json.JSONDecoder(parse_float=codec.Number, parse_constant=codec.Number).raw_decode
        self._find_mark = re.compile(r"[^ \t\r\n]").search
        file.seek(0)
        self._file, self._text, self._offset = file, "", 0

    def value(self) -> Any:
        """Read the next value whole."""
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._offset)
            except ValueError as error:
                if not self._read_more():
                    raise ValueError(getattr(error, "msg", error)) from None
            except RecursionError:
                raise ValueError("nested too deeply") from None
            else:
                if end + 2 < len(self._text) or not self._read_more():  # A number may go on in the next chunk.
                    self._offset = end
                    return value

    def names(self) -> Iterator[str]:
        """Yield each name of an object. The caller must take that name's value before it asks for the next."""
        for _ in self._elements("{", "}"):
            if not isinstance(name := self.value(), str):
                raise ValueError("a name is missing")
            self._take(":")
            yield name

    def items(self) -> Iterator[Any]:
        """Yield each item of an array, read whole."""
        return (self.value() for _ in self._elements("[", "]"))

    def skip(self, depth: int) -> None:
        """Pass over a value. Only what lies `depth` levels inside it is ever held whole."""
        opening = self.peek() if depth else ""
        if opening in ("{", "["):
            for _ in self.names() if opening == "{" else self._elements("[", "]"):
                self.skip(depth - 1)
        else:
            self.value()

    def peek(self) -> str:
        """Return the next character that is not white space, or an empty string at the end of the file."""
        while self._offset < len(self._text) or self._read_more():
            if mark := self._find_mark(self._text, self._offset):
                self._offset = mark.start()
                return mark[0]
            self._offset = len(self._text)
        return ""

    def _elements(self, opening: str, closing: str) -> Iterator[None]:
        """Pass the brackets and commas of an array or object, and yield at the start of each element."""
        self._take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._offset += 1
                yield
        self._take(closing)

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise ValueError(f"a {mark} is missing")
        self._offset += 1

    def _read_more(self) -> bool:
        """Read another chunk, and tell whether there was one. Chunks grow, so a long value takes linear time."""
        if more := self._file.read(max(_CHUNK_CHARACTERS, len(self._text) - self._offset)):
            self._text, self._offset = self._text[self._offset :] + more, 0
        return bool(more)


def schema_validator(schema: Mapping[str, Any]) -> Any:
    """Return a validator for a schema. Its registry is empty, so a `$ref` to a URL is an error and no download."""
    from referencing import Registry

    return _dialect(schema)(schema, registry=Registry())


def schema_fault(schema: Mapping[str, Any]) -> str | None:
    """Say where and why a schema is invalid, or return None if it is valid."""
    import jsonschema

    try:
        _dialect(schema).check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        return f"{error.json_path}: {error.message}"
    return None


def _dialect(schema: Mapping[str, Any]) -> Any:
    """Return the validator class for the draft that a schema names, which is 2020-12 by default."""
    import jsonschema

    return jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
