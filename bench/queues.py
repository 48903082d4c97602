"""Run the queue scenarios on a SQLite file, check how each ends, and print its time.

python bench/queues.py
python bench/queues.py B3 B9 --nodes 5000
"""

import statistics
import tempfile
from pathlib import Path

import click
from rigs.queue_scenarios import SCENARIOS
from rigs.queue_stage import Stage, Unmet


def run(name: str, nodes: int) -> tuple[float, str | None]:
    # The current folder, as the temporary one may be in memory.
    with tempfile.TemporaryDirectory(dir=".") as folder:
        stage = Stage(Path(folder, "steppe.db"), nodes)
        with stage.cluster:
            note = SCENARIOS[name](stage)
            stage.check()
    return stage.seconds, note


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS), case_sensitive=False))
@click.option("--nodes", type=click.IntRange(min=12), default=500, show_default=True)
@click.option(
    "--runs", type=click.IntRange(min=1), default=1, help="How many to take the median of."
)
def main(names: tuple[str, ...], nodes: int, runs: int) -> None:
    for name in names or SCENARIOS:
        try:
            times, notes = zip(*sorted(run(name, nodes) for _ in range(runs)), strict=True)
        except Unmet as error:
            raise click.ClickException(f"{name}: {error}") from error
        spread = f" ({times[0]:.2f} to {times[-1]:.2f})" if runs > 1 else ""
        words = ", ".join(filter(None, [SCENARIOS[name].__doc__, notes[runs // 2]]))
        click.echo(f"{name:8}{statistics.median(times):6.2f} s{spread}  {words}")


if __name__ == "__main__":
    main()
