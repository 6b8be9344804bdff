"""One Python function as a tool: what it takes, and calling it by name."""

from __future__ import annotations

import inspect
import json
from collections import abc
from typing import Annotated, Any, Optional

from ...process.host import PlainError
from .hints import Field, Shapes, UnsupportedError, record, resolve
from .results import MOST_BYTES, plain

STATE = "state"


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
        self._shape = record(fields, dict, others)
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
