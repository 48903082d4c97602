"""Figures as short pieces of text."""

from datetime import UTC, datetime, timedelta

NOTHING = "\N{EN DASH}"
RESOURCES = {"gpu": "GPU", "cpu": "CPU", "memory": "Memory"}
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


def span(length: timedelta | None) -> str:
    """Write a duration in its two largest units: `3 h 20 min`."""
    if length is None:
        return NOTHING
    if (seconds := max(length.total_seconds(), 0)) < 10:
        return f"{number(seconds)} s"
    rest, parts = round(seconds), []
    for unit, size in _TIME_UNITS.items():
        whole, rest = divmod(rest, size)
        if whole or parts:
            parts.append(f"{whole:,} {unit}" if whole else "")
    return " ".join(parts[:2]).strip()


def moment(time: datetime) -> str:
    """Write a date and time."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def amount(value: float, resource: str) -> str:
    """Write GPUs, MHz or MB in the unit that `unit` names."""
    if resource == "gpu":
        return number(value, 3)
    value /= {"cpu": 1000, "memory": 1024}[resource]
    return number(value, 0 if value >= 100 else 2)


def unit(resource: str) -> str:
    """Name the unit that a resource is shown in."""
    return {"gpu": "GPUs", "cpu": "GHz", "memory": "GiB"}[resource]


def part_of(part: float, whole: float, resource: str) -> str:
    """Write a part and its whole, with their unit."""
    return f"{amount(part, resource)} of {amount(whole, resource)} {unit(resource)}"
