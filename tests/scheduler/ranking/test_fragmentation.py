"""The `fragmentation` algorithm, and the counts of task shapes that it learns from."""

import math
import random
import weakref
from bisect import bisect
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytest
import sqlalchemy as sa
from attrs import evolve

from steppe import mock
from steppe.mock import Harness
from steppe.scheduler.ranking.fragmentation.model import Workload
from steppe.scheduler.ranking.fragmentation.moves import steps
from steppe.scheduler.ranking.fragmentation.score import Fragmentation, rivals
from steppe.state.columns.fleet import Fleet
from steppe.state.db import schema
from steppe.state.tables.demand import commonest_shapes, task_of
from steppe.structs import (
    Affinity,
    Algorithm,
    Allocation,
    Constraint,
    DeviceRequest,
    InvalidInput,
    Job,
    Node,
    NodePool,
    Resources,
    SchedulerConfig,
    Spread,
    Task,
    TaskGroup,
    TypicalTask,
)
from steppe.structs.codec.packing import pack
from steppe.structs.job import JobType
from steppe.structs.node import CardPolicy, DeviceGroup, DeviceInstance, Reserved


def gpu(millicores: int | None = None, count: int = 1, model: str = "") -> DeviceRequest:
    name = f"nvidia/gpu/{model}" if model else "gpu"
    return DeviceRequest(name=name, count=count, millicores=millicores)


def job(*asks: DeviceRequest, cpu: int = 1000, count: int = 1, **fields: Any) -> Job:
    task = Task(name="t", driver="exec", resources=Resources(cpu=cpu, memory=100, devices=asks))
    group = TaskGroup(name="g", count=count, tasks=[task])
    return Job(**{"id": "job", "type": JobType.BATCH, "groups": [group], **fields})


def add(harness: Harness, name: str, cpu: int, *groups: DeviceGroup, **fields: Any) -> Node:
    return harness.add_node(name=name, cpu=cpu, reserved=Reserved(), devices=groups, **fields)


def configure(harness: Harness, *typical: TypicalTask, **fields: Any) -> None:
    config = SchedulerConfig(algorithm=Algorithm.FRAGMENTATION, typical_tasks=typical, **fields)
    harness.cluster.set_scheduler_config(config)


def run(harness: Harness, submitted: Job) -> list[Allocation]:
    harness.submit(submitted)
    harness.settle()
    return harness.allocs(submitted)


def cards(alloc: Allocation) -> list[str]:
    return [card for each in alloc.resources.tasks["t"].devices for card in each.ids]


# The weights undo the emphasis on small tasks, which leaves 0.5, 0.3 and 0.2.
MIX = [
    TypicalTask(cpu=cpu, device=gpu(size), weight=round(1e5 * part * math.sqrt(size)))
    for part, cpu, size in [(0.5, 4000, 500), (0.3, 8000, 1000), (0.2, 2000, 300)]
]


@pytest.mark.parametrize(
    ("typical", "cpu", "memory", "free", "usable"),
    [
        pytest.param(MIX, 16000, 1, [1000, 600], 1600 - 180, id="with CPU to spare it is FGD"),
        pytest.param(MIX, 14000, 1, [700, 600], 1300 - 390, id="no whole card is left"),
        pytest.param(MIX, 14000, 1, [1000, 300], 1300 - 240, id="a card too full for most"),
        pytest.param(MIX, 1000, 1, [1000, 1000], 0, id="no CPU for any"),
        pytest.param(MIX[:1], 4000, 1, [1000, 1000], 1000, id="CPU for one task in four"),
        pytest.param(
            [TypicalTask(memory=600, device=gpu(500))], 9, 1100, [1000, 1000], 1000, id="memory too"
        ),
        pytest.param([TypicalTask(device=gpu(300, 2))], 9, 9, [1000, 200], 0, id="distinct cards"),
        pytest.param([TypicalTask(device=gpu(model="T4"))], 9, 9, [1000, 0], 0, id="wrong model"),
        pytest.param(
            [TypicalTask(device=gpu(250)), TypicalTask(device=gpu())],
            *(9, 9, [600, 0], 400),
            id="a quarter of the size counts double",
        ),
    ],
)
def test_usable_capacity(
    typical: Sequence[TypicalTask], cpu: int, memory: int, free: list[int], usable: int
):
    fleet = Fleet([mock.node(devices=[mock.gpus(2)])])
    workload = Workload(fleet, {pack(each): each.weight for each in typical})
    assert workload.usable(np.array([[0, 0, cpu, memory, *free]])) == pytest.approx(
        [usable], abs=0.1
    )


def test_worked_example(harness: Harness):
    configure(harness, *MIX)
    add(harness, "x", 17000, mock.gpus(2))
    run(harness, job(gpu(400), id="first"))
    add(harness, "y", 6000, mock.gpus(2))
    asked = job(gpu(300), cpu=2000)
    best = harness.cluster.plan(asked).explanation.groups[0].best
    # On y the fragments fall from 1,217 to 994. On x they rise from 180 to 240.
    assert [(n.node_name, n.scores["fragmentation"]) for n in best] == [("y", 0.55), ("x", 0.48)]
    (alloc,) = run(harness, asked)
    assert alloc.node_name == "y"
    assert alloc.scores == {"fragmentation": 0.55, "normalized-score": 0.55}


@pytest.mark.parametrize("policy", list(CardPolicy))
def test_the_score_picks_the_card(harness: Harness, policy: CardPolicy):
    """300 more on the fuller card would leave 200, which no typical task can use."""
    configure(harness, TypicalTask(device=gpu(500)))
    add(harness, "n", 16000, mock.gpus(2, policy=policy))
    asks = {"a": 500, "b": 300, "c": 500}
    taken = [cards(run(harness, job(gpu(size), id=name))[0]) for name, size in asks.items()]
    assert taken == [["A100-0"], ["A100-1"], ["A100-0"]]


def test_two_asks_of_one_task_are_scored_on_two_cards(harness: Harness):
    configure(harness, TypicalTask(device=gpu()))
    for name, halves in {"whole-left": 1, "both-broken": 2}.items():
        add(harness, name, 16000, mock.gpus(2))
        here = Constraint("${node.unique.name}", "=", name)
        run(harness, job(gpu(500, halves), id=name, constraints=[here]))
    (alloc,) = run(harness, job(gpu(100), gpu(100)))
    assert alloc.node_name == "both-broken"


def test_workloads_do_not_pile_up_in_memory(harness: Harness, monkeypatch: pytest.MonkeyPatch):
    made, build = [], Workload.__init__
    monkeypatch.setattr(
        Workload, "__init__", lambda *a: made.append(weakref.ref(a[0])) or build(*a)
    )
    configure(harness)
    add(harness, "n", 16000, mock.gpus(2))
    for size in range(1, 21):
        run(harness, job(gpu(size), cpu=100, id=f"j{size}"))
    assert len(made) == 20
    assert 1 <= sum(each() is not None for each in made) <= 8


@pytest.mark.parametrize("algorithm", list(Algorithm))
def test_a_group_scaled_to_nothing_is_explained(harness: Harness, algorithm: Algorithm):
    harness.cluster.set_scheduler_config(SchedulerConfig(algorithm=algorithm))
    add(harness, "n", 16000, mock.gpus(2))
    run(harness, job(gpu(100), count=3))
    emptied = job(gpu(100), count=0)
    planned = harness.cluster.plan(emptied).explanation
    run(harness, emptied)
    for explanation in (planned, harness.cluster.explain("job")):
        assert [each.node_name for each in explanation.groups[0].best] == ["n"]


def test_work_without_gpus_leaves_the_cards_their_cpu(harness: Harness):
    configure(harness, TypicalTask(cpu=4000, device=gpu()))
    add(harness, "tight", 8000, mock.gpus(2))
    add(harness, "plain", 4000)
    add(harness, "roomy", 12000, mock.gpus(2))
    names = [run(harness, job(cpu=4000, id=f"j{n}"))[0].node_name for n in range(3)]
    assert names == ["plain", "roomy", "tight"]


def test_it_learns_which_model_is_wanted(harness: Harness):
    configure(harness)
    add(harness, "wanted", 64000, mock.gpus(4, "T4"))
    add(harness, "other", 64000, mock.gpus(4))
    run(harness, job(gpu(model="T4"), id="choosy"))
    assert run(harness, job(gpu()))[0].node_name == "other"


def test_an_unhealthy_card_is_no_capacity(harness: Harness):
    configure(harness, TypicalTask(cpu=4000, device=gpu()))
    broken = evolve(mock.gpus(), instances=[DeviceInstance("a", healthy=False)])
    add(harness, "whole", 4000, mock.gpus())
    add(harness, "broken", 4000, broken)
    assert run(harness, job())[0].node_name == "broken"


def test_affinities_and_spreads_still_count(harness: Harness):
    configure(harness)
    for name, datacenter in [("a", "dc1"), ("b", "dc1"), ("c", "dc2")]:
        add(harness, name, 16000, mock.gpus(2), datacenter=datacenter)
    wish = Affinity("${node.unique.name}", "=", "b", weight=100)
    spread = Spread(attribute="${node.datacenter}", weight=100)
    allocs = run(harness, job(gpu(500), count=2, affinities=[wish], spreads=[spread]))
    assert [each.node_name for each in allocs] == ["b", "c"]


def test_preemption(harness: Harness):
    configure(harness, preempt_batch=True)
    add(harness, "n", 16000, mock.gpus(2))
    run(harness, job(gpu(700), count=2, id="low", priority=10))
    (alloc,) = run(harness, job(gpu(800), priority=90))
    assert {"fragmentation", "preemption"} <= alloc.scores.keys()
    assert len(harness.allocs("low")) == 1


def test_a_fleet_without_gpus(harness: Harness):
    configure(harness)
    add(harness, "n", 16000)
    assert run(harness, job(gpu(), id="blocked")) == []
    assert run(harness, job())[0].scores["fragmentation"] == 0.5


def test_the_first_task_need_not_want_gpus(harness: Harness):
    configure(harness)
    add(harness, "n", 16000, mock.gpus(2))
    assert run(harness, job())[0].scores["fragmentation"] == 0.5


def test_a_system_job_is_scored_too(harness: Harness):
    configure(harness)
    add(harness, "n", 16000, mock.gpus(2))
    (alloc,) = run(harness, job(gpu(100), type=JobType.SYSTEM))
    assert "fragmentation" in alloc.scores


@pytest.mark.parametrize(("nodes", "most_groups"), [(12, 3), (36, 1)])
@pytest.mark.parametrize("seed", range(4))
def test_one_node_scores_as_it_does_among_all(
    harness: Harness, monkeypatch: pytest.MonkeyPatch, seed: int, nodes: int, most_groups: int
):
    everywhere, compared = Fragmentation.everywhere, []

    def checked(self: Any, fits: Any) -> Any:
        scores, afresh = everywhere(self, fits), Fragmentation(self._builder, self._ask)
        for row in np.flatnonzero(fits).tolist():
            held = self._builder.usage[row].held
            compared.append(((scores[row], self.at(row, held).cards), afresh.at(row, held)))
        return scores

    monkeypatch.setattr(Fragmentation, "everywhere", checked)
    configure(harness)
    dice = random.Random(seed)
    groups = [mock.gpus(2, "T4"), mock.gpus(4), mock.gpus(1, "L4", shares=3)]
    groups.append(mock.gpus(1, "U250", type="fpga"))
    for number in range(nodes):
        own = dice.sample(groups, dice.randint(0, most_groups))
        add(harness, f"n{number}", dice.choice([8000, 32000]), *own)
    likes_t4 = evolve(gpu(400), affinities=[Affinity("${device.model}", "=", "T4", weight=50)])
    by_id = evolve(gpu(200), constraints=[Constraint("${device.ids}", "set_contains", "T4-1")])
    asks = [[], [gpu()], [gpu(250)], [gpu(600)], [gpu(300, 2)], [gpu(500, model="T4")], [by_id]]
    asks += [[gpu(100, 5)], [gpu(200), gpu(300)], [likes_t4], [DeviceRequest(name="fpga")]]
    for number in range(40):
        cpu, count = dice.choice([500, 2000, 6000]), dice.randint(1, 3)
        run(harness, job(*dice.choice(asks), cpu=cpu, count=count, id=f"j{number}"))
    together, alone = zip(*compared, strict=True)
    assert together == alone
    assert len({score for score, _ in together}) > 10


@pytest.mark.parametrize("seed", range(3))
def test_jobs_that_come_together_are_placed_as_if_one_at_a_time(
    monkeypatch: pytest.MonkeyPatch, seed: int
):
    dice = random.Random(seed)
    asks = [[], [gpu()], [gpu(250)], [gpu(600)], [gpu(810)], [gpu(count=2)], [gpu(90, model="T4")]]
    jobs = [
        job(*dice.choice(asks), cpu=dice.choice([500, 6000]), count=dice.randint(1, 2), id=f"j{n}")
        for n in range(120)
    ]

    def placements(together: int) -> dict[str, Any]:
        with Harness() as harness:
            configure(harness)
            for n in range(20):
                add(harness, f"n{n}", 16000 << n % 2, mock.gpus(4, "T4" if n % 3 else "A100"))
            for start in range(0, len(jobs), together):
                harness.cluster.submit_all(jobs[start : start + together])
                harness.cluster.settle()
            return {
                a.name: (a.node_name, cards(a), a.scores) for a in harness.cluster.allocations()
            }

    alone = placements(1)
    assert 90 < len(alone) < sum(each.groups[0].count for each in jobs)
    assert placements(120) == alone
    # What is kept from job to job changes nothing, however soon it is forgotten.
    for name in (
        "model._SPARE_CODES",
        "score._KEPT_MOVES",
        "model._MOST_PRESENT",
    ):
        monkeypatch.setattr(f"steppe.scheduler.ranking.fragmentation.{name}", 10)
    assert placements(7) == alone


def test_tasks_that_may_use_any_pool_are_noted_as_if_they_came_one_at_a_time():
    dice = random.Random(0)
    jobs = [
        job(gpu(dice.choice([100, 250, 500, 700])), cpu=500, id=f"j{n}", node_pool=pool)
        for n, pool in enumerate(["all"] * 20 + ["lab"] * 5)
    ]

    def scores(together: int) -> list[Any]:
        with Harness() as harness:
            harness.cluster.apply_node_pool(NodePool(name="lab", algorithm="fragmentation"))
            for n in range(4):
                add(harness, f"n{n}", 16000, mock.gpus(4), pool="lab")
            for start in range(0, len(jobs), together):
                harness.cluster.submit_all(jobs[start : start + together])
                harness.cluster.settle()
            return [(a.node_name, cards(a), a.scores) for a in harness.cluster.allocations()]

    assert scores(1) == scores(25)


def test_the_steps_of_the_score_follow_its_formula():
    gains = np.array([-1e9, *range(-6000, 6000, 7), 36000, 1e9])
    wanted = [math.floor(100 / (1 + math.exp(min(-each / 1000, 50)))) / 100 for each in gains]
    assert [bisect(steps(), each + 0.4) / 100 for each in gains.tolist()] == wanted


def demand(harness: Harness, pool: str = "default") -> dict[int | None, int]:
    with harness.cluster._engine.snapshot() as snapshot:
        shapes = commonest_shapes(each.shapes for each in rivals(snapshot, pool))
    return {task_of(shape).device.millicores: tasks for shape, tasks in shapes.items()}


def test_demand_follows_live_and_waiting_allocations(harness: Harness):
    add(harness, "n", 16000, mock.gpus(1))
    run(harness, job(id="no-gpu"))
    placed = run(harness, job(gpu(400), count=3))
    assert (len(placed), demand(harness)) == (2, {400: 3})
    harness.report(placed[:1], "complete")
    harness.settle()
    assert demand(harness) == {400: 2}
    run(harness, job(gpu(900), id="other"))
    assert demand(harness) == {400: 2, 900: 1}
    harness.cluster.stop_job("job", purge=True)
    assert demand(harness) == {900: 1}


def test_a_large_pool_notes_its_tasks_afresh_once_most_are_new(harness: Harness):
    run(harness, job(gpu(400), count=40))
    run(harness, job(gpu(500), count=40, id="second"))
    assert demand(harness) == {400: 40}
    run(harness, job(gpu(600), id="third"))
    assert demand(harness) == {400: 40, 500: 40, 600: 1}
    for name in ("job", "second"):
        harness.cluster.stop_job(name, purge=True)
    assert demand(harness) == {600: 1}
    harness.cluster.stop_job("third", purge=True)
    assert demand(harness) == {}


def test_demand_follows_a_new_version(harness: Harness):
    run(harness, job(gpu(400), count=2))
    run(harness, job(gpu(500), count=2))
    assert demand(harness) == {500: 2}


def test_demand_is_by_pool(harness: Harness):
    harness.cluster.apply_node_pool(NodePool(name="lab"))
    for pool, size in {"default": 100, "lab": 200, "all": 300}.items():
        run(harness, job(gpu(size), id=pool, node_pool=pool))
    assert demand(harness, "lab") == {200: 1, 300: 1}
    assert demand(harness, "all") == {100: 1, 200: 1, 300: 1}


def test_only_the_commonest_shapes_are_read(harness: Harness, monkeypatch: pytest.MonkeyPatch):
    monkeypatch.setattr("steppe.state.tables.demand.MOST_SHAPES", 2)
    for size, count in {100: 3, 200: 1, 300: 2}.items():
        run(harness, job(gpu(size), count=count, id=f"j{size}"))
    assert demand(harness) == {100: 3, 300: 2}


def test_the_audit_finds_wrong_demand(harness: Harness):
    run(harness, job(gpu(400)))

    def shift(by: int) -> None:
        with harness.cluster._engine.transaction() as tx:
            tx.link.run(sa.update(schema.demand).values(tasks=schema.demand.c.tasks + by))

    shift(1)
    assert [fault.path for fault in harness.cluster.check()] == ["node pool default"]
    shift(-1)


@pytest.mark.parametrize(
    ("task", "field"),
    [
        (TypicalTask(device=gpu(1200)), "device.millicores"),
        (TypicalTask(device=DeviceRequest(name="fpga")), "device.name"),
        (TypicalTask(device=gpu(), weight=0), "weight"),
        (TypicalTask(device=gpu(), cpu=-1), "cpu"),
    ],
)
def test_an_impossible_typical_task_is_refused(harness: Harness, task: TypicalTask, field: str):
    with pytest.raises(InvalidInput, match=rf"typical_tasks\[0\]\.{field}"):
        configure(harness, task)
