"""Finding nodes for many jobs that are alike, on one ranking that they share."""

from collections.abc import Hashable, Sequence

from ..feasibility.stack import Stack
from ..placement.placer import Part, Placer, is_plain
from ..placement.trial import Trial
from ..plan.builder import PlanBuilder


class Scouts:
    """For one pass. A scout's draft follows the pass's ledger, and never holds anything itself."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Placer, Stack]] = {}

    def finder(
        self, unit_class: Hashable, parts: Sequence[Part]
    ) -> tuple[Placer, list[Part]] | None:
        """A placer and a part that stand in for a run's own, if nothing of its job has a say."""
        stack = parts[0].stack
        ask, context = stack.ask, stack.builder.context
        # Without GPUs, a job's own allocations would count for anti-affinity.
        if not (ask.gpus and is_plain(parts)) or ask.affinities or ask.spreads or context.scorers:
            return None
        if (known := self._known.get(key := (unit_class, id(ask.group)))) is None:
            builder = PlanBuilder(context)
            known = self._known[key] = Placer(builder, Trial()), Stack(builder, ask.job, ask.group)
        known[0].builder.overlay.rebase()
        return known[0], [Part(known[1], parts[0].slots)]
