"""The formatter `logs`: a digest alone, for where no look-up tools are offered."""

from collections.abc import Iterator

from aitools.core.events import Notify
from aitools.core.params import Params
from aitools.pipe.logs.digest import digest, with_every_kind
from aitools.pipe.parts import of_text
from aitools.pipe.reading import Reading


def render(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify) -> str:
    return digest(blocks, params["digest_size"]).text


def parts(blocks: Iterator[str], params: Params, reading: Reading, notify: Notify, tokens: int) -> Iterator[str]:
    return of_text(with_every_kind(blocks, min(tokens, params["digest_size"])), tokens)
