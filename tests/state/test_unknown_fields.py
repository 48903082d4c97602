"""Values that a later Steppe wrote, with a field that this one does not know."""

import attrs
import pytest
import sqlalchemy as sa

from steppe.control import Cluster
from steppe.state import StateStore
from steppe.state.db import schema as s
from steppe.structs import Job, Namespace, Node, StoreError
from steppe.structs.codec.packing import pack_plain, unpack_plain
from support.cluster import job, node, report, run

USES = {
    s.nodes.c.body: lambda cluster: cluster.set_node_eligibility("a", False),
    s.specs.c.body: lambda cluster: cluster.scale_job("web", "main", 2),
    s.jobs.c.summary: lambda cluster: cluster.job_summary("web"),
    s.allocs.c.body: lambda cluster: report(cluster, cluster.allocations(), "complete"),
    s.allocs.c.resources: lambda cluster: cluster.allocations(),
    s.evals.c.body: lambda cluster: cluster.evaluations(),
    s.settings.c.body: lambda cluster: cluster.apply_namespace(Namespace(name="lab")),
}


@pytest.fixture
def path(tmp_path):
    with Cluster.open(path := tmp_path / "s.db") as cluster:
        cluster.register_nodes([node("a")])
        cluster.apply_namespace(Namespace(name="lab"))
        run(cluster, job("web", type="batch"))
        report(cluster, cluster.allocations(), "running")
    return path


def stored(path, column):
    with StateStore(path) as store, store.engine.snapshot() as snapshot:
        return snapshot.link.column(sa.select(column))


def add(path, column, steps, **fields):
    plain = inner = unpack_plain(stored(path, column)[0])
    for step in steps:
        inner = inner[step] if isinstance(step, int) else inner.setdefault(step, {})
    inner.update(fields)
    with StateStore(path) as store, store.engine.transaction() as tx:
        tx.link.run(sa.update(column.table).values({column: pack_plain(plain)}))


@pytest.mark.parametrize(
    ("column", "steps", "kind"),
    [
        (s.nodes.c.body, [], "Node"),
        (s.nodes.c.body, ["drivers", "exec"], "Driver"),
        (s.specs.c.body, [], "Job"),
        (s.specs.c.body, ["groups", 0, "tasks", 0], "Task"),
        (s.jobs.c.summary, ["main"], "GroupSummary"),
        (s.allocs.c.body, [], "Allocation"),
        (s.allocs.c.body, ["task_states", "main"], "TaskState"),
        (s.allocs.c.resources, [], "AllocatedResources"),
        (s.evals.c.body, [], "Evaluation"),
        (s.settings.c.body, [], "Namespace"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_it_is_refused_as_newer_and_not_dropped(path, column, steps, kind):
    add(path, column, steps, colour="red")
    before = stored(path, column)
    with Cluster.open(path) as cluster:
        with pytest.raises(StoreError, match=f'{kind} has the field "colour".*; upgrade Steppe$'):
            USES[column](cluster)
        cluster._engine.require_usable()
    assert stored(path, column) == before


def test_the_audit_finds_no_fault_in_it_nor_in_an_unknown_status(path):
    add(path, s.nodes.c.body, [], status="asleep")
    with Cluster.open(path) as cluster, pytest.raises(StoreError, match=r"asleep.*upgrade Steppe"):
        cluster.check()


def test_a_subclass_s_own_fields_are_not_stored(tmp_path):
    @attrs.frozen(kw_only=True)
    class OwnedJob(Job):
        owner: str = ""

    @attrs.frozen(kw_only=True)
    class OwnedNode(Node):
        owner: str = ""

    with Cluster.open(tmp_path / "s.db") as cluster:
        cluster.register_nodes([OwnedNode(name="a", cpu=4000, memory=4000, disk=4000, owner="ops")])
        run(cluster, OwnedJob(id="web", groups=job("web").groups, owner="ops"))
    with Cluster.open(tmp_path / "s.db") as cluster:
        assert ([*map(type, cluster.jobs() + cluster.nodes())], cluster.check()) == (
            [Job, Node],
            [],
        )
