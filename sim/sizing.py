"""Fitting a workload to a cluster's nodes: the worth of a core, GPU models, and wide jobs."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache

import attrs

from ..structs import Arrival, Node, SteppeError, limits
from ..structs.capacity import META
from ..structs.errors import brief
from ..structs.settings import ALL_POOLS, GPU
from ..structs.simulation import NOMINAL_CORE_MHZ
from .workload_resources import LEAST_CPU, LEAST_MEMORY, divisors

_NO_SINGLE_CORE = 4000
"""In MHz. A node of so many with the default of one core has not said how many it has."""
_MAKERS = {"nvidia", "amd", "intel", "tesla", "geforce"}


@attrs.frozen
class _Kind:
    """What tells nodes apart when a job is divided."""

    pool: str
    cpu: int
    core_mhz: int
    memory: int
    gpus: tuple[tuple[str, int], ...]
    """Healthy cards, by model."""
    max_allocs: int

    def holds(self, piece: Arrival) -> int:
        """Count how many such allocations it has room for when it is idle."""
        cpu = round(piece.cores) * self.core_mhz if piece.cores else piece.cpu
        room = [self.cpu // max(cpu, 1), self.memory // piece.memory, self.max_allocs]
        if piece.gpus:
            cards = sum(n for model, n in self.gpus if not piece.models or model in piece.models)
            room.append(cards // piece.gpus)
        return min(room)


class Sizing:
    """Turns arrivals into ones that nodes can hold. Any that keeps `cores` books whole ones."""

    def __init__(self, nodes: Sequence[Node], templates: Sequence[Node]) -> None:
        """Take the nodes, and `templates` for those that arrays can start."""
        everyone = [*nodes, *templates]
        self._uncounted = _uncounted(everyone)
        names = {node.name for node in self._uncounted}
        self._speeds = {node.core_mhz for node in everyone if node.name not in names}
        self._kinds = Counter(_kind(node) for node in nodes if node.ready)
        self._kinds.update(dict.fromkeys(map(_kind, templates), limits.ALLOCS_IN_JOB))
        self._models = sorted({model for node in everyone for model, _ in _kind(node).gpus})
        self._matches = cache(self._matching)
        self.warnings: dict[str, None] = {}
        """What had to be assumed, each once."""

    def fit(self, arrival: Arrival, pool: str) -> Arrival:
        if arrival.gpus and arrival.models and not arrival.exact_models:
            arrival = attrs.evolve(arrival, models=self._matches(tuple(arrival.models)))
        return self._divided(arrival, pool) if arrival.divisible else self._piece(arrival, 1)

    def _piece(self, arrival: Arrival, pieces: int) -> Arrival:
        """Cut each of a job's allocations into equal pieces."""
        if pieces > 1:
            arrival = attrs.evolve(
                arrival,
                count=arrival.count * pieces,
                cores=arrival.cores / pieces,
                cpu=max(LEAST_CPU, arrival.cpu // pieces),
                memory=max(LEAST_MEMORY, -(-arrival.memory // pieces)),
                gpus=arrival.gpus // pieces,
                gang=True,
            )
        return self._with_cpu(arrival) if arrival.cores else arrival

    def _with_cpu(self, arrival: Arrival) -> Arrival:
        """Turn cores into MHz, which are quicker to schedule, where all cores are alike."""
        mhz = self._core_mhz()
        cpu = max(LEAST_CPU, math.floor(round(arrival.cores * mhz, 6))) if self._speeds else None
        is_whole = len(self._speeds) > 1 and arrival.cores % 1 == 0
        return attrs.evolve(arrival, cpu=cpu or arrival.cpu, cores=arrival.cores * is_whole)

    def _core_mhz(self) -> int:
        mhz = min(self._speeds, default=NOMINAL_CORE_MHZ)
        if self._uncounted:
            cause = f'the workload counts cores, and node "{self._uncounted[0].name}" gives none'
            if len(self._speeds) > 1:
                raise SteppeError(f'{cause}; give each node its "cores"')
            self.warnings[f'{cause}, so a core is taken as {mhz:,} MHz; give nodes "cores"'] = None
        return mhz

    def _divided(self, arrival: Arrival, pool: str) -> Arrival:
        """Cut it into the fewest pieces that the idle cluster, or else some node, can hold."""
        kinds = {kind: n for kind, n in self._kinds.items() if pool in (ALL_POOLS, kind.pool)}
        units, fitting = arrival.gpus or round(arrival.cores), []
        for pieces in (n for n in divisors(units) if n * arrival.count <= limits.ALLOCS_IN_JOB):
            piece = self._piece(arrival, pieces)
            room = sum(kind.holds(piece) * nodes for kind, nodes in kinds.items())
            if room >= piece.count:
                return piece
            fitting += [piece] * bool(room)
        return fitting[0] if fitting else self._piece(arrival, 1)

    def _matching(self, wanted: tuple[str, ...]) -> list[str]:
        found = [model for model in self._models if any(_names(w, model) for w in wanted)]
        if not found:
            names = " or ".join(f'"{brief(each)}"' for each in wanted)
            self.warnings[f"no node has a GPU like {names}, so its jobs take any model"] = None
        return found


def _uncounted(nodes: Sequence[Node]) -> list[Node]:
    """List the nodes that have one core only because that is the default."""
    singles = [
        node
        for node in nodes
        if node.cores <= 1
        and not (f"{META}cores" in node.meta or "cpu.numcores" in node.attributes)
    ]
    return singles if any(node.cpu >= _NO_SINGLE_CORE for node in singles) else []


def _kind(node: Node) -> _Kind:
    cpu, memory, _ = node.usable
    gpus = tuple(
        (group.name, sum(card.healthy for card in group.instances))
        for group in node.devices
        if group.type == GPU
    )
    most = node.max_allocs or limits.ALLOCS_IN_JOB
    return _Kind(node.pool, cpu, node.core_mhz, memory, gpus, most)


def _names(label: str, model: str) -> bool:
    """Whether each word of a label such as `a100_80gb` is a word of a model's name."""
    words = [each for each in re.split(r"[\W_]+", label.lower()) if each and each not in _MAKERS]
    runs = ("[ _-]?".join(re.findall(r"\d+|\D+", word)) for word in words)
    return all(re.search(rf"(?<![a-z0-9]){each}(?![a-z0-9])", model.lower()) for each in runs)
