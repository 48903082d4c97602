"""What every noun's operations build on: transactions, scheduling, and the store as a whole."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from functools import partial, wraps
from typing import Self, TypeVar, cast

import attrs

from ...scheduler.interface import NewId
from ...state.db.location import Location
from ...state.engine import Engine
from ...state.tables.own_rules import require_rules, required_rules
from ...state.transaction import Transaction
from ...structs.clock import Clock, ManualClock
from ..autoscaling.autoscaler import Autoscaler
from ..batch import Batch, open_batch
from ..broker.broker import Broker
from ..broker.worker import Worker
from ..log_relay import LogRelay
from ..reads.effects import effects_since
from ..reads.reader import Reader
from ..values import Collected, Effects, Submission
from ..watchers import garbage, node_events


class CoreOperations(Reader):
    """The base of each noun's operations."""

    def __init__(self, worker: Worker, *, watch_heartbeats: bool = True) -> None:
        super().__init__(worker.engine)
        self._worker, self._broker, self._autoscaler = worker, Broker(worker), Autoscaler(worker)
        self._guard, self._own_rules = self._broker.guard, self._broker.guard.own
        self._listener = self._broker.listener
        self._listener.looks = watch_heartbeats
        self._relay = LogRelay(self._engine.wake_listeners)

    @contextmanager
    def _writing(self, cause: str) -> Iterator[tuple[Transaction, NewId]]:
        """Begin one write, which takes the next index and is logged under `cause`."""
        with self._engine.operation(cause) as tx:
            yield tx, self._worker.ids(tx.index)
            self._guard.remember(tx)

    @contextmanager
    def batch(self) -> Iterator[Batch]:
        """Make this task's or thread's calls, `settle` included, commit together or not at all.

        Other threads' writes wait until the block ends. Those of other tasks on its event loop
        are refused. Your own statements join it through the `connection` of what it gives.
        """
        with open_batch(self._engine) as batch:
            yield batch

    @contextmanager
    def tracking(self, *, look_back: bool = False) -> Iterator[Callable[[], Effects]]:
        """Open a `batch`, and give a function that tells what the batch has done so far.

        With `look_back`, each `settle` in it looks back.
        """
        with (
            self._listener.looking_back() if look_back else nullcontext(),
            self._engine.snapshot() as before,
            self.batch(),
            self._engine.snapshot() as after,
        ):
            yield partial(effects_since, after.index, before, after)

    def fork(
        self,
        *,
        simulate: bool = False,
        clock: Clock | None = None,
        seed: int | None = None,
        ledger: bool = True,
    ) -> Self:
        """Make a throwaway copy of what is committed, with the same checks, scorers and schedulers.

        Its time stands still unless it is given a clock. With `simulate`, every node in it is a
        simulated one, so that drains and deployments run through with no executor. Without `ledger`
        it may lack the entries that have ended, and is then quicker to make.
        """
        engine = Engine(":memory:", clock or ManualClock(self.now()), create=True)
        try:
            self._engine.copy_to(engine, ledger=ledger)
            worker = Worker(engine, self._worker.seed if seed is None else seed, self._worker.rules)
            with engine.operation("rules") as tx:
                if self._guard.missing(tx):
                    self._guard.warn_of_forecast(tx)
                    require_rules(tx, ())
            if simulate:
                with engine.operation("register") as tx:
                    node_events.simulate_all(tx, worker.ids(tx.index))
            return type(self)(worker)
        except BaseException:
            engine.close()
            raise

    def restore_snapshot(self, file: Location) -> int:
        """Fill an empty store from a snapshot, whole or not at all. Returns its index."""
        index = super().restore_snapshot(file)
        self._listener.note_stopped_servers()
        return index

    def settle(self, *, look_back: bool = False, collect: bool = True) -> int:
        """Do all the work that is due, and return how many evaluations that took.

        A node's silence counts from when this `Cluster` was opened. With `look_back` it counts from
        the node's last heartbeat, for a store whose heartbeats are taken by short-lived processes.
        Without `collect`, garbage is left for `collect_garbage`.
        """
        with self._listener.looking_back() if look_back else nullcontext():
            return self._broker.settle(collect=collect)

    def next_due(self) -> datetime | None:
        """Say when `settle` next has work: the present if some is overdue, None if none waits.

        Garbage collection is not counted. It can wait for whichever `settle` comes next.
        """
        return self._broker.next_due()

    def forget_rules(self) -> list[str]:
        """Let the store be scheduled without the embedder's rules that it remembers; return those.

        A cluster that has rules, as this one may, makes it remember them with its next write.
        """
        with self._engine.operation("rules") as tx:
            if names := sorted(required_rules(tx)):
                require_rules(tx, ())
            return names

    def collect_garbage(self, *, force: bool = True) -> Collected:
        """Delete all that has ended and is no longer needed. Unless forced, only what is old."""
        return garbage.collect(self._engine, force=force)


Method = TypeVar("Method", bound=Callable[..., Submission])
"""With a `ParamSpec`, mypy would lose these methods' signatures in the catalog."""


def submitting(write: Method) -> Method:
    """Have a method return its job as stored: the status is worked out only as a write ends."""

    @wraps(write)
    def method(self: CoreOperations, /, *arguments: object, **options: object) -> Submission:
        with self._engine.transaction() as tx:
            done = write(self, *arguments, **options)
            return attrs.evolve(done, job=tx.find_job(done.job.key))

    return cast("Method", method)
