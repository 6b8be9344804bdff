"""Turns an address as people paste it into a provider's base URL."""

import os
import re
from typing import NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from aitools.core.errors import UsageError

AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com", ".openai.azure.us")
OLLAMA_PORT = 11434
DEPLOYMENTS = "/openai/deployments"
_AZURE_VERSION = "api-version=2024-10-21"  # the last stable version of the dated API
_REGION = "[a-z][a-z0-9-]*"
_ENDPOINTS = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "anthropic",
    "/api/chat": "ollama",
}


class Address(NamedTuple):
    url: str
    protocol: str | None = None  # where the address shows it
    model: str | None = None


def split(url: str) -> SplitResult:
    """The parts of a URL that is fit to be stored and shown. The errors do not repeat it, as it may hold a secret."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or " " in url.strip() or not url.strip().isprintable():
        raise UsageError("a provider's URL must look like https://HOST/v1 or http://HOST:PORT/v1")
    if "@" in parts.netloc or any(re.search("key|token|secret", name, re.I) for name, _ in parse_qsl(parts.query)):
        raise UsageError("a provider's URL must hold no password or key; give that to 'ai-provider key NAME'")
    return parts


def is_azure(url: str) -> bool:
    return str(split(url).hostname).endswith(AZURE_HOSTS)


def is_loopback(url: str) -> bool:
    host = str(urlsplit(url).hostname)
    return bool(re.fullmatch(r"(.*\.)?localhost\.?|(::ffff:)?127(\.\d+){3}|0\.0\.0\.0|::1?", host))


def read(pasted: str, protocol: str, *, azure: bool = False) -> Address:
    """The base URL within `pasted`, which may be a bare host or a whole endpoint. `protocol` is the one expected."""
    parts = split(pasted)
    path, query, shown, model = parts.path.rstrip("/"), parts.query, None, None
    for endpoint, name in _ENDPOINTS.items():
        if path.endswith(endpoint):
            path, shown = path.removesuffix(endpoint), name
            break
    protocol = shown or protocol
    if dated := re.fullmatch(f"(.*{DEPLOYMENTS})(?:/([^/]+))?", path):
        path, model, shown, query = dated[1], dated[2] and unquote(dated[2]), "chat", query or _AZURE_VERSION
    elif protocol == "ollama":
        path = path.removesuffix("/v1").removesuffix("/api")
    elif protocol == "gemini":
        path = path or "/v1beta"
    elif protocol == "anthropic":
        path = path.removesuffix("/v1") + "/v1"
    elif azure and not query and not path.endswith("/v1"):
        path = re.sub(r"(/openai|/api/projects/[^/]+)?$", "", path, count=1) + "/openai/v1"
    else:
        path = path or ("/openai" if azure else "/v1")
    return Address(parts._replace(path=path, query=query, fragment="").geturl(), shown, model)


def ollama_host(value: str) -> str:
    """OLLAMA_HOST as a URL, by Ollama's rules: the port is 11434 only when there is no scheme."""
    if not value:
        return ""
    scheme, _, rest = value.strip().strip("\"'").rpartition("://")
    if (scheme, rest) == ("", "ollama.com"):
        scheme = "https"
    place, slash, path = rest.partition("/")
    if place.count(":") > 1 and not place.startswith("[") and "@" not in place:
        place = f"[{place}]"
    if not scheme and not re.search(r":\d+$", place):
        place += f":{OLLAMA_PORT}"
    place = re.sub(r"^(0\.0\.0\.0|\[::\]|)(?=:\d+$|$)", "127.0.0.1", place, count=1)
    return f"{scheme or 'http'}://{place}{slash}{path}"


def bedrock_url(region: str) -> str:
    """From AWS_REGION. Other programs use it too, so a value that is no region only leaves Bedrock without a URL."""
    region = region or os.environ.get("AWS_DEFAULT_REGION", "")
    return f"https://bedrock-mantle.{region}.api.aws" if re.fullmatch(_REGION, region) else ""


def vertex_url(project: str) -> str:
    """From GOOGLE_CLOUD_PROJECT and GOOGLE_CLOUD_LOCATION. The latter decides where data goes, so it has no default."""
    location = os.environ.get("GOOGLE_CLOUD_LOCATION", "")
    if not (re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:-]*", project) and re.fullmatch(_REGION, location)):
        return ""
    hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    host = hosts.get(location, f"{location}-aiplatform")
    return f"https://{host}.googleapis.com/v1/projects/{project}/locations/{location}"


def is_cloud_root(url: str) -> bool:
    """Whether it stops short of the path at which a cloud serves one family of models."""
    return bool(re.fullmatch(r"(.*/locations/[^/]+)?/?", split(url).path))
