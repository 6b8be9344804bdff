"""The formatter `logs`."""

from collections.abc import Iterator

from aitools.core.events import Notify
from aitools.core.params import Params
from aitools.pipe.logs import LEGEND_START, summaries
from aitools.pipe.parts import of_text
from aitools.pipe.reading import Reading
from aitools.pipe.secrets.masker import Masker


def render(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> str:
    return "".join(summaries(blocks, params["max_input"], Masker(False), may_restart=False))


def parts(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify, tokens: int) -> Iterator[str]:
    for summary in summaries(blocks, params["max_input"], Masker(False), may_restart=True):
        legend = summary[: summary.find("\n") + 1] if summary.startswith(LEGEND_START) else ""
        yield from of_text([summary[len(legend) :]], tokens, legend)
