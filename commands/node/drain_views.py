"""The forecast of a drain, as text and as JSON."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from ...control.values import DrainForecast, Fate, Prospect
from ...structs.codec.nomad.api_jobs import explanation_json
from ...structs.syntax.duration import format_duration, to_nanoseconds
from ..common import terminal, words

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
    if not prospects:
        return
    terminal.heading(f"{title}: {words.count(len(prospects), 'allocation')}")
    mixed = any(each.alloc.namespace != "default" for each in prospects)
    columns: terminal.Columns[Prospect] = {
        "ID": lambda each: words.short(each.alloc.id),
        "Namespace": lambda each: each.alloc.namespace if mixed else "",
        "Name": lambda each: each.alloc.name,
        "Type": lambda each: each.alloc.job.type,
        "Node": lambda each: each.alloc.node_name,
        "Then": lambda each: _AFTERWARDS.get(each.fate) if then else "",
        "To": lambda each: each.to and each.to.node_name,
    }
    ordered = sorted(prospects, key=lambda p: (p.alloc.job.key, p.alloc.group, p.alloc.index))
    terminal.table(ordered, columns, limit)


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
