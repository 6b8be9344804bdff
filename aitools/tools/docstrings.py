"""Puts a function's docstring, in the Google, NumPy or reST style, into its description and its schema."""

from typing import Any

_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "dict": "object"}


def document(doc: str, schema: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The description, and the schema with each parameter's own."""
    if "\n" not in doc:
        return doc, schema
    import docstring_parser

    try:
        parsed = docstring_parser.parse(doc)
    except docstring_parser.ParseError:
        return doc, schema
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
    return description, schema | {"properties": properties}
