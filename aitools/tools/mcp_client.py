"""The MCP client lists and calls one server's tools, by the protocol with a handshake or by the stateless one."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from aitools import __version__
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.messages import ToolSpec
from aitools.core.params import Params
from aitools.process.scope import CallError, Scope, all_at_once, timed_out
from aitools.tools import definitions, runner
from aitools.tools.mcp_transports import ExpiredError, Link, Message, RpcError

_HANDSHAKE_VERSION = "2025-11-25"
_STATELESS_VERSION = "2026-07-28"
_CLIENT = {"name": "aitools", "version": __version__}
_META = {
    "io.modelcontextprotocol/protocolVersion": _STATELESS_VERSION,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": _CLIENT,
}
_POLL_SECONDS = 0.1  # We wait this long before asking again about a call that is not done.
_MAX_TOOLS = 2000  # This also bounds the pages, so that a server whose list never ends cannot hold us.
_MIN_LISTING_SECONDS = 120  # `npx` and `uvx` download the server on its first start.


class Server:
    """A Server is one MCP server, which is started or contacted at its first use. Parallel calls share its link."""

    def __init__(self, connect: Callable[[], Link], params: Params) -> None:
        self._connect = connect
        self._params = params
        self._starting = threading.Lock()
        self._lock = threading.Lock()
        self._current: Link | None = None
        self._users: Counter[Link] = Counter()  # the number of calls on each open link, which may be 0

    def list_tools(self) -> list[ToolSpec]:
        seconds = max(self._params["tool_timeout"], _MIN_LISTING_SECONDS)
        found: list[ToolSpec] = []
        page: Message = {}
        with self._link(seconds, scope := Scope()) as (link, deadline):
            for _ in range(_MAX_TOOLS):
                result = _request(link, "tools/list", page, deadline, scope)
                try:
                    found += [definitions.parse_spec(tool, "its list") for tool in result.get("tools") or ()]
                except UsageError as error:
                    raise CallError(str(error)) from None
                if len(found) > _MAX_TOOLS:
                    break
                if result.get("nextCursor") is None:
                    return found
                page = {"cursor": result["nextCursor"]}
        raise CallError(f"it lists more than {_MAX_TOOLS} tools or pages")

    def call(self, name: str, schema: Mapping[str, Any], arguments: dict[str, Any], scope: Scope) -> Any:
        """Call a tool and return text or JSON data. If the session has expired, try once more on a new link."""
        params = {"name": name, "arguments": arguments}
        mirrored = {"name": name, **dict(_mirrored(schema, arguments))}

        def attempt() -> Message:
            with self._link(self._params["tool_timeout"], scope) as (link, deadline):
                result = _request(link, "tools/call", params, deadline, scope, mirrored)
                # A state with no question means that the server is not done, and wants the call again with that state.
                while (
                    result.get("resultType") == "input_required"
                    and "requestState" in result
                    and not result.get("inputRequests")
                ):
                    time.sleep(_POLL_SECONDS)
                    again = params | {"requestState": result["requestState"]}
                    result = _request(link, "tools/call", again, deadline, scope, mirrored)
                return result

        try:
            result = attempt()
        except ExpiredError:
            result = attempt()
        return _content(result, self._params)

    def close(self) -> None:
        with self._lock:
            links, self._current = list(self._users), None
        all_at_once([link.close for link in links])

    @contextmanager
    def _link(self, seconds: float, scope: Scope) -> Iterator[tuple[Link, float]]:
        """Yield the shared link and the deadline, connecting first if need be.

        After any failure but the server's own refusal, the link is retired: later calls get a new one, and its last
        user closes it.
        """
        deadline, link, must_retire = time.monotonic() + seconds, None, True
        try:
            with self._starting:
                scope.check()
                if time.monotonic() >= deadline:
                    raise TimeoutError
                with self._lock:
                    is_new = self._current is None or bool(self._current.broken)
                    link = self._connect() if is_new else self._current
                    assert link
                    self._users[link] += 1
                if is_new:
                    _negotiate(link, deadline, scope)
                    self._current = link
            try:
                yield link, deadline
                must_retire = False
            except RpcError:
                must_retire = False
                raise
        except TimeoutError:
            raise CallError(f"the tool {timed_out(seconds)}") from None
        finally:
            if link:
                self._release(link, must_retire)

    def _release(self, link: Link, must_retire: bool) -> None:
        with self._lock:
            self._users[link] -= 1
            if must_retire and self._current is link:
                self._current = None
            is_last = self._current is not link and not self._users[link]
        if is_last:
            link.close()
            with self._lock:
                del self._users[link]


def _negotiate(link: Link, deadline: float, scope: Scope) -> None:
    """Agree on a protocol version.

    The handshake is tried first, because every server either accepts or refuses it, while an old one may ignore the
    stateless protocol's probe.
    """
    hello = {"protocolVersion": _HANDSHAKE_VERSION, "capabilities": {}, "clientInfo": _CLIENT}
    try:
        link.version = str(link.request("initialize", hello, deadline, scope).get("protocolVersion"))
    except RpcError as refusal:
        link.version = _STATELESS_VERSION
        try:
            _request(link, "server/discover", {}, deadline, scope)
        except RpcError:
            raise refusal from None
    else:
        link.notify("notifications/initialized", {}, deadline)


def _request(
    link: Link, method: str, params: Message, deadline: float, scope: Scope, mirrored: Mapping[str, Any] = {}
) -> Message:
    if link.version != _STATELESS_VERSION:
        return link.request(method, params, deadline, scope)
    return link.request(method, params | {"_meta": _META}, deadline, scope, {"method": method, **mirrored})


def _mirrored(schema: Any, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the header name and value of each argument that the schema marks with `x-mcp-header`."""
    if not isinstance(schema, dict) or value is None:
        return
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _mirrored(schema.get("properties", {}).get(name), item)
    elif "x-mcp-header" in schema:
        yield f"param-{schema['x-mcp-header']}", value


def _content(result: Message, params: Params) -> Any:
    """Return a call's result. Most servers give it both as text and as data, and only a formatter gets the data."""
    if result.get("resultType", "complete") != "complete":
        raise CallError("the MCP server asked for further input, which cannot be given here")
    text = "\n".join(_block_text(block) for block in result.get("content") or () if isinstance(block, dict))
    data = result.get("structuredContent")
    if result.get("isError"):
        raise CallError(text or codec.dumps(runner.as_result(data or "the tool failed")))
    if isinstance(data, dict) and data.keys() == {"result"}:  # The official SDK wraps anything but an object this way.
        data = data["result"]
    if not text or (runner.is_formatted(params) and isinstance(data, list | dict)):
        return data
    return runner.structured(text, params)


def _block_text(block: dict[str, Any]) -> str:
    """Return the text of a content block, or a placeholder for a link, an image or other data."""
    inner = block["resource"] if isinstance(block.get("resource"), dict) else block
    if isinstance(inner.get("text"), str):
        return str(inner["text"])
    about = ", ".join(str(inner[key]) for key in ("name", "uri", "mimeType", "description") if inner.get(key))
    return f"[link: {about}]" if block.get("type") == "resource_link" else f"[{block.get('type')} not shown: {about}]"
