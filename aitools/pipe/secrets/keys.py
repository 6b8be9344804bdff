"""The one finder of private keys. Each line of a key gets a placeholder, whatever a log has put around it."""

import re
from collections.abc import Iterator

from aitools.pipe.secrets.search import Hide, Span, line_end, regex, replace

_BEGIN = rb"BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)? ?-{4,5}|Private-Lines: [0-9]"
_END = rb"-{4,5} ?END |Private-MAC: "
_BASE64 = rb"(?:[A-Za-z0-9+/=]++|\\/|\\u00(?:2[bB]|3[dD]))"
_BREAK = rb"(?:(?:\\++[nr]|[ \t]|&#1[03];|#012)++)"  # between the lines of a key that is written on one line
_BODY = rb"(?<!\\)(?<!\\u)(?<!\\u.)(?<!\\u..)(?<!\\u...)(?=[A-Za-z0-9+/\\]{32})%s++" % _BASE64
_REST = rb"(?:%s(?:(?=[A-Za-z0-9+/\\]{32})%s++|%s++(?=%s?(?:=|-{4}))))*+" % (_BREAK, _BASE64, _BASE64, _BREAK)
_WORD = rb"[A-Z]?[a-z]+$|=+$"
_PATIENCE = 10  # lines between those of a key: its headers, or other lines of a log


class PrivateKeys:
    def __init__(self, hide: Hide) -> None:
        self._hide = hide
        self.further_lines: set[bytes] = set()  # in the last block: those after a key's first, which do not count
        self._patience = 0
        self._sign = b""  # of a diff, which is no part of the key although `+` is base64
        self._margins: tuple[bytes, bytes] | None = None  # what stood before and after the last line of the key

    def mask(self, data: bytes) -> bytes:
        self.further_lines = set()
        if not self._patience and b"PRIVATE KEY" not in data and b"Private-Lines" not in data:
            return data
        return replace(data, self._find(data), self._hide)

    def _find(self, data: bytes) -> Iterator[Span]:
        start = end = 0
        while start < len(data):
            if not self._patience:
                if not (begin := regex(_BEGIN).search(data, start)):
                    return
                start, self._patience, self._margins = begin.end(), _PATIENCE, None
                self._sign = b"+" if data.endswith(b"+-----", 0, begin.start()) else b""
            if start >= end:
                end = line_end(data, start)
            closing = regex(_END).search(data, start, end)
            is_first = not self._margins
            spans = list(self._body(data, start, closing.start() if closing else end))
            self.further_lines.update(data[first:last] for first, last in spans[is_first:])
            yield from spans
            self._patience = 0 if closing else _PATIENCE if spans else self._patience - 1
            start = closing.end() if closing else end

    def _body(self, data: bytes, start: int, stop: int) -> Iterator[Span]:
        """The parts of the key on one line."""
        start += len(self._sign) if data.startswith(self._sign, start) else 0

        def margins(match: re.Match[bytes]) -> tuple[bytes, bytes]:
            return data[max(start, match.start() - 3) : match.start()], data[match.end() : match.end() + 1]

        # A container's id is long too, but in one case, and a path has few capitals.
        runs = regex(_BODY + _REST).finditer(data, start, stop + 4 if data.startswith(b"-", stop) else stop)
        parts = [run for run in runs if len(regex(rb"[A-Z]").findall(run[0][:64])) >= 6 and not run[0].isupper()]
        if parts:
            self._margins = margins(parts[0])
        elif self._margins:  # the last line is short, so it is known only by standing where the others stood
            runs = regex(rb"[A-Za-z0-9+/=]{4,}+(?!_)").finditer(data, start, stop)
            places = (self._margins, (self._margins[0], b""))
            parts = [run for run in runs if margins(run) in places and not regex(_WORD).match(run[0])]
        return (part.span() for part in parts)
