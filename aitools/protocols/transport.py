"""The transport is the one way to a provider, with its keys, connections, redirects and time-outs.

Whatever goes wrong is a `Fault`.
"""

import errno
import posixpath
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from aitools import __version__, net
from aitools.config import providers
from aitools.config.presets import Provider
from aitools.config.providers import Key
from aitools.core import codec
from aitools.core.errors import AitoolsError, UsageError
from aitools.protocols import faults
from aitools.protocols.adapter import Adapter, Json
from aitools.protocols.faults import Fault

if TYPE_CHECKING:
    import httpx


_CONNECT_SECONDS = 10
_DRAIN_SECONDS = 0.25
_DRAIN_CHUNKS = 4  # After its last event, a body holds little more than its end mark.
_LONGEST_PLAIN_HEADER = 12  # A longer value of one of the user's headers may be a secret.
_BLOCK = 65536
# A stream spends some 300 bytes and 6 items on each token, and no model writes over 400,000 tokens.
_LIMITS = net.SizeLimits(total=128 * 1024**2, document=16 * 1024**2, items=3_000_000)
_NEW_STREAM = ("connect_tcp.complete", "connect_unix_socket.complete", "start_tls.complete")
_HEADERS = {"user-agent": f"aitools/{__version__}", "content-type": "application/json", "accept": "*/*"}


class Timeouts(NamedTuple):
    """These are the seconds that a server may be silent, and that the whole exchange may take."""

    silence: float
    total: float


class HttpResponse(NamedTuple):
    headers: Mapping[str, str]
    documents: Iterator[Any]


class Session:
    """A Session sends requests to one provider, with its key and headers."""

    def __init__(self, provider: Provider, transport: "Transport", key: Key | None) -> None:
        self.key = key
        self._provider = provider
        self._transport = transport
        self._lock = threading.Lock()
        self._secrets = [key.value] if key else []
        self._from_variables = providers.account_headers(provider)

    def open(
        self, adapter: Adapter, path: str, body: Json | None, timeouts: Timeouts
    ) -> AbstractContextManager[HttpResponse]:
        return self._transport.open(_below(self._transport.url, path), self._headers(adapter), body, timeouts)

    def fetch(self, adapter: Adapter, path: str, body: Json | None, timeouts: Timeouts) -> Any:
        with self.open(adapter, path, body, timeouts) as response:
            return next(response.documents, None)

    def renew(self, refused: Key | None) -> bool:
        """Run the key command again, since tokens expire in a long job. Tell whether the key has changed."""
        with self._lock:
            if refused is self.key and self._provider.key_command and (key := providers.fetch_key(self._provider)):
                self._secrets.append(key.value)
                self.key = key
            return self.key != refused

    def error(self, fault: Fault) -> AitoolsError:
        """Return the error that the user sees for a fault, with no secret in it."""
        if fault.category == "key" and self.key:
            name = self._provider.name
            fault.advising(
                f"The key came from {self.key.source}; change it there, then try 'ai-provider check {name}'."
            )
        elif fault.is_unreachable and self._provider.down_advice:
            fault.advising(self._provider.down_advice)
        headers = [value for value in self._provider.headers.values() if len(value) > _LONGEST_PLAIN_HEADER]
        return fault.error(self._provider.name, self._secrets + headers)

    def _headers(self, adapter: Adapter) -> Mapping[str, str]:
        headers, key = adapter.headers() | adapter.tier_headers(), self.key
        if key:
            name = adapter.key_header or self._provider.key_header
            if name and not (key.is_token or self._provider.takes_tokens):
                headers[name] = key.value
            else:
                headers["authorization"] = f"Bearer {key.value}"
        return headers | self._from_variables | {name.lower(): value for name, value in self._provider.headers.items()}


class Transport:
    """A Transport sends HTTP requests to one server. Many threads may share it.

    Each request has a connection to itself, since httpx's own pool gets slower as it grows.
    """

    def __init__(self, url: str, socket: str | None = None) -> None:
        self.url = url
        self._socket = socket
        self._idle: list[_Connection] = []

    def warm(self) -> None:
        self._idle.append(self._take())

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    @contextmanager
    def open(self, url: str, headers: Mapping[str, str], body: object, timeouts: Timeouts) -> Iterator[HttpResponse]:
        """POST `body`, or GET if it is None."""
        connection = self._take()
        connection.until = time.monotonic() + timeouts.total
        import httpx

        try:
            with closing(self._send(connection, url, headers, body, timeouts)) as response:
                chunks = net.decompressed(response.iter_raw(), response.headers.get("content-encoding", ""))
                if not response.is_success:
                    raise faults.from_response(response.status_code, response.headers, _start_of(chunks))
                yield HttpResponse(response.headers, net.documents_within(chunks, _LIMITS))
                connection.drain(chunks)
        except httpx.RequestError as error:
            connection.close()
            raise self._fault(error, timeouts, connection) from None
        except net.Oversize as error:
            raise Fault("oversize", str(error)) from None
        except net.Garbled as error:
            if not error.page:
                raise Fault("broken", str(error)) from None
            page = Fault("temporary", faults.from_response(200, {}, error.page).text)
            raise page.advising("That is no model's answer; check the URL in 'ai-provider list'.") from None
        finally:
            if connection.is_open:
                self._idle.append(connection)

    def _take(self) -> "_Connection":
        with suppress(IndexError):
            return self._idle.pop()
        return _Connection(net.connect(self.url, self._socket))

    def _send(
        self, connection: "_Connection", url: str, headers: Mapping[str, str], body: object, timeouts: Timeouts
    ) -> "httpx.Response":
        import httpx

        method, content = ("GET", b"") if body is None else ("POST", codec.dumpb(body))
        stream, length = httpx.ByteStream(content), {"content-length": str(len(content))} if content else {}
        connect = max(min(*timeouts, _CONNECT_SECONDS), 0.001)
        timeout = {"connect": connect, "read": timeouts.silence, "write": timeouts.silence}

        def send(target: httpx.URL) -> httpx.Response:
            # Given a stream, httpx adds no header, which spares it building them all three times.
            fields = {"host": target.netloc.decode(), **_HEADERS, **length, **headers}
            return connection.send(
                httpx.Request(method, target, headers=fields, stream=stream, extensions={"timeout": timeout})
            )

        try:
            return net.follow(_parsed(url), send)
        except (httpx.InvalidURL, UnicodeError):
            raise UsageError(f"{self.url} or its redirect is not a valid URL; see 'ai-provider list'") from None
        except net.Redirected as moved:
            raise Fault("refused", str(moved)).advising(
                "If you trust it, give it to 'ai-provider add --url'."
            ) from None

    def _fault(self, error: "httpx.RequestError", timeouts: Timeouts, connection: "_Connection") -> Fault:
        import httpx

        location = self.url + (" through the proxy" if net.proxy_for(self.url) else "")
        cause = str(error) or type(error).__name__
        if _lacks_files(error):
            return Fault("files", "was not asked, since this process has run out of file descriptors")
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            fault = Fault("usage", f"at {location} has a certificate that cannot be trusted: {cause}")
            fault.advising("If your company has its own CA, name its file in SSL_CERT_FILE.")
        elif isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            fault = Fault("temporary", f"cannot be reached at {location}: {cause}")
            fault.advising("Check that the server is running, and that the network is up.")
        elif isinstance(error, httpx.TimeoutException) and time.monotonic() >= connection.until:
            fault = Fault("deadline", "had not finished its answer by the deadline")
        elif isinstance(error, httpx.TimeoutException):
            fault = Fault("temporary", f"timed out: nothing came for {timeouts.silence:g} s")
            fault.advising("Try again later, or raise the parameter 'timeout'.")
        else:
            fault = Fault("temporary", f"broke the connection: {cause}")
        fault.is_free = fault.is_unreachable = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
        return fault


class _Connection:
    """This is one connection, on which no read or write lasts beyond `until`.

    httpx limits only silence, which a server can break for ever with comments, or with one byte of a header at a time.
    """

    def __init__(self, transport: "httpx.HTTPTransport") -> None:
        self.until = 0.0
        self.is_open = True
        self._transport = transport
        self._is_kept = False  # It is probably still connected.

    def send(self, request: "httpx.Request") -> "httpx.Response":
        import httpx

        request.extensions["trace"] = self._trace
        if self._is_kept:
            self._is_kept = False
            # A server may close a kept connection just as it is used again. That is no failure, and costs no retry.
            with suppress(httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
                return self._transport.handle_request(request)
        return self._transport.handle_request(request)

    def drain(self, chunks: Iterator[bytes]) -> None:
        """Read the end of the body, so that the connection can be used again, but do not wait for it long."""
        import httpx

        self.until = time.monotonic() + _DRAIN_SECONDS
        with suppress(httpx.RequestError, net.Garbled):
            for _ in range(_DRAIN_CHUNKS):
                next(chunks, None)
        self._is_kept = True

    def close(self) -> None:
        self.is_open = False
        self._transport.close()

    def _trace(self, event: str, details: Mapping[str, Any]) -> None:
        """Make each new stream keep to `until`. httpcore shows it here, and would read its time-outs only once."""
        if not event.endswith(_NEW_STREAM):
            return
        import httpcore

        stream = details["return_value"]
        read, write = stream.read, stream.write

        def left(timeout: float) -> float:
            if (seconds := self.until - time.monotonic()) <= 0:
                raise httpcore.ReadTimeout
            return min(timeout, seconds + 0.001)

        def write_blocks(buffer: bytes, timeout: float) -> None:
            for start in range(0, len(buffer), _BLOCK):
                write(buffer[start : start + _BLOCK], left(timeout))

        stream.read = lambda max_bytes, timeout: read(max_bytes, left(timeout))
        stream.write = write_blocks


@lru_cache
def _below(root: str, path: str) -> str:
    """Return the URL of a path below `root`, with the queries of both."""
    base, (path, _, query) = urlsplit(root), path.partition("?")
    path = posixpath.normpath(posixpath.join(base.path or "/", path))
    return base._replace(path=path, query="&".join(filter(None, [base.query, query]))).geturl()


@lru_cache
def _parsed(url: str) -> "httpx.URL":
    import httpx

    return httpx.URL(url)


def _lacks_files(error: BaseException | None) -> bool:
    """Tell whether an error, or any of its causes, is that no more files can be opened."""
    while error and getattr(error, "errno", None) not in (errno.EMFILE, errno.ENFILE):
        error = error.__cause__ or error.__context__
    return error is not None


def _start_of(chunks: Iterator[bytes]) -> bytes:
    """Return the start of an error's body. Its status stands even if the body breaks off, but not if it is huge."""
    import httpx

    body, size = b"", 0
    with suppress(httpx.RequestError):
        for chunk in chunks:
            body, size = body + chunk[: _BLOCK - len(body)], size + len(chunk)
            if size > _LIMITS.document:
                raise net.Oversize(f"sent an error of over {_LIMITS.document >> 20} MiB")
    return body
