import os
import sys
from ipaddress import IPv4Address

import pytest

from steppe.devices import discover
from steppe.structs import InvalidInput, nodes_from_entries


def test_a_machine_with_no_cards(machine, caplog):
    (node,) = nodes_from_entries([discover(machine.root)])
    assert (node.name, node.cpu, node.cores, node.memory) == ("box", 10_000, 4, 16_384)
    assert (node.devices, node.attributes["cpu.modelname"], caplog.text) == ((), "Chip", "")
    assert discover(machine.root) == discover(str(machine.root))


@pytest.mark.parametrize(
    ("lines", "top_khz", "mhz"),
    [
        pytest.param("cpu MHz : 800.1", "3600000", 3600, id="the top speed, not the present"),
        pytest.param("model name : Chip @ 2.20GHz\ncpu MHz : 800.1", None, 2200, id="rated"),
        pytest.param("cpu MHz : 1999.9", "<unknown>", 2000, id="a virtual machine"),
        pytest.param("BogoMIPS : 50.00", None, 2000, id="an ARM machine that tells none"),
    ],
)
def test_speed_of_a_core(machine, lines, top_khz, mhz):
    machine.write("proc/cpuinfo", f"processor : 0\n{lines}")
    if top_khz:
        machine.write("sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq", top_khz)
    assert discover(machine.root)["cpu"] == mhz


@pytest.mark.parametrize(
    ("release", "name", "version"),
    [
        ('ID_LIKE=debian\nID=ubuntu\nVERSION_ID="24.04"', "ubuntu", "24.04"),
        ('VERSION_ID="9.4"\nID="rhel"', "redhat", "9.4"),
    ],
)
def test_nomads_attributes(machine, release, name, version):
    machine.write("etc/os-release", release)
    machine.write("proc/sys/kernel/osrelease", "6.8.0-31")
    found = discover(machine.root, name="other")["attributes"]
    system = {"os.name": name, "os.version": version, "kernel.version": "6.8.0-31"}
    size = {"cpu.frequency": "2500", "cpu.totalcompute": "10000", "memory.totalbytes": str(2**34)}
    assert found.items() >= (system | size | {"unique.hostname": "box"}).items()
    assert "SIGHUP" in found["os.signals"].split(",")


@pytest.mark.parametrize(
    ("default", "own", "address"),
    [
        ("eth0", ["10.9.0.1", "127.0.0.1", "192.168.4.7"], "192.168.4.7"),
        ("tun0", ["127.0.0.1", "172.20.0.3"], "172.20.0.3"),
        ("tun0", ["10.9.0.1", "192.168.4.7"], None),
    ],
)
def test_the_address_is_that_of_the_default_route(machine, default, own, address):
    def route(interface, network, mask, metric=0):
        words = (IPv4Address(each).packed for each in (network, mask))
        network, mask = (f"{int.from_bytes(each, sys.byteorder):08X}" for each in words)
        return f"{interface}\t{network}\t00000000\t0001\t0\t0\t{metric}\t{mask}\t0\t0\t0"

    routes = [
        route("tun1", "0.0.0.0", "0.0.0.0", 600),
        route(default, "0.0.0.0", "0.0.0.0", 100),
        route("docker0", "10.9.0.0", "255.255.0.0"),
        route("eth0", "192.168.4.0", "255.255.255.0"),
    ]
    machine.write("proc/net/route", "\n".join(routes))
    trie = "".join(f"  |-- {each}\n     /32 host LOCAL\n" for each in own)
    machine.write("proc/net/fib_trie", f"  |-- 192.168.4.0\n     /24 link UNICAST\n{trie}" * 2)
    assert discover(machine.root)["attributes"].get("unique.network.ip-address") == address


def test_what_the_root_lacks_is_this_machines(tmp_path, caplog):
    (node,) = nodes_from_entries([discover(tmp_path, name="bare")])
    assert (node.name, node.cores, caplog.text) == ("bare", os.cpu_count(), "")


@pytest.mark.parametrize("file", ["cpuinfo", "meminfo"])
def test_a_malformed_file_gives_a_warning(machine, caplog, file):
    (machine.root / "proc" / file).write_bytes(b"\xff\x00")
    assert nodes_from_entries([discover(machine.root)])
    assert file in caplog.text


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({"root": "/no/such/folder"}, "root"),
        ({"allow": ["56c0"], "deny": ["56c1"]}, "deny"),
        ({"allow": ["arc"]}, "allow"),
        ({"shares": 1001}, "shares"),
        ({"policy": "tight"}, "policy"),
        ({"card_memory": 0}, "card_memory"),
        ({"timeout": 0}, "timeout"),
        ({"name": ""}, "name"),
    ],
)
def test_a_wrong_option_is_named(machine, options, path):
    with pytest.raises(InvalidInput) as caught:
        discover(**{"root": machine.root} | options)
    assert [each.path for each in caught.value.faults] == [path]
