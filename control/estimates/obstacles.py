"""What keeps a job waiting in a copy in which all that has a time limit has ended."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import islice

import numpy as np

from ...scheduler.feasibility.stack import Stack
from ...scheduler.plan.builder import PlanBuilder
from ...state.columns.fleet import Mask
from ...state.snapshot import Snapshot
from ...state.tables.alloc_reads import JobKey
from ...state.tables.gates.links import stored_gate
from ...state.tables.rows import AllocRow
from ...structs import Evaluation, Job
from ...structs.queues import lineage
from ...structs.waiting import ExpectedStart, Reason
from ..broker.worker import Worker

_NAMED = 3
_NOT_ROOM = Reason.NEVER_FITS, Reason.SCHEDULER, Reason.HELD


class Obstacles:
    """Names, for each job, the work without a limit that is in its way, or gives another reason."""

    def __init__(self, worker: Worker, snapshot: Snapshot) -> None:
        self._worker, self._view = worker, snapshot
        self._found: dict[JobKey, ExpectedStart] = {}

    def of(self, key: JobKey) -> ExpectedStart:
        """Say why a job has no expected start. One with a shut gate has its cause's obstacles."""
        line = [key]
        while line[-1] not in self._found and (cause := self._awaited(line[-1])):
            line.append(cause)
        last = line.pop()
        found = self._found[last] = self._found.get(last) or self._own(last)
        for each in reversed(line):
            is_endless = self._is_endless(last)
            behind = [last] if is_endless else found.behind
            why = "" if behind else f'it is after job "{last[1]}", which is not expected to end'
            found = self._found[last := each] = _no_start(each, behind, why)
        return found

    def _awaited(self, key: JobKey) -> JobKey | None:
        gate = stored_gate(self._view, key)
        return (key[0], gate.causes[0].job) if gate.state == "shut" else None

    def _is_endless(self, key: JobKey) -> bool:
        return bool((row := self._view.job_row(key)) and row.live)

    def _own(self, key: JobKey) -> ExpectedStart:
        view = self._view
        if not (gate := stored_gate(view, key)).is_open:
            cause = gate.causes[0]
            why = f'it starts only if job "{cause.job}" {cause.awaited}, which is not expected'
            return _no_start(key, (), why)
        job, waiting = view.find_job(key), view.open_evaluations(key)
        if job is None or not waiting:
            return _no_start(key, (), "it will have nothing to place")
        why = waiting[-1].waiting
        if why and why.reason in _NOT_ROOM:
            return _no_start(key, (), str(why))
        behind = [*islice(self._in_the_way(job, waiting[-1]), _NAMED)]
        other = str(why or "it would not fit even if the ready and eligible nodes were empty")
        return _no_start(key, behind, "" if behind else other)

    def _in_the_way(self, job: Job, evaluation: Evaluation) -> Iterator[JobKey]:
        """Yield the jobs that hold what it lacks, those that hold the most first."""
        context = self._worker.context(self._view, evaluation, self._worker.engine.clock.now())
        lacking = [each for each in job.groups if evaluation.queued.get(each.name)] or job.groups
        stack = Stack(PlanBuilder(context), job, lacking[0])
        if (why := evaluation.waiting) and why.is_bound:
            queues = self._view.queue_tree().queues
            own = {n for n, q in queues.items() if queues.get(why.queue) in lineage(queues, q)}
            return self._holders(stack, lambda holder, _: holder.queue in own)
        nodes: Mask = stack.copies_if_empty > 0
        return self._holders(stack, lambda _, rows: bool(nodes[rows].any()))

    def _holders(
        self, stack: Stack, counts: Callable[[Job, Sequence[int]], bool]
    ) -> Iterator[JobKey]:
        jobs, amounts = self._running
        cpu, memory, gpus = amounts.T
        order = np.lexsort((-memory, -cpu, -gpus * bool(stack.ask.gpus)))
        return (jobs[at][0].key for at in order if counts(*jobs[at]))

    @cached_property
    def _running(self) -> tuple[list[tuple[Job, list[int]]], np.ndarray]:
        """The jobs that still run, each with the rows of its nodes; and what each holds."""
        rows, by_job = self._view.fleet.rows, defaultdict[JobKey, list[AllocRow]](list)
        for each in self._view.holders([*rows]):
            by_job[each.job.key].append(each)
        running = [own for _, own in sorted(by_job.items())]
        jobs = [(own[0].job, [rows[each.node_id] for each in own]) for own in running]
        amounts = [np.sum([each.charge[:3] for each in own], axis=0) for own in running]
        return jobs, np.array(amounts, np.int64).reshape(-1, 3)


def _no_start(key: JobKey, behind: Sequence[JobKey], reason: str) -> ExpectedStart:
    return ExpectedStart(namespace=key[0], job_id=key[1], behind=behind, reason=reason)
