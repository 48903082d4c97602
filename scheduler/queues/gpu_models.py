"""Which GPU models a unit would be charged for. That follows from its nodes, as from its ask."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import Column, Fleet, Mask, per_row
from ...structs import DeviceRequest, Node, Waiting
from ...structs.frozen import EMPTY, FrozenDict
from ...structs.limits import WHOLE_DEVICE
from ...structs.resources import gpus_by_model
from ...structs.syntax.gpu_models import by_model, model_of
from ..feasibility.stack import Stack
from ..placement.placer import Part
from ..placement.trial import Spot
from ..resources.devices import suits


class ModelAsk(NamedTuple):
    """What a unit would take of the models that queues govern, in millicores by model."""

    sure: Mapping[str, int] = EMPTY
    """Wherever it goes."""
    possible: Mapping[str, int] = EMPTY
    """If it took that model wherever it could."""


NO_MODELS = ModelAsk()


def model_ask(members: Iterable[tuple[Stack, int]], models: Collection[str]) -> ModelAsk:
    """Add up what so many members of each group would take of some models."""
    sure, possible = Counter[str](), Counter[str]()
    for stack, count in members:
        for request in stack.ask.gpus:
            offered = _offered(stack.builder.fleet, request, _governed(stack)).tally(stack.allowed)
            least = dict(sorted({each for own in offered for each in own}, reverse=True))
            own = {m: n * request.count * count for m, n in least.items() if m in models}
            possible.update(own)
            sure.update(own if len(least) == 1 else {})
    return ModelAsk(FrozenDict(+sure), FrozenDict(+possible))


def model_ask_of(parts: Sequence[Part], models: Collection[str]) -> ModelAsk:
    """Work out what a unit would take of some models."""
    return model_ask(((p.stack, len(p.slots)) for p in parts), models) if models else NO_MODELS


def _governed(stack: Stack) -> tuple[str, ...]:
    return stack.builder.snapshot.queue_tree().models.get(stack.ask.job.node_pool, ())


@per_row
def _offered(
    fleet: Fleet, request: DeviceRequest, models: tuple[str, ...]
) -> Column[tuple[tuple[str, int], ...]]:
    """Each node's models that suit a request, with the millicores that it would book of a card.

    A card of none of the `models` has an empty name.
    """

    def on(node: Node) -> Iterator[tuple[str, int]]:
        shares = ((model_of(group.name, models), suits(group, request)) for group in node.devices)
        return ((name, share.millicores) for name, share in shares if share)

    return Column.of(tuple(on(node)) for node in fleet.nodes)


def offering(stacks: Sequence[Stack], model: str | None = None) -> Mask:
    """Mark the nodes on which any of some groups could get a model, or with None, any GPU."""
    nodes = np.zeros(len(fleet := stacks[0].builder.fleet), bool)
    for request in (each for stack in stacks for each in stack.ask.gpus):
        column = _offered(fleet, request, _governed(stacks[0]))
        nodes |= column.where(lambda own: any(model in (None, name) for name, _ in own))
    return nodes


def with_model(parts: Sequence[Part], model: str, among: Mask | None) -> Mask:
    """Leave out the nodes on which a unit could get only other models."""
    stacks = [part.stack for part in parts]
    nodes = offering(stacks, model) | ~offering(stacks)
    return nodes if among is None else nodes & among


def models_at(spots: Iterable[Spot]) -> Counter[str]:
    """Add up what some places would book of each model that is governed."""
    own = (by_model(gpus_by_model(s.fit.resources.footprint), _governed(s.stack)) for s in spots)
    return sum(own, Counter[str]())


def with_less(spots: Sequence[Spot], passed: Waiting, among: Mask | None) -> Mask:
    """Of the nodes with a model, keep only as many of these places as stay within its bound."""
    excess = (passed.held + passed.ask - passed.bound) * WHOLE_DEVICE
    nodes, dropped = ~offering([each.stack for each in spots], passed.model), []
    for spot in reversed(spots):
        if taken := models_at([spot])[passed.model]:
            nodes[spot.fit.row] = True
            dropped += [spot.fit.row] * (excess > 0)
            excess -= taken
    nodes[dropped or [each.fit.row for each in spots]] = False
    return nodes if among is None else nodes & among
