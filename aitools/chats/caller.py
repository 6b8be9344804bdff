"""This module picks the thread for a send from a terminal, script or job, and moves that caller's position."""

from bisect import bisect
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Literal

from aitools.ask.question import Question
from aitools.ask.send_options import SendOptions
from aitools.chats.position import Selection, fresh_name, is_made_up, recent_threads
from aitools.chats.sending import TurnRecorder, send
from aitools.chats.threads import Thread
from aitools.core.errors import AitoolsError, StoreError
from aitools.core.events import Event, Notice
from aitools.core.stored import ANSWERED, new_id
from aitools.secrets.masker import Masker

Placement = Literal["auto", "new", "continue"]


def send_as_caller(selection: Selection, options: SendOptions, placement: Placement) -> Generator[Event, None, None]:
    """`send` on the caller's thread, or on a new one, which then becomes the caller's."""
    thread, on_begin = _place(selection, options, placement)
    return send(thread, options, on_begin)


def record_failure(selection: Selection, options: SendOptions, placement: Placement, error: AitoolsError) -> None:
    """Make a send that failed before it could start the last question, so that nothing takes the one before for it."""
    thread, on_begin = _place(selection, options, placement)
    question = Question.unread(options, Masker(thread.resolve()["mask_secrets"]))
    with suppress(type(error)), TurnRecorder(thread, question, None, on_begin):
        raise error


def _place(selection: Selection, options: SendOptions, placement: Placement) -> tuple[Thread, Callable[[], None]]:
    """The send's thread, and what to do once its turn is on record."""
    if options.saves:
        selection.announce(options.notify)
    else:
        selection.require()
    leaves = placement == "auto" and _leaves_thread(selection, options)
    if options.skip_empty and options.data is None:  # nothing will be sent, so no thread need be meant
        if options.saves and (leaves or placement == "new") and not selection.is_ambiguous:
            with suppress(StoreError):  # a follow-up must not be taken to be about the older data
                selection.position.follow(selection.chat.name, fresh_name())
        return selection.thread, lambda: None
    if leaves and options.saves and not options.stdin_was_empty:
        options.notify(Notice("note", "new data starts a new thread; -C continues the current one"))
    follows_nothing = not (options.history or options.retry) and selection.is_ambiguous
    if not (leaves or follows_nothing or placement == "new"):
        return _followed(selection, options, joins=placement == "continue"), lambda: None
    thread = selection.chat.thread(fresh_name())

    def follow() -> None:
        try:
            selection.position.follow(thread.chat.name, thread.name)
        except StoreError as error:
            options.notify(Notice("warning", f"a follow-up will need '-t {thread.name}': {error}"))

    return thread, follow


def _leaves_thread(selection: Selection, options: SendOptions) -> bool:
    """Whether new data should leave old data behind. Piped text with no instruction beside it is just a question."""
    is_data = options.attachments or (options.has_data and (options.prompt or "system" in options.params))
    if not is_data or selection.named_thread or not (options.history or options.save):
        return False
    return bool(selection.thread.resolve(options.params)["pipe_starts_thread"])


def _followed(selection: Selection, options: SendOptions, *, joins: bool) -> Thread:
    """The thread of a follow-up. If another copy of a script has gone on with that, it is a copy as it stood before."""
    chat, position = selection.chat, selection.position
    if selection.named_thread:
        return selection.thread
    if joins and not position.has_thread(chat.name) and (latest := recent_threads(chat, 1)):
        with suppress(StoreError):
            if options.saves:
                position.follow(chat.name, latest[0])
        return chat.thread(latest[0])
    thread = selection.current_thread()
    if not (options.saves and is_made_up(thread.name)):  # a thread with a name that the user chose is meant for all
        return thread
    try:
        with position.edit():
            source, since = selection.current_thread(), position.threads(chat.name).shared_since()
            thread = source if since is None else chat.thread(fresh_name())
            position.note(chat.name, thread.name, is_inherited=True)
    except StoreError:  # with nowhere to write, no other copy has noted anything either
        return selection.current_thread()
    if since is not None:
        _copy(source, thread, since)
    return thread


def _copy(source: Thread, target: Thread, before: float) -> None:
    if params := dict(source.params):
        target.params.edit(lambda own: own.update(params))
    turns = [turn for turn in source.turns() if turn.created < before and turn.status in ANSWERED][::-1]
    numbers = [turn.seq for turn in turns]
    for turn in turns:
        cut = turn.cut._replace(floor=bisect(numbers, turn.cut.floor))  # the copies are numbered anew
        target.chat.store.begin(target.chat.name, target.name, turn._replace(id=new_id(), cut=cut))
