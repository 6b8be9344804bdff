"""An MCP server on the official SDK. Its argument is stdio, or how to answer over HTTP: events or json."""

import socket
import sys

import uvicorn
from mcp.server import MCPServer

server = MCPServer("test", log_level="ERROR")


@server.tool(name="math.add")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def rows() -> list[dict[str, int]]:
    return [{"n": 1}, {"n": 2}]


@server.tool()
def fails() -> str:
    raise ValueError("no")


if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = server.streamable_http_app(json_response=sys.argv[1] == "json")
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
