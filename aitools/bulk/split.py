"""A --split maps a question over the parts of its data, as ai-map does over records, and then asks about the answers.

Answers that do not fit one request are grouped and mapped over in the same way, until they do.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from aitools.ask.agent import Agent
from aitools.ask.question import Question, make_question
from aitools.ask.send_options import SendOptions
from aitools.bulk.answer_store import AnswerFile, AnswerStore, digest, job_digests
from aitools.bulk.answerer import Answerer, AnswerPolicy, RunTotals
from aitools.bulk.prompt import ABOUT_PART, PartPrompt, Subject, part_size
from aitools.bulk.sources import Feed, Item
from aitools.config import files
from aitools.core.errors import EmptySpanError, LimitError, StoreError, UsageError, WindowError
from aitools.core.events import Notice, Preview
from aitools.core.messages import BYTES_PER_TOKEN, estimate_tokens
from aitools.core.params import Params
from aitools.input.attached import Input, naming, open_arguments
from aitools.input.datasets import Dataset, datasets, members
from aitools.input.decode import Reading
from aitools.input.pipeline import Pipeline
from aitools.input.text_formatters import parts_of_records
from aitools.kept import cache
from aitools.secrets.masker import Masker
from aitools.store.protocol import Store
from aitools.tables.records import Record

_JOBS = 8
_MIN_PART_TOKENS = 50  # A smaller part would hold too little to ask about.
_SHARE_AFTER_OVERFLOW = 0.6  # The estimate has proved too low, so the next parts are well under what should fit.
_MAX_MERGED_SHARE = 0.9  # A round of merging that leaves more of the text than this might never end.
_TITLE = "File: "
_ANSWER_FILE = "answers.sqlite"

_ABOUT_SOME = (
    "The data holds answers about some of the parts of a larger input. Combine them into one shorter answer to this"
    " question, keeping the exact names and numbers, and adding up counts.\n\n"
)
_ABOUT_ALL = (
    "The input was too big to send whole, so the data holds an answer about each part of it, in order. Combine them"
    " into one answer about the whole input, adding up counts, and do not mention the parts.\n\n"
)


class Splitter:
    """A Splitter cuts data into parts and reduces them to one question. `masker` has the data's secrets."""

    def __init__(self, agent: Agent, prompt: str, masker: Masker) -> None:
        self._whole, self._prompt, self._masker = agent, prompt, masker
        self._pipeline = Pipeline(agent.params, masker, agent.notify)
        self._agent = copy.copy(agent)  # Only the last request has the tools and the check.
        self._agent.toolbox, self._agent.check, self._agent.for_person = None, None, True
        self._jobs = agent.usable_jobs(1 if agent.client.provider.queues_requests else _JOBS)
        self._ending = agent.client.ask_for_brevity
        self._header: bool | None = None
        self._kept: cache.Kept | None = None
        self.size = part_size(agent, prompt)
        if self.size < _MIN_PART_TOKENS:
            raise LimitError("the prompt leaves no room for data; shorten it, or choose a model with a larger window")

    def cut_input(self, options: SendOptions) -> list[str]:
        """Read the data of a send, and return its parts."""
        if self._agent.params["format"] in ("auto", "query", "text") and not options.reading.fields:
            self._header = options.reading.header
        pipeline = Pipeline(self._agent.params, self._masker, options.notify, options.reading)
        arguments = list(open_arguments(options.attachments, options.data, pipeline))
        found = [Dataset("", [item]) for argument in arguments for item in argument.items]
        if options.reading.is_narrowed:
            found = datasets(members(arguments, "text", options.reading, options.notify), options.reading, reserved="")
        return self._within_limit(self._joined(part for dataset in found for part in self._parts(dataset)))

    def _parts(self, dataset: Dataset) -> Iterator[str]:
        """Yield the parts of each input. If it has a name, each part says which it is of."""
        if dataset.is_merged:
            yield from self._of_log(dataset)
            return
        for item in dataset.items:
            with naming(item.file):
                text = self._as_text(item)
                yield from self._titled(text.file, text.pipeline, text.data())

    def _of_log(self, log: Dataset) -> Iterator[str]:
        """Yield the parts of each of a log's files that has lines within --since and --until."""
        empty = []
        for item in log.items:
            try:
                with naming(item.file):
                    narrowed = item.narrowed(item.pipeline.reading._replace(since=log.span[0], until=log.span[1]))
                    yield from self._titled(item.file, narrowed.pipeline, narrowed.data())
            except EmptySpanError as error:
                empty.append(error)
        if len(empty) == len(log.items):
            raise empty[0]

    def _as_text(self, item: Input) -> Input:
        if item.format == "image":
            raise UsageError("--split reads only text; ask about each image with 'ai-map --files'")
        is_long_page = item.format == "html" and (item.size or 0) > self.size * BYTES_PER_TOKEN
        return item.as_text(self._agent.notify) if item.format == "pdf" or is_long_page else item

    def _titled(self, file: str | None, pipeline: Pipeline, data: Any) -> Iterator[str]:
        title = f"{_TITLE}{file}\n" if file else ""
        return (title + part for part in pipeline.parts(data, self.size - (estimate_tokens(title) if title else 0)))

    def _joined(self, parts: Iterable[str]) -> Iterator[str]:
        """Put small files together, so that a folder does not take a request for each."""
        held, tokens = "", 0
        for part in parts:
            cost = estimate_tokens(part) + 1
            if held and (tokens + cost > self.size or not part.startswith(_TITLE)):
                yield held
                held, tokens = "", 0
            held, tokens = f"{held}\n{part}" if held else part, tokens + cost
        yield from [held] if held else []

    def cut_stored(self, question: Question, was_refused: bool) -> list[str]:
        """Return the parts of a question's data. If it `was_refused` whole, it is cut whatever the estimate says."""
        if not question.data and (found := self._within_limit(self._joined(self._of_documents(question.kept)))):
            return found
        if not question.data:
            raise UsageError(
                "the last question has no data that can be read in parts; give the data again, with --split"
            )
        if was_refused:
            self.size = min(self.size, estimate_tokens(question.data) * 2 // 3 + 1)
        found = self._within_limit(self._cut(question.data))
        return found if len(found) > 1 else [question.data]

    def _of_documents(self, kept_id: str) -> Iterator[str]:
        """Yield the parts of a question's kept data, if that is still there and is all documents."""
        from aitools.kept.document_calls import opened
        from aitools.kept.lines import LineTable

        if not (kept := cache.find(kept_id)):
            return
        databases = list(kept.tables.values())
        pipeline = Pipeline({**self._agent.params, "format": "text", "input": "lines"}, Masker(enabled=False))
        with closing(kept), opened(databases if all(LineTable(d).index.exists() for d in databases) else []) as indexes:
            for index in indexes:
                for file in index.files:
                    text = (passage.text.encode() for passage in index.passages(file.first, file.last))
                    yield from self._titled(file.name, pipeline, text)

    def whole(self, texts: list[str]) -> Question:
        """Return the plain question, for data that makes only one part."""
        return make_question(self._prompt, "".join(texts), self._agent.params, self._masker, self._agent.notify)

    def preview(self, texts: list[str]) -> Preview:
        """Return the first request and an estimate for all the parts, without the merge."""
        prompt = PartPrompt(ABOUT_PART, self._prompt + self._ending, len(texts))
        messages = prompt.messages(Subject(texts[0], number=1), "", self._pipeline)
        first = self._agent.start(messages, self._masker).preview()
        total = sum(map(estimate_tokens, texts)) + (first.tokens - estimate_tokens(texts[0])) * len(texts)
        return Preview(first.body, total, len(texts))

    def reduce(self, texts: list[str], store: Store | None) -> Question:
        """Ask about the parts, and merge the answers until they fit one question. Asking that is left to the caller.

        With a `store`, in which the turn is saved, the answers are kept for another try until `finish`.
        """
        file = self._open_answer_file(texts, store) if store else None
        with closing(AnswerStore(file, is_optional=True)) as saved:
            self._agent.notify(Notice("note", f"asking about {len(texts):,} parts"))
            answers = self._map(texts, ABOUT_PART, "part", saved)
            while len(groups := list(parts_of_records(iter(answers), "".join, self.size))) > 1:
                answers = self._map(groups, _ABOUT_SOME, "merge", saved)
                if sum(map(estimate_tokens, answers)) > _MAX_MERGED_SHARE * sum(map(estimate_tokens, groups)):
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
        """Discard the answers about the parts, now that the question has its own."""
        if self._kept:
            self._kept.discard()

    def _cut(self, data: str) -> Iterator[str]:
        """Yield the parts of data that is already formatted and masked."""
        as_text: Params = {**self._agent.params, "format": "text", "input": "auto"}
        return Pipeline(as_text, Masker(enabled=False), reading=Reading(header=self._header)).parts(data, self.size)

    def _within_limit(self, texts: Iterable[str]) -> list[str]:
        """Return all the parts, unless there are more than `max_parts` or no prompt to ask about them."""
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

    def _open_answer_file(self, texts: list[str], store: Store) -> AnswerFile | None:
        """Open the file that every try at this split shares. It only saves money, so a failure is no error.

        It lies among the kept data. No turn refers to it, so any erasure in `store` takes it along.
        """
        job = job_digests(self._agent, self._prompt)
        try:
            self._kept = cache.for_job(b"".join([*job.values(), *map(digest, texts)]), store)
            file = AnswerFile(str(self._kept.folder / _ANSWER_FILE), job, shares=True, dry=False)
        except (OSError, StoreError, UsageError):
            return None
        with suppress(OSError, UsageError):
            _migrate_answers(self._kept.folder, file)
        return file

    def _map(self, texts: list[str], preamble: str, noun: str, saved: AnswerStore) -> list[str]:
        """Return a numbered answer about each text. Texts that turn out too large are cut again."""
        answers: list[str | None] = [None] * len(texts)
        while overflows := self._ask_missing(texts, answers, preamble, noun, saved):
            self._shrink(overflows)
            texts, answers = self._cut_again(texts, answers)
        return [
            f"Answer {number} of {len(answers)}:\n{str(answer).strip()}\n\n" for number, answer in enumerate(answers, 1)
        ]

    def _ask_missing(
        self, texts: list[str], answers: list[str | None], preamble: str, noun: str, saved: AnswerStore
    ) -> list[tuple[WindowError, int]]:
        """Fill in the missing `answers`, until a request fails. Return each overflow with the tokens of its text."""
        agent, count, feed = self._agent, len(texts), Feed()
        prompt, totals = PartPrompt(preamble, self._prompt + self._ending, count), RunTotals(agent.meter)
        policy = AnswerPolicy(self._jobs, needs_all=True, stays_masked=True)
        answerer = Answerer(agent, prompt, self._pipeline, saved, totals, policy)
        items = [Item(feed, Record(text, text, at + 1)) for at, text in enumerate(texts) if answers[at] is None]

        def tick() -> None:
            done = min(count, count - len(items) + totals.resumed + totals.requests)
            agent.notify(Notice("progress", f"{done:,} of {count:,} {noun}s, {agent.meter.summary()}", done / count))

        overflows = []
        with closing(answerer.tasks(iter(items), tick, ahead=count)) as tasks:
            for answer in filter(None, (task.answer for task in tasks)):
                totals.count_answer(answer)
                record, error = answer.item.record, answer.error
                if isinstance(error, WindowError):
                    overflows.append((error, estimate_tokens(record.text)))
                elif error:
                    answerer.drain()
                    error.args, error.result = (f"{noun} {record.line} of {count} failed: {error}",), None
                    raise error
                else:
                    answers[record.line - 1] = answer.text
        return overflows

    def _shrink(self, overflows: list[tuple[WindowError, int]]) -> None:
        """Lower the size of a part to well under the smallest one that did not fit."""
        error, size = min(overflows, key=lambda overflow: overflow[1])
        if not (error.window or error.tokens):
            self._jobs = 1  # llama.cpp names no sizes when requests that each fit overflow its one window together.
        ratio = error.window / error.tokens if error.window and error.tokens else 1
        self.size = min(part_size(self._whole, self._prompt), int(size * min(ratio, 1) * _SHARE_AFTER_OVERFLOW))
        if self.size < _MIN_PART_TOKENS:
            raise WindowError(f"{error}\nEven a small part does not fit; choose a model with a larger window (-m).")

    def _cut_again(self, texts: Sequence[str], answers: Sequence[str | None]) -> tuple[list[str], list[str | None]]:
        """Cut the unanswered texts that are over the new size, and return the texts with their answers."""
        pairs = [
            (piece, answer)
            for text, answer in zip(texts, answers, strict=True)
            for piece in ([text] if answer is not None or estimate_tokens(text) <= self.size else self._cut(text))
        ]
        return self._within_limit(text for text, _ in pairs), [answer for _, answer in pairs]


def _migrate_answers(folder: Path, file: AnswerFile) -> None:
    """Move into `file` the answers that an earlier release kept, each in a JSON file named by its request's hash."""
    for path in folder.glob("[0-9a-f]" * 32 + ".json"):
        if isinstance(answer := (files.read_cached(path) or {}).get("answer"), str):
            file.add_earlier(bytes.fromhex(path.stem), answer)
        path.unlink()
