"""`steppe operator`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import attrs
import click

from ..structs import Algorithm, Conflict, SchedulerConfig
from ..structs.api_settings import scheduler_config_json
from . import options, store, terminal, words
from .outcome import Done

if TYPE_CHECKING:
    from ..control import Cluster
    from ..state.snapshot import Snapshot

# The fields of SchedulerConfig that are true or false, with Nomad's flags for them.
_SWITCHES = {
    "memory_oversubscription": ("memory-oversubscription", "Honour tasks' memory_max."),
    **{
        f"preempt_{kind}": (f"preempt-{kind}-scheduler", f"Let {kind} jobs evict lesser ones.")
        for kind in ("service", "batch", "system", "sysbatch")
    },
}


@click.group("operator")
def command() -> None:
    """Configure the scheduler, audit the store and collect its garbage."""


@command.command()
@options.show_all
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def check(show_all: bool, as_json: bool) -> int:
    """Audit the store's capacity, ports, devices, volumes, references and summaries.

    The exit status is 1 if there is a fault.
    """
    with store.opened() as cluster, terminal.busy("Checking"):
        index, faults = cluster.index, cluster.check()
    if as_json:
        listed = [{"Subject": each.path, "Message": each.message} for each in faults]
        terminal.show_json({"Index": index, "Faults": listed})
    elif faults:
        terminal.say(f"The store has {words.count(len(faults), 'fault')}.", colour="red")
        columns = {"Subject": lambda each: each.path, "Fault": lambda each: each.message}
        terminal.table(faults, columns, limit=terminal.limit(show_all), more="--all shows them")
    else:
        terminal.say(
            "No faults: capacity, ports, devices, volumes, references and summaries all agree."
        )
    return 1 if faults else 0


@command.command()
@options.detach
def gc(detach: bool) -> None:
    """Delete now whatever has ended and is no longer needed.

    That is dead jobs, nodes that are down, and finished allocations, evaluations and deployments.
    """

    def act(cluster: Cluster, _: Snapshot) -> Iterator[Done]:
        counts = attrs.asdict(cluster.collect_garbage())
        gone = [words.count(n, kind.removesuffix("s")) for kind, n in counts.items() if n]
        yield Done(f"Deleted {', '.join(gone)}" if gone else "There was nothing to delete")

    store.change(act, detach=detach)


@command.group()
def scheduler() -> None:
    """See or change how the scheduler ranks nodes, and who may evict."""


@scheduler.command("get-config")
@options.as_json
def get_config(as_json: bool) -> None:
    """Show the scheduler's configuration."""
    with store.reading() as snapshot:
        config = snapshot.scheduler_config()
    if as_json:
        terminal.show_json(scheduler_config_json(config))
    else:
        terminal.pairs(_by_flag(config) | {"modify index": config.modify_index})


def _switches(verb: Callable[..., Any]) -> Callable[..., Any]:
    """Each takes `--flag=true`, `--flag false`, or `--flag` alone for true."""
    for field, (flag, text) in reversed(_SWITCHES.items()):
        kind = {"type": bool, "is_flag": False, "flag_value": True, "default": None}
        verb = click.option(f"--{flag}", field, metavar="[true|false]", help=text, **kind)(verb)
    return verb


@scheduler.command("set-config")
@click.option(
    "--scheduler-algorithm",
    "algorithm",
    type=click.Choice([each.value for each in Algorithm]),
    help="Fill nodes up, load them evenly, or waste the least of the GPUs.",
)
@_switches
@click.option(
    "--check-index",
    type=click.IntRange(min=0),
    metavar="INDEX",
    help="Only if the modify index that get-config gave still stands.",
)
@options.detach
def set_config(check_index: int | None, detach: bool, **fields: Any) -> None:
    """Change the settings that are given, and keep the rest."""
    given = {name: value for name, value in fields.items() if value is not None}
    if not given:
        raise click.UsageError("Give at least one setting.")

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        before = snapshot.scheduler_config()
        if check_index not in (None, before.modify_index):
            raise Conflict(
                f"the configuration is at index {before.modify_index}, not {check_index}"
            )
        after = cluster.set_scheduler_config(attrs.evolve(before, **given))
        old, new = _by_flag(before), _by_flag(after)
        changed = {flag: value for flag, value in new.items() if value != old[flag]}
        yield Done(f"Set {words.settings(changed)}" if changed else "It was already configured so")

    store.change(act, detach=detach, create=True)


def _by_flag(config: SchedulerConfig) -> dict[str, object]:
    switches = {flag: str(getattr(config, name)).lower() for name, (flag, _) in _SWITCHES.items()}
    return {"scheduler-algorithm": config.algorithm, **switches}
