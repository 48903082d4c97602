"""The tables. What is searched or summed is a column; the rest of a value is msgpack.

Every name starts with `steppe`. A change here takes the next `VERSION`, a module in `migrations/`
and a sample store in tests/stores/.
"""

from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any, TypedDict

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from ...structs.alloc import Phase
from ...structs.caches import cached

OLDEST_VERSION, VERSION = 5, 6
metadata = sa.MetaData()

# PostgreSQL is to sort text by its bytes too, and SQLite numbers only an INTEGER key by itself.
_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_SEQ = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TYPES = {str: _TEXT, int: sa.BigInteger, bool: sa.Boolean, bytes: sa.LargeBinary}


@cached(32_768)
def node_key(node_id: str) -> int:
    """Digest a node's ID for the index of allocations, which then fills a third of the pages.

    Two of a million nodes have the same in fewer than one cluster in 30 million.
    """
    return int.from_bytes(blake2b(node_id.encode(), digest_size=8).digest(), signed=True)


def node_keys(node_ids: Iterable[str]) -> list[int]:
    """Return `node_key` of each."""
    return [*map(node_key, node_ids)]


def _table(title: str, key: str, /, *indexes: str, **columns: Any) -> sa.Table:
    """Declare a table. The key `seq` numbers rows in order of arrival, and makes `id` unique."""
    title = f"steppe_{title}"
    items: list[Any] = [sa.Column("seq", _SEQ)] if key == "seq" else []
    for name, kind in columns.items():
        optional = kind == int | None
        unique = key == "seq" and name == "id"
        stored_as = _TYPES.get(int if optional else kind, kind)
        items.append(
            sa.Column(name, stored_as, nullable=optional, unique=unique, autoincrement=False)
        )
    items += [sa.Index(f"{title}_by_{each.split()[0]}", *each.split()) for each in indexes]
    # Small rows that are only found by their key are kept in its order, which saves an index.
    numbered = bool(indexes or {"body", "bodies", "summary"} & columns.keys())
    primary = sa.PrimaryKeyConstraint(*key.split())
    return sa.Table(title, metadata, *items, primary, sqlite_with_rowid=numbered)


def _partial(name: str, where: sa.ColumnElement[bool], *columns: sa.Column[Any]) -> None:
    # Naming `postgresql_where` here would import that dialect, which slows each start.
    sa.Index(f"steppe_{name}", *columns, sqlite_where=where)


class _Upsert(sa.Insert):
    """An insert with an ending. Both databases spell it alike, unlike SQLAlchemy."""

    inherit_cache = False
    ending = ""
    replaces_by: Sequence[str] = ()
    """The key's columns, if it replaces whole rows."""


@compiles(_Upsert)
def _compile_upsert(statement: _Upsert, compiler: Any, **options: Any) -> str:
    return f"{compiler.visit_insert(statement, **options)} {statement.ending}"


def upsert(table: sa.Table, **changes: str) -> sa.Insert:
    """Insert a row, or replace the one with the same key; given `changes` in SQL, only those."""
    key = ["id"] if "seq" in table.c else [each.name for each in table.primary_key]
    others = (each.name for each in table.c if each.name not in (*key, "seq"))
    news = changes or {name: f'excluded."{name}"' for name in others}
    action = ", ".join(f'"{name}" = {value}' for name, value in news.items())
    statement, target = _Upsert(table), ", ".join(f'"{name}"' for name in key)
    action = f"UPDATE SET {action}" if action else "NOTHING"
    statement.ending = f"ON CONFLICT ({target}) DO {action}"
    statement.replaces_by = () if changes else key
    return statement


class Head(TypedDict):
    """The one row of the table `steppe`: the format, and when each kind of thing last happened."""

    schema_version: int
    last_index: int
    """Each operation takes the next."""
    nodes_index: int
    usage_index: int
    capacity_event_index: int
    woken_index: int
    """Blocked evaluations have been tried against the capacity events up to this one."""
    trimmed_index: int
    collected_index: int
    collected_at: int
    # See `tables/queued.py`.
    queue_index: int
    outside_index: int
    cycle_index: int
    next_cycle_at: int
    last_time: int
    """That of the last operation. With its index, it tells this store's history from another's."""
    changed_at: bytes
    """For each kind in the change log, the index at which it last changed."""


# An earlier Steppe reads these columns at the start of each transaction, and can only say that the
# format is too new if it finds them all. So none is ever renamed or dropped.
_STORED_AS = {
    "capacity_event_index": "opening_index",
    "cycle_index": "passed_index",
    "next_cycle_at": "pass_at",
}
_ADDED = {"last_time": sa.BigInteger, "changed_at": sa.LargeBinary}
head = sa.Table(
    "steppe",
    metadata,
    *(
        sa.Column(_STORED_AS.get(k, k), _ADDED.get(k, sa.BigInteger), key=k, nullable=k in _ADDED)
        for k in Head.__annotations__
    ),
    sa.PrimaryKeyConstraint("schema_version"),
    sqlite_with_rowid=False,
)
# What each operation after `trimmed_index` wrote. `keys` and `bodies` have a list for each kind,
# and `kinds` has their names between spaces. What was deleted has a minus before its kind.
changes = _table(
    "changes",
    "op_index",
    op_index=_SEQ,
    time=int,
    cause=str,
    kinds=str,
    keys=bytes,
    bodies=bytes,
    actor=str,
)

# Namespaces, node pools, queues, topologies, reservations and the scheduler's configuration.
settings = _table("settings", "kind name", kind=str, name=str, body=bytes)
holdings = _table("holdings", "queue", queue=str, body=bytes)
# For time-based fair share: what each pool's queues held in the window.
use_history = _table("use_history", "pool", pool=str, spans=bytes, recent=bytes)

nodes = _table(
    "nodes",
    "seq",
    "name",
    "modify_index",
    id=str,
    name=str,
    pool=str,
    status=str,
    modify_index=int,
    modify_time=int,
    body=bytes,
)
# The sum of each node's allocations, so that scheduling never has to read them all.
usage = _table("usage", "node_id", node_id=str, body=bytes)
# When each node last gained room, and when it last changed. The node "" stands for all of them.

# Values that many rows share are stored once, under a digest of their content. One that has
# been unused since some index is kept until the change log, which may name it, starts after that.
specs = _table("specs", "ref", ref=bytes, unused_index=int | None, body=bytes)
metrics = _table("metrics", "ref", ref=bytes, unused_index=int | None, body=bytes)

# Each job with its present version.
jobs = _table(
    "jobs",
    "namespace id",
    spec=bytes,
    status=str,
    modify_index=int,
    stable=bool,
    tag=bytes,
    # See `tables/outcomes.py`. It shows once the job is dead.
    outcome=str,
    namespace=str,
    id=str,
    type=str,
    parent_id=str,
    idempotency_token=str,
    modify_time=int,
    summary=bytes,
    plan_index=int,
    live=int,
    # What outlives garbage collection: that it had an evaluation, and the summary's ended counts.
    evaluated=bool,
    collected=bytes,
    # Its part of the table `demand`.
    demand=bytes,
    backoff=bytes,
)
IS_ON_EVERY_NODE = jobs.c.type >= sa.literal_column("'sys'")
"""System and sysbatch jobs. Only they are indexed by type, and a query must say this too."""
_partial("jobs_by_type", IS_ON_EVERY_NODE, jobs.c.type)
IS_CHILD = jobs.c.parent_id != sa.literal_column("''")
"""Few are, so only those are indexed by their parent. A query must say this too."""
_partial("jobs_by_parent_id", IS_CHILD, *jobs.c["parent_id", "namespace", "status"])
_TOKEN = jobs.c["idempotency_token", "parent_id", "namespace"]
_partial("jobs_by_idempotency_token", IS_CHILD, *_TOKEN)
# The live and waiting allocations that want GPUs, by what they ask for.
demand = _table("demand", "shape pool", shape=bytes, pool=str, tasks=int)
# For each pool: the sum of those, how many came since its commonest shapes were noted, and these.
typical = _table("typical", "pool", pool=str, tasks=int, arrived=int, shapes=bytes)
# The earlier versions that are kept.
versions = _table(
    "versions",
    "namespace job_id version",
    "tag_name namespace job_id version",
    namespace=str,
    job_id=str,
    version=int,
    spec=bytes,
    stable=bool,
    tag=bytes,
    tag_name=str,
)
sources = _table(
    "sources", "namespace job_id version", namespace=str, job_id=str, version=int, body=bytes
)
# See `tables/gates/`.
dependencies = _table(
    "dependencies",
    "namespace cause_id job_id",
    "job_id namespace standing cause_id",
    namespace=str,
    cause_id=str,
    job_id=str,
    wanted=str,
    outcome=str,
    standing=int,
)
scalings = _table("scalings", "seq", "job_id namespace", namespace=str, job_id=str, body=bytes)
deployments = _table(
    "deployments",
    "seq",
    "namespace job_id",
    id=str,
    namespace=str,
    job_id=str,
    status=str,
    modify_time=int,
    body=bytes,
)

allocs = _table(
    "allocs",
    "seq",
    "namespace job_id phase modify_index",
    "node_key phase",
    id=str,
    create_index=int,
    create_time=int,
    namespace=str,
    job_id=str,
    task_group=str,
    name=str,
    node_id=str,
    node_key=int,
    eval_id=str,
    priority=int,
    desired_status=str,
    client_status=str,
    phase=int,
    flags=int,
    modify_index=int,
    modify_time=int,
    spec=bytes,
    # The digest of those that many share, or else the metrics themselves.
    metrics=bytes,
    resources=bytes,
    # What its queue is charged, if it has one. Choosing victims then decodes no resources.
    charge=bytes,
    body=bytes,
)
# The rows that later writes replaced, for the change log. So placing an allocation writes it once.
past_allocs = sa.Table(
    "steppe_past_allocs",
    metadata,
    *(sa.Column(each.name, each.type, nullable=False) for each in allocs.c),
    sa.Column("replaced_index", sa.BigInteger, nullable=False),
    sa.PrimaryKeyConstraint("modify_index", "id"),
)
IS_BOOKED = allocs.c.phase == int(Phase.BOOKED)
IS_HOLDING = allocs.c.phase < sa.literal_column(str(int(Phase.GONE)))
"""Booked or releasing. A literal, so that SQLite can see that the partial index applies."""
_partial("allocs_by_priority", IS_HOLDING, allocs.c.priority)
IS_GONE = allocs.c.phase + sa.literal_column("0") == sa.literal_column(str(int(Phase.GONE)))
"""The sum keeps SQLite off the other index of a job's allocations, which would need a sort."""
_partial("allocs_gone", IS_GONE, *allocs.c["namespace", "job_id", "seq"])

evals = _table(
    "evals",
    "seq",
    "namespace job_id status",
    "status",
    id=str,
    namespace=str,
    job_id=str,
    status=str,
    priority=int,
    due_at=int | None,
    batch=bool,
    in_queue=bool,
    modify_time=int,
    body=bytes,
)
_partial("evals_by_due_at", evals.c.due_at.is_not(None), evals.c.due_at)
IS_IN_QUEUE = evals.c.in_queue == sa.true()
"""Open, and of a queued job. Each cycle looks at it, so it has no `due_at` and no `waits`."""
_partial("evals_in_queue", IS_IN_QUEUE, evals.c.seq)
waits = _table(
    "waits",
    "eval_id",
    eval_id=str,
    priority=int,
    create_index=int,
    seen_index=int,
    body=bytes,
    arrival=int,
)
timers = _table("timers", "kind key", "due_at", kind=str, key=str, due_at=int)

csi_volumes = _table(
    "csi_volumes", "namespace id", namespace=str, id=str, plugin_id=str, body=bytes
)
host_volumes = _table(
    "host_volumes", "seq", "name", id=str, namespace=str, name=str, node_id=str, body=bytes
)
claims = _table(
    "claims",
    "alloc_id type source",
    "source",
    type=str,
    namespace=str,
    source=str,
    alloc_id=str,
    job_id=str,
    node_id=str,
    write=bool,
    access_mode=str,
    releasing=bool,
    create_index=int,
)
# See `tables/volumes.py`. These outlive the allocations.
sticky_claims = _table(
    "sticky_claims",
    "namespace job_id task_group source alloc_index",
    namespace=str,
    job_id=str,
    task_group=str,
    source=str,
    alloc_index=int,
    node_id=str,
)

# See `tables/ledger/`. Rows lie in the order of their key, so that a sum by owner needs no sort,
# and one over a period reads only the weeks in which its entries may have ended.
_ENTRY = {"week": int, "queue": str, "namespace": str, "username": str, "model": str}
_ENTRY |= {"end_time": int, "start_time": int, "alloc_id": str}
ledger = _table(
    "ledger",
    " ".join(_ENTRY),
    **_ENTRY,
    cpu=int,
    memory=int,
    gpu=int,
    # 1 in the first row of an allocation's first entry.
    is_first=int,
    details=bytes,
)
# When a live allocation's present terms began, if that was after its placement.
ledger_starts = _table("ledger_starts", "alloc_id", alloc_id=str, start_time=int)
past_jobs = _table(
    "past_jobs", "namespace id", "end_time", namespace=str, id=str, end_time=int, body=bytes
)


def of_job(table: sa.Table) -> sa.ColumnElement[bool]:
    """Join a table that names a job to `jobs`."""
    return (table.c.namespace == jobs.c.namespace) & (table.c.job_id == jobs.c.id)
