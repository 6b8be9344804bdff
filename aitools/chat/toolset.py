"""Adding, removing, enabling and trusting the tools of one chat, or the global ones."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from aitools.config import settings
from aitools.core.errors import IncompleteError, LimitError, UsageError, unknown
from aitools.core.events import Notice, Notify
from aitools.core.messages import ToolCall
from aitools.core.params import Params
from aitools.core.toolbox import Approve, Outcome
from aitools.tools import entries, output, pyfile, specs
from aitools.tools.entries import Entry, Trust

if TYPE_CHECKING:
    from aitools.chat.chat import Thread
    from aitools.tools.sources import Wanted


class Toolset:
    """Wherever tools are named, a file or an MCP server's name stands for all of its tools."""

    def __init__(self, thread: "Thread | None") -> None:
        """The tools of this thread's chat, or with None the global ones."""
        self._thread = thread
        self.chat = thread.chat if thread else None
        self.place = f"chat {self.chat.name!r}" if self.chat else "the global settings"

    def params(self) -> Params:
        return self._thread.resolve({}) if self._thread else settings.resolve({})

    def visible(self) -> list[tuple[Entry, bool]]:
        """Each tool that a send would consider, and whether it is global."""
        return entries.effective(self.chat.tools if self.chat else [], settings.read()["tools"])

    def find(self, names: Sequence[str]) -> list[tuple[Entry, bool]]:
        visible = self.visible()
        chosen = _select([entry for entry, _ in visible], names, self.place)
        return [(entry, is_global) for entry, is_global in visible if entry in chosen]

    def rows(self, found: Sequence[tuple[Entry, bool]]) -> list[dict[str, Any]]:
        """What a listing shows. Nothing is imported or started for it."""
        records = settings.read()["trust"]
        return [_row(entry, is_global, entries.trust_of(entry, records)) for entry, is_global in found]

    def add(self, wanted: "Wanted", only: Sequence[str], trusted: bool | None, notify: Notify) -> list[Entry]:
        """Store one source's tools, or `only` some. Adding a source again loosens nothing that it was not told to."""
        from aitools.tools.sources import discover

        records = settings.read()["trust"]
        ours = [entry for entry in self._stored() if entries.trust_of(entry, records) != "foreign"]
        found = discover(wanted, ours, self.params(), notify)
        origin = _origin(found[0])
        off = {entry["name"] for entry in ours if _origin(entry) == origin and not entry.get("enabled", True)}
        asking = any(_origin(entry) == origin and entries.trust_of(entry, records) == "ask" for entry in ours)
        defined = {entry["function"] for entry in found}
        known = defined | {entry["name"] for entry in found}
        for name in set(only) - known:
            raise unknown("tool", name, defined, f"there are {', '.join(sorted(defined))}")
        added = [
            entry | {"added_to": self.chat.name if self.chat else None, "enabled": entry["name"] not in off}
            for entry in found
            if not only or {entry["name"], entry["function"]}.intersection(only)
        ]
        names = {entry["name"] for entry in added}
        with self._edit() as stored:
            replaced = [old for old in stored if old.get("name") in names and _origin(old) != origin]
            gone = [old for old in stored if _origin(old) == origin and old.get("function") not in defined]
            stored[:] = [old for old in stored if old.get("name") not in names and old not in gone] + added
        if trusted is None:
            unchanged = all(entry in ours and entries.trust_of(entry, records) == "trusted" for entry in added)
            trusted = unchanged or (found[0]["kind"] == "python" and not asking)
        entries.set_trust(added, "trusted" if trusted else "ask")
        for old in replaced:
            notify(Notice("warning", f"{old['name']} replaces the tool of that name from {entries.source(old)}"))
        return added

    def remove(self, names: Sequence[str]) -> list[Entry]:
        with self._edit() as stored:
            chosen = self._own(stored, names)
            stored[:] = [entry for entry in stored if entry not in chosen]
        return chosen

    def enable(self, names: Sequence[str], enabled: bool) -> list[Entry]:
        """In a chat, a global tool is switched for that chat alone, by a copy that hides it."""
        chosen = [entry for entry, _ in self.find(names)]
        inherited = {entry["name"]: entry for entry in settings.read()["tools"]} if self.chat else {}
        with self._edit() as stored:
            own = {entry.get("name"): entry for entry in stored}
            for entry in chosen:
                name = entry["name"]
                own[name] = own.get(name, entry) | {"enabled": enabled}
                original = inherited.get(name)
                if original and own[name].get("added_to") is None and original.get("enabled", True) == enabled:
                    del own[name]
            stored[:] = own.values()
        return chosen

    def trust(self, names: Sequence[str], level: Trust, notify: Notify) -> list[Entry]:
        chosen, records = self._own(self._stored(), names), settings.read()["trust"]
        for entry in chosen:
            if entries.trust_of(entry, records) == "foreign":
                notify(Notice("warning", f"{entry['name']} comes from another host, and runs {entries.runs(entry)}"))
        entries.set_trust(chosen, level)
        return chosen

    def run(self, name: str, assignments: Sequence[str], approve: Approve, notify: Notify) -> Any:
        """The result of a call that the user typed. That is their yes, unless the tool came from another host."""
        from aitools.tools import arguments
        from aitools.tools.box import Builder

        (entry, is_global), *others = self.find([name])
        if others:
            raise UsageError(f"{name} has several tools; name one, such as {entry['name']}")
        params = self.params()
        whole = {**params, "tool_output_limit": params["max_input"]}  # the limit is there to spare a model's context
        chat_name, edit_state = (self.chat.name, self.chat.edit_state) if self.chat else ("", _no_state)
        builder = Builder(whole, approve, edit_state, chat_name, notify)
        is_foreign = entries.trust_of(entry, settings.read()["trust"]) == "foreign"
        tool = builder.stored_tool(entry, "foreign" if is_foreign else "trusted", is_global)
        call = ToolCall("", entry["name"], arguments.from_assignments(assignments, tool.spec))
        with closing(builder.toolbox([tool])) as toolbox, closing(toolbox.run([call])) as events:
            outcome = next(event for event in events if isinstance(event, Outcome))
        if outcome.is_error:
            raise IncompleteError(f"{entry['name']}: {outcome.value}")
        if isinstance(outcome.value, str) and outcome.value.endswith(output.CUT):
            raise LimitError(f"the result of {entry['name']} is larger than max_input; raise that parameter")
        return outcome.value

    def _stored(self) -> list[Entry]:
        return self.chat.tools if self.chat else list(settings.read()["tools"])

    def _own(self, stored: Sequence[Entry], names: Sequence[str]) -> list[Entry]:
        for name in names if self.chat else ():
            if not _matches(stored, name) and _matches(settings.read()["tools"], name):
                raise UsageError(f"{name} is global; add --global to change it for every chat")
        return _select(stored, names, self.place)

    @contextmanager
    def _edit(self) -> Iterator[list[Entry]]:
        if self.chat:
            with self.chat.edit_tools() as stored:
                yield stored
        else:
            with settings.edit() as host:
                yield host["tools"]


def _no_state() -> NoReturn:
    raise UsageError("it uses a chat's state; run it without --global")


def _origin(entry: Entry) -> tuple[Any, Any]:
    """What tells one source from another. A program is a source of one tool, so it may be added under two names."""
    return entry.get("kind"), entry.get("server") or entry.get("path") or (entry.get("name"), entries.source(entry))


def _matches(stored: Sequence[Entry], name: str) -> list[Entry]:
    path = os.path.abspath(os.path.expanduser(name))
    return [entry for entry in stored if entry.get("name") == name] or [
        entry
        for entry in stored
        if entry.get("server") == name or path in (entry.get("path"), *entry.get("command", ()))
    ]


def _select(stored: Sequence[Entry], names: Sequence[str], place: str) -> list[Entry]:
    chosen: list[Entry] = []
    for name in names:
        if not (matches := _matches(stored, name)):
            known = [str(entry.get("name")) for entry in stored]
            raise unknown("tool", name, known, f"'ai-tool list' shows those of {place}")
        chosen += [entry for entry in matches if entry not in chosen]
    return chosen


def _row(entry: Entry, is_global: bool, trust: Trust) -> dict[str, Any]:
    current = entry if trust == "foreign" else _at_hand(entry)
    status = "disabled" if not entry.get("enabled", True) else "enabled" if current else "missing"
    return {
        "name": entry.get("name"),
        "kind": entry.get("kind"),
        "scope": "global" if is_global else "chat",
        "status": status,
        "approval": trust,
        "source": entries.source(entry),
        "runs": entries.runs(entry),
        "sandbox": bool(entry.get("sandbox")),
        "description": (current or entry).get("description"),
        "parameters": (current or entry).get("parameters"),
    }


def _at_hand(entry: Entry) -> dict[str, Any] | None:
    """The newest description that can be had without running anything, or None if the tool is gone."""
    if not all(os.path.exists(path) for path in (entry.get("path"), *entry.get("command", ())[:1]) if path):
        return None
    if entry["kind"] == "python" and (described := pyfile.cached(entry)):
        return dict(described["functions"].get(entry["function"], {})) or None
    if entry["kind"] == "handler":
        try:
            return specs.read(entry["path"])[entry["function"]]._asdict()
        except (UsageError, KeyError):
            return None
    return entry
