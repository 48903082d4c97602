"""Which changes to a service job are made in place, and how the others are carried out."""

import pytest
from attrs import evolve

from steppe import mock
from steppe.structs import (
    Affinity,
    Constraint,
    DeviceRequest,
    EphemeralDisk,
    Lifecycle,
    MigrateStrategy,
    Network,
    Port,
    Queue,
    Resources,
    RestartPolicy,
    Spread,
    UpdateStrategy,
    VolumeRequest,
)
from steppe.structs.codec.essence import is_destructive
from steppe.structs.plan import GroupChanges
from support import cluster as plain
from support.lifecycle import (
    AT_ONCE,
    UNNEEDED,
    UPDATING,
    add_nodes,
    assert_at_rest,
    changed,
    deploy,
    fate,
    ids,
    indexes,
    live,
    patient,
    process,
    report,
    retries,
    run,
    seconds,
    service,
    set_status,
    touched,
)

JOB = service()
(TASK,) = JOB.groups[0].tasks
CHECK = {"Type": "tcp", "Interval": 10**10, "Timeout": 10**9}
X86 = ("${attr.arch}", "=", "x86")


def group(**fields):
    return mock.with_group(JOB, **fields)


def task(**fields):
    return mock.with_task(JOB, **fields)


def resources(**fields):
    return mock.with_resources(JOB, **fields)


def network(**fields):
    return group(networks=[evolve(JOB.groups[0].networks[0], **fields)])


def port(**fields):
    return network(ports=[evolve(Port("http"), **fields), Port("admin")])


def services(**fields):
    return {"Services": [{"Name": "web", **fields}]}


DESTRUCTIVE = {
    "task added": group(tasks=[TASK, evolve(TASK, name="other")]),
    "task renamed": task(name="other"),
    "driver": task(driver="mock_driver"),
    "user": task(user="nobody"),
    "config": changed(JOB),
    "env": task(env={"FOO": "baz"}),
    "lifecycle": task(lifecycle=Lifecycle("prestart")),
    "artifacts": task(extra={"Artifacts": [{"GetterSource": "https://example.com/a"}]}),
    "templates": task(extra={"Templates": [{"EmbeddedTmpl": "hello"}]}),
    "vault": task(extra={"Vault": {"Role": "web"}}),
    "an empty vault block": task(extra={"Vault": {}}),
    "task consul": task(extra={"Consul": {"Namespace": "web"}}),
    "group consul": group(extra={"Consul": {"Namespace": "web"}}),
    "secrets": task(extra={"Secrets": [{"Name": "db"}]}),
    "identity": task(extra={"Identity": {"Env": True}}),
    "further identities": task(extra={"Identities": [{"Name": "aws"}]}),
    "csi plugin": task(extra={"CSIPluginConfig": {"ID": "ebs"}}),
    "volume mounts": task(extra={"VolumeMounts": [{"Volume": "data"}]}),
    "logs disabled": task(extra={"LogConfig": {"Disabled": True}}),
    "job meta": evolve(JOB, meta={"owner": "ops"}),
    "group meta": group(meta={"tier": "1"}),
    "task meta": task(meta={"foo": "baz"}),
    "cpu": resources(cpu=501),
    "cores": task(resources=Resources(cores=1, memory=256)),
    "memory": resources(memory=257),
    "memory_max": resources(memory_max=512),
    "devices": resources(devices=[DeviceRequest("gpu")]),
    "disk size": group(disk=EphemeralDisk(size=151)),
    "disk sticky": group(disk=EphemeralDisk(size=150, sticky=True)),
    "disk migrate": group(disk=EphemeralDisk(size=150, migrate=True)),
    "volumes": group(volumes={"data": VolumeRequest(source="data")}),
    "connect": group(extra=services(Connect={"Native": True})),
    "group render_templates": group(restart=RestartPolicy(render_templates=True)),
    "task render_templates": task(restart=RestartPolicy(render_templates=True)),
    "network mode": network(mode="bridge"),
    "bandwidth": network(mbits=10),
    "hostname": network(extra={"Hostname": "web"}),
    "dns": network(extra={"DNS": {"Servers": ["192.0.2.53"]}}),
    "port label": port(label="grpc"),
    "static port": port(static=80),
    "port mapping": port(to=80),
    "host network": port(host_network="public"),
    "task network": resources(networks=[Network(mbits=10)]),
}
IN_PLACE = {
    "count": group(count=2),
    "priority": touched(JOB),
    "job constraints": evolve(JOB, constraints=[Constraint(*X86)]),
    "group constraints": group(constraints=[Constraint(*X86)]),
    "task constraints": task(constraints=[Constraint(*X86)]),
    "job affinities": evolve(JOB, affinities=[Affinity(*X86)]),
    "group affinities": group(affinities=[Affinity(*X86)]),
    "task affinities": task(affinities=[Affinity(*X86)]),
    "job spreads": evolve(JOB, spreads=[Spread("${node.datacenter}")]),
    "group spreads": group(spreads=[Spread("${node.datacenter}")]),
    "datacenters": evolve(JOB, datacenters=["dc*"]),
    "pool": evolve(JOB, node_pool="all"),
    "group services": group(extra=services(Tags=["new"])),
    "task checks": task(extra=services(PortLabel="http", Checks=[CHECK])),
    "kill timeout": task(kill_timeout=seconds(20)),
    "log rotation": task(extra={"LogConfig": {"MaxFiles": 3}}),
    "update": group(update=UpdateStrategy(max_parallel=3)),
    "migrate": group(migrate=MigrateStrategy(max_parallel=3)),
    "reschedule": group(reschedule=retries(5)),
    "disconnect": group(disconnect=patient()),
    "restart": group(restart=RestartPolicy(attempts=1)),
    "meta that the task overrides": group(meta={"foo": "hidden"}),
    "meta that only moves": evolve(group(meta=JOB.meta), meta={}),
    "the order of ports": network(ports=[Port("admin"), Port("http")]),
    "an empty list of templates": task(extra={"Templates": []}),
}


@pytest.mark.parametrize("new", DESTRUCTIVE.values(), ids=DESTRUCTIVE)
def test_a_change_that_tasks_would_notice_is_destructive_in_both_directions(new):
    assert is_destructive(JOB, new, "web")
    assert is_destructive(new, JOB, "web")
    assert not is_destructive(new, touched(new), "web")


def test_any_other_change_is_made_in_place(harness):
    add_nodes(harness, "a", "b")
    (old,) = deploy(harness, JOB)
    for version, (name, new) in enumerate(IN_PLACE.items(), 1):
        now = run(harness, new)[0]
        assert (now.id, now.job.version, now.client_status) == (old.id, version, "running"), name
        assert (now.node_id, now.resources) == (old.node_id, old.resources), name
    assert_at_rest(harness)


def test_an_update_in_place_keeps_devices_and_cores_on_a_full_node(harness):
    add_nodes(harness, "a", cores=4, devices=[mock.gpus(2)])
    wants = Resources(cores=1, memory=3968, devices=[DeviceRequest("gpu")])
    job = mock.with_task(service(2), resources=wants)
    old = deploy(harness, job)
    new = run(harness, touched(job))
    assert [each.job.version for each in new] == [1, 1]
    assert [(a.id, a.resources) for a in new] == [(a.id, a.resources) for a in old]


def test_with_no_deployment_everything_is_replaced_at_once_under_the_same_names(harness):
    add_nodes(harness, "a", "b")
    old = deploy(harness, service(3))
    new = run(harness, changed(service(3, update=AT_ONCE)))
    assert {fate(harness, each) for each in old} == {("stop", "running", UPDATING)}
    assert [(a.name, a.previous_allocation) for a in new] == [(a.name, a.id) for a in old]
    assert [harness.state.allocation(a.id).next_allocation for a in old] == [a.id for a in new]
    assert_at_rest(harness)


def test_only_the_group_that_changed_is_replaced(harness):
    add_nodes(harness, "a")
    job = evolve(JOB, groups=[evolve(JOB.groups[0], name=name) for name in ("api", "web")])
    old = deploy(harness, job)
    new = run(harness, changed(job))
    assert {each.group: each.id in ids(old) for each in new} == {"api": False, "web": True}
    assert {each.job.version for each in new} == {1}


@pytest.mark.parametrize(
    ("other_node", "fields"),
    [
        pytest.param({"datacenter": "dc2"}, {"datacenters": ["dc2"]}, id="datacenter"),
        pytest.param({"pool": "gpu"}, {"node_pool": "gpu"}, id="pool"),
        pytest.param({}, {"constraints": [Constraint("${node.unique.name}", "=", "b")]}, id="rule"),
    ],
)
def test_an_allocation_moves_when_its_node_no_longer_suits(harness, other_node, fields):
    add_nodes(harness, "a")
    (old,) = deploy(harness, JOB)
    add_nodes(harness, "b", **other_node)
    (new,) = run(harness, evolve(JOB, **fields))
    assert (new.node_name, new.previous_allocation) == ("b", old.id)
    assert fate(harness, old) == ("stop", "running", UPDATING)
    assert_at_rest(harness)


def test_an_allocation_is_no_obstacle_to_itself(harness):
    add_nodes(harness, "a")
    old = deploy(harness, JOB)
    (new,) = run(harness, group(constraints=[Constraint(operator="distinct_hosts")]))
    assert ({new.id}, new.job.version) == (ids(old), 1)


def test_an_ineligible_node_takes_an_update_in_place(harness):
    add_nodes(harness, "a")
    (old,) = deploy(harness, JOB)
    harness.cluster.set_node_eligibility("a", False)
    assert [(a.id, a.job.version) for a in run(harness, touched(JOB))] == [(old.id, 1)]


def test_an_initializing_node_delays_only_an_update_in_place(harness):
    add_nodes(harness, "a")
    (old,) = deploy(harness, JOB)
    add_nodes(harness, "b")
    set_status(harness, "a", "initializing")
    assert run(harness, touched(JOB)) == [old]
    set_status(harness, "a", "ready")
    assert [(a.id, a.job.version) for a in live(harness)] == [(old.id, 1)]
    set_status(harness, "a", "initializing")
    assert [each.node_name for each in run(harness, changed(JOB))] == ["b"]
    assert {each.status for each in harness.evals} == {"complete"}


def test_the_old_version_keeps_running_until_its_successor_has_a_node(harness):
    add_nodes(harness, "a")
    old = deploy(harness, service(3))
    new = run(harness, mock.with_resources(service(3, update=AT_ONCE), cpu=2500))
    assert [each.job.version for each in new] == [1, 0, 0]
    assert new[1:] == old[1:]
    assert harness.state.job_summary("app")["web"].queued == 2
    assert_at_rest(harness)
    add_nodes(harness, "b", "c")
    assert [each.job.version for each in live(harness)] == [1, 1, 1]


def test_destructive_updates_get_room_before_new_allocations(harness):
    add_nodes(harness, "a")
    deploy(harness, service(2))
    new = run(harness, mock.with_resources(service(4, update=AT_ONCE), cpu=1900))
    assert [(each.index, each.job.version) for each in new] == [(0, 1), (1, 1)]


def test_surplus_is_stopped_and_not_updated(harness):
    add_nodes(harness, "a")
    old = deploy(harness, service(3))
    assert indexes(run(harness, changed(service(2, update=AT_ONCE)))) == [0, 1]
    assert [fate(harness, each)[2] for each in old] == [UPDATING, UPDATING, UNNEEDED]


@pytest.mark.parametrize(
    ("disk", "eligible", "node"),
    [
        pytest.param(EphemeralDisk(), True, "b", id="plain"),
        pytest.param(EphemeralDisk(sticky=True), True, "a", id="sticky"),
        pytest.param(EphemeralDisk(migrate=True), True, "a", id="migrating"),
        pytest.param(EphemeralDisk(sticky=True), False, "b", id="sticky does not insist"),
    ],
)
@pytest.mark.parametrize("cause", ["update", "failure"])
def test_a_sticky_disk_prefers_the_previous_node(harness, cause, disk, eligible, node):
    job = group(disk=disk, affinities=[Affinity("${node.unique.name}", "=", "b", 100)])
    add_nodes(harness, "a")
    old = deploy(harness, job)
    add_nodes(harness, "b")
    harness.cluster.set_node_eligibility("a", eligible)
    if cause == "update":
        run(harness, changed(job))
    else:
        report(harness, old, "failed")
        harness.advance("5s")
    assert [(a.node_name, a.previous_allocation) for a in live(harness)] == [(node, old[0].id)]


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        pytest.param(None, GroupChanges(ignore=3), id="nothing to do"),
        pytest.param(service(5), GroupChanges(place=2, in_place=3), id="more"),
        pytest.param(service(1), GroupChanges(stop=2, in_place=1), id="fewer"),
        pytest.param(service(0), GroupChanges(stop=3), id="none"),
        pytest.param(changed(service(4)), GroupChanges(place=1, destructive=3), id="changed"),
        pytest.param(service(9), GroupChanges(place=6, in_place=3), id="more than fit"),
        pytest.param(evolve(service(3), stop=True), GroupChanges(stop=3), id="stopped"),
    ],
)
def test_annotations_count_what_the_plan_wants(harness, new, expected):
    add_nodes(harness, "a")
    job = harness.state.upsert_job(service(3))
    process(harness, job)
    process(harness, harness.state.upsert_job(new) if new else job, annotate=True)
    assert [each.annotations for each in harness.plans] == [None, {"web": expected}]


def test_annotations_count_migrations(harness):
    add_nodes(harness, "a")
    first, _ = deploy(harness, service(2))
    harness.state.upsert_alloc(evolve(first, migrate=True))
    process(harness, first.job, annotate=True)
    assert harness.plans[-1].annotations == {"web": GroupChanges(migrate=1, ignore=1)}


@pytest.mark.parametrize("queue", ["", "q"])
def test_an_update_that_finds_no_node_holds_up_none_that_has_its_own_room(cluster, queue):
    def version(image):
        at_once = {"update": UpdateStrategy(max_parallel=0)}
        return plain.job("web", 2, cpu=3000, config={"image": image}, group=at_once, queue=queue)

    cluster.register_nodes(plain.node(name, simulated=True) for name in "ab")
    cluster.apply_queues([Queue(name="q")])
    plain.run(cluster, version(1))
    cluster.set_node_eligibility("a", False)
    plain.run(cluster, version(2))
    assert {a.node_name: a.job.version for a in plain.live(cluster, "web")} == {"a": 0, "b": 1}
