"""The rules about other jobs that bear on one allocation, each judged for every node at once."""

from collections.abc import Hashable, Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from ...state.columns.fleet import Fleet, Mask
from ...state.columns.residents import Resident, Residents
from ...state.tables.alloc_reads import JobKey
from ...structs.neighbours import JobSelector, Neighbour
from ...structs.waits import CAME, LEFT, LIFTED, NODE_CHANGED, all_of, meta_events
from ..resources.targets import target_column


class BarrierKind(StrEnum):
    """Whose rule it is, and which. Waits store these values."""

    EXCLUSIVE = "exclusive_by"
    APART = "apart"
    NEAR = "near"
    EXCLUDED = "another job's exclusive_by"
    SHUNNED = "another job's apart"


_EXCLUSIVE, _APART, _NEAR, _EXCLUDED, _SHUNNED = BarrierKind
_AWAITED = {_APART: LEFT, _NEAR: CAME, _SHUNNED: LIFTED}


class RuleForm(NamedTuple):
    """A binding rule without its values. There are few, however many jobs have rules."""

    kind: BarrierKind
    """As others see it."""
    keys: tuple[str, ...]
    within: str = ""


class Barrier(NamedTuple):
    """One rule, as it bears on one allocation. It concerns residents that are its *subjects*."""

    kind: BarrierKind
    selector: JobSelector
    """For `exclusive_by`, the key and the allocation's own value, if it has one."""
    job: JobKey | None = None
    """The allocation's own, which `near` and `apart` do not count."""

    @property
    def is_local(self) -> bool:
        """Whether evicting from a node is all that it takes to pass there."""
        return self.kind is not _NEAR and not self.selector.within

    @property
    def _tenant(self) -> str | None:
        return self.selector.values[0] if self.selector.values else None

    def concerns(self, other: Neighbour) -> bool:
        """Say whether a resident is one of its subjects."""
        kind, selector, job = self
        if kind is _EXCLUSIVE or kind is _EXCLUDED:
            key = selector.keys[0]
            counts = other.exclusive_by == key if kind is _EXCLUDED else not other.is_exempt
            return counts and other.meta.get(key) != self._tenant
        is_named = selector in other.apart if kind is _SHUNNED else selector.names(other)
        return is_named and other.job != job

    def hosts(self, residents: Residents, *, live: bool = False) -> int:
        """Find the set of nodes that hold a subject. A `near` counts only the live."""
        kind, selector, job = self
        if kind is _EXCLUSIVE or kind is _EXCLUDED:
            facet = _claim if kind is _EXCLUDED else _tenant
            return residents.by(facet, selector.keys[0], live=live).having_other(self._tenant)
        live = live or kind is _NEAR
        if kind is _SHUNNED:
            nodes = residents.by(_shunned, live=live).having(selector)
        else:
            index = residents.by(_labels, selector.keys, live=live)
            nodes = index.having((selector.namespace, *selector.values))
        own = nodes & residents.by(_job).having(job) if nodes and job else 0
        for node, there in residents.among(own):
            if not any(self.concerns(r.neighbour) for r in there if r.is_live or not live):
                nodes ^= node
        return nodes

    def reach(self, residents: Residents, fleet: Fleet, hosts: int) -> Mask:
        """Mark these nodes, and all that share a domain with one. A node without any is alone."""
        marked = residents.mask(hosts, fleet)
        if not (self.selector.within and hosts):
            return marked
        column = target_column(fleet, self.selector.within)
        domains = np.zeros(len(column.values), bool)
        domains[column.codes[marked]] = True
        if None in column.values:
            domains[column.values.index(None)] = False
        return marked | domains[column.codes]

    def passing(self, residents: Residents, fleet: Fleet, hosts: int) -> Mask:
        """Mark the nodes that meet the rule, given its `hosts`."""
        if not hosts and self.kind is not _NEAR:
            return fleet.everywhere
        reached = self.reach(residents, fleet, hosts)
        return reached if self.kind is _NEAR else ~reached

    def subjects(self, residents: Residents, fleet: Fleet, row: int) -> list[Resident]:
        """List those that count for one node."""
        rows = [row]
        column = self.selector.within and target_column(fleet, self.selector.within)
        if column and column.at(row) is not None:
            hosts = residents.mask(self.hosts(residents), fleet)
            rows = np.flatnonzero(hosts & (column.codes == column.codes[row])).tolist()
        there = (each for at in rows for each in residents.on(fleet.nodes[at].id).values())
        counted = (each for each in there if each.is_live or self.kind is not _NEAR)
        return [each for each in counted if self.concerns(each.neighbour)]

    def events(self) -> list[str]:
        """Name the capacity events, beside those of a node itself, that could let that pass."""
        if self.is_local:
            return []
        namespace, keys, values, within = self.selector
        named = meta_events(_AWAITED[self.kind], namespace, zip(keys, values, strict=True))
        return [all_of(named), *[NODE_CHANGED] * bool(within)]

    @property
    def wanted(self) -> str:
        kind, selector, _ = self
        if kind is _EXCLUSIVE:
            return f"only jobs with {selector.meta} on the node"
        if kind is _EXCLUDED:
            own = f"has {selector.meta}" if selector.values else "has none"
            return f"no job on the node that is exclusive by another {selector.keys[0]} (it {own})"
        if kind is _SHUNNED:
            return f"no job {selector.place} that keeps apart from those with {selector.meta}"
        return f"{'a' if kind is _NEAR else 'no'} job with {selector.meta} {selector.place}"

    def found(self, residents: Residents, fleet: Fleet, row: int) -> str:
        """Word what a node has."""
        if not (subjects := self.subjects(residents, fleet, row)):
            return "no such job" if self.kind is not _EXCLUSIVE else "no other"
        first = max(subjects, key=lambda each: each.is_live)
        (namespace, name), meta = first.neighbour[:2]
        words = f'job "{name}"' + f" in {namespace}" * (namespace != self.selector.namespace)
        if self.kind is _EXCLUSIVE or self.kind is _EXCLUDED:
            key = self.selector.keys[0]
            if key not in meta:
                words += f" with no {key}"
            elif namespace == self.selector.namespace:
                words += f' with {key} = "{meta[key]}"'
            else:  # whoever reads this may not see that namespace's meta
                words += f" with another {key}"
        if others := len({each.neighbour.job for each in subjects}) - 1:
            words += f" and {others:,} more"
        return words if first.is_live else f"{words}, still stopping"


def forms_in_force(residents: Residents) -> list[RuleForm]:
    """List the forms of the rules by which residents keep others away."""
    return sorted(residents.by(forms_of).values())


def barriers_of(own: Neighbour, forms: Iterable[RuleForm]) -> Iterator[Barrier]:
    """Yield an allocation's own required rules, and those of these forms that could name it."""
    if own.exclusive_by:
        yield Barrier(_EXCLUSIVE, own.selector((own.exclusive_by,)))
    yield from (Barrier(_APART, each, own.job) for each in own.apart)
    for kind, keys, within in forms:
        if kind is _SHUNNED and all(key in own.meta for key in keys):
            yield Barrier(kind, own.selector(keys, within), own.job)
        elif kind is _EXCLUDED and not own.is_exempt and keys[0] != own.exclusive_by:
            yield Barrier(kind, own.selector(keys))
    yield from (Barrier(_NEAR, each, own.job) for each in own.near)


def is_followed(residents: Residents, other: Neighbour) -> bool:
    """Say whether the required `near` of any live allocation names a job."""
    followed = residents.by(_followed, live=True)
    return any(
        followed.having((other.job[0], keys, (*map(other.meta.get, keys),)))
        for keys in residents.by(_followed_keys, live=True).values()
    )


def forms_of(own: Neighbour) -> list[RuleForm]:
    """List the forms of the rules by which an allocation keeps others away."""
    forms = [RuleForm(_SHUNNED, each.keys, each.within) for each in own.apart] if own.apart else []
    return [*forms, RuleForm(_EXCLUDED, (own.exclusive_by,))] if own.exclusive_by else forms


# The facets by which residents are indexed


def _tenant(own: Neighbour, key: str) -> Iterable[Hashable]:
    return () if own.is_exempt else (own.meta.get(key),)


def _claim(own: Neighbour, key: str) -> Iterable[Hashable]:
    return (own.meta.get(key),) if own.exclusive_by == key else ()


def _labels(own: Neighbour, keys: tuple[str, ...]) -> Iterable[Hashable]:
    return ((own.job[0], *map(own.meta.get, keys)),) if keys[0] in own.meta else ()


def _shunned(own: Neighbour) -> Iterable[Hashable]:
    return own.apart


def _followed(own: Neighbour) -> Iterable[Hashable]:
    return [each[:3] for each in own.near]


def _followed_keys(own: Neighbour) -> Iterable[Hashable]:
    return [each.keys for each in own.near]


def _job(own: Neighbour) -> Iterable[Hashable]:
    return (own.job,)
