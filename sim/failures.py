"""Nodes that fail at random, and come back."""

import heapq
import random
from collections.abc import Sequence

from ..control import Cluster
from ..structs import Node, NotFound
from ..structs.node import NodeStatus


class Failures:
    """Fails and repairs nodes. Each draws its own times, so variants see it fail alike.

    None fails after `until`, or a job that outlasts its nodes would start again for ever.
    """

    def __init__(self, seed: int, mean: int | None, repair: int, until: int) -> None:
        self._seed, self._mean, self._repair, self._until = seed, mean, repair, until
        self._dice: dict[str, random.Random] = {}
        self._due: list[tuple[int, str, str, NodeStatus]] = []
        self.count = 0

    def watch(self, nodes: Sequence[Node], now: int) -> None:
        for node in nodes if self._mean else ():
            if node.id not in self._dice and node.status is NodeStatus.READY:
                self._dice[node.id] = random.Random(f"{self._seed}/{node.name}/{now}")
                self._draw(node, now)

    def _draw(self, node: Node, now: int) -> None:
        assert self._mean is not None
        due = now + 1 + int(self._dice[node.id].expovariate(1 / self._mean))
        if due < self._until:
            heapq.heappush(self._due, (due, node.name, node.id, NodeStatus.DOWN))

    @property
    def longest_outage(self) -> int:
        return self._repair if self.count else 0

    def next_due(self) -> int | None:
        return self._due[0][0] if self._due else None

    def fire_due(self, cluster: Cluster, now: int) -> None:
        """Fail and repair what is due. A node's work is lost, however quick its repair."""
        due = []
        while self._due and self._due[0][0] <= now:
            due.append(heapq.heappop(self._due))
        for *_, node_id, status in due:
            try:
                node = cluster.set_node_status(node_id, status)
            except NotFound:  # its array has stopped it
                continue
            if status is NodeStatus.DOWN:
                self.count += 1
                repair = now + self._repair, node.name, node.id, NodeStatus.READY
                heapq.heappush(self._due, repair)
            else:
                self._draw(node, now)
