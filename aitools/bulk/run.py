"""This is the one way to run many records, from the options to the answers, in the order of the input."""

import os
import resource
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from itertools import islice
from os.path import isfile

from aitools.ask.agent import Agent, StoredThread, open_toolbox, resolve_params
from aitools.bulk.answerer import Answerer, RunTotals
from aitools.bulk.batch_options import BatchOptions
from aitools.bulk.packing import Answer, size_of
from aitools.bulk.prompt import Prompt
from aitools.bulk.sources import FilesAdvice, Item, ReadAhead, Reader, Source, given, grouped, listed, sampled
from aitools.config import settings
from aitools.core.errors import UsageError, WindowError
from aitools.core.events import Notice, Preview, ignore
from aitools.core.messages import estimate_tokens
from aitools.core.pool import AHEAD, in_order
from aitools.input import stdin
from aitools.input.pipeline import Pipeline

_AHEAD_OF_A_STOP = 2  # what is asked beyond the last wanted answer is wasted
_SPARE_FILES = 32  # descriptors that are not for connections
_COUNTED = 1_000_000  # records that a dry run reads of an input that may have no end
_BUILT = 1000  # requests that a dry run builds; of the later ones it weighs only the data


class Batch(ExitStack):
    """One run, with a thread's parameters or else the global ones."""

    def __init__(self, thread: StoredThread | None, options: BatchOptions) -> None:
        super().__init__()
        options.validate()
        if options.resume:
            from aitools.bulk.saved_answers import refuse_other_uses

            refuse_other_uses(options.resume, options.files)
        self._options, self._chat = options, thread.chat if thread else None
        self._prompt = Prompt(options.prompt, options.reading.fields)
        if options.is_grouped and self._prompt.named:
            raise UsageError(f"a group of records has no one {{{self._prompt.named[0]}}}; pick it with --fields")
        self._is_list = options.whole_files or options.records is not None
        self.sources = [Source()] if self._is_list else [Source(path) for path in options.files or [stdin.PATH]]
        self._characters = 0
        self._is_open = True
        params = resolve_params((thread or settings).resolve, options.params, self._notify, dry=options.dry_run)
        tools = options.tools and options.tools._replace(private=True)
        self._agent = Agent(
            params,
            chat=self._chat,
            state=self._chat.record.state if self._chat else None,
            toolbox=open_toolbox(self._chat, params, tools, self._notify) if tools else None,
            check=options.check,
            notify=self._notify,
            dry=options.dry_run,
            for_person=options.for_person,
            confirm=options.confirm,
        )
        self.totals = RunTotals(self._agent.meter)
        # One masker for the run, since a secret may span records, or recur without what gave it away.
        self._pipeline = Pipeline(params, self._agent.masker(), self._notify, options.reading)
        self.callback(self._finish)
        self.callback(self._agent.close)

    def answers(self) -> Iterator[Answer]:
        """In the order of the records. An error that is not one record's own is raised in its turn."""
        options, items = self._options, self._items()
        if self._agent.meter.would_ask() and not options.may_end_early:
            items = self._confirmed(items)
        answerer = self._answerer
        self._agent.client.warm()
        ahead, size = (_AHEAD_OF_A_STOP, None) if options.may_end_early else (AHEAD, size_of)
        planned = answerer.limits.deal(items, answerer.plan, is_live=self._is_live)
        chunks = in_order(planned, answerer.work, self._jobs, self._tick, ahead, size)
        sample: list[Answer] = []
        for chunk in self.enter_context(closing(chunks)):
            for answer in (answerer.settle(task) for task in chunk if not task.item.source.is_dropped):
                self.totals.count_answer(answer)
                self._characters += len(answer.item.record.text)
                if self._compares and answer.text:
                    sample.append(answer)
                yield answer
        self._compare(sample)

    def preview(self) -> tuple[Preview, bool]:
        """A dry run, and whether the input goes on beyond what it counted."""
        items = self._items()
        found = self._weigh(islice(items, _COUNTED) if self._is_live else items, self._answerer)
        return self._agent.meter.estimate(found), next(items, None) is not None

    def _confirmed(self, items: Iterator[Item]) -> Iterator[Item]:
        """The same items, once the user has agreed to what they will cost. Long files are judged by their start."""
        options, agent = self._options._replace(dry_run=True), self._agent
        ahead = ReadAhead(items, options.on_tick)
        pipeline = Pipeline(agent.params, agent.masker(), ignore, options.reading)
        with Answerer(agent, self._prompt, pipeline, options, self.totals, 1) as answerer:
            # A named pipe can be read only once.
            found = self._weigh((each for each in ahead.start if not each.is_file or isfile(each.place)), answerer)
        read = sum(len(item.record.text) for item in ahead.start)
        share = 1 if ahead.is_whole else self._share(len(ahead.start), read)
        scale = 1 / min(share or 1, 1)
        whole = found._replace(tokens=round(found.tokens * scale), requests=round(found.requests * scale))
        agent.meter.confirm(whole, goes_on=not share)
        return iter(ahead)

    def _weigh(self, items: Iterator[Item], answerer: Answerer) -> Preview:
        found, frame, answers = Preview({}, 0, 0), 0, 0
        for chunk in answerer.limits.deal(items, answerer.plan, is_live=False):
            asked = [answerer.pretend(chunk)]
            if self._compares:
                asked += [[subject] for task in chunk if (subject := answerer.subject(task.item))]
            for subjects in filter(None, asked):
                data, body = sum(estimate_tokens(subject.text) for subject in subjects), found.body
                if found.requests < _BUILT or subjects[0].attachment:
                    with suppress(WindowError):
                        built = answerer.preview(subjects)
                        body, frame = body or built.body, built.tokens - data
                found = Preview(body, found.tokens + frame + data, found.requests + 1)
                answers += len(subjects)
        if not answers:
            return found
        found = found._replace(answers_each=answers / found.requests)
        choices = self._options.check.choices if self._options.check else ()
        if not choices:
            return found
        if answers == found.requests:
            return found._replace(answer_tokens=sum(map(estimate_tokens, choices)) / len(choices))
        members = "".join(f'"{round(found.answers_each)}":"{each}",' for each in choices)
        return found._replace(answer_tokens=estimate_tokens(members) / len(choices))

    @cached_property
    def _answerer(self) -> Answerer:
        answerer = Answerer(self._agent, self._prompt, self._pipeline, self._options, self.totals, self._jobs)
        return self.enter_context(answerer)

    @cached_property
    def _jobs(self) -> int:
        """As many as are wanted, if the provider takes them and this process may open that many connections."""
        wanted, limit = self._agent.usable_jobs(self._options.jobs), resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        room = wanted if limit == resource.RLIM_INFINITY else max(limit - _SPARE_FILES, limit // 4)
        if room < wanted:
            self._notify(Notice("note", f"sending {room} at once, since 'ulimit -n' is {limit}"))
        return min(wanted, room)

    @property
    def _compares(self) -> bool:
        options = self._options
        return bool(options.sample and (options.pack or options.by_kind))

    @property
    def _is_live(self) -> bool:
        """Whether the next record may be long in coming."""
        options = self._options
        if options.sample or isinstance(options.records, list | tuple):
            return False
        if options.whole_files and options.records is None:
            return stdin.PATH in (options.files or [stdin.PATH])
        return any(source.size is None for source in self.sources)

    def _items(self) -> Iterator[Item]:
        options = self._options
        items: Iterator[Item] = islice(self._records(), options.limit)
        if not (options.is_grouped or options.sample):
            return items
        if options.is_grouped:
            from aitools.bulk.split import part_size

            # With no number given, a burst must still fit the model.
            most = None if options.window else max(1, part_size(self._agent, self._prompt.text))
            items = grouped(items, options.window, options.every, most)
        seed: int | bytes | None = self._agent.params["seed"]
        if seed is None and options.resume:  # a run that is resumed must draw the same records
            seed = os.fsencode(os.path.basename(options.resume))
        return sampled(items, options.sample, seed) if options.sample else items

    def _records(self) -> Iterator[Item]:
        options, source = self._options, self.sources[0]
        if not self._is_list:
            reader = Reader(self._pipeline, self._prompt.fields, options.on_source)
            if self._agent.params["input"] == "auto" and not (self._prompt.fields or options.is_grouped):
                reader = reader._replace(inspect=FilesAdvice(self._prompt.text, self._notify).inspect)
            return reader.items(self.sources)
        options.on_source(source)
        if options.records is None:
            return listed(source, options.files or [stdin.PATH], null=options.null)
        return given(source, options.records, self._pipeline, are_paths=options.whole_files)

    def _compare(self, sample: list[Answer]) -> None:
        """Ask about each record of a sample alone, and count the answers that are the same."""
        alone = in_order([answer.item for answer in sample], self._answerer.alone, self._jobs, self._tick)
        for first, second in zip(sample, self.enter_context(closing(alone)), strict=False):
            if second.error:
                self._notify(Notice("warning", f"{second.item.place} could not be compared: {second.error}"))
                continue
            self.totals.compared += 1
            if self._options.check:
                self.totals.agreed += first.value == second.value
            else:
                self.totals.agreed += len({each.text.strip().rstrip(".").casefold() for each in (first, second)}) == 1

    def _tick(self) -> None:
        self._options.on_tick()
        self._notify(Notice("progress", self.totals.progress(), self._share(self.totals.records, self._characters)))

    def _share(self, records: int, characters: int) -> float | None:
        """Of the whole input, where its end is known."""
        options, sizes = self._options, [source.size for source in self.sources]
        count = options.sample or options.limit or (options.whole_files and not self._is_live and len(options.files))
        if count:
            return records / count
        return characters / sum(filter(None, sizes)) if any(sizes) and None not in sizes else None

    def _notify(self, notice: Notice) -> None:
        if self._is_open:  # a worker may outlive the run, and must not hold stderr while Python shuts down
            self._options.notify(notice)

    def _finish(self) -> None:
        totals = self.totals
        self._notify(Notice("progress", ""))
        if totals.masked:
            self._notify(Notice("note", f"masked secrets in {totals.masked:,} of {totals.records:,} records"))
        if totals.records or totals.requests:
            self._notify(Notice("note", totals.summary()))
        self._is_open = False
