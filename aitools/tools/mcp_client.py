"""This client speaks JSON-RPC to one MCP server, as a child process or over Streamable HTTP."""

import io
import os
import re
import subprocess
import threading
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from aitools import __version__, net
from aitools.core import codec
from aitools.core.errors import AitoolsError, UsageError
from aitools.core.messages import ToolSpec
from aitools.core.params import Params
from aitools.process.child import Child, Launch, decode, ending
from aitools.process.reaper import GRACE_SECONDS
from aitools.process.scope import CallError, Scope, all_at_once, timed_out
from aitools.tools import definitions, runner

if TYPE_CHECKING:
    import httpx

Message = dict[str, Any]
_MOST_MESSAGE_BYTES = 16 * 1024**2  # a result may carry an image, and its text twice
_FLOOD = f"the MCP server was stopped, as it sent more than {_MOST_MESSAGE_BYTES >> 20} MiB for one answer"

_STDERR_KEPT = 600

_SESSION = "mcp-session-id"
_GOODBYE_SECONDS = 1
_LEAST_PAUSE = 0.05

_HANDSHAKE_VERSION = "2025-11-25"
_STATELESS_VERSION = "2026-07-28"
_CLIENT = {"name": "aitools", "version": __version__}
_META = {
    "io.modelcontextprotocol/protocolVersion": _STATELESS_VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": _CLIENT,
}
_POLL_SECONDS = 0.1
_MOST_TOOLS = 2000
_LEAST_LISTING_SECONDS = 120  # `npx` and `uvx` download the server on its first start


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
            self._process.wait(GRACE_SECONDS)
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
            while line := stream.readline(_MOST_MESSAGE_BYTES + 1):
                # Each line counts for more than its bytes, because a flood of short ones is slow to read.
                unanswering += max(len(line), 128)
                if unanswering > _MOST_MESSAGE_BYTES:
                    self.fail(_FLOOD)
                    self._child.stop()
                    return
                # Servers print banners and logs here, against the protocol; an unfinished one may lead a message.
                start = 0 if line.startswith(b"{") else line.find(b'{"jsonrpc"')
                if start >= 0 and isinstance(message := codec.loads_or_text(decode(line[start:])), dict):
                    unanswering = 0 if "result" in message or "error" in message else unanswering
                    self.receive(message)
        self.close()
        self._drainer.join(GRACE_SECONDS)
        self.fail(f"the MCP server {ending(self._process.returncode)}\n{decode(self._stderr).strip()}".strip())

    def _drain(self) -> None:
        assert self._process.stderr
        with self._process.stderr as stream:
            while chunk := stream.read(65536):
                self._stderr = (self._stderr + chunk)[-_STDERR_KEPT:]


# An MCP server over Streamable HTTP. Each message is a POST, answered by one document or by a stream of events.


class _EventStream:
    """How far the events of one request have been read, and how long the server wants us to wait before going on."""

    def __init__(self) -> None:
        self.last_id = ""
        self.pause = 1.0

    def whole_events(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """The same bytes, but for an event that was cut off and will be sent again."""
        held = bytearray()
        for chunk in chunks:
            start = max(0, len(held) - 2)
            held += chunk
            if ends := [found.end() for found in re.compile(rb"\n\r?\n").finditer(held, start)]:
                events, held = bytes(held[: ends[-1]]), held[ends[-1] :]
                for last_id in re.findall(rb"(?m)^id: ?([ -~]*)", events):
                    self.last_id = last_id.decode()
                for milliseconds in re.findall(rb"(?m)^retry: ?(\d+)", events):
                    self.pause = max(float(milliseconds) / 1000, _LEAST_PAUSE)
                yield events
        if not self.last_id:
            yield bytes(held)


class Http(Link):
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
            threading.Thread(target=self._ask, args=(message, headers, deadline), daemon=True).start()
            return
        # Not in a thread, because `initialized` must arrive before the request that follows it.
        with suppress(CallError, TimeoutError), self._open("POST", message, headers, deadline):
            pass

    def close(self) -> None:
        if _SESSION in self._headers:
            with suppress(CallError, TimeoutError), self._open("DELETE", None, {}, time.monotonic() + _GOODBYE_SECONDS):
                pass
        self._transport.close()

    def _ask(self, message: Message, headers: dict[str, str], deadline: float) -> None:
        number, stream = message["id"], _EventStream()
        try:
            self._listen("POST", message, headers, deadline, number, stream)
            # A server may close the stream after any event that has an id, and expects to be asked for the rest.
            while stream.last_id and self.is_waiting(number):
                time.sleep(min(stream.pause, max(0, deadline - time.monotonic())))
                if self.is_waiting(number):
                    self._listen("GET", None, {"last-event-id": stream.last_id}, deadline, number, stream)
            raise CallError(f"{self._url} closed the connection without an answer")
        except net.Garbled:
            self.settle(number, CallError(f"{self._url} did not answer in MCP; is that the server's whole address?"))
        except Exception as error:
            self.settle(number, error)

    def _listen(
        self,
        method: str,
        message: Message | None,
        headers: dict[str, str],
        deadline: float,
        number: int,
        stream: _EventStream,
    ) -> None:
        """Pass on the messages of one response, until the request `number` has its answer."""
        import httpx

        with self._open(method, message, headers, deadline) as response:
            if not response.is_success:
                refusal = self._refusal(response, number)
                # Once the call has begun, no refusal may lead to its being made again.
                raise refusal if message else CallError(f"the answer was cut off, and {refusal}")
            if _SESSION in response.headers:
                self._headers[_SESSION] = response.headers[_SESSION]
            try:
                for document in net.documents(stream.whole_events(self._chunks(response, number))):
                    self.receive(document)
                    if not self.is_waiting(number):
                        return
            except httpx.RequestError:
                if not stream.last_id:
                    raise

    def _chunks(self, response: "httpx.Response", number: int) -> Iterator[bytes]:
        size = 0
        for chunk in net.decompressed(response.iter_raw(), response.headers.get("content-encoding", "")):
            size += len(chunk)
            if size > _MOST_MESSAGE_BYTES:
                raise CallError(_FLOOD)
            if not self.is_waiting(number):
                raise TimeoutError
            yield chunk

    def _refusal(self, response: "httpx.Response", number: int) -> CallError:
        status = response.status_code
        text = b"".join(self._chunks(response, number)).decode(errors="replace")
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        if status == 404 and self._headers.pop(_SESSION, ""):
            return ExpiredError("the MCP server has ended the session")
        if status in (401, 403):
            return CallError(f"{self._url} refused access ({status}); it takes a token through --token-env")
        body = codec.loads_or_text(text)
        if status < 500 and isinstance(body, dict) and "jsonrpc" in body and "error" in body:
            return RpcError(body["error"])
        return CallError(f"{self._url} answered {status}: {' '.join(text.split())[:200]}")

    @contextmanager
    def _open(
        self, method: str, message: Message | None, extra: dict[str, str], deadline: float
    ) -> "Iterator[httpx.Response]":
        import httpx

        headers = self._headers | extra | ({"mcp-protocol-version": self.version} if self.version else {})
        timeout = dict.fromkeys(("connect", "read", "write", "pool"), max(0.01, deadline - time.monotonic()))
        content = None if message is None else codec.dumpb(message)

        def send(place: httpx.URL) -> httpx.Response:
            request = httpx.Request(method, place, headers=headers, content=content, extensions={"timeout": timeout})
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
    text = value if isinstance(value, str) else codec.dumps(value)
    if text.isascii() and text.isprintable() and text == text.strip() and not text.startswith("=?base64?"):
        return text
    return f"=?base64?{b64encode(codec.scrub(text).encode()).decode()}?="


# One MCP server, started or contacted at its first call. Both the handshake and the stateless protocol are spoken.


class Server:
    def __init__(self, connect: Callable[[], Link], params: Params) -> None:
        self._connect = connect
        self._params = params
        self._starting = threading.Lock()
        self._lock = threading.Lock()
        self._current: Link | None = None
        self._users: Counter[Link] = Counter()  # has every link that is open, even with no user

    def list_tools(self) -> list[ToolSpec]:
        seconds = max(self._params["tool_timeout"], _LEAST_LISTING_SECONDS)
        found: list[ToolSpec] = []
        page: Message = {}
        with self._link(seconds, scope := Scope()) as (link, deadline):
            for _ in range(_MOST_TOOLS):
                result = _request(link, "tools/list", page, deadline, scope)
                try:
                    found += [definitions.parse_spec(tool, "its list") for tool in result.get("tools") or ()]
                except UsageError as error:
                    raise CallError(str(error)) from None
                if len(found) > _MOST_TOOLS:
                    break
                if result.get("nextCursor") is None:
                    return found
                page = {"cursor": result["nextCursor"]}
        raise CallError(f"it lists more than {_MOST_TOOLS} tools or pages")

    def call(self, name: str, schema: Mapping[str, Any], arguments: dict[str, Any], scope: Scope) -> Any:
        params = {"name": name, "arguments": arguments}
        mirrored = {"name": name, **dict(_mirrored(schema, arguments))}

        def attempt() -> Message:
            with self._link(self._params["tool_timeout"], scope) as (link, deadline):
                result = _request(link, "tools/call", params, deadline, scope, mirrored)
                # A state with no question means that the server is not done, and wants the call again with that state.
                while (
                    result.get("resultType") == "input_required"
                    and "requestState" in result
                    and not result.get("inputRequests")
                ):
                    time.sleep(_POLL_SECONDS)
                    again = params | {"requestState": result["requestState"]}
                    result = _request(link, "tools/call", again, deadline, scope, mirrored)
                return result

        try:
            result = attempt()
        except ExpiredError:
            result = attempt()
        return _content(result, self._params)

    def close(self) -> None:
        with self._lock:
            links, self._current = list(self._users), None
        all_at_once([link.close for link in links])

    @contextmanager
    def _link(self, seconds: float, scope: Scope) -> Iterator[tuple[Link, float]]:
        """The shared connection. After a time-out, later calls get a new one, and its last user closes the old."""
        deadline, link, spent = time.monotonic() + seconds, None, True
        try:
            with self._starting:
                scope.check()
                if time.monotonic() >= deadline:
                    raise TimeoutError
                with self._lock:
                    is_new = self._current is None or bool(self._current.broken)
                    link = self._connect() if is_new else self._current
                    assert link
                    self._users[link] += 1
                if is_new:
                    _introduce(link, deadline, scope)
                    self._current = link
            try:
                yield link, deadline
                spent = False
            except RpcError:
                spent = False
                raise
        except TimeoutError:
            raise CallError(f"the tool {timed_out(seconds)}") from None
        finally:
            if link:
                self._release(link, spent)

    def _release(self, link: Link, spent: bool) -> None:
        with self._lock:
            self._users[link] -= 1
            if spent and self._current is link:
                self._current = None
            is_last = self._current is not link and not self._users[link]
        if is_last:
            link.close()
            with self._lock:
                del self._users[link]


def _introduce(link: Link, deadline: float, scope: Scope) -> None:
    """The handshake comes first: every server answers it one way or the other, while old ones may ignore a probe."""
    hello = {"protocolVersion": _HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": _CLIENT}
    try:
        link.version = str(link.request("initialize", hello, deadline, scope).get("protocolVersion"))
    except RpcError as refusal:
        link.version = _STATELESS_VERSION
        try:
            _request(link, "server/discover", {}, deadline, scope)
        except RpcError:
            raise refusal from None
    else:
        link.notify("notifications/initialized", {}, deadline)


def _request(
    link: Link, method: str, params: Message, deadline: float, scope: Scope, mirrored: Mapping[str, Any] = {}
) -> Message:
    if link.version != _STATELESS_VERSION:
        return link.request(method, params, deadline, scope)
    return link.request(method, params | {"_meta": _META}, deadline, scope, {"method": method, **mirrored})


def _mirrored(schema: Any, value: Any) -> Iterator[tuple[str, Any]]:
    """The arguments that the schema marks with `x-mcp-header`."""
    if not isinstance(schema, dict) or value is None:
        return
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _mirrored(schema.get("properties", {}).get(name), item)
    elif "x-mcp-header" in schema:
        yield f"param-{schema['x-mcp-header']}", value


def _content(result: Message, params: Params) -> Any:
    """Servers mostly give a result twice, as text and as data. A formatter gets the data."""
    if result.get("resultType", "complete") != "complete":
        raise CallError("the MCP server asked for further input, which cannot be given here")
    text = "\n".join(_text(part) for part in result.get("content") or () if isinstance(part, dict))
    data = result.get("structuredContent")
    if result.get("isError"):
        raise CallError(text or codec.dumps(runner.as_result(data or "the tool failed")))
    if isinstance(data, dict) and data.keys() == {"result"}:  # how the official SDK wraps all but an object
        data = data["result"]
    if not text or (runner.is_formatted(params) and isinstance(data, list | dict)):
        return data
    return runner.structured(text, params)


def _text(part: dict[str, Any]) -> str:
    inner = part["resource"] if isinstance(part.get("resource"), dict) else part
    if isinstance(inner.get("text"), str):
        return str(inner["text"])
    about = ", ".join(str(inner[key]) for key in ("name", "uri", "mimeType", "description") if inner.get(key))
    return f"[link: {about}]" if part.get("type") == "resource_link" else f"[{part.get('type')} not shown: {about}]"
