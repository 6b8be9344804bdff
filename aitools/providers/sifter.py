"""Makes streamed text fit to print: whole characters, and no leading think tags."""

from aitools.core import codec
from aitools.core.events import ReasoningDelta, TextDelta

Delta = TextDelta | ReasoningDelta

_TAGS = ("<think>", "<thinking>", "<thought>")


class Mender:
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


class Sifter:
    """Parts an answer from the reasoning that some models put in tags before it."""

    def __init__(self) -> None:
        self._mender = Mender()
        self._step = self._start
        self._held = ""
        self._closing = ""
        self._opening = ""  # the tag, with the space before it
        self._thoughts: list[str] = []

    def feed(self, piece: str) -> list[Delta]:
        return self._run(self._mender.feed(piece))

    def end(self, *, finished: bool) -> list[Delta]:
        """What was held back. `finished` says that the model itself ended the answer."""
        deltas = self._run(self._mender.end())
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
