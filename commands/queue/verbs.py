"""`steppe queue`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import click

from ... import control
from ...structs.codec.nomad.api_queues import queue_status_json
from ..common import options, store
from ..common.outcome import Done
from ..common.terminal import Output
from . import files, views


@click.group("queue", commands=[files.apply])
def command() -> None:
    """Queues divide a node pool between teams, by quota, limit and weight."""


@command.command()
@click.argument("name", required=False)
@options.output
def status(name: str | None, out: Output) -> None:
    """Show each queue's share and use, and who waits, in order and why.

    With NAME, only that queue and those under it.
    """
    with store.opened() as cluster, cluster.reading() as view:
        config, statuses = view.scheduler_config(), view.queue_status(name)
    if name:
        show = partial(views.show_detail, config)
        out.show(statuses, lambda _: queue_status_json(statuses[0]), show)
    else:
        listed = sorted(statuses, key=lambda each: each.queue.name) if out.as_json else statuses
        nothing = "No queues; `steppe queue apply FILE` adds some."
        out.show_list(listed, queue_status_json, partial(views.show_pools, config), nothing)


@command.command()
@click.argument("name")
@store.changing
def delete(cluster: control.Cluster, name: str) -> Iterator[Done]:
    """Delete a queue that has no children and no live job."""
    cluster.delete_queue(name)
    yield Done(f'Queue "{name}" deleted')
