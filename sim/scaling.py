"""Capacity passes in a simulation: one wherever a server's could have changed something."""

from datetime import datetime, timedelta

from ..control import Cluster, SimulatedProvider
from ..structs import NodeState


class Scaling:
    """Starts and stops the simulated nodes of a cluster's arrays."""

    def __init__(self, cluster: Cluster, boot_delay: timedelta) -> None:
        self._cluster, self._provider = cluster, SimulatedProvider(cluster, boot_delay=boot_delay)
        self._least_idle = min(each.idle_timeout for each in cluster.capacity.config().arrays)
        self._had_demand = True
        self.due: datetime | None = None
        self.started = 0
        for node in cluster.capacity.nodes():
            if node.state is NodeState.BOOTING:
                self._provider.start(node, {})

    def step(self, now: datetime, *, has_demand: bool, nodes_changed: bool) -> bool:
        """Whether it started or stopped anything, in which case it is to be called again."""
        if has_demand or self._had_demand or nodes_changed or (self.due and self.due <= now):
            plan = self._cluster.capacity.scale(self._provider)
            self.due, self.started = plan.again_at, self.started + len(plan.start)
            self._had_demand = has_demand or bool(plan.start or plan.stop)
            return bool(plan.start or plan.stop)
        # A node may just have fallen idle. The next pass will find out when it did.
        self.due = min(filter(None, [self.due, now + self._least_idle]))
        return False
