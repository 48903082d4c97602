"""The options that several commands share."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from enum import StrEnum
from functools import partial, wraps
from typing import Any

import click

from ...structs.clock import SystemClock
from ...structs.syntax.dates import parse_bound
from ...structs.syntax.duration import parse_span
from . import remote, terminal
from .terminal import Output

as_json = click.option("--json", "as_json", is_flag=True, help="Print the HTTP API's JSON.")
show_all = click.option("--all", "show_all", is_flag=True, help="Do not cut long lists.")
detach = click.option(
    "--detach", is_flag=True, help="Store the change, and leave scheduling for later."
)
namespace = click.option(
    "--namespace",
    metavar="NAME",
    callback=lambda _, __, name: remote.default_namespace() if name is None else name,
    help="Where to look; '*' is everywhere. Else STEPPE_NAMESPACE, the token's, or \"default\".",
)
job_filter = click.option("--job", metavar="JOB", help="Only this job's.")
node_filter = click.option("--node", metavar="NODE", help="Only those on this node.")
groups = click.option(
    "--group", "groups", metavar="NAME", multiple=True, help="Only this group; may be repeated."
)


def output(verb: Callable[..., Any]) -> Callable[..., Any]:
    """Add --all and --json, which a verb gets as its argument `out`."""

    @wraps(verb)
    def run(show_all: bool, as_json: bool, **parameters: Any) -> Any:
        return verb(out=Output(as_json, terminal.limit(show_all)), **parameters)

    return show_all(as_json(run))


def _assignments(_: click.Context, __: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    """Read repeated NAME=VALUE options, as a callback."""
    if bad := [each for each in given if "=" not in each[1:]]:
        raise click.BadParameter(f'write NAME=VALUE, not "{bad[0]}"')
    return {name: value for name, _, value in (each.partition("=") for each in given)}


assigning = partial(click.option, metavar="NAME=VALUE", multiple=True, callback=_assignments)


def duration(_: click.Context, __: click.Parameter, text: str | None) -> timedelta | None:
    """Read a duration such as `1h30m` or `30d`, as a callback."""
    try:
        return None if text is None else parse_span(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _bound(_: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    with suppress(ValueError, OverflowError):
        if text and text[0].isdigit() and text[-1].isalpha():
            return SystemClock().now() - parse_span(text)
    try:
        return None if text is None else parse_bound(text, None, is_end=option.name == "until")
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


_date = partial(click.option, metavar="DATE", callback=_bound)
since = _date(
    "--since", help="From the start of a day such as 2026-03-01, a time, or with 7d, a week ago."
)
until = _date("--until", help="Up to the end of this day, or up to a time.")


def status_filter(statuses: type[StrEnum]) -> Callable[..., Any]:
    """Make a `--status` option with these choices."""
    choices = click.Choice([each.value for each in statuses])
    return click.option("--status", type=choices, help="List only those with this status.")
