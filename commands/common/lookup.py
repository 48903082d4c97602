"""What a verb's arguments name, by `Cluster`'s `lookup_` operations."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from ... import control
from ...control.values import Volume
from ...structs import Job, NotFound
from . import options, words

Verb = Callable[..., Any]


def _naming(name: str, kind: str, metavar: str) -> Callable[[Verb], Verb]:
    """Make a decorator that adds an argument and --namespace, and hands a verb what they name."""

    def decorate(verb: Verb) -> Verb:
        @click.argument(name, metavar=metavar)
        @options.namespace
        @wraps(verb)
        def run(cluster: control.Reader, namespace: str, **given: Any) -> Any:
            found = getattr(cluster, f"lookup_{kind}")(given.pop(name), namespace=namespace)
            return verb(cluster, **{name: found}, **given)

        return run

    return decorate


job = _naming("job", "job", "JOB")
allocation = _naming("alloc", "allocation", "ID|NAME")
deployment = _naming("deployment", "deployment", "ID|JOB")


def check_namespace(cluster: control.Reader, value: Job | Volume) -> None:
    """Refuse what is to be stored in a namespace that does not exist."""
    if value.namespace == "*":
        raise NotFound(f'"{value.name}" goes into one namespace; name it in place of "*"')
    try:
        cluster.namespace(value.namespace)
    except NotFound as error:
        kind = "job" if isinstance(value, Job) else "volume"
        create = words.command("namespace", "apply", value.namespace)
        raise NotFound(f'{kind} "{value.name}": {error}\n{create} creates it.') from None


def scope(cluster: control.Reader, name: str) -> str:
    """Check the value of `--namespace`: one that exists, or `*`."""
    return name if name == "*" else cluster.namespace(name).name


def nothing(cluster: control.Reader, kind: str, within: str) -> str:
    """Say that a list is empty, and that it may only have been looked for in the wrong place."""
    if within == "*" or len(cluster.namespaces()) == 1:
        return f"No {kind}."
    return f"No {kind} in namespace \"{within}\"; --namespace '*' looks in all."


def job_filter(cluster: control.Reader, typed: str | None, within: str) -> str | None:
    """Return the ID that `--job` means. A purged job counts, as its records outlive it."""
    within = scope(cluster, within)
    if typed is None or cluster.evaluations(typed, namespace=within):
        return typed
    return cluster.lookup_job(typed, namespace=within).id
