"""This module defines a tool as it is stored and trusted, and as the model is told about it."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any, Literal, NamedTuple
from zlib import crc32

from aitools.config import settings
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.messages import ToolSpec

Trust = Literal["trusted", "ask", "foreign"]
"""A foreign entry was not made on this host, or was altered since: nothing that it names is touched without a yes."""

_LONGEST_NAME = 64
_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "dict": "object"}


class Entry(NamedTuple):
    """One tool, read from a JSON object that has these keys, or those of them that its kind uses."""

    stored: dict[str, Any]  # that object, which is what gets saved: trust is a hash of it, unknown keys and all
    name: str = ""  # these three are what the model sees, as it was when the tool was added
    description: str = ""
    parameters: Mapping[str, Any] = {}
    kind: str = ""
    function: str = ""  # its own name in its file or on its server
    path: str = ""  # a Python file or a spec
    python: str = ""  # the interpreter, if the user named one
    command: Sequence[str] = ()  # a program, a handler or a server
    folder: str = ""  # where a server starts
    server: str = ""
    url: str = ""
    headers: Mapping[str, str] = {}  # the variable that fills each
    sandbox: bool = False
    keep: Sequence[str] = ()  # the secret variables that it may see
    added_to: str = ""  # the chat, so that trusting a program in one chat does not trust it in all
    enabled: bool = True

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Entry":
        """A value of the wrong type counts as missing, so that a damaged entry can still be listed and removed."""
        return cls(stored, **{key: stored[key] for key in cls._fields[1:] if _fits(stored.get(key), key)})

    def changed(self, **values: Any) -> "Entry":
        return self.read(self.stored | values)

    @property
    def source(self) -> str:
        """The file, command or address behind it."""
        return self.url or self.path or shlex.join(self.command)

    @property
    def origin(self) -> tuple[str, ...]:
        """What tells one source from another. A program is a source of one tool, so it may have two names."""
        shared = self.server or self.path
        return (self.kind, shared) if shared else (self.kind, self.name, self.source)

    def trust(self, records: Mapping[str, Any]) -> Trust:
        level = records.get(_key(self))
        return "trusted" if level == "trusted" else "ask" if level == "ask" else "foreign"


def set_trust(entries: Iterable[Entry], level: Trust) -> None:
    with settings.edit() as stored:
        stored["trust"].update({_key(entry): level for entry in entries})


def effective(chat_tools: Iterable[dict[str, Any]], global_tools: Iterable[dict[str, Any]]) -> list[tuple[Entry, bool]]:
    """Each name's entry, and whether it is global. The chat's wins, even if it is disabled."""
    winners = {entry.name: (entry, True) for entry in map(Entry.read, global_tools)}
    winners |= {entry.name: (entry, False) for entry in map(Entry.read, chat_tools)}
    return [winners[name] for name in sorted(winners)]


def _fits(value: Any, key: str) -> bool:
    hint: Any = Entry.__annotations__[key]
    if hint == Sequence[str]:
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    return isinstance(value, getattr(hint, "__origin__", hint))


def _key(entry: Entry) -> str:
    definition = {name: value for name, value in entry.stored.items() if name != "enabled"}
    return "tool:" + sha256(codec.dumpb(_in_order(definition))).hexdigest()[:32]


def _in_order(value: Any) -> Any:
    """A store may give keys back in another order, and numbers in another spelling."""
    if isinstance(value, dict):
        return {name: _in_order(value[name]) for name in sorted(value)}
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(value)
    return [_in_order(item) for item in value] if isinstance(value, list) else value


def read_specs(path: str) -> dict[str, ToolSpec]:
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
    for spec in (parse_spec(item, path) for item in document):
        if found.setdefault(spec.name, spec) is not spec:
            raise UsageError(f"{path} defines {spec.name!r} twice")
    return found


def parse_spec(item: Any, where: str) -> ToolSpec:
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


def spec_of_function(function: str, doc: str, schema: dict[str, Any]) -> ToolSpec:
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
