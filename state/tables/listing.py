"""Long lists, read a piece at a time, so that a page costs the same however long the list is."""

from collections import Counter
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa

from ...structs import Deployment, Evaluation, GroupSummary, Job
from ...structs.caches import cached
from ...structs.codec.packing import unpack, unpack_plain
from ...structs.frozen import FrozenDict
from ..db import schema as s
from ..snapshot import IS_OPEN, SELECT_JOBS, Snapshot, narrowed
from ..view import SELECT_ALLOCS
from .alloc_reads import JobKey
from .rows import AllocRow

_PIECE = 500


class Window(NamedTuple):
    """Which part of a list is wanted. The namespace `*` means all."""

    namespace: str = "*"
    prefix: str = ""
    reverse: bool = False


def _starting(column: sa.Column[str], prefix: str) -> list[sa.ColumnElement[bool]]:
    return [column >= prefix, column < prefix + chr(0x10FFFF)] if prefix else []


def jobs(
    snapshot: Snapshot, window: Window, start: JobKey | None
) -> Generator[tuple[Job, Mapping[str, GroupSummary]], None, None]:
    """By namespace and ID, each with its summary."""
    key = s.jobs.c.namespace, s.jobs.c.id
    query = narrowed(SELECT_JOBS.add_columns(s.jobs.c.summary), s.jobs, window.namespace)
    query = query.where(*_starting(s.jobs.c.id, window.prefix))
    if start:
        query = query.where(
            sa.tuple_(*key) <= start if window.reverse else sa.tuple_(*key) >= start
        )
    order = [each.desc() if window.reverse else each for each in key]
    for rows in snapshot.link.pieces(query.order_by(*order), _PIECE):
        for job, row in zip(snapshot.jobs_from(rows), rows, strict=True):
            yield job, _summary(row[-1])


@cached(256)
def _summary(packed: bytes) -> Mapping[str, GroupSummary]:
    return FrozenDict({name: GroupSummary(**n) for name, n in unpack_plain(packed).items()})


def _by_age(
    query: Any, table: sa.Table, window: Window, start: int | None, **equal: str | None
) -> Any:
    if equal.get("job_id") is not None:
        query = narrowed(query, table, window.namespace)
    elif window.namespace != "*":
        # The concatenation keeps SQLite off the index of jobs, which would need a sort of it all.
        query = query.where(table.c.namespace + "" == window.namespace)
    query = narrowed(query, table, "*", **equal).where(*_starting(table.c.id, window.prefix))
    if start is not None:
        query = query.where(table.c.seq <= start if window.reverse else table.c.seq >= start)
    return query.order_by(table.c.seq.desc() if window.reverse else table.c.seq)


def allocations(
    snapshot: Snapshot, window: Window, start: int | None, **equal: str | None
) -> Generator[tuple[int, AllocRow], None, None]:
    """Oldest first, each with the position from which a later page can `start`."""
    for rows in snapshot.link.pieces(
        _by_age(SELECT_ALLOCS, s.allocs, window, start, **equal), _PIECE
    ):
        wrapped = snapshot.alloc_rows(rows)
        yield from ((row.seq, row) for row in (reversed(wrapped) if window.reverse else wrapped))


def evaluations(
    snapshot: Snapshot, window: Window, start: int | None, **equal: str | None
) -> Generator[tuple[int, Evaluation], None, None]:
    query = _by_age(sa.select(s.evals.c.seq, s.evals.c.body), s.evals, window, start, **equal)
    for rows in snapshot.link.pieces(query, _PIECE):
        yield from ((seq, unpack(body, Evaluation)) for seq, body in rows)


def deployments(
    snapshot: Snapshot, window: Window, start: int | None, **equal: str | None
) -> Generator[tuple[int, Deployment], None, None]:
    table = s.deployments
    query = _by_age(sa.select(table.c.seq, table.c.body), table, window, start, **equal)
    for rows in snapshot.link.pieces(query, _PIECE):
        yield from ((seq, unpack(body, Deployment)) for seq, body in rows)


def last_alloc_change(snapshot: Snapshot, namespace: str = "*", **equal: str | None) -> int:
    """An index after which none of these allocations was written or deleted. It never falls."""
    query = narrowed(sa.select(sa.func.max(s.allocs.c.modify_index)), s.allocs, namespace, **equal)
    return max(snapshot.link.value(query) or 0, snapshot.head["collected_index"])


def counts(snapshot: Snapshot, table: sa.Table, column: str = "status") -> dict[str, int]:
    """How many rows have each value."""
    query = sa.select(table.c[column], sa.func.count()).group_by(table.c[column])
    return dict(snapshot.link.rows(query))


_CHANGE = s.changes.c
_TOUCHED = sa.select(
    _CHANGE.kind, sa.case((_CHANGE.kind == "node_allocations", _CHANGE["keys"]))
).where(_CHANGE.op_index > sa.bindparam("the_since"))


def touched(snapshot: Snapshot, since: int) -> set[tuple[str, str]]:
    """The kinds that changed after an index, each with "", and `node_allocations` by node too."""
    found = set()
    for kind, packed in snapshot.link.rows(_TOUCHED, since=since):
        found.update((kind, key) for key in ["", *(unpack_plain(packed) if packed else ())])
    return found


def summary_totals(snapshot: Snapshot) -> Counter[str]:
    """The summaries of all jobs added up, which spares reading every allocation."""
    totals = Counter[str]()
    for summary in snapshot.link.column(sa.select(s.jobs.c.summary)):
        for counts in unpack_plain(summary).values():
            totals.update(counts)
    return totals


_ALLOCS_WRITTEN = sa.select(s.changes.c["keys"]).where(
    s.changes.c.kind == "allocation", s.changes.c.op_index > sa.bindparam("the_since")
)
_ANY_OPEN = sa.select(sa.exists().where(IS_OPEN))


def allocs_written_after(snapshot: Snapshot, since: int) -> list[AllocRow]:
    """As they are now, oldest first."""
    logged = snapshot.link.column(_ALLOCS_WRITTEN, since=since)
    return [*snapshot.rows_by_id({key for keys in logged for key in unpack_plain(keys)}).values()]


def any_open_evaluation(snapshot: Snapshot) -> bool:
    return bool(snapshot.link.value(_ANY_OPEN))
