"""Whole chats: forking, exporting and importing."""

import time
from typing import Any

from aitools.chat.chat import Chat
from aitools.config import providers, settings
from aitools.core import codec, params
from aitools.core.errors import UsageError
from aitools.core.events import Notice, Notify
from aitools.core.records import ANSWERED, Archive, check_name, new_id
from aitools.store import format
from aitools.store.protocol import Store, taken


def fork(chat: Chat, thread: str | None, name: str) -> None:
    source = chat.archive(thread)
    _add(chat.store, source._replace(chat=source.chat._replace(name=name, created=time.time()), spent=()))


def bring_in(store: Store, document: bytes, where: str, name: str | None, notify: Notify) -> str:
    """Add an exported chat, less anything that would run code or send data somewhere new. Returns its name."""
    try:
        archive = format.read_archive(codec.loads(document), where)
    except ValueError as error:
        raise UsageError(f"{where} is not JSON ({error}); import takes what 'ai-chat export' prints") from None
    dropped = [f"the tool {tool.get('name')}" for tool in archive.chat.tools]

    def harmless(given: dict[str, Any]) -> dict[str, Any]:
        checked = params.check_stored(given, f"{where}'s")
        kept = {name: value for name, value in checked.items() if _is_harmless(name, value)}
        dropped.extend(f"{name}={value}" for name, value in checked.items() if name not in kept)
        return kept

    chat = archive.chat._replace(name=name or archive.chat.name, params=harmless(archive.chat.params), tools=[])
    threads = [(thread._replace(params=harmless(thread.params)), turns) for thread, turns in archive.threads]
    for thread, turns in threads:
        check_name("thread", thread.name)
        order = [0, *(turn.seq for turn in turns), 2**53]
        if order != sorted(set(order)) or not all(turn.messages for turn in turns):
            raise UsageError(f"{where} is damaged: thread {thread.name!r} has turns that are empty or out of order")
    _add(store, Archive(chat, threads, archive.spent))
    if dropped:
        notify(Notice("warning", f"an import brings no code and no address; left out: {', '.join(dropped)}"))
    return chat.name


def _is_harmless(name: str, value: Any) -> bool:
    if name == "model":
        # Only a provider that the user has already chosen to send data to.
        stored = settings.read()
        chosen = {*stored["providers"], str(stored["params"].get("model")).partition(":")[0]}
        provider = providers.spelling(value.partition(":")[0])
        return value == stored["params"].get("model") or provider in chosen - {"local"}
    if name.startswith(params.API_PREFIX):
        # A request field can name a server for the provider to call, or another provider to pass the request to.
        return isinstance(value, bool | int | float | None)
    return not params.script_path(name, value)


def _add(store: Store, archive: Archive) -> None:
    threads = [
        (
            thread,
            [turn._replace(id=new_id(), status=turn.status if turn.status in ANSWERED else "failed") for turn in turns],
        )
        for thread, turns in archive.threads
    ]
    name = check_name("chat", archive.chat.name)
    if not store.create(archive._replace(threads=threads)):
        raise taken(name)
