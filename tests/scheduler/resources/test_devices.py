"""Whole devices: which nodes have them, and which instances are handed out."""

import pytest

from steppe import mock
from steppe.mock import gpus
from steppe.scheduler import GenericScheduler
from steppe.structs import Affinity, Constraint, DeviceRequest
from steppe.structs.node import DeviceInstance
from support.placement import add_nodes, admitted, group, homes, job, refusals, run, task

BUSY = {"devices: no devices match request": 1}


def with_cards(harness, **nodes):
    add_nodes(harness, **{name: {"devices": groups} for name, groups in nodes.items()})


def asking(name="gpu", count=1, *rules, copies=1, affinities=()):
    request = DeviceRequest(name, count, [Constraint(*each) for each in rules], affinities)
    return group(count=copies, devices=[request])


def cards(alloc):
    tasks = alloc.resources.tasks.values()
    return [each for share in tasks for device in share.devices for each in device.ids]


def prefers(model, weight=50):
    return Affinity("${device.model}", "=", model, weight)


@pytest.mark.parametrize(
    ("name", "passing"),
    [
        ("gpu", "abc"),
        ("nvidia/gpu", "ab"),
        ("nvidia/gpu/A100", "a"),
        ("nvidia/gpu/T4/rev2", "b"),
        ("nvidia/gpu/T4", ""),
        ("nvidia", ""),
        ("GPU", ""),
    ],
)
def test_name_is_type_vendor_or_model(harness, name, passing):
    with_cards(
        harness,
        a=[gpus()],
        b=[gpus(name="T4/rev2")],
        c=[gpus(vendor="amd")],
        d=[gpus(type="fpga")],
        e=[],
    )
    assert admitted(harness, asking(name)) == passing


@pytest.mark.parametrize(
    ("rule", "passing"),
    [
        (("${device.attr.memory}", ">=", "40 GiB"), "b"),
        (("${device.attr.memory}", "=", "16 GiB"), "a"),
        (("${device.attr.memory}", ">", "17 GB"), "ab"),
        (("${device.attr.memory}", ">=", "4096"), ""),
        (("${device.attr.memory}", "!=", "16 GHz"), "c"),
        (("${device.attr.memory}", "is_not_set"), "c"),
        (("${device.attr.driver}", "version", ">= 550.2"), "b"),
        (("${device.model}", "regexp", "^T"), "a"),
        (("${device.model}", "!=", "3090"), "ab"),
        (("${device.vendor}", "=", "amd"), "c"),
        (("${device.type}", "=", "gpu"), "abc"),
        (("${device.ids}", "set_contains", "T4-0"), "a"),
    ],
)
def test_constraints_read_typed_attributes(harness, rule, passing):
    with_cards(
        harness,
        a=[gpus(name="T4", attributes={"memory": "16384 MiB", "driver": "535.1.2"})],
        b=[gpus(attributes={"memory": "80 GiB", "driver": "550.54.15"})],
        c=[gpus(name="3090", vendor="amd")],
    )
    assert admitted(harness, asking("gpu", 1, rule)) == passing


@pytest.mark.parametrize(
    ("operator", "value", "given"),
    [
        ("set_contains", "T4-2,T4-1", [["T4-1"], ["T4-2"]]),
        ("set_contains", "T4-1,T4-9", []),
        ("set_contains_any", "T4-1,T4-9", [["T4-1"]]),
        ("!=", "T4-0", [["T4-1"], ["T4-2"]]),
    ],
)
def test_constraint_on_ids_narrows_the_instances(harness, operator, value, given):
    with_cards(harness, a=[gpus(3, "T4")])
    allocs = run(harness, job(asking("gpu", 1, ("${device.ids}", operator, value), copies=3)))
    assert list(map(cards, allocs)) == given


@pytest.mark.parametrize("kind", ["service", "system"])
@pytest.mark.parametrize(
    ("groups", "count", "given"),
    [
        pytest.param([gpus(2, "T4"), gpus(2, "A10")], 1, ["A10-0"], id="ties go by name"),
        pytest.param([gpus(1, "A10"), gpus(2, "T4")], 2, ["T4-0", "T4-1"], id="one group if any"),
        pytest.param(
            [gpus(2, "T4"), gpus(2, "A10")], 3, ["A10-0", "A10-1", "T4-0"], id="three of four"
        ),
        pytest.param([gpus(1, "T4"), gpus(1, vendor="amd")], 2, None, id="never two vendors"),
    ],
)
def test_instances_come_from_as_few_groups_as_can_be(harness, kind, groups, count, given):
    with_cards(harness, a=groups)
    allocs = run(harness, job(asking("gpu", count), type=kind))
    assert list(map(cards, allocs)) == ([given] if given else [])


def test_each_ask_sees_what_the_earlier_ones_took(harness):
    with_cards(harness, a=[gpus(2)], b=[gpus(3)])
    one = DeviceRequest("gpu")
    tasks = [task("x", devices=[one, one]), task("y", devices=[one])]
    (alloc,) = run(harness, job(group(tasks=tasks), type="system"))
    assert (alloc.node_name, cards(alloc)) == ("b", ["A100-0", "A100-1", "A100-2"])


def test_nodes_with_as_many_cards_busy_can_differ(harness):
    mixed = [gpus(1, "A10"), gpus(1, "T4")]
    with_cards(harness, a=mixed, b=mixed)
    for node, model in (("a", "T4"), ("b", "A10")):
        pinned = [Constraint("${node.unique.name}", "=", node)]
        run(harness, job(asking(f"nvidia/gpu/{model}"), constraints=pinned))
    assert admitted(harness, asking("nvidia/gpu/T4")) == "b"


def test_affinity_picks_the_model_until_it_runs_out(harness):
    with_cards(harness, a=[gpus(4, "L4"), gpus(2, "T4")])
    allocs = run(harness, job(asking(copies=3, affinities=[prefers("T4")])))
    assert list(map(cards, allocs)) == [["T4-0"], ["T4-1"], ["L4-0"]]


@pytest.mark.parametrize("kind", ["service", "system"])
def test_devices_score_is_the_share_of_the_weights_met(harness, kind):
    with_cards(harness, a=[gpus(4, "T4")])
    requests = [DeviceRequest("gpu", 1, (), [each]) for each in (prefers("T4"), prefers("L4", 25))]
    (liking,) = run(harness, job(group(devices=requests), type=kind))
    (plain,) = run(harness, job(asking(), type=kind))
    assert liking.scores["devices"] == pytest.approx(0.6667, abs=5e-5)
    assert "devices" not in plain.scores


def test_devices_score_chooses_the_node(harness):
    with_cards(harness, a=[gpus(1, "L4")], b=[gpus(1, "T4")])
    assert homes(run(harness, job(asking(affinities=[prefers("T4")])))) == ["b"]


def with_health(*healthy):
    return [gpus(instances=[DeviceInstance(f"c{n}", each) for n, each in enumerate(healthy)])]


@pytest.mark.parametrize("kind", ["service", "system"])
def test_too_few_healthy_filters_and_too_few_free_exhausts(harness, kind):
    with_cards(harness, a=with_health(False, True, True))
    assert refusals(harness, job(asking("gpu", 3), type=kind)) == {"missing devices": 1}
    assert list(map(cards, run(harness, job(asking(), type=kind)))) == [["c1"]]
    assert refusals(harness, job(asking("gpu", 2), type=kind)) == BUSY


def test_request_of_zero_devices_exhausts(harness):
    with_cards(harness, a=[gpus()])
    stored = harness.state.upsert_job(job(asking("gpu", 0)))
    metrics = harness.process(GenericScheduler, mock.evaluation(stored)).failed["main"]
    assert metrics.dimension_exhausted == {"devices: invalid request of zero devices": 1}


@pytest.mark.parametrize("outage", [with_health(False, False), []], ids=["unhealthy", "gone"])
def test_holder_outlasts_an_outage_and_recovery_wakes_the_waiting(harness, outage):
    with_cards(harness, a=with_health(True, True))
    (held,) = run(harness, holder := job(asking()))
    with_cards(harness, a=outage)
    assert refusals(harness, late := job(asking(copies=2))) == {"missing devices": 1}
    assert homes(run(harness, job())) == ["a"]
    with_cards(harness, a=with_health(True, True))
    harness.settle()
    assert [each.id for each in harness.allocs(holder)] == [held.id]
    assert list(map(cards, harness.allocs(late))) == [["c1"]]


def test_update_in_place_keeps_the_instances_and_a_device_change_replaces(harness):
    with_cards(harness, a=with_health(False, True))
    (first,) = run(harness, job(asking(), id="train"))
    with_cards(harness, a=with_health(True, False))
    (same,) = run(harness, job(asking(), id="train", priority=60))
    (other,) = run(harness, job(asking("nvidia/gpu"), id="train"))
    assert (same.id, same.job.priority, cards(same)) == (first.id, 60, ["c1"])
    assert (other.previous_allocation, cards(other)) == (first.id, ["c0"])
