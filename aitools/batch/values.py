"""A program's own values as records: text, paths, and anything that JSON can hold."""

import os
from collections.abc import Iterable, Iterator
from itertools import tee
from typing import Any

from aitools.batch.files import file_item
from aitools.batch.sources import Item, Source
from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.pipe.clean import clean
from aitools.pipe.prepare import Pipeline
from aitools.pipe.readers.records import Original, Record, content


def given(source: Source, values: Iterable[Any], pipeline: Pipeline, *, are_paths: bool) -> Iterator[Item]:
    """Each item has the program's value as its original. They are masked as one text, since a key may span lines."""

    def is_path(value: Any) -> bool:
        return isinstance(value, os.PathLike) or (are_paths and isinstance(value, str | bytes))

    numbered = enumerate(values, 1)
    entries, ahead = tee((number, each, "" if is_path(each) else _text(number, each)) for number, each in numbered)
    masked = pipeline.masker.stream(content("".join(clean([text]))) + "\n" for _, _, text in ahead)
    read_json = codec.exact_reader()
    for (number, value, text), line in zip(entries, masked, strict=True):
        original = Original(value, text)
        if is_path(value):
            item = file_item(source, os.fsdecode(value), number)
            yield item._replace(record=item.record._replace(original=original))
            continue
        try:
            sent = content(line) if isinstance(value, str) else read_json(line, 0)[0]
        except ValueError:  # a secret stood where JSON takes no text, so this one goes as text
            sent = content(line)
        yield Item(source, Record(sent, line, number, original))


def _text(number: int, value: Any) -> str:
    try:
        return value if isinstance(value, str) else codec.dumps_data(value)
    except TypeError as error:
        raise UsageError(f"record {number} is neither text, a path nor a value that JSON can hold: {error}") from None
