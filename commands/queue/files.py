"""`apply`, which `steppe queue` and `steppe topology` share, as a file may hold both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import click

from ... import control
from ...structs import Queue, Topology
from ..common import inputs, options, store, terminal, words
from ..common.outcome import Done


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
        queues = [cluster.queue(each.name) for each in read.found.queues]
        topologies = [cluster.topology(each.name) for each in read.found.topologies]
        yield from _news(queues, since, "Queue", "Queues")
        yield from _news(topologies, since, "Topology", "Topologies")

    store.change(act, detach=detach, create=True)
    for each in warnings:
        terminal.warn(each)


def _news(stored: Sequence[Queue | Topology], since: int, one: str, many: str) -> Iterator[Done]:
    names: defaultdict[str, list[str]] = defaultdict(list)
    for each in stored:
        changed = "updated" if each.modify_index > since else "unchanged"
        names["created" if each.create_index > since else changed].append(f'"{each.name}"')
    for what, own in names.items():
        yield Done(f"{one if len(own) == 1 else many} {words.some(own)} {what}")
