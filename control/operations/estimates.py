"""The operation that says when waiting jobs should start."""

from collections.abc import Iterable, Sequence

from ...capacity.booting import BootingNodes
from ...structs import ExpectedStart
from ...structs.faults import Faults
from ...structs.validation.typecheck import require_type
from ..broker.worker import Worker
from ..estimates.estimator import Estimator
from ..values import JobKey
from .core import CoreOperations

_LONGEST = 30


class EstimateOperations(CoreOperations):
    """Looking ahead."""

    def __init__(self, worker: Worker, *, watch_heartbeats: bool = True) -> None:
        super().__init__(worker, watch_heartbeats=watch_heartbeats)
        self._estimator = Estimator(worker)

    def close(self) -> None:
        """Close the store."""
        super().close()
        self._estimator.close()

    def expected_starts(
        self, keys: Iterable[JobKey], *, timeout: float = 5
    ) -> dict[JobKey, ExpectedStart]:
        """Say when each of these jobs, by namespace and ID, should start. Only those that wait.

        It runs the scheduler forward on a copy, and gives up after `timeout` seconds. While nothing
        changes, the next call goes on from there.
        """
        require_type(listed := [*keys], Sequence[JobKey], "the list of jobs")
        require_type(timeout, int | float, "the timeout")
        faults = Faults()
        faults.refuse(
            not 0 <= timeout <= _LONGEST, "timeout", f"must be from 0 to {_LONGEST} seconds"
        )
        faults.raise_any("the request for expected starts")
        with self._snapshot() as snapshot:
            self._guard.warn_of_forecast(snapshot)
            starts = self._estimator.expected_starts(snapshot, [*map(tuple, listed)], timeout)
            booting = BootingNodes(self._worker.bare_context(snapshot, self.now()))
            return {key: booting.expected(each) for key, each in starts.items()}
