"""Entries of a node file, and the rules for nodes."""

from datetime import timedelta

import pytest

from steppe import mock
from steppe.structs import InvalidInput, nodes_from_entries
from steppe.structs.node import parse_ports
from steppe.structs.validation.node import validate_nodes

PLAIN = {"name": "a", "cpu": 4000, "memory": 8192, "disk": 9000}
GPU = {"vendor": "nvidia", "type": "gpu", "name": "T4"}
ONE = GPU | {"ids": ["x"]}


def paths(check, *arguments):
    with pytest.raises(InvalidInput) as caught:
        check(*arguments)
    return [fault.path for fault in caught.value.faults]


def test_defaults():
    (node,) = nodes_from_entries([PLAIN])
    assert (node.datacenter, node.pool, node.cores, node.ready) == ("dc1", "default", 1, True)
    assert list(node.drivers) == ["docker", "exec", "raw_exec"]
    assert node.attributes.items() >= {"kernel.name": "linux", "driver.exec": "1"}.items()
    assert ([each.name for each in node.networks], node.heartbeat_ttl) == (["default"], None)


def test_count_numbers_the_names_and_the_devices():
    cards = GPU | {"count": 2, "unhealthy": ["n2-T4-0"], "attributes": {"ecc": True, "tiles": 2}}
    entry = PLAIN | {"name": "n{i}", "count": 2, "devices": [cards], "heartbeat_ttl": "30s"}
    first, second = nodes_from_entries([entry])
    assert (first.name, second.name, first.heartbeat_ttl) == ("n1", "n2", timedelta(seconds=30))
    instances = [(each.id, each.healthy) for each in second.devices[0].instances]
    assert instances == [("n2-T4-0", False), ("n2-T4-1", True)]
    assert first.devices[0].attributes == {"ecc": "true", "tiles": "2"}


def test_id_follows_from_the_name_unless_given():
    (before,) = nodes_from_entries([PLAIN])
    after, other, own = nodes_from_entries(
        [PLAIN | {"cpu": 1}, PLAIN | {"name": "b"}, PLAIN | {"name": "c", "id": "own"}]
    )
    assert (after.id == before.id, other.id == before.id, own.id) == (True, False, "own")


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"cpu": None}, "cpu"),
        ({"cpu": "4000"}, "cpu"),
        ({"memory": 0}, "memory"),
        ({"disk": 2**31}, "disk"),
        ({"cores": 0}, "cores"),
        ({"max_allocs": -1}, "max_allocs"),
        ({"memroy": 1}, "memroy"),
        ({"count": 2}, "name"),
        ({"count": 100_001, "name": "n{i}"}, "count"),
        ({"pool": "all"}, "pool"),
        ({"pool": "a b"}, "pool"),
        ({"datacenter": "eu-*"}, "datacenter"),
        ({"reserved": {"cpu": 4001}}, "reserved.cpu"),
        ({"reserved": {"ports": "90-80"}}, "reserved.ports"),
        ({"max_dynamic_port": 100}, "max_dynamic_port"),
        ({"address": "localhost"}, "address"),
        ({"host_networks": {"wan": "x"}}, "host_networks.wan"),
        ({"heartbeat_ttl": "0s"}, "heartbeat_ttl"),
        ({"devices": [GPU]}, "devices[0].count"),
        ({"devices": [GPU | {"ids": ["x", "x"]}]}, "devices[0].ids"),
        ({"devices": [GPU | {"count": 1, "vendor": "a/b"}]}, "devices[0].vendor"),
        ({"devices": [GPU | {"count": 1, "unhealthy": ["x"]}]}, "devices[0].unhealthy"),
        ({"devices": [ONE | {"unhealthy": "x"}]}, "devices[0].unhealthy"),
        ({"devices": [ONE | {"unhealthy": {"y": "hot"}}]}, "devices[0].unhealthy"),
        ({"devices": [ONE | {"unhealthy": {"x": False}}]}, 'devices[0].unhealthy["x"]'),
        ({"devices": [ONE | {"unhealthy": {"x": "!" * 20_000}}]}, 'devices[0].unhealthy["x"]'),
        ({"devices": [ONE | {"files": {"y": ["/dev/y"]}}]}, "devices[0].files"),
        ({"devices": [ONE | {"files": {"x": "/dev/x"}}]}, 'devices[0].files["x"]'),
        ({"devices": [ONE | {"files": {"x": ["dev/x"]}}]}, 'devices[0].files["x"][0]'),
        ({"devices": [ONE | {"mounts": {"x": ["/dev/../x"]}}]}, 'devices[0].mounts["x"][0]'),
        ({"devices": [ONE | {"pci_addresses": {"x": "3b"}}]}, 'devices[0].pci_addresses["x"]'),
        ({"devices": [ONE | {"pci_addresses": {"y": "0000:3B:00.0"}}]}, "devices[0].pci_addresses"),
        ({"address": "10.0.0.1", "host_networks": {"default": "10.0.0.2"}}, "address"),
        ({"address": ""}, "address"),
        ({"devices": [ONE | {"shares": 0}]}, "devices[0].shares"),
        ({"devices": [ONE | {"policy": "tight"}]}, "devices[0].policy"),
        ({"named": {"seats": -1}}, "named.seats"),
        ({"devices": [GPU | {"count": 1}] * 2}, "devices"),
        ({"csi_plugins": {"ebs": {"max_volumes": -1}}}, 'csi_plugins["ebs"].max_volumes'),
    ],
)
def test_fault_has_its_path(fields, path):
    assert paths(nodes_from_entries, [PLAIN | {"name": "ok"}, PLAIN | fields]) == [f"[1].{path}"]


def nested(depth):
    return [nested(depth - 1)] * 2 if depth else []


MANY, LONG = {"name": "n{i}", "count": 20_000}, "x" * 10_000


@pytest.mark.parametrize(
    "entries",
    [
        pytest.param([MANY | {"meta": {"note": LONG}}], id="a value"),
        pytest.param([MANY | {"meta": {"note": "語" * 3000}}], id="in bytes"),
        pytest.param([MANY | {"attributes": dict.fromkeys(map(str, range(300)), "")}], id="keys"),
        pytest.param([MANY | {"name": LONG + "{i}"}], id="a name"),
        pytest.param([MANY | {"host_volumes": {"v": {"path": LONG}}}], id="a volume"),
        pytest.param([MANY | {"devices": [ONE | {"unhealthy": {"x": LONG}}]}], id="a reason"),
        pytest.param([{"devices": [GPU | {"name": LONG * 20, "count": 1000}]}], id="made-up IDs"),
        pytest.param([MANY | {"count": 100, "meta": {"note": LONG}}] * 200, id="several entries"),
        pytest.param([{"meta": {"note": LONG * 100}}] * 50_000, id="entries that share a value"),
        pytest.param([{"devices": [ONE | {"attributes": {"a": nested(60)}}]}], id="shared lists"),
    ],
)
def test_entries_that_expand_too_far_are_refused(entries):
    with pytest.raises(InvalidInput, match="the most at one time is 128 MiB"):
        nodes_from_entries([PLAIN | each for each in entries])


def test_nodes_that_share_too_much_are_refused():
    node = mock.node(meta={"note": LONG * 100})
    with pytest.raises(InvalidInput, match="the most at one time is 128 MiB"):
        validate_nodes([node] * 200)


def test_a_network_mode_that_no_job_can_ask_for_is_refused():
    nodes = [mock.node(network_modes=["host", "cni/mine", "brige"]) for _ in range(2)]
    assert paths(validate_nodes, nodes) == ["network_modes"]


def test_reserved_ports_may_overlap():
    assert parse_ports("8-9,3,1-4,2-3,4-5") == {1, 2, 3, 4, 5, 8, 9}


def test_name_or_id_is_used_once():
    assert paths(nodes_from_entries, [PLAIN, PLAIN]) == [""]
    assert paths(validate_nodes, [mock.node(id="x"), mock.node(id="x", cpu=0)]) == ["[1].cpu", ""]


def test_a_fault_that_quotes_half_a_surrogate_pair_can_be_printed():
    with pytest.raises(InvalidInput) as caught:
        nodes_from_entries([{"name": "a", "cpu": "\ud800", "\udc00": 1}])
    assert b'got "\\ud800"' in str(caught.value).encode()
