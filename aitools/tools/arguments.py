"""Checks a call's arguments against its tool's schema."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from aitools.core import codec, schemas
from aitools.core.errors import UsageError
from aitools.core.messages import ToolSpec
from aitools.process.scope import CallError

_MOST_PROBLEMS = 5
_LONGEST_PROBLEM = 300


def parse(text: str) -> dict[str, Any]:
    try:
        arguments = codec.loads(text.strip() or "{}", strict=True)
    except ValueError as error:
        raise CallError(f"the arguments are not valid JSON: {error}") from None
    if arguments is None:
        arguments = {}
    if not isinstance(arguments, dict):
        raise CallError("the arguments must be a JSON object, with each argument under its name")
    return arguments


def from_assignments(assignments: Sequence[str], spec: ToolSpec) -> dict[str, Any]:
    """Reads `ARG=VALUE` words. The schema says which values are text, so `007` stays `007` where it should."""
    given: dict[str, list[str]] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals:
            raise UsageError(f"arguments look like ARG=VALUE, not {assignment!r}; see 'ai-tool show {spec.name}'")
        given.setdefault(name, []).append(value)
    arguments = {}
    for name, values in given.items():
        schema = spec.parameters.get("properties", {}).get(name)
        array = _option(schema, "array")
        if array is not None and not (len(values) == 1 and isinstance(codec.loads_or_text(values[0]), list)):
            arguments[name] = [_typed(value, array.get("items")) for value in values]
        elif len(values) > 1:
            raise UsageError(f"{name} is given twice, but is not a list")
        else:
            arguments[name] = _typed(values[0], None if array is not None else schema)
    return arguments


def _option(schema: Any, kind: str) -> Mapping[str, Any] | None:
    """The part of `schema` that allows this type, if one does."""
    for option in (schema, *schema.get("anyOf", ())) if isinstance(schema, Mapping) else ():
        kinds = option.get("type") if isinstance(option, Mapping) else None
        if kind in (kinds if isinstance(kinds, list) else [kinds]):
            return dict(option)
    return None


def _typed(text: str, schema: Any) -> Any:
    return text if _option(schema, "string") else codec.loads_or_text(text)


def check(arguments: dict[str, Any], schema: Mapping[str, Any]) -> None:
    """Raises a CallError from which the model can correct its call."""
    errors = schemas.validator(schema).iter_errors(arguments)
    problems = []
    for found in islice(errors, _MOST_PROBLEMS):
        # For an optional value, say what is wrong with it, rather than that it is not null either.
        optional = found.validator == "anyOf" and found.validator_value[1:] == [{"type": "null"}]
        error = found.context[0] if optional else found
        where = ".".join(map(str, error.absolute_path))
        message = error.message
        if len(message) > _LONGEST_PROBLEM:  # the message quotes the value, and its point comes last
            message = f"{message[:40]}...{message[-_LONGEST_PROBLEM:]}"
        problems.append(f"{where}: {message}" if where else message)
    if problems:
        raise CallError("invalid arguments: " + "; ".join(problems))
