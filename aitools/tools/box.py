"""Turns a chat's stored tools, the global ones and `--tool` files into a toolbox."""

import os
import shlex
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from aitools.config import settings
from aitools.core.errors import AitoolsError, UsageError
from aitools.core.events import Notice, Notify
from aitools.core.messages import ToolCall, ToolSpec
from aitools.core.params import Params
from aitools.core.toolbox import STATE_LOCK_VARIABLE, Approve, EditState, Toolbox
from aitools.process.scope import CallError, Scope
from aitools.tools import entries, output, pyfile
from aitools.tools.entries import Entry, Trust
from aitools.tools.runner import Runner, Tool

if TYPE_CHECKING:
    from aitools.tools.mcp.server import Server

_NEEDS = {"python": ("path", "function"), "program": ("command",), "handler": ("command", "path", "function")}
_NEEDS["mcp"] = ("server", "function")


def open_toolbox(
    chat_tools: Sequence[Entry],
    files: Sequence[str],
    params: Params,
    *,
    stored: bool = True,
    approve: Approve,
    edit_state: EditState,
    chat_name: str,
    notify: Notify,
) -> Toolbox:
    """`files` win over the chat's tools, and those over the global ones. `stored=False` leaves only `files`."""
    builder = Builder(params, approve, edit_state, chat_name, notify)
    tools: dict[str, Tool] = {}
    for file in files:
        from aitools.tools import sources

        for entry in sources.python_file(file, {}, params, notify, fresh=False):
            tools[entry["name"]] = builder.tool(entry, "trusted")
    host = settings.read()
    for entry, is_global in entries.effective(chat_tools, host["tools"]) if stored else ():
        if entry.get("enabled", True) and entry.get("name") not in tools:
            tool = builder.stored_tool(entry, entries.trust_of(entry, host["trust"]), is_global)
            tools[tool.spec.name] = tool
    return builder.toolbox(list(tools.values()))


class Builder:
    """Makes tools from entries, and holds what they share: descriptions, servers and the user's answers."""

    def __init__(self, params: Params, approve: Approve, edit_state: EditState, chat_name: str, notify: Notify) -> None:
        self._params = params
        self._approve = approve
        self._edit_state = edit_state
        self._chat_name = chat_name
        self._notify = notify
        self._described: dict[tuple[str, str | None], pyfile.Description] = {}
        self._servers: dict[str, Server] = {}
        self._always: set[str] = set()
        self._asking = threading.Lock()

    def toolbox(self, tools: Sequence[Tool]) -> Toolbox:
        return Runner(tools, [server.close for server in self._servers.values()])

    def stored_tool(self, entry: Entry, trust: Trust, is_global: bool) -> Tool:
        """As `tool`, and its error says how to remove the entry."""
        try:
            return self.tool(entry, trust)
        except UsageError as error:
            path = entry.get("path")
            whole_file = path and not isinstance(error, _GoneError)
            where = ["--global"] if is_global else ["-c", self._chat_name]
            command = shlex.join(["ai-tool", "rm", *where, str(path if whole_file else entry.get("name"))])
            raise UsageError(f"{error}\nMend it, or remove it with: {command}") from None

    def tool(self, entry: Entry, trust: Trust) -> Tool:
        needs = _NEEDS.get(str(entry.get("kind")))
        if needs is None or not all(key in entry for key in ("name", "description", "parameters", *needs)):
            raise UsageError(f"the stored tool {entry.get('name')!r} is damaged, or from a newer aitools")
        current = entry if trust == "foreign" else self._current(entry)
        work: Callable[[dict[str, Any], Scope], Any]
        if entry["kind"] == "mcp":
            work = partial(self._server(entry).call, entry)
        else:
            work = partial(self._call_function if entry["kind"] == "python" else self._call_program, entry)
        spec = ToolSpec(entry["name"], current["description"], current["parameters"])
        return Tool(spec, partial(self._run, work), partial(self._allow, entry, trust), current.get("stateful", False))

    def _current(self, entry: Entry) -> dict[str, Any]:
        """The tool as its file describes it now."""
        if "command" in entry and not os.path.exists(entry["command"][0]):
            raise _GoneError(f"the tool {entry['name']} needs {entry['command'][0]}, which is gone")
        if entry["kind"] == "python":
            described = self._describe(entry)
            functions = described["functions"]
            if reason := described["skipped"].get(entry["function"]):
                raise _GoneError(f"{entry['function']} in {entry['path']} cannot be a tool: {reason}")
        elif entry["kind"] == "handler":
            from aitools.tools import specs

            functions = {name: spec._asdict() for name, spec in specs.read(entry["path"]).items()}
        else:
            return entry
        if entry["function"] not in functions:
            raise _GoneError(f"{entry['path']} no longer defines the tool {entry['function']}")
        return dict(functions[entry["function"]])

    def _describe(self, entry: Entry, scope: Scope | None = None) -> pyfile.Description:
        key = entry["path"], entry.get("python")
        if key not in self._described:
            self._described[key] = pyfile.cached(entry) or pyfile.describe(entry, self._params, self._notify, scope)
        return self._described[key]

    def _server(self, entry: Entry) -> "Server":
        from aitools.tools.mcp.server import Server, identity

        return self._servers.setdefault(identity(entry), Server(entry, self._params))

    def _allow(self, entry: Entry, trust: Trust, call: ToolCall) -> bool | None:
        if trust == "trusted":
            return True
        proposal = entries.Proposal(*call)
        proposal.runs, proposal.foreign = entries.runs(entry), trust == "foreign"
        with self._asking:
            answer = "yes" if entry["name"] in self._always else self._approve(proposal)
            if answer == "always":
                self._always.add(entry["name"])
                try:
                    entries.set_trust([entry], "trusted")
                except AitoolsError as error:
                    self._notify(Notice("warning", f"'always' holds only for this command: {error}"))
        return None if answer is None else answer in ("yes", "always")

    def _run(self, work: Callable[[dict[str, Any], Scope], Any], arguments: dict[str, Any], scope: Scope) -> Any:
        shown = self._params["tool_output_limit"]
        try:
            value = work(arguments, scope)
        except CallError as error:
            raise CallError(output.as_result(output.bounded(str(error), shown))) from None
        return output.as_result(output.bounded(value, shown) if isinstance(value, str) else value)

    def _call_program(self, entry: Entry, arguments: dict[str, Any], scope: Scope) -> Any:
        from aitools.tools import programs

        return programs.call(entry, arguments, self._params, scope)

    def _call_function(self, entry: Entry, arguments: dict[str, Any], scope: Scope) -> Any:
        described = self._describe(entry, scope)  # for a foreign entry, only now that the user has said yes
        if entry["function"] not in described["functions"]:
            raise CallError(f"{entry['path']} does not define the tool {entry['function']}")
        call = partial(pyfile.call, entry, described["python"], params=self._params, scope=scope)
        if not described["functions"][entry["function"]]["stateful"]:
            return call({"arguments": arguments})[0]
        from aitools.tools.worker.state import apply_changes

        with self._edit_state() as state:
            request = {"arguments": arguments, "state": state}
            # With the chat named, a bare `ai-state` in the tool meets the lock instead of changing another chat.
            variables = dict.fromkeys((STATE_LOCK_VARIABLE, "AITOOLS_CHAT"), self._chat_name)
            value, changes = call(request, variables=variables)
            apply_changes(changes, state)
        return value


class _GoneError(UsageError):
    """One tool is gone, though its file may still hold others."""
