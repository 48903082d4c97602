"""Upper bounds on slots, from the sums of cpu, memory and GPUs alone."""

from collections import defaultdict
from collections.abc import Sequence

from ....state.columns.fleet import Mask
from ....state.columns.table import how_many_on_each
from ....structs.resources import Charge, how_many
from ...feasibility.counts import uncharged
from ...placement.placer import Part
from ...placement.topology import Scope
from .candidates import VictimCandidate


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
