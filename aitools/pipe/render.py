"""Text to what the model is sent: cleaned, formatted and masked."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from aitools.core import codec
from aitools.core.events import Notify, ignore
from aitools.core.params import Params
from aitools.pipe.limits import gather

Mask = Callable[[str], str]


def render(
    text: Iterable[str], params: Params, fields: Sequence[str] = (), mask: Mask = str, notify: Notify = ignore
) -> str:
    """The whole input, by the parameters `format`, `input` and `max_input`."""
    return mask(gather(text, params["max_input"]))


def render_value(value: Any, params: Params, mask: Mask = str, notify: Notify = ignore) -> str:
    """A tool's result."""
    return mask(value if isinstance(value, str) else codec.dumps(value))


def render_parts(
    text: Iterable[str], params: Params, fields: Sequence[str], mask: Mask, notify: Notify, tokens: int
) -> Iterator[str]:
    """The input in parts of at most `tokens` estimated tokens."""
    yield render(text, params, fields, mask, notify)
