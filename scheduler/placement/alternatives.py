"""Which of a job's slots to try next, where one choice may fit though another does not.

Each generator reorders the slots in place. Run to its end, it leaves them as they were.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import chain, combinations, islice, product
from typing import NamedTuple

from ...state.columns.fleet import Mask
from ..reconcile.changes import Slot
from ..reconcile.lazy import LazyQueue

_MOST_MINIMUMS, _MOST_MEMBERS = 64, 1024
"""How many sets of indexes are tried for a gang's minimum, and how many members in all."""
_WHOLE_SEARCHES = 8


class SlotTraits(NamedTuple):
    """What sets a slot apart from the others of its group."""

    kind: Hashable
    """Slots of one kind have one version, and give back the same to their queue."""
    nodes: Mask
    """Those that its filters allow."""
    freed: Mask
    """Those on which it frees room."""


def each_slot(slots: LazyQueue[Slot], of_first: Callable[[], SlotTraits]) -> Iterator[Mask | None]:
    """Bring slots to the front in turn, each with the nodes that are worth a look, or None for all.

    After the first of its kind, a slot gets only the nodes that were closed to the others, and the
    one on which it frees room. The first few that free room get all, as work that is moved out of
    their way could use it.
    """
    tried: dict[Hashable, Mask] = {}
    for turn in range(len(slots)):
        kind, nodes, freed = of_first()
        known = tried.get(kind)
        tried[kind] = nodes if known is None else known | nodes
        if known is None or (turn < _WHOLE_SEARCHES and freed.any()):
            yield None
        elif (new := nodes & (freed | ~known)).any():
            yield new
        slots.append(slots.popleft())


def each_minimum(
    todo: dict[str, LazyQueue[Slot]], needed: Mapping[str, int], choices: Mapping[str, int]
) -> Iterator[None]:
    """Bring to the front each set of indexes that could make up a gang's minimum.

    `choices` says, by group, from how many of its first slots the `needed` ones may be taken.
    """
    slots = {name: [*todo[name]] for name in choices}
    most = max(1, min(_MOST_MINIMUMS, _MOST_MEMBERS // sum(needed.values())))
    sets = (islice(_subsets(size, needed[name]), most) for name, size in choices.items())
    for chosen in islice(product(*sets), most):
        for (name, own), first in zip(slots.items(), chosen, strict=True):
            order = sorted(range(len(own)), key=lambda at, first=first: at not in first)
            todo[name] = LazyQueue.of([own[at] for at in order])
        yield None
    todo.update({name: LazyQueue.of(own) for name, own in slots.items()})


def _subsets(size: int, count: int) -> Iterator[frozenset[int]]:
    """Each way to take so many of `range(size)`. Runs of neighbours come first."""
    runs = ([(start + at) % size for at in range(count)] for start in range(size))
    seen = set()
    for each in map(frozenset, chain(runs, combinations(range(size), count))):
        if each not in seen:
            seen.add(each)
            yield each
