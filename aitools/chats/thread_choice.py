"""A send from a terminal, script or job gets its thread here, and moves that caller's position."""

from bisect import bisect
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Literal

from aitools.ask.question import Question
from aitools.ask.send_options import SendOptions
from aitools.chats.position import Selection, fresh_name, is_generated_name, recent_threads
from aitools.chats.sending import TurnRecorder, send
from aitools.chats.threads import Thread
from aitools.core.errors import AitoolsError, StoreError
from aitools.core.events import Event, Notice
from aitools.core.records import ANSWERED, new_id
from aitools.secrets.masker import Masker

Placement = Literal["auto", "new", "continue"]
"""A send starts a thread (--new), continues the current one (-C), or leaves the choice to `_leaves_thread`."""


def send_as_caller(selection: Selection, options: SendOptions, placement: Placement) -> Generator[Event, None, None]:
    """Send on the caller's thread, or on a new one, which then becomes the caller's."""
    thread, on_begin = _pick_thread(selection, options, placement)
    return send(thread, options, on_begin)


def record_failure(selection: Selection, options: SendOptions, placement: Placement, error: AitoolsError) -> None:
    """Record a send that failed before it began, so that a follow-up or retry does not take the turn before it."""
    thread, on_begin = _pick_thread(selection, options, placement)
    question = Question.unread(options, Masker(thread.resolve()["mask_secrets"]))
    with suppress(type(error)), TurnRecorder(thread, question, None, on_begin):
        raise error


def _pick_thread(selection: Selection, options: SendOptions, placement: Placement) -> tuple[Thread, Callable[[], None]]:
    """Return the send's thread, and a function to call once its turn is on record."""
    if options.saves:
        selection.announce(options.notify)
    else:
        selection.require()
    data_starts_thread = placement == "auto" and _leaves_thread(selection, options)
    starts_thread = data_starts_thread or placement == "new"
    if options.skip_empty and options.data is None:  # Nothing will be sent, so an ambiguous position is no error.
        if starts_thread:
            _leave_old_data(selection, options)
        return selection.thread, lambda: None
    if data_starts_thread and options.saves and not options.stdin_was_empty:
        options.notify(Notice("note", "new data starts a new thread; -C continues the current one"))
    needs_history = options.history or options.retry
    if starts_thread or (selection.is_ambiguous and not needs_history):
        return _new_thread(selection, options)
    return _follow_up_thread(selection, options, joins=placement == "continue"), lambda: None


def _leave_old_data(selection: Selection, options: SendOptions) -> None:
    """Move the caller to an empty thread after a skipped send, so that a follow-up is not about the older data."""
    if options.saves and not selection.is_ambiguous:
        with suppress(StoreError):
            selection.position.follow(selection.chat.name, fresh_name())


def _new_thread(selection: Selection, options: SendOptions) -> tuple[Thread, Callable[[], None]]:
    """Return a new thread, and a function that makes it the caller's."""
    thread = selection.chat.thread(fresh_name())

    def follow() -> None:
        try:
            selection.position.follow(thread.chat.name, thread.name)
        except StoreError as error:
            options.notify(Notice("warning", f"a follow-up will need '-t {thread.name}': {error}"))

    return thread, follow


def _leaves_thread(selection: Selection, options: SendOptions) -> bool:
    """Tell whether the send brings new data that starts a new thread. Piped text alone is a question, not data."""
    is_data = options.attachments or (options.has_data and (options.prompt or "system" in options.params))
    if not is_data or selection.named_thread or not (options.history or options.save):
        return False
    return bool(selection.thread.resolve(options.params)["pipe_starts_thread"])


def _follow_up_thread(selection: Selection, options: SendOptions, *, joins: bool) -> Thread:
    """Return the thread for a follow-up.

    If a concurrent script has already continued that thread, the result is a copy of it as it stood before. With
    `joins`, a caller that has no thread yet takes the chat's latest one.
    """
    chat, position = selection.chat, selection.position
    if selection.named_thread:
        return selection.thread
    if joins and not position.has_thread(chat.name) and (latest := recent_threads(chat, 1)):
        with suppress(StoreError):
            if options.saves:
                position.follow(chat.name, latest[0])
        return chat.thread(latest[0])
    thread = selection.current_thread()
    if not (options.saves and is_generated_name(thread.name)):  # A thread that the user named is shared, never copied.
        return thread
    try:
        with position.edit():
            source, since = selection.current_thread(), position.threads(chat.name).shared_since()
            thread = source if since is None else chat.thread(fresh_name())
            position.note(chat.name, thread.name, is_inherited=True)
    except StoreError:  # If notes cannot be written, no concurrent script has left one either.
        return selection.current_thread()
    if since is not None:
        _copy_thread(source, thread, since)
    return thread


def _copy_thread(source: Thread, target: Thread, before: float) -> None:
    """Copy a thread's parameters, and the answered turns that were created before the time `before`."""
    if params := dict(source.params):
        target.params.edit(lambda own: own.update(params))
    turns = [turn for turn in source.turns() if turn.created < before and turn.status in ANSWERED][::-1]
    numbers = [turn.seq for turn in turns]
    for turn in turns:
        cut = turn.cut._replace(floor=bisect(numbers, turn.cut.floor))  # The copies get new sequence numbers.
        target.chat.store.begin(target.chat.name, target.name, turn._replace(id=new_id(), cut=cut))
