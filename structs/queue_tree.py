"""Queues as trees."""

from collections.abc import Mapping

from . import limits
from .queues import Queue


def lineage(queues: Mapping[str, Queue], queue: Queue) -> list[Queue]:
    """A queue and then its ancestors, up to any that is unknown, repeated or too far."""
    line = {queue.name: queue}
    while queue.parent in queues and queue.parent not in line and len(line) <= limits.NESTING:
        queue = queues[queue.parent]
        line[queue.name] = queue
    return [*line.values()]


class QueueTree:
    """Siblings are listed oldest first, and then by name."""

    def __init__(self, queues: Mapping[str, Queue]) -> None:
        self.queues = queues
        self.children: dict[str, list[Queue]] = {}
        self.tops: dict[str, list[Queue]] = {}
        """By node pool."""
        for queue in sorted(queues.values(), key=lambda each: (each.create_index, each.name)):
            if queue.parent:
                self.children.setdefault(queue.parent, []).append(queue)
            else:
                self.tops.setdefault(queue.node_pool or "default", []).append(queue)
        self.pools: dict[str, str] = {}
        """By queue, each parent before its children. One that is cut off from a top is missing."""
        left = [(queue, pool) for pool, tops in sorted(self.tops.items()) for queue in tops][::-1]
        while left:
            queue, pool = left.pop()
            self.pools[queue.name] = pool
            left += [(child, pool) for child in reversed(self.children.get(queue.name, ()))]

    def is_leaf(self, name: str) -> bool:
        return name in self.pools and name not in self.children
