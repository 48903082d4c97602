"""Reading allocations and evaluations."""

from collections.abc import Iterable

from ...state.reads import Reads
from ...state.snapshot import Snapshot
from ...state.tables import listing
from ...state.tables.alloc_reads import first_job_rows
from ...state.tables.rows import AllocRow
from ...structs import Evaluation
from ...structs.agents import AGENT_ID
from ...structs.alloc import Phase
from ..values import AllocationOverview
from .jobs import members_of

_MOST_RELATED = 100


class AllocationReads(Reads):
    """The reads of allocations and evaluations that go beyond a store's own."""

    def allocation_overview(
        self,
        limit: int | None = None,
        *,
        namespace: str = "*",
        deployment_id: str | None = None,
        job_id: str | None = None,
        node_id: str | None = None,
        eval_id: str | None = None,
        status: str | None = None,
    ) -> AllocationOverview:
        """Count the allocations of a deployment, or else those that match, and give the first."""
        others, total = {"node_id": node_id, "eval_id": eval_id, "client_status": status}, 0
        is_whole_job = namespace != "*" and {*others.values()} == {None}
        with self._snapshot() as snapshot:
            if deployment_id is not None:
                rows = members_of(snapshot, deployment_id)
            elif job_id and limit and is_whole_job:
                rows, total = first_job_rows(snapshot, (namespace, job_id), limit)
            else:
                rows = snapshot.rows_where(namespace, live=False, job_id=job_id, **others)
            rows.sort(key=lambda row: (row.phase, row.job.key, row.group, row.index, -row.seq))
            first, waiting = [row.full for row in rows[:limit]], unreported(snapshot, rows)
            return AllocationOverview(first=first, total=total or len(rows), unreported=waiting)

    def last_allocation_change(
        self, *, namespace: str = "*", job_id: str | None = None, node_id: str | None = None
    ) -> int:
        """Return an index after which none of these allocations has changed. It never falls."""
        with self._snapshot() as snapshot:
            return listing.last_alloc_change(snapshot, namespace, job_id, node_id)

    def open_evaluations(self, job_id: str, *, namespace: str = "default") -> list[Evaluation]:
        """List a job's pending and blocked evaluations, oldest first."""
        with self._snapshot() as snapshot:
            return [*snapshot.open_evaluations((namespace, job_id))]

    def related_evaluations(self, eval_id: str) -> list[Evaluation]:
        """List up to 100 evaluations that one is linked to, however indirectly, nearest first."""
        with self._snapshot() as snapshot:
            reached, seen = [snapshot.evaluation(eval_id)], {eval_id, ""}
            for each in reached:
                for linked in (each.previous_eval, each.next_eval, each.blocked_eval):
                    if linked not in seen and len(reached) <= _MOST_RELATED:
                        seen.add(linked)
                        reached += filter(None, [snapshot.find_evaluation(linked)])
            return reached[1:]


def unreported(snapshot: Snapshot, rows: Iterable[AllocRow]) -> int:
    """Count those that are yet to be started or stopped by an executor that is not Steppe."""
    due = [row for row in rows if row.client_status == "pending" or row.phase == Phase.RELEASING]
    simulated = snapshot.simulated_among({row.node_id for row in due})
    real = snapshot.find_nodes("id", [key for key, is_played in simulated.items() if not is_played])
    unserved = {each.id for each in real if AGENT_ID not in each.attributes}
    return sum(row.node_id in unserved for row in due)
