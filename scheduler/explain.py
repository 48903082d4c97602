"""Explanations. They are read off the verdicts that the scheduler itself acted on."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import attrs
import numpy as np

from ..state.columns.fleet import Mask
from ..state.columns.table import NodeTable
from ..state.tables.alloc_states import Stored
from ..state.tables.rows import DRAINED, INTERRUPTED, REPLACED, RESCHEDULE, AllocRow
from ..structs import Deployment, Job, Plan, TaskGroup
from ..structs.deployment import DeploymentStatus
from ..structs.explanation import (
    Explanation,
    Finding,
    GroupExplanation,
    NodeReport,
    Outlook,
    RankedNode,
    Refusal,
    Victim,
)
from ..structs.queues import Reservation
from ..structs.resources import AMOUNTS
from ..structs.syntax.duration import format_duration
from ..structs.waiting import Reason, Waiting
from .feasibility.partners import partner_notes
from .feasibility.result import FilterResult
from .feasibility.room import judge_room
from .feasibility.stack import Stack
from .interface import Context, Scheduler, Verdict, passing
from .plan.builder import PlanBuilder
from .preemption.survey import winnable_from
from .ranking.ranking import Ranking
from .reconcile.allocs import Census
from .reconcile.changes import Slot, is_left_behind, is_outdated
from .reconcile.recovery import failure_time, next_retry
from .reconcile.roles import FAILURES, has_failed, is_done
from .reconcile.rollout import is_given_up, standings

_BEST = 5
_ALL_FREE = re.compile(r"^([0-9,]+) of \1(.*) free$")
_TITLES = [
    ("missing drivers", "driver"),
    ("missing feature", "feature"),
    ("missing property", "distinct_property"),
    ("missing compatible host volumes", "host volume"),
    ("max allocation", "max_allocs"),
    (("missing devices", "devices"), "devices"),
    (("missing resource", "resource "), "named resource"),
    (("missing CSI", "CSI", "did not meet topology"), "CSI volume"),
    (("missing network", "missing host network", "invalid host network", "network"), "network"),
]


def schedule_and_explain(
    scheduler: Scheduler, context: Context, node_id: str | None = None
) -> tuple[Plan, Explanation]:
    """Run a scheduler, and explain its plan by group and, if asked, for one node."""
    job = context.job
    assert job is not None
    row = None if node_id is None else context.snapshot.fleet.rows[node_id]
    witnessed: dict[str, GroupExplanation] = {}
    held_back: dict[str, list[str]] = {}

    def witness(filtered: FilterResult) -> None:
        witnessed[name := filtered.stack.ask.group.name] = _Analysis(filtered).explanation(row)
        held_back[name] = [*_preemption_notes(filtered)]

    plan = scheduler.schedule(attrs.evolve(context, witness=witness))
    builder, live = PlanBuilder(context), Counter[str]()
    allocs, census = builder.allocs, builder.allocs.census
    for each, count in census.items():
        live[each.group] += 0 if each.terminal else count
    for slots in allocs.sets.values():
        allocs.unsettle(slots, (n for role in FAILURES for n in slots.numbers(role)))
    placeable = Counter(a.group for a in plan.placed if not a.create_index and a.job.key == job.key)
    ending = context.snapshot.rows_by_id([each.id for each in plan.stopped])
    staying = allocs.census_without(ending.values())
    rows = [row for row in allocs.rows if row.id not in ending]
    deployment = context.snapshot.latest_deployment(job)
    lacking = {} if job.is_parent else plan.evaluation.queued
    groups = [
        attrs.evolve(
            witnessed.get(group.name)
            or _Analysis(FilterResult(Stack(builder, job, group))).explanation(row),
            live=live[group.name],
            notes=[
                *held_back.get(group.name, ()),
                *(partner_notes(context.snapshot, job, group) if lacking.get(group.name) else ()),
                *ended_notes(deployment, job, group, staying, rows, context.now),
                *drain_notes(job, group, census),
                *deployment_notes(deployment, job, group, staying),
            ],
            placeable=0 if job.is_parent else placeable[group.name],
            unplaced=lacking.get(group.name, 0),
        )
        for group in job.groups
    ]
    held = context.snapshot.find_setting(Reservation, job.node_pool)
    return plan, Explanation(
        namespace=job.namespace,
        job_id=job.id,
        note=_note(job),
        groups=groups,
        waiting=None if job.is_parent else plan.evaluation.waiting,
        victims=() if job.is_parent else _victims(plan),
        reservation=held if held and held.job_key == job.key else None,
    )


def _preemption_notes(filtered: FilterResult) -> Iterator[str]:
    stack = filtered.stack
    if stack.may_preempt and (at := winnable_from(stack.builder, stack.ask, filtered.exhausted)):
        yield str(Waiting(reason=Reason.MIN_RUNTIME, until=at))


def _victims(plan: Plan) -> list[Victim]:
    homes = {each.previous_allocation: each.node_name for each in plan.placed}
    return [
        Victim(
            alloc_id=each.id,
            name=each.name,
            namespace=each.namespace,
            job_id=each.job_id,
            queue=each.job.queue,
            node_name=each.node_name,
            cause=each.eviction_cause,
            moved_to=homes.get(each.id, ""),
        )
        for each in plan.preempted
    ]


def _note(job: Job) -> str:
    if job.stop:
        return f'job "{job.id}" is stopped'
    if job.is_parent:
        kind = "periodic" if job.periodic else "parameterized"
        return f'job "{job.id}" is {kind}, so it is a template and is never placed itself'
    return ""


class _Reason(NamedTuple):
    outlook: Outlook
    verdict: Verdict


class _Analysis:
    """Sorts nodes by the gravest thing wrong with them: lasting, then readiness, then room."""

    def __init__(self, filtered: FilterResult) -> None:
        self._filtered, stack = filtered, filtered.stack
        self._fleet = fleet = stack.builder.fleet
        everywhere = fleet.everywhere
        *location, ready = stack.candidacy
        self._filters = [*stack.candidacy, *filtered.filters]
        self._room = judge_room(stack.ask, stack.builder.table, everywhere, measured=True).verdicts
        self._empty = judge_room(
            stack.ask, NodeTable.unused(fleet), everywhere, measured=True
        ).verdicts
        lasting = [*location, *(v for v in filtered.filters if v.lasting), *self._empty]
        in_time = stack.closing.verdict
        passing_ones = [v for v in filtered.filters if not (v.lasting or v is in_time)]
        self._reasons = [
            *(_Reason(Outlook.NEVER, each) for each in lasting),
            *(_Reason(Outlook.UNAVAILABLE, each) for each in (ready, in_time) if each),
            *(_Reason(Outlook.FULL, each) for each in (*passing_ones, *self._room)),
        ]
        self._distance = np.zeros(len(fleet))
        for outlook, verdict in self._reasons:
            shortfall = 1.0 if verdict.shortfall is None else np.clip(verdict.shortfall, 0, 1)
            weight = {Outlook.NEVER: 1e6, Outlook.UNAVAILABLE: 1e3}.get(outlook, 1)
            self._distance += ~verdict.fits * weight * (1 + shortfall)

    def explanation(self, asked_row: int | None) -> GroupExplanation:
        filtered, nodes = self._filtered, self._fleet.nodes
        refusals = list(self._refusals(filtered.among))
        fitting = passing(filtered.among, (each.verdict for each in self._reasons))
        refused = filtered.among & ~fitting
        outlooks = {each.outlook for each in refusals} | (
            {Outlook.FITS} if fitting.any() else set()
        )
        outlooks = outlooks or {Outlook.FITS if nodes else Outlook.UNAVAILABLE}
        job = filtered.stack.ask.job
        ranked = fitting.any() and not (job.type.on_every_node or job.is_parent or job.stop)
        best = Ranking(filtered).top(_BEST, Slot(filtered.number)) if ranked else ()
        return GroupExplanation(
            group=filtered.stack.ask.group.name,
            live=0,
            placeable=0,
            unplaced=0,
            outlook=next(each for each in Outlook if each in outlooks),
            nodes=len(nodes),
            refusals=refusals,
            nearest_miss=self._report(self._closest(refused)) if refused.any() else None,
            best=[
                RankedNode(node_id=nodes[row].id, node_name=nodes[row].name, scores=scores)
                for row, _, scores, *_ in best
            ],
            node=None if asked_row is None else self._report(asked_row),
        )

    def _closest(self, rows: Mask, verdict: Verdict | None = None) -> int:
        """The least short by this verdict, and of those the least short in all."""
        if verdict and verdict.shortfall is not None:
            rows = rows & (verdict.shortfall == verdict.shortfall[rows].min())
        return int(np.where(rows, self._distance, np.inf).argmin())

    def _refusals(self, rows: Mask) -> Iterator[Refusal]:
        for outlook, verdict in self._reasons:
            refused, rows = rows & ~verdict.fits, rows & verdict.fits
            if refused.any():
                row = self._closest(refused, verdict)
                finding = self._finding(verdict, row, outlook is Outlook.NEVER)
                name = self._fleet.nodes[row].name
                yield Refusal(
                    outlook=outlook, nodes=int(refused.sum()), closest=name, finding=finding
                )

    def _finding(self, verdict: Verdict, row: int, lasting: bool) -> Finding:
        fits, found = bool(verdict.fits[row]), verdict.found(row)
        if any(verdict is each for each in self._empty):
            found = _ALL_FREE.sub(r"\1\2 in all", found)
        return Finding(
            rule=verdict.name(row),
            title=_title(verdict),
            wanted=verdict.wanted,
            found=found,
            fits=fits,
            lasting=lasting and not fits,
        )

    def _report(self, row: int) -> NodeReport:
        node = self._fleet.nodes[row]
        findings = [self._finding(each, row, each.lasting) for each in self._filters]
        refused = {each.title for each in findings if not each.fits}
        for finding in self._room_findings(row):
            # A node with no such device or network is short of it too; once is enough.
            if finding.title not in refused:
                findings.append(finding)
        failures = (each.outlook for each in self._reasons if not each.verdict.fits[row])
        stack = self._filtered.stack
        live = stack.builder.counts(stack.ask.group.name, live=True)
        outlook = next(failures, Outlook.FITS)
        return NodeReport(
            node_id=node.id,
            node_name=node.name,
            outlook=outlook,
            live=int(live[row]),
            findings=findings,
        )

    def _room_findings(self, row: int) -> list[Finding]:
        too_small = [self._finding(v, row, True) for v in self._empty if not v.fits[row]]
        lasting = {each.title for each in too_small}
        others = [self._finding(verdict, row, False) for verdict in self._room]
        if stopping := self._filtered.stack.builder.usage[row].releasing.allocs:
            note = f" ({stopping} stopped there, not yet confirmed)"
            others = [f if f.fits else attrs.evolve(f, found=f.found + note) for f in others]
        # A verdict on ports, devices or cores speaks only of the nodes that it refuses.
        shown = (each for each in others if not each.fits or each.title in AMOUNTS)
        return too_small + [each for each in shown if each.title not in lasting]


def _title(verdict: Verdict) -> str:
    if verdict.rule.strip() == verdict.wanted:
        return "constraint"
    return next((title for start, title in _TITLES if verdict.rule.startswith(start)), verdict.rule)


def ended_notes(
    deployment: Deployment | None,
    job: Job,
    group: TaskGroup,
    census: Census,
    rows: Sequence[AllocRow],
    now: datetime,
) -> Iterator[str]:
    """Describe a group's allocations that have ended, and when they will be tried again.

    `rows` must have those that may be.
    """

    def counts(alloc: Stored) -> bool:
        return not job.stop and alloc.group == group.name and _still_counts(alloc, job)

    ended = Counter[str]()
    for each, count in census.items():
        ended[each.client_status] += count if counts(each) and each.desired_status == "run" else 0
    if ended["complete"] and job.type.finishes:
        yield f"{ended['complete']:,} finished"
    if job.type.on_every_node:
        if ended["failed"]:
            yield f"{ended['failed']:,} failed"
        return
    if job.run_once:
        own = (a for a in census if a.group == group.name and not is_left_behind(a, job))
        over = sum(census[each] for each in own if each.terminal)
        if (over := over - ended["complete"] * job.type.finishes) and not job.stop:
            yield f"{over:,} ended, and will not be replaced, as the job has run_once"
        return
    failed = [row for row in rows if counts(row) and has_failed(row) and not is_done(row, job)]
    # Only an operator's stop leaves a stopped one holding its slot.
    halted = [row for row in rows if counts(row) and row.desired_status != "run"]
    retried = [row for row in failed if not is_given_up(row, deployment)]
    yield from _retry_notes(retried, "failed", group, now)
    yield from _retry_notes(halted, "stopped", group, now)
    if given_up := len(failed) - len(retried):
        yield f"{given_up:,} failed in a failed deployment, and will not be rescheduled"


def _retry_notes(
    rows: Sequence[AllocRow], ending: str, group: TaskGroup, now: datetime
) -> Iterator[str]:
    retries = [next_retry(r.full, group.reschedule, failure_time(r.full, now)) for r in rows]
    if waits := [each.due - now for each in retries if each and each.due > now]:
        soonest = format_duration(timedelta(seconds=round(min(waits).total_seconds())))
        yield f"{len(waits):,} {ending} and will be rescheduled, the next in {soonest}"
    if spent := retries.count(None):
        yield f"{spent:,} {ending} with no reschedule attempt left"


def _still_counts(row: Stored, job: Job) -> bool:
    """A new version of a batch job runs afresh what is not done; so does a job that was purged."""
    rerun = job.type == "batch" and is_left_behind(row, job) and not is_done(row, job)
    superseded = rerun or row.job.create_index != job.create_index
    halted = bool(row.flags & RESCHEDULE and row.flags & INTERRUPTED)
    holds_slot = row.desired_status == "run" or halted
    return holds_slot and not row.flags & REPLACED and not superseded


def drain_notes(job: Job, group: TaskGroup, census: Census) -> Iterator[str]:
    """Describe the allocations that a drain's deadline stopped for good."""
    own = (each for each in census if each.group == group.name and not is_left_behind(each, job))
    if drained := sum(census[each] for each in own if each.flags & DRAINED and each.terminal):
        yield f"{drained:,} stopped at a drain's deadline, and will not run again in this version"


def deployment_notes(
    deployment: Deployment | None, job: Job, group: TaskGroup, census: Census
) -> Iterator[str]:
    """Describe what the deployment of the job's present version waits for."""
    if deployment is None or deployment.job_version != job.version:
        return
    progress, label = deployment.groups.get(group.name), f"deployment {deployment.id[:8]}"
    if progress is None or deployment.status is DeploymentStatus.SUCCESSFUL:
        return
    standing = standings(census, job)[group.name]
    live = (each for each in census if each.group == group.name and not each.terminal)
    behind = sum(census[each] for each in live if is_outdated(each, job))
    if deployment.status is not DeploymentStatus.RUNNING:
        yield f"{label} holds back updates and placements ({deployment.status_description})"
        if deployment.status is DeploymentStatus.FAILED:
            yield "a new version starts afresh: change, revert or scale it, or stop and start it"
    elif progress.awaits_promotion:
        healthy = f"{standing.healthy_canaries:,} of {progress.desired_canaries:,}"
        yield f"{label} waits for promotion, with {healthy} canaries healthy"
    elif standing.unhealthy:
        yield f"{label} is held up by {standing.unhealthy:,} unhealthy"
    elif standing.undecided and behind:
        yield f"{label} waits for {standing.undecided:,} to be reported healthy"
