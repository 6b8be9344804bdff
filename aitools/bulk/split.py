"""A question about more data than fits is asked about each part, and then about the answers."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice

from aitools.ask.agent import Agent, AgentRun, collect
from aitools.ask.context import answer_room
from aitools.ask.question import Question, make_question
from aitools.ask.send_options import SendOptions
from aitools.bulk.part_answers import PartAnswers
from aitools.core.errors import AitoolsError, LimitError, UsageError, WindowError
from aitools.core.events import Notice, Preview, ignore
from aitools.core.messages import estimate_tokens
from aitools.core.params import Params
from aitools.core.pool import in_order
from aitools.input import text_formatters
from aitools.input.decode import Reading
from aitools.input.pipeline import Pipeline
from aitools.secrets.masker import Masker
from aitools.store.protocol import Store

_JOBS = 8
_GUESSED_WINDOW = 32_000
_LARGEST_PART = 128_000  # tokens; beyond this, models overlook things and rate limits refuse a single request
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
_ABOUT_ALL = (
    "The input was too big to send whole, so the data holds an answer about each part of it, in order. Combine them"
    " into one answer about the whole input, adding up counts, and do not mention the parts.\n\n"
)


def part_size(agent: Agent, prompt: str) -> int:
    """The estimated tokens of data that one request with this prompt can safely carry."""
    window = agent.window.size(_LARGEST_PART) or _GUESSED_WINDOW
    masker = agent.masker()
    frame = make_question(_ABOUT_PART + prompt, ".", agent.params, masker, ignore)
    room = window - answer_room(window, agent.params["max_tokens"])
    room -= agent.start(frame.messages, masker).preview().tokens
    return min(int(room * _SHARE), agent.client.provider.max_part_tokens or _LARGEST_PART)


class Splitter:
    """`masker` holds the data's secrets, which stay masked throughout."""

    def __init__(self, agent: Agent, prompt: str, masker: Masker) -> None:
        self._whole, self._prompt, self._masker = agent, prompt, masker
        self._agent = copy.copy(agent)
        self._agent.toolbox, self._agent.check, self._agent.for_person = None, None, True
        self._jobs = agent.usable_jobs(1 if agent.client.provider.queues_requests else _JOBS)
        self._ending = agent.client.ask_for_brevity
        self._header: bool | None = None
        self._overflows: list[tuple[WindowError, int]] = []
        self._earlier: PartAnswers | None = None
        self.size = part_size(agent, prompt)
        if self.size < _SMALLEST_PART:
            raise LimitError("the prompt leaves no room for data; shorten it, or choose a model with a larger window")

    def cut_input(self, options: SendOptions) -> list[str]:
        if self._agent.params["format"] in ("auto", "query", "text") and not options.reading.fields:
            self._header = options.reading.header
        pipeline = Pipeline(self._agent.params, self._masker, options.notify, options.reading)
        return self._counted(pipeline.parts(options.data, self.size))

    def cut_stored(self, question: Question, was_refused: bool) -> list[str]:
        """The parts of a question's data. If this model has refused the whole, it is cut whatever the estimate says."""
        if not question.data:
            raise UsageError("the last question has no data that was too big; pipe the data in again, without --retry")
        if was_refused:
            self.size = min(self.size, estimate_tokens(question.data) * 2 // 3 + 1)
        found = self._counted(self._cut(question.data))
        return found if len(found) > 1 else [question.data]

    def whole(self, texts: list[str]) -> Question:
        """The plain question, where one part is enough."""
        return make_question(self._prompt, "".join(texts), self._agent.params, self._masker, self._agent.notify)

    def preview(self, texts: list[str]) -> Preview:
        """The requests about the parts, without the merge."""
        first = self._start(texts[0], 1, len(texts)).preview()
        total = sum(map(estimate_tokens, texts)) + (first.tokens - estimate_tokens(texts[0])) * len(texts)
        return Preview(first.body, total, len(texts))

    def _cut(self, data: str) -> Iterator[str]:
        """Parts of data that is already formatted and masked."""
        as_text: Params = {**self._agent.params, "format": "text", "input": "auto"}
        return Pipeline(as_text, Masker(enabled=False), reading=Reading(header=self._header)).parts(data, self.size)

    def _counted(self, texts: Iterable[str]) -> list[str]:
        """All the parts, unless there are too many to pay for unasked."""
        limit = self._agent.params["max_parts"]
        found = list(islice(texts, limit + 1))
        if len(found) > 1 and not self._prompt.strip():
            raise UsageError("--split needs a prompt, to ask about each part")
        if len(found) > limit:
            raise LimitError(
                f"the input makes more than {limit:,} parts of about {self.size:,} tokens each.\n"
                f"Without --split, -f query or -f logs takes any size. Or allow more with '-p max_parts={10 * limit}'."
            )
        return found

    def _start(self, text: str, number: int, count: int, about: str = _ABOUT_PART) -> AgentRun:
        masker = self._agent.masker()  # one that cannot put the data's secrets back
        prompt = about.format(number=number, count=count) + self._prompt + self._ending
        question = make_question(prompt, text, self._agent.params, masker, self._agent.notify)
        return self._agent.start(question.messages, masker)

    def reduce(self, texts: list[str], store: Store | None) -> Question:
        """Ask about the parts, and merge until the answers fit one request. That request is left to the caller.

        With a `store`, in which the turn is saved, the answers are kept for another try until `finish`.
        """
        self._earlier = PartAnswers(self._agent, self._prompt, texts, store) if store else None
        self._agent.notify(Notice("note", f"asking about {len(texts):,} parts"))
        answers = self._ask_all(texts, _ABOUT_PART, "part")
        while len(groups := list(text_formatters.parts_of_records(iter(answers), "".join, self.size))) > 1:
            answers = self._ask_all(groups, _ABOUT_SOME, "merge")
            if sum(map(estimate_tokens, answers)) > 0.9 * sum(map(estimate_tokens, groups)):
                raise LimitError(
                    "the answers about the parts are too long to merge.\n"
                    "Ask for something shorter, or use ai-map, which answers for each record."
                )
        masker, agent = self._masker, self._agent
        agent.notify(Notice("progress", ""))
        prompt = _ABOUT_ALL + self._prompt + ("" if self._whole.check else self._ending)
        merge = make_question(prompt, groups[0], agent.params, masker, agent.notify)
        return merge._replace(prompt=masker.mask(self._prompt))

    def finish(self) -> None:
        if self._earlier:
            self._earlier.discard()

    def _ask_all(self, texts: list[str], about: str, noun: str) -> list[str]:
        answers: list[str | None] = [None] * len(texts)

        def ask(index: int) -> None:
            try:
                answers[index] = self._ask(texts[index], index + 1, len(texts), about)
            except AitoolsError as error:
                error.args, error.result = (f"{noun} {index + 1} of {len(texts)} failed: {error}",), None
                raise

        def tick() -> None:
            done = len(answers) - answers.count(None)
            news = f"{done:,} of {len(answers):,} {noun}s, {self._agent.meter.summary()}"
            self._agent.notify(Notice("progress", news, done / len(answers)))

        while waiting := [index for index, answer in enumerate(answers) if answer is None]:
            with closing(in_order(waiting, ask, self._jobs, tick, len(waiting))) as asked:
                for _ in asked:
                    pass
            if self._overflows:
                self._shrink()
                texts, answers = self._cut_again(texts, answers)
        return [
            f"Answer {number} of {len(answers)}:\n{str(answer).strip()}\n\n" for number, answer in enumerate(answers, 1)
        ]

    def _ask(self, text: str, number: int, count: int, about: str) -> str | None:
        """None means that the parts are too big, and must be cut again."""
        if self._overflows:
            return None
        run = self._start(text, number, count, about)
        asked = tuple(run.messages)
        if self._earlier and (answer := self._earlier.find(asked)):
            return answer
        try:
            answer = self._masker.mask(collect(run.events()).text)
            if self._earlier:
                self._earlier.keep(asked, answer)
            return answer
        except WindowError as error:
            self._overflows.append((error, estimate_tokens(text)))
            return None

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
            for piece in ([text] if answer is not None or estimate_tokens(text) <= self.size else self._cut(text))
        ]
        return self._counted(text for text, _ in pairs), [answer for _, answer in pairs]
