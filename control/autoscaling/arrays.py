"""Changing the node arrays and their limits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

import attrs

from ...capacity.buckets import bucket_key, bucket_keys, templates
from ...state.tables import capacity as store
from ...state.tables.nodes import create_pools
from ...state.transaction import Transaction
from ...structs import CapacityConfig, Conflict, NodeArray, NotFound, Region
from ...structs.errors import brief
from ...structs.faults import Faults, suggest
from ...structs.validation.capacity import check_size

T = TypeVar("T", NodeArray, Region)


def apply(tx: Transaction, given: CapacityConfig) -> list[str]:
    """Add or replace arrays and regions, and return warnings."""
    known = store.read_config(tx)
    config = CapacityConfig(
        arrays=_merged(known.arrays, given.arrays),
        regions=_merged(known.regions, given.regions),
        cluster=given.cluster or known.cluster,
    )
    check_size(faults := Faults(), config)
    faults.raise_any("the capacity configuration")
    if config != known:
        _save(tx, config)
    # Jobs must be able to name a pool before its first node has been started.
    create_pools(tx, sorted(node.pool for node in templates(config)))
    return [*_warnings(config)]


def _merged(known: Sequence[T], given: Sequence[T]) -> list[T]:
    """Put those that are given, in their own order, in the places of those that they replace."""
    names, rest = {each.name for each in given}, iter(given)
    return [*(next(rest) if each.name in names else each for each in known), *rest]


def delete(tx: Transaction, field: str, name: str) -> None:
    """Delete one of the `arrays` or `regions`, whichever `field` is."""
    known = getattr(config := store.read_config(tx), field)
    if name not in (names := [each.name for each in known]):
        raise NotFound(
            f'there is no {field[:-1]} "{brief(name)}"{suggest(name, names)}', field[:-1], name
        )
    _save(tx, attrs.evolve(config, **{field: [each for each in known if each.name != name]}))


def _save(tx: Transaction, config: CapacityConfig) -> None:
    """Store a configuration, unless a node would lose its bucket."""
    buckets, known = bucket_keys(config), bucket_keys(store.read_config(tx))
    nodes = store.read_nodes(tx).values()
    for key, count in sorted(Counter(map(bucket_key, nodes)).items()):
        if key in known and key not in buckets:
            raise _in_use(key, count)
    store.save_config(tx, config)
    backoffs = store.read_backoffs(tx)
    if backoffs.keys() - buckets:
        store.save_backoffs(tx, {key: each for key, each in backoffs.items() if key in buckets})


def _in_use(key: store.BucketKey, count: int) -> Conflict:
    array, shape, group = key
    within = f' in placement group "{group}"' if group else ""
    return Conflict(
        f'array "{array}" still has {count:,} node{"s" * (count > 1)} of shape "{shape}"{within}; '
        "set max_count and min_count to 0, and a provider will stop those that are idle and not "
        "kept alive",
        "array",
        array,
    )


def _warnings(config: CapacityConfig) -> Iterator[str]:
    """Warn of a region or family that is not declared, and so would escape its limit."""
    regions = {each.name: each for each in config.regions}
    for array in config.arrays if regions else ():
        if (region := regions.get(array.region)) is None:
            undeclared = f'region "{array.region}", which is not declared'
            where = undeclared if array.region else "no region"
            hint = suggest(array.region, regions)
            yield f'array "{array.name}" is in {where}, so no regional limit applies to it{hint}'
            continue
        families = [each.name for each in region.families]
        for shape in array.shapes if families and not array.spot else ():
            if shape.family and shape.family not in families:
                yield (
                    f'region "{region.name}" has no limit for family "{shape.family}" of shape '
                    f'"{shape.name}"{suggest(shape.family, families)}'
                )
