"""`steppe operator`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

import attrs
import click

from .. import control
from ..structs import Algorithm, SchedulerConfig
from ..structs.nomad.api_settings import changed_usage, scheduler_config_json
from .common import options, remote, store, terminal, words
from .common.outcome import Done

# The fields of SchedulerConfig that are true or false, with Nomad's flags for them.
_SWITCHES = {
    "memory_oversubscription": ("memory-oversubscription", "Honour tasks' memory_max."),
    **{
        f"preempt_{kind}": (f"preempt-{kind}-scheduler", f"Let {kind} jobs evict lesser ones.")
        for kind in ("service", "batch", "system", "sysbatch")
    },
}
_SWITCH: dict[str, Any] = {"type": bool, "is_flag": False, "flag_value": True, "default": None}
_USAGE = ("usage", "usage_window", "usage_half_life", "usage_k")


@click.group("operator")
def command() -> None:
    """Configure the scheduler, and audit, back up and clean the store."""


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
        terminal.table(faults, columns, terminal.limit(show_all))
    else:
        terminal.say(
            "No faults: capacity, ports, devices, volumes, references and summaries all agree."
        )
    return 1 if faults else 0


@command.command("forget-rules")
@store.changing
def forget_rules(cluster: control.Cluster) -> Iterator[Done]:
    """Let any process schedule a store that a program has scheduled with rules of its own.

    What waits is then placed without them, unless you give --detach. A program that still has
    rules makes the store remember them with its next write.
    """
    names = cluster.forget_rules()
    yield Done(f"Forgot: {', '.join(names)}" if names else "The store remembers no rules")


@command.command()
@options.detach
def gc(detach: bool) -> None:
    """Delete now whatever has ended and is no longer needed.

    That is dead jobs, nodes that are down, and finished allocations, evaluations and deployments.
    """
    # Not in `change`, whose one transaction would keep every other writer waiting to the end.
    with store.open_cluster(create=False) as cluster, terminal.busy("Working"):
        if not detach:
            store.catch_up(cluster)
        with store.crashes_as_warnings():
            counts = attrs.asdict(cluster.collect_garbage())
    gone = [words.count(n, kind.removesuffix("s")) for kind, n in counts.items() if n]
    done = Done(f"Deleted {', '.join(gone)}" if gone else "There was nothing to delete")
    store.change(lambda *_: [done], detach=detach)


@command.command()
def migrate() -> None:
    """Bring a store that an older Steppe wrote to the current format.

    Stop the older Steppe's processes first. Any command that writes migrates too.
    """
    remote.refuse()
    with terminal.busy("Migrating"):
        store.open_file(create=False).close()
    terminal.say("The store is in the current format.")


@command.group()
def snapshot() -> None:
    """Back the store up, or move it between SQLite and PostgreSQL."""


@snapshot.command()
@click.argument("file")
def save(file: str) -> None:
    """Write the store, as it is at one moment, to a new FILE. Servers and commands may go on.

    The file is itself a SQLite store, which --db can open.
    """
    remote.refuse()
    with store.open_file(create=False, migrate=False) as cluster, terminal.busy("Saving"):
        index = cluster.save_snapshot(file)
    terminal.say(f"Saved the store at index {index} to {file}.")


@snapshot.command()
@click.argument("file")
def restore(file: str) -> None:
    """Fill a new or empty store from FILE, whole or not at all."""
    remote.refuse()
    from ..control.store_files import require_snapshot

    require_snapshot(file)  # a wrong FILE must not leave an empty store
    with store.open_file(create=True) as cluster, terminal.busy("Restoring"):
        index = cluster.restore_snapshot(file)
        terminal.say(f"Restored {cluster.store_name()} to index {index}.")


@command.group()
def scheduler() -> None:
    """See or change how the scheduler ranks nodes, who may evict, and how queues share."""


@scheduler.command("get-config")
@options.as_json
@store.reading
def get_config(cluster: control.Reader, as_json: bool) -> None:
    """Show the scheduler's configuration."""
    config = cluster.scheduler_config()
    if as_json:
        terminal.show_json(scheduler_config_json(config))
    else:
        terminal.pairs(_by_flag(config) | {"modify index": config.modify_index})


def _switches(verb: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that take `--flag=true`, `--flag false`, or `--flag` alone for true."""
    for field, (flag, text) in reversed(_SWITCHES.items()):
        verb = click.option(f"--{flag}", field, metavar="[true|false]", help=text, **_SWITCH)(verb)
    return verb


@scheduler.command("set-config")
@click.option(
    "--scheduler-algorithm",
    "algorithm",
    type=click.Choice([each.value for each in Algorithm]),
    help="Fill nodes up, load them evenly, or waste the least of the GPUs.",
)
@_switches
@click.option("--default-queue", metavar="NAME", help="For jobs that name none; '' is no queue.")
@click.option(
    "--reclaim-margin",
    type=float,
    metavar="X",
    help="How many times less saturated than its victims a queue must end up; 1 or more.",
)
@click.option(
    "--max-moves",
    type=int,
    metavar="N",
    help="The most allocations that a plan may move to make room; 0 turns consolidation off.",
)
@click.option(
    "--search-budget", type=int, metavar="N", help="The most trial fits in a search for victims."
)
@click.option(
    "--usage",
    metavar="[true|false]",
    help="Let past use lower a queue's share. Each --usage-* setting turns it on too.",
    **_SWITCH,
)
@click.option(
    "--usage-window", metavar="DURATION", callback=options.duration, help="How far back use counts."
)
@click.option(
    "--usage-half-life",
    metavar="DURATION",
    callback=options.duration,
    help="The age at which use counts half; with 0 it does not fade.",
)
@click.option("--usage-k", type=float, metavar="X", help="How strongly past use counts.")
@click.option(
    "--ledger-days",
    "ledger_retention",
    type=click.IntRange(1, 36_500),
    callback=lambda _, __, days: days and timedelta(days=days),
    metavar="N",
    help="For how many days the ledger keeps what has ended.",
)
@click.option(
    "--check-index",
    type=click.IntRange(min=0),
    metavar="INDEX",
    help="Only if the modify index that get-config gave still stands.",
)
@options.detach
def set_config(check_index: int | None, detach: bool, **fields: Any) -> None:
    """Change the settings that are given, and keep the rest."""
    if all(each is None for each in fields.values()):
        raise click.UsageError("Give at least one setting.")
    usage = [fields.pop(name) for name in _USAGE]
    if usage[0] is False and any(each is not None for each in usage[1:]):
        raise click.UsageError("--usage=false does not go with the other --usage-* settings.")
    given = {name: value for name, value in fields.items() if value is not None}

    def act(cluster: control.Cluster) -> Iterator[Done]:
        before = cluster.scheduler_config()
        wanted = attrs.evolve(before, usage=changed_usage(before.usage, *usage), **given)
        # On a server, another's change could come between the two.
        index = before.modify_index if check_index is None else check_index
        after = cluster.set_scheduler_config(wanted, check_index=index)
        old, new = _by_flag(before), _by_flag(after)
        changed = {flag: value for flag, value in new.items() if value != old.get(flag)}
        yield Done(f"Set {words.settings(changed)}" if changed else "It was already configured so")

    store.change(act, detach=detach, create=True)


def _by_flag(config: SchedulerConfig) -> dict[str, object]:
    switches = {flag: str(getattr(config, name)).lower() for name, (flag, _) in _SWITCHES.items()}
    return {"scheduler-algorithm": config.algorithm, **switches, **_sharing(config)}


def _sharing(config: SchedulerConfig) -> dict[str, object]:
    flags: dict[str, object] = {
        "default-queue": config.default_queue or "''",
        "reclaim-margin": config.reclaim_margin,
        "max-moves": config.max_moves,
        "search-budget": config.search_budget,
        "ledger-days": words.amount(config.ledger_retention / timedelta(days=1)),
        "usage": str(config.usage is not None).lower(),
    }
    if usage := config.usage:
        flags["usage-window"] = words.span(usage.window)
        flags["usage-half-life"] = words.span(usage.half_life) or 0
        flags["usage-k"] = usage.k
    return flags
