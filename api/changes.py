"""`Client.change`: several writes and their scheduling, in one commit."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter

import attrs

from ..control import ActingCluster, Cluster
from ..control.doors.operation import Effect
from ..control.values import Changed, ChangeStep, Effects
from ..structs.access import ActorRole
from ..structs.errors import Fault, InvalidInput, PermissionDenied, brief
from .signatures import OPERATIONS, signature_of


class _TakenBack(Exception):
    """Ends a dry run."""


def make_change(
    cluster: Cluster,
    door: ActingCluster,
    steps: Sequence[ChangeStep],
    *,
    settle: bool,
    dry_run: bool,
) -> Changed:
    """Make each step through the caller's `door`. What follows from them is the cluster's doing."""
    if door.whoami().role is ActorRole.AGENT:
        raise PermissionDenied("an agent's token does not allow a change with its scheduling")
    calls, changed = [_call(door, each) for each in steps], None
    with suppress(_TakenBack), cluster.tracking() as effects:
        # What has fallen due came first: a late verdict saves no deployment.
        if settle and cluster.has_missed_deadline():
            cluster.settle(collect=False)
        results = [call() for call in calls]
        if settle:
            cluster.settle(collect=False)
        changed = Changed(results=results, effects=_shown(door, effects()))
        if dry_run:
            raise _TakenBack
    assert changed is not None
    return changed


def _shown(door: ActingCluster, effects: Effects) -> Effects:
    own = [each for each in effects.deployments if door.actor.works_in(each.namespace)]
    return door.shown(attrs.evolve(effects, deployments=own))


def _call(door: Cluster, step: ChangeStep) -> partial[object]:
    name, operation = step.operation, OPERATIONS.get(step.operation)
    if name != "settle" and not (operation and operation.effect is Effect.WRITES):
        raise InvalidInput("the change", [Fault("", f'"{brief(name)}" is not a write')])
    return partial(attrgetter(name)(door), **signature_of(name).read(step.arguments))
