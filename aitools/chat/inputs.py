"""A question's data and attachments, each as the model gets it: whole, or as an outline or digest with look-ups."""

import os
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from aitools.core import codec, tokens
from aitools.core.errors import LimitError, UsageError
from aitools.core.events import Notice
from aitools.core.messages import Attachment, Text
from aitools.core.params import DEFAULT_CONTEXT_FORMAT, Params
from aitools.pipe import stdin
from aitools.pipe.limits import gather, too_big
from aitools.pipe.prepare import DATA_TYPES, Data, Pipeline
from aitools.pipe.template import compose
from aitools.pipe.text import media_type

if TYPE_CHECKING:
    from aitools.lookup.keeper import Keeper
    from aitools.lookup.kept import Kept

Room = Callable[[int], int]
"""Of the tokens that are wanted, how many the model's window has room for."""

_CHOSEN_HERE = ("auto", "query", "logs")
_PARQUET = b"PAR1\x15"
_MOST_CHARACTERS_PER_TOKEN = 8
_MOST_REPLAYED = 4 << 20  # characters, which is about the largest window
_OUTLINE_TOKENS = 1200


class Written(NamedTuple):
    data: str
    attached: list[Text | Attachment]
    kept: "Kept | None" = None
    remark: str = ""  # for the model, on what it has not seen


class _Source:
    """Text or Parquet. `path` is None for the question's own data. Unless it is long, it can be read again."""

    def __init__(self, path: str | None, data: Data, pipeline: Pipeline, *, is_parquet: bool = False) -> None:
        self.path, self.data, self.pipeline, self.is_parquet = path, data, pipeline, is_parquet
        self.file = None if path in (None, stdin.PATH) else pipeline.masker.mask(_name(path or ""))
        self.is_spent = False
        self._held: list[str] = []
        self._size = 0

    @cached_property
    def _rest(self) -> Iterator[str]:
        return self.pipeline.blocks(self.data)

    def blocks(self) -> Iterator[str]:
        yield from self._held
        for block in self._rest:
            self._size += len(block)
            if self._size > _MOST_REPLAYED:
                self.is_spent, self._held = True, []
            else:
                self._held.append(block)
            yield block

    def start(self, length: int) -> str:
        """More than `length` characters, unless that is all of it."""
        while self._size <= length and (block := next(self._rest, None)) is not None:
            self._held.append(block)
            self._size += len(block)
        return "".join(self._held)

    def tokens(self, budget: int) -> int:
        """What it would take whole, which need not be exact past `budget`."""
        if self.is_parquet:
            return budget + 1
        picks = bool(self.pipeline.reading.fields)
        most = self.pipeline.params["max_input"] if picks else budget * _MOST_CHARACTERS_PER_TOKEN
        if len(start := self.start(most)) > most:
            return budget + 1
        return tokens.estimate(self.picked if picks else start)

    @cached_property
    def picked(self) -> str:
        return self.pipeline.formatted(self.blocks())


class Inputs:
    """`data` is as in `SendOptions`. Nothing is read before `write`."""

    def __init__(self, pipeline: Pipeline, data: Any, paths: Sequence[str]) -> None:
        self._pipeline, self._data, self._paths = pipeline, data, paths
        self._format: str = pipeline.params["format"]
        self._items: list[_Source | Attachment] = []
        self._keeper: Keeper | None = None

    @property
    def can_write_again(self) -> bool:
        """Whether `write` could do better for a model that has turned out smaller, or to have no tools."""
        sources = [item for item in self._items if isinstance(item, _Source)]
        return self._format in _CHOSEN_HERE and bool(sources) and not any(source.is_spent for source in sources)

    def write(self, room: Room, *, has_tools: bool) -> Written:
        self.close()
        params = self._pipeline.params
        ways = self._choose(room, has_tools) if self._format == "auto" else {}
        data, attached, left = "", list[Text | Attachment](), params["max_input"]
        remarks: dict[str, None] = {}
        for item in self._opened():
            if isinstance(item, Attachment):
                attached.append(item)
                left -= len(item.data) * 3 // 4
            else:
                with _attaching(item.path):
                    way = ways.get(item, "query" if item.is_parquet else self._format)
                    text = self._written(item, way, room, has_tools)
                left -= len(text.encode(errors="replace")) if item.path else 0
                if way == "query" and has_tools:
                    from aitools.lookup.wording import NOT_SEEN

                    remarks[NOT_SEEN] = None
                if item.path is None:
                    data = text
                else:
                    built_in = {"context_format": DEFAULT_CONTEXT_FORMAT}
                    attached.append(Text(*compose(f"It is the file {item.file or 'stdin'}.\n\n", text, built_in)))
            if left < 0:
                raise too_big("what is attached", params["max_input"], "attach less")
        kept = self._keeper.kept if self._keeper and self._keeper.kept.tables else None
        return Written(data, attached, kept, "".join(remarks))

    def close(self) -> None:
        if self._keeper:
            self._keeper.kept.close()
            self._keeper = None

    def _opened(self) -> Iterator[_Source | Attachment]:
        """Each is opened only when it is reached, since there may be more of them than can be open at once."""
        paths: list[str | None] = [*self._paths]
        if self._data is not None and stdin.PATH not in paths:
            paths.append(None)
        for number, path in enumerate(paths):
            if number == len(self._items):
                with _attaching(path):
                    self._items.append(self._open(path))
            yield self._items[number]

    def _open(self, path: str | None) -> _Source | Attachment:
        pipeline, given = self._pipeline, self._data if path in (None, stdin.PATH) else stdin.file_chunks(path or "")
        if path is None and not isinstance(given, DATA_TYPES):
            return _Source(path, codec.dumps(given), pipeline._replace(params={**pipeline.params, "input": "json"}))
        if path is None and isinstance(given, str):
            return _Source(path, given, pipeline)
        if isinstance(given, os.PathLike):
            given = stdin.file_chunks(given)
        chunks = given if isinstance(given, Iterator) else iter([given] if isinstance(given, bytes) else [])
        first = next(chunks, b"")
        chunks = chain([first], chunks)
        if path is not None and not first:
            raise UsageError("it is empty")
        if path is not None and (kind := media_type(first[:16])):
            content = stdin.read_whole(chunks, pipeline.params["max_input"], "it")
            return Attachment(kind, b64encode(content).decode(), os.path.basename(_name(path)))
        is_parquet = first.startswith(_PARQUET) and self._format in ("auto", "query")
        return _Source(path, chunks, pipeline, is_parquet=is_parquet)

    def _choose(self, room: Room, has_tools: bool) -> dict[_Source, str]:
        """The format of each source under `auto`, unless all of them go as they came."""
        params, sizes = self._pipeline.params, {}
        most = params["max_data"] if has_tools else _MOST_REPLAYED
        for item in self._opened():
            if isinstance(item, _Source):
                with _attaching(item.path):
                    sizes[item] = item.tokens(most)
        wanted = sum(sizes.values())
        if wanted <= (budget := room(min(wanted, most))):
            return {}
        from aitools.lookup.detect import kind_of_input

        ways, left = {}, budget
        for source in sorted(sizes, key=sizes.__getitem__):
            kind = "table" if source.is_parquet else kind_of_input(source.start(1 << 16), source.pipeline)
            # A small table is kept too, so that it can be joined with the large one.
            if sizes[source] <= left and not (kind == "table" and has_tools):
                left -= sizes[source]
                continue
            way = ways[source] = {"table": "query", "json": "query", "log": "logs"}.get(kind, "auto")
            how = {
                "query": "the model gets an outline of it, and queries it",
                "logs": "the model gets a digest of it" + ", and can search it" * has_tools,
                "auto": "it goes whole, being neither a table nor a log; '-f query' would have it searched",
            }[way]
            if has_tools or way == "logs":
                cause = f"the input is over {budget:,} tokens"
                self._pipeline.notify(Notice("note", f"{source.file or 'stdin'}: {cause}, so {how}"))
        return ways

    def _written(self, source: _Source, way: str, room: Room, has_tools: bool) -> str:
        pipeline, params = source.pipeline, self._pipeline.params
        is_value = source.path is None and not isinstance(self._data, DATA_TYPES)
        if self._format not in _CHOSEN_HERE:
            return self._pipeline.value(self._data if is_value else source.data)
        shares = len(self._paths) + (self._data is not None and stdin.PATH not in self._paths)
        if way == "logs":
            size = max(room(params["digest_size"]) // shares, 200)
            if has_tools and not pipeline.reading.fields and source.tokens(size) > size:
                return self._keeping().add_log(source.file, source.blocks(), _size(source), size)
            return pipeline._replace(params={**params, "format": "logs", "digest_size": size}).formatted(
                source.blocks()
            )
        if way == "query" and has_tools:
            size = max(room(_OUTLINE_TOKENS * min(shares, 3)) // shares, 400)
            if source.is_parquet:
                source.is_spent = True
                assert isinstance(source.data, Iterator)
                return self._keeping().add_parquet(source.file, source.data, _size(source), size)
            if source.start(0).strip() or source.start(1 << 16).strip():
                return self._keeping().add_text(source.file, source.blocks(), _size(source), size, pipeline.params)
        elif way == "query" and ((wanted := source.tokens(_MOST_REPLAYED)) > _MOST_REPLAYED or wanted > room(wanted)):
            raise needs_tools(params)
        text = source.picked if pipeline.reading.fields else gather(source.blocks(), params["max_input"])
        return text.removesuffix("\n") if is_value else text

    def _keeping(self) -> "Keeper":
        if not self._keeper:
            from aitools.lookup.keeper import Keeper

            self._keeper = Keeper(self._pipeline)
        return self._keeper


def needs_tools(params: Params) -> LimitError:
    return LimitError(
        f"{params['model']} cannot read this input whole, and has no tools to query it with.\n"
        "Choose a model with tools (-m), send less (--fields), or ask in parts with --split."
    )


def _name(path: str) -> str:
    return "stdin" if path == stdin.PATH else codec.scrub(getattr(path, "label", path))  # see `RelativePath`


def _size(source: _Source) -> int | None:
    """In bytes, for the progress bar. A pipe has none."""
    try:
        return os.stat(source.path if source.path and source.file else 0).st_size or None
    except OSError:
        return None


@contextmanager
def _attaching(path: str | None) -> Iterator[None]:
    try:
        yield
    except (UsageError, LimitError) as error:
        if path is None:
            raise
        raise type(error)(f"cannot attach {_name(path)}: {error}") from None
