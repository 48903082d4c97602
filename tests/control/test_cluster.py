"""What `Cluster` accepts, what it refuses, and that a refusal changes nothing."""

from contextlib import suppress
from datetime import datetime

import attrs
import pytest

from steppe import mock
from steppe.control import Cluster, ManualClock
from steppe.structs import (
    Capability,
    Conflict,
    CSIVolume,
    DeviceRequest,
    HostVolume,
    InvalidInput,
    InvalidJob,
    Job,
    Namespace,
    Network,
    NodePool,
    NotFound,
    Periodic,
    Port,
    Report,
    SchedulerConfig,
    SteppeError,
    StoreError,
    TaskState,
    UpdateStrategy,
)
from support.cluster import csi, gpus, job, live, node, placed, report, run

HOURLY = Periodic(crons=["@hourly"])


@pytest.fixture
def busy(cluster):
    cluster.register_nodes([node("a", csi_plugins={"ebs": {}}), node("b", pool="gpu")])
    cluster.apply_namespace(Namespace(name="team"))
    cluster.register_volume(CSIVolume(id="data", plugin_id="ebs"))
    run(cluster, job("web", 2), job("db", group=csi("data")), job("x", namespace="team", cpu=10))
    cluster.submit(job("cron", type="batch", periodic=HOURLY))
    return cluster


REFUSALS = [
    (lambda c: c.submit(job("new", namespace="teem")), InvalidJob, 'did you mean "team"'),
    (lambda c: c.submit(job("new", node_pool="cpu")), InvalidJob, 'no node pool "cpu"'),
    (lambda c: c.submit(job("web", -1)), InvalidJob, "count: must be 0 or more"),
    (lambda c: c.submit(job("web", type="batch")), InvalidJob, "from service to batch"),
    (lambda c: c.submit(job("cron", type="batch")), InvalidJob, "periodic: cannot be added"),
    (lambda c: c.submit(job("web"), check_index=0), Conflict, "Enforcing job modify index 0"),
    (lambda c: c.submit(job("new"), check_index=7), Conflict, "does not exist"),
    (lambda c: c.plan(job("new", namespace="absent")), InvalidJob, "no namespace"),
    (lambda c: c.scale_job("web", "mian", 1), NotFound, 'did you mean "main"'),
    (lambda c: c.scale_job("web", "main", 10**6), InvalidJob, "100,000"),
    (lambda c: c.scale_job("web", "main", 3, check_index=1), Conflict, "modify index 1"),
    (lambda c: c.scale_job("web", "main", 3, during_deployment=False), Conflict, "scaling blocked"),
    (lambda c: c.note_scaling("web", "mian"), NotFound, 'no group "mian"'),
    (lambda c: c.revert_job("web", 0, check_version=4), Conflict, "at version 0, not 4"),
    (lambda c: c.set_version_stable("web", 3), NotFound, "no version 3; it has 0"),
    (lambda c: c.set_scheduler_config(SchedulerConfig(), check_index=9), Conflict, "not 9"),
    (lambda c: c.plan_drain("a"), InvalidInput, "must be a sequence"),
    (lambda c: c.start_job("web"), Conflict, "not stopped"),
    (lambda c: c.stop_job("x"), NotFound, 'no job "x"'),
    (lambda c: c.evaluate("cron"), Conflict, "never evaluated"),
    (lambda c: c.explain("web", node="z"), NotFound, 'no node "z"'),
    (lambda c: c.stop_allocation("absent"), NotFound, "no allocation"),
    (
        lambda c: c.report([Report(live(c, "web")[0].id, "running"), Report("absent", "running")]),
        NotFound,
        'no allocation "absent"',
    ),
    (lambda c: c.report([Report(live(c, "web")[0].id, "lost")]), InvalidInput, "must be one of"),
    (lambda c: c.register_nodes([node("c"), node("a", cpu=2000)]), Conflict, "cpu: 3,010 in use"),
    (lambda c: c.register_nodes([node("a", id="other")]), Conflict, "purge it"),
    (lambda c: c.register_nodes([mock.node(pool="all")]), InvalidInput, "no node may be in it"),
    (lambda c: c.set_node_status("a", "asleep"), InvalidInput, "must be one of"),
    (lambda c: c.apply_namespace(Namespace(name="a b")), InvalidInput, "letters, digits"),
    (lambda c: c.delete_namespace("default"), Conflict, "built in"),
    (lambda c: c.delete_namespace("team"), Conflict, r"has non-terminal jobs \(x\)"),
    (lambda c: c.apply_node_pool(NodePool(name="all")), Conflict, "built in"),
    (lambda c: c.delete_node_pool("gpu"), Conflict, r"has nodes \(b\)"),
    (lambda c: c.register_volume(CSIVolume(id="v", plugin_id="efs")), NotFound, "no node runs"),
    (
        lambda c: c.register_volume(CSIVolume(id="v", plugin_id="ebs", namespace="absent")),
        NotFound,
        "no namespace",
    ),
    (
        lambda c: c.register_volume(
            CSIVolume(
                id="data", plugin_id="ebs", capabilities=[Capability("multi-node-reader-only")]
            )
        ),
        Conflict,
        "is in use",
    ),
    (lambda c: c.register_volume(HostVolume(name="v", node_id="z")), NotFound, 'no node "z"'),
    (lambda c: c.deregister_volume("data", force=True), Conflict, 'in use by job "db"'),
]


@pytest.mark.parametrize(("call", "error", "words"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_a_refusal_names_its_cause_and_changes_nothing(busy, call, error, words):
    index = busy.index
    with pytest.raises(error, match=words):
        call(busy)
    assert busy.index == index


def test_a_write_returns_what_was_stored(cluster):
    submission = cluster.submit(job("agent", type="system"))
    assert submission.job == cluster.job("agent")
    assert submission.evaluation == cluster.evaluation(submission.evaluation.id)
    assert cluster.register_nodes([node("a")]) == cluster.nodes()


def test_an_identical_job_adds_no_version(busy):
    stored = busy.job("web")
    for same in (job("web", 2), stored):
        assert busy.submit(same, check_index=stored.job_modify_index).job.version == 0
    assert busy.scale_job("web", "main", 3).job.version == 1


@pytest.mark.parametrize(("counts", "resources"), [(True, False), (False, True)])
def test_a_submission_can_keep_the_stored_counts_or_resources(busy, counts, resources):
    done = busy.submit(job("web", 5, cpu=50), preserve_counts=counts, preserve_resources=resources)
    (group,) = done.job.groups
    assert (group.count, group.tasks[0].resources.cpu) == ((2, 50) if counts else (5, 1000))


def test_a_version_is_marked_stable_and_a_note_changes_no_count(busy):
    busy.set_version_stable("web", 0)
    busy.note_scaling("web", "main", message="no metrics", error=True)
    (event,), stored = busy.scaling_events("web"), busy.job("web")
    assert (event.count, event.previous_count, event.error) == (None, 2, True)
    assert (stored.version, stored.stable) == (0, True)


def test_a_parent_job_is_stored_with_no_evaluation(busy):
    assert (busy.job("cron").status, busy.evaluations("cron")) == ("running", [])
    assert busy.stop_job("cron") is None
    assert busy.job("cron").status == "dead"
    assert busy.start_job("cron").evaluation is None


def test_registering_a_node_again_keeps_its_state_and_its_place(busy):
    busy.set_node_eligibility("a", False)
    index = busy.index
    busy.register_nodes([node("a", csi_plugins={"ebs": {}})])
    assert busy.index == index
    (again,) = busy.register_nodes([node("a", cpu=8000)])
    assert (again.cpu, again.eligible, placed(busy, "web")) == (8000, False, {"a": 2})
    assert [each.name for each in busy.nodes()] == ["a", "b"]


def test_a_name_finds_the_node_that_chose_its_own_id(cluster):
    cluster.register_nodes([node("a", id="custom")])
    cluster.register_nodes([node("a", cpu=1)])
    assert [(each.id, each.cpu) for each in cluster.nodes()] == [("custom", 1)]


def test_a_node_cannot_reserve_a_port_that_is_in_use(cluster):
    cluster.register_nodes([node("a")])
    run(cluster, job("web", group={"networks": [Network(ports=[Port("http", 80)])]}))
    with pytest.raises(Conflict, match=r"port 192\.0\.2\.1 80"):
        cluster.register_nodes([node("a", reserved={"ports": "80"})])


def test_a_purged_node_that_comes_straight_back_is_still_full(cluster):
    cluster.register_nodes([node("a")])
    run(cluster, job("web", cpu=3000))
    run(cluster, job("web", cpu=3500))
    cluster.purge_node("a")
    cluster.plan(job("probe"))
    cluster.register_nodes([node("a")])
    run(cluster, job("other"))
    assert (placed(cluster, "web"), placed(cluster, "other")) == ({"a": 1}, {})


def test_reports_from_a_silent_node_are_refused_and_late_ones_ignored(busy):
    allocs = live(busy, "web")
    busy.set_node_status("a", "down")
    busy.settle()
    with pytest.raises(Conflict, match='node "a" is down'):
        report(busy, allocs, "running")
    busy.set_node_status("a", "ready")
    report(busy, allocs, "running")
    assert [busy.allocation(each.id).client_status for each in allocs] == ["lost", "lost"]


def test_a_volume_can_go_once_its_holder_has_ended_or_by_force_once_stopped(busy):
    busy.stop_job("db")
    busy.settle()
    with pytest.raises(Conflict):
        busy.deregister_volume("data")
    busy.deregister_volume("data", force=True)
    assert busy.csi_volumes() == []


def test_a_host_volume_keeps_its_id_when_registered_again(busy):
    first = busy.register_volume(HostVolume(name="scratch", node_id="a", path="/one"))
    second = busy.register_volume(HostVolume(name="scratch", node_id="a", path="/two"))
    assert (second.id, second.node_id) == (first.id, busy.node("a").id)
    assert busy.host_volumes() == [second]
    busy.deregister_volume(first.id)
    assert busy.host_volumes() == []


def test_a_batch_commits_whole_or_not_at_all(busy):
    def attempt():
        with busy.batch():
            busy.register_nodes([node("c")])
            run(busy, job("first", cpu=4000))
            assert placed(busy, "first") == {"c": 1}
            busy.submit(job("second", namespace="absent"))

    index = busy.index
    with pytest.raises(InvalidJob):
        attempt()
    assert (busy.index, [each.name for each in busy.nodes()]) == (index, ["a", "b"])
    busy.register_nodes([node("d")])
    run(busy, job("first", cpu=4000))
    assert placed(busy, "first") == {"d": 1}


def test_a_batch_may_go_on_after_a_refusal(busy):
    with busy.batch():
        with pytest.raises(SteppeError):
            busy.stop_job("absent")
        busy.stop_job("web")
    assert busy.job("web").stop


def test_a_plan_predicts_the_placements_and_writes_nothing(busy):
    busy.register_nodes([node("c")])
    busy.settle()
    index, update = busy.index, job("web", 9, cpu=900, update=UpdateStrategy(max_parallel=0))
    plan = busy.plan(update)
    assert (busy.index, plan.current.version, plan.job.version) == (index, 0, 1)
    assert (plan.changes["main"].destructive, plan.changes["main"].place) == (2, 7)
    assert plan.failed["main"].dimension_exhausted == {"cpu": 2}
    run(busy, update)
    homes = [(each.name, each.node_name) for each in plan.placed]
    assert [(each.name, each.node_name) for each in live(busy, "web")] == homes
    assert busy.job_summary("web")["main"].queued == plan.explanation.group("main").unplaced == 2


def test_the_same_calls_clock_and_seed_give_the_same_allocations():
    def story(seed):
        with Cluster.open(":memory:", clock=ManualClock(), seed=seed) as cluster:
            cluster.register_nodes([node("a"), node("b")])
            run(cluster, job("web", 5, group={"networks": [Network(ports=[Port("http")])]}))
            return cluster.allocations("web")

    assert story(1) == story(1)
    assert {each.id for each in story(1)}.isdisjoint(each.id for each in story(2))


def test_values_are_frozen(busy):
    stored = busy.job("web")
    with pytest.raises(TypeError, match="frozen"):
        stored.meta["x"] = "y"
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        live(busy, "web")[0].node_id = "b"


def with_state(cluster, **fields):
    states = {"app": TaskState(**fields)}
    return cluster.report([Report(live(cluster, "web")[0].id, "failed", task_states=states)])


@pytest.mark.parametrize(
    ("call", "path"),
    [
        (lambda c: with_state(c, exit_code="SIGKILL"), '[0].task_states["app"].exit_code'),
        (
            lambda c: with_state(c, finished_at=datetime.fromisoformat("2026-01-01")),
            '[0].task_states["app"].finished_at',
        ),
        (lambda c: c.register_nodes([mock.node(meta={1: "x"})]), "[0].meta"),
        (lambda c: c.register_nodes([mock.node(meta={"gpus": 8})]), '[0].meta["gpus"]'),
        (lambda c: c.register_nodes([mock.node(drivers=["docker"])]), "[0].drivers"),
        (lambda c: c.register_nodes([mock.node(heartbeat_ttl=30)]), "[0].heartbeat_ttl"),
        (lambda c: c.register_nodes([{"name": "a"}]), "[0]"),
        (lambda c: c.submit(job("x", meta={1: "x"})), "meta"),
        (lambda c: c.submit(job("x", config={"x": object()})), "groups[0].tasks[0].config"),
        (
            lambda c: c.submit(mock.with_task(job("x"), kill_timeout=30)),
            "groups[0].tasks[0].kill_timeout",
        ),
        (lambda c: c.submit({"ID": "x"}), ""),
        (lambda c: c.apply_namespace(Namespace(name="x", meta={1: "x"})), "meta"),
        (lambda c: c.apply_namespace(NodePool(name="x")), ""),
        (lambda c: c.register_volume(HostVolume(name="v", node_id="a", extra={1: 2})), "extra"),
        (lambda c: c.set_node_eligibility("a", "ineligible"), ""),
        (lambda c: c.set_scheduler_config(SchedulerConfig(preempt_batch="no")), "preempt_batch"),
    ],
)
def test_a_value_of_the_wrong_type_never_reaches_the_store(busy, call, path):
    index = busy.index
    with pytest.raises(InvalidInput) as caught:
        call(busy)
    assert ([each.path for each in caught.value.faults], busy.index) == ([path], index)


@pytest.mark.parametrize("method", ["allocations", "stop_job", "purge_node", "stop_allocation"])
def test_a_value_in_place_of_its_id_is_a_type_error(busy, method):
    with pytest.raises(TypeError, match="expected an ID or a name"):
        getattr(busy, method)(busy.job("web"))


def test_the_same_job_after_reopening_is_the_same_but_true_is_not_one(tmp_path):
    versions = []
    for flag in (1, 1, True):
        with Cluster.open(tmp_path / "s.db") as cluster:
            cluster.register_nodes([node("a")])
            run(cluster, job("web", config={"args": ("-v", "x"), "flag": flag}))
            versions.append((cluster.job("web").version, len(cluster.allocations("web"))))
    assert versions == [(0, 1), (0, 1), (1, 2)]


def test_what_is_held_cannot_come_back_under_another_name(cluster):
    cluster.register_nodes([node("a", devices=gpus(1))])
    ports = {"networks": [Network(ports=[Port("http", 80)])]}
    run(cluster, job("web", devices=[DeviceRequest("gpu")], group=ports))
    with pytest.raises(Conflict, match="would lose the address"):
        cluster.register_nodes([node("a", devices=gpus(1), address="192.0.2.9")])
    for _ in ("at once", "after it has vanished"):
        with pytest.raises(Conflict, match="would replace the device a-A100-0"):
            cluster.register_nodes([node("a", devices=gpus(1, name="A100-SXM4"))])
        cluster.register_nodes([node("a")])
    cluster.register_nodes([node("a", devices=gpus(2))])
    with pytest.raises(InvalidInput, match='the id "x" is also in the group A100'):
        node("b", devices=gpus(1, ids=["x"]) + gpus(1, ids=["x"], name="T4"))


def test_an_inner_batch_that_fails_after_writing_fails_the_outer_one(busy):
    def inner():
        with busy.batch():
            busy.stop_job("web")
            busy.stop_job("absent")

    with pytest.raises(StoreError, match="nothing was stored"), busy.batch(), suppress(NotFound):
        inner()
    assert not busy.job("web").stop


def test_a_node_that_offers_bridge_mode_takes_a_bridged_job(cluster):
    cluster.register_nodes([node("plain"), node("bridged", network_modes=["bridge"])])
    run(cluster, job("web", 2, group={"networks": [Network(mode="bridge")]}))
    assert placed(cluster, "web") == {"bridged": 2}


def test_a_fault_keeps_to_its_own_line(cluster):
    with pytest.raises(InvalidInput) as caught:
        cluster.apply_namespace(Namespace(name="a\nb"))
    assert str(caught.value).splitlines()[0] == 'namespace "a\\nb" has 1 problem'


def test_a_subclass_keeps_its_own_fields(cluster):
    @attrs.frozen(kw_only=True)
    class OwnedJob(Job):
        owner: str = ""

    cluster.register_nodes([node("a")])
    owned = OwnedJob(id="web", groups=job("web").groups, owner="ops")
    run(cluster, owned, owned)
    assert (owned.spec().owner, placed(cluster, "web")) == ("ops", {"a": 1})
