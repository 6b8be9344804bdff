"""The process in which a tool file is imported. It reads one request from stdin and writes one line in reply.

The reply goes to a descriptor of its own, so nothing that the tool prints can be taken for it.
"""

from __future__ import annotations

import inspect
import json
import os
import sys
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

from .function import ArgumentsError, Function
from .hints import UnsupportedError
from .results import explain
from .state import state_changes


def main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    request = json.loads(sys.stdin.buffer.read())
    path, process = request["path"], os.getpid()
    sys.argv = [path]
    try:
        module = _load(path)
        reply = _call(module, request) if "function" in request else _describe(module, path)
    except ArgumentsError as error:
        reply = {"error": str(error)}
    except BaseException as error:
        reply = {"error": explain(error, path)[: request["most"]]}
    if os.getpid() == process:  # a child that the tool forked may come back here too
        with open(descriptor, "w", encoding="ascii") as channel:
            channel.write(json.dumps(reply) + "\n")


def _load(path: str) -> ModuleType:
    folder, file = os.path.split(os.path.realpath(path))
    # Neighbours come before installed packages, but after the standard library: a `random.py` can import random.
    packages = [index for index, entry in enumerate(sys.path) if entry.endswith("-packages")]
    sys.path.insert(packages[0] if packages else len(sys.path), folder)
    name = os.path.splitext(file)[0]
    found = PathFinder.find_spec(name)
    if name in (*sys.modules, *sys.builtin_module_names) or not found or found.origin != os.path.join(folder, file):
        name = "_tool_file"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    # Compiled afresh, because a .pyc misses an edit that is made within the same second.
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec", dont_inherit=True)
    exec(code, module.__dict__)
    return module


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
                functions[name] = {"doc": function.doc, "schema": function.schema, "stateful": function.stateful}
            except UnsupportedError as error:
                skipped[name] = str(error)
    folder = os.path.dirname(os.path.realpath(path)) + os.sep
    files = {getattr(loaded, "__dict__", {}).get("__file__") or "" for loaded in list(sys.modules.values())}
    installed = (os.path.dirname(os.__file__), os.path.dirname(__file__))
    neighbours = [f for f in files if f.startswith(folder) and "-packages" not in f and not f.startswith(installed)]
    return {"functions": functions, "skipped": skipped, "neighbours": sorted(set(neighbours) - {path})}


def _call(module: ModuleType, request: dict[str, Any]) -> dict[str, Any]:
    before, most = request.get("state", {}), request["most"]
    state = json.loads(json.dumps(before))
    value = Function(getattr(module, request["function"])).call(request["arguments"], state, most)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return {"value": text[: most + 1] if len(text) > most else value, "state": state_changes(before, state)}
