"""Telling a job that waits that its `near` names nothing, and what it may have meant."""

from bisect import bisect
from collections.abc import Hashable, Iterable, Iterator
from difflib import get_close_matches

from ...state.columns.fleet import Fleet
from ...state.columns.residents import Residents
from ...structs import Job, TaskGroup
from ...structs.errors import brief
from ...structs.faults import suggest
from ...structs.neighbours import JobSelector, Neighbour, neighbour_of
from ..resources.targets import target_column
from ..state import State
from .barriers import Barrier, BarrierKind

_COMPARED = 200
"""How many words on either side of one, in the alphabet, may be what it was meant to be."""


def partner_notes(snapshot: State, job: Job, group: TaskGroup) -> Iterator[str]:
    """Describe each required `near` of a group whose meta no job has, or whose `within` no node."""
    for selector in neighbour_of(job, group.name).near:
        residents, (namespace, *_, within) = snapshot.residents(), selector
        if not Barrier(BarrierKind.NEAR, selector, job.key).hosts(residents):
            meant = _meant(residents, selector)
            hint = f"; did you mean {brief(meant.meta)}?" if meant != selector else ""
            yield (
                f'near: no other job that runs in namespace "{namespace}" has the meta '
                f"{brief(selector.meta)}{hint}"
            )
        if within and {*target_column(snapshot.fleet, within).values} == {None}:
            hint = _closest_property(snapshot.fleet, within)
            yield f"near: no node has {brief(within)}, so each stands alone{hint}"


def _meant(residents: Residents, selector: JobSelector) -> JobSelector:
    """Mend each key, and then its value, by the closest that a running job has."""

    def closest(word: str, *key: str) -> str:
        listed = residents.by(_value if key else _keys, *key, live=True).values()
        words = sorted(each for namespace, each in listed if namespace == selector.namespace)
        at = bisect(words, word)
        around = words[max(at - _COMPARED, 0) : at + _COMPARED]
        return word if word in around else (*get_close_matches(word[:100], around, 1), word)[0]

    keys = (*map(closest, selector.keys),)
    return selector._replace(keys=keys, values=(*map(closest, selector.values, keys),))


def _closest_property(fleet: Fleet, target: str) -> str:
    key = target.removesuffix("}").partition(".")[2]
    maps = (each.meta if target.startswith("${meta.") else each.attributes for each in fleet.nodes)
    return suggest(key, {name for each in maps for name in each})


# The facets by which residents are indexed


def _keys(own: Neighbour) -> Iterable[Hashable]:
    return [(own.job[0], key) for key in own.meta]


def _value(own: Neighbour, key: str) -> Iterable[Hashable]:
    return [(own.job[0], own.meta[key])] if key in own.meta else ()
