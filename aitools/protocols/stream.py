"""A response becomes events here, in the same way for every protocol.

Reasoning that a model wrote in tags is told apart from its answer. llama.cpp's properties are read too, since its
replies do not show that it dropped the tools or ran out of window.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from aitools.core import codec
from aitools.core.events import ReasoningDelta, Reply, TextDelta
from aitools.core.messages import Message, Part, Payload, Request, Text, ToolResult
from aitools.protocols import faults
from aitools.protocols.adapter import MAX_ANSWER, Adapter, Delta, Draft, Fetch, Json, count
from aitools.protocols.faults import Fault

_TAGS = ("<think>", "<thinking>", "<thought>")
_CLOSING = "</think>"
_MAX_HELD_SPACES = 4096  # No more white space than this is held back before an answer.
_AROUND = " \t`'\"()"  # One of these stands beside a tag that is only mentioned.


@contextmanager
def expecting(protocol: str) -> Iterator[None]:
    """Blame the server for JSON of the wrong shape."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, RecursionError) as error:
        strange = Fault("broken", f"sent an answer that does not follow the protocol {protocol!r} ({error!r})")
        raise strange.advising("Check the provider's URL and protocol in 'ai-provider list'.") from None


class ReplyReader:
    """A ReplyReader reads the response to one try."""

    def __init__(self, adapter: Adapter, request: Request) -> None:
        self.draft = Draft()
        self._adapter = adapter
        self._request = request
        self._parser = ThinkTagParser()
        self._thoughts = _SurrogateBuffer()
        self._text: list[str] = []

    @property
    def has_text(self) -> bool:
        """Tell whether any of the answer may have been printed. Reasoning never is, so it allows a retry."""
        return bool(self._text)

    def deltas(self, documents: Iterable[Any]) -> Iterator[Delta]:
        """Yield the text and the reasoning as they come, and fill in the draft."""
        with expecting(self._adapter.provider.protocol):
            for delta in self._adapter.read(_events(documents), self.draft, self._request):
                self.draft.grow(len(delta.text))
                if isinstance(delta, TextDelta):
                    is_whole = not self._adapter.params["stream"] and not self.has_text
                    yield from self._record(self._parser.feed(self._answer_in(delta.text) if is_whole else delta.text))
                elif thought := self._thoughts.feed(delta.text):
                    yield ReasoningDelta(thought)
            if self.draft.payload and len(codec.dumpb(self.draft.payload)) > MAX_ANSWER:
                self.draft.payload = None
        if self.draft.finish is None:
            raise Fault("broken", "ended its answer with no finish reason")

    def end(self, model: str = "") -> Iterator[Delta | Reply]:
        """Yield any text that was held back, and then the whole reply."""
        draft = self.draft
        is_cut_off = draft.finish == "length"
        yield from self._record(self._parser.end(finished=not is_cut_off and not draft.calls))
        text = self._answer_in("".join(self._text))
        calls = [] if is_cut_off else draft.calls
        parts: list[Part] = [Text(text)] if text else []
        payload = Payload(self._adapter.origin, draft.payload) if draft.payload and not is_cut_off else None
        message = Message("assistant", (*parts, *calls), payload, draft.usage)
        yield Reply(message, "length" if is_cut_off else "tool_calls" if calls else "stop", model)

    def _record(self, deltas: list[Delta]) -> list[Delta]:
        self._text += [delta.text for delta in deltas if isinstance(delta, TextDelta)]
        return deltas

    def _answer_in(self, text: str) -> str:
        """Return the text without reasoning that only a closing tag marks, as when the template opens the tag.

        The tag is left alone where the answer may be quoting it: inside a sentence, code or JSON, or from the request.
        """
        before, tag, after = text.partition(_CLOSING)
        if not tag or self._parser.saw_tag or _TAGS[0] in before or not (after.strip() or self.draft.calls):
            return text
        if _is_in_sentence(before, after) or before.count("```") % 2 or codec.loads_or_text(text) is not text:
            return text
        return text if any(_CLOSING in sent for sent in _texts(self._request)) else _without_gap(after)


def _is_in_sentence(before: str, after: str) -> bool:
    """Tell whether a tag between these texts stands within a line, with a space, quote or bracket beside it."""
    return bool(before) and not after.startswith(("\n", "\r")) and (before[-1] in _AROUND or after[:1] in _AROUND)


def _texts(request: Request) -> Iterator[str]:
    yield request.system or ""
    for message in request.messages:
        if message.role != "assistant":
            yield from (part.text for part in message.parts if isinstance(part, Text | ToolResult))


def _without_gap(text: str) -> str:
    """Drop the gap after a closing tag, but keep the indent of an answer that starts on a new line."""
    bare = text.lstrip()
    _, newline, indent = text[: len(text) - len(bare)].rpartition("\n")
    return indent + bare if newline else bare


def _events(documents: Iterable[Any]) -> Iterator[Json]:
    """Yield the events in the documents. A status of 200 proves nothing, so any of them may raise a fault."""
    for document in documents:
        for event in document if isinstance(document, list) else [document]:
            if event.get("error") or "error" in (event.get("type"), event.get("object")):
                raise faults.from_event(event)
            yield event


class _SurrogateBuffer:
    """This holds back the first half of a surrogate pair until the next piece shows whether the second follows."""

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
    """This separates an answer from the reasoning that some models put in tags before it.

    Its state is the method that takes the next text: `_start`, `_inside` the tags, just `_after` them, or `_answer`.
    """

    def __init__(self) -> None:
        self._buffer = _SurrogateBuffer()
        self._step = self._start
        self._held = ""
        self._closing = ""
        self._opening = ""  # This is the tag, with the space before it.
        self._thoughts: list[str] = []

    @property
    def saw_tag(self) -> bool:
        return bool(self._opening)

    def feed(self, piece: str) -> list[Delta]:
        return self._run(self._buffer.feed(piece))

    def end(self, *, finished: bool) -> list[Delta]:
        """Return what was held back. `finished` says that the model itself ended the answer."""
        deltas = self._run(self._buffer.end())
        if self._step == self._start and self._held:
            deltas.append(TextDelta(self._held))
        elif self._step == self._inside:
            inside = "".join(self._thoughts) + self._held
            if finished and not inside[:1].isalnum() and inside[:1] not in "\r\n":
                deltas.append(TextDelta(self._opening + inside))  # The tag was only mentioned: "<think> is a tag ..."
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
        if len(text) < _MAX_HELD_SPACES and any(tag.startswith(bare) for tag in _TAGS):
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
        if not text.strip():
            self._held = text[-_MAX_HELD_SPACES:]
            return []
        self._step = self._answer
        return self._answer(_without_gap(text))

    def _answer(self, text: str) -> list[Delta]:
        return [TextDelta(text)]


class LlamaProperties(NamedTuple):
    """These are what a llama.cpp server states about itself."""

    window: int | None = None
    takes_tools: bool = True

    def check_tools(self, request: Request) -> None:
        """Refuse tools that the server would drop without a word, since the model's template cannot show them."""
        if request.tools and not self.takes_tools:
            lacking = Fault("no_tools", "does not support tools with this model, whose template has no place for them")
            raise lacking.advising("Use --no-tools, or another model or template.")

    def check_finish(self, draft: Draft) -> None:
        """Mark an answer that filled the window as cut off. Over Responses, the server calls it complete."""
        if self.window and draft.usage and draft.usage.input + draft.usage.output >= self.window:
            draft.finish = "length"


def is_llama_server(headers: Mapping[str, str]) -> bool:
    return headers.get("server") == "llama.cpp"


def llama_properties(fetch: Fetch) -> LlamaProperties:
    with suppress(Fault), expecting("chat"):
        stated = fetch("../props", None)
        takes_tools = (stated.get("chat_template_caps") or {}).get("supports_tools") is not False
        return LlamaProperties(count(stated, "default_generation_settings", "n_ctx") or None, takes_tools)
    return LlamaProperties()
