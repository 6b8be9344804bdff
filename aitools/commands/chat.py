"""ai-chat: making, choosing and removing chats. `chat_contents` has the subcommands for what is in them."""

import os

import click

from aitools.chat import erase
from aitools.chat.chat import Chat
from aitools.chat.listing import list_chats, list_threads
from aitools.chat.position import Position
from aitools.chat.select import Selection, active_chat, fresh_name, select
from aitools.commands import boundary, chat_contents, options, shell_init, talk
from aitools.commands.base import Group, pass_console
from aitools.core import state
from aitools.core.errors import UsageError
from aitools.core.records import DEFAULT_CHAT, MAIN_THREAD, check_name
from aitools.store.choose import open_store
from aitools.store.ledger import move_usage
from aitools.store.protocol import taken
from aitools.terminal import listing
from aitools.terminal.console import Console, write_json, write_line

_no_use = click.option("--no-use", is_flag=True, help="Leave the active chat as it is.")


@click.group(
    "ai-chat", cls=Group, examples=["ai-chat", 'ai-chat new work --system "You review Terraform."', "ai-chat show"]
)
def cli() -> None:
    """Manage chats.

    A chat has parameters, tools, a state and one or more threads, each with its own history.
    Every terminal, job and program has its own active chat.
    """


@cli.command(examples=["ai-chat new work", """ai-chat new nightly --no-use --exist-ok --state '{"runs": 0}'"""])
@click.argument("name", required=False)
@click.option("-s", "--system", metavar="TEXT", help="The chat's system message.")
@click.option("-m", "--model", metavar="MODEL", help="The chat's model, as PROVIDER:MODEL.")
@click.option("--state", "first_state", metavar="JSON", help="The chat's first state, a JSON object.")
@_no_use
@click.option("--exist-ok", is_flag=True, help="If the chat exists, leave its settings as they are and go on.")
@pass_console
def new(
    console: Console,
    name: str | None,
    system: str | None,
    model: str | None,
    first_state: str | None,
    no_use: bool,
    exist_ok: bool,
) -> None:
    """Create a chat and make it active. With no NAME, make one up and print it."""
    chat = Chat(open_store(), fresh_name("chat-") if name is None else name)
    params = options.param_flags({"system": system, "model": model})
    if not chat.create(params, state.read_object(first_state, "--state") if first_state else {}) and not exist_ok:
        raise UsageError(f"there is already a chat named {chat.name!r}; go there with 'ai-chat use', or add --exist-ok")
    if name is None:
        write_line(chat.name)
    if not no_use:
        _activate(console, chat.name, None)


@cli.command(examples=["ai-chat use work", "ai-chat use work -t legal"])
@click.argument("name", metavar="CHAT")
@options.thread_option
@pass_console
def use(console: Console, name: str, thread: str | None) -> None:
    """Make a chat active in this terminal or job."""
    select(name, thread or MAIN_THREAD)
    _activate(console, name, thread)


@cli.command(examples=["ai-chat current", "ai-chat current --json"])
@options.json_option
def current(as_json: bool) -> None:
    """Print the active chat's name. --json adds the thread."""
    selection = Selection(None, None)
    if as_json:
        write_json({"chat": selection.chat.name, "thread": selection.current_thread().name})
    else:
        write_line(selection.chat.name)


@cli.command("list", examples=["ai-chat list --json"])
@options.json_option
@pass_console
def list_command(console: Console, as_json: bool) -> None:
    """List the chats, with a star on the active one."""
    rows = list_chats(open_store(), active_chat() or "", console.notify)
    listing.show(rows, ["name", "threads", "turns", "used", "model"], as_json)


@cli.command(examples=["ai-chat threads", "ai-chat threads -c work --json"])
@options.chat_options
@options.json_option
def threads(chat: str | None, thread: str | None, as_json: bool) -> None:
    """List a chat's threads, the latest first, with a star on the current one. In JSON the latest is last."""
    selection = Selection(chat, thread)
    selection.require()
    rows = list_threads(
        selection.chat, None if selection.is_ambiguous else selection.thread.name, newest_first=not as_json
    )
    listing.show(rows, ["name", "turns", "used"], as_json)


@cli.command(examples=["ai-chat fork experiment", "ai-chat fork contracts -c work -t legal"])
@click.argument("name", required=False)
@options.chat_options
@_no_use
@pass_console
def fork(console: Console, name: str | None, chat: str | None, thread: str | None, no_use: bool) -> None:
    """Copy the chat, or with -t just one thread of it, to a new chat NAME, and go on there."""
    from aitools.chat import archive

    selection = Selection(chat, thread)
    selection.require()
    copy = fresh_name("chat-") if name is None else name
    goes_on_in = None if no_use else selection.current_thread().name
    archive.fork(selection.chat, selection.named_thread, copy)
    if name is None:
        write_line(copy)
    if goes_on_in:
        _activate(console, copy, goes_on_in)


@cli.command(examples=["ai-chat mv work old-work"])
@click.argument("old", metavar="CHAT")
@click.argument("name", metavar="NEW")
@pass_console
def mv(console: Console, old: str, name: str) -> None:
    """Rename a chat. Terminals and jobs that are in it stay in it."""
    chat = Chat.load(old)
    chat.ensure()
    if not chat.store.rename(old, check_name("chat", name)):
        raise taken(name)
    Position(settle=False).redirect(old, name)
    move_usage(chat.store, old, name)
    console.note(f"renamed chat {old!r} to {name!r}")


@cli.command(examples=["ai-chat rm old-work", "ai-chat rm work -t legal"])
@click.argument("names", metavar="CHAT...", nargs=-1, required=True)
@options.thread_option
@pass_console
def rm(console: Console, names: tuple[str, ...], thread: str | None) -> None:
    """Erase chats for good, or with -t one thread."""
    store = open_store()
    stored = store.names()  # a chat is not read first, so that a damaged one can be erased too
    chats = [Chat(store, name) if name in stored else Chat.load(name, store=store) for name in dict.fromkeys(names)]
    for chat in chats if thread is not None else ():
        select(chat.name, thread).chat.store.close()
    with erase.erasing(store):
        for chat in chats:
            if chat.name not in stored:
                chat.ensure()
            if thread is not None:
                store.erase_threads(chat.name, [thread], keep_empty=False)
                console.note(f"erased thread {thread!r} of chat {chat.name!r}")
            else:
                erase.remove(chat)
                Position(settle=False).redirect(chat.name, None)
                console.note(f"erased chat {chat.name!r}; whoever was in it is now in {DEFAULT_CHAT!r}")


def _activate(console: Console, name: str, thread: str | None) -> None:
    Position(settle=False).choose(name, thread)
    console.note(f"now in chat {name!r}")
    if (os.environ.get("AITOOLS_CHAT") or name) != name:
        console.warn("AITOOLS_CHAT is set, and wins over the active chat")


for command in (talk.talk, *chat_contents.COMMANDS, shell_init.shell_init):
    cli.add_command(command)


def main() -> None:
    boundary.run(cli)
