"""`steppe usage`: who used what."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from datetime import datetime
from operator import itemgetter
from typing import Any

import click

from .. import control
from ..control.api_json import USAGE_AMOUNTS, usage_json
from ..structs.ledger import USAGE_KEYS, UsageKey, UsageTotal
from .common import options, store, terminal

_FORMULA = re.compile(r"(^|[;\t\r\n])(?=\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
"""Where a spreadsheet could find one to begin, also if it splits cells at another character."""


def _keys(context: click.Context, option: click.Parameter, given: Sequence[str]) -> list[Any]:
    choice = click.Choice(USAGE_KEYS, case_sensitive=False)
    words = (word.strip() for each in given for word in each.split(","))
    return [*dict.fromkeys(choice.convert(word, option, context) for word in words if word)]


@click.command("usage")
@options.since
@options.until
@click.option(
    "--by",
    metavar="KEY,...",
    multiple=True,
    default=["queue"],
    callback=_keys,
    help="Any of queue, user, namespace and model; '' gives one total. Else queue.",
)
@options.as_json
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@store.reading
def command(
    cluster: control.Reader,
    since: datetime | None,
    until: datetime | None,
    by: list[UsageKey],
    as_json: bool,
    as_csv: bool,
) -> None:
    """Add up the GPUs, cpu and memory that allocations have held.

    Work that still runs is included, and all is cut to the period. A date is in this machine's
    time zone unless it names another, and --until includes its day.
    """
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    totals = cluster.usage(since=since, until=until, by=by)
    if as_json:
        terminal.show_json([*map(usage_json, totals)])
    elif as_csv:
        terminal.relay(_csv(totals, by).encode())
    elif totals:
        _show(totals, by)
    else:
        terminal.say(f"Nothing was held{' in that period' if since or until else ''}.")


def _csv(totals: Sequence[UsageTotal], by: Sequence[UsageKey]) -> str:
    keys, text = [key.title() for key in by], io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*keys, *USAGE_AMOUNTS])
    for plain in map(usage_json, totals):
        names = (_FORMULA.sub(r"\1'", plain[key]) for key in keys)
        writer.writerow([*names, *(plain[each] for each in USAGE_AMOUNTS)])
    return text.getvalue()


def _show(totals: Sequence[UsageTotal], by: Sequence[UsageKey]) -> None:
    """Print a row for each total, and a last one for them all."""
    amounts = [[getattr(each, name) for name in USAGE_AMOUNTS.values()] for each in totals]
    rows = [[getattr(each, key) or "(none)" for key in by] for each in totals]
    if totals[1:]:
        amounts.append([*map(sum, zip(*amounts, strict=True))])
        rows.append(["Total", *[""] * len(by[1:])])
    for row, (*hours, started) in zip(rows, amounts, strict=True):
        row += [*(f"{each:,.2f}" for each in hours), f"{started:,}"]
    titles = [*map(str.title, by), "GPU hours", "CPU GHz hours", "Memory GB hours", "Started"]
    columns = {title: itemgetter(at) for at, title in enumerate(titles)}
    terminal.table(rows, columns, names_default=True)
