"""The digest tells, within a number of tokens, what changed in a log, what is unusual, and each kind of line."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, Protocol

from aitools.core.messages import estimate_tokens
from aitools.core.text import MOST_CHARACTERS_PER_TOKEN

if TYPE_CHECKING:
    from aitools.logs.grouping import Places
    from aitools.logs.merging import MergedLog
    from aitools.logs.parser import ParsedLines, Parser

_FRAME_TOKENS = 20  # The words that a request puts around kept data take about this many.
_SMALL_BATCH = _KINDS_IN_STRETCH = 5000  # together within the kinds that one tally can hold


class Recorder(Protocol):
    """A Recorder keeps a log's lines for look-ups."""

    def add(self, parser: "Parser", batch: "ParsedLines", kinds: "Places") -> None:
        """Take a batch, and the number of each line's kind, or 0."""

    def finish(self, parser: "Parser") -> str:
        """Return what the model is to be told of the kept lines."""


class Digest(NamedTuple):
    """A Digest is the text that is sent for a log."""

    text: str
    is_whole: bool  # the log fitted, and `text` is the log itself


def digest(blocks: Iterable[str], tokens: int, *, keep: Recorder | None = None) -> Digest:
    """Return a log's digest within `tokens`, or the log itself if it fits.

    `blocks` are whole lines, already masked. With `keep`, the digest names the tools that reach the rest.
    """
    text, blocks = _whole(blocks, tokens)
    if text is not None:
        return Digest(text, True)
    from aitools.logs.parser import Parser

    parser = Parser()
    return _of_batches(parser, parser.batches(blocks), tokens, keep)


def merged_digest(
    log: "MergedLog",
    tokens: int,
    spare: int,
    *,
    keep: Recorder | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> Digest:
    """Return a merged log's digest within `tokens`, or the log itself if it fits in those or in `spare` tokens."""
    if (text := log.whole(max(tokens, spare))) is not None:
        return Digest(text, True)
    return _of_batches(log.parser, log.batches(progress), tokens, keep, log)


def _of_batches(
    parser: "Parser",
    batches: Iterable["ParsedLines"],
    tokens: int,
    keep: Recorder | None,
    merged: "MergedLog | None" = None,
) -> Digest:
    from aitools.logs import report, tally

    counted = tally.Tally(parser)
    for batch in batches:
        numbers = counted.add(batch)
        if keep:
            keep.add(parser, batch, numbers)
    # The table's definition comes first, since a small model answers about what it read last.
    head, reach = (f"{keep.finish(parser)}\n", "; search_data and query_data reach every line") if keep else ("", "")
    head += merged.heading() if merged else ""
    room = max(tokens - estimate_tokens(head) - _FRAME_TOKENS, tokens // 2) if head else tokens
    return Digest(head + report.Report(counted, room, reach, merged.file_of if merged else None).write(), False)


def with_every_kind(blocks: Iterable[str], tokens: int) -> Iterator[str]:
    """Yield the digest, and then a line for each kind that it had no room for.

    A very varied log is cut into stretches, each with a digest of its own.
    """
    text, blocks = _whole(blocks, tokens)
    if text is not None:
        yield text
        return
    from aitools.logs import report, tally
    from aitools.logs.parser import Parser

    parser = Parser()
    batches = parser.batches(blocks, _SMALL_BATCH)
    for first in batches:
        counted = tally.Tally(parser)
        for batch in chain([first], batches):
            counted.add(batch)
            if len(counted.kinds) > _KINDS_IN_STRETCH:
                break
        written = report.Report(counted, tokens, "; a line of each other kind follows it")
        yield written.write()
        yield from written.other_kinds()
        parser.forget_templates()


def _whole(blocks: Iterable[str], tokens: int) -> tuple[str | None, Iterator[str]]:
    """Return the log itself if it fits in `tokens`, or else None, and in either case its blocks again."""
    blocks = iter(blocks)
    held, size = [], 0
    for block in blocks:
        held.append(block)
        if (size := size + len(block)) > tokens * MOST_CHARACTERS_PER_TOKEN:
            return None, chain(held, blocks)
    text = "".join(held)
    return text if estimate_tokens(text) <= tokens else None, iter(held)
