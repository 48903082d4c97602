"""A row for each `after` of each job, with how its cause has ended.

A row outlives its cause, so no collection or purge makes a gate forget. A job's gate is as its
worst row says, which an index finds without reading the others.
"""

from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

import sqlalchemy as sa

from ....structs.job import After, Outcome
from ....structs.waiting import OPEN_GATE, Cause, JobGate
from ...db import schema as s
from ...db.link import among, matching
from ...view import RowCache, View, WritableView
from ..alloc_reads import JobKey
from ..queries import of_the_job, rows_of_jobs

GATES = "gate"
"""The kind in the change log for the jobs that have dependencies, or had, and were written."""
_NAMED = 3


class LinkState(IntEnum):
    """How one dependency stands, from worst to best."""

    LOST = 0
    AWAITED = 1
    MET = 2
    PASSED = 3
    """The gate has opened, and the cause no longer has a say."""


class Dependency(NamedTuple):
    """A row of `dependencies`."""

    namespace: str
    cause_id: str
    job_id: str
    wanted: str
    outcome: str
    """Empty until the cause has ended."""
    standing: int

    @classmethod
    def of(cls, key: JobKey, after: After, outcome: str) -> "Dependency":
        return cls(key[0], after.job, key[1], after.outcome, "", LinkState.AWAITED).given(outcome)

    @property
    def job_key(self) -> JobKey:
        return self.namespace, self.job_id

    def given(self, outcome: str) -> "Dependency":
        """Return it as it stands with this outcome of its cause."""
        if self.standing == LinkState.PASSED:
            standing = LinkState.PASSED
        elif not outcome:
            standing = LinkState.AWAITED
        else:
            standing = LinkState.MET if self.wanted in (outcome, "any") else LinkState.LOST
        return self._replace(outcome=outcome, standing=int(standing))


_TABLE, _OWN = s.dependencies, s.dependencies.c
_OF_JOB = sa.select(_TABLE).where(of_the_job(_TABLE)).order_by(_OWN.standing, _OWN.cause_id)
_WORST = _OF_JOB.limit(_NAMED + 1)
_ON_CAUSES = sa.select(_TABLE).where(matching(_TABLE, "namespace"), among(_OWN.cause_id))
_BARRED_BY = _ON_CAUSES.where(_OWN.standing == int(LinkState.LOST))
_IS_CAUSE = (s.jobs.c.namespace == _OWN.namespace) & (s.jobs.c.id == _OWN.cause_id)
_ANY_STORED_BAR = sa.select(
    sa.exists().where(of_the_job(_TABLE), _OWN.standing == int(LinkState.LOST), _IS_CAUSE)
)
_SAVE = s.upsert(_TABLE), Dependency._fields
_DROP = sa.delete(_TABLE).where(of_the_job(_TABLE))
_PASS = sa.update(_TABLE).where(of_the_job(_TABLE)).values(standing=int(LinkState.PASSED))


def _read(view: View, query: sa.Select[tuple[object, ...]], key: JobKey) -> tuple[Dependency, ...]:
    return tuple(map(Dependency._make, view.link.rows(query, namespace=key[0], job_id=key[1])))


WORST_LINKS = RowCache[JobKey, Sequence[Dependency]](
    lambda view, key: _read(view, _WORST, key), 8192
)


def dependencies_of(view: View, key: JobKey) -> Sequence[Dependency]:
    """List a job's dependencies, the worst first."""
    return _read(view, _OF_JOB, key)


def dependencies_on(view: View, causes: Collection[JobKey]) -> list[Dependency]:
    """List the dependencies of other jobs on these."""
    rows = rows_of_jobs(view, _ON_CAUSES, causes) if view.has_logged(GATES) else ()
    return [*map(Dependency._make, rows)]


def standing_of(view: View, key: JobKey) -> int:
    """Return how the worst of a job's dependencies stands."""
    worst = WORST_LINKS.get(view, key)
    return worst[0].standing if worst else LinkState.PASSED


def stored_gate(view: View, key: JobKey) -> JobGate:
    """Say what a stored job's dependencies allow."""
    return gate_from(WORST_LINKS.get(view, key))


def gate_from(links: Sequence[Dependency]) -> JobGate:
    """Say what some dependencies allow. The worst must come first."""
    if not links or (worst := links[0].standing) >= LinkState.MET:
        return OPEN_GATE
    alike = [each for each in links[: _NAMED + 1] if each.standing == worst]
    causes = [
        Cause(job=e.cause_id, wanted=e.wanted, outcome=Outcome(e.outcome) if e.outcome else None)
        for e in alike[:_NAMED]
    ]
    state = "barred" if worst == LinkState.LOST else "shut"
    return JobGate(state=state, causes=causes, more=len(alike) > _NAMED)


def barred_by(view: View, cause: JobKey) -> list[JobKey]:
    """List the jobs that a job's outcome has cancelled."""
    rows = rows_of_jobs(view, _BARRED_BY, [cause]) if view.has_logged(GATES) else ()
    return [Dependency._make(row).job_key for row in rows]


def may_be_revived(view: View, key: JobKey) -> bool:
    """Whether a job was cancelled by one that is still stored, and so could be run again."""
    return bool(view.link.value(_ANY_STORED_BAR, namespace=key[0], job_id=key[1]))


def replace_links(tx: WritableView, key: JobKey, links: Sequence[Dependency]) -> None:
    """Store these as all of a job's dependencies."""
    tx.link.run(_DROP, namespace=key[0], job_id=key[1])
    tx.link.write_tuples(*_SAVE, [*links])
    WORST_LINKS.entries(tx).pop(key, None)


def pass_gate(tx: WritableView, key: JobKey) -> None:
    """Record that a job's gate has opened."""
    tx.link.run(_PASS, namespace=key[0], job_id=key[1])
    WORST_LINKS.entries(tx).pop(key, None)


def note_outcomes(tx: WritableView, outcomes: Mapping[JobKey, str]) -> set[JobKey]:
    """Record how these jobs now stand. Return the jobs for whose gates that matters."""
    changed = [
        each.given(outcome)
        for each in dependencies_on(tx, outcomes)
        if (outcome := outcomes[each.namespace, each.cause_id]) != each.outcome
    ]
    tx.link.write_tuples(*_SAVE, [*changed])
    for each in changed:
        WORST_LINKS.entries(tx).pop(each.job_key, None)
    return {each.job_key for each in changed if each.standing != LinkState.PASSED}
