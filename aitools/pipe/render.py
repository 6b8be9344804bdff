"""Text to what the model is sent: cleaned, formatted and masked.

The default, `text`, is here. The other formatters are imported only when they are asked for.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from aitools.core import codec
from aitools.core.errors import UsageError
from aitools.core.events import Notify, ignore
from aitools.core.params import Params
from aitools.pipe.clean import clean
from aitools.pipe.limits import checked, gather
from aitools.pipe.masking import Masker

_HEAD = 1 << 16  # characters in which to look for a table's header
_SECRET_HINTS = ("pass", "pwd", "secret", "token", "key", "value")


def render(
    text: Iterable[str],
    params: Params,
    fields: Sequence[str] = (),
    masker: Masker | None = None,
    notify: Notify = ignore,
) -> str:
    """The whole input, by the parameters `format`, `input` and `max_input`. Empty input gives ""."""
    masker = masker or Masker(enabled=False)
    name, limit = _format(params, fields), params["max_input"]
    blocks = clean(text)
    if name == "text":
        return masker.mask(gather(_hide_columns(checked(blocks, limit), params, masker), 2 * limit + _HEAD))
    if name == "logs":
        from aitools.pipe.logs import summaries

        return "".join(summaries(blocks, limit, masker, may_restart=False))
    from aitools.pipe.formats import Formatter

    return Formatter(blocks if fields else checked(blocks, limit), params, fields, masker, notify).write_all()


def render_value(value: Any, params: Params, masker: Masker | None = None, notify: Notify = ignore) -> str:
    """A tool's result. Text is only cleaned and masked; a list or an object goes through the chat's formatter."""
    masker = masker or Masker(enabled=False)
    if isinstance(value, str):
        return masker.mask("".join(clean([value])))
    if params["format"] in ("text", "json", "logs") or not value or not isinstance(value, dict | list | tuple):
        from aitools.pipe.hiding import hide

        plain, _ = codec.exact_reader()(codec.dumps(value), 0)  # with lists for tuples
        return masker.mask(codec.dumps(hide(plain, masker)))
    return render([codec.dumps(value)], {**params, "input": "json"}, (), masker, notify).removesuffix("\n")


def render_parts(
    text: Iterable[str], params: Params, fields: Sequence[str], masker: Masker | None, notify: Notify, tokens: int
) -> Iterator[str]:
    """The input, lazily, in parts of at most `tokens` estimated tokens. A table's header is repeated in each."""
    from aitools.pipe import formats, logs, parts

    masker = masker or Masker(enabled=False)
    name, limit = _format(params, fields), params["max_input"]
    tokens = max(1, min(tokens, limit // 8))  # so that a part is within `max_input` too
    blocks = clean(text)
    if name == "text":
        yield from parts.of_input(*_peek(_hide_columns(blocks, params, masker)), params, masker, tokens)
    elif name == "logs":
        for summary in logs.summaries(blocks, limit, masker, may_restart=True):
            legend = summary[: summary.find("\n") + 1] if summary.startswith(logs.LEGEND_START) else ""
            yield from parts.of_text([summary[len(legend) :]], tokens, legend)
    else:
        formatter = formats.Formatter(blocks, params, fields, masker, notify)
        yield from parts.of_records(formatter.values(), formatter.write, tokens)


def _format(params: Params, fields: Sequence[str]) -> str:
    name: str = params["format"]
    if fields and name == "logs":
        raise UsageError("--fields picks columns, and '-f logs' keeps whole lines; use '-f table' or '-f json'")
    return "table" if fields and name == "text" else name


def _peek(blocks: Iterator[str]) -> tuple[str, Iterator[str]]:
    """The first lines, which are the same however the input arrived, and the blocks again."""
    first = ""
    while len(first) <= _HEAD and (block := next(blocks, None)) is not None:
        first += block
    start = first if len(first) <= _HEAD else first[: max(first.rfind(end, 0, _HEAD) for end in "\r\n") + 1]
    return start, chain([first], blocks)


def _hide_columns(blocks: Iterator[str], params: Params, masker: Masker) -> Iterator[str]:
    """The text as it came, except for a table's `password` column, which no search of plain text would find."""
    start, blocks = _peek(blocks)
    top = start[:2000].lower()
    if not masker.enabled or not any(hint in top for hint in _SECRET_HINTS):
        return blocks
    from aitools.pipe.hiding import without_secret_columns

    return without_secret_columns(start, blocks, params, masker)
