"""Loads httpx, and settles how a server is reached: which proxy, which certificates, and which redirects."""

import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from aitools.config import addresses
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
    if addresses.is_loopback(url):
        return None
    from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

    parts, proxies = addresses.split(url), getproxies_environment()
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
