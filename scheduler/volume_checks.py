"""The filters for host and CSI volumes. Both are looked up in the job's namespace."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from ..state.fleet import Fleet, Mask
from ..structs import CSIVolume, HostVolume, NodePlugin, VolumeRequest
from ..structs.volume import Claim, access_mode, host_capability, is_writable, rival_writers
from .ask import Query
from .draft import Draft
from .verdict import Verdict, having, listed

T = TypeVar("T")
_HOST_RULE = "missing compatible host volumes"


def _once(draft: Draft, read: Callable[..., T], *arguments: Hashable) -> T:
    key = (read.__name__, *arguments)
    if key not in draft.memo:
        draft.memo[key] = read(*arguments)
    return draft.memo[key]


def _claims(draft: Draft, kind: str, source: str, namespace: str = "*") -> list[Claim]:
    stored = _once(draft, draft.snapshot.claims, kind, source, namespace)
    kept = [each for each in stored if each.alloc_id not in draft.released]
    return kept + draft.new_claims.get((kind, source), [])


def _mask(fleet: Fleet, node_ids: Iterable[str]) -> Mask:
    mask = np.zeros(len(fleet), bool)
    mask[[fleet.rows[each] for each in node_ids if each in fleet.rows]] = True
    return mask


def _requests(query: Query, kind: str) -> list[tuple[VolumeRequest, str]]:
    requests = query.ask.group.volumes.values()
    return [(each, each.source_for(query.number)) for each in requests if each.type == kind]


def host_volumes(query: Query) -> Iterator[Verdict]:
    for request, source in _requests(query, "host"):
        yield _host_volume(query, request, source)
        if request.access_mode == "single-node-single-writer" and not request.read_only:
            yield _sole_writer(query.draft, source)
        if request.sticky:
            yield from _sticky(query, source)


def _host_volume(query: Query, request: VolumeRequest, source: str) -> Verdict:
    draft, fleet = query.draft, query.draft.fleet

    def declared() -> Mapping[str, Mapping[str, bool]]:
        by_name: dict[str, dict[str, bool]] = {}
        for node in fleet.nodes:
            for name, volume in node.host_volumes.items():
                by_name.setdefault(name, {})[node.id] = volume.read_only
        return by_name

    def offering(*_: object) -> Mask:
        static = fleet.remember("host volumes", declared).get(source, {})
        dynamic = draft.snapshot.host_volumes(namespace=query.ask.job.namespace, name=source)
        writable = (
            node for node, read_only in static.items() if request.read_only or not read_only
        )
        return _mask(
            fleet, [*writable, *(each.node_id for each in dynamic if _serves(each, request))]
        )

    def found(row: int) -> str:
        node = fleet.nodes[row]
        names = [name + " (read-only)" * each.read_only for name, each in node.host_volumes.items()]
        for each in draft.snapshot.host_volumes(namespace="*", name=source):
            if each.node_id == node.id:
                modes = listed(capability.access_mode for capability in each.capabilities)
                names.append(f"{each.name} ({each.state}; namespace {each.namespace}; {modes})")
        return having("host volumes", names)

    wanted = f'the host volume "{source}"' + ", writable" * (not request.read_only)
    return Verdict(_HOST_RULE, _once(draft, offering, request, source), wanted, found)


def _serves(volume: HostVolume, request: VolumeRequest) -> bool:
    asked = host_capability(request)
    needs_read_only = {"single-node-reader-only": True, "single-node-writer": False}
    return (
        volume.state == "ready"
        and asked in volume.capabilities
        and needs_read_only.get(asked.access_mode, request.read_only) == request.read_only
    )


def _sole_writer(draft: Draft, source: str) -> Verdict:
    busy = _mask(
        draft.fleet, (each.node_id for each in _claims(draft, "host", source) if each.write)
    )
    wanted = f'to be the only writer of "{source}"'
    return Verdict(
        _HOST_RULE, ~busy, wanted, lambda row: "a writer" if busy[row] else "none", False
    )


def _sticky(query: Query, source: str) -> Iterator[Verdict]:
    """An idle claim is taken up first. With none, only a new copy may start on another volume."""
    draft, group = query.draft, query.ask.group.name
    node_ids = _once(draft, draft.snapshot.sticky_nodes, query.ask.job.key, group, source)
    claimed = _mask(draft.fleet, node_ids)
    idle = claimed & (draft.counts(group, live=True) == 0)
    if idle.any() or (query.replacing and claimed.any()):
        fits = idle if idle.any() else claimed
        wanted = f'the volume "{source}" that this group has claimed'
        yield Verdict(_HOST_RULE, fits, wanted, lambda row: "it" if fits[row] else "no such claim")


def csi_volumes(query: Query) -> Iterator[Verdict]:
    draft, namespace = query.draft, query.ask.job.namespace
    attached: list[CSIVolume] = []
    for request, source in _requests(query, "csi"):
        volume = _once(draft, draft.snapshot.find_csi_volume, namespace, source)
        if volume is None:
            wanted = f'the CSI volume "{source}"'
            yield _nowhere(
                draft,
                f"missing CSI Volume {source}",
                wanted,
                f'no such volume in namespace "{namespace}"',
            )
            continue
        attached.append(volume)
        yield from _plugin_verdicts(draft, volume, attached)
        yield from _claim_verdicts(query, volume, request)


def _nowhere(draft: Draft, rule: str, wanted: str, found: str, lasting: bool = True) -> Verdict:
    return Verdict(rule, np.zeros(len(draft.fleet), bool), wanted, lambda _: found, lasting)


def _plugin_verdicts(
    draft: Draft, volume: CSIVolume, attached: list[CSIVolume]
) -> Iterator[Verdict]:
    fleet, name = draft.fleet, volume.plugin_id
    plugins = fleet.column(("plugin", name), lambda node: node.csi_plugins.get(name))

    def verdict(
        problem: str, fits: Mask, wanted: str, found: Callable[[int], str], lasting: bool
    ) -> Verdict:
        rule = f"CSI plugin {name} {problem} client"
        return Verdict(
            rule, fits, wanted, found, lasting, rule_at=lambda row: f"{rule} {fleet.nodes[row].id}"
        )

    def where(key: Hashable, test: Callable[[NodePlugin], Any]) -> Mask:
        return fleet.remember((name, key), lambda: plugins.where(lambda p: p is None or test(p)))

    def running(row: int) -> str:
        offered = fleet.nodes[row].csi_plugins.items()
        return having(
            "plugins", (key + " (unhealthy)" * (not each.healthy) for key, each in offered)
        )

    present = fleet.remember((name, "present"), lambda: plugins.where(bool))
    yield verdict("is missing from", present, f"the CSI plugin {name}", running, True)
    yield verdict(
        "is unhealthy on",
        where("healthy", lambda p: p.healthy),
        f"{name} to be healthy",
        running,
        False,
    )
    most = np.array([each.max_volumes if each else 0 for each in plugins.values], np.int64)[
        plugins.codes
    ]
    if most.any():
        others, own = _volumes_in_use(draft, name, attached)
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
            where(
                topologies, lambda p: any(each.items() <= p.topology.items() for each in topologies)
            ),
            "the topology " + " or ".join(map(_segments, topologies)),
            lambda row: "the topology " + _segments(getattr(plugins.at(row), "topology", {})),
        )


def _segments(topology: Mapping[str, str]) -> str:
    return listed(f"{key}={value}" for key, value in topology.items())


def _volumes_in_use(draft: Draft, plugin: str, attached: list[CSIVolume]) -> tuple[Any, int]:
    """Per node, how many of a plugin's other volumes are in use; and how many are asked for."""
    own = {(each.namespace, each.id) for each in attached if each.plugin_id == plugin}
    claims = [
        c
        for c in _once(draft, draft.snapshot.plugin_claims, plugin)
        if c.alloc_id not in draft.released
    ]
    for (kind, source), new in draft.new_claims.items():
        key = (new[0].namespace, source)
        if kind == "csi" and key not in own:
            volume = _once(draft, draft.snapshot.find_csi_volume, *key)
            claims += new if volume and volume.plugin_id == plugin else []
    uses = {(each.node_id, each.namespace, each.source) for each in claims}
    rows = draft.fleet.rows
    used_on = [rows[use[0]] for use in uses if use[0] in rows and use[1:] not in own]
    return np.bincount(np.array(used_on, np.int64), minlength=len(draft.fleet)), len(own)


def _claim_verdicts(query: Query, volume: CSIVolume, request: VolumeRequest) -> Iterator[Verdict]:
    draft, label = query.draft, f"CSI volume {volume.id}"
    plugin = draft.snapshot.csi_plugins().get(volume.plugin_id)
    claims = _claims(draft, "csi", volume.id, volume.namespace)
    mode = access_mode(volume, claims, request.access_mode)
    ending = "has exhausted its available reader claims" if request.read_only else "is read-only"
    unusable = f"{label} is unschedulable or {ending}"
    if not (plugin and plugin.schedulable):
        yield _nowhere(
            draft,
            unusable,
            f"a working {volume.plugin_id} plugin",
            "no healthy node or controller",
            False,
        )
    elif request.read_only:
        return
    elif not is_writable(mode):
        yield _nowhere(draft, unusable, "to write to it", f"the access mode {mode}", not claims)
    elif rivals := rival_writers(mode, claims, query.ask.job.id):
        found = f'a writer of job "{rivals[0].job_id}", in the access mode {mode}'
        yield _nowhere(
            draft,
            f"{label} has exhausted its available writer claims",
            "to write to it",
            found,
            False,
        )
