"""NVIDIA cards, as nvidia-smi lists them."""

import re
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from tempfile import TemporaryFile

from ..structs import limits
from ..structs.faults import brief
from .found import Amount, Card, log

Runner = Callable[[Sequence[str], float], str]
"""Runs a command within so many seconds and returns its output, or raises."""

PROGRAM = "nvidia-smi"
_COLUMNS = (
    *("index", "uuid", "name", "memory.total", "power.limit", "clocks.max.sm"),
    *("clocks.max.memory", "driver_version", "pci.bus_id"),
)
_AMOUNTS = {
    "memory.total": ("memory", "MiB"),
    "power.limit": ("power", "W"),
    "clocks.max.sm": ("cores_clock", "MHz"),
    "clocks.max.memory": ("memory_clock", "MHz"),
}
_FORMS = {
    "index": "[0-9]+",
    "uuid": "GPU-[0-9A-Za-z-]{1,64}",
    **dict.fromkeys(_AMOUNTS, r"[0-9]{1,12}(\.[0-9]{1,12})?"),
}
_REQUIRED = ("index", "uuid", "name")
_UNKNOWN = re.compile(r"\[.*\]|N/A")


def cards(source: str | Runner, timeout: float) -> list[Card]:
    """`source` is the program, or what stands in for it."""
    program, runner = (source, run) if isinstance(source, str) else (PROGRAM, source)
    command = [program, f"--query-gpu={','.join(_COLUMNS)}", "--format=csv,noheader,nounits"]
    try:
        output = runner(command, timeout)
    except Exception as error:  # The runner may be an embedder's, and the rest of the node stands.
        if not (isinstance(error, FileNotFoundError) and program == PROGRAM):
            log.warning("found no NVIDIA cards: %s %s", program, _failure(error))
        return []
    return _parse(output)


def run(command: Sequence[str], timeout: float) -> str:
    """`subprocess.run` waits for what it kills, which never ends if a driver holds the process."""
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
    if isinstance(error, subprocess.CalledProcessError):
        # It tells of most failures on standard output.
        said = str(error.stderr or error.output or "").strip().partition("\n")[0]
        return f"exited with {error.returncode}" + (f": {said[:200]}" if said else "")
    if isinstance(error, OSError) and error.strerror:
        return f"cannot be run: {error.strerror}"
    return f"failed: {error!r}"


def _parse(output: str) -> list[Card]:
    found: dict[str, Card] = {}
    for number, line in enumerate(output.splitlines(), 1):
        if not line.strip():
            continue
        try:
            card = _card(_row(line))
            if found.setdefault(card.id, card) is not card:
                raise ValueError("an earlier row has its UUID")
        except ValueError as error:
            log.warning("skipped row %d of %s, %r: %s", number, PROGRAM, brief(line), error)
    return list(found.values())


def _row(line: str) -> dict[str, str]:
    """The values that are known, by column. The program quotes nothing."""
    values = [each.strip() for each in line.split(",")]
    if len(values) != len(_COLUMNS):
        raise ValueError(f"expected {len(_COLUMNS)} values, got {len(values)}")
    row = {
        k: value for k, value in zip(_COLUMNS, values, strict=True) if not _UNKNOWN.fullmatch(value)
    }
    for column, value in row.items():
        is_text = value.isprintable() and len(value.encode()) <= limits.NAME_BYTES
        if not (is_text and re.fullmatch(_FORMS.get(column, ".+"), value)):
            raise ValueError(f"its {column} is {brief(value)!r}")
    if missing := [column for column in _REQUIRED if column not in row]:
        raise ValueError(f"its {missing[0]} is not known")
    return row


def _card(row: dict[str, str]) -> Card:
    attributes: dict[str, Amount | str] = {
        key: Amount(Decimal(row[column]), unit)
        for column, (key, unit) in _AMOUNTS.items()
        if column in row
    }
    if "driver_version" in row:
        attributes["driver_version"] = row["driver_version"]
    # It writes eight digits for the domain, where sysfs writes four.
    address = re.sub("^0000(?=[0-9a-f]{4}:)", "", row.get("pci.bus_id", "").lower())
    return Card("nvidia", row["name"], row["uuid"], address, attributes)
