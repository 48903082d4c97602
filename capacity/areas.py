"""The domains among which slots that must stay together have to choose."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain

from ..scheduler.placement.topology import NOWHERE, tiers_by
from ..state.columns.fleet import Fleet, per_fleet
from ..structs import UnmetReason
from ..structs.array_nodes import PLACEMENT_GROUP
from .buckets import Bucket
from .demand import Obstacle, Together, Want
from .hosts import Area, Hosts
from .site import Site


class Areas:
    """The same domain is always the same `Area`, so that what is known of it can be kept."""

    def __init__(self, site: Site, hosts: Hosts) -> None:
        self._site, self._hosts = site, hosts
        self.everywhere = Area(site.fleet.everywhere)
        self._known: dict[Hashable, Area] = {}

    def choices(self, rule: Together, wants: Sequence[Want], outer: Area) -> list[Area]:
        """Those in which nodes can be started. Allocations or claims tie it to their own."""
        codes, anchor = self._codes(rule), self._anchor(rule, wants)
        buckets = [
            bucket
            for bucket in self._site.buckets
            if codes[bucket.row] != NOWHERE and outer.mask[bucket.row]
            if anchor in (None, codes[bucket.row])
            if any(bucket in slot.buckets for want in wants for slot in want.slots)
        ]
        if rule.one_shape:
            alone = self._unalike([[each] for each in buckets], wants)
            return [self._of_bucket(each, outer) for (each,) in alone]
        domains: dict[int, list[Bucket]] = {}
        for bucket in buckets:
            domains.setdefault(codes[bucket.row], []).append(bucket)
        if PLACEMENT_GROUP in rule.keys:
            found = [codes[own[0].row] for own in self._unalike(domains.values(), wants)]
        else:
            found = [*dict.fromkeys([*domains, *filter(None, [anchor])])]
        return [self._of_domain(rule, code, outer) for code in found]

    def admits(self, rule: Together | None, wants: Sequence[Want], row: int) -> bool:
        """Whether a node is in a domain of the rule, and in the one that these are tied to."""
        if rule is None:
            return True
        code = self._codes(rule)[row]
        return code != NOWHERE and self._anchor(rule, wants) in (None, code)

    def _anchor(self, rule: Together, wants: Sequence[Want]) -> int | None:
        """The domain of the allocations that the rule covers, or else of the wants' claims."""
        codes = self._codes(rule)
        claimed = (host.row for want in wants for host in self._hosts.of_want.get(want.key, ()))
        return next((codes[r] for r in chain(rule.rows, claimed) if codes[r] != NOWHERE), None)

    def _codes(self, rule: Together) -> Sequence[int]:
        return _domain_codes(self._site.fleet, rule.keys)

    def _unalike(
        self, domains: Iterable[list[Bucket]], wants: Sequence[Want]
    ) -> list[list[Bucket]]:
        """Empty domains of the same shapes with the same room would all give the same answer."""
        occupied, slots = self._hosts.occupied(), {s: None for want in wants for s in want.slots}

        def kind_of(bucket: Bucket) -> Hashable:
            suits = tuple([bucket in slot.buckets for slot in slots])
            alike = *bucket.key[:2], bucket.room, bucket.backoff_until, suits
            return bucket if bucket in occupied else alike

        kinds: dict[Hashable, list[Bucket]] = {}
        for buckets in domains:
            kinds.setdefault(tuple(map(kind_of, buckets)), buckets)
        return [*kinds.values()]

    def _of_bucket(self, bucket: Bucket, outer: Area) -> Area:
        if (area := self._known.get((bucket, outer))) is None:
            mask = ~self.everywhere.mask
            mask[self._hosts.rows_in(bucket)] = True
            area = self._known[bucket, outer] = Area(mask & outer.mask, colocated=True)
        return area

    def _of_domain(self, rule: Together, code: int, outer: Area) -> Area:
        if (area := self._known.get(key := (rule.keys, code, outer))) is None:
            mask = [each == code for each in self._codes(rule)] & outer.mask
            area = self._known[key] = Area(mask, outer.colocated or PLACEMENT_GROUP in rule.keys)
        return area


def no_area(rule: Together) -> Obstacle:
    """Word the refusal of members that must stay together, where no array has a place for them."""
    what = "a placement group" if PLACEMENT_GROUP in rule.keys else f'meta "{rule.keys[-1]}"'
    near = " that its running allocations share" if rule.rows else ""
    return Obstacle(UnmetReason.NO_MATCH, f"no array that suits it has {what}{near}")


@per_fleet
def _domain_codes(fleet: Fleet, keys: Sequence[str]) -> list[int]:
    return tiers_by(fleet, keys)[-1].codes.tolist()
