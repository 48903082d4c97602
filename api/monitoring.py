"""What a server tells those who watch it: its health, and Prometheus metrics.

Anyone may ask for health, so only the log names the store or a cause. What the store knows is
read at each scrape, so it covers every writer.
"""

import asyncio
import logging
import threading
from collections.abc import Iterator, Sized
from concurrent.futures import Future
from functools import cache
from time import monotonic
from typing import Any

from prometheus_client import Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector, CollectorRegistry

from ..control import Cluster
from ..control.hosting import ClusterHost
from ..structs import StoreError

log = logging.getLogger("steppe")

_PATIENCE = 5
"""Seconds in which the store must answer."""
_LONGEST_WRITE = 60
_LONGEST_FAILURE = 3
"""Seconds for which a thread may fail at every try."""
_UNUSABLE = "the store cannot be used; the server's log says why"


class Health:
    """Finds out whether the store answers and the host's threads work."""

    def __init__(self, host: ClusterHost) -> None:
        self._host = host
        self._probe: Future[str] | None = None

    async def fault(self) -> str:
        """Say what is wrong, if anything."""
        if dead := [each.name for each in self._host.threads if not each.is_alive()]:
            return f"the thread {dead[0]} has ended; restart the server"
        if fault := await self._fault_of_store():
            return fault
        if self._host.writer.seconds_on_commit > _LONGEST_WRITE:
            return f"a write has waited for the store for more than {_LONGEST_WRITE} s"
        for name, since in self._host.failing.copy().items():
            if monotonic() > since + _LONGEST_FAILURE:
                return f"the thread {name} keeps failing; the server's log says why"
        return ""

    async def _fault_of_store(self) -> str:
        """Probe the store, one probe at a time, on a thread that nothing else can hold up."""
        if self._probe is None or self._probe.done():
            self._probe = Future()
            threading.Thread(None, self._ask, "steppe-health", [self._probe], daemon=True).start()
        done, _ = await asyncio.wait([asyncio.wrap_future(self._probe)], timeout=_PATIENCE)
        return done.pop().result() if done else "the store does not answer"

    def _ask(self, probe: Future[str]) -> None:
        fault = _UNUSABLE
        try:
            self._host.require_usable()
            fault = ""
        except StoreError as error:
            log.error("the server is unhealthy: %s", error)
        finally:
            probe.set_result(fault)


# By the field of `Totals`, which names the gauge: its label and its help.
_GAUGES = {
    **{k: ("status", f"Stored {k}") for k in ("nodes", "jobs", "evaluations", "deployments")},
    "allocations": ("status", "Allocations that wait for a node, or have yet to end"),
    "capacity": ("resource", "Usable room on the nodes that are not down"),
    "booked": ("resource", "Room that live allocations hold there"),
    "releasing": ("resource", "Room that stopped ones have yet to give up"),
    "device_capacity": ("device", "Healthy cards on the nodes that are not down"),
    "device_unhealthy": ("device", "Cards there that are not handed out"),
    "device_booked": ("device", "Cards, and parts of them, that live allocations hold"),
}
_QUEUE_GAUGES = {
    "share": "What a queue is due now, with its descendants",
    "held": "What its live allocations hold",
    "waiting": "What its waiting work asks for",
}


class Metrics(Collector):
    """One server's metrics."""

    def __init__(self, host: ClusterHost, waiters: Sized) -> None:
        self._counts, self._writer, self._waiters = host.counts, host.writer, waiters
        self._registry = own = CollectorRegistry()
        labels = ["route", "method", "status"]
        requests = Counter("steppe_http_requests", "Replies sent", labels, registry=own)
        latency = Histogram(
            "steppe_http_request_seconds", "Time to reply, if not blocking", ["route"], registry=own
        )
        # The routes bound these caches, and their own look-up takes longer than counting.
        self._requests, self._latency = cache(requests.labels), cache(latency.labels)
        ProcessCollector(registry=own)
        own.register(self)

    def note_request(self, route: str, method: str, status: int, seconds: float | None) -> None:
        """Count a reply, and time it unless it was to a blocking query."""
        self._requests(route, method, status).inc()
        if seconds is not None:
            self._latency(route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        """Read the host's counts."""
        for name, about, count in [
            ("http_writes", "Requests that shared commits", self._writer.writes),
            ("http_commits", "Commits made for requests", self._writer.commits),
            ("evaluations_run", "By this server", self._counts.evaluations),
            ("scheduling_seconds", "Time spent scheduling", self._counts.seconds),
        ]:
            yield CounterMetricFamily(f"steppe_{name}", about, count)
        waiting = len(self._waiters)
        yield GaugeMetricFamily("steppe_http_waiting", "Blocking queries and streams", waiting)

    def scrape(self, cluster: Cluster) -> "Scrape":
        """Read them all, with the totals of the cluster as the caller may use it."""
        return Scrape([*_gauges(cluster), *self._registry.collect()])


def _gauges(cluster: Cluster) -> Iterator[Metric]:
    with cluster.reading() as view:
        index, totals, loads = view.index, view.totals(), view.queue_loads()
    yield GaugeMetricFamily("steppe_index", "Of the latest write", index)
    for name, (label, about) in _GAUGES.items():
        family = GaugeMetricFamily(f"steppe_{name}", about, labels=[label])
        for key, value in getattr(totals, name).items():
            family.add_metric([key], value)
        yield family
    for name, about in _QUEUE_GAUGES.items():
        family = GaugeMetricFamily(f"steppe_queue_{name}", about, labels=["queue", "resource"])
        for load in loads:
            for resource, amount in getattr(load, name).items():
                family.add_metric([load.queue, resource], amount)
        yield family


class Scrape(Collector):
    """The metrics at one time."""

    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        """List them."""
        return self._families

    def text(self) -> bytes:
        """Write them all in Prometheus's text format."""
        return generate_latest(self)

    def json(self) -> dict[str, Any]:
        """Write the gauges and counters in the shape that Nomad's clients expect."""
        families = self._families

        def samples(kind: str, field: str) -> list[dict[str, Any]]:
            found = (sample for each in families if each.type == kind for sample in each.samples)
            return [{"Name": one.name, field: one.value, "Labels": one.labels} for one in found]

        gauges, counters = samples("gauge", "Value"), samples("counter", "Sum")
        return {"Gauges": gauges, "Counters": counters, "Samples": [], "Points": []}
