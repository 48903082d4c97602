"""The search for the least running work whose going would let a unit in.

Candidates come in the order in which they should go, and gather on their nodes. The first node on
which they make room for a member gives up those that are needed. In the end each victim is put
back in turn, and stays if the unit fits without its room.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ....state.columns.fleet import Mask
from ....state.columns.table import how_many_on_each
from ....state.tables.rows import AllocRow
from ....structs.frozen import EMPTY
from ....structs.resources import NO_CHARGE, Charge, how_many
from ...feasibility.counts import uncharged
from ...interface import passing
from ...placement.placer import Part, Placer, is_plain
from ...placement.topology import NOWHERE, Scope, Tier
from ...placement.trial import Spot
from ...reconcile.gangs import has_topology
from ...resources.grant import Grant, grant
from ..accounts import Account
from ..usage import QueueUsage
from .candidates import VictimCandidate

_LOOKS_IN_STEP = 64
"""Passing over this many candidates costs about as much as one trial fit."""
STEPS_IN_TRIAL = 8
"""What a look at every node costs."""


class OutOfSteps(Exception):
    """The search has used up its budget."""


class Loss(NamedTuple):
    """What victims take from their queues."""

    by_leaf: Mapping[str, tuple[Charge, Charge]] = EMPTY
    """The sum, and the largest unit."""
    allocs: int = 0
    victims: tuple[VictimCandidate, ...] = ()

    def plus(self, candidates: Iterable[VictimCandidate]) -> "Loss":
        by_leaf, allocs = dict(self.by_leaf), self.allocs
        for each in (added := tuple(candidates)):
            lost, largest = by_leaf.get(each.job.queue, (NO_CHARGE, NO_CHARGE))
            largest = each.charge if each.charge.size > largest.size else largest
            by_leaf[each.job.queue] = lost.plus(each.charge), largest
            allocs += len(each.rows)
        return Loss(by_leaf, allocs, self.victims + added)

    def by_account(self, queues: QueueUsage) -> dict[Account, Charge]:
        """The sum for each leaf, and for each of their ancestors."""
        lost: dict[Account, Charge] = {}
        for name, (charge, _) in self.by_leaf.items():
            for each in queues.accounts[name].path:
                lost[each] = lost[each].plus(charge) if each in lost else charge
        return lost


class VictimSource:
    """Who may go, for one cause."""

    cause = ""
    is_full = False
    """Whether the free room is known to be too little in all."""
    gone: Collection[VictimCandidate] = ()
    """Those that earlier plans of the cycle have evicted."""
    exempt: Collection[VictimCandidate] = ()
    """Those that may go whatever the rules, and so count for no loss."""

    def candidates(self, search: "Search", part: Part, within: Mask) -> Iterator[VictimCandidate]:
        raise NotImplementedError

    def allows(self, loss: Loss) -> bool:
        return True

    def suffices(self, loss: Loss) -> bool:
        """Whether enough has gone, room apart."""
        return True


class Found(NamedTuple):
    """A unit's places, the work that must go for it, and where that work moves to."""

    spots: Sequence[Spot]
    victims: Sequence[VictimCandidate] = ()
    moves: Sequence[Spot] = ()


class Search:
    """Makes room for one unit with the victims of one source, within a budget of steps."""

    def __init__(
        self, placer: Placer, parts: Sequence[Part], source: VictimSource, steps: int
    ) -> None:
        self._placer, self._parts, self._source = placer, parts, source
        self.builder, self._trial, self.steps = placer.builder, placer.trial, float(steps)
        self._victims: dict[VictimCandidate, None] = {}
        self.loss = Loss()
        self._near = [own for part in parts if (own := part.stack.neighbourhood) and own.own.near]

    def spend(self, steps: float = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfSteps

    def run(self, among: Mask | None) -> Found | None:
        """Find the unit's places and the fewest victims, and leave the plan as it was."""
        mark = self._trial.mark()
        try:
            if not (self._placer.attempt(self._parts, among, self) and self._top_up()):
                return None
            found = Found([*self._trial.spots], [*self._victims])
            self._trial.undo(mark)
            return found if self._is_surely_minimal(found) else self._pruned(found, among)
        finally:
            self._trial.undo(mark)

    def _loss_with(self, loss: Loss, candidates: Iterable[VictimCandidate]) -> Loss:
        exempt = self._source.exempt
        return loss.plus(
            [each for each in candidates if each not in exempt] if exempt else candidates
        )

    def _evict(self, candidates: Sequence[VictimCandidate]) -> None:
        before = self.loss
        self.loss = self._loss_with(before, candidates)
        self._victims.update(dict.fromkeys(candidates))

        def take_back() -> None:
            self.loss = before
            for each in candidates:
                del self._victims[each]

        self._trial.on_undo(take_back)
        self._trial.release(self.builder, [row for each in candidates for row in each.rows])

    def is_gone(self, candidate: VictimCandidate) -> bool:
        return candidate in self._victims or candidate in self._source.gone

    def _is_partner(self, candidate: VictimCandidate) -> bool:
        return bool(self._near) and any(each.needs(candidate.rows) for each in self._near)

    def _closed(self, candidates: Iterable[VictimCandidate]) -> list[VictimCandidate]:
        """With the extras that they would leave behind."""
        listed = [each for candidate in candidates for each in (*candidate.extras, candidate)]
        return [each for each in dict.fromkeys(listed) if not self.is_gone(each)]

    def is_lawful(self, candidates: Iterable[VictimCandidate]) -> bool:
        """Say whether these may go too, beside the victims so far."""
        return self._source.allows(self._loss_with(self.loss, self._closed(candidates)))

    def _top_up(self) -> bool:
        if self._source.suffices(self.loss):
            return True
        for each in self._source.candidates(self, self._parts[0], self.builder.fleet.everywhere):
            self._evict([] if self._is_partner(each) else self._closed([each]))
            if self._source.suffices(self.loss):
                return True
        return False

    # What a placer asks

    @property
    def must_evict(self) -> bool:
        return self._source.is_full and not self._victims and is_plain(self._parts)

    def domains(self, tier: Tier, part: Part, within: Mask) -> Iterator[int]:
        """Yield those with room already, and then each as the candidates would provide it."""
        ask, rows, usable = (
            part.stack.charge,
            self.builder.fleet.rows,
            within & part.stack.allowed,
        )
        free = uncharged(self.builder.table)
        short = len(part.slots) - tier.sums(how_many_on_each(free, ask) * usable)
        yield from (code for code in np.argsort(short, kind="stable").tolist() if short[code] <= 0)
        for candidate in self._source.candidates(self, part, usable):
            for node_id, charge in () if self.is_gone(candidate) else candidate.on.items():
                row = rows.get(node_id)
                if row is None or not usable[row] or short[code := tier.codes[row]] <= 0:
                    continue
                before = how_many(free[:, row].tolist(), ask)
                free[:, row] += charge
                short[code] -= how_many(free[:, row].tolist(), ask) - before
                if short[code] <= 0 and code != NOWHERE:
                    yield code

    def walk(self, part: Part, within: Mask) -> Iterator[bool]:
        stack, rows = part.stack, self.builder.fleet.rows
        usable = self._usable(part, within)
        gathered: defaultdict[int, list[VictimCandidate]] = defaultdict(list)
        for candidate in self._source.candidates(self, part, usable):
            self.spend(1 / _LOOKS_IN_STEP)
            own = [
                row for key in candidate.on if (row := rows.get(key)) is not None and usable[row]
            ]
            if not own or self.is_gone(candidate) or self._is_partner(candidate):
                continue
            for row in own:
                if candidate not in gathered[row]:
                    gathered[row].append(candidate)
            while choice := self._fewest(part, own, gathered):
                self._evict(choice)
                yield True
                usable = self._usable(part, within) if stack.varies else usable
                own = [row for row in own if usable[row]]

    def evictable(self, part: Part, within: Mask) -> Iterator[AllocRow]:
        for candidate in self._source.candidates(self, part, within & part.stack.allowed):
            self.spend(1 / _LOOKS_IN_STEP)
            yield from (row for each in self._closed([candidate]) for row in each.rows)

    def _usable(self, part: Part, within: Mask) -> Mask:
        stack = part.stack
        usable = within & stack.allowed
        if not stack.varies:
            return usable
        return passing(usable, stack.varying(part.slots[0].number, evicting=True))

    def _fewest(
        self, part: Part, rows: Sequence[int], gathered: Mapping[int, list[VictimCandidate]]
    ) -> list[VictimCandidate] | None:
        best: list[VictimCandidate] | None = None
        for row in rows:
            here = [each for each in gathered[row] if not self.is_gone(each)]
            if (option := self._on_node(part, row, here)) and (not best or len(option) < len(best)):
                best = option
                if len(best) == 1:
                    break
        return best and self._closed(best)

    def shortfall(self, part: Part, row: int) -> Charge:
        """What one member lacks on a node. A part that is not lacking is 0 or less."""
        fleet, (cpu, memory, gpu) = self.builder.fleet, part.stack.charge
        booked, has = self.builder.usage[row].booked, fleet.nodes[row].usable
        gpu += fleet.gpus_in(row, booked) - int(fleet.chargeable[2, row]) if gpu else 0
        return Charge(cpu + booked.cpu - has[0], memory + booked.memory - has[1], gpu)

    def _on_node(
        self, part: Part, row: int, here: list[VictimCandidate]
    ) -> list[VictimCandidate] | None:
        """The needed ones among those that have gathered, the latest of them if possible."""
        short = self.shortfall(part, row)
        if not (here and self._frees(part, row, here, short)):
            return None
        if self.is_lawful(needed := self._needed(part, row, here, short) if here[1:] else here):
            return needed
        lawful: list[VictimCandidate] = []
        for each in (here[-1], *here[:-1]):
            lawful += [each] * self.is_lawful([*lawful, each])
        here = lawful[1:] + lawful[:1]
        enough = here and self._frees(part, row, here, short)
        return self._needed(part, row, here, short) if enough else None

    def _needed(
        self, part: Part, row: int, here: list[VictimCandidate], short: Charge
    ) -> list[VictimCandidate]:
        for each in (*here[-2::-1], here[-1]):
            others = [other for other in here if other is not each]
            if others and self._frees(part, row, others, short):
                here = others
        return here

    def _frees(
        self, part: Part, row: int, candidates: Sequence[VictimCandidate], short: Charge
    ) -> bool:
        """Whether a member would fit without them. Sums rule out most, and cost no step."""
        node, (cpu, memory, gpu) = self.builder.fleet.nodes[row], short
        for each in candidates:
            own = each.on[node.id]
            cpu, memory, gpu = cpu - own[0], memory - own[1], gpu - own[2]
        if cpu > 0 or memory > 0 or gpu > 0:
            return False
        going = [r for each in candidates for r in each.rows if r.node_id == node.id]
        if (others := part.stack.neighbourhood) and others.rivals(row)[0] - {r.id for r in going}:
            return False
        self.spend()
        left, ask = self.builder.usage[row].booked, part.stack.ask
        for stored in going:
            left = left.plus(stored.footprint, -1)
        return bool(ask.copies_on(node, left)) and isinstance(
            grant(ask, self.builder.fleet.nodes[row], left.items), Grant
        )

    # Putting victims back

    def _is_surely_minimal(self, found: Found) -> bool:
        if not found.victims:
            return not has_topology(self._parts[0].stack.ask.job)
        node = self.builder.fleet.nodes[found.spots[0].fit.row]
        local = all(each.on.keys() == {node.id} for each in found.victims)
        return is_plain(self._parts) and local and self._source.suffices(Loss())

    def _pruned(self, found: Found, among: Mask | None) -> Found | None:
        victims, spots, builder = dict.fromkeys(found.victims), found.spots, self.builder
        rows = [row for each in victims for row in each.rows]
        self._trial.on_undo(lambda: [builder.restore(r) for r in rows if r.id in builder.released])
        for row in rows:
            builder.release(row)
        margins, limited = Margins(self._parts, among), not self._source.suffices(Loss())
        cores = {extra: each for each in victims for extra in each.extras}
        for candidate in reversed(found.victims):
            if cores.get(candidate) in victims or margins.rule_out(candidate):
                continue
            others = (each for each in victims if each is not candidate)
            if limited and not self._source.suffices(Loss().plus(others)):
                continue
            if fitting := self._without(candidate, among):
                del victims[candidate]
                spots, margins = fitting, Margins(self._parts, among)
        if has_topology(self._parts[0].stack.ask.job):
            spots = self._on_free_room(among) or spots
        lawful = self._source.allows(self._loss_with(Loss(), victims))
        return Found(spots, [*victims]) if lawful else None

    def _without(self, candidate: VictimCandidate, among: Mask | None) -> Sequence[Spot]:
        """If the unit fits with it put back, it stays back."""
        for row in candidate.rows:
            self.builder.restore(row)
        if not (spots := self._on_free_room(among)):
            for row in candidate.rows:
                self.builder.release(row)
        return spots

    def _on_free_room(self, among: Mask | None) -> Sequence[Spot]:
        spots = self._placer.find(self._parts, among)
        self.spend(STEPS_IN_TRIAL + len(spots))
        return spots


class Margins:
    """How many slots each group has to spare, by sums alone. That shows most victims needed."""

    def __init__(self, parts: Sequence[Part], among: Mask | None) -> None:
        builder = parts[0].stack.builder
        self._rows, self._free, self._parts = builder.fleet.rows, uncharged(builder.table), []
        for stack, slots, _ in parts:
            (job, group), ask = (stack.ask.job, stack.ask.group), stack.charge
            rule = group.topology if group.topology and group.topology.required else job.topology
            tier = Scope.of(builder.snapshot, rule).tiers[-1]
            by_node = how_many_on_each(self._free, ask) * stack.allowed
            by_node = by_node if among is None else by_node * among
            spare = (tier.sums(by_node) - len(slots)).tolist()
            enough = {code: n for code, n in enumerate(spare) if n >= 0}
            self._parts.append((ask, by_node.tolist(), tier.codes.tolist(), enough))

    def rule_out(self, candidate: VictimCandidate) -> bool:
        """Whether the unit surely would not fit with this one put back."""
        for ask, by_node, codes, enough in self._parts:
            lost: defaultdict[int, int] = defaultdict(int)
            for node_id, charge in candidate.on.items():
                if (row := self._rows.get(node_id)) is not None and by_node[row]:
                    left = Charge(*self._free[:, row].tolist()).plus(charge, -1)
                    lost[codes[row]] += by_node[row] - how_many(left, ask)
            if all(lost[code] > spare for code, spare in enough.items()):
                return True
        return False
