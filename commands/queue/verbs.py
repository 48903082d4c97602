"""`steppe queue`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from ...structs.codec.nomad.api_queues import queue_status_json
from ..common import lookup, options, store, terminal
from ..common.outcome import Done
from . import files, views

if TYPE_CHECKING:
    from ...control import Cluster
    from ...state.snapshot import Snapshot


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
    with store.opened() as cluster:
        with store.snapshot_of(cluster) as snapshot:
            wanted = None if name is None else lookup.queue(snapshot, name).name
            config = snapshot.scheduler_config()
        statuses = cluster.queue_status(wanted)
        if as_json and wanted:
            terminal.show_json(queue_status_json(statuses[0]))
        elif as_json:
            by_name = sorted(statuses, key=lambda each: each.queue.name)
            terminal.show_json([queue_status_json(each) for each in by_name])
        elif not statuses:
            terminal.say("No queues; `steppe queue apply FILE` adds some.")
        elif wanted:
            views.show_detail(statuses, config, terminal.limit(show_all))
        else:
            views.show_pools(statuses, config, terminal.limit(show_all))


@command.command()
@click.argument("name")
@options.detach
def delete(name: str, detach: bool) -> None:
    """Delete a queue that has no children and no live job."""

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        cluster.delete_queue(lookup.queue(snapshot, name).name)
        yield Done(f'Queue "{name}" deleted')

    store.change(act, detach=detach)
