"""What a process remembers between transactions must be what the file says."""

from collections import defaultdict

import numpy as np

from steppe.state.caches import Caches
from steppe.state.columns.table import NodeTable
from steppe.state.tables.rows import AllocRow
from steppe.state.view import Specs, View
from steppe.structs.queues import QueueTree


def assert_caches_are_true(snapshot):
    """Every entry of every row cache equals a fresh read."""
    nothing_read = Specs(1000, 1 << 30), defaultdict(dict), Caches()
    fresh = View(snapshot.link, snapshot.head, snapshot.columns, *nothing_read)
    for cache, entries in list(snapshot.cached.items()):
        for key, kept in list(entries.items()):
            assert _comparable(kept) == _comparable(cache.read(fresh, key)), key


def _comparable(value):
    if isinstance(value, AllocRow):
        return value.full
    return vars(value) if isinstance(value, QueueTree) else value


def assert_table_is_true(table):
    built = NodeTable.unused(table.fleet).with_usage(dict(enumerate(table.usage)))
    assert np.array_equal(table.free, built.free)
    for kept, fresh in [(table.booked, built.booked), (table.releasing, built.releasing)]:
        assert np.array_equal(kept.amounts, fresh.amounts)
        assert np.array_equal(kept.cards, fresh.cards)
        assert {name for name, line in kept.cards._asdict().items() if line.any()} <= kept.touched
