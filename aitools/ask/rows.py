"""A final query's rows are computed from the user's real values here, whether a model wrote it or the user did.

A model has seen masked tables. If anything was masked, the inputs are loaded once more as they are, into a folder of
the cache that no turn refers to, and that goes when the rows are closed.
"""

import os
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from aitools.ask.fitting import Inputs
from aitools.ask.send_options import RowOptions, SendOptions
from aitools.core import codec
from aitools.core.errors import IncompleteError, UsageError
from aitools.core.events import Notice, Notify
from aitools.core.params import Params
from aitools.input.pipeline import Pipeline
from aitools.kept import cache, saved
from aitools.kept.cache import Kept
from aitools.kept.lines import LineTable
from aitools.kept.row_job import GIVE_IT_AGAIN, Batch, Heading, QueryTables, RowJob, in_worker
from aitools.kept.saved import FinalQuery
from aitools.secrets import restore
from aitools.secrets.masker import Masker
from aitools.secrets.restore import Secret

Runner = Callable[[RowJob], Generator[Any, None, None]]
"""A Runner yields a job's Heading, and then each Batch."""

_TOKEN = r"""--[^\n]*|/\*(?s:.*?)\*/|(?P<quoted>'[^']*'|"[^"]*")"""  # This matches a comment, a string or a name.


class Prepared(NamedTuple):
    """Prepared is a final query with its tables. `inputs` is None if they are the data of an earlier send."""

    query: FinalQuery
    tables: QueryTables
    params: Params
    masker: Masker
    inputs: Inputs | None


def read_query(given: str) -> FinalQuery:
    """Return the query of --sql, which is the path of a file, or else the SQL itself."""
    from aitools.ask.prompt_file import read_text

    is_file = os.path.exists(given) or not re.search(r"\s", given) or hasattr(given, "label")  # as in a prompt file
    is_file = is_file or bool(re.fullmatch(r"(?i)[\w ./~-]+\.sql", given))
    return saved.parse(read_text(given), given) if is_file else saved.parse(codec.scrub(given), "--sql")


def with_inputs(query: FinalQuery, options: SendOptions, params: Params) -> Prepared:
    """Load the inputs for the user's own query. No model is asked, so nothing is masked."""
    cache.clear_stale(options.notify)
    pipeline = Pipeline({**params, "format": "query"}, Masker(False), options.notify, options.reading)
    with closing(Inputs(pipeline, options.data, options.attachments, for_rows=True)) as inputs:
        tables = QueryTables.of(inputs.load(query.needs))
    if len(query.needs) == len(tables.databases) == 1:  # Tomorrow's file may have any name, or be piped in.
        tables = tables._replace(databases=dict(zip(query.needs, tables.databases.values(), strict=True)))
    return Prepared(query, tables._replace(outlined=list(tables.databases)), params, pipeline.masker, inputs)


def with_earlier_data(query: FinalQuery, tables: QueryTables, params: Params) -> Prepared:
    """Prepare the user's own query over the tables of an earlier send."""
    return Prepared(query, tables, params, Masker(False), None)


class RowStream:
    """A RowStream starts a query, saves it if that is wanted, and gives its `batches` until it is closed."""

    def __init__(self, prepared: Prepared, options: RowOptions, notify: Notify, runner: Runner = in_worker) -> None:
        self._inputs = prepared.inputs
        with ExitStack() as stack:
            job = _job(prepared, options, stack)
            self._pieces = stack.enter_context(closing(runner(job)))
            self.heading: Heading = next(self._pieces)
            for notice in self.heading.notices:
                notify(notice)
            if options.save is not None:
                _save(prepared.query._replace(needs=self.heading.needs), options.save, notify)
            self._stack = stack.pop_all()

    def batches(self) -> Iterator[Batch]:
        if self.heading.has_own_lines and self._inputs:
            from aitools.kept.originals import Originals, are_clean

            if not are_clean(items := self._inputs.items(self.heading.needs)):
                return map(Originals(items, self._stack).of, self._pieces)
        return self._pieces

    def close(self) -> None:
        self._stack.close()


def _job(prepared: Prepared, options: RowOptions, stack: ExitStack) -> RowJob:
    """Return the job that runs the query on real values, if they can be had. `stack` gets what must be closed."""
    query, tables, params, masker, inputs = prepared
    _hold(tables.kept, stack)
    if inputs and masker.count:
        with closing(inputs.remasked(Masker(False))) as unmasked:
            real = QueryTables.of(unmasked.load(query.needs))
        _hold(real.kept, stack)
        masked = tables.masked.difference(real.databases)
        tables = tables._replace(databases={**tables.databases, **real.databases}, masked=masked)
    scratch = stack.enter_context(closing(cache.create()))
    for database in tables.databases.values():
        LineTable(database).build(lambda: None)
    return RowJob(
        _with_secrets(prepared._replace(tables=tables), is_users_own=options.sql is not None),
        query.needs,
        options.output,
        {name: str(database) for name, database in tables.databases.items()},
        tables.outlined,
        tables.masked,
        is_users_own=options.sql is not None,
        spill=str(scratch.folder),
        max_spill_bytes=params["max_kept"],
        seconds=params["tool_timeout"],
    )


def _hold(folders: Sequence[Kept], stack: ExitStack) -> None:
    for kept in folders:
        stack.enter_context(closing(kept))


def _with_secrets(prepared: Prepared, *, is_users_own: bool) -> str:
    """Return the SQL with the secret in place of each placeholder in its strings and names."""
    query, tables = prepared.query, prepared.tables
    wanted = _digests(query.sql)
    if not wanted or not prepared.params["mask_secrets"]:
        return query.sql
    if not prepared.inputs or tables.masked.intersection(query.needs):
        raise IncompleteError(f"the query seeks a secret, and {GIVE_IT_AGAIN}")
    secrets = _secrets(wanted, prepared.masker, prepared.inputs)
    if missing := wanted - secrets.keys():
        problem = f"the query has the placeholder {restore.PREFIX}{min(missing)}, whose secret is not in this input"
        raise UsageError(f"{problem}; write the value in its place") if is_users_own else IncompleteError(problem)
    has_lines = any(
        "text" in columns and LineTable(tables.databases[name]).facts()
        for name, columns in query.needs.items()
        if name in tables.databases
    )

    def restored(token: re.Match[str]) -> str:
        def spelt(placeholder: re.Match[str]) -> str:
            secret, quote = secrets[placeholder[1].lower()], token[0][0]
            return (secret.spelt if has_lines else secret.as_cell()).replace(quote, 2 * quote)

        return re.sub(restore.PLACEHOLDER, spelt, token[0]) if token["quoted"] else token[0]

    return re.sub(_TOKEN, restored, query.sql)


def _digests(sql: str) -> set[str]:
    """Return the digits of the placeholders in a query, but not in its comments."""
    return restore.digests(" ".join(re.findall(_TOKEN, sql)))


def _secrets(digests: set[str], masker: Masker, inputs: Inputs) -> dict[str, Secret]:
    """Return the secrets that can be found for these digests. Those that `masker` does not know are sought again."""
    found = {digest: secret for digest in digests if (secret := masker.secret_of(digest))}
    if found.keys() != digests:
        seeker = Masker()
        for _ in (block for item in inputs.items(()) for block in item.remasked(seeker).blocks()):
            found |= {digest: secret for digest in digests - found.keys() if (secret := seeker.secret_of(digest))}
            if found.keys() == digests:
                break
    return found


def _save(query: FinalQuery, path: str, notify: Notify) -> None:
    saved.save(query, path)
    if digests := _digests(query.sql):
        advice = "it runs on this machine while the input holds that secret; otherwise write the value in its place"
        notify(Notice("warning", f"{path} has {restore.PREFIX}{min(digests)} in place of a secret: {advice}"))
