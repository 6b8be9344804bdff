"""The result of an MCP call, as text or data."""

from typing import Any

from aitools.core import codec
from aitools.process.scope import CallError
from aitools.tools import output


def read(result: dict[str, Any], *, structured: bool) -> Any:
    """Servers mostly give a result twice, as text and as data. `structured` prefers the data, for a formatter."""
    if result.get("resultType", "complete") != "complete":
        raise CallError("the MCP server asked for further input, which cannot be given here")
    text = "\n".join(_text(part) for part in result.get("content") or () if isinstance(part, dict))
    data = result.get("structuredContent")
    if result.get("isError"):
        raise CallError(text or codec.dumps(data or "the tool failed"))
    if isinstance(data, dict) and data.keys() == {"result"}:  # how the official SDK wraps all but an object
        data = data["result"]
    if not text or (structured and isinstance(data, list | dict)):
        return data
    return output.structured(text) if structured else text


def _text(part: dict[str, Any]) -> str:
    inner = part["resource"] if isinstance(part.get("resource"), dict) else part
    if isinstance(inner.get("text"), str):
        return str(inner["text"])
    about = ", ".join(str(inner[key]) for key in ("name", "uri", "mimeType", "description") if inner.get(key))
    return f"[link: {about}]" if part.get("type") == "resource_link" else f"[{part.get('type')} not shown: {about}]"
