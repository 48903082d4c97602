"""What a drain would do, found by doing it to a throwaway copy of the cluster."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from ...structs import Allocation, Explanation, JobType, Node
from ..common import store

if TYPE_CHECKING:
    from ...control import Cluster
    from ...state.snapshot import Snapshot
    from ...state.tables.alloc_reads import JobKey

AT_ONCE = timedelta(seconds=-1)


class Terms(NamedTuple):
    deadline: timedelta
    """0 for none, and negative for now."""
    ignore_system_jobs: bool


class Fate(StrEnum):
    MOVES = "moves"
    STOPS = "stops"
    NO_ROOM = "no-room"
    WAITS = "waits"
    STAYS = "stays"


class Prospect(NamedTuple):
    """What would become of one allocation that exists now."""

    alloc: Allocation
    fate: Fate
    to: Allocation | None
    at_deadline: bool
    preempted: bool


class Forecast(NamedTuple):
    nodes: Sequence[Node]
    terms: Terms
    prospects: Sequence[Prospect]
    no_room: Sequence[Explanation]
    """For each job that would have more allocations waiting than it has now."""


def forecast(cluster: Cluster, nodes: Sequence[Node], terms: Terms) -> Forecast:
    """Time stands still: it supposes that every new allocation is healthy, and none finishes.

    A gang that the drain breaks is taken to the end of its grace period.
    """
    ids = [each.id for each in nodes]
    with _settled_copy(cluster) as copy, store.snapshot_of(copy) as before:
        since, queued = before.index, _queued(before)
        residents = [row.id for row in before.holders(ids) if not row.terminal]
        allocs = _drain(copy, ids, terms, since, residents)
        early = {key for key, alloc in allocs.items() if alloc.terminal}
        if terms.deadline > timedelta(0):
            # Forcing does what the deadline would, without an hour of other timers.
            unfinished = [each for each in ids if copy.node(each).drain]
            allocs = _drain(copy, unfinished, terms._replace(deadline=AT_ONCE), since, residents)
        with store.snapshot_of(copy) as snapshot:
            short = [key for key, n in _queued(snapshot).items() if n > queued.get(key, 0)]
        no_room = [copy.explain(job_id, namespace=namespace) for namespace, job_id in short]
        ended = before.rows_by_id([each.id for each in allocs.values() if each.terminal])
    elsewhere = [row.id for row in ended.values() if not row.terminal]
    prospects = [
        _prospect(allocs[each], allocs, early, short, terms)
        for each in dict.fromkeys([*residents, *elsewhere])
    ]
    return Forecast(nodes, terms, prospects, no_room)


@contextmanager
def _settled_copy(cluster: Cluster) -> Iterator[Cluster]:
    """What was already pending is done first, so that it is not put down to the drain."""
    with ExitStack() as stack:
        if store.is_overdue(cluster):
            # Simulating would revive the nodes whose heartbeats have run out.
            cluster = stack.enter_context(cluster.fork())
            cluster.settle()
        copy = stack.enter_context(cluster.fork(simulate=True))
        copy.settle()
        yield copy


def _drain(
    copy: Cluster, ids: Sequence[str], terms: Terms, since: int, residents: Sequence[str]
) -> dict[str, Allocation]:
    """Returns the residents, and every allocation written after the index `since`."""
    from ...control.operations.dry_run import end_grace_periods

    for each in ids:
        copy.drain_node(
            each, deadline=terms.deadline or None, ignore_system_jobs=terms.ignore_system_jobs
        )
    copy.settle()
    while end_grace_periods(copy._engine, since):
        copy.settle()
    with store.snapshot_of(copy) as snapshot:
        changes = (each for each in snapshot.changes(since) if each.kind == "allocation")
        rows = snapshot.rows_by_id({*residents, *(key for each in changes for key in each.keys)})
        return {key: row.full for key, row in rows.items()}


def _queued(snapshot: Snapshot) -> Mapping[JobKey, int]:
    keys = {each.job_key: None for each in snapshot.evaluations(namespace="*", status="blocked")}
    summaries = {key: snapshot.job_summary(key[1], namespace=key[0]) for key in keys}
    return {key: sum(each.queued for each in groups.values()) for key, groups in summaries.items()}


def _prospect(
    alloc: Allocation,
    allocs: Mapping[str, Allocation],
    early: Collection[str],
    short: Collection[JobKey],
    terms: Terms,
) -> Prospect:
    """`early` had stopped before the deadline, and the jobs of `short` lack room."""
    heir = _heir(alloc, allocs)
    fate = Fate.MOVES if heir else _fate_without_heir(alloc, short, terms)
    late = alloc.terminal and alloc.id not in early
    return Prospect(alloc, fate, heir, at_deadline=late, preempted=bool(alloc.preempted_by))


def _heir(alloc: Allocation, allocs: Mapping[str, Allocation]) -> Allocation | None:
    """Its live successor. The first one may have been preempted in its turn."""
    heir = allocs.get(alloc.next_allocation)
    while heir and heir.terminal:
        heir = allocs.get(heir.next_allocation)
    return heir


def _fate_without_heir(alloc: Allocation, short: Collection[JobKey], terms: Terms) -> Fate:
    if not alloc.terminal:
        spared = terms.ignore_system_jobs and alloc.job.type is JobType.SYSTEM
        return Fate.STAYS if spared else Fate.WAITS
    wants_room = alloc.preempted_by or not (alloc.drained or alloc.job.type.on_every_node)
    return Fate.NO_ROOM if wants_room and alloc.job.key in short else Fate.STOPS
