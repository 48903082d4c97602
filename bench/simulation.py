"""Time `steppe simulate` on the default task list of Alibaba's cluster-trace-gpu-v2023.

    python bench/simulation.py FOLDER

The folder holds openb_node_list_all_node.csv and openb_pod_list_default.csv. The list is run at
its real pace, and then with its arrivals compressed to crowd the cluster. Each run is the whole
command, in a process of its own. Further options, after `--`, go to that command.
"""

import csv
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from rigs.processes import STEPPE

NODES, TASKS = "openb_node_list_all_node.csv", "openb_pod_list_default.csv"
_PEAK_UNITS_IN_MB = 2**20 if sys.platform == "darwin" else 2**10


def node_entry(row: dict[str, str]) -> dict[str, object]:
    gpus = {"vendor": "nvidia", "type": "gpu", "name": row["model"], "count": int(row["gpu"])}
    size = {"cpu": int(row["cpu_milli"]), "memory": int(row["memory_mib"]), "disk": 10**6}
    return {"name": row["sn"], "cores": 1, "devices": [gpus] if gpus["count"] else [], **size}


def measure(label: str, options: Sequence[str | Path]) -> None:
    started = time.perf_counter()
    with subprocess.Popen([STEPPE, "simulate", "--json", *options], stdout=subprocess.PIPE) as it:
        assert it.stdout is not None
        output = it.stdout.read()
        _, status, used = os.wait4(it.pid, 0)
    if status:
        raise click.ClickException("steppe simulate failed")
    click.echo(
        f"{label}: {time.perf_counter() - started:.1f} s "
        f"({used.ru_utime + used.ru_stime:.1f} s of CPU), "
        f"{used.ru_maxrss / _PEAK_UNITS_IN_MB:.0f} MB"
    )
    for result in json.loads(output):
        click.echo(f"  {outcome(result)}")


def outcome(result: dict[str, Any]) -> str:
    waits = (f"{(result['Waits'][key] or 0) / 1e9:,.0f}" for key in ("Median", "P95", "Worst"))
    return (
        f"{result['Finished']:,} of {result['Jobs']:,} jobs finished; "
        f"peak GPU use {result['PeakUtilisation']['gpu']:.1%}; "
        f"waits {' / '.join(waits)} s (median / 95th / worst)"
    )


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("options", nargs=-1)
@click.option("--compress", default=100_000.0, show_default=True, help="For the second run.")
def main(folder: Path, options: Sequence[str], compress: float) -> None:
    if missing := [name for name in (NODES, TASKS) if not (folder / name).is_file()]:
        raise click.UsageError(f"{folder} has no {' and no '.join(missing)}.")
    with TemporaryDirectory() as scratch, (folder / NODES).open(newline="") as rows:
        nodes = Path(scratch, "nodes.json")
        nodes.write_text(json.dumps([node_entry(row) for row in csv.DictReader(rows)]))
        files = ["--workload", folder / TASKS, "--nodes", nodes, *options]
        measure("real pace", files)
        measure(f"compressed x{compress:g}", [*files, "--compress", str(compress)])


if __name__ == "__main__":
    main()
