"""The start of an input shows whether it is a table, one JSON document, a log or other text."""

import re
from typing import Literal

from aitools.core.errors import AitoolsError
from aitools.input.pipeline import START_CHARACTERS, Input
from aitools.tables.glance import is_plain_table

Shape = Literal["table", "json", "log", "text"]

_SAMPLE_CHARACTERS = 1 << 18  # No more than this of the start is looked at.
_OPENS_JSON = r'\s*(?:\[\s*)*(?:\{\s*"(?:[^"\\\n]|\\.)*"\s*:|\[\s*(?:"[^"\n]*"|-?[0-9.]+)\s*,)'  # {"a":  or  [1,
_LOG_FIELDS = {"level", "severity", "lvl", "log.level", "levelname", "priority", "msg", "log"}
_MESSAGE_FIELDS = {"msg", "message", "log"}


def shape_of(item: Input) -> Shape:
    """Return an input's shape. A table has rows and columns, and `json` is a document that is no list of records."""
    if shape := _shape_of_records(item):
        return shape
    sample, pipeline = item.start(START_CHARACTERS)[:_SAMPLE_CHARACTERS], item.pipeline
    is_log = _looks_like_log(sample)
    if pipeline.params["input"] == "auto" and re.match(_OPENS_JSON, sample) and not is_log:
        return "json"  # The document goes on past the sample.
    return "log" if pipeline.reading.is_narrowed or is_log else "text"


def is_table(item: Input) -> bool:
    """Tell whether an input is a table, without the work of telling a log from other text."""
    start, pipeline = item.start(START_CHARACTERS), item.pipeline
    if pipeline.params["input"] == "auto" and not pipeline.reading.is_narrowed and is_plain_table(start):
        return True  # This spares the commonest send the import of the readers.
    has_rows = "\n" in start.strip() or "\r" in start.strip() or start.lstrip().startswith(("[", "{"))
    return has_rows and _shape_of_records(item) == "table"


def _shape_of_records(item: Input) -> Shape | None:
    """Return the shape of an input in whose start a reader finds records, and None for any other."""
    from aitools.tables import reader
    from aitools.tables.records import JSON_FORMATS, Hints

    named, reading = item.pipeline.params["input"], item.pipeline.reading
    if item.is_parquet or reading.fields or named not in ("auto", "lines", "json", "yaml"):
        return "table"
    start = item.start(START_CHARACTERS)
    sample = whole_lines = start[:_SAMPLE_CHARACTERS]
    if len(start) > len(sample) and "\n" in sample:
        whole_lines = sample[: sample.rfind("\n") + 1]
    try:
        records = reader.read([whole_lines], _SAMPLE_CHARACTERS, Hints(named, header=reading.header))
        first, second = next(records.rows, None), next(records.rows, None)
    except AitoolsError:  # The cut may be to blame. If it is not, loading the input will say what is wrong.
        return "json"
    if records.format == "lines":
        return None
    if records.format not in JSON_FORMATS:
        return "table"
    if records.format == "jsonl" and first and _is_log_entry(first.value) and _looks_like_log(sample):
        return "log"
    return "table" if second else "json"


def _is_log_entry(value: object) -> bool:
    """Tell whether a JSON record has the fields that loggers write."""
    fields = set(map(str.lower, value)) if isinstance(value, dict) else set()
    return bool(fields & _LOG_FIELDS and fields & _MESSAGE_FIELDS)


def _looks_like_log(sample: str) -> bool:
    from aitools.logs.detect import looks_like_log

    return looks_like_log(sample)
