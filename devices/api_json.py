"""An allocation's hand-over in the HTTP API's shape. It is an addition to Nomad's record."""

from collections.abc import Callable, Sequence

from ..structs import Allocation, Node
from ..structs.codec.nomad.api_allocs import Json
from .handover import Handover, hand_over_from

FindNodes = Callable[[str, tuple[str]], Sequence[Node]]
"""A snapshot's `find_nodes`. It finds none for an allocation whose node has been purged."""


def handovers(alloc: Allocation, find: FindNodes) -> dict[str, Handover]:
    """For each task that holds devices, or that must be kept from those of its node."""
    groups = [group for node in find("id", (alloc.node_id,)) for group in node.devices]
    tasks = alloc.resources.tasks
    given = {
        name: hand_over_from(alloc, name, groups) for name in tasks if groups or tasks[name].devices
    }
    return {name: each for name, each in given.items() if each.env or tasks[name].devices}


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
