"""How data is written for the model. A formatter is a module with two functions, over cleaned and masked blocks:

render(blocks, params, reading, notify) -> str
parts(blocks, params, reading, notify, tokens) -> Iterator[str]
"""

from collections.abc import Iterator
from importlib import import_module
from typing import NamedTuple, Protocol, cast

from aitools.core.events import Notify
from aitools.core.params import Params
from aitools.pipe.reading import Reading


class Formatter(Protocol):
    def render(self, blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> str: ...

    def parts(
        self, blocks: Iterator[str], params: Params, reading: Reading, notify: Notify, tokens: int
    ) -> Iterator[str]: ...


class Format(NamedTuple):
    module: str
    takes_records: bool = False  # so it can pick fields, and write a tool's result
    takes_any_size: bool = False  # `max_input` limits what it keeps, and not the input

    def load(self) -> Formatter:
        return cast(Formatter, import_module(f"{__name__}.{self.module}"))


_TEXT = Format("text")
FORMATTERS = {
    "auto": _TEXT,  # these two are text wherever there can be no look-ups, as for a record or a tool's result
    "query": _TEXT,
    "text": _TEXT,
    "json": Format("json", takes_records=True),
    "table": Format("table", takes_records=True),
    "logs": Format("logs", takes_any_size=True),
}
SCRIPT = Format("script", takes_records=True)  # for any other name
