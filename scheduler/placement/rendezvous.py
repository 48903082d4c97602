"""Ranks, addresses and a port, by which the members of a gang find each other."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from ...structs import AllocatedPort, AllocatedResources, Job, Node, Port
from ...structs.alloc import Rendezvous
from ...structs.node import HostNetwork
from ...structs.resources import Item
from ..plan.builder import PlanBuilder
from ..reconcile.gangs import members
from ..resources.items import Shortage, Taken
from ..resources.ports import pick_group_ports
from .evaluation import salt_of
from .trial import Spot

MASTER_PORT = "gang-master"
"""The label of the port that rank 0 holds."""
_MOST_PEERS = 1024
"""Each member stores the list, so its cost grows with the square of the gang's size."""


class _Member(NamedTuple):
    node: Node | None
    resources: AllocatedResources


class GangMembers:
    """The members that one gang has, as a plan adds to them."""

    def __init__(self, builder: PlanBuilder, job: Job) -> None:
        self._builder, self._job = builder, job
        self._size = sum(group.count for group in job.groups)
        self._by_rank: dict[int, _Member] = {}
        rows = members(job, builder.snapshot.job_rows(job.key), builder.released)
        for rank, row in zip(self._ranks([(r.group, r.index) for r in rows]), rows, strict=True):
            self._by_rank[rank] = _Member(builder.fleet.get(row.node_id), row.resources)

    def admit(self, spots: Sequence[Spot]) -> list[tuple[Spot, Rendezvous]]:
        """Give new members their ranks. The first of all also gets the master's port."""
        nodes = self._builder.fleet.nodes
        ranks = self._ranks([(each.stack.ask.group.name, each.slot.number) for each in spots])
        ranked = dict(zip(ranks, spots, strict=True))
        if (first := min([*self._by_rank, *ranked])) in ranked:
            ranked[first] = self._with_port(ranked[first], spots)
        for rank, spot in ranked.items():
            self._by_rank[rank] = _Member(nodes[spot.fit.row], spot.fit.resources)
        master, peers = self._by_rank[first], self._peers()
        port = next((each for each in master.resources.ports if each.label == MASTER_PORT), None)
        address, number = (port.address, port.value) if port else (_address(master.node), 0)
        shared = {"master_address": address, "master_port": number, "peers": peers}
        return [
            (spot, Rendezvous(rank=rank, world_size=self._size, **shared))
            for rank, spot in ranked.items()
        ]

    def _ranks(self, places: Sequence[tuple[str, int]]) -> list[int]:
        """Rank by group and index. An index beyond its group's count takes a rank that is left."""
        spans, start = {}, 0
        for group in self._job.groups:
            spans[group.name], start = range(start, start + group.count), start + group.count
        own = [spans[g][n] if n < len(spans.get(g, ())) else None for g, n in places]
        own = [None if each in self._by_rank else each for each in own]
        taken = set(own)
        left = (n for n in count() if n not in taken and n not in self._by_rank)
        return [next(left) if each is None else each for each in own]

    def _with_port(self, spot: Spot, unit: Iterable[Spot]) -> Spot:
        row, resources = spot.fit.row, spot.fit.resources
        booked, releasing = self._builder.usage[row]
        held = {**booked.items, **releasing.items}
        for other in (each for each in unit if each.fit.row == row):
            held |= other.fit.resources.footprint.items
        if not (port := _free_port(self._builder.fleet.nodes[row], held, spot.alloc_id)):
            return spot
        ports = (*resources.ports, port)
        resources = AllocatedResources(tasks=resources.tasks, disk=resources.disk, ports=ports)
        return spot._replace(fit=spot.fit._replace(resources=resources))

    def _peers(self) -> str:
        if self._size > _MOST_PEERS:
            return ""
        present = map(self._by_rank.get, range(self._size))
        return ",".join(_address(each and each.node) for each in present)


def _network(node: Node) -> HostNetwork | None:
    return min(node.networks, key=lambda each: each.name != "default", default=None)


def _address(node: Node | None) -> str:
    return network.address if node and (network := _network(node)) else ""


def _free_port(node: Node, held: Mapping[Item, int], alloc_id: str) -> AllocatedPort | None:
    if (network := _network(node)) is None:
        return None
    wanted = Port(MASTER_PORT, host_network=network.name)
    picked = pick_group_ports(node, [wanted], Taken(held), salt_of(alloc_id))
    return None if isinstance(picked, Shortage) else picked[0]
