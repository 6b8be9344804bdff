"""A message, or each message of an mbox, becomes a JSON record of its main headers, its text and its attachments."""

import re
from collections.abc import Iterator
from contextlib import suppress
from email import message_from_bytes, policy, utils
from email.headerregistry import HeaderRegistry
from email.message import Message

import webencodings  # type: ignore[import-untyped]

from aitools.core import codec
from aitools.core.errors import LimitError
from aitools.core.values import show_size
from aitools.sources.source import MBOX_LINE, Source

FIELDS = ("from", "to", "cc", "date", "subject", "text", "attachments")

_MAX_MESSAGE_BYTES = 1 << 27  # No mail server takes as much, and parsing needs several times a message's size.
_OVERLAP_BYTES = 2048  # The line between two messages may be cut by the end of a chunk, this far back.
# Every header is read as plain text, because the parsers of addresses are slow and drop what breaks their grammar.
_POLICY = policy.default.clone(header_factory=HeaderRegistry(use_default_map=False))
_MAX_BAD_SHARE = 0.2  # In the right charset, no more of the characters outside ASCII are broken.
_ENCRYPTED_TYPES = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")


def records(source: Source) -> Iterator[bytes]:
    """Yield a line of JSON for each message."""
    for content in _messages(source):
        try:
            yield codec.dumpb(_record(message_from_bytes(content, policy=_POLICY))) + b"\n"
        except RecursionError:
            raise LimitError(f"cannot read {source.name}: the parts of a message are nested too deeply") from None


def _messages(source: Source) -> Iterator[bytes]:
    """Yield the messages of an mbox, or all of any other source as one."""
    held, between = bytearray(), re.compile(rb"\nFrom " + MBOX_LINE)
    for chunk in source.chunks():
        start = max(0, len(held) - _OVERLAP_BYTES)
        held += chunk
        while held.startswith(b"From ") and (found := between.search(held, start)):
            yield _unescaped(bytes(held[: found.start() + 1]))
            del held[: found.start() + 1]
            start = 0
        if len(held) > _MAX_MESSAGE_BYTES:
            raise LimitError(f"cannot read {source.name}: a message is over {show_size(_MAX_MESSAGE_BYTES)}")
    last = bytes(held).removeprefix(b"\xef\xbb\xbf").lstrip()
    yield _unescaped(last) if last.startswith(b"From ") else last


def _unescaped(message: bytes) -> bytes:
    """Remove the ">" that an mbox puts before a line which would look like the start of a message."""
    return re.sub(rb"\n>(>*From )", rb"\n\1", message)


def _record(message: Message) -> dict[str, object]:
    attachments: list[str] = []
    record = dict.fromkeys(FIELDS, "") | {name: _header(message, name) for name in ("from", "to", "cc", "subject")}
    return {
        **record,
        "date": _date(_header(message, "date")),
        "text": _text(message, attachments),
        "attachments": attachments,
    }


def _header(message: Message, name: str) -> str:
    """Return the values of a header, decoded and on one line."""
    values = (str(value).encode(errors="surrogateescape") for key, value in message.raw_items() if key.lower() == name)
    decoded = (_decoded(value, "utf-8", message.get_content_charset()) for value in values)
    return codec.scrub(", ".join(" ".join(_POLICY.header_fetch_parse(name, value).split()) for value in decoded))


def _date(written: str) -> str:
    try:
        return utils.parsedate_to_datetime(written).isoformat()
    except (ValueError, OverflowError):
        return written


def _text(part: Message, attachments: list[str]) -> str:
    """Return what a mail program would show of a part, and add the names of all else in it to `attachments`."""
    content_type, name = part.get_content_type(), part.get_filename()
    if content_type in _ENCRYPTED_TYPES:
        return "[encrypted]"
    if part.is_multipart():
        inner = [each for each in part.get_payload() if isinstance(each, Message)]
        if content_type.startswith("message/"):  # This is a forwarded message, or the report of a failed delivery.
            return "\n\n".join(_forwarded(each, attachments) for each in inner)
        texts = [text for each in inner if (text := _text(each, attachments))]
        return "\n\n".join(texts[:1] if content_type == "multipart/alternative" else texts)  # Plain text comes first.
    is_text = content_type in ("text/plain", "text/html") or content_type.startswith("multipart/")
    if not is_text or part.get_content_disposition() == "attachment":
        attachments.append(codec.scrub(name or content_type))
        return ""
    return _body(part)


def _body(part: Message) -> str:
    content = part.get_payload(decode=True)
    text = _decoded(content, part.get_content_charset(), "utf-8") if isinstance(content, bytes) else ""
    if part.get_content_type() == "text/html":
        from aitools.sources.web_pages import html_text

        text = html_text(text)
    return text.replace("\r\n", "\n").strip()


def _forwarded(message: Message, attachments: list[str]) -> str:
    names = ("from", "to", "date", "subject") if "from" in message else map(str.lower, message.keys())
    headers = [f"{name.title()}: {value}" for name in names if (value := _header(message, name))]
    return "\n".join([*headers, "", _text(message, attachments)]).strip()


def _decoded(content: bytes, *charsets: str | None) -> str:
    """Decode in the first of `charsets` that fits. Old mail that names none, or a wrong one, is mostly from Windows."""
    for charset in filter(None, charsets):
        with suppress(ValueError, LookupError):
            # As in a browser, a name such as gb2312 stands for the larger set that senders really use.
            wider = webencodings.lookup(charset) if charset != "us-ascii" else None
            encoding = wider.codec_info.name if wider and wider.name != "replacement" else charset
            text = codec.scrub(content.decode(encoding, "replace"))
            if text.count("\ufffd") <= _MAX_BAD_SHARE * (len(text) - len(text.encode("ascii", "ignore"))):
                return text
    return content.decode("cp1252", "replace")
