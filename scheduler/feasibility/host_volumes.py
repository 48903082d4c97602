"""The filters for host volumes. Registered ones are looked up in the job's namespace."""

from collections.abc import Iterator, Mapping

from ...state.columns.fleet import Fleet, Mask, per_fleet
from ...structs import HostVolume, VolumeRequest
from ...structs.volume import SOLE_WRITER, host_capability, sticky_sources
from ..interface import Verdict, having, listed
from ..plan.builder import PlanBuilder
from .query import GroupQuery

_HOST_RULE = "missing compatible host volumes"


def host_volumes(query: GroupQuery) -> Iterator[Verdict]:
    """Check that a node has each host volume, and that the allocation may claim it."""
    for request, source in query.volumes("host"):
        yield _host_volume(query, request, source)
        if request.access_mode == SOLE_WRITER and not request.read_only:
            yield _sole_writer(query.builder, source)
    for source in sticky_sources(query.job, query.group.name):
        yield _sticky(query, source)


def _host_volume(query: GroupQuery, request: VolumeRequest, source: str) -> Verdict:
    builder, fleet = query.builder, query.fleet

    def registered(namespace: str, name: str | None) -> Mapping[str, list[HostVolume]]:
        by_name: dict[str, list[HostVolume]] = {}
        for each in builder.snapshot.host_volumes(namespace=namespace, name=name):
            by_name.setdefault(each.name, []).append(each)
        return by_name

    def offering(*_: object) -> Mask:
        static = _declared(fleet).get(source, {})
        name = None if request.per_alloc else source  # one read serves all the indexes
        dynamic = builder.claims.once(registered, query.job.namespace, name).get(source, ())
        writable = (
            node for node, read_only in static.items() if request.read_only or not read_only
        )
        return fleet.mask(
            [*writable, *(each.node_id for each in dynamic if _serves(each, request))]
        )

    def found(row: int) -> str:
        node = fleet.nodes[row]
        names = [name + " (read-only)" * each.read_only for name, each in node.host_volumes.items()]
        for each in builder.snapshot.host_volumes(namespace="*", name=source):
            if each.node_id == node.id:
                modes = listed(capability.access_mode for capability in each.capabilities)
                names.append(f"{each.name} ({each.state}; namespace {each.namespace}; {modes})")
        return having("host volumes", names)

    wanted = f'the host volume "{source}"' + ", writable" * (not request.read_only)
    return Verdict(_HOST_RULE, builder.claims.once(offering, request, source), wanted, found)


@per_fleet
def _declared(fleet: Fleet) -> Mapping[str, Mapping[str, bool]]:
    """By name and node ID, whether a volume that a node declares is read-only."""
    by_name: dict[str, dict[str, bool]] = {}
    for node in fleet.nodes:
        for name, volume in node.host_volumes.items():
            by_name.setdefault(name, {})[node.id] = volume.read_only
    return by_name


def _serves(volume: HostVolume, request: VolumeRequest) -> bool:
    asked = host_capability(request)
    needs_read_only = {"single-node-reader-only": True, "single-node-writer": False}
    return (
        volume.state == "ready"
        and asked in volume.capabilities
        and needs_read_only.get(asked.access_mode, request.read_only) == request.read_only
    )


def _sole_writer(builder: PlanBuilder, source: str) -> Verdict:
    busy = builder.fleet.mask(
        each.node_id for each in builder.claims.on("host", source) if each.write
    )
    wanted = f'to be the only writer of "{source}"'
    return Verdict(
        _HOST_RULE, ~busy, wanted, lambda row: "a writer" if busy[row] else "none", False
    )


def _sticky(query: GroupQuery, source: str) -> Verdict:
    """An index keeps to the volume that it has. One that has none may take no other index's."""
    fleet = query.fleet
    claimed = query.builder.claims.sticky_nodes(query.job.key, query.group.name, source)

    def found(row: int) -> str:
        owners = (index for index, key in claimed.items() if key == fleet.nodes[row].id)
        return next((f"that of index {index}" for index in owners), "one that is not claimed")

    if home := claimed.get(query.number):
        name = fleet.nodes[fleet.rows[home]].name
        wanted = f'the sticky volume "{source}" of index {query.number}, on {name}'
        return Verdict(_HOST_RULE, fleet.mask([home]), wanted, found)
    wanted = f'a sticky volume "{source}" that no other index has'
    return Verdict(_HOST_RULE, ~fleet.mask(claimed.values()), wanted, found)
