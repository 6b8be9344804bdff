"""The host runs inside the process that imports a user's Python file. It reads one request, and writes one reply.

The reply goes to a descriptor of its own, so nothing that the file prints can be taken for it. This may run under the
user's interpreter: Python 3.9 or later, with the standard library alone.
"""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any


class PlainError(Exception):
    """A PlainError is reported by its message alone, with no type or line number."""


def serve(
    answer: Callable[[ModuleType, dict[str, Any]], dict[str, Any]],
    parse: Callable[[str], Any] = json.loads,
    name_file: bool = True,
) -> None:
    """Read a request from stdin, import the file at its `path`, and reply with `answer(module, request)`.

    If that raises, the reply holds an `error` of at most `max_size` characters, which the request also gives.
    """
    descriptor = int(sys.argv[-1])
    os.set_inheritable(descriptor, False)
    request = parse(sys.stdin.buffer.read().decode())
    path, process = request["path"], os.getpid()
    sys.argv = [path]
    try:
        reply = answer(_load(path), request)
    except BaseException as error:
        reply = {
            "error": explain(error, path, name_file)[: request["max_size"]],
            "lacks_module": isinstance(error, ModuleNotFoundError),
        }
    if os.getpid() == process:  # A child that the file forked may return here too, and must not reply.
        with open(descriptor, "w", encoding="ascii") as channel:
            channel.write(json.dumps(reply) + "\n")


def explain(error: BaseException, path: str | None = None, name_file: bool = True) -> str:
    """Describe an exception in one line, with the last line number in the file `path` that its traceback has."""
    if isinstance(error, PlainError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"SystemExit: it called sys.exit({'' if error.code is None else repr(error.code)})"
    line, trace = None, error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == path:
            line = trace.tb_lineno
        trace = trace.tb_next
    file = f"{os.path.basename(path)}, " if path and name_file else ""
    return f"{type(error).__name__}: {error}".rstrip(": ") + (f" ({file}line {line})" if line else "")


def _load(path: str) -> ModuleType:
    """Import a file, under its own name unless another module has that name."""
    folder, file = os.path.split(os.path.realpath(path))
    # Neighbours come before installed packages, but after the standard library: a `random.py` can import random.
    packages = [index for index, entry in enumerate(sys.path) if entry.endswith("-packages")]
    sys.path.insert(packages[0] if packages else len(sys.path), folder)
    name = os.path.splitext(file)[0]
    found = PathFinder.find_spec(name)
    if name in (*sys.modules, *sys.builtin_module_names) or not found or found.origin != os.path.join(folder, file):
        name = "_user_file"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    # The source is always compiled, because a .pyc misses an edit that is made within the same second.
    with open(path, "rb") as source:
        code = compile(source.read(), path, "exec", dont_inherit=True)
    exec(code, module.__dict__)
    return module
