"""A job's allocations by slot, which a process keeps and catches up with what has changed."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import datetime

import numpy as np

from ...state.columns.fleet import Fleet, Mask
from ...state.tables.alloc_reads import JobKey
from ...state.tables.alloc_states import AllocFeed, AllocState
from ...state.tables.rows import CANARY, AllocRow
from ...structs import Job
from ...structs.alloc import Phase, name_index
from ...structs.caches import MIB
from ..state import State
from .node_counts import NodeCounts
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
_Entry = tuple[AllocState, Role, _Slot, str]
"""An allocation's state, role and slot, and the ID of the node on which it holds room, if any."""
_GONE = int(Phase.GONE)
_ENTRY_BYTES, _STATE_BYTES, _MOST_BYTES = 400, 4096, 256 * MIB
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

    def forget(self, role: Role, start: int) -> None:
        """Free the slots that have a role, from a number on."""
        if count := self.roles.count(role, start):
            self.counts[role] -= count
            self.roles[start:] = self.roles[start:].replace(bytes([role]), bytes([FREE]))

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
        self.nodes = NodeCounts()
        self.sets: defaultdict[SetKey, SettledSlots] = defaultdict(SettledSlots)
        self.census: dict[AllocState, int] = {}
        """How many are in each state, but for those that are `past`."""
        self.past: frozenset[AllocState] = frozenset()
        self.rows_read = 0
        self._use_version(job)

    @property
    def nbytes(self) -> int:
        arrays = self.nodes.nbytes + sum(9 * len(each.roles) for each in self.sets.values())
        return len(self._entries) * _ENTRY_BYTES + len(self._feed.states) * _STATE_BYTES + arrays

    def can_follow(self, snapshot: State, job: Job) -> bool:
        """Say whether it can be caught up with a later snapshot."""
        if job.create_index != self._job.create_index or not snapshot.continues(self._feed):
            return False
        return not job.type.on_every_node or self.nodes.has_rows_of(snapshot.fleet)

    def catch_up(self, snapshot: State, job: Job) -> None:
        """Read the allocations that have changed, and judge them for this version of the job."""
        if job.job_modify_index != self._job.job_modify_index:
            self._use_version(job)
        fleet, changed = snapshot.fleet, snapshot.changed_allocs(self._feed)
        self.nodes.follow(fleet)
        past, per_node = set(), job.type.on_every_node
        for seq, name, node_id, state in changed:
            if seq in self._entries:
                self._remove(seq, fleet)
            if (role := self._role(state)) is PAST:
                past.add(state)
                continue
            if per_node:
                slot = name, self.nodes.row_of(node_id, fleet)
            else:
                slot = self._set_of[state], name_index(name)
            self._add(seq, (state, role, slot, "" if state.phase == _GONE else node_id), fleet)
        self.rows_read += len(changed)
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
        state, _, slot, node_id = self._entries[seq]
        self._entries[seq] = state, role, slot, node_id
        self._settle(slot, self._members[slot])

    def _add(self, seq: int, entry: _Entry, fleet: Fleet) -> None:
        state, _, slot, node_id = self._entries[seq] = entry
        self.census[state] = self.census.get(state, 0) + 1
        if node_id:
            self.nodes.add(seq, state, node_id, fleet)
        self._settle(slot, (*self._members.get(slot, ()), seq))

    def _remove(self, seq: int, fleet: Fleet) -> None:
        state, _, slot, node_id = self._entries.pop(seq)
        if left := self.census.pop(state) - 1:
            self.census[state] = left
        if node_id:
            self.nodes.remove(seq, node_id, fleet)
        self._settle(slot, tuple([each for each in self._members.pop(slot) if each != seq]))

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
        slots = {self._entries[seq][2] for seq in self.nodes.in_trouble(fleet)} - self._unsettled
        for key, number in slots:
            if number >= 0:
                sets[key].set(number, FREE, 0)
        return sets, [seq for slot in (*slots, *self._unsettled) for seq in self._members[slot]]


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
