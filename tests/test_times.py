"""Every option that takes a time, an age or a duration reads it in the same way."""

import random
import time
from datetime import UTC, datetime, timedelta

import pytest

from aitools import UsageError
from aitools.chats.manage import prune_cutoff
from aitools.core import params, values
from aitools.costs.spending import first_day
from aitools.logs.narrowing import bound
from aitools.logs.times import Clock, moment

UNITS = {
    1: ["s", "sec", "seconds", "S"],
    60: ["m", "min", "minute", "MINS"],
    3600: ["h", "hr", "hours", "H"],
    86400: ["d", "day", "Days"],
    604800: ["w", "week", "weeks"],
}


def in_a_log(typed):
    """Return the instant at which `--since` cuts a log that names no zone."""
    return moment(bound(typed, "--since").on(Clock())).timestamp()


MOMENT_READERS = [in_a_log, first_day, prune_cutoff]


@pytest.fixture(params=["UTC0", "WEST8", "EAST-5:30"])
def zone(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


def durations(rng):
    for _ in range(300):
        length = rng.choice(list(UNITS))
        number = rng.choice([rng.randint(1, 400), rng.randint(1, 400) / 4])
        yield f"{number}{rng.choice(['', ' '])}{rng.choice(UNITS[length])}", number * length


def day_of(instant):
    return time.strftime("%Y-%m-%d", time.localtime(instant))


def test_a_duration_has_one_length_everywhere():
    for typed, length in durations(random.Random(1)):
        for name in ("timeout", "deadline", "tool_timeout", "keep_alive"):
            assert params.PARAMS[name].parse(typed) == length, typed
        if length <= 604800:
            assert values.interval(typed) == length, typed


def test_any_duration_with_a_unit_is_the_same_age_everywhere(zone):
    rng = random.Random(2)
    for duration, length in durations(rng):
        typed = rng.choice(["{}", "-{}", "{} ago", " {} "]).format(duration)
        earliest = time.time() - length - 1
        in_log, day, cutoff = (read(typed) for read in MOMENT_READERS)
        latest = time.time() - length + 1
        assert earliest <= in_log <= latest and earliest <= cutoff <= latest, typed
        assert day in (day_of(earliest), day_of(latest)), typed


def test_a_date_or_time_is_the_same_instant_everywhere(zone):
    rng = random.Random(3)
    for _ in range(100):
        instant = rng.randrange(10**9, 1_700_000_000)
        local, utc = datetime.fromtimestamp(instant), datetime.fromtimestamp(instant, UTC)
        midnight = local.replace(hour=0, minute=0, second=0)
        forms = {
            f"{local:%Y-%m-%d %H:%M:%S}": instant,
            f"{utc:%Y-%m-%dt%H:%M:%Sz}": instant,
            local.astimezone().isoformat(): instant,
            f"@{instant}": instant,
            f"{instant}000": instant,
            f"{local:%Y-%m-%d}": midnight.timestamp(),
            f"{local:%Y-%m}": midnight.replace(day=1).timestamp(),
        }
        for typed, meant in forms.items():
            assert [read(typed) for read in MOMENT_READERS] == [meant, day_of(meant), meant], typed


def test_a_named_day_begins_at_midnight(zone):
    midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0)
    for typed, meant in {"today": midnight, "Yesterday": midnight - timedelta(days=1)}.items():
        assert [read(typed) for read in MOMENT_READERS] == [meant.timestamp(), f"{meant:%Y-%m-%d}", meant.timestamp()]


def test_any_text_is_read_or_refused_as_a_usage_error():
    rng = random.Random(4)
    pieces = [*"0129.-+:@ eTZMmhd_²", "ago", "2026-03", "-05", "0001-01-01", "9999-12-31", "14:00", "9" * 11, "now"]
    for _ in range(3000):
        typed = "".join(rng.choices(pieces, k=rng.randint(0, 4)))
        accepted = []
        for read in (first_day, lambda typed: bound(typed, "--since")):
            try:
                accepted.append(bool(read(typed)))
            except UsageError as error:
                assert "--since" in str(error), typed
                accepted.append(False)
        assert accepted != [True, False], typed  # A log takes all that the others do, and its own spellings too.


@pytest.mark.parametrize("read", MOMENT_READERS)
@pytest.mark.parametrize("typed", ["30", "1.5", "6M", "6 M ago", "-6M"])
def test_an_age_that_could_mean_two_things_is_refused_by_name(read, typed):
    with pytest.raises(UsageError, match=f"'{typed}' is ambiguous"):
        read(typed)


@pytest.mark.parametrize("read", [first_day, prune_cutoff])
def test_a_time_of_day_needs_a_log_to_give_its_date(read):
    assert bound("00:00", "--since") == (0, "day")
    with pytest.raises(UsageError, match="'12:00' is ambiguous"):
        read("12:00")


@pytest.mark.parametrize("typed", ["+2h", "0h", "2h ago ago", "2026-13", "25:00", "1 month"])
def test_what_is_no_time_is_refused_everywhere(typed):
    for read in MOMENT_READERS:
        with pytest.raises(UsageError, match="takes a time or an age"):
            read(typed)


def test_prune_refuses_a_time_in_the_future(ai):
    assert "in the future" in ai("chat", "prune", "--older-than", "2999-01-01", status=2).err
    ai("chat", "prune", "--older-than", "now")


def test_every_takes_a_unit_and_at_most_a_week(ai):
    ai("map", "--dry-run", "--every", "5m", "q", stdin="a\n")
    assert "at most a week" in ai("map", "--dry-run", "--every", "8d", "q", stdin="a\n", status=2).err
