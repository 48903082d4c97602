"""Limits on a machine of four 2500 MHz cores and 16 GiB."""

import pytest

from steppe.devices import discover

GIB = 2**30
WHOLE = (10_000, 4, 16_384)


def size(machine, own, files):
    machine.write("proc/self/cgroup", own)
    for path, text in files.items():
        machine.write(path[1:] if path.startswith("/") else f"sys/fs/cgroup/{path}", text)
    found = discover(machine.root)
    return found["cpu"], found["cores"], found["memory"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"a/b/memory.max": "max", "a/b/cpu.max": "max 100000", "a/b/cpuset.cpus": ""}, WHOLE),
        ({"a/b/memory.max": 64 * GIB, "a/cpu.max": "900000 100000"}, WHOLE),
        ({"a/b/memory.max": 4 * GIB, "a/memory.max": 2 * GIB}, (10_000, 4, 2048)),
        ({"a/b/memory.max": 4 * GIB, "a/b/memory.high": GIB}, (10_000, 4, 1024)),
        ({"a/b/cpu.max": "300000 100000", "cpu.max": "75000 50000"}, (3750, 2, 16_384)),
        ({"a/b/cpu.max": "10000 100000"}, (250, 1, 16_384)),
        ({"a/cpuset.cpus.effective": "0,2-3", "cpuset.cpus.effective": "1"}, (7500, 3, 16_384)),
        ({"a/b/cpuset.cpus.effective": "2", "a/b/cpu.max": "200000 100000"}, (2500, 1, 16_384)),
        pytest.param({"a/c/memory.max": GIB, "a/b/d/memory.max": GIB}, WHOLE, id="others' groups"),
        pytest.param({"a/b/cpuset.cpus.effective": "2-5"}, WHOLE, id="numbered afresh"),
        pytest.param({"memory.max": "-", "cpu.max": "1 0", "cpuset.cpus": "x"}, WHOLE, id="junk"),
    ],
)
def test_version_2(machine, files, expected):
    assert size(machine, "0::/a/b", files) == expected


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"memory/m/memory.limit_in_bytes": 2**63 - 4096, "cpu/c/cpu.cfs_quota_us": -1}, WHOLE),
        ({"memory/m/memory.limit_in_bytes": GIB}, (10_000, 4, 1024)),
        pytest.param({"memory/memory.limit_in_bytes": GIB}, (10_000, 4, 1024), id="a container"),
        ({"memory/memory.stat": f"rss 5\nhierarchical_memory_limit {GIB}"}, (10_000, 4, 1024)),
        ({"cpuset/s/cpuset.cpus": "1-2", "cpuset/cpuset.cpus": "0-3"}, (5000, 2, 16_384)),
        (
            {"cpu,cpuacct/c/cpu.cfs_quota_us": 50_000, "cpu,cpuacct/c/cpu.cfs_period_us": 100_000},
            (1250, 1, 16_384),
        ),
    ],
)
def test_version_1(machine, files, expected):
    assert size(machine, "5:cpuset:/s\n4:memory:/m\n3:cpu,cpuacct:/c\n0::/", files) == expected


@pytest.mark.parametrize(
    ("own", "kind", "file"),
    [
        ("0::/pod/x/y", "cgroup2 none rw", "memory.max"),
        ("4:memory:/pod/x/y", "cgroup cgroup rw,memory", "memory.limit_in_bytes"),
    ],
)
def test_a_mount_of_a_part_of_the_tree_in_another_place(machine, own, kind, file):
    mounts = f"30 1 0:26 /pod/x /my\\040groups rw shared:4 - {kind}"
    files = {"/proc/self/mountinfo": mounts, f"/my groups/y/{file}": GIB}
    assert size(machine, own, files) == (10_000, 4, 1024)


def test_a_group_outside_the_namespace_is_not_looked_for(machine):
    assert size(machine, "0::/../a", {"memory.max": GIB, "../a/memory.max": GIB}) == WHOLE


@pytest.mark.parametrize(("allowed", "cpu"), [("1", 4000), ("0-255", 9000), ("0,3", 2500)])
def test_affinity(machine, allowed, cpu):
    machine.write("sys/devices/system/cpu/cpu1/cpufreq/cpuinfo_max_freq", 4_000_000)
    files = {"/proc/self/status": f"Cpus_allowed_list:\t{allowed}", "cpuset.cpus.effective": "0-2"}
    assert size(machine, "0::/", files)[0] == cpu
