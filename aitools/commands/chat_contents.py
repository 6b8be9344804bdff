"""ai-chat: the subcommands that read, move or erase what is in chats."""

import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import BinaryIO

import click

from aitools.chat import erase
from aitools.chat.chat import Chat
from aitools.chat.listing import context_finder, readable_chats, search_chats
from aitools.chat.select import Selection
from aitools.commands import options
from aitools.commands.base import Command, pass_console
from aitools.core import values
from aitools.core.errors import Status, UsageError
from aitools.store.choose import open_store
from aitools.store.ledger import ledger_of
from aitools.store.scan import scanner
from aitools.terminal import listing, pager
from aitools.terminal.console import Console
from aitools.terminal.safe import one_line

_USAGE_KEYS = ["chat", "model", "day"]

_only_chat = click.option("-c", "--chat", metavar="CHAT", help="Only this chat, instead of all.")


@click.command(cls=Command, examples=["ai-chat show", "ai-chat show work -t legal --full"])
@click.argument("name", metavar="[CHAT]", required=False)
@options.chat_options
@click.option("--full", is_flag=True, help="Show piped data and tool results whole.")
@options.json_option
def show(name: str | None, chat: str | None, thread: str | None, full: bool, as_json: bool) -> None:
    """Show the history of every thread, the latest first, and which turns the next request would carry.

    On a terminal it is rendered, and a long one goes through PAGER.
    """
    from aitools.chat import archive
    from aitools.terminal import transcript

    selection = _chosen(name, chat, thread)
    shown, carried = selection.chat, context_finder(selection.chat)
    if as_json:
        document = archive.export(shown, selection.named_thread, lambda record, turns: carried(record, turns).ids)
        pager.write_json(document, indent=os.isatty(1))
    else:
        threads = scanner(shown.store).scan(shown.name, selection.named_thread, newest_first=True)
        pager.show(transcript.blocks(shown.record, threads, carried, full=full))


@click.command(cls=Command, examples=["ai-chat undo"])
@options.chat_options
@pass_console
def undo(console: Console, chat: str | None, thread: str | None) -> None:
    """Erase the current thread's last turn for good."""
    selected = _chosen(None, chat, thread).current_thread()
    turn = erase.undo_turn(selected)
    console.note(f"erased from chat {selected.chat.name!r}: {one_line(turn.prompt, 60)}")


@click.command(cls=Command, examples=["ai-chat search terraform", 'ai-chat search "disk full" -c work --json'])
@click.argument("words", nargs=-1, required=True)
@_only_chat
@click.option("-t", "--thread", metavar="THREAD", help="Only threads of this name.")
@options.json_option
@pass_console
def search(console: Console, words: tuple[str, ...], chat: str | None, thread: str | None, as_json: bool) -> int:
    """Find text in all chats, in any letter case. The status is 1 if it is nowhere."""
    rows = search_chats(_chats(chat, console), thread, " ".join(words))
    first = next(rows, None)
    listing.show(chain([first], rows) if first else [], ["chat", "thread", "turn", "role", "text"], as_json)
    return Status.OK if first else Status.NO


@click.command(cls=Command, examples=["ai-chat export work > work.json", "ai-chat export --markdown > notes.md"])
@click.argument("name", metavar="[CHAT]", required=False)
@options.chat_options
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a transcript instead.")
@options.json_option
def export(name: str | None, chat: str | None, thread: str | None, as_markdown: bool, as_json: bool) -> None:
    """Print a chat as JSON that import takes back."""
    from aitools.chat import archive
    from aitools.terminal import transcript

    if as_markdown and as_json:
        raise UsageError("--markdown cannot be used with --json")
    selection = _chosen(name, chat, thread)
    if as_markdown:
        threads = scanner(selection.chat.store).scan(selection.chat.name, selection.named_thread)
        pager.write_blocks(transcript.blocks(selection.chat.record, threads, None, full=True))
    else:
        pager.write_json(archive.export(selection.chat, selection.named_thread), indent=True)


@click.command(
    "import", cls=Command, examples=["ai-chat import work.json", "ai-chat export work | ai-chat import --name copy"]
)
@click.argument("file", type=click.File("rb"), default="-")
@click.option("-c", "--chat", "--name", "name", metavar="NAME", help="Store it under this name.")
@pass_console
def import_chat(console: Console, file: BinaryIO, name: str | None) -> None:
    """Add an exported chat, from FILE or stdin.

    Tools, scripts, api.* values other than numbers and switches, and a model at a provider that you have not chosen
    are left out, with a warning.
    """
    from aitools.chat import archive

    if os.isatty(file.fileno()):
        raise UsageError("name a file, or pipe in what 'ai-chat export' printed")
    console.note(f"imported chat {archive.import_chat(open_store(), file, file.name, name, console.notify)!r}")


@click.command(
    cls=Command, examples=["ai-chat prune --older-than 30d", "ai-chat prune -c default --older-than 12h --dry-run"]
)
@click.option("--older-than", metavar="AGE", required=True, help="Such as 90m, 12h, 30d or 8w.")
@_only_chat
@click.option("--dry-run", is_flag=True, help="List the threads, and erase nothing.")
@options.json_option
@pass_console
def prune(console: Console, older_than: str, chat: str | None, dry_run: bool, as_json: bool) -> None:
    """Erase for good the history of threads that have lain unused for AGE, and resets as old. Settings stay."""
    try:
        before = time.time() - values.age(older_than)
    except ValueError:
        raise UsageError(f"--older-than takes an age such as 90m, 12h, 30d or 8w, not {older_than!r}") from None
    chats = [each for each in _chats(chat, console) if each.exists]
    count = 0

    def erased() -> Iterator[dict[str, str]]:
        nonlocal count
        for each in chats:
            for name in erase.prune(each, before, dry=dry_run):
                count += 1
                yield {"chat": each.name, "thread": name}

    if dry_run:
        listing.show(erased(), ["chat", "thread"], as_json)
        return
    with erase.erasing(chats[0].store if chats else open_store()):
        rows = erased()
        if as_json:
            with suppress(BrokenPipeError):
                listing.show(rows, ["chat", "thread"], as_json)
        deque(rows, maxlen=0)  # the erasing goes on to the end, whether or not anyone reads of it
    if chats:
        console.note(f"erased {values.counted(count, 'thread')}")


@click.command(
    cls=Command,
    examples=["ai-chat usage", "ai-chat usage --by model --since 7d", "ai-chat usage -c work --by month --json"],
)
@_only_chat
@click.option(
    "--by", "keys", type=click.Choice([*_USAGE_KEYS, "month"]), multiple=True, help="Add up by this alone; repeatable."
)
@click.option("--since", metavar="DAY", help="From this day, month or age on: 2027-01-15, 2027-01, today, 7d.")
@options.json_option
@pass_console
def usage(console: Console, chat: str | None, keys: tuple[str, ...], since: str | None, as_json: bool) -> None:
    """Show calls, tokens and US dollars by chat, model and day, with a total.

    Every model call is counted, also under --temp and in the library, and the count outlives its chat.
    """
    from aitools.costs import report
    from aitools.terminal import spending

    store, chosen = open_store(), list(dict.fromkeys(keys)) or _USAGE_KEYS
    is_erased = chat is not None and chat not in store.names() and any(ledger_of(store).entries(chat=chat))
    chats = () if is_erased else (each.name for each in _chats(chat, console))
    entries = report.read_entries(store, chats, chat, "" if since is None else report.first_day(since))
    rows = report.add_up(entries, chosen)
    if as_json:
        listing.show(rows, (), as_json)
    elif rows:
        spending.show(rows, *report.add_up(entries, ()), keys=chosen)
        for remark in report.remarks(entries):
            console.note(remark)


def _chosen(name: str | None, chat: str | None, thread: str | None) -> Selection:
    if None not in (name, chat) and name != chat:
        raise UsageError("name the chat once: as an argument or with --chat")
    selection = Selection(chat if name is None else name, thread)
    selection.require()
    return selection


def _chats(name: str | None, console: Console) -> Iterable[Chat]:
    return readable_chats(open_store(), console.notify) if name is None else [Chat.load(name)]


COMMANDS = (show, undo, search, export, import_chat, prune, usage)
