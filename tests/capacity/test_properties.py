"""Seeded draws of arrays and demand."""

import random
from collections import Counter
from fractions import Fraction

import pytest
from attrs import evolve

from steppe.structs import ClusterLimit, Family, Gang, Region, Resources, nodes_from_entries
from support.capacity import Cloud, array, group, job, shape
from support.forecasts import World


def draw_arrays(dice):
    priced = dice.random() < 0.6

    def one(name):
        cores = dice.choice([2, 4, 8, 16, 32])
        price = round(cores * dice.uniform(0.03, 0.06), 2) if priced else None
        return shape(name, cores, price, max_count=10)

    arrays = [
        array(name, *map(one, "xyz"[: dice.randint(1, 3)]), region="r")
        for name in "abc"[: dice.randint(1, 3)]
    ]
    cap = dice.choice([None, 60, 400])
    region = Region(name="r", max_cores=cap, families=[Family(name="F", max_cores=cap)])
    return arrays, {"regions": [region], "cluster": ClusterLimit(max_count=dice.choice([None, 25]))}


def assert_within_limits(cloud, limits):
    nodes = cloud.capacity.status().nodes
    assert len({node.name for node in nodes}) == len({node.id for node in nodes}) == len(nodes)
    assert max(Counter((node.array, node.shape) for node in nodes).values(), default=0) <= 10
    assert sum(node.cores for node in nodes) <= (limits["regions"][0].max_cores or 10**9)
    assert len(nodes) <= (limits["cluster"].max_count or 10**9)
    return {node.name: node for node in nodes}


def register_shuffled(cloud, dice):
    entries = [*cloud.provider.entries.values()]
    some = dice.sample(entries, dice.randint(0, len(entries)))
    cloud.cluster.register_nodes(nodes_from_entries(some))


@pytest.mark.parametrize("seed", range(60))
def test_requests_overfill_nothing_and_a_second_pass_starts_nothing(cloud, seed):
    dice = random.Random(seed)
    arrays, limits = draw_arrays(dice)
    cloud.has(*arrays, **limits)
    cores, holders, closed = Counter(), Counter(), set()
    for _ in range(dice.randint(1, 10)):
        kind, count, size = (
            dice.choice(["slots", "nodes"]),
            dice.randint(1, 25),
            dice.randint(1, 32),
        )
        exclusive, slot = dice.random() < 0.5, Resources(cores=size)
        granted = cloud.ask(**{kind: count}, slot=slot, exclusive=exclusive)
        assert sum(granted.slots.values()) + (granted.unmet.count if granted.unmet else 0) == count
        if kind == "nodes":
            assert {*granted.slots.values()} <= {1}
        cores.update({name: slots * size for name, slots in granted.slots.items()})
        holders.update(granted.slots.keys())
        closed |= granted.slots.keys() if exclusive else set()
    nodes = assert_within_limits(cloud, limits)
    assert cores.keys() == nodes.keys()
    assert all(used <= nodes[name].cores for name, used in cores.items())
    assert all(holders[name] == 1 for name in closed)
    claims = cloud.capacity.status().claims
    assert sorted(cloud.starts()) == sorted(nodes)
    register_shuffled(cloud, dice)
    plan = cloud.scale()
    assert (plan.start, plan.unmet, cloud.capacity.status().claims) == ((), (), claims)


@pytest.mark.parametrize("seed", range(60))
def test_jobs_get_enough_nodes_and_a_second_pass_starts_nothing(cloud, seed):
    dice = random.Random(seed)
    arrays, limits = draw_arrays(dice)
    cloud.has(*arrays, **limits)
    jobs = [
        job(
            f"j{n}",
            group(count=dice.randint(1, 25), cpu=dice.randint(1, 32) * 500),
            priority=dice.choice([40, 50, 50]),
            gang=Gang() if dice.random() < 0.3 else None,
        )
        for n in range(dice.randint(1, 10))
    ]
    cloud.run(*jobs)
    first = cloud.scale()
    assert_within_limits(cloud, limits)
    claimed = sum(cloud.capacity.status().claims.values())
    assert claimed + sum(u.count for u in first.unmet) == sum(j.groups[0].count for j in jobs)
    second = cloud.scale()
    assert second.start == ()
    assert [evolve(u, detail="") for u in second.unmet] == [
        evolve(u, detail="") for u in first.unmet
    ]
    for _ in range(25):
        cloud.boot()
        if not (plan := cloud.scale()).start:
            break
    waiting = sum(cloud.cluster.job_summary(each.id)["g"].queued for each in jobs)
    assert (plan.start, waiting) == ((), sum(each.count for each in plan.unmet))
    assert_within_limits(cloud, limits)


@pytest.mark.parametrize("seed", range(15))
def test_the_order_in_which_nodes_registered_changes_nothing(seed):
    def outcome(order):
        dice = random.Random(seed)
        arrays, limits = draw_arrays(dice)
        with (cloud := Cloud()).cluster:
            cloud.has(*arrays, **limits).ask(nodes=12, id="r")
            cloud.scale()
            own = ({"name": n, "cpu": 4000, "cores": 4, "memory": 999, "disk": 9} for n in "uvw")
            entries = [*cloud.provider.entries.values(), *own]
            order.shuffle(entries)
            cloud.cluster.register_nodes(nodes_from_entries(entries))
            cloud.capacity.release("r")
            asks = [(dice.randint(1, 9), dice.randint(1, 6)) for _ in range(5)]
            return [[*cloud.ask(slots=n, cores=size).slots.items()] for n, size in asks]

    assert outcome(random.Random(1)) == outcome(random.Random(2))


@pytest.mark.parametrize("seed", range(24))
def test_after_random_events_nothing_waits_that_an_array_could_run_and_no_node_churns(seed):
    with (world := World(seed)).cluster:
        for _ in range(world.dice.randint(2, 9)):
            world.step()
            world.run(world.dice.choice([0, 0.3, 3, 8]))
        assert ([*world.faults()], world.cluster.check()) == ([], []), world.history


def reference_cost(shapes, sizes):
    """The rule, a node at a time. A shape is its cores and price, and a slot its cores."""

    def plan(among):
        left, cost = sorted(sizes, key=worth.get, reverse=True), 0

        def fill(cores):
            taken = []
            for size in left:
                if sum(taken) + size <= cores:
                    taken.append(size)
            return taken

        while trials := [(p, t) for cores, p in among if (t := fill(cores))]:
            price, taken = min(trials, key=lambda each: each[0] / sum(map(worth.get, each[1])))
            cost += price
            for size in taken:
                left.remove(size)
        return len(left), cost

    worth = {n: min(price / (cores // n) for cores, price in shapes if n <= cores) for n in sizes}
    return min(plan(among) for among in [shapes, *([each] for each in shapes)])[1]


@pytest.mark.parametrize("seed", range(40))
def test_the_mix_costs_what_the_plain_rule_gives(cloud, seed):
    dice = random.Random(seed)
    shapes = [(n, Fraction(dice.randint(3 * n, 7 * n), 100)) for n in dice.sample(range(8, 40), 4)]
    counts = {size: dice.randint(1, 30) for size in dice.sample(range(1, 9), dice.randint(1, 5))}
    cloud.has(array("a", *(shape(f"s{n}", n, float(price)) for n, price in shapes)))
    cloud.run(*(job(f"j{size}", group(count=n, cpu=size * 1000)) for size, n in counts.items()))
    cost = sum(Fraction(str(node.price)) for node in cloud.capacity.plan().start)
    assert cost == reference_cost(shapes, [*Counter(counts).elements()])


def test_a_free_shape_is_used_up_first(cloud):
    cloud.has(
        array("a", shape("dear", 8, 1), shape("cheap", 8, 0.5), shape("own", 4, 0, max_count=2))
    )
    cloud.ask(slots=20)
    assert cloud.shapes() == {"own": 2, "cheap": 2}
