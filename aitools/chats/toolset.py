"""A toolset adds, removes, enables and trusts the tools of one chat, or the global ones."""

from collections.abc import Iterator, Sequence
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
    """Wherever tools are named, a file or an MCP server's name stands for all of its tools."""

    def __init__(self, thread: "Thread | None") -> None:
        """The tools of this thread's chat, or with None the global ones."""
        self._thread = thread
        self.chat = thread.chat if thread else None
        self.place = f"chat {self.chat.name!r}" if self.chat else "the global settings"

    def visible(self) -> list[tuple[Entry, bool]]:
        """Each tool that a send would consider, and whether it is global."""
        return effective(self.chat.tools if self.chat else [], settings.read()["tools"])

    def find(self, names: Sequence[str]) -> list[tuple[Entry, bool]]:
        visible = self.visible()
        chosen = _select([entry for entry, _ in visible], names, self.place)
        return [(entry, is_global) for entry, is_global in visible if entry in chosen]

    def rows(self, found: Sequence[tuple[Entry, bool]]) -> list[dict[str, Any]]:
        """What a listing shows. Nothing is imported or started for it."""
        records = settings.read()["trust"]
        return [_row(entry, is_global, entry.trust(records)) for entry, is_global in found]

    def add(self, given: AddOptions, only: Sequence[str], trusted: bool | None, notify: Notify) -> list[Entry]:
        """Store one source's tools, or `only` some. Adding a source again loosens nothing that it was not told to."""
        records = settings.read()["trust"]
        ours = [entry for entry in self._stored() if entry.trust(records) != "foreign"]
        found = kinds.discover(given, ours, self._context(notify))
        origin = found[0].origin
        off = {entry.name for entry in ours if entry.origin == origin and not entry.enabled}
        asking = any(entry.origin == origin and entry.trust(records) == "ask" for entry in ours)
        defined = {entry.function for entry in found}
        for name in set(only) - defined - {entry.name for entry in found}:
            raise unknown("tool", name, defined, f"there are {', '.join(sorted(defined))}")
        added = [
            entry.changed(added_to=self.chat.name if self.chat else None, enabled=entry.name not in off)
            for entry in found
            if not only or {entry.name, entry.function}.intersection(only)
        ]
        names = {entry.name for entry in added}
        with self._edit() as stored:
            replaced = [old for old in stored if old.name in names and old.origin != origin]
            gone = [old for old in stored if old.origin == origin and old.function not in defined]
            stored[:] = [old for old in stored if old.name not in names and old not in gone] + added
        if trusted is None:
            unchanged = all(entry in ours and entry.trust(records) == "trusted" for entry in added)
            trusted = unchanged or (kinds.kind_of(found[0]).unasked and not asking)
        set_trust(added, "trusted" if trusted else "ask")
        for old in replaced:
            notify(Notice("warning", f"{old.name} replaces the tool of that name from {old.source}"))
        return added

    def remove(self, names: Sequence[str]) -> list[Entry]:
        with self._edit() as stored:
            chosen = self._own(stored, names)
            stored[:] = [entry for entry in stored if entry not in chosen]
        return chosen

    def enable(self, names: Sequence[str], enabled: bool) -> list[Entry]:
        """In a chat, a global tool is switched for that chat alone, by a copy that hides it."""
        chosen = [entry for entry, _ in self.find(names)]
        inherited = {entry.name: entry for entry in _global()} if self.chat else {}
        with self._edit() as stored:
            own = {entry.name: entry for entry in stored}
            for entry in chosen:
                own[entry.name] = own.get(entry.name, entry).changed(enabled=enabled)
                original = inherited.get(entry.name)
                if original and not own[entry.name].added_to and original.enabled == enabled:
                    del own[entry.name]
            stored[:] = own.values()
        return chosen

    def trust(self, names: Sequence[str], level: Trust, notify: Notify) -> list[Entry]:
        chosen, records = self._own(self._stored(), names), settings.read()["trust"]
        for entry in chosen:
            if entry.trust(records) == "foreign":
                notify(Notice("warning", f"{entry.name} comes from another host, and runs {kinds.runs(entry)}"))
        set_trust(chosen, level)
        return chosen

    def run(self, name: str, assignments: Sequence[str], approve: Approve, notify: Notify) -> Any:
        """The result of a call that the user typed. That is their yes, unless the tool came from another host."""
        from aitools.tools import runner
        from aitools.tools.toolboxes import Builder

        (entry, is_global), *others = self.find([name])
        if others:
            raise UsageError(f"{name} has several tools; name one, such as {entry.name}")
        context = self._context(notify)
        most = context.params["max_input"]  # `tool_output_limit` is there to spare a model's context
        builder = Builder(context._replace(params={**context.params, "tool_output_limit": most}), approve)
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
        if isinstance(outcome.value, str) and len(outcome.value) > most:
            raise LimitError(f"the result of {entry.name} is larger than max_input; raise that parameter")
        return outcome.value

    def _context(self, notify: Notify) -> ToolContext:
        if self._thread is None:
            return ToolContext(settings.resolve({}), notify, "", _no_state)
        return ToolContext(self._thread.resolve({}), notify, self._thread.chat.name, self._thread.chat.edit_state)

    def _stored(self) -> list[Entry]:
        return list(map(Entry.read, self.chat.tools)) if self.chat else _global()

    def _own(self, stored: Sequence[Entry], names: Sequence[str]) -> list[Entry]:
        for name in names if self.chat else ():
            if not _matches(stored, name) and _matches(_global(), name):
                raise UsageError(f"{name} is global; add --global to change it for every chat")
        return _select(stored, names, self.place)

    @contextmanager
    def _edit(self) -> Iterator[list[Entry]]:
        with ExitStack() as stack:
            stored = (
                stack.enter_context(self.chat.edit_tools())
                if self.chat
                else stack.enter_context(settings.edit())["tools"]
            )
            entries = list(map(Entry.read, stored))
            yield entries
            stored[:] = [entry.stored for entry in entries]


def _global() -> list[Entry]:
    return list(map(Entry.read, settings.read()["tools"]))


def _no_state() -> NoReturn:
    raise UsageError("it uses a chat's state; run it without --global")


def _matches(stored: Sequence[Entry], name: str) -> list[Entry]:
    return [entry for entry in stored if entry.name == name] or [
        entry for entry in stored if (name and entry.server == name) or absolute(name) in (entry.path, *entry.command)
    ]


def _select(stored: Sequence[Entry], names: Sequence[str], place: str) -> list[Entry]:
    chosen: list[Entry] = []
    for name in names:
        if not (matches := _matches(stored, name)):
            raise unknown("tool", name, [entry.name for entry in stored], f"'ai-tool list' shows those of {place}")
        chosen += [entry for entry in matches if entry not in chosen]
    return chosen


def _row(entry: Entry, is_global: bool, trust: Trust) -> dict[str, Any]:
    now, status = Signature(entry.description, entry.parameters), "enabled"
    try:
        now = now if trust == "foreign" else kinds.kind_of(entry).peek(entry)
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
        "description": now.description,
        "parameters": now.parameters,
    }
