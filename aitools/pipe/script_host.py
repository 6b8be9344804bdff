"""The process in which a .py script runs: `python -m aitools.pipe.script_host FILE FUNCTION`.

The arguments arrive as JSON on stdin, and the result leaves as JSON on stdout. A failure is stderr's last line.
"""

import os
import sys
from types import ModuleType

from aitools.core import codec


def main(path: str, name: str) -> str | None:
    """Return the reason for a failure."""
    arguments, _ = codec.exact_reader()(sys.stdin.buffer.read().decode(), 0)
    with os.fdopen(os.dup(1), "wb") as result:
        os.dup2(2, 1)
        sys.path.insert(0, os.path.dirname(path))
        module = sys.modules["aitools_script"] = ModuleType("aitools_script")
        module.__file__ = path
        try:
            with open(path, "rb") as source:
                exec(compile(source.read(), path, "exec"), vars(module))
            if not callable(function := vars(module).get(name)):
                return f"it defines no function {name}()"
            value = function(*arguments)
        except BaseException as error:
            return _describe(error, path)
        if not all(isinstance(text, str) for text in (value if isinstance(value, list) else [value])):
            return f"{name}() must return text, not {type(value).__name__}"
        result.write(codec.dumpb(value))
    return None


def _describe(error: BaseException, path: str) -> str:
    from traceback import extract_tb

    numbers = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == path]
    return " ".join(f"{type(error).__name__}: {error}".split()) + (f" (line {numbers[-1]})" if numbers else "")


if __name__ == "__main__":
    failure = main(*sys.argv[1:3])
    sys.stdout.flush()
    sys.exit(failure and f"\n{failure}")
