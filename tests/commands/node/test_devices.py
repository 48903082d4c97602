import json
import shutil
from pathlib import Path

import pytest

from support.machine import T4, Machine

CARDS = {"vendor": "nvidia", "type": "gpu", "name": "T4", "ids": ["a", "b"]}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path / "root")


@pytest.fixture
def rescan(steppe, machine):
    def run(*options):
        found = steppe("node", "discover", "--root", machine.root, *options)
        return steppe.ok("node", "register", "-", stdin=found.out)

    return run


def test_discover_opens_no_store_and_warns_apart_from_the_file(steppe, machine):
    machine.card(0)
    machine.card(1, pci_id="junk")
    machine.card(2, pci_id="0x46a6")
    result = steppe(
        *("node", "discover", "--root", machine.root, "--name", "n", "--pool", "gpu"),
        *("--deny", "0x46a6,0x1234", "--shares", 2, "--monitoring", "--card-memory", 512),
        *("--nvidia-smi", machine.nvidia_smi(f"{T4}\noops")),
    )
    (entry,) = json.loads(result.out)
    assert (result.status, entry["name"], entry["pool"]) == (0, "n", "gpu")
    assert [each["ids"] for each in entry["devices"]] == [["card0"], ["GPU-a"], ["all"]]
    assert [line[:23] for line in result.err.splitlines()] == [
        "Warning: skipped card1:",
        "Warning: skipped row 2 ",
    ]
    assert not Path("steppe.db").exists()


@pytest.mark.parametrize(
    ("options", "word"),
    [
        (["--root", "none"], "not a folder"),
        (["--pool", "all"], "pool"),
        (["--shares", 0], "shares"),
    ],
)
def test_discover_refuses(steppe, machine, options, word):
    assert word in steppe.refused("node", "discover", "--root", machine.root, *options)


def test_discover_prints_the_cdi_document(steppe, machine):
    machine.card(0)
    document = steppe.json("node", "discover", "--root", machine.root, "--cdi")
    assert [each["name"] for each in document["devices"]] == ["card0"]


def test_health_arrives_by_registering_again(steppe, machine, rescan):
    sensor = machine.write(machine.card(0) / "device/hwmon/hwmon0/temp1_input", 104_000)
    rescan("--max-temperature", 100)
    steppe.run(asks='device "gpu" {}', status=2)
    assert "0/0 i915-56c0 (1 unhealthy)" in steppe.ok("node", "status")
    detail = steppe.ok("node", "status", "box")
    assert steppe.line(detail, "intel/gpu/i915-56c0")[1:5] == ["0", "0", "of", "1"]
    assert "unhealthy: its temperature is above 100 C" in detail
    machine.write(sensor, 103_000)
    assert "1 unchanged" in rescan("--max-temperature", 100)
    machine.write(sensor, 60_000)
    assert "1 placed on box" in rescan("--max-temperature", 100)


def test_a_source_that_goes_away_leaves_its_holders(steppe, machine, rescan):
    rescan("--nvidia-smi", machine.nvidia_smi(T4))
    steppe.run(asks='device "gpu" { millicores = 300 }')
    rescan("--nvidia-smi", "")
    card = " ".join(steppe.line(steppe.ok("node", "status", "box"), "GPU-a"))
    assert card == "GPU-a Tesla T4 300/1000 4608 1 gone from the node"
    steppe.run("next", asks='device "gpu" { millicores = 300 }', status=2)
    assert "1 placed on box" in rescan("--nvidia-smi", machine.nvidia_smi(T4))


def test_a_failed_nvidia_smi_gives_no_node_file(steppe, machine):
    options = "--root", machine.root, "--nvidia-smi", machine.nvidia_smi("no driver", status=9)
    result = steppe("node", "discover", *options)
    assert (result.status, result.out) == (1, "")
    assert "exited with 9: no driver" in result.err
    machine.card(0)
    result = steppe("node", "discover", *options, "--cdi")
    assert json.loads(result.out)["devices"]
    assert result.err == "Warning: --nvidia-smi has no effect with --cdi\n"


def test_a_card_that_stops_answering_keeps_its_holder_and_takes_no_more(steppe, machine, rescan):
    machine.nvidia_driver("GPU-a")
    rescan("--nvidia-smi", machine.nvidia_smi(T4))
    steppe.run(asks='device "gpu" { memory = 4096 }')
    rescan("--nvidia-smi", machine.nvidia_smi("mismatch", status=18))
    assert "exited with 18: mismatch" in steppe.ok("node", "status", "box")
    steppe.run("next", asks='device "gpu" { millicores = 300 }', status=2)
    assert len(steppe.live()) == 1
    assert "1 placed on box" in rescan("--nvidia-smi", machine.nvidia_smi(T4))


def test_a_task_with_no_card_is_told_to_use_none(steppe):
    steppe.nodes("n", devices=[CARDS])
    steppe.run()
    text = steppe.ok("alloc", "status", steppe.live()[0]["ID"])
    assert "NVIDIA_VISIBLE_DEVICES=void CUDA_VISIBLE_DEVICES=\n" in text


def test_tiles_from_discovery_to_hand_over(steppe, machine, rescan):
    machine.card(0, tiles=2, lmem=2**30)
    rescan()
    steppe.run("first", asks='device "gpu" { tiles = 1 }')
    steppe.run(asks='device "gpu" { tiles = 1 }')
    card = steppe.line(steppe.ok("node", "status", "box"), "card0")
    assert card[2:] == ["1000/1000", "2048/2048", "2", "2/2", "(0,1)", "healthy"]
    alloc_id = steppe.live()[0]["ID"]
    text = steppe.ok("alloc", "status", alloc_id)
    assert steppe.line(text, "intel/gpu/i915-56c0")[2:] == ["card0", "500", "1024", "1"]
    assert "/dev/dri/card0 /dev/dri/renderD190" in text
    assert "ZE_AFFINITY_MASK=1 GPU_PORTION=0.5" in text
    record = steppe.json("alloc", "status", alloc_id)
    (booking,) = record["AllocatedResources"]["Tasks"]["app"]["Devices"]
    assert (booking["Millicores"], booking["MemoryMB"], booking["Tiles"]) == (500, 1024, [[1]])
    assert record["Handover"]["app"]["CDINames"] == ["intel.cdi.k8s.io/gpu=card0"]

    shutil.rmtree(machine.root / "sys")
    rescan()
    assert steppe.json("alloc", "status", alloc_id)["Handover"]["app"]["Files"] is None
    steppe.ok("node", "purge", "box")
    assert "card0" in steppe.ok("alloc", "status", alloc_id)


def test_fractions_in_tables_and_totals(steppe):
    steppe.nodes("n", devices=[CARDS | {"shares": 4, "attributes": {"memory": "1000 MiB"}}])
    steppe.nodes("m", devices=[CARDS])
    file = steppe.job_file(asks='device "gpu" { millicores = 100 }', job=on("n"))
    assert "1 x 0.1 T4" in steppe.ok("job", "plan", file, status=1)
    assert "1 x 0.1 T4" in steppe.ok("job", "run", file)
    steppe.run("other", asks='device "gpu" { millicores = 200 }', job=on("m"))
    assert "0.3 of 4 devices" in steppe.ok("node", "status")
    detail = steppe.ok("node", "status", "n")
    assert steppe.line(detail, "nvidia/gpu/T4")[1:5] == ["0.1", "2", "4", "packed"]
    assert steppe.line(detail, "a") == ["a", "T4", "100/1000", "100/1000", "1/4", "healthy"]
    record = steppe.json("node", "status", "n")
    use = {"Millicores": 100, "MemoryMB": 100, "Holders": 1, "Tiles": None}
    assert record["Booked"]["Cards"]["nvidia/gpu/T4"]["a"] == use
    (group,) = record["NodeResources"]["Devices"]
    assert (group["Shares"], group["Policy"]) == (4, "packed")


def on(node):
    return f'constraint {{\nattribute = "${{node.unique.name}}"\nvalue = "{node}"\n}}'


def test_a_whole_card_has_nomads_record_and_all_its_memory(steppe):
    steppe.nodes("n", devices=[CARDS | {"attributes": {"memory": "1 GiB"}}])
    assert "1 x T4" in steppe.run(asks='device "gpu" {}')
    card = steppe.line(steppe.ok("node", "status", "n"), "a")
    assert card[2:5] == ["1000/1000", "1024/1024", "1"]
    record = steppe.json("alloc", "status", steppe.live()[0]["ID"])
    (booking,) = record["AllocatedResources"]["Tasks"]["app"]["Devices"]
    assert list(booking) == ["Vendor", "Type", "Name", "DeviceIDs"]


def test_named_resources(steppe):
    steppe.nodes("n", named={"seats": 5})
    steppe.run(asks="named = { seats = 2 }")
    assert "2/5 seats" in steppe.ok("node", "status")
    assert steppe.line(steppe.ok("node", "status", "n"), "seats") == ["seats", "2", "5"]
    record = steppe.json("node", "status", "n")
    assert (record["Booked"]["Named"], record["NodeResources"]["Named"]) == (
        {"seats": 2},
        {"seats": 5},
    )
    alloc_id = steppe.live()[0]["ID"]
    assert "seats=2" in steppe.ok("alloc", "status", alloc_id)
    record = steppe.json("alloc", "status", alloc_id)
    assert record["AllocatedResources"]["Tasks"]["app"]["Named"] == {"seats": 2}
    assert record["Handover"] is None
