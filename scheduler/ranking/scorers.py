"""The built-in scorers. Each yields one term for every node; a node's score is their mean.

A term that changes as a node fills also says how to score that node alone. The two must agree to
the last bit, so that ties stay ties.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import CPU, GPU, MEMORY, Fleet, Floats, Ints, Mask, per_hardware
from ...state.columns.table import Load
from ...state.tables.rows import AllocRow
from ...structs import Algorithm, Spread
from ...structs.alloc import ClientStatus
from ...structs.neighbours import JobSelector
from ...structs.resources import Footprint
from ..feasibility.barriers import Barrier, BarrierKind
from ..feasibility.query import GroupQuery, Hooks, vetted
from ..feasibility.result import FilterResult
from ..feasibility.stack import Stack
from ..interface import Score
from ..resources.grant import Grant
from ..resources.targets import matches, target_column
from .fragmentation.score import Fragmentation

SCORE = "normalized-score"
"""The name of the mean."""
_TAKEN_NAMES = (
    *("binpack", "devices", "job-anti-affinity", "preemption", "node-reschedule-penalty"),
    *("allocation-spread", "fragmentation", "gpu-pack", "job-affinity", SCORE),
)
_MOST_WEIGHT = 10**6


class Candidate(NamedTuple):
    """One allocation on one node, which would hold `held` beside it."""

    row: int
    held: Footprint
    grant: Grant
    victims: Sequence[AllocRow] = ()


class ScoreQuery(GroupQuery):
    """A query with what the filters have found, and with the way in which the group is packed."""

    def __init__(self, filtered: FilterResult) -> None:
        builder, ask = filtered.stack.builder, filtered.stack.ask
        super().__init__(builder, ask, filtered.number)
        self.stack, self.room, self.roomy = filtered.stack, filtered.room, filtered.roomy
        # Its cached scores take releasing room as used.
        by_fragments = builder.config.algorithm == "fragmentation" and not builder.usage.evicts
        self.fragmentation = Fragmentation(builder, ask) if by_fragments else None
        self.packs_gpus = bool(ask.gpus and (ask.job.queue or ask.job.gang))
        """Whether it is kept close together, and not apart."""
        self.hooks: Hooks[Score] | None = None
        """An embedder's scorers, once they have been asked."""
        self._stored = builder.allocs.holding.get(ask.group.name)
        self._added = builder.more_holding[ask.group.name]

    @property
    def has_copies(self) -> bool:
        """Whether any allocation of the group may hold room."""
        return self._stored is not None or bool(self._added)

    def copies_on(self, row: int) -> int:
        """Count the group's allocations that hold room on a node."""
        return self._added.get(row, 0) + (0 if self._stored is None else self._stored.item(row))

    def gpus_left(self, row: int, held: Footprint) -> int:
        """Return the millicores of healthy GPUs that one more allocation would leave free."""
        fleet = self.fleet
        return fleet.chargeable.item(2, row) - fleet.gpus_in(row, held) - self.stack.charge.gpu


def packing(query: ScoreQuery) -> Iterator[Score]:
    """Score how full a node would be, by the pool's algorithm."""
    if fragmentation := query.fragmentation:
        values = fragmentation.everywhere(query.roomy)
        yield Score("fragmentation", values, lambda c: fragmentation.at(c.row, c.held).score)
    else:
        yield _gpu_pack(query) if query.packs_gpus else _binpack(query)


def _binpack(query: ScoreQuery) -> Score:
    """Nomad's measure of a full node, or with the spread algorithm, of an empty one."""
    ask, nodes = query.ask, query.nodes
    packs = query.builder.config.algorithm is Algorithm.BINPACK

    def on_node(candidate: Candidate) -> float:
        node, held = nodes[candidate.row], candidate.held
        cpu, memory = held.cpu + ask.wanted_on(node)[CPU], held.memory + ask.memory
        has = node.usable
        free = 10.0 ** (1 - cpu / (has[CPU] or 1)) + 10.0 ** (1 - memory / (has[MEMORY] or 1))
        return min(max(20 - free if packs else free - 2, 0), 18) / 18

    return Score("binpack", _fullness(query, query.room.load, query.roomy, packs), on_node)


def _fullness(query: ScoreQuery, load: Load, where: Mask, packs: bool) -> Floats:
    """It is from 0 to 1 wherever there is room.

    These steps work in place on arrays of one shape and type, which NumPy does the quickest.
    """
    ask, rows, values = query.ask, where.nonzero()[0], np.zeros(len(where))
    parts = load.amounts[:2].take(rows, 1).astype(np.float64)
    cpu, memory = parts[CPU], parts[MEMORY]
    cpu += query.room.wanted[CPU][rows] if ask.cores else ask.cpu
    memory += ask.memory
    parts /= _divisors(query.fleet).take(rows, 1)
    # `float_power` calls the same C function as Python does; `power` may use vector code instead.
    np.float_power(10.0, 1.0 - parts, parts)
    free = cpu + memory
    values[rows] = (20.0 - free if packs else free - 2.0) / 18.0
    return values


@per_hardware
def _divisors(fleet: Fleet) -> Floats:
    return np.maximum(fleet.capacity[:2], 1.0)


def _gpu_pack(query: ScoreQuery) -> Score:
    """For GPUs in a queue or a gang: best where the fewest would be left free."""
    has = query.fleet.chargeable[2]
    most, left = (
        int(has.max(initial=1)),
        has - query.room.load.amounts[GPU] - query.stack.charge.gpu,
    )
    return Score("gpu-pack", 1 - left / most, lambda c: 1 - query.gpus_left(c.row, c.held) / most)


def device_affinity(query: ScoreQuery) -> Iterator[Score]:
    """Score how well the devices that a node would give meet their affinities."""
    if (values := query.room.device_scores) is not None:
        yield Score("devices", values, lambda c: c.grant.device_score)


def job_anti_affinity(query: ScoreQuery) -> Iterator[Score]:
    """Score nodes lower for each allocation of the group that they have.

    An exclusive job is not spread, as each node that it touches is closed to other tenants.
    """
    job, group = query.ask.job, query.ask.group
    if job.type.on_every_node or job.gang or job.exclusive_by or query.packs_gpus:
        return
    count, values = max(group.count, 1), 0.0

    def on_node(candidate: Candidate) -> float:
        return -(copies + 1) / count if (copies := query.copies_on(candidate.row)) else 0.0

    if query.has_copies:
        own = query.builder.counts(group.name, live=False)
        values = np.where(own > 0, -(own + 1) / count, 0)
    yield Score("job-anti-affinity", values, on_node, skips_zero=True)


def preemption(query: ScoreQuery) -> Iterator[Score]:
    """Score a node that is won by evicting close to 1; lower for more and for higher victims."""

    def on_node(candidate: Candidate) -> float:
        priorities = [each.job.priority for each in candidate.victims]
        return _ease_of_evicting(priorities) if priorities else 0.0

    if query.stack.may_preempt and not query.job.type.on_every_node:
        yield Score("preemption", 0.0, on_node, skips_zero=True)


def _ease_of_evicting(priorities: Sequence[int]) -> float:
    highest = max(priorities)
    burden = highest + sum(priorities) / highest if highest else 0
    return 1 / (1 + math.exp(min(0.0048 * (burden - 2048), 700)))


def ceiling(query: ScoreQuery, score: Score, rows: Mask, lowest_priority: int) -> Score:
    """Return the most that a term could be on some nodes, once victims have made room there."""
    if score.on_node is None:
        return score
    if score.name == "job-anti-affinity":
        return next(job_anti_affinity(query))
    if score.name == "preemption":
        return score._replace(values=_ease_of_evicting([lowest_priority]))
    if score.name == "binpack" and query.builder.config.algorithm is Algorithm.BINPACK:
        fullness = _fullness(query, query.builder.table.booked, rows, True)
        return score._replace(values=np.minimum(fullness, 1.0))
    return score._replace(values=1.0)


def node_affinity(query: GroupQuery) -> Iterator[Score]:
    """Score the weight of the affinities that a node meets."""
    if wishes := query.ask.affinities:
        met = (matches(query.fleet, w.attribute, w.operator, w.value) * w.weight for w in wishes)
        weights = sum(abs(each.weight) for each in wishes) or 1
        yield Score("node-affinity", sum(met, np.zeros(len(query.fleet))) / weights)


def job_affinity(query: GroupQuery) -> Iterator[Score]:
    """Score the weight of each preferred `near` that a node meets, less that of each `apart`."""
    job, group = query.ask.job, query.ask.group
    if not (job.near or job.apart or group.near or group.apart):
        return
    wishes = [
        (BarrierKind.NEAR, each, each.weight) for each in (*job.near, *group.near) if each.weight
    ]
    wishes += [
        (BarrierKind.APART, each, -each.weight)
        for each in (*job.apart, *group.apart)
        if each.weight
    ]
    if wishes:
        residents, values = query.builder.residents.after(), np.zeros(len(query.fleet))
        for kind, rule, weight in wishes:
            barrier = Barrier(kind, JobSelector.of(job, rule), job.key)
            values += barrier.reach(residents, query.fleet, barrier.hosts(residents)) * weight
        yield Score("job-affinity", values / sum(abs(weight) for *_, weight in wishes))


def reschedule_penalty(query: GroupQuery) -> Iterator[Score]:
    """Score the nodes on which an allocation's predecessors failed. It is asked for each one."""
    if (previous := query.previous) is None:
        return
    failed_on = [each.previous_node_id for each in previous.full.reschedule_events]
    if previous.client_status is ClientStatus.FAILED:
        failed_on.append(previous.node_id)
    if failed_on:
        yield Score("node-reschedule-penalty", -1.0 * query.fleet.mask(failed_on), skips_zero=True)


def embedders(query: ScoreQuery) -> Iterator[Score]:
    """Ask an embedder's scorers. Those that read allocations are left to the query's `hooks`."""
    if not (scorers := query.builder.context.scorers):
        return
    # A query of their own, or the two would refer to each other, and keep the plan in memory.
    asked = GroupQuery(query.builder, query.ask, query.number)
    query.hooks = hooks = Hooks(asked, scorers, partial(_usable, len(query.fleet)))
    taken = {*_TAKEN_NAMES, *["node-affinity"] * bool(query.ask.affinities)}
    for name, *_ in (*hooks.fixed, *hooks.varying()):
        if name in taken:
            raise ValueError(f'two terms of the score are named "{name}"')
        taken.add(name)
    yield from hooks.fixed


def _usable(nodes: int, answers: Iterable[Score]) -> list[Score]:
    scores = []
    for name, given, _, _, weight in vetted(answers, Score):
        values = np.asarray(given, np.float64)
        if values.shape != (nodes,) or not (np.abs(values) <= 1).all():
            raise ValueError(f'the score "{name}" must give each node a number from -1 to 1')
        if not (isinstance(weight, Real) and 0 <= weight <= _MOST_WEIGHT):
            bounds = f"from 0 to {_MOST_WEIGHT:,}, got {weight!r}"
            raise ValueError(f'the weight of the score "{name}" must be a number {bounds}')
        scores.append(Score(name, values, weight=float(weight)))
    return scores


NodeScorer = Callable[[ScoreQuery], Iterable[Score]]
FOR_THE_RECORD: Sequence[NodeScorer] = (packing, device_affinity)
"""What is noted for a system job's allocations, whose nodes are not ranked."""
FOR_RANKING: Sequence[NodeScorer] = (
    *FOR_THE_RECORD,
    job_anti_affinity,
    preemption,
    node_affinity,
    job_affinity,
    embedders,
)
"""Asked once for a group."""


class SpreadScorer:
    """The scorer of a group's spread blocks. It is asked again for each allocation."""

    def __init__(self, stack: Stack) -> None:
        fleet, ask = stack.builder.fleet, stack.ask
        weights = sum(each.weight for each in ask.spreads) or 1
        self._blocks = [
            _Block(fleet, each, ask.group.count, each.weight / weights, stack.allowed)
            for each in ask.spreads
        ]

    def __call__(self, query: GroupQuery) -> Iterator[Score]:
        placed = query.builder.counts(query.group.name, live=True)
        first, *others = [each.scores(placed) for each in self._blocks]
        yield Score("allocation-spread", sum(others, first), skips_zero=True)


class _Block:
    """One spread block. It scores each value of its attribute, and nodes take their value's."""

    def __init__(
        self, fleet: Fleet, spread: Spread, count: int, share: float, allowed: Mask
    ) -> None:
        column = target_column(fleet, spread.attribute)
        self._codes, self._share = column.codes, share
        self._is_set = np.array([value is not None for value in column.values], bool)
        self._even = not spread.targets
        if self._even:
            return
        percents = {target.value: target.percent for target in spread.targets}
        leftover = percents.get("*", 100 - sum(percents.values()))
        self._listed = np.array([v != "*" and v in percents for v in column.values], bool)
        listed_percents = np.array([percents.get(value or "", 0) for value in column.values])
        self._desired = np.where(self._listed, listed_percents, leftover) * count / 100
        self._scored = self._is_set & (self._desired > 0)
        self._offered = self._scored & (
            np.bincount(column.codes[allowed], minlength=len(column.values)) > 0
        )

    def scores(self, placed: Ints) -> Floats:
        """`placed` counts the group's allocations on each node."""
        rows = (placed != 0).nonzero()[0]
        counts = np.bincount(self._codes[rows], placed[rows], len(self._is_set))
        counts = np.where(self._is_set, counts, 0.0)
        by_value = _even(counts) if self._even else self._targeted(counts)
        return np.where(self._is_set, by_value, -1.0).take(self._codes)

    def _targeted(self, counts: Floats) -> Floats:
        counts = np.where(self._listed, counts, counts[~self._listed].sum())
        desired = np.where(self._scored, self._desired, 1)
        values = (desired - (counts + 1)) / desired * self._share
        # A target of 0% must never look better than one that is merely over its share.
        unwanted = np.where(self._listed, values[self._offered].min(initial=-1.0), -1.0)
        return np.where(self._scored, values, unwanted)


def _even(counts: Floats) -> Floats:
    used = counts[counts > 0].tolist()
    if not used:
        return np.zeros(len(counts))
    low, high = min(used), max(used)
    values = (low - counts) / low
    values[counts == low] = -1.0 if low == high else (high - low) / low
    return values
