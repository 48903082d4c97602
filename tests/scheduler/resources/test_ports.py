"""Network modes, host networks, ports and bandwidth."""

import pytest

from steppe import mock
from steppe.scheduler import GenericScheduler
from steppe.structs import Network, Port
from steppe.structs.node import HostNetwork, Reserved
from support.placement import add_nodes, admitted, group, homes, job, refusals, run, static, task

FIRST, SECOND = HostNetwork(address="192.0.2.1"), HostNetwork(address="192.0.2.2", device="eth1")
WAN = HostNetwork(name="wan", address="192.0.2.3")


def given(allocs, field="value"):
    return sorted(getattr(port, field) for each in allocs for port in each.resources.all_ports)


def link(mbits=0, ports=()):
    return [task(networks=[Network(mbits=mbits, ports=ports)])]


@pytest.mark.parametrize(
    ("mode", "passing"), [(None, "ab"), ("host", "ab"), ("cni/mesh", "bc"), ("none", "abc")]
)
def test_node_must_offer_the_mode(harness, mode, passing):
    offers = {"a": ["host"], "b": ["host", "cni/mesh"], "c": ["cni/mesh"]}
    add_nodes(harness, **{name: {"network_modes": modes} for name, modes in offers.items()})
    assert admitted(harness, group(networks=[Network(mode=mode)] if mode else ())) == passing


@pytest.mark.parametrize("kind", ["service", "system"])
@pytest.mark.parametrize(
    ("asks", "reason"),
    [
        ({"networks": [Network(mode="cni/mesh")]}, "missing network"),
        ({"ports": [Port("db", host_network="lan")]}, 'missing host network "lan" for port "db"'),
        (
            {"ports": [Port("db", host_network="${meta.database}")]},
            'missing host network "mysql" for port "db"',
        ),
        (
            {"ports": [Port("db", host_network="${meta.net}")]},
            'invalid host network "${meta.net}" template for port "db"',
        ),
        ({"ports": [static(22, "ssh")]}, "network: reserved port collision ssh=22"),
        ({"ports": [Port("a"), Port("b"), Port("c")]}, "network: dynamic port selection failed"),
        ({"tasks": link(1001)}, "network: bandwidth exceeded"),
        ({"tasks": link(ports=[static(22)])}, "network: reserved port collision http=22"),
    ],
)
def test_refusal_is_named(harness, kind, asks, reason):
    add_nodes(harness, a={"max_dynamic_port": 20001})
    assert refusals(harness, job(group(**asks), type=kind)) == {reason: 1}


@pytest.mark.parametrize(
    ("node", "asks", "reason"),
    [
        ({}, {"ports": [static(70000)]}, "network: invalid port 70000 (out of range)"),
        ({"networks": []}, {"tasks": link(10)}, "network: no networks available"),
        ({"reserved": Reserved(ports="ssh")}, {"ports": [Port("a")]}, "network: invalid node"),
    ],
)
def test_refusal_of_what_skipped_validation(harness, node, asks, reason):
    harness.state.upsert_node(mock.node(**node))
    stored = harness.state.upsert_job(job(group(**asks)))
    evaluation = harness.process(GenericScheduler, mock.evaluation(stored))
    assert evaluation.failed["main"].dimension_exhausted == {reason: 1}


def test_static_port_is_used_once_on_each_address(harness):
    add_nodes(harness, a={"networks": [FIRST, WAN, SECOND]})
    web = job(group(count=3, ports=[static(80)]))
    assert refusals(harness, web) == {"network: reserved port collision http=80": 1}
    assert given(harness.allocs(web), "address") == [FIRST.address, SECOND.address]
    outside = run(harness, job(group(ports=[static(80, host_network="wan")])))
    assert given(outside, "address") == [WAN.address]


def test_host_network_may_be_a_target(harness):
    both = {"networks": [FIRST, WAN]}
    add_nodes(harness, a=both | {"meta": {"n": "wan"}}, b=both | {"meta": {"n": "default"}})
    agents = run(harness, job(group(ports=[Port("p", host_network="${meta.n}")]), type="system"))
    assert [given([each], "address") for each in agents] == [[WAN.address], [FIRST.address]]


def test_static_port_can_ignore_collisions(harness):
    add_nodes(harness, a={})
    run(harness, job(group(ports=[static(80)])))
    sharing = run(harness, job(group(count=2, ports=[static(80, ignore_collision=True)])))
    assert given(sharing) == [80, 80]


@pytest.mark.parametrize("ignore_collision", [False, True])
def test_dynamic_ports_avoid_reserved_and_taken_ones(harness, ignore_collision):
    add_nodes(harness, a={"reserved": Reserved(ports="20000-25000,25008-32000")})
    run(harness, job(group(ports=[static(25003)])))
    ports = [Port(label, ignore_collision=ignore_collision) for label in "ab"]
    allocs = run(harness, job(group(count=4, ports=ports)))
    assert given(allocs) == [25001, 25002, 25004, 25005, 25006, 25007]


@pytest.mark.parametrize("in_task", [False, True])
def test_dynamic_port_leaves_the_same_groups_static_ones_alone(harness, in_task):
    add_nodes(harness, **{f"n{n}": {"max_dynamic_port": 20001} for n in range(12)})
    fixed = [static(20000)]
    asks = {"ports": [Port("any")], "tasks": link(ports=fixed)}
    agents = run(
        harness, job(group(**asks if in_task else {"ports": [Port("any"), *fixed]}), type="system")
    )
    assert given(agents) == [20000] * 12 + [20001] * 12


def test_to_of_minus_one_is_the_host_port(harness):
    add_nodes(harness, a={})
    (alloc,) = run(harness, job(group(ports=[Port("same", to=-1), Port("mapped", to=80)])))
    same, mapped = alloc.resources.ports
    assert (same.to, mapped.to) == (same.value, 80)
    assert 20000 <= same.value <= 32000


def test_bandwidth_of_tasks_is_booked_on_each_device(harness):
    add_nodes(harness, a={"networks": [FIRST, SECOND]})
    allocs = run(harness, job(group(count=5, tasks=link(500))))
    devices = [each.resources.tasks["app"].networks[0].device for each in allocs]
    assert devices == ["eth0", "eth0", "eth1", "eth1"]


def test_bandwidth_of_a_group_is_not_enforced(harness):
    add_nodes(harness, a={})
    assert homes(run(harness, job(group(networks=[Network(mbits=5000)])))) == ["a"]
