"""How far a job's deployment lets one evaluation go."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain, count, islice
from typing import Any, NamedTuple

from ...state.tables.alloc_states import Stored
from ...state.tables.rows import CANARY, DEPLOYED, HEALTHY, REPLACED, UNHEALTHY, AllocRow
from ...structs.alloc import ClientStatus
from ...structs.codec.essence import is_destructive
from ...structs.deployment import (
    Deployment,
    DeploymentStatus,
    GroupProgress,
    deployment_from,
    progress_from,
)
from ...structs.frozen import FrozenDict, amended
from ...structs.job import Job, TaskGroup
from ...structs.policies import UpdateStrategy
from ...structs.volume import has_own_volumes
from ..interface import Context
from ..state import State
from .allocs import Census, JobAllocs
from .changes import UNNEEDED, UPDATING, Odds, Slot, is_outdated, tallies
from .roles import KEPT, OUTDATED

_HALTED = (DeploymentStatus.PAUSED, DeploymentStatus.FAILED)


class Standing(NamedTuple):
    """A group's allocations that hold a slot in a deployment: the live, and the failed."""

    healthy: int = 0
    unhealthy: int = 0
    undecided: int = 0
    canaries: int = 0
    healthy_canaries: int = 0

    def completes(self, progress: GroupProgress) -> bool:
        settled = not (self.unhealthy or self.undecided or progress.awaits_promotion)
        return settled and self.healthy >= progress.desired_total


def standings(census: Census, job: Job) -> Mapping[str, Standing]:
    """Count each group's allocations by health. A version has one deployment, so flags will do."""
    counts = tallies()
    for each, number in census.items():
        if _is_member(each, job) and (
            _awaits_retry(each) if each.terminal else not _is_excused(each)
        ):
            counts[each.group][each.flags & (HEALTHY | UNHEALTHY | CANARY)] += number
    found = {
        group: Standing(
            healthy=n[HEALTHY] + n[HEALTHY | CANARY],
            unhealthy=n[UNHEALTHY] + n[UNHEALTHY | CANARY],
            undecided=n[0] + n[CANARY],
            canaries=n[CANARY] + n[HEALTHY | CANARY] + n[UNHEALTHY | CANARY],
            healthy_canaries=n[HEALTHY | CANARY],
        )
        for group, n in counts.items()
    }
    return defaultdict(Standing, found)


def _is_member(row: Stored, job: Job) -> bool:
    return bool(row.flags & DEPLOYED) and not is_outdated(row, job)


def _awaits_retry(row: Stored) -> bool:
    """Were it not counted, a release that crashes would go on to replace every good allocation."""
    failed = row.client_status is ClientStatus.FAILED and row.desired_status == "run"
    return failed and row.flags & (UNHEALTHY | REPLACED) == UNHEALTHY


def _is_excused(row: Stored) -> bool:
    """Out of contact, so no verdict can come, and the job does not depend on it."""
    dispensable = bool(row.flags & REPLACED) or row.job.type.on_every_node
    return dispensable and row.client_status is ClientStatus.UNKNOWN


def is_given_up(row: AllocRow, deployment: Deployment | None) -> bool:
    """Whether it failed as part of a deployment that has failed, and so is not tried again."""
    if deployment is None or deployment.status is not DeploymentStatus.FAILED:
        return False
    broken = row.client_status is ClientStatus.FAILED and bool(row.flags & UNHEALTHY)
    return broken and row.full.deployment_id == deployment.id


def _needing_no_trial(snapshot: State, job: Job, earlier: Deployment) -> set[str]:
    """Name the groups that go on with a rollout which needed no canaries, or no more of them.

    That is an automatic revert, whose version has proved itself, or one that was cut short by a
    change, such as scaling, that leaves the group's tasks as they are.
    """
    failed = earlier.status is DeploymentStatus.FAILED
    if not (has_canaries(job) and (failed or earlier.status is DeploymentStatus.CANCELLED)):
        return set()
    kept = snapshot.job_versions(job.id, namespace=job.namespace)
    index = earlier.modify_index if failed else earlier.job_modify_index
    if not (trusted := next((each for each in kept if each.job_modify_index == index), None)):
        return set()
    past_trial = {name for name, each in earlier.groups.items() if not each.awaits_promotion}
    return {
        group.name
        for group in job.groups
        if (was := trusted.group(group.name)) and (failed or group.name in past_trial)
        if was.update == group.update and not is_destructive(trusted, job, group.name)
    }


def _best_first(slots: Iterable[Slot], odds: Callable[[Slot], Odds]) -> Iterator[Slot]:
    """Sort slots by their odds, without judging more of them than are taken."""
    later = []
    for slot in slots:
        if own := odds(slot):
            later.append((own, slot))
        else:
            yield slot
    yield from (slot for _, slot in sorted(later, key=lambda each: each[0]))


def may_repair(job: Job) -> bool:
    """Say whether a job may place an earlier version of itself, as it does while canaries wait."""
    return job.version > 0 and has_canaries(job)


def priority_bound(job: Job) -> int:
    """Give the highest priority at which a job may place anything."""
    return sys.maxsize if may_repair(job) else job.priority


def has_canaries(job: Job) -> bool:
    """Say whether an update of the job tries canaries first."""
    return any(group.update and group.update.canary for group in job.groups)


def _strategy(job: Job, group: TaskGroup) -> UpdateStrategy | None:
    rolls = group.update and group.update.max_parallel > 0 and not job.type.finishes
    return group.update if rolls else None


class Rollout:
    """A job's deployment during one evaluation. It paces updates, and notes their progress.

    A group is *governed* if it rolls by deployment and that has not succeeded yet.
    """

    def __init__(self, context: Context, allocs: JobAllocs) -> None:
        self._context, self._allocs, self._rows = context, allocs, allocs.rows
        job = context.job
        groups = job.groups if job and not job.stop else ()
        self._strategies = {g.name: s for g in groups if job and (s := _strategy(job, g))}
        latest = context.snapshot.latest_deployment(job) if job and self._strategies else None
        self._stored = latest if latest and job and latest.job_version == job.version else None
        earlier = None if self._stored else latest
        self._trusted = _needing_no_trial(context.snapshot, job, earlier) if job and earlier else ()
        self._status = self._stored.status if self._stored else DeploymentStatus.RUNNING
        self._id = self._stored.id if self._stored else ""
        self._groups = dict(self._stored.groups) if self._stored else {}
        self._standings: Mapping[str, Standing] = defaultdict(Standing)
        self._unfinished: set[str] = set()
        self._carried: defaultdict[str, int] = defaultdict(int)
        self._halted = self._status in _HALTED
        if self._status is DeploymentStatus.SUCCESSFUL:
            self._strategies = {}

    @property
    def _job(self) -> Job:
        assert self._context.job is not None
        return self._context.job

    @property
    def _active(self) -> bool:
        return self._stored is None or self._stored.active

    def governs(self, group: str) -> bool:
        return group in self._strategies

    def awaits_promotion(self, group: str) -> bool:
        return group in self._groups and self._groups[group].awaits_promotion

    def held_groups(self) -> set[str]:
        """Name the groups that may only replace what they lose."""
        return {name for name in self._strategies if self.holds(name)}

    def canary_quotas(self) -> dict[str, int]:
        waiting = filter(self.awaits_promotion, self._groups if self._active else ())
        return {name: self._groups[name].desired_canaries for name in waiting}

    def begin(self, leaving: Collection[str], *, updates: bool) -> None:
        """`leaving` are the IDs that no longer count. Mending a version starts no deployment."""
        if not self._strategies:
            return
        job, allocs = self._job, self._allocs
        updates = updates or any(each.counts[OUTDATED] for each in allocs.sets.values())
        if not (self._stored or updates or all(is_outdated(each, job) for each in allocs.states)):
            self._strategies = {}
        if allocs.census:
            gone = (row for row in self._rows if row.id in leaving)
            self._standings = standings(allocs.census_without(gone), job)

    def join(self, group: str) -> dict[str, Any]:
        """The fields that make an allocation part of the deployment, if there is one to join."""
        if not (self.governs(group) and self._active):
            return {}
        self._id = self._id or self._context.new_id()
        self._unfinished.add(group)
        return {"deployment_id": self._id}

    def carry_over(self, row: AllocRow) -> None:
        """Note an update in place. If it had not proved healthy, it is still under way."""
        self._carried[row.group] += not (row.flags & HEALTHY or _is_excused(row))

    def _track(self, group: str, total: int, canaries: int) -> None:
        if group not in self._groups and total and self._active:
            strategy = self._strategies[group]
            self._groups[group] = progress_from(
                {
                    "desired_total": total,
                    "desired_canaries": canaries,
                    "auto_promote": strategy.auto_promote,
                    "auto_revert": strategy.auto_revert,
                    "progress_deadline": strategy.progress_deadline,
                }
            )

    def _allowance(self, group: str, under_way: int) -> int:
        if self._job.gang:
            return len(self._rows)  # all that are outdated
        standing = self._standings[group]
        under_way += standing.undecided + self._carried[group]
        return 0 if standing.unhealthy else max(0, self._strategies[group].max_parallel - under_way)

    # Service jobs

    def track(self, group: str, in_place: int, missing: int, outdated: int) -> None:
        """Note how many allocations a group has updated in place, lacks, and must replace."""
        wanted = self._strategies[group].canary if outdated and group not in self._trusted else 0
        self._track(group, in_place + missing + outdated, wanted)
        if missing or outdated:
            self._unfinished.add(group)

    def holds(self, group: str) -> bool:
        """Say whether a group may only replace what it loses, and start canaries."""
        return self._halted or self.awaits_promotion(group)

    def repairs(self, group: str, slots: Iterable[Slot]) -> list[Slot]:
        """List those of a held group's slots that it may fill."""
        return [self._repair(group, slot) for slot in slots if self._is_repair(slot)]

    def next_updates(
        self,
        group: TaskGroup,
        slots: Collection[Slot],
        failed: list[AllocRow],
        live: Iterable[AllocRow],
        odds: Callable[[Slot], Odds],
    ) -> list[AllocRow]:
        """Choose the outdated allocations to replace now.

        Replacing one that has `failed` takes nothing out of service. An index whose `odds` are bad
        holds up no other.
        """
        likely = [s for s in slots if odds(s) is Odds.ROOM] if has_own_volumes(group) else slots
        allowance = self._allowance(group.name, len(failed) + len(likely))
        best = _best_first((Slot(row.index, row, UPDATING) for row in live), odds)
        going = filter(None, (slot.previous for slot in islice(best, allowance)))
        return sorted([*failed, *going], key=lambda row: row.index)

    def _is_repair(self, slot: Slot) -> bool:
        previous = slot.previous
        if previous is None or previous.full.desired_description == UNNEEDED:
            return False
        return not is_given_up(previous, self._stored)

    def _repair(self, group: str, slot: Slot) -> Slot:
        if slot.previous and slot.previous.flags & CANARY:
            return slot._replace(canary=True)
        return (
            slot._replace(job=self._last_promoted(group)) if self.awaits_promotion(group) else slot
        )

    def _last_promoted(self, group: str) -> Job | None:
        """The newest earlier version that the group has run, other than as a canary."""
        job = self._job
        earlier = {
            row.job.version: row.job
            for row in self._allocs.states
            if row.group == group
            and not row.flags & CANARY
            and row.job.create_index == job.create_index
            and row.job.version < job.version
        }
        return earlier[max(earlier)] if earlier else None

    def new_canaries(
        self,
        group: str,
        outdated: Iterable[AllocRow],
        taken: Collection[int],
        odds: Callable[[Slot], Odds],
    ) -> list[Slot]:
        """They take the lowest names that are due for an update, and then the lowest free."""
        if self._halted or (missing := self._groups[group].desired_canaries - len(taken)) <= 0:
            return []
        settled, taken = self._allocs.settled((group, False)), {*taken}
        used = {row.index for row in self._rows if row.group == group and not row.terminal}
        used.update(due := [row.index for row in outdated], settled.numbers(KEPT))
        likeliest = (slot.number for slot in _best_first(map(Slot, due), odds))
        free = (n for n in count() if n not in used)
        numbers = (n for n in chain(likeliest, free) if n not in taken)
        return [Slot(number, canary=True) for number in islice(numbers, missing)]

    # System jobs, whose canaries replace their nodes' allocations

    def pace_system(self, group: str, outdated: int, gaps: int) -> int:
        """Say how many of a group's outdated allocations may be replaced now.

        `gaps` counts the nodes whose old allocation has stopped, with no successor yet.
        """
        strategy, standing = self._strategies[group], self._standings[group]
        tries_first = self._job.version and group not in self._trusted
        share = math.ceil(strategy.canary * outdated / 100) if tries_first else 0
        self._track(group, outdated, min(strategy.max_parallel, share))
        if outdated or gaps:
            self._unfinished.add(group)
        if self._halted:
            return 0
        if not self.awaits_promotion(group):
            return min(outdated, self._allowance(group, gaps))
        # Nodes can leave, and promotion must not wait for more canaries than there can be.
        made = standing.canaries + gaps
        wanted = min(self._groups[group].desired_canaries, made + outdated)
        self._groups[group] = amended(self._groups[group], desired_canaries=wanted)
        return max(0, min(wanted - made, self._allowance(group, gaps)))

    def resize(self, group: str, total: int) -> None:
        """Set a system group's total, which follows the nodes that can run it."""
        self._track(group, max(total, group in self._unfinished), 0)
        if group in self._groups and self._active:
            self._groups[group] = amended(self._groups[group], desired_total=total)

    # The result

    def outcome(self) -> tuple[str, Deployment | None]:
        """The ID of the active deployment, and that deployment if this evaluation changes it."""
        if not (self._groups and self._active):
            return "", None
        deployment = amended(self._stored or self._new(), groups=FrozenDict(self._groups))
        if self._stored and not (self._halted or self._unfinished) and self._is_done():
            deployment = amended(
                deployment,
                status=DeploymentStatus.SUCCESSFUL,
                status_description="Deployment completed successfully",
            )
        return deployment.id, None if deployment == self._stored else deployment

    def _is_done(self) -> bool:
        """A system job that has lost all its nodes lacks nothing, but has proved nothing."""
        pairs = [(self._standings[name], progress) for name, progress in self._groups.items()]
        proven = any(standing.healthy for standing, _ in pairs)
        return proven and all(standing.completes(progress) for standing, progress in pairs)

    def _new(self) -> Deployment:
        job = self._job
        return deployment_from(
            {
                "id": self._id or self._context.new_id(),
                "namespace": job.namespace,
                "job_id": job.id,
                "job_version": job.version,
                "job_create_index": job.create_index,
                "job_modify_index": job.job_modify_index,
            }
        )
