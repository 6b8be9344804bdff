"""ai-send --split: from input of any size to one question that fits."""

from collections.abc import Iterator
from itertools import islice, tee
from typing import TYPE_CHECKING

import click

from aitools.batch.ledger import record_usage
from aitools.batch.split import Splitter
from aitools.chat.chat import Thread
from aitools.chat.exchange import Exchange
from aitools.chat.question import Question, make_question
from aitools.core.errors import UsageError
from aitools.core.events import ignore
from aitools.core.messages import Usage
from aitools.core.tokens import estimate
from aitools.pipe.masking import Masker
from aitools.pipe.render import render, render_parts
from aitools.terminal.console import Console, write_json
from aitools.terminal.progress import Progress

if TYPE_CHECKING:
    from aitools.commands.sending import Arguments


def ask_in_parts(
    given: "Arguments",
    text: Iterator[str] | None,
    question: Question | None,
    exchange: Exchange,
    masker: Masker,
    spent: list[Usage],
    thread: Thread,
    console: Console,
) -> Question:
    """The question that is left to send: the last merge, or the plain question if one part is enough.

    With no `text`, the data is that of `question`, which did not fit. A dry run of several parts ends here.
    """
    params, notify = exchange.params, exchange.notify
    prompt = question.prompt if question else " ".join(given.prompt)
    splitter = Splitter(exchange, prompt, masker, spent)
    if text is None:
        if not (question and question.data):
            raise UsageError("the last question has no data that was too big; pipe the data in again, without --retry")
        if not given.retry or any(turn.model == exchange.client.model for turn in islice(thread.turns(), 1)):
            # This model has refused the whole, whatever the estimate says.
            splitter.size = min(splitter.size, estimate(question.data) * 2 // 3 + 1)
        parts = splitter.counted(splitter.cut(question.data))
        if len(parts) < 2:
            return make_question(prompt, question.data, params, masker, notify)
    else:
        # Cutting a table drops its empty rows, and text that needs no cutting is to go as it came.
        text, again = tee(text) if params["format"] == "text" and not given.fields else (text, None)
        parts = splitter.counted(render_parts(text, params, given.fields, masker, notify, splitter.size))
        if len(parts) < 2:
            data = render(again, params, (), masker, ignore) if again else "".join(parts)
            return make_question(prompt, data, params, masker, notify)
    if given.dry_run:
        body, first = splitter.start(parts[0], 1, len(parts)).preview()
        write_json(body)
        total = sum(map(estimate, parts)) + (first - estimate(parts[0])) * len(parts)
        console.activity(f"the first of {len(parts):,} parts; about {total:,} tokens in all, before the merge")
        raise click.exceptions.Exit
    console.note(f"asking about {len(parts):,} parts")
    try:
        with Progress(console) as progress:

            def report(noun: str, done: int, count: int) -> None:
                tokens = sum(usage.input + usage.output for usage in spent)
                progress.show(f"{done:,} of {count:,} {noun}, {tokens:,} tokens", done / count)

            return splitter.reduce(parts, report)
    except BaseException:
        if given.saves:
            record_usage(thread.chat, exchange.client.model, spent[:], notify)
        raise
