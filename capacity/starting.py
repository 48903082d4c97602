"""Planning new nodes for what the present ones cannot take."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from ..structs.capacity import UnmetReason
from .buckets import UNLIMITED, Bucket
from .demand import Obstacle, Want
from .hosts import Area, Hosts
from .mix import NO_MIX, Mix, Mixer
from .rules import HostPlace
from .site import Site
from .slot import Requirement

NO_ARRAYS = Obstacle(UnmetReason.NO_MATCH, "there is no node array")

Preference = Callable[[Requirement, Bucket], float]
"""How well a bucket suits a slot, whatever its price. The higher the better."""


def have_prices(buckets: Iterable[Bucket]) -> bool:
    """Say whether every one of some buckets has a price."""
    return all(each.price is not None for each in buckets)


def held_back(buckets: Sequence[Bucket]) -> Obstacle:
    """Why none of these is open. A back-off is named first, as it ends by itself."""
    if resting := [(b.backoff_until, b.number, b) for b in buckets if b.backoff_until and b.room]:
        until, _, bucket = min(resting)
        words = f"{bucket} failed, and starts no node until {until:%Y-%m-%d %H:%M:%S %Z}"
        return Obstacle(
            UnmetReason.BACKOFF, "; ".join(filter(None, [words, bucket.backoff_reason]))
        )
    limits = [*dict.fromkeys(bucket.tightest_first()[0] for bucket in buckets)]
    words = [f"{each.name} allows {each.most:,} {each.unit}" for each in limits[:3]]
    more = f", and {len(limits) - 3} more limits are reached" if limits[3:] else ""
    return Obstacle(UnmetReason.LIMIT, "; ".join(words) + more)


class Starter:
    """Chooses the new nodes for what the present ones cannot take."""

    def __init__(self, site: Site, hosts: Hosts, everywhere: Area) -> None:
        self._site, self._hosts, self._everywhere = site, hosts, everywhere
        self._choices: dict[tuple[Requirement, Area], list[Bucket]] = {}
        self._mismatches: dict[tuple[Requirement, Area], Obstacle] = {}

    def choices(self, slot: Requirement, area: Area) -> list[Bucket]:
        if (known := self._choices.get((slot, area))) is None:
            known = self._choices[slot, area] = _within(slot.buckets, area, slot.needs_group)
        return known

    def can_mix(self, slot: Requirement) -> bool:
        """Whether its buckets have prices, and each one's new nodes all have the same room."""
        return slot.is_priced and not self._bases_vary(slot)

    def _bases_vary(self, slot: Requirement) -> bool:
        scarce = self._site.daemons.scarce
        return bool(slot.bases or (scarce and any(map(self._hosts.scarce_in, slot.buckets))))

    def start(
        self, want: Want, slot: Requirement, area: Area, goal: int, prefer: Preference | None = None
    ) -> None:
        """Plan nodes for one want by itself, until it has `goal` slots."""
        buckets, lacking = self.choices(slot, area), goal - want.got
        most = min([1 if want.scatter else UNLIMITED, *(each.limit for each in want.apart)])
        if want.leaving and lacking == 1:
            # Of the slots that follow, some will fit in the room that this one frees.
            lacking = (want.count - want.got + 1) // 2
        is_ruled = (
            lacking > goal - want.got
            or want.mount
            or any(each.codes is not None for each in want.apart)
        )
        if lacking <= 0 or not any(each.is_open for each in buckets):
            return
        if prefer:
            self._in_order(want, slot, sorted(buckets, key=lambda b: -prefer(slot, b)), goal)
        elif not have_prices(buckets) or not buckets[1:]:
            self._in_order(want, slot, buckets, goal)
        elif is_ruled or self._bases_vary(slot):
            cost = {b: (b.price or 0) / min(slot.buckets[b], most, lacking) for b in buckets}
            self._in_order(want, slot, sorted(buckets, key=cost.__getitem__), goal)
        else:
            mixer = Mixer(self._site.fleet, {slot: buckets}, most)
            while want.got < goal and (mix := mixer.cheapest({slot: goal - want.got})).granted:
                self._carry_out(mixer, mix, {slot: deque([want])}, goal)

    def _in_order(
        self, want: Want, slot: Requirement, buckets: Sequence[Bucket], goal: int
    ) -> None:
        for bucket in buckets:
            while want.got < goal and self._add(want, slot, bucket, goal):
                pass
        for bucket in buckets if self._site.daemons.scarce else ():
            if want.got < goal and self._add_behind_shield(want, slot, bucket, goal):
                self._in_order(want, slot, buckets, goal)

    def _add(self, want: Want, slot: Requirement, bucket: Bucket, goal: int) -> bool:
        """Plan one node, unless the want could have nothing on it."""
        if not bucket.is_open:
            return False
        hosts = self._hosts
        mark, host = hosts.mark(), hosts.plan(bucket)
        if not (count := hosts.fill(host, want, slot, hosts.most_on(host, want, goal - want.got))):
            hosts.take_back(mark)
        return count > 0

    def _add_behind_shield(self, want: Want, slot: Requirement, bucket: Bucket, goal: int) -> bool:
        """Plan two nodes, if a system job would land on the first alone, and leave too little."""
        hosts = self._hosts
        if not (want.job and bucket.is_open and hosts.scarce_in(bucket)):
            return False
        mark = hosts.mark()
        hosts.plan(bucket).shields = True
        if not (is_added := self._add(want, slot, bucket, goal)):
            hosts.take_back(mark)
        return is_added

    def start_together(self, wants: Sequence[Want]) -> None:
        """For plain wants whose buckets have prices. If limits bind, the earliest are served."""
        hosts, area = self._hosts, self._everywhere
        while wants := self._hopeful(wants):
            lacking = _lacking(wants)
            mixer = Mixer(self._site.fleet, {slot: self.choices(slot, area) for slot in lacking})
            mix = mixer.cheapest(lacking)
            if mix.granted < lacking.total() and lacking.keys() - {wants[0].slots[0]}:
                mix = _earliest(mixer, wants, mix.granted)
            lines: defaultdict[Requirement, deque[Want]] = defaultdict(deque)
            for want in wants:
                lines[want.slots[0]].append(want)
            self._carry_out(mixer, mix, lines)
            for number, want in enumerate(wants := [w for w in wants if w.got < w.count]):
                hosts.use_existing(want, want.slots[0], area, want.count)
                if number == 0:
                    self.start(want, want.slots[0], area, want.count)
            wants = wants[1:]

    def _hopeful(self, wants: Sequence[Want]) -> list[Want]:
        slots = {want.slots[0] for want in wants}
        able = {s for s in slots if any(b.is_open for b in self.choices(s, self._everywhere))}
        return [want for want in wants if want.got < want.count and want.slots[0] in able]

    def _carry_out(
        self,
        mixer: Mixer,
        mix: Mix,
        lines: Mapping[Requirement, deque[Want]],
        goal: int | None = None,
    ) -> None:
        """Plan its nodes, and hand their slots to the wants in line for each."""
        for load, times in mix.steps:
            for _ in range(times):
                host = self._hosts.plan(load.bucket)
                for at, count in load.taken.items():
                    line = lines[mixer.slots[at]]
                    while count:
                        lacks = (goal or line[0].count) - line[0].got
                        self._hosts.claim(host, line[0], share := min(count, lacks), load.held)
                        count -= share
                        if share == lacks:
                            line.popleft()

    def refusal(self, want: Want, area: Area) -> Obstacle:
        """Why no further node could be planned for it."""
        buckets = [bucket for slot in want.slots for bucket in self.choices(slot, area)]
        if not buckets:
            return self.mismatch(want.slots[0], area)
        obstacles = {bucket: self._obstacle(want, bucket) for bucket in buckets}
        if closed := [each for each in buckets if not (each.is_open or obstacles[each])]:
            return held_back(closed)
        words = next(filter(None, obstacles.values()), "")
        return Obstacle(UnmetReason.NO_MATCH, words or self._crowded_out(buckets))

    def _obstacle(self, want: Want, bucket: Bucket) -> str:
        """Which of the want's own rules would keep it from the bucket's next node, if any."""
        place = HostPlace(bucket.row, "")
        if rules := [each.words for each in want.apart if each.most(place) <= 0]:
            return f"no new node would meet {' and '.join(rules)}"
        return want.mount.obstacle(place) if want.mount else ""

    def _crowded_out(self, buckets: Sequence[Bucket]) -> str:
        jobs = (each.ask.job.id for bucket in buckets for each in self._hosts.scarce_in(bucket))
        words = (f'system job "{name}" would land on a new node first, and bar it' for name in jobs)
        return next(words, "no new node would meet its needs")

    def mismatch(self, slot: Requirement, area: Area) -> Obstacle:
        if (known := self._mismatches.get((slot, area))) is None:
            buckets = _within(self._site.buckets, area)
            known = Obstacle(UnmetReason.NO_MATCH, slot.mismatch(buckets)) if buckets else NO_ARRAYS
            self._mismatches[slot, area] = known
        return known


def _within(buckets: Iterable[Bucket], area: Area, needs_group: bool = False) -> list[Bucket]:
    grouped = area.colocated or needs_group
    return [each for each in buckets if bool(each.group) == grouped and area.mask[each.row]]


def _lacking(wants: Sequence[Want], most: int = UNLIMITED) -> Counter[Requirement]:
    """The first `most` of the slots that they lack."""
    counts = Counter[Requirement]()
    for want in wants:
        counts[want.slots[0]] += (own := min(want.count - want.got, most))
        if not (most := most - own):
            break
    return counts


def _earliest(mixer: Mixer, wants: Sequence[Want], at_most: int) -> Mix:
    """A plan for all of the earliest slots, and nearly as many as any could grant.

    Each try is a whole mix, so the last few are left to the next turn, which has less to do.
    """
    best, count, too_many = NO_MIX, at_most, at_most + 1
    while too_many - best.granted > max(1, best.granted // 4):
        if (mix := mixer.cheapest(_lacking(wants, count), only_whole=True)).granted == count:
            best = mix
        else:
            too_many = count
        count = (best.granted + too_many) // 2
    return best
