"""This is what is known in advance of vendors, their addresses and the quirks of their models."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from aitools.core.errors import UsageError

AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com", ".openai.azure.us")
OLLAMA_PORT = 11434
DEPLOYMENTS = "/openai/deployments"
_AZURE_VERSION = "api-version=2024-10-21"  # This is the last stable version of the dated API.
_REGION = "[a-z][a-z0-9-]*"
_ENDPOINTS = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "anthropic",
    "/api/chat": "ollama",
}

CAPABILITIES = ("chat", "tools", "schema", "images", "pdf")
LOCAL = "local"


class Address(NamedTuple):
    """An Address is the base URL in what a user pasted, with whatever else that showed."""

    url: str
    protocol: str | None = None  # It is None unless the address shows it.
    model: str | None = None


def split_address(url: str) -> SplitResult:
    """Split a URL that is fit to be stored and shown. The errors do not repeat it, as it may hold a secret."""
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
    return str(split_address(url).hostname).endswith(AZURE_HOSTS)


def is_loopback(url: str) -> bool:
    host = str(urlsplit(url).hostname)
    return bool(re.fullmatch(r"(.*\.)?localhost\.?|(::ffff:)?127(\.\d+){3}|0\.0\.0\.0|::1?", host))


def read_address(pasted: str, protocol: str, *, azure: bool = False) -> Address:
    """Find the base URL in `pasted`, which may be a bare host or a whole endpoint. `protocol` is the one expected."""
    parts = split_address(pasted)
    path, query, shown, model = parts.path.rstrip("/"), parts.query, None, None
    for endpoint, name in _ENDPOINTS.items():
        if path.endswith(endpoint):
            path, shown = path.removesuffix(endpoint), name
            break
    if dated := re.fullmatch(f"(.*{DEPLOYMENTS})(?:/([^/]+))?", path):
        path, model, shown, query = dated[1], dated[2] and unquote(dated[2]), "chat", query or _AZURE_VERSION
    else:
        path = _base_path(path, shown or protocol, azure=azure, has_query=bool(query))
    return Address(parts._replace(path=path, query=query, fragment="").geturl(), shown, model)


def _base_path(path: str, protocol: str, *, azure: bool, has_query: bool) -> str:
    """Return the path below which a protocol's endpoints lie, from one that may lack its version or be empty."""
    if protocol == "ollama":
        return path.removesuffix("/v1").removesuffix("/api")
    if protocol == "gemini":
        return path or "/v1beta"
    if protocol == "anthropic":
        return path.removesuffix("/v1") + "/v1"
    if azure and not has_query and not path.endswith("/v1"):
        return re.sub(r"(/openai|/api/projects/[^/]+)?$", "", path, count=1) + "/openai/v1"
    return path or ("/openai" if azure else "/v1")


def ollama_host(value: str) -> str:
    """Read OLLAMA_HOST as a URL, by Ollama's rules. The port is 11434 only when there is no scheme."""
    if not value:
        return ""
    scheme, _, rest = value.strip().strip("\"'").rpartition("://")
    if (scheme, rest) == ("", "ollama.com"):
        scheme = "https"
    host, slash, path = rest.partition("/")
    if host.count(":") > 1 and not host.startswith("[") and "@" not in host:
        host = f"[{host}]"
    if not scheme and not re.search(r":\d+$", host):
        host += f":{OLLAMA_PORT}"
    host = re.sub(r"^(0\.0\.0\.0|\[::\]|)(?=:\d+$|$)", "127.0.0.1", host, count=1)
    return f"{scheme or 'http'}://{host}{slash}{path}"


def _bedrock_url(region: str) -> str:
    """Make Bedrock's URL from AWS_REGION. Other programs use that too, so a strange value is no error."""
    region = region or os.environ.get("AWS_DEFAULT_REGION", "")
    return f"https://bedrock-mantle.{region}.api.aws" if re.fullmatch(_REGION, region) else ""


def _vertex_url(project: str) -> str:
    """Make Vertex's URL from a project and GOOGLE_CLOUD_LOCATION, which decides where data goes and has no default."""
    location = os.environ.get("GOOGLE_CLOUD_LOCATION", "")
    if not (re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.:-]*", project) and re.fullmatch(_REGION, location)):
        return ""
    hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    host = hosts.get(location, f"{location}-aiplatform")
    return f"https://{host}.googleapis.com/v1/projects/{project}/locations/{location}"


def is_cloud_root(url: str) -> bool:
    """Tell whether a URL stops short of the path at which a cloud serves one family of models."""
    return bool(re.fullmatch(r"(.*/locations/[^/]+)?/?", split_address(url).path))


class Route(NamedTuple):
    """A Route says where a cloud serves one family of models."""

    models: str  # This regular expression is searched for in the model's name.
    protocol: str
    path: str  # It lies below the cloud's URL.


class Provider(NamedTuple):
    """A Provider says where a vendor or server is, how to speak to it, and how it differs from the others."""

    name: str
    url: str | None
    key_variables: tuple[str, ...] = ()  # The first that is set wins.
    model: str | None = None  # It is used when only the provider is named.
    protocol: str = "chat"
    lacks: tuple[str, ...] = ()  # No model there can do these. An unknown model is assumed capable.
    needs_key: bool = True
    url_variable: str | None = None
    key_command: str | None = None
    key_header: str | None = None  # The key goes in this header, unless the protocol has one of its own.
    headers: Mapping[str, str] = {}
    schemas: Literal["any", "objects", "none"] = "objects"  # It enforces these, and others go in words.
    has_grammars: bool = False  # It enforces a schema unseen by the model, so its size costs no tokens.
    renames: Mapping[str, str | None] = {}  # It renames these fields of Chat Completions, or refuses them.
    call_ids: str = "[A-Za-z0-9_-]{1,40}"  # It accepts these ids for tool calls.
    max_jobs: int | None = None  # No more requests are worth sending at once.
    url_from: Callable[[str], str] = str  # It makes the URL from `url_variable`, which may be empty.
    routes: tuple[Route, ...] = ()  # The first that matches wins.
    takes_tokens: bool = False  # Any key goes in `Authorization`, whatever the protocol.
    header_variables: Mapping[str, str] = {}
    older_protocol: str | None = None  # It is tried if a server at another URL lacks the usual one.
    pdf_part: Literal["file", "document_url"] | None = "file"  # Over Chat Completions, a PDF goes as this.
    cache_breakpoints: bool = False  # It can be told where to write to its cache.
    tier_header: str | None = None  # The service tier goes in this header, and not in the body.
    lists_windows: bool = True  # Its list of models states their windows.
    url_advice: str | None = None  # The user is told this when it has no URL.
    down_advice: str | None = None  # The user is told this when it cannot be reached.
    defaults: Mapping[str, Any] = {}  # These parameters have another default here.
    max_part_tokens: int | None = None  # No part of a --split is larger, whatever the window.
    is_free: bool = False
    # These name classes, as MODULE:CLASS, that take the place of the protocol's adapter and of HTTP to `url`.
    adapter: str | None = None
    transport: str | None = None  # It is made from the model's name, the parameters and a `Notify`.
    model_suffix: str | None = None  # A model may be the path of a file with this suffix.

    @property
    def runs_here(self) -> bool:
        """Tell whether its transport runs the model on this machine, so that it has no URL and no key."""
        return self.transport is not None

    @property
    def queues_requests(self) -> bool:
        """Tell whether the server, unless it is set up otherwise, answers one request while the others wait."""
        return self.protocol == "ollama"

    def is_free_for(self, model: str) -> bool:
        """Tell whether this model is known to cost nothing here. Ollama charges only for those in its cloud."""
        if self.protocol == "ollama":
            return not is_in_cloud(model) and urlsplit(self.url or "").hostname != "ollama.com"
        return self.is_free

    @property
    def supports(self) -> list[str]:
        """Return those of `CAPABILITIES` that the provider has."""
        no_pdf = self.protocol == "ollama" or (self.protocol == "chat" and not self.pdf_part)
        lacks = (*self.lacks, "pdf") if no_pdf else self.lacks
        return [capability for capability in CAPABILITIES if capability not in lacks]


def own_server(name: str, url: str | None) -> Provider:
    """Describe a server that the user runs, or one of which nothing is known."""
    return Provider(name, url, needs_key=False, schemas="any")


_NO_PDF = ("pdf",)
_NEW_LIMIT_NAME = {"max_tokens": "max_completion_tokens"}

# A vendor with a known protocol is one more row. The first pick tries the keys in this order.
PRESETS = {
    provider.name: provider
    for provider in (
        Provider(
            "openai",
            "https://api.openai.com/v1",
            ("OPENAI_API_KEY",),
            "gpt-6-luna",
            "responses",
            url_variable="OPENAI_BASE_URL",
            header_variables={"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"},
            older_protocol="chat",
            cache_breakpoints=True,
            lists_windows=False,
            renames=_NEW_LIMIT_NAME,
        ),
        Provider(
            "anthropic",
            "https://api.anthropic.com/v1",
            ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_API_KEY"),
            "claude-haiku-5-5",
            "anthropic",
            url_variable="ANTHROPIC_BASE_URL",
        ),
        Provider(
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta",
            ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
            "gemini-flash-lite-latest",
            "gemini",
            url_variable="GOOGLE_GEMINI_BASE_URL",
            schemas="any",
        ),
        Provider(
            "azure",
            None,
            ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"),
            protocol="responses",
            url_variable="AZURE_OPENAI_ENDPOINT",
            key_header="api-key",
            renames=_NEW_LIMIT_NAME,
            pdf_part=None,
            cache_breakpoints=True,
        ),
        Provider(
            "bedrock",
            None,
            ("AWS_BEARER_TOKEN_BEDROCK",),
            url_variable="AWS_REGION",
            url_from=_bedrock_url,
            url_advice="set AWS_REGION, or run 'ai-provider add bedrock --url URL'",
            takes_tokens=True,
            cache_breakpoints=True,
            routes=(
                Route(r"anthropic\.|claude", "anthropic", "/anthropic"),
                Route(r"openai\.(?!gpt-oss)", "responses", "/openai/v1"),
                Route("", "chat", "/v1"),
            ),
        ),
        Provider(
            "vertex",
            None,
            ("GOOGLE_OAUTH_ACCESS_TOKEN",),
            url_variable="GOOGLE_CLOUD_PROJECT",
            url_from=_vertex_url,
            url_advice="set GOOGLE_CLOUD_PROJECT and GOOGLE_CLOUD_LOCATION, or run 'ai-provider add vertex --url URL'",
            takes_tokens=True,
            tier_header="x-vertex-ai-llm-shared-request-type",
            routes=(
                Route("^claude", "anthropic-vertex", "/publishers/anthropic"),
                Route("^gemini", "gemini", "/publishers/google"),
                Route("^gpt-(?!oss)", "responses", "/publishers/openai/v1"),
                Route("", "chat", "/endpoints/openapi"),
            ),
        ),
        Provider("groq", "https://api.groq.com/openai/v1", ("GROQ_API_KEY",), "openai/gpt-oss-20b", lacks=_NO_PDF),
        Provider(
            "mistral",
            "https://api.mistral.ai/v1",
            ("MISTRAL_API_KEY",),
            "mistral-small-latest",
            renames={"seed": "random_seed", "stream_options": None},
            call_ids="[A-Za-z0-9]{9}",
            pdf_part="document_url",
        ),
        Provider(
            "deepseek",
            "https://api.deepseek.com/v1",
            ("DEEPSEEK_API_KEY",),
            "deepseek-flash",
            lacks=_NO_PDF,
            schemas="none",
        ),
        Provider("xai", "https://api.x.ai/v1", ("XAI_API_KEY",), "grok-4.3"),
        Provider(
            "cohere",
            "https://api.cohere.ai/compatibility/v1",
            ("CO_API_KEY", "COHERE_API_KEY"),
            "command-r7b-12-2024",
            lacks=_NO_PDF,
        ),
        Provider("maritalk", "https://chat.maritaca.ai/api", ("MARITACA_API_KEY", "MARITALK_API_KEY"), "sabia-4"),
        Provider("openrouter", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",)),
        Provider("together", "https://api.together.ai/v1", ("TOGETHER_API_KEY",)),
        Provider("huggingface", "https://router.huggingface.co/v1", ("HF_TOKEN", "HF_API_TOKEN"), lacks=_NO_PDF),
        own_server("ollama", "http://127.0.0.1:11434")._replace(
            protocol="ollama",
            has_grammars=True,
            key_variables=("OLLAMA_API_KEY",),
            url_variable="OLLAMA_HOST",
            url_from=ollama_host,
        ),
        # llama.cpp serves its one model under any name.
        own_server("llama.cpp", "http://127.0.0.1:9931/v1")._replace(
            key_variables=("LLAMA_API_KEY",),
            model="default",
            has_grammars=True,
            lacks=_NO_PDF,
            down_advice="Is it running? Older builds use port 8080: 'ai-provider add llama.cpp --url localhost:8080'.",
        ),
        own_server("lmstudio", "http://127.0.0.1:1234/v1")._replace(lacks=_NO_PDF, has_grammars=True),
        own_server("vllm", "http://127.0.0.1:8000/v1")._replace(
            key_variables=("VLLM_API_KEY",), lacks=_NO_PDF, has_grammars=True
        ),
        own_server(LOCAL, None)._replace(
            model="HuggingFaceTB/SmolLM3-3B",
            lacks=("images", "pdf"),
            max_jobs=1,
            has_grammars=True,
            is_free=True,
            adapter="aitools.embedded.engine:EmbeddedAdapter",
            transport="aitools.embedded.engine:EmbeddedTransport",
            model_suffix=".gguf",
            # A processor reads slowly, and a request is silent while it waits for its turn.
            defaults={"max_data": 2000, "digest_size": 2000, "timeout": 3600},
            max_part_tokens=3000,
        ),
    )
}
ALIASES = {
    "claude": "anthropic",
    "google": "gemini",
    "llamacpp": "llama.cpp",
    "llama-cpp": "llama.cpp",
    "lm-studio": "lmstudio",
}
BEARER_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN", "AWS_BEARER_TOKEN_BEDROCK")
"""These hold tokens, which go in `Authorization` even where a key has a header of its own."""

MODEL_FAMILIES = {"gpt": "openai", "claude": "anthropic", "gemini": "gemini", "grok": "xai"}
"""These say whose a model probably is, for the suggestion when the provider was left out."""


def defaults_for(model: str | None) -> Mapping[str, Any]:
    """Return the defaults of parameters that are particular to the provider in PROVIDER:MODEL."""
    preset = PRESETS.get((model or "").partition(":")[0].strip().lower())
    return preset.defaults if preset else {}


class ModelTraits(NamedTuple):
    """These are what a particular model needs, where that differs from its protocol."""

    max_output: int | None = None  # This is the limit on an answer, for a protocol that demands one.
    refused_efforts: tuple[str, ...] = ()
    cache_breakpoints: bool = False  # It charges for cache writes, and can be told where to make them.


_NO_OFF = ("none", "between_tools")

# A row is found by a part of the model's name, since clouds add prefixes and dates. The first match wins.
_TRAITS = {
    ("claude-3", "claude-opus-4-1", "claude-opus-4-2025", "claude-sonnet-4-2025"): ModelTraits(),
    ("claude-haiku-4-5", "claude-sonnet-4-5", "claude-opus-4-5"): ModelTraits(64_000),
    ("claude-sonnet-5-5",): ModelTraits(128_000, ("none",)),
    ("claude-fable", "claude-opus-5-5", "claude-opus-5-6", "claude-sonnet-5-6"): ModelTraits(128_000, _NO_OFF),
    ("claude-",): ModelTraits(128_000),
    ("gemini-flash-lite-latest", "gemini-3.5-flash-lite"): ModelTraits(refused_efforts=("none",)),
    ("gpt-5.6", "gpt-6"): ModelTraits(refused_efforts=("minimal",), cache_breakpoints=True),
}


def is_in_cloud(model: str) -> bool:
    """Tell whether Ollama passes this model's requests on to its maker. It ignores the case of a name."""
    return model.lower().endswith("cloud")


def model_traits(model: str) -> ModelTraits:
    return next((row for parts, row in _TRAITS.items() if any(part in model for part in parts)), ModelTraits())
