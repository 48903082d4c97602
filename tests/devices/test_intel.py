import shutil

import pytest

from steppe.devices import DiscoveryError, discover
from steppe.structs import nodes_from_entries

GIB = 2**30


def groups(machine, **options):
    (node,) = nodes_from_entries([discover(machine.root, **options)])
    return {each.key: each for each in node.devices}


def ids(machine, **options):
    return [card.id for each in groups(machine, **options).values() for card in each.instances]


def test_a_group_for_each_driver_and_model(machine, caplog):
    machine.card(10, tiles=2, lmem=8 * GIB)
    machine.card(2, tiles=2, lmem=4 * GIB, driver=None)
    machine.card(3, driver="xe", pci_id="0xE20B", tiles=2)
    machine.card(4, vendor="0x10de")
    machine.write("sys/class/drm/card2-DP-1/status")
    old, new = groups(machine).values()
    assert (old.key, new.key) == ("intel/gpu/i915-56c0", "intel/gpu/xe-e20b")
    assert [each.id for each in old.instances] == ["card2", "card10"]
    facts = {"driver": "i915", "pci_id": "0x56c0", "tiles": "2", "memory": "8192 MiB"}
    assert old.attributes == facts
    assert new.attributes == {"driver": "xe", "pci_id": "0xe20b", "tiles": "2"}
    assert caplog.text == ""


def test_a_card_has_its_own_files_and_links(machine):
    (machine.card(1) / "device/drm/renderD7").mkdir()
    machine.card(2)
    card = groups(machine)["intel/gpu/i915-56c0"].instances[0]
    assert card.files == ("/dev/dri/card1", "/dev/dri/renderD189")
    assert card.mounts == tuple(
        f"/dev/dri/by-path/pci-0000:01:00.0-{e}" for e in ("card", "render")
    )


def test_an_entry_that_is_no_link_has_no_mounts(machine):
    for path, text in {"vendor": "0x8086", "device": " 0x56c0 ", "drm/card0": ""}.items():
        machine.write(f"sys/class/drm/card0/device/{path}", text)
    machine.write("dev/dri/card0")
    machine.write("dev/dri/by-path/pci-0000:01:00.0-card")
    (group,) = groups(machine).values()
    assert (group.instances[0].mounts, group.tiles) == ((), 1)


@pytest.mark.parametrize(
    ("lmem", "configured", "memory"),
    [
        ((None, None), None, 0),
        ((None, 0), 4096, 4096),
        ((GIB, GIB), 4096, 1024),
        pytest.param((GIB, None), 512, 1024, id="one that does not tell costs the other nothing"),
    ],
)
def test_memory(machine, lmem, configured, memory):
    for number, each in enumerate(lmem):
        machine.card(number, lmem=each)
    assert groups(machine, card_memory=configured)["intel/gpu/i915-56c0"].memory == memory


@pytest.mark.parametrize("folder", ["", "memory/"])
def test_the_memory_of_an_xe_card_is_that_of_its_tiles(machine, folder):
    entry = machine.card(0, driver="xe", tiles=2)
    for tile, size in enumerate([GIB, hex(GIB)]):
        machine.write(entry / f"device/tile{tile}/{folder}physical_vram_size_bytes", size)
    assert groups(machine)["intel/gpu/xe-56c0"].memory == 2048


@pytest.mark.parametrize(("pci_id", "tiles"), [("0x7d45", 1), ("0x7dd1", 1), ("0x0bda", 2)])
def test_a_media_engine_is_no_tile(machine, pci_id, tiles):
    machine.card(0, pci_id=pci_id, tiles=2)
    assert [each.tiles for each in groups(machine).values()] == [tiles]


def test_allow_and_deny(machine):
    machine.card(0)
    machine.card(1, pci_id="0x46a6")
    assert (ids(machine, allow=["56C0"]), ids(machine, deny="0x56c0")) == (["card0"], ["card1"])


def test_sound_entries_that_are_not_offered_give_no_warning(machine, caplog):
    machine.write(machine.card(0) / "device/sriov_numvfs", 2)
    machine.write(machine.card(1) / "device/sriov_numvfs", 0)
    framebuffer = machine.card(2) / "device"
    (framebuffer / "vendor").unlink()
    (framebuffer / "subsystem").symlink_to("../../bus/platform")
    assert (ids(machine), caplog.text) == (["card1"], "")


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("device/vendor", None),
        ("device/vendor", b"\xff\xfe"),
        ("device/device", None),
        ("device/device", b"../x"),
        ("device/sriov_numvfs", b"many"),
        ("lmem_total_bytes", b"-1"),
        ("lmem_total_bytes", b"9" * 5000),
    ],
)
def test_a_malformed_entry_is_skipped_with_a_warning(machine, caplog, path, content):
    file = machine.card(0) / path
    machine.card(1)
    file.unlink() if content is None else file.write_bytes(content)
    assert ids(machine) == ["card1"]
    (warning,) = caplog.messages
    assert warning.startswith("skipped card0")
    assert file.name in warning


def test_other_entries_that_cannot_be_used(machine, caplog):
    machine.card(0, driver="gma500")
    machine.card(1, tiles=65)
    machine.card(2)
    for name in ("card2", "renderD188"):
        (machine.root / "dev/dri" / name).unlink()
    (machine.root / "sys/class/drm/card3").symlink_to("card3")
    assert (ids(machine), len(caplog.messages)) == ([], 4)


def test_an_unreadable_source_does_not_pass_for_one_with_no_cards(machine):
    machine.card(0)
    shutil.rmtree(machine.root / "sys/class/drm")
    machine.write("sys/class/drm")
    with pytest.raises(DiscoveryError, match="cannot list the Intel cards"):
        discover(machine.root)


def test_monitoring_is_always_healthy_and_never_shared(machine):
    machine.card(0)
    machine.card(1, pci_id="0x46a6")
    found = groups(machine, monitoring=True, shares=4, policy="balanced", probe=lambda *_: "hot")
    watcher = found.pop("intel/monitoring/i915")
    (only,) = watcher.instances
    assert (only.id, only.healthy, len(only.files), watcher.shares) == ("all", True, 4, None)
    assert {(each.shares, each.policy) for each in found.values()} == {(4, "balanced")}


def test_each_driver_has_its_own_monitoring(machine):
    machine.card(0)
    machine.card(1, driver="xe")
    found = discover(machine.root, monitoring=True)["devices"][2:]
    assert {each["name"]: each["files"]["all"][0] for each in found} == {
        "i915": "/dev/dri/card0",
        "xe": "/dev/dri/card1",
    }


def test_a_node_may_monitor_both_drivers(machine):
    machine.card(0)
    machine.card(1, driver="xe")
    assert {"intel/monitoring/i915", "intel/monitoring/xe"} < groups(
        machine, monitoring=True
    ).keys()


def test_a_probe_gives_reasons_and_its_own_failure_is_no_fault(machine, caplog):
    for number in range(3):
        machine.card(number)
    answers = {("card0", "0000:00:00.0"): None, ("card1", "0000:01:00.0"): "bus fault"}
    (group,) = groups(machine, probe=lambda *card: answers[card]).values()
    health = [(each.healthy, each.reason) for each in group.instances]
    assert health == [(True, ""), (False, "bus fault"), (True, "")]
    assert "probe failed on card2" in caplog.text


@pytest.mark.parametrize(
    ("reading", "limit", "healthy"),
    [(100_000, 100, True), (100_001, 100, False), (150_000, None, True), ("error", 100, True)],
)
def test_temperature(machine, reading, limit, healthy):
    machine.write(machine.card(0) / "device/hwmon/hwmon4/temp2_input", reading)
    (group,) = groups(machine, max_temperature=limit).values()
    assert group.instances[0].healthy is healthy
