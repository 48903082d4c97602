import os
import subprocess

import pytest

from steppe.devices import DiscoveryError, discover
from steppe.structs import nodes_from_entries
from support.machine import T4, answering

SECOND = T4.replace("0, GPU-a", "1, GPU-b")
LOST = "Unable to determine the device handle for GPU1: 0000:01:00.0: Unknown Error"


def groups(machine, *rows, **options):
    options.setdefault("nvidia_smi", lambda *_: "\n".join(rows))
    return nodes_from_entries([discover(machine.root, **options)])[0].devices


def health(machine, runner, **options):
    """Why each card is not offered; empty for one that is."""
    found = groups(machine, nvidia_smi=runner, **options)
    assert all(card.healthy is not bool(card.reason) for each in found for card in each.instances)
    return {card.id: card.reason for each in found for card in each.instances}


def raising(error):
    def runner(*_):
        raise error

    return runner


def test_the_command_and_its_timeout(machine):
    calls = []
    groups(machine, nvidia_smi=lambda *call: calls.append(call) or "", timeout=3)
    query = (
        "--query-gpu=index,uuid,name,memory.total,power.limit,clocks.max.sm,clocks.max.memory,"
        "driver_version,pci.bus_id,temperature.gpu,pstate,utilization.gpu,compute_mode,"
        "mig.mode.current,reset_status.reset_required,gpu_recovery_action"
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
    ("card", "words"),
    [
        ({"utilization.gpu": "[GPU requires reset]"}, "GPU requires reset"),
        ({"memory.total": "[GPU is lost]", "power.limit": "[GPU is lost]"}, "GPU is lost"),
        ({"temperature.gpu": "[Unknown Error]", "memory.total": "0"}, "its temperature.gpu"),
        ({"pstate": "ERR!"}, "its pstate"),
        ({"memory.total": "[Insufficient Permissions]"}, "Insufficient Permissions"),
        ({"memory.total": "[N/A]"}, "does not tell its memory"),
        ({"gpu_recovery_action": "Drain and Reset", "clocks.max.sm": "210"}, "Drain and Reset"),
        ({"reset_status.reset_required": "Yes"}, "requires a reset"),
        ({"mig.mode.current": "Enabled"}, "MIG mode"),
        ({"compute_mode": "Prohibited"}, "Prohibited"),
    ],
)
def test_a_card_that_cannot_be_used_is_unhealthy_and_costs_its_neighbour_nothing(
    machine, card, words
):
    (alone,) = groups(machine, nvidia_smi=answering({}))
    (group,) = groups(machine, nvidia_smi=answering(card, {}))
    assert [each.healthy for each in group.instances] == [False, True]
    assert words in group.instances[0].reason
    assert group.attributes == alone.attributes


@pytest.mark.parametrize(
    "card",
    [
        {"power.limit": "[Unknown Error]"},
        {"mig.mode.current": "Disabled", "reset_status.reset_required": "No"},
        {"gpu_recovery_action": "[N/A]", "temperature.gpu": "N/A", "pstate": "[Not Supported]"},
        {"compute_mode": "Exclusive_Process"},
    ],
)
def test_a_reading_that_a_sound_card_lacks_is_no_fault(machine, card):
    (group,) = groups(machine, nvidia_smi=answering(card, {}))
    assert ([each.healthy for each in group.instances], group.attributes["power"]) == (
        [True] * 2,
        "70 W",
    )


@pytest.mark.parametrize(
    "unknown",
    [
        ["gpu_recovery_action"],
        ["reset_status.reset_required"],
        ["gpu_recovery_action", "reset_status.reset_required", "mig.mode.current"],
    ],
)
def test_a_driver_is_asked_only_for_the_columns_that_it_knows(machine, caplog, unknown):
    cards = {}, {"pstate": "[GPU requires reset]"}, {"mig.mode.current": "Enabled"}
    found = health(machine, answering(*cards, unknown=unknown))
    assert [*map(bool, found.values())] == [False, True, "mig.mode.current" not in unknown]
    assert caplog.text == ""


def test_a_jetson_and_its_memory(machine):
    board = {"uuid": "0f0f0f0f-1234-5678-9abc-def012345678", "name": "Orin (nvgpu)"}
    board |= dict.fromkeys(["memory.total", "pci.bus_id", "pstate", "temperature.gpu"], "[N/A]")
    orin, other = groups(machine, nvidia_smi=answering(board, {}), card_memory=4096)
    assert [(each.id, each.healthy) for each in orin.instances] == [(board["uuid"], True)]
    assert (orin.memory, other.memory) == (4096, 15360)


FAILURES = [
    (subprocess.TimeoutExpired("x", 10), "did not answer within 10s"),
    (subprocess.CalledProcessError(9, "x", "no driver\nat all"), "exited with 9: no driver"),
    (subprocess.CalledProcessError(18, "x", b"", b"mismatch"), "exited with 18: mismatch"),
    (subprocess.CalledProcessError(2, "x"), "exited with 2"),
    (subprocess.CalledProcessError(-11, "x", T4), "exited with -11"),
    (PermissionError(13, "Permission denied"), "cannot be run: Permission denied"),
    (RuntimeError("odd"), "failed: RuntimeError('odd')"),
]


@pytest.mark.parametrize(("error", "words"), FAILURES)
def test_a_failure_is_an_error_unless_the_driver_names_the_cards(machine, caplog, error, words):
    with pytest.raises(DiscoveryError) as caught:
        groups(machine, nvidia_smi=raising(error))
    assert f"nvidia-smi {words}\n" in str(caught.value)
    machine.nvidia_driver("GPU-0f", "GPU-????????-????")
    assert health(machine, raising(error)) == {"GPU-0f": f"nvidia-smi {words}"}
    assert words in caplog.text


def test_output_that_holds_no_card_is_a_failure(machine):
    with pytest.raises(DiscoveryError, match="listed no card: Failed to initialize NVML"):
        groups(machine, "Failed to initialize NVML: Unknown Error")


@pytest.mark.parametrize(
    "runner",
    [
        raising(FileNotFoundError()),
        raising(subprocess.CalledProcessError(6, "x", "No devices were found")),
        answering(),
    ],
)
def test_there_are_no_cards_only_if_the_machine_shows_none(machine, caplog, runner):
    assert (health(machine, runner), caplog.text) == ({}, "")
    machine.write("dev/nvidia0")
    with pytest.raises(DiscoveryError):
        health(machine, runner)


@pytest.mark.parametrize("status", [0, 15, 255])
def test_the_neighbours_of_a_lost_card_are_offered(machine, status):
    program = machine.nvidia_smi(f"{T4}\n{LOST}", status=status)
    assert health(machine, program) == {"GPU-a": ""}
    machine.nvidia_driver("GPU-a", "GPU-b")
    assert [(card, bool(why)) for card, why in health(machine, program).items()] == [
        ("GPU-a", False),
        ("GPU-b", True),
    ]


def test_a_driver_that_lists_nothing_while_a_card_is_lost_is_asked_card_by_card(machine):
    def runner(command, timeout):
        if not command[-1].startswith("--id=") or command[-1] == "--id=0000:01:00.0":
            raise subprocess.CalledProcessError(15, command, LOST)
        return answering({}, {}, {})(command, timeout)

    machine.nvidia_driver("GPU-0f", "GPU-1f", "GPU-2f")
    lost = f"nvidia-smi exited with 15: {LOST}"
    assert health(machine, runner) == {"GPU-0f": "", "GPU-2f": "", "GPU-1f": lost}


def test_the_probe_gets_the_address_as_sysfs_writes_it(machine):
    (group,) = groups(machine, T4, probe=lambda card, address: f"{card} at {address}")
    assert group.instances[0].reason == "GPU-a at 0000:3b:00.0"


def test_the_program_is_run_with_a_root_only_if_it_is_asked_for(machine, monkeypatch):
    machine.nvidia_smi(T4)
    monkeypatch.setenv("PATH", str(machine.root / "bin"))
    assert discover(machine.root)["devices"] == []
    assert len(groups(machine, nvidia_smi="nvidia-smi")) == 1
    assert discover()["devices"][-1]["ids"] == ["GPU-a"]


def test_a_named_program_that_is_missing_is_a_failure(machine):
    with pytest.raises(DiscoveryError, match="cannot be run"):
        groups(machine, nvidia_smi=str(machine.root / "none"))


def test_a_program_that_hangs_is_given_up(machine):
    program = machine.nvidia_smi("")
    os.mkfifo(pipe := machine.root / "pipe")
    machine.write(program, f"#!/bin/sh\nread line < '{pipe}'")
    with pytest.raises(DiscoveryError, match="did not answer"):
        groups(machine, nvidia_smi=program, timeout=0.01)
