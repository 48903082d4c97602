"""Reading jobs, their versions and their deployments."""

from collections import defaultdict
from collections.abc import Sequence

from ...state.db import schema
from ...state.reads import Reads
from ...state.snapshot import Snapshot
from ...state.tables import listing
from ...state.tables.gates.linking import gate_of
from ...state.tables.rows import CANARY, DEPLOYED, HEALTHY, UNHEALTHY, AllocRow
from ...state.tables.versions import get_version
from ...structs import Deployment, Job, JobGate
from ...structs.alloc import ClientStatus
from ...structs.faults import Faults
from ..values import ElementCounts, GroupHealth, JobListing, JobOverview, maybe
from .elements import count_elements, require_elements


class JobReads(Reads):
    """The reads of jobs that go beyond a store's own."""

    def find_job(self, job_id: str, *, namespace: str = "default") -> Job | None:
        """Return a job, or None if there is none."""
        return maybe(self.job, job_id, namespace=namespace)

    def job_listing(self, job_id: str, *, namespace: str = "default") -> JobListing:
        """Return a job with its summary and the count of its children."""
        with self._snapshot() as snapshot:
            job = snapshot.job(job_id, namespace=namespace)
            summary = snapshot.job_summary(job_id, namespace=namespace)
            return JobListing(job=job, summary=summary, children=snapshot.children(job))

    def gate(self, job_id: str, *, namespace: str = "default") -> JobGate:
        """Say whether the jobs that a job is `after` hold it back, or have cancelled it."""
        with self._snapshot() as snapshot:
            return gate_of(snapshot, snapshot.job(job_id, namespace=namespace))

    def job_overview(
        self, limit: int | None = None, *, namespace: str = "default", status: str | None = None
    ) -> JobOverview:
        """Count the jobs that match, and give the first."""
        (faults := Faults()).between("limit", limit or 0, 0, 2**62)
        faults.raise_any("the overview")
        with self._snapshot() as snapshot:
            first = [
                JobListing(job=job, summary=summary, children=snapshot.children(job))
                for job, summary in listing.first_jobs(snapshot, limit, namespace, status)
            ]
            counts = listing.counts(snapshot, schema.jobs, namespace, status=status)
            return JobOverview(first=first, by_status=counts)

    def job_version(self, job_id: str, version: int | str, *, namespace: str = "default") -> Job:
        """Return a version of a job by its number or its tag."""
        with self._snapshot() as snapshot:
            return get_version(snapshot, snapshot.job(job_id, namespace=namespace), version)

    def latest_deployment(self, job_id: str, *, namespace: str = "default") -> Deployment | None:
        """Return a job's latest deployment. A job that has been purged has none."""
        with self._snapshot() as snapshot:
            job = snapshot.find_job((namespace, job_id))
            return job and snapshot.latest_deployment(job)

    def job_health(self, job_id: str, *, namespace: str = "default") -> dict[str, GroupHealth]:
        """Count a job's live allocations, by group. A group that has none is left out."""
        with self._snapshot() as snapshot:
            return _health(snapshot.job_rows((namespace, job_id)))

    def job_elements(self, job_id: str, *, namespace: str = "default") -> dict[str, ElementCounts]:
        """Count a batch job's elements by group and outcome, and give the failed ones' indexes."""
        with self._snapshot() as snapshot:
            job = require_elements(snapshot.job(job_id, namespace=namespace), "counted")
            return count_elements(snapshot, job, self._engine.clock.now())

    def deployment_health(self, deployment_id: str) -> dict[str, GroupHealth]:
        """Count the live allocations of a deployment, as `job_health` does those of a job."""
        with self._snapshot() as snapshot:
            return _health(members_of(snapshot, deployment_id))


def members_of(snapshot: Snapshot, deployment_id: str) -> list[AllocRow]:
    """List a deployment's allocations. A version has only one, so no row need be decoded."""
    deployment = snapshot.deployment(deployment_id)
    version = deployment.job_create_index, deployment.job_version
    deployed = (row for row in snapshot.job_rows(deployment.job_key) if row.flags & DEPLOYED)
    return [row for row in deployed if (row.job.create_index, row.job.version) == version]


def _health(rows: Sequence[AllocRow]) -> dict[str, GroupHealth]:
    by_group: defaultdict[str, list[AllocRow]] = defaultdict(list)
    for row in (each for each in rows if not each.terminal):
        by_group[row.group].append(row)
    return {
        name: GroupHealth(
            placed=len(own),
            running=sum(row.client_status is ClientStatus.RUNNING for row in own),
            healthy=sum(bool(row.flags & HEALTHY) for row in own),
            unhealthy=sum(bool(row.flags & UNHEALTHY) for row in own),
            healthy_canaries=sum(bool(row.flags & HEALTHY and row.flags & CANARY) for row in own),
            undecided=[row.id for row in own if not row.flags & (HEALTHY | UNHEALTHY)],
        )
        for name, own in by_group.items()
    }
