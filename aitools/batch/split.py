"""One question about more data than fits: it is asked about each part, and then about the answers."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice

from aitools.batch.ordered import in_order, usable_jobs
from aitools.chat.context import answer_room
from aitools.chat.exchange import Exchange, Run, collect
from aitools.chat.question import Question, make_question
from aitools.config.presets import LOCAL
from aitools.core.errors import AitoolsError, LimitError, UsageError, WindowError
from aitools.core.events import ignore
from aitools.core.messages import Usage
from aitools.core.tokens import estimate
from aitools.pipe import logs, parts
from aitools.pipe.masking import Masker
from aitools.pipe.render import render_parts

_JOBS = 8
_GUESSED_WINDOW = 32_000
_LARGEST_PART = 128_000  # tokens; beyond this, models overlook things and rate limits refuse a single request
_LARGEST_LOCAL_PART = 3000  # a processor reads a part in silence, and must be done before the time-out
_SMALLEST_PART = 50
_SHARE = 0.75  # of the room, since sizes are only estimated

_ABOUT_PART = (
    "The data is part {number} of {count} of a larger input. Answer from this part alone, briefly, keeping the exact"
    " names, numbers and counts that the answer for the whole will need. If nothing here bears on it, say so.\n\n"
)
_ABOUT_SOME = (
    "The data holds answers about some of the parts of a larger input. Combine them into one shorter answer to this"
    " question, keeping the exact names and numbers, and adding up counts.\n\n"
)
_SHORT = "\n\nAnswer in one short sentence, with no list."  # or the embedded model copies rows until its window is full
_ABOUT_ALL = (
    "The input was too big to send whole, so the data holds an answer about each part of it, in order. Combine them"
    " into one answer about the whole input, adding up counts, and do not mention the parts.\n\n"
)

Report = Callable[[str, int, int], None]
"""Hears what is being asked about, how many of those are answered, and how many there are."""


def part_size(exchange: Exchange, prompt: str) -> int:
    """The estimated tokens of data that one request with this prompt can safely carry."""
    is_local = exchange.client.model.startswith(f"{LOCAL}:")
    window = exchange.window.size(_LARGEST_PART) or _GUESSED_WINDOW
    masker = exchange.masker()
    frame = make_question(_ABOUT_PART + prompt, ".", exchange.params, masker, ignore)
    room = window - answer_room(window, exchange.params["max_tokens"])
    room -= exchange.start(frame.messages, masker).preview()[1]
    return min(int(room * _SHARE), _LARGEST_LOCAL_PART if is_local else _LARGEST_PART)


class Splitter:
    """`masker` holds the data's secrets, which stay masked throughout. Each call's usage is added to `spent`."""

    def __init__(self, exchange: Exchange, prompt: str, masker: Masker, spent: list[Usage]) -> None:
        self._whole, self._prompt, self._masker, self._spent = exchange, prompt, masker, spent
        self._exchange = copy.copy(exchange)
        self._exchange.toolbox, self._exchange.expect, self._exchange.for_person = None, None, True
        model = exchange.client.model
        # Ollama, too, takes one request at a time unless it is told otherwise, and the others would wait in silence.
        self._jobs = usable_jobs(model, 1 if model.startswith("ollama:") else _JOBS)
        self._ending = _SHORT if model.startswith(f"{LOCAL}:") else ""
        self._overflows: list[tuple[WindowError, int]] = []
        self.size = part_size(exchange, prompt)
        if self.size < _SMALLEST_PART:
            raise LimitError("the prompt leaves no room for data; shorten it, or choose a model with a larger window")

    def cut(self, data: str) -> Iterator[str]:
        """Parts of data that is already formatted and masked."""
        if data.startswith(logs.LEGEND_START):
            legend, _, entries = data.partition("\n")
            return parts.of_text([entries], self.size, f"{legend}\n")
        as_text = {**self._exchange.params, "format": "text", "input": "auto"}
        return render_parts([data], as_text, (), None, ignore, self.size)

    def counted(self, texts: Iterable[str]) -> list[str]:
        """All the parts, unless there are too many to pay for unasked."""
        limit = self._exchange.params["max_parts"]
        found = list(islice(texts, limit + 1))
        if len(found) > 1 and not self._prompt.strip():
            raise UsageError("--split needs a prompt, to ask about each part")
        if len(found) > limit:
            raise LimitError(
                f"the input makes more than {limit:,} parts of about {self.size:,} tokens each.\n"
                f"Send less (-f logs, --fields), or allow more with '-p max_parts={10 * limit}'."
            )
        return found

    def start(self, text: str, number: int, count: int, about: str = _ABOUT_PART) -> Run:
        masker = self._exchange.masker()  # one that cannot put the data's secrets back
        prompt = about.format(number=number, count=count) + self._prompt + self._ending
        question = make_question(prompt, text, self._exchange.params, masker, self._exchange.notify)
        return self._exchange.start(question.messages, masker)

    def reduce(self, texts: list[str], report: Report) -> Question:
        """Ask about the parts, and merge until the answers fit one request. That request is left to the caller."""
        answers = self._ask_all(texts, _ABOUT_PART, "part", report)
        while len(groups := list(parts.of_records(iter(answers), "".join, self.size))) > 1:
            answers = self._ask_all(groups, _ABOUT_SOME, "merge", report)
            if sum(map(estimate, answers)) > 0.9 * sum(map(estimate, groups)):
                raise LimitError(
                    "the answers about the parts are too long to merge.\n"
                    "Ask for something shorter, or use ai-map, which answers for each record."
                )
        masker, exchange = self._masker, self._exchange
        prompt = _ABOUT_ALL + self._prompt + ("" if self._whole.expect else self._ending)
        merge = make_question(prompt, groups[0], exchange.params, masker, exchange.notify)
        return merge._replace(prompt=masker.mask(self._prompt))

    def _ask_all(self, texts: list[str], about: str, noun: str, report: Report) -> list[str]:
        answers: list[str | None] = [None] * len(texts)

        def ask(index: int) -> None:
            try:
                answers[index] = self._ask(texts[index], index + 1, len(texts), about)
            except AitoolsError as error:
                error.args, error.result = (f"{noun} {index + 1} of {len(texts)} failed: {error}",), None
                raise

        def tick() -> None:
            report(f"{noun}s", len(answers) - answers.count(None), len(answers))

        while waiting := [index for index, answer in enumerate(answers) if answer is None]:
            with closing(in_order(waiting, ask, self._jobs, tick)) as asked:
                for _ in asked:
                    pass
            if self._overflows:
                self._shrink()
                texts, answers = self._cut_again(texts, answers)
        return [
            f"Answer {number} of {len(answers)}:\n{self._masker.mask(str(answer)).strip()}\n\n"
            for number, answer in enumerate(answers, 1)
        ]

    def _ask(self, text: str, number: int, count: int, about: str) -> str | None:
        """None means that the parts are too big, and must be cut again."""
        if self._overflows:
            return None
        run = self.start(text, number, count, about)
        try:
            return collect(run.events()).text
        except WindowError as error:
            self._overflows.append((error, estimate(text)))
            return None
        finally:
            self._spent += run.usages

    def _shrink(self) -> None:
        error, size = min(self._overflows, key=lambda overflow: overflow[1])
        self._overflows.clear()
        if self._jobs > 1 and not (error.window or error.tokens):
            self._jobs = 1  # llama.cpp names no sizes when requests that each fit overflow its one window together
        ratio = error.window / error.tokens if error.window and error.tokens else 1
        self.size = min(part_size(self._whole, self._prompt), int(size * min(ratio, 1) * 0.6))
        if self.size < _SMALLEST_PART:
            raise WindowError(f"{error}\nEven a small part does not fit; choose a model with a larger window (-m).")

    def _cut_again(self, texts: Sequence[str], answers: Sequence[str | None]) -> tuple[list[str], list[str | None]]:
        pairs = [
            (piece, answer)
            for text, answer in zip(texts, answers, strict=True)
            for piece in ([text] if answer is not None or estimate(text) <= self.size else self.cut(text))
        ]
        return self.counted(text for text, _ in pairs), [answer for _, answer in pairs]
