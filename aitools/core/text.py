"""Text is cleaned of what was meant for a terminal, and held in memory only up to `max_input`.

Cleaning removes escape codes, overstriking, and progress lines that were drawn over. It never changes the number of
lines, so a cleaned line can be traced to its original.
"""

import re
from collections.abc import Iterable, Iterator

from aitools.core.errors import LimitError
from aitools.core.events import Notice, Notify, ignore
from aitools.core.values import show_size

HEAD = 1 << 16  # This many characters at the start of a text settle how its lines end.
_MAX_BLOCK = 1 << 22  # A line with more characters is cut, so that memory stays bounded.
_MAX_FRAME = 1000  # No progress meter is longer than this.
_MIN_FRAMES = 3  # Fewer similar frames could be data with stray carriage returns.
_LAST_ROW = 4096  # The start of a table's last row is sought this many characters back.

_ESCAPE = (
    r"\x1b(?:\[[0-?]{0,64}+[ -/]{0,4}+[@-~]"  # colours and cursor movement
    r"|\][^\x07\x1b\r\n]{0,4096}+(?:\x07|\x1b\\)"  # titles and links
    r"|[()][0-2AB]|[78=>Mc])"
)
_COLOUR = r"(?:\x1b|\^\[)\[[\d;]*[mK]"  # `gh run view --log` spells the escape character as ^[.
# A string of nothing but escape codes, as in RED="...", is source code.
_ESCAPE_LITERAL = rf"""[= (](?:"(?:{_ESCAPE}){{1,8}}+"|'(?:{_ESCAPE}){{1,8}}+')"""
_QUOTED_ESCAPE = r"""(?m)^[^\x1b"'\n]*+(?:"[^\x1b"\n]*+|(?<=[= (])'[^\x1b'\n]*+)\x1b"""
_OVERSTRIKE = r"_\x08(?=[^\r\n])|([^\r\n])\x08(?=\1)"  # Man pages underline and embolden with backspaces.
_PROGRESS = r"""(?x)
      \d[ ]?% | \d[ ]?(?:/|of)[ ]?\d                        # 42%  3 of 10
    | (?:B|b|it)/s | \bETA\b                                # a rate or an estimate
    | [=#]{3} | => | [\u2500-\u259f\u2800-\u28ff]           # a bar, or a spinner in Braille
    | (?:\.\.\.|\u2026)[ ]*+$                               # Loading...
    | ^[ ]*+[-\\|/](?:[ ]|$) | [ ][\\|/-]$                  # a spinner in ASCII
    | \d:\d\d:\d\d                                          # the time that has passed
"""
_TABLE_SIGNS = r'["\t]|[,;](?! )(?!\d{3}\b)'  # These show a row of a table, and not a meter.
_UNITS = r"(?i)(?<![a-z])(?:[kmgt]?i?b|[kmghs]|it|eta|done)\b"  # These words may change while a meter runs.

WAYS_OUT = "use '-f query' for a table or to search text, '-f logs' for a log, --split to ask in parts"
MOST_CHARACTERS_PER_TOKEN = 8  # A text that is longer by this measure is surely over a budget of tokens.
_CHUNK_BYTES = 1 << 16


def clean(text: Iterable[str], notify: Notify = ignore) -> Iterator[str]:
    """Yield the text cleaned, in blocks of whole lines. Text that holds no control characters is unchanged."""
    is_script = is_mac = warned = False
    for index, block in enumerate(filter(None, _blocks(text))):
        if not index:
            is_script, is_mac = block.startswith("#!"), has_mac_line_ends(block)
        if is_script:  # A script's escape codes are part of its source.
            yield block
            continue
        if "\r" in block and not is_mac and block.count("\r") != block.count("\r\n"):
            block = re.sub(r"(?m)^.*\r(?!\n).*\n?", lambda line: _without_old_frames(line[0]), block)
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
    """Tell whether the text that begins with `head` ends its lines with lone carriage returns, as on old Macs."""
    first, newline, rest = head[:HEAD].partition("\n")
    if "\r" not in _without_old_frames(first + newline).removesuffix("\r\n"):
        return False
    # Such a file has a newline only if it is a table: inside a quoted cell, or at its end, where an editor put it.
    unquoted = re.sub('"[^"]*+"', "", first)
    if rest.strip() or '"' in unquoted:
        return not newline or bool(re.search(r'\r(?:[^"]*[,;\t])?"[^"]*+\Z', unquoted[-_LAST_ROW:]))
    rows = unquoted.rstrip("\r").split("\r", 2)[:2]
    return not newline or any(0 < rows[0].count(mark) == rows[-1].count(mark) for mark in ",;\t")


def without_colours(line: str) -> str:
    """Remove every colour code from a line, also those that `clean` keeps because they could be source code."""
    return re.sub(_COLOUR, "", line) if "\x1b" in line or "^[" in line else line


def _without_escapes(block: str) -> tuple[str, bool]:
    """Return the block without escape codes, and whether one was removed from quoted text. Literals stay."""
    pieces = re.split(f"({_ESCAPE_LITERAL})", block) if '"\x1b' in block or "'\x1b" in block else [block]
    was_quoted = bool(re.search(_QUOTED_ESCAPE, "".join(pieces[::2])))
    pieces[::2] = [re.sub(_ESCAPE, "", piece) for piece in pieces[::2]]
    return "".join(pieces), was_quoted


def _blocks(text: Iterable[str]) -> Iterator[str]:
    """Regroup chunks of text into blocks that end at a line end."""
    held: list[str] = []
    size = 0
    for chunk in text:
        end = chunk.rfind("\n") + 1
        size += len(chunk)
        if not end and size > _MAX_BLOCK:
            # An endless line must be cut somewhere. A cut at one of these splits no escape code and no secret.
            end = chunk.rfind("\r", 0, -1) + 1 or chunk.rfind(",") + 1 or chunk.rfind(" ") + 1 or len(chunk)
        if end:
            yield "".join([*held, chunk[:end]])
            held, size = [], len(chunk) - end
        held.append(chunk[end:])
    yield "".join(held)


def _without_old_frames(line: str) -> str:
    """Remove the frames at the start of a line that a terminal would have drawn over.

    A frame is the text between two carriage returns. It is dropped only if it was erased, or is one of several that
    show the same progress meter. So one stray carriage return in data never loses any text.
    """
    body = line.rstrip("\r\n")
    frames = body.split("\r")
    starts_with_return = not frames[0].strip()  # Data does not begin that way, so less evidence is needed.
    if (line.endswith("\r") and not starts_with_return) or (len(frames) < _MIN_FRAMES and "\x1b" not in line):
        return line
    min_frames = _MIN_FRAMES - 1 if starts_with_return else _MIN_FRAMES
    index = dropped = 0
    while index < len(frames) - 1:
        end = _meter_end(frames, index, starts_with_return)
        if end - index >= min_frames or _is_erased(frames[index], frames[index + 1]):
            index = dropped = min(end, len(frames) - 1)
        elif not frames[index].strip():
            index += 1
            dropped = index if dropped else 0
        else:
            break
    return "\r".join(frames[dropped:]) + line[len(body) :]


def _is_erased(frame: str, following: str) -> bool:
    """Tell whether an escape code clears the line between a frame and the following one."""
    return following.startswith(("\x1b[K", "\x1b[0K", "\x1b[2K")) or frame.endswith(("\x1b[1K", "\x1b[2K"))


def _meter_end(frames: list[str], start: int, accepts_counter: bool) -> int:
    """Return the index after the last of the consecutive frames that show the same meter as the one at `start`."""
    end = start + 1
    if (words := _meter_words(frames[start], accepts_counter)) is not None:
        while end < len(frames) and _meter_words(frames[end], accepts_counter) == words:
            end += 1
    return end


def _meter_words(frame: str, accepts_counter: bool) -> str | None:
    """Return the words that stay the same while a progress meter moves, or None if the frame is not a meter.

    With `accepts_counter`, any words with a number, such as "Read 120 files", count as a meter.
    """
    text = re.sub(_ESCAPE, "", frame[:_MAX_FRAME])
    if len(frame) > _MAX_FRAME or re.search(_TABLE_SIGNS, text):
        return None
    words = re.sub(r"[\W\d_]+", "", re.sub(_UNITS, "", text))
    return words if re.search(_PROGRESS, text) or (accepts_counter and words and re.search(r"\d", text)) else None


def too_big(what: str, limit: int, ways_out: str = WAYS_OUT) -> LimitError:
    """Return the error for something that exceeds `max_input`, with advice on what to do instead."""
    return LimitError(f"{what} is over {show_size(limit)}; {ways_out}, or raise the limit with '-p max_input=SIZE'")


def to_bytes(text: str) -> bytes:
    """Encode text as UTF-8. Half a surrogate pair, which an escape in JSON can give, is written as that escape."""
    return text.encode(errors="backslashreplace")


def gather(pieces: Iterable[str], limit: int, what: str = "the input", ways_out: str = WAYS_OUT) -> str:
    """Join `pieces`, or raise a LimitError as soon as they exceed `limit` bytes."""
    return b"".join(_hold(pieces, limit, what, ways_out)).decode()


def checked(pieces: Iterable[str], limit: int) -> Iterator[str]:
    """Yield the text of `pieces` only once all of it is known to fit, so that a refusal does not wait for parsing."""
    held = _hold(pieces, limit, "the input", WAYS_OUT)[::-1]
    while held:
        yield held.pop().decode()


def _hold(pieces: Iterable[str], limit: int, what: str, ways_out: str) -> list[bytearray]:
    """Read all of `pieces` into chunks of UTF-8, or raise a LimitError as soon as they exceed `limit` bytes."""
    held = [bytearray()]  # In a str, a single emoji would make every character take four bytes.
    size = 0
    for piece in map(to_bytes, pieces):
        size += len(piece)
        if size > limit:
            raise too_big(what, limit, ways_out)
        if len(held[-1]) > _CHUNK_BYTES:
            held.append(bytearray())
        held[-1] += piece
    return held


def excerpt(text: str, length: int) -> str:
    """Return the start of `text` on one line, so that it cannot break out of a comment that it is put in."""
    shown = text if len(text) <= length else text[:length] + "..."
    return re.sub(r"[\x00-\x08\n-\x1f\x85\u2028\u2029]", lambda found: repr(found[0])[1:-1], shown)
