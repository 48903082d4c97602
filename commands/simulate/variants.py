"""The variants that a simulation compares: making them, their cluster, and running them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import attrs

from ... import sim
from ...control import Cluster, ManualClock
from ...control.store_files import temporary_copy
from ...jobspec import load_capacity, load_nodes, load_queues
from ...sim import Variant, setting
from ...structs import (
    Arrival,
    NotFound,
    PermissionDenied,
    SimulationResult,
    SteppeError,
    StoreError,
)
from ..common import inputs, remote, store, terminal, words
from .views import showing_progress

MOST_VARIANTS = 12
_Fields = dict[str, Any]
_LOADERS: dict[str, Callable[[str | BinaryIO], _Fields]] = {
    "nodes": lambda file: {"nodes": load_nodes(file)},
    "capacity": lambda file: {"capacity": load_capacity(file)},
    "queues": lambda file: load_queues(file)._asdict(),
}


class _Choice(NamedTuple):
    name: str
    fields: _Fields


def variants_of(base: Variant, options: Mapping[str, Sequence[Any]]) -> list[Variant]:
    """Make every combination of the options' values, each named by those that set it apart."""
    order = (*_LOADERS, "compress", "algorithm")
    given = {key: list(dict.fromkeys(options[key])) for key in order if options[key]}
    if (total := prod(map(len, given.values()))) > MOST_VARIANTS:
        counts = " x ".join(f"{len(own)} --{key}" for key, own in given.items() if own[1:])
        raise SteppeError(f"{counts} make {total} variants; the most is {MOST_VARIANTS}")
    axes = [_choices(option, values) for option, values in given.items()]
    variants = []
    for chosen in product(*axes):
        name = ", ".join(one.name for one, axis in zip(chosen, axes, strict=True) if axis[1:])
        fields = {key: value for one in chosen for key, value in one.fields.items()}
        variants.append(attrs.evolve(base, name=name or base.name, **fields))
    return variants


def _choices(option: str, values: Sequence[Any]) -> list[_Choice]:
    if option == "algorithm":
        return [_Choice(each, {option: each}) for each in values]
    if option == "compress":
        return [_Choice(f"x{each!r}".removesuffix(".0"), {option: each}) for each in values]
    stems = [Path(each).stem for each in values]
    names = stems if len(set(stems)) == len(stems) else values
    return list(map(_Choice, names, inputs.load_all(values, _LOADERS[option])))


def run_all(
    cluster: Cluster, workload: Sequence[Arrival], variants: Sequence[Variant], seed: int
) -> list[SimulationResult]:
    """Simulate each variant in turn, showing its progress."""
    _rehearse(cluster, workload, variants, seed)
    results = []
    for number, variant in enumerate(variants, 1):
        label = f"{variant.name} ({number} of {len(variants)})" if variants[1:] else "Simulating"
        with showing_progress(label, len(workload)) as progress:
            results.append(sim.simulate(cluster, workload, variant, seed=seed, progress=progress))
    return results


def _rehearse(
    cluster: Cluster, workload: Sequence[Arrival], variants: Sequence[Variant], seed: int
) -> None:
    """Refuse a later variant now, and not after those before it have run."""
    tried = [_site(variants[0])]
    for variant in variants[1:]:
        try:
            setting.check(workload, variant, seed)
            if _site(variant) not in tried:
                tried.append(_site(variant))
                with setting.copy_of(cluster, variant, seed, ManualClock()) as copy:
                    setting.prepare(copy, workload)
        except SteppeError as error:
            raise SteppeError(f'in the variant "{variant.name}", {error}') from None


def _site(variant: Variant) -> tuple[object, ...]:
    return variant.nodes, variant.queues, variant.topologies, variant.capacity


@contextmanager
def starting_cluster(from_store: bool, seed: int) -> Iterator[Cluster]:
    """Open it. A copy's clock is at its last write, so that one store gives one output."""
    with ExitStack() as exits:
        location, written = ":memory:", None
        try:
            if from_store:
                remote.refuse()
                location, written = exits.enter_context(temporary_copy(store.location()))
        except NotFound as error:
            raise StoreError(f"{error}; name one with `steppe --db PATH simulate`") from None
        clock = ManualClock(written) if written else ManualClock()
        yield exits.enter_context(Cluster.open(location, clock=clock, seed=seed))


@contextmanager
def own_history(
    since: datetime | None, until: datetime | None, variants: Sequence[Variant], *, nodes: bool
) -> Iterator[tuple[Cluster, list[Arrival]]]:
    """Give the cluster without its work, and the workload that its ledger has for a period."""
    with store.opened(warn=False) as cluster:
        if not cluster.whoami().is_operator:
            raise PermissionDenied("--from-history takes an operator's token")
        if not (workload := sim.load_history(cluster, since=since, until=until)):
            raise SteppeError("there is nothing to replay: no work ran in that period")
        copy = sim.idle_copy(cluster, nodes=nodes)
    with copy:
        queues = copy.queues()
        leaves = {each.name for each in queues} - {each.parent for each in queues}
        leaves |= {queue.name for each in variants for queue in each.queues}
        if leaves and (gone := {each.queue for each in workload} - leaves - {""}):
            names = words.some(sorted(gone))
            terminal.warn(f"the work of queues that take no jobs now runs in no queue: {names}")
            workload = [attrs.evolve(e, queue="") if e.queue in gone else e for e in workload]
        yield copy, workload
