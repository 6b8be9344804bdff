"""Removes what was meant for a terminal: colour codes, and progress lines that were overwritten."""

import re
from collections.abc import Iterable, Iterator

_LONGEST_BLOCK = 1 << 22

_ESCAPE = (
    r"\x1b(?:\[[0-?]{0,64}+[ -/]{0,4}+[@-~]"  # colours and cursor movement
    r"|\][^\x07\x1b\n]{0,4096}+(?:\x07|\x1b\\)"  # titles and links
    r"|[()][0-2AB]|[78=>Mc])"
)
_OVERSTRIKE = r"_\x08(?=.)|(.)\x08(?=\1)"  # how man pages underline and embolden
_ERASE = r"\x1b\[[012]?K"
_PROGRESS = (
    r"\d ?%|(?<![\d/])\d++ ?(?:/|of) ?\d++(?![\d/])|(?:B|b|it)/s|\bETA\b|[=#]{3}|=>|[\u2500-\u259f\u2800-\u28ff]"
    r"|(?:\.\.\.|\u2026) *+$|^ *+[-\\|/](?: |$)| [\\|/-]$|\d:\d\d:\d\d +\d+[kM]?$"
)


def clean(text: Iterable[str]) -> Iterator[str]:
    """The text in blocks of whole lines. Text without escape codes or lone carriage returns is unchanged."""
    returns_end_lines = None
    for block in _blocks(text):
        if "\r" in block and block.count("\r") != block.count("\r\n"):
            if returns_end_lines is None:
                returns_end_lines = has_mac_line_ends(block)
            if not returns_end_lines:
                block = "\n".join(_last_drawn(line) if "\r" in line else line for line in block.split("\n"))
        returns_end_lines = bool(returns_end_lines)
        if "\x1b" in block:
            block = re.sub(_ESCAPE, "", block)
        if "\b" in block:
            block = re.sub(_OVERSTRIKE, "", block)
        if block:
            yield block


def has_mac_line_ends(head: str) -> bool:
    """Whether the text that begins with `head` ends its lines with lone carriage returns, as old Mac files do."""
    first, is_ended, _ = head[: 1 << 16].partition("\n")
    drawn = (first.rstrip("\r") if is_ended else first).split("\r", 2)
    if len(drawn) < 2:
        return False
    # With no newline in sight, a mistake would cost nearly the whole file, so the two must also begin alike.
    starts = {re.sub(r"[\W\d]+", "", stretch[:100])[:3] for stretch in drawn[:2]} - {""}
    return not _is_overwritten(drawn[0], drawn[1], bool(is_ended)) or (not is_ended and len(starts) > 1)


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
    """Drop each stretch that the next one drew over. A stray carriage return inside data costs nothing."""
    body = line.rstrip("\r")
    drawn = body.split("\r")
    kept = [
        stretch
        for index, stretch in enumerate(drawn[:-1])
        if not _is_overwritten(stretch, drawn[index + 1], True)
        and not (index and _differ_in_numbers(drawn[index - 1], stretch))
    ]
    return "\r".join([*kept, drawn[-1]]) + line[len(body) :]


def _is_overwritten(stretch: str, following: str, line_is_ended: bool) -> bool:
    if len(stretch) > 1000:
        return False
    return bool(
        not stretch.strip()
        or re.match(_ERASE, following)
        or re.search(_ERASE, stretch)
        or re.search(_PROGRESS, re.sub(_ESCAPE, "", stretch))
        or (line_is_ended and _differ_in_numbers(stretch, following))
    )


def _differ_in_numbers(one: str, other: str) -> bool:
    """Whether these are one counter at two moments. Rows of a table may differ in numbers too, and are not."""
    words = re.sub(r"[\d. ]+", "", one)
    return words == re.sub(r"[\d. ]+", "", other) and not re.search("[,;\t]", words) and words.lower() != words.upper()
