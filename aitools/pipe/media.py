"""Recognises the images and documents that can be attached, by their content."""

import re

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.{0,8}[\x00\x80-\xff]",  # the signature alone could begin a sentence
    "image/webp": rb"RIFF....WEBP",
    "application/pdf": rb"%PDF-\d",
}
_FIRST_BYTES = (b"\x89", b"\xff", b"GIF", b"RIFF", b"%PDF")


def media_type(head: bytes) -> str | None:
    """The type of the file that begins with `head`, of which 16 bytes are enough."""
    if not head.startswith(_FIRST_BYTES):
        return None
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, head, re.DOTALL)), None)
