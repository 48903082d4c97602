"""The feasibility stack: every rule that decides whether a group may go on a node.

All kinds of job use this one stack.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...state.columns.fleet import Floats, Mask
from ...state.tables.rows import AllocRow
from ...structs import Job, TaskGroup
from ..interface import Score, Verdict, passing
from ..plan.builder import PlanBuilder
from ..ranking.scoring import OTHER_TERMS, affinities
from ..resources.ask import Ask, GroupQuery
from . import checks, distinct
from .csi_volumes import csi_volumes
from .host_volumes import host_volumes

GroupCheck = Callable[[GroupQuery], Iterable[Verdict]]
T = TypeVar("T")
Answer = TypeVar("Answer", Verdict, Score)

FIXED: tuple[GroupCheck, ...] = (
    checks.job_constraints,
    checks.drivers,
    checks.group_constraints,
    checks.devices,
    checks.networks,
)
"""Judged once for all groups with the same `Needs`, so they may read nothing else of a job."""

VARYING: tuple[GroupCheck, ...] = (
    host_volumes,
    csi_volumes,
    distinct.distinct_hosts,
    distinct.distinct_property,
)
"""Judged for each allocation, as the answer depends on where the others went.

`Stack` tries them only for a group with volumes or a distinct rule.
"""


class _Fixed(NamedTuple):
    candidacy: Sequence[Verdict]
    candidates: Mask
    verdicts: Sequence[Verdict]
    allowed: Mask
    may_stay: Mask
    memo: dict[str, Any]


def _judge_fixed(query: GroupQuery) -> _Fixed:
    fleet, everywhere = query.builder.fleet, query.builder.fleet.everywhere
    location = checks.location(fleet, query.job)
    candidacy = [*location, checks.readiness(fleet)]
    candidates = passing(everywhere, candidacy)
    by_check = {check: list(check(query)) for check in FIXED}
    verdicts = [verdict for each in by_check.values() for verdict in each]
    # An allocation keeps the devices it has, whatever their health, and needs no eligibility.
    del by_check[checks.devices]
    may_stay = passing(everywhere, [v for each in (location, *by_check.values()) for v in each])
    return _Fixed(candidacy, candidates, verdicts, passing(candidates, verdicts), may_stay, {})


class Stack:
    def __init__(self, builder: PlanBuilder, job: Job, group: TaskGroup) -> None:
        self.builder = builder
        self.ask = ask = Ask(job, group, builder.config)
        query = GroupQuery(builder, ask)
        fixed = builder.fleet.remember(ask.needs, _judge_fixed, query)
        self.candidacy, self.candidates = fixed.candidacy, fixed.candidates
        self.own: list[Verdict] = []
        """The verdicts of an embedder's checks."""
        self.fixed, self.allowed = fixed.verdicts, fixed.allowed
        self._may_stay, self._memo = fixed.may_stay, fixed.memo
        for check in builder.context.checks:
            self.own += [_as_mask(verdict, query) for verdict in _answers(check(query), Verdict)]
        if self.own:
            self.fixed, self._memo = [*self.fixed, *self.own], {}
            self.allowed = passing(self.allowed, self.own)
            self._may_stay = passing(self._may_stay, self.own)
        may_vary = group.volumes or ask.distinct
        self._varying = [check for check in VARYING if list(check(query))] if may_vary else []
        self.varies = bool(self._varying)
        self.may_preempt = builder.config.preempts(job.type) and not job.queue
        """By Nomad's rules. A queue has its own."""

    @property
    def looks_elsewhere(self) -> bool:
        """Whether what happens on one node can change the answer for another."""
        return any(check is not distinct.distinct_hosts for check in self._varying)

    def remember(self, key: str, compute: Callable[[], T]) -> T:
        """For what follows from the nodes, the ask's needs and the fixed verdicts alone."""
        if (known := self._memo.get(key)) is None:
            known = self._memo[key] = compute()
        return known

    def preferences(self) -> dict[str, Floats]:
        """The terms of each node's score that no placement changes."""
        if not (self.ask.affinities or self.builder.context.scorers):
            return {}
        query = GroupQuery(self.builder, self.ask)
        scorers = (affinities, *self.builder.context.scorers)
        scores = [score for scorer in scorers for score in _answers(scorer(query), Score)]
        names = [score.name for score in scores]
        if clashes := [name for name in names if names.count(name) > 1 or name in OTHER_TERMS]:
            raise ValueError(f'two terms of the score are named "{clashes[0]}"')
        return {score.name: _as_term(score, query) for score in scores}

    def varying(self, number: int = 0) -> list[Verdict]:
        query = GroupQuery(self.builder, self.ask, number)
        return [verdict for check in self._varying for verdict in check(query)]

    def may_stay(self, stored: AllocRow) -> bool:
        """Whether an allocation's node would still take it, were it set aside."""
        builder = self.builder
        row = builder.fleet.rows.get(stored.node_id)
        if row is None or not self._may_stay[row]:
            return False
        if not self.ask.amounts_fit(
            builder.fleet.nodes[row], builder.usage[row].booked.minus(stored.footprint)
        ):
            return False
        if not self.varies:
            return True
        builder.release(stored)
        stays = all(verdict.fits[row] for verdict in self.varying(stored.index))
        builder.restore(stored)
        return stays


def _answers(given: Iterable[Answer], kind: type[Answer]) -> list[Answer]:
    """A hook's answers. Their names are stored, so anything but text could spoil a row."""
    answers = list(given) if isinstance(given, Iterable) else None
    if answers is None or not all(isinstance(a, kind) and isinstance(a[0], str) for a in answers):
        raise TypeError(f"a hook must yield {kind.__name__} values, each with a string for a name")
    return answers


def _as_mask(verdict: Verdict, query: GroupQuery) -> Verdict:
    fits = np.asarray(verdict.fits, bool)
    if fits.shape != (len(query.nodes),):
        raise ValueError(f'the check "{verdict.rule}" must give one answer for each node')
    rule_at = verdict.rule_at
    return verdict._replace(fits=fits, rule_at=rule_at and (lambda row: str(rule_at(row))))


def _as_term(score: Score, query: GroupQuery) -> Floats:
    values = np.asarray(score.values, np.float64)
    if values.shape != (len(query.nodes),) or not (np.abs(values) <= 1).all():
        raise ValueError(f'the score "{score.name}" must give each node a number from -1 to 1')
    return values
