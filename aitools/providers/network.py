"""Loads httpx, and settles how a server is reached: which proxy, and which certificates."""

import os
import sys
from functools import cache
from typing import TYPE_CHECKING

from aitools.config import addresses
from aitools.core.errors import UsageError

if TYPE_CHECKING:
    import ssl

    import httpx

_UNUSED = ("httpx._main", "anyio", "trio")
_KEEP_ALIVE_SECONDS = 60


@cache
def load(*, lean: bool) -> None:
    """Import httpx. `lean` leaves out its command line and its async support, which would double the time.

    httpcore cannot take them up later, so that is only for a process that is ours alone.
    """
    hidden = [name for name in _UNUSED if lean and name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]  # None makes an import fail at once
    try:
        import httpcore  # noqa: F401
        import httpx  # noqa: F401
    finally:
        for name in hidden:
            del sys.modules[name]


def is_our_process() -> bool:
    """False when aitools is a library in someone else's program."""
    return "aitools.commands.boundary" in sys.modules and "pytest" not in sys.modules


def connect(url: str) -> "httpx.HTTPTransport":
    """A transport for one request at a time. It connects on first use."""
    import httpx

    proxy = proxy_for(url)
    context = _tls(url.startswith("https:"), os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    try:
        return httpx.HTTPTransport(context, proxy=proxy, limits=httpx.Limits(keepalive_expiry=_KEEP_ALIVE_SECONDS))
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
    if file or folder:
        try:
            return ssl.create_default_context(cafile=file or None, capath=folder or None)
        except OSError as error:
            raise UsageError(f"cannot load the certificates in SSL_CERT_FILE ({file}): {error.strerror}") from None
    import truststore  # the system's own store, which is where a company puts its CA

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
