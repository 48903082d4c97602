"""What each node would hold if some plans committed."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from ...state.columns.residents import Change, Resident, Residents
from ...state.tables.rows import AllocRow
from ...structs.alloc import Allocation, DesiredStatus, Phase
from ...structs.frozen import amended
from ...structs.neighbours import neighbour_of

_BOOKED, _GONE = Phase.BOOKED, Phase.GONE


class PlannedResidents:
    """Lists changes, and applies them only if someone asks. So they cost a plain job little."""

    __slots__ = (
        "_base",
        "_by_version",
        "_changes",
        "_counted",
        "_known",
        "_past",
        "_read",
        "_seen",
    )

    def __init__(self, read: Callable[[], Residents]) -> None:
        self._read = read
        self._past = 0
        """How many changes came before the last `rebase`, which is one itself."""
        self._start()

    def _start(self) -> None:
        self._changes: list[tuple[AllocRow | Allocation, int]] = []
        self._base: Residents | None = None
        self._known: Residents | None = None
        self._by_version: defaultdict[int, int] | None = None
        self._seen = self._counted = 0

    def note(self, alloc: AllocRow | Allocation, phase: int) -> None:
        """Say that an allocation is booked, releasing or gone."""
        self._changes.append((alloc, phase))

    def note_all(self, allocs: Iterable[AllocRow | Allocation], phase: int) -> None:
        self._changes += [(each, phase) for each in allocs]

    def rebase(self) -> None:
        """Start again from what `read` gives now, which has the changes so far."""
        self._past = self.changes + 1
        self._start()

    @property
    def changes(self) -> int:
        """A number that grows with each change."""
        return self._past + len(self._changes)

    def changes_beside(self, version: object) -> int:
        """Likewise, but for the allocations of one version of a job."""
        counts = self._by_version = self._by_version or defaultdict(int)
        for alloc, _ in self._changes[self._counted :]:
            counts[id(alloc.job)] += 1
        self._counted = len(self._changes)
        return self.changes - counts[id(version)]

    def before(self) -> Residents:
        """Return what the nodes hold without the changes."""
        self._base = self._base or self._read()
        return self._base

    def after(self) -> Residents:
        """Return what they hold with them."""
        known = self._known or self.before()
        if self._seen < len(self._changes):
            changes = [as_change(*each) for each in self._changes[self._seen :]]
            known = self._known = known.changed(changes, self._base)
            self._seen = len(self._changes)
        return known


def as_change(alloc: AllocRow | Allocation, phase: int) -> Change:
    """Describe an allocation that is in some phase now, whichever it has itself."""
    if phase == _GONE:
        return alloc.node_id, alloc.id, None
    neighbour = neighbour_of(alloc.job, alloc.group)
    if phase != _BOOKED and isinstance(alloc, AllocRow) and not alloc.terminal:
        alloc = amended(alloc.full, desired_status=DesiredStatus.STOP)
    return alloc.node_id, alloc.id, Resident(neighbour, phase == _BOOKED, alloc)
