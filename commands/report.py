"""`steppe report`."""

import sys

import click

from .common import store, terminal


@click.command("report")
@click.argument(
    "file",
    default="steppe-report.html",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True),
)
def command(file: str) -> None:
    """Write one HTML page of the jobs, the queues and the nodes.

    FILE is steppe-report.html unless it is given, and - is standard output. It replaces only an
    earlier report. The page needs no network, and the store is only read.
    """
    from ..report import cluster_page
    from .common.report_file import ReportFile

    target = None if file == "-" else ReportFile(file, private=True)
    with store.opened() as cluster, terminal.busy("Drawing"):
        page = cluster_page(cluster)
    if target:
        target.write(page)
        terminal.say(f"Wrote {file}.")
    else:
        sys.stdout.buffer.write(page.encode())
        sys.stdout.buffer.flush()
