"""Everything for which a namespace, a node pool or a volume is refused."""

import re

from ..settings import ALLOW_LISTS, AllowList, Namespace, NodePool
from ..volume import ATTACHMENT_MODES, CSI_ACCESS_MODES, HOST_ACCESS_MODES, CSIVolume, HostVolume
from .faults import Faults, brief
from .typecheck import require_type


def check_short_name(at: Faults, field: str, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", name):
        at.add(field, f'must be 1 to 128 letters, digits, "-" or "_", got "{brief(name)}"')


def validate_scope(scope: Namespace | NodePool, kind: type[Namespace | NodePool]) -> None:
    label = "namespace" if kind is Namespace else "node pool"
    require_type(scope, kind, f"the {label}")
    faults = Faults()
    check_short_name(faults, "name", scope.name)
    faults.refuse(len(scope.description) > 256, "description", "must be at most 256 characters")
    if isinstance(scope, Namespace):
        _check_restrictions(faults, scope)
    faults.raise_any(f'{label} "{brief(scope.name)}"')


def _check_restrictions(at: Faults, namespace: Namespace) -> None:
    if lists := namespace.capabilities:
        for field in ("enabled_task_drivers", "disabled_task_drivers"):
            for here, driver in at.each(f"capabilities.{field}", getattr(lists, field)):
                check_short_name(here, "", driver)
        for field in ("enabled_network_modes", "disabled_network_modes"):
            for here, mode in at.each(f"capabilities.{field}", getattr(lists, field)):
                check_network_mode(here, "", mode)
    for field in ALLOW_LISTS:
        if choices := getattr(namespace, field):
            _check_allow_list(at.at(field), choices)


def _check_allow_list(at: Faults, choices: AllowList) -> None:
    if choices.allowed is not None and choices.denied:
        at.add("", "give allowed or denied, not both")
    if choices.default:
        check_short_name(at, "default", choices.default)
        at.refuse(not choices.allows(choices.default), "default", "is denied")
    for field in ("allowed", "denied"):
        for here, pattern in at.each(field, getattr(choices, field)):
            if not re.fullmatch(r"[A-Za-z0-9_*-]{1,128}", pattern):
                here.add("", f'must be a name, in which "*" is any text, got "{brief(pattern)}"')


def check_network_mode(at: Faults, field: str, mode: str) -> None:
    if mode not in ("host", "bridge", "none") and not mode.startswith("cni/"):
        at.add(field, f'must be host, bridge, none or cni/NAME, got "{brief(mode)}"')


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
