"""Measuring a run: what is booked and offered over time, and how long jobs wait."""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

from ..structs import ManagedNode, Node, Waits
from ..structs.capacity import NodeState
from ..structs.limits import WHOLE_DEVICE
from ..structs.node import NodeStatus
from ..structs.queues import RESOURCES
from ..structs.resources import Charge
from ..structs.settings import GPU
from ..structs.simulation import Sample

MOST_STRETCHES = 256
Sums = defaultdict[Hashable, float]


class Timeline:
    """Sums levels over stretches of microseconds, which merge in pairs as a run grows."""

    def __init__(self, expected: int) -> None:
        self.width = max(1_000_000, -(-expected // (MOST_STRETCHES * 3 // 4)))
        self.end = 0
        self._sums: list[Sums] = []

    def extend(self, until: int, levels: Mapping[Hashable, float]) -> None:
        """Note that these levels held from the end so far until then."""
        while until > self.width * MOST_STRETCHES:
            pairs = (self._sums[at : at + 2] for at in range(0, len(self._sums), 2))
            self._sums, self.width = [*map(_added, pairs)], self.width * 2
        while self.end < until:
            number = self.end // self.width
            if number == len(self._sums):
                self._sums.append(defaultdict(float))
            sums, length = self._sums[number], min(until, (number + 1) * self.width) - self.end
            for key, level in levels.items():
                sums[key] += level * length
            self.end += length

    def stretches(self) -> Iterator[tuple[int, int, Sums]]:
        """Yield each one's start, end and means."""
        for number, sums in enumerate(self._sums):
            start, end = number * self.width, min(self.end, (number + 1) * self.width)
            yield start, end, _divided(sums, end - start)

    def means(self) -> Sums:
        return _divided(_added(self._sums), self.end)


def _added(parts: list[Sums]) -> Sums:
    total: Sums = defaultdict(float)
    for part in parts:
        for key, amount in part.items():
            total[key] += amount
    return total


def _divided(sums: Sums, length: int) -> Sums:
    return defaultdict(float, {key: amount / length for key, amount in sums.items()})


_HOUR = 3_600_000_000
_OFFERED = tuple(("offered", name) for name in RESOURCES)


def span_of(microseconds: float) -> timedelta:
    """Turn microseconds into a duration."""
    return timedelta(microseconds=microseconds)


class Meter:
    """Keeps the levels of a run. Set `now` before each change; the timeline ends at the last."""

    def __init__(self, expected: int) -> None:
        self.now, self.timeline = 0, Timeline(expected)
        self._levels: defaultdict[Hashable, float] = defaultdict(float)
        self._peaks: dict[str, float] = {}
        self._nodes: dict[str, Node] = {}
        self._has_prices = False

    def _catch_up(self) -> defaultdict[Hashable, float]:
        levels = self._levels
        if self.now > self.timeline.end:
            self.timeline.extend(self.now, levels)
            for name, part in _utilisation(levels).items():
                self._peaks[name] = max(part, self._peaks.get(name, 0.0))
        return levels

    def book(self, charge: Charge, queue: str, times: int) -> None:
        levels = self._catch_up()
        levels["running"] += times
        for name, amount in zip(RESOURCES, charge, strict=True):
            levels[name] += amount * times
        if charge.gpu:
            levels["queue", queue] += charge.gpu * times

    def wait(self, jobs: int) -> None:
        self._catch_up()["waiting"] += jobs

    def offer(self, nodes: Sequence[Node]) -> None:
        """Note what the ready nodes offer. Only those that changed are counted again."""
        levels, before, self._nodes = self._catch_up(), self._nodes, {n.id: n for n in nodes}
        for times, own, other in ((-1, before, self._nodes), (1, self._nodes, before)):
            changed = (node for key, node in own.items() if other.get(key) is not node)
            for node in (each for each in changed if each.status is NodeStatus.READY):
                gpus = sum(e.healthy for g in node.devices if g.type == GPU for e in g.instances)
                amounts = (1, *node.usable[:2], gpus * WHOLE_DEVICE)
                for name, amount in zip(("nodes", *_OFFERED), amounts, strict=True):
                    levels[name] += amount * times

    def pay_for(self, nodes: Collection[ManagedNode]) -> None:
        started = (node for node in nodes if node.state is not NodeState.PLANNED)
        prices = [node.price for node in started if node.price is not None]
        self._has_prices |= bool(prices)
        if (cost := math.fsum(prices)) != self._levels["cost"]:
            self._catch_up()["cost"] = cost

    def note_fragments(self, part: float) -> None:
        if (amount := part * self._levels["offered", "gpu"]) != self._levels["fragments"]:
            self._catch_up()["fragments"] = amount

    def totals(self) -> dict[str, Any]:
        """Give the fields of a `SimulationResult` that it has measured."""
        means, hours = self.timeline.means(), self.timeline.end / _HOUR
        return {
            "span": span_of(self.timeline.end),
            "utilisation": _utilisation(means),
            "peak_utilisation": self._peaks,
            "fragmentation": _fragmentation(means) if means["offered", "gpu"] else None,
            "node_hours": means["nodes"] * hours,
            "cost": means["cost"] * hours if self._has_prices else None,
            "timeline": [_sample(*each) for each in self.timeline.stretches()],
        }


def _utilisation(levels: Mapping[Hashable, float]) -> dict[str, float]:
    return {
        key[1]: min(1.0, levels.get(key[1], 0) / offered)
        for key in _OFFERED
        if (offered := levels.get(key))
    }


def _fragmentation(means: Sums) -> float:
    return min(1.0, means["fragments"] / offered) if (offered := means["offered", "gpu"]) else 0.0


def _sample(start: int, end: int, means: Sums) -> Sample:
    queues = (key for key in means if isinstance(key, tuple) and key[0] == "queue")
    by_queue = {key[1]: means[key] / WHOLE_DEVICE for key in sorted(queues)}
    return Sample(
        start=span_of(start),
        end=span_of(end),
        utilisation=_utilisation(means),
        fragmentation=_fragmentation(means),
        running=means["running"],
        waiting=means["waiting"],
        nodes=means["nodes"],
        hourly_cost=means["cost"],
        gpus_by_queue=by_queue,
    )


def waits_of(waits: Sequence[int | None]) -> Waits:
    """Sum up waits, with None for a job that never started. The 95th is by nearest rank."""
    known = sorted(each for each in waits if each is not None)
    if not known:
        return Waits(jobs=len(waits), started=0)
    return Waits(
        jobs=len(waits),
        started=len(known),
        median=span_of(statistics.median(known)),
        p95=span_of(known[-(-len(known) * 95 // 100) - 1]),
        worst=span_of(known[-1]),
    )
