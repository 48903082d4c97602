"""Waiting for jobs: for batch jobs to end, and for whatever happens next to one."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar
from zlib import crc32

from ...state.reads import Reads
from ...state.snapshot import Snapshot
from ...state.tables.alloc_states import job_rows_since
from ...state.tables.outcomes import JobStanding, job_standings
from ...state.tables.queries import text
from ...state.topics import job_topic
from ...structs import Conflict, Outcome, TimedOut
from ...structs.errors import brief
from ...structs.faults import Faults
from ...structs.validation.typecheck import require_type
from ..values import JobProgress
from .waiting import wait_until

R = TypeVar("R")


class JobWaits(Reads):
    """The reads that wait for jobs. They schedule nothing: a server or another thread must."""

    def wait(
        self, job_ids: Iterable[str], *, namespace: str = "default", timeout: float | None = None
    ) -> dict[str, Outcome]:
        """Wait until these batch jobs have all ended, and return each one's outcome by its ID.

        It answers for a collected job too. It raises TimedOut after `timeout` seconds, NotFound
        for a job that is unknown or purged, and Conflict for one that never ends. Inside a batch
        it raises Conflict rather than wait.
        """
        is_list = isinstance(job_ids, Iterable) and not isinstance(job_ids, str)
        require_type(
            ids := [*job_ids] if is_list else job_ids, Sequence[str], "the list of job IDs"
        )
        return self._wait_for(_JobWatch(namespace, [*ids]).look, timeout)

    def job_progress(
        self,
        job_id: str,
        since: int = 0,
        *,
        namespace: str = "default",
        timeout: float | None = None,
    ) -> JobProgress:
        """Wait until a job, its allocations or its open evaluations have changed after an index.

        Give the `index` of each answer as the next `since`. It raises TimedOut as `wait` does.
        """
        require_type(since, int, "the index")
        (faults := Faults()).between("since", since, 0, 2**62)
        faults.raise_any("the request for progress")

        def look(snapshot: Snapshot) -> JobProgress:
            job = snapshot.job(job_id, namespace=namespace)
            rows, waiting = (
                job_rows_since(snapshot, job.key, since),
                snapshot.open_evaluations(job.key),
            )
            if not rows and all(each.modify_index <= since for each in (job, *waiting)):
                topics = [job_topic(job.key, kind) for kind in ("job", "job_summary")]
                raise TimedOut(f'job "{job.id}" has not changed', topics)
            allocs = [row.full for row in rows]
            return JobProgress(
                index=snapshot.index, job=job, allocations=allocs, evaluations=waiting
            )

        return self._wait_for(look, timeout)

    def _wait_for(self, look: Callable[[Snapshot], R], timeout: float | None) -> R:
        def look_now() -> R:
            try:
                with (self._snapshot if timeout == 0 else self._engine.snapshot)() as snapshot:
                    return look(snapshot)
            except TimedOut as waiting:
                if timeout != 0 and self._engine.in_transaction:
                    raise Conflict(f"{waiting}, and cannot while this batch is open") from None
                raise

        return wait_until(self._engine, look_now, timeout)


class _JobWatch:
    """Follows some jobs to their ends. It remembers those, so a job may then be purged.

    It watches one job at a time, drawn by its ID, and reads the others once that has ended. So in
    whatever order n jobs end, it reads them about log n times.
    """

    def __init__(self, namespace: str, job_ids: Sequence[str]) -> None:
        self._namespace, self._ids = text(namespace), job_ids
        self._left = sorted({*map(text, job_ids)}, key=lambda each: crc32(each.encode()))
        self._outcomes: dict[str, Outcome] = {}
        self._has_read_all = False

    def look(self, snapshot: Snapshot) -> dict[str, Outcome]:
        """Return each job's outcome, or raise TimedOut if any has none yet."""
        if not self._has_read_all or self._note_ends(snapshot, self._left[:1]):
            self._note_ends(snapshot, self._left)
            self._left = [each for each in self._left if each not in self._outcomes]
            self._has_read_all = True
        if self._left:
            message = f'job "{brief(self._left[0])}" has not ended'
            raise TimedOut(message, [job_topic((self._namespace, self._left[0]))])
        return {each: self._outcomes[each] for each in self._ids}

    def _note_ends(self, snapshot: Snapshot, ids: Sequence[str]) -> bool:
        """Return whether any of these has ended."""
        known, standings = len(self._outcomes), job_standings(snapshot, self._namespace, ids)
        for job_id in ids:
            own = standings.get(job_id)
            if own and own.status == "dead" and own.outcome:
                self._outcomes[job_id] = Outcome(own.outcome)
            elif not own and (past := self._collected(snapshot, job_id)):
                self._outcomes[job_id] = past
            elif not (own and _is_under_way(own)):
                self._require_ending(snapshot, job_id)
        return len(self._outcomes) > known

    def _collected(self, snapshot: Snapshot, job_id: str) -> Outcome | None:
        past = snapshot.find_past_job((self._namespace, job_id))
        return past.outcome if past else None

    def _require_ending(self, snapshot: Snapshot, job_id: str) -> None:
        job = snapshot.job(job_id, namespace=self._namespace)
        if job.is_parent:
            problem = "only launches other jobs; wait for one of those"
        elif not job.type.finishes:
            problem = f"is a {job.type} job, which has no outcome; only batch jobs end"
        else:
            return
        raise Conflict(f'job "{job.id}" {problem}', "job", job.id, job.namespace)


def _is_under_way(job: JobStanding) -> bool:
    """A parent is running with no allocation, until it is dead."""
    return job.type in ("batch", "sysbatch") and (job.status == "pending" or job.live > 0)
