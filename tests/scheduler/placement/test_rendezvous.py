"""How the members of a gang find each other, and how they restart together."""

from datetime import timedelta

import attrs
import pytest

from steppe.devices import hand_over
from steppe.structs import Gang, InvalidJob, ReschedulePolicy
from support.cluster import job, live, node, report, run
from support.queues import gang as gang_of_cards
from support.queues import gpu_node, queue, task

MINUTE = timedelta(minutes=1)


@pytest.fixture(params=["", "team"], ids=["unqueued", "queued"])
def gang(request, cluster):
    cluster.register_nodes([node(f"n{n}", address=f"10.0.0.{n}") for n in range(1, 5)])
    cluster.apply_queues([queue("team")])

    def make(name="train", count=3, *, restart="member", retries=1, group=None, **fields):
        policy = ReschedulePolicy(attempts=retries, interval=60 * MINUTE)
        fields = {"cpu": 3000, "type": "batch", "queue": request.param} | fields
        group = {"reschedule": policy} | (group or {})
        return job(name, count, gang=Gang(restart=restart), group=group, **fields)

    return make


def handed(cluster, name="train"):
    """Each live member's variables, by rank."""
    given = (hand_over(a, "app", cluster.node(a.node_id)).env for a in live(cluster, name))
    found = [{key: text for key, text in env.items() if "DEVICE" not in key} for env in given]
    return sorted(found, key=lambda env: int(env["RANK"]))


def require_agreement(cluster, size, name="train"):
    members = sorted(live(cluster, name), key=lambda each: each.rendezvous.rank)
    peers = [cluster.node(each.node_id).networks[0].address for each in members]
    (port,) = members[0].resources.ports
    shared = {"WORLD_SIZE": str(size), "STEPPE_PEERS": ",".join(peers)}
    shared |= {"MASTER_ADDR": peers[0], "MASTER_PORT": str(port.value)}
    assert handed(cluster, name) == [shared | {"RANK": str(rank)} for rank in range(size)]


def let_time_pass(cluster, clock):
    report(cluster, [each for each in cluster.allocations() if each.terminal], "complete")
    clock.advance(MINUTE / 2)
    cluster.settle()


def test_ranks_run_through_the_groups_in_order(cluster, gang):
    (workers,) = gang().groups
    chief = attrs.evolve(gang(cpu=100).groups[0], name="chief", count=1)
    run(cluster, attrs.evolve(gang(), groups=[chief, workers]))
    require_agreement(cluster, 4)
    ranks = {each.name: each.rendezvous.rank for each in live(cluster, "train")}
    assert (ranks["train.chief[0]"], ranks["train.main[2]"]) == (0, 3)


def test_gangs_on_one_node_get_their_own_ports_while_any_is_free(cluster, gang):
    cluster.register_nodes([node("tight", datacenter="x", min_dynamic_port=7, max_dynamic_port=8)])
    run(cluster, *(gang(name, 2, cpu=100, datacenters=["x"]) for name in "abc"))
    assert {handed(cluster, name)[1].get("MASTER_PORT") for name in "abc"} == {"7", "8", None}


def test_a_tasks_own_variable_is_left_alone(cluster, gang):
    (group,) = gang().groups
    tasks = [attrs.evolve(group.tasks[0], env={"MASTER_PORT": "29500"})]
    run(cluster, attrs.evolve(gang(), groups=[attrs.evolve(group, tasks=tasks)]))
    assert "MASTER_PORT" not in handed(cluster)[0]


def test_a_member_that_is_replaced_alone_joins_the_same_master(cluster, clock, gang):
    run(cluster, gang())
    before, (first, second, third) = handed(cluster), live(cluster, "train")
    report(cluster, [second], "failed")
    let_time_pass(cluster, clock)
    assert {first.id, third.id} < {each.id for each in live(cluster, "train")}
    assert {**handed(cluster)[1], "STEPPE_PEERS": ""} == {**before[1], "STEPPE_PEERS": ""}


def test_extras_join_the_minimum(cluster, gang):
    run(cluster, gang(group={"min_count": 2}))
    found = [(env["RANK"], env["WORLD_SIZE"], env["MASTER_PORT"]) for env in handed(cluster)]
    assert found == [(rank, "3", found[0][2]) for rank in "012"]


@pytest.mark.parametrize("event", ["fails", "is lost", "is stopped", "fails after one completes"])
def test_all_are_replaced_when_one(cluster, clock, gang, event):
    run(cluster, gang(restart="all"))
    first, second, _ = old = live(cluster, "train")
    if event == "fails after one completes":
        report(cluster, [first], "complete")
    if event == "is lost":
        cluster.purge_node(second.node_id)
    elif event == "is stopped":
        cluster.stop_allocation(second.id)
    else:
        report(cluster, [second], "failed")
    cluster.settle()
    let_time_pass(cluster, clock)
    require_agreement(cluster, 3)
    assert {each.id for each in old}.isdisjoint(each.id for each in live(cluster, "train"))
    report(cluster, live(cluster, "train"), "complete")
    assert cluster.job("train").outcome == "succeeded"


def test_the_members_share_their_attempts(cluster, clock, gang):
    run(cluster, gang(restart="all", retries=1))
    for index in (0, 1):
        report(cluster, [each for each in live(cluster, "train") if each.index == index], "failed")
        let_time_pass(cluster, clock)
    assert (cluster.job("train").outcome, len(cluster.allocations("train"))) == ("failed", 6)


def test_a_gang_that_restarts_whole_has_no_extras(cluster, gang):
    with pytest.raises(InvalidJob, match="min_count: cannot be below count"):
        cluster.submit(gang(restart="all", group={"min_count": 2}))


def test_a_gang_that_is_moved_meets_again(cluster):
    cluster.apply_queues([queue("team", 100)])
    cluster.register_nodes([gpu_node("big", 8, address="10.0.0.1")])
    run(cluster, gang_of_cards("train", "team", 2, 2))
    cluster.register_nodes([gpu_node("small", 4, address="10.0.0.2")])
    run(cluster, task("wide", "team", 8))
    assert {each.node_name for each in live(cluster, "train")} == {"small"}
    require_agreement(cluster, 2)
