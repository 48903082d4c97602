"""The long run: `make soak`, or `python -m soak --help` in tests/."""

import gc
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import click

from soak.history import STEPS
from soak.replay import report


@click.command()
@click.option("--steps", default=200_000, show_default=True, help=f"A seed has {STEPS}.")
@click.option("--seed", "first", default=0, show_default=True, help="The first seed.")
@click.option("--processes", type=int, help="One for each core by default.")
@click.option("--shrink/--no-shrink", default=True, help="Shrink each history that fails.")
def main(steps, first, processes, shrink):
    """Simulate whole clusters, one seed after another, and check them after every step."""
    seeds, began, findings = range(first, first + -(-steps // STEPS)), time.monotonic(), 0
    seen = Counter()
    with ProcessPoolExecutor(processes, initializer=gc.set_threshold, initargs=(50_000,)) as pool:
        reports = pool.map(partial(report, shrinks=shrink), seeds)
        for done, (words, happened) in enumerate(reports, 1):
            seen += happened
            if words:
                findings += 1
                click.echo(words)
            if done % 100 == 0:
                click.echo(f"{done * STEPS:,} steps in {time.monotonic() - began:,.0f} s", err=True)
    click.echo(", ".join(f"{name} {count:,}" for name, count in sorted(seen.items())))
    took = f"{time.monotonic() - began:,.0f} s"
    click.echo(f"{len(seeds) * STEPS:,} steps, seeds {first} to {seeds[-1]}, {took}")
    click.echo(f"Seeds with a finding: {findings}")
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
