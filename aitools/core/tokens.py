"""A token estimate that needs no tokenizer. Callers correct it from the usage that providers report."""

from collections.abc import Iterable

from aitools.core import codec
from aitools.core.messages import Attachment, Message, Request, Text, ToolCall

MESSAGE_TOKENS = 4  # the role and its separators
IMAGE_TOKENS = 1500
PDF_CHARACTERS_PER_TOKEN = 50  # of base64; providers charge by the page, which is not known here


def _kind(byte: int) -> bytes:
    character = bytes([byte])
    return (
        b"u"
        if byte > 127
        else b"a"
        if character.isalpha()
        else b"0"
        if character.isdigit()
        else (b" " if character == b" " else b".")
    )


_KINDS = b"".join(map(_kind, range(256)))


def estimate(text: str) -> int:
    """Weigh each kind of byte: logs and tables cost two to three times as much as prose of the same length."""
    kinds = text.encode(errors="replace").translate(_KINDS)
    count = kinds.count
    return int(0.25 * count(b"a") + 0.8 * count(b"0") + 0.75 * count(b".") + 0.4 * count(b"u") + 0.05 * count(b" ")) + 1


def estimate_messages(messages: Iterable[Message]) -> int:
    total = 0
    for message in messages:
        total += MESSAGE_TOKENS
        for part in message.parts:
            if isinstance(part, Attachment):
                is_image = part.media_type.startswith("image/")
                total += IMAGE_TOKENS + (0 if is_image else len(part.data) // PDF_CHARACTERS_PER_TOKEN)
            elif isinstance(part, Text):
                total += estimate(part.text)
            else:
                total += MESSAGE_TOKENS + estimate(
                    part.name + (part.arguments if isinstance(part, ToolCall) else part.text)
                )
    return total


def estimate_request(request: Request) -> int:
    tools = sum(estimate(tool.name + tool.description + codec.dumps(tool.parameters)) for tool in request.tools)
    return estimate_messages(request.messages) + estimate(request.system or "") + tools
