"""What kind of thing a large input is, going by its start."""

import re
from typing import Literal

from aitools.core.errors import AitoolsError
from aitools.pipe import readers
from aitools.pipe.logs.detect import looks_like_log
from aitools.pipe.prepare import Pipeline
from aitools.pipe.readers.records import JSON_KINDS, Hints

Kind = Literal["table", "json", "log", "text"]

_LOOKED_AT = 1 << 18
_OPENS_JSON = r'\s*(?:\[\s*)*(?:\{\s*"(?:[^"\\\n]|\\.)*"\s*:|\[\s*(?:"[^"\n]*"|-?[0-9.]+)\s*,)'
_LOG_FIELDS = {"level", "severity", "lvl", "log.level", "levelname", "priority", "msg", "log"}


def kind_of_input(start: str, pipeline: Pipeline) -> Kind:
    """A table is anything with rows and columns, and `json` is one document that is no list of records."""
    named, reading = pipeline.params["input"], pipeline.reading
    if reading.fields or named not in ("auto", "lines", "json"):
        return "table"
    is_cut, start = len(start) > _LOOKED_AT, start[:_LOOKED_AT]
    whole_lines = start[: start.rfind("\n") + 1] or start if is_cut else start
    try:
        records = readers.read([whole_lines], _LOOKED_AT, Hints(named, header=reading.header))
        first, second = next(records.rows, None), next(records.rows, None)
    except AitoolsError:  # loading it will say what is wrong, if anything is but the cut
        return "json"
    if records.kind == "lines":
        if named == "auto" and re.match(_OPENS_JSON, start) and not looks_like_log(start):
            return "json"  # a document that goes on past its start
        return "log" if reading.is_narrowed or looks_like_log(start) else "text"
    if records.kind not in JSON_KINDS:
        return "table"
    fields = set(map(str.lower, first.value)) if first and isinstance(first.value, dict) else set()
    if (
        records.kind == "jsonl"
        and fields & _LOG_FIELDS
        and fields & {"msg", "message", "log"}
        and looks_like_log(start)
    ):
        return "log"
    return "table" if second else "json"
