"""A job's allocations by slot, which a process keeps and catches up with what has changed."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime

import numpy as np

from ...state.columns.fleet import Fleet, Ints, Mask, per_fleet
from ...state.tables.alloc_reads import JobKey
from ...state.tables.alloc_states import AllocFeed, AllocState
from ...state.tables.rows import CANARY, AllocRow
from ...structs import Job, Node
from ...structs.alloc import Phase, name_index
from ...structs.caches import MIB
from ...structs.node import NodeStatus
from ..state import State
from .roles import (
    DELAYED,
    DUE,
    FREE,
    HOLDERS,
    IDLE,
    KEPT,
    OWED,
    PAST,
    SPENT,
    UNSETTLED,
    Role,
    failed_role,
    role_of,
)
from .updates import UpdateKinds

SetKey = str | tuple[str, bool]
"""Names a set of slots.

A system job has a set for each name, with a slot for each node's row. Any other has a set for each
group and one for its canaries, with a slot for each index.
"""
_Slot = tuple[SetKey, int]
_Entry = tuple[AllocState, Role, _Slot, int]
"""An allocation's state, role and slot, and its node's row."""
_NO_NODE, _GONE = -1, int(Phase.GONE)
_ENTRY_BYTES, _STATE_BYTES, _MOST_BYTES = 400, 4096, 64 * MIB
_MOST_SLOTS = 1 << 21
"""Only an embedder could name a higher index."""
_LEAST_ROWS = 24
"""With fewer, reading them all costs little more than reading what changed."""


class SettledSlots:
    """For each slot of a set, the role and the row number of the one allocation that decides it.

    A slot that has none, or whose allocations must be read, is `FREE` with the number 0.
    """

    def __init__(self, other: "SettledSlots | None" = None) -> None:
        self.roles: bytearray = other.roles[:] if other else bytearray()
        self.seqs: array[int] = other.seqs[:] if other else array("q")
        self.counts: list[int] = other.counts[:] if other else [0] * len(Role)
        """By role, other than `FREE`."""

    def set(self, number: int, role: Role, seq: int) -> None:
        if number >= len(self.roles):
            if not seq:
                return
            more = number + 1 - len(self.roles) + number // 8
            self.roles += bytes(more)
            self.seqs.frombytes(bytes(8 * more))
        self.counts[self.roles[number]] -= 1
        self.counts[role] += 1
        self.roles[number], self.seqs[number] = role, seq

    def numbers(self, role: Role, start: int = 0) -> Iterator[int]:
        """Yield the slots that have a role, in order. Those beyond `roles` are free too."""
        while (start := self.roles.find(role, start) + 1) > 0:
            yield start - 1

    def held(self, start: int = 0) -> Iterator[int]:
        """Yield the slots that have a holder."""
        return (n for role in HOLDERS if self.counts[role] for n in self.numbers(role, start))

    @property
    def holders(self) -> int:
        return sum(self.counts[KEPT : SPENT + 1])

    def mask(self, role: Role, length: int) -> Mask:
        """Mark which of the first slots have a role."""
        return np.frombuffer(self.roles[:length].ljust(length, b"\0"), np.uint8) == int(role)


class SlotTable:
    """Knows which of a job's slots are settled, and how many allocations each node has."""

    def __init__(self, feed: AllocFeed, job: Job) -> None:
        self._feed = feed
        self._entries: dict[int, _Entry] = {}
        self._members: dict[_Slot, tuple[int, ...]] = {}
        self._unsettled: set[_Slot] = set()
        self._on_node: defaultdict[int, set[int]] = defaultdict(set)
        """By the node's row, the row numbers of those that hold room."""
        self._by_node: defaultdict[str, tuple[array[int], array[int]]]
        self._by_node = defaultdict(lambda: (array("q"), array("q")))
        self._last_node: tuple[int, Node] | None = None
        self._gone_nodes: set[str] = set()
        self.sets: defaultdict[SetKey, SettledSlots] = defaultdict(SettledSlots)
        self.census: dict[AllocState, int] = {}
        """How many are in each state, but for those that are `past`."""
        self.past: frozenset[AllocState] = frozenset()
        self.rows_read = 0
        self._use_version(job)

    @property
    def nbytes(self) -> int:
        arrays = sum(16 * len(holding) for holding, _ in self._by_node.values())
        arrays += sum(9 * len(each.roles) for each in self.sets.values())
        return len(self._entries) * _ENTRY_BYTES + len(self._feed.states) * _STATE_BYTES + arrays

    def can_follow(self, snapshot: State, job: Job) -> bool:
        """Say whether it can be caught up with a later snapshot.

        A node that joins takes the next row, and one that leaves moves all those after it.
        """
        if job.create_index != self._job.create_index or not snapshot.continues(self._feed):
            return False
        fleet = snapshot.fleet
        if self._last_node:
            row, node = self._last_node
            if fleet.rows.get(node.id) != row or fleet.nodes[row].create_index != node.create_index:
                return False
        return fleet.rows.keys().isdisjoint(self._gone_nodes)

    def catch_up(self, snapshot: State, job: Job) -> None:
        """Read the allocations that have changed, and judge them for this version of the job."""
        if job.job_modify_index != self._job.job_modify_index:
            self._use_version(job)
        fleet, changed = snapshot.fleet, snapshot.changed_allocs(self._feed)
        rows, per_node = fleet.rows, job.type.on_every_node
        past, last = set(), self._last_node[0] if self._last_node else _NO_NODE
        for seq, name, node_id, state in changed:
            if seq in self._entries:
                self._remove(seq)
            if (role := self._role(state)) is PAST:
                past.add(state)
                continue
            if (row := rows.get(node_id, _NO_NODE)) == _NO_NODE:
                self._gone_nodes.add(node_id)
            last = row if row > last else last
            slot = (name, row) if per_node else (self._set_of[state], name_index(name))
            self._add(seq, (state, role, slot, row))
        self.rows_read += len(changed)
        self._last_node = None if last == _NO_NODE else (last, fleet.nodes[last])
        if not past <= self.past:
            self.past |= past

    def _use_version(self, job: Job) -> None:
        self._job, self._kinds = job, UpdateKinds(job)
        self._roles: dict[AllocState, Role] = {}
        self._set_of: dict[AllocState, SetKey] = {}
        self._delayed: defaultdict[tuple[str, datetime], set[int]] = defaultdict(set)
        """By the ID and the time of the evaluation that they wait for."""
        self._due_by: datetime | None = None
        for seq, (state, *_) in self._entries.items():
            self._give_role(seq, self._role(state))

    def _role(self, state: AllocState) -> Role:
        if (role := self._roles.get(state)) is None:
            role = self._roles[state] = role_of(state, self._job, self._kinds)
            self._set_of[state] = state.group, bool(state.flags & CANARY)
        return role

    def mark_failure(self, row: AllocRow, now: datetime, alarms: Mapping[str, datetime]) -> None:
        """Give a failed allocation the role that its state alone does not show."""
        if (role := failed_role(row, self._job, now, alarms)) is UNSETTLED:
            return
        if role is DELAYED:
            alarm = row.full.follow_up_eval_id
            self._delayed[alarm, alarms[alarm]].add(row.seq)
        elif role is DUE:
            self._due_by = now
        self._give_role(row.seq, role)

    def follow_time(self, now: datetime, alarms: Mapping[str, datetime]) -> None:
        """Unsettle the failures whose alarms have gone, and all if the clock was set back."""
        if self._due_by and now < self._due_by:
            self._use_version(self._job)
        for alarm in self._delayed.keys() - alarms.items():
            for seq in filter(self._entries.__contains__, self._delayed.pop(alarm)):
                self._give_role(seq, self._role(self._entries[seq][0]))

    def _give_role(self, seq: int, role: Role) -> None:
        state, _, slot, row = self._entries[seq]
        self._entries[seq] = state, role, slot, row
        self._settle(slot, self._members[slot])

    def _add(self, seq: int, entry: _Entry) -> None:
        state, _, slot, row = self._entries[seq] = entry
        self.census[state] = self.census.get(state, 0) + 1
        if state.phase != _GONE:
            self._on_node[row].add(seq)
            self._count(state, row, 1)
        self._settle(slot, (*self._members.get(slot, ()), seq))

    def _remove(self, seq: int) -> None:
        state, _, slot, row = self._entries.pop(seq)
        if left := self.census.pop(state) - 1:
            self.census[state] = left
        if state.phase != _GONE:
            self._on_node[row].remove(seq)
            self._count(state, row, -1)
        self._settle(slot, tuple([each for each in self._members.pop(slot) if each != seq]))

    def _count(self, state: AllocState, row: int, change: int) -> None:
        if row != _NO_NODE:
            holding, live = self._by_node[state.group]
            if row >= len(holding):
                holding.frombytes(zeros := bytes(8 * (row + 1 - len(holding))))
                live.frombytes(zeros)
            holding[row] += change
            if not state.terminal:
                live[row] += change

    def _settle(self, slot: _Slot, members: tuple[int, ...]) -> None:
        """Let the newest that has a say decide a slot, if it is alone or the others have left."""
        role, seq = FREE, 0
        for each in sorted(members):
            if (own := self._entries[each][1]) is not IDLE and own is not PAST:
                is_clear = not seq or role <= OWED < own
                role, seq = own if is_clear else UNSETTLED, each
        if members:
            self._members[slot] = members
        key, number = slot
        if role is UNSETTLED or (seq and not 0 <= number < _MOST_SLOTS):
            self._unsettled.add(slot)
            role, seq = FREE, 0
        else:
            self._unsettled.discard(slot)
        if number >= 0:
            self.sets[key].set(number, role, seq)

    def take_stock(self, fleet: Fleet) -> tuple[dict[SetKey, SettledSlots], list[int]]:
        """Copy the settled slots, and list the row numbers of all the others' allocations.

        No slot is settled while any of its allocations holds room on a node that is not up.
        """
        sets = {key: SettledSlots(each) for key, each in self.sets.items()}
        troubled = (
            seq for row in self._on_node.keys() & _not_up(fleet) for seq in self._on_node[row]
        )
        slots = {self._entries[seq][2] for seq in troubled} - self._unsettled
        for key, number in slots:
            if number >= 0:
                sets[key].set(number, FREE, 0)
        return sets, [seq for slot in (*slots, *self._unsettled) for seq in self._members[slot]]

    def count_by_node(self, fleet: Fleet) -> tuple[dict[str, Ints], dict[str, Ints]]:
        """Count by group and node those that hold room, and those that are live."""
        holding, live = {}, {}
        for group, own in self._by_node.items():
            holding[group], live[group] = both = np.zeros((2, len(fleet)), np.int64)
            both[0, : len(own[0])], both[1, : len(own[1])] = own
        return holding, live


@per_fleet
def _not_up(fleet: Fleet) -> Collection[int]:
    is_away = fleet.field("status").where(lambda status: status is not NodeStatus.READY)
    return {_NO_NODE, *np.flatnonzero(is_away).tolist()}


class SlotTables:
    """The tables of the large jobs that were reconciled last, within a bound in bytes."""

    def __init__(self) -> None:
        self._tables: dict[JobKey, tuple[SlotTable, int]] = {}
        self._nbytes = 0

    def take(self, key: JobKey) -> SlotTable | None:
        table, size = self._tables.pop(key, (None, 0))
        self._nbytes -= size
        return table

    def keep(self, key: JobKey, table: SlotTable) -> None:
        """Keep a table if that is worth it. The newest stays however large it is."""
        if table.rows_read >= _LEAST_ROWS:
            self._nbytes += (size := table.nbytes)
            while self._nbytes > _MOST_BYTES and self._tables:
                self.take(next(iter(self._tables)))
            self._tables[key] = table, size
