"""Every job in a few fields: what a list that is searched and sorted needs of each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from ...capacity.booting import BootingNodes
from ...state.db import schema
from ...state.snapshot import Snapshot
from ...state.tables import directory, listing
from ...state.tables.jobs import unpack_summary
from ...structs import GroupSummary, Job, Outcome, Waiting
from ...structs.job import JobStatus
from ...structs.waiting import Reason
from ..broker.worker import Worker
from ..values import JobBrief, JobKey, lacking
from .core import CoreOperations


class BriefOperations(CoreOperations):
    """The read of many jobs at once."""

    def __init__(self, worker: Worker, *, watch_heartbeats: bool = True) -> None:
        super().__init__(worker, watch_heartbeats=watch_heartbeats)
        self._briefs = _Briefs()

    def job_briefs(
        self, *, namespace: str = "default", job_id: str | None = None
    ) -> list[JobBrief]:
        """Sum up each job, or the one with this ID, with why and since when it waits.

        It takes far less than `jobs`, as it decodes no task, and remembers what has not changed.
        """
        with self._snapshot() as snapshot:
            briefs = self._briefs.read(snapshot, namespace, job_id)
            booting = BootingNodes(self._worker.bare_context(snapshot, self.now()))
            for at, each in enumerate(briefs):
                if each.waiting and each.waiting.reason is Reason.NEVER_FITS:
                    briefs[at] = each._replace(waiting=booting.corrected(each.key, each.waiting))
            return briefs


class _Briefs:
    """Each job's last brief, with a hash of the rows that it was made of.

    So any thread may use it, at any index.
    """

    def __init__(self) -> None:
        self._by_job: dict[JobKey, tuple[int, JobBrief]] = {}

    def read(self, snapshot: Snapshot, namespace: str, job_id: str | None) -> list[JobBrief]:
        bodies = defaultdict[JobKey, tuple[bytes, ...]](tuple)
        for own_namespace, own_id, body in directory.open_bodies(snapshot, namespace, job_id):
            bodies[own_namespace, own_id] += (body,)
        briefs, changed = [], []
        for row in directory.standings(snapshot, namespace, job_id):
            key = row[0], row[1]
            mark, known = hash((*row, bodies.get(key))), self._by_job.get(key)
            if known and known[0] == mark:
                briefs.append(known[1])
            else:
                changed.append((key, mark, row[2:]))
        jobs = directory.slim_jobs(snapshot, {row[0] for *_, row in changed})
        summary = cache(unpack_summary)  # most jobs have one of a few
        for key, mark, (ref, status, outcome, packed) in changed:
            briefs.append(brief := _brief(jobs[ref], status, outcome, summary(packed), bodies[key]))
            self._by_job[key] = mark, brief
        if changed and len(self._by_job) > 2 * sum(listing.counts(snapshot, schema.jobs).values()):
            self._by_job.clear()  # most have been collected
        return sorted(briefs, key=lambda each: each[:2])


def _brief(
    job: Job,
    status: str,
    outcome: str,
    summary: Mapping[str, GroupSummary],
    bodies: Sequence[bytes],
) -> JobBrief:
    return JobBrief(
        namespace=job.namespace,
        id=job.id,
        name=job.name,
        type=job.type,
        user=job.user,
        queue=job.queue,
        priority=job.priority,
        status=JobStatus(status),
        outcome=Outcome(outcome) if outcome and status == "dead" else None,
        stop=job.stop,
        is_parent=job.is_parent,
        submit_time=job.submit_time,
        placed=sum(each.starting + each.running + each.unknown for each in summary.values()),
        lacking=lacking(job, summary),
        **_wait(bodies),
    )


def _wait(bodies: Sequence[bytes]) -> dict[str, Any]:
    """Give a brief's fields that come from the job's open evaluations."""
    fields: dict[str, Any] = {}
    for evaluation, is_hopeless, obstacles in map(directory.slim_evaluation, bodies):
        if evaluation.status == "blocked":
            plain = Waiting(reason=Reason.NEVER_FITS if is_hopeless else Reason.NO_CAPACITY)
            fields |= {"waiting": evaluation.waiting or plain, "obstacles": tuple(obstacles)}
            fields |= {"since": evaluation.began}
        elif not evaluation.wait_until:
            fields = {"is_due": True, "since": evaluation.began} | fields
    return fields
