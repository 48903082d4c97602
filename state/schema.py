"""The tables. What is searched or summed is a column; the rest of a value is msgpack."""

from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import Insert, insert

from ..structs.alloc import Phase

VERSION = 4
metadata = sa.MetaData()

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_TYPES = {str: sa.Text, int: sa.BigInteger, bool: sa.Boolean, bytes: sa.LargeBinary}


def to_column(moment: datetime) -> int:
    """Times are kept as microseconds since 1970."""
    return (moment - _EPOCH) // _MICROSECOND


def from_column(microseconds: int) -> datetime:
    return _EPOCH + microseconds * _MICROSECOND


def _table(title: str, key: str, /, *indexes: str, **columns: Any) -> sa.Table:
    """A key of `seq` numbers the rows in order of arrival, and makes `id` unique."""
    items: list[Any] = [sa.Column("seq", sa.Integer)] if key == "seq" else []
    for name, kind in columns.items():
        optional = kind == int | None
        unique = key == "seq" and name == "id"
        items.append(
            sa.Column(name, _TYPES[int if optional else kind], nullable=optional, unique=unique)
        )
    items += [sa.Index(f"{title}_by_{each.split()[0]}", *each.split()) for each in indexes]
    # Small rows that are only found by their key are kept in its order, which saves an index.
    numbered = bool(indexes) or "body" in columns
    primary = sa.PrimaryKeyConstraint(*key.split())
    return sa.Table(title, metadata, *items, primary, sqlite_with_rowid=numbered)


def upsert(table: sa.Table) -> Insert:
    """Insert a row, or replace the one with the same key."""
    key = [table.c.id] if "seq" in table.c else list(table.primary_key)
    statement = insert(table)
    others = {
        c.name: statement.excluded[c.name] for c in table.c if c not in key and c.name != "seq"
    }
    if not others:
        return statement.on_conflict_do_nothing()
    return statement.on_conflict_do_update(index_elements=key, set_=others)


# One row. Each operation takes the next `last_index`; the others say when something last changed.
head = _table(
    "steppe",
    "schema_version",
    schema_version=int,
    last_index=int,
    nodes_index=int,
    usage_index=int,
    opening_index=int,
    woken_index=int,
    trimmed_index=int,
    collected_index=int,
    collected_at=int,
    # See `passes.py`.
    queue_index=int,
    outside_index=int,
    passed_index=int,
    pass_at=int,
)
# What each operation after `trimmed_index` wrote. `bodies` are the values, in the order of `keys`.
changes = _table(
    "changes",
    "op_index kind deleted",
    "kind op_index",
    op_index=int,
    kind=str,
    deleted=bool,
    time=int,
    cause=str,
    keys=bytes,
    bodies=bytes,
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
usage = _table("usage", "node_id", "modify_index", node_id=str, modify_index=int, body=bytes)
# When each node last gained room, and when it last changed. The node "" stands for all of them.
openings = _table("openings", "node_id", "room_index", node_id=str, room_index=int, node_index=int)

# Values that many rows share are stored once, under a digest of their content. One that has
# been unused since some index is kept until the change log, which may name it, starts after that.
specs = _table("specs", "ref", ref=bytes, unused_index=int | None, body=bytes)
metrics = _table("metrics", "ref", ref=bytes, unused_index=int | None, body=bytes)

jobs = _table(
    "jobs",
    "namespace id",
    "type",
    namespace=str,
    id=str,
    type=str,
    parent_id=str,
    idempotency_token=str,
    version=int,
    status=str,
    spec=bytes,
    summary=bytes,
    modify_index=int,
    modify_time=int,
    plan_index=int,
    # What outlives garbage collection: that it had an evaluation, and the summary's ended counts.
    evaluated=bool,
    collected=bytes,
    # Its part of the table `demand`.
    demand=bytes,
    setbacks=bytes,
)
IS_CHILD = jobs.c.parent_id != sa.literal_column("''")
"""Few are, so only those are indexed by their parent. A query must say this too."""
sa.Index("jobs_by_parent_id", *jobs.c["parent_id", "namespace", "status"], sqlite_where=IS_CHILD)
_TOKEN = jobs.c["idempotency_token", "parent_id", "namespace"]
sa.Index("jobs_by_idempotency_token", *_TOKEN, sqlite_where=IS_CHILD)
# The live and waiting allocations that want GPUs, by what they ask for.
demand = _table("demand", "shape pool", shape=bytes, pool=str, tasks=int)
# For each pool: the sum of those, how many came since its commonest shapes were noted, and these.
typical = _table("typical", "pool", pool=str, tasks=int, arrived=int, shapes=bytes)
versions = _table(
    "versions",
    "namespace job_id version",
    namespace=str,
    job_id=str,
    version=int,
    spec=bytes,
    stable=bool,
    tag=bytes,
)
sources = _table(
    "sources", "namespace job_id version", namespace=str, job_id=str, version=int, body=bytes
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
    "namespace job_id phase",
    "node_id phase",
    id=str,
    create_index=int,
    create_time=int,
    namespace=str,
    job_id=str,
    task_group=str,
    name=str,
    node_id=str,
    eval_id=str,
    priority=int,
    desired_status=str,
    client_status=str,
    phase=int,
    flags=int,
    modify_index=int,
    modify_time=int,
    spec=bytes,
    metrics=bytes,
    resources=bytes,
    # What its queue is charged, if it has one. Choosing victims then decodes no resources.
    charge=bytes,
    body=bytes,
)
# The rows that later writes replaced, for the change log. So placing an allocation writes it once.
past_allocs = sa.Table(
    "past_allocs",
    metadata,
    *(sa.Column(each.name, each.type, nullable=False) for each in allocs.c),
    sa.Column("replaced_index", sa.BigInteger, nullable=False, index=True),
    sa.PrimaryKeyConstraint("modify_index", "id"),
)
IS_HOLDING = allocs.c.phase < sa.literal_column(str(int(Phase.GONE)))
"""Booked or releasing. A literal, so that SQLite can see that the partial index applies."""
sa.Index("holders_by_priority", allocs.c.priority, sqlite_where=IS_HOLDING)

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
    in_line=bool,
    modify_time=int,
    body=bytes,
)
sa.Index("evals_by_due_at", evals.c.due_at, sqlite_where=evals.c.due_at.is_not(None))
IS_IN_LINE = evals.c.in_line == sa.literal_column("1")
"""Open, and of a queued job. A pass serves it, so it has no `due_at` and no `waits`."""
sa.Index("evals_in_line", evals.c.seq, sqlite_where=IS_IN_LINE)
waits = _table(
    "waits",
    "eval_id number",
    "cpu memory",
    eval_id=str,
    number=int,
    priority=int,
    create_index=int,
    seen_index=int,
    cpu=int,
    memory=int,
    disk=int,
    needs_node=bool,
    shape=str,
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
# The host volumes that a group with a sticky request has used. These outlive its allocations.
sticky_claims = _table(
    "sticky_claims",
    "namespace job_id task_group source node_id",
    namespace=str,
    job_id=str,
    task_group=str,
    source=str,
    node_id=str,
)
