"""This process calls one function of a user's .py formatter or `context_format` script.

Unlike a tool's worker it reads its arguments with our codec, so numbers keep their spelling.
"""

from types import ModuleType
from typing import Any

from aitools.core import codec
from aitools.process.host import PlainError, serve


def _call(module: ModuleType, request: dict[str, Any]) -> dict[str, Any]:
    """Call the function that the request names, and check that it returns text or a list of texts."""
    name = request["function"]
    if not callable(function := vars(module).get(name)):
        raise PlainError(f"it defines no function {name}()")
    value = function(*request["arguments"])
    if not all(isinstance(text, str) for text in (value if isinstance(value, list) else [value])):
        raise PlainError(f"{name}() must return text, not {type(value).__name__}")
    return {"value": value}


if __name__ == "__main__":
    serve(_call, lambda text: codec.exact_reader()(text, 0)[0], name_file=False)
