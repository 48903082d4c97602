"""Every name gets the prefix `steppe_`, some the field's words, and sticky claims their indexes.

An operation has one row in the log, a job's row has its present version and its outcome, and
some indexes go. The ledger and dependencies are new.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain, count, groupby
from typing import Any, NamedTuple

import msgpack
import sqlalchemy as sa
from alembic.operations import Operations

from ..link import Link
from .format_6_ledger import ledger_rows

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
_REPLACED, _INTERRUPTED = 4, 8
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
    _judge_jobs(link)
    _count_interrupted(link)
    _start_ledger(op, link)
    _start_dependencies(op)
    for index in ("ix_past_allocs_replaced_index", "allocs_by_namespace"):
        op.drop_index(index)
    _create(op, "usage", "node_id", numbered=True, node_id=str, body=bytes)
    op.execute("INSERT INTO steppe_usage SELECT node_id, body FROM usage")
    op.drop_table("usage")
    by_job = ["namespace", "job_id", "phase", "modify_index"]
    op.create_index("steppe_allocs_by_namespace", "allocs", by_job)
    op.execute(
        "CREATE INDEX steppe_allocs_gone ON allocs (namespace, job_id, seq) WHERE phase + 0 = 2"
    )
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
        sa.Column("arrival", sa.BigInteger, nullable=False),
    )
    op.execute("""
        INSERT INTO steppe_waits
        SELECT eval_id, priority, create_index, seen_index, '', 0 FROM waits WHERE number = 0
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
    columns["actor"] = str
    table = _create(op, "changes", "op_index", numbered=True, op_index=number, **columns)
    names = ("op_index", "time", "cause", "kind", "deleted", "keys", "bodies")
    old = sa.table("changes", *map(sa.column, names))
    pieces = link.pieces(sa.select(old).order_by(old.c.op_index), 100)
    insert, packer, changed_at, time = sa.insert(table), msgpack.Packer(), {}, 0
    for (index, time, cause), rows in groupby(chain.from_iterable(pieces), lambda row: row[:3]):
        parts = {"-" * bool(row[4]) + str(_KINDS.get(row[3], row[3])): row[5:] for row in rows}
        parts |= {k: _with_outcomes(*parts[k]) for k in ("job", "-job") if k in parts}
        keys, bodies = (
            packer.pack_map_header(len(parts))
            + b"".join(packer.pack(name) + packed[at] for name, packed in parts.items())
            for at in (0, 1)
        )
        row = index, time, cause, f" {' '.join(parts)} ", keys, bodies, ""
        link.write_tuples(insert, ("op_index", *columns), [row])
        changed_at |= dict.fromkeys(parts, index)
    op.drop_table("changes")
    added = sa.Column("last_time", sa.BigInteger), sa.Column("changed_at", sa.LargeBinary)
    for column in added:
        op.add_column("steppe", column)
    head = sa.table("steppe", *(sa.column(each.name) for each in added))
    link.run(sa.update(head).values(last_time=time, changed_at=packer.pack(changed_at)))


def _with_outcomes(keys: bytes, bodies: bytes) -> tuple[bytes, bytes]:
    """The jobs in the log get the new column too, though empty."""
    return keys, msgpack.Packer().pack([[*each, ""] for each in msgpack.unpackb(bodies)])


def _move_present_versions(op: Operations, link: Link) -> None:
    """Give a job's row its present version's marks and its live count, and a version its tag."""
    present = "v.namespace = j.namespace AND v.job_id = j.id AND v.version = j.version"
    marks = {"spec": bytes, "status": str, "modify_index": int, "stable": bool, "tag": bytes}
    names = dict.fromkeys(
        ["outcome", "namespace", "id", "type", "parent_id", "idempotency_token"], str
    )
    state = {"modify_time": int, "summary": bytes, "plan_index": int, "live": int}
    rest = {"evaluated": bool, "collected": bytes, "demand": bytes, "backoff": bytes}
    _create(op, "jobs", "namespace id", numbered=True, **marks, **names, **state, **rest)
    op.execute(f"""
        INSERT INTO steppe_jobs SELECT j.spec, status, modify_index, stable, tag, '', j.namespace,
            id, type, parent_id, idempotency_token, modify_time, summary, plan_index,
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


def _versions(link: Link) -> Callable[[bytes], dict[str, Any]]:
    """Make a function that decodes a job version, given its reference."""
    bodies = dict(link.sql("SELECT ref, body FROM specs"))

    @cache
    def version(ref: bytes) -> dict[str, Any]:
        base = version(ref[-16:]) if ref[16:] else {}
        return base | msgpack.unpackb(bodies[ref], strict_map_key=False)

    return version


def _start_ledger(op: Operations, link: Link) -> None:
    key = {"week": int, "queue": str, "namespace": str, "username": str, "model": str}
    key |= {"end_time": int, "start_time": int, "alloc_id": str}
    amounts = dict.fromkeys(("cpu", "memory", "gpu", "is_first"), int)
    ledger = _create(op, "ledger", " ".join(key), numbered=False, **key, **amounts, details=bytes)
    for rows in ledger_rows(link, _versions(link)):
        _insert(link, ledger, rows)
    _create(op, "ledger_starts", "alloc_id", numbered=False, alloc_id=str, start_time=int)
    columns = {"namespace": str, "id": str, "end_time": int, "body": bytes}
    _create(op, "past_jobs", "namespace id", numbered=True, **columns)
    op.create_index("steppe_past_jobs_by_end_time", "steppe_past_jobs", ["end_time"])


def _start_dependencies(op: Operations) -> None:
    names = dict.fromkeys(("namespace", "cause_id", "job_id", "wanted", "outcome"), str)
    _create(op, "dependencies", "namespace cause_id job_id", numbered=True, **names, standing=int)
    by_job = ["job_id", "namespace", "standing", "cause_id"]
    op.create_index("steppe_dependencies_by_job_id", "steppe_dependencies", by_job)


def _judge_jobs(link: Link) -> None:
    """Give each batch job that is dead or stopped the outcome that its allocations show."""
    version, judged = _versions(link), []
    attempts = defaultdict[tuple[str, str], list[_Attempt]](list)
    for namespace, job_id, spec, *rest in link.sql("""
        SELECT a.namespace, job_id, a.spec, task_group, name, node_id, desired_status,
            client_status, flags, body
        FROM allocs a JOIN steppe_jobs j ON j.namespace = a.namespace AND j.id = job_id
        WHERE type IN ('batch', 'sysbatch') ORDER BY seq
    """):
        attempts[namespace, job_id].append(_Attempt(version(spec), *rest))
    for namespace, job_id, spec, status in link.sql(
        "SELECT namespace, id, spec, status FROM steppe_jobs WHERE type IN ('batch', 'sysbatch')"
    ):
        job = version(spec)
        is_parent = job.get("periodic") is not None or job.get("parameterized") is not None
        if (status == "dead" or job.get("stop")) and not is_parent:
            judged.append((_outcome(job, attempts[namespace, job_id]), namespace, job_id))
    _update_jobs(link, ["outcome"], judged)


class _Attempt(NamedTuple):
    version: dict[str, Any]
    group: str
    name: str
    node_id: str
    desired: str
    client: str
    flags: int
    body: bytes


def _outcome(job: dict[str, Any], attempts: Sequence[_Attempt]) -> str:
    """A stopped job is judged by the version before. If that is collected, it was cancelled."""
    per_node, is_stopped, ended = job["type"] == "sysbatch", bool(job.get("stop")), {}
    for each in attempts:
        is_own = each.version["create_index"] == job["create_index"]
        is_latest = each.version.get("version", 0) == job.get("version", 0) - is_stopped
        if is_own and is_latest and is_stopped and msgpack.unpackb(each.body).get("overran"):
            return "failed"
        counts = is_latest or (per_node and each.desired == "run")
        if is_own and counts and not (per_node and each.flags & _REPLACED):
            element = each.group, each.name, each.node_id if per_node else ""
            if ended.get(element) != "complete":
                is_cut_short = each.flags & _INTERRUPTED and each.client != "lost"
                ended[element] = "cancelled" if is_cut_short else each.client
    wanted = {group["name"]: group.get("count", 1) for group in job["groups"]}
    done = Counter(group for (group, _, _), own in ended.items() if own == "complete")
    if per_node and not (ended or is_stopped) and any(wanted.values()):
        return "failed"
    if (done.total() == len(ended)) if per_node and ended else done >= Counter(wanted):
        return "succeeded"
    had_ended = not is_stopped or set(ended.values()) <= {"complete", "failed", "lost"}
    return "failed" if had_ended and {"failed", "lost"} & set(ended.values()) else "cancelled"


def _count_interrupted(link: Link) -> None:
    """Add to the summaries those complete allocations, still there, that were stopped first."""
    summaries: dict[tuple[str, str], dict[str, dict[str, int]]] = {}
    for namespace, job_id, summary, group, number, own, present in link.sql(f"""
        SELECT a.namespace, job_id, summary, task_group, number, own.body, present.body
        FROM (
            SELECT namespace, job_id, task_group, spec, count(*) AS number FROM allocs
            WHERE client_status = 'complete' AND flags & {_INTERRUPTED} != 0
            GROUP BY namespace, job_id, task_group, spec
        ) a JOIN steppe_jobs j ON j.namespace = a.namespace AND j.id = job_id
        JOIN specs own ON own.ref = a.spec JOIN specs present ON present.ref = j.spec
    """):
        versions = (msgpack.unpackb(each, strict_map_key=False) for each in (own, present))
        if len({each["create_index"] for each in versions}) == 1:
            counts = summaries.setdefault((namespace, job_id), msgpack.unpackb(summary))[group]
            counts["interrupted"] = counts.get("interrupted", 0) + number
    _update_jobs(link, ["summary"], [(msgpack.packb(own), *key) for key, own in summaries.items()])


def _update_jobs(link: Link, columns: Sequence[str], rows: Sequence[tuple[Any, ...]]) -> None:
    """Each row has the new values, and then a job's namespace and ID."""
    jobs = sa.table("steppe_jobs", *map(sa.column, (*columns, "namespace", "id")))
    which = (jobs.c[each] == sa.bindparam(f"the_{each}") for each in ("namespace", "id"))
    link.write_tuples(sa.update(jobs).where(*which), (*columns, "the_namespace", "the_id"), rows)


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
