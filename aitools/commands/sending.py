"""ai-send: from its options and stdin to one send."""

import os
import shlex
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

from aitools.chat import expect
from aitools.chat.chat import Thread
from aitools.chat.equip import chat_toolbox
from aitools.chat.exchange import Exchange, Run
from aitools.chat.question import Question, make_question, read_messages
from aitools.chat.select import Choice, Stdin, fresh_name
from aitools.chat.send import Send, last_question
from aitools.commands.options import approver, param_flags
from aitools.config import settings
from aitools.core import codec
from aitools.core.errors import AitoolsError, Status, StoreError, UsageError, WindowError
from aitools.core.events import Event, ignore
from aitools.core.messages import Usage
from aitools.core.params import Params
from aitools.pipe import stdin
from aitools.pipe.masking import Masker
from aitools.pipe.render import render
from aitools.pipe.text import decode
from aitools.providers.client import Client
from aitools.terminal import answer
from aitools.terminal.console import Console, write_json


class Arguments(NamedTuple):
    prompt: tuple[str, ...]
    chat: str | None
    thread: str | None
    continues: bool
    new: bool
    no_history: bool
    no_save: bool
    temp: bool
    retry: bool
    model: str | None
    system: str | None
    assignments: tuple[str, ...]
    formatter: str | None
    input_kind: str | None
    fields: list[str]
    encoding: str | None
    attachments: tuple[str, ...]
    split: bool
    no_stdin: bool
    skip_empty: bool
    messages: bool
    tool_files: tuple[str, ...]
    no_tools: bool
    yes: bool
    as_json: bool
    schema: str | None
    test: bool
    code: bool
    output: str
    dry_run: bool

    @property
    def saves(self) -> bool:
        return not (self.no_save or self.temp or self.dry_run)

    @property
    def flags(self) -> Params:
        named = {"model": self.model, "system": self.system, "format": self.formatter, "input": self.input_kind}
        return param_flags(self.assignments, **named)


def send(given: Arguments, console: Console) -> int:
    if given.messages:
        return _send_messages(given, console)
    choice = Choice(given.chat, given.thread, settle=given.saves)
    if given.saves:
        choice.announce(console.notify)
    else:
        choice.require()
    piped, kind = _look_at_stdin(given, choice.thread, console)
    if not piped and not _runs_without_data(given, kind == "empty"):
        return Status.OK
    thread = _destination(given, choice, kind, console)
    in_force = thread.resolve(given.flags)
    chat, approve, stored = thread.chat, approver(given.yes), not given.no_tools
    toolbox = chat_toolbox(chat, in_force, console.notify, approve, given.tool_files, stored=stored, save=given.saves)

    def follow() -> None:
        try:
            if thread is not choice.thread:
                choice.position.follow(thread.chat.name, thread.name)
        except StoreError as error:
            console.warn(f"a follow-up will need '-t {thread.name}': {error}")

    with closing(_exchange(given, in_force, console, state=thread.chat.record.state, toolbox=toolbox)) as exchange:
        return _ask(given, piped, thread, exchange, console, follow)


def _ask(
    given: Arguments,
    piped: Iterator[bytes] | None,
    thread: Thread,
    exchange: Exchange,
    console: Console,
    on_begin: Callable[[], None],
) -> int:
    masker, history = exchange.masker(), not (given.no_history or given.temp)
    replaces, question = last_question(thread) if given.retry else (None, None)
    spent: list[Usage] = []
    may_cut_again = given.split and bool(piped or question)
    if may_cut_again:
        from aitools.commands.splitting import ask_in_parts

        text = decode(piped, given.encoding, console.notify) if piped else None
        question = ask_in_parts(given, text, question, exchange, masker, spent, thread, console)
    question = question or _read_question(given, piped, exchange, masker)
    while question:
        sending = Send(thread, exchange, question, masker, history=history, replaces=replaces, spent=spent)
        try:
            events = sending.saved(on_begin) if given.saves else sending.unsaved()
            return _deliver(given, exchange, sending.run, events, masker, console)
        except WindowError as error:
            if not (may_cut_again and question.data and question.prompt) or sending.run.usages:
                raise WindowError(f"{error}\n{_way_out(given, thread, question)}") from error
        # It seemed to fit, and did not. What was spent so far went on record with the failed turn.
        may_cut_again, spent = False, []
        question = ask_in_parts(given, None, question, exchange, masker, spent, thread, console)
    return Status.OK


def _send_messages(given: Arguments, console: Console) -> int:
    in_force = settings.resolve(given.flags)
    masker = Masker(in_force["mask_secrets"])
    document = stdin.read_whole(stdin.chunks(), in_force["max_input"], "stdin")
    if given.skip_empty and not document.strip():
        return Status.OK
    try:
        items = codec.loads("".join(decode([document], given.encoding, console.notify)))
    except ValueError as error:
        raise UsageError(f"--messages needs a JSON array on stdin: {error}") from None
    system, messages = read_messages(items, masker)
    in_force["system"] = given.system or system or in_force["system"]
    with closing(_exchange(given, in_force, console)) as exchange:
        run = exchange.start(messages, masker)
        return _deliver(given, exchange, run, run.events(), masker, console)


def _look_at_stdin(given: Arguments, thread: Thread, console: Console) -> tuple[Iterator[bytes] | None, Stdin]:
    def get_ready() -> None:
        with suppress(AitoolsError):  # reported in due course
            if (in_force := thread.resolve(given.flags))["model"] and not given.dry_run:
                Client(in_force, ignore).warm()

    if given.no_stdin or given.retry or not stdin.is_piped():
        return None, "nothing"
    piped = stdin.wait_for_data(console.notify, get_ready)
    return piped, "empty" if not piped else "data" if given.prompt else "prompt"


def _runs_without_data(given: Arguments, was_piped: bool) -> bool:
    if given.skip_empty:
        return False
    if given.test and was_piped and not given.attachments:
        raise UsageError("stdin was empty, so there is nothing to judge; use -n to ask without data")
    return True


def _destination(given: Arguments, choice: Choice, kind: Stdin, console: Console) -> Thread:
    if not given.new:
        stays = given.continues or given.temp
        reason = None if stays else choice.reason_to_leave(kind, given.flags)
        if not reason:
            return choice.thread
        if given.saves or reason.level == "warning":
            console.notify(reason)
    return choice.chat.thread(fresh_name())


def _exchange(given: Arguments, in_force: Params, console: Console, **more: Any) -> Exchange:
    plain = expect.VERDICT if given.test else expect.CODE if given.code else None
    expected = expect.from_options(given.as_json, given.schema) or plain
    return Exchange(
        in_force, expect=expected, notify=console.notify, dry=given.dry_run, for_person=os.isatty(1), **more
    )


def _read_question(
    given: Arguments, piped: Iterator[bytes] | None, exchange: Exchange, masker: Masker
) -> Question | None:
    in_force, notify, attached, data = exchange.params, exchange.notify, [], ""
    if given.attachments:
        from aitools.pipe.attachments import read_attachments

        attached = read_attachments(given.attachments, in_force, masker, notify, given.encoding, piped or ())
    if piped and "-" not in given.attachments:
        data = render(decode(piped, given.encoding, notify), in_force, given.fields, masker, notify)
        if not data.strip() and not _runs_without_data(given, was_piped=True):
            return None
    return make_question(" ".join(given.prompt), data, in_force, masker, notify, attached)


def _deliver(
    given: Arguments,
    exchange: Exchange,
    run: Run,
    events: Generator[Event, None, None],
    masker: Masker,
    console: Console,
) -> int:
    try:
        if given.dry_run:
            body, estimate = run.preview()
            write_json(body)
            console.activity(f"about {estimate:,} tokens")
            return Status.OK
        # Printed text cannot be taken back, so it waits if it must be checked, or may be a remark before a tool call.
        live = not exchange.expect and (not exchange.toolbox or os.isatty(1) or given.output == "events")
        result = answer.show(events, console, given.output, live=live)
        return Status.NO if given.test and not result.value else Status.OK
    finally:
        if masker.count:
            console.note(f"masked {masker.count} secret{'s' if masker.count > 1 else ''}")


def _way_out(given: Arguments, thread: Thread, question: Question) -> str:
    if given.split or not (question.data and question.prompt) or given.attachments:
        return "Send less, or choose a model with a larger window (-m)."
    if not given.saves:
        return "Add --split to ask about it in parts, or send less: -f logs, --fields or head."
    command = ["ai-send", "--retry", "--split", "-c", thread.chat.name, "-t", thread.name]
    valued = {"-m": given.model, "-s": given.system, "--schema": given.schema}
    command += [word for option, value in valued.items() if value for word in (option, value)]
    command += [word for assignment in given.assignments for word in ("-p", assignment)]
    command += [
        flag for flag, is_on in {"--json": given.as_json, "--test": given.test, "-x": given.code}.items() if is_on
    ]
    return f"Send less (-f logs, --fields, head), or ask about it in parts with:\n  {shlex.join(command)}"
