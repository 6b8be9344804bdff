"""A Batch runs many records for ai-map, ai-grep or the library, from the options to the answers in order."""

import os
import resource
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from copy import copy
from functools import cached_property
from itertools import islice
from os.path import isfile

from aitools.ask.agent import Agent, StoredThread, open_toolbox, resolve_params
from aitools.ask.context import Window
from aitools.bulk.answer_store import AnswerFile, AnswerStore, job_digests, refuse_other_uses
from aitools.bulk.answerer import Answerer, AnswerPolicy, RunTotals
from aitools.bulk.batch_options import BatchOptions
from aitools.bulk.packing import Answer, Packer
from aitools.bulk.prompt import Prompt, Subject, part_size
from aitools.bulk.reading import Reader, feeds_of
from aitools.bulk.sources import Feed, Item, ReadAhead, given, grouped, sampled
from aitools.bulk.whole_files import listed, opened
from aitools.config import settings
from aitools.core.errors import UsageError, WindowError
from aitools.core.events import Notice, Preview, ignore
from aitools.core.messages import estimate_tokens
from aitools.core.pool import in_order
from aitools.input.pipeline import Pipeline
from aitools.sources.finder import Finder
from aitools.sources.source import STDIN, Source

_AHEAD_OF_A_STOP = 2  # What is asked beyond the last wanted answer is wasted, so each job asks no further ahead.
_SPARE_DESCRIPTORS = 32  # These are left for files other than connections.
_MAX_PREVIEWED_RECORDS = 1_000_000  # A dry run reads no more than this of an input that may have no end.
_MAX_BUILT_REQUESTS = 1000  # A dry run builds this many requests, and of the later ones it weighs only the data.
_TRIES_OF_A_KIND = 3  # This many lines of a kind must fail before the rest share their failure.


class Batch(ExitStack):
    """A Batch is one run over many records, with a thread's parameters or else the global ones."""

    def __init__(self, thread: StoredThread | None, options: BatchOptions) -> None:
        super().__init__()
        if options.resume:
            refuse_other_uses(options.resume, options.files)
        self._options, self._chat = options, thread.chat if thread else None
        self._prompt = Prompt(options.prompt, options.reading.fields)
        if options.is_grouped and self._prompt.named:
            raise UsageError(f"a group of records has no one {{{self._prompt.named[0]}}}; pick it with --fields")
        self._is_list = options.whole_files or options.records is not None
        self._characters = self._file_count = 0
        self._is_open = True
        params = resolve_params((thread or settings).resolve, options.params, self._notify, dry=options.dry_run)
        self._resume_file = os.path.realpath(options.resume) if options.resume else ""
        self._finder = Finder(params, self._notify, takes_images=True)
        self.feeds = [Feed()] if self._is_list else feeds_of(options.files or [STDIN], self._find)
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
        # The run has one masker, since a secret may span records, or recur without what gave it away.
        self._pipeline = Pipeline(params, self._agent.masker(), self._notify, options.reading)
        self.callback(self._finish)
        self.callback(self._agent.close)

    def answers(self) -> Iterator[Answer]:
        """Yield the answers in the order of the records. An error that stops the run is raised in its turn."""
        options, items = self._options, self._items()
        if self._agent.meter.would_ask() and not options.may_end_early:
            items = self._confirmed(items)
        answerer = self._answerer
        self._agent.client.warm()
        ahead = _AHEAD_OF_A_STOP if options.may_end_early else None
        tasks = self.enter_context(closing(answerer.tasks(items, self._tick, is_live=self._is_live, ahead=ahead)))
        sample: list[Answer] = []
        for answer in (answerer.settle(task) for task in tasks if not task.item.feed.is_dropped):
            self.totals.count_answer(answer)
            self._characters += len(answer.item.record.text)
            if self._compares and answer.text:
                sample.append(answer)
            yield answer
        self._compare(sample)

    def preview(self) -> tuple[Preview, bool]:
        """Return the estimate of a dry run, and whether the input goes on beyond what it counted."""
        items = self._items()
        found = self._weigh(islice(items, _MAX_PREVIEWED_RECORDS) if self._is_live else items, self._answerer)
        return self._agent.meter.estimate(found), next(items, None) is not None

    def _confirmed(self, items: Iterator[Item]) -> Iterator[Item]:
        """Return the same items once the user has agreed to their cost. A long input is judged by its start."""
        options, agent = self._options, self._agent
        ahead = ReadAhead(items, options.on_tick)
        pipeline = Pipeline(agent.params, agent.masker(), ignore, options.reading)
        with self._open_answerer(pipeline, 1, dry=True) as answerer:
            # A named pipe can be read only once.
            found = self._weigh(
                (each for each in ahead.start if each.sources or not each.is_file or isfile(each.label)), answerer
            )
        read = sum(len(item.record.text) for item in ahead.start)
        share = 1 if ahead.is_whole else self._share(len(ahead.start), read)
        scale = 1 / min(share or 1, 1)
        whole = found._replace(tokens=round(found.tokens * scale), requests=round(found.requests * scale))
        agent.meter.confirm(whole, goes_on=not share)
        return iter(ahead)

    def _weigh(self, items: Iterator[Item], answerer: Answerer) -> Preview:
        """Return the first request that these items would cause, with an estimate for all of them."""
        found, frame, answers = Preview({}, 0, 0), 0, 0
        for subjects in self._pretended_requests(items, answerer):
            data, body = sum(estimate_tokens(subject.text) for subject in subjects), found.body
            if found.requests < _MAX_BUILT_REQUESTS or subjects[0].attachment:
                with suppress(WindowError):
                    built = answerer.preview(subjects)
                    body, frame = body or built.body, built.tokens - data
            found = Preview(body, found.tokens + frame + data, found.requests + 1)
            answers += len(subjects)
        return self._with_answer_size(found, answers) if answers else found

    def _pretended_requests(self, items: Iterator[Item], answerer: Answerer) -> Iterator[list[Subject]]:
        """Yield the subjects of each request that these items would cause."""
        for tasks in answerer.pretend(items):
            if subjects := [task.subject for task in tasks if task.needs_request]:
                yield subjects
            if self._compares:
                yield from ([subject] for task in tasks if (subject := answerer.subject(task.item)))

    def _with_answer_size(self, found: Preview, answers: int) -> Preview:
        """Add how many answers a request brings, and how long each is if it must be one of a few choices."""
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
        return self.enter_context(self._open_answerer(self._pipeline, self._jobs, dry=self._options.dry_run))

    @contextmanager
    def _open_answerer(self, pipeline: Pipeline, jobs: int, *, dry: bool) -> Iterator[Answerer]:
        options, prompt, agent = self._options, self._prompt, copy(self._agent)
        if not agent.toolbox:  # With nothing to trim, each worker would ask the provider for its window in vain.
            agent.window = Window(agent.client, agent.params["context_window"], offline=True)
        shares = options.by_kind or (options.dedup and not agent.toolbox)
        policy = AnswerPolicy(jobs, shares, options.by_kind, on_call=options.on_call)
        file = self._open_resume_file(shares=shares, dry=dry)
        with closing(AnswerStore(file, tries=_TRIES_OF_A_KIND if options.by_kind else 1)) as store:
            pack = options.pack or 1
            packer = Packer(self._agent, prompt, pipeline, pack) if pack > 1 else None
            yield Answerer(agent, prompt, pipeline, store, self.totals, policy, packer)

    def _open_resume_file(self, *, shares: bool, dry: bool) -> AnswerFile | None:
        path = self._options.resume
        if not path or (dry and not (isfile(path) and os.path.getsize(path))):
            return None
        return AnswerFile(path, job_digests(self._agent, self._prompt.text), shares=shares, dry=dry)

    @cached_property
    def _jobs(self) -> int:
        """Return as many jobs as are wanted, if the provider takes them and that many connections may be open."""
        wanted, limit = self._agent.usable_jobs(self._options.jobs), resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        room = wanted if limit == resource.RLIM_INFINITY else max(limit - _SPARE_DESCRIPTORS, limit // 4)
        if room < wanted:
            self._notify(Notice("note", f"sending {room} at once, since 'ulimit -n' is {limit}"))
        return min(wanted, room)

    @property
    def _compares(self) -> bool:
        """Tell whether the answers are to be compared with those that the records get alone."""
        options = self._options
        return bool(options.sample and (options.pack or options.by_kind))

    @property
    def _is_live(self) -> bool:
        """Tell whether the next record may be long in coming."""
        options = self._options
        if options.sample or isinstance(options.records, list | tuple):
            return False
        if options.whole_files and options.records is None:
            return STDIN in (options.files or [STDIN])
        return any(feed.size is None and (feed.is_pipe or not feed.path) for feed in self.feeds)

    def _items(self) -> Iterator[Item]:
        """Return what is to be asked about: the records, limited, grouped and sampled as the options say."""
        options = self._options
        items: Iterator[Item] = islice(self._records(), options.limit)
        if not (options.is_grouped or options.sample):
            return items
        if options.is_grouped:
            # With no number given, a burst must still fit the model.
            most = None if options.window else max(1, part_size(self._agent, self._prompt.text))
            items = grouped(items, options.window, options.every, most)
        seed: int | bytes | None = self._agent.params["seed"]
        if seed is None and options.resume:  # A run that is resumed must draw the same records.
            seed = os.fsencode(os.path.basename(options.resume))
        return sampled(items, options.sample, seed) if options.sample else items

    def _records(self) -> Iterator[Item]:
        options, feed = self._options, self.feeds[0]
        if not self._is_list:
            return Reader(self._pipeline, self._prompt.fields, options.on_feed).items(self.feeds)
        feed.resume_file = self._resume_file
        options.on_feed(feed)
        if options.records is not None:
            return opened(given(feed, options.records, self._pipeline, are_paths=options.whole_files), self._find)
        items = listed(feed, options.files or [STDIN], self._find, null=options.null)
        if self._is_live:
            return items
        self._file_count = len(files := list(items))
        return iter(files)

    def _find(self, path: str) -> list[Source]:
        """Return the sources at a path. A folder may hold the resume file, which is a database and no input."""
        resume = self._resume_file
        return [each for each in self._finder.find(path) if not (resume and os.path.realpath(each.path) == resume)]

    def _compare(self, sample: list[Answer]) -> None:
        """Ask about each record of a sample alone, and count the answers that are the same."""
        alone = in_order([answer.item for answer in sample], self._answerer.alone, self._jobs, self._tick)
        for first, second in zip(sample, self.enter_context(closing(alone)), strict=False):
            if second.error:
                self._notify(Notice("warning", f"{second.item.label} could not be compared: {second.error}"))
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
        """Return the share of the whole input that this much is, or None if its size is unknown."""
        options, sizes = self._options, [feed.size for feed in self.feeds]
        count = options.sample or options.limit or self._file_count
        if count:
            return records / count
        return characters / sum(filter(None, sizes)) if any(sizes) and None not in sizes else None

    def _notify(self, notice: Notice) -> None:
        if self._is_open:  # A worker may outlive the run, and must not hold stderr while Python shuts down.
            self._options.notify(notice)

    def _finish(self) -> None:
        totals = self.totals
        self._notify(Notice("progress", ""))
        if totals.masked:
            self._notify(Notice("note", f"masked secrets in {totals.masked:,} of {totals.records:,} records"))
        if totals.records or totals.requests:
            self._notify(Notice("note", totals.summary()))
        self._is_open = False
