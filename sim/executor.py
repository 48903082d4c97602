"""The executor of a workload: it ends each allocation when its time is up, and keeps the score."""

import heapq
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs

from ..structs import Allocation, Job, Report
from ..structs.alloc import ClientStatus, DesiredStatus
from ..structs.resources import Charge
from .meter import Meter
from .setting import NAMESPACE


@attrs.define(eq=False)
class WorkloadJob:
    """One job of the workload. Times are microseconds from the start."""

    name: str
    queue: str
    job: Job
    submit: int
    durations: Mapping[str, Sequence[int]]
    """By group: one for each allocation, or one for them all."""
    count: int
    running: int = 0
    complete: int = 0
    wait: int | None = None

    def duration_of(self, alloc: Allocation) -> int:
        own = self.durations[alloc.group]
        return own[alloc.index] if len(own) > 1 else own[0]


class _Live(NamedTuple):
    run: WorkloadJob | None
    """None for the work of the cluster that was copied."""
    queue: str
    charge: Charge


class WorkloadExecutor:
    """Follows the live allocations, and reports each complete when its time is up."""

    def __init__(self, runs: Sequence[WorkloadJob], meter: Meter) -> None:
        self._runs, self._meter = {run.job.id: run for run in runs}, meter
        self._live: dict[str, _Live] = {}
        self._ends: list[tuple[int, int, str]] = []
        self._order = itertools.count()
        self._unreported: list[Report] = []
        self.finished = self.evictions = self.lost = 0

    def observe(self, allocs: Iterable[Allocation], since: int) -> None:
        """Take note of allocations that were written just now, after an index."""
        for alloc in sorted(allocs, key=lambda each: not each.terminal):
            is_known = alloc.id in self._live
            if not (alloc.terminal or is_known):
                self._begin(alloc)
            elif alloc.terminal and (is_known or alloc.create_index > since):
                self.evictions += alloc.desired_status is DesiredStatus.EVICT
                self.lost += alloc.client_status is ClientStatus.LOST
                if is_known:
                    self._end(alloc.id)

    def _begin(self, alloc: Allocation) -> None:
        job = alloc.job
        run = self._runs.get(job.id) if job.namespace == NAMESPACE else None
        live = self._live[alloc.id] = _Live(run, run.queue if run else job.queue, alloc.charge)
        meter = self._meter
        meter.book(live.charge, live.queue, 1)
        if run:
            run.running += 1
            end = meter.now + run.duration_of(alloc)
            heapq.heappush(self._ends, (end, next(self._order), alloc.id))
            if run.wait is None and run.running + run.complete >= run.count:
                run.wait = meter.now - run.submit
                meter.wait(-1)

    def _end(self, alloc_id: str) -> WorkloadJob | None:
        run, queue, charge = self._live.pop(alloc_id)
        self._meter.book(charge, queue, -1)
        if run:
            run.running -= 1
        return run

    def next_end(self) -> int | None:
        ends = self._ends
        while ends and ends[0][2] not in self._live:
            heapq.heappop(ends)
        return ends[0][0] if ends else None

    def end_due(self) -> None:
        while (due := self.next_end()) is not None and due <= self._meter.now:
            alloc_id = heapq.heappop(self._ends)[2]
            self._unreported.append(Report(alloc_id, ClientStatus.COMPLETE))
            if run := self._end(alloc_id):
                run.complete += 1
                self.finished += run.complete == run.count

    def take_reports(self) -> list[Report]:
        reports, self._unreported = self._unreported, []
        return reports
