"""This module reaches a server through httpx, and cuts its response into JSON documents."""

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

_BOUNDARY = "aitools.commands.boundary"
_UNUSED = ("httpx._main", "anyio", "trio")
_BUNDLE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_KEEP_ALIVE_SECONDS = 60
_MOST_REDIRECTS = 4
_connecting = threading.Lock()

DONE = {"type": "[DONE]"}
"""Stands for the line with which some servers close a stream of events."""

_BLOCK = 65536
_MAX_ENCODINGS = 4


class Redirected(Exception):
    """A redirect that was not followed. The message completes a sentence that starts with the server's name."""


def connect(url: str, socket: str | None = None) -> "httpx.HTTPTransport":
    """A transport for one request at a time. It connects on first use, to the Unix `socket` if one is given."""
    with _connecting:
        _load()
        return _transport(url, socket)


def follow(place: "httpx.URL", send: "Callable[[httpx.URL], httpx.Response]") -> "httpx.Response":
    """Send, and follow redirects on the same host and port. Another host gets neither the key nor the data."""
    for _ in range(_MOST_REDIRECTS):
        response = send(place)
        if not response.has_redirect_location:
            return response
        response.close()
        target = place.join(response.headers["location"])
        if (target.scheme, target.netloc) != (place.scheme, place.netloc):
            raise Redirected(
                f"redirects to {target.scheme}://{target.netloc.decode()}{target.path}; nothing was sent there"
            )
        place = target
    raise Redirected("redirects without end")


@cache
def _load() -> None:
    """Import httpx without its command line and its async support, which would double the time.

    httpcore cannot take those up later, so in someone else's program, where aitools is a library, all is loaded.
    """
    is_ours = os.path.basename(sys.argv[0] if sys.argv else "").startswith("ai-") and _BOUNDARY in sys.modules
    hidden = [name for name in _UNUSED if is_ours and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail at once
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
    except (ValueError, httpx.InvalidURL):  # its text may hold the proxy's password
        raise UsageError("the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY must look like http://HOST:PORT") from None


def proxy_for(url: str) -> str | None:
    if presets.is_loopback(url):
        return None
    from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

    parts, proxies = presets.split_address(url), getproxies_environment()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    exempt = [entry.strip().removeprefix("*.") for entry in proxies.get("no", "").split(",")]
    if not proxy or "*" in exempt or proxy_bypass_environment(parts.netloc, {"no": ",".join(exempt)}):
        return None
    if any(_within(str(parts.hostname), entry) for entry in exempt):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _within(host: str, network: str) -> bool:
    import ipaddress

    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(network.strip("[]"), strict=False)
    except ValueError:
        return False


@cache
def _tls(needed: bool, file: str | None, folder: str | None) -> "ssl.SSLContext":
    """One context for all connections. Loading certificates is slow, so plain HTTP gets an empty one."""
    import ssl

    if not needed:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context = ssl.create_default_context(cafile=file, capath=folder)  # with neither, the system's own CAs
    except OSError as error:
        raise UsageError(f"cannot load the certificates in {file}: {error.strerror}; check SSL_CERT_FILE") from None
    if not (file or folder or context.cert_store_stats()["x509_ca"]):
        import certifi  # some builds of Python, as on macOS, do not find the system's

        context.load_verify_locations(certifi.where())
    return context


# Cuts a response's bytes into JSON documents: server-sent events, JSON Lines, or one whole document.
#
# The first line decides which, because servers mislabel their streams and some ignore `stream`. Lines are split as
# bytes: a text splitter would also cut at U+2028, which JSON allows inside a string.


class SizeLimits(NamedTuple):
    """The most that one response may hold, once it is decompressed."""

    total: int  # bytes
    document: int
    items: int  # lines, objects and arrays, each of which costs far more memory than its bytes


class WholeDocument(dict[str, Any]):
    """An object that came as a document of its own, and not as an event."""


class Garbled(Exception):
    """The response is not the JSON that it should be. `page` holds its start if it is no JSON at all."""

    def __init__(self, text: str, page: bytes = b"") -> None:
        super().__init__(text)  # completes a sentence that starts with the server's name
        self.page = page


class Oversize(Garbled):
    """The response passed its limits."""


def decompressed(chunks: Iterable[bytes], content_encoding: str) -> Iterator[bytes]:
    """The body in blocks of bounded size. httpx would expand each chunk whole, and a small one can hold gigabytes."""
    layers = [name for name in content_encoding.lower().split(",") if name.strip() in ("gzip", "x-gzip", "deflate")]
    for _ in layers[:_MAX_ENCODINGS]:
        chunks = _inflated(chunks)
    return iter(chunks)


def _inflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with a header of gzip or of zlib
    try:
        for chunk in chunks:
            while not inflater.eof and (block := inflater.decompress(chunk, _BLOCK)):
                chunk = inflater.unconsumed_tail
                yield block
    except zlib.error:
        raise Garbled("sent an answer that cannot be decompressed") from None


def documents_within(chunks: Iterable[bytes], most: SizeLimits) -> Iterator[Any]:
    pending = 0

    def counted() -> Iterator[bytes]:
        nonlocal pending
        total = items = 0
        for chunk in chunks:
            total, pending = total + len(chunk), pending + len(chunk)
            items += chunk.count(b"\n") + chunk.count(b"{") + chunk.count(b"[")
            if total > most.total or pending > most.document or items > most.items:
                raise Oversize(f"sent too much in one answer ({total >> 20} MiB, and still going)")
            yield chunk

    for document in documents(counted()):
        pending = 0
        yield document


def documents(chunks: Iterable[bytes]) -> Iterator[Any]:
    """The first line is read at once."""
    lines = _lines(chunks)
    first = next((line for line in lines if line.strip()), b"").removeprefix(b"\xef\xbb\xbf").lstrip()
    lines = chain([first], lines)
    if first.startswith((b"{", b"[")):
        return _json(lines)
    if not first or first.startswith((b"data:", b"event:", b"id:", b"retry:", b"error:", b":")):
        return _events(lines)
    raise Garbled("sent something that is not JSON", _joined(lines)[:_BLOCK])


def _joined(lines: Iterable[bytes]) -> bytes:
    """As `join`, which would first hold every line as an object of its own."""
    text = bytearray()
    for line in lines:
        text += line + b"\n"
    return bytes(text)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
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
    data = bytearray()
    for line in chain(lines, [b""]):
        field, _, value = line.strip().partition(b":")
        if field == b"data":
            if value.strip() == b"[DONE]":
                yield from [*_whole(data), DONE]
                return
            data += value + b"\n"
        elif field == b"error":  # older llama.cpp
            yield {"error": _parse(value)}
        elif not line.strip():
            yield from _whole(data)
            data.clear()


def _json(lines: Iterator[bytes]) -> Iterator[Any]:
    for line in lines:
        if line.strip():
            try:
                document = codec.loads(line)
            except ValueError:  # one document over many lines
                document = _parse(_joined(chain([line], lines)))
            yield WholeDocument(document) if isinstance(document, dict) else document


def _whole(data: bytearray) -> list[Any]:
    return [_parse(bytes(data))] if data.strip() else []


def _parse(text: bytes) -> Any:
    try:
        return codec.loads(text)
    except ValueError:
        raise Garbled("sent an answer that is cut short or is not JSON") from None
