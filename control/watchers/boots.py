"""The boots of simulated nodes, which are timers in the store."""

from collections.abc import Sequence

from ...scheduler.interface import NewId
from ...state.tables.capacity import read_config, read_nodes
from ...state.tables.timers import Timer
from ...state.transaction import Transaction
from ...structs import nodes_from_entries
from ...structs.capacity import NodeState, entry_of
from . import node_events

TIMER = "boot"
_SIMULATED = {"simulated": True, "heartbeat_ttl": None}


def finish_boots(tx: Transaction, timers: Sequence[Timer], new_id: NewId) -> None:
    """Register the simulated nodes whose boots are over."""
    config, known = read_config(tx), read_nodes(tx, [each.key for each in timers])
    booting = [node for node in known.values() if node.state is NodeState.BOOTING]
    booting.sort(key=lambda node: (node.array, len(node.name), node.name))
    entries = [entry_of(config, node) | _SIMULATED for node in booting]
    node_events.register_nodes(tx, nodes_from_entries(entries), new_id)
