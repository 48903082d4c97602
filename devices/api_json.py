"""An allocation's hand-over in the HTTP API's shape. It is an addition to Nomad's record."""

from ..structs import Allocation, Node
from ..structs.codec.nomad.api_allocs import Json
from .handover import Handover, hand_over_from


def handovers(alloc: Allocation, node: Node | None) -> dict[str, Handover]:
    """Say what each task is handed, if it holds devices or must be kept from its node's."""
    groups = node.devices if node else ()
    tasks = alloc.resources.tasks
    given = {
        name: hand_over_from(alloc, name, groups) for name in tasks if groups or tasks[name].devices
    }
    return {name: each for name, each in given.items() if each.env or tasks[name].devices}


def handover_json(alloc: Allocation, node: Node | None) -> Json:
    """Write what each task is handed, as an addition to an allocation's record."""
    tasks = {name: _task(each) for name, each in handovers(alloc, node).items()}
    return {"Handover": tasks or None}


def _task(handover: Handover) -> Json:
    return {
        "Files": list(handover.files) or None,
        "Mounts": list(handover.mounts) or None,
        "CDINames": list(handover.cdi_names) or None,
        "Env": dict(handover.env) or None,
    }
