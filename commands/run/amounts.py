"""Reading the amounts that `steppe run` takes. Each function is an option's callback."""

import os
import re
from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal

import click

from ...structs.job import Constraint, DeviceRequest
from ...structs.limits import WHOLE_DEVICE
from ...structs.syntax.gpu_models import model_pattern
from ..common import options

_NUMBER = r"([0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9})"
_MEGABYTES = {"M": 1, "G": 1024, "T": 1024**2}


def megabytes(_: click.Context, __: click.Parameter, text: str) -> int:
    """Read `512`, `512M` or `1.5G` as MB."""
    if not (match := re.fullmatch(rf"{_NUMBER} ?(?:([MGT])(?:I?B)?)?", text.upper())):
        raise click.BadParameter(f'write an amount such as 512M or 16G, not "{text}"')
    return int(Decimal(match[1]) * _MEGABYTES[match[2] or "M"])


def gpus(_: click.Context, __: click.Parameter, text: str) -> list[DeviceRequest]:
    """Read a number of whole cards or a part of one, after any `MODEL:` and Slurm's `gpu:`."""
    model, _colon, number = text.removeprefix("gpu:").rpartition(":")
    rules = [Constraint("${device.model}", "regexp", model_pattern(model))] if model else []
    if re.fullmatch(_NUMBER, number):
        if (amount := Decimal(number)) % 1 == 0:
            return [DeviceRequest("gpu", int(amount), rules)] if amount else []
        if amount < 1 and amount * WHOLE_DEVICE % 1 == 0:
            return [DeviceRequest("gpu", 1, rules, millicores=int(amount * WHOLE_DEVICE))]
    raise click.BadParameter(
        f'write a whole number, 0.001 to 0.999 of one card, or H100:2 for a model, not "{text}"'
    )


def time(context: click.Context, option: click.Parameter, text: str | None) -> timedelta | None:
    """Read a duration such as `1h30m`, or as Slurm writes it, `[DAYS-]HH:MM:SS`."""
    clock = r"(?:([0-9]{1,4})-)?([0-9]{1,5}):([0-5][0-9]):([0-5][0-9])"
    if re.fullmatch("[1-9][0-9]*|[0-9]+[:-][0-9]+", text or ""):
        raise click.BadParameter(f'"{text}" has no unit; write 90m, 2d, or 01:30:00 in full')
    if match := re.fullmatch(clock, text or ""):
        days, hours, minutes, seconds = map(int, match.groups("0"))
        limit = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    else:
        limit = options.duration(context, option, text)
    if limit == timedelta(0):
        raise click.BadParameter("a time limit must be more than 0")
    return limit


def environment(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    """Read `NAME=VALUE`, or `NAME` for the value that it has here. PATH comes along by itself."""
    env = {"PATH": path} if (path := os.environ.get("PATH")) else {}
    env["PYTHONUNBUFFERED"] = "1"  # or Python prints into a pipe late, and never if it is stopped
    for name, is_assigned, value in (each.partition("=") for each in given):
        if not name:
            raise click.BadParameter("write NAME=VALUE, or NAME to pass on your own")
        if not (is_assigned or name in os.environ):
            raise click.BadParameter(f'"{name}" is not set here; write {name}=VALUE')
        env[name] = value if is_assigned else os.environ[name]
    return env
