"""Long lists, read a piece at a time, so that a page costs the same however long the list is."""

from collections import Counter
from collections.abc import Generator, Mapping
from functools import partial
from operator import ge, le
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from ...structs import Deployment, Evaluation, GroupSummary, Job
from ...structs.codec.packing import unpack, unpack_plain
from ..db import schema as s
from ..db.link import matching
from ..log import changes
from ..view import NODE_ALLOCATIONS, View
from .alloc_reads import SELECT_ALLOCS, JobKey, alloc_rows, rows_by_id
from .evals import IS_OPEN
from .jobs import SELECT_JOBS, jobs_from, unpack_summary
from .queries import narrowed, narrowed_once, text
from .rows import AllocRow

T = TypeVar("T")
_PIECE = 500
_WITH_IDS = dict(node=s.nodes, allocation=s.allocs, evaluation=s.evals, deployment=s.deployments)  # noqa: C408
_ON_NODE = matching(s.allocs, "node_key", "node_id")
_BETWEEN = "\x1e"
_INDEXES_ON = sa.select(
    *(
        sa.func.aggregate_strings(sa.cast(column, sa.Text), _BETWEEN)
        for column in s.allocs.c["seq", "id", "modify_index"]
    )
).where(_ON_NODE)
"""In one row, as SQLite's driver lets go of the interpreter for each."""
_LAST_CHANGE = sa.select(sa.func.max(s.allocs.c.modify_index))
_LAST_CHANGE_ON = _LAST_CHANGE.where(_ON_NODE)
_ANY_OPEN = sa.select(sa.exists().where(IS_OPEN))


class Window(NamedTuple):
    """Which part of a list is wanted. The namespace `*` means all."""

    namespace: str = "*"
    prefix: str = ""
    reverse: bool = False


def _starting(column: sa.Column[str], prefix: str) -> list[sa.ColumnElement[bool]]:
    return [column >= prefix, column < prefix + chr(0x10FFFF)] if prefix else []


def jobs(
    view: View, window: Window, start: JobKey | None
) -> Generator[tuple[Job, Mapping[str, GroupSummary]], None, None]:
    """Yield jobs by namespace and ID, each with its summary."""
    key = s.jobs.c.namespace, s.jobs.c.id
    query = narrowed(SELECT_JOBS.add_columns(s.jobs.c.summary), s.jobs, window.namespace)
    query = query.where(*_starting(s.jobs.c.id, window.prefix))
    if start:
        query = query.where((le if window.reverse else ge)(sa.tuple_(*key), start))
    order = [each.desc() if window.reverse else each for each in key]
    for rows in view.link.pieces(query.order_by(*order), _PIECE):
        for job, row in zip(jobs_from(view, rows), rows, strict=True):
            yield job, unpack_summary(row[-1])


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
        query = query.where((le if window.reverse else ge)(table.c.seq, start))
    return query.order_by(table.c.seq.desc() if window.reverse else table.c.seq)


def allocations(
    view: View, window: Window, start: int | None, **equal: str | None
) -> Generator[tuple[int, AllocRow], None, None]:
    """Yield allocations, oldest first, each with the position from which a page can `start`."""
    query = _by_age(SELECT_ALLOCS, s.allocs, window, start, **equal)
    for rows in view.link.pieces(query, _PIECE):
        wrapped = alloc_rows(view, rows)
        yield from ((row.seq, row) for row in (reversed(wrapped) if window.reverse else wrapped))


def indexes_on(
    view: View, window: Window, start: int | None, node_id: str
) -> Generator[tuple[int, tuple[str, int]], None, None]:
    """Do as `allocations` does for a node's, of every namespace, but give only ID and index."""
    (joined,) = view.link.rows(_INDEXES_ON, **_node(node_id))
    seqs, keys, indexes = (each.split(_BETWEEN) if each else () for each in joined)
    rows = zip(map(int, seqs), keys, map(int, indexes), strict=True)
    follows = le if window.reverse else ge
    for seq, key, index in sorted(rows, reverse=window.reverse):
        if key.startswith(window.prefix) and (start is None or follows(seq, start)):
            yield seq, (key, index)


def _node(node_id: str) -> dict[str, object]:
    return {"node_key": s.node_key(text(node_id)), "node_id": node_id}


def _values(
    table: sa.Table, kind: type[T], view: View, window: Window, start: int | None, **equal: Any
) -> Generator[tuple[int, T], None, None]:
    query = _by_age(sa.select(table.c.seq, table.c.body), table, window, start, **equal)
    for rows in view.link.pieces(query, _PIECE):
        yield from ((seq, unpack(body, kind)) for seq, body in rows)


evaluations = partial(_values, s.evals, Evaluation)
deployments = partial(_values, s.deployments, Deployment)


def ids_starting(view: View, kind: str, prefix: str, limit: int = 20) -> list[str]:
    """List the IDs with a prefix, of a `node`, `allocation`, `evaluation` or `deployment`."""
    column = _WITH_IDS[kind].c.id
    query = sa.select(column).where(*_starting(column, prefix))
    return view.link.column(query.order_by(column).limit(limit))


def last_alloc_change(view: View, namespace: str, job_id: str | None, node_id: str | None) -> int:
    """Return an index after which none of these was written or deleted. It never falls."""
    query, on_node = (_LAST_CHANGE, {}) if node_id is None else (_LAST_CHANGE_ON, _node(node_id))
    query = narrowed_once(query, s.allocs, namespace, job_id=job_id)
    return max(view.link.value(query, **on_node) or 0, view.head["collected_index"])


def counts(view: View, table: sa.Table, column: str = "status") -> dict[str, int]:
    """Count the rows that have each value."""
    query = sa.select(table.c[column], sa.func.count()).group_by(table.c[column])
    return dict(view.link.rows(query))


def touched(view: View, since: int) -> set[tuple[str, str]]:
    """Return the kinds changed after an index, each with "", and `node_allocations` by node too."""
    kinds = {(each.kind, "") for each in changes(view, since)}
    return kinds | {(NODE_ALLOCATIONS, key) for key in view.logged_keys(NODE_ALLOCATIONS, since)}


def summary_totals(view: View) -> Counter[str]:
    """Add up the summaries of all jobs, which spares reading every allocation."""
    totals = Counter[str]()
    for summary in view.link.column(sa.select(s.jobs.c.summary)):
        for counts in unpack_plain(summary).values():
            totals.update(counts)
    return totals


def allocs_written_after(view: View, since: int) -> list[AllocRow]:
    """List the allocations written after an index, in their present state, oldest first."""
    return [*rows_by_id(view, set(view.logged_keys("allocation", since))).values()]


def any_open_evaluation(view: View) -> bool:
    """Whether any evaluation is pending or blocked."""
    return bool(view.link.value(_ANY_OPEN))
