"""The `fragmentation` algorithm: place where the GPU capacity that goes to waste grows least.

It builds on Weng et al., "Beware of Fragmentation", USENIX ATC 2023. See docs/fragmentation.md.
"""

from collections import Counter
from typing import NamedTuple
from weakref import ref

import attrs
import numpy as np

from ....state.columns.fleet import Fleet, Floats, Ints, Mask, per_hardware
from ....state.columns.table import NodeTable
from ....state.tables.demand import Typical, commonest_shapes, shapes_of
from ....structs.codec.packing import pack, pack_plain
from ....structs.frozen import by_identity
from ....structs.limits import WHOLE_DEVICE
from ....structs.resources import Footprint
from ....structs.settings import ALL_POOLS, SchedulerConfig
from ...plan.builder import PlanBuilder
from ...resources.ask import Ask
from ...state import State
from .model import NodeState, NodeStates, Workload, gpu_groups_of
from .moves import ANY_CARD, GpuAsk, Move, Mover

_KEPT_WORKLOADS = 8
_KEPT_MOVES, _KEPT_CODES = 200_000, 4_000_000
"""Summed over the asks, which comes to some 20 MB and 32 MB."""
_UNKNOWN = -1.0


class Option(NamedTuple):
    """One node's score, and the cards that earn it."""

    score: float
    cards: list[str]
    """To take first, before the fullest that fit."""


@by_identity
def _noted(config: SchedulerConfig) -> bytes:
    counts: Counter[bytes] = Counter()
    for task in config.typical_tasks:
        counts[pack(attrs.evolve(task, weight=1))] += task.weight
    return pack_plain(list(counts.items()))


def rivals(state: State, pool: str) -> list[Typical]:
    """List the typical tasks that compete for a pool's nodes: its own, and those of any pool."""
    return [
        own for name, own in state.typical().items() if pool == name or ALL_POOLS in (pool, name)
    ]


def _workload(builder: PlanBuilder, ask: Ask) -> Workload:
    """Only a few are kept, as each can take megabytes."""
    group, own = ask.group, ()
    if builder.config.typical_tasks:
        noted = (_noted(builder.snapshot.scheduler_config()),)
    else:
        pools = rivals(builder.snapshot, ask.job.node_pool)
        noted = tuple([each.shapes for each in pools])
        # A group is counted only once its plan is stored, so one that would matter adds itself.
        earlier = Typical(sum([each.tasks - each.arrived for each in pools]))
        if earlier.outdated_by(group.count):
            own = tuple([(shape, group.count) for shape in shapes_of(group)])
    kept = _caches(builder.fleet).workloads
    if (workload := kept.get((noted, own))) is None:
        if len(kept) >= _KEPT_WORKLOADS:
            kept.clear()
        counts = commonest_shapes(noted)
        counts |= {shape: count for shape, count in own if count > counts.get(shape, 0)}
        workload = kept[noted, own] = Workload(builder.fleet, counts)
    return workload


_mover = per_hardware(Mover)


class _Known(NamedTuple):
    """One ask's moves, by the codes of states."""

    mover: Mover
    scores: Floats
    moves: dict[int, Move]


class _Memory:
    """What passes from job to job. Few states are new to an ask that was scored before."""

    def __init__(self, fleet: Fleet) -> None:
        self.states = NodeStates(gpu_groups_of(fleet))
        self._known: dict[tuple[ref[Workload], GpuAsk], _Known] = {}
        self._moves = 0

    def scores(
        self, table: NodeTable, workload: Workload, needs: GpuAsk, rows: Mask
    ) -> tuple[Floats, dict[int, Move]]:
        """By row, for these rows at least; and the moves that earn them, by code."""
        states, meanings = self.states, self.states.by_code
        states.catch_up(table, rows)
        if states.by_code is not meanings:
            self._known, self._moves = {}, 0
        mover, scores, moves = self._known_of(table.fleet, workload, needs)
        by_row = scores.take(states.codes)
        if codes := [*{*states.codes[(by_row == _UNKNOWN) & rows].tolist()}]:
            best = mover.best(workload, [*map(states.by_code.__getitem__, codes)])
            for code, move in zip(codes, best, strict=True):
                scores[code], moves[code] = move[0] / 100, move
            by_row, self._moves = scores.take(states.codes), self._moves + len(codes)
        return by_row, moves

    def _known_of(self, fleet: Fleet, workload: Workload, needs: GpuAsk) -> _Known:
        """The ones that have gone unused for longest make room."""
        kept, size, key = self._known, self.states.most_codes, (ref(workload), needs)
        known = kept.pop(key, None) or _Known(_mover(fleet, needs), np.full(size, _UNKNOWN), {})
        while kept and (self._moves > _KEPT_MOVES or len(kept) * size > _KEPT_CODES):
            self._moves -= len(kept.pop(next(iter(kept))).moves)
        kept[key] = known
        return known


class _Caches(NamedTuple):
    workloads: dict[object, Workload]
    spare: list[_Memory]
    """The memories that no thread has just now."""


@per_hardware
def _caches(_: Fleet) -> _Caches:
    return _Caches({}, [])


class Fragmentation:
    """One group's scores. `everywhere` and `at` share their arithmetic, so they agree."""

    def __init__(self, builder: PlanBuilder, ask: Ask) -> None:
        self._builder, self._ask = builder, ask
        self._needs = GpuAsk(ask.cpu, ask.cores, ask.memory, ask.devices_by_task)
        self._known: dict[NodeState, Move] = {}
        self._first: tuple[NodeTable, dict[int, Move], Ints] | None = None
        """What `everywhere` was given, and what it found."""

    def everywhere(self, fits: Mask) -> Floats:
        """The score of each node on which it fits. Those of the others mean nothing."""
        builder, table = self._builder, self._builder.table
        spare = _caches(builder.fleet).spare
        try:
            memory = spare.pop()
        except IndexError:
            memory = _Memory(builder.fleet)
        scores, moves = memory.scores(table, _workload(builder, self._ask), self._needs, fits)
        self._first = table, moves, memory.states.codes.copy()
        spare.append(memory)
        return scores

    def at(self, row: int, held: Footprint) -> Option:
        """The score of one node with this in use, and the cards that earn it."""
        percent, gpus, card = self._recall(row, held) or self._judge(row, held)
        cards = gpu_groups_of(self._builder.fleet).on(row)[gpus].cards if card != ANY_CARD else ()
        used = WHOLE_DEVICE - card
        return Option(percent / 100, [item[2] for item in cards if held.items.get(item, 0) == used])

    def _recall(self, row: int, held: Footprint) -> Move | None:
        if self._first is None:
            return None
        table, moves, codes = self._first
        return moves.get(codes.item(row)) if table.usage[row].held == held else None

    def _judge(self, row: int, held: Footprint) -> Move:
        """A large group meets the same few states again and again, so they are remembered."""
        builder, ask = self._builder, self._ask
        state = gpu_groups_of(builder.fleet).state(row, held)
        if (known := self._known.get(state)) is None:
            mover = _mover(builder.fleet, self._needs)
            known = self._known[state] = mover.best(_workload(builder, ask), [state])[0]
        return known
