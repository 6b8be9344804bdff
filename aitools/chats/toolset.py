"""A toolset adds, removes, enables and trusts the tools of one chat, or the global ones."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from aitools.config import settings
from aitools.core import codec
from aitools.core.errors import IncompleteError, LimitError, UsageError, unknown
from aitools.core.events import Notice, Notify
from aitools.core.messages import ToolCall
from aitools.core.toolbox import Approve, Outcome
from aitools.process.scope import CallError
from aitools.tools import kinds
from aitools.tools.definitions import Entry, Trust, effective, set_trust
from aitools.tools.kinds import AddOptions, Signature, ToolContext, absolute

if TYPE_CHECKING:
    from aitools.chats.threads import Thread


class Toolset:
    """A Toolset manages the tools of one thread's chat, or the global ones if the thread is None.

    Wherever a method takes names, a file or an MCP server's name stands for all of its tools.
    """

    def __init__(self, thread: "Thread | None") -> None:
        self._thread = thread
        self.chat = thread.chat if thread else None
        self.label = f"chat {self.chat.name!r}" if self.chat else "the global settings"

    def visible(self) -> list[tuple[Entry, bool]]:
        """Return each tool that a send would consider, and whether it is global."""
        return effective(self.chat.tools if self.chat else [], settings.read()["tools"])

    def find(self, names: Sequence[str]) -> list[tuple[Entry, bool]]:
        """Return the visible tools that `names` select, and whether each is global."""
        visible = self.visible()
        chosen = _select([entry for entry, _ in visible], names, self.label)
        return [(entry, is_global) for entry, is_global in visible if entry in chosen]

    def rows(self, found: Sequence[tuple[Entry, bool]]) -> list[dict[str, Any]]:
        """Return a listing's row for each tool, without importing or starting any of them."""
        records = settings.read()["trust"]
        return [_row(entry, is_global, entry.trust(records)) for entry, is_global in found]

    def add(self, given: AddOptions, only: Sequence[str], trusted: bool | None, notify: Notify) -> list[Entry]:
        """Store the tools of one source, or those of them that `only` names, and return them.

        If the source was added before, its disabled tools stay disabled, and its tools that asked for approval go on
        asking unless `trusted` says otherwise.
        """
        records = settings.read()["trust"]
        local = [entry for entry in self._stored() if entry.trust(records) != "foreign"]
        found = kinds.discover(given, local, self._context(notify))
        earlier = [entry for entry in local if entry.origin == found[0].origin]
        disabled = {entry.name for entry in earlier if not entry.enabled}
        added_to = self.chat.name if self.chat else None
        added = [entry.changed(added_to=added_to, enabled=entry.name not in disabled) for entry in _only(found, only)]
        replaced = self._store(added, found)
        if trusted is None:
            trusted = _is_trusted_by_default(added, earlier, records)
        set_trust(added, "trusted" if trusted else "ask")
        for old in replaced:
            notify(Notice("warning", f"{old.name} replaces the tool of that name from {old.source}"))
        return added

    def remove(self, names: Sequence[str]) -> list[Entry]:
        with self._edit() as stored:
            chosen = self._select_own(stored, names)
            stored[:] = [entry for entry in stored if entry not in chosen]
        return chosen

    def enable(self, names: Sequence[str], enabled: bool) -> list[Entry]:
        """Enable or disable tools. A chat switches a global tool for itself alone, by storing a copy that hides it."""
        chosen = [entry for entry, _ in self.find(names)]
        inherited = {entry.name: entry for entry in _global_entries()} if self.chat else {}
        with self._edit() as stored:
            own = {entry.name: entry for entry in stored}
            for entry in chosen:
                own[entry.name] = own.get(entry.name, entry).changed(enabled=enabled)
                original = inherited.get(entry.name)
                is_copy = not own[entry.name].added_to
                if original and is_copy and original.enabled == enabled:
                    del own[entry.name]  # The copy no longer differs from the global tool.
            stored[:] = own.values()
        return chosen

    def trust(self, names: Sequence[str], level: Trust, notify: Notify) -> list[Entry]:
        """Set the trust level of tools, and warn of what each one from another host runs."""
        chosen, records = self._select_own(self._stored(), names), settings.read()["trust"]
        for entry in chosen:
            if entry.trust(records) == "foreign":
                notify(Notice("warning", f"{entry.name} comes from another host, and runs {kinds.runs(entry)}"))
        set_trust(chosen, level)
        return chosen

    def run(self, name: str, assignments: Sequence[str], approve: Approve, notify: Notify) -> Any:
        """Run a call that the user typed, and return its result. Only a tool from another host asks for approval."""
        from aitools.tools import runner
        from aitools.tools.toolboxes import Builder

        (entry, is_global), *others = self.find([name])
        if others:
            raise UsageError(f"{name} has several tools; name one, such as {entry.name}")
        context = self._context(notify)
        max_size = context.params[
            "max_input"
        ]  # `tool_output_limit` spares a model's context, and no model is involved.
        builder = Builder(context._replace(params={**context.params, "tool_output_limit": max_size}), approve)
        is_foreign = entry.trust(settings.read()["trust"]) == "foreign"
        tool = builder.stored_tool(entry, "foreign" if is_foreign else "trusted", is_global)
        given = runner.assigned_arguments(assignments, tool.spec)
        call = ToolCall("", entry.name, codec.dumps(given))
        with closing(builder.toolbox([tool])) as toolbox, closing(toolbox.run([call])) as events:
            outcome = next(event for event in events if isinstance(event, Outcome))
        if outcome.is_error:
            try:
                runner.check_arguments(given, tool.spec.parameters)
            except CallError as error:
                raise UsageError(f"{error}; see 'ai-tool show {entry.name}'") from None
            raise IncompleteError(f"{entry.name}: {outcome.value}")
        if isinstance(outcome.value, str) and len(outcome.value) > max_size:
            raise LimitError(f"the result of {entry.name} is larger than max_input; raise that parameter")
        return outcome.value

    def _context(self, notify: Notify) -> ToolContext:
        if self._thread is None:
            return ToolContext(settings.resolve({}), notify, "", _no_state)
        return ToolContext(self._thread.resolve({}), notify, self._thread.chat.name, self._thread.chat.edit_state)

    def _stored(self) -> list[Entry]:
        return list(map(Entry.read, self.chat.tools)) if self.chat else _global_entries()

    def _store(self, added: list[Entry], found: list[Entry]) -> list[Entry]:
        """Store `added`, and drop the tools that their source no longer has, which are those not in `found`.

        Return the tools of other sources that were replaced because they had the same name.
        """
        origin, names = found[0].origin, {entry.name for entry in added}
        defined = {entry.function for entry in found}
        with self._edit() as stored:
            replaced = [old for old in stored if old.name in names and old.origin != origin]
            gone = [old for old in stored if old.origin == origin and old.function not in defined]
            stored[:] = [old for old in stored if old.name not in names and old not in gone] + added
        return replaced

    def _select_own(self, stored: Sequence[Entry], names: Sequence[str]) -> list[Entry]:
        """Select among this toolset's own tools. In a chat, the name of a global tool is an error."""
        for name in names if self.chat else ():
            if not _matching(stored, name) and _matching(_global_entries(), name):
                raise UsageError(f"{name} is global; add --global to change it for every chat")
        return _select(stored, names, self.label)

    @contextmanager
    def _edit(self) -> Iterator[list[Entry]]:
        with ExitStack() as stack:
            if self.chat:
                stored = stack.enter_context(self.chat.edit_tools())
            else:
                stored = stack.enter_context(settings.edit())["tools"]
            entries = list(map(Entry.read, stored))
            yield entries
            stored[:] = [entry.stored for entry in entries]


def _global_entries() -> list[Entry]:
    return list(map(Entry.read, settings.read()["tools"]))


def _no_state() -> NoReturn:
    raise UsageError("it uses a chat's state; run it without --global")


def _only(found: list[Entry], names: Sequence[str]) -> list[Entry]:
    """Return the tools that --only names, by the name that the model sees or by their own. No names select all."""
    for name in names:
        if not any(name in (entry.name, entry.function) for entry in found):
            defined = {entry.function for entry in found}
            raise unknown("tool", name, defined, f"there are {', '.join(sorted(defined))}")
    return [entry for entry in found if not names or entry.name in names or entry.function in names]


def _is_trusted_by_default(added: list[Entry], earlier: list[Entry], records: Mapping[str, Any]) -> bool:
    """Tell whether tools that are added with neither --trust nor --ask may run without approval."""
    if all(entry in earlier and entry.trust(records) == "trusted" for entry in added):
        return True  # They are exactly what the user has already trusted.
    return kinds.kind_of(added[0]).trusted_by_default and not any(entry.trust(records) == "ask" for entry in earlier)


def _matching(stored: Sequence[Entry], name: str) -> list[Entry]:
    """Return the tool with this name, or else all the tools of the MCP server or file with this name."""
    if named := [entry for entry in stored if entry.name == name]:
        return named
    path = absolute(name)
    return [entry for entry in stored if (name and entry.server == name) or path in (entry.path, *entry.command)]


def _select(stored: Sequence[Entry], names: Sequence[str], label: str) -> list[Entry]:
    chosen: list[Entry] = []
    for name in names:
        if not (matches := _matching(stored, name)):
            raise unknown("tool", name, [entry.name for entry in stored], f"'ai-tool list' shows those of {label}")
        chosen += [entry for entry in matches if entry not in chosen]
    return chosen


def _row(entry: Entry, is_global: bool, trust: Trust) -> dict[str, Any]:
    signature, status = Signature(entry.description, entry.parameters), "enabled"
    if trust != "foreign":  # Nothing that a foreign entry names is read without approval.
        try:
            signature = kinds.kind_of(entry).peek(entry)
        except UsageError:
            status = "missing"
    return {
        "name": entry.name,
        "kind": entry.kind,
        "scope": "global" if is_global else "chat",
        "status": status if entry.enabled else "disabled",
        "approval": trust,
        "source": entry.source,
        "runs": kinds.runs(entry),
        "sandbox": entry.sandbox,
        "description": signature.description,
        "parameters": signature.parameters,
    }
