"""What a store does. Each method is atomic, and none holds a lock after it returns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from aitools.core.errors import UsageError
from aitools.core.records import Archive, ChatRecord, Spend, ThreadRecord, Turn

Change = Callable[[dict[str, Any]], dict[str, Any]]


class Store(Protocol):
    def names(self) -> list[str]:
        """The chats, in order of name."""

    def chat(self, name: str) -> ChatRecord | None: ...

    def create(self, archive: Archive) -> bool:
        """Add a chat with all that it holds. False if the name is taken."""

    def archive(self, name: str, thread: str | None = None, holding: str = "") -> Archive | None:
        """A chat with all its threads, or just one, less what a reset hid.

        To spare a search some work, turns that lack the text `holding`, in any letter case, may be left out.
        """

    def update(self, name: str, change: Callable[[ChatRecord], ChatRecord]) -> None:
        """Change a chat's parameters, tools or state."""

    def rename(self, old: str, new: str) -> bool:
        """False if the new name is taken."""

    def remove(self, name: str) -> None: ...

    def lock_state(self, name: str) -> AbstractContextManager[None]:
        """Wait for this chat's state lock, which holds up nothing but its other users."""

    def threads(self, chat: str) -> list[ThreadRecord]:
        """In order of last use."""

    def thread_params(self, chat: str, thread: str) -> dict[str, Any] | None:
        """None if there is no such thread."""

    def update_thread(self, chat: str, thread: str, change: Change) -> None:
        """Change a thread's parameters, creating the thread if need be."""

    def begin(self, chat: str, thread: str, turn: Turn) -> Turn:
        """Put a turn at the end of a thread, creating the thread if need be. Returns it with its `seq`."""

    def save(self, chat: str, turn: Turn) -> bool:
        """Record a begun turn's progress or end. One that was reset stays reset; False if it was erased."""

    def turns(self, chat: str, thread: str, *, with_data: bool = False) -> Iterator[Turn]:
        """Newest first, read only as far as they are taken."""

    def reset(self, chat: str, thread: str | None, kept: dict[str, Any]) -> int:
        """Hide the turns of a thread, or of all, and count them. `kept` is given back by `unreset`."""

    def unreset(self, chat: str, thread: str | None) -> dict[str, Any] | None:
        """Take back the last reset, or the last of just this thread. None if there is none."""

    def erase_turn(self, chat: str, turn_id: str) -> None: ...

    def erase_threads(self, chat: str, threads: Sequence[str], *, keep_empty: bool) -> None:
        """Erase these threads' turns, hidden ones too, and unless `keep_empty` the threads themselves."""

    def erase_resets(self, chat: str, before: float) -> None:
        """Erase for good what was reset before this time."""

    def scrub(self) -> bool:
        """Clear what was erased out of the store's files. False if some of it may still be there."""

    def spend(self, chat: str, spent: Sequence[Spend]) -> None:
        """Add to the usage that a chat holds itself. Calls are counted there only if the store has no `ledger`."""

    def spending(self, chat: str) -> list[Spend]: ...

    def close(self) -> None: ...


def vanished(chat: str) -> UsageError:
    return UsageError(f"no chat named {chat!r}; it may just have been removed or renamed")


def taken(chat: str) -> UsageError:
    return UsageError(f"there is already a chat named {chat!r}; choose another name")
