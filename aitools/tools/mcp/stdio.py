"""An MCP server as a child process, with one message to a line."""

import io
import subprocess
import threading
from collections.abc import Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from aitools.core import codec
from aitools.process.child import Child, Launch, ending
from aitools.process.reaper import GRACE
from aitools.process.run import decode
from aitools.tools.mcp.link import FLOOD, MOST_MESSAGE_BYTES, Link, Message

_STDERR_KEPT = 600


class Stdio(Link):
    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self._child = Child()
        self._process = self._child.start(launch)
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._stderr = b""
        self._drainer = threading.Thread(target=self._drain, daemon=True)
        self._drainer.start()
        for work in (self._write, self._read):
            threading.Thread(target=work, daemon=True).start()

    def send(self, message: Message, deadline: float, mirrored: Mapping[str, Any] | None = None) -> None:
        self._outbox.put(codec.dumpb(message) + b"\n")

    def close(self) -> None:
        self._outbox.put(None)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE)
        self._child.stop()

    def _write(self) -> None:
        """In a thread, since a server that does not read would block its caller past any time-out."""
        assert isinstance(self._process.stdin, io.RawIOBase)
        with suppress(OSError), io.BufferedWriter(self._process.stdin) as stream:
            while line := self._outbox.get():
                stream.write(line)
                stream.flush()

    def _read(self) -> None:
        assert isinstance(self._process.stdout, io.RawIOBase)
        unanswering = 0
        with io.BufferedReader(self._process.stdout) as stream:
            while line := stream.readline(MOST_MESSAGE_BYTES + 1):
                # Each line counts for more than its bytes, because a flood of short ones is slow to read.
                unanswering += max(len(line), 128)
                if unanswering > MOST_MESSAGE_BYTES:
                    self.fail(FLOOD)
                    self._child.stop()
                    return
                # Servers print banners and logs here, against the protocol; an unfinished one may lead a message.
                start = 0 if line.startswith(b"{") else line.find(b'{"jsonrpc"')
                if start >= 0 and isinstance(message := codec.loads_or_text(decode(line[start:])), dict):
                    unanswering = 0 if "result" in message or "error" in message else unanswering
                    self.receive(message)
        self.close()
        self._drainer.join(GRACE)
        self.fail(f"the MCP server {ending(self._process.returncode)}\n{decode(self._stderr).strip()}".strip())

    def _drain(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while chunk := stream.read(65536):
                self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]
