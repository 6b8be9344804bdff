"""A Link exchanges JSON-RPC messages with one MCP server, as a child process or over Streamable HTTP."""

import io
import os
import re
import subprocess
import threading
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from aitools import __version__, net
from aitools.core import codec
from aitools.core.errors import AitoolsError
from aitools.process.child import PIPE_CHUNK_BYTES, Child, Launch, decode, ending
from aitools.process.reaper import GRACE_SECONDS
from aitools.process.scope import CallError, Scope

if TYPE_CHECKING:
    import httpx

Message = dict[str, Any]

_MAX_MESSAGE_BYTES = 16 * 1024**2  # A result may carry an image, and its text twice.
_FLOOD = f"the MCP server was stopped, as it sent more than {_MAX_MESSAGE_BYTES >> 20} MiB for one answer"
_MIN_LINE_BYTES = 128  # A line counts as at least this long, because a flood of short ones is slow to read.
_STDERR_KEPT_BYTES = 600  # The end of a server's stderr is shown if it exits.
_MAX_BODY_SHOWN = 200  # The body of an HTTP error may be a whole web page.

_GOODBYE_SECONDS = 1  # Cancelling a request or ending a session is a courtesy, which must not hold up our exit.
_REPLY_SECONDS = 10  # This bounds our reply to a request that the server makes.
_DEFAULT_PAUSE_SECONDS = 1.0  # We wait this long before resuming a stream, unless the server says otherwise.
_MIN_PAUSE_SECONDS = 0.05  # A server that asks for no pause must not make us spin.
_MIN_TIMEOUT_SECONDS = 0.01  # A socket with a timeout of 0 would be non-blocking.

_SESSION_HEADER = "mcp-session-id"
_METHOD_NOT_FOUND = {"code": -32601, "message": "Method not found"}


class RpcError(CallError):
    """The server answered a request with a JSON-RPC error."""

    def __init__(self, error: Any) -> None:
        self.error = error if isinstance(error, dict) else {"message": error}
        super().__init__(f"the MCP server refused: {self.error.get('message')}")


class ExpiredError(CallError):
    """The server has forgotten the session, and did not run the request."""


class Link:
    """A Link matches answers to requests. A subclass supplies `send` and `close`, and calls `receive`."""

    def __init__(self) -> None:
        self.broken: str | None = None  # the reason, once the link can no longer be used
        self.version: str | None = None  # the protocol version that was agreed on
        self._request_ids = count(1)
        self._waiting: dict[int, SimpleQueue[Message | Exception]] = {}

    def send(self, message: Message, deadline: float, mirrored: Mapping[str, Any] | None = None) -> None:
        """Send a message. `mirrored` holds the values that the stateless protocol repeats in HTTP headers."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def notify(self, method: str, params: Message, deadline: float) -> None:
        self.send({"jsonrpc": "2.0", "method": method, "params": params}, deadline)

    def request(
        self, method: str, params: Message, deadline: float, scope: Scope, mirrored: Mapping[str, Any] | None = None
    ) -> Message:
        """Send a request and return its result. Raise TimeoutError at the deadline, or when the scope is stopped."""
        request_id = next(self._request_ids)
        inbox = self._waiting[request_id] = SimpleQueue()
        try:
            with scope.stopping(lambda: inbox.put(TimeoutError())):
                if self.broken:
                    raise CallError(self.broken)
                if time.monotonic() >= deadline:
                    raise TimeoutError
                self.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}, deadline, mirrored)
                answer = inbox.get(timeout=max(0, deadline - time.monotonic()))
        except Empty:
            answer = TimeoutError()
        finally:
            self._waiting.pop(request_id, None)
        if isinstance(answer, TimeoutError) and method == "tools/call":
            self.cancel(request_id)
        if isinstance(answer, Exception):
            raise answer
        if answer.get("error") is not None:
            raise RpcError(answer["error"])
        if not isinstance(result := answer.get("result"), dict):
            raise CallError("the MCP server's answer has no result")
        return result

    def cancel(self, request_id: int) -> None:
        self.notify("notifications/cancelled", {"requestId": request_id}, time.monotonic() + _GOODBYE_SECONDS)

    def receive(self, message: Any) -> None:
        """Pass an answer to the request that waits for it, or reply to the server's request. Ignore notifications."""
        if not isinstance(message, dict) or "id" not in message:
            return
        if "method" not in message:
            self.settle(message["id"], message)
            return
        answer: Message = {"result": {}} if message["method"] == "ping" else {"error": _METHOD_NOT_FOUND}
        self.send({"jsonrpc": "2.0", "id": message["id"], **answer}, time.monotonic() + _REPLY_SECONDS)

    def is_waiting(self, request_id: int) -> bool:
        return request_id in self._waiting

    def settle(self, request_id: Any, answer: Message | Exception) -> None:
        """Give a request its answer or exception, if it is still waiting."""
        if isinstance(request_id, int) and (inbox := self._waiting.pop(request_id, None)):
            inbox.put(answer)

    def fail(self, reason: str) -> None:
        """Mark the link as broken, and fail every request that is waiting."""
        self.broken = reason
        for request_id in self._waiting.copy():
            self.settle(request_id, CallError(reason))


class Stdio(Link):
    """Stdio runs the server as a child process, which reads and writes one message on each line."""

    def __init__(self, launch: Launch) -> None:
        super().__init__()
        self._child = Child()
        self._process = self._child.start(launch)
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._stderr = b""
        self._stderr_reader = threading.Thread(target=self._keep_stderr, daemon=True)
        self._stderr_reader.start()
        for work in (self._write, self._read):
            threading.Thread(target=work, daemon=True).start()

    def send(self, message: Message, deadline: float, mirrored: Mapping[str, Any] | None = None) -> None:
        self._outbox.put(codec.dumpb(message) + b"\n")

    def close(self) -> None:
        self._outbox.put(None)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE_SECONDS)
        self._child.stop()

    def _write(self) -> None:
        """Write queued messages. This has a thread, since a server that does not read would block past any timeout."""
        assert isinstance(self._process.stdin, io.RawIOBase)
        with suppress(OSError), io.BufferedWriter(self._process.stdin) as stream:
            while line := self._outbox.get():
                stream.write(line)
                stream.flush()

    def _read(self) -> None:
        """Receive messages until the server exits or sends too much, and then fail the link."""
        assert isinstance(self._process.stdout, io.RawIOBase)
        bytes_since_answer = 0
        with io.BufferedReader(self._process.stdout) as stream:
            while line := stream.readline(_MAX_MESSAGE_BYTES + 1):
                bytes_since_answer += max(len(line), _MIN_LINE_BYTES)
                if bytes_since_answer > _MAX_MESSAGE_BYTES:
                    self.fail(_FLOOD)
                    self._child.stop()
                    return
                # Servers print banners and logs here, against the protocol, and a message may follow one on its line.
                start = 0 if line.startswith(b"{") else line.find(b'{"jsonrpc"')
                if start >= 0 and isinstance(message := codec.loads_or_text(decode(line[start:])), dict):
                    if "result" in message or "error" in message:
                        bytes_since_answer = 0
                    self.receive(message)
        self.close()
        self._stderr_reader.join(GRACE_SECONDS)
        self.fail(f"the MCP server {ending(self._process.returncode)}\n{decode(self._stderr).strip()}".strip())

    def _keep_stderr(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while chunk := stream.read(PIPE_CHUNK_BYTES):
                self._stderr = (self._stderr + chunk)[-_STDERR_KEPT_BYTES:]


class _EventStream:
    """An event stream tracks the last event that was read for a request, and how long to pause before resuming."""

    def __init__(self) -> None:
        self.last_id = ""
        self.pause = _DEFAULT_PAUSE_SECONDS

    def whole_events(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Yield the same bytes in whole events, dropping one that was cut off if it will be sent again."""
        held = bytearray()
        for chunk in chunks:
            start = max(0, len(held) - len(b"\n\r"))  # The blank line that ends an event may span two chunks.
            held += chunk
            if ends := [found.end() for found in re.compile(rb"\n\r?\n").finditer(held, start)]:
                events, held = bytes(held[: ends[-1]]), held[ends[-1] :]
                for last_id in re.findall(rb"(?m)^id: ?([ -~]*)", events):
                    self.last_id = last_id.decode()
                for milliseconds in re.findall(rb"(?m)^retry: ?(\d+)", events):
                    self.pause = max(float(milliseconds) / 1000, _MIN_PAUSE_SECONDS)
                yield events
        if not self.last_id:
            yield bytes(held)


class Http(Link):
    """Http sends each message as a POST, which the server answers with one document or with a stream of events."""

    def __init__(self, url: str, header_variables: Mapping[str, str]) -> None:
        super().__init__()
        self._url = url
        self._headers = {
            "user-agent": f"aitools/{__version__}",
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
        }
        self._secrets = []
        for header, variable in header_variables.items():
            value = os.environ.get(variable, "").strip()
            if not (value and value.isascii() and value.isprintable()):
                raise CallError(f"the MCP server needs its credentials in ${variable}, which is unset or not one line")
            self._secrets.append(value)
            is_bare_token = header.lower() == "authorization" and " " not in value
            self._headers[header.lower()] = f"Bearer {value}" if is_bare_token else value
        self._transport = net.connect(url)

    def send(self, message: Message, deadline: float, mirrored: Mapping[str, Any] | None = None) -> None:
        headers = {f"mcp-{name}": _header_value(value) for name, value in (mirrored or {}).items()}
        if "id" in message and "method" in message:
            threading.Thread(target=self._exchange, args=(message, headers, deadline), daemon=True).start()
            return
        # Other messages get no thread, because `initialized` must arrive before the request that follows it.
        with suppress(CallError, TimeoutError), self._open("POST", message, headers, deadline):
            pass

    def close(self) -> None:
        if _SESSION_HEADER in self._headers:
            with suppress(CallError, TimeoutError), self._open("DELETE", None, {}, time.monotonic() + _GOODBYE_SECONDS):
                pass
        self._transport.close()

    def _exchange(self, message: Message, headers: dict[str, str], deadline: float) -> None:
        """Post a request and read until it is settled, resuming the stream if the server closes it."""
        request_id, stream = message["id"], _EventStream()
        try:
            self._listen("POST", message, headers, deadline, request_id, stream)
            # A server may close the stream after any event that has an id, and expects to be asked for the rest.
            while stream.last_id and self.is_waiting(request_id):
                time.sleep(min(stream.pause, max(0, deadline - time.monotonic())))
                if self.is_waiting(request_id):
                    self._listen("GET", None, {"last-event-id": stream.last_id}, deadline, request_id, stream)
            raise CallError(f"{self._url} closed the connection without an answer")
        except net.Garbled:
            self.settle(
                request_id, CallError(f"{self._url} did not answer in MCP; is that the server's whole address?")
            )
        except Exception as error:
            self.settle(request_id, error)

    def _listen(
        self,
        method: str,
        message: Message | None,
        headers: dict[str, str],
        deadline: float,
        request_id: int,
        stream: _EventStream,
    ) -> None:
        """Pass on the messages of one response, until the request has its answer."""
        import httpx

        with self._open(method, message, headers, deadline) as response:
            if not response.is_success:
                refusal = self._refusal(response, request_id)
                # Once the call has begun, no refusal may lead to its being made again.
                raise refusal if message else CallError(f"the answer was cut off, and {refusal}")
            if _SESSION_HEADER in response.headers:
                self._headers[_SESSION_HEADER] = response.headers[_SESSION_HEADER]
            try:
                for document in net.documents(stream.whole_events(self._chunks(response, request_id))):
                    self.receive(document)
                    if not self.is_waiting(request_id):
                        return
            except httpx.RequestError:
                if not stream.last_id:
                    raise

    def _chunks(self, response: "httpx.Response", request_id: int) -> Iterator[bytes]:
        size = 0
        for chunk in net.decompressed(response.iter_raw(), response.headers.get("content-encoding", "")):
            size += len(chunk)
            if size > _MAX_MESSAGE_BYTES:
                raise CallError(_FLOOD)
            if not self.is_waiting(request_id):
                raise TimeoutError
            yield chunk

    def _refusal(self, response: "httpx.Response", request_id: int) -> CallError:
        """Return the error for a response that is no success, with our credentials taken out of its text."""
        status = response.status_code
        text = b"".join(self._chunks(response, request_id)).decode(errors="replace")
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        if status == 404 and self._headers.pop(_SESSION_HEADER, ""):
            return ExpiredError("the MCP server has ended the session")
        if status in (401, 403):
            return CallError(f"{self._url} refused access ({status}); it takes a token through --token-env")
        body = codec.loads_or_text(text)
        if status < 500 and isinstance(body, dict) and "jsonrpc" in body and "error" in body:
            return RpcError(body["error"])
        return CallError(f"{self._url} answered {status}: {' '.join(text.split())[:_MAX_BODY_SHOWN]}")

    @contextmanager
    def _open(
        self, method: str, message: Message | None, extra: dict[str, str], deadline: float
    ) -> "Iterator[httpx.Response]":
        """Send one HTTP request and yield its response, turning httpx's errors into CallError or TimeoutError."""
        import httpx

        headers = self._headers | extra | ({"mcp-protocol-version": self.version} if self.version else {})
        seconds = max(_MIN_TIMEOUT_SECONDS, deadline - time.monotonic())
        timeout = dict.fromkeys(("connect", "read", "write", "pool"), seconds)
        content = None if message is None else codec.dumpb(message)

        def send(url: httpx.URL) -> httpx.Response:
            request = httpx.Request(method, url, headers=headers, content=content, extensions={"timeout": timeout})
            return self._transport.handle_request(request)

        try:
            with closing(net.follow(httpx.URL(self._url), send)) as response:
                yield response
        except net.Redirected as moved:
            raise CallError(f"{self._url} {moved}") from None
        except httpx.TimeoutException:
            raise TimeoutError from None
        except (httpx.RequestError, httpx.InvalidURL, AitoolsError) as error:
            raise CallError(f"cannot reach {self._url}: {str(error) or type(error).__name__}") from None


def _header_value(value: Any) -> str:
    """Encode a value for an `mcp-` header, in base64 unless it is plain ASCII text."""
    text = value if isinstance(value, str) else codec.dumps(value)
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{b64encode(codec.scrub(text).encode()).decode()}?="
