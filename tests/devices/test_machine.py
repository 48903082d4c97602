import os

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
