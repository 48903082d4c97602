"""The cluster that a simulation starts from: an empty one, or a copy of the store."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ...control import Cluster, ManualClock
from ...control.store_files import temporary_copy
from ...structs import NotFound, StoreError
from ..common import store


@contextmanager
def starting_cluster(from_store: bool, seed: int) -> Iterator[Cluster]:
    """Open it. A copy's clock is at its last write, so that one store gives one output."""
    with ExitStack() as exits:
        location, written = ":memory:", None
        try:
            if from_store:
                location, written = exits.enter_context(temporary_copy(store.location()))
        except NotFound as error:
            raise StoreError(f"{error}; name one with `steppe --db PATH simulate`") from None
        clock = ManualClock(written) if written else ManualClock()
        yield exits.enter_context(Cluster.open(location, clock=clock, seed=seed))
