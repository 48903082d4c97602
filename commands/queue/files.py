"""`apply`, which `steppe queue` and `steppe topology` share, as a file may hold both."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click

from ... import control
from ..common import inputs, options, store, terminal, words
from ..common.outcome import Done, done_to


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
        warnings[:] = read.apply_with(cluster.apply_queues)
        queues = {e.name: words.change(cluster.queue(e.name), since) for e in read.found.queues}
        yield from done_to(queues, "Queue", "Queues")
        stored = (cluster.topology(each.name) for each in read.found.topologies)
        topologies = {each.name: words.change(each, since) for each in stored}
        yield from done_to(topologies, "Topology", "Topologies")

    store.change(act, detach=detach, create=True)
    for each in warnings:
        terminal.warn(each)
