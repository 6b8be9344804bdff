"""Keeps control sequences in text from models, tools and stores away from the terminal."""

import re

# Each control character is made visible on its own, so no sequence can be put together from two chunks.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """`text` with every control character but newline and tab written as an escape, such as `\\x1b`."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, width: int | None = None) -> str:
    """`visible`, on a single line, and shortened to `width` if that is given."""
    line = visible(text).replace("\n", "\\n").replace("\t", "\\t")
    return line if width is None or len(line) <= width else line[: width - 3] + "..."
