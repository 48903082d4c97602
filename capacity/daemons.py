"""The system and sysbatch jobs that land on a new node, before or beside what it is started for."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple
from weakref import WeakSet

from ..scheduler.feasibility.stack import Stack
from ..scheduler.interface import Context, passing
from ..scheduler.plan.builder import PlanBuilder
from ..scheduler.resources.ask import Ask, distinct_rules
from ..scheduler.system import SystemScheduler
from ..state.columns.fleet import Mask
from ..state.snapshot import Snapshot
from ..state.tables.capacity import work_counts
from ..state.tables.rows import AllocRow
from ..structs import Job, TaskGroup
from ..structs.job import JobType
from ..structs.neighbours import Neighbour, neighbour_of
from ..structs.resources import NOTHING, Footprint, total
from ..structs.volume import Claim
from .buckets import Bucket
from .lacking import context_for, store_of
from .rules import Apart, HostPlace, Mount, Mounts, apart_for, volume_claims
from .slot import fit


class Scarce(NamedTuple):
    """A system job's group that lands on only the first few new nodes that could take it."""

    ask: Ask
    lands: Mask
    rules: Sequence[Apart | Mount]

    def most(self, place: HostPlace) -> int:
        """How many copies the next such node would get, if it had the room."""
        most = min(self.ask.group.count, *(each.most(place) for each in self.rules))
        return max(most, 0) if self.lands[place.row] else 0


class Daemons:
    """Adds to each bucket's `base` the system jobs that all of its nodes would run."""

    def __init__(
        self,
        view: Snapshot,
        buckets: Sequence[Bucket],
        mounts: Mounts,
        stack_of: Callable[[Job, TaskGroup], Stack],
    ) -> None:
        self.scarce: list[Scarce] = []
        self.neighbours: list[tuple[Neighbour, Mask]] = []
        """Each that every new node of some buckets would run, with the rows of their templates."""
        self._landed: defaultdict[Bucket, list[tuple[int, Footprint]]] = defaultdict(list)
        """The priority of each, highest first, and the base once it has landed."""
        self._claims: defaultdict[str, list[Claim]] = defaultdict(list)
        """By the ID of a template."""
        self._told = WeakSet[PlanBuilder]()
        jobs = view.jobs(namespace="*", type=JobType.SYSTEM)
        for job in sorted((each for each in jobs if not each.stop), key=lambda j: -j.priority):
            for group in job.groups:
                self._land(stack_of(job, group), buckets, mounts)

    def _land(self, stack: Stack, buckets: Sequence[Bucket], mounts: Mounts) -> None:
        ask, fleet = stack.ask, stack.builder.fleet
        self.claim_volumes(stack.builder)
        lands = passing(stack.allowed, stack.varying())
        if not (buckets := [each for each in buckets if lands[each.row]]):
            return
        mount = Mount(mounts, stack.builder, claims := volume_claims(ask.job, ask.group))
        apart = [apart_for(stack.builder, *rule) for rule in distinct_rules(ask.job, ask.group)]
        if apart or mount.has_one_writer:
            self.scarce.append(Scarce(ask, lands, [*apart, mount]))
            mounts.expect(claims, len(buckets))
            return
        self.neighbours.append((neighbour_of(ask.job, ask.group.name), rows := ~fleet.everywhere))
        for bucket in buckets:
            count, bucket.base = fit(ask, fleet, bucket.row, bucket.base, ask.group.count)
            rows[bucket.row] = count > 0
            self._landed[bucket].append((ask.job.priority, bucket.base))
            node_id = fleet.nodes[bucket.row].id
            for claim in claims if count else ():
                self._claims[node_id].append(claim._replace(node_id=node_id))

    def bases_before(self, priority: int) -> dict[Bucket, Footprint]:
        """What a new node would hold when work of some priority has its turn, if that is less."""
        return {
            bucket: next((base for own, base in reversed(landed) if own >= priority), NOTHING)
            for bucket, landed in self._landed.items()
            if landed[-1][0] < priority
        }

    def claim_volumes(self, builder: PlanBuilder) -> None:
        """Add to a plan, once, the claims that they would have on the templates."""
        if self._claims and builder not in self._told:
            self._told.add(builder)
            builder.claims.note([each for own in self._claims.values() for each in own], 1)

    def claims_on(self, template_id: str, node_id: str) -> list[Claim]:
        """The claims that they would have on a node that is made from a template."""
        return [each._replace(node_id=node_id) for each in self._claims.get(template_id, ())]


def lasting_use(view: Snapshot, managed: Collection[str]) -> list[Footprint]:
    """List what is booked by row, but for the sysbatch work on nodes that are as good as new.

    A live sysbatch job that is no child lands on each new node, so none would be better than
    a `managed` one that runs nothing else. What does not fit beside it waits there for it to end.
    """
    held, passing_by = [use.booked for use in view.table.usage], defaultdict(list[AllocRow])
    once = view.live_jobs("*", type=JobType.SYSBATCH)
    for job in (each for each in once if not each.parent_id):
        for row in (each for each in view.job_rows(job.key) if not each.terminal):
            passing_by[row.node_id].append(row)
    counts = work_counts(view) if passing_by else {}
    for node_id, rows in passing_by.items():
        if node_id in managed and counts.get(node_id) == len(rows):
            at = view.fleet.rows[node_id]
            held[at] = held[at].minus(total(each.footprint for each in rows))
    return held


def anchors(context: Context, node_ids: Collection[str]) -> set[str]:
    """Find those of some nodes that run a system job which would evict work if they were gone.

    Only one with a distinct rule or a volume can move to another node.
    """
    view, found = store_of(context), set()
    for job in view.live_jobs("*", type=JobType.SYSTEM) if node_ids else ():
        if not any(group.volumes or distinct_rules(job, group) for group in job.groups):
            continue
        own = {row.node_id for row in view.job_rows(job.key) if not row.terminal}
        if gone := own.intersection(node_ids):
            table = view.table.updated(view.fleet.updated((), gone, view.index), {}, view.index)
            plan = SystemScheduler().schedule(context_for(context, view.with_table(table), job))
            found |= gone if plan.node_preemptions else set()
    return found
