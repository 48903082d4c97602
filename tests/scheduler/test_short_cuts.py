"""Streaks, steady allocations, shared rounds and pages of sleepers change no result."""

import random
from collections import Counter
from datetime import timedelta

import attrs
import numpy as np
import pytest

from steppe.control import Cluster, ManualClock, rounds, wakeups
from steppe.scheduler import generic, generic_run, steady, system
from steppe.scheduler.ranking import Ranking
from steppe.scheduler.scoring import FitScores, fit_scores
from steppe.structs import (
    Affinity,
    Algorithm,
    Constraint,
    DisconnectStrategy,
    EphemeralDisk,
    Report,
    SchedulerConfig,
    UpdateStrategy,
)
from steppe.structs.ids import Ids
from support.cluster import job, live, node, placed, run
from support.memo import assert_memo_is_true

GROUPS = [
    {},
    {},
    {"affinities": [Affinity("${meta.rack}", "=", "1", 40)]},
    {"disconnect": DisconnectStrategy(lost_after=timedelta(minutes=3))},
    {"disk": EphemeralDisk(sticky=True)},
    {"constraints": [Constraint("", "distinct_hosts", "true")]},
]


def draw_system_job(dice, name, kind):
    rolls = {"update": UpdateStrategy(max_parallel=2, health_check="manual")}
    group = dice.choice([{}, GROUPS[3], *[rolls] * (kind == "system")])
    where, cpu = dice.choice([["*"], ["dc0"]]), dice.choice([50, 60])
    one = job(name, cpu=cpu, group=group, type=kind, datacenters=where)
    second = attrs.evolve(one.groups[0], name="second")
    return attrs.evolve(one, groups=[*one.groups, *[second] * dice.randint(0, 1)])


def draw_job(dice, name, kind):
    if kind.startswith("sys"):
        return draw_system_job(dice, name, kind)
    group = dice.choice(GROUPS)
    count, cpu = dice.randint(1, 40), dice.choice([100, 300, 700])
    return job(name, count, cpu=cpu, group=group, type=kind, priority=dice.choice([30, 50]))


def disturb(cluster, dice, kinds):
    name, host = dice.choice([*kinds]), dice.choice(cluster.nodes()).name
    allocs = live(cluster, name)
    some = dice.sample(allocs, min(len(allocs), dice.randint(1, 3)))
    acts = [
        lambda: cluster.set_node_status(host, "down"),
        lambda: cluster.set_node_status(host, dice.choice(["ready", "disconnected"])),
        lambda: cluster.drain_node(host),
        lambda: cluster.submit(draw_job(dice, name, kinds[name])),
        lambda: cluster.scale_job(dice.choice("abc"), "main", dice.randint(0, 40)),
        lambda: cluster.report(Report(a.id, "running", healthy=True) for a in some),
        lambda: cluster.set_node_eligibility(host, False),
        lambda: cluster.report(Report(a.id, dice.choice(["failed", "complete"])) for a in some),
        lambda: [cluster.stop_allocation(each.id) for each in some],
        lambda: cluster.evaluate(name),
    ]
    dice.choice(acts)()


def history(seed):
    dice, clock = random.Random(seed), ManualClock()
    with Cluster.open(":memory:", clock=clock, seed=1) as cluster:
        algorithm, preempts = dice.choice(["binpack", "spread"]), dice.random() < 0.3
        cluster.set_scheduler_config(SchedulerConfig(algorithm=algorithm, preempt_batch=preempts))
        cluster.register_nodes(
            node(
                f"n{n}",
                cpu=dice.choice([2000, 4000]),
                max_allocs=dice.choice([0, 0, 5]),
                meta={"rack": str(n % 3)},
                datacenter=f"dc{n % 2}",
                simulated=True,
            )
            for n in range(12)
        )
        kinds = {"a": "service", "b": "batch", "c": "batch"}
        kinds |= {"d": "system", "e": dice.choice(["system", "sysbatch"])}
        run(cluster, *(draw_job(dice, *each) for each in kinds.items()))
        for _ in range(16):
            disturb(cluster, dice, kinds)
            cluster.settle()
            clock.advance(timedelta(seconds=dice.choice([1, 100])))
            cluster.settle()
            with cluster._engine.snapshot() as snapshot:
                assert_memo_is_true(snapshot)
        assert cluster.check() == []
        return cluster.allocations(), cluster.evaluations(), cluster.deployments()


@pytest.mark.parametrize("seed", range(25))
def test_streaks_and_steady_allocations_change_nothing(seed, monkeypatch):
    used = Counter()

    def counted(name, function):
        def call(*arguments):
            used[name] += (result := function(*arguments)) is not None
            return result

        return call

    monkeypatch.setattr(Ranking, "streak", counted("streak", Ranking.streak))
    monkeypatch.setattr(generic, "find_steady", counted("steady", steady.find_steady))
    of_system = counted("system", steady.find_steady_system)
    monkeypatch.setattr(system, "find_steady_system", of_system)
    outcomes = []
    for least in (10**9, 1):
        assert not +used
        monkeypatch.setattr(generic_run, "_SHORTEST_STREAK", least)
        monkeypatch.setattr(steady, "FEWEST", least)
        outcomes.append(history(seed))
    assert (outcomes[0], set(+used)) == (outcomes[1], {"streak", "steady", "system"})


def homes_after_a_loss():
    with Cluster.open(":memory:", clock=(clock := ManualClock()), seed=1) as cluster:
        doomed = (node(f"doomed{n}", heartbeat_ttl="10s") for n in range(3))
        cluster.register_nodes([*doomed, *(node(f"n{n}") for n in range(3))])
        run(cluster, *(job(f"j{n}", 3 + n, cpu=500, type="batch") for n in range(6)))
        index = cluster.index
        clock.advance(timedelta(seconds=10))
        cluster.settle()
        assert cluster.check() == []
        plans = sum(each.cause == "plan" for each in cluster.commits(index))
        return [placed(cluster, f"j{n}") for n in range(6)], plans


def test_plans_for_lost_nodes_share_a_round_and_place_as_single_ones_would(monkeypatch):
    together, shared_plans = homes_after_a_loss()
    monkeypatch.setattr(rounds, "MOST_ALLOCS", 1)
    alone, single_plans = homes_after_a_loss()
    assert (together, shared_plans < single_plans) == (alone, True)


def woken(seed):
    dice = random.Random(seed)
    with Cluster.open(":memory:", clock=ManualClock(), seed=1) as cluster:
        cluster.register_nodes([node("a"), node("b")])
        run(cluster, job("full", 8, type="batch"))
        for number in range(30):
            where = {"constraints": [Constraint("${node.unique.name}", "=", dice.choice("abz"))]}
            one = job(f"w{number}", cpu=dice.choice([300, 900, 1500]), group=where, type="batch")
            second = attrs.evolve(job("", cpu=200).groups[0], name="second")
            groups = [*one.groups, *[second] * (dice.random() < 0.3)]
            run(cluster, attrs.evolve(one, groups=groups, priority=dice.choice([45, 50])))
        for alloc in dice.sample(live(cluster, "full"), 6):
            cluster.report([Report(alloc.id, "complete")])
            cluster.settle()
        return [(each.name, each.node_name) for each in cluster.allocations()]


@pytest.mark.parametrize("seed", range(5))
def test_sleepers_wake_alike_however_small_the_pages(seed, monkeypatch):
    whole = woken(seed)
    monkeypatch.setattr(wakeups, "_FIRST_PAGE", 1)
    assert (woken(seed), len(whole) > 12) == (whole, True)


@pytest.mark.parametrize("algorithm", [Algorithm.BINPACK, Algorithm.SPREAD])
def test_remembered_scores_equal_fresh_ones_to_the_last_bit(algorithm):
    dice = np.random.default_rng(1)
    capacity, used = dice.integers(0, 9000, (2, 100)), dice.integers(0, 9000, (2, 100))
    scores = FitScores(algorithm, capacity)
    for changed in (0, 0, 1, 8, 9, 50, 100, 3):
        used = used.copy()
        used[dice.integers(2), dice.permutation(100)[:changed]] += 7
        given = scores(*used)
        assert given.tolist() == fit_scores(algorithm, *used, capacity).tolist()
        given += 1  # as a ranking does


def test_the_ids_of_a_large_plan_differ_in_their_short_form():
    new_id = Ids("seed")
    ids = [new_id() for _ in range(10_000)]
    assert (len({each[:8] for each in ids}), len({each[:4] for each in ids[:50]})) == (10_000, 50)
