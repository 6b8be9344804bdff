"""The one way to a server: keys, connections, redirects and time-outs. Whatever goes wrong is a `Fault`."""

import posixpath
import threading
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from aitools import __version__
from aitools.config import credentials
from aitools.config.credentials import Key
from aitools.config.presets import Provider
from aitools.core import codec
from aitools.core.errors import AitoolsError, UsageError
from aitools.net import connections, framing
from aitools.providers import failures
from aitools.providers.failures import Fault
from aitools.providers.protocols.base import Adapter, Json

if TYPE_CHECKING:
    import httpx

_CONNECT_SECONDS = 10
_DRAIN_SECONDS = 0.25
_MAX_ERROR_BYTES = 65536
_HEADERS = {"user-agent": f"aitools/{__version__}", "content-type": "application/json", "accept": "*/*"}


class HttpResponse(NamedTuple):
    headers: Mapping[str, str]
    documents: Iterator[Any]


class Session:
    """One provider's server, with the key that opens it."""

    def __init__(self, provider: Provider, transport: "Transport", key: Key | None) -> None:
        self.key = key
        self._provider = provider
        self._transport = transport
        self._base = urlsplit(transport.url)
        self._lock = threading.Lock()
        self._secrets = [key.value] if key else []

    def open(
        self, adapter: Adapter, path: str, body: Json | None, silence: float
    ) -> AbstractContextManager[HttpResponse]:
        path, _, query = path.partition("?")
        path = posixpath.normpath(posixpath.join(self._base.path or "/", path))
        url = self._base._replace(path=path, query="&".join(filter(None, [self._base.query, query]))).geturl()
        return self._transport.open(url, self._headers(adapter), body, silence)

    def fetch(self, adapter: Adapter, path: str, body: Json | None, silence: float) -> Any:
        with self.open(adapter, path, body, silence) as response:
            return next(response.documents, None)

    def renew(self, refused: Key | None) -> bool:
        """Run the key command again, since tokens expire in a long job. True if the key is now another."""
        with self._lock:
            if refused is self.key and self._provider.key_command and (key := credentials.fetch(self._provider)):
                self._secrets.append(key.value)
                self.key = key
            return self.key != refused

    def error(self, fault: Fault) -> AitoolsError:
        if fault.kind == "key" and self.key:
            name = self._provider.name
            fault.advising(
                f"The key came from {self.key.source}; change it there, then try 'ai-provider check {name}'."
            )
        headers = [value for value in self._provider.headers.values() if len(value) > 12]  # may be secrets too
        return fault.error(self._provider.name, self._secrets + headers)

    def _headers(self, adapter: Adapter) -> Mapping[str, str]:
        headers, key = adapter.headers(), self.key
        if key:
            name = None if key.is_token else adapter.key_header or self._provider.key_header
            headers |= {name: key.value} if name else {"authorization": f"Bearer {key.value}"}
        return headers | {name.lower(): value for name, value in self._provider.headers.items()}


class Transport:
    """Safe for many threads. Each request has a connection to itself, since the cost of httpx's pool grows with it."""

    def __init__(self, url: str, socket: str | None = None) -> None:
        self.url = url
        self._socket = socket
        self._idle: list[httpx.HTTPTransport] = []
        self._kept: set[httpx.HTTPTransport] = set()  # those that are probably still connected
        self._parsed: dict[str, httpx.URL] = {}

    def warm(self) -> None:
        self._idle.append(self._take())

    def close(self) -> None:
        idle, self._idle = self._idle, []
        self._kept.clear()
        for connection in idle:
            connection.close()

    @contextmanager
    def open(self, url: str, headers: Mapping[str, str], body: object, silence: float) -> Iterator[HttpResponse]:
        """POST `body`, or GET if it is None."""
        connection = self._take()
        import httpx

        try:
            response = self._send(connection, url, headers, body, silence)
            try:
                chunks = response.iter_bytes()
                if not response.is_success:
                    raise failures.from_response(response.status_code, response.headers, _start_of(chunks))
                yield HttpResponse(response.headers, framing.documents(chunks))
                _drain(response, chunks)
                self._kept.add(connection)
            finally:
                response.close()
        except httpx.RequestError as error:
            raise self._fault(error, silence) from None
        except framing.Garbled as error:
            if not error.page:
                raise Fault("broken", str(error)) from None
            page = Fault("temporary", failures.from_response(200, {}, error.page).text)
            raise page.advising("That is no model's answer; check the URL in 'ai-provider list'.") from None
        finally:
            self._idle.append(connection)

    def _take(self) -> "httpx.HTTPTransport":
        with suppress(IndexError):
            return self._idle.pop()
        return connections.connect(self.url, self._socket)

    def _send(
        self, connection: "httpx.HTTPTransport", url: str, headers: Mapping[str, str], body: object, silence: float
    ) -> "httpx.Response":
        import httpx

        method, content = ("GET", None) if body is None else ("POST", codec.dumpb(body))
        timeout = {"connect": min(silence, _CONNECT_SECONDS), "read": silence, "write": silence}

        def send(place: httpx.URL) -> httpx.Response:
            request = httpx.Request(
                method, place, headers={**_HEADERS, **headers}, content=content, extensions={"timeout": timeout}
            )
            return self._exchange(connection, request)

        try:
            return connections.follow(self._parsed.get(url) or self._parsed.setdefault(url, httpx.URL(url)), send)
        except (httpx.InvalidURL, UnicodeError):
            raise UsageError(f"{self.url} or its redirect is not a valid URL; see 'ai-provider list'") from None
        except connections.Redirected as moved:
            raise Fault("refused", str(moved)).advising(
                "If you trust it, give it to 'ai-provider add --url'."
            ) from None

    def _exchange(self, connection: "httpx.HTTPTransport", request: "httpx.Request") -> "httpx.Response":
        import httpx

        if connection in self._kept:
            self._kept.discard(connection)
            # A server may close a kept connection just as it is used again. That is no failure, and costs no retry.
            with suppress(httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
                return connection.handle_request(request)
        return connection.handle_request(request)

    def _fault(self, error: "httpx.RequestError", silence: float) -> Fault:
        import httpx

        place = self.url + (" through the proxy" if connections.proxy_for(self.url) else "")
        cause = str(error) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            untrusted = Fault("usage", f"at {place} has a certificate that cannot be trusted: {cause}")
            return untrusted.advising("If your company has its own CA, name its file in SSL_CERT_FILE.")
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            down = Fault("temporary", f"cannot be reached at {place}: {cause}")
            return down.advising("Check that the server is running, and that the network is up.")
        if isinstance(error, httpx.TimeoutException):
            mute = Fault("temporary", f"timed out: nothing came for {silence:g} s")
            return mute.advising("Try again later, or raise the parameter 'timeout'.")
        return Fault("temporary", f"broke the connection: {cause}")


def _start_of(chunks: Iterator[bytes]) -> bytes:
    """An error's text. Its status stands even if the text breaks off."""
    import httpx

    body = b""
    with suppress(httpx.RequestError):
        for chunk in chunks:
            body += chunk
            if len(body) > _MAX_ERROR_BYTES:
                break
    return body


def _drain(response: "httpx.Response", chunks: Iterator[bytes]) -> None:
    """Read the end of the body, so that the connection can be used again, but do not wait for a server that lingers."""
    import httpx

    # httpcore settles the time-out when the body starts, so it can only be shortened at the socket.
    stream = response.extensions["network_stream"]
    read = stream.read
    stream.read = lambda size, timeout: read(size, _DRAIN_SECONDS)
    try:
        with suppress(httpx.RequestError):
            for _ in range(4):
                next(chunks, None)
    finally:
        del stream.read
