"""The overlay: the cluster as the plans of one scheduling cycle so far would leave it."""

import sys
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from ...state.columns.fleet import Fleet
from ...state.columns.table import NodeTable, WritableTable
from ...state.tables.alloc_reads import JobKey
from ...state.tables.allocs import shifted
from ...state.tables.demand import shapes_of
from ...state.tables.rows import AllocRow
from ...structs import Algorithm, Allocation, Job, Node, Plan
from ...structs.alloc import Phase
from ...structs.job import JobType
from ...structs.node import NodeStatus
from ...structs.resources import Usage
from ...structs.settings import ALL_POOLS
from ..reconcile.rollout import may_repair, priority_bound
from ..state import State
from .builder import PRIORITY_GAP
from .residents import PlannedResidents

# These keep a cycle's transaction short, so that other writers get a turn.
MOST_JOBS = 128
MOST_ALLOCS = 10_000


class Overlay:
    """Shows each job of a cycle the room that the jobs before it have taken and freed.

    It shows their allocations as residents, but not their rows, their volume claims or the typical
    GPU tasks. `hides_from` says when that could matter to a job, and the cycle then ends before it.
    """

    def __init__(self, snapshot: State) -> None:
        self._snapshot, self._table = snapshot, None
        self._residents = PlannedResidents(snapshot.residents)
        self._placed: list[Allocation] = []
        self._removed: list[AllocRow] = []
        self.jobs: dict[JobKey, int] = {}
        """Those that have a plan or a part of one, each with its place among the plans."""
        self._allocs, self._freed_by = 0, -1
        self.lowest_priority = sys.maxsize
        """Of all that the cycle has placed."""
        self._victims: set[JobKey] = set()
        self._claims_volumes: JobKey | None = None
        self._gpu_tasks = Counter[str]()
        self.is_outdated = False
        """Whether a plan has done what could matter to any job that places something."""

    @property
    def is_full(self) -> bool:
        return len(self.jobs) >= MOST_JOBS or self._allocs >= MOST_ALLOCS

    def snapshot(self, *, follows: bool = False) -> State:
        """Return the cluster with all that was added. If it `follows`, it shows later units too.

        Booking a large plan is costly, so that waits until something needs the result.
        """
        if self._table is None and (follows or self._placed):
            self._table = WritableTable(self._snapshot.table)
            self._snapshot = self._snapshot.with_table(self._table.table, self._residents.after)
        if self._table and (self._placed or self._removed):
            self._table.book(self._placed, _without(self._table.table, self._removed))
            for stored in self._removed:
                self._residents.note(
                    stored, _once_stopped(self._snapshot.fleet.get(stored.node_id))
                )
            self._residents.note_all(self._placed, Phase.BOOKED)
            self._placed, self._removed = [], []
        return self._snapshot

    def hides_from(self, job: Job | None, foreign: Collection[JobType] = ()) -> bool:
        """Say whether a job must wait for the next cycle, as it could not see enough in this."""
        if job is None or job.stop or not self.jobs:
            return False  # a stopped job only stops its own allocations
        if self.is_outdated or job.key in self._victims or job.type in foreign:
            return True  # an embedder's scheduler may read anything
        if self.jobs.get(job.key, self._freed_by) < self._freed_by:
            return True  # a plan may not count on room that a later one frees
        # While canaries wait, a repair runs an earlier version, which may ask for anything.
        repairs = may_repair(job)
        if self._claims_volumes not in (None, job.key) and (repairs or _has_volumes(job)):
            return True
        gap = priority_bound(job) - self.lowest_priority
        return not job.queue and gap >= PRIORITY_GAP  # it could preempt what it cannot see

    def add_plan(self, plan: Plan) -> None:
        """Add the whole plan of a job outside the queues."""
        placed = plan.placed
        self._allocs += sum(map(len, plan.node_update.values()))
        versions = self._add(plan.evaluation.job_key, placed)
        # Freed room goes first to the blocked evaluations, which the next cycle wakes.
        self.is_outdated = (
            self.is_outdated
            or bool(plan.node_preemptions)
            or changes_stored(plan, self._snapshot.fleet)
            or any(each.queue for each in versions)
            or (plan.job is not None and self._outdates_typical_tasks(plan.job))
        )
        if not self.is_outdated:
            self._placed += placed

    def add_unit(self, key: JobKey, placed: Sequence[Allocation], gone: Sequence[AllocRow]) -> None:
        """Add one unit of a queued job, with what it replaces and evicts."""
        self._add(key, placed)
        self._allocs += len(gone)
        self._freed_by = self.jobs[key] if gone else self._freed_by
        self._victims.update(each.job.key for each in gone if each.job.key != key)
        self._placed += placed
        self._removed += gone
        self.snapshot(follows=True)

    def _add(self, key: JobKey, placed: Sequence[Allocation]) -> Collection[Job]:
        self.jobs.setdefault(key, len(self.jobs))
        self._allocs += len(placed)
        for job in (versions := _versions(placed)):
            self.lowest_priority = min(self.lowest_priority, job.priority)
            self._claims_volumes = key if _has_volumes(job) else self._claims_volumes
        return versions

    def _outdates_typical_tasks(self, job: Job) -> bool:
        """Whether its commit might change what the `fragmentation` algorithm keeps room for."""
        if not (most := sum([len(shapes_of(group)) * group.count for group in job.groups])):
            return False
        snapshot, pool = self._snapshot, job.node_pool
        self._gpu_tasks[pool] += most
        if (known := snapshot.typical().get(pool)) and not known.outdated_by(self._gpu_tasks[pool]):
            return False
        config, pools = snapshot.scheduler_config(), snapshot.node_pools()
        told = (each for each in pools if each.name == pool or ALL_POOLS in (each.name, pool))
        algorithms = {config.for_pool(each).algorithm for each in told}
        return Algorithm.FRAGMENTATION in algorithms and not config.typical_tasks


def changes_stored(plan: Plan, fleet: Fleet) -> bool:
    """Say whether a plan updates allocations, or stops any whose going another job could use.

    On a node that is down, a stop frees only claims and a queue's quota.
    """
    if any(each.create_index for each in plan.placed):
        return True
    return bool(plan.node_update) and (
        any(node and node.status != "down" for node in map(fleet.get, plan.node_update))
        or any(job.queue or _has_volumes(job) for job in _versions(plan.stopped))
    )


def _without(table: NodeTable, gone: Iterable[AllocRow]) -> dict[int, Usage]:
    """The use of their nodes once they are told to stop."""
    changed: dict[int, Usage] = {}
    for stored in gone:
        if (row := table.fleet.rows.get(stored.node_id)) is not None:
            use = shifted(changed.get(row) or table.usage[row], stored.footprint, Phase.BOOKED, -1)
            changed[row] = shifted(use, stored.footprint, _once_stopped(table.fleet.nodes[row]), 1)
    return changed


def _once_stopped(node: Node | None) -> Phase:
    """A simulated node obeys at once."""
    return Phase.GONE if is_playing(node) else Phase.RELEASING


def is_playing(node: Node | None) -> bool:
    """Say whether Steppe answers for a node's allocations: it is simulated, and in contact."""
    return node is not None and node.simulated and node.status is NodeStatus.READY


def _has_volumes(job: Job) -> bool:
    return any(group.volumes for group in job.groups)


def _versions(allocs: Iterable[Allocation]) -> Collection[Job]:
    return {id(each.job): each.job for each in allocs}.values()
