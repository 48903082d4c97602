"""How far a simulation has come, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from ...structs.errors import printable
from ..common import terminal

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def showing_progress(label: str, jobs: int) -> Iterator[Callable[[int, int], None]]:
    """Show a bar to a person at a terminal, or now and then write a line for a log."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield _lines(label)
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.completed:,} of {task.total:,} jobs finished"),
        progress.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(label), total=jobs)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _lines(label: str) -> Callable[[int, int], None]:
    last = monotonic()

    def tell(done: int, total: int) -> None:
        nonlocal last
        if (now := monotonic()) - last >= _SECONDS_BETWEEN_LINES:
            last = now
            terminal.note(f"{label}: {done:,} of {total:,} jobs finished")

    return tell
