import itertools
import random
import threading
import time

import pytest

from aitools.core.pool import OrderedLock, in_order


@pytest.mark.parametrize("seed", range(10))
def test_results_keep_their_order_and_jobs_are_never_exceeded(seed):
    chance = random.Random(seed)
    jobs, pauses = chance.randint(1, 20), [chance.random() / 500 for _ in range(chance.randint(0, 100))]
    running, most = set(), [0]

    def work(index):
        running.add(index)
        most.append(len(running))
        time.sleep(pauses[index])
        running.remove(index)
        return index

    assert list(in_order(range(len(pauses)), work, jobs, lambda: None)) == list(range(len(pauses)))
    assert max(most) <= jobs


def test_one_slow_item_stops_the_reading_of_an_endless_input():
    release, started = threading.Event(), []

    def work(item):
        started.append(item)
        return item or release.wait(60)

    results = in_order(itertools.count(), work, 4, lambda: len(started) >= 12 and release.set(), ahead=3)
    assert next(results) is True
    assert len(started) == 12
    results.close()


def test_an_error_comes_after_the_results_before_it():
    def items():
        yield from range(5)
        raise ValueError("unreadable")

    results = in_order(items(), lambda item: item, 3, lambda: None)
    assert list(itertools.islice(results, 5)) == [0, 1, 2, 3, 4]
    with pytest.raises(ValueError, match="unreadable"):
        next(results)


def test_the_input_is_let_go_even_if_the_work_has_kept_an_error():
    errors, closed = [], threading.Event()

    def items():
        try:
            yield from itertools.count()
        finally:
            closed.set()

    def work(item):
        try:
            raise ValueError(item)
        except ValueError as error:
            errors.append(error)

    results = in_order(items(), work, 2, lambda: None)
    next(results)
    results.close()
    assert closed.wait(30)


def test_a_worker_that_holds_an_ordered_lock_gives_way_to_an_earlier_one():
    lock, is_taken, order = OrderedLock(), threading.Event(), []

    def work(item):
        if item == "early":
            is_taken.wait(60)
        with lock:
            is_taken.set()
            deadline = time.monotonic() + 60
            while item == "late" and not order and time.monotonic() < deadline:
                lock.give_way()
            order.append(item)

    list(in_order(["early", "late"], work, 2, lambda: None))
    assert order == ["early", "late"]
