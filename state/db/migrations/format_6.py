"""Every name gets the prefix `steppe_`, some the field's words, and sticky claims their indexes.

An operation has one row in the log, a job's row has its present version, and some indexes go.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain, count, groupby
from typing import Any

import msgpack
import sqlalchemy as sa
from alembic.operations import Operations

from ..link import Link

_WITH_IDS = ("nodes", "deployments", "allocs", "evals", "host_volumes")
_TABLES = {
    "nodes": ["nodes_by_modify_index", "nodes_by_name"],
    "scalings": ["scalings_by_job_id"],
    "deployments": ["deployments_by_namespace"],
    "allocs": ["allocs_by_node_key", "holders_by_priority"],
    "evals": ["evals_by_due_at", "evals_by_namespace", "evals_by_status", "evals_in_line"],
    "timers": ["timers_by_due_at"],
    "host_volumes": ["host_volumes_by_name"],
    "claims": ["claims_by_source"],
    **{name: [] for name in ("settings", "holdings", "use_history", "specs", "metrics")},
    **{name: [] for name in ("demand", "typical", "sources", "csi_volumes", "past_allocs")},
}
_RENAMED = {
    "holders_by_priority": "allocs_by_priority",
    "evals_in_line": "evals_in_queue",
}
_KINDS = {"line": "pending_jobs", "tenants": "running_jobs"}
_TEXT = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
_TYPES = {str: _TEXT, int: sa.BigInteger, bool: sa.Boolean, bytes: sa.LargeBinary}
_FIELDS = {
    "node": """name id cpu memory disk cores max_allocs reserved datacenter pool node_class
        attributes meta drivers network_modes networks min_dynamic_port max_dynamic_port devices
        named host_volumes csi_plugins simulated heartbeat_ttl status eligible drain last_drain""",
    "csi_volume": """id name namespace plugin_id external_id capabilities required_topologies
        preferred_topologies topologies extra""",
}


def upgrade(op: Operations, link: Link) -> None:
    """Turn format 5 into format 6."""
    _number_sticky_claims(op, link)
    _renew_waits(op)
    _drop_fields_of_subclasses(link)
    _join_changes(op, link)
    _move_present_versions(op, link)
    for index in ("ix_past_allocs_replaced_index", "allocs_by_namespace"):
        op.drop_index(index)
    _create(op, "usage", "node_id", numbered=True, node_id=str, body=bytes)
    op.execute("INSERT INTO steppe_usage SELECT node_id, body FROM usage")
    op.drop_table("usage")
    by_job = ["namespace", "job_id", "phase", "modify_index"]
    op.create_index("steppe_allocs_by_namespace", "allocs", by_job)
    op.alter_column("evals", "in_line", new_column_name="in_queue")
    for table, indexes in _TABLES.items():
        op.rename_table(table, new := _prefixed(table))
        if link.forms.dialect.name == "sqlite":
            for old in indexes:  # SQLite cannot rename an index
                ((create,),) = link.sql("SELECT sql FROM sqlite_master WHERE name = ?", [old])
                op.drop_index(old)
                op.execute(create.replace(old, _prefixed(old), 1))
            continue
        for old in indexes:
            op.execute(f"ALTER INDEX {old} RENAME TO {_prefixed(old)}")
        op.execute(f"ALTER INDEX {table}_pkey RENAME TO {new}_pkey")
        if table in _WITH_IDS:
            op.execute(f"ALTER INDEX {table}_id_key RENAME TO {new}_id_key")
        if table in (*_WITH_IDS, "scalings"):
            op.execute(f"ALTER SEQUENCE {table}_seq_seq RENAME TO {new}_seq_seq")


def _renew_waits(op: Operations) -> None:
    """Each blocked evaluation waits for any change, until its next try says what it needs."""
    op.create_table(
        "steppe_waits",
        sa.Column("eval_id", _TEXT, primary_key=True),
        *(
            sa.Column(name, sa.BigInteger, nullable=False)
            for name in ("priority", "create_index", "seen_index")
        ),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.execute("""
        INSERT INTO steppe_waits
        SELECT eval_id, priority, create_index, seen_index, '' FROM waits WHERE number = 0
    """)
    op.drop_table("waits")
    op.drop_table("openings")


def _prefixed(name: str) -> str:
    return f"steppe_{_RENAMED.get(name, name)}"


def _create(op: Operations, title: str, key: str, /, *, numbered: bool, **columns: Any) -> sa.Table:
    made = (
        sa.Column(name, _TYPES.get(kind, kind), nullable=False, autoincrement=False)
        for name, kind in columns.items()
    )
    primary = sa.PrimaryKeyConstraint(*key.split())
    return op.create_table(f"steppe_{title}", *made, primary, sqlite_with_rowid=numbered)


def _insert(link: Link, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
    link.write_tuples(sa.insert(table), tuple(table.c.keys()), rows)


def _join_changes(op: Operations, link: Link) -> None:
    """Make one row of each operation's, and note in the head row what the log last had."""
    number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    columns = {"time": int, "cause": str, "kinds": str, "keys": bytes, "bodies": bytes}
    table = _create(op, "changes", "op_index", numbered=True, op_index=number, **columns)
    names = ("op_index", "time", "cause", "kind", "deleted", "keys", "bodies")
    old = sa.table("changes", *map(sa.column, names))
    pieces = link.pieces(sa.select(old).order_by(old.c.op_index), 100)
    insert, packer, changed_at, time = sa.insert(table), msgpack.Packer(), {}, 0
    for (index, time, cause), rows in groupby(chain.from_iterable(pieces), lambda row: row[:3]):
        parts = {"-" * bool(row[4]) + str(_KINDS.get(row[3], row[3])): row[5:] for row in rows}
        keys, bodies = (
            packer.pack_map_header(len(parts))
            + b"".join(packer.pack(name) + packed[at] for name, packed in parts.items())
            for at in (0, 1)
        )
        row = index, time, cause, f" {' '.join(parts)} ", keys, bodies
        link.write_tuples(insert, ("op_index", *columns), [row])
        changed_at |= dict.fromkeys(parts, index)
    op.drop_table("changes")
    added = sa.Column("last_time", sa.BigInteger), sa.Column("changed_at", sa.LargeBinary)
    for column in added:
        op.add_column("steppe", column)
    head = sa.table("steppe", *(sa.column(each.name) for each in added))
    link.run(sa.update(head).values(last_time=time, changed_at=packer.pack(changed_at)))


def _move_present_versions(op: Operations, link: Link) -> None:
    """Give a job's row its present version's marks and its live count, and a version its tag."""
    present = "v.namespace = j.namespace AND v.job_id = j.id AND v.version = j.version"
    marks = {"spec": bytes, "status": str, "modify_index": int, "stable": bool, "tag": bytes}
    names = dict.fromkeys(["namespace", "id", "type", "parent_id", "idempotency_token"], str)
    state = {"modify_time": int, "summary": bytes, "plan_index": int, "live": int}
    rest = {"evaluated": bool, "collected": bytes, "demand": bytes, "backoff": bytes}
    _create(op, "jobs", "namespace id", numbered=True, **marks, **names, **state, **rest)
    op.execute(f"""
        INSERT INTO steppe_jobs SELECT j.spec, status, modify_index, stable, tag, j.namespace, id,
            type, parent_id, idempotency_token, modify_time, summary, plan_index,
            (SELECT count(*) FROM allocs WHERE namespace = j.namespace AND job_id = j.id
                AND phase = 0),
            evaluated, collected, demand, setbacks
        FROM jobs j JOIN versions v ON {present}
    """)
    for columns, where in (
        ("type", "type >= 'sys'"),
        ("parent_id, namespace, status", "parent_id != ''"),
        ("idempotency_token, parent_id, namespace", "parent_id != ''"),
    ):
        name = f"steppe_jobs_by_{columns.partition(',')[0]}"
        op.execute(f"CREATE INDEX {name} ON steppe_jobs ({columns}) WHERE {where}")
    key = {"namespace": str, "job_id": str, "version": int}
    marks = {"spec": bytes, "stable": bool, "tag": bytes, "tag_name": str}
    versions = _create(op, "versions", " ".join(key), numbered=True, **key, **marks)
    op.create_index("steppe_versions_by_tag_name", versions.name, ["tag_name", *key])
    rows = link.sql(f"""
        SELECT namespace, job_id, version, spec, stable, tag FROM versions v
        WHERE NOT EXISTS (SELECT 1 FROM jobs j WHERE {present})
    """)
    _insert(link, versions, [(*r, msgpack.unpackb(r[-1])["name"] if r[-1] else "") for r in rows])
    op.drop_table("versions")
    op.drop_table("jobs")


def _drop_fields_of_subclasses(link: Link) -> None:
    """Format 5 wrote the fields of a user's own kind of node or volume, and never read them."""
    pack = msgpack.Packer().pack
    for kind, names in _FIELDS.items():
        known = {*names.split(), "create_index", "modify_index"}

        def own(body: bytes, known: set[str] = known) -> bytes:
            fields = msgpack.unpackb(body, strict_map_key=False)
            return pack({name: value for name, value in fields.items() if name in known})

        values = sa.table(f"{kind}s", sa.column("body"))
        log = sa.table("changes", sa.column("kind"), sa.column("bodies"))
        for body in link.column(sa.select(values.c.body)):
            if (new := own(body)) != body:
                link.run(sa.update(values).where(values.c.body == body).values(body=new))
        for bodies in link.column(sa.select(log.c.bodies).where(log.c.kind == kind)):
            if (new := pack([*map(own, msgpack.unpackb(bodies))])) != bodies:
                link.run(sa.update(log).where(log.c.bodies == bodies).values(bodies=new))


def _number_sticky_claims(op: Operations, link: Link) -> None:
    """Split the owners that read `group[index]`, and find an index for those that read `group`."""
    present = {node_id for (node_id,) in link.sql("SELECT id FROM nodes")}
    claimed: dict[tuple[str, ...], dict[int, str]] = defaultdict(dict)
    unnumbered: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for namespace, job_id, owner, source, node_id, summary in link.sql("""
        SELECT c.namespace, c.job_id, c.task_group, c.source, c.node_id, j.summary
        FROM sticky_claims c JOIN jobs j ON j.namespace = c.namespace AND j.id = c.job_id
    """):
        group, _, index = owner.removesuffix("]").rpartition("[")
        if group and index.isdecimal() and owner not in msgpack.unpackb(summary):
            claimed[namespace, job_id, group, source][int(index)] = node_id
        else:
            unnumbered[namespace, job_id, owner, source].append(node_id)
    for key, node_ids in unnumbered.items():
        # A node goes to the indexes that last ran there, or else to the lowest that has none.
        # One that is gone may come back, but displaces no other.
        here = present.intersection(node_ids)
        nodes = {i: node for i, node in _runs(link, *key[:3]) if node in here} | claimed[key]
        free = (index for index in count() if index not in nodes)
        left = sorted({*node_ids} - {*nodes.values()}, key=lambda node: (node not in here, node))
        claimed[key] = nodes | dict(zip(free, left, strict=False))
    key = dict.fromkeys(("namespace", "job_id", "task_group", "source"), str) | {"alloc_index": int}
    table = _create(op, "sticky_claims", " ".join(key), numbered=False, **key, node_id=str)
    _insert(link, table, [(*own, *each) for own, by in claimed.items() for each in by.items()])
    op.drop_table("sticky_claims")


def _runs(link: Link, namespace: str, job_id: str, group: str) -> list[tuple[int, str]]:
    """List the index and the node of each of a group's allocations, oldest first."""
    names = ("name", "node_id", "namespace", "job_id", "task_group", "seq")
    c = sa.table("allocs", *map(sa.column, names)).c
    own = c.namespace == namespace, c.job_id == job_id, c.task_group == group
    rows = link.rows(sa.select(c.name, c.node_id).where(*own).order_by(c.seq))
    indexes = ((name.removesuffix("]").rpartition("[")[2], node) for name, node in rows)
    return [(int(index) if index.isdecimal() else 0, node) for index, node in indexes]
