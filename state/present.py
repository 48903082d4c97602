"""Copying what a scheduler can still need of a store, and none of its history."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import sqlalchemy as sa

from .db import schema as s
from .db.link import Link, Row, among
from .engine import Engine
from .snapshot import Snapshot
from .tables.evals import IS_OPEN
from .tables.rows import DIGEST_BYTES, base_of

_PIECE = 2000
_HISTORY = (
    *(s.changes, s.past_allocs, s.ledger, s.ledger_starts, s.past_jobs, s.sources, s.scalings),
)
_SHARED = s.specs, s.metrics
"""Only the rows that others refer to are copied."""
_IS_LIVE = s.jobs.c.status != "dead"
_OF_HOLDERS = sa.select(*s.allocs.c["namespace", "job_id"]).where(s.IS_HOLDING)
_HOLDS = sa.tuple_(*s.jobs.c["namespace", "id"]).in_(_OF_HOLDERS)
_LIVE_JOBS = sa.select(*s.jobs.c["namespace", "id"]).where(_IS_LIVE)


def _of_live_jobs(table: sa.Table) -> sa.Select[Row]:
    return sa.select(table).where(sa.tuple_(*table.c["namespace", "job_id"]).in_(_LIVE_JOBS))


_PRESENT: Mapping[sa.Table, Iterable[sa.Select[Row]]] = {
    **{table: [sa.select(table)] for table in s.metadata.tables.values()},
    **{table: [] for table in (*_HISTORY, *_SHARED)},
    **{table: [_of_live_jobs(table)] for table in (s.versions, s.deployments, s.dependencies)},
    s.jobs: [sa.select(s.jobs).where(_IS_LIVE | _HOLDS)],
    s.evals: [sa.select(s.evals).where(IS_OPEN)],
    # A live job's ended allocations say which of its elements are done.
    s.allocs: [sa.select(s.allocs).where(s.IS_HOLDING), _of_live_jobs(s.allocs).where(s.IS_GONE)],
}
_REFERRED = {table: sa.select(table).where(among(table.c.ref)) for table in _SHARED}
_SPECS_USED = sa.union(*(sa.select(table.c.spec) for table in (s.jobs, s.versions, s.allocs)))
_METRICS_USED = (
    sa.select(s.allocs.c.metrics)
    .where(sa.func.length(s.allocs.c.metrics) == DIGEST_BYTES)
    .distinct()
)
_INSERT = {table: (sa.insert(table), tuple(table.c.keys())) for table in _PRESENT}
_BEHEAD = sa.delete(s.head)
_FORGET_LOG = sa.update(s.head).values(trimmed_index=s.head.c.last_index)


def copy_present(source: Snapshot, target: Engine, keep_going: Callable[[], bool]) -> bool:
    """Fill a new throwaway store from a snapshot. Return False if it was told to give up."""
    with target.database.transaction(write=True) as (writing, _):
        writing.run(_BEHEAD)
        for table, rows in _pieces(source.link, writing):
            if not keep_going():
                return False
            writing.write_tuples(*_INSERT[table], rows)
        writing.run(_FORGET_LOG)
        writing.commit()
    return True


def _pieces(reading: Link, written: Link) -> Iterator[tuple[sa.Table, list[Row]]]:
    for table, queries in _PRESENT.items():
        yield from ((table, rows) for query in queries for rows in reading.pieces(query, _PIECE))
    specs = {each for ref in written.column(_SPECS_USED) for each in (ref, base_of(ref))}
    yield s.specs, reading.rows_among(_REFERRED[s.specs], specs)
    yield s.metrics, reading.rows_among(_REFERRED[s.metrics], written.column(_METRICS_USED))
