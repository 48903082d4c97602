"""Which nodes are kept, which are replaced, and when dying machines rest their bucket."""

from datetime import timedelta

import pytest
from attrs import evolve

from steppe.capacity import passes
from steppe.state.tables.gaps import Gap, add_gaps
from steppe.structs import Conflict, HostVolume, Report, VolumeRequest, nodes_from_entries
from support.capacity import array, group, job, shape


def ready(cloud, **fields):
    """One node, idle since the start."""
    cloud.has(array("a", **fields)).ask(nodes=1, id="r")
    cloud.scale()
    cloud.boot()
    cloud.capacity.release("r")
    cloud.scale()


def test_a_node_with_a_registered_volume_is_kept_until_that_is_deleted(cloud):
    ready(cloud)
    volume = cloud.cluster.register_volume(HostVolume(name="pg", node_id="a-1"))
    assert cloud.at(10_000).stops() == []
    cloud.cluster.set_node_status("a-1", "down")
    assert cloud.at(20_000).stops() == []
    assert cloud.capacity.status().nodes[0].reason == 'it has the host volume "pg"'
    cloud.cluster.deregister_volume(volume.id)
    assert [cloud.at(time).stops() for time in (20_000, 20_299, 20_300)] == [[], [], ["a-1"]]


@pytest.mark.parametrize("sticky", [False, True])
def test_a_declared_volume_keeps_its_node_only_while_a_sticky_group_claims_it(cloud, sticky):
    ready(cloud, node={"host_volumes": {"pg": {"path": "/pg"}}})
    cloud.run(job("db", group(volumes={"v": VolumeRequest(source="pg", sticky=sticky)})))
    cloud.cluster.stop_job("db")
    cloud.at(0).scale()
    assert cloud.at(300).stops() == ([] if sticky else ["a-1"])
    cloud.cluster.stop_job("db", purge=True)
    cloud.at(300).scale()
    cloud.at(600).scale()
    assert cloud.named() == []


def test_a_volume_that_is_registered_while_a_pass_is_made_keeps_its_node(cloud, monkeypatch):
    ready(cloud)
    real, raced = passes.run_pass, []

    def run_pass(context):
        outcome = real(context)
        if not raced:
            raced.extend(outcome.plan.stop)
            cloud.cluster.register_volume(HostVolume(name="pg", node_id="a-1"))
        return outcome

    monkeypatch.setattr(passes, "run_pass", run_pass)
    assert (cloud.at(300).stops(), len(raced), cloud.cluster.node("a-1").ready) == ([], 1, True)


def test_a_node_that_is_being_stopped_takes_no_volume(cloud):
    def register(node):
        with pytest.raises(Conflict, match="is being stopped"):
            cloud.cluster.register_volume(HostVolume(name="pg", node_id=node.name))

    ready(cloud)
    cloud.provider.on_stop = register
    assert (cloud.at(300).stops(), cloud.cluster.host_volumes(), cloud.named()) == (["a-1"], [], [])


def test_a_node_is_kept_until_its_stopped_work_has_ended(cloud):
    cloud.has(array("a")).run(job("j"))
    cloud.scale()
    cloud.cluster.register_nodes(nodes_from_entries([cloud.provider.entries["a-1"]]))
    cloud.at(0).cluster.stop_job("j")
    cloud.at(0).scale()
    assert cloud.at(1000).stops() == []
    cloud.cluster.report([Report(cloud.cluster.allocations("j")[0].id, "complete")])
    assert [cloud.at(time).stops() for time in (1299, 1300)] == [[], ["a-1"]]


@pytest.mark.parametrize(
    "close",
    [
        pytest.param(lambda cluster: cluster.drain_node("a-1"), id="drained"),
        pytest.param(lambda cluster: cluster.set_node_eligibility("a-1", False), id="ineligible"),
        pytest.param(lambda cluster: cluster.set_node_status("a-1", "disconnected"), id="cut off"),
    ],
)
@pytest.mark.parametrize("most", [None, 1])
def test_a_node_that_takes_no_work_does_not_count_towards_the_minimum(cloud, close, most):
    ready(cloud, min_count=1, max_count=most)
    close(cloud.cluster)
    for time in (1, 300, 301):
        cloud.at(time).scale()
        cloud.boot()
    assert (cloud.provider.stopped, len(cloud.provider.started)) == (["a-1"], 2)
    assert [node.ready for node in cloud.cluster.nodes()] == [True]


def test_machines_that_register_as_ineligible_are_not_started_without_end(cloud):
    cloud.has(array("a", min_count=1)).scale()
    (node,) = nodes_from_entries([cloud.provider.entries["a-1"]])
    cloud.cluster.register_nodes([evolve(node, eligible=False)])
    plan = cloud.scale()
    assert (plan.start, plan.unmet[0].detail.endswith("registered as ineligible")) == ((), True)


def test_time_in_which_no_machine_could_register_does_not_count_against_a_boot(cloud):
    cloud.has(array("a")).run(job("j"))
    cloud.scale()
    with cloud.at(5000).cluster._engine.operation() as tx:
        add_gaps(tx, [Gap(cloud.start + timedelta(seconds=100), tx.now)], tx.now)
    plan = cloud.scale()
    assert (plan.stop, plan.again_at) == ((), cloud.start + timedelta(seconds=6700))
    assert cloud.at(6700).stops() == ["a-1"]


def lose_each_node(cloud, minutes, kill, lasts=1, doomed="a"):
    """Return the minute of each start. A doomed array's nodes die when they are `lasts` old."""
    starts = {}
    for minute in range(minutes):
        for node in cloud.at(60 * minute).capacity.status().nodes:
            if node.array == doomed and starts[node.id] + lasts + 1 == minute:
                kill(cloud.cluster, node.name)
        cloud.at(60 * minute + 1)
        starts |= {node.id: minute for node in cloud.scale().start}
        cloud.at(60 * minute + 30).boot()
        cloud.scale()
    return [*starts.values()]


def down(cluster, name):
    cluster.set_node_status(name, "down")


@pytest.mark.parametrize("kill", [down, lambda cluster, name: cluster.purge_node(name)])
@pytest.mark.parametrize("for_work", [True, False], ids=["work", "min_count"])
def test_after_the_first_death_each_further_one_rests_the_bucket_longer(cloud, kill, for_work):
    cloud.has(array("a", min_count=int(not for_work)))
    cloud.run(*[job("j")] * for_work)
    assert lose_each_node(cloud, 50, kill) == [0, 2, 9, 21, 43]
    (unmet,) = cloud.scale().unmet
    assert unmet.reason == "backoff"
    assert unmet.detail.endswith("soon after it booted, like others before it")


def test_work_moves_to_a_dearer_array_when_the_machines_of_a_cheap_one_die(cloud):
    cloud.has(array("a", shape("s", 4, 1)), array("b", shape("s", 4, 2))).run(job("j"))
    assert (lose_each_node(cloud, 10, down), cloud.running("j")) == ([0, 2, 4], ["b-1"])


def test_nodes_that_die_together_are_one_death(cloud):
    cloud.has(array("a")).run(job("j", group(count=3, cpu=4000)))
    assert lose_each_node(cloud, 10, down) == [0, 0, 0, 2, 2, 2, 9, 9, 9]


def test_machines_that_last_an_hour_are_replaced_at_once(cloud):
    cloud.has(array("a")).run(job("j"))
    assert lose_each_node(cloud, 130, down, lasts=60) == [0, 61, 122]


def test_a_few_deaths_among_many_sound_machines_rest_nothing(cloud):
    cloud.has(array("a"))
    for step in range(1, 5):
        cloud.at(100 * step).run(job(f"j{step}", group(count=3, cpu=4000)))
        started = cloud.starts()
        cloud.boot()
        cloud.scale()
        down(cloud.cluster, started[0])
        assert cloud.at(100 * step + 1).scale().unmet == ()
        cloud.boot()
