"""`steppe node drain`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from ...structs import Node
from ..common import lookup, options, store, terminal
from ..common.outcome import Done
from . import drain_forecast, drain_views

if TYPE_CHECKING:
    from ...control import Cluster
    from ...state.snapshot import Snapshot

_USUAL_DEADLINE = timedelta(hours=1)
_NO_ROOM = 2


def _deadline(context: click.Context, flag: click.Parameter, text: str | None) -> timedelta | None:
    span = options.duration(context, flag, text)
    if span is not None and span <= timedelta(0):
        raise click.BadParameter("it must be above 0; see --force and --no-deadline")
    return span


@click.command("drain")
@click.argument("nodes", metavar="NODE...", nargs=-1, required=True)
@click.option("--enable", is_flag=True, help="Start a drain, or change its terms.")
@click.option("--disable", is_flag=True, help="Cancel it, and open the node again.")
@click.option(
    "--deadline",
    metavar="DURATION",
    callback=_deadline,
    help="Stop whatever is left after this long; 1h if not given.",
)
@click.option("--no-deadline", is_flag=True, help="Wait for as long as it takes.")
@click.option("--force", is_flag=True, help="Stop everything at once.")
@click.option("--ignore-system", is_flag=True, help="Leave system jobs running.")
@click.option("--keep-ineligible", is_flag=True, help="With --disable, leave the node closed.")
@click.option("-m", "--message", metavar="TEXT", help="Record why.")
@options.meta("Record this with the drain; may be repeated.")
@click.option("--dry-run", is_flag=True, help="Only tell what the drain would do.")
@click.option("--json", "as_json", is_flag=True, help="Print the dry run as JSON.")
@options.show_all
@options.detach
def command(
    nodes: Sequence[str],
    deadline: timedelta | None,
    message: str | None,
    meta: Mapping[str, str],
    **flags: bool,
) -> int:
    """Move the work off nodes, and close them to more.

    Services move a few at a time, batch work may finish until the deadline, and system jobs stop
    last. With --dry-run, the exit status is 2 if something would find no room.
    """
    _check({**flags, "deadline": deadline is not None})
    if message is not None:
        meta = {**meta, "cancel_message" if flags["disable"] else "message": message}
    if flags["disable"]:
        reopen = not flags["keep_ineligible"]
        _change(nodes, flags["detach"], lambda cluster, node: _cancel(cluster, node, reopen, meta))
        return 0
    span = timedelta(0) if flags["no_deadline"] else deadline or _USUAL_DEADLINE
    terms = drain_forecast.Terms(
        drain_forecast.AT_ONCE if flags["force"] else span, flags["ignore_system"]
    )
    if flags["dry_run"]:
        return _dry_run(nodes, terms, terminal.limit(flags["show_all"]), flags["as_json"])
    _change(nodes, flags["detach"], lambda cluster, node: _start(cluster, node, terms, meta))
    return 0


def _check(given: Mapping[str, bool]) -> None:
    def among(*names: str) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in names if given[name]]

    timing = among("deadline", "no_deadline", "force")
    if given["enable"] == given["disable"] and (given["enable"] or not given["dry_run"]):
        raise click.UsageError("Give either --enable or --disable.")
    if len(timing) > 1:
        raise click.UsageError(f"Give only one of {' and '.join(timing)}.")
    if given["disable"] and (wrong := timing + among("ignore_system", "dry_run")):
        raise click.UsageError(f"{wrong[0]} goes with --enable.")
    if given["keep_ineligible"] and not given["disable"]:
        raise click.UsageError("--keep-ineligible goes with --disable.")
    for flag, name in (("--json", "as_json"), ("--all", "show_all")):
        if given[name] and not given["dry_run"]:
            raise click.UsageError(f"{flag} goes with --dry-run.")


def _named(snapshot: Snapshot, typed: Sequence[str]) -> list[Node]:
    return list({node.id: node for node in (lookup.node(snapshot, e) for e in typed)}.values())


def _change(typed: Sequence[str], detach: bool, write: Callable[[Cluster, Node], str]) -> None:
    """All are closed before any work moves, so none is given what another sheds."""

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        for node in _named(snapshot, typed):
            yield Done(f'Node "{node.name}" {write(cluster, node)}')

    store.change(act, detach=detach)


def _start(
    cluster: Cluster, node: Node, terms: drain_forecast.Terms, meta: Mapping[str, str]
) -> str:
    cluster.drain_node(
        node.id,
        deadline=terms.deadline or None,
        ignore_system_jobs=terms.ignore_system_jobs,
        meta=_added(node, meta),
    )
    doing = "goes on draining" if node.drain else "is set to drain"
    return f"{doing}, {drain_views.terms_text(terms)}"


def _cancel(cluster: Cluster, node: Node, reopen: bool, meta: Mapping[str, str]) -> str:
    after = cluster.cancel_drain(node.id, eligible=reopen, meta=_added(node, meta))
    state = "eligible" if after.eligible else "ineligible"
    return f"{'has stopped' if node.drain else 'was not'} draining, and is {state} for new work"


def _added(node: Node, meta: Mapping[str, str]) -> Mapping[str, str]:
    """The reason for ending or changing a drain does not erase the reason for starting it."""
    return {**node.last_drain.meta, **meta} if node.drain and node.last_drain else meta


def _dry_run(
    typed: Sequence[str], terms: drain_forecast.Terms, limit: int | None, as_json: bool
) -> int:
    with store.opened(warn=False) as cluster, terminal.busy("Working"):
        with store.snapshot_of(cluster) as snapshot:
            nodes = _named(snapshot, typed)
        with store.crashes_as_warnings():
            forecast = drain_forecast.forecast(cluster, nodes, terms)
    if as_json:
        terminal.show_json(drain_views.forecast_json(forecast))
    else:
        drain_views.show_forecast(forecast, limit)
    return _NO_ROOM if forecast.no_room else 0
