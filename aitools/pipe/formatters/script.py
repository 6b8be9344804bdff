"""The user's own formatter."""

from aitools.core.events import Notice, Notify
from aitools.core.params import Params
from aitools.pipe.formatters.by_record import ByRecord, Write
from aitools.pipe.readers.records import Records
from aitools.pipe.scripts import format_records


def _writer(found: Records, params: Params, notify: Notify) -> Write:
    if other := found.other_lines:
        notify(Notice("note", f"the formatter gets only the records, and not this: {other[0][:200]}"))
    return lambda values: [format_records(params["format"], values, params, notify)]


render, parts = ByRecord(_writer).render, ByRecord(_writer).parts
