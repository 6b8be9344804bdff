"""Answers that a script will read: JSON, a verdict, or code. Each is asked for in words and then checked here."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from aitools.core import codec, schemas
from aitools.core.errors import UsageError
from aitools.core.state import read_object

Restore = Callable[[str], str]


class Unmet(Exception):
    """What is wrong with an answer, in words for the model as well as the user."""


class Expect(NamedTuple):
    instruction: str
    read: Callable[[str, Restore], tuple[str, Any]]
    """From the model's text to what is printed and its value, with secrets put back. Raises `Unmet`."""
    schema: Mapping[str, Any] | None = None
    second_chance: bool = False


def _read_verdict(text: str, restore: Restore) -> tuple[str, bool]:
    # Punctuation must follow: "No idea" and "Yes and no" are not verdicts.
    match = re.match(
        r"(?i)[\s*_`\"']*(?:answer\W{1,6})?(yes|no)[*_`\"']*(?:[.,!:;]|\s*$|[ \t]*\n| [-(]| ?\u2014)", text
    )
    if not match:
        raise Unmet(f"the answer is neither yes nor no: {text.strip()[:120]!r}")
    return restore(text), match[1].lower() == "yes"


def _read_code(text: str, restore: Restore) -> tuple[str, str]:
    code = _first_block(text)
    if code is None:
        raise Unmet(f"the answer holds no whole code block: {text.strip()[:120]!r}")
    return restore(code), restore(code)


VERDICT = Expect("Answer with one word: yes or no.", _read_verdict)
CODE = Expect("Put the code in one fenced code block.", _read_code)


def expect_json(schema: Mapping[str, Any]) -> Expect:
    """JSON that meets `schema`, where {} is any."""
    validate = _validator(schema) if schema else lambda value: None

    def read(text: str, restore: Restore) -> tuple[str, Any]:
        text = (_first_block(text) or text if text.lstrip().startswith("```") else text).strip()
        try:
            value = codec.loads(text, strict=True)
        except ValueError as error:
            raise Unmet(f"the answer is not valid JSON: {error}") from None
        if complaint := validate(value):
            raise Unmet(f"the answer does not meet the schema: {complaint}")
        if restore(text) != text:
            value = _restored(value, restore)
            text = codec.dumps(value)
            if validate(value):
                raise Unmet("the answer does not meet the schema once its secrets are put back")
        return text, value

    shape = f" that meets this JSON Schema: {codec.dumps(schema)}" if schema else "."
    return Expect(f"Reply with nothing but JSON{shape}", read, schema, second_chance=True)


def from_options(as_json: bool, schema: str | None) -> Expect | None:
    """What `--json` or `--schema FILE_OR_JSON` asks for, if either is given."""
    return expect_json(_load_schema(schema) if schema else {}) if as_json or schema else None


def _load_schema(file_or_json: str) -> dict[str, Any]:
    if file_or_json.lstrip().startswith("{"):
        return read_object(file_or_json, "the schema")
    try:
        return read_object(Path(file_or_json).read_bytes(), f"the schema in {file_or_json}")
    except OSError as error:
        raise UsageError(f"cannot read the schema {file_or_json}: {error.strerror}; give a file or JSON") from None


def _validator(schema: Mapping[str, Any]) -> Callable[[Any], str | None]:
    import jsonschema
    from referencing.exceptions import Unresolvable

    if fault := schemas.fault(schema):
        raise UsageError(f"the schema is not valid at {fault}")
    validator = schemas.validator(schema)

    def validate(value: Any) -> str | None:
        try:
            error = jsonschema.exceptions.best_match(validator.iter_errors(value))
        except Unresolvable as missing:
            raise UsageError(f"the schema refers to {missing.ref}, which it does not hold") from None
        except RecursionError:
            return "it is nested too deeply"
        return f"at {error.json_path}, {error.message[:500]}" if error else None

    return validate


def _restored(value: Any, restore: Restore) -> Any:
    if isinstance(value, dict):
        return {restore(key): _restored(item, restore) for key, item in value.items()}
    if isinstance(value, list):
        return [_restored(item, restore) for item in value]
    return restore(value) if isinstance(value, str) else value


def _first_block(text: str) -> str | None:
    """The first fenced block, by CommonMark's rules, or None if there is none or it never closes."""
    opening = re.search(r"(?m)^([ \t]*+)(`{3,}+(?![^\n]*`)|~{3,}+)[^\n]*\n", text)
    if not opening:
        return None
    indent, fence = opening.groups()
    closing = re.compile(rf"(?m)^[ \t]{{0,{len(indent) + 3}}}{fence}+[ \t\r]*$").search(text, opening.end())
    if not closing:
        return None
    return re.sub(rf"(?m)^[ \t]{{0,{len(indent)}}}", "", text[opening.end() : closing.start()])
