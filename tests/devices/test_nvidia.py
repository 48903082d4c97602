import os
import subprocess

import pytest

from steppe.devices import discover
from steppe.structs import nodes_from_entries
from support.machine import T4

SECOND = T4.replace("0, GPU-a", "1, GPU-b")


def groups(machine, *rows, **options):
    options.setdefault("nvidia_smi", lambda *_: "\n".join(rows))
    return nodes_from_entries([discover(machine.root, **options)])[0].devices


def test_the_command_and_its_timeout(machine):
    calls = []
    groups(machine, nvidia_smi=lambda *call: calls.append(call) or "", timeout=3)
    query = (
        "--query-gpu=index,uuid,name,memory.total,power.limit,clocks.max.sm,clocks.max.memory,"
        "driver_version,pci.bus_id"
    )
    assert calls == [(["nvidia-smi", query, "--format=csv,noheader,nounits"], 3)]


def test_a_group_for_each_name(machine, caplog):
    other = "2, GPU-c, NVIDIA A10, 23028, 150.00, 1695, 6251, 550.54.15, 00000000:5E:00.0\r"
    first, second = groups(machine, T4, other, "", SECOND.replace("70.00", "62.50"))
    assert (first.key, second.key) == ("nvidia/gpu/Tesla T4", "nvidia/gpu/NVIDIA A10")
    assert [each.id for each in first.instances] == ["GPU-a", "GPU-b"]
    assert first.attributes == {
        "memory": "15360 MiB",
        "power": "62.5 W",
        "cores_clock": "1590 MHz",
        "memory_clock": "5001 MHz",
        "driver_version": "550.54.15",
    }
    assert (second.attributes["power"], caplog.text) == ("150 W", "")


@pytest.mark.parametrize("unknown", ["[N/A]", "[Not Supported]", "[Unknown Error]", "N/A"])
def test_an_unknown_value_leaves_its_attribute_out(machine, caplog, unknown):
    (group,) = groups(machine, T4.replace("15360", unknown).replace("550.54.15", unknown))
    assert (list(group.attributes), caplog.text) == (["power", "cores_clock", "memory_clock"], "")


@pytest.mark.parametrize(
    "row",
    [
        "Unable to determine the device handle for GPU 0000:0B:00.0: Unknown Error",
        T4.replace("70.00", "70,00"),
        T4.replace("15360", "lots"),
        T4.replace("15360", "nan"),
        T4.replace("GPU-a", "[N/A]"),
        T4.replace("Tesla T4", ""),
        T4.replace("Tesla T4", "\x1b[2J"),
        T4.replace("Tesla T4", "x" * 256),
        pytest.param(SECOND, id="the same UUID twice"),
    ],
)
def test_a_malformed_row_is_skipped_with_a_warning(machine, caplog, row):
    (group,) = groups(machine, SECOND, row)
    assert [each.id for each in group.instances] == ["GPU-b"]
    (warning,) = caplog.messages
    assert warning.startswith("skipped row 2")


@pytest.mark.parametrize(
    ("error", "warning"),
    [
        (FileNotFoundError(), ""),
        (subprocess.TimeoutExpired("x", 10), "did not answer within 10s"),
        (subprocess.CalledProcessError(9, "x", "no driver\nat all"), "exited with 9: no driver"),
        (PermissionError(13, "Permission denied"), "cannot be run: Permission denied"),
        (RuntimeError("odd"), "failed: RuntimeError('odd')"),
    ],
)
def test_a_source_that_fails_leaves_the_other_cards(machine, caplog, error, warning):
    def runner(*_):
        raise error

    machine.card(0)
    assert [each.vendor for each in groups(machine, nvidia_smi=runner)] == ["intel"]
    assert caplog.messages == ([f"found no NVIDIA cards: nvidia-smi {warning}"] if warning else [])


def test_the_probe_gets_the_address_as_sysfs_writes_it(machine):
    (group,) = groups(machine, T4, probe=lambda card, address: f"{card} at {address}")
    assert group.instances[0].reason == "GPU-a at 0000:3b:00.0"


def test_the_program_is_run_with_a_root_only_if_it_is_asked_for(machine, monkeypatch):
    machine.nvidia_smi(T4)
    monkeypatch.setenv("PATH", str(machine.root / "bin"))
    assert discover(machine.root)["devices"] == []
    assert len(groups(machine, nvidia_smi="nvidia-smi")) == 1
    assert discover()["devices"][-1]["ids"] == ["GPU-a"]


def test_rows_from_a_program_that_then_fails_are_not_trusted(machine, caplog):
    assert groups(machine, nvidia_smi=machine.nvidia_smi(T4, status=15)) == ()
    assert "exited with 15" in caplog.text


def test_a_named_program_that_is_missing_gives_a_warning(machine, caplog):
    assert groups(machine, nvidia_smi=str(machine.root / "none")) == ()
    assert "cannot be run" in caplog.text


def test_a_program_that_hangs_is_given_up(machine, caplog):
    program = machine.nvidia_smi("")
    os.mkfifo(pipe := machine.root / "pipe")
    machine.write(program, f"#!/bin/sh\nread line < '{pipe}'")
    assert groups(machine, nvidia_smi=program, timeout=0.01) == ()
    assert "did not answer" in caplog.text
