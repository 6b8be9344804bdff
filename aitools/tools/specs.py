"""Tool definitions in OpenAI's format."""

from collections.abc import Mapping
from typing import Any

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.messages import ToolSpec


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
