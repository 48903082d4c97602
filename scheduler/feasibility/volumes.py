"""The checks of CSI and host volumes. Registered ones are looked up in the job's namespace."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ...state.columns.fleet import Column, Fleet, Mask, per_fleet, per_row
from ...structs import CSIVolume, HostVolume, NodePlugin, TaskGroup, VolumeRequest
from ...structs.volume import (
    SOLE_WRITER,
    access_mode,
    host_capability,
    is_writable,
    rival_writers,
    sticky_sources,
)
from ..interface import Verdict, having, listed
from ..plan.builder import PlanBuilder
from ..state import State
from .query import GroupQuery


def csi_volumes(query: GroupQuery) -> Iterator[Verdict]:
    """Check that each CSI volume exists, can be attached and can be claimed."""
    builder, namespace = query.builder, query.job.namespace
    attached: list[CSIVolume] = []
    for request, source in query.volumes("csi"):
        volume = builder.claims.once(builder.snapshot.find_csi_volume, namespace, source)
        if volume is None:
            wanted = f'the CSI volume "{source}"'
            yield _nowhere(
                builder,
                f"missing CSI Volume {source}",
                wanted,
                f'no such volume in namespace "{namespace}"',
            )
            continue
        attached.append(volume)
        yield from _plugin_verdicts(builder, volume, attached)
        yield from _claim_verdicts(query, volume, request)


def _nowhere(
    builder: PlanBuilder, rule: str, wanted: str, found: str, lasting: bool = True
) -> Verdict:
    return Verdict(rule, np.zeros(len(builder.fleet), bool), wanted, lambda _: found, lasting)


def _plugin_verdicts(
    builder: PlanBuilder, volume: CSIVolume, attached: list[CSIVolume]
) -> Iterator[Verdict]:
    fleet, name = builder.fleet, volume.plugin_id
    plugins = plugin_column(fleet, name)

    def verdict(
        problem: str, fits: Mask, wanted: str, found: Callable[[int], str], lasting: bool
    ) -> Verdict:
        rule = f"CSI plugin {name} {problem} client"
        return Verdict(
            rule, fits, wanted, found, lasting, rule_at=lambda row: f"{rule} {fleet.nodes[row].id}"
        )

    def running(row: int) -> str:
        offered = fleet.nodes[row].csi_plugins.items()
        return having(
            "plugins", (key + " (unhealthy)" * (not each.healthy) for key, each in offered)
        )

    present, healthy = _plugin_nodes(fleet, name)
    yield verdict("is missing from", present, f"the CSI plugin {name}", running, True)
    yield verdict("is unhealthy on", healthy, f"{name} to be healthy", running, False)
    most = np.array([each.max_volumes if each else 0 for each in plugins.values], np.int64)[
        plugins.codes
    ]
    if most.any():
        keys = {(each.namespace, each.id) for each in attached if each.plugin_id == name}
        others, own = builder.claims.other_volumes(name, keys), len(keys)
        yield verdict(
            "has the maximum number of volumes on",
            (most == 0) | (others + own <= most),
            f"room for {own} of {name}'s volumes",
            lambda row: f"{others[row]} of {most[row] or 'any number'} in use",
            False,
        )
    if topologies := volume.topologies:
        yield Verdict(
            "did not meet topology requirement",
            _in_topology(fleet, name, topologies),
            "the topology " + " or ".join(map(_segments, topologies)),
            lambda row: "the topology " + _segments(getattr(plugins.at(row), "topology", {})),
        )


@per_row
def plugin_column(fleet: Fleet, name: str) -> Column[NodePlugin | None]:
    """Read what each node runs of a CSI plugin."""
    return Column.of(node.csi_plugins.get(name) for node in fleet.nodes)


@per_fleet
def _plugin_nodes(fleet: Fleet, name: str) -> tuple[Mask, Mask]:
    """Those that run it, and those that do not run it unhealthy."""
    plugins = plugin_column(fleet, name)
    return plugins.where(bool), plugins.where(lambda own: own is None or own.healthy)


@per_fleet
def _in_topology(fleet: Fleet, name: str, topologies: Sequence[Mapping[str, str]]) -> Mask:
    return plugin_column(fleet, name).where(
        lambda own: own is None or any(t.items() <= own.topology.items() for t in topologies)
    )


def _segments(topology: Mapping[str, str]) -> str:
    return listed(f"{key}={value}" for key, value in topology.items())


def _claim_verdicts(
    query: GroupQuery, volume: CSIVolume, request: VolumeRequest
) -> Iterator[Verdict]:
    builder, label = query.builder, f"CSI volume {volume.id}"
    plugin = builder.snapshot.csi_plugins().get(volume.plugin_id)
    claims = builder.claims.on("csi", volume.id, volume.namespace)
    mode = access_mode(volume, claims, request.access_mode)
    ending = "has exhausted its available reader claims" if request.read_only else "is read-only"
    unusable = f"{label} is unschedulable or {ending}"
    to_write = f'to write to the CSI volume "{volume.id}"'
    if not (plugin and plugin.schedulable):
        yield _nowhere(
            builder,
            unusable,
            f"a working {volume.plugin_id} plugin",
            "no healthy node or controller",
            False,
        )
    elif request.read_only:
        return
    elif not is_writable(mode):
        yield _nowhere(builder, unusable, to_write, f"the access mode {mode}", not claims)
    elif rivals := rival_writers(mode, claims, query.job.id):
        found = f'a writer of job "{rivals[0].job_id}", in the access mode {mode}'
        yield _nowhere(
            builder,
            f"{label} has exhausted its available writer claims",
            to_write,
            found,
            False,
        )


def awaits_csi_volume(query: GroupQuery) -> bool:
    """Say whether a CSI volume is missing or cannot be claimed, so that no node would do."""
    builder, namespace = query.builder, query.job.namespace
    for request, source in query.volumes("csi"):
        volume = builder.claims.once(builder.snapshot.find_csi_volume, namespace, source)
        if volume is None or any(_claim_verdicts(query, volume, request)):
            return True
    return False


def plugins_of(query: GroupQuery) -> set[str]:
    """Name the plugins of those of its CSI volumes that exist."""
    builder, namespace = query.builder, query.job.namespace
    find = partial(builder.claims.once, builder.snapshot.find_csi_volume, namespace)
    return {volume.plugin_id for _, source in query.volumes("csi") if (volume := find(source))}


def unregistered(query: GroupQuery) -> list[str]:
    """Name its host volumes that only a node's own declaration could supply."""
    find = partial(query.builder.snapshot.host_volumes, namespace=query.job.namespace)
    return [source for _, source in query.volumes("host") if not find(name=source)]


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
    for node in fleet.having("host_volumes"):
        for name, volume in node.host_volumes.items():
            by_name.setdefault(name, {})[node.id] = volume.read_only
    return by_name


def lacks_own_volume(state: State, namespace: str, group: TaskGroup, number: int) -> bool:
    """Say whether any `per_alloc` volume of an index does not exist at all."""

    def exists(kind: str, source: str) -> object:
        if kind == "csi":
            return state.find_csi_volume(namespace, source)
        declared = source in _declared(state.fleet)
        return declared or state.host_volumes(namespace=namespace, name=source)

    own = (each for each in group.volumes.values() if each.per_alloc)
    return not all(exists(each.type, each.source_for(number)) for each in own)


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
