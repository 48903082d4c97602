"""What a process remembers between transactions must be what the file says."""

import numpy as np

from steppe.state.columns.table import NodeTable
from steppe.state.snapshot import Snapshot
from steppe.state.tables import demand
from steppe.state.tables.alloc_reads import ROWS_READ
from steppe.state.tables.holdings import Holding, holdings
from steppe.state.tables.rows import AllocRow, JobRow
from steppe.state.view import Specs
from steppe.structs import Evaluation
from steppe.structs.queue_tree import QueueTree


def assert_memo_is_true(snapshot):
    fresh = Snapshot(snapshot.link, snapshot.head, snapshot.columns, Specs(1000, 1 << 30), {})
    readers = {JobRow: fresh.job_row, Evaluation: fresh.open_evaluations}
    readers[AllocRow] = lambda key: tuple(fresh.job_rows(key))
    for key, kept in list(snapshot.memo.items()):
        if key == "typical":
            assert kept == demand.typical(fresh)
        elif key == ROWS_READ:
            stored = fresh.rows_by_id(kept)
            assert {k: row.full for k, row in kept.items()} == {k: stored[k].full for k in kept}
        elif key is Holding:
            assert kept == holdings(fresh)
        elif key is QueueTree:
            assert vars(kept) == vars(fresh.queue_tree())
        elif isinstance(key, type):
            assert kept == fresh.named(key)
        elif key[0] in readers:
            assert kept == readers[key[0]](key[1]), key
        else:
            assert kept == fresh.find_setting(*key), key


def assert_table_is_true(table):
    built = NodeTable.unused(table.fleet).with_usage(dict(enumerate(table.usage)))
    assert np.array_equal(table.free, built.free)
    for kept, fresh in [(table.booked, built.booked), (table.releasing, built.releasing)]:
        assert np.array_equal(kept.amounts, fresh.amounts)
        assert np.array_equal(kept.cards, fresh.cards)
        assert {name for name, line in kept.cards._asdict().items() if line.any()} <= kept.touched
