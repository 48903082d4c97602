"""`steppe report`."""

import sys
from pathlib import Path

import click

from ..structs import SteppeError
from . import store, terminal

_SQLITE = b"SQLite format 3\0"
_BESIDE_A_STORE = ("-wal", "-shm", "-journal")


@click.command("report")
@click.argument(
    "file",
    default="steppe-report.html",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path),
)
def command(file: Path) -> None:
    """Write one HTML page of the nodes, the queues and what waits.

    FILE is steppe-report.html unless it is given, and - is standard output. The page needs no
    network, and the store is only read.
    """
    from ..report import cluster_page

    _refuse_a_store(file)
    with store.opened() as cluster, terminal.busy("Drawing"):
        page = cluster_page(cluster).encode()
    if str(file) == "-":
        sys.stdout.buffer.write(page)
        sys.stdout.buffer.flush()
    else:
        file.write_bytes(page)
        terminal.say(f"Wrote {file}.")


def _refuse_a_store(file: Path) -> None:
    """It goes by content, so that links are caught, and other stores than this command's."""
    path = str(file.resolve())
    if any(_is_database(Path(path.removesuffix(each))) for each in ("", *_BESIDE_A_STORE)):
        raise SteppeError(f"{file} is a database, or part of one; name another file for the page")


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE
