"""The ways to give a schema: as JSON, as a file, in the short form, or as a Python class."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aitools.core.errors import UsageError
from aitools.core.state import read_object

_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "text": "string"}
_EXAMPLE = "name, age int, mood good|bad, tags [str], note: what it is for"


def is_path(text: str) -> bool:
    """Whether a schema given as text is meant as a file, even if there is none."""
    return not text.lstrip().startswith("{") and bool(re.fullmatch(r"[^\s,|]*[./][^\s,|]*|.*\.json", text))


def read_schema(given: str | os.PathLike[str] | Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    if isinstance(given, str) and given.lstrip().startswith("{"):
        return read_object(given, "the schema")
    if isinstance(given, str) and not is_path(given) and not os.path.isfile(given):
        return _from_short_form(given)
    try:
        return read_object(Path(given).read_bytes(), f"the schema in {given}")
    except OSError as error:
        raise UsageError(f"cannot read the schema {given}: {error.strerror}; give a file, JSON or fields") from None


def _from_short_form(text: str) -> dict[str, Any]:
    """Fields are parted by commas or, so that descriptions may hold commas, by line ends."""
    properties: dict[str, Any] = {}
    for field in filter(str.strip, text.split("\n" if "\n" in text.strip() else ",")):
        head, _, description = field.partition(":")
        name, _, kind = " ".join(head.split()).removesuffix(",").partition(" ")
        if not re.fullmatch(r"\w[\w-]*", name) or name in properties:
            raise UsageError(f"{field.strip()!r} cannot be a field of the schema; write it as in '{_EXAMPLE}'")
        properties[name] = _type(kind or "str", name)
        if description := description.strip():
            if description in _TYPES or re.fullmatch(r"\[\w+\]|[\w-]+(\|[\w-]+)+", description):
                raise UsageError(
                    f"in the schema, a colon starts a description; for a type, write '{name} {description}'"
                )
            properties[name]["description"] = description
    if not properties:
        raise UsageError(f"the schema has no fields; write it as in '{_EXAMPLE}'")
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _type(kind: str, name: str) -> dict[str, Any]:
    if kind.startswith("[") and kind.endswith("]"):
        return {"type": "array", "items": _type(kind[1:-1].strip() or "str", name)}
    if "|" in kind and all(choices := [choice.strip() for choice in kind.split("|")]):
        return {"type": "string", "enum": choices}
    if (known := _TYPES.get(kind.lower(), kind.lower())) not in _TYPES.values():
        raise UsageError(f"the schema's field {name!r} has the unknown type {kind!r}; write it as in '{_EXAMPLE}'")
    return {"type": known}
