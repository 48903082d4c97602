"""The verbs of `steppe job` that launch a child of a parameterized or periodic job."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import click

from ... import control
from ...structs import limits
from ..common import inputs, options, store, words
from ..common.outcome import Done
from . import views


@click.command()
@click.argument("job")
@click.argument("file", required=False, type=click.Path(readable=False))
@options.meta("Give the child this meta key; may be repeated.")
@click.option(
    "--idempotency-token",
    "token",
    default="",
    metavar="TEXT",
    help="Launch nothing if a child already has this token.",
)
@click.option("--priority", type=int, metavar="N", help="The child's, if not the job's own.")
@click.option(
    "--id-prefix-template", "prefix", default="", metavar="TEXT", help="Put this in the child's ID."
)
@options.namespace
@options.detach
def dispatch(
    job: str,
    file: str | None,
    meta: Mapping[str, str],
    token: str,
    priority: int | None,
    prefix: str,
    namespace: str,
    detach: bool,
) -> None:
    """Launch a child of a parameterized job.

    FILE is its payload, and "-" is standard input.
    """
    payload = b"" if file is None else inputs.read_bytes(file, "a payload", limits.PAYLOAD_BYTES)

    def act(cluster: control.Cluster) -> Iterator[Done]:
        since, parent = cluster.index, cluster.lookup_job(job, namespace=namespace)
        launch = cluster.dispatch(
            parent.id,
            namespace=parent.namespace,
            meta=meta,
            payload=payload,
            idempotency_token=token,
            priority=priority,
            id_prefix=prefix,
        )
        child = f"job {words.scoped(*launch.job.key)}"
        if launch.job.create_index <= since:
            yield Done(f"Nothing was dispatched: {child} already has that token")
        elif launch.job.is_parent:
            yield Done(f"Dispatched {child}. {views.template_note(launch.job)}")
        else:
            yield Done(f"Dispatched {child}", launch.evaluation)

    store.change(act, detach=detach)


@click.group()
def periodic() -> None:
    """Work with periodic jobs."""


@periodic.command()
@click.argument("job")
@options.namespace
@store.changing
def force(cluster: control.Cluster, job: str, namespace: str) -> Iterator[Done]:
    """Launch a child now, whatever the schedule and prohibit_overlap say."""
    parent = cluster.lookup_job(job, namespace=namespace)
    launch = cluster.force_launch(parent.id, namespace=parent.namespace)
    yield Done(f"Launched job {words.scoped(*launch.job.key)}", launch.evaluation)


VERBS = (dispatch, periodic)
