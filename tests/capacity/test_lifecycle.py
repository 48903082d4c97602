"""Booting, failing, falling idle and stopping."""

import threading
from datetime import timedelta

import pytest

from steppe.capacity import passes
from steppe.structs import (
    CapacityConfig,
    ClusterLimit,
    Conflict,
    Constraint,
    Gang,
    NotFound,
    nodes_from_entries,
)
from support.capacity import Cloud, Recorder, array, group, job, of, shape


def refuse(node):
    raise RuntimeError(f"no quota for {node.name}")


def idle(cloud, count, **fields):
    """Ready nodes that have been idle since the start."""
    cloud.has(array("a", **fields)).ask(nodes=count, id="r")
    cloud.scale()
    cloud.boot()
    cloud.capacity.release("r")
    cloud.scale()


def test_a_refused_node_fails_and_demand_moves_on(f):
    f.provider.on_start = refuse
    f.run(job("j"))
    f.scale()
    (node,) = f.capacity.status().nodes
    assert (node.state, node.reason) == ("failed", "no quota for htc-1")
    f.provider.on_start = lambda node: None
    assert (f.starts(), f.provider.stopped, f.named()) == (["hpc-1"], ["htc-1"], ["hpc-1"])


def test_the_backoff_doubles_up_to_half_an_hour_and_a_success_resets_it(cloud):
    cloud.has(array("a")).run(job("j", group(count=12)))
    cloud.provider.on_start, pauses, now = refuse, [], 0

    def fail():
        cloud.at(now).scale()
        plan = cloud.scale()
        assert plan.unmet[0].reason == "backoff"
        return (plan.again_at - cloud.clock.now()).total_seconds()

    for _ in range(5):
        pauses.append(fail())
        now += pauses[-1]
    assert (pauses, len(cloud.provider.started)) == ([300, 600, 1200, 1800, 1800], 5)
    cloud.provider.on_start = lambda node: None
    cloud.at(now).scale()
    cloud.boot()
    cloud.provider.on_start = refuse
    cloud.run(job("k"))
    assert fail() == 300


def test_nodes_that_time_out_together_are_one_failure(cloud):
    cloud.has(array("a")).ask(nodes=5)
    cloud.scale()
    assert cloud.at(1800).scale().again_at == cloud.start + timedelta(seconds=2100)


def test_a_failed_stop_is_retried_and_the_node_is_charged_meanwhile(cloud):
    idle(cloud, 1, max_count=1)
    cloud.provider.on_stop = refuse
    assert cloud.at(300).stops() == ["a-1"]
    (node,) = cloud.capacity.status().nodes
    assert (node.state, node.stop_error, cloud.rooms()) == ("stopping", "no quota for a-1", [0])
    cloud.run(job("j"))
    assert (cloud.running("j"), cloud.scale().unmet[0].reason) == ([], "limit")
    cloud.provider.on_stop = lambda node: None
    assert (cloud.stops(), cloud.cluster.nodes()) == (["a-1"], [])
    (successor,) = cloud.scale().start
    assert (successor.name, successor.id != node.id) == ("a-1", True)


def test_the_longest_idle_goes_first_and_then_the_highest_number(cloud):
    idle(cloud, 4, min_count=2)
    cloud.run(job("j", group(run_for="10s"), constraints=[named("a-4")]))
    cloud.at(10)
    assert cloud.at(1000).stops() == ["a-2", "a-3"]


def named(name):
    return Constraint("${node.unique.name}", "=", name)


def test_work_between_two_passes_resets_the_idle_clock(cloud):
    idle(cloud, 1)
    cloud.at(200).run(job("j", group(run_for="10s")))
    cloud.at(210)
    assert [cloud.at(time).stops() for time in (300, 509, 510)] == [[], [], ["a-1"]]


def test_a_node_that_waiting_work_could_use_is_not_stopped(cloud):
    idle(cloud, 1)
    cloud.at(400).run(job("j", group(count=2, cpu=4000), gang=Gang()))
    plan = cloud.scale()
    assert ([node.name for node in plan.start], plan.stop) == (["a-2"], ())


def test_work_that_lands_while_a_pass_is_made_keeps_its_node(cloud, monkeypatch):
    idle(cloud, 1)
    real, raced = passes.run_pass, []

    def run_pass(context):
        outcome = real(context)
        if not raced:
            raced.append(outcome.plan.stop)
            cloud.run(job("j"))
        return outcome

    monkeypatch.setattr(passes, "run_pass", run_pass)
    assert (cloud.at(300).stops(), len(raced[0]), cloud.running("j")) == ([], 1, ["a-1"])
    assert cloud.cluster.node("a-1").eligible


def test_a_plan_that_raced_a_stop_is_refused(cloud):
    idle(cloud, 1)
    worker, evaluation = cloud.cluster._worker, cloud.cluster.submit(job("j")).evaluation
    with worker.engine.snapshot() as snapshot:
        plan = worker.propose(worker.context(snapshot, evaluation, cloud.clock.now()))
    cloud.clock.advance(timedelta(seconds=300))
    cloud.provider.on_stop = refuse
    cloud.capacity.scale(cloud.provider)
    with worker.engine.transaction() as tx:
        assert len(plan.placed) == len(worker.apply(tx, plan).rejections) == 1
    assert cloud.running("j") == []


def test_a_node_that_is_reopened_and_given_work_is_not_stopped(cloud):
    idle(cloud, 1)
    cloud.provider.on_stop = refuse
    cloud.at(300).scale()
    cloud.cluster.set_node_eligibility("a-1", True)
    cloud.run(job("j"))
    cloud.provider.on_stop = lambda node: None
    assert (cloud.stops(), cloud.named("ready"), cloud.running("j")) == ([], ["a-1"], ["a-1"])


def test_min_count_starts_the_cheapest_and_replaces_a_node_that_is_down(cloud):
    cloud.has(array("a", shape("dear", 4, 2), shape("cheap", 4, 1), min_count=2))
    assert (cloud.starts(), cloud.shapes()) == (["a-1", "a-2"], {"cheap": 2})
    cloud.boot()
    cloud.scale()
    cloud.cluster.set_node_status("a-1", "down")
    assert (cloud.starts(), cloud.at(300).stops()) == (["a-3"], ["a-1"])


def test_a_min_count_that_a_limit_forbids_is_unmet(cloud):
    (unmet,) = cloud.has(array("a", min_count=3), cluster=ClusterLimit(max_cores=8)).scale().unmet
    assert (unmet.array, unmet.count, unmet.detail) == ("a", 1, "cluster allows 8 cores")


def test_a_lowered_limit_stops_nothing(cloud):
    idle(cloud, 3)
    cloud.has(array("a", max_count=1))
    assert (cloud.rooms(), cloud.stops()) == ([0], [])


def test_the_machine_of_a_purged_node_is_stopped(cloud):
    idle(cloud, 1)
    cloud.cluster.purge_node("a-1")
    assert (cloud.stops(), cloud.provider.stopped, cloud.named()) == (["a-1"], ["a-1"], [])


def register(cloud, name, **fields):
    entry = {k: v for k, v in (cloud.provider.entries[name] | fields).items() if v is not None}
    cloud.cluster.register_nodes(nodes_from_entries([entry]))
    cloud.cluster.settle()


@pytest.mark.parametrize(
    ("unlike", "words"),
    [
        ({"memory": 7900}, "7,900 MB"),
        ({"datacenter": "far"}, "far"),
        ({"drivers": ["docker"]}, "exec"),
    ],
)
def test_machines_unlike_their_shape_are_not_started_without_end(cloud, unlike, words):
    cloud.has(array("a")).run(job("j", group(count=2, memory=8000), datacenters=["dc1"]))
    now, pauses = 0, []
    for _ in range(3):
        first, second = cloud.at(now).starts()
        for name in (first, second):
            register(cloud, name, **unlike)
            plan = cloud.scale()
            assert (plan.start, plan.unmet[0].reason) == ((), "backoff")
        assert f'node "{first}": it registered unlike its shape' in plan.unmet[0].detail
        assert words in plan.unmet[0].detail
        until = cloud.capacity.status().buckets[0].backoff_until
        pauses.append((until - cloud.clock.now()).total_seconds())
        now += pauses[-1] + 1
    assert pauses == [300, 600, 1200]


def test_demand_moves_on_from_a_machine_unlike_its_shape_which_others_may_use(f):
    f.run(job("j", group(memory=8000)))
    f.scale()
    register(f, "htc-1", memory=7900, simulated=True)
    assert f.starts() == ["hpc-1"]
    f.run(job("k"))
    assert f.running("k") == ["htc-1"]


def test_a_request_starts_no_more_machines_that_miss_its_constraint(cloud):
    cloud.has(array("a")).ask(of("a"), nodes=1)
    cloud.scale()
    register(cloud, "a-1", meta={})
    plan = cloud.scale()
    assert (plan.start, plan.unmet[0].reason) == ((), "backoff")


def test_a_backoff_says_what_failed(cloud):
    cloud.has(array("a")).run(job("j"))
    cloud.provider.on_start = refuse
    cloud.scale()
    assert cloud.scale().unmet[0].detail.endswith('; node "a-1": no quota for a-1')


def test_a_stranger_that_takes_a_planned_nodes_name_is_not_adopted(cloud):
    cloud.has(array("a")).ask(slots=4)
    entry = {"name": "a-1", "cpu": 100, "memory": 100, "disk": 100, "reserved": {"cpu": 50}}
    cloud.cluster.register_nodes(nodes_from_entries([entry]))
    assert (cloud.starts(), cloud.named()) == (["a-2"], ["a-2"])


def test_a_machine_with_the_right_id_takes_the_place_of_a_namesake(cloud):
    cloud.has(array("a")).ask(nodes=1)
    (node,) = cloud.scale().start
    register(cloud, "a-1", id="an-earlier-machine")
    cloud.scale()
    register(cloud, "a-1")
    assert cloud.capacity.status().nodes[0].registered_id == node.id


@pytest.mark.parametrize("own_id", [None, "i-0abc"])
def test_a_machine_that_registers_by_name_alone_is_recognised(cloud, own_id):
    cloud.has(array("a")).ask(nodes=1, id="r")
    cloud.scale()
    register(cloud, "a-1", id=own_id)
    assert (cloud.at(5000).stops(), cloud.named("ready")) == ([], ["a-1"])
    cloud.capacity.release("r")
    assert (cloud.at(5300).stops(), cloud.cluster.nodes()) == (["a-1"], [])


def test_a_node_is_stored_before_its_start_and_a_crash_never_starts_it_again(tmp_path):
    def crash(node):
        raise KeyboardInterrupt

    with (first := Cloud(tmp_path / "s.db")).cluster:
        first.has(array("a")).run(job("j", group(count=8)))
        first.provider.on_start = crash
        with pytest.raises(KeyboardInterrupt):
            first.scale()
    with (second := Cloud(tmp_path / "s.db")).cluster:
        second.scale()
        assert (first.provider.started, second.provider.started) == (["a-1"], ["a-2"])
        second.boot("a-2")
        assert second.at(1800).stops() == ["a-1"]


class Hanging(Recorder):
    def __init__(self, capacity):
        super().__init__()
        self.entered, self.free = threading.Event(), threading.Event()
        self.on_start = lambda node: (self.entered.set(), self.free.wait(60))
        self._thread = threading.Thread(target=capacity.scale, args=[self])

    def __enter__(self):
        self._thread.start()
        assert self.entered.wait(60)
        return self

    def __exit__(self, *_):
        self.free.set()
        self._thread.join()


def test_a_node_whose_start_hangs_is_stopped_only_after_that_returns(cloud):
    cloud.has(array("a")).run(job("j"))
    with Hanging(cloud.capacity):
        assert cloud.starts() == []
        cloud.at(1800).scale()
        assert (cloud.named("failed"), cloud.provider.stopped) == (["a-1"], [])
    cloud.scale()
    assert (cloud.named(), cloud.provider.stopped, cloud.provider.started) == ([], ["a-1"], [])


def test_a_start_that_returns_after_another_process_gave_up_is_stopped_again(tmp_path):
    with (one := Cloud(tmp_path / "s.db")).cluster, (two := Cloud(tmp_path / "s.db")).cluster:
        one.has(array("a")).run(job("j"))
        with Hanging(one.capacity):
            two.at(1800).scale()
            assert two.named() == []
        two.scale()
        assert (two.provider.stopped, two.named()) == (["a-1", "a-1"], [])


def test_an_array_is_not_deleted_under_a_start_that_hangs_elsewhere(tmp_path):
    with (one := Cloud(tmp_path / "s.db")).cluster, (two := Cloud(tmp_path / "s.db")).cluster:
        one.has(array("a")).run(job("j"))
        with Hanging(one.capacity):
            two.at(1800).scale()
            two.capacity.delete_array("a")
        two.scale()
        assert (two.provider.stopped, two.named()) == (["a-1", "a-1"], [])


def test_no_provider_is_called_in_a_batch(f):
    with pytest.raises(Conflict, match="batch"), f.cluster.batch():
        f.scale()


def test_a_request_asks_again_only_for_what_it_lacks(cloud):
    cloud.has(array("a", max_count=2))
    assert cloud.ask(slots=11, id="r").unmet.count == 3
    cloud.has(array("a", max_count=9))
    assert cloud.capacity.plan().unmet == ()
    again = cloud.ask(slots=11, id="r")
    assert (again.slots, len(again.new)) == ({"a-1": 4, "a-2": 4, "a-3": 3}, 1)
    assert cloud.ask(slots=5, id="r").slots == {"a-1": 4, "a-2": 1}
    assert cloud.starts() == ["a-1", "a-2"]
    with pytest.raises(Conflict, match="other terms"):
        cloud.ask(nodes=5, id="r")


def test_a_request_keeps_its_nodes_when_work_fills_them(f):
    f.ask(slots=8)
    f.scale()
    f.boot()
    f.run(job("j", group(count=8)))
    assert (len(f.running("j")), f.starts()) == (8, [])


def test_nodes_in_use_keep_their_array_and_shape(cloud):
    idle(cloud, 1)
    with pytest.raises(Conflict, match='array "a" still has 1 node of shape "F4"'):
        cloud.capacity.delete_array("a")
    with pytest.raises(Conflict, match="still has"):
        cloud.has(array("a", shape("other", 2)))
    cloud.at(300).scale()
    cloud.capacity.delete_array("a")
    assert cloud.capacity.config() == CapacityConfig()
    with pytest.raises(NotFound):
        cloud.capacity.delete_array("a")


def test_arrays_keep_their_places_and_take_the_order_of_the_latest_file(cloud):
    cloud.has(*map(array, "abc")).has(*map(array, "cad"))
    assert [each.name for each in cloud.capacity.config().arrays] == [*"cbad"]
