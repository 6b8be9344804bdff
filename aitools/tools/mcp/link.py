"""JSON-RPC over either transport: matches answers to requests, of which many may be under way."""

import time
from collections.abc import Mapping
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any

from aitools.process.scope import CallError, Scope

Message = dict[str, Any]
MOST_MESSAGE_BYTES = 16 * 1024**2  # a result may carry an image, and its text twice
FLOOD = f"the MCP server was stopped, as it sent more than {MOST_MESSAGE_BYTES >> 20} MiB for one answer"


class RpcError(CallError):
    """The server understood, and said no."""

    def __init__(self, error: Any) -> None:
        self.error = error if isinstance(error, dict) else {"message": error}
        super().__init__(f"the MCP server refused: {self.error.get('message')}")


class ExpiredError(CallError):
    """The server has forgotten the session, and did not run the request."""


class Link:
    """A transport supplies `send` and `close`, and passes what arrives to `receive`."""

    def __init__(self) -> None:
        self.broken: str | None = None
        self.version: str | None = None
        self._numbers = count(1)
        self._waiting: dict[int, SimpleQueue[Message | Exception]] = {}

    def send(self, message: Message, deadline: float, mirrored: Mapping[str, Any] | None = None) -> None:
        """`mirrored` holds the values that the stateless protocol repeats in HTTP headers."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def notify(self, method: str, params: Message, deadline: float) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params}, deadline)

    def request(
        self, method: str, params: Message, deadline: float, scope: Scope, mirrored: Mapping[str, Any] | None = None
    ) -> Message:
        """The result. Raises TimeoutError at the deadline."""
        number = next(self._numbers)
        inbox = self._waiting[number] = SimpleQueue()
        try:
            with scope.stopping(lambda: inbox.put(TimeoutError())):
                if self.broken:
                    raise CallError(self.broken)
                if time.monotonic() >= deadline:
                    raise TimeoutError
                self.send({"jsonrpc": "2.0", "id": number, "method": method, "params": params}, deadline, mirrored)
                answer = inbox.get(timeout=max(0, deadline - time.monotonic()))
        except Empty:
            answer = TimeoutError()
        finally:
            self._waiting.pop(number, None)
        if isinstance(answer, TimeoutError) and method == "tools/call":
            self.cancel(number)
        if isinstance(answer, Exception):
            raise answer
        if answer.get("error") is not None:
            raise RpcError(answer["error"])
        if not isinstance(result := answer.get("result"), dict):
            raise CallError("the MCP server's answer has no result")
        return result

    def cancel(self, number: int) -> None:
        self.notify("notifications/cancelled", {"requestId": number}, time.monotonic() + 1)

    def receive(self, message: Any) -> None:
        if not isinstance(message, dict) or "id" not in message:
            return
        if "method" not in message:
            self.settle(message["id"], message)
            return
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        answer = {"result": {}} if message["method"] == "ping" else unknown
        self.send({"jsonrpc": "2.0", "id": message["id"], **answer}, time.monotonic() + 10)

    def is_waiting(self, number: int) -> bool:
        return number in self._waiting

    def settle(self, number: Any, answer: Message | Exception) -> None:
        if isinstance(number, int) and (inbox := self._waiting.pop(number, None)):
            inbox.put(answer)

    def fail(self, reason: str) -> None:
        self.broken = reason
        for number in self._waiting.copy():
            self.settle(number, CallError(reason))
