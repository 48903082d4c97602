"""Reading what each node holds, and logging the comings and goings that jobs may wait for.

None of it costs a store anything until a job has a rule that needs it. The head tells, as it has
the last index of each kind in the change log.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from ...structs import Allocation, Job
from ...structs.alloc import Phase
from ...structs.neighbours import Neighbour, has_job_rules, neighbour_of
from ...structs.waits import ALLOCATIONS_CHANGED, CAME, LEFT, LIFTED, Wait, meta_events
from ..columns.residents import Change, Resident, Residents
from ..db import schema as s
from ..db.changes import changed_at
from ..view import NODE_ALLOCATIONS, View, WritableView
from .alloc_reads import SELECT_ALLOCS, alloc_rows, rows_by_id
from .rows import AllocRow
from .waiting import note_capacity_events

BINDING, NEAR, WIDE, WATCHED = "binding_rule", "near_rule", "wide_rule", "watching_check"
"""Kinds in the change log. The first three are for a job with `exclusive_by` or a required
`apart`, with a required `near`, and with an `apart` that reaches beyond the node. The last is for
one that waits on a check that reads allocations."""
_BOOKED, _GONE = int(Phase.BOOKED), int(Phase.GONE)
_HOLDING = SELECT_ALLOCS.where(s.IS_HOLDING)
_SPARE_NUMBERS = 4096


def has_binding_rules(view: View) -> bool:
    """Say whether any job has had a rule that keeps other jobs from a node."""
    return view.has_logged(BINDING)


def has_near_rules(view: View) -> bool:
    """Say whether any job has had a required `near`."""
    return view.has_logged(NEAR)


def note_rules(tx: WritableView, job: Job) -> None:
    """Log the kinds of rule about other jobs that a new version is the store's first to have."""
    for own in [neighbour_of(job, g.name) for g in job.groups] if has_job_rules(job) else ():
        kinds = {BINDING: own.binds, NEAR: own.near, WIDE: any(e.within for e in own.apart)}
        for kind in (kind for kind, has in kinds.items() if has and not tx.has_logged(kind)):
            tx.log(kind, {job.key: None})


def note_watchers(tx: WritableView, waits: Iterable[Wait]) -> None:
    """Have each write of an allocation be a capacity event from now on, if a wait asks for that."""
    if not tx.has_logged(WATCHED) and any(ALLOCATIONS_CHANGED in each.keys for each in waits):
        tx.log(WATCHED, {ALLOCATIONS_CHANGED: None})
        note_capacity_events(tx, keys=[ALLOCATIONS_CHANGED])  # for those since its snapshot


def note_residents(
    tx: WritableView, allocs: Sequence[Allocation], olds: Sequence[AllocRow | None]
) -> None:
    """Log what writing these could do for a job that waits on another node than theirs."""
    keys = [ALLOCATIONS_CHANGED] if tx.has_logged(WATCHED) else []
    attracts, repels = tx.has_logged(NEAR), tx.has_logged(WIDE)
    if attracts or repels:
        came, left = dict[int, Neighbour](), dict[int, Neighbour]()
        for new, old in zip(allocs, olds, strict=True):
            is_other = old is None or old.job.job_modify_index != new.job.job_modify_index
            if attracts and is_other and not new.terminal:
                own = neighbour_of(new.job, new.group)
                came[id(own)] = own
            if repels and old and old.phase != _GONE and (is_other or new.phase == _GONE):
                own = neighbour_of(old.job, old.group)
                left[id(own)] = own
        keys += _events(came.values(), left.values())
    if keys:
        note_capacity_events(tx, keys=keys)


def _events(came: Iterable[Neighbour], left: Iterable[Neighbour]) -> Iterator[str]:
    for each in came:
        yield from meta_events(CAME, each.job[0], each.meta.items())
    for each in left:
        yield from meta_events(LEFT, each.job[0], each.meta.items())
        for namespace, keys, values, within in each.apart:
            yield from meta_events(LIFTED, namespace, zip(keys, values, strict=True)) * bool(within)


def residents(view: View) -> Residents:
    """Return what each node holds, caught up with whatever any process has written."""
    known, index = view.columns.residents, changed_at(view.head, NODE_ALLOCATIONS)
    if known is None or _is_worn(view, known, index):
        rows = alloc_rows(view, view.link.rows(_HOLDING))
        known = Residents().changed((row.node_id, row.id, _resident(row)) for row in rows)
    elif nodes := view.logged_keys(NODE_ALLOCATIONS, known.index):
        known = known.changed(_changes(view, known, {*nodes}))
    else:
        return known
    known.index = max(index, view.trimmed_index)
    view.columns = view.columns._replace(residents=known)
    return known


def _is_worn(view: View, known: Residents, index: int) -> bool:
    """Whether the log cannot say what has changed, or most of the numbered nodes have left."""
    if known.index < min(index, view.trimmed_index):
        return True
    return len(known.numbers.known) > 2 * len(view.fleet) + _SPARE_NUMBERS


def _changes(view: View, known: Residents, node_ids: Collection[str]) -> Iterator[Change]:
    ids = {*view.logged_keys("allocation", known.index)}
    for node_id in node_ids:
        yield from ((node_id, each, None) for each in known.on(node_id).keys() & ids)
    for row in rows_by_id(view, ids).values():
        if row.phase != _GONE:
            yield row.node_id, row.id, _resident(row)


def _resident(row: AllocRow) -> Resident:
    return Resident(neighbour_of(row.job, row.group), row.phase == _BOOKED, row)
