"""Servers are reached through httpx, with the user's proxies and certificates, and their responses are parsed here.

A response may be server-sent events, JSON Lines, or one whole document. Its first line decides which, because servers
mislabel their streams and some ignore `stream`.
"""

import os
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from aitools.config import presets
from aitools.core import codec
from aitools.core.errors import UsageError

if TYPE_CHECKING:
    import ssl

    import httpx

_COMMAND_MODULE = "aitools.commands.boundary"  # Every command has imported this, and the library has not.
_UNUSED_MODULES = ("httpx._main", "anyio", "trio")
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_KEEP_ALIVE_SECONDS = 60
_MAX_REDIRECTS = 4
_connecting = threading.Lock()

DONE = {"type": "[DONE]"}
"""DONE stands for the line with which some servers close a stream of events."""

_CHUNK_BYTES = 65536
_MAX_ENCODINGS = 4  # Each layer of compression takes memory, and a server could name thousands.


class Redirected(Exception):
    """A redirect was not followed. The message completes a sentence that starts with the server's name."""


def connect(url: str, socket: str | None = None) -> "httpx.HTTPTransport":
    """Return a transport for one request at a time. It connects on first use, to the Unix `socket` if one is given."""
    with _connecting:
        _import_httpx()
        return _transport(url, socket)


def follow(url: "httpx.URL", send: "Callable[[httpx.URL], httpx.Response]") -> "httpx.Response":
    """Send, and follow redirects on the same host and port. Another host gets neither the key nor the data."""
    for _ in range(_MAX_REDIRECTS):
        response = send(url)
        if not response.has_redirect_location:
            return response
        response.close()
        target = url.join(response.headers["location"])
        if (target.scheme, target.netloc) != (url.scheme, url.netloc):
            raise Redirected(
                f"redirects to {target.scheme}://{target.netloc.decode()}{target.path}; nothing was sent there"
            )
        url = target
    raise Redirected("redirects without end")


@cache
def _import_httpx() -> None:
    """Import httpx without its command line and its async support, which would double the time.

    httpcore cannot add those later. So where aitools is a library in someone else's program, everything is imported.
    """
    is_ours = os.path.basename(sys.argv[0] if sys.argv else "").startswith("ai-") and _COMMAND_MODULE in sys.modules
    hidden = [name for name in _UNUSED_MODULES if is_ours and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail at once.
    try:
        import httpcore  # noqa: F401
        import httpx  # noqa: F401
    finally:
        for name in hidden:
            del sys.modules[name]


def _transport(url: str, socket: str | None) -> "httpx.HTTPTransport":
    import httpx

    proxy = proxy_for(url)
    bundle = next(filter(None, map(os.environ.get, _BUNDLE_VARIABLES)), None)
    trusted = (bundle, os.environ.get("SSL_CERT_DIR") or None)
    context = _tls(url.startswith("https:"), *trusted)
    try:
        is_secure = bool(proxy and proxy.startswith("https:"))
        via = proxy and httpx.Proxy(proxy, ssl_context=_tls(True, *trusted) if is_secure else None)
        limits = httpx.Limits(keepalive_expiry=_KEEP_ALIVE_SECONDS)
        return httpx.HTTPTransport(context, proxy=via, limits=limits, uds=socket)
    except ImportError:
        raise UsageError("a SOCKS proxy needs the package socksio; install it, or set HTTPS_PROXY instead") from None
    except (ValueError, httpx.InvalidURL):  # Its message may hold the proxy's password.
        raise UsageError("the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY must look like http://HOST:PORT") from None


def proxy_for(url: str) -> str | None:
    """Return the proxy that the environment sets for a URL, or None if it is to be reached directly."""
    if presets.is_loopback(url):
        return None
    from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

    parts, proxies = presets.split_address(url), getproxies_environment()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    exempt = [entry.strip().removeprefix("*.") for entry in proxies.get("no", "").split(",")]
    if not proxy or "*" in exempt or proxy_bypass_environment(parts.netloc, {"no": ",".join(exempt)}):
        return None
    if any(_is_in_network(str(parts.hostname), entry) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_in_network(host: str, network: str) -> bool:
    """Tell whether `host` is an IP address within `network`, such as 10.0.0.0/8."""
    import ipaddress

    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network.strip("[]"), strict=False)
    except ValueError:
        return False


@cache
def _tls(needed: bool, file: str | None, folder: str | None) -> "ssl.SSLContext":
    """Return the TLS context that all connections share. Certificates are slow to load, so plain HTTP loads none."""
    import ssl

    if not needed:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context = ssl.create_default_context(cafile=file, capath=folder)  # With neither, it uses the system's CAs.
    except OSError as error:
        raise UsageError(f"cannot load the certificates in {file}: {error.strerror}; check SSL_CERT_FILE") from None
    if not (file or folder or context.cert_store_stats()["x509_ca"]):
        import certifi  # Some builds of Python, as on macOS, do not find the system's CAs.

        context.load_verify_locations(certifi.where())
    return context


class SizeLimits(NamedTuple):
    """SizeLimits says how much one response may hold once it is decompressed."""

    total: int  # This counts the bytes of the whole response.
    document: int  # This counts the bytes of one document in it.
    items: int  # This counts lines, objects and arrays, each of which costs far more memory than its bytes.


class WholeDocument(dict[str, Any]):
    """A WholeDocument is an object that came as a document of its own, and not as an event."""


class Garbled(Exception):
    """The response is not the JSON that it should be. `page` holds its start if it is no JSON at all."""

    def __init__(self, text: str, page: bytes = b"") -> None:
        super().__init__(text)  # The text completes a sentence that starts with the server's name.
        self.page = page


class Oversize(Garbled):
    """The response exceeded its limits."""


def decompressed(chunks: Iterable[bytes], content_encoding: str) -> Iterator[bytes]:
    """Return the body in chunks of bounded size. httpx expands each chunk whole, and a small one can hold gigabytes."""
    layers = [name for name in content_encoding.lower().split(",") if name.strip() in ("gzip", "x-gzip", "deflate")]
    for _ in layers[:_MAX_ENCODINGS]:
        chunks = _inflated(chunks)
    return iter(chunks)


def _inflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # This accepts the header of gzip or of zlib.
    try:
        for chunk in chunks:
            while not inflater.eof and (block := inflater.decompress(chunk, _CHUNK_BYTES)):
                chunk = inflater.unconsumed_tail
                yield block
    except zlib.error:
        raise Garbled("sent an answer that cannot be decompressed") from None


def documents_within(chunks: Iterable[bytes], limits: SizeLimits) -> Iterator[Any]:
    """Yield the documents of a response, and raise Oversize as soon as it exceeds the limits."""
    pending = 0

    def counted() -> Iterator[bytes]:
        nonlocal pending
        total = items = 0
        for chunk in chunks:
            total, pending = total + len(chunk), pending + len(chunk)
            items += chunk.count(b"\n") + chunk.count(b"{") + chunk.count(b"[")
            if total > limits.total or pending > limits.document or items > limits.items:
                raise Oversize(f"sent too much in one answer ({total >> 20} MiB, and still going)")
            yield chunk

    for document in documents(counted()):
        pending = 0
        yield document


def documents(chunks: Iterable[bytes]) -> Iterator[Any]:
    """Return the JSON documents of a response as they arrive. The first line is read at once, to tell the format."""
    lines = _lines(chunks)
    first = next((line for line in lines if line.strip()), b"").removeprefix(b"\xef\xbb\xbf").lstrip()
    lines = chain([first], lines)
    if first.startswith((b"{", b"[")):
        return _json_lines(lines)
    if not first or first.startswith((b"data:", b"event:", b"id:", b"retry:", b"error:", b":")):
        return _events(lines)
    raise Garbled("sent something that is not JSON", _join_lines(lines)[:_CHUNK_BYTES])


def _join_lines(lines: Iterable[bytes]) -> bytes:
    """Join lines without first holding each as an object of its own, as `bytes.join` would."""
    text = bytearray()
    for line in lines:
        text += line + b"\n"
    return bytes(text)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Split chunks into lines as bytes. Splitting text would also cut at U+2028, which JSON allows in a string."""
    pending = bytearray()
    for chunk in chunks:
        *whole, rest = chunk.split(b"\n")
        if whole:
            whole[0] = bytes(pending + whole[0])
            pending.clear()
            yield from whole
        pending += rest
    yield bytes(pending)


def _events(lines: Iterable[bytes]) -> Iterator[Any]:
    """Yield the data of each server-sent event, parsed as JSON."""
    data = bytearray()
    for line in chain(lines, [b""]):
        field, _, value = line.strip().partition(b":")
        if field == b"data":
            if value.strip() == b"[DONE]":
                yield from [*_parse_event(data), DONE]
                return
            data += value + b"\n"
        elif field == b"error":  # Older versions of llama.cpp send this.
            yield {"error": _parse(value)}
        elif not line.strip():
            yield from _parse_event(data)
            data.clear()


def _json_lines(lines: Iterator[bytes]) -> Iterator[Any]:
    """Yield the document on each line, or the one document that all the lines make up."""
    for line in lines:
        if line.strip():
            try:
                document = codec.loads(line)
            except ValueError:  # One document covers many lines.
                document = _parse(_join_lines(chain([line], lines)))
            yield WholeDocument(document) if isinstance(document, dict) else document


def _parse_event(data: bytearray) -> list[Any]:
    """Return a list of the event's one document, or an empty list if the event had no data."""
    return [_parse(bytes(data))] if data.strip() else []


def _parse(text: bytes) -> Any:
    try:
        return codec.loads(text)
    except ValueError:
        raise Garbled("sent an answer that is cut short or is not JSON") from None
