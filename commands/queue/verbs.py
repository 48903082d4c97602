"""`steppe queue`."""

from __future__ import annotations

from collections.abc import Iterator

import click

from ... import control
from ...structs.codec.nomad.api_queues import queue_status_json
from ..common import options, store, terminal
from ..common.outcome import Done
from . import files, views


@click.group("queue", commands=[files.apply])
def command() -> None:
    """Queues divide a node pool between teams, by quota, limit and weight."""


@command.command()
@click.argument("name", required=False)
@options.show_all
@options.as_json
def status(name: str | None, show_all: bool, as_json: bool) -> None:
    """Show each queue's share and use, and who waits, in order and why.

    With NAME, only that queue and those under it.
    """
    with store.opened() as cluster, cluster.reading() as view:
        config, statuses = view.scheduler_config(), view.queue_status(name)
    if as_json and name:
        terminal.show_json(queue_status_json(statuses[0]))
    elif as_json:
        by_name = sorted(statuses, key=lambda each: each.queue.name)
        terminal.show_json([queue_status_json(each) for each in by_name])
    elif not statuses:
        terminal.say("No queues; `steppe queue apply FILE` adds some.")
    else:
        (views.show_detail if name else views.show_pools)(
            statuses, config, terminal.limit(show_all)
        )


@command.command()
@click.argument("name")
@store.changing
def delete(cluster: control.Cluster, name: str) -> Iterator[Done]:
    """Delete a queue that has no children and no live job."""
    cluster.delete_queue(name)
    yield Done(f'Queue "{name}" deleted')
