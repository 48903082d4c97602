"""Lists, sets and maps."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress

from ..hcl import values
from ..hcl.calls import Caller, Function, anything, not_null
from ..hcl.numbers import Number, rounded
from ..hcl.values import List, Map, Value, to_collection, to_integer, to_mapping, to_sequence

_LONGEST_RANGE = 1024
_Items = tuple[Value, ...]


def _to_list(value: Value) -> List:
    return List(values.unify(to_collection(value)))


def _indexable(value: Value) -> Value:
    """Refuse an object, as Nomad's `length` and `index` do, though they take a map."""
    if isinstance(value, tuple | Map):
        return value
    advice = {
        "string": "; strlen() measures text",
        "object": " with no declared type; take keys() of it, or declare it as map(...)",
    }.get(values.kind(value), "")
    raise ValueError(f"expected a list, got {values.describe(value)}{advice}")


def _chunklist(items: List, size: int) -> List:
    if size < 0:
        raise ValueError(f"the size must be 0 or more, got {size}")
    size = size or max(len(items), 1)
    return List(List(items[start : start + size]) for start in range(0, len(items), size))


def _coalesce(*choices: Value) -> Value:
    for each in values.unify(choices):
        if each is not None:
            return each
    raise ValueError("every argument is null; end with a fallback value")


def _coalescelist(*choices: Value) -> Value:
    for each in [to_sequence(each) for each in choices if each is not None]:
        if each:
            return each
    raise ValueError("every list is empty; end with a fallback list")


def _compact(items: _Items) -> List:
    return List(values.to_string(each) for each in items if each is not None and each != "")


def _concat(*sequences: _Items) -> _Items:
    items = tuple(itertools.chain(*sequences))
    if all(isinstance(each, List) for each in sequences):
        with suppress(ValueError):  # lists of unrelated types make a tuple
            return List(values.unify(items))
    return items


def _contains(items: _Items, wanted: Value) -> bool:
    return values.identity(wanted) in map(values.identity, items)


def _element(items: _Items, index: int) -> Value:
    if not items:
        raise ValueError("the list is empty")
    return items[index % len(items)]


def _flatten(items: _Items) -> Iterator[Value]:
    for each in items:
        yield from _flatten(each) if isinstance(each, tuple) else (each,)


def _lookup(mapping: dict[str, Value], key: str, default: Value) -> Value:
    if key in mapping:
        return mapping[key]
    sample = next(iter(mapping.values()), None) if isinstance(mapping, Map) else None
    simple = {"string": values.to_string, "number": values.to_number, "bool": values.to_bool}
    return simple.get(values.kind(sample), anything)(default)


def _merge(*mappings: Value) -> dict[str, Value]:
    present = [to_mapping(each) for each in mappings if each is not None]
    merged = {key: value for each in present for key, value in each.items()}
    typed = present and all(isinstance(each, Map) for each in present)
    return Map(merged) if typed and len(set(map(values.kind, merged.values()))) < 2 else merged


def _range(first: Number, *more: Number) -> List:
    if len(more) > 2:
        raise ValueError("give it a limit; a start and a limit; or a start, a limit and a step")
    start, limit = (first, more[0]) if more else (0, first)
    step = more[1] if len(more) == 2 else -1 if limit < start else 1
    if (limit - start) * step < 0:
        raise ValueError("the step leads away from the limit; change its sign")
    numbers = []
    while start > limit if step < 0 else start < limit:
        if len(numbers) == _LONGEST_RANGE:
            raise ValueError(f"this gives more than {_LONGEST_RANGE} numbers; narrow the range")
        numbers.append(start)
        start = rounded(start + step)
    return List(numbers)


def _setunion(*sets: _Items) -> values.Set:
    return values.make_set(list(itertools.chain(*sets)))


def _setintersection(*sets: _Items) -> values.Set:
    first, *others = values.unify([List(each) for each in sets])
    shared = set(map(values.identity, first))
    shared.intersection_update(*(map(values.identity, each) for each in others))
    return values.make_set([each for each in first if values.identity(each) in shared])


def _setproduct(caller: Caller, *sets: _Items) -> Value:
    count = math.prod(map(len, sets))
    caller.spend(count * len(sets) // 4)
    product = List(itertools.product(*map(values.unify, sets)))
    if not any(isinstance(each, values.Set) for each in sets):
        return product
    caller.budget.handle(product, caller.at)
    return values.make_set(product)


def _slice(items: _Items, start: int, end: int) -> _Items:
    if not 0 <= start <= end <= len(items):
        raise ValueError(f"needs 0 <= start <= end <= {len(items)}, got {start} and {end}")
    return type(items)(items[start:end])


def _keys(mapping: dict[str, Value]) -> _Items:
    return (List if isinstance(mapping, Map) else tuple)(sorted(mapping))


def _values(mapping: dict[str, Value]) -> _Items:
    keys = _keys(mapping)
    return type(keys)(mapping[key] for key in keys)


def _zipmap(keys: list[str], items: _Items) -> dict[str, Value]:
    if len(keys) != len(items):
        raise ValueError(f"there are {len(keys)} keys but {len(items)} values; make them match")
    return (Map if isinstance(items, List) else dict)(zip(keys, items, strict=True))


FUNCTIONS = {
    "chunklist": Function(_chunklist, (_to_list, to_integer)),
    "coalesce": Function(_coalesce, (anything,), anything),
    "coalescelist": Function(_coalescelist, (anything,), anything),
    "compact": Function(_compact, (to_collection,)),
    "concat": Function(_concat, (to_sequence,), to_sequence),
    "contains": Function(_contains, (to_collection, not_null)),
    "distinct": Function(lambda items: List(values.distinct(items)), (_to_list,)),
    "element": Function(_element, (to_sequence, to_integer), picks=True),
    "flatten": Function(lambda items: tuple(_flatten(items)), (to_collection,)),
    "index": Function(values.element, (_indexable, not_null), picks=True),
    "keys": Function(_keys, (to_mapping,)),
    "length": Function(len, (_indexable,), picks=True),
    "lookup": Function(_lookup, (to_mapping, values.to_string, not_null), picks=True),
    "merge": Function(_merge, (), anything),
    "range": Function(_range, (values.to_number,), values.to_number),
    "setintersection": Function(_setintersection, (to_collection,), to_collection),
    "setproduct": Function(_setproduct, (to_collection,) * 2, to_collection, takes_caller=True),
    "setunion": Function(_setunion, (to_collection,), to_collection),
    "slice": Function(_slice, (to_sequence, to_integer, to_integer)),
    "sort": Function(lambda texts: List(sorted(texts)), (values.to_strings,)),
    "values": Function(_values, (to_mapping,)),
    "zipmap": Function(_zipmap, (values.to_strings, to_sequence)),
}
