"""What an evaluation and an allocation record about the nodes that were tried."""

import pytest

from steppe import mock
from steppe.structs import (
    Constraint,
    DeviceRequest,
    Network,
    NodePlugin,
    PlacementMetrics,
    VolumeRequest,
)
from steppe.structs.node import NodeVolume
from support.placement import add_nodes, failure, group, job, refusals, run, task

BLUE = Constraint("${meta.x}", "=", "blue")


@pytest.fixture
def mixed(harness):
    blue = {"meta": {"x": "blue"}}
    add_nodes(
        harness,
        red={"node_class": "old", "datacenter": "dc2"},
        bare=blue | {"node_class": "", "drivers": {}, "attributes": {}},
        small=blue | {"node_class": "old", "memory": 512},
        slow=blue | {"node_class": "new", "cpu": 200},
        away=blue | {"datacenter": "eu"},
        apart=blue | {"pool": "gpu"},
    )
    return harness


COUNTS = {
    "nodes_in_pool": 4,
    "nodes_available": {"dc1": 3, "dc2": 1},
    "nodes_evaluated": 4,
    "nodes_filtered": 2,
    "class_filtered": {"old": 1},
    "constraint_filtered": {"${meta.x} = blue": 1, "missing drivers": 1},
    "nodes_exhausted": 2,
    "class_exhausted": {"old": 1, "new": 1},
    "dimension_exhausted": {"cpu": 1, "memory": 1},
}


@pytest.mark.parametrize(("kind", "count", "failures"), [("service", 3, 3), ("system", 1, 2)])
def test_failure_counts_every_candidate_and_no_other_node(mixed, kind, count, failures):
    tasks = [task("x", cpu=300, memory=200), task("y", cpu=100, memory=100)]
    web = job(group(count=count, tasks=tasks), type=kind, constraints=[BLUE], datacenters=["dc*"])
    run(mixed, web)
    assert failure(mixed, web) == PlacementMetrics(
        **COUNTS,
        coalesced_failures=failures - 1,
        resources_exhausted={
            "x": {"cpu": 300 * failures, "memory": 200 * failures},
            "y": {"cpu": 100 * failures, "memory": 100 * failures},
        },
    )


@pytest.mark.parametrize("kind", ["service", "system"])
def test_allocation_shows_the_counts_of_its_group(mixed, kind):
    add_nodes(mixed, good={"meta": {"x": "blue"}, "datacenter": "dc2"})
    web = job(group(memory=300), type=kind, constraints=[BLUE], datacenters=["dc*"])
    more = {"nodes_in_pool": 5, "nodes_evaluated": 5, "nodes_available": {"dc1": 3, "dc2": 2}}
    assert [each.metrics for each in run(mixed, web)] == [PlacementMetrics(**COUNTS | more)]


def test_failure_with_no_candidates_names_the_pool(mixed):
    run(mixed, web := job(node_pool="gpu", datacenters=["nowhere"]))
    assert failure(mixed, web) == PlacementMetrics(node_pool="gpu")


@pytest.mark.parametrize("kind", ["service", "system"])
def test_node_counts_only_for_the_first_filter_that_it_fails(harness, kind):
    """Each node has one thing more than the last, in the order of the filters."""
    steps = [
        ("${meta.job} is_set ", {}),
        ("missing drivers", {"meta": {"job": ""}}),
        ("${meta.group} is_set ", {"attributes": {"driver.exec": "1"}}),
        ("${meta.task} is_set ", {"meta": {"job": "", "group": ""}}),
        ("missing devices", {"meta": {"job": "", "group": "", "task": ""}}),
        ("missing network", {"devices": [mock.gpus()]}),
        ("missing compatible host volumes", {"network_modes": ["cni/x"]}),
        ("CSI plugin ebs is missing from client n7", {"host_volumes": {"h": NodeVolume()}}),
        ('missing property "${meta.rack}"', {"csi_plugins": {"ebs": NodePlugin()}}),
    ]
    fields = {"drivers": {}, "attributes": {}}
    for number, (_, more) in enumerate(steps):
        add_nodes(harness, **{f"n{number}": (fields := fields | more)})
    harness.cluster.register_volume(volume := mock.csi_volume("ebs"))
    modes = {"access_mode": "single-node-writer", "attachment_mode": "file-system"}
    main = group(
        constraints=[Constraint("${meta.group}", "is_set")],
        devices=[DeviceRequest("gpu")],
        networks=[Network(mode="cni/x")],
        volumes={
            "c": VolumeRequest(type="csi", source=volume.id, **modes),
            "h": VolumeRequest(source="h"),
        },
    )
    rules = [Constraint("${meta.rack}", "distinct_property"), Constraint("${meta.job}", "is_set")]
    picky = job(main, type=kind, constraints=rules)
    picky = mock.with_task(picky, constraints=[Constraint("${meta.task}", "is_set")])
    assert refusals(harness, picky) == {reason: 1 for reason, _ in steps}


def test_alike_nodes_all_show_the_real_reason(harness):
    add_nodes(harness, a={}, b={}, c={})
    assert refusals(harness, job(constraints=[BLUE])) == {"${meta.x} = blue": 3}
