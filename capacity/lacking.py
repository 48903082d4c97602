"""What a blocked job lacks, as its scheduler's own reconciler sees it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import attrs

from ..scheduler.interface import Context
from ..scheduler.placement.evaluation import EvalState
from ..scheduler.placement.prepare import prepare
from ..scheduler.placement.units import JobUnits, comes_in_units
from ..scheduler.plan.builder import PlanBuilder
from ..scheduler.queues.quotas import QueueQuotas
from ..scheduler.reconcile.changes import Slot
from ..scheduler.reconcile.gangs import CORE
from ..scheduler.state import State
from ..state.snapshot import Snapshot
from ..state.tables.capacity import Blocked
from ..state.tables.rows import AllocRow
from ..structs import Job
from ..structs.frozen import EMPTY, amended


class Lack(NamedTuple):
    """What a job would place, and what that would replace."""

    builder: PlanBuilder
    """The job's allocations, less those that it would stop whether or not anything is placed."""
    members: Mapping[str, Sequence[Slot]]
    """By group, the allocations to place, in the scheduler's order."""
    needed: Mapping[str, int] = EMPTY
    """By group, how many of them a gang must place together."""
    leaving: Sequence[AllocRow] = ()
    """The running allocations that those replace, all at once."""


def context_for(context: Context, view: State, job: Job) -> Context:
    """The context in which a job's scheduler would run on some view of the cluster."""
    evaluation = amended(context.evaluation, id="capacity", namespace=job.namespace, job_id=job.id)
    return attrs.evolve(context, snapshot=view, evaluation=evaluation, job=job)


def lack_of(context: Context, blocked: Blocked) -> Lack:
    """Reconcile the context's job. An embedder's scheduler is taken at its evaluation's word."""
    if blocked.job.type in context.foreign:
        members = {name: [*map(Slot, range(n))] for name, n in recorded(blocked).items()}
        return Lack(PlanBuilder(context), members, blocked.needed)
    state, todo = EvalState(context), defaultdict(list)
    work = prepare(state, QueueQuotas(state.builder))
    if comes_in_units(context.job):
        units = JobUnits(state, work)
        todo = {name: [*units.todo[name]] for name in units.lacking}
        return Lack(state.builder, todo, units.needed, units.leaving(CORE) if units.needed else ())
    for name, slots in work.slots:
        todo[name] += slots
    return Lack(state.builder, todo)


def recorded(blocked: Blocked) -> dict[str, int]:
    """Count by group what a job's evaluation left unplaced. The job may have shrunk since."""
    groups, unplaced = blocked.job.groups, blocked.unplaced
    return {g.name: n for g in groups if (n := min(unplaced.get(g.name, 0), g.count))}


def replaced_by(member: Slot) -> AllocRow | None:
    """The allocation that runs on until this one has a node, and then gives up its room."""
    previous = member.previous
    return previous if previous and member.stop_previous and not previous.terminal else None


def store_of(context: Context) -> Snapshot:
    """Return a context's whole snapshot. A capacity pass reads more than a scheduler may."""
    assert isinstance(context.snapshot, Snapshot)
    return context.snapshot
