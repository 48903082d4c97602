"""`steppe queue`, and the `apply` that `steppe topology` shares, as a file may hold both."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import click

from ... import control
from ...structs.nomad.api_queues import queue_status_json
from ..common import inputs, options, store, terminal, words
from ..common.outcome import Done, done_to
from ..common.terminal import Output
from . import views


@click.command()
@inputs.files
@options.detach
def apply(files: Sequence[str], detach: bool) -> None:
    """Create or replace the queues and topologies in files: all of them, or none.

    A FILE is HCL or JSON, and "-" is standard input. Those that it does not name are kept.

    \b
      queue "vision" {
        gpu {
          quota = 64
          limit = "unlimited"
        }
      }
      topology "fabric" {
        level "block" { meta = "net.block" }
        level "rack"  { meta = "net.rack" }
      }
    """
    from ...jobspec.queues import QueueFiles

    read, warnings = QueueFiles(*inputs.sources(files)), list[str]()

    def act(cluster: control.Cluster) -> Iterator[Done]:
        since = cluster.index
        write = cluster.apply_queues
        warnings[:] = read.apply_with(store.rehearsing(write) if read.is_faulty else write)
        queues = {e.name: words.change(cluster.queue(e.name), since) for e in read.found.queues}
        yield from done_to(queues, "Queue", "Queues")
        stored = (cluster.topology(each.name) for each in read.found.topologies)
        topologies = {each.name: words.change(each, since) for each in stored}
        yield from done_to(topologies, "Topology", "Topologies")

    store.change(act, detach=detach, create=True)
    for each in warnings:
        terminal.warn(each)


@click.group("queue", commands=[apply])
def command() -> None:
    """Queues divide a node pool between teams, by quota, limit and weight."""


@command.command()
@click.argument("name", required=False)
@click.option("--no-estimates", is_flag=True, help="Do not work out when jobs should start.")
@options.output
def status(name: str | None, no_estimates: bool, out: Output) -> None:
    """Show each queue's share and use, and who waits: in order, why, and until when.

    With NAME, only that queue and those under it.
    """
    with store.opened() as cluster, cluster.reading() as view:
        config, statuses = view.scheduler_config(), view.queue_status(name)
        shown = views.shown_jobs(statuses, None if out.as_json else out.limit)
        starts = view.expected_starts(shown) if shown and not no_estimates else {}
    as_json = partial(queue_status_json, starts=starts)
    if name:
        show = partial(views.show_detail, config, starts)
        out.show(statuses, lambda _: as_json(statuses[0]), show)
    else:
        listed = sorted(statuses, key=lambda each: each.queue.name) if out.as_json else statuses
        nothing = "No queues; `steppe queue apply FILE` adds some."
        out.show_list(listed, as_json, partial(views.show_pools, config, starts), nothing)


@command.command()
@click.argument("name")
@store.changing
def delete(cluster: control.Cluster, name: str) -> Iterator[Done]:
    """Delete a queue that has no children and no live job."""
    cluster.delete_queue(name)
    yield Done(f'Queue "{name}" deleted')
