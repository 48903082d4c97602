"""Opening, shutting and barring gates, as an operation ends.

No scheduler sees a job whose gate is not open. Whatever asked for an evaluation of it, that is
closed here, and a shut job keeps one that is blocked and that nothing wakes. A gate opens in the
operation that ends its last cause, so it costs no commit and no cycle.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence

from ....structs import Evaluation, Job, Outcome
from ....structs.evaluation import EvalStatus, Trigger, canceled, evaluation_for
from ....structs.frozen import EMPTY, amended
from ....structs.ids import Ids
from ....structs.waiting import JobGate
from ...view import WritableView
from ..alloc_reads import JobKey
from ..evals import OPEN_EVALS, read_open_ahead, save_evals
from ..jobs import JOB_ROWS, read_rows
from ..summaries import refresh_jobs
from .linking import new_links, present_outcome
from .links import (
    GATES,
    LinkState,
    dependencies_on,
    note_outcomes,
    pass_gate,
    replace_links,
    standing_of,
    stored_gate,
)


def finish_jobs(tx: WritableView) -> None:
    """Update the jobs that an operation has touched, and all that are after them."""
    if tx.has_logged(GATES):
        _GateKeeper(tx).follow_changes()
    else:
        refresh_jobs(tx)


class _GateKeeper:
    """Follows one operation's changes down the graph, a level at a time."""

    def __init__(self, tx: WritableView) -> None:
        self._tx, self._new_id = tx, Ids(GATES, tx.index, tx.time)
        self._touched = dict(tx.tallies)

    def follow_changes(self) -> None:
        tx = self._tx
        for key in tx.logged_keys(GATES, tx.index):
            self._link(key)
        moved, ready = self._note_purges(), set[JobKey]()
        while tx.tallies or moved or ready:
            if not (tx.tallies or moved):
                # Only now, as an outcome that was met may have been revived on the way.
                self._open(self._dependants(ready))
                ready.clear()
            ready.update(self._hold_back(self._dependants({*tx.tallies, *moved})))
            moved = self._refresh()
        tx.tallies.update(self._touched)

    def _link(self, key: JobKey) -> None:
        tx = self._tx
        if (row := JOB_ROWS.get(tx, key)) is None:
            replace_links(tx, key, ())
            return
        job = tx.spec(row.spec)
        if job.job_modify_index == tx.index and (links := new_links(tx, job)) is not None:
            replace_links(tx, key, links)
            if row.live + tx.tallies[key].live:
                pass_gate(tx, key)

    def _note_purges(self) -> set[JobKey]:
        """A cause that is purged before its end counts as cancelled."""
        deleted = self._tx.logged_keys("job", self._tx.index, deleted=True)
        unended = (each for each in dependencies_on(self._tx, deleted) if not each.outcome)
        outcomes = {(each.namespace, each.cause_id): Outcome.CANCELLED.value for each in unended}
        return note_outcomes(self._tx, outcomes)

    def _dependants(self, keys: Collection[JobKey]) -> list[Job]:
        """List those of these jobs that have yet to pass a gate."""
        tx = self._tx
        read_rows(tx, keys)
        jobs = (tx.spec(row.spec) for key in sorted(keys) if (row := JOB_ROWS.get(tx, key)))
        wanting = (job for job in jobs if job.after and not job.stop)
        gated = [job for job in wanting if standing_of(tx, job.key) != LinkState.PASSED]
        read_open_ahead(tx, [job.key for job in gated])
        return gated

    def _hold_back(self, jobs: Iterable[Job]) -> list[JobKey]:
        """Keep these jobs from the schedulers, but for those that may start. Return those."""
        tx, ready, saving = self._tx, [], list[Evaluation]()
        for job in jobs:
            gate, waiting = stored_gate(tx, job.key), OPEN_EVALS.get(tx, job.key)
            if gate.is_open:
                ready.append(job.key)
                continue
            tx.tallies[job.key].queued = EMPTY
            if gate.state == "shut":
                saving += self._parked(job, gate, waiting)
            else:
                saving += (canceled(each, f"canceled because {gate}") for each in waiting)
        save_evals(tx, saving)
        return ready

    def _parked(
        self, job: Job, gate: JobGate, waiting: Sequence[Evaluation]
    ) -> Iterator[Evaluation]:
        """Yield what leaves a job with one evaluation, which says what it waits for."""
        why, stored = gate.waiting, next((each for each in waiting if each.is_parked), None)
        blocked = {"status": EvalStatus.BLOCKED, "waiting": why, "wait_until": None, "queue": ""}
        parked = stored or evaluation_for(job, self._new_id(), Trigger.DEPENDENCY)
        if (parked := amended(parked, priority=job.priority, **blocked)) != stored:
            yield parked
        for each in waiting:
            if each.id != parked.id:
                yield amended(each, status=EvalStatus.COMPLETE, waiting=why, blocked_eval=parked.id)

    def _open(self, jobs: Iterable[Job]) -> None:
        tx, saving = self._tx, list[Evaluation]()
        met = (each for each in jobs if standing_of(tx, each.key) == LinkState.MET)
        for job in sorted(met, key=lambda each: each.run_index):
            pass_gate(tx, job.key)
            parked = [e for e in OPEN_EVALS.get(tx, job.key) if e.is_parked]
            saving += (amended(each, status=EvalStatus.COMPLETE, waiting=None) for each in parked)
            if len(parked) == len(OPEN_EVALS.get(tx, job.key)):
                saving.append(evaluation_for(job, self._new_id(), Trigger.DEPENDENCY))
        save_evals(tx, saving)

    def _refresh(self) -> set[JobKey]:
        """Update the rows of the jobs touched so far. Return those whose causes have changed."""
        tx = self._tx
        changed = refresh_jobs(tx)
        self._touched |= tx.tallies
        tx.tallies.clear()
        causes = (key for key in changed if _has_an_end(tx, key))
        return note_outcomes(tx, {key: present_outcome(tx, key) for key in causes})


def _has_an_end(tx: WritableView, key: JobKey) -> bool:
    """Whether it can be a cause. One that cannot may have taken the ID of one that could."""
    job = (row := JOB_ROWS.get(tx, key)) and tx.spec(row.spec)
    return bool(job and job.type.finishes and not job.is_parent)
