"""The operations on CSI volumes and registered host volumes."""

import attrs

from ...scheduler.interface import NewId
from ...state.tables import volumes
from ...state.tables.capacity import is_being_stopped
from ...state.tables.evals import save_evals
from ...state.tables.volumes import V
from ...state.transaction import Transaction
from ...structs import Conflict, CSIVolume, HostVolume, Job, NotFound
from ...structs.codec.nomad_json import lookup
from ...structs.errors import brief
from ...structs.evaluation import Trigger, evaluation_for
from ...structs.faults import Faults, suggest
from ...structs.nomad.api_settings import REDACTED
from ...structs.settings import ALL_POOLS
from ...structs.validation.settings import validate_volume
from ..registration.admission import check_pool
from ..values import Volume
from .core import CoreOperations


class VolumeOperations(CoreOperations):
    """Registering and forgetting volumes."""

    def register_volume(self, volume: V) -> V:
        """Add a volume, or update one that is known. Returns it as stored."""
        validate_volume(volume)
        with self._writing("register") as (tx, new_id):
            if isinstance(volume, CSIVolume):
                stored = volumes.save_volume(tx, _admit_csi(tx, volume))
            else:
                stored = volumes.save_volume(tx, _admit_host(tx, volume))
            evaluate_users(tx, stored, new_id)
            return stored

    def deregister_volume(
        self, volume_id: str, *, namespace: str = "default", force: bool = False
    ) -> None:
        """Forget a volume that nothing claims. Forcing ignores stopped allocations' claims."""
        with self._writing("deregister") as (tx, _):
            hosted = (each for each in tx.host_volumes(namespace=namespace) if each.id == volume_id)
            volume = next(hosted, None) or tx.csi_volume(volume_id, namespace=namespace)
            if claims := [c for c in tx.volume_claims(volume) if not (force and c.releasing)]:
                raise Conflict(
                    f'volume "{volume.name}" is in use by job "{claims[0].job_id}"',
                    "volume",
                    volume.id,
                    volume.namespace,
                )
            volumes.delete_volume(tx, volume)


def _admit_csi(tx: Transaction, volume: CSIVolume) -> CSIVolume:
    tx.namespace(volume.namespace)
    if volume.plugin_id not in (plugins := tx.csi_plugins()):
        hint = suggest(volume.plugin_id, plugins) or "; list it in a node's csi_plugins first"
        raise NotFound(
            f'no node runs the CSI plugin "{volume.plugin_id}"{hint}',
            "csi_plugin",
            volume.plugin_id,
        )
    known = tx.find_csi_volume(volume.namespace, volume.id)
    if known and tx.volume_claims(known):
        _keep_terms(known, volume, known.plugin_id == volume.plugin_id)
    volume = _with_hidden_flags(volume, known)
    topologies = volume.topologies or volume.required_topologies
    created = known.create_index if known else 0
    return attrs.evolve(volume, topologies=topologies, create_index=created)


def _with_hidden_flags(volume: CSIVolume, known: CSIVolume | None) -> CSIVolume:
    """Give a volume that was read and sent back the mount flags that it was not shown."""
    if lookup(volume.extra, "MountOptions", "MountFlags") != [REDACTED]:
        return volume
    if not (flags := known and lookup(known.extra, "MountOptions", "MountFlags")):
        raise Conflict(
            f'volume "{volume.name}" has the mount flag {REDACTED}; give the real ones',
            "volume",
            volume.id,
            volume.namespace,
        )
    options = {k: v for k, v in volume.extra["MountOptions"].items() if k.lower() != "mountflags"}
    options["MountFlags"] = flags
    return attrs.evolve(volume, extra={**volume.extra, "MountOptions": options})


def _admit_host(tx: Transaction, volume: HostVolume) -> HostVolume:
    namespace = tx.namespace(volume.namespace)
    node, stored = tx.node(volume.node_id), tx.host_volumes(namespace="*")
    if is_being_stopped(tx, node.id):
        raise Conflict(
            f'node "{node.name}" is being stopped, so a volume on it would be lost', "node", node.id
        )
    check_pool(faults := Faults(), namespace, node.pool)
    extra = dict(volume.extra)
    if (pool := str(extra.pop("NodePool", ALL_POOLS))) not in (node.pool, ALL_POOLS):
        faults.add("node_pool", f'is "{brief(pool)}", but its node is in "{node.pool}"')
    faults.raise_any(f'volume "{volume.name}"')
    on_node = (each for each in stored if each.node_id == node.id)
    known = next((each for each in on_node if each.name == volume.name), None)
    if volume.name in node.host_volumes or (known and known.namespace != volume.namespace):
        raise Conflict(
            f'node "{node.name}" already has another host volume named "{volume.name}"',
            "volume",
            volume.name,
            volume.namespace,
        )
    if any(each.id == volume.id and each is not known for each in stored):
        raise Conflict(
            f'another host volume has the ID "{volume.id}"', "volume", volume.id, volume.namespace
        )
    if known:
        if volume.id not in ("", known.id):
            raise Conflict(
                f'volume "{known.name}" of node "{node.name}" has the ID "{known.id}"',
                "volume",
                known.id,
                known.namespace,
            )
        volume = attrs.evolve(volume, id=known.id)
        if tx.volume_claims(known):
            _keep_terms(known, volume, known.path == volume.path)
    created = known.create_index if known else 0
    return attrs.evolve(volume, node_id=node.id, extra=extra, create_index=created)


def _keep_terms(known: Volume, new: Volume, same_storage: bool) -> None:
    if not same_storage or set(known.capabilities) != set(new.capabilities):
        raise Conflict(
            f'volume "{known.name}" is in use, so its storage and capabilities cannot change',
            "volume",
            known.id,
            known.namespace,
        )


def evaluate_users(tx: Transaction, volume: Volume, new_id: NewId) -> None:
    """Evaluate the system and sysbatch jobs that ask for it.

    They skip the nodes that lack a volume, and so have no blocked evaluation to wake.
    """
    wanted = ("csi", volume.id) if isinstance(volume, CSIVolume) else ("host", volume.name)
    jobs = [job for job in tx.jobs_on_every_node(volume.namespace) if _asks_for(job, wanted)]
    save_evals(tx, [evaluation_for(job, new_id(), Trigger.NODE_UPDATE) for job in jobs])


def _asks_for(job: Job, wanted: tuple[str, str]) -> bool:
    return any((v.type, v.source) == wanted for g in job.groups for v in g.volumes.values())
