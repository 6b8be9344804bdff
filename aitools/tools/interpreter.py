"""A tool file's interpreter: the one that the user names, or an environment for its PEP 723 header, by uv or pip."""

import os
import re
import shutil
import sys
from hashlib import sha256
from typing import Any

from aitools.config import files, paths
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.process.child import Launch
from aitools.process.run import Limits, decode, run
from aitools.process.scope import CallError

_INSTALL_LIMITS = Limits(seconds=1800, output=64 * 1024**2)


def locate(python: str) -> str:
    """The interpreter that `--python` names: a path, a name on PATH, or the folder of a virtual environment."""
    given = os.path.expanduser(python)
    found = shutil.which(os.path.join(given, "bin", "python")) or shutil.which(given)
    if not found:
        raise UsageError(f"no Python at {python!r}; give --python an interpreter, or a virtual environment's folder")
    return os.path.abspath(found)  # with links kept: a virtual environment's interpreter is one


def for_script(path: str, source: bytes, notify: Notify) -> str | None:
    """An interpreter that has what the file's header asks for, or None if it asks for nothing."""
    header = _header(source)
    packages, wanted = header.get("dependencies", []), header.get("requires-python", "")
    if not (isinstance(packages, list) and all(isinstance(item, str) for item in (*packages, wanted))):
        raise CallError("its PEP 723 header must have a list of texts in dependencies, and text in requires-python")
    if not packages and _fits(wanted):
        return None
    if uv := shutil.which("uv"):
        notify(Notice("note", f"preparing the environment of {path} with uv"))
        _run(uv, "sync", "--quiet", "--script", path)
        return _run(uv, "python", "find", "--script", path)
    if not _fits(wanted):
        raise CallError(f"it needs Python {wanted}; install uv, which fetches one, or add it with --python")
    folder = paths.cache_dir() / "environments" / sha256(codec.dumpb([sys.version, sorted(packages)])).hexdigest()[:16]
    python, finished = str(folder / "bin" / "python"), folder / "finished"
    with files.lock(folder.with_suffix(".lock")):
        if not (finished.exists() and os.path.exists(python)):
            notify(Notice("note", f"installing {', '.join(packages)} for {path}"))
            _run(sys.executable, "-I", "-m", "venv", "--clear", str(folder))
            _run(python, "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--", *packages)
            files.write_whole(finished, b"")
    return python


def _header(source: bytes) -> dict[str, Any]:
    text = decode(source).replace("\r\n", "\n")
    block = re.search(r"(?m)^# /// script[ \t]*\n((?:#(?: .*)?\n)+)# ///[ \t]*$", text)
    if not block:
        return {}
    import tomllib

    try:
        return tomllib.loads("\n".join(line[2:] for line in block[1].split("\n")))
    except tomllib.TOMLDecodeError as error:
        raise CallError(f"its PEP 723 header is not TOML: {error}") from None


def _fits(wanted: str) -> bool:
    if not wanted:
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return ".".join(map(str, sys.version_info[:3])) in SpecifierSet(wanted)
    except InvalidSpecifier:
        raise CallError(f"its requires-python must be like '>=3.11', not {wanted!r}") from None


def _run(*command: str) -> str:
    ran = run(Launch(command), b"", _INSTALL_LIMITS)
    if ran.failed:
        cause = " ".join(decode(ran.err or ran.out).split())[-400:] or ran.problem
        raise CallError(f"its packages could not be installed: {cause}")
    return decode(ran.out).strip()
