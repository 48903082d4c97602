"""Steering a batch job's elements: retry, cancel, hold and release."""

import attrs

from ...scheduler.reconcile.changes import is_left_behind
from ...state.tables.allocs import save_allocs
from ...state.tables.outcomes import cancelled_rows
from ...state.tables.versions import amend_job
from ...structs import Allocation, Conflict, Evaluation, Job, Outcome
from ...structs.evaluation import Trigger
from ...structs.frozen import amended
from ...structs.job import JobStatus
from ..reads.elements import count_elements, has_unsuccessful, require_elements
from ..registration import job_events
from ..values import Submission
from .core import CoreOperations, submitting


class SweepOperations(CoreOperations):
    """What can be done to a batch job's elements, which are the indexes of its groups."""

    @submitting
    def retry_job(self, job_id: str, *, namespace: str = "default") -> Submission:
        """Run again the elements that have failed or were cancelled, as a new version.

        They get fresh reschedule attempts, and a stopped job is started. A gang must have ended,
        and runs again whole. With nothing to retry, it changes nothing and has no evaluation.
        """
        with self._engine.transaction() as tx:
            job = require_elements(tx.job(job_id, namespace=namespace), "retried")
            if job.gang and not (job.stop or job.status is JobStatus.DEAD):
                raise _conflict(job, "is a gang that has not ended; it is retried only as a whole")
            if not has_unsuccessful(count_elements(tx, job, self.now())):
                return Submission(job=job, evaluation=None)
            with self._writing("register") as (_, new_id):
                rows = {row.id: row for row in cancelled_rows(tx, job.key)}
                save_allocs(tx, [amended(r.full, cancelled=False) for r in rows.values()], rows)
                started = attrs.evolve(job, stop=False)
                return job_events.restore(tx, started, new_id, Trigger.JOB_REGISTER, "failed")

    def cancel_allocation(self, alloc_id: str) -> Evaluation:
        """End one element of a batch job, so that only a retry or a destructive change reruns it.

        Give its latest allocation, which may have ended already and wait to be replaced.
        """
        with self._writing("stop") as (tx, new_id):
            row = tx.rows_by_id([(alloc := tx.allocation(alloc_id)).id])
            job = require_elements(tx.find_job(alloc.job.key) or alloc.job, "cancelled")
            if problem := _why_not_cancelled(alloc, job, is_left_behind(row[alloc.id], job)):
                raise Conflict(
                    f'allocation "{alloc.id}" {problem}', "allocation", alloc.id, alloc.namespace
                )
            marked = amended(alloc, cancelled=True, migrate=alloc.migrate or not alloc.terminal)
            save_allocs(tx, [marked], row)
            return job_events.look_again(tx, job, new_id, Trigger.ALLOC_STOP)

    @submitting
    def hold_job(self, job_id: str, *, namespace: str = "default") -> Submission:
        """Place no more of a batch job until it is released. What runs goes on.

        It keeps its version and its place in line, and stays held through later versions.
        """
        return self._set_held(job_id, namespace, held=True)

    @submitting
    def release_job(self, job_id: str, *, namespace: str = "default") -> Submission:
        """Let a held job's waiting elements be placed again."""
        return self._set_held(job_id, namespace, held=False)

    def _set_held(self, job_id: str, namespace: str, *, held: bool) -> Submission:
        with self._engine.transaction() as tx:
            job = require_elements(tx.job(job_id, namespace=namespace), "held")
            if job.held == held:
                return Submission(job=job, evaluation=None)
            has_ended = job.stop or job.status is JobStatus.DEAD
            if held and has_ended:
                raise _conflict(job, "is stopped or has ended, so nothing of it waits")
            with self._writing("evaluate") as (_, new_id):
                job = amend_job(tx, job, held=held)
                evaluation = None if has_ended else job_events.look_again(tx, job, new_id)
                return Submission(job=job, evaluation=evaluation)


def _why_not_cancelled(alloc: Allocation, job: Job, left_behind: bool) -> str:
    if job.gang:
        return f'is a member of a gang, which runs whole or not at all; stop job "{job.id}"'
    if alloc.outcome is Outcome.SUCCEEDED:
        return "has succeeded already"
    if alloc.next_allocation:
        return f'has been replaced; cancel "{alloc.next_allocation}"'
    if job.stop or (left_behind and alloc.terminal):
        return "is of a version that has been stopped or replaced"
    return ""


def _conflict(job: Job, problem: str) -> Conflict:
    return Conflict(f'job "{job.id}" {problem}', "job", job.id, job.namespace)
