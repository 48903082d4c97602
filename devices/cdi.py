"""The Container Device Interface: the names by which a container runtime knows cards."""

from typing import Any

from ..structs import Node, NotFound
from ..structs.node import DeviceInstance

_KINDS = {("intel", "gpu"): "intel.cdi.k8s.io/gpu", ("nvidia", "gpu"): "nvidia.com/gpu"}


def cdi_name(vendor: str, type: str, card: str) -> str | None:
    """Name a card as the Container Device Interface does, if it has such a name."""
    kind = _KINDS.get((vendor, type))
    return kind and f"{kind}={card}"


def cdi_document(node: Node) -> dict[str, Any]:
    """Build what a runtime needs to resolve the names of a node's Intel cards, as JSON data.

    Unhealthy cards are there, as their holders run on. Those with no device files are not.
    Raises NotFound if that leaves none, as a document with no device is invalid.
    """
    groups = (each for each in node.devices if each.kind == "intel/gpu/")
    devices = [_device(card) for each in groups for card in each.instances if card.files]
    if not devices:
        raise NotFound(
            f'node "{node.name}" has no Intel card, and a CDI document must list one',
            "device",
            "intel/gpu",
        )
    return {"cdiVersion": "0.5.0", "kind": _KINDS["intel", "gpu"], "devices": devices}


def _device(card: DeviceInstance) -> dict[str, Any]:
    nodes = [{"path": each, "hostPath": each, "permissions": "rw"} for each in card.files]
    mounts = [
        {"hostPath": each, "containerPath": each, "type": "none", "options": ["bind", "ro"]}
        for each in card.mounts
    ]
    edits = {"deviceNodes": nodes} | ({"mounts": mounts} if mounts else {})
    return {"name": card.id, "containerEdits": edits}
