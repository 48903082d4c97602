"""Reading the store as it was at one index."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from ..structs import (
    Allocation,
    CSIPlugin,
    CSIVolume,
    Deployment,
    EvalStatus,
    Evaluation,
    GroupSummary,
    HostVolume,
    Job,
    JobSource,
    Namespace,
    Node,
    NodePool,
    NodeStatus,
    NotFound,
    Queue,
    Reservation,
    ScalingEvent,
    SchedulerConfig,
    Topology,
)
from ..structs.caches import cached
from ..structs.codec.packing import unpack, unpack_plain
from ..structs.history import Children
from ..structs.queue_tree import QueueTree
from ..structs.settings import ALL_POOLS
from ..structs.validation.faults import brief
from ..structs.validation.typecheck import require_type
from ..structs.volume import Claim
from .columns.table import NodeTable
from .db import schema as s
from .db.forms import Row
from .db.link import among, matching
from .tables.alloc_reads import AllocReads, JobKey
from .tables.rows import AllocRow, JobRow, marked
from .view import LARGEST_MEMO, SELECT_ALLOCS, Columns

T = TypeVar("T")
S = TypeVar("S", Namespace, NodePool, SchedulerConfig, Queue, Topology, Reservation)


SETTING_KINDS: dict[type, str] = {
    Namespace: "namespace",
    NodePool: "node_pool",
    SchedulerConfig: "scheduler_config",
    Queue: "queue",
    Topology: "topology",
    Reservation: "reservation",
}
BUILT_IN: dict[type, dict[str, Any]] = {
    Namespace: {"default": Namespace(name="default", description="For jobs that name none")},
    NodePool: {
        ALL_POOLS: NodePool(name=ALL_POOLS, description="For jobs that may use every node"),
        "default": NodePool(name="default", description="For nodes and jobs that name none"),
    },
    SchedulerConfig: {"": SchedulerConfig()},
}

_SETTINGS = sa.select(s.settings.c.name, s.settings.c.body).where(matching(s.settings, "kind"))
_SETTING = sa.select(s.settings.c.body).where(matching(s.settings, "kind", "name"))
_NODES = sa.select(s.nodes.c.body).order_by(s.nodes.c.seq)
_NODES_BY = {name: _NODES.where(among(s.nodes.c[name])) for name in ("id", "name", "pool")}
_OF_JOB = (s.versions.c.namespace == s.jobs.c.namespace) & (s.versions.c.job_id == s.jobs.c.id)
JOBS_WITH_MARKS = s.jobs.join(s.versions, _OF_JOB & (s.versions.c.version == s.jobs.c.version))
_MARKS = (s.versions.c.stable, s.versions.c.tag)
SELECT_JOBS = sa.select(s.jobs.c.spec, s.jobs.c.status, s.jobs.c.modify_index, *_MARKS).select_from(
    JOBS_WITH_MARKS
)
_VERSIONS = (
    sa.select(s.versions.c.spec, sa.literal("pending"), sa.literal(0), *_MARKS)
    .where(matching(s.versions, "namespace", "job_id"))
    .order_by(s.versions.c.version.desc())
)
_CHILDREN = (
    sa.select(s.jobs.c.status, sa.func.count())
    .where(matching(s.jobs, "namespace", "parent_id"), s.IS_CHILD)
    .group_by(s.jobs.c.status)
)
_ANY_LATER_CHILD = sa.select(
    sa.exists().where(
        matching(s.jobs, "namespace", "parent_id"), s.IS_CHILD, s.jobs.c.id > sa.bindparam("the_id")
    )
)
_DEPLOYMENTS = sa.select(s.deployments.c.body)
_DEPLOYMENT = _DEPLOYMENTS.where(matching(s.deployments, "id"))
_LATEST_DEPLOYMENT = (
    _DEPLOYMENTS.where(matching(s.deployments, "namespace", "job_id"))
    .order_by(s.deployments.c.seq.desc())
    .limit(1)
)
_JOB_ROWS = SELECT_JOBS.add_columns(*(s.jobs.c[name] for name in JobRow._fields[5:]))
_JOB = _JOB_ROWS.where(matching(s.jobs, "namespace", "id"))
_JOBS_AMONG = _JOB_ROWS.add_columns(s.jobs.c.namespace, s.jobs.c.id).where(
    matching(s.jobs, "namespace"), among(s.jobs.c.id)
)
_PLACED_AMONG = sa.select(s.allocs.c.namespace, s.allocs.c.job_id).where(
    matching(s.allocs, "namespace"), among(s.allocs.c.job_id)
)
_EVALS = sa.select(s.evals.c.body).order_by(s.evals.c.seq)
_EVAL = _EVALS.where(matching(s.evals, "id"))
IS_OPEN = sa.or_(s.evals.c.status == "pending", s.evals.c.status == "blocked")
_OPEN_EVALS = _EVALS.where(matching(s.evals, "namespace", "job_id"), IS_OPEN)
_OPEN_AMONG = sa.select(s.evals.c.seq, s.evals.c.body).where(
    matching(s.evals, "namespace"), among(s.evals.c.job_id), IS_OPEN
)
_CLAIMS = sa.select(*(s.claims.c[name] for name in Claim._fields))
_VOLUME_CLAIMS = _CLAIMS.where(matching(s.claims, "type", "source")).order_by(
    s.claims.c.create_index
)
_CSI_VOLUME = sa.select(s.csi_volumes.c.body).where(matching(s.csi_volumes, "namespace", "id"))
_ID_TABLES = {
    "node": s.nodes,
    "allocation": s.allocs,
    "evaluation": s.evals,
    "deployment": s.deployments,
}


class Change(NamedTuple):
    """An entry of the change log. A key is an ID or a name, or a pair with a namespace."""

    op_index: int
    kind: str
    deleted: bool
    keys: Sequence[Any]


_JOBS_IN_ORDER = SELECT_JOBS.order_by(*s.jobs.primary_key)
_HOST_VOLUMES = sa.select(s.host_volumes.c.body).order_by(s.host_volumes.c.seq)


def _found(value: T | None, kind: str, name: str, namespace: str = "default") -> T:
    if value is None:
        where = "" if namespace == "default" else f' in namespace "{brief(namespace)}"'
        raise NotFound(f'there is no {kind} "{brief(name)}"{where}')
    return value


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected an ID or a name, got a value of type {type(value).__name__}")
    require_type(value, str, "the ID or name")  # SQLite cannot take a lone surrogate
    return str(value)


def narrowed(query: Any, table: sa.Table, namespace: str = "*", **equal: str | None) -> Any:
    equal["namespace"] = None if namespace == "*" else namespace
    if equal.get("parent_id"):
        query = query.where(s.IS_CHILD)
    if table is s.allocs and (node_id := equal.get("node_id")) is not None:
        query = query.where(table.c.node_key == s.node_key(_text(node_id)))
    return query.where(*(table.c[k] == _text(v) for k, v in equal.items() if v is not None))


_narrowed_once = cached(256)(narrowed)


def _of_few(query: Any, table: sa.Table, namespace: str, **equal: str | None) -> Any:
    """Narrow a query by values that recur, so that it is compiled only once for each."""
    checked = {name: each if each is None else _text(each) for name, each in equal.items()}
    return _narrowed_once(query, table, _text(namespace), **checked)


class Snapshot(AllocReads):
    """A method named for one thing raises NotFound; its `find_` twin returns None instead.

    Where lists take a namespace, `*` means all of them.
    """

    def _all(self, query: Any, kind: type[T], **the: Any) -> list[T]:
        return [unpack(body, kind) for body in self.link.column(query, **the)]

    def _first(self, query: Any, kind: type[T], **the: Any) -> T | None:
        return next(iter(self._all(query, kind, **the)), None)

    def with_table(self, table: NodeTable) -> "Snapshot":
        return Snapshot(self.link, self.head, Columns(table.fleet, table), self._specs, self.memo)

    def changes(self, since: int = 0) -> list[Change]:
        """What each operation after an index wrote or deleted, in order."""
        query = (
            sa.select(*(s.changes.c[name] for name in Change._fields))
            .where(s.changes.c.op_index > since)
            .order_by(*s.changes.primary_key)
        )
        return [
            Change(at, kind, gone, unpack_plain(keys))
            for at, kind, gone, keys in self.link.rows(query)
        ]

    def ids_starting(self, kind: str, prefix: str, limit: int = 20) -> list[str]:
        """The IDs with a prefix, of a `node`, `allocation`, `evaluation` or `deployment`."""
        column = _ID_TABLES[kind].c.id
        query = sa.select(column).where(column >= prefix, column < prefix + chr(0x10FFFF))
        return self.link.column(query.order_by(column).limit(limit))

    # Settings

    def find_setting(self, kind: type[S], name: str) -> S | None:
        return self.recall((kind, name), self._read_setting, kind, name)

    def _read_setting(self, kind: type[S], name: str) -> S | None:
        body = self.link.value(_SETTING, kind=SETTING_KINDS[kind], name=name)
        return unpack(body, kind) if body else BUILT_IN.get(kind, {}).get(name)

    def named(self, kind: type[S]) -> Mapping[str, S]:
        """All the settings of a kind, in order of name."""
        return self.recall(kind, lambda: self._read_settings(kind))

    def _read_settings(self, kind: type[S]) -> Mapping[str, S]:
        rows = self.link.rows(_SETTINGS, kind=SETTING_KINDS[kind])
        named = BUILT_IN.get(kind, {}) | {name: unpack(body, kind) for name, body in rows}
        return dict(sorted(named.items()))

    def namespace(self, name: str) -> Namespace:
        return _found(self.find_setting(Namespace, _text(name)), "namespace", name)

    def namespaces(self) -> list[Namespace]:
        return [*self.named(Namespace).values()]

    def node_pool(self, name: str) -> NodePool:
        return _found(self.find_setting(NodePool, _text(name)), "node pool", name)

    def node_pools(self) -> list[NodePool]:
        return [*self.named(NodePool).values()]

    def queue(self, name: str) -> Queue:
        return _found(self.find_setting(Queue, _text(name)), "queue", name)

    def queues(self) -> list[Queue]:
        return [*self.named(Queue).values()]

    def queue_tree(self) -> QueueTree:
        return self.recall(QueueTree, lambda: QueueTree(self.named(Queue)))

    def topology(self, name: str) -> Topology:
        return _found(self.find_setting(Topology, _text(name)), "topology", name)

    def topologies(self) -> list[Topology]:
        return [*self.named(Topology).values()]

    def reservations(self) -> list[Reservation]:
        return [*self.named(Reservation).values()]

    def scheduler_config(self) -> SchedulerConfig:
        return self.find_setting(SchedulerConfig, "") or SchedulerConfig()

    # Nodes

    def find_nodes(self, column: str, values: Collection[str]) -> list[Node]:
        rows = self.link.rows_among(_NODES_BY[column], values)
        return [unpack(body, Node) for (body,) in rows]

    def simulated_among(self, node_ids: Collection[str]) -> dict[str, bool]:
        """For those that exist. It decodes no node."""
        found = (unpack_plain(body) for (body,) in self.link.rows_among(_NODES_BY["id"], node_ids))
        return {each["id"]: each.get("simulated", False) for each in found}

    def node(self, id_or_name: str) -> Node:
        nodes = self.find_nodes("id", [_text(id_or_name)]) or self.find_nodes("name", [id_or_name])
        if len(nodes) > 1:
            raise NotFound(f'{len(nodes)} nodes are named "{id_or_name}"; give an ID')
        return _found(nodes[0] if nodes else None, "node", id_or_name)

    def nodes(self) -> list[Node]:
        """In the order in which they registered."""
        return list(self.fleet.nodes)

    # Jobs

    def jobs_from(self, rows: Sequence[Sequence[Any]]) -> list[Job]:
        """From rows of `SELECT_JOBS`."""
        specs = self.specs({row[0] for row in rows})
        return [marked(specs[row[0]], row) for row in rows]

    def job_row(self, key: JobKey) -> JobRow | None:
        return self.recall((JobRow, key), self._read_job_row, key)

    def _read_job_row(self, key: JobKey) -> JobRow | None:
        rows = self.link.rows(_JOB, namespace=key[0], id=key[1])
        return JobRow._make(rows[0]) if rows else None

    def rows_of_jobs(self, query: Any, keys: Iterable[JobKey]) -> list[Row]:
        """For a query that takes a namespace, and job IDs to be among."""
        return [
            row
            for namespace, own in groupby(sorted(keys), itemgetter(0))
            for row in self.link.rows_among(query, [key[1] for key in own], namespace=namespace)
        ]

    def has_read(self, key: JobKey) -> bool:
        return (JobRow, key) in self.memo

    def read_ahead(self, keys: Collection[JobKey]) -> None:
        """Put these jobs and their open evaluations into the memo, in a few queries."""
        if not keys:
            return
        self.forget_oldest(LARGEST_MEMO)
        rows: dict[JobKey, JobRow | None] = {k: None for k in keys if (JobRow, k) not in self.memo}
        for row in self.rows_of_jobs(_JOBS_AMONG, rows):
            rows[row[-2:]] = JobRow._make(row[:-2])
        self.specs({row.spec for row in rows.values() if row})
        opened: dict[JobKey, tuple[Evaluation, ...]]
        opened = {key: () for key in keys if (Evaluation, key) not in self.memo}
        for _, body in sorted(self.rows_of_jobs(_OPEN_AMONG, opened)):
            evaluation = unpack(body, Evaluation)
            opened[evaluation.job_key] += (evaluation,)
        unplaced = {key for key, row in rows.items() if row and not row.plan_index}
        unplaced.difference_update(self.rows_of_jobs(_PLACED_AMONG, unplaced))
        empty = dict.fromkeys(unplaced, ())
        for kind, found in ((JobRow, rows), (Evaluation, opened), (AllocRow, empty)):
            self.memo.update({(kind, key): value for key, value in found.items()})

    def find_job(self, key: JobKey) -> Job | None:
        row = self.job_row(key)
        return marked(self.spec(row.spec), row) if row else None

    def job(self, job_id: str, *, namespace: str = "default") -> Job:
        return _found(self.find_job((_text(namespace), _text(job_id))), "job", job_id, namespace)

    def jobs(
        self, *, namespace: str = "default", type: str | None = None, parent_id: str | None = None
    ) -> list[Job]:
        query = _of_few(_JOBS_IN_ORDER, s.jobs, namespace, type=type, parent_id=parent_id)
        return self.jobs_from(self.link.rows(query))

    def job_versions(self, job_id: str, *, namespace: str = "default") -> list[Job]:
        """The versions that are kept, newest first."""
        current = self.job(job_id, namespace=namespace)
        rows = self.link.rows(_VERSIONS, namespace=namespace, job_id=job_id)
        return [current, *self.jobs_from(rows[1:])]

    def job_source(
        self, job_id: str, version: int, *, namespace: str = "default"
    ) -> JobSource | None:
        """None if that version was submitted without its file."""
        require_type(version, int, "the version")
        query = sa.select(s.sources.c.body).where(
            matching(s.sources, *s.sources.primary_key.c.keys())
        )
        of_job = {"namespace": _text(namespace), "job_id": _text(job_id)}
        return self._first(query, JobSource, version=version, **of_job)

    def scaling_events(self, job_id: str, *, namespace: str = "default") -> list[ScalingEvent]:
        """The latest ones, newest first."""
        query = sa.select(s.scalings.c.body).order_by(s.scalings.c.seq.desc())
        return self._all(narrowed(query, s.scalings, namespace, job_id=job_id), ScalingEvent)

    def dispatched_with(self, parent: Job, token: str) -> Job | None:
        query = narrowed(
            SELECT_JOBS, s.jobs, parent.namespace, parent_id=parent.id, idempotency_token=token
        )
        return next(iter(self.jobs_from(self.link.rows(query))), None)

    def children(self, job: Job) -> Children:
        if not job.is_parent:
            return Children()
        return Children(
            **dict(self.link.rows(_CHILDREN, namespace=job.namespace, parent_id=job.id))
        )

    def has_later_sibling(self, child: Job) -> bool:
        """Whether its periodic parent has launched another since. Their IDs sort by time."""
        of_parent = {"namespace": child.namespace, "parent_id": child.parent_id}
        return bool(self.link.value(_ANY_LATER_CHILD, id=child.id, **of_parent))

    def live_jobs(self, namespace: str = "*", **columns: str) -> list[Job]:
        """Those that are not dead, and whose columns have these values."""
        query = narrowed(SELECT_JOBS, s.jobs, namespace, **columns)
        query = query.where(s.jobs.c.status != "dead").order_by(*s.jobs.primary_key)
        return self.jobs_from(self.link.rows(query))

    def jobs_on_every_node(self, namespace: str = "*") -> list[Job]:
        """The system and sysbatch jobs that would take one more node."""
        jobs = self.live_jobs(namespace, type="system") + self.live_jobs(namespace, type="sysbatch")
        return [job for job in jobs if not (job.stop or job.is_parent)]

    def job_summary(self, job_id: str, *, namespace: str = "default") -> dict[str, GroupSummary]:
        row = _found(self.job_row((_text(namespace), _text(job_id))), "job", job_id, namespace)
        return {
            group: GroupSummary(**counts) for group, counts in unpack_plain(row.summary).items()
        }

    # Allocations

    def rows_where(self, namespace: str = "*", **columns: str | None) -> list[AllocRow]:
        """The allocations whose columns have these values, oldest first. None matches anything."""
        query = narrowed(SELECT_ALLOCS, s.allocs, namespace, **columns)
        return self.alloc_rows(self.link.rows(query))

    def allocation(self, alloc_id: str) -> Allocation:
        return _found(self.rows_by_id([_text(alloc_id)]).get(alloc_id), "allocation", alloc_id).full

    def allocations(
        self,
        job_id: str | None = None,
        *,
        namespace: str = "default",
        eval_id: str | None = None,
    ) -> list[Allocation]:
        """Oldest first, the terminal ones included."""
        return [row.full for row in self.rows_where(namespace, job_id=job_id, eval_id=eval_id)]

    def node_allocations(self, id_or_name: str) -> list[Allocation]:
        """Those of every namespace on one node, oldest first."""
        return [row.full for row in self.rows_where(node_id=self.node(id_or_name).id)]

    # Evaluations

    def find_evaluation(self, eval_id: str) -> Evaluation | None:
        return self._first(_EVAL, Evaluation, id=eval_id)

    def evaluation(self, eval_id: str) -> Evaluation:
        return _found(self.find_evaluation(_text(eval_id)), "evaluation", eval_id)

    def evaluations(
        self,
        job_id: str | None = None,
        *,
        namespace: str = "default",
        status: EvalStatus | str | None = None,
    ) -> list[Evaluation]:
        """Oldest first."""
        return self._all(
            narrowed(
                _EVALS, s.evals, namespace, job_id=job_id, status=status and EvalStatus(status)
            ),
            Evaluation,
        )

    def open_evaluations(self, key: JobKey) -> Sequence[Evaluation]:
        """Oldest first."""
        return self.recall(
            (Evaluation, key),
            lambda: tuple(self._all(_OPEN_EVALS, Evaluation, namespace=key[0], job_id=key[1])),
        )

    # Deployments

    def find_deployment(self, deployment_id: str) -> Deployment | None:
        return self._first(_DEPLOYMENT, Deployment, id=deployment_id)

    def deployment(self, deployment_id: str) -> Deployment:
        return _found(self.find_deployment(_text(deployment_id)), "deployment", deployment_id)

    def deployments(
        self, job_id: str | None = None, *, namespace: str = "default"
    ) -> list[Deployment]:
        """Oldest first."""
        query = narrowed(_DEPLOYMENTS, s.deployments, namespace, job_id=job_id)
        return self._all(query.order_by(s.deployments.c.seq), Deployment)

    def latest_deployment(self, job: Job) -> Deployment | None:
        """Never that of a purged job which had the same ID."""
        found = self._first(_LATEST_DEPLOYMENT, Deployment, namespace=job.namespace, job_id=job.id)
        return found if found and found.job_create_index == job.create_index else None

    # Volumes

    def find_csi_volume(self, namespace: str, volume_id: str) -> CSIVolume | None:
        return self._first(_CSI_VOLUME, CSIVolume, namespace=namespace, id=volume_id)

    def csi_volume(self, volume_id: str, *, namespace: str = "default") -> CSIVolume:
        found = self.find_csi_volume(_text(namespace), _text(volume_id))
        return _found(found, "volume", volume_id, namespace)

    def csi_volumes(self, *, namespace: str = "default") -> list[CSIVolume]:
        query = sa.select(s.csi_volumes.c.body).order_by(*s.csi_volumes.primary_key)
        return self._all(narrowed(query, s.csi_volumes, namespace), CSIVolume)

    def host_volumes(
        self, *, namespace: str = "default", name: str | None = None
    ) -> list[HostVolume]:
        """The registered ones. Those that a node declares itself are fields of the node."""
        return self._all(_of_few(_HOST_VOLUMES, s.host_volumes, namespace, name=name), HostVolume)

    def csi_plugins(self) -> Mapping[str, CSIPlugin]:
        """By ID. They are derived from the nodes, so storing a node creates or updates them."""
        fleet = self.fleet
        return dict(fleet.remember("plugins", lambda: _plugins(fleet.nodes)))

    def claims(self, kind: str, source: str, namespace: str = "*") -> list[Claim]:
        """The claims on a `csi` or `host` volume, the first one first."""
        claims = map(Claim._make, self.link.rows(_VOLUME_CLAIMS, type=kind, source=source))
        return [each for each in claims if namespace in ("*", each.namespace)]

    def volume_claims(self, volume: CSIVolume | HostVolume) -> list[Claim]:
        """A host volume is claimed by name, which it shares with those on other nodes."""
        if isinstance(volume, CSIVolume):
            return self.claims("csi", volume.id, volume.namespace)
        claims = self.claims("host", volume.name, volume.namespace)
        return [each for each in claims if each.node_id == volume.node_id]

    def plugin_claims(self, plugin_id: str) -> list[Claim]:
        """The claims on all of a plugin's volumes."""
        volumes, claims = s.csi_volumes.c, s.claims.c
        query = _CLAIMS.where(claims.type == "csi", volumes.plugin_id == plugin_id)
        query = query.where(claims.source == volumes.id, claims.namespace == volumes.namespace)
        return [Claim._make(row) for row in self.link.rows(query.order_by(claims.create_index))]


def _plugins(nodes: Iterable[Node]) -> dict[str, CSIPlugin]:
    plugins: dict[str, CSIPlugin] = {}
    for node in nodes:
        for name, offered in node.csi_plugins.items():
            known = plugins.get(name) or CSIPlugin(id=name)
            healthy = offered.healthy and node.status is not NodeStatus.DOWN
            plugins[name] = CSIPlugin(
                id=name,
                nodes_expected=known.nodes_expected + 1,
                nodes_healthy=known.nodes_healthy + healthy,
                controller_required=known.controller_required or offered.requires_controller,
                controllers_healthy=known.controllers_healthy + (healthy and offered.controller),
            )
    return plugins
