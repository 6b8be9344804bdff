"""This module cleans text of colour codes and redrawn lines, and holds it in memory up to `max_input`."""

import re
from collections.abc import Iterable, Iterator

from aitools.core.errors import LimitError
from aitools.core.events import Notice, Notify, ignore
from aitools.core.values import show_size

HEAD = 1 << 16  # characters that settle how lines end
_LONGEST_BLOCK = 1 << 22
_LONGEST_DRAWING = 1000

_ESCAPE = (
    r"\x1b(?:\[[0-?]{0,64}+[ -/]{0,4}+[@-~]"  # colours and cursor movement
    r"|\][^\x07\x1b\r\n]{0,4096}+(?:\x07|\x1b\\)"  # titles and links
    r"|[()][0-2AB]|[78=>Mc])"
)
_COLOUR = r"(?:\x1b|\^\[)\[[\d;]*[mK]"  # `gh run view --log` spells the escape character as ^[.
_LITERAL = rf"""[= (](?:"(?:{_ESCAPE}){{1,8}}+"|'(?:{_ESCAPE}){{1,8}}+')"""
_QUOTED_ESCAPE = r"""(?m)^[^\x1b"'\n]*+(?:"[^\x1b"\n]*+|(?<=[= (])'[^\x1b'\n]*+)\x1b"""
_OVERSTRIKE = r"_\x08(?=[^\r\n])|([^\r\n])\x08(?=\1)"  # how man pages underline and embolden
_PROGRESS = (
    r"\d ?%|\d ?(?:/|of) ?\d|(?:B|b|it)/s|\bETA\b|[=#]{3}|=>|[\u2500-\u259f\u2800-\u28ff]"
    r"|(?:\.\.\.|\u2026) *+$|^ *+[-\\|/](?: |$)| [\\|/-]$|\d:\d\d:\d\d"
)
_CELLS = r'["\t]|[,;](?! )(?!\d{3}\b)'
_UNITS = r"(?i)(?<![a-z])(?:[kmgt]?i?b|[kmghs]|it|eta|done)\b"

WAYS_OUT = "use '-f query' for a table or to search text, '-f logs' for a log, --split to ask in parts"
MOST_CHARACTERS_PER_TOKEN = 8
_CHUNK = 1 << 16


# Removes what was surely meant for a terminal: colour codes, and progress lines that were drawn over.
#
# The number of lines never changes, so a cleaned line can be traced to the one that came.


def clean(text: Iterable[str], notify: Notify = ignore) -> Iterator[str]:
    """The text in blocks of whole lines. Text without escape codes or lone carriage returns is unchanged."""
    is_script = is_mac = warned = False
    for index, block in enumerate(filter(None, _blocks(text))):
        if not index:
            is_script, is_mac = block.startswith("#!"), has_mac_line_ends(block)
        if is_script:  # what it holds is to be printed later
            yield block
            continue
        if "\r" in block and not is_mac and block.count("\r") != block.count("\r\n"):
            block = re.sub(r"(?m)^.*\r(?!\n).*\n?", lambda line: _last_drawn(line[0]), block)
        if "\x1b" in block:
            block, was_quoted = _without_escapes(block)
            if was_quoted and not warned:
                warned = True
                notify(Notice("warning", "escape codes were removed from quoted text; write \\033 to keep one"))
        if "\b" in block:
            block = re.sub(_OVERSTRIKE, "", block)
        if block:
            yield block


def has_mac_line_ends(head: str) -> bool:
    """Whether the text that begins with `head` ends its lines with lone carriage returns, as old Mac files do."""
    first, newline, rest = head[:HEAD].partition("\n")
    if "\r" not in _last_drawn(first + newline).removesuffix("\r\n"):
        return False
    # Such a file has a newline only if it is a table: inside a quoted cell, or at its end, where an editor put it.
    unquoted = re.sub('"[^"]*+"', "", first)
    if rest.strip() or '"' in unquoted:
        return not newline or bool(re.search(r'\r(?:[^"]*[,;\t])?"[^"]*+\Z', unquoted[-4096:]))
    rows = unquoted.rstrip("\r").split("\r", 2)[:2]
    return not newline or any(0 < rows[0].count(mark) == rows[-1].count(mark) for mark in ",;\t")


def without_colours(line: str) -> str:
    """Remove every colour code from a line, also those that `clean` keeps because they could be source code."""
    return re.sub(_COLOUR, "", line) if "\x1b" in line or "^[" in line else line


def _without_escapes(block: str) -> tuple[str, bool]:
    """The block, and whether a code that went stood in quotes. A string of nothing but codes is source, and stays."""
    pieces = re.split(f"({_LITERAL})", block) if '"\x1b' in block or "'\x1b" in block else [block]
    was_quoted = bool(re.search(_QUOTED_ESCAPE, "".join(pieces[::2])))
    pieces[::2] = [re.sub(_ESCAPE, "", piece) for piece in pieces[::2]]
    return "".join(pieces), was_quoted


def _blocks(text: Iterable[str]) -> Iterator[str]:
    held: list[str] = []
    size = 0
    for chunk in text:
        end = chunk.rfind("\n") + 1
        size += len(chunk)
        if not end and size > _LONGEST_BLOCK:
            # An endless line must be cut somewhere. These places part neither an escape code nor a secret.
            end = chunk.rfind("\r", 0, -1) + 1 or chunk.rfind(",") + 1 or chunk.rfind(" ") + 1 or len(chunk)
        if end:
            yield "".join([*held, chunk[:end]])
            held, size = [], len(chunk) - end
        held.append(chunk[end:])
    yield "".join(held)


def _last_drawn(line: str) -> str:
    """The line without the drawings that it begins with. One stray carriage return never makes a drawing."""
    body = line.rstrip("\r\n")
    drawn = body.split("\r")
    is_announced = not drawn[0].strip()  # data does not begin with a return
    if (line.endswith("\r") and not is_announced) or (len(drawn) < 3 and "\x1b" not in line):
        return line
    at = dropped = 0
    while at < len(drawn) - 1:
        end = _run_end(drawn, at, is_announced)
        if end - at >= 3 - is_announced or _is_erased(drawn[at], drawn[at + 1]):
            at = dropped = min(end, len(drawn) - 1)
        elif not drawn[at].strip():
            at += 1
            dropped = at if dropped else 0
        else:
            break
    return "\r".join(drawn[dropped:]) + line[len(body) :]


def _is_erased(stretch: str, following: str) -> bool:
    return following.startswith(("\x1b[K", "\x1b[0K", "\x1b[2K")) or stretch.endswith(("\x1b[1K", "\x1b[2K"))


def _run_end(drawn: list[str], start: int, counts_plainly: bool) -> int:
    """Where the stretches end that show the same meter as the one at `start`."""
    end = start + 1
    if (words := _meter_words(drawn[start], counts_plainly)) is not None:
        while end < len(drawn) and _meter_words(drawn[end], counts_plainly) == words:
            end += 1
    return end


def _meter_words(stretch: str, counts_plainly: bool) -> str | None:
    """The words that stay while a progress meter moves, or None for text that is no meter."""
    text = re.sub(_ESCAPE, "", stretch[:_LONGEST_DRAWING])
    if len(stretch) > _LONGEST_DRAWING or re.search(_CELLS, text):
        return None
    words = re.sub(r"[\W\d_]+", "", re.sub(_UNITS, "", text))
    return words if re.search(_PROGRESS, text) or (counts_plainly and words and re.search(r"\d", text)) else None


def too_big(what: str, limit: int, ways_out: str = WAYS_OUT) -> LimitError:
    return LimitError(f"{what} is over {show_size(limit)}; {ways_out}, or raise the limit with '-p max_input=SIZE'")


def to_bytes(text: str) -> bytes:
    """UTF-8. Half a surrogate pair, which an escape in JSON can give, is written as that escape."""
    return text.encode(errors="backslashreplace")


def gather(pieces: Iterable[str], limit: int, what: str = "the input", ways_out: str = WAYS_OUT) -> str:
    """Join `pieces`, reading no further than `limit` bytes."""
    return b"".join(_hold(pieces, limit, what, ways_out)).decode()


def checked(pieces: Iterable[str], limit: int) -> Iterator[str]:
    """`pieces` again, once it is known that they fit: a refusal should not wait for parsing."""
    held = _hold(pieces, limit, "the input", WAYS_OUT)[::-1]
    while held:
        yield held.pop().decode()


def _hold(pieces: Iterable[str], limit: int, what: str, ways_out: str) -> list[bytearray]:
    held = [bytearray()]  # as text, a single emoji would make every character take four bytes
    size = 0
    for piece in map(to_bytes, pieces):
        size += len(piece)
        if size > limit:
            raise too_big(what, limit, ways_out)
        if len(held[-1]) > _CHUNK:
            held.append(bytearray())
        held[-1] += piece
    return held


def excerpt(text: str, length: int) -> str:
    """The start of `text`, on one line, so that it cannot leave the comment that it stands in."""
    shown = text if len(text) <= length else text[:length] + "..."
    return re.sub(r"[\x00-\x08\n-\x1f\x85\u2028\u2029]", lambda found: repr(found[0])[1:-1], shown)
