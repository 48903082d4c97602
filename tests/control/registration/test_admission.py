"""A namespace's restrictions and the default queue, on every way in."""

from datetime import timedelta

import attrs
import pytest

from steppe.structs import (
    Affinity,
    Allotment,
    AllowList,
    Constraint,
    HostVolume,
    InvalidInput,
    Namespace,
    NamespaceCapabilities,
    Network,
    NodePool,
    Parameterized,
    Periodic,
    Queue,
    Report,
    Resources,
    Spread,
    UpdateStrategy,
    job_from_api,
)
from support.cluster import job, live, node, run
from support.queues import add_nodes, configure, queue, task

NO_EXEC = NamespaceCapabilities(disabled_task_drivers=["exec"])
HOURLY = Periodic(crons=["0 * * * *"])


def restrict(cluster, **fields):
    cluster.apply_namespace(Namespace(name="default", **fields))


def with_task(spec, **fields):
    (group,) = spec.groups
    tasks = [attrs.evolve(group.tasks[0], **fields)]
    return attrs.evolve(spec, groups=[attrs.evolve(group, tasks=tasks)])


def refusal(cluster, act, *arguments):
    index = cluster.index
    with pytest.raises(InvalidInput) as caught:
        act(*arguments)
    assert cluster.index == index
    return str(caught.value)


@pytest.fixture
def earlier(cluster):
    """A cluster with jobs of every sort from before any rule."""
    add_nodes(cluster, 8)
    run(cluster, job("web"), job("web", 2), job("off"))
    run(cluster, job("cron", type="batch", periodic=HOURLY))
    run(cluster, job("form", type="batch", parameterized=Parameterized()))
    cluster.stop_job("off")
    cluster.settle()
    return cluster


WAYS_IN = {
    "submit": lambda c: c.submit(job("new")).job,
    "submit_all": lambda c: c.submit_all([job("new")])[0].job,
    "place": lambda c: c.place(job("new")).job,
    "plan": lambda c: c.plan(job("new")).job,
    "revert": lambda c: c.revert_job("web", 0).job,
    "start": lambda c: c.start_job("off").job,
    "scale": lambda c: c.scale_job("web", "main", 3).job,
    "dispatch": lambda c: c.dispatch("form").job,
    "force": lambda c: c.force_launch("cron").job,
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_restriction_holds_on_every_way_in(earlier, way):
    restrict(earlier, capabilities=NO_EXEC)
    assert 'does not allow the driver "exec"' in refusal(earlier, WAYS_IN[way], earlier)


@pytest.mark.parametrize("way", WAYS_IN)
def test_the_default_queue_is_given_on_every_way_in(earlier, way):
    earlier.apply_queues([queue("rest")])
    configure(earlier, default_queue="rest")
    assert WAYS_IN[way](earlier).queue == "rest"


def test_a_new_default_queue_names_the_jobs_that_are_outside_it(earlier, caplog):
    earlier.apply_queues([queue("rest")])
    for margin in (1, 2):
        configure(earlier, default_queue="rest", reclaim_margin=margin)
    (message,) = caplog.messages
    assert message.endswith("until they next change: web")


def test_a_forbidden_service_is_named_and_can_still_shrink_and_stop(earlier, caplog):
    restrict(earlier, capabilities=NO_EXEC)
    assert caplog.messages[0].endswith("until they are stopped: cron, form, web")
    earlier.scale_job("web", "main", 1)
    earlier.settle()
    assert len(live(earlier, "web")) == 1
    earlier.stop_job("web")
    earlier.settle()
    assert live(earlier, "web") == []


def test_a_forbidden_periodic_job_skips_its_launches_until_it_is_allowed(earlier, advance, caplog):
    restrict(earlier, capabilities=NO_EXEC)
    advance(earlier, hours=1)
    assert earlier.jobs(parent_id="cron") == []
    assert caplog.messages[-1].startswith('job "cron" skipped a launch: groups[0].tasks[0].driver')
    restrict(earlier)
    advance(earlier, hours=1)
    assert len(earlier.jobs(parent_id="cron")) == 1


def test_the_children_of_a_parent_from_before_the_default_queue_keep_its_limit(cluster, advance):
    add_nodes(cluster, 8)
    run(cluster, task("cron", "", periodic=HOURLY))
    cluster.apply_queues([queue("rest", limit=1)])
    configure(cluster, default_queue="rest")
    advance(cluster, hours=3)
    assert (len(cluster.jobs(parent_id="cron")), len(live(cluster, None))) == (3, 1)


def test_an_automatic_revert_does_not_bring_back_what_is_forbidden(cluster, advance):
    cluster.register_nodes([node("a"), node("b")])
    spec = job("web", update=UpdateStrategy(auto_revert=True))
    for each, healthy in ((spec, True), (with_task(spec, driver="docker"), False)):
        run(cluster, each)
        restrict(cluster, capabilities=NO_EXEC)
        cluster.report([Report(live(cluster, "web")[-1].id, "running", healthy)])
        advance(cluster, minutes=11)
    assert cluster.job("web").version == 1
    assert 'does not allow the driver "exec"' in cluster.deployments("web")[-1].status_description


@pytest.mark.parametrize(
    ("lists", "spec", "refused"),
    [
        ({"enabled_task_drivers": ["docker"]}, job("j"), 'driver "exec"'),
        ({"enabled_task_drivers": ["exec"]}, job("j"), None),
        ({"disabled_task_drivers": ["Raw-Exec"]}, with_task(job("j"), driver="raw_exec"), "raw"),
        ({"enabled_task_drivers": ["exec"], "disabled_task_drivers": ["exec"]}, job("j"), "exec"),
        ({"disabled_network_modes": ["host"]}, job("j"), None),
        ({"disabled_network_modes": ["host"]}, job("j", group={"networks": [Network()]}), "host"),
        (
            {"enabled_network_modes": ["bridge"]},
            with_task(job("j"), resources=Resources(networks=[Network()])),
            'network mode "host"',
        ),
    ],
)
def test_capabilities(cluster, lists, spec, refused):
    restrict(cluster, capabilities=NamespaceCapabilities(**lists))
    if refused:
        assert refused in refusal(cluster, cluster.submit, spec)
    else:
        assert cluster.submit(spec).job.version == 0


@pytest.mark.parametrize(
    ("pools", "taken"),
    [
        (AllowList(), "default gpu-a web all"),
        (AllowList(allowed=[]), "default"),
        (AllowList(allowed=["gpu-*"]), "gpu-a"),
        (AllowList(allowed=["*a*"]), "default gpu-a"),
        (AllowList(allowed=["*"]), "default gpu-a web all"),
        (AllowList(default="web", allowed=["all"]), "web all"),
        (AllowList(denied=["gpu-*"]), "default web"),
    ],
)
def test_the_pools_that_a_namespace_allows(connect, pools, taken):
    for name in ("gpu-a", "web"):
        connect().apply_node_pool(NodePool(name=name))
    restrict(connect(), node_pools=pools)
    cluster = connect()
    for name in ("default", "gpu-a", "web", "all"):
        if name in taken.split():
            assert cluster.submit(job(name, node_pool=name)).job.node_pool == name
        else:
            assert f'pool "{name}"' in refusal(cluster, cluster.submit, job(name, node_pool=name))


def test_only_a_job_that_names_no_pool_gets_the_namespaces(connect):
    cluster = connect()
    cluster.register_nodes([node("a"), node("b", pool="gpu")])
    cluster.apply_queues([queue("rest")])
    configure(cluster, default_queue="rest")
    run(cluster, job("old"))
    restrict(cluster, node_pools=AllowList(default="gpu"))
    tasks = [{"Name": "t", "Driver": "exec"}]
    read = job_from_api(
        {"ID": "read", "NodePool": "", "TaskGroups": [{"Name": "g", "Tasks": tasks}]}
    )
    run(cluster, job("built"), read, job("named", node_pool="default"))
    reopened = connect()
    run(reopened, attrs.evolve(reopened.job("old"), priority=60))
    assert {each.id: (each.node_pool, each.queue) for each in reopened.jobs()} == {
        "built": ("gpu", ""),
        "read": ("gpu", ""),
        "named": ("default", "rest"),
        "old": ("default", "rest"),
    }


def test_a_host_volume_keeps_to_its_namespaces_pools(cluster):
    cluster.register_nodes([node("a", pool="gpu")])
    restrict(cluster, node_pools=AllowList(denied=["gpu"]))
    volume = HostVolume(name="data", node_id="a")
    assert 'node pool "gpu"' in refusal(cluster, cluster.register_volume, volume)


def test_vault_and_consul_clusters_are_given_and_restricted(cluster):
    lists = AllowList(default="team", allowed=["shared"])
    restrict(cluster, vault=lists, consul=lists)
    services = [{"Name": "a"}, {"Name": "b", "Cluster": "team"}]
    group = {"extra": {"Consul": {"Cluster": "shared"}, "Services": services}}
    spec = with_task(job("j", group=group), extra={"Vault": {}})
    (stored,) = cluster.submit(spec).job.groups
    assert [each["Cluster"] for each in stored.extra["Services"]] == ["shared", "team"]
    assert stored.tasks[0].extra["Vault"] == {"Cluster": "team"}
    assert cluster.submit(spec).job.version == 0
    for extra in ({"Vault": {"Cluster": "x"}}, {"Services": [{"Name": "c", "Cluster": "x"}]}):
        assert 'cluster "x"' in refusal(cluster, cluster.submit, with_task(spec, extra=extra))


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"node_pools": AllowList(allowed=["a"], denied=["b"])}, "not both"),
        ({"vault": AllowList(default="a", denied=["*"])}, "vault.default: is denied"),
        ({"node_pools": AllowList(denied=["a, b"])}, "must be a name"),
        ({"capabilities": NamespaceCapabilities(disabled_task_drivers=["exec "])}, "letters"),
        ({"node_pools": AllowList(allowed="gpu")}, "must be a sequence"),
        ({"capabilities": NamespaceCapabilities(disabled_network_modes=["hots"])}, "must be host"),
    ],
)
def test_a_restriction_that_could_not_hold_is_refused(cluster, fields, fault):
    assert fault in refusal(cluster, lambda: restrict(cluster, **fields))


def test_no_job_uses_the_default_queues_pool_past_its_limit(cluster, caplog):
    add_nodes(cluster, 8)
    cluster.register_nodes([node("apart", pool="other")])
    cluster.apply_queues([queue("top", limit=1), queue("rest", parent="top")])
    configure(cluster, default_queue="rest")
    assert "name one pool" in refusal(cluster, cluster.submit, task("a", "", node_pool="all"))
    for kind in ("system", "sysbatch"):
        assert "GPUs would pass" in refusal(cluster, cluster.submit, task("a", "", type=kind))
    run(cluster, job("logs", type="system", node_pool="all"), job("far", node_pool="other"))
    run(cluster, task("cards", "", type="system", node_pool="other"))
    assert [len(live(cluster, each)) for each in ("logs", "far")] == [2, 1]
    assert caplog.messages == []


def test_a_system_job_is_told_that_the_default_queue_does_not_limit_it(cluster, caplog):
    cluster.apply_queues([Queue(name="rest", cpu=Allotment(limit=100))])
    configure(cluster, default_queue="rest")
    cluster.submit(job("logs", type="system"))
    assert "the default queue's cpu limit does not bound it" in caplog.text


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        (job("j", region="eu"), "region"),
        (job("j", extra={"Multiregion": {}}), "multiregion"),
        (job("j", update=UpdateStrategy(stagger=timedelta(minutes=1))), "groups[0].update.stagger"),
        (job("j", group={"networks": [Network(mbits=10)]}), "groups[0].networks[0].mbits"),
        (job("j", affinities=[Affinity("${mtea.rack}", "=", "a")]), "affinities[0].attribute"),
        (job("j", spreads=[Spread("node.datacenter")]), "spreads[0].attribute"),
        (job("j", type="sysbatch", spreads=[Spread("${node.datacenter}")]), "spreads"),
        (
            job("j", 2, type="sysbatch", constraints=[Constraint(operator="distinct_hosts")]),
            "constraints[0]",
        ),
        (with_task(job("j"), resources=Resources(memory_max=900)), "memory_max"),
        (
            with_task(job("j"), resources=Resources(extra={"NUMA": {"Affinity": "require"}})),
            "groups[0].tasks[0].resources.numa",
        ),
    ],
)
def test_a_setting_with_no_effect_is_named_once(cluster, caplog, spec, path):
    cluster.place(spec)
    (message,) = caplog.messages
    assert message.startswith(f'job "j": {path}: ')
    assert "no effect" in message


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"constraints": [Constraint("attr.kernel.name", "!=", "linux")]}, "${attr.kernel.name}"),
        ({"type": "batch", "periodic": Periodic(crons=["0 0 1 1 * 2020"])}, "will never launch"),
    ],
)
def test_a_setting_that_cannot_do_what_it_seems_to_is_named(cluster, caplog, fields, words):
    cluster.submit(job("j", **fields))
    (message,) = caplog.messages
    assert words in message
