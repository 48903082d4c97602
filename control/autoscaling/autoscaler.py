"""Storing a capacity plan, and calling a provider so that no node is started twice or lost.

A node is stored as booting before its one start. It is forgotten only when a stop has returned,
and no start for it has been heard from since that stop began.
"""

import logging
from collections.abc import Callable, Sequence

import attrs

from ...capacity import Provider, passes
from ...capacity.buckets import bucket_key
from ...capacity.lifecycle import failed, moved, registered
from ...scheduler.interface import Context
from ...state.snapshot import Snapshot
from ...state.tables import capacity as store
from ...state.tables.nodes import save_nodes
from ...state.transaction import Transaction
from ...structs.capacity import LEAVING, CapacityPlan, ManagedNode, NodeState, entry_of
from ...structs.errors import printable
from ...structs.frozen import amended
from ..broker.worker import Worker
from ..watchers import node_events

log = logging.getLogger("steppe")
_LATE = "its start ended after it had been given up"
_LONGEST_REASON = 1000


class Autoscaler:
    """Runs capacity passes, and keeps track of this process's calls to a provider."""

    def __init__(self, worker: Worker) -> None:
        self._worker, self.engine = worker, worker.engine
        self._calls: dict[str, object] = {}
        """By node, for the calls that are under way."""

    def context(self, snapshot: Snapshot) -> Context:
        """Make what a capacity pass works from."""
        context = self._worker.bare_context(snapshot, self.engine.clock.now())
        return attrs.evolve(context, new_id=self._worker.ids("capacity", snapshot.index))

    def store_plan(self) -> CapacityPlan:
        """Plan outside the write lock, again inside it if that was overtaken, and store it."""
        with self.engine.snapshot() as snapshot:
            outcome, index = passes.run_pass(self.context(snapshot)), snapshot.index
        if outcome.after == outcome.before:
            return outcome.plan
        with self.engine.operation("capacity") as tx:
            stale = tx.nodes_index > index or store.changed_since(tx, index)
            if stale or not _save(tx, outcome):
                _save(tx, outcome := passes.run_pass(self.context(tx)))
        return outcome.plan

    def call(self, provider: Provider, node: ManagedNode) -> None:
        """Start or stop a node, unless a call for it hangs: a start might yet make a machine."""
        if self._calls.setdefault(node.id, mine := object()) is mine:
            try:
                (_stop if node.state in LEAVING else _start)(self._worker, provider, node.id)
            finally:
                del self._calls[node.id]


def _save(tx: Transaction, outcome: passes.PassResult) -> bool:
    """Store a plan, unless a node that it stops has since been given work or a host volume."""
    if is_sound := _close_if_idle(tx, outcome.plan.stop):
        store.save_inventory(tx, outcome.before, outcome.after)
    return is_sound


def _close_if_idle(tx: Transaction, nodes: Sequence[ManagedNode]) -> bool:
    """Make these ineligible, unless one has work or a host volume.

    The applier then refuses a plan that raced it.
    """
    real = [found for node in nodes if (found := registered(tx.fleet, node))]
    if real and not store.nodes_in_use(tx).isdisjoint(each.id for each in real):
        return False
    save_nodes(tx, [amended(each, eligible=False) for each in real if each.eligible])
    return True


def _start(worker: Worker, provider: Provider, node_id: str) -> None:
    with worker.engine.operation("capacity") as tx:
        node = store.read_nodes(tx, [node_id]).get(node_id)
        if node is None or node.state is not NodeState.PLANNED:
            return
        if (backoff := store.read_backoffs(tx).get(bucket_key(node))) and tx.now < backoff.until:
            return
        store.save_managed(tx, [node := moved(node, NodeState.BOOTING, tx.now)])
        config = store.read_config(tx)
    if refusal := _refusal(lambda: provider.start(node, entry_of(config, node))):
        log.warning("node %s could not be started: %s", node.name, refusal)
    with worker.engine.operation("capacity") as tx:
        current = store.read_nodes(tx, [node_id]).get(node_id)
        if current is None or current.state in LEAVING:
            store.save_managed(tx, [moved(current or node, NodeState.FAILED, tx.now, _LATE)])
        elif refusal and current.state is NodeState.BOOTING:
            backoffs = store.read_backoffs(tx)
            store.save_managed(tx, [failed(current, refusal, tx.now, backoffs)])
            store.save_backoffs(tx, backoffs)


def _stop(worker: Worker, provider: Provider, node_id: str) -> None:
    with worker.engine.operation("capacity") as tx:
        node = store.read_nodes(tx, [node_id]).get(node_id)
        if node is None or node.state not in LEAVING or not _close_if_idle(tx, [node]):
            return
    refusal = _refusal(lambda: provider.stop(node))
    with worker.engine.operation("capacity") as tx:
        current = store.read_nodes(tx, [node_id]).get(node_id)
        if current is None or (current.reason == _LATE and node.reason != _LATE):
            return
        if not refusal:
            store.forget_managed(tx, [node_id])
            if real := registered(tx.fleet, current):
                node_events.purge(tx, real, worker.ids(tx.index))
        elif refusal != current.stop_error:
            log.warning("node %s could not be stopped: %s", node.name, refusal)
            store.save_managed(tx, [amended(current, stop_error=refusal)])


def _refusal(call: Callable[[], object]) -> str:
    """Call a provider, and say why that failed, if it did."""
    try:
        call()
    except Exception as error:
        return printable(str(error) or type(error).__name__)[:_LONGEST_REASON]
    return ""
