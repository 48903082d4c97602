"""Checking the scheduler's configuration."""

from ..errors import brief
from ..settings import MOST_SHAPES, SchedulerConfig, is_for_gpus
from .faults import Faults
from .rules import check_constraint
from .typecheck import check_bounds, require_type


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
