"""An answer that a script will read, such as JSON, a verdict or code, is asked for in words and then checked here."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from aitools.core import codec, json_documents
from aitools.core.chat_state import read_object
from aitools.core.errors import UsageError

_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "text": "string"}
_EXAMPLE = "name, age int, mood good|bad, tags [str], note: what it is for"

Restore = Callable[[str], str]
"""A Restore puts secrets back into a text."""

_QUOTED_LENGTH = 120  # An error quotes this many characters of a wrong answer.
_MAX_COMPLAINT_LENGTH = 500  # jsonschema's message may quote the whole answer.
_MAX_FENCE_SHIFT = 3  # CommonMark lets a closing fence be indented by this many more spaces.

_OPENING_FENCE = r"(?m)^([ \t]*+)(`{3,}+(?![^\n]*`)|~{3,}+)[^\n]*\n"
# This matches what stands between two separate code blocks: an empty line, a lead-in with a colon, or "or".
_BETWEEN_BLOCKS = r"(?si)\r?\n\r?\n.*|.*:\s*|\s*(?:or|and|then)?\s*"
_PROSE = r"""(?mx)
      ^(?:I|[A-Z][a-z]+) (?: ['\u2019,.!:] | [ ][\w`] | $ )             # A line starts as a sentence does,
    | ^[\w ,'\u2019]+ [ ] [^\W\d]+ [.!?]$                               # or ends as one does,
    | [^\x00-\x7f] | ```                                                # or has another script or a broken fence,
    | (?:^|[ ]) \b(?:the|here|sorry|cannot|please|you|no|ok|okay)\b (?![-=/.])  # or has a word of conversation.
"""


def is_schema_path(text: str) -> bool:
    """Tell whether a schema that is given as text is meant as a file's path, even if there is no such file."""
    return not text.lstrip().startswith("{") and bool(re.fullmatch(r"[^\s,|]*[./][^\s,|]*|.*\.json", text))


def read_schema(given: str | os.PathLike[str] | Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the JSON Schema that is given as a mapping, as JSON, as a file, or in the short form."""
    if isinstance(given, Mapping):
        return given
    if isinstance(given, str) and given.lstrip().startswith("{"):
        return read_object(given, "the schema")
    if isinstance(given, str) and not is_schema_path(given) and not os.path.isfile(given):
        return _from_short_form(given)
    try:
        return read_object(Path(given).read_bytes(), f"the schema in {given}")
    except OSError as error:
        raise UsageError(f"cannot read the schema {given}: {error.strerror}; give a file, JSON or fields") from None


def _from_short_form(text: str) -> dict[str, Any]:
    """Build a schema from fields such as `name, age int`. Line ends may part them, if a description has commas."""
    properties: dict[str, Any] = {}
    for field in filter(str.strip, text.split("\n" if "\n" in text.strip() else ",")):
        head, _, description = field.partition(":")
        name, _, type_name = " ".join(head.split()).removesuffix(",").partition(" ")
        if not re.fullmatch(r"\w[\w-]*", name) or name in properties:
            raise UsageError(f"{field.strip()!r} cannot be a field of the schema; write it as in '{_EXAMPLE}'")
        properties[name] = _field_schema(type_name or "str", name)
        if description := description.strip():
            if description in _TYPES or re.fullmatch(r"\[\w+\]|[\w-]+(\|[\w-]+)+", description):
                raise UsageError(
                    f"in the schema, a colon starts a description; for a type, write '{name} {description}'"
                )
            properties[name]["description"] = description
    if not properties:
        raise UsageError(f"the schema has no fields; write it as in '{_EXAMPLE}'")
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _field_schema(type_name: str, name: str) -> dict[str, Any]:
    """Return the schema for one type of the short form, such as `int`, `[str]` or `good|bad`."""
    if type_name.startswith("[") and type_name.endswith("]"):
        return {"type": "array", "items": _field_schema(type_name[1:-1].strip() or "str", name)}
    if "|" in type_name and all(choices := [choice.strip() for choice in type_name.split("|")]):
        return {"type": "string", "enum": choices}
    if (known := _TYPES.get(type_name.lower(), type_name.lower())) not in _TYPES.values():
        raise UsageError(f"the schema's field {name!r} has the unknown type {type_name!r}; write it as in '{_EXAMPLE}'")
    return {"type": known}


class Unmet(Exception):
    """An answer has failed its check. The message says why, in words for the model as well as the user."""


class AnswerCheck(NamedTuple):
    """An AnswerCheck asks for a form of answer and reads it. If that fails, `correction` is sent for one more try."""

    instruction: str
    correction: str
    read: Callable[[str, Restore], tuple[str, Any]]
    """This turns the model's text into what is printed and its value, with secrets put back, or raises `Unmet`."""
    schema: Mapping[str, Any] | None = None
    stricter_schema: Mapping[str, Any] | None = None  # Only the second try uses this, since it costs tokens.
    choices: Sequence[str] = ()  # The answer is one of these, if there are any.


_YES = "yes|ja|oui|s[ií]|sim|tak|да|はい|是的?"
_NO = "no|nein|non|n[ãa]o|nej|nee|nie|нет|いいえ|不是|否"
# Punctuation or a new sentence must follow: "No idea" and "No errors" are not verdicts.
_VERDICT = rf"""(?ix)
    [\s*_`"'\#]*                                                        # Markdown or quotes
    (?: (?:the[ ]|my[ ]|final[ ])* answer (?:[ ]is)? \W{{1,8}} )?       # The final answer is:
    (?: ({_YES}) | {_NO} ) [*_`"']*
    (?: [.,!:;\u3002\uff01\uff0c] | \s*$ | [ \t]*\n                     # Yes.
      | [ ][-(] | [ ]?[\u2013\u2014]                                    # Yes - or (
      | [ ](?=(?:it|there|they|this|that)\b) )                          # Yes it is
"""
# If the reasons after a verdict hold one of these, the model may be taking it back, so it is asked again.
_HEDGE = (
    r"(?i)\?|\b(?:wait|actually|but|however|(?:al)?though|unless|except|correction|mistake|sorry|scratch|hm+|maybe"
    r"|perhaps|depends|unclear|unsure|not sure|know|tell|determine|second|reconsider\w*|closer"
    r"|hold on|in fact|I mean|if|otherwise|assuming|provided|as long as)\b"
)


def _enum_schema(words: Sequence[str]) -> dict[str, Any]:
    """Return a schema that makes a provider answer with one of `words`."""
    return {"type": "object", "properties": {"answer": {"enum": list(words)}}, "required": ["answer"]}


def _without_enum_wrapper(text: str) -> str:
    """Return the answer itself if it came in the object that `_enum_schema` asks for, and otherwise the text."""
    value = codec.loads_or_text(unfenced(text))
    return value["answer"] if isinstance(value, dict) and isinstance(value.get("answer"), str) else text


def _read_verdict(text: str, restore: Restore) -> tuple[str, bool]:
    """Read a yes or a no from the start of an answer, unless what follows contradicts it or hedges."""
    text = _without_enum_wrapper(text)
    if match := re.match(_VERDICT, text):
        is_yes, reasons = bool(match[1]), text[match.end() :]
        opposite = r"(?im)\bno\W*?(?:[.,!;]|$)" if is_yes else r"(?i)\byes\b"
        if not (re.search(opposite, reasons) or re.search(_HEDGE, reasons)):
            return restore(text), is_yes
    raise Unmet(f"the answer is not a clear yes or no: {text.strip()[:_QUOTED_LENGTH]!r}")


def _read_code(text: str, restore: Restore) -> tuple[str, str]:
    """Read the first fenced block of an answer, or the whole answer if it is plainly nothing but code."""
    code = _first_block(text) if re.search(_OPENING_FENCE, text) else _bare_code(text)
    if code is None:
        raise Unmet(f"the answer holds no whole code block whose end is clear: {text.strip()[:_QUOTED_LENGTH]!r}")
    return restore(code), restore(code)


VERDICT = AnswerCheck(
    "Answer with one word: yes or no.",
    "Give your final answer alone: yes or no.",
    _read_verdict,
    stricter_schema=_enum_schema(["yes", "no"]),
    choices=("yes", "no"),
)
CODE = AnswerCheck(
    "Put the code in one fenced code block.", "Reply with one fenced code block, between lines of ````.", _read_code
)


def choice_check(choices: Sequence[str]) -> AnswerCheck:
    """Return a check for one of `choices`, which gives it as the user spelt it.

    The model may change its case, or put quotes or a full stop around it.
    """
    is_list = isinstance(choices, Sequence) and not isinstance(choices, str)
    if not is_list or not all(isinstance(each, str) and each.strip() for each in choices) or len(set(choices)) < 2:
        raise UsageError("the choices must be a list of two or more different answers, and none may be empty")
    options = list(dict.fromkeys(choices))

    def read(said: str, restore: Restore) -> tuple[str, str]:
        text = unfenced(_without_enum_wrapper(said))
        bare = re.sub(r"(?i)\A(?:answer:)?[\s*_`\"']*+", "", text).rstrip(" *_`\"'.!")
        alike = [each for each in options if each.casefold() in (text.casefold(), bare.casefold())]
        found = [each for each in (text, text.strip("\"'`"), bare) if each in options][:1] or alike
        if len(found) != 1:
            raise Unmet(f"the answer is not one of the choices: {text[:_QUOTED_LENGTH]!r}")
        return found[0], found[0]

    listed = ", ".join(codec.dumps(each) if "," in each else each for each in options)
    wanted = f"exactly one of these, and nothing else: {listed}"
    return AnswerCheck(
        f"Answer with {wanted}", f"Give {wanted}", read, stricter_schema=_enum_schema(options), choices=options
    )


def json_check(schema: Mapping[str, Any]) -> AnswerCheck:
    """Return a check for JSON that meets `schema`. An empty schema accepts any JSON."""
    validate = _validator(schema) if schema else lambda value: None

    def read(text: str, restore: Restore) -> tuple[str, Any]:
        text = unfenced(text)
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
    return AnswerCheck(f"Reply with nothing but JSON{shape}", "Reply with the corrected JSON alone.", read, schema)


def schema_check(schema: Any) -> AnswerCheck:
    """Return a check for a schema in any form. With a pydantic model or a dataclass, the value is an instance of it."""
    if not isinstance(schema, type):
        return json_check(read_schema(schema))
    import pydantic

    adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(schema)
    check = json_check(adapter.json_schema())

    def read(said: str, restore: Restore) -> tuple[str, Any]:
        text = check.read(said, restore)[0]
        try:
            return text, adapter.validate_json(text)
        except pydantic.ValidationError as error:
            # A validator's own words may quote the value, whose secrets are back in it by now.
            first = error.errors()[0]
            cause = first["msg"] if restore(said) == said else first["type"]
            raise Unmet(
                f"the answer does not meet the schema: at {'.'.join(map(str, first['loc']))}, {cause}"
            ) from None

    return check._replace(read=read)


def _validator(schema: Mapping[str, Any]) -> Callable[[Any], str | None]:
    """Return a function that says how a value fails the schema, or gives None if the value meets it."""
    import jsonschema
    from referencing.exceptions import Unresolvable

    if fault := json_documents.schema_fault(schema):
        raise UsageError(f"the schema is not valid at {fault}")
    validator = json_documents.schema_validator(schema)

    def validate(value: Any) -> str | None:
        try:
            error = jsonschema.exceptions.best_match(validator.iter_errors(value))
        except Unresolvable as missing:
            raise UsageError(f"the schema refers to {missing.ref}, which it does not hold") from None
        except RecursionError:
            return "it is nested too deeply"
        return f"at {error.json_path}, {error.message[:_MAX_COMPLAINT_LENGTH]}" if error else None

    return validate


def _restored(value: Any, restore: Restore) -> Any:
    """Return a copy of a JSON value with the secrets put back into every string and key."""
    if isinstance(value, dict):
        return {restore(key): _restored(item, restore) for key, item in value.items()}
    if isinstance(value, list):
        return [_restored(item, restore) for item in value]
    return restore(value) if isinstance(value, str) else value


def unfenced(text: str) -> str:
    """Return the text stripped, and without its code fence if it starts with one."""
    return (_first_block(text) or text if text.lstrip().startswith("```") else text).strip()


def _first_block(text: str) -> str | None:
    """Return the first fenced block, or None if it never closes or could close at either of two fences.

    Models do not lengthen a fence to put another inside it, as CommonMark would have them do.
    """
    opening = re.search(_OPENING_FENCE, text)
    if not opening:
        return None
    indent, fence = opening.groups()
    pattern = re.compile(rf"(?m)^[ \t]{{0,{len(indent) + _MAX_FENCE_SHIFT}}}{fence}++[ \t]*+([^`\s][^`\n]*)?\r?$")
    fences, depth = list(pattern.finditer(text, opening.end())), 1
    for index, closing in enumerate(fences):
        depth += 1 if closing[1] else -1  # A fence that names a language opens an inner block.
        if depth:
            continue
        if (later := fences[index + 1 :]) and not later[0][1]:
            # The next fence names no language either, so this one may have opened an inner block that it closes.
            between = text[closing.end() : later[0].start()]
            if len(later) % 2 or not re.fullmatch(_BETWEEN_BLOCKS, between):
                return None
        return re.sub(rf"(?m)^[ \t]{{0,{len(indent)}}}", "", text[opening.end() : closing.start()])
    return None


def _bare_code(text: str) -> str | None:
    """Return an answer that has no fence as code, or None if it reads like prose outside its strings and comments."""
    code = re.sub(r"\A(`+)([^`]+)\1\Z", r"\2", text.strip())
    unquoted = re.sub(r"""(?<!\w)'[^'\n]*'|"[^"\n]*"|#.*""", "_", code)
    return None if re.search(_PROSE, unquoted) else f"{code}\n"
