"""`exclusive_by` and `apart` among the claims of one pass. The stack has judged what is stored."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from ..scheduler.resources.targets import target_column
from ..state.columns.fleet import Fleet, Ints
from ..structs.neighbours import JobSelector, Neighbour, neighbour_of
from .buckets import UNLIMITED
from .demand import Want
from .rules import PER_NODE, HostPlace


class _Claimed:
    """Whose slots a pass has put on each node, and in each domain that an `apart` names."""

    def __init__(self, fleet: Fleet, everyone: Sequence[Neighbour]) -> None:
        self.on = defaultdict[str, Counter[Neighbour]](Counter)
        self.jobs = defaultdict[Hashable, Counter[tuple[str, str]]](Counter)
        """By a rule, a domain, and whether they have the rule or are named by it."""
        self.rules = rules = {rule for each in everyone for rule in each.apart if _is_wide(rule)}
        self.forms = {(rule.keys, rule.within) for rule in rules}
        self.columns = {rule.within: target_column(fleet, rule.within) for rule in rules}


def _is_wide(rule: JobSelector) -> bool:
    return bool(rule.within) and not rule.within.startswith(PER_NODE)


class Company:
    """Keeps one group's slots from those of the jobs that they may not be near."""

    words = "the exclusive_by and apart rules of the jobs that wait"
    limit = UNLIMITED

    def __init__(self, claimed: _Claimed, own: Neighbour) -> None:
        self._claimed, self._own = claimed, own
        naming = (own.selector(keys, within) for keys, within in claimed.forms)
        self._roles = [(rule, True) for rule in own.apart if rule in claimed.rules]
        self._roles += [(rule, False) for rule in naming if rule in claimed.rules]
        wide = (claimed.columns[rule.within].codes for rule, _ in self._roles)
        self.codes: Ints | None = next(wide, None)

    def _domains(self, place: HostPlace) -> Iterator[tuple[JobSelector, str, bool]]:
        for rule, has_it in self._roles:
            if (domain := self._claimed.columns[rule.within].at(place.row)) is not None:
                yield rule, domain, has_it

    def most(self, place: HostPlace) -> int:
        claimed, own = self._claimed, self._own
        if any(n > 0 and own.clashes(other) for other, n in claimed.on[place.node_id].items()):
            return 0
        for rule, domain, has_it in self._domains(place):
            others = claimed.jobs[rule, domain, not has_it].items()
            if any(n > 0 and job != own.job for job, n in others):
                return 0
        return UNLIMITED

    def shift(self, place: HostPlace, count: int) -> None:
        self._claimed.on[place.node_id][self._own] += count
        for key in self._domains(place):
            self._claimed.jobs[key][self._own.job] += count


def keep_company(fleet: Fleet, wants: Sequence[Want]) -> None:
    """Give a `Company` to each of a pass's wants, if any of them keeps other jobs away."""
    everyone = [neighbour_of(want.job, want.group) for want in wants if want.job]
    if any(each.binds for each in everyone):
        claimed = _Claimed(fleet, everyone)
        for want, own in zip([want for want in wants if want.job], everyone, strict=True):
            want.apart = [*want.apart, Company(claimed, own)]


def is_welcome(want: Want, place: HostPlace) -> bool:
    """Say whether the other jobs' claims leave a node open to a want."""
    return all(each.most(place) for each in want.apart if isinstance(each, Company))
