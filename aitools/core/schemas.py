"""Checking against a JSON Schema, for answers and for tools' arguments. jsonschema is slow to load, so it waits."""

from collections.abc import Mapping
from typing import Any


def validator(schema: Mapping[str, Any]) -> Any:
    """Its registry is empty, so a `$ref` to an address is an error rather than a download."""
    from referencing import Registry

    return _dialect(schema)(schema, registry=Registry())


def fault(schema: Mapping[str, Any]) -> str | None:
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
