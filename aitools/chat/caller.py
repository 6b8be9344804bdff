"""A send from a terminal, script or job: which thread it goes to, and how that caller's position follows it."""

from collections.abc import Generator
from typing import Literal

from aitools.chat.options import SendOptions
from aitools.chat.select import Choice, fresh_name
from aitools.chat.send import send
from aitools.core.errors import StoreError
from aitools.core.events import Event, Notice

Placement = Literal["auto", "new", "continue"]


def send_as_caller(choice: Choice, options: SendOptions, placement: Placement) -> Generator[Event, None, None]:
    """`send` on the chosen thread, or on a new one, which then becomes the caller's."""
    if options.saves:
        choice.announce(options.notify)
    else:
        choice.require()
    leaves = placement == "auto" and _leaves_thread(choice, options)
    if leaves and options.saves and not options.stdin_was_empty:
        options.notify(Notice("note", "new data starts a new thread; -C continues the current one"))
    if not leaves and placement != "new":
        return send(choice.thread, options)
    thread = choice.chat.thread(fresh_name())

    def follow() -> None:
        try:
            choice.position.follow(thread.chat.name, thread.name)
        except StoreError as error:
            options.notify(Notice("warning", f"a follow-up will need '-t {thread.name}': {error}"))

    return send(thread, options, follow)


def _leaves_thread(choice: Choice, options: SendOptions) -> bool:
    """Whether new data should leave old data behind. Piped text with no instruction beside it is just a question."""
    is_data = options.attachments or (options.has_data and (options.prompt or "system" in options.params))
    if not is_data or choice.named_thread or not (options.history or options.save):
        return False
    return bool(choice.thread.resolve(options.params)["pipe_starts_thread"])
