"""Turns a response's documents into events, in the same way for every protocol."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from aitools.core.events import ReasoningDelta, Reply, TextDelta
from aitools.core.messages import Message, Part, Payload, Request, Text
from aitools.providers import failures
from aitools.providers.adapter import Adapter, Draft, Json
from aitools.providers.failures import Fault
from aitools.providers.sifter import Delta, Mender, Sifter


@contextmanager
def expecting(protocol: str) -> Iterator[None]:
    """Blame the server for JSON of the wrong shape."""
    try:
        yield
    except (AttributeError, LookupError, TypeError) as error:
        strange = Fault("broken", f"sent an answer that does not follow the protocol {protocol!r} ({error!r})")
        raise strange.advising("Check the provider's URL and protocol in 'ai-provider list'.") from None


class Reading:
    """One try at one reply."""

    def __init__(self, adapter: Adapter, request: Request) -> None:
        self.draft = Draft()
        self._adapter = adapter
        self._request = request
        self._sifter = Sifter()
        self._thoughts = Mender()
        self._text: list[str] = []

    @property
    def has_spoken(self) -> bool:
        """Whether any of the answer may have been printed. Reasoning never is, so it does not rule out a retry."""
        return bool(self._text)

    def deltas(self, documents: Iterable[Any]) -> Iterator[Delta]:
        with expecting(self._adapter.provider.protocol):
            for delta in self._adapter.read(_events(documents), self.draft, self._request):
                if isinstance(delta, TextDelta):
                    yield from self._record(self._sifter.feed(delta.text))
                elif thought := self._thoughts.feed(delta.text):
                    yield from self._record([ReasoningDelta(thought)])
        if self.draft.finish is None:
            raise Fault("broken", "ended its answer with no finish reason")

    def end(self) -> Iterator[Delta | Reply]:
        draft = self.draft
        capped = draft.finish == "length"
        yield from self._record(self._sifter.end(finished=not capped and not draft.calls))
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
