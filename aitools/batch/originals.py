"""The bytes that a record came as. Decoding writes a stray byte as `\\xNN`, which must not reach ai-grep's output."""

import io

from aitools.pipe.limits import to_bytes

_LONGEST_LINE = 1 << 22
_HEAD_LINES = 100  # never forgotten, since a table's header is printed only with its first match


class Originals:
    """Keeps the lines that are not ASCII until they are forgotten. One thread may feed it while another asks."""

    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding or "utf-8"
        self._lines: dict[int, bytearray] = {}
        self._number, self._forgotten = 1, _HEAD_LINES
        self._line = bytearray()  # the one being read, which may be among those kept already, and grows there

    def feed(self, chunk: bytes) -> None:
        for piece in io.BytesIO(chunk):
            if len(self._line) < _LONGEST_LINE:
                self._line += piece
            if not piece.isascii():
                self._lines[self._number] = self._line
            if piece.endswith(b"\n"):
                self._number, self._line = self._number + 1, bytearray()

    def of(self, text: str, first: int) -> bytes:
        """`text`, which starts at line `first`, as it came. UTF-16, and a piece of a line, come out as UTF-8."""
        pieces = []
        for number, line in enumerate(io.StringIO(text, "\n"), first):
            raw = bytes(self._lines.get(number, b""))
            pieces.append(raw if raw.decode(self._encoding, "backslashreplace") == line else to_bytes(line))
        return b"".join(pieces)

    def forget(self, before: int) -> None:
        for number in range(self._forgotten, before):
            self._lines.pop(number, None)
        self._forgotten = max(self._forgotten, before)
