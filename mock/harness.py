"""The harness: a store, a manual clock and the real applier, with a record of what was planned."""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from itertools import compress
from typing import Any, Self

from ..control import Cluster, ManualClock
from ..control.applier.applier import Applied
from ..control.broker.worker import Rules, Worker
from ..control.values import maybe
from ..scheduler.interface import Check, Context, Scheduler, Scorer
from ..scheduler.order import Order
from ..state import StateStore
from ..state.transaction import Transaction
from ..structs import Allocation, Evaluation, Fault, Job, Node, Plan, Report
from ..structs.alloc import ClientStatus
from ..structs.frozen import EMPTY
from ..structs.job import JobType
from ..structs.names import JobTypeName
from ..structs.syntax.duration import format_duration, parse_duration
from . import fixtures


class Harness:
    """Runs the real schedulers on a temporary store, and records what they plan.

    Set up through `state`, which checks only types, or through `cluster`, which checks all. Each
    method that acts is a step, and raises AssertionError if it gives the store a new fault.
    """

    def __init__(
        self,
        state: StateStore | None = None,
        *,
        checks: Iterable[Check] = (),
        scorers: Iterable[Scorer] = (),
        schedulers: Mapping[JobType, Scheduler] | Mapping[JobTypeName, Scheduler] = EMPTY,
        order: Order | None = None,
    ) -> None:
        """Make a store, or share another harness's `state`. The rest is as for `Cluster.open`."""
        rules = Rules.of(checks, scorers, schedulers, order)
        self._owns_state = state is None
        self.state = state or StateStore(clock=ManualClock())
        """The store, whose writes check only types."""
        engine = self.state.engine
        if not isinstance(engine.clock, ManualClock):
            raise ValueError("a harness needs a store that was opened with a ManualClock")
        self.clock = engine.clock
        """The store's clock, which moves only when told to."""
        self._worker = _Recorder(self, rules)
        self.cluster = Cluster(self._worker)
        """A `Cluster` on the same store, with the same rules."""
        self.plans: list[Plan] = []
        """Those that change an allocation or carry annotations, whether or not they committed."""
        self.evals: list[Evaluation] = []
        """Each evaluation as a scheduler left it."""
        self.created_evals: list[Evaluation] = []
        """The evaluations that plans have created."""
        self.reject_plans = False
        """Set it, and no plan commits; the scheduler is asked to try again."""
        self._last_audit: tuple[int, list[Fault]] = 0, []
        """An index of the store and its faults then, which spares the next step an audit."""

    def close(self) -> None:
        if self._owns_state:
            self.state.close()

    def __enter__(self) -> Self:
        """Begin a block, at whose end it is closed."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _step(self) -> Iterator[None]:
        index, before = self._last_audit
        if index != self.state.index:
            before = self.state.check()
        known = {fault.path for fault in before}
        yield
        _, after = self._last_audit = self.state.index, self.state.check()
        if faults := [fault for fault in after if fault.path not in known]:
            raise AssertionError("\n  ".join(["this step broke the store:", *map(str, faults)]))

    def process(self, scheduler: type[Scheduler], evaluation: Evaluation) -> Evaluation:
        """Run one evaluation, storing it if need be, and return it as it ends."""
        with self._step():
            stored = maybe(self.state.evaluation, evaluation.id)
            if stored is None or stored.terminal:
                self.state.upsert_evaluation(evaluation)
            self._worker.process(evaluation.id, scheduler())
        return self.state.evaluation(evaluation.id)

    def settle(self) -> None:
        """Run every evaluation that is due."""
        with self._step():
            self.cluster.settle()

    def advance(self, span: timedelta | str) -> None:
        """Move the clock on, settling at each moment on the way at which something is due."""
        step = parse_duration(span) if isinstance(span, str) else span
        if step < timedelta(0):
            raise ValueError(f"the clock cannot go back, got {format_duration(step)}")
        end = self.clock.now() + step
        while (due := self.cluster.next_due()) and due <= end:
            self.clock.advance(due - self.clock.now())
            self.settle()
        self.clock.advance(end - self.clock.now())

    def add_node(self, **fields: Any) -> Node:
        """Register `mock.node(**fields)`."""
        with self._step():
            return self.cluster.register_nodes([fixtures.node(**fields)])[0]

    def submit(self, job: Job) -> Job:
        """Register a job, and return it as stored. `settle` places it."""
        with self._step():
            return self.cluster.submit(job).job

    def report(
        self, allocs: Iterable[Allocation], status: ClientStatus | str, healthy: bool | None = None
    ) -> None:
        """Speak for the executor."""
        with self._step():
            self.cluster.report(Report(each.id, ClientStatus(status), healthy) for each in allocs)

    def allocs(self, job: Job | str, *, namespace: str = "default") -> list[Allocation]:
        """List a job's allocations that are not terminal, oldest first."""
        namespace, job_id = (namespace, job) if isinstance(job, str) else job.key
        return [a for a in self.state.allocations(job_id, namespace=namespace) if not a.terminal]


class _Recorder(Worker):
    def __init__(self, harness: Harness, rules: Rules) -> None:
        super().__init__(harness.state.engine, secrets.token_hex(16), rules)
        self._harness = harness

    def crashed(self, context: Context, error: Exception) -> Plan:
        raise error

    def apply_all(self, tx: Transaction, plans: Sequence[Plan]) -> list[Applied]:
        harness = self._harness
        seen = [not plan.empty or plan.annotations is not None for plan in plans]
        taken = seen.index(True) if harness.reject_plans and True in seen else len(plans)
        outcomes = super().apply_all(tx, plans[:taken])
        if taken < len(plans) and all(each.evaluation for each in outcomes):
            outcomes.append(Applied())
        harness.plans += compress(plans[: len(outcomes)], seen)
        harness.evals += [each.evaluation for each in outcomes if each.evaluation]
        harness.created_evals += [created for each in outcomes for created in each.created]
        return outcomes
