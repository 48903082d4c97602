"""Everything for which a namespace, a node pool or a volume is refused."""

import re

from .faults import Faults, brief
from .settings import Namespace, NodePool
from .typecheck import require_type
from .volume import ATTACHMENT_MODES, CSI_ACCESS_MODES, HOST_ACCESS_MODES, CSIVolume, HostVolume


def check_short_name(at: Faults, field: str, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", name):
        at.add(field, f'must be 1 to 128 letters, digits, "-" or "_", got "{brief(name)}"')


def validate_scope(scope: Namespace | NodePool, kind: type[Namespace | NodePool]) -> None:
    label = "namespace" if kind is Namespace else "node pool"
    require_type(scope, kind, f"the {label}")
    faults = Faults()
    check_short_name(faults, "name", scope.name)
    faults.refuse(len(scope.description) > 256, "description", "must be at most 256 characters")
    faults.raise_any(f'{label} "{brief(scope.name)}"')


def validate_volume(volume: CSIVolume | HostVolume) -> None:
    require_type(volume, CSIVolume | HostVolume, "the volume")
    faults = Faults()
    faults.name("name", volume.name)
    if isinstance(volume, CSIVolume):
        faults.name("id", volume.id)
        faults.name("plugin_id", volume.plugin_id)
    else:
        faults.name("node_id", volume.node_id)
    faults.refuse(not volume.capabilities, "capabilities", "a volume needs at least one")
    modes = CSI_ACCESS_MODES if isinstance(volume, CSIVolume) else HOST_ACCESS_MODES
    for at, capability in faults.each("capabilities", volume.capabilities):
        at.one_of("access_mode", capability.access_mode, modes)
        at.one_of("attachment_mode", capability.attachment_mode, ATTACHMENT_MODES)
    faults.raise_any(f'volume "{brief(volume.id or volume.name)}"')
