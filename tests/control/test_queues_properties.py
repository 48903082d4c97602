"""Random histories, replayed commit by commit against what must always hold."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from steppe.control import Cluster
from steppe.structs import NEVER, Conflict, Constraint, InvalidInput, NotFound, Report, TopologyRule
from support.memo import assert_memo_is_true
from support.queues import FABRIC, configure, gang, gpu_node, queue, task

PARENTS = {"x": "", "y": "", "z": "", "x1": "x", "x2": "x"}
LEAVES = ("x1", "x2", "y", "z")
SEEDS = range(20)


def path_of(name):
    return [name, *path_of(PARENTS[name])] if name else []


class World:
    def __init__(self, cluster, clock, seed):
        self.cluster, self.clock, self.dice = cluster, clock, random.Random(seed)
        pick = self.dice.choice
        self.simulated = pick([True, False])
        cluster.register_nodes(
            gpu_node(
                f"n{n}",
                pick([2, 4, 4, 8]),
                meta={"block": f"b{n // 4}", "rack": f"r{n // 2}"},
                simulated=self.simulated,
            )
            for n in range(pick([3, 5, 7]))
        )
        cluster.apply_queues(map(self.queue, PARENTS), topologies=[FABRIC])
        configure(cluster, max_moves=pick([0, 16]), preempt_batch=pick([True, False]))
        self.queues = {each.name: each for each in cluster.queues()}
        self.jobs = 0

    def queue(self, name):
        pick, minutes = self.dice.choice, [None, None, timedelta(minutes=2)]
        return queue(
            name,
            quota := pick([0, 2, 4, 8]),
            limit=pick([-1, -1, quota + 6]),
            weight=pick([0, 1, 1, 2]),
            priority=pick([100, 100, 200]),
            parent=PARENTS[name],
            reclaim_min_runtime=pick(minutes),
            preempt_min_runtime=pick(minutes),
            reserve_after=pick([NEVER, timedelta(minutes=1)]),
        )

    def job(self, name):
        pick = self.dice.choice
        cards, count = pick([1, 1, 2, 3, 4]), pick([1, 1, 2, 3, 4])
        fields = {
            "priority": pick([30, 50, 50, 70]),
            "preemptible": pick([None, True, True, True, False]),
            "type": pick(["batch", "batch", "service"]),
            "millicores": pick([None, None, None, 500]),
            "constraints": pick([[]] * 5 + [[Constraint(operator="distinct_hosts")]]),
        }
        where = pick([*LEAVES, *LEAVES, ""])
        if pick([True, False]):
            return task(name, where, cards, count, **fields)
        rule = pick([None, None, {"required": "rack"}, {"required": "block", "preferred": "rack"}])
        topology = rule and TopologyRule("fabric", **rule)
        return gang(name, where, cards, count, least=pick([None, 1]), topology=topology, **fields)

    def step(self):
        cluster, pick = self.cluster, self.dice.choice
        live = [each for each in cluster.allocations() if not each.terminal]
        action = pick(["submit"] * 6 + ["stop", "end", "node", "update", "confirm", "wait"])
        try:
            if action == "submit":
                self.jobs += 1
                cluster.submit(self.job(f"j{self.jobs}"))
            elif action == "stop" and live:
                cluster.stop_job(pick(live).job_id, purge=pick([True, False]))
            elif action == "update" and live:
                cluster.submit(self.job(pick(live).job_id))
            elif action == "end" and live:
                cluster.report([Report(pick(live).id, pick(["complete", "failed"]))])
            elif action == "node":
                cluster.set_node_status(pick(cluster.nodes()).id, pick(["down", "ready", "ready"]))
            elif action == "confirm":
                self.confirm()
            elif action == "wait":
                self.clock.advance(timedelta(seconds=pick([10, 100])))
        except (Conflict, InvalidInput, NotFound):
            pass  # a report from a node that is down, another type for a job, or a purged one
        if pick([True, True, False]):
            self.settle()

    def settle(self):
        rounds = iter(range(300, 0, -1))
        self.cluster._broker.settle(lambda: next(rounds, 0))
        assert next(rounds, 0), "it went round in a loop"

    def confirm(self):
        up = {node.id for node in self.cluster.nodes() if node.status == "ready"}
        stopping = (a for a in self.cluster.allocations() if a.terminal and not a.ended)
        reports = [Report(each.id, "complete") for each in stopping if each.node_id in up]
        self.cluster.report(reports)
        return bool(reports)

    def goes_quiet(self):
        for _ in range(200):
            self.settle()
            if not self.confirm():
                if (due := self.cluster.next_due()) is None:
                    return True
                self.clock.advance(due - self.clock.now())
        return False


def held_by(allocs, firm=False):
    held = Counter()
    for each in allocs:
        if not (firm and each.job.evictable):
            held.update(dict.fromkeys(path_of(each.job.queue), each.charge.gpu))
    return held


def check_history(cluster, queues):
    """Returns the causes of eviction that it met."""
    allocs, causes = {}, Counter()
    for commit in cluster.commits(kinds=["allocation"], limit=10_000):
        before = [each for each in allocs.values() if not each.terminal]
        written = [event.value for event in commit.events]
        allocs |= {each.id: each for each in written}
        after = [each for each in allocs.values() if not each.terminal]
        for name, own in queues.items():
            assert own.gpu.limit < 0 or held_by(after)[name] <= 1000 * own.gpu.limit
            assert held_by(after, firm=True)[name] <= 1000 * own.gpu.quota
        new = [each for each in written if each.create_index == commit.index]
        was_live = {each.id for each in before}
        victims = [a for a in written if a.desired_status == "evict" and a.id in was_live]
        for each in (*new, *victims):
            check_gang(each, allocs.values())
        for victim in victims:
            causes[victim.eviction_cause] += 1
            # Plans can share a commit, so an earlier one may have raised the victim's queue.
            check_victim(victim, allocs[victim.preempted_by], held_by([*before, *new]), queues)
    return causes


def check_gang(member, allocs):
    own = [
        a
        for a in allocs
        if (a.job_id, a.job.create_index) == (member.job_id, member.job.create_index)
    ]
    live = [each for each in own if not each.terminal]
    done = [
        a
        for a in own
        if a.job.type == "batch" and a.client_status == "complete" and not a.interrupted
    ]
    if member.job.gang and live and all(each.job.version == member.job.version for each in live):
        assert len(live) + len(done) >= member.task_group.minimum, (member.name, member.eval_id)


def check_victim(victim, claimant, held, queues):
    assert victim.job.evictable
    cause, own = victim.eviction_cause, claimant.job.queue
    if cause == "reclaim":
        rival = [name for name in path_of(victim.job.queue) if name not in path_of(own)][-1]
        assert held[rival] > 1000 * queues[rival].gpu.quota
    elif cause == "preemption":
        assert victim.job.priority < claimant.job.priority
        assert own in ("", victim.job.queue)
    elif cause == "consolidation":
        assert victim.next_allocation


def play(connect, clock, seed):
    world = World(connect(seed=seed), clock, seed)
    for _ in range(60):
        world.step()
    return world


EVICTS_FROM_A_GANG_THAT_IS_CEASING_TO_BE_ONE = 1046


@pytest.mark.parametrize("seed", [*SEEDS, EVICTS_FROM_A_GANG_THAT_IS_CEASING_TO_BE_ONE])
def test_a_random_history(connect, clock, caplog, seed):
    caplog.set_level("INFO", "steppe")
    world = play(connect, clock, seed)
    cluster = world.cluster
    assert world.goes_quiet()
    check_history(cluster, world.queues)
    assert caplog.records == []
    with cluster._engine.snapshot() as snapshot:
        assert_memo_is_true(snapshot)
    statuses = cluster.queue_status()
    assert statuses == connect().queue_status()
    for each in (job for status in statuses for job in status.jobs):
        assert len(cluster.evaluations(each.job_id, status="blocked")) == 1
        explained = cluster.explain(each.job_id)
        assert not any(group.placeable for group in explained.groups)
        assert explained.waiting.reason == each.waiting.reason
    assert not cluster.evaluations(status="failed")


def test_the_histories_meet_every_cause_of_eviction(clock):
    causes = Counter()
    for seed in SEEDS:
        with Cluster.open(":memory:", clock=clock, seed=seed) as cluster:
            world = play(lambda seed, cluster=cluster: cluster, clock, seed)
            causes += check_history(cluster, world.queues)
        if len(causes) == 4:
            break
    assert set(causes) == {"reclaim", "preemption", "consolidation", "reservation"}


@pytest.mark.parametrize("seed", range(40))
def test_no_victim_could_be_put_back(cluster, seed):
    dice = random.Random(seed)
    sizes = [dice.choice([2, 4, 8]) for _ in range(6)]
    cluster.register_nodes(gpu_node(f"n{n}", cards) for n, cards in enumerate(sizes))
    cluster.apply_queues([queue("low", weight=0), queue("main", -1)])
    configure(cluster, max_moves=0)
    for n in range(20):
        cluster.submit(gang(f"j{n}", "low", dice.randint(1, 3), dice.randint(1, 3)))
        cluster.settle()
    cards, members = dice.randint(1, 4), dice.randint(1, 4)
    plan = cluster.plan(gang("claim", "main", cards, members))
    victims = {each.job_id for each in plan.preempted}

    def fits_without(gone):
        free = Counter({f"n{n}": size for n, size in enumerate(sizes)})
        for each in cluster.allocations():
            free[each.node_name] -= (each.job_id not in gone) * each.charge.gpu // 1000
        return sum(left // cards for left in free.values()) >= members

    assert bool(plan.placed) == fits_without({each.id for each in cluster.jobs()})
    assert not any(fits_without(victims - {each}) for each in victims)
