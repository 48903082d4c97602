"""`steppe namespace`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs
import click

from ..structs import Namespace
from ..structs.codec.nomad.api_settings import namespace_json
from ..structs.settings import ALLOW_LISTS
from .common import inputs, lookup, options, store, terminal, words
from .common.outcome import Done

if TYPE_CHECKING:
    from ..control import Cluster
    from ..state.snapshot import Snapshot


@click.group("namespace")
def command() -> None:
    """A namespace keeps one team's jobs and volumes apart from another's."""


@command.command()
@click.argument("target", metavar="NAME|FILE")
@click.option("--description", metavar="TEXT", help="What it is for.")
@options.detach
def apply(target: str, description: str | None, detach: bool) -> None:
    """Create or update a namespace, by name or from a file."""
    from_file = _load(target)

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        known = snapshot.find_setting(Namespace, from_file.name if from_file else target)
        wanted = from_file or known or Namespace(name=target)
        if description is not None:
            wanted = attrs.evolve(wanted, description=description)
        cluster.apply_namespace(wanted)
        yield Done(f'Namespace "{wanted.name}" {"updated" if known else "created"}')

    store.change(act, detach=detach, create=True)


def _load(target: str) -> Namespace | None:
    """No name holds a dot or a slash, so a mistyped path is reported as a missing file."""
    if not (target == "-" or "." in target or "/" in target or os.path.isfile(target)):  # noqa: PTH113
        return None
    from ..jobspec import load_namespace

    return inputs.load_all([target], load_namespace)[0]


@command.command("list")
@options.as_json
def list_namespaces(as_json: bool) -> None:
    """List the namespaces."""
    with store.reading() as snapshot:
        namespaces = snapshot.namespaces()
    if as_json:
        terminal.show_json([namespace_json(each) for each in namespaces])
    else:
        terminal.table(
            namespaces, {"Name": lambda n: n.name, "Description": lambda n: n.description}
        )


@command.command()
@click.argument("name")
@options.as_json
def status(name: str, as_json: bool) -> None:
    """Show a namespace, and count what is in it."""
    with store.reading() as snapshot:
        found = lookup.namespace(snapshot, name)
        if as_json:
            terminal.show_json(namespace_json(found))
            return
        jobs = Counter(each.status for each in snapshot.jobs(namespace=name))
        terminal.pairs(
            {
                "Name": found.name,
                "Description": found.description,
                "Meta": words.settings(found.meta),
                **_restrictions(found),
                "Jobs": ", ".join(f"{number:,} {state}" for state, number in jobs.items()) or 0,
                "Volumes": len(lookup.volumes(snapshot, name, None)),
            }
        )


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
def inspect(name: str) -> None:
    """Print a namespace as JSON that `namespace apply` reads."""
    with store.reading() as snapshot:
        terminal.show_json(namespace_json(lookup.namespace(snapshot, name)))


@command.command()
@click.argument("name")
@options.detach
def delete(name: str, detach: bool) -> None:
    """Delete a namespace that has no live job and no volume."""

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        cluster.delete_namespace(lookup.namespace(snapshot, name).name)
        yield Done(f'Namespace "{name}" deleted')

    store.change(act, detach=detach)
