"""The server's capacity loop. Each call to the provider has a thread, so that none holds it up."""

import logging
import math
import threading
from collections.abc import Callable, Sequence
from heapq import nsmallest
from time import monotonic

from ...capacity import Provider
from ...state.tables.capacity import read_config, read_nodes
from ...structs import CapacityPlan, ManagedNode
from ..autoscaling.autoscaler import Autoscaler

log = logging.getLogger("steppe")

_PAUSE = 1
"""The least time between passes, in seconds."""
_REST = 4
"""A long pass is followed by so many times its length, which scheduling gets."""
_MOST_CALLS = 32
"""Under way at once, of starts and of stops each."""
_RETRY = 10
"""Seconds before a stop that failed is tried again."""


class _Calls:
    """The starts, or the stops. Nodes take turns, so that those whose calls hang starve none."""

    def __init__(self, call: Callable[[ManagedNode], None], stopping: threading.Event) -> None:
        self._call, self._stopping = call, stopping
        self.threads: dict[str, threading.Thread] = {}
        self._due: dict[str, float] = {}
        """By node, when one that has had its call may have another."""

    def make(self, nodes: Sequence[ManagedNode]) -> None:
        now = monotonic()
        for key in [key for key, thread in self.threads.items() if not thread.is_alive()]:
            del self.threads[key]
            self._due[key] = now + _RETRY
        self._due = due = {node.id: self._due.get(node.id, -math.inf) for node in nodes}
        waiting = (node for node in nodes if node.id not in self.threads and due[node.id] <= now)
        for node in nsmallest(_MOST_CALLS - len(self.threads), waiting, lambda n: due[n.id]):
            if self._stopping.is_set():
                return
            name = f"steppe-provider-{node.name}"
            thread = threading.Thread(None, self._call, name, [node], daemon=True)
            thread.start()
            self.threads[node.id] = thread


class CapacityLoop:
    """Runs capacity passes as the store changes, and has a provider carry them out."""

    def __init__(self, scaler: Autoscaler, provider: Provider, stopping: threading.Event) -> None:
        self._autoscaler, self._provider, self._stopping = scaler, provider, stopping
        self._plan, self._index, self._next_pass = CapacityPlan(), -1, 0.0
        self._starts, self._stops = _Calls(self._call, stopping), _Calls(self._call, stopping)

    @property
    def threads(self) -> list[threading.Thread]:
        return [*self._starts.threads.values(), *self._stops.threads.values()]

    def step(self) -> None:
        """Run a capacity pass if one is due, and make the calls that the latest asks for."""
        if (started := monotonic()) >= self._next_pass:
            self._plan_again(started)
        self._stops.make(self._plan.stop)
        self._starts.make(self._plan.start)

    def _plan_again(self, started: float) -> None:
        engine, deadline = self._autoscaler.engine, self._plan.again_at
        with engine.snapshot() as snapshot:
            index = snapshot.index
            if index == self._index and not (deadline and deadline <= engine.clock.now()):
                return
            # A start that ends late can bring back a node of an array that is gone.
            has_work = read_config(snapshot).arrays or read_nodes(snapshot)
        self._plan = self._autoscaler.store_plan() if has_work else CapacityPlan()
        self._index = index
        self._next_pass = monotonic() + max(_PAUSE, _REST * (monotonic() - started))

    def _call(self, node: ManagedNode) -> None:
        try:
            self._autoscaler.call(self._provider, node)
        except Exception:
            if not self._stopping.is_set():
                log.exception("the call to the provider for node %s was not recorded", node.name)
