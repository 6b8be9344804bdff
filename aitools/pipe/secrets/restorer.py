"""Puts secrets back into an answer, each spelt as its place needs."""

import re
from typing import NamedTuple

from aitools.pipe.secrets import spelling
from aitools.pipe.secrets.spelling import PLACEHOLDER, Place

_UNFINISHED = r"(?i)(?:m|ma|mas|mask|maske|masked\\?(?:_[0-9a-f]{0,11})?)\Z"


class Secret(NamedTuple):
    spelt: str  # as the input had it
    places: tuple[Place, ...] = ()  # where it stood; noted only if that has a bearing on its spelling

    def spelt_for(self, place: Place) -> str:
        if place in self.places:
            return self.spelt  # so that a file which is piped through comes out byte for byte
        return spelling.spell(spelling.value_of(self.spelt, self.places[0] if self.places else ()), place)


class Restorer:
    """For one answer. It is true if it has anything to put back."""

    def __init__(self, secrets: dict[str, Secret]) -> None:
        self._secrets = secrets  # by the digits of their placeholders
        self._line = self._held = ""

    def __bool__(self) -> bool:
        return bool(self._secrets)

    def restore(self, text: str) -> str:
        """`text` with the secrets put back. Other placeholders stay."""
        return self._restore(text, 0)

    def feed(self, piece: str) -> str:
        """`restore` for a stream: an end that may be the start of a placeholder waits for the next piece."""
        if not self:
            return piece
        text = self._held + piece
        unfinished = re.compile(_UNFINISHED).search(text, max(0, len(text) - spelling.PLACEHOLDER_SIZE))
        cut = unfinished.start() if unfinished else len(text)
        start, text, self._held = len(self._line), self._line + text[:cut], text[cut:]
        self._line = text[-spelling.REACH :].rpartition("\n")[2]
        return self._restore(text, start)

    def flush(self) -> str:
        """What `feed` still holds, at the end of a reply."""
        held, self._held, self._line = self._held, "", ""
        return held

    def _restore(self, text: str, start: int) -> str:
        pieces: list[str] = []
        for match in re.compile(PLACEHOLDER).finditer(text, start) if self else ():
            if secret := self._secrets.get(match[1].lower()):
                is_plain = secret.spelt.isalnum()
                spelt = secret.spelt if is_plain else secret.spelt_for(spelling.place_of(text, match.start()))
                pieces += text[start : match.start()], spelt
                start = match.end()
        return "".join([*pieces, text[start:]])
