"""ai-chat makes, chooses and removes chats, and reads, moves or erases what is in them."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import click

import aitools
from aitools.ask import option_table
from aitools.chats import manage
from aitools.chats.manage import context_finder, list_chats, list_threads, readable_chats, search_chats
from aitools.chats.position import Position, Selection, active_chat, fresh_name, select
from aitools.chats.threads import Chat
from aitools.commands import boundary, options
from aitools.commands.base import Group, pass_console
from aitools.core import chat_state, values
from aitools.core.errors import Status, UsageError
from aitools.core.records import DEFAULT_CHAT, MAIN_THREAD, check_name
from aitools.store.choose import open_store
from aitools.store.protocol import ledger_usage, taken
from aitools.terminal import listing
from aitools.terminal.console import Console, one_line, write_json, write_line

_USAGE_KEYS = ["chat", "model", "day"]
_PROMPT_WIDTH = 60  # A note that quotes a prompt then fits on about one line.

_only_chat = click.option("-c", "--chat", metavar="CHAT", help="Only this chat, instead of all.")

SCRIPTS = {"bash": "aitools.bash", "zsh": "aitools.zsh", "fish": "aitools.fish"}
EXAMPLES = ('eval "$(ai-chat shell-init bash)"', 'eval "$(ai-chat shell-init zsh)"', "ai-chat shell-init fish | source")

# An empty entry in MANPATH stands for the system's own pages.
_POSIX = """source {script}
case ":${{MANPATH-}}:" in *:{pages}:*) ;; *) export MANPATH={pages}:"${{MANPATH-}}" ;; esac"""
_FISH = """source {script}
set -q MANPATH; or set -gx MANPATH ''
contains -- {pages} $MANPATH; or set -gx MANPATH {pages} $MANPATH"""

# The options of talk are ai-send's own. These apply only to the question that the piped data goes with.
_FOR_DATA = ("continue", "format", "input", "fields", "encoding", "header", "since", "until", "attach")
_TALK_OPTIONS = (
    *(each for name, each in option_table.by_name(option_table.SEND).items() if name in ("new", *_FOR_DATA)),
    *option_table.SEND["Tools"],
    option_table.CHAT,
    option_table.THREAD,
    option_table.MODEL,
    option_table.SYSTEM,
    option_table.PARAM,
)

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
    if not chat.create(params, chat_state.read_object(first_state, "--state") if first_state else {}) and not exist_ok:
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
    from aitools.chats import archive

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
    manage.move_usage(chat.store, old, name)
    console.note(f"renamed chat {old!r} to {name!r}")


@cli.command(examples=["ai-chat rm old-work", "ai-chat rm work -t legal"])
@click.argument("names", metavar="CHAT...", nargs=-1, required=True)
@options.thread_option
@pass_console
def rm(console: Console, names: tuple[str, ...], thread: str | None) -> None:
    """Erase chats for good, or with -t one thread."""
    store = open_store()
    stored = store.names()  # A chat is not read first, so that a damaged one can be erased too.
    chats = [Chat(store, name) if name in stored else Chat.load(name, store=store) for name in dict.fromkeys(names)]
    if thread is not None:  # Every chat must have the thread before any is changed.
        for chat in chats:
            select(chat.name, thread).chat.store.close()
    with manage.erasing(store):
        for chat in chats:
            if chat.name not in stored:
                chat.ensure()
            if thread is not None:
                store.erase_threads(chat.name, [thread], keep_empty=False)
                console.note(f"erased thread {thread!r} of chat {chat.name!r}")
            else:
                manage.remove(chat)
                Position(settle=False).redirect(chat.name, None)
                console.note(f"erased chat {chat.name!r}; whoever was in it is now in {DEFAULT_CHAT!r}")


@cli.command(
    examples=["ai-chat talk", "ai-chat talk -c work -t legal", 'git diff | ai-chat talk "what could break?"'],
)
@click.argument("prompt", nargs=-1)
@options.from_table(*_TALK_OPTIONS)
@pass_console
def talk(console: Console, /, prompt: tuple[str, ...], **_options: Any) -> None:
    """Hold a conversation at a prompt.

    PROMPT is the first question, and piped data goes with the first question. Enter sends, and Alt-Enter starts a new
    line. Ctrl-C stops an answer, and Ctrl-D leaves. /help lists the slash commands.
    """
    from aitools.commands.repl import Repl

    typed = options.only_typed(click.get_current_context())
    for_data = {name: typed.pop(name) for name in _FOR_DATA if name in typed}
    Repl(typed, for_data, console).run(" ".join(prompt))


@cli.command(examples=["ai-chat show", "ai-chat show work -t legal --full"])
@click.argument("name", metavar="[CHAT]", required=False)
@options.chat_options
@click.option("--full", is_flag=True, help="Show piped data and tool results whole.")
@options.json_option
def show(name: str | None, chat: str | None, thread: str | None, full: bool, as_json: bool) -> None:
    """Show the history of every thread, the latest first, and which turns the next request would carry.

    On a terminal it is rendered, and a long one goes through PAGER.
    """
    from aitools.chats import archive

    selection = _chosen(name, chat, thread)
    shown, carried = selection.chat, context_finder(selection.chat)
    if as_json:
        document = archive.export(shown, selection.named_thread, lambda record, turns: carried(record, turns).ids)
        listing.write_json(document, indent=os.isatty(1))
    else:
        threads = shown.store.scan(shown.name, selection.named_thread, newest_first=True)
        listing.show_document(archive.transcript(shown.record, threads, carried, full=full))


@cli.command(examples=["ai-chat undo"])
@options.chat_options
@pass_console
def undo(console: Console, chat: str | None, thread: str | None) -> None:
    """Erase the current thread's last turn for good."""
    selected = _chosen(None, chat, thread).current_thread()
    turn = manage.undo_turn(selected)
    console.note(f"erased from chat {selected.chat.name!r}: {one_line(turn.prompt, _PROMPT_WIDTH)}")


@cli.command(examples=["ai-chat search terraform", 'ai-chat search "disk full" -c work --json'])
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


@cli.command(examples=["ai-chat export work > work.json", "ai-chat export --markdown > notes.md"])
@click.argument("name", metavar="[CHAT]", required=False)
@options.chat_options
@click.option("--markdown", "as_markdown", is_flag=True, help="Print a transcript instead.")
@options.json_option
def export(name: str | None, chat: str | None, thread: str | None, as_markdown: bool, as_json: bool) -> None:
    """Print a chat as JSON that import takes back."""
    from aitools.chats import archive

    if as_markdown and as_json:
        raise UsageError("--markdown cannot be used with --json")
    selection = _chosen(name, chat, thread)
    if as_markdown:
        threads = selection.chat.store.scan(selection.chat.name, selection.named_thread)
        listing.write_blocks(archive.transcript(selection.chat.record, threads, None, full=True))
    else:
        listing.write_json(archive.export(selection.chat, selection.named_thread), indent=True)


@cli.command("import", examples=["ai-chat import work.json", "ai-chat export work | ai-chat import --name copy"])
@click.argument("file", type=click.File("rb"), default="-")
@click.option("-c", "--chat", "--name", "name", metavar="NAME", help="Store it under this name.")
@pass_console
def import_chat(console: Console, file: BinaryIO, name: str | None) -> None:
    """Add an exported chat, from FILE or stdin.

    Tools, scripts, api.* values other than numbers and switches, and a model at a provider that you have not chosen
    are left out, with a warning.
    """
    from aitools.chats import archive

    if os.isatty(file.fileno()):
        raise UsageError("name a file, or pipe in what 'ai-chat export' printed")
    console.note(f"imported chat {archive.import_chat(open_store(), file, file.name, name, console.notify)!r}")


@cli.command(examples=["ai-chat prune --older-than 30d", "ai-chat prune -c default --older-than 12h --dry-run"])
@click.option("--older-than", metavar="AGE", required=True, help="Such as 90m, 12h, 30d or 8w, or a date.")
@_only_chat
@click.option("--dry-run", is_flag=True, help="List the threads, and erase nothing.")
@options.json_option
@pass_console
def prune(console: Console, older_than: str, chat: str | None, dry_run: bool, as_json: bool) -> None:
    """Erase for good the history of threads that have lain unused for AGE, and resets as old. Settings stay."""
    before = manage.prune_cutoff(older_than)
    chats = [each for each in _chats(chat, console) if each.exists]
    count = 0

    def erased() -> Iterator[dict[str, str]]:
        nonlocal count
        for each in chats:
            for name in manage.prune(each, before, dry=dry_run):
                count += 1
                yield {"chat": each.name, "thread": name}

    if dry_run:
        listing.show(erased(), ["chat", "thread"], as_json)
        return
    with manage.erasing(chats[0].store if chats else open_store()):
        rows = erased()
        if as_json:
            with suppress(BrokenPipeError):
                listing.show(rows, ["chat", "thread"], as_json)
        deque(rows, maxlen=0)  # The erasing goes on to the end, whether or not anyone reads the list.
    if chats:
        console.note(f"erased {values.counted(count, 'thread')}")


@cli.command(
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
    from aitools.costs import spending

    store, chosen = open_store(), list(dict.fromkeys(keys)) or _USAGE_KEYS
    is_erased = chat is not None and chat not in store.names() and bool(ledger_usage(store, chat))
    chats = () if is_erased else (each.name for each in _chats(chat, console))
    entries = spending.read_entries(store, chats, chat, "" if since is None else spending.first_day(since))
    rows = spending.add_up(entries, chosen)
    if as_json:
        listing.show(rows, (), as_json)
    elif rows:
        listing.show_spending(rows, *spending.add_up(entries, ()), keys=chosen)
        for remark in spending.remarks(entries):
            console.note(remark)


@cli.command("shell-init", examples=EXAMPLES)
@click.argument("shell", type=click.Choice(list(SCRIPTS)))
def shell_init(shell: str) -> None:
    """Print shell code that turns on tab completion and the manual pages of all the commands.

    Put the example for your shell in ~/.bashrc, ~/.zshrc or ~/.config/fish/config.fish.
    """
    import shlex

    def quote(path: Path) -> str:
        return shlex.quote(str(path)).replace("\\", "\\\\" if shell == "fish" else "\\")

    scripts, pages = _installed()
    write_line(
        (_FISH if shell == "fish" else _POSIX).format(script=quote(scripts / SCRIPTS[shell]), pages=quote(pages))
    )


def _installed() -> tuple[Path, Path]:
    """Return the folders of the scripts and the man pages: at the top of a checkout, or else under the prefix."""
    above = Path(aitools.__file__).parents[1:]
    candidates = [(above[0] / "completions", above[0] / "man")]
    candidates += [(prefix / "share/aitools/completions", prefix / "share/man") for prefix in above]
    for scripts, pages in candidates:
        if (scripts / SCRIPTS["bash"]).exists():
            return scripts, pages
    raise UsageError("share/aitools/completions is missing from this installation; install aitools again")


def _chosen(name: str | None, chat: str | None, thread: str | None) -> Selection:
    """Return the existing chat that is named as an argument or with --chat, or else the active one."""
    if None not in (name, chat) and name != chat:
        raise UsageError("name the chat once: as an argument or with --chat")
    selection = Selection(chat if name is None else name, thread)
    selection.require()
    return selection


def _chats(name: str | None, console: Console) -> Iterable[Chat]:
    """Return the named chat, or else all that can be read."""
    return readable_chats(open_store(), console.notify) if name is None else [Chat.load(name)]


def _activate(console: Console, name: str, thread: str | None) -> None:
    """Make a chat the caller's active one, and say so."""
    Position(settle=False).choose(name, thread)
    console.note(f"now in chat {name!r}")
    if (os.environ.get("AITOOLS_CHAT") or name) != name:
        console.warn("AITOOLS_CHAT is set, and wins over the active chat")


def main() -> None:
    boundary.run(cli)
