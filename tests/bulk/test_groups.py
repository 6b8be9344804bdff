import itertools
import threading

import pytest

from aitools.core.groups import MAX_FREE_PER_COUNTED, GroupLimits, GroupTimeouts, groups


class OwnCost(GroupLimits):
    def cost(self, item):
        return item


@pytest.mark.parametrize(
    ("limits", "costs", "expected"),
    [
        (OwnCost(count=2), [1, 1, 1], [[1, 1], [1]]),
        (OwnCost(count=2), [0, 1, 0, 1, 0], [[0, 1, 0, 1], [0]]),
        (OwnCost(tokens=5), [2, 2, 2, 3, 1], [[2, 2], [2, 3], [1]]),
        (OwnCost(tokens=5), [1, 9, 1], [[1], [9], [1]]),
        (OwnCost(count=2), [], []),
    ],
)
def test_a_group_keeps_within_its_limits(limits, costs, expected):
    assert list(groups(iter(costs), limits.length)) == expected


def test_endless_items_that_cost_nothing_still_make_groups():
    assert len(next(groups(itertools.repeat(0), OwnCost(count=2).length))) == 2 * MAX_FREE_PER_COUNTED


def test_nothing_is_read_beyond_a_full_group():
    items = itertools.count(1)
    assert next(groups(items, GroupLimits(count=3).length, prepare=str)) == ["1", "2", "3"]
    assert next(items) == 4


@pytest.mark.parametrize("timeouts", [None, GroupTimeouts(60)])
def test_a_fault_is_raised_after_the_items_before_it(timeouts):
    found = groups((6 // number for number in (3, 2, 1, 0)), GroupLimits(count=2).length, timeouts=timeouts)
    assert [next(found), next(found)] == [[2, 3], [6]]
    with pytest.raises(ZeroDivisionError):
        next(found)


@pytest.mark.parametrize("timeouts", [GroupTimeouts(0.05), GroupTimeouts(60, silence=0.05)])
def test_a_group_does_not_wait_for_a_silent_input(timeouts):
    goes_on = threading.Event()

    def items():
        yield 1
        goes_on.wait(60)
        yield 2

    found = groups(items(), GroupLimits(count=9).length, timeouts=timeouts)
    assert next(found) == [1]
    goes_on.set()
    assert list(found) == [[2]]
