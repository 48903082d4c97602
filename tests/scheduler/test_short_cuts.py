"""Counting settled slots, sharing a cycle and sifting blocked evaluations change no result."""

import random
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from functools import partial

import attrs
import pytest

from steppe.control import Cluster, ManualClock
from steppe.control.broker import wakeups
from steppe.scheduler.plan import builder, overlay
from steppe.scheduler.reconcile import allocs, slot_table
from steppe.state.tables import waiting
from steppe.state.tables.allocs import save_allocs
from steppe.state.tables.garbage import delete_deployments
from steppe.structs import (
    Affinity,
    Capability,
    Conflict,
    Constraint,
    CSIVolume,
    DisconnectStrategy,
    EphemeralDisk,
    NotFound,
    Report,
    ReschedulePolicy,
    SchedulerConfig,
    Spread,
    UpdateStrategy,
)
from steppe.structs.ids import Ids
from steppe.structs.waits import EVERYTHING
from support.caches import assert_caches_are_true
from support.cluster import csi, job, live, node, placed, report, run
from support.every_row import every_row

GROUPS = [
    {},
    {},
    {"affinities": [Affinity("${meta.rack}", "=", "1", 40)]},
    {"disconnect": DisconnectStrategy(lost_after=timedelta(minutes=3))},
    {"disk": EphemeralDisk(sticky=True)},
    {"constraints": [Constraint("", "distinct_hosts", "true")]},
    {"reschedule": ReschedulePolicy(attempts=0, unlimited=False)},
    {"disconnect": DisconnectStrategy(stop_on_client_after=timedelta(minutes=1))},
]
ROLLS = [
    {},
    {"update": UpdateStrategy(max_parallel=3, health_check="manual")},
    {"update": UpdateStrategy(max_parallel=2, canary=3, auto_promote=True, health_check="manual")},
    {"update": UpdateStrategy(max_parallel=4, canary=2)},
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
    group = dice.choice(GROUPS) | (dice.choice(ROLLS) if kind == "service" else {})
    count, cpu = dice.randint(1, 40), dice.choice([100, 300, 700])
    return job(name, count, cpu=cpu, group=group, type=kind, priority=dice.choice([30, 50]))


def disturb(cluster, dice, kinds):
    name, host = dice.choice([*kinds]), dice.choice(cluster.nodes()).name
    up = {each.id for each in cluster.nodes() if each.status == "ready"}
    allocs = [each for each in live(cluster, name) if each.node_id in up]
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
        lambda: cluster.purge_node(host),
        lambda: cluster.register_nodes([node(f"n{dice.randrange(14)}", simulated=True)]),
        lambda: cluster.collect_garbage(),
        lambda: cluster.plan(draw_job(dice, name, kinds[name])),
    ]
    with suppress(Conflict, NotFound):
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
            clock.advance(timedelta(seconds=dice.choice([1, 4, 100])))
            cluster.settle()
            with cluster._engine.snapshot() as snapshot:
                assert_caches_are_true(snapshot)
        assert cluster.check() == []
        return cluster.allocations(), cluster.evaluations(), cluster.deployments()


def without_and_with(monkeypatch, story):
    """Its outcome if every allocation is read as a row, its real one, and the types that differ."""
    used, read = set(), allocs.read_allocs

    def noting(context):
        found = read(context)
        if any(each.holders for each in found.sets.values()):
            used.add("system" if context.job.type.on_every_node else "generic")
        return found

    monkeypatch.setattr(slot_table, "_LEAST_ROWS", 0)
    outcomes = []
    for reader in (every_row, noting):
        monkeypatch.setattr(builder, "read_allocs", reader)
        outcomes.append(story())
    return *outcomes, used


def test_counting_settled_slots_changes_nothing_in_random_histories(monkeypatch):
    counts = Counter()
    for seed in range(12):
        plain, quick, used = without_and_with(monkeypatch, partial(history, seed))
        assert quick == plain, seed
        counts.update(used)
    assert min(counts["generic"], counts["system"]) >= 8


def with_a_twin(cluster, kind):
    run(cluster, attrs.evolve(job("app", 1 if kind == "system" else 4, type=kind), name="shown"))
    twin = attrs.evolve(live(cluster, "app")[0], id="twin", create_index=0)
    with cluster._engine.operation() as tx:
        save_allocs(tx, [twin], {})
    cluster.evaluate("app")


def on_a_purged_node(cluster, kind):
    run(cluster, job("app", 1 if kind == "system" else 4, type=kind))
    cluster.purge_node(live(cluster, "app")[0].node_id)


def on_a_node_that_moves_away(cluster, kind):
    run(cluster, job("app", type=kind, datacenters=["dc1"]))
    cluster.register_nodes([node("n0", datacenter="far")])


def spread_and_lost(cluster, kind):
    run(cluster, job("app", 9, type=kind, group={"spreads": [Spread(attribute="${meta.rack}")]}))
    cluster.set_node_status("n0", "down")


def with_canaries(cluster, kind):
    group = {"update": UpdateStrategy(max_parallel=2, canary=2)}
    run(cluster, job("app", 6, type=kind, group=group))
    run(cluster, job("app", 6, type=kind, group=group, config={"new": True}))
    cluster.set_node_status("n0", "down")


def half_rolled_out(cluster, kind):
    group = {"update": UpdateStrategy(max_parallel=2, health_check="manual")}
    run(cluster, job("app", 1 if kind == "system" else 4, type=kind, group=group))
    first, *_ = live(cluster, "app")
    cluster.set_deployment_health(first.deployment_id, {first.id: True})
    cluster.set_node_status(live(cluster, "app")[-1].node_id, "down")


def without_its_deployment(cluster, kind):
    run(cluster, job("app", type=kind, group={"update": UpdateStrategy(max_parallel=2)}))
    with cluster._engine.operation() as tx:
        delete_deployments(tx, cluster.deployments())
    cluster.register_nodes([node("late", simulated=True)])


def with_a_volume(cluster, kind):
    mode = "multi-node-multi-writer"
    cluster.register_volume(CSIVolume(id="disk", plugin_id="ebs", capabilities=[Capability(mode)]))
    run(cluster, job("app", 3, type=kind, group=csi("disk", mode)))


@pytest.mark.parametrize(
    ("story", "kind", "short_cut"),
    [
        (with_a_twin, "batch", "generic"),
        (with_a_twin, "system", "system"),
        (on_a_purged_node, "batch", "generic"),
        (on_a_purged_node, "system", "system"),
        (on_a_node_that_moves_away, "system", "system"),
        (spread_and_lost, "batch", "generic"),
        (with_canaries, "service", "generic"),
        (half_rolled_out, "service", "generic"),
        (half_rolled_out, "system", "system"),
        (without_its_deployment, "system", "system"),
        (with_a_volume, "batch", None),
    ],
)
def test_counting_settled_slots_changes_nothing(story, kind, short_cut, monkeypatch):
    def outcome():
        with Cluster.open(":memory:", clock=ManualClock(), seed=1) as cluster:
            fields = {"simulated": True, "csi_plugins": {"ebs": {}}}
            racks = enumerate("aaabbc")
            cluster.register_nodes(node(f"n{n}", meta={"rack": r}, **fields) for n, r in racks)
            story(cluster, kind)
            cluster.settle()
            return cluster.allocations(), cluster.evaluations(), cluster.deployments()

    plain, quick, used = without_and_with(monkeypatch, outcome)
    assert quick == plain
    assert short_cut in used if short_cut else not used


def test_an_explanation_sees_the_room_of_what_is_about_to_be_lost():
    with Cluster.open(":memory:", clock=ManualClock()) as cluster:
        cluster.register_nodes([node("a")])
        run(cluster, job("app", 4))
        cluster.set_node_status("a", "down")
        before = cluster.explain("app", node="a").group("main").node
        cluster.settle()
        assert before == cluster.explain("app", node="a").group("main").node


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


def test_plans_for_lost_nodes_share_a_cycle_and_place_as_single_ones_would(monkeypatch):
    together, shared_plans = homes_after_a_loss()
    monkeypatch.setattr(overlay, "MOST_ALLOCS", 1)
    alone, single_plans = homes_after_a_loss()
    assert (together, shared_plans < single_plans) == (alone, True)


def test_a_plan_that_frees_usable_room_ends_its_cycle():
    with Cluster.open(":memory:", clock=ManualClock()) as cluster:
        cluster.register_nodes([node("a", simulated=True)])
        run(cluster, job("old", 4, type="batch"))
        cluster.stop_job("old")
        run(cluster, job("new", 4, type="batch"))
        assert [each.status for each in cluster.evaluations("new")] == ["complete"]


def test_a_job_with_two_due_evaluations_keeps_its_place():
    with Cluster.open(":memory:", clock=ManualClock()) as cluster:
        cluster.register_nodes([node("x", cpu=1000), node("y", cpu=2000)])
        run(cluster, job("old", 2, type="batch"), job("new", type="batch"))
        cluster.set_node_status("x", "down")
        cluster.set_node_status("y", "down")
        cluster.settle()
        cluster.register_nodes([node("z", cpu=1000)])
        cluster.settle()
        assert (placed(cluster, "old"), placed(cluster, "new")) == ({"z": 1}, {})


def woken(seed):
    dice = random.Random(seed)
    with Cluster.open(":memory:", clock=ManualClock(), seed=1) as cluster:
        cluster.register_nodes([node("a"), node("b")])
        run(cluster, job("full", 8, type="batch"))
        for number in range(30):
            where = {"constraints": [Constraint("${node.unique.name}", "=", dice.choice("abz"))]}
            one = job(f"w{number}", cpu=dice.choice([300, 900, 1500]), group=where, type="batch")
            second = attrs.evolve(job("", cpu=200).groups[0], name="second")
            groups = [*one.groups, *[second] * (dice.random() < 0.5)]
            run(cluster, attrs.evolve(one, groups=groups, priority=dice.choice([45, 50])))
        for step in range(12):
            alive = [each for each in cluster.allocations() if not each.terminal]
            cluster.report(Report(each.id, "complete") for each in dice.sample(alive, 2))
            cluster.register_nodes([node("z", cpu=2000)] * (step == 3))
            cluster.settle()
        return [(each.name, each.node_name) for each in cluster.allocations()]


def test_a_job_whose_waits_straddle_two_steps_is_woken_by_the_last(monkeypatch):
    monkeypatch.setattr(wakeups, "_FIRST_STEP", 2)
    with Cluster.open(":memory:", clock=ManualClock()) as cluster:
        cluster.register_nodes([node("a", cpu=1000), node("b", cpu=1000)])
        run(cluster, job("full", 2, type="batch"))
        on_b = {"constraints": [Constraint("${node.unique.name}", "=", "b")]}
        first = job("first", cpu=500, group=on_b, type="batch")
        anywhere = attrs.evolve(job("", cpu=500).groups[0], name="anywhere")
        run(cluster, first, attrs.evolve(first, id="second", groups=[*first.groups, anywhere]))
        report(
            cluster, [each for each in live(cluster, "full") if each.node_name == "a"], "complete"
        )
        assert placed(cluster, "second") == {"a": 1}


def test_jobs_beyond_the_first_step_learn_that_a_node_has_come(monkeypatch):
    monkeypatch.setattr(wakeups, "_FIRST_STEP", 4)
    with Cluster.open(":memory:", clock=(clock := ManualClock())) as cluster:
        short = {"cpu": 4000, "type": "batch", "config": {"run_for": "10s"}}
        run(cluster, *(job(f"j{n}", **short) for n in range(12)))
        cluster.register_nodes([node("a", simulated=True)])
        for _ in range(13):
            cluster.settle()
            clock.advance(timedelta(seconds=10))
        assert {each.status for each in cluster.jobs()} == {"dead"}


@pytest.mark.parametrize("seed", range(6))
def test_sifting_the_waits_places_what_trying_them_all_does(seed, monkeypatch):
    monkeypatch.setattr(wakeups, "_FIRST_STEP", 1 + seed % 3)
    sifted, everything = woken(seed), waiting.CapacityEvents(keys=[EVERYTHING])
    monkeypatch.setattr(waiting, "new_capacity_events", lambda _: everything)
    assert (woken(seed), len(sifted) > 12) == (sifted, True)


def test_the_ids_of_a_large_plan_differ_in_their_short_form():
    new_id = Ids("seed")
    ids = [new_id() for _ in range(10_000)]
    assert (len({each[:8] for each in ids}), len({each[:5] for each in ids[:50]})) == (10_000, 50)
