"""Confines a process with bubblewrap: it can read, but has no network and can write only to a private TMPDIR."""

import errno
import os
import shutil
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from aitools.config import paths
from aitools.process.scope import CallError

# For each machine: the kernel's audit number for it, and its number for the call `socket`.
_MACHINES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198), "riscv64": (0xC00000F3, 198)}
_IO_URING_SETUP = 425
_X32_CALLS = 0x40000000


@contextmanager
def wrapper() -> Iterator[tuple[list[str], list[int]]]:
    """The words that go before the command, and the descriptors that bubblewrap must inherit."""
    bwrap, machine = shutil.which("bwrap"), os.uname().machine
    if not bwrap:
        raise CallError("the sandbox needs bubblewrap (bwrap, on Linux), which is not installed")
    if machine not in _MACHINES:
        raise CallError(f"the sandbox does not know this kind of machine ({machine})")
    reading, writing = os.pipe()
    try:
        with open(writing, "wb") as file:
            file.write(_filter(*_MACHINES[machine]))
        words = [bwrap, "--unshare-all", "--cap-drop", "ALL", "--seccomp", str(reading), "--ro-bind", "/", "/"]
        words += ["--dev", "/dev", "--proc", "/proc", "--setenv", "TMPDIR", "/dev/shm"]
        for path in _private_files():
            words += ["--ro-bind", "/dev/null", path]
        yield [*words, "--"], [reading]
    finally:
        os.close(reading)


def _private_files() -> list[str]:
    """Our keys and settings. The user's own files in that folder, such as tools, stay readable."""
    found = paths.config_dir().glob("*")
    kept = (path for path in found if path.is_file() and not path.stat().st_mode & 0o177)
    # Drafts and SQLite's side files come and go, and bubblewrap fails on a path that has gone.
    lasting = (
        path for path in kept if not path.name.startswith(".") and not path.name.endswith(("-wal", "-shm", ".py"))
    )
    return [str(path.resolve()) for path in lasting]


def _filter(architecture: int, socket_call: int) -> bytes:
    """A seccomp program that allows only the sockets which the empty network namespace confines.

    A read-only mount does not stop a connection to a Unix socket, and Docker's or tmux's would undo the sandbox.
    """
    load, if_equal, if_at_least, give = 0x20, 0x15, 0x35, 0x06
    allow, refuse = 0x7FFF0000, 0x00050000 | errno.EACCES
    program = [  # operation, lines to skip if true, lines to skip if false, operand
        (load, 0, 0, 4),  # the architecture
        (if_equal, 0, 8, architecture),
        (load, 0, 0, 0),  # the call's number
        (if_at_least, 6, 0, _X32_CALLS),
        (if_equal, 5, 0, _IO_URING_SETUP),  # which can open sockets by another way
        (if_equal, 0, 3, socket_call),
        (load, 0, 0, 16),  # its first argument
        (if_equal, 1, 0, socket.AF_INET),
        (if_equal, 0, 1, socket.AF_INET6),
        (give, 0, 0, allow),
        (give, 0, 0, refuse),
    ]
    return b"".join(struct.pack("=HBBI", *line) for line in program)
