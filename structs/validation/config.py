"""Checking the scheduler's configuration."""

from .. import limits
from ..resources import WHOLE_DEVICE
from ..settings import MOST_SHAPES, SchedulerConfig, TypicalTask, is_for_gpus
from .faults import Faults, brief
from .queues import check_sharing
from .rules import check_constraint
from .typecheck import require_type


def validate_config(config: SchedulerConfig) -> None:
    require_type(config, SchedulerConfig, "the configuration")
    at, most = Faults(), MOST_SHAPES
    at.refuse(len(config.typical_tasks) > most, "typical_tasks", f"must hold at most {most}")
    for here, task in at.each("typical_tasks", config.typical_tasks):
        _check_task(here, task)
    check_sharing(at, config)
    at.raise_any("the configuration")


def _check_task(at: Faults, task: TypicalTask) -> None:
    for field, least in {"cpu": 0, "cores": 0, "memory": 0, "weight": 1}.items():
        at.between(field, getattr(task, field), least)
    here, device = at.at("device"), task.device
    here.refuse(not is_for_gpus(device.name), "name", f'must name GPUs, got "{brief(device.name)}"')
    here.between("count", device.count, 1)
    for field in ("millicores", "memory", "tiles"):
        if (amount := getattr(device, field)) is not None:
            here.between(field, amount, 1, WHOLE_DEVICE if field == "millicores" else limits.AMOUNT)
    for there, constraint in here.each("constraints", device.constraints):
        check_constraint(there, constraint, "device")
