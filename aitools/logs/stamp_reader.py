"""The stamp reader decides which stamp in a line is the line's own time.

It settles on one layout at the start of the log. Another counts only where a second log was joined to the first, or
mixed in with it, so a date that a message mentions is never taken for its time.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice, pairwise, product
from operator import itemgetter
from random import Random
from typing import NamedTuple

from aitools.logs import stamps
from aitools.logs.stamps import DAY, MAY_HAVE_STAMP, NO_STAMP, Layout, Stamp, Standing

_LEAST_LINES = 20  # The first layout is not settled on fewer, unless the log ends.
_MOST_HELD_LINES = 200  # So many lines without the settled stamp may wait for the lines that show what they are.
_SEARCHED_LINES, _TRIAL_LINES = 16, 500  # Layouts are sought in few lines, which is slow, and tried on more.
_LONGEST_SEARCHED = 8192  # Only so many characters of a line are searched for a layout.
_MOST_LAYOUTS = 40  # Dates in free text have no end of locations, and each one is tried on all the sampled lines.
_IN_ORDER = 0.8  # Of the steps between a program's own times, at least this share go the same way.
_LEAST_SHARE = 0.05  # A stamp in fewer of the lines than this is not the log's own, unless it leads them.
_LONG_RUN = 20  # So many stamps of another layout in a row are another log, wherever they stand in their lines.
_SHORT_RUN, _SHORTEST_RUN = 4, 2  # These suffice with more evidence: see `_is_other_log`.
_PAUSE = 60  # Lines may be this many seconds out of order, and a log that goes on within them was not interrupted.

_Guess = list[int]
"""What a stamp would mean in each order of its date's numbers, or nothing if it is no time."""

KnownLayouts = dict[tuple[Layout, ...], Layout]
"""These are the layouts that other files settled on, each by all the layouts in that file's first line."""


class StampedLines(NamedTuple):
    """StampedLines is a block of whole lines, with the stamp of each and its layout."""

    text: str
    stamps: list[Stamp]  # with NO_STAMP for a line that has none
    layouts: list[Layout]  # empty while the log has shown none


class StampReader:
    """A StampReader finds the stamps of one log."""

    def __init__(self, known: KnownLayouts | None = None) -> None:
        self._known = known
        self.has_undated_part = False  # The stamps of one joined log have dates, and those of another have none.
        self.layout: Layout | None = None
        self._above: _Guess = []  # the last time of the earlier blocks
        self._offset: int | None = None  # the zone in which guesses are compared
        self._today = stamps.today()

    def read(self, blocks: Iterable[str]) -> Iterator[StampedLines]:
        """Yield the lines as they arrive, but for a few at the end of a block that only later lines can explain."""
        held = ""
        for block in filter(None, blocks):
            found = self._read(held := held + block, is_last=False)
            held = held[len(found.text) :]
            if found.text:
                yield found
        if held:
            yield self._read(held, is_last=True)

    def _read(self, text: str, *, is_last: bool) -> StampedLines:
        self._today = stamps.today()
        if not self.layout:
            lines = split_lines(text)
            if len(lines) < _LEAST_LINES and not is_last:
                return StampedLines("", [], [])
            self.layout = self._known_or_first_layout([line for line in lines if line.strip()])
            if not self.layout:
                return StampedLines(text, [NO_STAMP] * len(lines), [])
        found = self.layout.stamps(text)
        for index in self._quoted_stamps(self.layout, found, text):
            found[index] = NO_STAMP
        block, end = StampedLines(text, found, [self.layout] * len(found)), len(found)
        if NO_STAMP in found:
            lines = split_lines(text)
            self._add_other_logs(block, lines, is_last)
            end = _first_stamped(block, reversed(range(end))) + 1
            rest = "".join(lines[end:])
            if not is_last and len(found) - end <= _MOST_HELD_LINES and re.search(MAY_HAVE_STAMP, rest):
                block = StampedLines(text[: -len(rest)], found[:end], block.layouts[:end])
        self._above = self._guess_at(block, end - 1) or self._above
        return block

    def _quoted_stamps(self, layout: Layout, found: list[Stamp], text: str) -> list[int]:
        """Return the lines that only begin as the log's own do, as a row of data below an error may.

        They are spelled otherwise than the lines around them, which follow each other, and are far from those in time.
        """
        minutes = self._guesses(layout, ((head, "", tail) for head, tail in dict(map(itemgetter(0, 2), found)).items()))
        if not any(map(_is_far, minutes, minutes[1:])):
            return []
        lines = split_lines(text)
        stamped = (index for index, stamp in enumerate(found) if stamp[0])
        runs = [list(run) for _, run in groupby(stamped, lambda index: _spelling(lines[index], found[index]))]
        quoted: list[int] = []
        for before, run, after in zip(runs, runs[1:], runs[2:], strict=False):
            above, below = (self._guess(layout, found[index]) for index in (before[-1], after[0]))
            if len(run) < _LONG_RUN and quoted[-1:] != before[-1:] and above and below and not _is_far(above, below):
                quoted += [index for index in run if _is_far(above, self._guess(layout, found[index]))]
        return quoted

    def _known_or_first_layout(self, lines: list[str]) -> Layout | None:
        """Take the layout of an earlier file that begins alike, if most lines have it, since the search is slow."""
        if self._known is None or not lines:
            return self._first_layout(lines)
        opening = tuple(layout for layout, _ in stamps.layouts(lines[0][:_LONGEST_SEARCHED]))
        known, tried = self._known.get(opening), lines[:_TRIAL_LINES]
        if known and 2 * known.stamps("".join(tried)).count(NO_STAMP) < len(tried):
            return known
        if (layout := self._first_layout(lines)) and layout in opening:
            self._known[opening] = layout
        return layout

    def _first_layout(self, lines: list[str]) -> Layout | None:
        """Return the layout of the log's own times. A lone date, as in a banner, is not one of them."""
        least = max(min(_SHORT_RUN, len(lines) / 2), _LEAST_SHARE * min(len(lines), _TRIAL_LINES))
        candidates = self._candidates(lines).items()
        return next((one for one, count in candidates if count >= least or one.standing is Standing.LEADING), None)

    def _candidates(self, lines: list[str]) -> dict[Layout, int]:
        """Return the layouts in some of these lines with their counts, the likeliest to be the lines' own first."""
        lines = [line[:_LONGEST_SEARCHED].rstrip("\n") for line in _spread(lines, _TRIAL_LINES)]
        lines = list(filter(re.compile(MAY_HAVE_STAMP).search, lines))
        spans: dict[Layout, tuple[int, int]] = {}
        for line in _spread(lines, _SEARCHED_LINES):
            for layout, found in stamps.layouts(line):
                spans.setdefault(layout, found.span())
        spans, text = dict(islice(spans.items(), _MOST_LAYOUTS)), "\n".join(lines)
        times = {layout: self._guesses(layout, layout.stamps(text)) for layout in spans}
        most = max(map(len, times.values()), default=0)

        def rank(layout: Layout) -> tuple[int, ...]:
            count, (start, end) = len(times[layout]), spans[layout]
            is_running, has_date = _is_running(times[layout]), layout.format.has_date
            is_likely = layout.standing >= (Standing.IN_HEADER if is_running else Standing.LEADING)
            is_likely &= is_running or has_date
            is_own = (is_likely, 2 * count >= most, not layout.is_nested, is_running)
            return *is_own, has_date, layout.standing, count, -start, end

        likely = (one for one in spans if times[one] and (not one.may_be_number or _is_running(times[one])))
        return {layout: len(times[layout]) for layout in sorted(likely, key=rank, reverse=True)}

    def _add_other_logs(self, block: StampedLines, lines: list[str], is_last: bool) -> None:
        """Give lines without the settled stamp one in another layout, where that is their own."""
        tried, unread = {self.layout}, _unread(block)
        while others := [one for one in self._candidates([lines[index] for index in unread]) if one not in tried]:
            tried.update(others)
            before = len(unread)
            for layout in others:
                found = layout.stamps("".join(map(lines.__getitem__, unread)))
                # The lines of one gap are all the same distance from their positions in `unread`.
                stamped = [(unread[at] - at, unread[at], stamp) for at, stamp in enumerate(found) if stamp[0]]
                gaps = ({index: stamp for _, index, stamp in gap} for _, gap in groupby(stamped, itemgetter(0)))
                if self._add_layout(block, layout, gaps, is_last):
                    unread = _unread(block)
            if len(unread) == before:
                return

    def _add_layout(self, block: StampedLines, layout: Layout, gaps: Iterable[dict[int, Stamp]], is_last: bool) -> bool:
        """Take a layout's stamps, given by gap and line, where they are their lines' own. Tell whether any were."""
        assert self.layout
        # Where words precede the settled stamp, their number may vary, as a thread's name may have a space.
        is_shifted = layout.format == self.layout.format and self.layout.standing is not Standing.LEADING
        is_alike = layout.format.has_date == self.layout.format.has_date
        may_mix = is_shifted or (is_alike and layout.standing >= Standing.IN_HEADER)
        last_minute = ""  # Further stamps of a minute that was taken need no check, which is slow.
        for found in gaps:
            if any(head != last_minute for head, _, _ in found.values()):
                is_worth_checking = may_mix or len(found) >= _SHORTEST_RUN
                found = self._own_stamps(block, layout, found, may_mix, is_last) if is_worth_checking else {}
            for index, stamp in found.items():
                block.stamps[index], block.layouts[index], last_minute = stamp, layout, stamp[0]
        return bool(last_minute)

    def _own_stamps(
        self, block: StampedLines, layout: Layout, found: dict[int, Stamp], may_mix: bool, is_last: bool
    ) -> dict[int, Stamp]:
        """Return all of a gap's stamps if they form a log, and else those that fit between their neighbours' times."""
        assert self.layout
        start = _first_stamped(block, range(min(found), -1, -1))
        end = _first_stamped(block, range(max(found), len(block.stamps)))
        above, below = self._guess_at(block, start) or self._above, self._guess_at(block, end)
        goes_on = block.layouts[end] == block.layouts[max(start, 0)] if below else not is_last
        if _is_other_log(layout, self._guesses(layout, found.values()), above if goes_on else [], below):
            self.has_undated_part |= layout.format.has_date != self.layout.format.has_date
            if self.layout.format.has_date and not layout.format.has_date:
                return {}
            self.layout = self.layout if below else layout
            return found
        is_open = goes_on and not below and len(block.stamps) - start <= _MOST_HELD_LINES
        if is_open or not may_mix:  # The next block may show that the stamps of an open gap start a log.
            return {}
        return {index: stamp for index, stamp in found.items() if _is_between(self._guess(layout, stamp), above, below)}

    def _guess_at(self, block: StampedLines, index: int) -> _Guess:
        return self._guess(block.layouts[index], block.stamps[index]) if 0 <= index < len(block.stamps) else []

    def _guesses(self, layout: Layout, found: Iterable[Stamp]) -> list[_Guess]:
        return [guess for stamp in found if (guess := self._guess(layout, stamp))]

    def _guess(self, layout: Layout, stamp: Stamp) -> _Guess:
        head, second, tail = stamp
        if not (head and (written := stamps.decode(layout.format, head, tail, self._today))):
            return []
        offset = stamps.zone_offset(written.zone, "") if written.zone else None
        self._offset = offset if self._offset is None else self._offset
        shift = 0 if offset is None or self._offset is None else self._offset - offset
        return [written.time(order) + int(second or 0) + shift for order in range(len(written.days))]


def split_lines(text: str) -> list[str]:
    """Return the lines with their ends. Unlike `str.splitlines`, this cuts only at a newline."""
    return re.findall(r".*\n|.+", text)


def _spelling(line: str, stamp: Stamp) -> tuple[bool, bool, str]:
    """Return whether a line's stamp has a fraction and a zone, and the character that follows it."""
    head, _, tail = stamp
    rest = line.partition(head)[2]
    seconds = re.match(r"\D?\d*([.,:]\d+)?", rest)
    assert seconds  # The pattern matches any text.
    return bool(seconds[1]), bool(tail), rest[seconds.end() + len(tail) :][:1]


def _is_far(one: _Guess, other: _Guess) -> bool:
    """Tell whether two times are over a day apart, in every order of their dates' numbers."""
    return all(abs(first - second) > DAY for first, second in zip(one, other, strict=False))


def _first_stamped(block: StampedLines, indexes: Iterable[int]) -> int:
    """Return the first of these lines that has a stamp, or -1."""
    return next((index for index in indexes if block.stamps[index][0]), -1)


def _unread(block: StampedLines) -> list[int]:
    return [index for index, stamp in enumerate(block.stamps) if not stamp[0]]


def _spread(lines: list[str], count: int) -> list[str]:
    """Return at most `count` of the lines, in their order. They are random, since a stride could miss a whole kind."""
    return lines if len(lines) <= count else [lines[at] for at in sorted(Random(0).sample(range(len(lines)), count))]


def _is_other_log(layout: Layout, guesses: list[_Guess], above: _Guess, below: _Guess) -> bool:
    """Tell whether the stamps in a gap are a log of their own, and not dates in a message of several lines.

    `above` is empty unless the gap is inside one log, where it takes more stamps to show that.
    """
    if above and below and 0 <= below[0] - above[0] <= _PAUSE:
        return False
    is_in_header = layout.standing >= Standing.IN_HEADER
    if above:
        least = _SHORT_RUN if is_in_header and below else _LONG_RUN
    else:
        least = _SHORTEST_RUN if is_in_header else _SHORT_RUN
    return len(guesses) >= _LONG_RUN or (len(guesses) >= least and _is_running(guesses))


def _is_between(guess: _Guess, above: _Guess, below: _Guess) -> bool:
    """Tell whether a time lies between those of its neighbours, or within a day of the only one."""
    spans = list(product(above, below)) or [(one, one + DAY) for one in above] + [(one - DAY, one) for one in below]
    shortest = min((abs(high - low) for low, high in spans), default=0)  # The others mix two orders of a date.
    return any(low - _PAUSE <= time <= high + _PAUSE for low, high in spans if high - low <= shortest for time in guess)


def _is_running(guesses: list[_Guess]) -> bool:
    """Tell whether times move on as those of a log do, forwards or backwards, in some order of their dates' numbers."""
    for times in zip(*guesses, strict=True):
        steps = [later > earlier for earlier, later in pairwise(times) if later != earlier]
        if steps and max(steps.count(True), steps.count(False)) >= _IN_ORDER * len(steps):
            return True
    return False
