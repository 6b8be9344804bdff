"""An MCP server's tools are listed when the server is added. The client is imported only to list or call them."""

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from aitools.config import presets
from aitools.core.errors import UsageError
from aitools.process.scope import CallError, Scope, all_at_once
from aitools.tools.definitions import Entry
from aitools.tools.kinds import AddOptions, Kind, ToolContext, entries, variable_name
from aitools.tools.programs import locate

if TYPE_CHECKING:
    from aitools.tools.mcp_client import Server
    from aitools.tools.mcp_transports import Link


class McpKind(Kind):
    label = "--mcp"
    options = ("token_env", "header_env")
    needs = ("server", "function", "source")

    def __init__(self, context: ToolContext) -> None:
        super().__init__(context)
        self._servers: dict[str, Server] = {}

    @staticmethod
    def accepts(given: AddOptions) -> bool:
        return bool(given.mcp)

    def identify(self, given: AddOptions) -> dict[str, Any]:
        return {"kind": "mcp", "server": given.mcp}

    def discover(self, given: AddOptions, source: Entry, earlier: Sequence[Entry]) -> list[Entry]:
        """Start or contact the server once, to list its tools."""
        words, headers = given.words, _headers(given)
        if len(words) == 1 and "://" in words[0].partition(" ")[0]:
            if source.sandbox or source.keep:
                raise UsageError("--sandbox and --keep-env are for a server that runs here, not for one at a URL")
            source = source.changed(headers=headers, url=_checked_url(words[0]))
        elif headers:
            raise UsageError("--token-env and --header-env are for a server at a URL")
        else:
            source = source.changed(headers=headers, command=locate(words), folder=os.getcwd())
        try:
            found = self._server(source).list_tools()
        except CallError as error:
            raise UsageError(f"cannot list the tools of {source.server}: {' '.join(str(error).split())}") from None
        finally:
            self.close()
        if not found:
            raise UsageError(f"the MCP server {source.server} has no tools")
        return entries(found, source, f"{source.server}_")

    def call(self, entry: Entry, arguments: dict[str, Any], scope: Scope) -> Any:
        return self._server(entry).call(entry.function, entry.parameters, arguments, scope)

    @staticmethod
    def runs(entry: Entry) -> str:
        return f"{entry.function} on the MCP server {entry.source}"

    def close(self) -> None:
        all_at_once([server.close for server in self._servers.copy().values()])

    def _server(self, entry: Entry) -> "Server":
        """Return the entry's Server, which all the tools that can use one connection share."""
        from aitools.tools.mcp_client import Server

        key = repr((entry.server, entry.url, entry.headers, entry.command, entry.folder, entry.sandbox, entry.keep))
        return self._servers.setdefault(key, Server(lambda: self._connect(entry), self.context.params))

    def _connect(self, entry: Entry) -> "Link":
        from aitools.tools.mcp_transports import Http, Stdio

        if entry.url:
            return Http(entry.url, entry.headers)
        folder = entry.folder if os.path.isdir(entry.folder) else "/"
        return Stdio(self.launch(entry, entry.command)._replace(folder=folder))


def _headers(given: AddOptions) -> dict[str, str]:
    """Map each header that --token-env or --header-env asks for to the variable that fills it."""
    headers = {"Authorization": variable_name(given.token_env)} if given.token_env else {}
    for assignment in given.header_env:
        header, _, variable = assignment.partition("=")
        if not (variable and re.fullmatch(r"[A-Za-z0-9_-]+", header)):
            raise UsageError("--header-env takes HEADER=VARIABLE, such as X-Api-Key=WIKI_KEY")
        headers[header] = variable_name(variable)
    return headers


def _checked_url(url: str) -> str:
    try:
        return presets.split_address(url).geturl()
    except UsageError:
        wanted = "look like https://HOST/mcp and hold no password or key; give that with --token-env or --header-env"
        raise UsageError(f"an MCP server's URL must {wanted}") from None
