"""Who would hold each volume if a plan committed."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, TypeVar

import numpy as np

from ...state.columns.fleet import Ints
from ...state.tables.alloc_reads import JobKey
from ...structs import Allocation
from ...structs.volume import Claim, claims_of, sticky_sources
from ..state import State

T = TypeVar("T")
VolumeKey = tuple[str, str]


class _Attachments:
    """For one plugin: the claims on each volume by row, and each node's count of volumes."""

    def __init__(self, rows: Mapping[str, int]) -> None:
        self._rows = rows
        self.by_volume: defaultdict[VolumeKey, Counter[int]] = defaultdict(Counter)
        self.in_use = np.zeros(len(rows), np.int64)

    def add(self, claim: Claim, change: int) -> None:
        if (row := self._rows.get(claim.node_id)) is not None:
            counts = self.by_volume[claim.namespace, claim.source]
            self.in_use[row] += bool(counts[row] + change) - bool(counts[row])
            counts[row] += change
            if not counts[row]:
                del counts[row]


class PlannedClaims:
    """The stored claims with a plan's changes. It catches up, and never recounts."""

    def __init__(self, snapshot: State) -> None:
        self._snapshot = snapshot
        self._changes: list[tuple[Claim, int]] = []
        self._by_volume: defaultdict[VolumeKey, list[tuple[Claim, int]]] = defaultdict(list)
        self._kinds: dict[tuple[str, str, str], tuple[Counter[Claim], int]] = {}
        self._plugins: dict[str, tuple[_Attachments, int]] = {}
        self._read: dict[Hashable, Any] = {}
        self._newly_stuck: defaultdict[tuple[JobKey, str, str], dict[int, str]] = defaultdict(dict)

    def once(self, read: Callable[..., T], *arguments: Hashable) -> T:
        """Read something from the snapshot the first time that it is asked for."""
        key = (read.__name__, *arguments)
        if key not in self._read:
            self._read[key] = read(*arguments)
        return self._read[key]

    def note(self, claims: Collection[Claim], change: int) -> None:
        for claim in claims:
            self._changes.append((claim, change))
            self._by_volume[claim.type, claim.source].append((claim, change))

    def note_new(self, alloc: Allocation, change: int) -> None:
        """Add the claims of an allocation that the plan places, or with -1, take them back."""
        self.note(claims_of(alloc), change)
        for source in sticky_sources(alloc.job, alloc.group):
            nodes = self._newly_stuck[alloc.job.key, alloc.group, source]
            if change > 0:
                nodes[alloc.index] = alloc.node_id
            else:
                nodes.pop(alloc.index, None)

    def sticky_nodes(self, key: JobKey, group: str, source: str) -> Mapping[int, str]:
        """By index, the ID of the node that has its sticky volume."""
        stored = self.once(self._snapshot.sticky_nodes, key, group, source)
        return ChainMap(self._newly_stuck[key, group, source], stored)

    def on(self, kind: str, source: str, namespace: str = "*") -> list[Claim]:
        """A volume's claims, oldest first. Those that are alike appear once, with no allocation."""
        key, changes = (kind, source, namespace), self._by_volume[kind, source]
        counts, seen = self._kinds.get(key) or (
            Counter(map(_kind_of, self._snapshot.claims(*key))),
            0,
        )
        for claim, change in changes[seen:]:
            if namespace in ("*", claim.namespace):
                counts[_kind_of(claim)] += change
        self._kinds[key] = counts, len(changes)
        return list(+counts)

    def other_volumes(self, plugin: str, own: Collection[VolumeKey]) -> Ints:
        """Per node, how many of a plugin's volumes are in use, leaving these out."""
        attachments, seen = self._plugins.get(plugin) or (self._stored_attachments(plugin), 0)
        for claim, change in self._changes[seen:]:
            volume = claim.type == "csi" and self.once(
                self._snapshot.find_csi_volume, claim.namespace, claim.source
            )
            if volume and volume.plugin_id == plugin:
                attachments.add(claim, change)
        self._plugins[plugin] = attachments, len(self._changes)
        others = attachments.in_use.copy()
        for key in own:
            others[list(attachments.by_volume[key])] -= 1
        return others

    def _stored_attachments(self, plugin: str) -> _Attachments:
        attachments = _Attachments(self._snapshot.fleet.rows)
        for claim in self._snapshot.plugin_claims(plugin):
            attachments.add(claim, 1)
        return attachments


def _kind_of(claim: Claim) -> Claim:
    """A CSI volume's rules do not ask where a claim is; a host volume's do."""
    return claim._replace(alloc_id="", node_id=claim.node_id if claim.type == "host" else "")
