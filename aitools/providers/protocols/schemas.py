"""Fits the user's JSON Schema to what providers enforce. The answer is checked against the original either way."""

from collections.abc import Mapping
from typing import Any

from aitools.core import codec
from aitools.core.messages import Request

Schema = Mapping[str, Any]

ANY_JSON = {"anyOf": [{"type": kind} for kind in ("object", "array", "string", "number", "boolean", "null")]}
"""Servers take an empty schema, and their JSON modes, to mean an object."""

_STRICT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"),
    *("$ref", "$defs", "$schema", "title", "description"),
}


def is_strict(schema: Any) -> bool:
    """Whether every object is closed and requires all its keys, with no keyword that a strict mode may refuse."""
    if not isinstance(schema, Mapping) or not schema.keys() <= _STRICT_KEYWORDS:
        return False
    kinds, properties = schema.get("type", ()), schema.get("properties", {})
    closed = schema.get("additionalProperties") is False and set(schema.get("required", ())) == set(properties)
    if (("object" in kinds or properties) and not closed) or not (kinds or "anyOf" in schema or "$ref" in schema):
        return False
    inner = [*properties.values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    return all(map(is_strict, [*inner, schema.get("items")] if "array" in kinds else inner))


def named(schema: Schema) -> dict[str, Any]:
    """A schema as both of OpenAI's protocols take it."""
    return {"name": "answer", "schema": schema or ANY_JSON, "strict": is_strict(schema)}


def closed(schema: Any) -> dict[str, Any]:
    """A schema within Anthropic's subset: objects closed, and other constraints moved into descriptions.

    Raises ValueError where that would change what the answer can say, as for an object with free keys.
    """
    if not isinstance(schema, Mapping) or not schema.keys() & {"type", "anyOf", "$ref", "enum", "const"}:
        raise ValueError
    fitted = {key: value for key, value in schema.items() if key in _STRICT_KEYWORDS and key != "$schema"}
    if "object" in schema.get("type", ()):
        properties = schema.get("properties", {})
        free = schema.get("additionalProperties") or "patternProperties" in schema
        if not properties or free or not set(schema.get("required", ())) <= set(properties):
            raise ValueError
        fitted["additionalProperties"] = False
    for key in {"properties", "$defs"} & fitted.keys():
        fitted[key] = {name: closed(inner) for name, inner in fitted[key].items()}
    if "anyOf" in fitted:
        fitted["anyOf"] = [closed(inner) for inner in fitted["anyOf"]]
    if "items" in fitted:
        fitted["items"] = closed(fitted["items"])
    if rest := {key: value for key, value in schema.items() if key not in _STRICT_KEYWORDS}:
        fitted["description"] = f"{schema.get('description', '')} {codec.dumps(rest)}".lstrip()
    return fitted


def in_words(request: Request) -> Request:
    """The request with its schema as an instruction, for a server that cannot enforce it."""
    text = codec.dumps(request.schema)
    told = [request.system or "", *(message.text for message in request.messages if message.role == "user")]
    if not request.schema or any(text in words for words in told):
        return request._replace(schema=None)
    instruction = f"Answer with JSON alone, matching this JSON Schema: {text}"
    return request._replace(schema=None, system="\n\n".join(filter(None, [request.system, instruction])))
