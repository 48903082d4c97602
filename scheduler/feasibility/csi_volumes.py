"""The filters for CSI volumes, which are looked up in the job's namespace."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ...state.columns.fleet import Column, Fleet, Mask, per_fleet
from ...structs import CSIVolume, NodePlugin, VolumeRequest
from ...structs.volume import access_mode, is_writable, rival_writers
from ..interface import Verdict, having, listed
from ..plan.builder import PlanBuilder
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


@per_fleet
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
