"""`steppe node drain`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta

import click

from ... import control
from ...structs import Node
from ..common import options, store, terminal
from ..common.outcome import Done
from ..common.terminal import Output
from . import drain_views

_USUAL, _AT_ONCE = timedelta(hours=1), timedelta(seconds=-1)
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
    span = _AT_ONCE if flags["force"] else None if flags["no_deadline"] else deadline or _USUAL
    spare = flags["ignore_system"]
    if flags["dry_run"]:
        out = Output(flags["as_json"], terminal.limit(flags["show_all"]))
        return _dry_run(nodes, span, spare, out)

    def start(cluster: control.Cluster, node: Node) -> str:
        cluster.drain_node(
            node.id, deadline=span, ignore_system_jobs=spare, meta=_added(node, meta)
        )
        doing = "goes on draining" if node.drain else "is set to drain"
        return f"{doing}, {drain_views.terms_text(span, spare)}"

    _change(nodes, flags["detach"], start)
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


def _named(cluster: control.Reader, typed: Sequence[str]) -> list[Node]:
    return list({node.id: node for node in (cluster.lookup_node(e) for e in typed)}.values())


def _change(
    typed: Sequence[str], detach: bool, write: Callable[[control.Cluster, Node], str]
) -> None:
    """Write to all the nodes before any work moves, so none is given what another sheds."""

    def act(cluster: control.Cluster) -> Iterator[Done]:
        for node in _named(cluster, typed):
            yield Done(f'Node "{node.name}" {write(cluster, node)}')

    store.change(act, detach=detach)


def _cancel(cluster: control.Cluster, node: Node, reopen: bool, meta: Mapping[str, str]) -> str:
    after = cluster.cancel_drain(node.id, eligible=reopen, meta=_added(node, meta))
    state = "eligible" if after.eligible else "ineligible"
    return f"{'has stopped' if node.drain else 'was not'} draining, and is {state} for new work"


def _added(node: Node, meta: Mapping[str, str]) -> Mapping[str, str]:
    """Add to a drain's meta, so that the reason for ending it leaves that for starting it."""
    return {**node.last_drain.meta, **meta} if node.drain and node.last_drain else meta


def _dry_run(typed: Sequence[str], span: timedelta | None, spare: bool, out: Output) -> int:
    with store.opened(warn=False) as cluster, terminal.busy("Working"), store.crashes_as_warnings():
        ids = [each.id for each in _named(cluster, typed)]
        forecast = cluster.plan_drain(ids, deadline=span, ignore_system_jobs=spare)
    out.show(forecast, drain_views.forecast_json, drain_views.show_forecast)
    return _NO_ROOM if forecast.no_room else 0
