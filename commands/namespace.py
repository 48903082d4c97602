"""`steppe namespace`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import attrs
import click

from .. import control
from ..control.values import maybe
from ..structs.nomad.api_settings import namespace_json
from ..structs.settings import ALLOW_LISTS, Namespace
from .common import inputs, options, store, terminal, words
from .common.outcome import Done


@click.group("namespace")
def command() -> None:
    """A namespace keeps one team's jobs and volumes apart from another's."""


@command.command()
@click.argument("target", metavar="NAME|FILE")
@click.option("--description", metavar="TEXT", help="What it is for.")
@click.option(
    "--queue",
    "queues",
    metavar="NAME",
    multiple=True,
    help="One that its jobs may use, the first being their default; may be repeated. '' is any.",
)
@click.option(
    "--max-priority", type=int, metavar="N", help="The highest that its jobs may have, to 100."
)
@options.detach
def apply(target: str, queues: tuple[str, ...], detach: bool, **fields: Any) -> None:
    """Create or update a namespace, by name or from a file."""
    from_file = _load(target)
    changes = {name: value for name, value in fields.items() if value is not None}
    changes |= {"queues": [*filter(None, queues)]} if queues else {}

    def act(cluster: control.Cluster) -> Iterator[Done]:
        known = maybe(cluster.namespace, from_file.name if from_file else target)
        wanted = attrs.evolve(from_file or known or Namespace(name=target), **changes)
        cluster.apply_namespace(wanted)
        yield Done(f'Namespace "{wanted.name}" {"updated" if known else "created"}')

    store.change(act, detach=detach, create=True)


def _load(target: str) -> Namespace | None:
    """Read the file that is meant, if one is. No name holds a dot or a slash."""
    if not (target == "-" or "." in target or "/" in target or os.path.isfile(target)):  # noqa: PTH113
        return None
    from ..jobspec import load_namespace

    return inputs.load_all([target], load_namespace)[0]


@command.command("list")
@options.as_json
@store.reading
def list_namespaces(cluster: control.Reader, as_json: bool) -> None:
    """List the namespaces."""
    namespaces = cluster.namespaces()
    if as_json:
        terminal.show_json([namespace_json(each) for each in namespaces])
    else:
        columns = {"Name": lambda each: each.name, "Description": lambda each: each.description}
        terminal.table(namespaces, columns)


@command.command()
@click.argument("name")
@options.as_json
@store.reading
def status(cluster: control.Reader, name: str, as_json: bool) -> None:
    """Show a namespace, and count what is in it."""
    found = cluster.namespace(name)
    if as_json:
        terminal.show_json(namespace_json(found))
        return
    jobs = dict(sorted(cluster.job_overview(0, namespace=name).by_status.items(), reverse=True))
    facts = {
        "Name": found.name,
        "Description": found.description,
        "Meta": words.settings(found.meta),
        "Queues": ", ".join(found.queues),
        "Max priority": found.max_priority,
        **_restrictions(found),
        "Jobs": ", ".join(f"{number:,} {state}" for state, number in jobs.items()) or 0,
        "Volumes": len(cluster.volumes(namespace=name)),
    }
    terminal.pairs(facts)


def _restrictions(namespace: Namespace) -> dict[str, str]:
    lists = attrs.asdict(namespace.capabilities) if namespace.capabilities else {}
    facts = {name.replace("_", " ").capitalize(): ", ".join(each) for name, each in lists.items()}
    labels = ("node pool", "Vault cluster", "Consul cluster")
    for label, field in zip(labels, ALLOW_LISTS, strict=True):
        if choices := getattr(namespace, field):
            allowed = "" if choices.allowed is None else ", ".join(choices.allowed) or "the default"
            facts[f"Default {label}"] = choices.default
            facts[f"Allowed {label}s"] = allowed
            facts[f"Denied {label}s"] = ", ".join(choices.denied)
    return facts


@command.command()
@click.argument("name")
@click.option("--json", is_flag=True, expose_value=False, help="It prints JSON either way.")
@store.reading
def inspect(cluster: control.Reader, name: str) -> None:
    """Print a namespace as JSON that `namespace apply` reads."""
    terminal.show_json(namespace_json(cluster.namespace(name)))


@command.command()
@click.argument("name")
@store.changing
def delete(cluster: control.Cluster, name: str) -> Iterator[Done]:
    """Delete a namespace that has no live job and no volume."""
    cluster.delete_namespace(name)
    yield Done(f'Namespace "{name}" deleted')
