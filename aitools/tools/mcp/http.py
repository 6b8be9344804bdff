"""An MCP server over Streamable HTTP. Each message is a POST, answered by one document or by a stream of events."""

import os
import re
import threading
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any

from aitools import __version__
from aitools.core import codec
from aitools.core.errors import AitoolsError
from aitools.net import connections, framing
from aitools.process.scope import CallError
from aitools.tools.mcp.link import FLOOD, MOST_MESSAGE_BYTES, ExpiredError, Link, Message, RpcError

if TYPE_CHECKING:
    import httpx

_SESSION = "mcp-session-id"
_GOODBYE_SECONDS = 1
_LEAST_PAUSE = 0.05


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
        self._transport = connections.connect(url)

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
        except framing.Garbled:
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
                for document in framing.documents(stream.whole_events(self._chunks(response, number))):
                    self.receive(document)
                    if not self.is_waiting(number):
                        return
            except httpx.RequestError:
                if not stream.last_id:
                    raise

    def _chunks(self, response: "httpx.Response", number: int) -> Iterator[bytes]:
        size = 0
        for chunk in framing.decompressed(response.iter_raw(), response.headers.get("content-encoding", "")):
            size += len(chunk)
            if size > MOST_MESSAGE_BYTES:
                raise CallError(FLOOD)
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
            with closing(connections.follow(httpx.URL(self._url), send)) as response:
                yield response
        except connections.Redirected as moved:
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
