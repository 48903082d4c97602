"""Everything for which a namespace, a node pool, a volume or the configuration is refused."""

from ..errors import brief
from ..faults import Faults
from ..settings import ALLOW_LISTS, MOST_SHAPES, Namespace, NodePool, SchedulerConfig, is_for_gpus
from ..volume import CSI_ACCESS_MODES, HOST_ACCESS_MODES, CSIVolume, HostVolume
from .rules import check_constraint
from .typecheck import check_bounds, require_type


def validate_scope(scope: Namespace | NodePool, kind: type[Namespace | NodePool]) -> None:
    """Raise InvalidInput, listing every fault, if a namespace or a node pool cannot be applied."""
    label = "namespace" if kind is Namespace else "node pool"
    require_type(scope, kind, f"the {label}")
    check_bounds(at := Faults(), scope)
    for field in ALLOW_LISTS:
        if choices := getattr(scope, field, None):
            both = choices.allowed is not None and choices.denied
            at.refuse(both, field, "give allowed or denied, not both")
            denied = choices.default and not choices.allows(choices.default)
            at.refuse(denied, f"{field}.default", "is denied")
    at.raise_any(f'{label} "{brief(scope.name)}"')


def validate_volume(volume: CSIVolume | HostVolume) -> None:
    """Raise InvalidInput, listing every fault, if a volume cannot be registered."""
    require_type(volume, CSIVolume | HostVolume, "the volume")
    check_bounds(at := Faults(), volume)
    at.refuse(not volume.capabilities, "capabilities", "a volume needs at least one")
    modes = CSI_ACCESS_MODES if isinstance(volume, CSIVolume) else HOST_ACCESS_MODES
    for here, capability in at.each("capabilities", volume.capabilities):
        here.one_of("access_mode", capability.access_mode, modes)
    at.raise_any(f'volume "{brief(volume.id or volume.name)}"')


def validate_config(config: SchedulerConfig) -> None:
    """Raise InvalidInput, listing every fault, if the configuration cannot be set."""
    require_type(config, SchedulerConfig, "the configuration")
    check_bounds(at := Faults(), config)
    for here, task in at.each("typical_tasks", config.typical_tasks[:MOST_SHAPES]):
        if not is_for_gpus(name := task.device.name):
            here.add("device.name", f'must name GPUs, got "{brief(name)}"')
        for there, constraint in here.each("device.constraints", task.device.constraints):
            check_constraint(there, constraint, "device")
    at.raise_any("the configuration")
