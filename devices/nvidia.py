"""NVIDIA cards and their health, from nvidia-smi and, where that fails, from the driver."""

import os
import re
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from enum import Enum, auto
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from ..structs import limits
from ..structs.errors import brief, printable
from .cuda import BARE_UUID
from .found import Amount, Card, DiscoveryError, log
from .sysfs import first_match, read_or_empty

Runner = Callable[[Sequence[str], float], str]
"""Runs a command within so many seconds and returns its output, or raises."""

PROGRAM = "nvidia-smi"
UUID = f"GPU-[0-9A-Za-z-]{{1,64}}|{BARE_UUID}"
"""A Jetson's has no `GPU-` in front."""
_NUMBER = r"[0-9]{1,12}(\.[0-9]{1,12})?"
_DESCRIPTION = {
    "index": "[0-9]+",
    "uuid": UUID,
    "name": ".+",
    **dict.fromkeys(("memory.total", "power.limit", "clocks.max.sm", "clocks.max.memory"), _NUMBER),
    "driver_version": ".+",
    "pci.bus_id": ".+",
}
"""The columns that every driver has, and the form of each."""
_HEALTH = (
    *("temperature.gpu", "pstate", "utilization.gpu", "compute_mode", "mig.mode.current"),
    *("reset_status.reset_required", "gpu_recovery_action"),
)
"""In the order in which drivers came to know them."""
_MARK = re.compile(r"\[(.*)\]|N/A|ERR!")
_LOST_CARD = "Unable to determine the device handle"
# Exit statuses, from the program's manual.
_BAD_ARGUMENT, _NONE_FOUND = 2, 6
_CARD_FAULTS = (8, 10, 14, 15)  # its power cables, its interrupts, its infoROM, or it is lost


class SmiRow(NamedTuple):
    """One card's line of the output."""

    values: dict[str, str]
    marks: dict[str, str]
    """What stands in each of the other columns, such as `N/A` or `GPU is lost`."""


class SmiOutcome(Enum):
    """How far the output can be trusted."""

    WHOLE = auto()
    PARTIAL = auto()
    """Some card may be missing from the rows, which are themselves sound."""
    NO_CARDS = auto()
    """What a machine without cards gives: no program, or no device."""
    FAILED = auto()


class SmiAnswer(NamedTuple):
    """What one call of nvidia-smi gave."""

    outcome: SmiOutcome
    rows: Sequence[SmiRow] = ()
    failure: str = ""


class NvidiaSmi:
    """Asks the program, or a function that stands in for it, about the cards."""

    def __init__(self, source: str | Runner, timeout: float) -> None:
        self._program, self._run = (source, run) if isinstance(source, str) else (PROGRAM, source)
        self._timeout, self._health = timeout, list(_HEALTH)

    def ask(self, *options: str) -> SmiAnswer:
        """Query the cards, and again without each health column that the driver does not know."""
        columns = [*_DESCRIPTION, *self._health]
        query = [f"--query-gpu={','.join(columns)}", "--format=csv,noheader,nounits", *options]
        try:
            status, output, complaint = 0, self._run([self._program, *query], self._timeout), ""
        except subprocess.CalledProcessError as error:
            status = error.returncode
            output, complaint = os.fsdecode(error.output or ""), os.fsdecode(error.stderr or "")
        except Exception as error:  # The runner may be an embedder's.
            absent = isinstance(error, FileNotFoundError) and self._program == PROGRAM
            outcome = SmiOutcome.NO_CARDS if absent else SmiOutcome.FAILED
            return SmiAnswer(outcome, failure=f"{self._program} {_failure(error)}")
        said = f"{complaint}\n{output}".strip()
        if self._health and (status == _BAD_ARGUMENT or "is not a valid field" in said):
            named = (each for each in self._health if f'"{each}"' in said)
            self._health.remove(next(named, self._health[-1]))
            return self.ask(*options)
        return self._answer(columns, status, output, said)

    def _answer(self, columns: Sequence[str], status: int, output: str, said: str) -> SmiAnswer:
        # It tells of most failures on standard output.
        first_line = next((each for each in said.splitlines() if ", " not in each), "")
        failure = f"{self._program} " + (f"exited with {status}" if status else "listed no card")
        failure += f": {first_line[:200]}" if first_line else ""
        if status not in (0, *_CARD_FAULTS) and _LOST_CARD not in said:
            outcome = SmiOutcome.NO_CARDS if status == _NONE_FOUND else SmiOutcome.FAILED
            return SmiAnswer(outcome, failure=failure)
        if not (status or said):
            return SmiAnswer(SmiOutcome.NO_CARDS, failure=failure)
        lines = [each for each in output.splitlines() if each.strip()]
        rows = _rows(lines, columns)
        if rows and not status:
            whole = len(rows) == len(lines) and _LOST_CARD not in said
            return SmiAnswer(SmiOutcome.WHOLE if whole else SmiOutcome.PARTIAL, rows)
        return SmiAnswer(SmiOutcome.PARTIAL, rows, failure)


def run(command: Sequence[str], timeout: float) -> str:
    """Run a command and return its output.

    `subprocess.run` waits for what it kills, which never ends if a driver holds the process.
    """
    with TemporaryFile() as out, TemporaryFile() as err:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
        out.seek(0)
        err.seek(0)
        output, complaint = (each.read().decode("utf-8-sig", "replace") for each in (out, err))
    if status:
        raise subprocess.CalledProcessError(status, command, output, complaint)
    return output


def _failure(error: Exception) -> str:
    if isinstance(error, subprocess.TimeoutExpired):
        return f"did not answer within {error.timeout:g}s"
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be run: {error.strerror}"
    return f"failed: {error!r}"


def _rows(lines: Sequence[str], columns: Sequence[str]) -> list[SmiRow]:
    found: dict[str, SmiRow] = {}
    for number, line in enumerate(lines, 1):
        try:
            row = _row(line, columns)
            if found.setdefault(row.values["uuid"], row) is not row:
                raise ValueError("an earlier row has its UUID")
        except ValueError as error:
            log.warning("skipped row %d of %s, %r: %s", number, PROGRAM, brief(line), error)
    return list(found.values())


def _row(line: str, columns: Sequence[str]) -> SmiRow:
    """Read one line. The program quotes nothing, and a stand-in may leave out the health."""
    cells, row = [each.strip() for each in line.split(",")], SmiRow({}, {})
    if len(cells) not in (len(columns), len(_DESCRIPTION)):
        raise ValueError(f"expected {len(columns)} values, got {len(cells)}")
    for column, cell in zip(columns, cells, strict=False):
        is_text = cell.isprintable() and len(cell.encode()) <= limits.NAME_BYTES
        if is_text and (mark := _MARK.fullmatch(cell)):
            row.marks[column] = mark[1] or cell
        elif is_text and re.fullmatch(_DESCRIPTION.get(column, ".+"), cell):
            row.values[column] = cell
        else:
            raise ValueError(f"its {column} is {brief(cell)!r}")
    if missing := [column for column in ("uuid", "name") if column not in row.values]:
        raise ValueError(f"its {missing[0]} is not known")
    return row


_AMOUNTS = {
    "memory.total": ("memory", "MiB"),
    "power.limit": ("power", "W"),
    "clocks.max.sm": ("cores_clock", "MHz"),
    "clocks.max.memory": ("memory_clock", "MHz"),
}
_FAULTS = {
    ("mig.mode.current", "Enabled"): "it is in MIG mode, where CUDA sees only its instances",
    ("compute_mode", "Prohibited"): "its compute mode is Prohibited",
    ("reset_status.reset_required", "Yes"): "it requires a reset",
}
_BROKEN = ("GPU requires reset", "GPU is lost")
_VITAL_READINGS = ("memory.total", "temperature.gpu", "pstate")
"""Sound cards give errors in some of the other readings, such as a laptop's power limit."""
_ERRORS = ("Unknown Error", "ERR!", "Insufficient Permissions")


def cards(root: Path, smi: NvidiaSmi) -> list[Card]:
    """Every card that can be named. Raises DiscoveryError if there may be cards, but none can."""
    answer = smi.ask()
    rows = answer.rows
    if answer.outcome is SmiOutcome.WHOLE:
        return [_card(row) for row in rows]
    folders = sorted(root.glob("proc/driver/nvidia/gpus/*"))
    has_traces = folders or any(root.glob("dev/nvidia[0-9]*"))
    if answer.outcome is SmiOutcome.NO_CARDS and not has_traces:
        return []
    if answer.outcome is SmiOutcome.PARTIAL and not rows:
        # Older drivers list no card while one is lost, but answer for each of the others.
        rows = [row for each in folders for row in smi.ask(f"--id={each.name}").rows]
    found = {card.id: card for card in map(_card, rows)}
    reason = printable(answer.failure or "nvidia-smi does not list it")
    for card in (card for each in folders for card in _unlisted(each, reason)):
        found.setdefault(card.id, card)
    if not found:
        raise DiscoveryError(
            f"cannot list the NVIDIA cards: {reason}\n"
            'To describe this machine without them, give --nvidia-smi "" (in Python, nvidia_smi="")'
        )
    if answer.failure:
        log.warning("%s; an NVIDIA card that did not answer is not offered", reason)
    return list(found.values())


def _card(row: SmiRow) -> Card:
    values = row.values
    attributes: dict[str, Amount | str] = {
        key: Amount(Decimal(values[column]), unit)
        for column, (key, unit) in _AMOUNTS.items()
        if column in values
    }
    if "driver_version" in values:
        attributes["driver_version"] = values["driver_version"]
    # It writes eight digits for the domain, where sysfs writes four.
    address = re.sub("^0000(?=[0-9a-f]{4}:)", "", values.get("pci.bus_id", "").lower())
    fault = next(_faults(row), "")
    return Card("nvidia", values["name"], values["uuid"], address, attributes, fault=fault)


def _faults(row: SmiRow) -> Iterator[str]:
    """The reasons for which a task cannot use the card as a whole one."""
    yield from (f'nvidia-smi says "{mark}"' for mark in _BROKEN if mark in row.marks.values())
    if (action := row.values.get("gpu_recovery_action", "None")) != "None":
        yield f'its driver asks for the recovery action "{action}"'
    yield from (why for (column, value), why in _FAULTS.items() if row.values.get(column) == value)
    for column in _VITAL_READINGS:
        if (mark := row.marks.get(column)) in _ERRORS:
            yield f'nvidia-smi says "{mark}" of its {column}'


def _unlisted(folder: Path, reason: str) -> Iterator[Card]:
    """The card that the driver has at this PCI address, as unhealthy, if the driver can name it."""
    text = read_or_empty(folder / "information")
    model = first_match(rf"^Model:[ \t]*([ -~]{{1,{limits.NAME_BYTES}}})$", text)
    uuid = first_match(rf"^GPU UUID:[ \t]*({UUID})[ \t]*$", text)
    if uuid and model not in ("", "Unknown"):
        yield Card("nvidia", model, uuid, folder.name, {}, fault=reason[: limits.NOTE_BYTES])
