"""What one allocation needs, and the nodes and buckets that can meet it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from ..scheduler.feasibility.room import hardware_column, judge_room
from ..scheduler.feasibility.stack import Stack
from ..scheduler.interface import Verdict, passing
from ..scheduler.queues.gpu_models import NO_MODELS, ModelAsk, model_ask, offering
from ..scheduler.resources.ask import Ask
from ..scheduler.resources.grant import Grant, grant
from ..state.columns.fleet import Fleet, Mask
from ..state.columns.table import NodeTable
from ..structs.frozen import EMPTY
from ..structs.resources import NOTHING, Charge, Footprint, Usage
from .buckets import Bucket


class Requirement:
    """One allocation's needs, and where they can be met. Groups that are alike share one."""

    def __init__(
        self,
        stack: Stack,
        verdicts: Sequence[Verdict],
        buckets: Sequence[Bucket],
        bases: Mapping[Bucket, Footprint] = EMPTY,
        *,
        is_request: bool = False,
    ) -> None:
        """The stack's table has a row for each of `buckets`, after those of the real nodes."""
        self.ask, self._stack, self._verdicts, self._all = stack.ask, stack, verdicts, buckets
        self.bases = bases
        """What it would find on a new node, where it would come before some system jobs."""
        table = stack.builder.table
        self.allowed = stack.allowed = passing(table.fleet.everywhere, verdicts)
        eased = {bucket.row: Usage(base) for bucket, base in bases.items()}
        counts = stack.copies(table.with_usage(eased) if eased else table)
        self.has_room: Mask = counts > 0
        by_bucket = zip(buckets, counts[len(counts) - len(buckets) :].tolist(), strict=True)
        self.buckets = {bucket: count for bucket, count in by_bucket if count}
        """With about how many fit a new node."""
        loose = [each for each in self.buckets if not each.group]
        self.needs_group = bool(self.buckets) and not (loose or is_request)
        """Whether it is a job's, and fits only in placement groups."""
        self.is_priced = all(each.price is not None for each in loose or self.buckets)

    @cached_property
    def usable(self) -> Mask:
        """The nodes that it would fit if they were empty."""
        return self._stack.copies(NodeTable.unused(self._stack.builder.fleet)) > 0

    def with_bases(self, bases: Mapping[Bucket, Footprint]) -> "Requirement":
        """The same, for work that would find only these system jobs on a new node."""
        return Requirement(self._stack, self._verdicts, self._all, bases)

    # What it costs a queue

    @cached_property
    def _charges(self) -> Mapping[Charge, list[int]]:
        """The rows with room, by what it costs there. Only cores and cards can differ."""
        fleet, found, known = self._stack.builder.fleet, defaultdict(list), {}
        if not (self.ask.cores or self.ask.gpus):
            return found
        kinds, speeds = hardware_column(fleet).codes, fleet.core_mhz
        for row in np.flatnonzero(self.has_room).tolist():
            if (kind := (kinds.item(row), speeds.item(row))) not in known:
                known[kind] = charge_on(self.ask, fleet, row)
            found[known[kind]].append(row)
        return found

    @cached_property
    def charge(self) -> Charge:
        """The most on any node that has room for it."""
        known = self._charges
        return Charge(*map(max, zip(*known, strict=True))) if known else self._stack.charge

    @property
    def charge_varies(self) -> bool:
        return len(self._charges) > 1

    @cached_property
    def cheaper(self) -> "Requirement":
        """The same, without the nodes on which it costs most."""
        fits = self.allowed.copy()
        fits[self._charges[max(self._charges, key=lambda each: each.size)]] = False
        rule = Verdict("charge", fits, "to cost its queue less", lambda _: "dearer cores or cards")
        return Requirement(self._stack, [*self._verdicts, rule], self._all, self.bases)

    @cached_property
    def models(self) -> ModelAsk:
        """What it would take of the GPU models that its pool's queues govern."""
        governed = self._stack.builder.snapshot.queue_tree().models.get(self.ask.job.node_pool)
        return model_ask([(self._stack, 1)], governed) if governed else NO_MODELS

    def without(self, model: str) -> "Requirement":
        """The same, without the nodes on which it could get one GPU model."""
        fits = ~offering([self._stack], model)
        rule = Verdict("model", fits, f"to spare its queue's bound on {model}", lambda _: model)
        return Requirement(self._stack, [*self._verdicts, rule], self._all, self.bases)

    # Why it does not fit

    def mismatch(self, buckets: Sequence[Bucket]) -> str:
        """Why it fits none of these, by the one that passes the most rules."""
        verdicts = self._all_verdicts
        passed = np.array([each.fits for each in verdicts]).cumprod(axis=0).sum(axis=0)
        closest = max(buckets, key=lambda each: (passed[each.row], each.shape.cores))
        rule = verdicts[min(passed[closest.row], len(verdicts) - 1)]
        found = rule.found(closest.row)
        if closest.base.allocs and all(each.fits[closest.row] for each in self._verdicts):
            found += " beside its system jobs"
        return f"it needs {rule.wanted}; the closest is {closest}, with {found}"

    def lack_on(self, row: int) -> str:
        """Why a node has no room for it."""
        rule = next((each for each in self._all_verdicts if not each.fits[row]), None)
        return f"needs {rule.wanted}, and finds {rule.found(row)}" if rule else "does not fit"

    @cached_property
    def _all_verdicts(self) -> list[Verdict]:
        room = judge_room(self.ask, self._stack.builder.table, self.allowed)
        return [*self._verdicts, *room.verdicts]


def fit(ask: Ask, fleet: Fleet, row: int, held: Footprint, most: int) -> tuple[int, Footprint]:
    """How many allocations, up to `most`, a node has room for; and its use with them."""
    most = min(most, ask.copies_on(fleet.nodes[row], held))
    if most <= 0:
        return 0, held
    if not ask.itemised:
        return most, held.plus(ask.amounts.footprint, most)
    for count in range(most):
        if not isinstance(granted := grant(ask, fleet.nodes[row], held.items), Grant):
            return count, held
        held = held.plus(granted.resources.footprint)
    return most, held


def charge_on(ask: Ask, fleet: Fleet, row: int) -> Charge:
    """Work out what one allocation would cost its queue on an empty node that it fits."""
    granted = grant(ask, fleet.nodes[row], NOTHING.items)
    assert isinstance(granted, Grant)
    return granted.resources.charge
