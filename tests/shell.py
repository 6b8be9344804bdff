"""Runs the installed commands as a user would, in a cleared environment with a scratch home."""

import json
import os
import pty
import select
import subprocess
import sys
import termios
import time
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent


@dataclass
class Ran:
    status: int
    raw: bytes
    err: str

    @property
    def out(self):
        return self.raw.decode()

    @property
    def json(self):
        return json.loads(self.raw)


class Shell:
    """`ai("send", "hi")` runs `ai-send hi`, with no terminal, and checks that the status is `status`."""

    def __init__(self, folder, server):
        self.folder = folder
        self.home = folder / "home" / "aitools"
        self.home.mkdir(parents=True, mode=0o700)
        self.env = {
            "PATH": f"{BIN}:/usr/local/bin:/usr/bin:/bin",
            "HOME": str(self.home.parent),
            "AITOOLS_HOME": str(self.home),
            "LANG": "C.UTF-8",
            "OLLAMA_HOST": server.root,  # which has no models unless a test gives it some
        }

    def start(self, command, *arguments, env=None, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        line = [f"ai-{command}", *map(str, arguments)]
        return subprocess.Popen(line, env=self.env | (env or {}), cwd=self.folder, start_new_session=True, **options)

    def __call__(self, command, *arguments, stdin=None, status=0, env=None):
        source = subprocess.DEVNULL if stdin is None else subprocess.PIPE
        return finish(self.start(command, *arguments, env=env, stdin=source), stdin, status)

    def sh(self, script, status=0, env=None):
        """Run a bash script."""
        process = subprocess.Popen(
            ["bash", "-c", script],
            env=self.env | (env or {}),
            cwd=self.folder,
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        return finish(process, None, status)

    def terminal(self, script, env=None, size=(24, 80)):
        """Start a bash script on a pseudo-terminal of its own."""
        return Terminal(script, self.env | {"TERM": "xterm"} | (env or {}), self.folder, size)

    def write(self, name, content, mode=0o644):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)
        return path

    def files_holding(self, text):
        return [path for path in self.home.parent.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


def finish(process, stdin=None, status=0):
    """Wait for a process. A `status` of None accepts any."""
    try:
        out, err = process.communicate(stdin.encode() if isinstance(stdin, str) else stdin, timeout=240)
    finally:
        process.kill()
    ran = Ran(process.returncode, out or b"", (err or b"").decode(errors="replace"))
    assert status is None or ran.status == status, f"status {ran.status}: {ran.err}"
    return ran


class Terminal:
    def __init__(self, script, env, folder, size):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, size)
        login = "import os, sys; os.login_tty(0); os.execvp('bash', ['bash', '-c', sys.argv[1]])"
        self.process = subprocess.Popen([sys.executable, "-c", login, script], stdin=slave, env=env, cwd=folder)
        os.close(slave)
        self.raw = b""
        self.matched = 0

    def type(self, keys):
        os.write(self.master, keys.encode())

    def read(self, deadline):
        """Take in more output. False means that there will be no more."""
        ready = select.select([self.master], [], [], max(0, deadline - time.monotonic()))[0]
        assert ready, f"the terminal fell silent after {self.raw!r}"
        try:
            chunk = os.read(self.master, 65536)
        except OSError:
            return False
        self.raw += chunk
        return bool(chunk)

    def expect(self, text):
        """Wait for `text` to appear after the last thing that was expected."""
        deadline = time.monotonic() + 60
        while (found := self.raw.find(text.encode(), self.matched)) < 0:
            assert self.read(deadline), f"{text!r} never appeared in {self.raw!r}"
        self.matched = found + len(text.encode())

    def finish(self, status=0):
        """Wait for the end, and return all that was shown."""
        deadline = time.monotonic() + 60
        while self.read(deadline):
            pass
        os.close(self.master)
        assert self.process.wait(60) == status, self.raw
        return self.raw.decode(errors="replace")
