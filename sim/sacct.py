"""Slurm's accounting, as `sacct -P` prints it: https://slurm.schedmd.com/sacct.html."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise

from ..structs.errors import brief
from .table import TITLE_LINES, Table
from .workload_cells import Cell, Cells
from .workload_columns import Header, key_of
from .workload_times import NEVER_STARTED

_EXPORT = (
    "export with `sacct -P -X -o JobID,JobName,Account,Submit,Start,End,Elapsed,"
    "State,ReqTRES,AllocTRES`"
)
_ITS_ALONE = {
    "jobidraw": Header("id", rank=1),
    "elapsedraw": Header("duration", "s", rank=1),
    "alloccpus": Header("cores", rank=1),
    "allocnodes": Header("nodes", rank=1),
    **{
        key: Header(key, rank=1)
        for key in ("alloctres", "reqtres", "allocgres", "reqgres", "reqmem", "reqcpus", "reqnodes")
    },
}
HEADERS = _ITS_ALONE | {
    "eligible": Header("submit", rank=2),
    "account": Header("queue", rank=2),
    "partition": Header("queue", rank=3),
    **{key: Header(key, rank=1) for key in ("state", "nodelist", "cluster")},
}
_NAMED_STEP = re.compile(r"[0-9_+]+\.(?:batch|extern|interactive)", re.IGNORECASE)
_NUMBERED_STEP = re.compile(r"[0-9_+]+\.[0-9+]+")
_RULE = re.compile(r"-+(?: -+)+\s*")
_TIMES = ("start", "end", "elapsed", "elapsedraw")
_UNSTARTED_STATES = ("PENDING", "CANCELLED", "DEADLINE", "REVOKED")
_TRES_FIELDS = {"cpu": "cores", "mem": "memory", "node": "nodes"}
_NO_DEMANDS = ("billing", "energy", "fs/", "ic/", "vmem", "pages", "gres/gpumem", "gres/gpuutil")
_GRES = re.compile(r"(?:per_node:)?(?:gres[:/])?(?:gpu|7696487)(?::([^:=]+))??(?:[:=]([0-9]+))?")
"""Some releases print the number by which they know `gpu`."""
_FREE_TEXT = ("jobname", "constraints", "comment", "submitline", "workdir", "admincomment", "extra")
_SHAPES = {
    key: re.compile(shape, re.IGNORECASE)
    for keys, shape in {
        "jobid jobidraw submit eligible start end elapsed": r"[0-9].*|none|unknown|",
        "elapsedraw alloccpus ncpus nnodes reqmem priority": r"[0-9][\w.?]*|",
        "alloctres reqtres": r"\S+=\S+|",
        "account partition user state": r"[\w.,@ -]*",
    }.items()
    for key in keys.split()
}


def is_export(table: Table) -> bool:
    """Whether a table comes from sacct, though a spreadsheet may have saved it since."""
    keys = {key_of(header): header for header in table.columns}
    if not _ITS_ALONE.keys().isdisjoint(keys):
        return True
    if "jobid" not in keys:
        return {"submit", "elapsed", "jobname"} <= keys.keys() and table.separator == "|"
    if keys["jobid"].lower() == "jobid" and (table.separator == "|" or "elapsed" in keys):
        return True
    ids = set(table.columns[keys["jobid"]].values())
    parents = (each.partition(".")[0] for each in ids if _NUMBERED_STEP.fullmatch(each))
    has_numbered_steps = "elapsed" in keys and not ids.isdisjoint(parents)
    return has_numbered_steps or any(map(_NAMED_STEP.fullmatch, ids))


def with_quotes(table: Table, lines: list[str]) -> list[str]:
    """Make CSV of an export. sacct quotes nothing, though a name may hold `|` or a quote."""
    for number, (line, below) in enumerate(pairwise(lines[: TITLE_LINES + 1])):
        if "jobid" in line.lower() and _RULE.fullmatch(below):
            table.refuse(f"has columns of fixed width, in which sacct cuts values; {_EXPORT}")
        keys = [each.strip().lower() for each in line.split("|")]
        if keys[1:] and {"jobid", "jobidraw", *_ITS_ALONE}.intersection(keys):
            _refuse_broken_rows(table, lines, number, keys)
            return lines[:number] + [_quoted(each, keys) for each in lines[number:]]
    return lines


def _refuse_broken_rows(table: Table, lines: list[str], start: int, keys: list[str]) -> None:
    """Refuse a row that ends before its times, as it would pass for a job that never started."""
    least = max((n for n, key in enumerate(keys) if key in _TIMES), default=0)
    for row, line in enumerate(lines[start:], start + 1):
        if 0 < line.count("|") < least and line.strip("| \n") and not line.startswith("#"):
            advice = "if a field holds a line break, export without it"
            table.refuse(f"has fewer cells in row {row} than it has headers; {advice}")


def _quoted(line: str, keys: list[str]) -> str:
    cells = line.rstrip("\n").split("|")
    if '"' not in line and len(cells) <= len(keys):
        return line
    with suppress(csv.Error):
        if len(next(csv.reader([line], delimiter="|", strict=True))) == len(keys):
            return line
    cells = next(_rejoined(cells, keys), cells)
    return "|".join('"{}"'.format(cell.replace('"', '""')) for cell in cells) + "\n"


def _rejoined(cells: list[str], keys: list[str]) -> Iterator[list[str]]:
    """The ways to put surplus cells back into free text, such that the others make sense."""
    width = len(cells) - len(keys) + 1
    for at in (keys.index(key) for key in _FREE_TEXT if key in keys and width > 1):
        own = [*cells[:at], "|".join(cells[at : at + width]), *cells[at + width :]]
        if all(_SHAPES[k].fullmatch(c) for k, c in zip(keys, own, strict=True) if k in _SHAPES):
            yield own


def translate(cells: Cells) -> None:
    """Leave one row for each run of a job, with its amounts in the fields of any workload."""
    if not cells.has("duration"):
        _require_starts_and_ends(cells)
    cells.mark = cells.mark or "."
    _leave_out_steps(cells)
    cells.leave_out(_repeats(cells), "that later rows repeat")
    cells.leave_out([row for row in cells.table.rows if _never_ran(cells, row)], NEVER_STARTED)
    _read_amounts(cells)
    _rewrite(cells, "duration", r"[0-9]{2}:[0-9]{2}", lambda match: f"00:{match[0]}")
    for field in ("cores", "nodes"):
        _rewrite(cells, field, r"([0-9]+(?:\.[0-9]+)?)K", lambda m: f"{float(m[1]) * 1024:.0f}")
    # Slurm's priority is a result of its own policy, and grows as a job waits.
    ranks = cells.read("priority", lambda cell: 1 <= int(cell.text) <= 100, needed=False)
    if not (cells.is_chosen("priority") or (ranks and all(ranks.values()))):
        cells.drop("priority")


def _require_starts_and_ends(cells: Cells) -> None:
    if not (cells.has("end") and any(map(cells.has, ("start", "wait")))):
        cells.table.raise_any()
        cells.table.refuse(f"needs Elapsed, or Start and End, to tell how long jobs ran; {_EXPORT}")
    for row, text in _column(cells, "suspended").items():
        if re.search("[1-9]", text) and "suspended" in map(key_of, cells.table.unused):
            cells.table.refuse(f"needs Elapsed, as the job of row {row} was suspended; {_EXPORT}")


def _rewrite(cells: Cells, field: str, shape: str, to: Callable[[re.Match[str]], str]) -> None:
    own, pattern = cells.of(field), re.compile(shape)
    for row, cell in own.items():
        if match := pattern.fullmatch(cell.text):
            own[row] = cell._replace(text=to(match))


def _column(cells: Cells, *keys: str) -> dict[int, str]:
    """The first of these columns that the table has, even if the user has dropped it."""
    columns = {key_of(header): own for header, own in cells.table.columns.items()}
    return next((columns[key] for key in keys if key in columns), {})


def _leave_out_steps(cells: Cells) -> None:
    ids = _column(cells, "jobid", "jobidraw") or {r: c.text for r, c in cells.of("id").items()}
    if not ids:
        _refuse_unmarked_steps(cells)
    jobs = set(ids.values())
    parents = {row: text.partition(".")[0] for row, text in ids.items() if "." in text}
    # Another program may have saved every job's number as a decimal: `7.0`.
    are_decimals = (
        cells.table.separator != "|"
        and len(parents) == len(ids)
        and all(map(str.isdecimal, parents.values()))
        and not any(map(_NAMED_STEP.fullmatch, jobs))
    )
    orphans = [
        row
        for row, job in parents.items()
        if job not in jobs
        and not are_decimals
        and (_NAMED_STEP.fullmatch(ids[row]) or _NUMBERED_STEP.fullmatch(ids[row]))
    ]
    steps = [row for row, job in parents.items() if job in jobs]
    cells.leave_out(steps, "of job steps", quietly=True)
    cells.leave_out(orphans, "of job steps whose job has no row")


def _refuse_unmarked_steps(cells: Cells) -> None:
    names, owners = _column(cells, "jobname"), _column(cells, "user", "partition", "timelimit")
    for row in cells.table.rows:
        if names.get(row) in ("batch", "extern") or (owners and row not in owners):
            cells.table.refuse(f"has a job step in row {row}, but no JobID to tell; {_EXPORT}")


def _repeats(cells: Cells) -> list[int]:
    """Find the rows that overlapping exports repeat. The runs of a requeued job differ in time."""
    times = ("submit", "start") if cells.has("submit") or cells.has("start") else ("duration",)
    keys = {
        row: tuple(cells.text(field, row) for field in ("id", "cluster", *times))
        for row in cells.of("id")
    }
    last = {keys[row]: row for row in sorted(keys)}
    return [row for row, key in keys.items() if last[key] != row]


def _never_ran(cells: Cells, row: int) -> bool:
    """Say whether a job never ran. Older releases give such a job its end as its start."""
    elapsed, start, end = (cells.text(field, row) for field in ("duration", "start", "end"))
    if re.search("[1-9]", elapsed) if elapsed else start not in ("", end):
        return False
    return (
        cells.text("state", row).upper().startswith(_UNSTARTED_STATES)
        or cells.text("nodelist", row) == "None assigned"
        or "0" in (cells.text("cores", row), cells.text("nodes", row))
        or "[" in cells.text("id", row)
        or (cells.has("alloctres") and row not in cells.of("alloctres"))
    )


def _read_amounts(cells: Cells) -> None:
    """Fill in each job's amounts: what it was given before what it asked, but for GPU models."""
    others: set[str] = set()
    readers: dict[str, Callable[[str], dict[str, str]]] = {
        "alloctres": lambda text: _tres(text, others),
        "allocgres": lambda text: _gres(text, "gpus"),
        "reqtres": lambda text: _tres(text, others),
        "reqgres": lambda text: _gres(text, "gpus_per_node"),
        "reqmem": _memory,
        "reqcpus": lambda text: {"cores": text},
        "reqnodes": lambda text: {"nodes": text},
    }
    # A job that asked for any GPU is not tied to the model that it happened to get.
    asked = cells.of("reqtres").keys() | cells.of("reqgres").keys()
    closed = {field for field in ("cores", "memory", "gpus", "models") if cells.is_chosen(field)}
    for source, reader in readers.items():
        for row, amounts in cells.read(source, lambda c, read=reader: read(c.text)).items():
            skipped = {"models"} if source.startswith("alloc") and row in asked else set()
            for field, text in amounts.items():
                if field not in skipped and field.partition("_per_")[0] not in closed:
                    cells.fill(field, row, Cell(text, cells.of(source)[row].header))
    if others:
        cells.table.warn(f"TRES that are not simulated: {brief(', '.join(sorted(others)))}")


def _tres(text: str, others: set[str]) -> dict[str, str]:
    """Read `cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=64G,node=1`: totals over the job's nodes."""
    amounts, typed = {}, {}
    for item in text.split(","):
        name, equals, amount = item.strip().partition("=")
        if not (equals and amount):
            raise ValueError(f'"{brief(text)}" is not a list such as cpu=8,mem=64G,node=1')
        if name in _TRES_FIELDS or name == "gres/gpu":
            amounts[_TRES_FIELDS.get(name, "gpus")] = amount
        elif name.startswith("gres/gpu:"):
            typed[name.removeprefix("gres/gpu:")] = amount
        elif not name.startswith(_NO_DEMANDS):
            others.add(name)
    return _gpus(typed, "gpus") | amounts


def _gres(text: str, field: str) -> dict[str, str]:
    """Read `gpu:2` or `gpu:v100:2`, as releases before 20.11 print them."""
    matches = (_GRES.fullmatch(item.strip().partition("(")[0]) for item in text.lower().split(","))
    return _gpus({match[1] or "": match[2] or "1" for match in matches if match}, field)


def _gpus(by_model: dict[str, str], field: str) -> dict[str, str]:
    for count in by_model.values():
        if not re.fullmatch("[0-9]{1,9}", count):
            raise ValueError(f'"{brief(count)}" is not a number of GPUs')
    amounts = {field: str(sum(map(int, by_model.values())))} if by_model else {}
    return amounts | ({"models": "|".join(by_model)} if by_model and "" not in by_model else {})


def _memory(text: str) -> dict[str, str]:
    """Read ReqMem, which before 21.08 ends in `n` per node or `c` per CPU. 0 tells nothing."""
    field = {"n": "memory_per_node", "c": "memory_per_core"}.get(text[-1], "memory")
    amount = text.rstrip("nc?")
    return {} if re.fullmatch(r"[0.]+[KMGTP]?", amount) else {field: amount}
