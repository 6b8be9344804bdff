"""A question's data and attachments are fitted to the model: whole, or as an outline, a digest or passages."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, NamedTuple

from aitools.core import codec
from aitools.core.errors import EmptySpanError, LimitError
from aitools.core.events import Notice, ignore
from aitools.core.messages import BYTES_PER_TOKEN, Attachment, Message, estimate_messages, estimate_tokens
from aitools.core.params import Params
from aitools.core.text import too_big
from aitools.input.attached import (
    LARGEST_WINDOW,
    START_CHARACTERS,
    Argument,
    Attached,
    BlockSpool,
    Input,
    naming,
    open_arguments,
)
from aitools.input.datasets import Dataset, Member, datasets, members, with_settings_as_texts, with_texts_joined
from aitools.input.pipeline import Pipeline
from aitools.input.shape import is_table, settle_for_query, shape_of
from aitools.kept.wording import OUTLIERS
from aitools.secrets.masker import Masker

if TYPE_CHECKING:
    from aitools.kept.cache import Kept
    from aitools.kept.keeper import Keeper
    from aitools.tables.needs import Needs

Room = Callable[[int], int]
"""A Room says how many of the tokens that are wanted the model's window has room for."""

_FITTED_FORMATS = ("auto", "query", "logs")
_FORMAT_OF_SHAPE = {"table": "query", "json": "query", "log": "logs", "text": "auto"}
_NOTES = {
    "query": "the model gets an outline of it, and queries it",
    "logs": "the model gets a digest of it",
    "auto": "it goes whole; '-f query' would send only the passages that match",
}
_MOST_NOTES = 5  # Only the largest datasets get a note, since a database may have hundreds of tables.
_LISTED = "These tables are named after their files or sheets."
_PASSAGES = "It is an outline and passages."
_OUTLINE_TOKENS = 1200
_FULL_OUTLINES = 3  # More tables than this share the tokens of this many outlines.
# With fewer tokens than these, an outline or a digest says too little to be of use.
_SMALLEST_OUTLINE = 400
_SMALLEST_DIGEST = 200
_MANY_TABLES, _BRIEF_OUTLINE = 20, 150  # More tables than this go in one list, where each has only its columns.
_LABEL_TOKENS = 25  # A file that goes whole costs this much for its name and the tags around it.


class Piece(NamedTuple):
    """A Piece is what is sent of one file, or of one dataset."""

    content: str | Attachment
    label: str = ""  # This tells the model what it is. The question's own data has none.
    table: tuple[str, Input] | None = None  # If it is a whole table that can be queried, these are its name and input.


class Written(NamedTuple):
    """This is a send's data and attachments, masked and written as the model will read them."""

    pieces: list[Piece]
    kept: "Kept | None" = None
    remark: str = ""  # This tells the model what it has not seen.
    needs_query: bool = False  # The model has nothing but outlines to answer from.


class _Fit(NamedTuple):
    """A _Fit is what the model can take, and the form that is chosen for each dataset."""

    room: Room
    has_tools: bool
    formats: Mapping[str, str] = {}  # By their names, these datasets do not go whole under `auto`.
    spare: int = 0  # So many tokens are left for each merged log to go whole.
    shares: int = 1  # So many datasets share the room.
    is_brief: bool = False  # There are many outlines.


class Inputs:
    """This reads a send's piped `data` and what is `attached`, and fits them to the model. It starts on `write`.

    Of a document, the passages for the `prompt` are sent.
    If it `reuses`, what an earlier question has loaded of unchanged files is not loaded again. Inputs that are
    `for_rows` can be read once more afterwards, since a final query needs their real values.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        data: Any,
        attached: Sequence[Attached],
        *,
        prompt: str = "",
        reuses: bool = False,
        for_rows: bool = False,
    ) -> None:
        self._pipeline, self._params, self._reuses, self._for_rows = pipeline, pipeline.params, reuses, for_rows
        self._prompt = prompt
        self._datasets: list[Dataset] = []
        self._needs: Needs | None = None
        self._unopened = open_arguments(attached, data, pipeline)
        self._arguments: list[Argument] = []
        self._keeper: Keeper | None = None
        self._spool: BlockSpool | None = None
        self._noticed: set[Notice] = set()

    @property
    def can_write_again(self) -> bool:
        """Tell whether `write` could do better for a model that has turned out smaller, or to have no tools."""
        items = [item for argument in self._arguments for item in argument.items]
        return self._params["format"] in _FITTED_FORMATS and bool(items) and all(i.can_be_read_again for i in items)

    def write(self, room: Room, *, has_tools: bool, takes_pdf: bool = False) -> Written:
        """Write each dataset whole if there is room for it, and else as an outline, a digest or passages."""
        fit, media = _Fit(room, has_tools), list[Piece]()
        arguments = self._as_texts(media, room, takes_pdf)
        format_name, reading = self._params["format"], self._pipeline.reading
        if format_name in _FITTED_FORMATS or reading.is_narrowed:
            found = self._grouped(arguments, fit)
            fit = self._chosen(found, fit._replace(shares=len(found)))
            outlined = sum(fit.formats.get(each.name, format_name) == "query" for each in found)
            fit = fit._replace(is_brief=outlined > _MANY_TABLES)
            pieces = self._pieces(found, fit)
            if self._has_two_spellings(found):
                self._reuses = False
                pieces = self._pieces(found, fit)
        else:
            pieces = self._pieces((Dataset("", [i], is_data=a.is_data) for a in arguments for i in a.items), fit)
        masker = self._pipeline.masker
        pieces = media + [piece._replace(content=masker.mask_repeats(str(piece.content))) for piece in pieces]
        self._require_room(pieces)
        if not (self._keeper and self._keeper.kept.tables):
            return Written(pieces)
        self._keeper.finish(masker)
        return Written(pieces, self._keeper.kept, self._keeper.remark, self._keeper.needs_query)

    def load(self, needs: "Needs") -> "Kept | None":
        """Keep every dataset as a table, with the types that a query `needs`, and describe none of them."""
        self._needs = needs
        for dataset in self._grouped(self._as_texts([], lambda wanted: wanted, takes_pdf=False), None):
            if len(dataset.items) > 1 or not dataset.items[0].is_blank():
                with naming(dataset.file):
                    self._keeper_for(dataset).add_table(dataset, None)
        return self._keeper.kept if self._keeper else None

    def remasked(self, masker: Masker) -> "Inputs":
        """Return the same inputs, to be read from their start with another masker."""
        again = Inputs(self._pipeline._replace(masker=masker, notify=ignore), None, (), for_rows=self._for_rows)
        again._arguments = [
            each._replace(items=[item.remasked(masker) for item in each.items]) for each in self._arguments
        ]
        return again

    def items(self, names: Collection[str]) -> list[Input]:
        """Return the inputs that were kept in the tables of these names, or all if it is by no such name."""
        named = [dataset for dataset in self._datasets if dataset.name in names]
        return [item for dataset in named or self._datasets for item in dataset.items if not item.is_parquet]

    def close(self) -> None:
        self._stop_keeping()
        if self._spool:
            self._spool.close()

    def _grouped(self, arguments: Iterable[Argument], fit: _Fit | None) -> list[Dataset]:
        format_name, reading = self._params["format"], self._pipeline.reading
        found = members(list(arguments), format_name, reading, self._notify_once)
        is_indexed = False
        if fit and fit.has_tools and not self._for_rows:
            written = with_settings_as_texts(found)
            if is_indexed := self._needs_index(written, fit.room):
                found = [each if each.shape else each.as_text() for each in written]
        if is_indexed or format_name == "query":
            found = with_texts_joined(found, takes_small_data=is_indexed)
        self._datasets = [
            self._as_document(each) if is_indexed and each.shape == "text" else each
            for each in datasets(found, reading, reserved=OUTLIERS)
        ]
        if self._for_rows:
            from aitools.tables.needs import of_table

            for dataset in self._datasets:
                for item in dataset.items:
                    with naming(item.file):
                        settle_for_query(item, of_table(self._needs or {}, dataset.name))
        return self._datasets

    def _needs_index(self, found: Sequence[Member], room: Room) -> bool:
        """Tell whether the texts are to be indexed: those of folders past max_data, and any past the window."""
        format_name, most = self._params["format"], self._params["max_data"]
        texts = [each for each in found if each.shape in ("text", None)]
        if format_name not in ("auto", "query") or self._pipeline.reading.fields or not texts:
            return False
        if format_name == "auto" and not _exceeds(texts, most, room):
            return False
        if texts[0].shape is None and (texts[0].item.is_blank() or shape_of(texts[0].item) != "text"):
            return False
        if format_name == "query" or _exceeds([each for each in texts if each.argument.is_tree], most, room):
            return True
        window = room(LARGEST_WINDOW)
        window = LARGEST_WINDOW // BYTES_PER_TOKEN if window == LARGEST_WINDOW else window  # It may be unknown.
        beside = min(self._params["digest_size"], window // 2) if len(texts) < len(found) else 0
        return _exceeds(texts, max(1, window - beside), room)

    def _as_document(self, texts: Dataset) -> Dataset:
        from aitools.documents.passages import is_code

        for item in filter(lambda item: is_code(item.file or ""), texts.items):
            item.pipeline = item.pipeline._replace(reading=item.pipeline.reading._replace(is_code=True))
        is_source = _is_source(texts.items)
        items = [i.as_text(self._notify_once) if i.format == "html" and not is_source else i for i in texts.items]
        return texts._replace(items=items, is_document=True)

    def _opened(self) -> Iterator[Argument]:
        yield from self._arguments
        for argument in self._unopened:
            if self._for_rows:
                argument = argument._replace(items=[item.replayable() for item in argument.items])
            self._arguments.append(argument)
            yield argument

    def _as_texts(self, media: list[Piece], room: Room, takes_pdf: bool) -> Iterator[Argument]:
        """Yield the arguments with only their texts. Images, and PDFs that can go as they are, are added to `media`."""
        beside_pdfs = self._tokens_beside_pdfs(room) if takes_pdf else 0
        for argument in self._opened():
            texts, is_source = [], _is_source(argument.items)
            for item in argument.items:
                with naming(item.file):
                    is_pdf_taken = item.format == "pdf" and takes_pdf
                    if item.format == "image" or (is_pdf_taken and self._pdf_fits(item, media, room, beside_pdfs)):
                        media.append(Piece(item.attachment))
                        self._require_room(media)
                    elif item.format == "pdf" or (
                        item.format == "html" and not (is_source or self._html_fits(item, room))
                    ):
                        texts.append(item.as_text(self._notify_once))
                    else:
                        texts.append(item)
            yield argument._replace(items=texts)

    def _tokens_beside_pdfs(self, room: Room) -> int | None:
        """Return the tokens that PDFs must leave for the texts of several inputs, or None if those will be indexed."""
        is_fitted = self._params["format"] == "auto" and not self._pipeline.reading.is_narrowed
        arguments = list(self._opened()) if is_fitted else []
        formats = [item.format for argument in arguments for item in argument.items]
        if len(formats) < 2 or "pdf" not in formats:
            return 0

        def as_text(item: Input) -> Input:
            with naming(item.file):
                return item.as_text(ignore) if item.format == "pdf" else item

        arguments = [each._replace(items=[as_text(i) for i in each.items if i.format != "image"]) for each in arguments]
        found = members(arguments, "auto", self._pipeline.reading, ignore)
        if self._needs_index(with_settings_as_texts(found), room):
            return None
        return _tokens(Dataset("", [each.item for each in found if each.shape == "text"]), LARGEST_WINDOW)

    def _pdf_fits(self, item: Input, media: Sequence[Piece], room: Room, beside: int | None) -> bool:
        """Tell whether a PDF can go as it is, with the other `media` and so many tokens `beside` them.

        It cannot be masked, so not with a secret. Nor can it be searched, so beside an index only a scan does.
        """
        from aitools.core import pdf
        from aitools.sources.documents import is_scan

        assert item.source
        text = item.as_text(ignore)  # This refuses one that is damaged or encrypted.
        if self._params["format"] == "query" or (item.source.size or 0) > self._params["max_input"]:
            return False
        if beside is None and not is_scan(text.start(START_CHARACTERS)):
            return False
        parts = (*(piece.content for piece in media if isinstance(piece.content, Attachment)), item.attachment)
        tokens = estimate_messages([Message("user", parts)]) + (beside or 0)
        size = pdf.measure(item.attachment.data, estimate_tokens)
        is_long = not size or size.pages > pdf.MAX_PAGES_SENT
        if tokens > room(tokens) or (is_long and room(LARGEST_WINDOW) == LARGEST_WINDOW):
            return False
        masker = self._pipeline.masker
        if masker.enabled and any(map(masker.holds_placeholder, text.blocks())):
            self._notify_once(Notice("note", f"{item.file or 'stdin'} holds a secret, so only its masked text is sent"))
            return False
        return True

    def _html_fits(self, item: Input, room: Room) -> bool:
        if self._params["format"] != "auto":
            return self._params["format"] != "query"
        tokens = item.tokens(LARGEST_WINDOW)
        return tokens <= room(min(tokens, LARGEST_WINDOW))

    def _chosen(self, found: Sequence[Dataset], fit: _Fit) -> _Fit:
        """Choose, for `auto`, the format of each dataset that there is no room for."""
        if self._params["format"] != "auto":
            return fit._replace(spare=0 if self._params["format"] in _FITTED_FORMATS else LARGEST_WINDOW)
        most = self._params["max_data"] if fit.has_tools else LARGEST_WINDOW
        if any(each.is_document for each in found):  # What stands beside a document must not dwarf its passages.
            most = min(most, fit.room(self._params["digest_size"]) // 3)
        # Only merging shows how much of a merged log is within --since.
        merged_logs = sum(each.is_merged for each in found)
        sized = [(_tokens(each, most), each) for each in found if not (each.is_merged or each.is_document)]
        budget = fit.room(most if merged_logs else min(most, sum(size for size, _ in sized)))
        large, left = _too_large(sized, budget)
        formats = self._formats(large, [each for _, each in sized], fit.has_tools) if large else {}
        for each in [each for each in large if fit.has_tools or formats[each.name] == "logs"][-_MOST_NOTES:]:
            self._note_size(each, budget, formats[each.name])
        return fit._replace(formats=formats, spare=left // max(1, merged_logs))

    @staticmethod
    def _formats(large: Sequence[Dataset], every: Sequence[Dataset], has_tools: bool) -> dict[str, str]:
        """Return the formats of the `large` datasets. Beside a large table the small ones are kept too, for joins."""
        shapes = {each.name: each.shape or shape_of(each.items[0]) for each in every}
        formats = {each.name: _FORMAT_OF_SHAPE[shapes[each.name]] for each in large}
        if has_tools and "query" in formats.values():
            formats |= {name: "query" for name, shape in shapes.items() if shape == "table"}
        return formats

    def _note_size(self, dataset: Dataset, budget: int, format_name: str) -> None:
        what = dataset.file or (f"{len(dataset.items):,} files" if len(dataset.items) > 1 else "stdin")
        if format_name == "auto" and dataset.shape:  # One note does for all the files of a source tree.
            what = "text files"
        self._notify_once(Notice("note", f"{what}: the input is over {budget:,} tokens, so {_NOTES[format_name]}"))

    def _has_two_spellings(self, found: Sequence[Dataset]) -> bool:
        """Tell whether a secret may have been kept in clear before it was recognised, so that a join would miss it."""
        if not (self._keeper and self._pipeline.masker.count):
            return False
        items = (item for each in found if not each.is_document for item in each.items)
        return self._keeper.may_hold_any(self._pipeline.masker.count) or any(i.has_missed_secrets() for i in items)

    def _pieces(self, found: Iterable[Dataset], fit: _Fit) -> list[Piece]:
        """Return what is sent of the datasets. Whatever was kept of them before is let go."""
        self._stop_keeping()
        pieces, left = [], self._params["max_input"]
        for dataset in _documents_last(found):
            for piece in self._of_dataset(dataset, fit):
                pieces.append(piece)
                if (left := left - _size(piece)) < 0:
                    raise self._too_big()
        if brief := "".join(str(piece.content) for piece in pieces if piece.label == _LISTED):
            return [Piece(brief, _LISTED), *(piece for piece in pieces if piece.label != _LISTED)]
        return pieces

    def _of_dataset(self, dataset: Dataset, fit: _Fit) -> Iterator[Piece]:
        if dataset.is_document:
            yield self._passages(dataset, fit)
            return
        format_name = fit.formats.get(dataset.name) or self._params["format"]
        if dataset.is_merged and (self._pipeline.reading.fields or format_name not in (*_FITTED_FORMATS, "text")):
            yield from _each_narrowed(dataset)
            return
        if format_name == "query" and not fit.has_tools:
            if (wanted := _tokens(dataset, LARGEST_WINDOW)) > LARGEST_WINDOW or wanted > fit.room(wanted):
                raise needs_tools(self._params)
            fit = fit._replace(spare=LARGEST_WINDOW)
        elif format_name == "query" and not (len(dataset.items) == 1 and dataset.items[0].is_blank()):
            full_outlines = (
                1 if self._for_rows else _FULL_OUTLINES
            )  # A query needs the columns more than their figures.
            budget = max(fit.room(_OUTLINE_TOKENS * min(fit.shares, full_outlines)) // fit.shares, _SMALLEST_OUTLINE)
            with naming(dataset.file):
                outline = self._keeper_for(dataset).add_table(dataset, _BRIEF_OUTLINE if fit.is_brief else budget)
            yield Piece(outline, _LISTED if fit.is_brief else _label(dataset))
            return
        if format_name == "logs" or dataset.is_merged:
            with naming(dataset.file):
                digest = self._digest(dataset, fit)
            yield Piece(digest, _label(dataset))
        else:
            yield from self._whole(dataset, fit, format_name)

    def _passages(self, document: Dataset, fit: _Fit) -> Piece:
        documents, size = sum(each.is_document for each in self._datasets), self._params["digest_size"]
        # Half of a small window is left for what the model looks up, and for the other datasets.
        budget = max(min(size, fit.room(2 * size) // 2) // documents, _SMALLEST_DIGEST)
        question = self._pipeline.masker.mask(codec.scrub(self._prompt))
        with naming(document.file):
            text = self._keeper_for(document).add_document(document, question, budget)
        return Piece(text, "" if document.is_data else _PASSAGES)

    def _whole(self, dataset: Dataset, fit: _Fit, format_name: str) -> Iterator[Piece]:
        is_offered = fit.has_tools and self._params["format"] == "auto" and dataset.name not in fit.formats
        is_offered = is_offered and (dataset.shape == "table" if dataset.shape else is_table(dataset.items[0]))
        for item in dataset.items:
            with naming(item.file):
                text = item.whole if format_name in _FITTED_FORMATS else item.pipeline.value(item.data())
            yield Piece(text, _label(dataset._replace(items=[item])), (dataset.name, item) if is_offered else None)

    def _digest(self, log: Dataset, fit: _Fit) -> str:
        """Return a log's digest. A log that does not fit is kept for look-ups too, if the model has tools."""
        budget = max(fit.room(self._params["digest_size"]) // fit.shares, _SMALLEST_DIGEST)
        reading = self._pipeline.reading
        if fit.has_tools and not reading.fields and (log.is_merged or _tokens(log, budget) > budget):
            return self._keeper_for(log).add_log(log, budget, fit.spare)
        if log.is_merged:
            from aitools.logs.digest import merged_digest
            from aitools.logs.merging import MergedLog

            if not log.size or log.size > LARGEST_WINDOW:  # Each file would hold up to that much in memory.
                self._spool = self._spool or BlockSpool(None)
                for item in log.items:
                    item.hold_in(self._spool)
            named = ((item.file or "stdin", item.blocks()) for item in log.items)
            with closing(MergedLog(named, log.span, self._notify_once)) as merged:
                return merged_digest(merged, budget, fit.spare).text
        alone = self._pipeline._replace(params={**self._params, "format": "logs", "digest_size": budget})
        return alone.formatted(log.items[0].blocks())

    def _require_room(self, pieces: Iterable[Piece]) -> None:
        if sum(map(_size, pieces)) > self._params["max_input"]:
            raise self._too_big()

    def _too_big(self) -> LimitError:
        return too_big("what is attached", self._params["max_input"], "attach less")

    def _keeper_for(self, dataset: Dataset) -> "Keeper":
        if not self._keeper:
            from aitools.kept.keeper import Keeper

            self._keeper = Keeper(self._params["max_kept"], self._notify_once, reuses=self._reuses, needs=self._needs)
        if self._pipeline.masker.enabled or len(dataset.items) > 1:  # Otherwise each file would be held in memory.
            self._spool = self._spool or self._keeper.new_spool()
            for item in dataset.items:
                item.hold_in(self._spool)
        return self._keeper

    def _stop_keeping(self) -> None:
        if self._keeper:
            self._keeper.kept.close()
            self._keeper = None

    def _notify_once(self, notice: Notice) -> None:
        """Pass on a notice, unless an earlier reading of the same input gave it."""
        if notice not in self._noticed:
            self._pipeline.notify(notice)
        if notice.level != "progress":
            self._noticed.add(notice)


def _each_narrowed(log: Dataset) -> Iterator[Piece]:
    """Yield each file's records within the span. A formatter of records cannot take files that are merged."""
    from aitools.logs.narrowing import narrowed

    empty = []
    for item in log.items:
        try:
            with naming(item.file):
                text = item.pipeline.formatted(narrowed(item.blocks(), *log.span))
            yield Piece(text, _label(log._replace(items=[item])))
        except EmptySpanError as error:
            empty.append(error)
    if len(empty) == len(log.items):
        raise empty[0]


def _is_source(items: Sequence[Input]) -> bool:
    """Tell whether inputs have HTML that is part of a source tree, where its tags and scripts matter too."""
    if len(items) < 2 or all(item.format != "html" for item in items):
        return False
    from aitools.documents.passages import is_source_tree

    return is_source_tree([item.file or "" for item in items])


def _documents_last(found: Iterable[Dataset]) -> Iterator[Dataset]:
    """Put documents last, so that every secret is known when they are indexed."""
    documents = []
    for dataset in found:
        if dataset.is_document:
            documents.append(dataset)
        else:
            yield dataset
    yield from documents


def _too_large(sized: Iterable[tuple[int, Dataset]], budget: int) -> tuple[list[Dataset], int]:
    """Give a budget to the smallest datasets first. Return those that it does not reach, and what is left of it."""
    large = []
    for size, dataset in sorted(sized, key=lambda pair: pair[0]):
        if size <= budget:
            budget -= size
        else:
            large.append(dataset)
    return large, budget


def _exceeds(texts: Sequence[Member], most: int, room: Room) -> bool:
    """Tell whether texts have over `most` tokens, or more than there is room for."""
    is_data = all(each.argument.is_data for each in texts)
    tokens = _tokens(Dataset("", [each.item for each in texts], is_data=is_data), most)
    return bool(texts) and (tokens > most or tokens > room(tokens))


def _tokens(dataset: Dataset, most: int) -> int:
    """Estimate the tokens of a dataset, or return more than `most` without reading on if it has plainly more."""
    total = 0
    for item in dataset.items:
        with naming(item.file):
            total += item.tokens(most) + (0 if dataset.is_data else _LABEL_TOKENS)
        if total > most:
            break
    return total


def _size(piece: Piece) -> int:
    """Return the bytes that a piece counts against `max_input`. The question's own data has that limit to itself."""
    if isinstance(piece.content, Attachment):
        return len(piece.content.data) * 3 // 4  # The data is in base64.
    return len(piece.content.encode(errors="replace")) if piece.label else 0


def _label(dataset: Dataset) -> str:
    files = [item.file or "stdin" for item in dataset.items]
    if dataset.is_data:
        return ""
    if len(files) == 1:
        return f"It is the file {files[0]}."
    return f"It is {len(files):,} files, from {files[0]} to {files[-1]}."


def needs_tools(params: Params) -> LimitError:
    """Return the error for input that is too large for a model without tools."""
    return LimitError(
        f"{params['model']} cannot read this input whole, and has no tools to query it with.\n"
        "Choose a model with tools (-m), send less (--fields), or ask in parts with --split."
    )
