"""Keeping a job's own fields when a client that does not know them sends the job back."""

from collections.abc import Mapping
from typing import Any

import attrs

from ...state.snapshot import Snapshot
from ...structs import InvalidJob, Job
from ...structs.access import current_actor
from ...structs.codec.nomad_json import lookup, unix_nanoseconds
from ...structs.codec.reader import fields_of
from ...structs.errors import Fault, warn
from ...structs.nomad.api_jobs import is_sent_back, job_subject, read_job_fields
from ...structs.nomad.sent_back import Mending, knows_own_fields

_NO_ORIGINAL = Fault(
    "",
    "was read from a job that is not stored here, so if Nomad's client dropped a queue, a gang "
    "or a share of a card, it is not put back",
)


def may_lack_own_fields(plain: Mapping[str, Any]) -> bool:
    """Whether a job's JSON has been through Nomad's types, whatever was added to it since."""
    if "NomadTokenID" in plain:
        return True
    return is_sent_back(fields_of(plain)) and not knows_own_fields(plain)


def mended(view: Snapshot, job: Job, plain: Mapping[str, Any]) -> Job:
    """Give a job that `may_lack_own_fields` those of the version that it was read from.

    Raises InvalidJob if it is unclear which of its parts they belong to.
    One that Nomad's client made from a file replaces the stored job whole, with a warning.
    """
    current, subject = view.find_job(job.key), job_subject(plain)
    if not is_sent_back(fields_of(plain)):
        if current:
            warn(subject, _losses(view, current, plain))
        return job
    if (original := _original(view, job, current, plain) or current) is None:
        warn(subject, [_NO_ORIGINAL])
        return job
    mending = Mending(plain, original)
    if faults := mending.maybe_moved():
        raise InvalidJob(subject, faults)
    warn(subject, mending.maybe_copied())
    if not mending.restored:
        return job
    return attrs.evolve(read_job_fields(mending.plain), namespace=job.namespace)


def _original(
    view: Snapshot, job: Job, current: Job | None, plain: Mapping[str, Any]
) -> Job | None:
    """Find the version that the JSON was read from, if it is kept. A copy has another ID."""
    created, time = lookup(plain, "CreateIndex"), lookup(plain, "SubmitTime")
    if current and current.create_index == created:
        return _version(view, current, plain)
    if not isinstance(time, int | float):
        return None
    versions = (
        _version(view, each, plain)
        for each in view.jobs(namespace="*")
        if each.create_index == created and current_actor().works_in(each.namespace)
    )
    # Another cluster has the same indexes, but not the same times. A JSON tool may round those.
    found = [v for v in versions if v and abs(unix_nanoseconds(v.submit_time) - time) < 10**6]
    if len(found) > 1:
        found = [each for each in found if each.id == job.id or each.name == job.name]
    return found[0] if len(found) == 1 else None


def _version(view: Snapshot, job: Job, plain: Mapping[str, Any]) -> Job | None:
    kept, number = view.job_versions(job.id, namespace=job.namespace), lookup(plain, "Version")
    return next((each for each in kept if each.version == number), None)


def _losses(view: Snapshot, current: Job, plain: Mapping[str, Any]) -> list[Fault]:
    mending = Mending(plain, current)
    lost = mending.restored
    if current.queue == view.scheduler_config().default_queue:
        lost = [each for each in lost if each != "Queue"]
    text = f"this version lacks the last one's {', '.join(lost)}, which only steppe's files set"
    return ([Fault("", text)] if lost else []) + mending.maybe_moved()
