"""The reads that a store and a cluster both offer, each in a snapshot of its own."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Concatenate, ParamSpec, Self, TypeVar

from ..structs import Conflict
from .audit import audit
from .db import backup
from .db.location import Location
from .engine import Engine
from .log import commits
from .snapshot import Snapshot

P = ParamSpec("P")
R = TypeVar("R")


def reading(read: Callable[Concatenate[Snapshot, P], R]) -> Callable[Concatenate["Reads", P], R]:
    """Turn a read of a snapshot into a method that takes a snapshot of its own."""

    @wraps(read)
    def method(self: "Reads", /, *arguments: P.args, **options: P.kwargs) -> R:
        with self._snapshot() as snapshot:
            return read(snapshot, *arguments, **options)

    return method


class Reads:
    """The reads of a store. One for a single thing raises NotFound. The namespace `*` is all."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._snapshot: Callable[[], AbstractContextManager[Snapshot]] = engine.snapshot

    def close(self) -> None:
        """Close the store. What was acknowledged is already on disk."""
        self._engine.close()

    def __enter__(self) -> Self:
        """Begin a block, at whose end it is closed."""
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def index(self) -> int:
        """The index of the latest write. It only rises."""
        with self._snapshot() as snapshot:
            return snapshot.index

    def save_snapshot(self, file: Location) -> int:
        """Write what is committed to a new SQLite file, while others go on. Returns its index."""
        return backup.save(self._engine.database, file)

    def restore_snapshot(self, file: Location) -> int:
        """Fill an empty store from a snapshot, whole or not at all. Returns its index."""
        if self._engine.in_transaction:
            raise Conflict("a snapshot cannot be restored inside a batch")
        return backup.restore(file, self._engine.database)

    node = reading(Snapshot.node)
    nodes = reading(Snapshot.nodes)
    node_allocations = reading(Snapshot.node_allocations)
    job = reading(Snapshot.job)
    jobs = reading(Snapshot.jobs)
    job_versions = reading(Snapshot.job_versions)
    job_summary = reading(Snapshot.job_summary)
    job_source = reading(Snapshot.job_source)
    scaling_events = reading(Snapshot.scaling_events)
    allocation = reading(Snapshot.allocation)
    allocations = reading(Snapshot.allocations)
    evaluation = reading(Snapshot.evaluation)
    evaluations = reading(Snapshot.evaluations)
    deployment = reading(Snapshot.deployment)
    deployments = reading(Snapshot.deployments)
    namespace = reading(Snapshot.namespace)
    namespaces = reading(Snapshot.namespaces)
    node_pool = reading(Snapshot.node_pool)
    node_pools = reading(Snapshot.node_pools)
    queue = reading(Snapshot.queue)
    queues = reading(Snapshot.queues)
    topology = reading(Snapshot.topology)
    topologies = reading(Snapshot.topologies)
    reservations = reading(Snapshot.reservations)
    scheduler_config = reading(Snapshot.scheduler_config)
    csi_volume = reading(Snapshot.csi_volume)
    csi_volumes = reading(Snapshot.csi_volumes)
    csi_plugins = reading(Snapshot.csi_plugins)
    host_volumes = reading(Snapshot.host_volumes)
    commits = reading(commits)
    check = reading(audit)
