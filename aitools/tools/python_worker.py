"""This process imports a tool file, to describe its functions by their type hints or to call one."""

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

MOST_BYTES = 4 * 1024**2
"""How much of a tool's output is read, unless `tool_output_limit` asks for more."""

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_COLLECTIONS = {list: list, set: set, frozenset: frozenset, tuple: tuple, abc.Set: set, abc.MutableSet: set}

STATE = "state"


def plain(value: Any, most: int = MOST_BYTES) -> Any:
    """`value` as JSON data. What JSON cannot hold becomes text, and an endless iterator ends after `most` bytes."""
    try:
        return _plain(value, most)
    except RecursionError:
        return repr(value)


def _plain(value: Any, most: int) -> Any:
    if isinstance(value, enum.Enum):
        return _plain(value.value, most)
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="backslashreplace")
    if isinstance(value, type):
        return str(value)
    if hasattr(value, "model_dump"):
        value = value.model_dump()
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "__dataclass_fields__"):
        import dataclasses

        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "tolist"):
        return _plain(value.tolist(), most)
    elif hasattr(value, "to_dict") and hasattr(value, "columns"):
        return _plain(value.to_dict("records"), most)  # a data frame's text leaves out most of its rows
    if isinstance(value, abc.Mapping):
        return {str(_plain(key, most)): _plain(item, most) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item, most) for item in value]
    if isinstance(value, (set, frozenset)):
        return sorted((_plain(item, most) for item in value), key=lambda x: (0, x) if type(x) is int else (1, str(x)))
    if isinstance(value, (abc.Iterator, abc.MappingView, abc.MutableSequence, range)):
        return _drain(value, most)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _drain(source: abc.Iterable[Any] | Any, most: int) -> Any:
    items, size = [], 0
    for item in source:
        items.append(_plain(item, most))
        size += len(json.dumps(items[-1])) + 8  # the extra ends an endless run of tiny items sooner
        if size > most:
            return f"[stopped after {len(items)} items, as there were too many]\n{json.dumps(items)}"
    return items


def state_changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """The keys that a function set and removed, so that all others stay just as they were stored."""
    try:
        changed = {
            key: value
            for key, value in after.items()
            if key not in before or json.dumps(value) != json.dumps(before[key])
        }
        return {"set": json.loads(json.dumps(changed, allow_nan=False)), "unset": [k for k in before if k not in after]}
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"the state must stay JSON, so it was not saved: {error}") from None


def apply_changes(changes: dict[str, Any], state: dict[str, Any]) -> None:
    state.update(changes["set"])
    for key in changes["unset"]:
        del state[key]


# Type hints as JSON Schema, and JSON values as the types that the hints name.
#
# Like all of this module, it runs under the user's interpreter: Python 3.9 or later, with the standard library alone.
# pydantic is asked only about types that are not known here.


_COLLECTIONS.update(dict.fromkeys((abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable), list))
_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
# By name, so that none of these modules is imported for a tool that does not use it.
_FROM_TEXT = {"Path": None, "PurePath": None, "Decimal": None, "UUID": "uuid"}
_FROM_ISO = {"datetime": "date-time", "date": "date", "time": "time"}

NO_DEFAULT: Any = object()


class Shape(NamedTuple):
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
    """A hint with its quoted names looked up. One that exists only for type checkers allows anything."""
    holder = types.SimpleNamespace(__annotations__={"hint": hint})
    try:
        return typing.get_type_hints(holder, namespace, include_extras=True)["hint"]
    except Exception:
        return Any


def _record(fields: dict[str, Field], build: abc.Callable[..., Any], others: Shape | None = None) -> Shape:
    """An object with these fields, which `build` takes by name. `others` is the shape of any further field."""
    schema: dict[str, Any] = {"type": "object", "properties": {}}
    for name, field in fields.items():
        shown = field.default is not NO_DEFAULT and isinstance(field.default, (str, int, float, enum.Enum))
        schema["properties"][name] = {**field.shape.schema, **({"default": plain(field.default)} if shown else {})}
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
    """The shapes of one function's parameters. `definitions` gathers what their schemas refer to."""

    def __init__(self) -> None:
        self.definitions: dict[str, Any] = {}
        self.strict = True  # until pydantic is used, which takes "1" for 1
        self._records: dict[type, Shape | None] = {}

    def of(self, hint: Any) -> Shape:
        origin, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is Any or hint is object or isinstance(hint, typing.TypeVar):
            return ANYTHING
        if origin is typing.Annotated:
            return self._annotated(hint, inner[0], inner[1:])
        if getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly"):
            return self.of(inner[0])
        if origin is typing.Literal:
            return _choice(inner)
        if origin in _UNIONS:
            return _union([self.of(option) for option in inner])
        if hasattr(hint, "__supertype__"):
            return self.of(hint.__supertype__)
        if not isinstance(origin, type):
            return self.of(hint.__value__) if hasattr(hint, "__value__") else self._by_pydantic(hint)
        return self._of_class(hint, origin, inner)

    def _of_class(self, hint: Any, origin: Any, inner: tuple[Any, ...]) -> Shape:
        if origin in _SCALARS:
            return Shape({"type": _SCALARS[origin]}, lambda value: _scalar(value, origin))
        if origin is bytes:
            return Shape({"type": "string"}, lambda value: _expect(value, str).encode())
        if issubclass(origin, enum.Enum):
            return _choice(list(origin))
        if origin is tuple and inner and inner[-1] is not Ellipsis:
            return _fixed([self.of(item) for item in inner])
        if origin in _COLLECTIONS:
            item, build = self.of(inner[0] if inner else Any), _COLLECTIONS[origin]
            schema = {"type": "array", "items": item.schema}
            return Shape(schema, lambda value: build(map(item.convert, _expect(value, list))))
        if origin in (dict, abc.Mapping, abc.MutableMapping):
            return self._mapping(*(inner or (str, Any)))
        if origin.__module__.partition(".")[0] in ("pathlib", "decimal", "uuid", "datetime"):
            if origin.__name__ in _FROM_TEXT:
                return _text(_FROM_TEXT[origin.__name__], origin)
            if origin.__name__ in _FROM_ISO:
                return _text(_FROM_ISO[origin.__name__], lambda text: origin.fromisoformat(text.replace("Z", "+00:00")))
        is_record = any(hasattr(origin, mark) for mark in ("__dataclass_fields__", "__required_keys__", "_fields"))
        if is_record and not hasattr(origin, "__pydantic_validator__"):
            return self._record(origin)
        return self._by_pydantic(hint)

    def _annotated(self, hint: Any, bare: Any, notes: tuple[Any, ...]) -> Shape:
        constrained = any(type(note).__module__.startswith(("pydantic", "annotated_types")) for note in notes)
        shape = self._by_pydantic(hint) if constrained else self.of(bare)
        words = " ".join(note for note in notes if isinstance(note, str))
        return Shape({**shape.schema, "description": words}, shape.convert) if words else shape

    def _mapping(self, key_hint: Any, item_hint: Any) -> Shape:
        item = self.of(item_hint)
        key = key_hint if key_hint in (int, float) else self.of(key_hint).convert  # JSON's keys are always text
        schema = {"type": "object", **({"additionalProperties": item.schema} if item.schema else {})}
        return Shape(schema, lambda value: {key(name): item.convert(x) for name, x in _expect(value, dict).items()})

    def _record(self, kind: Any) -> Shape:
        if kind not in self._records:
            self._records[kind] = None
            try:
                self._records[kind] = _record(self._fields(kind), kind)
            except UnsupportedError:
                del self._records[kind]
                raise
        # A type that holds itself is still being worked out here, and is known by the time a value comes.
        return self._records[kind] or Shape({"type": "object"}, lambda value: self._record(kind).convert(value))

    def _fields(self, kind: Any) -> dict[str, Field]:

        hints = {}
        for base in reversed(kind.__mro__):
            namespace = {**getattr(sys.modules.get(base.__module__), "__dict__", {}), base.__name__: base}
            hints.update({name: resolve(x, namespace) for name, x in getattr(base, "__annotations__", {}).items()})
        if hasattr(kind, "__required_keys__"):
            # Postponed annotations hide NotRequired from the class itself.
            optional = {name for name, x in hints.items() if getattr(typing.get_origin(x), "_name", 0) == "NotRequired"}
            return {name: Field(self.of(x), name in kind.__required_keys__ - optional) for name, x in hints.items()}
        return {
            name: Field(self.of(hints.get(name, Any)), parameter.default is parameter.empty, parameter.default)
            for name, parameter in inspect.signature(kind).parameters.items()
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
        # As JSON, because a strict model takes a date or a tuple from JSON, but not from Python's text or list.
        return Shape(schema, lambda value: adapter.validate_json(json.dumps(value)))


def _expect(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value


def _scalar(value: Any, kind: type) -> Any:
    same_number = kind in (int, float) and isinstance(value, (int, float)) and not isinstance(value, bool)
    return kind(value) if same_number and (kind is float or value == int(value)) else _expect(value, kind)


def _text(format_name: str | None, parse: abc.Callable[[str], Any]) -> Shape:
    schema = {"type": "string", **({"format": format_name} if format_name else {})}
    return Shape(schema, lambda value: parse(_expect(value, str)))


def _choice(options: abc.Sequence[Any]) -> Shape:
    values = [plain(option) for option in options]
    kinds = {_SCALARS.get(type(value)) for value in values}
    schema = {"type": kinds.pop()} if len(kinds) == 1 and None not in kinds else {}
    marked = [(value, isinstance(value, bool)) for value in values]  # in JSON, true is not 1
    return Shape({**schema, "enum": values}, lambda value: options[marked.index((value, isinstance(value, bool)))])


def _fixed(items: list[Shape]) -> Shape:
    def convert(value: Any) -> tuple[Any, ...]:
        if len(_expect(value, list)) != len(items):
            raise ValueError(f"expected {len(items)} items")
        return tuple(item.convert(value[index]) for index, item in enumerate(items))

    # Some providers refuse an array with no `items`, so the order of the types is left to `convert`.
    return Shape(
        {"type": "array", "items": _union(items).schema, "minItems": len(items), "maxItems": len(items)}, convert
    )


def _union(options: list[Shape]) -> Shape:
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
    return Shape({} if {} in schemas else schemas[0] if len(schemas) == 1 else {"anyOf": schemas}, convert)


class Function:
    def __init__(self, function: abc.Callable[..., Any]) -> None:
        """Raises UnsupportedError if the function needs something that a model cannot give."""
        self.function = function
        self.parameters = inspect.signature(function).parameters
        self.stateful = STATE in self.parameters
        inner = inspect.unwrap(getattr(function, "func", function))  # `func` is what a partial wraps
        self.doc = inspect.getdoc(inner) or ""
        namespace = getattr(inner if inspect.isroutine(inner) else type(inner).__call__, "__globals__", {})
        self._factories: dict[str, Any] = {}
        shapes, fields, others = Shapes(), {}, None
        for name, parameter in self.parameters.items():
            if name == STATE or parameter.kind is parameter.VAR_POSITIONAL:
                continue
            hint = Any if parameter.annotation is parameter.empty else resolve(parameter.annotation, namespace)
            default = parameter.default
            required = default is parameter.empty
            if type(default).__name__ == "FieldInfo":  # pydantic's `count: int = Field(3, gt=0)`
                hint, required = Annotated[hint, default], default.is_required()
                self._factories[name] = default
            elif default is None:
                hint = Optional[hint]  # noqa: UP045 (Python 3.9 has no `|` for types)
            try:
                shape = shapes.of(hint)
            except UnsupportedError as kind:
                if required:
                    raise UnsupportedError(f"a model cannot give the {kind} that its parameter {name} needs") from None
                continue
            if parameter.kind is parameter.VAR_KEYWORD:
                others = shape
            else:
                fields[name] = Field(shape, required, default)
        self._shape = _record(fields, dict, others)
        self.schema = {**self._shape.schema, **({"$defs": shapes.definitions} if shapes.definitions else {})}
        # Whether `call` refuses all that the schema does. A docstring may give a type where there is no hint.
        self.strict = shapes.strict and all(field.shape.schema for field in fields.values())

    def call(self, arguments: dict[str, Any], state: dict[str, Any] | None, most: int = MOST_BYTES) -> Any:
        """The result as JSON data."""
        try:
            named = self._shape.convert(arguments)
        except (TypeError, ValueError) as error:
            raise PlainError(f"invalid arguments: {error}") from None
        for name, field in self._factories.items():
            if name not in named:
                named[name] = field.get_default(call_default_factory=True)
        if self.stateful:
            named[STATE] = state
        positional = [named.pop(name, p.default) for name, p in self.parameters.items() if p.kind is p.POSITIONAL_ONLY]
        return finish(self.function(*positional, **named), most)


def finish(result: Any, most: int = MOST_BYTES) -> Any:
    """What a call returned, awaited if need be, as JSON data."""
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        import asyncio

        result = asyncio.run(_awaited(result, most))
    return plain(result, most)


async def _awaited(result: Any, most: int) -> Any:
    if inspect.isawaitable(result):
        return await result
    items, size = [], 0
    async for item in result:
        items.append(plain(item, most))
        size += len(json.dumps(items[-1])) + 8
        if size > most:
            break
    return iter(items)  # so that a flood is marked just as any iterator's is


def main() -> None:
    serve(
        lambda module, request: _call(module, request) if "function" in request else _describe(module, request["path"])
    )


def _describe(module: ModuleType, path: str) -> dict[str, Any]:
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
    folder = os.path.dirname(os.path.realpath(path)) + os.sep
    files = {getattr(loaded, "__dict__", {}).get("__file__") or "" for loaded in list(sys.modules.values())}
    installed = (os.path.dirname(os.__file__), *sys.modules["_aitools"].__path__)
    neighbours = [f for f in files if f.startswith(folder) and "-packages" not in f and not f.startswith(installed)]
    return {"functions": functions, "skipped": skipped, "neighbours": sorted(set(neighbours) - {path})}


def _call(module: ModuleType, request: dict[str, Any]) -> dict[str, Any]:
    before, most = request.get("state", {}), request["max_size"]
    state = json.loads(json.dumps(before))
    value = Function(getattr(module, request["function"])).call(request["arguments"], state, most)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return {"value": text[: most + 1] if len(text) > most else value, "state": state_changes(before, state)}
