"""The applier's check of the volumes that a plan claims."""

from collections.abc import Sequence

from ...state.snapshot import Snapshot
from ...structs import Allocation, CSIVolume
from ...structs.alloc import Phase
from ...structs.volume import (
    SHARED,
    SOLE_WRITER,
    Claim,
    access_mode,
    claims_of,
    is_writable,
    rival_writers,
)
from .node_check import NodePlan


class VolumeCheck:
    """Takes the claims of the accepted parts one by one, as they would be after the plan."""

    def __init__(self, snapshot: Snapshot, parts: Sequence[NodePlan]) -> None:
        self._snapshot = snapshot
        self._stopped = {a.id: a.phase for part in parts for a in part.changed if a.terminal}
        self._claims: dict[tuple[str, str, str], list[Claim]] = {}
        self._attached: dict[str, dict[str, set[tuple[str, str]]]] = {}
        self._volumes: dict[tuple[str, str], CSIVolume | None] = {}
        self._shared: set[tuple[tuple[str, str], str]] = set()
        self.waits: dict[str, list[str]] = {}
        """By new allocation, the stopped writers that must end before it starts."""

    def rejection(self, alloc: Allocation) -> str:
        for claim in claims_of(alloc):
            if problem := (self._csi if claim.type == "csi" else self._host)(claim):
                return problem
            self._claims_on(claim).append(claim)
        return ""

    def _claims_on(self, claim: Claim) -> list[Claim]:
        key = (claim.type, claim.source, claim.namespace if claim.type == "csi" else "*")
        if key not in self._claims:
            stored = self._snapshot.claims(*key)
            self._claims[key] = [
                c for c in stored if self._stopped.get(c.alloc_id) is not Phase.GONE
            ]
        return self._claims[key]

    def _host(self, claim: Claim) -> str:
        if not claim.write or claim.access_mode != SOLE_WRITER:
            return ""
        writers = [c for c in self._claims_on(claim) if c.write and c.node_id == claim.node_id]
        if any(each.alloc_id not in self._stopped for each in writers):
            return f"host volume {claim.source} already has a writer"
        self.waits.setdefault(claim.alloc_id, []).extend(each.alloc_id for each in writers)
        return ""

    def _csi(self, claim: Claim) -> str:
        key = claim.namespace, claim.source
        if key not in self._volumes:
            self._volumes[key] = self._snapshot.find_csi_volume(*key)
        if (volume := self._volumes[key]) is None:
            return f"missing CSI Volume {claim.source}"
        if not self._attach(volume, claim.node_id):
            return f"CSI plugin {volume.plugin_id} cannot attach another volume"
        if not claim.write or (key, claim.access_mode) in self._shared:
            return ""
        claims = self._claims_on(claim)
        if (mode := access_mode(volume, claims, claim.access_mode)) == SHARED:
            self._shared.add((key, claim.access_mode))
            return ""
        rivals = rival_writers(mode, claims, claim.job_id)
        if not is_writable(mode) or any(each.alloc_id not in self._stopped for each in rivals):
            return f"CSI volume {volume.id} has exhausted its available writer claims"
        self.waits.setdefault(claim.alloc_id, []).extend(c.alloc_id for c in claims if c.write)
        return ""

    def _attach(self, volume: CSIVolume, node_id: str) -> bool:
        node = self._snapshot.fleet.get(node_id)
        plugin = node and node.csi_plugins.get(volume.plugin_id)
        if not plugin or not plugin.max_volumes:
            return bool(plugin)
        if volume.plugin_id not in self._attached:
            by_node = self._attached[volume.plugin_id] = {}
            for each in self._snapshot.plugin_claims(volume.plugin_id):
                if each.alloc_id not in self._stopped:
                    by_node.setdefault(each.node_id, set()).add((each.namespace, each.source))
        attached = self._attached[volume.plugin_id].setdefault(node_id, set())
        attached.add((volume.namespace, volume.id))
        return len(attached) <= plugin.max_volumes
