"""A queue whose items are made when they are wanted."""

from itertools import count

import pytest

from steppe.scheduler.reconcile.lazy import LazyQueue


def test_it_makes_only_what_is_looked_at():
    numbers = count()
    queue = LazyQueue.of(["first"])
    queue += LazyQueue(numbers, 1000)
    assert (queue.popleft(), queue[1], len(queue)) == ("first", 1, 1000)
    assert next(numbers) == 2


def test_it_keeps_its_order_when_it_is_turned_or_read_twice_at_once():
    queue = LazyQueue(count(), 3)
    assert [*zip(queue, queue, strict=True)] == [(0, 0), (1, 1), (2, 2)]
    queue.append(queue.popleft())
    assert [*queue] == [1, 2, 0]
    with pytest.raises(IndexError):
        queue[3]
