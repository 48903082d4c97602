"""`steppe events`."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, cast

import click

from ..structs import EventKind
from ..structs.nomad.api_events import EventFilter
from .common import lookup, options, store, terminal, words

_ABOUT: dict[str, Callable[[Mapping[str, Any]], str]] = {
    "Job": lambda job: f"version {job['Version']}, {job['Status']}",
    "Allocation": lambda alloc: (
        f"{alloc['Name']} on {alloc['NodeName']}: {alloc['DesiredStatus']}, {alloc['ClientStatus']}"
    ),
    "Evaluation": lambda each: f"{each['JobID']}: {each['TriggeredBy']}, {each['Status']}",
    "Deployment": lambda each: f"{each['JobID']}: {each['StatusDescription']}",
    "Node": lambda node: f"{node['Name']}: {node['Status']}, {node['SchedulingEligibility']}",
    "Reservation": lambda held: f"{held['JobID']}: {words.count(len(held['NodeIDs']), 'node')}",
}
_HAVE_UUIDS = ("Allocation", "Evaluation", "Deployment", "Node", "HostVolume")


@click.command("events")
@click.option("--follow", is_flag=True, help="Go on showing what any process writes.")
@click.option(
    "--index",
    type=click.IntRange(0, 2**62),
    default=0,
    metavar="N",
    help="Start at this index, and not at the oldest that is kept.",
)
@click.option(
    "--topic",
    "topics",
    metavar="TOPIC[:KEY]",
    multiple=True,
    help="Only these, such as Node or Allocation:web; may be repeated.",
)
@options.namespace
@click.option("--json", "as_json", is_flag=True, help="Print the HTTP API's lines.")
def command(follow: bool, index: int, topics: Sequence[str], namespace: str, as_json: bool) -> None:
    """Show what has changed in the last day, oldest first."""
    wanted = EventFilter(topics, namespace)
    with store.opened() as cluster:
        lookup.scope(cluster, namespace)
        oldest, latest = cluster.oldest_index(), cluster.index
        if 0 < index <= oldest:
            terminal.warn(f"the events before index {oldest + 1} are no longer kept")
        kinds = cast(list[EventKind], wanted.kinds)
        with cluster.subscribe(max(index - 1, oldest), kinds=kinds) as subscription:
            while follow or subscription.index < latest:
                commit = subscription.get(None if follow else 0)
                if commit and (line := wanted.line(commit)):
                    text = json.dumps(line) if as_json else _text(line, commit.time)
                    if not terminal.say(text):
                        return


def _text(line: Mapping[str, Any], time: datetime) -> str:
    start = f"{line['Index']}  {time.astimezone():%Y-%m-%d %H:%M:%S}"
    return "\n".join(f"{start}  {_event_text(each)}" for each in line["Events"])


def _event_text(event: Mapping[str, Any]) -> str:
    topic, record = event["Topic"], next(iter(event["Payload"].values()))
    key = words.short(event["Key"]) if topic in _HAVE_UUIDS else event["Key"]
    about = "purged" if event["Payload"].get("Deleted") else _ABOUT.get(topic, lambda _: "")(record)
    where = "" if event["Namespace"] in ("", "default") else f" (in {event['Namespace']})"
    who = f"  by {event['Actor']}" if event["Actor"] else ""
    return f"{topic:<11}  {event['Type']:<22}  {key}  {about}".rstrip() + where + who
