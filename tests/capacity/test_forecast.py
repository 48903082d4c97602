"""The forecast and the scheduler agree where features meet."""

from datetime import timedelta

import pytest
from attrs import evolve

from steppe.structs import (
    Allotment,
    Capability,
    ClusterLimit,
    Constraint,
    CSIVolume,
    Gang,
    Level,
    Network,
    Port,
    Queue,
    Resources,
    SchedulerConfig,
    Topology,
    TopologyRule,
    UpdateStrategy,
    VolumeRequest,
    nodes_from_entries,
)
from support.capacity import array, group, job, of, shape

ONE_PER_ZONE = Constraint("${meta.zone}", "distinct_property")
TWO_PER_ZONE = evolve(ONE_PER_ZONE, value="2")
BY_ZONE = Topology(name="t", levels=[Level("zone", "zone")])
IN_ONE_ZONE = TopologyRule("t", required="zone")
APART = Constraint(operator="distinct_hosts")
WRITER = {"type": "csi", "access_mode": "single-node-writer", "attachment_mode": "file-system"}


def zone(name, *shapes, plugin=None, **more):
    disks = {"topology": {"zone": name}, **(plugin or {})}
    fields = {"meta": {"zone": name}, "csi_plugins": {"disks": disks}}
    return array(name, *shapes, node=fields | more.pop("node", {}), **more)


def add_node(cloud, name="own", cpu=4000, **fields):
    entry = {"name": name, "cpu": cpu, "memory": 8192, "disk": 9000, "simulated": True}
    cloud.cluster.register_nodes(nodes_from_entries([entry | fields]))
    cloud.cluster.settle()


def add_volumes(cloud, zones, mode="single-node-writer"):
    """`zones` has each volume's zone, or None, by its name."""
    add_node(cloud, "tiny", 1, csi_plugins={"disks": {}})
    for name, home in zones.items():
        fields = {"capabilities": [Capability(mode)], "topologies": [{"zone": home}] * bool(home)}
        cloud.cluster.register_volume(CSIVolume(id=name, plugin_id="disks", **fields))


def mounting(source, **fields):
    return {"v": VolumeRequest(source=source, **fields)}


def changed(work):
    """The same group, in a version that replaces its allocations."""
    return evolve(work, tasks=[evolve(work.tasks[0], env={"new": "yes"})])


def grow(cloud):
    """Start and boot nodes until no more are wanted. Return each round's, and what is unmet."""
    rounds = []
    while (plan := cloud.scale()).start:
        rounds.append([node.name for node in plan.start])
        assert (cloud.starts(), len(rounds) < 9) == ([], True)
        cloud.boot()
    assert cloud.capacity.status().claims == {}
    return rounds, [(each.group, each.count, each.reason) for each in plan.unmet]


def where(cloud, name):
    return sorted(cloud.running(name))


# Volumes


@pytest.mark.parametrize("gang", [None, Gang()], ids=["plain", "gang"])
def test_each_index_gets_a_node_in_the_zone_of_its_volume(cloud, gang):
    cloud.has(zone("a", shape("s", 4, 1)), zone("b", shape("s", 4, 2)))
    add_volumes(cloud, {"d[0]": "b", "d[1]": "a", "d[2]": "b"})
    cloud.run(job("j", group(count=3, volumes=mounting("d", per_alloc=True, **WRITER)), gang=gang))
    assert (grow(cloud), where(cloud, "j")) == (([["a-1", "b-1"]], []), ["a-1", "b-1", "b-1"])


def test_indexes_whose_volumes_are_missing_are_each_told_so_and_hold_up_no_other(cloud):
    cloud.has(zone("a"))
    add_volumes(cloud, {"d[1]": "a"})
    cloud.run(job("j", group(count=3, cpu=3000, volumes=mounting("d", per_alloc=True, **WRITER))))
    assert grow(cloud) == ([["a-1"]], [("g", 1, "no_match")] * 2)
    first, last = cloud.scale().unmet
    assert ('"d[0]"' in first.detail, '"d[2]"' in last.detail) == (True, True)


def test_an_elastic_gang_takes_its_minimum_from_the_indexes_that_can_have_nodes(cloud):
    cloud.has(zone("a", max_count=0), zone("b"))
    add_volumes(cloud, {"d[0]": "a", "d[1]": "b", "d[2]": "b"})
    work = group(count=3, min_count=2, volumes=mounting("d", per_alloc=True, **WRITER))
    cloud.run(job("j", work, gang=Gang()))
    assert (grow(cloud), where(cloud, "j")) == (([["b-1"]], [("g", 1, "limit")]), ["b-1"] * 2)


def test_indexes_with_volumes_of_their_own_still_get_the_cheapest_mix(cloud):
    cloud.has(zone("a", shape("small", 4, 0.20), shape("large", 16, 0.64)))
    add_volumes(cloud, {f"d[{n}]": None for n in range(18)})
    cloud.run(job("j", group(count=18, volumes=mounting("d", per_alloc=True, **WRITER))))
    cloud.scale()
    assert cloud.shapes() == {"large": 1, "small": 1}


@pytest.mark.parametrize(
    ("mode", "nodes"), [("single-node-writer", 1), ("multi-node-multi-writer", 4)]
)
def test_a_volume_gets_nodes_for_only_as_many_writers_as_it_takes(cloud, mode, nodes):
    cloud.has(zone("a"))
    add_volumes(cloud, {"d": None}, mode)
    volumes = mounting("d", **WRITER | {"access_mode": mode})
    cloud.run(*(job(name, group(cpu=3000, volumes=volumes)) for name in "jklm"))
    details = [each.detail for each in cloud.capacity.plan().unmet]
    assert details == ['CSI volume "d" has its one writer'] * (4 - nodes)
    assert [len(each) for each in grow(cloud)[0]] == [nodes]


def test_a_plugins_limit_on_volumes_spreads_the_indexes(cloud):
    cloud.has(zone("a", plugin={"max_volumes": 2}))
    add_volumes(cloud, {f"d[{n}]": None for n in range(3)})
    cloud.run(job("j", group(count=3, volumes=mounting("d", per_alloc=True, **WRITER))))
    assert grow(cloud) == ([["a-1", "a-2"]], [])


@pytest.mark.parametrize("terms", [{"sticky": True}, {"access_mode": "single-node-single-writer"}])
def test_a_host_volume_that_is_not_shared_takes_a_node_for_each(cloud, terms):
    cloud.has(array("a", node={"host_volumes": {"d": {"path": "/d"}}}))
    cloud.run(job("j", group(count=3, volumes=mounting("d", **terms))))
    assert grow(cloud) == ([["a-1", "a-2", "a-3"]], [])


def test_no_node_is_started_for_an_index_that_sticks_to_another(cloud):
    cloud.has(array("a", node={"host_volumes": {"d": {"path": "/d"}}}))
    cloud.run(job("j", group(volumes=mounting("d", sticky=True))))
    grow(cloud)
    cloud.cluster.set_node_status("a-1", "down")
    assert grow(cloud.at(1)) == ([], [("g", 1, "no_match")])
    assert "on a-1" in cloud.scale().unmet[0].detail


def test_a_controller_that_only_a_template_has_serves_no_other_array(cloud):
    needy = {"requires_controller": True}
    cloud.has(zone("a", plugin=needy), zone("b", plugin=needy | {"controller": True}))
    add_volumes(cloud, {"d": None})
    cloud.run(job("j", group(volumes=mounting("d", **WRITER))))
    assert (grow(cloud), where(cloud, "j")) == (([["b-1"]], []), ["b-1"])


# What a slot replaces


@pytest.mark.parametrize("gang", [None, Gang()], ids=["plain", "gang"])
def test_an_update_takes_over_its_own_volume_in_another_pool(cloud, gang):
    cloud.has(zone("a"), zone("b", node={"pool": "p"}))
    add_volumes(cloud, {"d": None})
    for pool in ("default", "p"):
        work = group(volumes=mounting("d", **WRITER))
        cloud.run(job("j", work, type="service", node_pool=pool, gang=gang))
        rounds = grow(cloud)
    assert (rounds, where(cloud, "j")) == (([["b-1"]], []), ["b-1"])


@pytest.mark.parametrize(
    "rules",
    [
        {"cpu": 3000},
        {"constraints": [APART]},
        {"networks": [Network(ports=[Port("p", 80)])]},
        {"volumes": mounting("d", access_mode="single-node-single-writer")},
    ],
    ids=["room", "distinct", "port", "writer"],
)
def test_a_gang_that_is_replaced_whole_reuses_its_nodes(cloud, rules):
    cloud.has(array("a", max_count=3, node={"host_volumes": {"d": {"path": "/d"}}}))
    cloud.run(job("j", group(count=2, **rules), gang=Gang()))
    grow(cloud)
    cloud.run(job("j", changed(group(count=3, **rules)), gang=Gang()))
    assert (grow(cloud), where(cloud, "j")) == (([["a-3"]], []), ["a-1", "a-2", "a-3"])


def test_each_slot_of_an_update_frees_room_for_the_next(cloud):
    cloud.has(array("a")).run(job("j", group(count=2, cpu=2000)))
    grow(cloud)
    cloud.run(job("j", group(count=2, cpu=3000)))
    assert (grow(cloud), where(cloud, "j")) == (([["a-2"]], []), ["a-1", "a-2"])


@pytest.mark.parametrize(
    ("quota", "rounds", "nodes"),
    [(6000, [["a-1"]], ["a-1", "large"]), (4000, [], ["large", "small"])],
)
def test_a_slot_does_not_count_on_the_volume_that_another_keeps(cloud, quota, rounds, nodes):
    cloud.has(array("a", node={"host_volumes": {"d": {"path": "/d"}}}))
    volumes, update = (
        mounting("d", access_mode="single-node-single-writer"),
        UpdateStrategy(max_parallel=2),
    )
    for name, cpu in (("small", 1000), ("large", 4000)):
        add_node(cloud, name, cpu, host_volumes={"d": {"path": "/d"}})
    cloud.cluster.apply_queues([Queue(name="q", cpu=Allotment(quota=quota))])
    for cpu in (1000, 3000):
        work = group(count=2, cpu=cpu, volumes=volumes, update=update)
        cloud.run(job("j", work, type="service", queue="q"))
    assert (grow(cloud), where(cloud, "j")) == ((rounds, []), nodes)


def test_an_update_keeps_its_value_of_a_distinct_property(cloud):
    cloud.has(zone("a", shape("small", 2, 1), shape("large", 8, 4)))
    for cpu in (2000, 6000):
        cloud.run(job("j", group(cpu=cpu, constraints=[ONE_PER_ZONE])))
        rounds = grow(cloud)
    assert (rounds, where(cloud, "j")) == (([["a-2"]], []), ["a-2"])


@pytest.mark.parametrize("gang", [None, Gang()], ids=["plain", "gang"])
def test_an_update_is_charged_to_its_queue_less_what_it_replaces(cloud, gang):
    cloud.cluster.apply_queues([Queue(name="q", cpu=Allotment(limit=6000))])
    cloud.has(array("a"), array("b"))
    for name in "ab":
        cloud.run(job("j", group(count=2, cpu=3000), queue="q", gang=gang, constraints=of(name)))
        rounds = grow(cloud)
    assert (rounds, where(cloud, "j")) == (([["b-1", "b-2"]], []), ["b-1", "b-2"])


def test_a_gang_that_is_replaced_whole_may_leave_its_domain(cloud):
    cloud.cluster.apply_queues(topologies=[BY_ZONE])
    cloud.has(zone("a", max_count=1), zone("b", max_count=2))
    fields = {"gang": Gang(), "topology": IN_ONE_ZONE}
    for work in (group(cpu=3000), changed(group(count=2, cpu=3000))):
        cloud.run(job("j", work, **fields))
        rounds = grow(cloud)
    assert (rounds, where(cloud, "j")) == (([["b-1", "b-2"]], []), ["b-1", "b-2"])


def test_a_slot_is_drawn_to_the_domain_of_the_allocations_that_it_does_not_replace(cloud):
    cloud.cluster.apply_queues(topologies=[BY_ZONE])
    cloud.has(zone("a", max_count=1), zone("b")).run(job("j", group(count=2, cpu=3000)))
    grow(cloud)
    assert cloud.running("j") == ["a-1", "b-1"]
    work = group(count=2, cpu=3000, topology=IN_ONE_ZONE)
    cloud.run(job("j", changed(work)))
    assert (grow(cloud), where(cloud, "j")) == (([["b-2"]], []), ["b-1", "b-2"])


def test_a_slot_whose_zone_has_no_array_does_not_hold_up_the_next(cloud):
    cloud.has(zone("b"))
    for name in "ab":
        add_node(cloud, f"in-{name}", 1000, meta={"zone": name})
    for cpu in (1000, 3000):
        cloud.run(job("j", group(count=2, cpu=cpu, constraints=[ONE_PER_ZONE])))
    assert (grow(cloud)[0], where(cloud, "j")) == ([["b-1"]], ["b-1", "in-a"])


@pytest.mark.parametrize("rule", [None, IN_ONE_ZONE], ids=["plain", "new topology"])
def test_a_repair_during_a_canary_gets_a_node_for_the_earlier_version(cloud, rule):
    cloud.cluster.apply_queues(topologies=[BY_ZONE])
    cloud.has(array("a"), zone("b"))
    for name, own in (("a", None), ("b", rule)):
        work = group(cpu=3000, update=UpdateStrategy(canary=1), constraints=of(name), topology=own)
        cloud.run(job("j", work, type="service"))
        grow(cloud)
    cloud.cluster.set_node_status("a-1", "down")
    assert (grow(cloud.at(1)), where(cloud, "j")) == (([["a-2"]], []), ["a-2", "b-1"])


def test_a_paused_deployment_gets_no_nodes_until_it_is_resumed(cloud):
    cloud.has(array("a")).run(job("j", type="service"))
    (deployment,) = cloud.cluster.deployments("j")
    cloud.cluster.pause_deployment(deployment.id)
    assert grow(cloud.at(1)) == ([], [])
    cloud.cluster.resume_deployment(deployment.id)
    assert grow(cloud.at(2)) == ([["a-1"]], [])


# Queues


def test_evicted_work_gets_a_node(cloud):
    cloud.cluster.apply_queues([Queue(name="q")])
    cloud.has(array("a")).run(job("low", group(cpu=3000), queue="q"))
    grow(cloud)
    cloud.run(job("high", group(cpu=3000), queue="q", priority=90))
    assert (grow(cloud), where(cloud, "low")) == (([["a-2"]], []), ["a-2"])


def test_a_group_over_its_limit_does_not_hide_another_of_its_job(cloud):
    cloud.cluster.apply_queues([Queue(name="q", gpu=Allotment(limit=0))])
    cloud.has(array("a", shape("g", 4, gpus=1)))
    cloud.run(job("j", group("cards", gpus=1), group("plain"), queue="q"))
    assert (grow(cloud), where(cloud, "j")) == (([["a-1"]], []), ["a-1"])


@pytest.mark.parametrize(("shield", "nodes"), [(None, [["b-1"]]), (timedelta(hours=1), [])])
def test_work_that_may_preempt_to_stay_under_a_limit_gets_a_node(cloud, shield, nodes):
    limited = Queue(name="q", cpu=Allotment(limit=3000), preempt_min_runtime=shield)
    cloud.cluster.apply_queues([limited])
    cloud.has(array("a"), array("b")).run(job("low", group(cpu=3000), queue="q"))
    grow(cloud)
    cloud.run(job("high", group(cpu=3000), queue="q", priority=90, constraints=of("b")))
    assert (grow(cloud), len(cloud.running("high"))) == ((nodes, []), len(nodes))


def test_a_job_does_not_count_on_preempting_its_own_earlier_version(cloud):
    cloud.cluster.apply_queues([Queue(name="q", cpu=Allotment(limit=4000))])
    cloud.has(array("a"), array("b")).run(job("j", group(cpu=4000), queue="q", gang=Gang()))
    grow(cloud)
    work = group(count=2, min_count=1, cpu=3000, constraints=of("b"))
    cloud.run(job("j", work, queue="q", gang=Gang(), priority=90))
    assert grow(cloud) == ([["b-1"]], [])


def test_work_that_gets_no_node_is_not_taken_to_have_preempted(cloud):
    cloud.cluster.apply_queues([Queue(name="q", cpu=Allotment(limit=3000))])
    cloud.has(array("a"), array("b", max_count=0))
    cloud.run(job("low", group(count=2, cpu=3000), queue="q"))
    grow(cloud)
    cloud.run(job("high", group(cpu=3000), queue="q", priority=90, constraints=of("b")))
    assert grow(cloud) == ([], [("g", 1, "limit")])


@pytest.mark.parametrize(("limit", "started"), [(4000, ["fast-1"]), (2000, ["slow-1"]), (1999, [])])
def test_whole_cores_get_a_node_on_which_their_queue_can_pay_for_them(cloud, limit, started):
    cloud.cluster.apply_queues([Queue(name="q", cpu=Allotment(limit=limit))])
    cloud.has(array("fast", shape("s", 4, cpu=8000)), array("slow"))
    task = evolve(group().tasks[0], resources=Resources(cores=2))
    cloud.run(job("j", evolve(group(), tasks=[task]), queue="q"))
    assert (grow(cloud)[1], cloud.provider.started, cloud.running("j")) == ([], started, started)


def test_an_index_that_gets_no_node_leaves_its_queues_limit_to_the_next(cloud):
    cloud.cluster.apply_queues([Queue(name="q", cpu=Allotment(limit=6000))], topologies=[BY_ZONE])
    cloud.has(zone("a"), zone("b"))
    add_volumes(cloud, {"d[0]": "a", "d[1]": "b", "d[2]": "a"})
    volumes = mounting("d", per_alloc=True, **WRITER)
    cloud.run(job("j", group(count=3, cpu=3000, volumes=volumes, topology=IN_ONE_ZONE), queue="q"))
    assert (grow(cloud), where(cloud, "j")) == (([["a-1", "a-2"]], []), ["a-1", "a-2"])


# System jobs


@pytest.mark.parametrize(
    "rules",
    [
        {"constraints": [Constraint("${node.datacenter}", "distinct_property")]},
        {"volumes": mounting("only-there")},
        {"volumes": mounting("d", **WRITER)},
    ],
    ids=["distinct", "host volume", "writer"],
)
def test_a_system_job_that_would_not_land_takes_nothing_of_a_new_node(cloud, rules):
    cloud.has(zone("a"))
    add_volumes(cloud, {"d": None})
    add_node(cloud, csi_plugins={"disks": {}}, host_volumes={"only-there": {"path": "/d"}})
    cloud.run(job("s", group(cpu=2000, **rules), type="system"))
    cloud.run(job("j", group(cpu=3000)))
    assert (grow(cloud), where(cloud, "j")) == (([["a-1"]], []), ["a-1"])


@pytest.mark.parametrize(("count", "cpu", "nodes"), [(5, 2000, 3), (1, 3000, 2)])
def test_a_system_job_that_lands_once_is_charged_once(cloud, count, cpu, nodes):
    cloud.has(zone("a", shape("s", 4, 1), shape("dear", 4, 2)))
    cloud.run(job("s", group(cpu=2000, constraints=[ONE_PER_ZONE]), type="system"))
    cloud.run(job("j", group(count=count, cpu=cpu)))
    assert ([len(each) for each in grow(cloud)[0]], len(cloud.running("j"))) == ([nodes], count)


@pytest.mark.parametrize(
    ("daemon", "work", "words"),
    [
        ({"cpu": 2000}, {"cpu": 3000}, "2,000 of 4,000 MHz free beside its system jobs"),
        ({"cpu": 2000, "constraints": [TWO_PER_ZONE]}, {"cpu": 3000}, 'system job "s"'),
        ({"volumes": mounting("d", **WRITER)}, {"volumes": mounting("d", **WRITER)}, 'job "s"'),
        (
            {"volumes": mounting("h")},
            {"volumes": mounting("h", access_mode="single-node-single-writer")},
            "the only writer",
        ),
    ],
)
def test_no_node_is_started_for_work_that_a_system_job_would_bar(cloud, daemon, work, words):
    cloud.has(zone("a", node={"host_volumes": {"h": {"path": "/h"}}}))
    add_volumes(cloud, {"d": None})
    cloud.run(job("s", group(**daemon), type="system", priority=90), job("j", group(**work)))
    assert grow(cloud) == ([], [("g", 1, "no_match")])
    assert words in cloud.scale().unmet[0].detail


@pytest.mark.parametrize("price", [None, 1])
def test_work_that_comes_before_a_system_job_gets_the_room_that_it_would_take(cloud, price):
    cloud.has(array("a", shape("s", 4, price), shape("t", 4, price)))
    for name, priority in (("low", 50), ("high", 70)):
        cloud.run(job(name, group(cpu=1000), type="system", priority=priority))
    cloud.run(job("j", group(count=2, cpu=3000), priority=60))
    cloud.run(job("k", group(cpu=4000), priority=60))
    assert grow(cloud) == ([["a-1", "a-2"]], [("g", 1, "no_match")])
    assert where(cloud, "j") == where(cloud, "high") == ["a-1", "a-2"]


@pytest.mark.parametrize(("priority", "stopped"), [(50, ["a-1"]), (90, [])])
def test_an_idle_node_is_kept_if_its_system_job_would_move_and_evict(cloud, priority, stopped):
    relay = job("s", group(cpu=2000, constraints=[ONE_PER_ZONE]), type="system", priority=priority)
    cloud.has(zone("a")).run(relay, job("j", group(cpu=3000)))
    grow(cloud)
    assert (cloud.at(300).stops(), cloud.at(900).starts()) == (stopped, [])
    assert [each.node_name for each in cloud.cluster.allocations("j")] == ["a-2"]


def test_of_two_system_jobs_that_would_be_a_volumes_only_writer_one_is_charged(cloud):
    cloud.has(array("a", node={"host_volumes": {"h": {"path": "/h"}}}))
    writer = group(volumes=mounting("h", access_mode="single-node-single-writer"))
    cloud.run(*(job(name, writer, type="system") for name in "st"), job("j", group(cpu=3000)))
    assert (grow(cloud), where(cloud, "j")) == (([["a-1"]], []), ["a-1"])


def test_work_waits_on_its_node_for_a_sysbatch_job_that_each_new_node_would_run(cloud):
    cloud.has(array("a"))
    add_node(cloud, cpu=2000)
    cloud.run(job("once", group(cpu=2000, run_for="1h"), type="sysbatch", priority=60))
    cloud.run(job("j", group(cpu=3000)))
    assert cloud.starts() == ["a-1"]
    cloud.boot()
    assert (where(cloud, "once"), cloud.starts()) == (["a-1", "own"], [])
    assert where(cloud.at(3600), "j") == ["a-1"]


def test_work_does_not_wait_for_a_sysbatch_job_on_a_node_of_ones_own(cloud):
    cloud.has(array("a", shape("large", 16)))
    add_node(cloud)
    cloud.run(job("once", group(cpu=2000, run_for="6h"), type="sysbatch"))
    cloud.run(job("j", group(cpu=3000)))
    assert (grow(cloud), where(cloud, "j")) == (([["a-1"]], []), ["a-1"])


def test_sysbatch_work_keeps_an_idle_node_only_while_it_runs(cloud):
    cloud.has(array("a")).run(job("j", group(run_for="10s")))
    grow(cloud)
    cloud.at(10).scale()
    cloud.at(300).run(job("once", group(run_for="60s"), type="sysbatch"))
    assert (cloud.at(359).stops(), cloud.at(360).stops()) == ([], ["a-1"])


# Gangs


def test_a_gang_of_mixed_shapes_gets_the_nodes_that_the_schedulers_search_needs(cloud):
    cloud.has(array("a", shape("s", 7), max_count=2))
    cloud.run(job("j", group("big", 2, cpu=3000), group("small", 4, cpu=2000), gang=Gang()))
    assert (grow(cloud), len(cloud.running("j"))) == (([["a-1", "a-2"]], []), 6)


def test_a_gang_too_large_for_that_search_gets_enough_for_the_order_of_placing(cloud):
    cloud.cluster.set_scheduler_config(SchedulerConfig(algorithm="spread"))
    cloud.has(array("a", shape("s", 10)))
    sizes = {"big": (20, 4000), "middle": (20, 3000), "small": (20, 3000)}
    groups = [group(name, count, cpu=cpu) for name, (count, cpu) in sizes.items()]
    cloud.run(job("j", *groups, gang=Gang()))
    rounds, unmet = grow(cloud)
    assert (len(rounds), unmet, len(cloud.running("j"))) == (1, [], 60)
    assert {*cloud.running("j")} == {*rounds[0]}


def test_the_largest_group_leaves_a_capped_array_to_one_that_needs_it(cloud):
    cloud.has(array("a", max_count=1), array("b"))
    groups = group("any", cpu=4000), group("choosy", constraints=of("a"))
    cloud.run(job("j", *groups, gang=Gang()))
    assert (grow(cloud), len(cloud.running("j"))) == (([["a-1", "b-1"]], []), 2)


@pytest.mark.parametrize(
    ("limit", "shapes"),
    [(ClusterLimit(max_count=1), {"large": 1}), (ClusterLimit(max_cores=6), {"exact": 2})],
)
def test_a_gang_takes_a_later_shape_if_the_first_would_pass_a_limit(cloud, limit, shapes):
    cloud.has(array("a", shape("first", 4), shape("exact", 3), shape("large", 7)), cluster=limit)
    cloud.run(job("j", group(count=2, cpu=3000), gang=Gang()))
    assert (grow(cloud)[1], cloud.shapes()) == ([], shapes)


def test_a_gangs_groups_may_take_different_shapes_in_one_placement_group(cloud):
    levels = [Level("pg", "capacity.placement_group")]
    cloud.cluster.apply_queues(topologies=[Topology(name="t", levels=levels)])
    cloud.has(array("a", shape("cpus", 8), shape("gpus", 2, gpus=1), placement_groups=["x", "y"]))
    groups = group("head", cpu=8000), group("workers", 2, gpus=1)
    cloud.run(job("j", *groups, gang=Gang(), topology=TopologyRule("t", required="pg")))
    assert (grow(cloud)[1], len(cloud.running("j"))) == ([], 3)
    assert cloud.shapes() == {"cpus": 1, "gpus": 2}


@pytest.mark.parametrize(
    ("terms", "rounds"),
    [
        ({"queue": "q", "priority": 90}, [["a-3"]]),
        ({"queue": "owner"}, [["a-3"]]),
        ({"priority": 90}, [["a-3"]]),
        ({"queue": "q"}, []),
    ],
    ids=["preempts", "reclaims", "no queue", "may not"],
)
def test_a_gang_gets_the_last_node_if_it_could_evict_for_the_others(cloud, terms, rounds):
    cloud.cluster.set_scheduler_config(SchedulerConfig(preempt_batch=True))
    quotas = {"q": 0, "owner": 12_000}
    cloud.cluster.apply_queues(Queue(name=k, cpu=Allotment(quota=n)) for k, n in quotas.items())
    cloud.has(array("a", max_count=3)).run(job("low", group(count=2, cpu=4000), queue="q"))
    grow(cloud)
    cloud.run(job("j", group(count=3, cpu=4000), gang=Gang(), **terms))
    assert (grow(cloud)[0], len(cloud.running("j"))) == (rounds, 3 * len(rounds))


def test_a_gang_is_told_of_the_domain_in_which_only_a_limit_is_in_its_way(cloud):
    cloud.cluster.apply_queues(topologies=[BY_ZONE])
    cloud.has(zone("a"), zone("b", shape("g", 4, gpus=1), max_count=0))
    cloud.run(job("j", group("head"), group("cards", gpus=1), gang=Gang(), topology=IN_ONE_ZONE))
    assert {reason for *_, reason in grow(cloud)[1]} == {"limit"}


@pytest.mark.parametrize(("arrays", "rounds"), [("a", []), ("ab", [["a-1", "b-1"]])])
def test_a_member_gets_no_node_whose_volume_a_system_job_would_write_to(cloud, arrays, rounds):
    cloud.has(*(array(name, node={"host_volumes": {"h": {"path": "/h"}}}) for name in arrays))
    cloud.run(job("s", group(volumes=mounting("h")), type="system", constraints=of("a")))
    writer = group("writer", volumes=mounting("h", access_mode="single-node-single-writer"))
    cloud.run(job("j", writer, group("other", cpu=2000, constraints=of("a")), gang=Gang()))
    assert (grow(cloud)[0], len(cloud.running("j"))) == (rounds, 2 * len(rounds))


def test_an_elastic_gang_is_rehearsed_with_the_indexes_that_the_scheduler_would_take(cloud):
    cloud.has(zone("a"), zone("b"))
    add_volumes(cloud, {"d[0]": "a", "d[1]": None, "d[2]": "a"})
    volumes = mounting("d", per_alloc=True, **WRITER)
    work = group(count=3, min_count=2, volumes=volumes, constraints=[ONE_PER_ZONE])
    cloud.run(job("j", work, gang=Gang()))
    assert (grow(cloud)[0], where(cloud, "j")) == ([["a-1", "b-1"]], ["a-1", "b-1"])


def test_a_gang_is_told_the_cause_that_no_higher_limit_would_end(cloud):
    cloud.has(array("a", max_count=1))
    cloud.run(job("j", group("many", 2, cpu=4000), group("cards", gpus=1), gang=Gang()))
    details = {each.group: (each.reason, each.detail[:27]) for each in cloud.scale().unmet}
    assert details["many"] == ("no_match", 'it waits for group "cards":')
    assert details["cards"][0] == "no_match"


def test_a_gang_is_not_told_of_a_limit_beyond_which_a_rule_would_stop_it(cloud):
    cloud.has(zone("a", max_count=0))
    cloud.run(job("j", group(count=2, constraints=[ONE_PER_ZONE]), gang=Gang()))
    assert grow(cloud) == ([], [("g", 2, "no_match")])


# Rules and limits


def test_work_uses_the_nodes_that_are_started_for_a_minimum(cloud):
    cloud.has(array("a"), array("b", min_count=1)).run(job("j", group(count=6)))
    assert grow(cloud) == ([["a-1", "b-1"]], [])


def test_idle_nodes_of_two_minimums_make_way_together_if_one_would_not_do(cloud):
    shapes = shape("first", 4), shape("small", 1), shape("large", 8)
    cloud.has(*(array(n, *shapes, min_count=1) for n in "ab"), cluster=ClusterLimit(max_cores=9))
    grow(cloud)
    cloud.run(job("j", group(cpu=8000)))
    assert cloud.at(300).stops() == ["a-1", "b-1"]
    assert (grow(cloud)[1], cloud.shapes()) == ([], {"large": 1, "small": 1})


def test_a_group_that_may_go_anywhere_shares_the_node_of_a_choosier_one(cloud):
    cloud.has(array("a"), array("b", node={"host_volumes": {"d": {"path": "/d"}}}))
    cloud.run(job("j", group("any"), group("choosy", volumes=mounting("d"))))
    assert grow(cloud) == ([["b-1"]], [])


def test_claims_follow_a_group_whose_first_allocation_lands_in_another_domain(cloud):
    cloud.cluster.apply_queues(topologies=[BY_ZONE])
    cloud.has(zone("a"), zone("b")).run(job("j", group(count=2, cpu=4000, topology=IN_ONE_ZONE)))
    assert cloud.starts() == ["a-1", "a-2"]
    add_node(cloud, meta={"zone": "b"})
    assert (grow(cloud), where(cloud, "j")) == (([["b-1"]], []), ["b-1", "own"])


def test_a_job_that_gains_a_topology_gives_up_its_claims_outside_every_domain(cloud):
    cloud.cluster.apply_queues(topologies=[BY_ZONE])
    cloud.has(array("a"), zone("b")).run(job("j"))
    assert cloud.starts() == ["a-1"]
    cloud.run(job("j", group(topology=IN_ONE_ZONE)))
    assert (grow(cloud), where(cloud, "j")) == (([["b-1"]], []), ["b-1"])


def test_a_job_that_names_a_placement_group_gets_a_node_in_it(cloud):
    cloud.has(array("a", placement_groups=["x", "y"]))
    cloud.run(job("j", constraints=of("a/y", "placement_group")))
    assert (grow(cloud), where(cloud, "j")) == (([["a-1"]], []), ["a-1"])


def test_a_distinct_property_of_a_nodes_own_name_is_a_limit_for_each_node(cloud):
    cloud.has(array("a", shape("s", 8, 1), shape("dear", 8, 2)))
    rule = Constraint("${node.unique.name}", "distinct_property", "2")
    cloud.run(job("j", group(count=3, constraints=[rule])))
    assert grow(cloud) == ([["a-1", "a-2"]], [])


def test_a_limit_is_not_blamed_where_a_distinct_rule_is_the_cause(cloud):
    cloud.has(zone("a", max_count=1)).run(job("j", group(count=2, constraints=[ONE_PER_ZONE])))
    assert grow(cloud) == ([["a-1"]], [("g", 1, "no_match")])


@pytest.mark.parametrize(("cpu", "shapes"), [(6000, {"large": 1}), (9000, {"small": 1})])
def test_an_idle_node_of_the_minimum_makes_way_for_one_that_work_can_use(cloud, cpu, shapes):
    shapes_ = shape("small", 2, 1), shape("large", 8, 4), shape("huge", 9, 9)
    cloud.has(array("a", *shapes_, min_count=1, max_cores=8))
    grow(cloud)
    cloud.run(job("j", group(cpu=cpu)))
    assert grow(cloud.at(299)) == ([], [("g", 1, "limit")])
    cloud.provider.on_stop = lambda node: cloud.provider.started.extend(cloud.capacity.plan().start)
    cloud.at(300).scale()
    grow(cloud)
    assert (cloud.shapes(), len(cloud.provider.started)) == (shapes, 1 + len(cloud.running("j")))
