"""Keeping a job's own fields when a client that does not know them sends the job back."""

from collections.abc import Mapping
from typing import Any

import attrs

from ..state.snapshot import Snapshot
from ..structs import Job
from ..structs.errors import Fault
from ..structs.job_json import is_sent_back, read_job_fields
from ..structs.nomad_json import fields_of, lookup
from ..structs.sent_back import knows_own_fields, with_own_fields
from ..structs.warning import warn


def may_lack_own_fields(plain: Mapping[str, Any]) -> bool:
    """Whether a job's JSON was read from a store, or is in the shape of Nomad's own client."""
    suspect = "NomadTokenID" in plain or is_sent_back(fields_of(plain))
    return suspect and not knows_own_fields(plain)


def mended(view: Snapshot, job: Job, plain: Mapping[str, Any]) -> Job:
    """Give a job that `may_lack_own_fields` those of the version that it was read from.

    One that Nomad's client made from a file replaces the stored job whole, with a warning.
    """
    if (current := view.find_job(job.key)) is None:
        return job
    if not is_sent_back(fields_of(plain)):
        _warn_of_losses(view, current, plain)
        return job
    whole, names = with_own_fields(plain, _original(view, current, plain))
    return attrs.evolve(read_job_fields(whole), namespace=job.namespace) if names else job


def _original(view: Snapshot, current: Job, plain: Mapping[str, Any]) -> Job:
    """The version that the JSON names, if that is kept, and else the latest."""
    named = lookup(plain, "CreateIndex"), lookup(plain, "Version")
    kept = view.job_versions(current.id, namespace=current.namespace)
    return next((each for each in kept if (each.create_index, each.version) == named), current)


def _warn_of_losses(view: Snapshot, current: Job, plain: Mapping[str, Any]) -> None:
    lost = with_own_fields(plain, current)[1]
    if current.queue == view.scheduler_config().default_queue:
        lost = [each for each in lost if each != "Queue"]
    if lost:
        text = f"this version lacks the last one's {', '.join(lost)}, which only steppe's files set"
        warn(f'job "{current.id}"', [Fault("", text)])
