"""Prometheus metrics. What the store knows is read at each scrape, so it covers every writer."""

from collections import Counter as Tally
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..state.columns.fleet import CPU, DISK, MEMORY, Fleet, Mask
from ..state.db import schema as s
from ..state.engine import Engine
from ..state.snapshot import Snapshot
from ..state.tables import listing
from ..structs import ClientStatus, DeploymentStatus, EvalStatus, JobStatus, NodeStatus
from ..structs.alloc import ENDED
from ..structs.resources import WHOLE_DEVICE


class Metrics:
    def __init__(self, engine: Engine, waiters: Sized) -> None:
        self._registry = own = CollectorRegistry()
        labels = ["route", "method", "status"]
        self._requests = Counter("steppe_http_requests", "Replies sent", labels, registry=own)
        self._latency = Histogram(
            "steppe_http_request_seconds", "Time to reply, if not blocking", ["route"], registry=own
        )
        self._writes = Counter("steppe_http_writes", "Requests that shared commits", registry=own)
        self._commits = Counter("steppe_http_commits", "Commits made for requests", registry=own)
        self._evaluations = Counter("steppe_evaluations_run", "By this server", registry=own)
        self._busy = Counter("steppe_scheduling_seconds", "Time spent scheduling", registry=own)
        waiting = Gauge("steppe_http_waiting", "Blocking queries and event streams", registry=own)
        waiting.set_function(lambda: len(waiters))
        ProcessCollector(registry=own)
        own.register(_StoreCollector(engine))

    def note_request(self, route: str, method: str, status: int, seconds: float | None) -> None:
        self._requests.labels(route, method, status).inc()
        if seconds is not None:
            self._latency.labels(route).observe(seconds)

    def note_commit(self, writes: int) -> None:
        self._commits.inc()
        self._writes.inc(writes)

    def note_settle(self, evaluations: int, seconds: float) -> None:
        self._evaluations.inc(evaluations)
        self._busy.inc(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def json(self) -> dict[str, Any]:
        """The gauges and counters, in the shape that Nomad's clients expect."""
        families = list(self._registry.collect())

        def samples(kind: str, field: str) -> list[dict[str, Any]]:
            found = (sample for each in families if each.type == kind for sample in each.samples)
            return [{"Name": one.name, field: one.value, "Labels": one.labels} for one in found]

        gauges, counters = samples("gauge", "Value"), samples("counter", "Sum")
        return {"Gauges": gauges, "Counters": counters, "Samples": [], "Points": []}


class _StoreCollector(Collector):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def collect(self) -> list[GaugeMetricFamily]:
        with self._engine.snapshot() as snapshot:
            index = GaugeMetricFamily("steppe_index", "Of the latest write", snapshot.index)
            return [index, *_statuses(snapshot), *_room(snapshot), *_devices(snapshot)]


def _gauges(name: str, about: str, label: str, values: Mapping[str, float]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"steppe_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _statuses(snapshot: Snapshot) -> Iterator[GaugeMetricFamily]:
    def by_status(name: str, known: Iterable[str], counts: Mapping[str, int]) -> GaugeMetricFamily:
        values = {str(each): counts.get(each, 0) for each in known}
        return _gauges(name, f"Stored {name}", "status", values)

    yield by_status("nodes", NodeStatus, listing.counts(snapshot, s.nodes))
    yield by_status("jobs", JobStatus, listing.counts(snapshot, s.jobs))
    yield by_status("evaluations", EvalStatus, listing.counts(snapshot, s.evals))
    yield by_status("deployments", DeploymentStatus, listing.counts(snapshot, s.deployments))
    sums = Tally(listing.summary_totals(snapshot))
    sums["pending"] = sums["starting"]
    live = [each for each in ClientStatus if each not in ENDED]
    yield _gauges(
        "allocations",
        "Allocations that wait for a node, or have yet to end",
        "status",
        {str(each): sums[each] for each in ("queued", *live)},
    )


def _up(fleet: Fleet) -> Mask:
    return fleet.field("status").where(lambda status: status is not NodeStatus.DOWN)


def _room(snapshot: Snapshot) -> Iterator[GaugeMetricFamily]:
    table = snapshot.table
    up = _up(table.fleet)
    resources = {"cpu_mhz": CPU, "memory_mb": MEMORY, "disk_mb": DISK}
    for name, about, amounts in [
        ("capacity", "Usable room on the nodes that are not down", table.fleet.capacity),
        ("booked", "Room that live allocations hold there", table.booked.amounts),
        ("releasing", "Room that stopped ones have yet to give up", table.releasing.amounts),
    ]:
        totals = {resource: int(amounts[row][up].sum()) for resource, row in resources.items()}
        yield _gauges(name, about, "resource", totals)


def _devices(snapshot: Snapshot) -> Iterator[GaugeMetricFamily]:
    table = snapshot.table
    cards, booked = table.fleet.cards, table.booked.cards.millicores
    up, groups = _up(table.fleet)[cards.row], cards.groups
    for name, about, millicores in [
        ("capacity", "Healthy cards on the nodes that are not down", cards.healthy * WHOLE_DEVICE),
        ("unhealthy", "Cards there that are not handed out", ~cards.healthy * WHOLE_DEVICE),
        ("booked", "Cards, and parts of them, that live allocations hold", booked),
    ]:
        sums = np.bincount(groups.codes, millicores * up, len(groups.values))
        totals: Tally[str] = Tally()
        for group, amount in zip(groups.values, sums.tolist(), strict=True):
            totals[group.key] += int(amount)
        in_cards = {key: amount / WHOLE_DEVICE for key, amount in totals.items()}
        yield _gauges(f"device_{name}", about, "device", in_cards)
