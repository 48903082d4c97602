"""Long lists, read a page at a time, which costs the same however long the list is."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache, partial
from operator import ge, le
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from ...structs import Deployment, Evaluation, GroupSummary, Job, Node
from ...structs.alloc import Phase
from ...structs.codec.packing import unpack, unpack_plain
from ...structs.frozen import FrozenDict
from ..db import schema as s
from ..db.link import Row, among, matching
from ..view import View
from .alloc_reads import SELECT_ALLOCS, JobKey, alloc_rows, only_live, rows_by_id
from .evals import IS_OPEN
from .jobs import SELECT_JOBS, jobs_from, unpack_summary
from .queries import narrowed, text
from .rows import AllocRow

T = TypeVar("T")
_ALL = 2**62
_LIMIT = sa.bindparam("the_limit", type_=sa.BigInteger)
_JOBS = SELECT_JOBS.add_columns(s.jobs.c.summary)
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
_HOLDING_NUMBERS = sa.select(s.allocs.c.seq).where(s.IS_HOLDING)
_GONE_NUMBERS = sa.select(s.allocs.c.seq).where(s.IS_GONE)
_ALLOCS_NUMBERED = SELECT_ALLOCS.where(among(s.allocs.c.seq))
_LAST_CHANGE = sa.select(sa.func.max(s.allocs.c.modify_index))
_DEAD_LAST = _JOBS.order_by(s.jobs.c.status == "dead", *s.jobs.primary_key).limit(_LIMIT)
_SUMMARIES = sa.select(s.jobs.c.summary)
_ANY_OPEN = sa.select(sa.exists().where(IS_OPEN))


class Window(NamedTuple):
    """Which part of a list is wanted. The namespace `*` means all."""

    namespace: str = "*"
    prefix: str = ""
    reverse: bool = False
    limit: int | None = None
    live: bool = False
    """For allocations: whether the terminal ones are left out."""


class _Shape(NamedTuple):
    """What a page's statement depends on, as opposed to its parameters."""

    order: tuple[str, ...]
    """The columns that the list is sorted by."""
    reverse: bool
    has_start: bool
    has_prefix: bool
    sifts_namespace: bool
    is_sorted: bool = False
    """Whether its rows are found first and then sorted, and not by reading in order."""


@cache
def _select(table: sa.Table, *names: str) -> Any:
    return sa.select(*table.c[names])


@cache
def _paged(query: Any, table: sa.Table, shape: _Shape) -> Any:
    # The sum keeps the database from reading the whole table in order.
    key = [table.c[name] + 0 if shape.is_sorted else table.c[name] for name in shape.order]
    if shape.has_start:
        start = [sa.bindparam(f"the_first_{n}", type_=table.c[n].type) for n in shape.order]
        query = query.where((le if shape.reverse else ge)(sa.tuple_(*key), sa.tuple_(*start)))
    if shape.has_prefix:
        ids = table.c.id
        query = query.where(ids >= sa.bindparam("the_prefix"), ids < sa.bindparam("the_beyond"))
    if shape.sifts_namespace:
        # The concatenation keeps SQLite off the index of jobs, which would need a sort of it all.
        query = query.where(table.c.namespace + "" == sa.bindparam("the_within"))
    return query.order_by(*(each.desc() if shape.reverse else each for each in key)).limit(_LIMIT)


@cache
def _in_any_phase(query: Any) -> Any:
    """A node's index is in order within each phase, so SQLite then reads only a page of each."""
    return query.where(s.allocs.c.phase.in_([sa.literal_column(str(int(each))) for each in Phase]))


def _page(
    query: Any,
    table: sa.Table,
    window: Window,
    start: Mapping[str, Any],
    is_sorted: bool = False,
    /,
    **equal: str | None,
) -> tuple[Any, dict[str, Any]]:
    """Make a page's statement and parameters. `start` has the first value, or None, by column."""
    sifts = window.namespace != "*" and "seq" in start and equal.get("job_id") is None
    if table is s.allocs and equal.get("node_id") is not None and not window.live:
        query = _in_any_phase(query)
    narrow = only_live if window.live else narrowed
    query, the = narrow(query, table, "*" if sifts else window.namespace, **equal)
    the |= {f"first_{name}": value for name, value in start.items()}
    the |= {"prefix": window.prefix, "beyond": window.prefix + chr(0x10FFFF)}
    the |= {"within": text(window.namespace), "limit": min(window.limit or _ALL, _ALL)}
    has_start = None not in start.values()
    is_sorted = is_sorted or window.live
    shape = _Shape((*start,), window.reverse, has_start, bool(window.prefix), sifts, is_sorted)
    return _paged(query, table, shape), the


def jobs(
    view: View, window: Window, start: JobKey | None
) -> list[tuple[Job, Mapping[str, GroupSummary]]]:
    """List jobs by namespace and ID, each with its summary."""
    namespace, job_id = start or (None, None)
    query, the = _page(_JOBS, s.jobs, window, {"namespace": namespace, "id": job_id})
    return _with_summaries(view, view.link.rows(query, **the))


def _with_summaries(view: View, rows: list[Row]) -> list[tuple[Job, Mapping[str, GroupSummary]]]:
    summary = cache(lambda body: FrozenDict(unpack_summary(body)))  # most jobs have one of a few
    return [*zip(jobs_from(view, rows), [summary(row[-1]) for row in rows], strict=True)]


def first_jobs(
    view: View, limit: int | None, namespace: str, status: str | None
) -> list[tuple[Job, Mapping[str, GroupSummary]]]:
    """List jobs as `jobs` does, but with the dead ones last."""
    query, the = narrowed(_DEAD_LAST, s.jobs, namespace, status=status)
    return _with_summaries(
        view, view.link.rows(query, limit=_ALL if limit is None else limit, **the)
    )


def nodes(view: View, window: Window, start: str | None, pool: str | None) -> list[Node]:
    """List nodes by ID."""
    ids, window = _select(s.nodes, "id"), window._replace(namespace="*")
    query, the = _page(ids, s.nodes, window, {"id": start}, pool=pool)
    fleet = view.fleet
    return [fleet.nodes[fleet.rows[each]] for each in view.link.column(query, **the)]


@cache
def _rows_numbered(columns: Any, table: sa.Table, numbers: Any) -> Any:
    return columns.where(table.c.seq.in_(numbers.correlate(None))).order_by(table.c.seq)


def _by_age(
    view: View, columns: Any, table: sa.Table, window: Window, start: int | None, **equal: Any
) -> list[Row]:
    """Read a page's rows, oldest first. It is chosen by numbers alone, which an index may have."""
    numbers, the = _page(_select(table, "seq"), table, window, {"seq": start}, **equal)
    return view.link.rows(_rows_numbered(columns, table, numbers), **the)


def allocations(
    view: View, window: Window, start: int | None, **equal: str | None
) -> list[AllocRow]:
    """List allocations, oldest first. A page can `start` from the `seq` of any."""
    if equal.get("job_id") is None or window.namespace == "*" or window.live or not window.limit:
        rows = alloc_rows(view, _by_age(view, SELECT_ALLOCS, s.allocs, window, start, **equal))
    else:
        numbers = _numbers_of_job(view, window, start, **equal)
        rows = alloc_rows(view, view.link.rows_among(_ALLOCS_NUMBERED, numbers))
    return sorted(rows, key=lambda row: row.seq, reverse=window.reverse)


def _numbers_of_job(view: View, window: Window, start: int | None, **equal: Any) -> list[int]:
    """Choose a page of one job's. An index has those that are gone in order, however many."""
    numbers = []
    for part, is_sorted in ((_HOLDING_NUMBERS, True), (_GONE_NUMBERS, False)):
        query, the = _page(part, s.allocs, window, {"seq": start}, is_sorted, **equal)
        numbers += view.link.column(query, **the)
    return sorted(numbers, reverse=window.reverse)[: window.limit]


def indexes_on(
    view: View, window: Window, start: int | None, node_id: str
) -> Iterator[tuple[int, tuple[str, int]]]:
    """Do as `allocations` does for a node's, of every namespace, but give only ID and index."""
    (joined,) = view.link.rows(_INDEXES_ON, node_key=s.node_key(text(node_id)), node_id=node_id)
    seqs, keys, indexes = (each.split(_BETWEEN) if each else () for each in joined)
    rows = zip(map(int, seqs), keys, map(int, indexes), strict=True)
    follows = le if window.reverse else ge
    for seq, key, index in sorted(rows, reverse=window.reverse):
        if key.startswith(window.prefix) and (start is None or follows(seq, start)):
            yield seq, (key, index)


def _values(
    table: sa.Table, kind: type[T], view: View, window: Window, start: int | None, **equal: Any
) -> Iterator[tuple[int, T]]:
    rows = _by_age(view, _select(table, "seq", "body"), table, window, start, **equal)
    return ((seq, unpack(body, kind)) for seq, body in (rows[::-1] if window.reverse else rows))


evaluations = partial(_values, s.evals, Evaluation)
deployments = partial(_values, s.deployments, Deployment)


def ids_starting(
    view: View, kind: str, prefix: str, limit: int = 20, namespace: str = "*"
) -> list[str]:
    """List the IDs with a prefix, of a `node`, `allocation`, `evaluation` or `deployment`."""
    table = _WITH_IDS[kind]
    query, the = _page(
        _select(table, "id"), table, Window(namespace, prefix, limit=limit), {"id": None}
    )
    return view.link.column(query, **the)


def last_alloc_change(view: View, namespace: str, job_id: str | None, node_id: str | None) -> int:
    """Return an index after which none of these was written or deleted. It never falls."""
    query, the = narrowed(_LAST_CHANGE, s.allocs, namespace, job_id=job_id, node_id=node_id)
    return max(view.link.value(query, **the) or 0, view.head["collected_index"])


@cache
def _by_status(table: sa.Table) -> Any:
    return sa.select(table.c.status, sa.func.count()).group_by(table.c.status)


def counts(
    view: View, table: sa.Table, namespace: str = "*", **equal: str | None
) -> dict[str, int]:
    """Count the rows that have each status."""
    query, the = narrowed(_by_status(table), table, namespace, **equal)
    return dict(view.link.rows(query, **the))


def summary_totals(view: View) -> Counter[str]:
    """Add up the summaries of all jobs, which spares reading every allocation."""
    totals = Counter[str]()
    for summary in view.link.column(_SUMMARIES):
        for counts in unpack_plain(summary).values():
            totals.update(counts)
    return totals


def allocs_written_after(view: View, since: int) -> list[AllocRow]:
    """List the allocations written after an index, in their present state, oldest first."""
    return [*rows_by_id(view, set(view.logged_keys("allocation", since))).values()]


def any_open_evaluation(view: View) -> bool:
    """Whether any evaluation is pending or blocked."""
    return bool(view.link.value(_ANY_OPEN))
