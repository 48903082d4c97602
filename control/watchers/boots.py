"""The provider of simulated nodes. Their boots are timers in the store, which `settle` fires."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from ...scheduler.interface import NewId
from ...state.tables.capacity import read_config, read_nodes
from ...state.tables.timers import Timer, cancel_timers, set_timers
from ...state.transaction import Transaction
from ...structs import ManagedNode, NodeState, nodes_from_entries
from ...structs.array_nodes import entry_of
from ...structs.validation.faults import Faults
from ...structs.validation.policies import at_least
from ...structs.validation.typecheck import require_type
from . import node_events

if TYPE_CHECKING:
    from ..cluster import Cluster

TIMER = "boot"
_SIMULATED = {"simulated": True, "heartbeat_ttl": None}


class SimulatedProvider:
    """Each node that it starts registers as a simulated one after `boot_delay`."""

    def __init__(
        self, cluster: "Cluster", *, boot_delay: timedelta = timedelta(seconds=30)
    ) -> None:
        require_type(boot_delay, timedelta, "the boot delay")
        at_least(faults := Faults(), "boot_delay", boot_delay)
        faults.raise_any("the provider")
        self._engine, self._delay = cluster._engine, boot_delay

    def start(self, node: ManagedNode, entry: Mapping[str, Any]) -> None:
        with self._engine.operation() as tx:
            set_timers(tx, TIMER, {node.id: tx.now + self._delay})

    def stop(self, node: ManagedNode) -> None:
        with self._engine.operation() as tx:
            cancel_timers(tx, TIMER, [node.id])


def finish_boots(tx: Transaction, timers: Sequence[Timer], new_id: NewId) -> None:
    config, known = read_config(tx), read_nodes(tx, [each.key for each in timers])
    booting = [node for node in known.values() if node.state is NodeState.BOOTING]
    booting.sort(key=lambda node: (node.array, len(node.name), node.name))
    entries = [entry_of(config, node) | _SIMULATED for node in booting]
    node_events.register_nodes(tx, nodes_from_entries(entries), new_id)
