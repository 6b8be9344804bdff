"""Replaces secrets by placeholders on the way in, and puts them back on the way out."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from aitools.pipe import masking

PLACEHOLDER_NOTE = (
    "Each MASKED_ word stands for a secret, and is turned back into that secret wherever you write it. "
    "Copy it exactly to keep the secret; write REDACTED instead to leave the secret out."
)


class Restorer:
    """Puts secrets back into one answer."""

    def __init__(self, secrets: dict[str, str]) -> None:
        self._masker = masking.Masker()
        self._masker._secrets = secrets

    def __bool__(self) -> bool:
        """Whether there is anything to put back."""
        return bool(self._masker.count)

    def restore(self, text: str) -> str:
        return self._masker.restore(text)

    def restore_value(self, value: Any) -> Any:
        """Parsed JSON with the secrets in its strings."""
        if isinstance(value, dict):
            return {self.restore(key): self.restore_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.restore_value(item) for item in value]
        return self.restore(value) if isinstance(value, str) else value

    def feed(self, piece: str) -> str:
        """`restore` for a stream: an end that may be the start of a placeholder waits for the next piece."""
        return self._masker.restore_piece(piece)

    def flush(self) -> str:
        """What `feed` still holds, at the end of a reply."""
        return self._masker.restore_piece("", last=True)


class Masker(masking.Masker):
    def stream(self, blocks: Iterable[str]) -> Iterator[str]:
        """Each block of whole lines of one input, masked, with as many lines as it had."""
        for block in blocks:
            masked = self.mask(block)
            yield masked if masked.count("\n") == block.count("\n") else "\n".join(map(self.mask, block.split("\n")))

    def restorer(self, sent: Iterable[str] | None = None) -> Restorer:
        """For one answer. Given the texts of its request, it puts back only the secrets that they stand for."""
        if sent is None:
            return Restorer(self._secrets)
        digests = {digest for text in sent for digest in re.findall("MASKED_([0-9a-f]{12})", text)}
        return Restorer({digest: self._secrets[digest] for digest in digests if digest in self._secrets})

    def holds_placeholder(self, text: str) -> bool:
        return self.enabled and masking.holds_placeholder(text)
