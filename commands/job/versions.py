"""The verbs of `steppe job` about its versions: listing, tagging, reverting and rolling out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

import click

from ... import control
from ...structs import Job, NotFound
from ...structs.codec.nomad.api_jobs import deployment_json
from ...structs.codec.nomad.nomad_json import write
from ...structs.errors import brief
from ..common import options, store, terminal, words
from ..common.outcome import Done
from ..deployment import verbs as deployment
from ..deployment import views as deployment_views
from . import changes, views

_name = click.option("--name", required=True, metavar="TAG", help="The tag.")


@click.command()
@click.argument("job")
@click.option("-p", "--diff", is_flag=True, help="Show what each version changed.")
@options.namespace
@options.as_json
def history(job: str, diff: bool, namespace: str, as_json: bool) -> None:
    """List the versions of a job that are kept, newest first."""
    from . import plan_views

    with store.opened() as cluster, cluster.reading() as view:
        found = view.lookup_job(job, namespace=namespace)
        versions = view.job_versions(found.id, namespace=found.namespace)
        diffs = view.job_diffs(found.id, namespace=found.namespace) if diff else []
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
@store.changing
def revert(cluster: control.Cluster, job: str, version: str, namespace: str) -> Iterator[Done]:
    """Run an earlier version again, as a new one."""
    found = cluster.lookup_job(job, namespace=namespace)
    target = _version(cluster.job_versions(found.id, namespace=found.namespace), version)
    submission = cluster.revert_job(found.id, target.version, namespace=found.namespace)
    stopped = ", which was stopped," if target.stop else ""
    yield changes.submitted(submission, f"reverted to version {target.version}{stopped} as")


def _version(kept: Sequence[Job], typed: str) -> Job:
    """Pick a version by its number, or else by its tag, which may be made of digits too."""
    named = {each.tag.name: each for each in kept if each.tag} | {str(e.version): e for e in kept}
    if typed in named:
        return named[typed]
    listed = ", ".join(
        f"{e.version} ({e.tag.name})" if e.tag else str(e.version) for e in kept[::-1]
    )
    raise NotFound(f'job "{kept[0].id}" has no version or tag "{brief(typed)}"; it has {listed}')


@click.group()
def tag() -> None:
    """Name a version, which keeps it from being collected."""


@tag.command()
@click.argument("job")
@_name
@click.option("--description", default="", metavar="TEXT", help="What the version is.")
@click.option("--version", type=click.IntRange(min=0), metavar="N", help="If not the latest.")
@options.namespace
@store.changing
def apply(
    cluster: control.Cluster,
    job: str,
    name: str,
    description: str,
    version: int | None,
    namespace: str,
) -> Iterator[Done]:
    """Tag a version of a job."""
    found = cluster.lookup_job(job, namespace=namespace)
    tagged = cluster.tag_version(
        found.id, name, namespace=found.namespace, version=version, description=description
    )
    yield Done(f'Version {tagged.version} of job {words.scoped(*found.key)} is tagged "{name}"')


@tag.command()
@click.argument("job")
@_name
@options.namespace
@store.changing
def unset(cluster: control.Cluster, job: str, name: str, namespace: str) -> Iterator[Done]:
    """Remove a tag."""
    found = cluster.lookup_job(job, namespace=namespace)
    cluster.untag_version(found.id, name, namespace=found.namespace)
    yield Done(f'Removed the tag "{name}" from job {words.scoped(*found.key)}')


@click.command()
@click.argument("job")
@click.option("--latest", is_flag=True, help="Show only the latest, in full.")
@options.namespace
@options.show_all
@options.as_json
@store.reading
def deployments(
    cluster: control.Reader, job: str, latest: bool, namespace: str, show_all: bool, as_json: bool
) -> None:
    """List a job's deployments, newest first.

    Those of a purged job that had the same ID are left out, unless --all is given.
    """
    found = cluster.lookup_job(job, namespace=namespace)
    known = cluster.deployments(found.id, namespace=found.namespace)[::-1]
    listed = [each for each in known if show_all or each.job_create_index == found.create_index]
    if as_json and latest:
        terminal.show_json(deployment_json(listed[0]) if listed else None)
    elif as_json:
        terminal.show_json([deployment_json(each) for each in listed])
    elif not listed:
        terminal.say("No deployments.")
    elif latest:
        deployment_views.show_detail(cluster, listed[0], terminal.limit(show_all))
    else:
        deployment_views.show_table(listed, terminal.limit(show_all))


@click.command()
@click.argument("job")
@options.groups
@options.namespace
@store.changing
def promote(
    cluster: control.Cluster, job: str, groups: Sequence[str], namespace: str
) -> Iterator[Done]:
    """Accept the canaries of a job's latest deployment."""
    found = cluster.lookup_job(job, namespace=namespace)
    latest = cluster.lookup_deployment(found.id, namespace=found.namespace)
    yield deployment.promoted(cluster, latest, groups)


VERBS = (history, revert, tag, deployments, promote)
