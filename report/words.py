"""Figures as short pieces of text."""

from datetime import UTC, datetime, timedelta

from ..structs import Allocation, DeviceRequest, TaskGroup
from ..structs.limits import WHOLE_DEVICE
from ..structs.resources import Charge

NOTHING = "\N{EN DASH}"
RESOURCES = {"gpu": "GPU", "cpu": "CPU", "memory": "Memory"}
UNIT_SIZES = {"gpu": 1, "cpu": 1000, "memory": 1024}
_TIME_UNITS = {"d": 86400, "h": 3600, "min": 60, "s": 1}


def number(value: float | None, places: int = 2) -> str:
    """Write `1,200` or `2.25`."""
    if value is None:
        return NOTHING
    text = f"{value:,.{places}f}"
    return text.rstrip("0").removesuffix(".") if places else text


def count(value: int, noun: str) -> str:
    """Write `1 node` or `1,200 nodes`."""
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


def percent(part: float | None) -> str:
    """Write a percentage. A peak of 0.04% is news, so a little is not shown as none."""
    if part is None:
        return NOTHING
    return f"{part:.2%}" if 0 < part < 0.01 else f"{part:.1%}"


def money(value: float | None) -> str:
    """Write a cost."""
    return NOTHING if value is None else f"{value:,.2f}"


def span(length: timedelta | None, places: int = 2) -> str:
    """Write a duration in its two largest units: `3 h 20 min`."""
    if length is None:
        return NOTHING
    if (seconds := max(length.total_seconds(), 0)) < 10:
        return f"{number(seconds, places)} s"
    rest, parts = round(seconds), []
    for unit, size in _TIME_UNITS.items():
        whole, rest = divmod(rest, size)
        if whole or parts:
            parts.append(f"{whole:,} {unit}" if whole else "")
    return " ".join(parts[:2]).strip()


def moment(time: datetime) -> str:
    """Write a date and time."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def minute(time: datetime) -> str:
    """Write a time that is within some months of now: `Jan 5 09:12`."""
    time = time.astimezone(UTC)
    return f"{time:%b} {time.day} {time:%H:%M}"


def needs(charge: Charge) -> str:
    """Write what an allocation holds: `2 GPUs, 4 GHz, 16 GiB`."""
    cpu, memory, millicores = charge
    gpus = f"{amount(millicores / WHOLE_DEVICE, 'gpu')} GPU{'s' * (millicores > WHOLE_DEVICE)}, "
    return f"{gpus * bool(millicores)}{amount(cpu, 'cpu')} GHz, {amount(memory, 'memory')} GiB"


def asks(group: TaskGroup) -> str:
    """Write what each allocation of a group asks for: `2 GPUs, 4 GHz, 16 GiB`."""
    own = [each.resources for each in group.tasks]
    cpu, cores = sum(each.cpu for each in own if not each.cores), sum(each.cores for each in own)
    parts = [_devices(request) for each in own for request in each.devices]
    parts += [count(cores, "core")] * bool(cores) + [f"{amount(cpu, 'cpu')} GHz"] * bool(cpu)
    return ", ".join([*parts, f"{amount(sum(each.memory for each in own), 'memory')} GiB"])


def _devices(request: DeviceRequest) -> str:
    part = f" ({request.millicores / 10:g}% of each)" if request.millicores else ""
    return f"{request.count:,} \N{MULTIPLICATION SIGN} {request.name}{part}"


def remarks(alloc: Allocation) -> str:
    """Say what is known of why an allocation has ended, or is to."""
    failed = [
        f"{name}: {state.message or f'exit code {state.exit_code}'}"
        for name, state in alloc.task_states.items()
        if state.failed and (state.message or state.exit_code)
    ]
    known = [*(failed or [alloc.client_description] * alloc.ended), alloc.desired_description]
    return "; ".join(filter(None, known)) if alloc.outcome != "succeeded" else ""


def amount(value: float, resource: str) -> str:
    """Write GPUs, MHz or MB in the unit that `unit` names."""
    if resource == "gpu":
        return number(value, 3)
    value /= UNIT_SIZES[resource]
    return number(value, 0 if value >= 100 else 2)


def unit(resource: str) -> str:
    """Name the unit that a resource is shown in."""
    return {"gpu": "GPUs", "cpu": "GHz", "memory": "GiB"}[resource]


def part_of(part: float, whole: float, resource: str) -> str:
    """Write a part and its whole, with their unit."""
    return f"{amount(part, resource)} of {amount(whole, resource)} {unit(resource)}"
