"""`steppe node drain`, and its forecast as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import click

from ... import control
from ...control.values import DrainForecast, Fate, Prospect
from ...structs import Node
from ...structs.clock import SystemClock
from ...structs.node import DrainWindow
from ...structs.nomad.api_jobs import explanation_json
from ...structs.syntax.duration import format_duration, to_nanoseconds
from ..common import options, store, terminal, times, words
from ..common.outcome import Done
from ..common.terminal import Output
from .views import window_text

_USUAL, _FORCED = timedelta(hours=1), timedelta(seconds=-1)
_NO_ROOM = 2


class _Terms(NamedTuple):
    deadline: timedelta | None
    ignore_system_jobs: bool
    meta: Mapping[str, str]


def _deadline(context: click.Context, flag: click.Parameter, text: str | None) -> timedelta | None:
    span = options.duration(context, flag, text)
    if span is not None and span <= timedelta(0):
        raise click.BadParameter("it must be above 0; see --force and --no-deadline")
    return span


def _start(_: click.Context, __: click.Parameter, text: str | None) -> datetime | None:
    try:
        is_now = text is None or text.strip().lower() == "now"
        return None if is_now else times.parse_time(text or "", SystemClock().now())
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("drain")
@click.argument("nodes", metavar="NODE...", nargs=-1, required=True)
@click.option("--enable", is_flag=True, help="Start a drain, or change its terms.")
@click.option("--disable", is_flag=True, help="Cancel it and open the node, or call off a window.")
@click.option(
    "--at",
    "start",
    metavar="TIME",
    callback=_start,
    help='Book it for a time, such as "2027-03-06 08:00", "sat 8am UTC" or "in 2h". It is in this '
    "machine's zone unless it names one.",
)
@click.option(
    "--for",
    "duration",
    metavar="DURATION",
    callback=options.duration,
    help="Open the nodes again after this long.",
)
@click.option(
    "--deadline",
    metavar="DURATION",
    callback=_deadline,
    help="Stop whatever is left after this long; 1h if not given, and with --at, at once.",
)
@click.option("--no-deadline", is_flag=True, help="Wait for as long as it takes.")
@click.option("--force", is_flag=True, help="Stop everything at once.")
@click.option("--ignore-system", is_flag=True, help="Leave system jobs running.")
@click.option("--keep-ineligible", is_flag=True, help="With --disable, leave the node closed.")
@click.option("-m", "--message", metavar="TEXT", help="Record why.")
@options.assigning("--meta", help="Record this with the drain; may be repeated.")
@click.option("--dry-run", is_flag=True, help="Only tell what the drain would do.")
@click.option("--json", "as_json", is_flag=True, help="Print the dry run as JSON.")
@options.show_all
@options.detach
def command(
    nodes: Sequence[str],
    start: datetime | None,
    duration: timedelta | None,
    deadline: timedelta | None,
    message: str | None,
    meta: Mapping[str, str],
    **flags: bool,
) -> int:
    """Move the work off nodes, and close them to more. NODE may be a pattern, such as 'h100-*'.

    Services move a few at a time, batch work may finish until the deadline, and system jobs stop
    last. Until a drain that is booked with --at, the nodes take only work whose time limit ends
    before it. With --dry-run, the exit status is 2 if something would find no room.
    """
    window = {"at": start is not None, "for": duration is not None}
    _check({**flags, **window, "deadline": deadline is not None})
    if message is not None:
        meta = {**meta, "cancel_message" if flags["disable"] else "message": message}
    span = deadline or (_FORCED if flags["force"] or start else _USUAL)
    terms = _Terms(None if flags["no_deadline"] else span, flags["ignore_system"], meta)
    if flags["dry_run"]:
        out = Output(flags["as_json"], terminal.limit(flags["show_all"]))
        return _dry_run(nodes, terms.deadline, terms.ignore_system_jobs, out)
    if flags["disable"]:
        act = partial(_cancel, nodes, meta, reopen=not flags["keep_ineligible"])
    elif any(window.values()):
        act = partial(_book, nodes, terms, start, duration)
    else:
        act = partial(_drain, nodes, terms)
    store.change(act, detach=flags["detach"])
    return 0


def _drain(typed: Sequence[str], terms: _Terms, cluster: control.Cluster) -> Iterator[Done]:
    """Write to all the nodes before any work moves, so none is given what another sheds."""
    nodes, text = cluster.match_nodes(typed), terms_text(*terms[:2])
    own = (terms._replace(meta=_with_earlier(node, terms.meta))._asdict() for node in nodes)
    pairs = zip(nodes, own, strict=True)
    store.together([partial(cluster.drain_node, node.id, **each) for node, each in pairs])
    for node in nodes:
        doing = "goes on draining" if node.drain else "is set to drain"
        yield Done(f'Node "{node.name}" {doing}, {text}')


def _with_earlier(node: Node, meta: Mapping[str, str]) -> Mapping[str, str]:
    """The reason for ending a drain must leave that for starting it."""
    return {**node.last_drain.meta, **meta} if node.drain and node.last_drain else meta


def _book(
    typed: Sequence[str],
    terms: _Terms,
    start: datetime | None,
    duration: timedelta | None,
    cluster: control.Cluster,
) -> Iterator[Done]:
    before = {each.id: each.windows for each in cluster.match_nodes(typed)}
    nodes = cluster.book_window([*before], start=start, duration=duration, **terms._asdict())
    start = start or cluster.now()
    window = DrainWindow(start=start, end=start + duration if duration else None)
    booked = f"{words.count(len(nodes), 'node')} for maintenance {window_text(window)}"
    yield Done(f"Booked {booked}: {words.some(each.name for each in nodes)}")
    if start > cluster.now():
        yield Done("From now on, work starts there only if it has a time limit that ends before")
    yield Done(f"What runs there at the start is drained {terms_text(*terms[:2])}")
    for old in dict.fromkeys(w for own in before.values() for w in own if w.overlaps(window)):
        yield Done(f"It replaces the window {window_text(old)}")


def _cancel(
    typed: Sequence[str], meta: Mapping[str, str], cluster: control.Cluster, *, reopen: bool
) -> Iterator[Done]:
    """A node that has windows loses those, unless it is in a drain apart from them."""
    nodes = cluster.match_nodes(typed)
    booked = {n.id: n for n in nodes if n.window or (n.windows and not n.drain)}
    ending = [n for n in nodes if n.id not in booked or (n.window and not reopen)]
    writes: list[partial[Any]] = [
        partial(cluster.cancel_drain, node.id, eligible=reopen, meta=_with_earlier(node, meta))
        for node in ending
    ]
    results = store.together(writes + [partial(cluster.cancel_windows, [*booked])] * bool(booked))
    for node, after in zip(ending, results, strict=False):
        stays = "".join(f"; its window stays, {window_text(each)}" for each in after.windows[:1])
        if node.id not in booked:
            yield Done(f'Node "{node.name}" {_cancelled(node, after)}{stays}')
    if booked:
        names = words.some(each.name for each in booked.values())
        closed = words.some(each.name for each in results[-1] if not each.eligible)
        yield Done(f"Called off the maintenance of {words.count(len(booked), 'node')}: {names}")
        yield from [Done(f"Still closed to new work: {closed}")] * bool(closed)


def _check(given: Mapping[str, bool]) -> None:
    def among(*names: str) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in names if given[name]]

    timing = among("deadline", "no_deadline", "force")
    if given["enable"] == given["disable"] and (given["enable"] or not given["dry_run"]):
        raise click.UsageError("Give either --enable or --disable.")
    if len(timing) > 1:
        raise click.UsageError(f"Give only one of {' and '.join(timing)}.")
    if given["disable"] and (wrong := timing + among("ignore_system", "dry_run", "at", "for")):
        raise click.UsageError(f"{wrong[0]} goes with --enable.")
    if given["dry_run"] and (wrong := among("at", "for")):
        raise click.UsageError(f"--dry-run tells what a drain would do now; leave out {wrong[0]}.")
    if given["keep_ineligible"] and not given["disable"]:
        raise click.UsageError("--keep-ineligible goes with --disable.")
    for flag, name in (("--json", "as_json"), ("--all", "show_all")):
        if given[name] and not given["dry_run"]:
            raise click.UsageError(f"{flag} goes with --dry-run.")


def _cancelled(node: Node, after: Node) -> str:
    state = "eligible" if after.eligible else "ineligible"
    return f"{'has stopped' if node.drain else 'was not'} draining, and is {state} for new work"


def _dry_run(typed: Sequence[str], span: timedelta | None, spare: bool, out: Output) -> int:
    with store.opened(warn=False) as cluster, terminal.busy("Working"), store.crashes_as_warnings():
        ids = [each.id for each in cluster.match_nodes(typed)]
        forecast = cluster.plan_drain(ids, deadline=span, ignore_system_jobs=spare)
    out.show(forecast, forecast_json, show_forecast)
    return _NO_ROOM if forecast.no_room else 0


_AT_ONCE = {
    Fate.MOVES: "Would move",
    Fate.STOPS: "Would stop, and not be replaced",
    Fate.NO_ROOM: "Would stop, and find no room",
    Fate.WAITS: "Would hold up the drain, which has no deadline",
    Fate.STAYS: "Would stay",
}
_AFTERWARDS = {Fate.MOVES: "moves", Fate.STOPS: "not replaced", Fate.NO_ROOM: "finds no room"}


def terms_text(deadline: timedelta | None, ignore_system_jobs: bool) -> str:
    """Put a drain's terms in words."""
    if deadline and deadline > timedelta(0):
        text = f"with a deadline of {format_duration(deadline)}"
    else:
        text = "by force" if deadline else "with no deadline"
    return text + (", leaving system jobs" if ignore_system_jobs else "")


def show_forecast(forecast: DrainForecast, limit: int | None) -> None:
    """Print the allocations by what would become of them."""
    names = words.some(each.name for each in forecast.nodes)
    terms = terms_text(forecast.deadline, forecast.ignore_system_jobs)
    terminal.say(f"A dry run of draining {names}, {terms}.")
    own = [each for each in forecast.prospects if not each.preempted]
    for fate, title in _AT_ONCE.items():
        _show(title, [each for each in own if each.fate is fate and not each.at_deadline], limit)
    late = [each for each in own if each.at_deadline]
    _show("Would wait for the deadline, and then be stopped", late, limit, then=True)
    victims = [each for each in forecast.prospects if each.preempted]
    _show("Would be preempted", victims, limit, then=True)
    for explanation in forecast.no_room:
        job = words.scoped(explanation.namespace, explanation.job_id)
        terminal.heading(f"No room for job {job}")
        terminal.say(str(explanation), colour="yellow")
    if forecast.prospects:
        supposing = "This supposes that every replacement is healthy, and no batch work finishes."
        terminal.say(f"\nNothing was changed. {supposing}")
    else:
        terminal.say("No allocation would be affected. Nothing was changed.")


def _show(
    title: str, prospects: Sequence[Prospect], limit: int | None, *, then: bool = False
) -> None:
    title += f": {words.count(len(prospects), 'allocation')}"
    columns: terminal.Columns[Prospect] = {
        "ID": lambda each: words.short(each.alloc.id),
        "Namespace": lambda each: each.alloc.namespace,
        "Name": lambda each: each.alloc.name,
        "Type": lambda each: each.alloc.job.type,
        "Node": lambda each: each.alloc.node_name,
        "Then": lambda each: _AFTERWARDS.get(each.fate) if then else "",
        "To": lambda each: each.to and each.to.node_name,
    }
    ordered = sorted(prospects, key=lambda p: (p.alloc.job.key, p.alloc.group, p.alloc.index))
    terminal.table(ordered, columns, limit, title=title)


def forecast_json(forecast: DrainForecast) -> dict[str, Any]:
    """Write the same facts as JSON."""
    return {
        "Nodes": [{"ID": each.id, "Name": each.name} for each in forecast.nodes],
        "Deadline": to_nanoseconds(forecast.deadline or timedelta(0)),
        "IgnoreSystemJobs": forecast.ignore_system_jobs,
        "Allocations": [_prospect_json(each) for each in forecast.prospects],
        "NoRoom": [explanation_json(each) for each in forecast.no_room],
    }


def _prospect_json(prospect: Prospect) -> dict[str, Any]:
    alloc, to = prospect.alloc, prospect.to
    return {
        "ID": alloc.id,
        "Name": alloc.name,
        "Namespace": alloc.namespace,
        "JobID": alloc.job_id,
        "NodeID": alloc.node_id,
        "NodeName": alloc.node_name,
        "Fate": prospect.fate.value,
        "AtDeadline": prospect.at_deadline,
        "Preempted": prospect.preempted,
        "ToNodeID": to and to.node_id,
        "ToNodeName": to and to.node_name,
    }
