"""From what a user typed, be it a name, an ID or the start of one, to the thing meant."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ...structs import (
    Allocation,
    CSIVolume,
    Deployment,
    Evaluation,
    HostVolume,
    Job,
    Namespace,
    Node,
    NodePool,
    NotFound,
    Queue,
    Topology,
)
from ...structs.validation.faults import brief, suggest

if TYPE_CHECKING:
    from ...state.snapshot import Snapshot

_LISTED = 10
# Below this, a mistyped name such as "db" would too often be the start of something else's ID.
_LEAST_PREFIX = 4


def namespace(snapshot: Snapshot, name: str) -> Namespace:
    if found := snapshot.find_setting(Namespace, name):
        return found
    raise _missing("namespace", name, suggest(name, (e.name for e in snapshot.namespaces())))


def check_namespace(snapshot: Snapshot, value: Job | CSIVolume | HostVolume) -> None:
    """Refuse what is to be stored in a namespace that does not exist."""
    if value.namespace == "*":
        raise NotFound(f'"{value.name}" goes into one namespace; name it in place of "*"')
    try:
        namespace(snapshot, value.namespace)
    except NotFound as error:
        kind = "job" if isinstance(value, Job) else "volume"
        create = shlex.join(["steppe", "namespace", "apply", value.namespace])
        raise NotFound(f'{kind} "{value.name}": {error}\n`{create}` creates it.') from None


def scope(snapshot: Snapshot, name: str) -> str:
    """The value of `--namespace`: one that exists, or `*`."""
    return name if name == "*" else namespace(snapshot, name).name


def nothing(snapshot: Snapshot, kind: str, within: str) -> str:
    """What to say of an empty list, which may only have been looked for in the wrong place."""
    if within == "*" or len(snapshot.namespaces()) == 1:
        return f"No {kind}."
    return f"No {kind} in namespace \"{within}\"; --namespace '*' looks in all."


def node_pool(snapshot: Snapshot, name: str) -> NodePool:
    if found := snapshot.find_setting(NodePool, name):
        return found
    raise _missing("node pool", name, suggest(name, (e.name for e in snapshot.node_pools())))


def queue(snapshot: Snapshot, name: str) -> Queue:
    if found := snapshot.find_setting(Queue, name):
        return found
    raise _missing("queue", name, suggest(name, snapshot.named(Queue)))


def topology(snapshot: Snapshot, name: str) -> Topology:
    if found := snapshot.find_setting(Topology, name):
        return found
    raise _missing("topology", name, suggest(name, snapshot.named(Topology)))


def job(snapshot: Snapshot, typed: str, within: str, *, whole: bool = False) -> Job:
    """With `whole`, the start of an ID is not enough."""
    if found := snapshot.find_job((scope(snapshot, within), typed)):
        return found
    jobs = snapshot.jobs(namespace=within)
    starting = [each for each in jobs if typed and each.id.startswith(typed)]
    matches = [each for each in starting if each.id == typed] or ([] if whole else starting)
    # Whatever starts a parent's ID starts those of its children too.
    keys = {each.key for each in matches}
    matches = [each for each in matches if (each.namespace, each.parent_id) not in keys]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise _ambiguous("job", typed, [_scoped(e.id, e.namespace, within) for e in matches])
    homes = (e.name for e in snapshot.namespaces() if snapshot.find_job((e.name, typed)))
    hint = _elsewhere(homes) or suggest(typed, (each.id for each in jobs))
    if starting and not hint:
        hint = f'; give the whole ID, such as "{starting[0].id}"'
    raise _missing("job", typed, hint, within)


def job_filter(snapshot: Snapshot, typed: str | None, within: str) -> str | None:
    """A job's ID. A purged job counts, since its allocations and evaluations outlive it."""
    if typed is None or snapshot.evaluations(typed, namespace=scope(snapshot, within)):
        return typed
    return job(snapshot, typed, within).id


def version(snapshot: Snapshot, of: Job, typed: str) -> Job:
    """By its number, or else by its tag, which may be made of digits too."""
    kept = snapshot.job_versions(of.id, namespace=of.namespace)
    named = {each.tag.name: each for each in kept if each.tag} | {str(e.version): e for e in kept}
    if typed in named:
        return named[typed]
    listed = ", ".join(
        f"{e.version} ({e.tag.name})" if e.tag else str(e.version) for e in kept[::-1]
    )
    raise NotFound(f'job "{of.id}" has no version or tag "{brief(typed)}"; it has {listed}')


def deployment(snapshot: Snapshot, typed: str, within: str) -> Deployment:
    """A job stands for its latest one, and its whole ID comes before the start of another's."""
    if found := snapshot.find_deployment(typed):
        return found
    if named := snapshot.find_job((scope(snapshot, within), typed)):
        return latest_deployment(snapshot, named)
    if len(typed) >= _LEAST_PREFIX and snapshot.ids_starting("deployment", typed, 1):
        return snapshot.deployment(_full_id(snapshot, "deployment", typed, "deployment"))
    try:
        named = job(snapshot, typed, within)
    except NotFound as error:
        short = f"; of an ID, give at least {_LEAST_PREFIX} characters"
        hint = short if len(typed) < _LEAST_PREFIX else ""
        raise _missing("deployment", typed, f"{hint}\nAs for jobs, {error}") from None
    return latest_deployment(snapshot, named)


def latest_deployment(snapshot: Snapshot, of: Job) -> Deployment:
    if found := snapshot.latest_deployment(of):
        return found
    why = f"; a {of.type} job never has one" if of.type.finishes else ""
    raise NotFound(f'job "{of.id}" has no deployment{why}')


def node(snapshot: Snapshot, typed: str) -> Node:
    matches = snapshot.find_nodes("id", [typed]) or snapshot.find_nodes("name", [typed])
    if not matches and typed:
        matches = snapshot.find_nodes("id", snapshot.ids_starting("node", typed, _LISTED + 1))
        if len(matches) == 1 and len(typed) < _LEAST_PREFIX:
            raise _missing("node", typed, f"; of an ID, give at least {_LEAST_PREFIX} characters")
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise _ambiguous("node", typed, [f"{each.id} ({each.name})" for each in matches])
    raise _missing("node", typed, suggest(typed, (each.name for each in snapshot.nodes())))


def allocation(snapshot: Snapshot, typed: str) -> Allocation:
    return snapshot.allocation(_full_id(snapshot, "allocation", typed, "alloc"))


def evaluation(snapshot: Snapshot, typed: str) -> Evaluation:
    return snapshot.evaluation(_full_id(snapshot, "evaluation", typed, "eval"))


def volumes(snapshot: Snapshot, within: str, kind: str | None) -> list[CSIVolume | HostVolume]:
    return [
        *(snapshot.csi_volumes(namespace=within) if kind != "host" else ()),
        *(snapshot.host_volumes(namespace=within) if kind != "csi" else ()),
    ]


def volume(
    snapshot: Snapshot, typed: str, within: str, kind: str | None = None, *, whole: bool = False
) -> CSIVolume | HostVolume:
    """With `whole`, the start of a CSI volume's ID, which its owner chose, is not enough."""
    known = volumes(snapshot, scope(snapshot, within), kind)
    abbreviable = [each for each in known if isinstance(each, HostVolume) or not whole]
    matches = (
        [each for each in known if each.id == typed]
        or [each for each in known if each.name == typed]
        or [each for each in abbreviable if typed and each.id.startswith(typed)]
    )
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise _ambiguous("volume", typed, [_scoped(e.id, e.namespace, within) for e in matches])
    homes = (
        each.namespace for each in volumes(snapshot, "*", kind) if typed in (each.id, each.name)
    )
    hint = _elsewhere(homes) or suggest(typed, {n for each in known for n in (each.id, each.name)})
    raise _missing("volume", typed, hint, within)


def _full_id(snapshot: Snapshot, kind: str, typed: str, noun: str) -> str:
    matches = snapshot.ids_starting(kind, typed, _LISTED + 1) if typed else []
    if len(matches) == 1 or typed in matches:
        return matches[0]
    if matches:
        raise _ambiguous(kind, typed, matches)
    raise _missing(kind, typed, f"; `steppe {noun} list` shows their IDs")


def _scoped(name: str, owner: str, within: str) -> str:
    return f"{name} (namespace {owner})" if within == "*" else name


def _elsewhere(homes: Iterable[str]) -> str:
    first = next(iter(homes), None)
    return f'; there is one in "{first}", so add --namespace {first}' if first else ""


def _missing(kind: str, typed: str, hint: str, within: str = "default") -> NotFound:
    where = "" if within in ("default", "*") else f' in namespace "{within}"'
    return NotFound(f'there is no {kind} "{brief(typed)}"{where}{hint}')


def _ambiguous(kind: str, typed: str, matches: Sequence[str]) -> NotFound:
    listed = [*matches[:_LISTED], *(["and more"] if len(matches) > _LISTED else [])]
    return NotFound("\n  ".join([f'more than one {kind} matches "{brief(typed)}":', *listed]))
