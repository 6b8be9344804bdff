"""One provider's server, with the key that opens it."""

import posixpath
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any
from urllib.parse import urlsplit

from aitools.config import credentials
from aitools.config.credentials import Key
from aitools.config.presets import Provider
from aitools.core.errors import AitoolsError
from aitools.providers.adapter import Adapter, Json
from aitools.providers.failures import Fault
from aitools.providers.transport import Answer, Transport


class Session:
    def __init__(self, provider: Provider, transport: Transport, key: Key | None) -> None:
        self.key = key
        self._provider = provider
        self._transport = transport
        self._base = urlsplit(transport.url)
        self._lock = threading.Lock()
        self._secrets = [key.value] if key else []

    def open(self, adapter: Adapter, path: str, body: Json | None, silence: float) -> AbstractContextManager[Answer]:
        path, _, query = path.partition("?")
        path = posixpath.normpath(posixpath.join(self._base.path or "/", path))
        url = self._base._replace(path=path, query="&".join(filter(None, [self._base.query, query]))).geturl()
        return self._transport.open(url, self._headers(adapter), body, silence)

    def fetch(self, adapter: Adapter, path: str, body: Json | None, silence: float) -> Any:
        with self.open(adapter, path, body, silence) as answer:
            return next(answer.documents, None)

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
