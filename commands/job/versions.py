"""The verbs of `steppe job` about its versions: listing, tagging, reverting and rolling out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import click

from ...structs.codec.nomad.api_jobs import deployment_json
from ...structs.codec.nomad.nomad_json import write
from ..common import lookup, options, store, terminal, words
from ..common.outcome import Done
from ..deployment import verbs as deployment
from ..deployment import views as deployment_views
from . import changes, views

if TYPE_CHECKING:
    from ...control import Cluster
    from ...state.snapshot import Snapshot

_name = click.option("--name", required=True, metavar="TAG", help="The tag.")


@click.command()
@click.argument("job")
@click.option("-p", "--diff", is_flag=True, help="Show what each version changed.")
@options.namespace
@options.as_json
def history(job: str, diff: bool, namespace: str, as_json: bool) -> None:
    """List the versions of a job that are kept, newest first."""
    from ...control.operations.diff import diff_jobs
    from . import plan_views

    with store.reading() as snapshot:
        found = lookup.job(snapshot, job, namespace)
        versions = snapshot.job_versions(found.id, namespace=found.namespace)
    diffs = [diff_jobs(old, new) for new, old in pairwise(versions)] if diff else []
    if as_json:
        terminal.show_json({"Versions": write(versions), "Diffs": write(diffs)})
        return
    views.show_versions(versions)
    for (new, old), changed in zip(pairwise(versions), diffs, strict=False):
        terminal.heading(f"Version {new.version}, against {old.version}")
        plan_views.show_diff(changed)


@click.command()
@click.argument("job")
@click.argument("version", metavar="VERSION|TAG")
@options.namespace
@options.detach
def revert(job: str, version: str, namespace: str, detach: bool) -> None:
    """Run an earlier version again, as a new one."""

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        found = lookup.job(snapshot, job, namespace)
        target = lookup.version(snapshot, found, version)
        submission = cluster.revert_job(found.id, target.version, namespace=found.namespace)
        stopped = ", which was stopped," if target.stop else ""
        yield changes.submitted(submission, f"reverted to version {target.version}{stopped} as")

    store.change(act, detach=detach)


@click.group()
def tag() -> None:
    """Name a version, which keeps it from being collected."""


@tag.command()
@click.argument("job")
@_name
@click.option("--description", default="", metavar="TEXT", help="What the version is.")
@click.option("--version", type=click.IntRange(min=0), metavar="N", help="If not the latest.")
@options.namespace
@options.detach
def apply(
    job: str, name: str, description: str, version: int | None, namespace: str, detach: bool
) -> None:
    """Tag a version of a job."""

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        found = lookup.job(snapshot, job, namespace)
        tagged = cluster.tag_version(
            found.id, name, namespace=found.namespace, version=version, description=description
        )
        yield Done(f'Version {tagged.version} of job {words.scoped(*found.key)} is tagged "{name}"')

    store.change(act, detach=detach)


@tag.command()
@click.argument("job")
@_name
@options.namespace
@options.detach
def unset(job: str, name: str, namespace: str, detach: bool) -> None:
    """Remove a tag."""

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        found = lookup.job(snapshot, job, namespace)
        cluster.untag_version(found.id, name, namespace=found.namespace)
        yield Done(f'Removed the tag "{name}" from job {words.scoped(*found.key)}')

    store.change(act, detach=detach)


@click.command()
@click.argument("job")
@click.option("--latest", is_flag=True, help="Show only the latest, in full.")
@options.namespace
@options.show_all
@options.as_json
def deployments(job: str, latest: bool, namespace: str, show_all: bool, as_json: bool) -> None:
    """List a job's deployments, newest first.

    Those of a purged job that had the same ID are left out, unless --all is given.
    """
    with store.reading() as snapshot:
        found = lookup.job(snapshot, job, namespace)
        known = snapshot.deployments(found.id, namespace=found.namespace)[::-1]
        listed = [each for each in known if show_all or each.job_create_index == found.create_index]
        if as_json and latest:
            terminal.show_json(deployment_json(listed[0]) if listed else None)
        elif as_json:
            terminal.show_json([deployment_json(each) for each in listed])
        elif not listed:
            terminal.say("No deployments.")
        elif latest:
            deployment_views.show_detail(snapshot, listed[0], terminal.limit(show_all))
        else:
            deployment_views.show_table(listed, terminal.limit(show_all))


@click.command()
@click.argument("job")
@options.groups
@options.namespace
@options.detach
def promote(job: str, groups: Sequence[str], namespace: str, detach: bool) -> None:
    """Accept the canaries of a job's latest deployment."""

    def act(cluster: Cluster, snapshot: Snapshot) -> Iterator[Done]:
        found = lookup.latest_deployment(snapshot, lookup.job(snapshot, job, namespace))
        yield deployment.promoted(cluster, found, groups)

    store.change(act, detach=detach)


VERBS = (history, revert, tag, deployments, promote)
