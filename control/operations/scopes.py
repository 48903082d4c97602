"""The rules for registering and removing namespaces, node pools and volumes."""

import attrs

from ...state.snapshot import BUILT_IN
from ...state.tables import settings, volumes
from ...state.tables.capacity import is_being_stopped
from ...state.transaction import Transaction
from ...structs import Conflict, CSIVolume, HostVolume, JobStatus, Namespace, NodePool, NotFound
from ...structs.codec.nomad.api_settings import REDACTED
from ...structs.codec.nomad.nomad_json import lookup
from ...structs.errors import Fault
from ...structs.settings import ALL_POOLS
from ...structs.validation.faults import Faults, brief, suggest
from ...structs.warning import warn
from ..registration.restrictions import check_pool, check_restrictions


def save_namespace(tx: Transaction, namespace: Namespace) -> Namespace:
    """Store a namespace, and warn of the live jobs that its restrictions would have refused."""
    breaking = []
    for job in tx.jobs(namespace=namespace.name):
        check_restrictions(faults := Faults(), namespace, job)
        if faults.found and job.status is not JobStatus.DEAD:
            breaking.append(job.id)
    if breaking:
        text = f"jobs that it forbids go on until they are stopped: {brief(', '.join(breaking))}"
        warn(f'namespace "{namespace.name}"', [Fault("", text)])
    return settings.save_setting(tx, namespace)


def save_node_pool(tx: Transaction, pool: NodePool) -> NodePool:
    if pool.name in BUILT_IN[NodePool]:
        raise Conflict(f'the node pool "{pool.name}" is built in, and cannot be changed')
    return settings.save_setting(tx, pool)


def delete_scope(tx: Transaction, scope: Namespace | NodePool) -> None:
    name = scope.name
    if isinstance(scope, Namespace):
        label, jobs = f'the namespace "{name}"', tx.jobs(namespace=name)
        stored = (*tx.csi_volumes(namespace=name), *tx.host_volumes(namespace=name))
        others = {"volumes": [each.name for each in stored]}
    else:
        label = f'the node pool "{name}"'
        jobs = [job for job in tx.jobs(namespace="*") if job.node_pool == name]
        others = {"nodes": [node.name for node in tx.find_nodes("pool", [name])]}
        others["queues"] = [each.name for each in tx.queue_tree().tops.get(name, ())]
    if name in BUILT_IN[type(scope)]:
        raise Conflict(f"{label} is built in, and cannot be deleted")
    # Terraform tries a deletion again on "has non-terminal jobs" and on "has nodes".
    users = {"non-terminal jobs": [j.id for j in jobs if j.status is not JobStatus.DEAD], **others}
    if uses := [f"has {kind} ({brief(', '.join(own))})" for kind, own in users.items() if own]:
        raise Conflict(f"{label} is in use: it {' and '.join(uses)}")
    settings.delete_setting(tx, scope)


def register_csi_volume(tx: Transaction, volume: CSIVolume) -> CSIVolume:
    tx.namespace(volume.namespace)
    if volume.plugin_id not in (plugins := tx.csi_plugins()):
        hint = suggest(volume.plugin_id, plugins) or "; list it in a node's csi_plugins first"
        raise NotFound(f'no node runs the CSI plugin "{volume.plugin_id}"{hint}')
    known = tx.find_csi_volume(volume.namespace, volume.id)
    if known and tx.volume_claims(known):
        _keep_terms(known, volume, known.plugin_id == volume.plugin_id)
    volume = _with_hidden_flags(volume, known)
    topologies = volume.topologies or volume.required_topologies
    created = known.create_index if known else 0
    return volumes.save_volume(
        tx, attrs.evolve(volume, topologies=topologies, create_index=created)
    )


def _with_hidden_flags(volume: CSIVolume, known: CSIVolume | None) -> CSIVolume:
    """A volume that was read and is sent back keeps the mount flags that it was not shown."""
    if lookup(volume.extra, "MountOptions", "MountFlags") != [REDACTED]:
        return volume
    if not (flags := known and lookup(known.extra, "MountOptions", "MountFlags")):
        raise Conflict(f'volume "{volume.name}" has the mount flag {REDACTED}; give the real ones')
    options = {k: v for k, v in volume.extra["MountOptions"].items() if k.lower() != "mountflags"}
    return attrs.evolve(
        volume, extra={**volume.extra, "MountOptions": options | {"MountFlags": flags}}
    )


def register_host_volume(tx: Transaction, volume: HostVolume) -> HostVolume:
    namespace = tx.namespace(volume.namespace)
    node, stored = tx.node(volume.node_id), tx.host_volumes(namespace="*")
    if is_being_stopped(tx, node.id):
        raise Conflict(f'node "{node.name}" is being stopped, so a volume on it would be lost')
    check_pool(faults := Faults(), namespace, node.pool)
    extra = dict(volume.extra)
    if (pool := str(extra.pop("NodePool", ALL_POOLS))) not in (node.pool, ALL_POOLS):
        faults.add("node_pool", f'is "{brief(pool)}", but its node is in "{node.pool}"')
    faults.raise_any(f'volume "{volume.name}"')
    known = next(
        (each for each in stored if (each.node_id, each.name) == (node.id, volume.name)), None
    )
    if volume.name in node.host_volumes or (known and known.namespace != volume.namespace):
        raise Conflict(f'node "{node.name}" already has another host volume named "{volume.name}"')
    if any(each.id == volume.id and each is not known for each in stored):
        raise Conflict(f'another host volume has the ID "{volume.id}"')
    if known:
        if volume.id not in ("", known.id):
            raise Conflict(f'volume "{known.name}" of node "{node.name}" has the ID "{known.id}"')
        volume = attrs.evolve(volume, id=known.id)
        if tx.volume_claims(known):
            _keep_terms(known, volume, known.path == volume.path)
    created = known.create_index if known else 0
    return volumes.save_volume(
        tx, attrs.evolve(volume, node_id=node.id, extra=extra, create_index=created)
    )


def _keep_terms(
    known: CSIVolume | HostVolume, new: CSIVolume | HostVolume, same_storage: bool
) -> None:
    if not same_storage or set(known.capabilities) != set(new.capabilities):
        raise Conflict(
            f'volume "{known.name}" is in use, so its storage and capabilities cannot change'
        )


def deregister_volume(tx: Transaction, volume_id: str, namespace: str, *, force: bool) -> None:
    hosted = (each for each in tx.host_volumes(namespace=namespace) if each.id == volume_id)
    volume = next(hosted, None) or tx.csi_volume(volume_id, namespace=namespace)
    # Forcing passes over stopped allocations that were never confirmed, but not running ones.
    if claims := [each for each in tx.volume_claims(volume) if not (force and each.releasing)]:
        raise Conflict(f'volume "{volume.name}" is in use by job "{claims[0].job_id}"')
    volumes.delete_volume(tx, volume)
