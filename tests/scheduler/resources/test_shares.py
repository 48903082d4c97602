"""Parts of cards: what an ask books, which card it gets, and whom it evicts."""

from random import Random

import pytest
from attrs import evolve

from steppe import mock
from steppe.jobspec import parse_job
from steppe.mock import gpus
from steppe.structs import Affinity, Conflict, DeviceRequest, InvalidJob, job_from_api, validate_job
from steppe.structs.node import DeviceInstance
from support.placement import add_nodes, configure, group, homes, job, refusals, run, task

BUSY = {"devices: no devices match request": 1}
MISSING = {"missing devices": 1}
SIZED = {"memory": "16 GiB", "tiles": "4"}


def with_cards(harness, count=2, **fields):
    add_nodes(harness, a={"devices": [gpus(count, "c", **fields)]})


def asking(count=1, copies=1, priority=50, **amounts):
    request = DeviceRequest("gpu", count, **amounts)
    return job(group(count=copies, cpu=10, devices=[request]), type="batch", priority=priority)


def booking(alloc):
    (device,) = alloc.resources.tasks["app"].devices
    return device


def cards(harness, asked):
    """The numbers of the cards that each of its allocations got."""
    return " ".join("".join(each[-1] for each in booking(a).ids) for a in run(harness, asked))


@pytest.mark.parametrize(
    ("fields", "amounts", "booked"),
    [
        ({}, {}, (1000, 0, ())),
        ({"attributes": SIZED}, {"millicores": 1000}, (1000, 0, ())),
        ({}, {"millicores": 250}, (250, 0, ())),
        ({"shares": 3}, {}, (333, 0, ())),
        ({"shares": 3}, {"millicores": 900}, (900, 0, ())),
        ({"attributes": SIZED}, {"millicores": 333}, (333, 5455, ())),
        ({"attributes": SIZED}, {"memory": 2048}, (125, 2048, ())),
        ({"attributes": SIZED}, {"memory": 1}, (1, 1, ())),
        ({"attributes": SIZED}, {"memory": 100, "millicores": 900}, (900, 100, ())),
        ({"attributes": SIZED}, {"tiles": 2}, (500, 8192, ((0, 1),))),
        ({"attributes": SIZED}, {"tiles": 1, "memory": 12288}, (750, 12288, ((0,),))),
        ({}, {"tiles": 1}, (1000, 0, ((0,),))),
    ],
)
def test_what_an_ask_books_on_its_card(harness, fields, amounts, booked):
    with_cards(harness, **fields)
    (alloc,) = run(harness, asking(**amounts))
    device = booking(alloc)
    assert (device.millicores, device.memory, device.tiles) == booked


@pytest.mark.parametrize(
    ("policy", "order"), [("none", "0 0 1 1"), ("balanced", "0 1 0 1"), ("packed", "0 0 1 1")]
)
def test_the_policy_orders_four_plain_asks_and_a_fifth_waits(harness, policy, order):
    with_cards(harness, shares=2, policy=policy)
    assert cards(harness, asking(copies=4)) == order
    assert refusals(harness, asking(millicores=1)) == BUSY


@pytest.mark.parametrize(("policy", "card"), [("none", "0"), ("balanced", "0"), ("packed", "1")])
def test_only_packed_fills_the_fuller_card(harness, policy, card):
    with_cards(harness, policy=policy)
    first = run(harness, asking())
    assert cards(harness, asking(millicores=700)) == "1"
    harness.report(first, "complete")
    assert cards(harness, asking(millicores=200)) == card


def test_two_half_free_cards_never_serve_more_than_a_half(harness):
    with_cards(harness)
    held = run(harness, asking(2, millicores=500))
    assert refusals(harness, large := asking(millicores=800)) == BUSY
    assert (
        "wants 1 x gpu (800 millicores); a has room on 0 of 2 cards (c-0 has left: 500 millicores)"
    ) in str(harness.cluster.explain(large.id))
    harness.report(held, "complete")
    harness.settle()
    assert homes(harness.allocs(large)) == ["a"]


@pytest.mark.parametrize(
    ("fields", "first", "second", "left"),
    [
        ({"shares": 1}, {"millicores": 1}, {"millicores": 1}, "0 shares"),
        ({}, {"millicores": 1, "memory": 16000}, {"millicores": 100}, "384 MiB"),
        ({}, {"millicores": 1, "tiles": 3}, {"millicores": 1, "tiles": 2}, "1 tiles"),
        ({}, {"tiles": 1}, {"millicores": 1}, "for tile asks only"),
        ({}, {"millicores": 1}, {"tiles": 1}, "no tiles while other asks hold it"),
        ({}, {"millicores": 1}, {}, "0 of 1 free"),
        ({}, {}, {"millicores": 1}, "0 millicores"),
    ],
)
def test_what_keeps_a_second_ask_off_a_card(harness, fields, first, second, left):
    with_cards(harness, 1, attributes=SIZED, **fields)
    run(harness, asking(**first))
    assert refusals(harness, refused := asking(**second)) == BUSY
    assert left in str(harness.cluster.explain(refused.id))


def test_tiles_are_taken_lowest_first(harness):
    with_cards(harness, 1, attributes=SIZED)
    first, _ = run(harness, asking(copies=2, tiles=1))
    harness.report([first], "complete")
    assert booking(*run(harness, asking(tiles=2))).tiles == ((0, 2),)


@pytest.mark.parametrize(
    ("attributes", "amounts"),
    [
        ({}, {"memory": 1}),
        ({"memory": "16384"}, {"memory": 1}),
        (SIZED, {"memory": 16385}),
        (SIZED, {"tiles": 5}),
        ({}, {"tiles": 2}),
        ({}, {"count": 3, "millicores": 1}),
    ],
)
def test_cards_that_are_too_small_or_too_few_filter_the_node(harness, attributes, amounts):
    with_cards(harness, attributes=attributes)
    assert refusals(harness, asking(**amounts)) == MISSING


def test_tasks_may_share_a_card_but_one_task_never_gets_it_twice(harness):
    with_cards(harness, 1)
    part = DeviceRequest("gpu", millicores=300)
    assert refusals(harness, job(group(devices=[part, part]))) == MISSING
    tasks = [task(name, devices=[part]) for name in "xyz"]
    assert len(run(harness, job(group(count=2, tasks=tasks)))) == 1


def test_a_changed_share_replaces_the_allocation_in_its_own_room(harness):
    with_cards(harness, 1)
    (old,) = run(harness, asked := asking(millicores=600))
    larger = mock.with_resources(asked, devices=[DeviceRequest("gpu", millicores=700)])
    (new,) = run(harness, larger)
    assert (booking(new).millicores, new.waits_for) == (700, (old.id,))


def test_health_and_absence_take_cards_away_and_their_holders_still_count(harness):
    with_cards(harness, 1)
    (holder,) = run(harness, asking(millicores=600))
    well = harness.cluster.node("a")
    (card,) = well.devices
    sick = evolve(card, instances=[DeviceInstance("c-0", False, "too hot")])
    waiting = []
    for devices in ([sick], []):
        harness.cluster.register_nodes([evolve(well, devices=devices)])
        waiting.append(asking(millicores=300))
        assert refusals(harness, waiting[-1]) == MISSING
        assert not harness.cluster.allocation(holder.id).terminal
    harness.cluster.register_nodes([well])
    harness.settle()
    assert [len(harness.allocs(each)) for each in waiting] == [1, 0]


@pytest.mark.parametrize(
    ("holders", "wanted", "victims"),
    [
        pytest.param([(10, 500), (10, 500)], {"millicores": 500}, 1, id="one half is enough"),
        pytest.param([(10, 500), (10, 500)], {}, 2, id="a whole card needs all"),
        pytest.param([(10, 100), (20, 900)], {"millicores": 800}, 1, id="the small one is spared"),
        pytest.param([(10, 500), (85, 500)], {"millicores": 600}, 0, id="too little is outranked"),
        pytest.param([(10, 100), (10, 100)], {"tiles": 1}, 2, id="a tile needs the others gone"),
    ],
)
def test_preemption_takes_no_more_of_a_card_than_it_must(harness, holders, wanted, victims):
    with_cards(harness, 1, attributes=SIZED)
    configure(harness, preempt_batch=True)
    for priority, millicores in holders:
        run(harness, asking(priority=priority, millicores=millicores))
    placed = run(harness, asking(priority=90, **wanted))
    assert [len(each.preempted_allocations) for each in placed] == [victims] * bool(victims)
    assert all(set(each.waits_for) == set(each.preempted_allocations) for each in placed)


def test_preemption_clears_one_card_and_that_of_the_lowest_priority(harness):
    with_cards(harness)
    configure(harness, preempt_batch=True)
    run(harness, asking(priority=30, millicores=900))
    low = run(harness, asking(priority=10, copies=2, millicores=450))
    (urgent,) = run(harness, asking(priority=90, millicores=800))
    assert set(urgent.preempted_allocations) == {each.id for each in low}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"millicores": 600}, {"millicores": 600}),
        ({"millicores": 1, "memory": 9000}, {"millicores": 1, "memory": 9000}),
        ({"tiles": 1}, {"tiles": 1}),
        ({"tiles": 1}, {"millicores": 1}),
        ({"millicores": 1}, {"millicores": 1000}),
        ({"millicores": 1, "copies": 3}, {"millicores": 1}),
    ],
)
def test_the_applier_refuses_the_second_of_two_plans_for_one_card(harness, first, second):
    with_cards(harness, 1, attributes=SIZED, shares=3)
    cluster, worker = harness.cluster, harness.cluster._worker
    evaluations = [cluster.submit(asking(**each)).evaluation for each in (first, second)]
    with worker.engine.snapshot() as snapshot:
        now = harness.clock.now()
        plans = [worker.propose(worker.context(snapshot, each, now)) for each in evaluations]
    with worker.engine.transaction() as tx:
        assert [bool(worker.apply(tx, plan).rejections) for plan in plans] == [False, True]


@pytest.mark.parametrize("seed", range(4))
def test_judging_all_cards_at_once_agrees_with_trying_each_node(harness, seed):
    """An affinity of no effect sends the same ask down the path that tries nodes one by one."""
    dice = Random(seed)
    kinds = [{}, {"attributes": SIZED}, {"attributes": SIZED, "shares": 3}]
    models = [gpus(dice.randint(1, 3), f"m{n}", **each) for n, each in enumerate(kinds)]
    add_nodes(harness, **{f"n{n}": {"devices": dice.sample(models, n % 3)} for n in range(6)})
    asks = [{}, {"millicores": 300}, {"millicores": 700}, {"memory": 6000}, {"tiles": 2}]
    for _ in range(14):
        asked = asking(dice.choice([1, 1, 2, 4]), **dice.choice(asks))
        (request,) = asked.groups[0].tasks[0].resources.devices
        wish = Affinity("${device.model}", "=", "none")
        slow = mock.with_resources(asked, devices=[evolve(request, affinities=[wish])])
        outcomes = [
            ([(r.outlook, r.nodes, r.closest) for r in found.refusals], len(found.best))
            for each in (asked, slow)
            for found in harness.cluster.plan(each).explanation.groups
        ]
        assert outcomes[0] == outcomes[1]
        for each in (asked, mock.with_task(asked, env={"again": "1"}))[: dice.randint(1, 2)]:
            harness.cluster.submit(each)
            harness.cluster.settle()
    assert harness.cluster.check() == []


def test_a_tile_that_passes_to_a_successor_counts_once(harness):
    with_cards(harness, 1, attributes=SIZED)
    run(harness, asked := asking(tiles=2, millicores=100))
    run(harness, mock.with_task(asked, env={"again": "1"}))
    assert booking(*run(harness, asking(tiles=2, millicores=100))).tiles == ((2, 3),)


def changed(harness, **fields):
    node = harness.cluster.node("a")
    harness.cluster.register_nodes([evolve(node, devices=[gpus(name="c", **fields)])])
    harness.settle()


def test_booked_memory_counts_while_a_card_does_not_say_how_much_it_has(harness):
    with_cards(harness, 1, attributes=SIZED)
    run(harness, asking(millicores=100, memory=16384))
    run(harness, waiting := asking(millicores=900))
    changed(harness)
    assert harness.allocs(waiting) == []


def test_a_card_may_return_while_a_held_one_stays_away(harness):
    with_cards(harness)
    run(harness, asking())
    harness.cluster.register_nodes([evolve(harness.cluster.node("a"), devices=[])])
    run(harness, waiting := asking())
    changed(harness, instances=[DeviceInstance("c-1")])
    assert booking(*harness.allocs(waiting)).ids == ("c-1",)


def test_shares_cannot_fall_below_the_holders_that_still_run(harness):
    with_cards(harness, 1, attributes=SIZED)
    run(harness, asked := asking(copies=3, millicores=100))
    run(harness, evolve(asking(tiles=1), id=asked.id))
    with pytest.raises(Conflict, match="holders"):
        changed(harness, attributes=SIZED, shares=1)


def in_tasks(*parts, priority=50):
    asks = [[DeviceRequest("gpu", millicores=each)] for each in parts]
    tasks = [task(f"t{n}", cpu=10, devices=each) for n, each in enumerate(asks)]
    return job(group(tasks=tasks), type="batch", priority=priority)


@pytest.mark.parametrize(
    ("policy", "parts"), [("balanced", (200, 200, None)), ("packed", (400, 400, 600, 600))]
)
def test_neither_the_policy_nor_the_order_of_asks_keeps_them_off_a_node(harness, policy, parts):
    with_cards(harness, policy=policy)
    (alloc,) = run(harness, in_tasks(*parts))
    booked = [share.devices[0].millicores for share in alloc.resources.tasks.values()]
    assert booked == [each or 1000 for each in parts]


def test_several_asks_preempt_together(harness):
    with_cards(harness)
    configure(harness, preempt_batch=True)
    (low,) = run(harness, asking(priority=10, millicores=700))
    run(harness, asking(priority=90, millicores=600))
    (urgent,) = run(harness, in_tasks(200, None, priority=90))
    assert urgent.preempted_allocations == (low.id,)


def test_a_victim_for_the_card_is_spared_if_one_for_the_cpu_frees_the_card_too(harness):
    with_cards(harness, 1)
    configure(harness, preempt_batch=True)
    (heavy,) = run(harness, mock.with_resources(asking(priority=10, millicores=500), cpu=3000))
    run(harness, asking(priority=10, millicores=500))
    (urgent,) = run(harness, mock.with_resources(asking(priority=90, millicores=500), cpu=2000))
    assert urgent.preempted_allocations == (heavy.id,)


def test_the_victim_is_the_one_that_holds_what_is_short(harness):
    with_cards(harness, 1, attributes=SIZED)
    configure(harness, preempt_batch=True)
    (large,) = run(harness, asking(priority=10, millicores=10, memory=12288))
    run(harness, asking(priority=10, copies=4, millicores=100, memory=1024))
    (urgent,) = run(harness, asking(priority=90, millicores=10, memory=4096))
    assert urgent.preempted_allocations == (large.id,)


def test_of_two_groups_the_one_with_less_important_holders_is_cleared(harness):
    add_nodes(harness, a={"devices": [gpus(1, "c"), gpus(1, "d")]})
    configure(harness, preempt_batch=True)
    run(harness, asking(priority=45, millicores=900))
    low = [run(harness, asking(priority=each, millicores=500))[0].id for each in (20, 30)]
    (urgent,) = run(harness, asking(priority=90))
    assert sorted(urgent.preempted_allocations) == sorted(low)


def test_an_explanation_names_the_node_with_most_left_and_a_memory_with_no_unit(harness):
    add_nodes(harness, **{n: {"devices": [gpus(1, attributes={"memory": "9"})]} for n in "ab"})
    for millicores in (1000, 250):
        run(harness, asking(millicores=millicores))
    assert "the closest, b, has room" in str(
        harness.cluster.plan(asking(millicores=800)).explanation
    )
    assert "no amount of bytes" in str(harness.cluster.plan(asking(memory=1)).explanation)


def read(asks):
    text = f'job "j" {{\ntask "t" {{\ndriver = "exec"\nresources {{\n{asks}\n}}\n}}\n}}'
    return job_from_api(parse_job(text))


def test_a_job_file_gives_the_amounts():
    found = read('device "intel/gpu" {\nmillicores = 250\nmemory = 2048\ntiles = 1\n}')
    expected = DeviceRequest("intel/gpu", millicores=250, memory=2048, tiles=1)
    assert found.groups[0].tasks[0].resources.devices == (expected,)


@pytest.mark.parametrize(
    "amount", ["millicores = 1200", "millicores = 0", "tiles = 0", "memory = 0"]
)
def test_an_impossible_ask_is_refused_by_its_field(amount):
    with pytest.raises(InvalidJob, match=rf"devices\[0\]\.{amount.split()[0]}: must be"):
        validate_job(read(f'device "gpu" {{ {amount} }}'))
