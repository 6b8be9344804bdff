"""The process in which a tool file is imported, to describe its functions or to call one."""

from __future__ import annotations

import inspect
import json
import os
import sys
from types import ModuleType
from typing import Any

from ...process.host import serve
from .function import Function
from .hints import UnsupportedError
from .results import state_changes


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
    before, most = request.get("state", {}), request["most"]
    state = json.loads(json.dumps(before))
    value = Function(getattr(module, request["function"])).call(request["arguments"], state, most)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return {"value": text[: most + 1] if len(text) > most else value, "state": state_changes(before, state)}
