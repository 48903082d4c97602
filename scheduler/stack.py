"""The feasibility stack: every rule that decides whether a group may go on a node.

All kinds of job use this one stack.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from ..state.fleet import Floats
from ..state.rows import AllocRow
from ..structs import Job, TaskGroup
from . import checks, distinct
from .ask import Ask, GroupQuery
from .csi_volumes import csi_volumes
from .draft import Draft
from .host_volumes import host_volumes
from .rules import Score
from .scoring import OTHER_TERMS, affinities
from .verdict import Verdict, passing

GroupCheck = Callable[[GroupQuery], Iterable[Verdict]]
Answer = TypeVar("Answer", Verdict, Score)

FIXED: tuple[GroupCheck, ...] = (
    checks.job_constraints,
    checks.drivers,
    checks.group_constraints,
    checks.devices,
    checks.networks,
)
"""Judged once for a group."""

VARYING: tuple[GroupCheck, ...] = (
    host_volumes,
    csi_volumes,
    distinct.distinct_hosts,
    distinct.distinct_property,
)
"""Judged for each allocation, as the answer depends on where the others went."""


class Stack:
    def __init__(self, draft: Draft, job: Job, group: TaskGroup) -> None:
        self.draft = draft
        self.ask = Ask(job, group, draft.config)
        query, everywhere = GroupQuery(draft, self.ask), np.ones(len(draft.fleet), bool)
        location = checks.location(draft.fleet, job)
        self.candidacy = [*location, checks.readiness(draft.fleet)]
        self.candidates = passing(everywhere, self.candidacy)
        by_check = {check: list(check(query)) for check in FIXED}
        self.own = [
            _as_mask(verdict, query)
            for check in draft.context.checks
            for verdict in _answers(check(query), Verdict)
        ]
        """The verdicts of an embedder's checks."""
        self.fixed = [
            verdict for verdicts in (*by_check.values(), self.own) for verdict in verdicts
        ]
        self.allowed = passing(self.candidates, self.fixed)
        # An allocation keeps the devices it has, whatever their health, and needs no eligibility.
        del by_check[checks.devices]
        self._may_stay = passing(
            everywhere, [v for each in (location, *by_check.values(), self.own) for v in each]
        )
        self._varying = [check for check in VARYING if list(check(query))]
        self.varies = bool(self._varying)
        self.looks_elsewhere = bool(set(self._varying) - {distinct.distinct_hosts})
        """Whether what happens on one node can change the answer for another."""
        self.may_preempt = draft.config.preempts(job.type)

    def preferences(self) -> dict[str, Floats]:
        """The terms of each node's score that no placement changes."""
        query = GroupQuery(self.draft, self.ask)
        scorers = (affinities, *self.draft.context.scorers)
        scores = [score for scorer in scorers for score in _answers(scorer(query), Score)]
        names = [score.name for score in scores]
        if clashes := [name for name in names if names.count(name) > 1 or name in OTHER_TERMS]:
            raise ValueError(f'two terms of the score are named "{clashes[0]}"')
        return {score.name: _as_term(score, query) for score in scores}

    def varying(self, number: int = 0, *, replacing: bool = False) -> list[Verdict]:
        query = GroupQuery(self.draft, self.ask, number, replacing)
        return [verdict for check in self._varying for verdict in check(query)]

    def may_stay(self, stored: AllocRow) -> bool:
        """Whether an allocation's node would still take it, were it set aside."""
        draft = self.draft
        row = draft.fleet.rows.get(stored.node_id)
        if row is None or not self._may_stay[row]:
            return False
        if not self.ask.amounts_fit(
            draft.fleet.nodes[row], draft.usage[row].booked.minus(stored.footprint)
        ):
            return False
        if not self.varies:
            return True
        draft.release(stored)
        stays = all(verdict.fits[row] for verdict in self.varying(stored.index))
        draft.restore(stored)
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
