"""Every name gets the prefix `steppe_`, some the field's words, and sticky claims their indexes."""

from collections import defaultdict
from itertools import count

import msgpack
import sqlalchemy as sa
from alembic.operations import Operations

from ..link import Link

_WITH_IDS = ("nodes", "deployments", "allocs", "evals", "host_volumes")
_TABLES = {
    "changes": ["changes_by_kind"],
    "nodes": ["nodes_by_modify_index", "nodes_by_name"],
    "usage": ["usage_by_modify_index"],
    "openings": ["openings_by_room_index"],
    "jobs": ["jobs_by_idempotency_token", "jobs_by_parent_id", "jobs_by_type"],
    "scalings": ["scalings_by_job_id"],
    "deployments": ["deployments_by_namespace"],
    "allocs": ["allocs_by_namespace", "allocs_by_node_key", "holders_by_priority"],
    "past_allocs": ["ix_past_allocs_replaced_index"],
    "evals": ["evals_by_due_at", "evals_by_namespace", "evals_by_status", "evals_in_line"],
    "waits": ["waits_by_cpu"],
    "timers": ["timers_by_due_at"],
    "host_volumes": ["host_volumes_by_name"],
    "claims": ["claims_by_source"],
    **{name: [] for name in ("settings", "holdings", "use_history", "specs", "metrics")},
    **{name: [] for name in ("demand", "typical", "versions", "sources", "csi_volumes")},
}
_RENAMED = {
    "openings": "capacity_events",
    "openings_by_room_index": "capacity_events_by_room_index",
    "holders_by_priority": "allocs_by_priority",
    "ix_past_allocs_replaced_index": "past_allocs_by_replaced_index",
    "evals_in_line": "evals_in_queue",
}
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
    _drop_fields_of_subclasses(link)
    op.alter_column("jobs", "setbacks", new_column_name="backoff")
    op.alter_column("evals", "in_line", new_column_name="in_queue")
    op.execute("UPDATE changes SET kind = 'pending_jobs' WHERE kind = 'line'")
    op.execute("UPDATE changes SET kind = 'running_jobs' WHERE kind = 'tenants'")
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


def _prefixed(name: str) -> str:
    return f"steppe_{_RENAMED.get(name, name)}"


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
    text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    names = ("namespace", "job_id", "task_group", "source")
    table = op.create_table(
        "steppe_sticky_claims",
        *(sa.Column(name, text, primary_key=True) for name in names),
        sa.Column("alloc_index", sa.BigInteger, primary_key=True),
        sa.Column("node_id", text, nullable=False),
        sqlite_with_rowid=False,
    )
    rows = [(*key, *each) for key, nodes in claimed.items() for each in nodes.items()]
    link.write_tuples(sa.insert(table), tuple(table.c.keys()), rows)
    op.drop_table("sticky_claims")


def _runs(link: Link, namespace: str, job_id: str, group: str) -> list[tuple[int, str]]:
    """List the index and the node of each of a group's allocations, oldest first."""
    names = ("name", "node_id", "namespace", "job_id", "task_group", "seq")
    c = sa.table("allocs", *map(sa.column, names)).c
    own = c.namespace == namespace, c.job_id == job_id, c.task_group == group
    rows = link.rows(sa.select(c.name, c.node_id).where(*own).order_by(c.seq))
    indexes = ((name.removesuffix("]").rpartition("[")[2], node) for name, node in rows)
    return [(int(index) if index.isdecimal() else 0, node) for index, node in indexes]
