"""Replaying a workload: the real scheduler on a copy of a cluster, from one event to the next."""

import logging
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import attrs

from ..control import Cluster, ManualClock
from ..control.collector import collector_paused
from ..control.operations.submitting import submit_prepared
from ..control.watchers import garbage
from ..control.watchers.node_events import hear_reports
from ..state.columns.table import NodeTable
from ..state.snapshot import Snapshot
from ..state.tables.listing import allocs_written_after, any_open_evaluation
from ..structs import Arrival, Job, SimulationResult
from ..structs.validation.faults import Faults
from . import setting
from .executor import Executor, Run
from .failures import Failures
from .fragments import Fragments
from .headroom import Headroom, NoHeadroom, looks_roomy, only_room_matters
from .idle_settings import idle_settings
from .meter import Meter, span_of, waits_of
from .scaling import Scaling
from .variant import Variant

Progress = Callable[[int, int], None]

_log = logging.getLogger("steppe.sim")

_MICROSECOND = timedelta(microseconds=1)
_PATIENCE = timedelta(days=1) // _MICROSECOND
"""How long jobs that wait are given, once no other job of the workload runs or is to come."""
_STEPS_TOGETHER = 256
_JOBS_BETWEEN_COLLECTIONS = 20_000
_MOST_STUCK = 10
_MOST_FAILURES = 100_000
_AS_IT_IS = Variant()


def simulate(
    cluster: Cluster,
    workload: Sequence[Arrival],
    variant: Variant = _AS_IT_IS,
    *,
    seed: int = 0,
    progress: Progress | None = None,
) -> SimulationResult:
    """Replay a workload on a copy of a cluster, which itself stays untouched.

    `progress` is told now and then how many jobs have finished, and how many there are. What had
    to be assumed, and any setting that has no effect, is logged as a warning.
    """
    setting.check(workload, variant, seed)
    clock = ManualClock(cluster._engine.clock.now())
    tell = _never_back(progress)
    with setting.copy_of(cluster, variant, seed, clock) as copy:
        arrivals, jobs, warnings = setting.prepare(copy, sorted(workload, key=lambda e: e.submit))
        for warning in (*warnings, *idle_settings(copy, arrivals, jobs, variant)):
            _log.warning("%s", warning)
        runs, fragments = _runs(arrivals, jobs, variant.compress), Fragments(arrivals)
        if (
            not variant.mean_time_to_failure
            and only_room_matters(copy, (run.job for run in runs))
            and looks_roomy(copy, arrivals, variant.compress)
        ):
            with suppress(NoHeadroom):
                fresh = [attrs.evolve(each) for each in runs]
                return _Unstored(copy, fresh, fragments, variant).run(seed, tell)
            copy._engine.caches.clear()
        return _Stored(copy, runs, fragments, variant, clock, seed).run(tell)


def _never_back(progress: Progress | None) -> Progress:
    """A run may have to start again, with the store."""
    most = 0

    def tell(finished: int, jobs: int) -> None:
        nonlocal most
        most = max(most, finished)
        if progress:
            progress(most, jobs)

    return tell


def _runs(arrivals: Sequence[Arrival], jobs: Sequence[Job], compress: float) -> list[Run]:
    return [
        Run(
            each.name,
            job.queue or each.queue,
            job,
            round(each.submit // _MICROSECOND / compress),
            each.duration // _MICROSECOND,
            each.count,
        )
        for each, job in zip(arrivals, jobs, strict=True)
    ]


class _Replay(ABC):
    """From one event to the next. Times are microseconds from the start."""

    def __init__(
        self, cluster: Cluster, runs: Sequence[Run], fragments: Fragments, variant: Variant
    ) -> None:
        self._cluster, self._engine, self._variant = cluster, cluster._engine, variant
        self._start = self._engine.clock.now()
        self._runs, self._to_come = runs, deque(runs)
        self._ideal_end = max((run.submit + run.duration for run in runs), default=0)
        self._meter, self._fragments = Meter(self._ideal_end), fragments
        self._executor = Executor(runs, self._meter)
        self._next_look = 0

    @abstractmethod
    def _table(self) -> NodeTable:
        """Without the allocations that have ended."""

    def _meet_running_work(self, snapshot: Snapshot) -> None:
        self._executor.observe(snapshot.holders(snapshot.fleet.rows), snapshot.index)

    def _next_arrival(self) -> int | None:
        return self._to_come[0].submit if self._to_come else None

    def _next_work(self) -> int | None:
        return _soonest(self._executor.next_end(), self._next_arrival())

    def _go_to(self, time: int) -> None:
        if time > self._next_look:
            self._look_at_fragments(time)
        self._meter.now = time
        self._executor.end_due()

    def _look_at_fragments(self, before: int) -> None:
        """At even intervals, and so not only when something happens. It is too slow for each."""
        self._meter.note_fragments(self._fragments.part(self._table()))
        interval = self._meter.timeline.width // 2
        self._next_look = -(-before // interval) * interval

    def _take_arrivals(self) -> list[Job]:
        jobs = []
        while self._to_come and self._to_come[0].submit <= self._meter.now:
            jobs.append(self._to_come.popleft().job)
        if jobs:
            self._meter.wait(len(jobs))
        return jobs

    def _result(self, seed: int) -> SimulationResult:
        executor, variant, by_queue = self._executor, self._variant, defaultdict(list)
        for run in self._runs:
            by_queue[run.queue].append(run.wait)
        return SimulationResult(
            variant=variant.name,
            algorithm=str(self._cluster.scheduler_config().algorithm),
            seed=seed,
            compress=variant.compress,
            jobs=len(self._runs),
            finished=executor.finished,
            waits=waits_of([run.wait for run in self._runs]),
            waits_by_queue={name: waits_of(own) for name, own in sorted(by_queue.items())},
            evictions=executor.evictions,
            lost=executor.lost,
            **self._meter.totals(),
        )


def _soonest(*times: int | None) -> int | None:
    return min((each for each in times if each is not None), default=None)


class _Unstored(_Replay):
    """The same result as `_Stored`, sooner, or else `NoHeadroom`. It changes no cluster."""

    _headroom: Headroom

    def run(self, seed: int, progress: Progress) -> SimulationResult:
        with self._engine.snapshot() as snapshot:
            self._headroom, going = Headroom(self._cluster, snapshot), True
            self._meet_running_work(snapshot)
            self._meter.offer(snapshot.fleet)
            self._place_arrivals()
            while going:
                progress(self._executor.finished, len(self._runs))
                with collector_paused():
                    going = all(self._step() for _ in range(_STEPS_TOGETHER))
        progress(self._executor.finished, len(self._runs))
        return self._result(seed)

    def _table(self) -> NodeTable:
        return self._headroom.table

    def _step(self) -> bool:
        if (time := self._next_work()) is None:
            return False
        self._go_to(time)
        self._headroom.release(each.alloc_id for each in self._executor.take_reports())
        self._place_arrivals()
        return True

    def _place_arrivals(self) -> None:
        now = self._start + span_of(self._meter.now)
        for alloc in self._headroom.place(self._take_arrivals(), now):
            self._executor.begin(alloc.id, alloc.job, alloc.resources.charge)


class _Stored(_Replay):
    """Everything goes through the copy's store, broker and applier, as it would in a server."""

    def __init__(
        self,
        cluster: Cluster,
        runs: Sequence[Run],
        fragments: Fragments,
        variant: Variant,
        clock: ManualClock,
        seed: int,
    ) -> None:
        super().__init__(cluster, runs, fragments, variant)
        self._clock, self._seed = clock, seed
        self._failures = _failures(variant, seed, self._ideal_end, len(cluster.nodes()))
        has_arrays = cluster.capacity.config().arrays
        self._scaling = Scaling(cluster, variant.boot_delay) if has_arrays else None
        self._ends_matter = has_arrays or cluster.scheduler_config().usage is not None
        self._index, self._nodes_index = 0, -1
        self._store_due: int | None = 0
        self._anything_waits = True
        self._last_work = 0

    def run(self, progress: Progress) -> SimulationResult:
        executor, collected, going = self._executor, 0, True
        with self._engine.snapshot() as snapshot:
            self._meet_running_work(snapshot)
            self._index = snapshot.index
        self._do_what_is_due()
        while going:
            progress(executor.finished, len(self._runs))
            with collector_paused(), self._cluster.batch():
                going = all(self._step() for _ in range(_STEPS_TOGETHER))
            # Every five simulated minutes, as in a server, it would take most of the time.
            if executor.finished >= collected + _JOBS_BETWEEN_COLLECTIONS:
                collected = executor.finished
                garbage.collect(self._engine, force=False)
        progress(executor.finished, len(self._runs))
        stuck = [run for run in self._runs if run.complete < run.count][:_MOST_STUCK]
        return attrs.evolve(
            self._result(self._seed),
            stuck={run.name: self._why(run) for run in stuck},
            node_failures=self._failures.count,
            nodes_started=self._scaling.started if self._scaling else 0,
        )

    def _since_start(self, moment: datetime | None) -> int | None:
        return moment and (moment - self._start) // _MICROSECOND

    def _next_time(self) -> int | None:
        work = self._next_work()
        scaling = self._since_start(self._scaling.due) if self._scaling else None
        soonest = _soonest(work, scaling, self._store_due, self._failures.next_due())
        if work is not None:
            self._last_work = soonest or 0
            return soonest
        if self._executor.finished == len(self._runs) and scaling is None:
            return None
        patience = _PATIENCE + self._failures.longest_outage
        return soonest if soonest is not None and soonest <= self._last_work + patience else None

    def _step(self) -> bool:
        """False at the end."""
        if (time := self._next_time()) is None:
            self._report()
            return False
        passed = span_of(time - self._meter.now)
        self._go_to(time)
        self._clock.advance(passed)
        # While nothing waits, an ending changes nothing until the next event, and is told then.
        others = self._next_arrival(), self._store_due, self._failures.next_due()
        if self._anything_waits or self._ends_matter or time in others:
            self._do_what_is_due()
        return True

    def _table(self) -> NodeTable:
        self._report()
        with self._engine.snapshot() as snapshot:
            return snapshot.table

    def _report(self) -> None:
        if reports := self._executor.take_reports():
            with self._cluster._writing("report") as (tx, new_id):
                hear_reports(tx, reports, new_id)

    def _do_what_is_due(self) -> None:
        self._report()
        self._failures.fire_due(self._cluster, self._meter.now)
        submit_prepared(self._cluster._worker, self._take_arrivals())
        nodes_changed = self._settle()
        while (scaling := self._scaling) and scaling.step(
            self._clock.now(), has_demand=self._anything_waits, nodes_changed=nodes_changed
        ):
            self._meter.pay_for(scaling.nodes())
            nodes_changed = self._settle()
        if scaling and nodes_changed:
            self._meter.pay_for(scaling.nodes())

    def _settle(self) -> bool:
        """Whether any node has changed."""
        self._cluster._broker.settle(collect=False)
        self._store_due = self._since_start(self._cluster.next_due())
        with self._engine.snapshot() as snapshot:
            self._executor.observe(allocs_written_after(snapshot, self._index), self._index)
            self._index, self._anything_waits = snapshot.index, any_open_evaluation(snapshot)
            if changed := snapshot.head["nodes_index"] != self._nodes_index:
                self._nodes_index = snapshot.head["nodes_index"]
                self._meter.offer(snapshot.fleet)
                self._failures.watch(snapshot.fleet, self._meter.now)
        return changed

    def _why(self, run: Run) -> str:
        cluster, job = self._cluster, run.job
        for unmet in cluster.capacity.plan().unmet if self._scaling else ():
            if (unmet.namespace, unmet.job_id) == job.key:
                return f"{unmet.reason.replace('_', ' ')}: {unmet.detail}"
        return str(cluster.explain(job.id, namespace=job.namespace))


def _failures(variant: Variant, seed: int, until: int, nodes: int) -> Failures:
    mean = (variant.mean_time_to_failure or timedelta(0)) // _MICROSECOND
    repair, faults = variant.repair_time // _MICROSECOND, Faults()
    if mean and (expected := max(nodes, 1) * until // (mean + repair)) > _MOST_FAILURES:
        words = f"would make about {expected:,} failures; the most is {_MOST_FAILURES:,}"
        faults.add("mean_time_to_failure", words)
    faults.raise_any("the variant")
    return Failures(seed, mean or None, repair, until)
