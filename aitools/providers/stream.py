"""Turns a response into events, in the same way for every protocol: whole characters, and no think tags."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from aitools.core import codec
from aitools.core.events import ReasoningDelta, Reply, TextDelta
from aitools.core.messages import Message, Part, Payload, Request, Text
from aitools.providers import failures
from aitools.providers.failures import Fault
from aitools.providers.protocols.base import Adapter, Delta, Draft, Json

_TAGS = ("<think>", "<thinking>", "<thought>")


@contextmanager
def expecting(protocol: str) -> Iterator[None]:
    """Blame the server for JSON of the wrong shape."""
    try:
        yield
    except (AttributeError, LookupError, TypeError) as error:
        strange = Fault("broken", f"sent an answer that does not follow the protocol {protocol!r} ({error!r})")
        raise strange.advising("Check the provider's URL and protocol in 'ai-provider list'.") from None


class ReplyReader:
    """One try at one reply."""

    def __init__(self, adapter: Adapter, request: Request) -> None:
        self.draft = Draft()
        self._adapter = adapter
        self._request = request
        self._parser = ThinkTagParser()
        self._thoughts = _SurrogateBuffer()
        self._text: list[str] = []

    @property
    def has_text(self) -> bool:
        """Whether any of the answer may have been printed. Reasoning never is, so it does not rule out a retry."""
        return bool(self._text)

    def deltas(self, documents: Iterable[Any]) -> Iterator[Delta]:
        with expecting(self._adapter.provider.protocol):
            for delta in self._adapter.read(_events(documents), self.draft, self._request):
                if isinstance(delta, TextDelta):
                    yield from self._record(self._parser.feed(delta.text))
                elif thought := self._thoughts.feed(delta.text):
                    yield from self._record([ReasoningDelta(thought)])
        if self.draft.finish is None:
            raise Fault("broken", "ended its answer with no finish reason")

    def end(self) -> Iterator[Delta | Reply]:
        draft = self.draft
        capped = draft.finish == "length"
        yield from self._record(self._parser.end(finished=not capped and not draft.calls))
        text = "".join(self._text)
        calls = [] if capped else draft.calls
        parts: list[Part] = [Text(text)] if text else []
        payload = Payload(self._adapter.origin, draft.payload) if draft.payload and not capped else None
        message = Message("assistant", (*parts, *calls), payload, draft.usage)
        yield Reply(message, "length" if capped else "tool_calls" if calls else "stop")

    def _record(self, deltas: list[Delta]) -> list[Delta]:
        self._text += [delta.text for delta in deltas if isinstance(delta, TextDelta)]
        return deltas


def _events(documents: Iterable[Any]) -> Iterator[Json]:
    """A status of 200 proves nothing: any event may be an error."""
    for document in documents:
        for event in document if isinstance(document, list) else [document]:
            if event.get("error") or "error" in (event.get("type"), event.get("object")):
                raise failures.from_event(event)
            yield event


class _SurrogateBuffer:
    """Holds back the first half of a surrogate pair until the next piece shows whether the second follows."""

    def __init__(self) -> None:
        self._half = ""

    def feed(self, piece: str) -> str:
        text, self._half = self._half + piece, ""
        if "\ud800" <= text[-1:] <= "\udbff":
            text, self._half = text[:-1], text[-1]
        return codec.scrub(text)

    def end(self) -> str:
        return codec.scrub(self._half)


class ThinkTagParser:
    """Separates an answer from the reasoning that some models put in tags before it."""

    def __init__(self) -> None:
        self._buffer = _SurrogateBuffer()
        self._step = self._start
        self._held = ""
        self._closing = ""
        self._opening = ""  # the tag, with the space before it
        self._thoughts: list[str] = []

    def feed(self, piece: str) -> list[Delta]:
        return self._run(self._buffer.feed(piece))

    def end(self, *, finished: bool) -> list[Delta]:
        """What was held back. `finished` says that the model itself ended the answer."""
        deltas = self._run(self._buffer.end())
        if self._step == self._start and self._held:
            deltas.append(TextDelta(self._held))
        elif self._step == self._inside:
            inside = "".join(self._thoughts) + self._held
            if finished and not inside[:1].isalnum() and inside[:1] not in "\r\n":
                deltas.append(TextDelta(self._opening + inside))  # never closed: "<think> is a tag that ..."
            elif self._held:
                deltas.append(ReasoningDelta(self._held))
        return deltas

    def _run(self, piece: str) -> list[Delta]:
        text, self._held = self._held + piece, ""
        return [delta for delta in self._step(text) if delta.text]

    def _start(self, text: str) -> list[Delta]:
        bare = text.lstrip()
        for tag in _TAGS:
            if bare.startswith(tag):
                rest = bare[len(tag) :]
                self._opening, self._closing, self._step = text[: len(text) - len(rest)], "</" + tag[1:], self._inside
                return self._inside(rest)
        if any(tag.startswith(bare) for tag in _TAGS):
            self._held = text
            return []
        self._step = self._answer
        return self._answer(text)

    def _inside(self, text: str) -> list[Delta]:
        thought, closed, rest = text.partition(self._closing)
        if closed:
            self._step = self._after
            return [ReasoningDelta(thought), *self._after(rest)]
        cut = text.rfind("<")
        if cut >= 0 and self._closing.startswith(text[cut:]):
            thought, self._held = text[:cut], text[cut:]
        self._thoughts.append(thought)
        return [ReasoningDelta(thought)]

    def _after(self, text: str) -> list[Delta]:
        """Drop the gap after the closing tag, but keep the indent of an answer that starts on a new line."""
        bare = text.lstrip()
        if not bare:
            self._held = text
            return []
        _, newline, indent = text[: len(text) - len(bare)].rpartition("\n")
        self._step = self._answer
        return self._answer(indent + bare if newline else bare)

    def _answer(self, text: str) -> list[Delta]:
        return [TextDelta(text)]
