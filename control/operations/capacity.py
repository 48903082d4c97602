"""`Cluster.capacity`: node arrays, and which of their nodes to start and stop."""

import attrs

from ...capacity import Provider, passes
from ...capacity.demand import request_key
from ...capacity.status import capacity_status
from ...scheduler.interface import Context
from ...state.snapshot import Snapshot
from ...state.tables import capacity as store
from ...state.transaction import Transaction
from ...structs import (
    CapacityConfig,
    CapacityPlan,
    CapacityRequest,
    CapacityStatus,
    Conflict,
    Granted,
    ManagedNode,
    NotFound,
)
from ...structs.capacity import LEAVING
from ...structs.frozen import amended
from ...structs.validation.capacity import validate_capacity, validate_request
from ...structs.validation.faults import brief
from ...structs.validation.typecheck import require_type
from ..autoscaling import arrays
from ..autoscaling.autoscaler import close_if_idle, start_node, stop_node
from ..broker.worker import Worker
from ..collector import collector_paused
from ..watchers.boots import SimulatedProvider


class Capacity:
    """Steppe works out what to start and stop, and `scale` has a provider do it."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self._engine = worker, worker.engine
        self._calls: dict[str, object] = {}
        """By node, for the calls to a provider that this process has under way."""

    def apply(self, config: CapacityConfig) -> list[str]:
        """Add or replace its arrays and regions, all or none. Returns warnings."""
        validate_capacity(config)
        with self._engine.operation("capacity") as tx:
            return arrays.apply(tx, config)

    def delete_array(self, name: str) -> None:
        """Refused while it has nodes."""
        require_type(name, str, "the array's name")
        with self._engine.operation("capacity") as tx:
            arrays.delete(tx, "arrays", name)

    def delete_region(self, name: str) -> None:
        """Lift its limits. Its arrays stay."""
        require_type(name, str, "the region's name")
        with self._engine.operation("capacity") as tx:
            arrays.delete(tx, "regions", name)

    def config(self) -> CapacityConfig:
        with self._engine.snapshot() as snapshot:
            return store.read_config(snapshot)

    def status(self) -> CapacityStatus:
        with self._engine.snapshot() as snapshot:
            return capacity_status(snapshot, self._engine.clock.now())

    def plan(self) -> CapacityPlan:
        """What `scale` would start and stop now. It changes nothing, and the IDs may differ."""
        with collector_paused(), self._engine.snapshot() as snapshot:
            return passes.run_pass(self._context(snapshot)).plan

    def scale(self, provider: Provider) -> CapacityPlan:
        """Store a plan, and carry it out, one call after another. Failures show in `status`."""
        if self._engine.in_transaction and not isinstance(provider, SimulatedProvider):
            raise Conflict("a batch could still be undone, so no provider may be called in one")
        plan = self._store_plan()
        for node in (*plan.stop, *plan.start):
            self._call(provider, node)
        return plan

    def allocate(self, request: CapacityRequest) -> Granted:
        """Claim room, planning nodes for `scale` to start. It is held until `release`.

        Asking again under the same ID asks for what is lacking, or gives up what is too much.
        """
        validate_request(request)
        with collector_paused(), self._engine.operation("capacity") as tx:
            before, after, granted = passes.allocate(self._context(tx), request)
            if (known := before.requests.get(request.id)) and _terms(known) != _terms(request):
                raise Conflict(f'request "{request.id}" is held on other terms; release it first')
            store.save_inventory(tx, before, after)
            return granted

    def release(self, request_id: str) -> None:
        """Give up a request's claims, so that its nodes can fall idle."""
        require_type(request_id, str, "the request's ID")
        with self._engine.operation("capacity") as tx:
            before, key = store.read_inventory(tx), request_key(request_id)
            if request_id not in before.requests:
                raise NotFound(f'there is no request "{brief(request_id)}"')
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
            found = next(
                (n for n in nodes if node and node in (n.id, n.name, n.registered_id)), None
            )
            if found is None:
                raise NotFound(f'no array has a node "{brief(node)}"')
            if keep and found.state in LEAVING:
                raise Conflict(f'node "{found.name}" is already being stopped: {found.reason}')
            store.save_managed(tx, [found := amended(found, keep_alive=keep)])
            return found

    def _context(self, snapshot: Snapshot) -> Context:
        context = self._worker.bare_context(snapshot, self._engine.clock.now())
        return attrs.evolve(context, new_id=self._worker.ids("capacity", snapshot.index))

    def _store_plan(self) -> CapacityPlan:
        """It is made outside the write lock, and again inside it if it has been overtaken."""
        with collector_paused():
            with self._engine.snapshot() as snapshot:
                outcome, index = passes.run_pass(self._context(snapshot)), snapshot.index
            if outcome.after == outcome.before:
                return outcome.plan
            with self._engine.operation("capacity") as tx:
                stale = tx.head["nodes_index"] > index or store.changed_since(tx, index)
                if stale or not _save(tx, outcome):
                    _save(tx, outcome := passes.run_pass(self._context(tx)))
            return outcome.plan

    def _call(self, provider: Provider, node: ManagedNode) -> None:
        """A node is not stopped while its start hangs, as that might yet make a machine."""
        if self._calls.setdefault(node.id, mine := object()) is mine:
            try:
                (stop_node if node.state in LEAVING else start_node)(
                    self._worker, provider, node.id
                )
            finally:
                del self._calls[node.id]


def _save(tx: Transaction, outcome: passes.Outcome) -> bool:
    """Unless a node that it stops has since been given work or a host volume."""
    if is_sound := close_if_idle(tx, outcome.plan.stop):
        store.save_inventory(tx, outcome.before, outcome.after)
    return is_sound


def _terms(request: CapacityRequest) -> CapacityRequest:
    counts = {name: getattr(request, name) and 1 for name in ("slot_count", "node_count")}
    return attrs.evolve(request, **counts)
