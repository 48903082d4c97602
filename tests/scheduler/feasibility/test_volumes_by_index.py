"""Groups whose indexes each have a volume of their own: `per_alloc` and `sticky`."""

from datetime import timedelta

import attrs
import pytest

from steppe.structs import CSIVolume, Gang, HostVolume, UpdateStrategy, VolumeRequest
from support.cluster import job, live, node, placed, run
from support.queues import configure, evicted, gpu_node, queue, task, waiting

SHARDS = {"volumes": {"v": VolumeRequest(source="data", per_alloc=True)}}
STICKY = {"volumes": {"v": VolumeRequest(source="pg", sticky=True)}}


def homes(cluster, job_id="db"):
    return {each.index: each.node_name for each in live(cluster, job_id)}


def add_volume(cluster, name, on):
    volume = cluster.register_volume(HostVolume(name=name, node_id=on))
    cluster.settle()
    return volume


def shard_nodes(cluster, *indexes):
    cluster.register_nodes(gpu_node(f"n{n}", 1) for n in range(3))
    cluster.apply_queues([queue("own", -1), queue("other")])
    for each in indexes:
        add_volume(cluster, f"data[{each}]", f"n{each}")


@pytest.mark.parametrize("in_queue", ["", "own"])
def test_an_index_without_its_volume_holds_up_no_other(cluster, in_queue):
    shard_nodes(cluster, 1)
    run(cluster, task("db", in_queue, 1, 3, group=SHARDS))
    assert homes(cluster) == {1: "n1"}
    assert cluster.job_summary("db")["main"].queued == 2

    add_volume(cluster, "data[2]", "n2")
    assert homes(cluster) == {1: "n1", 2: "n2"}


@pytest.mark.parametrize("in_queue", ["", "own"])
def test_an_index_whose_node_is_full_holds_up_no_other(cluster, in_queue):
    shard_nodes(cluster, 0, 1)
    run(cluster, task("first", "", 1), task("db", in_queue, 1, 2, group=SHARDS))
    assert (placed(cluster, "first"), homes(cluster)) == ({"n0": 1}, {1: "n1"})


@pytest.mark.parametrize("in_queue", ["", "own"])
def test_an_index_with_no_room_for_its_update_holds_up_no_other(cluster, in_queue):
    cluster.apply_queues([queue("own", -1)])
    for at, cpu in enumerate((1000, 4000, 4000)):
        volumes = {f"data[{at}]": {"path": "/data"}}
        cluster.register_nodes([node(f"n{at}", cpu=cpu, host_volumes=volumes, simulated=True)])
    for cpu in (1000, 2000):
        run(cluster, job("db", 3, cpu=cpu, queue=in_queue, group=SHARDS))
    assert {each.index: each.job.version for each in live(cluster, "db")} == {0: 0, 1: 1, 2: 1}


@pytest.fixture
def shards(cluster):
    """A service of three indexes, each with its volume on a node of its own."""
    for at in range(3):
        volumes = {f"data[{at}]": {"path": "/data"}}
        cluster.register_nodes([node(f"n{at}", host_volumes=volumes, simulated=True)])
    run(cluster, job("db", 3, group=SHARDS))
    return cluster


def versions(cluster):
    return {each.index: each.job.version for each in live(cluster, "db")}


def test_an_index_whose_node_is_down_holds_up_no_update(shards):
    shards.set_node_status("n0", "down")
    run(shards, job("db", 3, cpu=2000, group=SHARDS))
    assert versions(shards) == {1: 1, 2: 1}


def test_an_index_that_could_evict_is_updated_before_one_that_never_fits(shards):
    configure(shards, preempt_service=True)
    run(shards, job("low", 3, cpu=3000, priority=10))
    shards.register_nodes([attrs.evolve(shards.node("n0"), host_volumes={})])
    run(shards, job("db", 3, cpu=2000, group=SHARDS))
    assert (versions(shards)[1], versions(shards)[2]) == (1, 1)


def test_scaling_down_keeps_the_lowest_indexes_though_one_is_missing(shards):
    shards.set_node_status("n0", "down")
    shards.settle()
    shards.scale_job("db", "main", 2)
    shards.settle()
    assert homes(shards) == {1: "n1"}
    shards.set_node_status("n0", "ready")
    shards.settle()
    assert homes(shards) == {0: "n0", 1: "n1"}


def test_a_canary_goes_to_an_index_that_has_room(cluster):
    for name, cpu in (("a", 1000), ("b", 4000)):
        cluster.register_nodes([node(name, cpu=cpu, host_volumes={"pg": {"path": "/pg"}})])
    for version in "01":
        group = STICKY | {"update": UpdateStrategy(canary=1)}
        run(cluster, job("db", 2, config={"v": version}, group=group))
    assert [(a.index, a.node_name) for a in live(cluster, "db") if a.canary] == [(1, "b")]


@pytest.mark.parametrize("in_queue", ["", "own"])
def test_a_gangs_minimum_is_a_set_of_indexes_that_fit_together(cluster, in_queue):
    shard_nodes(cluster, 0, 2)
    add_volume(cluster, "data[1]", "n0")
    run(cluster, task("db", in_queue, 1, 3, gang=Gang(), group=SHARDS | {"min_count": 2}))
    assert sorted(homes(cluster).values()) == ["n0", "n2"]


@pytest.mark.parametrize("stuck", range(3))
def test_a_gangs_minimum_is_a_set_of_indexes_that_can_evict(cluster, stuck):
    shard_nodes(cluster, 0, 1, 2)
    configure(cluster, preempt_batch=True)
    for at in range(3):
        run(cluster, task(f"filler{at}", "", priority=90 if at == stuck else 10))
    run(cluster, task("db", "", 1, 3, gang=Gang(), group=SHARDS | {"min_count": 2}))
    assert set(homes(cluster)) == {0, 1, 2} - {stuck}


def test_a_claim_that_the_job_no_longer_makes_keeps_no_node(cluster):
    cluster.register_nodes([node("a", host_volumes={"pg": {"path": "/pg"}})])
    run(cluster, job("db", group=STICKY))
    run(cluster, job("db"))
    cluster.set_node_status("a", "down")
    cluster.settle()
    cluster.collect_garbage()
    assert cluster.nodes() == []


def test_a_down_node_is_not_collected_from_under_a_sticky_volume(cluster):
    cluster.register_nodes(node(name, host_volumes={"pg": {"path": "/pg"}}) for name in "ab")
    run(cluster, job("db", group=STICKY))
    (home,) = placed(cluster, "db")
    for name in "ab":
        cluster.set_node_status(name, "down")
    cluster.settle()
    cluster.collect_garbage()
    assert [each.name for each in cluster.nodes()] == [home]


@pytest.mark.parametrize("in_queue", ["", "own"])
def test_a_gangs_minimum_is_made_of_the_indexes_that_can_run(cluster, in_queue):
    shard_nodes(cluster, 1, 2)
    run(cluster, task("db", in_queue, 1, 3, gang=Gang(), group=SHARDS | {"min_count": 2}))
    assert homes(cluster) == {1: "n1", 2: "n2"}


@pytest.mark.parametrize("gang", [None, Gang()], ids=["plain", "gang"])
@pytest.mark.parametrize(
    ("rival", "in_queue"), [("", ""), ("own", "own"), ("other", "own")], ids=str
)
def test_each_index_evicts_on_its_own_node(cluster, rival, in_queue, gang):
    shard_nodes(cluster)
    configure(cluster, preempt_batch=True)
    add_volume(cluster, "data[0]", "n0")
    add_volume(cluster, "data[1]", "n2")
    run(cluster, task("filler", rival, 1, 3))
    run(cluster, task("db", in_queue, 1, 2, priority=90, gang=gang, group=SHARDS))
    assert (homes(cluster), evicted(cluster)) == ({0: "n0", 1: "n2"}, {"filler": 2})


@pytest.mark.parametrize("fields", [{"queue": "own"}, {"gang": Gang()}], ids=["queue", "gang"])
def test_a_missing_volume_is_given_as_the_reason(cluster, fields):
    shard_nodes(cluster)
    run(cluster, job("db", type="batch", group=SHARDS, **fields))
    for told in (waiting(cluster, "db"), cluster.explain("db").waiting):
        assert told.reason == "filtered"
        assert 'the host volume "data[0]"' in str(told)


@pytest.mark.parametrize("in_queue", ["", "own"])
@pytest.mark.parametrize(("holders", "reason"), [(1, "filtered"), (2, "no_capacity")])
def test_a_gang_with_too_few_volumes_for_its_members_is_told_so(cluster, in_queue, holders, reason):
    shard_nodes(cluster)
    for at in range(holders):
        add_volume(cluster, "pg", f"n{at}")
    run(cluster, task("filler", "", 1, 3))
    run(cluster, task("db", in_queue, 1, 2, gang=Gang(), group=STICKY))
    assert waiting(cluster, "db").reason == reason


@pytest.fixture
def volumes(cluster):
    """A group of two, whose indexes have the volumes on a and b. That on c is free."""
    cluster.register_nodes(node(name, simulated=True) for name in "abc")
    made = {name: add_volume(cluster, "pg", name) for name in "abc"}
    run(cluster, job("db", 2, group=STICKY))
    assert homes(cluster) == {0: "a", 1: "b"}
    return made


def test_two_indexes_never_share_a_sticky_volume(cluster, volumes):
    run(cluster, job("db", 4, group=STICKY))
    assert homes(cluster) == {0: "a", 1: "b", 2: "c"}


def test_an_index_waits_for_its_volume_and_the_others_do_not(cluster, volumes):
    cluster.stop_job("db")
    cluster.set_node_status("a", "down")
    cluster.settle()
    run(cluster, job("db", 2, group=STICKY))
    assert homes(cluster) == {1: "b"}
    assert 'the sticky volume "pg" of index 0, on a' in str(cluster.explain("db"))


@pytest.mark.parametrize("how", ["deregister", "purge"])
def test_an_index_whose_volume_is_gone_takes_a_free_one_for_good(cluster, volumes, how):
    cluster.drain_node("a", deadline=timedelta(0))
    cluster.settle()
    assert homes(cluster) == {1: "b"}

    cluster.deregister_volume(volumes["a"].id) if how == "deregister" else cluster.purge_node("a")
    cluster.settle()
    assert homes(cluster) == {0: "c", 1: "b"}

    cluster.register_nodes([node("a", simulated=True)])
    cluster.cancel_drain("a")
    add_volume(cluster, "pg", "a")
    run(cluster, job("db", 2, cpu=900, group=STICKY))
    assert homes(cluster) == {0: "c", 1: "b"}


def test_a_system_job_with_a_sticky_volume_runs_wherever_there_is_one(cluster, volumes):
    run(cluster, job("agent", type="system", group=STICKY))
    assert placed(cluster, "agent") == dict.fromkeys("abc", 1)


@pytest.mark.parametrize("kind", ["host", "csi"])
def test_an_index_without_its_volume_holds_up_no_drain(cluster, kind):
    sources = ["data[1]", "data[2]"]
    storage = {"host_volumes": {each: {"path": "/data"} for each in sources}}
    storage |= {"csi_plugins": {"ebs": {}}, "simulated": True}
    modes = {"access_mode": "multi-node-multi-writer", "attachment_mode": "file-system"}
    cluster.register_nodes([node("old", **storage)])
    for each in sources * (kind == "csi"):
        cluster.register_volume(CSIVolume(id=each, plugin_id="ebs"))
    terms = {"type": kind, "source": "data", "per_alloc": True} | (modes if kind == "csi" else {})
    run(cluster, job("db", 3, group={"volumes": {"v": VolumeRequest(**terms)}}))
    cluster.drain_node("old")
    cluster.settle()
    assert list(homes(cluster).values()) == ["old"], "one that has no new node holds up the rest"

    cluster.register_nodes([node("new", **storage)])
    cluster.settle()
    assert homes(cluster) == {1: "new", 2: "new"}
