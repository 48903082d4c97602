"""`steppe report`."""

import os
import sys
from pathlib import Path

import click

from ..structs import SteppeError
from . import store, terminal

_SQLITE, _PAGE = b"SQLite format 3", b"<!doctype html>"
_BESIDE_A_STORE = ("-wal", "-shm", "-journal")


@click.command("report")
@click.argument(
    "file",
    default="steppe-report.html",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True),
)
def command(file: str) -> None:
    """Write one HTML page of the nodes, the queues and what waits.

    FILE is steppe-report.html unless it is given, and - is standard output. The page needs no
    network, and the store is only read.
    """
    from ..report import cluster_page

    if file != "-" and (reason := _unsuitable(file)):
        raise SteppeError(f'cannot write the report to "{file}": {reason}')
    with store.opened() as cluster, terminal.busy("Drawing"):
        page = cluster_page(cluster).encode()
    if file == "-":
        sys.stdout.buffer.write(page)
        sys.stdout.buffer.flush()
    else:
        Path(file).write_bytes(page)
        terminal.say(f"Wrote {file}.")


def _unsuitable(name: str) -> str:
    """It goes by content, so that links are caught, and other stores than this command's."""
    if not name or name.endswith(os.sep):
        return "name a file, such as report.html"
    path = os.path.realpath(name)
    if any(_start(path.removesuffix(each)).startswith(_SQLITE) for each in ("", *_BESIDE_A_STORE)):
        return "it is a database, or part of one"
    # Most commands read their FILE, so this one may be given a job's or a node's by mistake.
    if not (path.endswith(".html") or _start(path).lower() in (b"", _PAGE)):
        return "it exists, and is not an HTML page"
    return ""


def _start(path: str) -> bytes:
    """Only a plain file is read, as reading a pipe could hang."""
    if not Path(path).is_file():
        return b""
    with Path(path).open("rb") as file:
        return file.read(len(_PAGE))
