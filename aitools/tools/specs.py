"""What the model is told about a tool: from a definition in OpenAI's format, or from a function's docstring."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from zlib import crc32

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.messages import ToolSpec

_LONGEST_NAME = 64
_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "dict": "object"}


def read(path: str) -> dict[str, ToolSpec]:
    """The tools in a JSON file: one definition, an array of them, or an object that has such an array in `tools`."""
    import webencodings  # type: ignore[import-untyped]

    try:
        with open(path, "rb") as file:
            document = codec.loads(webencodings.decode(file.read(), "utf-8", "strict")[0], strict=True)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not JSON: {error}") from None
    if isinstance(document, dict):
        document = document.get("tools", document.get("functions", [document]))
    if not isinstance(document, list) or not document:
        raise UsageError(f"{path} defines no tool; it must hold an array of definitions in OpenAI's format")
    found: dict[str, ToolSpec] = {}
    for spec in (parse_one(item, path) for item in document):
        if found.setdefault(spec.name, spec) is not spec:
            raise UsageError(f"{path} defines {spec.name!r} twice")
    return found


def parse_one(item: Any, where: str) -> ToolSpec:
    """A definition as Chat Completions nests it, or as Responses, Anthropic and MCP lay it flat."""
    inner = item.get("function", item) if isinstance(item, Mapping) else None
    if not isinstance(inner, Mapping) or not isinstance(inner.get("name"), str) or not inner["name"]:
        raise UsageError(f'a definition in {where} has no name; each is like {{"name": ..., "parameters": ...}}')
    schema: Any = next((inner[key] for key in ("parameters", "input_schema", "inputSchema") if inner.get(key)), {})
    if not isinstance(schema, Mapping) or not isinstance(schema.get("properties", {}), Mapping):
        raise UsageError(f"the parameters of {inner['name']!r} in {where} must be a JSON Schema for an object")
    return ToolSpec(inner["name"], str(inner.get("description") or ""), {"type": "object", "properties": {}, **schema})


def portable_names(names: Iterable[str]) -> dict[str, str]:
    """A distinct, acceptable name for each of `names`. One that is acceptable already stays as it is."""
    mapped = {name: re.sub(r"^(?=[0-9-]|$)|[^A-Za-z0-9_-]", "_", name) for name in names}
    taken = {name for name, simple in mapped.items() if name == simple}
    for name, simple in mapped.items():
        # Names in other scripts would all become underscores, so those are told apart by a checksum too.
        if len(simple) > _LONGEST_NAME or (simple != name and (simple in taken or not name.isascii())):
            mapped[name] = f"{simple[: _LONGEST_NAME - 9]}_{crc32(name.encode(errors='replace')):08x}"
        taken.add(mapped[name])
    return mapped


def from_function(function: str, doc: str, schema: dict[str, Any]) -> ToolSpec:
    """A docstring in the Google, NumPy or reST style describes the function and each parameter."""
    if "\n" not in doc:
        return ToolSpec(function, doc, schema)
    import docstring_parser

    try:
        parsed = docstring_parser.parse(doc)
    except docstring_parser.ParseError:
        return ToolSpec(function, doc, schema)
    properties = dict(schema["properties"])
    for parameter in parsed.params:
        for name in (name.strip() for name in parameter.arg_name.split(",")):
            if name not in properties:
                continue
            extra = {"description": " ".join(parameter.description.split())} if parameter.description else {}
            # A type in the docstring stands in for a missing hint, unless None may be meant too.
            known = name in schema.get("required", ()) or "default" in properties[name]
            if known and properties[name].keys() <= {"default"} and parameter.type_name in _TYPES:
                extra = {"type": _TYPES[parameter.type_name], **extra}
            properties[name] = extra | properties[name]
    returns = parsed.returns and parsed.returns.description and f"Returns: {parsed.returns.description}"
    description = "\n".join(part for part in ((parsed.description or "").strip(), returns) if part)
    return ToolSpec(function, description, schema | {"properties": properties})
