"""Whose a job is, what its namespace allows, and what others see of it."""

import attrs
import pytest

from steppe.control import ActingCluster, Paging
from steppe.structs import (
    InvalidJob,
    Namespace,
    NodePool,
    NotFound,
    Parameterized,
    Periodic,
    PermissionDenied,
    Queue,
    SchedulerConfig,
    UpdateStrategy,
)
from steppe.structs.access import ANONYMOUS, Actor
from support.cluster import job, node
from support.teams import SECRET, on_node, secret_job

AT = {"namespace": "vision"}


def running_as(account, spec):
    (group,) = spec.groups
    tasks = [attrs.evolve(each, user=account) for each in group.tasks]
    return attrs.evolve(spec, groups=[attrs.evolve(group, tasks=tasks)])


def test_a_job_records_its_submitter_and_a_commit_its_actor(teams):
    since = teams.cluster.index
    assert teams["bob"].submit(job("web", user="root", **AT)).job.user == "bob"
    teams.cluster.settle()
    teams["agent of a"].set_node_status("a", "initializing")
    agent = teams["agent of a"].whoami().token_id
    actors = {each.cause: each.actor for each in teams.cluster.commits(since)}
    assert actors == {"register": "bob", "plan": "", "node-status": f"agent:{agent}"}


def test_a_job_stays_its_users_until_it_is_purged(teams, caplog):
    olga = teams["operator"]
    olga.stop_job("train", **AT)
    olga.start_job("train", **AT)
    olga.scale_job("train", "main", 0, **AT)
    olga.revert_job("train", 0, **AT)
    olga.submit(teams.update)
    assert 'still runs as its user, "ann"' in caplog.text
    olga.stop_job("train", **AT)
    teams.cluster.settle()
    olga.place(attrs.evolve(teams.update, priority=60))
    assert {each.user for each in olga.job_versions("train", **AT)} == {"ann"}
    teams["ann"].stop_job("train", purge=True, **AT)
    assert olga.submit(teams.update).job.user == "olga"
    with pytest.raises(PermissionDenied, match='submitted by "olga"'):
        teams["ann"].stop_job("train", **AT)


def test_what_anyone_could_have_sent_has_no_user(cluster):
    assert cluster.submit(job("web")).job.user
    assert ActingCluster(cluster, ANONYMOUS).submit(job("web", 2)).job.user == ""


def test_only_a_change_of_user_replaces_what_runs(teams):
    olga, urgent = teams["operator"], job("web", priority=60, **AT)
    teams["ann"].submit(job("web", **AT))
    teams.cluster.settle()
    (first,) = olga.allocations("web", **AT)
    change = olga.plan(urgent).changes["main"]
    assert (change.in_place, change.destructive) == (1, 0)
    olga.stop_job("web", purge=True, **AT)
    olga.submit(urgent)
    teams.cluster.settle()
    assert olga.allocation(first.id).terminal


def test_children_are_their_parents_users(teams):
    ann, batch = teams["ann"], {"type": "batch", **AT}
    ann.submit(job("nightly", periodic=Periodic(crons=["@daily"]), **batch))
    ann.submit(job("each", parameterized=Parameterized(), **batch))
    for caller in (ann, teams["operator"]):
        children = caller.force_launch("nightly", **AT), caller.dispatch("each", **AT)
        assert [each.job.user for each in children] == ["ann", "ann"]
    with pytest.raises(PermissionDenied):
        teams["bob"].dispatch("each", payload=b"rm -r ~", **AT)


def test_only_an_operators_job_names_another_account(teams):
    ann, spec = teams["ann"], job("web", parameterized=Parameterized(), type="batch", **AT)
    assert ann.submit(running_as("ann", spec)).job.user == "ann"
    for send in (ann.submit, ann.place, ann.plan):
        with pytest.raises(PermissionDenied, match='the account "root"'):
            send(running_as("root", job("other", **AT)))
    # Even if the operator's token has her name, her own token then cannot feed it.
    ActingCluster(
        teams.cluster, teams.cluster.create_token("operator", user="ann").token.actor
    ).submit(running_as("root", spec))
    with pytest.raises(PermissionDenied, match='the account "root"'):
        ann.dispatch("web", payload=b"id", **AT)


def test_a_user_cannot_bring_back_a_version_of_another_account(teams):
    ann, olga, update = teams["ann"], teams["operator"], UpdateStrategy(auto_revert=True)
    ann.submit(spec := job("web", update=update, **AT))
    olga.submit(running_as("root", spec))
    olga.revert_job("web", 0, **AT)
    teams.cluster.settle()
    with pytest.raises(PermissionDenied, match='"root"'):
        ann.revert_job("web", 1, **AT)
    ann.set_version_stable("web", 1, **AT)
    failed = ann.fail_deployment(ann.latest_deployment("web", **AT).id)
    assert (failed.reverted_to, ann.job("web", **AT).version) == (None, 2)


@pytest.mark.parametrize("caller", ["eve", "eve in two"])
def test_everywhere_is_a_users_own_namespaces(teams, caller):
    eve = teams[caller]
    page = eve.job_page(Paging(namespace="*", size=1))
    assert ([e.job.key for e in page.items.values()], page.next_token) == (
        [("speech", "train")],
        "",
    )
    assert eve.job_overview(namespace="*").by_status == {"pending": 1}
    assert eve.allocation_overview().total == 0
    assert eve.allocation_page(Paging(namespace="*"), live=True).items == {}
    assert eve.lookup_job("tr", namespace="*").namespace == "speech"
    assert {each.name for each in eve.namespaces()} == {*eve.whoami().namespaces}
    assert all(each.events for each in eve.commits(kinds=["job"], limit=1))


def test_no_hint_points_to_another_namespace(teams):
    eve = teams["eve"]
    for look, typed in ((eve.lookup_job, "blocked"), (eve.lookup_volume, "disk")):
        for namespace in ("speech", "*"):
            for word in (typed, typed + "s"):
                with pytest.raises(NotFound, match=f'"{word}"( in namespace "speech")?$'):
                    look(word, namespace=namespace)
    with pytest.raises(NotFound):
        eve.lookup_allocation(teams.alloc.id[:8])
    for namespace in (teams.alloc.namespace, "*"):
        with pytest.raises((NotFound, PermissionDenied)):
            eve.lookup_allocation(teams.alloc.name, namespace=namespace)


def test_of_others_work_a_user_sees_names_and_amounts(teams):
    eve = teams["eve"]
    (seen,) = eve.node_allocations("b")
    assert (seen.name, seen.job.user, seen.resources) == (
        "train.main[0]",
        "ann",
        teams.alloc.resources,
    )
    assert [each.job_id for each in eve.queue_status("shared")[0].jobs] == ["queued"]
    words = str(eve.explain("train", namespace="speech"))
    assert 'job "train" in vision with another tenant' in words


def test_what_a_user_would_evict_is_an_outline(teams):
    teams.cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    teams["ann"].submit(secret_job("small", on="a", priority=10))
    teams.cluster.settle()
    large = job(
        "large",
        cpu=4000,
        priority=90,
        namespace="speech",
        constraints=on_node("a"),
    )
    for result in (teams["eve"].plan(large), teams["eve"].place(large)):
        assert [each.job_id for each in result.preempted] == ["small"]
        assert SECRET not in str([attrs.asdict(each) for each in result.preempted])


@pytest.fixture
def limited(cluster):
    cluster.apply_node_pool(NodePool(name="gpu"))
    cluster.register_nodes([node("a", pool="gpu")])
    cluster.apply_queues([Queue(name=name, node_pool="gpu") for name in ("own", "spot", "other")])
    return lambda: cluster.apply_namespace(
        Namespace(name="default", queues=["own", "spot"], max_priority=60)
    )


def test_a_namespaces_first_queue_is_the_default(cluster, limited):
    limited()
    jobs = [cluster.submit(job("web", **fields)).job for fields in ({}, {"queue": "spot"})]
    assert [(each.queue, each.node_pool) for each in jobs] == [("own", "gpu"), ("spot", "gpu")]


def test_only_an_operator_goes_around_a_namespaces_queues(cluster, limited):
    limited()
    ann = ActingCluster(cluster, Actor(role="user", user="ann", namespaces=["default"]))
    with pytest.raises(InvalidJob, match="a system job is in no queue"):
        ann.submit(job("everywhere", type="system"))
    assert cluster.submit(job("everywhere", type="system")).job.queue == ""


@pytest.mark.parametrize(("most", "usual"), [(20, 20), (60, 50)])
def test_a_lower_max_priority_is_the_default(cluster, most, usual):
    cluster.apply_namespace(Namespace(name="default", max_priority=most))
    jobs = [cluster.submit(job("web", **fields)).job for fields in ({}, {}, {"priority": 10})]
    assert [(each.priority, each.version) for each in jobs] == [(usual, 0), (usual, 0), (10, 1)]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [({"queue": "other"}, "only the queues: own, spot"), ({"priority": 61}, "at most 60")],
)
def test_a_namespaces_limits_hold_on_every_path(cluster, limited, fields, problem):
    fields |= {"node_pool": "gpu"}
    cluster.submit(job("web", **fields))
    cluster.submit(job("web", 2, **fields))
    cluster.submit(job("each", type="batch", parameterized=Parameterized(), **fields))
    cluster.submit(job("nightly", type="batch", periodic=Periodic(crons=["@daily"]), **fields))
    cluster.submit(job("stopped", **fields))
    cluster.stop_job("stopped")
    limited()
    new, before = job("new", **fields), cluster.index
    for write, *arguments in [
        *((each, new) for each in (cluster.submit, cluster.place, cluster.plan, cluster.validate)),
        (lambda: cluster.adopt(new, node="a"),),
        (cluster.revert_job, "web", 0),
        (cluster.scale_job, "web", "main", 3),
        (cluster.start_job, "stopped"),
        (cluster.dispatch, "each"),
        (cluster.force_launch, "nightly"),
    ]:
        with pytest.raises(InvalidJob, match=problem):
            write(*arguments)
    assert cluster.index == before
