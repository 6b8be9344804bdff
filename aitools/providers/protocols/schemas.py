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
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_ROOT = (*_COMBINATORS, "enum", "const", "not")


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
    schema = _with_defs(schema)
    kept = _STRICT_KEYWORDS | ({"format"} if schema.get("format") in _FORMATS else set())
    fitted = {key: value for key, value in schema.items() if key in kept and key != "$schema"}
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
    if rest := {key: value for key, value in schema.items() if key not in kept}:
        fitted["description"] = f"{schema.get('description', '')} {codec.dumps(rest)}".lstrip()
    return fitted


def _with_defs(schema: Schema) -> Schema:
    """`definitions`, and a reference to it, in the newer spelling."""
    if "definitions" in schema and "$defs" in schema:
        raise ValueError
    renamed = {"$defs" if key == "definitions" else key: value for key, value in schema.items()}
    if "$ref" in schema:
        renamed["$ref"] = schema["$ref"].replace("#/definitions/", "#/$defs/", 1)
    return renamed


def flat(schema: Schema) -> Schema:
    """A tool's schema as one object that allows all that the original does, whose rules move into the description."""
    rules = {key: schema[key] for key in _REFUSED_AT_ROOT if key in schema}
    if not rules:
        return schema
    choices: dict[str, list[Any]] = {}
    required = _merge(schema, schema, choices, set())
    merged = {key: value for key, value in schema.items() if key not in (*rules, "required")}
    merged["properties"] = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in choices.items()}
    merged["description"] = f"{schema.get('description', '')} It must also match {codec.dumps(rules)}".lstrip()
    return merged | ({"required": sorted(required)} if required else {})


def _merge(schema: Any, root: Schema, choices: dict[str, list[Any]], followed: set[str]) -> set[str]:
    """Add the properties of `schema` and of its branches to `choices`. Returns those that are always required."""
    if not isinstance(schema, Mapping):
        return set()
    for name, inner in schema.get("properties", {}).items():
        if inner not in choices.setdefault(name, []):
            choices[name].append(inner)
    required = set(schema.get("required", ()))
    if (reference := schema.get("$ref")) and reference not in followed:
        followed.add(reference)
        section, _, name = reference.removeprefix("#/").partition("/")
        required |= _merge(root.get(section, {}).get(name), root, choices, followed)
    for key in _COMBINATORS:
        if branches := [_merge(branch, root, choices, followed) for branch in schema.get(key, ())]:
            required |= set.union(*branches) if key == "allOf" else set.intersection(*branches)
    return required


def in_words(request: Request) -> Request:
    """The request with its schema as an instruction, for a server that cannot enforce it."""
    text = codec.dumps(request.schema)
    told = [request.system or "", *(message.text for message in request.messages if message.role == "user")]
    if not request.schema or any(text in words for words in told):
        return request._replace(schema=None)
    instruction = f"Answer with JSON alone, matching this JSON Schema: {text}"
    return request._replace(schema=None, system="\n\n".join(filter(None, [request.system, instruction])))
