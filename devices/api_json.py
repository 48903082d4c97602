"""An allocation's hand-over in the HTTP API's shape. It is an addition to Nomad's record."""

from collections.abc import Callable, Sequence

from ..structs import Allocation, Node
from ..structs.api_allocs import Json
from .handover import Handover, hand_over_from

FindNodes = Callable[[str, tuple[str]], Sequence[Node]]
"""A snapshot's `find_nodes`. It finds none for an allocation whose node has been purged."""


def handovers(alloc: Allocation, find: FindNodes) -> dict[str, Handover]:
    """For each task that holds devices. The node is read only if there is one."""
    holders = [name for name, task in alloc.resources.tasks.items() if task.devices]
    nodes = find("id", (alloc.node_id,)) if holders else ()
    groups = [group for node in nodes for group in node.devices]
    return {name: hand_over_from(alloc, name, groups) for name in holders}


def handover_json(alloc: Allocation, find: FindNodes) -> Json:
    tasks = {name: _task(each) for name, each in handovers(alloc, find).items()}
    return {"Handover": tasks or None}


def _task(handover: Handover) -> Json:
    return {
        "Files": list(handover.files) or None,
        "Mounts": list(handover.mounts) or None,
        "CDINames": list(handover.cdi_names) or None,
        "Env": dict(handover.env) or None,
    }
