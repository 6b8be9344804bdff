"""The worker imports a tool file, and either describes its functions or calls one.

Type hints become JSON Schema, and JSON arguments become the types that the hints name. The worker runs under the user's
interpreter, which is Python 3.9 or later with the standard library alone. It asks pydantic, if that is installed, only
about types that it does not know itself.
"""

from __future__ import annotations

import enum
import inspect
import json
import math
import os
import sys
import types
import typing
from collections import abc
from types import ModuleType
from typing import Annotated, Any, NamedTuple, Optional

from ..process.host import PlainError, serve

MAX_OUTPUT_BYTES = 4 * 1024**2
"""This much of a tool's output is read, unless `tool_output_limit` asks for more."""

STATE = "state"
"""A parameter of this name receives the chat's state, and is hidden from the model."""

_ITEM_OVERHEAD = 8  # Each item of an iterator counts this much extra, so that an endless run of tiny ones ends sooner.

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
# A JSON array can stand for each of these hints, and is converted to the type beside it.
_COLLECTIONS: dict[Any, type] = {
    **dict.fromkeys((list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list),
    **dict.fromkeys((set, abc.Set, abc.MutableSet), set),
    frozenset: frozenset,
    tuple: tuple,
}
_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
# These classes are parsed from text. They are matched by name, so that no tool pays for importing their modules.
_TEXT_MODULES = ("pathlib", "decimal", "uuid", "datetime")
_TEXT_FORMATS = {"Path": None, "PurePath": None, "Decimal": None, "UUID": "uuid"}
_ISO_FORMATS = {"datetime": "date-time", "date": "date", "time": "time"}

NO_DEFAULT: Any = object()


def plain(value: Any, max_size: int = MAX_OUTPUT_BYTES) -> Any:
    """Convert a value to JSON data. What JSON cannot hold becomes text, and an iterator ends at `max_size` bytes."""
    try:
        return _plain(value, max_size)
    except RecursionError:
        return repr(value)


def _plain(value: Any, max_size: int) -> Any:
    if isinstance(value, enum.Enum):
        return _plain(value.value, max_size)
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="backslashreplace")
    if isinstance(value, type):  # A class has the methods that `_exported` looks for, but they need an instance.
        return str(value)
    exported = _exported(value)
    return _plain_container(value, max_size) if exported is value else _plain(exported, max_size)


def _exported(value: Any) -> Any:
    """Return the data in a pydantic model, named tuple, dataclass, array or data frame, or else `value` itself."""
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if hasattr(value, "_asdict"):
        return value._asdict()
    if hasattr(value, "__dataclass_fields__"):
        import dataclasses

        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "to_dict") and hasattr(value, "columns"):
        return value.to_dict("records")  # A data frame's text would leave out most of its rows.
    return value


def _plain_container(value: Any, max_size: int) -> Any:
    """Convert a mapping, collection or iterator item by item, and anything else to text."""
    if isinstance(value, abc.Mapping):
        return {str(_plain(key, max_size)): _plain(item, max_size) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item, max_size) for item in value]
    if isinstance(value, (set, frozenset)):
        items = [_plain(item, max_size) for item in value]
        return sorted(items, key=lambda item: (0, item) if type(item) is int else (1, str(item)))
    if isinstance(value, (abc.Iterator, abc.MappingView, abc.MutableSequence, range)):
        return _drain(value, max_size)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _drain(source: abc.Iterable[Any] | Any, max_size: int) -> Any:
    """Read an iterable into a list. If it exceeds `max_size`, return text that says so and holds what was read."""
    items, size = [], 0
    for item in source:
        items.append(_plain(item, max_size))
        size += len(json.dumps(items[-1])) + _ITEM_OVERHEAD
        if size > max_size:
            return f"[stopped after {len(items)} items, as there were too many]\n{json.dumps(items)}"
    return items


def state_changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """Return the keys that a function set and removed, so that all others can stay just as they were stored."""
    try:
        changed = {
            key: value
            for key, value in after.items()
            if key not in before or json.dumps(value) != json.dumps(before[key])
        }
        removed = [key for key in before if key not in after]
        return {"set": json.loads(json.dumps(changed, allow_nan=False)), "unset": removed}
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"the state must stay JSON, so it was not saved: {error}") from None


def apply_changes(changes: dict[str, Any], state: dict[str, Any]) -> None:
    state.update(changes["set"])
    for key in changes["unset"]:
        del state[key]


class Shape(NamedTuple):
    """A Shape holds the JSON Schema for a type hint, and the function that converts a JSON value to that type."""

    schema: dict[str, Any]
    convert: abc.Callable[[Any], Any]  # raises TypeError or ValueError for a value that does not fit


class Field(NamedTuple):
    shape: Shape
    required: bool
    default: Any = NO_DEFAULT


class UnsupportedError(Exception):
    """No JSON value can stand for this type."""


ANYTHING = Shape({}, lambda value: value)


def resolve(hint: Any, namespace: dict[str, Any]) -> Any:
    """Look up the quoted names in a hint. If one exists only for type checkers, the result is Any."""
    holder = types.SimpleNamespace(__annotations__={"hint": hint})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["hint"]
    except Exception:
        return Any


def _object(fields: dict[str, Field], build: abc.Callable[..., Any], others: Shape | None = None) -> Shape:
    """Return the shape of an object whose fields `build` takes by name. `others` is the shape of any further field."""
    schema: dict[str, Any] = {"type": "object", "properties": {}}
    for name, field in fields.items():
        schema["properties"][name] = dict(field.shape.schema)
        if isinstance(field.default, (str, int, float, enum.Enum)):
            schema["properties"][name]["default"] = plain(field.default)
    if required := [name for name, field in fields.items() if field.required]:
        schema["required"] = required
    schema["additionalProperties"] = (others.schema or True) if others else False

    def convert(value: Any) -> Any:
        given = _expect(value, dict)
        if missing := [name for name in required if name not in given]:
            raise TypeError(f"{missing[0]} is required")
        converted = {}
        for name, item in given.items():
            shape = fields[name].shape if name in fields else others
            if shape is None:
                raise TypeError(f"{name} was not expected")
            try:
                converted[name] = shape.convert(item)
            except (TypeError, ValueError, ArithmeticError) as error:
                raise ValueError(f"{name}: {error}") from None
        return build(**converted)

    return Shape(schema, convert)


class Shapes:
    """Shapes works out the shapes of one function's parameters, and gathers the `$defs` that their schemas refer to."""

    def __init__(self) -> None:
        self.definitions: dict[str, Any] = {}
        self.strict = True  # This ends once pydantic is used, since it accepts "1" for 1 and the schema does not.
        self._objects: dict[type, Shape | None] = {}

    def of(self, hint: Any) -> Shape:
        """Return the shape of a type hint, or raise UnsupportedError."""
        origin, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is Any or hint is object or isinstance(hint, typing.TypeVar):
            return ANYTHING
        if origin is typing.Annotated:
            return self._annotated(hint, inner[0], inner[1:])
        if _qualifier(hint) in ("Required", "NotRequired", "ReadOnly"):
            return self.of(inner[0])
        if origin is typing.Literal:
            return _choice(inner)
        if origin in _UNIONS:
            return _union([self.of(option) for option in inner])
        if hasattr(hint, "__supertype__"):  # A NewType has this.
            return self.of(hint.__supertype__)
        if not isinstance(origin, type):  # An alias from a `type` statement has a `__value__`.
            return self.of(hint.__value__) if hasattr(hint, "__value__") else self._by_pydantic(hint)
        return self._of_class(hint, origin, inner)

    def _of_class(self, hint: Any, origin: Any, inner: tuple[Any, ...]) -> Shape:
        """Return the shape of a hint such as `list[int]`, whose class is `origin` and whose arguments are `inner`."""
        if origin in _SCALARS:
            return Shape({"type": _SCALARS[origin]}, lambda value: _scalar(value, origin))
        if origin is bytes:
            return Shape({"type": "string"}, lambda value: _expect(value, str).encode())
        if issubclass(origin, enum.Enum):
            return _choice(list(origin))
        if origin is tuple and inner and inner[-1] is not Ellipsis:
            return _fixed_tuple([self.of(item) for item in inner])
        if origin in _COLLECTIONS:
            return _array(self.of(inner[0] if inner else Any), _COLLECTIONS[origin])
        if origin in (dict, abc.Mapping, abc.MutableMapping):
            return self._mapping(*(inner or (str, Any)))
        if shape := _parsed_from_text(origin):
            return shape
        return self._of_fields(origin) if _has_fields(origin) else self._by_pydantic(hint)

    def _annotated(self, hint: Any, bare: Any, notes: tuple[Any, ...]) -> Shape:
        """Return the shape of an `Annotated` hint. Its strings describe it, and pydantic checks its constraints."""
        constrained = any(type(note).__module__.startswith(("pydantic", "annotated_types")) for note in notes)
        shape = self._by_pydantic(hint) if constrained else self.of(bare)
        words = " ".join(note for note in notes if isinstance(note, str))
        return Shape({**shape.schema, "description": words}, shape.convert) if words else shape

    def _mapping(self, key_hint: Any, item_hint: Any) -> Shape:
        item = self.of(item_hint)
        # JSON's keys are always text, so a number must be parsed from it.
        convert_key = key_hint if key_hint in (int, float) else self.of(key_hint).convert

        def convert(value: Any) -> dict[Any, Any]:
            return {convert_key(key): item.convert(inner) for key, inner in _expect(value, dict).items()}

        return Shape({"type": "object", **({"additionalProperties": item.schema} if item.schema else {})}, convert)

    def _of_fields(self, cls: Any) -> Shape:
        """Return the shape of a dataclass, TypedDict or named tuple, which may refer to itself."""
        if cls not in self._objects:
            self._objects[cls] = None
            try:
                self._objects[cls] = _object(self._fields(cls), cls)
            except UnsupportedError:
                del self._objects[cls]
                raise
        # None means that the class refers to itself. Its shape will be complete by the time a value is converted.
        return self._objects[cls] or Shape({"type": "object"}, lambda value: self._of_fields(cls).convert(value))

    def _fields(self, cls: Any) -> dict[str, Field]:
        hints = {}
        for base in reversed(cls.__mro__):
            namespace = {**getattr(sys.modules.get(base.__module__), "__dict__", {}), base.__name__: base}
            for name, hint in getattr(base, "__annotations__", {}).items():
                hints[name] = resolve(hint, namespace)
        if hasattr(cls, "__required_keys__"):
            # Postponed annotations hide NotRequired from a TypedDict itself.
            optional = {name for name, hint in hints.items() if _qualifier(hint) == "NotRequired"}
            required = cls.__required_keys__ - optional
            return {name: Field(self.of(hint), name in required) for name, hint in hints.items()}
        return {
            name: Field(self.of(hints.get(name, Any)), parameter.default is parameter.empty, parameter.default)
            for name, parameter in inspect.signature(cls).parameters.items()
        }

    def _by_pydantic(self, hint: Any) -> Shape:
        try:
            from pydantic import TypeAdapter

            adapter = TypeAdapter(hint)
            schema = adapter.json_schema()
        except Exception:
            raise UnsupportedError(getattr(hint, "__name__", str(hint))) from None
        self.strict = False
        self.definitions.update(schema.pop("$defs", {}))
        # We validate JSON text, because a strict model takes a date or a tuple from that, but not from a str or list.
        return Shape(schema, lambda value: adapter.validate_json(json.dumps(value)))


def _qualifier(hint: Any) -> str | None:
    """Return the name of a wrapper such as `NotRequired[...]`. Python 3.9's `typing` does not have these to compare."""
    return getattr(typing.get_origin(hint), "_name", None)


def _has_fields(cls: type) -> bool:
    """Tell whether a class is a dataclass, TypedDict or named tuple that pydantic does not validate."""
    marks = ("__dataclass_fields__", "__required_keys__", "_fields")
    return any(hasattr(cls, mark) for mark in marks) and not hasattr(cls, "__pydantic_validator__")


def _expect(value: Any, expected: type) -> Any:
    if type(value) is not expected:
        raise TypeError(f"expected {expected.__name__}, not {type(value).__name__}")
    return value


def _scalar(value: Any, expected: type) -> Any:
    """Check a scalar's type. JSON does not tell 5 from 5.0, so a whole number is either an int or a float."""
    is_number = isinstance(value, (int, float)) and not isinstance(value, bool)
    if is_number and (expected is float or (expected is int and value == int(value))):
        return expected(value)
    return _expect(value, expected)


def _parsed_from_text(cls: Any) -> Shape | None:
    """Return the shape of a path, decimal, UUID, date or time, or None for any other class."""
    if cls.__module__.partition(".")[0] not in _TEXT_MODULES:
        return None
    if cls.__name__ in _TEXT_FORMATS:
        return _text(_TEXT_FORMATS[cls.__name__], cls)
    if cls.__name__ in _ISO_FORMATS:  # Before Python 3.11, `fromisoformat` does not know "Z".
        return _text(_ISO_FORMATS[cls.__name__], lambda text: cls.fromisoformat(text.replace("Z", "+00:00")))
    return None


def _text(format_name: str | None, parse: abc.Callable[[str], Any]) -> Shape:
    schema = {"type": "string", **({"format": format_name} if format_name else {})}
    return Shape(schema, lambda value: parse(_expect(value, str)))


def _choice(options: abc.Sequence[Any]) -> Shape:
    """Return the shape of a Literal or Enum with these options."""
    values = [plain(option) for option in options]
    json_types = {_SCALARS.get(type(value)) for value in values}
    schema = {"type": json_types.pop()} if len(json_types) == 1 and None not in json_types else {}
    marked = [(value, isinstance(value, bool)) for value in values]  # True equals 1 in Python, but not in JSON.
    return Shape({**schema, "enum": values}, lambda value: options[marked.index((value, isinstance(value, bool)))])


def _array(item: Shape, build: abc.Callable[[Any], Any]) -> Shape:
    return Shape({"type": "array", "items": item.schema}, lambda value: build(map(item.convert, _expect(value, list))))


def _fixed_tuple(items: list[Shape]) -> Shape:
    def convert(value: Any) -> tuple[Any, ...]:
        if len(_expect(value, list)) != len(items):
            raise ValueError(f"expected {len(items)} items")
        return tuple(item.convert(value[index]) for index, item in enumerate(items))

    # Some providers refuse an array with no `items`, so the order of the types is left to `convert`.
    schema = {"type": "array", "items": _union(items).schema, "minItems": len(items), "maxItems": len(items)}
    return Shape(schema, convert)


def _union(options: list[Shape]) -> Shape:
    """Return the shape of a union, whose value is converted by the first option that accepts it."""

    def convert(value: Any) -> Any:
        # `float | int` must leave 3 an int, so an option of the value's very type goes first.
        exact = {"type": _SCALARS.get(type(value))}
        errors = []
        for option in sorted(options, key=lambda option: option.schema != exact):
            try:
                return option.convert(value)
            except (TypeError, ValueError, ArithmeticError) as error:
                errors.append(str(error))
        raise ValueError("; or ".join(errors))

    schemas: list[dict[str, Any]] = []
    for option in options:
        if option.schema not in schemas:
            schemas.append(option.schema)
    if ANYTHING.schema in schemas:
        return Shape({}, convert)
    return Shape(schemas[0] if len(schemas) == 1 else {"anyOf": schemas}, convert)


class Function:
    """A Function wraps a callable with the schema of its parameters, and calls it with JSON arguments."""

    def __init__(self, function: abc.Callable[..., Any]) -> None:
        """Raise UnsupportedError if the function requires an argument that a model cannot give."""
        self.function = function
        self.parameters = inspect.signature(function).parameters
        self.stateful = STATE in self.parameters
        inner = inspect.unwrap(getattr(function, "func", function))  # `func` is the function that a partial wraps.
        self.doc = inspect.getdoc(inner) or ""
        namespace = getattr(inner if inspect.isroutine(inner) else type(inner).__call__, "__globals__", {})
        shapes, fields, others = Shapes(), {}, None
        for name, parameter in self.parameters.items():
            if name == STATE or parameter.kind is parameter.VAR_POSITIONAL:
                continue
            field = _parameter_field(parameter, namespace, shapes)
            if field and parameter.kind is parameter.VAR_KEYWORD:
                others = field.shape
            elif field:
                fields[name] = field
        self._shape = _object(fields, dict, others)
        self.schema = {**self._shape.schema, **({"$defs": shapes.definitions} if shapes.definitions else {})}
        # `strict` says that `call` refuses all that the schema does. That is not so for a parameter with no hint, since
        # the docstring may add a type to its schema.
        self.strict = shapes.strict and all(field.shape.schema for field in fields.values())

    def call(self, arguments: dict[str, Any], state: dict[str, Any] | None, max_size: int = MAX_OUTPUT_BYTES) -> Any:
        """Call the function, and return its result as JSON data."""
        try:
            named = self._shape.convert(arguments)
        except (TypeError, ValueError) as error:
            raise PlainError(f"invalid arguments: {error}") from None
        if self.stateful:
            named[STATE] = state
        positional = []
        for name, parameter in self.parameters.items():
            if name not in named and _is_pydantic_field(parameter.default):
                named[name] = parameter.default.get_default(call_default_factory=True)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(named.pop(name, parameter.default))
        return finish(self.function(*positional, **named), max_size)


def _parameter_field(parameter: inspect.Parameter, namespace: dict[str, Any], shapes: Shapes) -> Field | None:
    """Return the field for a parameter, or None if it is optional and a model cannot give it."""
    hint = Any if parameter.annotation is parameter.empty else resolve(parameter.annotation, namespace)
    default = parameter.default
    required = default is parameter.empty
    if _is_pydantic_field(default):
        hint, required = Annotated[hint, default], default.is_required()
    elif default is None:
        hint = Optional[hint]  # noqa: UP045 (Python 3.9 has no `|` for types)
    try:
        return Field(shapes.of(hint), required, default)
    except UnsupportedError as error:
        if required:
            raise UnsupportedError(
                f"a model cannot give the {error} that its parameter {parameter.name} needs"
            ) from None
        return None


def _is_pydantic_field(default: Any) -> bool:
    """Tell whether a parameter's default is pydantic's, as in `count: int = Field(3, gt=0)`."""
    return type(default).__name__ == "FieldInfo"


def finish(result: Any, max_size: int = MAX_OUTPUT_BYTES) -> Any:
    """Convert what a call returned to JSON data, awaiting it first if need be."""
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        import asyncio

        result = asyncio.run(_awaited(result, max_size))
    return plain(result, max_size)


async def _awaited(result: Any, max_size: int) -> Any:
    if inspect.isawaitable(result):
        return await result
    items, size = [], 0
    async for item in result:
        items.append(plain(item, max_size))
        size += len(json.dumps(items[-1])) + _ITEM_OVERHEAD
        if size > max_size:
            break
    return iter(items)  # `_drain` then reports too many items as it does for any iterator.


def main() -> None:
    serve(_answer)


def _answer(module: ModuleType, request: dict[str, Any]) -> dict[str, Any]:
    return _call(module, request) if "function" in request else _describe(module, request["path"])


def _describe(module: ModuleType, path: str) -> dict[str, Any]:
    """Describe the public functions that the file itself defines."""
    functions, skipped = {}, {}
    exported = getattr(module, "__all__", None)
    for name, value in list(vars(module).items()):
        if name.startswith("_") or (exported is not None and name not in exported) or not callable(value):
            continue
        inner = inspect.unwrap(value)
        if inspect.isfunction(inner) and inner.__globals__ is vars(module):
            try:
                function = Function(value)
                functions[name] = {key: getattr(function, key) for key in ("doc", "schema", "stateful", "strict")}
            except UnsupportedError as error:
                skipped[name] = str(error)
    return {"functions": functions, "skipped": skipped, "neighbours": _neighbours(path)}


def _neighbours(path: str) -> list[str]:
    """Return the user's other files that were imported from the tool file's folder or below it."""
    folder = os.path.dirname(os.path.realpath(path)) + os.sep
    files = {getattr(loaded, "__dict__", {}).get("__file__") or "" for loaded in list(sys.modules.values())}
    installed = (os.path.dirname(os.__file__), *sys.modules["_aitools"].__path__)
    near = [file for file in files - {path} if file.startswith(folder)]
    return sorted(file for file in near if "-packages" not in file and not file.startswith(installed))


def _call(module: ModuleType, request: dict[str, Any]) -> dict[str, Any]:
    """Call one function. A result over `max_size` is sent as text, cut just past the limit so that the cut shows."""
    before, max_size = request.get("state", {}), request["max_size"]
    state = json.loads(json.dumps(before))
    value = Function(getattr(module, request["function"])).call(request["arguments"], state, max_size)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return {"value": text[: max_size + 1] if len(text) > max_size else value, "state": state_changes(before, state)}
