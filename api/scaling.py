"""The server's capacity loop. Each call to the provider has a thread, so that none holds it up."""

import logging
import threading
from collections.abc import Sequence
from time import monotonic

from ..capacity import Provider
from ..control import Cluster
from ..structs import CapacityPlan, ManagedNode

log = logging.getLogger("steppe")

_PAUSE = 1
"""The least time between passes, in seconds."""
_REST = 4
"""A long pass is followed by so many times its length, which scheduling gets."""
_MOST_CALLS = 32
"""Under way at once, of starts and of stops each."""
_RETRY = 10
"""Seconds before a stop that failed is tried again."""


class Scaler:
    def __init__(self, cluster: Cluster, provider: Provider, stopping: threading.Event) -> None:
        self._cluster, self._provider, self._stopping = cluster, provider, stopping
        self._plan, self._index, self._next_pass = CapacityPlan(), -1, 0.0
        self._starts: dict[str, threading.Thread] = {}
        self._stops: dict[str, threading.Thread] = {}
        self._called_at: dict[tuple[str, str], float] = {}

    @property
    def threads(self) -> list[threading.Thread]:
        return [*self._starts.values(), *self._stops.values()]

    def step(self) -> None:
        if (started := monotonic()) >= self._next_pass and self._is_due():
            index, capacity = self._cluster.index, self._cluster.capacity
            self._plan = capacity._store_plan() if capacity.config().arrays else CapacityPlan()
            self._index = index
            self._next_pass = monotonic() + max(_PAUSE, _REST * (monotonic() - started))
        self._called_at = {k: at for k, at in self._called_at.items() if started < at + _RETRY}
        self._call_all(self._plan.stop, self._stops)
        self._call_all(self._plan.start, self._starts)

    def _is_due(self) -> bool:
        deadline, cluster = self._plan.again_at, self._cluster
        return cluster.index != self._index or bool(
            deadline and deadline <= cluster._engine.clock.now()
        )

    def _call_all(self, nodes: Sequence[ManagedNode], calls: dict[str, threading.Thread]) -> None:
        for key in [key for key, thread in calls.items() if not thread.is_alive()]:
            del calls[key]
        for node in nodes:
            if len(calls) >= _MOST_CALLS or self._stopping.is_set():
                return
            if node.id not in calls and (node.id, node.state) not in self._called_at:
                self._called_at[node.id, node.state] = monotonic()
                name = f"steppe-provider-{node.name}"
                thread = threading.Thread(None, self._call, name, [node], daemon=True)
                thread.start()
                calls[node.id] = thread

    def _call(self, node: ManagedNode) -> None:
        try:
            self._cluster.capacity._call(self._provider, node)
        except Exception:
            if not self._stopping.is_set():
                log.exception("the call to the provider for node %s was not recorded", node.name)
