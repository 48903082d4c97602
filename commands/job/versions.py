"""The verbs of `steppe job` about its versions: listing, tagging, reverting and rolling out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import click

from ... import control
from ...structs import Job, NotFound
from ...structs.codec.nomad_json import write
from ...structs.errors import brief
from ...structs.nomad.api_jobs import deployment_json
from ..common import lookup, options, store, terminal, words
from ..common.outcome import Done
from ..common.terminal import Output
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
@store.changing
@lookup.job
@click.argument("version", metavar="VERSION|TAG")
def revert(cluster: control.Cluster, job: Job, version: str) -> Iterator[Done]:
    """Run an earlier version again, as a new one."""
    target = _version(cluster.job_versions(job.id, namespace=job.namespace), version)
    submission = cluster.revert_job(job.id, target.version, namespace=job.namespace)
    stopped = ", which was stopped," if target.stop else ""
    yield changes.submitted(submission, f"reverted to version {target.version}{stopped} as")


def _version(kept: Sequence[Job], typed: str) -> Job:
    """Pick a version by its number, or else by its tag, which may be made of digits too."""
    named = {each.tag.name: each for each in kept if each.tag} | {str(e.version): e for e in kept}
    if typed in named:
        return named[typed]
    names = (f"{e.version} ({e.tag.name})" if e.tag else str(e.version) for e in reversed(kept))
    listed = ", ".join(names)
    raise NotFound(f'job "{kept[0].id}" has no version or tag "{brief(typed)}"; it has {listed}')


@click.group()
def tag() -> None:
    """Name a version, which keeps it from being collected."""


@tag.command()
@_name
@click.option("--description", default="", metavar="TEXT", help="What the version is.")
@click.option("--version", type=click.IntRange(min=0), metavar="N", help="If not the latest.")
@store.changing
@lookup.job
def apply(cluster: control.Cluster, job: Job, name: str, **terms: Any) -> Iterator[Done]:
    """Tag a version of a job."""
    tagged = cluster.tag_version(job.id, name, namespace=job.namespace, **terms)
    yield Done(f'Version {tagged.version} of job {words.scoped(*job.key)} is tagged "{name}"')


@tag.command()
@_name
@store.changing
@lookup.job
def unset(cluster: control.Cluster, job: Job, name: str) -> Iterator[Done]:
    """Remove a tag."""
    cluster.untag_version(job.id, name, namespace=job.namespace)
    yield Done(f'Removed the tag "{name}" from job {words.scoped(*job.key)}')


@click.command()
@click.option("--latest", is_flag=True, help="Show only the latest, in full.")
@options.output
@store.reading
@lookup.job
def deployments(cluster: control.Reader, job: Job, latest: bool, out: Output) -> None:
    """List a job's deployments, newest first.

    Those of a purged job that had the same ID are left out, unless --all is given.
    """
    known = cluster.deployments(job.id, namespace=job.namespace)[::-1]
    listed = [each for each in known if not out.limit or each.job_create_index == job.create_index]
    if not latest:
        out.show_list(listed, deployment_json, deployment_views.show_table, "No deployments.")
    elif listed:
        out.show(listed[0], deployment_json, partial(deployment_views.show_detail, cluster))
    else:
        terminal.say("null" if out.as_json else "No deployments.")


@click.command()
@options.groups
@store.changing
@lookup.job
def promote(cluster: control.Cluster, job: Job, groups: Sequence[str]) -> Iterator[Done]:
    """Accept the canaries of a job's latest deployment."""
    latest = cluster.lookup_deployment(job.id, namespace=job.namespace)
    yield deployment.promoted(cluster, latest, groups)
