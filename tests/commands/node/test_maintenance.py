"""Windows, disabled cards and copies of nodes, as an operator types them."""

import json
from pathlib import Path

import pytest

CARDS = [{"vendor": "nvidia", "type": "gpu", "name": "H100", "ids": ["GPU-0", "GPU-1"]}]
ON_A_CARD = {"job": 'type = "batch"', "asks": 'device "gpu" {}'}
RACK = "node", "drain", "h100-r4-*"


def closed(steppe):
    nodes = steppe.json("node", "status")
    return [each["Name"] for each in nodes if each["SchedulingEligibility"] == "ineligible"]


@pytest.fixture
def racks(steppe, wait):
    steppe.nodes("h100-r4-1", "h100-r4-2", "h100-r5-1", devices=CARDS)


def test_a_window_is_booked_shown_and_kept(steppe, racks, wait):
    told = steppe.ok(*RACK, "--enable", "--at", "2026-01-01 02:30 UTC", "--for", "4h", "-m", "PDU")
    assert "Booked 2 nodes for maintenance from" in told
    assert "only if it has a time limit" in told
    assert "(in 2h), for 4h; message=PDU" in steppe.ok("node", "status", "h100-r4-1")
    assert "2h" in steppe.line(steppe.ok("node", "status"), "h100-r4-2")
    for hours, names in [(1, []), (2, ["h100-r4-1", "h100-r4-2"]), (3, [])]:
        wait(hours=hours)
        steppe.ok("eval", "process")
        assert closed(steppe) == names


def test_a_window_is_moved_and_called_off(steppe, racks):
    steppe.ok("node", "eligibility", "--disable", "h100-r4-2")
    steppe.ok(*RACK, "--enable", "--at", "in 2h", "--for", "4h")
    assert "It replaces the window" in steppe.ok(*RACK, "--enable", "--for", "3h")
    assert "in maintenance" in steppe.ok("node", "status")
    told = steppe.ok(*RACK, "--disable")
    assert "Called off the maintenance of 2 nodes" in told
    assert closed(steppe) == ["h100-r4-2"]
    assert not any("Windows" in each for each in steppe.json("node", "status"))


def test_a_pattern_closes_and_opens_nodes(steppe, racks):
    steppe.ok("node", "eligibility", "--disable", "h100-*")
    steppe.ok("node", "eligibility", "--enable", "h100-r?-1")
    assert closed(steppe) == ["h100-r4-2"]


def test_a_pattern_drains_at_once_too(steppe, racks):
    steppe.ok("node", "drain", "--enable", "h100-r[45]-1")
    assert closed(steppe) == ["h100-r4-1", "h100-r5-1"]


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["a100-*", "--enable"], 'matches "a100-*"'),
        (["a100-*", "--enable", "--for", "1h"], 'matches "a100-*"'),
        (["--enable", "--at", "2025-12-31 08:00"], "is in the past"),
        (["--enable", "--at", "02/03/2026 08:00"], "could be"),
        (["--enable", "--for", "0s"], "must be above 0"),
        (["--disable", "--for", "1h"], "--for goes with --enable"),
        (["--enable", "--dry-run", "--at", "in 1h"], "leave out --at"),
    ],
)
def test_what_is_refused(steppe, racks, words, told):
    assert told in steppe.refused(*RACK, *words)


def test_a_disabled_card_shows_on_its_node_and_its_holder(steppe):
    steppe.nodes("n", devices=CARDS)
    steppe.run(**ON_A_CARD)
    assert "runs on" in steppe.ok("node", "device", "disable", "n", "GPU-0", "-m", "Xid 79")
    steppe.nodes("n", devices=CARDS, meta={"again": "yes"})
    (holder,) = steppe.live()
    for words in (["alloc", "status", holder["ID"]], ["job", "status", "web"]):
        assert 'Card "GPU-0" on n is disabled: Xid 79' in steppe.ok(*words)
    assert "H100 (1 disabled)" in steppe.ok("node", "status")
    steppe.ok("node", "device", "disable", "n", "GPU-0", "--evict")
    assert "disabled" not in steppe.ok("job", "status", "web")
    assert "disabled: Xid 79" in steppe.ok("node", "status", "n")
    assert "is now enabled" in steppe.ok("node", "device", "enable", "n", "GPU-0")
    assert "it has GPU-0, GPU-1" in steppe.refused("node", "device", "enable", "n", "7")


@pytest.mark.local
@pytest.mark.parametrize("which", [[], ["full"]], ids=["the list", "one node"])
def test_what_node_status_prints_gives_a_copy(steppe, which):
    plugin = {"ebs": {"controller": True, "max_volumes": 3, "topology": {"zone": "a"}}}
    cards = [CARDS[0] | {"attributes": {"memory": "80 GiB", "ecc": True}, "shares": 4}]
    steppe.nodes(
        "full",
        devices=cards,
        simulated=False,
        heartbeat_ttl="1h",
        cores=4,
        pool="gpu",
        reserved={"cpu": 100, "ports": "22"},
        network_modes=["bridge"],
        host_networks={"fast": "10.0.0.1"},
        host_volumes={"data": {"path": "/data", "read_only": True}},
        csi_plugins=plugin,
        named={"cad": 2},
    )
    steppe.ok("node", "device", "disable", "full", "GPU-1")
    steppe.ok("node", "drain", "full", "--enable", "--at", "in 2h", "--for", "1h", "--no-deadline")
    Path("live.json").write_text(steppe.ok("node", "status", *which, "--json"))
    assert "is a real node here" in steppe.refused("node", "register", "live.json")
    steppe.ok("--db", "copy.db", "node", "register", "live.json")
    (live,), (copy,) = (
        steppe.json("node", "status"),
        steppe.json("--db", "copy.db", "node", "status"),
    )
    differing = {key for key in live | copy if live[key] != copy[key]}
    assert differing == {"Simulated", "HeartbeatTTL", "ModifyIndex"}
    steppe.ok("--db", "copy.db", "node", "device", "enable", "full", "GPU-1")
    assert "0/2" in steppe.line(steppe.ok("--db", "copy.db", "node", "status"), "full")


NOMAD = json.loads((Path(__file__).parent / "nomad_node.json").read_text())


@pytest.mark.parametrize("printed", [NOMAD, [NOMAD]], ids=["one node", "a list"])
def test_what_nomad_prints_gives_a_copy_that_takes_work(steppe, printed):
    steppe.ok("node", "register", "-", stdin=json.dumps(printed))
    node = steppe.json("node", "status", "gpu-01")
    has = node["NodeResources"]
    assert (node["ID"], node["NodePool"], node["Meta"]) == (NOMAD["ID"], "gpus", {"rack": "r4"})
    assert has["Cpu"] == {"CpuShares": 96_000, "TotalCpuCores": 32}
    assert node["Reserved"] == {"CPU": 500, "MemoryMB": 2048, "DiskMB": 0, "IOPS": 0}
    assert [each["Mode"] for each in has["Networks"]] == ["host", "bridge"]
    big = 'constraint {\nattribute = "${device.attr.memory}"\noperator = ">"\nvalue = "70 GiB"\n}'
    steppe.run(
        job='node_pool = "gpus"', count=2, asks=f'device "nvidia/gpu" {{\n{big}\n}}', status=2
    )
    assert len(steppe.live()) == 1


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"NodeResources": None}, "save each node with `nomad node status -json ID`"),
        ({"NodeResources": {"Cpu": {"CpuShares": "96"}}}, "[0].NodeResources.Cpu.CpuShares"),
        ({"NodeResources": {}}, "[0].cpu: must be"),
        ({"Status": "gone"}, "[0].Status"),
        ({"Windows": [{"Start": "2027-01-01"}]}, "a time with a zone"),
    ],
)
def test_a_faulty_copy_is_refused(steppe, change, told):
    assert told in steppe.refused("node", "register", "-", stdin=json.dumps([NOMAD | change]))
