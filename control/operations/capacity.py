"""`Cluster.capacity`: node arrays, and which of their nodes to start and stop."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import Any, Protocol

import attrs

from ...capacity import Provider, passes
from ...capacity.demand import request_key
from ...capacity.status import capacity_status
from ...state.snapshot import Snapshot
from ...state.tables import capacity as store
from ...state.tables.timers import cancel_timers, set_timers
from ...structs import CapacityConfig, CapacityPlan, CapacityRequest, CapacityStatus
from ...structs.capacity import LEAVING, Granted, ManagedNode
from ...structs.errors import Conflict, NotFound, brief
from ...structs.faults import Faults
from ...structs.frozen import amended
from ...structs.validation.capacity import validate_capacity, validate_request
from ...structs.validation.policies import at_least
from ...structs.validation.typecheck import require_type
from ..autoscaling import arrays
from ..autoscaling.autoscaler import Autoscaler
from ..watchers import boots


class Capacity:
    """The operations on node arrays. Steppe says what to start and stop; a provider does it."""

    def __init__(
        self, autoscaler: Autoscaler, snapshot: Callable[[], AbstractContextManager[Snapshot]]
    ) -> None:
        self._autoscaler, self._engine, self._snapshot = autoscaler, autoscaler.engine, snapshot

    def apply(self, config: CapacityConfig) -> list[str]:
        """Add or replace its arrays and regions, all or none. Returns warnings."""
        validate_capacity(config)
        with self._engine.operation("capacity") as tx:
            return arrays.apply(tx, config)

    def delete_array(self, name: str) -> None:
        """Delete an array that has no nodes."""
        require_type(name, str, "the array's name")
        with self._engine.operation("capacity") as tx:
            arrays.delete(tx, "arrays", name)

    def delete_region(self, name: str) -> None:
        """Lift a region's limits. Its arrays stay."""
        require_type(name, str, "the region's name")
        with self._engine.operation("capacity") as tx:
            arrays.delete(tx, "regions", name)

    def config(self) -> CapacityConfig:
        """Return the arrays, the regions and the cluster's limit."""
        with self._snapshot() as snapshot:
            return store.read_config(snapshot)

    def nodes(self) -> list[ManagedNode]:
        """List the arrays' nodes, as the last capacity pass stored them."""
        with self._snapshot() as snapshot:
            return [*store.read_nodes(snapshot).values()]

    def status(self) -> CapacityStatus:
        """Return each bucket's room and limits, and the state of each node."""
        with self._snapshot() as snapshot:
            return capacity_status(snapshot, self._engine.clock.now())

    def plan(self) -> CapacityPlan:
        """Say what `scale` would start and stop now. It changes nothing; the IDs may differ."""
        with self._snapshot() as snapshot:
            return passes.run_pass(self._autoscaler.context(snapshot)).plan

    def scale(self, provider: Provider) -> CapacityPlan:
        """Store a plan, and carry it out, one call after another. Failures show in `status`."""
        if self._engine.in_transaction and not isinstance(provider, SimulatedProvider):
            raise Conflict("a batch could still be undone, so no provider may be called in one")
        plan = self._autoscaler.store_plan()
        for node in (*plan.stop, *plan.start):
            self._autoscaler.call(provider, node)
        return plan

    def allocate(self, request: CapacityRequest) -> Granted:
        """Claim room, planning nodes for `scale` to start. It is held until `release`.

        Asking again under the same ID asks for what is lacking, or gives up what is too much.
        """
        validate_request(request)
        with self._engine.operation("capacity") as tx:
            before, after, granted = passes.allocate(self._autoscaler.context(tx), request)
            if (known := before.requests.get(request.id)) and _terms(known) != _terms(request):
                raise Conflict(
                    f'request "{request.id}" is held on other terms; release it first',
                    "request",
                    request.id,
                )
            store.save_inventory(tx, before, after)
            return granted

    def release(self, request_id: str) -> None:
        """Give up a request's claims, so that its nodes can fall idle."""
        require_type(request_id, str, "the request's ID")
        with self._engine.operation("capacity") as tx:
            before, key = store.read_inventory(tx), request_key(request_id)
            if request_id not in before.requests:
                raise NotFound(f'there is no request "{brief(request_id)}"', "request", request_id)
            requests = {name: each for name, each in before.requests.items() if name != request_id}
            left = {
                n: {k: c for k, c in own.items() if k != key} for n, own in before.claims.items()
            }
            nodes = {
                node.id: amended(node, idle_since=tx.now)
                for node in before.nodes.values()
                if node.state == "ready" and key in before.claims.get(node.id, ())
            }
            claims = {node: own for node, own in left.items() if own}
            after = before._replace(
                requests=requests, claims=claims, nodes={**before.nodes, **nodes}
            )
            store.save_inventory(tx, before, after)

    def keep_alive(self, node: str, keep: bool = True) -> ManagedNode:
        """Have a node of an array, given by its ID or name, never stopped for being idle."""
        require_type(node, str, "the ID or name")
        require_type(keep, bool, "whether to keep it")
        with self._engine.operation("capacity") as tx:
            nodes = store.read_nodes(tx).values()
            named = (n for n in nodes if node and node in (n.id, n.name, n.registered_id))
            if (found := next(named, None)) is None:
                raise NotFound(f'no array has a node "{brief(node)}"', "node", node)
            if keep and found.state in LEAVING:
                raise Conflict(
                    f'node "{found.name}" is already being stopped: {found.reason}',
                    "node",
                    found.id,
                )
            store.save_managed(tx, [found := amended(found, keep_alive=keep)])
            return found

    def simulate_boot(self, node_id: str, delay: timedelta | None) -> None:
        """Have a booting node register as a simulated one after a delay. None calls that off."""
        (faults := Faults()).name("node_id", node_id)
        faults.raise_any("the boot")
        with self._engine.operation() as tx:
            if delay is None:
                cancel_timers(tx, boots.TIMER, [node_id])
            else:
                set_timers(tx, boots.TIMER, {node_id: tx.now + delay})


class _Scalable(Protocol):
    @property
    def capacity(self) -> Capacity: ...


class SimulatedProvider:
    """A provider whose nodes register as simulated ones, `boot_delay` after it starts them."""

    def __init__(
        self, cluster: _Scalable, *, boot_delay: timedelta = timedelta(seconds=30)
    ) -> None:
        require_type(boot_delay, timedelta, "the boot delay")
        at_least(faults := Faults(), "boot_delay", boot_delay)
        faults.raise_any("the provider")
        self._capacity, self._delay = cluster.capacity, boot_delay

    def start(self, node: ManagedNode, entry: Mapping[str, Any]) -> None:
        """Begin a node's boot."""
        self._capacity.simulate_boot(node.id, self._delay)

    def stop(self, node: ManagedNode) -> None:
        """Call off a node's boot, if it is under way."""
        self._capacity.simulate_boot(node.id, None)


def _terms(request: CapacityRequest) -> CapacityRequest:
    counts = {name: getattr(request, name) and 1 for name in ("slot_count", "node_count")}
    return attrs.evolve(request, **counts)
