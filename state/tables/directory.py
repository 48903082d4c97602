"""Reading a little of every job at once. Nothing large is decoded: no task, and no metrics."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from ...structs import Evaluation, Job
from ...structs.codec.packing import from_plain, unpack_plain
from ..db import schema as s
from ..db.link import Row
from ..view import SPEC_BODIES, View
from .evals import IS_OPEN
from .queries import narrowed
from .rows import base_of

_JOBS = sa.select(*s.jobs.c["namespace", "id", "spec", "status", "outcome", "summary"])
_OPEN = sa.select(*s.evals.c["namespace", "job_id", "body"]).where(IS_OPEN).order_by(s.evals.c.seq)
_OF_JOB = {"id", "name", "namespace", "type", "user", "queue", "priority", "submit_time", "stop"}
_OF_JOB |= {"periodic", "parameterized", "run_once"}
_OF_EVALUATION = {"id", "job_id", "status", "waiting", "waiting_since", "wait_until", "create_time"}


def standings(view: View, namespace: str, job_id: str | None) -> list[Row]:
    """List each job's namespace, ID, version's reference, status, outcome and packed summary."""
    query, the = narrowed(_JOBS, s.jobs, namespace, id=job_id)
    return view.link.rows(query, **the)


def open_bodies(view: View, namespace: str, job_id: str | None) -> list[Row]:
    """List the namespace, the job's ID and the body of each open evaluation, oldest first."""
    query, the = narrowed(_OPEN, s.evals, namespace, job_id=job_id)
    return view.link.rows(query, **the)


def slim_jobs(view: View, refs: Collection[bytes]) -> dict[bytes, Job]:
    """Return job versions that may have only their names, their terms and their groups' counts."""
    found = view.decoded_specs(refs)
    found |= view.specs([ref for ref in refs if base_of(ref) != ref])  # these share their tasks
    for ref, body in view.link.rows_among(SPEC_BODIES, [ref for ref in refs if ref not in found]):
        plain = unpack_plain(body)
        groups = [_only(each, {"name", "count"}) for each in plain.get("groups", ())]
        found[ref] = from_plain(_only(plain, _OF_JOB) | {"groups": groups}, Job)
    return found


def slim_evaluation(body: bytes) -> tuple[Evaluation, bool, list[str]]:
    """Decode an evaluation's status, reason and times.

    With it come whether even empty nodes would not do, and what turned the nodes away.
    """
    plain = unpack_plain(body)
    waits, metrics = plain.get("waits", ()), plain.get("failed", {}).values()
    is_hopeless = bool(waits) and all(each.get("needs_node") for each in waits)
    full, refused = (
        [name for each in metrics for name in each.get(kind, ())]
        for kind in ("dimension_exhausted", "constraint_filtered")
    )
    evaluation = from_plain(_only(plain, _OF_EVALUATION), Evaluation)
    return evaluation, is_hopeless, [*dict.fromkeys(full or refused)]


def _only(plain: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: plain[name] for name in plain.keys() & names}
