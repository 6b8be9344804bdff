"""A question's data and attachments, each as the model gets it: whole, or as an outline or digest with look-ups."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from aitools.core.errors import LimitError
from aitools.core.events import Notice
from aitools.core.messages import Attachment, Text
from aitools.core.params import DEFAULT_CONTEXT_FORMAT, Params
from aitools.pipe import stdin
from aitools.pipe.limits import too_big
from aitools.pipe.opening import LARGEST_WINDOW, Input, naming, open_input
from aitools.pipe.prepare import Pipeline
from aitools.pipe.template import compose

if TYPE_CHECKING:
    from aitools.lookup.keeper import Keeper
    from aitools.lookup.kept import Kept

Room = Callable[[int], int]
"""Of the tokens that are wanted, how many the model's window has room for."""

_FITTED_FORMATS = ("auto", "query", "logs")
_FORMAT_OF_KIND = {"table": "query", "json": "query", "log": "logs", "text": "auto"}
_NOTES = {
    "query": "the model gets an outline of it, and queries it",
    "logs": "the model gets a digest of it",
    "auto": "'-f query' would save tokens; being neither a table nor a log, it goes whole",
}
_START = 1 << 16  # characters that show what an input is
_OUTLINE_TOKENS, _SMALLEST_OUTLINE, _SMALLEST_DIGEST = 1200, 400, 200


class Written(NamedTuple):
    data: str
    attached: list[Text | Attachment]
    kept: "Kept | None" = None
    remark: str = ""  # for the model, on what it has not seen


class Inputs:
    """`data` and `paths` are as in `SendOptions`. Nothing is read before `write`."""

    def __init__(self, pipeline: Pipeline, data: Any, paths: Sequence[str]) -> None:
        self._pipeline, self._params, self._data = pipeline, pipeline.params, data
        self._paths = [*paths, None] if data is not None and stdin.PATH not in paths else [*paths]
        self._items: list[Input | Attachment] = []
        self._keeper: Keeper | None = None

    @property
    def can_write_again(self) -> bool:
        """Whether `write` could do better for a model that has turned out smaller, or to have no tools."""
        texts = [item.can_be_read_again for item in self._items if isinstance(item, Input)]
        return self._params["format"] in _FITTED_FORMATS and bool(texts) and all(texts)

    def write(self, room: Room, *, has_tools: bool) -> Written:
        self.close()
        chosen = self._choose(room, has_tools) if self._params["format"] == "auto" else {}
        data, attached, left = "", list[Text | Attachment](), self._params["max_input"]
        for item in self._opened():
            if isinstance(item, Attachment):
                attached.append(item)
                left -= len(item.data) * 3 // 4
            else:
                with naming(item.path):
                    text = self._write(item, chosen.get(item) or self._params["format"], room, has_tools)
                if item.path is None:
                    data = text
                else:
                    built_in = {"context_format": DEFAULT_CONTEXT_FORMAT}
                    attached.append(Text(*compose(f"It is the file {item.file or 'stdin'}.\n\n", text, built_in)))
                    left -= len(text.encode(errors="replace"))
            if left < 0:
                raise too_big("what is attached", self._params["max_input"], "attach less")
        if self._keeper and self._keeper.kept.tables:
            return Written(data, attached, self._keeper.kept, self._keeper.remark)
        return Written(data, attached)

    def close(self) -> None:
        if self._keeper:
            self._keeper.kept.close()
            self._keeper = None

    def _opened(self) -> Iterator[Input | Attachment]:
        """Each is opened only when it is reached, since there may be more of them than can be open at once."""
        for number, path in enumerate(self._paths):
            if number == len(self._items):
                with naming(path):
                    self._items.append(open_input(path, self._data, self._pipeline))
            yield self._items[number]

    def _choose(self, room: Room, has_tools: bool) -> dict[Input, str]:
        """Under `auto`, the format of each input that there is no room for. The smallest get the room first."""
        most, sizes = self._params["max_data"] if has_tools else LARGEST_WINDOW, {}
        for item in self._opened():
            if isinstance(item, Input):
                with naming(item.path):
                    sizes[item] = item.tokens(most)
        wanted = sum(sizes.values())
        if wanted <= (budget := room(min(wanted, most))):
            return {}
        from aitools.lookup.detect import kind_of_input

        kinds = {
            each: "table" if each.is_parquet else kind_of_input(each.start(_START), each.pipeline) for each in sizes
        }
        chosen, left = {}, budget
        for each in sorted(sizes, key=sizes.__getitem__):
            if sizes[each] <= left:
                left -= sizes[each]
                continue
            chosen[each] = _FORMAT_OF_KIND[kinds[each]]
            if has_tools or chosen[each] == "logs":
                note = f"{each.file or 'stdin'}: the input is over {budget:,} tokens, so {_NOTES[chosen[each]]}"
                self._pipeline.notify(Notice("note", note))
        if has_tools and "query" in chosen.values():  # small tables too, so that they can be joined with the large
            chosen |= {each: "query" for each in sizes if kinds[each] == "table"}
        return chosen

    def _write(self, item: Input, form: str, room: Room, has_tools: bool) -> str:
        count = len(self._paths)
        if form not in _FITTED_FORMATS:
            return self._pipeline.value(item.data)
        if form == "logs":
            return self._digest(item, max(room(self._params["digest_size"]) // count, _SMALLEST_DIGEST), has_tools)
        if form == "query" and not has_tools:
            if (wanted := item.tokens(LARGEST_WINDOW)) > LARGEST_WINDOW or wanted > room(wanted):
                raise needs_tools(self._params)
        elif form == "query" and (item.is_parquet or item.start(_START).strip()):
            budget = max(room(_OUTLINE_TOKENS * min(count, 3)) // count, _SMALLEST_OUTLINE)
            return self._keeping().add_table(item, budget)
        return item.whole

    def _digest(self, log: Input, budget: int, has_tools: bool) -> str:
        if has_tools and not self._pipeline.reading.fields and log.tokens(budget) > budget:
            return self._keeping().add_log(log, budget)
        alone = self._pipeline._replace(params={**self._params, "format": "logs", "digest_size": budget})
        return alone.formatted(log.blocks())

    def _keeping(self) -> "Keeper":
        if not self._keeper:
            from aitools.lookup.keeper import Keeper

            self._keeper = Keeper(self._params["max_kept"], self._pipeline.notify)
        return self._keeper


def needs_tools(params: Params) -> LimitError:
    return LimitError(
        f"{params['model']} cannot read this input whole, and has no tools to query it with.\n"
        "Choose a model with tools (-m), send less (--fields), or ask in parts with --split."
    )
