"""The names and variables by which CUDA and NVIDIA's container runtime know cards."""

import re
from collections.abc import Mapping, Sequence
from itertools import count

from ..structs.node import DeviceGroup

KIND = "nvidia/gpu/"
_CONTAINER_DRIVERS = ("docker", "podman", "containerd-driver")
_INDEX = re.compile("[0-9]{1,9}")
BARE_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def card_names(held: Mapping[str, str], groups: Sequence[DeviceGroup]) -> Mapping[str, str]:
    """The UUID or index of each held card, by its ID. `held` gives each one's model.

    They are all of one form. A card that has left the node is left out if its index is needed.
    """
    listed = [card.id for each in groups if each.kind == KIND for card in each.instances]
    # A Jetson's only GPU has a bare UUID, and its runtime knows it by its index alone.
    uuids = {each: _uuid(each, model, bare=len(listed) > 1) for each, model in held.items()}
    if all(uuids.values()):
        return uuids
    given = {each: str(int(each)) for each in (*listed, *held) if _INDEX.fullmatch(each)}
    taken = set(given.values())
    free = (index for index in map(str, count()) if index not in taken)
    indices = {each: given.get(each) or next(free) for each in listed} | given
    return {each: indices[each] for each in held if each in indices}


def _uuid(card: str, model: str, *, bare: bool) -> str:
    """Empty if the ID is no UUID, as one that a node file made up for a node `GPU-1` is not."""
    if bare and re.fullmatch(BARE_UUID, card):
        return f"GPU-{card}"
    is_made_up = card.rpartition("-")[0].endswith(f"-{model}")
    return card if card.startswith(("GPU-", "MIG-")) and not is_made_up else ""


def environment(names: Sequence[str], driver: str) -> dict[str, str]:
    """Build the variables that show a task of this driver these cards, and no others."""
    listed = ",".join(names)
    # A CUDA image sets NVIDIA_VISIBLE_DEVICES to `all`, and CUDA with no list sees every card.
    env = {"NVIDIA_VISIBLE_DEVICES": listed or "void", "CUDA_VISIBLE_DEVICES": listed}
    if not any(map(_INDEX.fullmatch, names)):
        return env
    if driver in _CONTAINER_DRIVERS:
        del env["CUDA_VISIBLE_DEVICES"]  # A container's cards are numbered afresh, from 0.
    # The indices are nvidia-smi's. CUDA's own order puts the fastest card first.
    return env | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
