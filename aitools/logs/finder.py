"""The finder runs the detector on every series of a log, and turns its shifts into changes."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from aitools.logs import templates
from aitools.logs.baseline import Baseline
from aitools.logs.changes import Change, ChangeShape, change_of, distinct, merged
from aitools.logs.detector import FEWEST_NUMBERS, RIVAL, Shift, beat_of, shifts
from aitools.logs.oddities import oddities
from aitools.logs.samples import Sample, Timeline, rate_series
from aitools.logs.series import ALL_LINES, FAILURES, ROUTINE, Measure, Series, quantile, ratio

_LEAST_SURGE = {0: 15, templates.WARNED: 8, templates.FAILED: 4}  # One visit may well leave fewer lines.
_START_UP = 0.1  # Lines that come only in this first share of the log, and its first minutes, are of starting up.
_NEARLY_ALL = 0.9  # The sampled kinds stand for the whole log if they have this share of its lines.
_LEAST_ROUTINE = 0.15  # With a smaller share of routine lines, the traffic is that of all lines.
_SHORTEST_BEAT = 5  # Lines that come at shorter intervals look regular, since times are whole seconds.
_PARTS, _LINES_IN_PART = 24, 8  # A kind's evenness is judged by its counts in parts of the log, if they are so high.
_EVEN_COUNTS = 0.4  # A timer's counts vary by less than this share of what those of random lines do.
_BURST_SHARE, _BURST_SECONDS = 0.01, 600  # A log that is active for less than both is a quiet one with a burst.
_SERIES_IN_FIELD = 4  # So many are tested for a typical field.
_STUCK, _MOVING = 0.95, 0.6  # A number is stuck if it repeats in this share of lines, and usually in less than that.
_CLIMBING, _FEWEST_RISES = 0.9, 6  # A number climbs if this share of at least so many steps go up.
_EVEN_STEPS, _CLOCK_ERROR = 1.5, 1.02  # Steps are even, and a number keeps time, to within these ratios.
_SMALL_CLIMB = 1.5  # A counter that was started long before the log grows by less than this.


def find(samples: Mapping[str, Sample], timeline: Timeline, lines: int) -> list[Change]:
    """Return the changes and unusual values in a log, the weightiest first. `lines` counts all that have a kind."""
    if not samples:
        return []
    every = list(samples.values())
    fields = [field for sample in every for field in sample.varying]
    # Failures are no part of the traffic, or a flood would pass for a busy time. Timers would only blur its cycle.
    routine = [one for one in every if not one.kind.severity and not _is_timer(one)]
    rates = rates_of([one for one in every if one.kind.count > 1], every, routine, timeline.start, timeline.end)
    if not timeline.has_times or sum(sample.kind.count for sample in every) < _NEARLY_ALL * lines:
        del rates[ALL_LINES]
    finder = ChangeFinder(
        rates, samples, len(fields), has_times=timeline.has_times, is_clock_moved=timeline.clock.is_moved
    )
    found = list(finder.in_rates())
    for field in fields:
        found += distinct(finder.in_field(field.all_series()), oddities(field, finder.baseline, finder.tests))
    return merged(found)


def _is_timer(sample: Sample) -> bool:
    """Tell whether a kind's lines come on a beat, or far more evenly than by chance, as those of several timers do."""
    if (beat_of(np.diff(sample.positions)) or 0) >= _SHORTEST_BEAT:
        return True
    if len(sample.positions) < _PARTS * _LINES_IN_PART:
        return False
    counts = np.histogram(sample.positions, _PARTS)[0].astype(float)
    usual = quantile(counts)
    return bool(quantile(np.abs(counts - usual), 0.75) < _EVEN_COUNTS * np.sqrt(usual / sample.kind.stride))


def rates_of(
    alone: list[Sample], every: list[Sample], routine: list[Sample], start: float, end: float
) -> dict[str, Series]:
    """Return the rate of each kind in `alone`, and those of the failures, the routine lines and all lines."""
    rates = {one.kind.key: rate_series(one.kind.key, [one], one.late_start or start, end) for one in alone}
    # A total would seem to jump where a log begins that does not reach as far back as the others. That of all lines has
    # such a log too, since it shows the silences.
    early, routine = ([one for one in some if not one.late_start] for some in (every, routine))
    members = {FAILURES: [sample for sample in early if sample.kind.severity == templates.FAILED]}
    is_enough = sum(one.kind.count for one in routine) > _LEAST_ROUTINE * sum(one.kind.count for one in early)
    members |= {ROUTINE: routine if is_enough else early, ALL_LINES: every}
    return rates | {key: rate_series(key, own, start, end) for key, own in members.items()}


class ChangeFinder:
    """A ChangeFinder finds the changes in the series of one log, given its rates by kind and its number of fields."""

    def __init__(
        self,
        rates: Mapping[str, Series],
        samples: Mapping[str, Sample],
        fields: int,
        *,
        has_times: bool,
        is_clock_moved: bool,
    ) -> None:
        self._rates, self._samples = rates, samples
        self.tests = len(rates) + _SERIES_IN_FIELD * fields
        self.baseline = Baseline(rates[ROUTINE], has_times=has_times, is_clock_moved=is_clock_moved)
        # A silence is reported once, and is then left out of every kind's time.
        every = rates[ALL_LINES].cut(self.baseline.slot_edges()) if ALL_LINES in rates else None
        self._silences = [shift for shift in shifts(every, self.baseline, 1) if not shift.value] if every else []
        whole = self.baseline.end - self.baseline.start
        if whole - sum(shift.end - shift.start for shift in self._silences) < min(_BURST_SHARE * whole, _BURST_SECONDS):
            self._silences = []
        if self._silences:
            traffic = rates[ROUTINE].cut(np.empty(0), self._silences)
            self.baseline = Baseline(traffic, has_times=has_times, is_clock_moved=is_clock_moved)

    def in_rates(self) -> Iterator[Change]:
        """Yield the silences, the lulls, and the changes in each rate."""
        baseline, edges = self.baseline, self.baseline.slot_edges()
        if every := self._rates.get(ALL_LINES):
            yield from (change_of(every, shift, self._samples) for shift in self._silences)
            for start, end in baseline.lulls:
                lines, seconds = every.sums(start, end)
                usual = float((every.values @ every.weights - lines) / max(every.weights.sum() - seconds, 1))
                if 0 < (rate := float(lines / seconds)) < usual:
                    yield change_of(every, Shift(start, end, rate, usual, is_ordinary=True), {})
        untested = (ROUTINE, ALL_LINES) if any(one.late_start for one in self._samples.values()) else (ROUTINE,)
        for key, series in self._rates.items():
            for shift in () if key in untested else shifts(series.cut(edges, self._silences), baseline, self.tests):
                change = change_of(series, shift, self._samples)
                is_early = shift.end - baseline.start < min(_START_UP * (baseline.end - baseline.start), _BURST_SECONDS)
                least = _LEAST_SURGE[change.kind.severity if change.kind else 0]
                if not change.is_up or (change.lines >= least and (shift.usual or not is_early)):
                    yield change

    def in_field(self, every: Iterable[Series]) -> list[Change]:
        """Return the changes in the series of one field. That of all lines must come before those of its groups."""
        found, firsts = list[Change](), dict[Measure, Series]()
        for series in every:
            whole = firsts.setdefault(series.subject.measure, series)
            changes = self._in_climb(series) if series.is_number else None
            if changes is None:
                own = shifts(series, self.baseline, self.tests)
                changes = [
                    change_of(series, one, self._samples) for one in own if _matters(series.subject.measure, one)
                ]
            found += [one for one in changes if whole.subject.group or not one.subject.group or _is_apart(one, whole)]
        return found

    def _in_climb(self, series: Series) -> list[Change] | None:
        """Return the changes in a number that climbs as a counter does, or None if it does not."""
        values, steps = series.values, np.diff(series.values)
        rises = np.count_nonzero(steps > 0)
        if rises < max(_FEWEST_RISES, _CLIMBING * np.count_nonzero(steps)):
            return None
        is_restart = values[1:] < values[:-1] / 2
        if steps[~is_restart].sum() < _CLIMBING * np.abs(steps[~is_restart]).sum():
            return None
        if len(falls := np.flatnonzero(is_restart)):
            if len(falls) > 1 and ratio(values[falls].min(), values[falls].max()) < _EVEN_STEPS:
                return []  # It is a sawtooth, which always falls back from about the same height.
            if len(falls) >= RIVAL or rises < FEWEST_NUMBERS * (len(falls) + 1):
                return None
            restarts = [Shift(series.starts[at + 1], series.ends[at + 1], values[at + 1], values[at]) for at in falls]
            return [change_of(series, one, self._samples, ChangeShape.RESTART) for one in restarts]
        if not _is_counter(series):
            return None
        if series.subject.group or values[0] <= steps.max() or values[-1] < _SMALL_CLIMB * values[0]:
            return []
        climb = Shift(series.starts[0], series.ends[-1], values[-1], values[0])
        return [change_of(series, climb, self._samples, ChangeShape.CLIMB)]


def _matters(measure: Measure, shift: Shift) -> bool:
    """Tell whether a shift is of interest. Fewer high values are not, and nor are repeats that stop short of all."""
    if measure is Measure.REPEAT:
        return shift.value >= _STUCK and shift.usual <= _MOVING
    return measure is not Measure.TAIL or shift.value > shift.usual


def _is_apart(change: Change, whole: Series) -> bool:
    """Tell whether a step in one group, such as a host, left the `whole` of the lines nearer to the usual value."""
    value = whole.value_at(float(whole.mean(change.start, change.end)))
    is_apart = 2 * abs(value - change.value) > abs(change.usual - change.value)
    return change.shape is ChangeShape.STEP and change.lines >= FEWEST_NUMBERS and is_apart


def _is_counter(series: Series) -> bool:
    """Tell whether a number that climbs is meant to, as a clock, a sequence or a total is. If not, it may be a leak."""
    first, last, steps = series.values[0], series.values[-1], np.diff(series.values)
    moves = np.flatnonzero(steps)
    step, pace = quantile(steps[moves]), (last - first) / max(series.ends[-1] - series.starts[0], 1)
    # A counter that sticks for a while is still a counter, but a number that starts to climb later on is not.
    is_unbroken = len(moves) >= _CLIMBING * (len(steps) + 1 - np.diff(moves, append=len(steps)).max())
    if series.has_unit:
        return bool(is_unbroken and abs(first) <= step and (steps >= 0).all())
    is_clock = any(ratio(pace, ticks) < _CLOCK_ERROR for ticks in (1, 1000))
    is_sequence = step <= _EVEN_STEPS * series.stride * quantile(series.weights)
    # A total of work done never falls, and grows by uneven steps, or from nothing, or by little.
    is_uneven = quantile(steps[moves], 0.75) >= _EVEN_STEPS * quantile(steps[moves], 0.25)
    is_total = (steps >= 0).all() and (is_uneven or abs(first) <= step or last < _SMALL_CLIMB * first)
    return bool(is_clock or (is_sequence and first <= 1) or (is_unbroken and (is_sequence or is_total)))
