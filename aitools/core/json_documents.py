"""This module streams JSON documents that are too big to hold, and checks others against a schema."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TextIO

from aitools.core import codec

_BLOCK = 1 << 20


class Members(NamedTuple):
    """An object whose names and values are made as they are written. Any iterator is such an array."""

    pairs: Iterable[tuple[str, Any]]


def json_pieces(value: Any, *, indent: bool, depth: int = 0) -> Iterator[str]:
    """The text that `codec.dumps` would give."""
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
    """A place in a file, at first its start. Take the value there with `value`, `names`, `items` or `skip`.

    All of them raise ValueError for what is not JSON.
    """

    def __init__(self, file: TextIO) -> None:
        import json

        self._decode = json.JSONDecoder(parse_float=codec.Number, parse_constant=codec.Number).raw_decode
        self._find_mark = re.compile(r"[^ \t\r\n]").search
        file.seek(0)
        self._file, self._text, self._at = file, "", 0

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except ValueError as error:
                if not self._read_on():
                    raise ValueError(getattr(error, "msg", error)) from None
            except RecursionError:
                raise ValueError("nested too deeply") from None
            else:
                if end + 2 < len(self._text) or not self._read_on():  # a number may go on in the next block
                    self._at = end
                    return value

    def names(self) -> Iterator[str]:
        """Go through an object, standing at each name's value in turn."""
        for _ in self._elements("{", "}"):
            if not isinstance(name := self.value(), str):
                raise ValueError("a name is missing")
            self._take(":")
            yield name

    def items(self) -> Iterator[Any]:
        return (self.value() for _ in self._elements("[", "]"))

    def skip(self, depth: int) -> None:
        """Pass over a value, holding only what lies this many levels inside it."""
        opening = self.peek() if depth else ""
        if opening in ("{", "["):
            for _ in self.names() if opening == "{" else self._elements("[", "]"):
                self.skip(depth - 1)
        else:
            self.value()

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while self._at < len(self._text) or self._read_on():
            if mark := self._find_mark(self._text, self._at):
                self._at = mark.start()
                return mark[0]
            self._at = len(self._text)
        return ""

    def _elements(self, opening: str, closing: str) -> Iterator[None]:
        self._take(opening)
        if self.peek() != closing:
            yield
            while self.peek() == ",":
                self._at += 1
                yield
        self._take(closing)

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise ValueError(f"a {mark} is missing")
        self._at += 1

    def _read_on(self) -> bool:
        if more := self._file.read(max(_BLOCK, len(self._text) - self._at)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


# Checking against a JSON Schema, for answers and for tools' arguments. jsonschema is slow to load, so it waits.


def schema_validator(schema: Mapping[str, Any]) -> Any:
    """Its registry is empty, so a `$ref` to an address is an error rather than a download."""
    from referencing import Registry

    return _dialect(schema)(schema, registry=Registry())


def schema_fault(schema: Mapping[str, Any]) -> str | None:
    """Where and why this is no valid schema, if it is none."""
    import jsonschema

    try:
        _dialect(schema).check_schema(dict(schema))
    except jsonschema.SchemaError as error:
        return f"{error.json_path}: {error.message}"
    return None


def _dialect(schema: Mapping[str, Any]) -> Any:
    import jsonschema

    return jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
