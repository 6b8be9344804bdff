"""A tool is stored as an Entry, trusted by a hash of that entry, and described to the model by a ToolSpec."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from zlib import crc32

from aitools.config import settings
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.messages import ToolSpec

if TYPE_CHECKING:
    from docstring_parser import DocstringParam

Trust = Literal["trusted", "ask", "foreign"]
"""A foreign entry was made or altered on another host. Nothing that it names is read or run without approval."""

_MAX_NAME_LENGTH = 64  # Providers refuse a tool with a longer name.
_DOCSTRING_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "dict": "object"}


class Entry(NamedTuple):
    """An Entry is one stored tool. It is read from a JSON object that has those of these keys that its kind uses.

    The name, description and parameters are what the model saw when the tool was added.
    """

    stored: dict[str, Any]  # the JSON object itself, which is saved and hashed for trust, unknown keys and all
    name: str = ""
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
    headers: Mapping[str, str] = {}  # each header's name, and the environment variable that fills it
    sandbox: bool = False
    keep: Sequence[str] = ()  # the secret variables that it may see
    added_to: str = ""  # the chat, so that trusting a program in one chat does not trust it in all
    enabled: bool = True

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Entry":
        """Read a stored tool. A value of the wrong type counts as missing, so that a damaged one can be removed."""
        return cls(stored, **{key: stored[key] for key in cls._fields[1:] if _has_field_type(stored.get(key), key)})

    def changed(self, **values: Any) -> "Entry":
        return self.read(self.stored | values)

    @property
    def source(self) -> str:
        """Return the URL, file or command behind the tool."""
        return self.url or self.path or shlex.join(self.command)

    @property
    def origin(self) -> tuple[str, ...]:
        """Return a key that is equal for the tools of one source.

        A program's key includes the tool's name, so that one program can be added under two names.
        """
        shared = self.server or self.path
        return (self.kind, shared) if shared else (self.kind, self.name, self.source)

    def trust(self, records: Mapping[str, Any]) -> Trust:
        """Look up the entry in this host's trust records. Without a record, it is foreign."""
        level: Trust = records.get(_trust_key(self), "foreign")
        return level if level in ("trusted", "ask") else "foreign"


def set_trust(entries: Iterable[Entry], level: Trust) -> None:
    with settings.edit() as stored:
        stored["trust"].update({_trust_key(entry): level for entry in entries})


def effective(chat_tools: Iterable[dict[str, Any]], global_tools: Iterable[dict[str, Any]]) -> list[tuple[Entry, bool]]:
    """Return the entry for each name, and whether it is global. The chat's entry wins, even if it is disabled."""
    winners = {entry.name: (entry, True) for entry in map(Entry.read, global_tools)}
    winners |= {entry.name: (entry, False) for entry in map(Entry.read, chat_tools)}
    return [winners[name] for name in sorted(winners)]


def _has_field_type(value: Any, key: str) -> bool:
    hint: Any = Entry.__annotations__[key]
    if hint == Sequence[str]:
        return isinstance(value, list) and all(isinstance(item, str) for item in value)
    return isinstance(value, getattr(hint, "__origin__", hint))


def _trust_key(entry: Entry) -> str:
    """Hash all of a stored entry but `enabled`. Users' settings hold these keys, so the formula must not change."""
    definition = {name: value for name, value in entry.stored.items() if name != "enabled"}
    return "tool:" + sha256(codec.dumpb(_canonical(definition))).hexdigest()[:32]


def _canonical(value: Any) -> Any:
    """Sort the keys and normalise the numbers of a JSON value, since a store may give either back differently."""
    if isinstance(value, dict):
        return {name: _canonical(value[name]) for name in sorted(value)}
    if isinstance(value, float):
        return int(value) if value.is_integer() else float(value)
    return [_canonical(item) for item in value] if isinstance(value, list) else value


def read_specs(path: str) -> dict[str, ToolSpec]:
    """Read the tools in a JSON file: one definition, an array of them, or an object with that array in `tools`."""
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
    """Parse a tool's definition, either nested as in Chat Completions or flat as in Responses, Anthropic and MCP."""
    inner = item.get("function", item) if isinstance(item, Mapping) else None
    if not isinstance(inner, Mapping) or not isinstance(inner.get("name"), str) or not inner["name"]:
        raise UsageError(f'a definition in {where} has no name; each is like {{"name": ..., "parameters": ...}}')
    schema: Any = next((inner[key] for key in ("parameters", "input_schema", "inputSchema") if inner.get(key)), {})
    if not isinstance(schema, Mapping) or not isinstance(schema.get("properties", {}), Mapping):
        raise UsageError(f"the parameters of {inner['name']!r} in {where} must be a JSON Schema for an object")
    return ToolSpec(inner["name"], str(inner.get("description") or ""), {"type": "object", "properties": {}, **schema})


def portable_names(names: Iterable[str]) -> dict[str, str]:
    """Map each name to a distinct one that every provider accepts. An acceptable name stays as it is."""
    mapped = {name: re.sub(r"^(?=[0-9-]|$)|[^A-Za-z0-9_-]", "_", name) for name in names}
    taken = {name for name, simple in mapped.items() if name == simple}
    for name, simple in mapped.items():
        # Names in other scripts would all become underscores, so those are told apart by a checksum too.
        if len(simple) > _MAX_NAME_LENGTH or (simple != name and (simple in taken or not name.isascii())):
            suffix = f"_{crc32(name.encode(errors='replace')):08x}"
            mapped[name] = simple[: _MAX_NAME_LENGTH - len(suffix)] + suffix
        taken.add(mapped[name])
    return mapped


def spec_of_function(function: str, doc: str, schema: dict[str, Any]) -> ToolSpec:
    """Describe a function and its parameters from its docstring, which may be in the Google, NumPy or reST style."""
    if "\n" not in doc:
        return ToolSpec(function, doc, schema)
    import docstring_parser

    try:
        parsed = docstring_parser.parse(doc)
    except docstring_parser.ParseError:
        return ToolSpec(function, doc, schema)
    properties = dict(schema["properties"])
    for parameter in parsed.params:
        for name in map(str.strip, parameter.arg_name.split(",")):  # NumPy's style allows "x, y : int".
            if name in properties:
                properties[name] = _documented(properties[name], parameter, name in schema.get("required", ()))
    description = (parsed.description or "").strip()
    if parsed.returns and parsed.returns.description:
        description = f"{description}\nReturns: {parsed.returns.description}".lstrip()
    return ToolSpec(function, description, schema | {"properties": properties})


def _documented(schema: dict[str, Any], parameter: "DocstringParam", is_required: bool) -> dict[str, Any]:
    """Return a parameter's schema with the type and description from the docstring, where its hint gave none."""
    documented = {}
    has_hint = bool(schema.keys() - {"default"})
    may_be_none = not is_required and "default" not in schema
    if parameter.type_name in _DOCSTRING_TYPES and not has_hint and not may_be_none:
        documented["type"] = _DOCSTRING_TYPES[parameter.type_name]
    if parameter.description:
        documented["description"] = " ".join(parameter.description.split())
    return documented | schema
