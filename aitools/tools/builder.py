"""Turns a chat's stored tools, the global ones and `--tool` files into a toolbox."""

import shlex
import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

from aitools.config import settings
from aitools.core.errors import AitoolsError, UsageError
from aitools.core.events import Notice
from aitools.core.messages import ToolCall, ToolSpec
from aitools.core.toolbox import Approve, Proposal, Toolbox
from aitools.process.scope import CallError, Scope
from aitools.tools import output
from aitools.tools.entry import Entry, Trust, effective, set_trust
from aitools.tools.kinds import table
from aitools.tools.kinds.base import GoneError, Kind, Signature, ToolContext
from aitools.tools.runner import Runner, Tool


def build_toolbox(
    chat_tools: Sequence[dict[str, Any]] | None, files: Sequence[str], context: ToolContext, approve: Approve
) -> Toolbox:
    """`files` win over the chat's tools, and those over the global ones. With None there are only `files`."""
    builder = Builder(context, approve)
    tools: dict[str, Tool] = {}
    for file in files:
        from aitools.tools.kinds.python import PythonKind

        tools |= {entry.name: builder.tool(entry, "trusted") for entry in PythonKind(context).unstored(file)}
    host = settings.read()
    for entry, is_global in effective(chat_tools, host["tools"]) if chat_tools is not None else ():
        if entry.enabled and entry.name not in tools:
            tools[entry.name] = builder.stored_tool(entry, entry.trust(host["trust"]), is_global)
    return builder.toolbox(list(tools.values()))


class Builder:
    """Makes tools from entries, and holds what they share: their kinds and the user's answers."""

    def __init__(self, context: ToolContext, approve: Approve) -> None:
        self._context = context
        self._approve = approve
        self._kinds: dict[str, Kind] = {}
        self._always: set[str] = set()
        self._asking = threading.Lock()

    def toolbox(self, tools: Sequence[Tool]) -> Toolbox:
        return Runner(tools, [kind.close for kind in self._kinds.values()])

    def stored_tool(self, entry: Entry, trust: Trust, is_global: bool) -> Tool:
        """As `tool`, and its error says how to remove the entry."""
        try:
            return self.tool(entry, trust)
        except UsageError as error:
            what = entry.path if entry.path and not isinstance(error, GoneError) else entry.name
            where = ["--global"] if is_global else ["-c", self._context.chat_name]
            command = shlex.join(["ai-tool", "rm", *where, what])
            raise UsageError(f"{error}\nMend it, or remove it with: {command}") from None

    def tool(self, entry: Entry, trust: Trust) -> Tool:
        kind = self._kinds.setdefault(entry.kind, table.kind_of(entry)(self._context))
        now = Signature(entry.description, entry.parameters) if trust == "foreign" else kind.describe(entry)
        spec = ToolSpec(entry.name, now.description, now.parameters)
        # Nobody is asked about a call whose arguments are wrong, so those are checked first.
        strict = now.strict and trust == "trusted"
        return Tool(spec, partial(self._call, kind, entry), partial(self._allow, entry, trust), now.stateful, strict)

    def _allow(self, entry: Entry, trust: Trust, call: ToolCall) -> bool | None:
        if trust == "trusted":
            return True
        proposal = Proposal(*call)
        proposal.runs, proposal.foreign = table.runs(entry), trust == "foreign"
        with self._asking:
            answer = "yes" if entry.name in self._always else self._approve(proposal)
            if answer == "always":
                self._always.add(entry.name)
                try:
                    set_trust([entry], "trusted")
                except AitoolsError as error:
                    self._context.notify(Notice("warning", f"'always' holds only for this command: {error}"))
        return None if answer is None else answer in ("yes", "always")

    def _call(self, kind: Kind, entry: Entry, arguments: dict[str, Any], scope: Scope) -> Any:
        shown = self._context.params["tool_output_limit"]
        try:
            value = kind.call(entry, arguments, scope)
        except CallError as error:
            raise CallError(output.as_result(output.bounded(str(error), shown))) from None
        return output.as_result(output.bounded(value, shown) if isinstance(value, str) else value)
