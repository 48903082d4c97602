"""The operations that launch a child of a parameterized or periodic job."""

from collections.abc import Mapping

import attrs

from ...state.tables.timers import schedule
from ...state.tables.versions import save_job
from ...structs import Conflict, Job, Parameterized, limits
from ...structs.access import current_actor
from ...structs.errors import brief
from ...structs.evaluation import Trigger
from ...structs.faults import Faults
from ...structs.frozen import EMPTY
from ...structs.validation.job import prepare_job
from ...structs.validation.typecheck import require_type
from ..registration import job_events
from ..registration.admission import admit, completed
from ..values import Submission
from ..watchers import launches
from .core import CoreOperations, submitting


@attrs.frozen
class _Order:
    """What one dispatch asks for."""

    meta: Mapping[str, str]
    payload: bytes
    idempotency_token: str
    priority: int | None
    id_prefix: str


class LaunchOperations(CoreOperations):
    """Launching children."""

    @submitting
    def force_launch(self, job_id: str, *, namespace: str = "default") -> Submission:
        """Launch a child of a periodic job now, whatever `prohibit_overlap` says."""
        with self._writing("register") as (tx, new_id):
            parent = tx.job(job_id, namespace=namespace)
            if parent.periodic is None:
                raise Conflict(f'job "{job_id}" is not periodic', "job", job_id, namespace)
            if parent.parameterized:
                raise Conflict(
                    f'job "{job_id}" is parameterized; dispatch it, and force the child',
                    "job",
                    job_id,
                    namespace,
                )
            if parent.stop or not parent.periodic.enabled:
                raise Conflict(
                    f'job "{job_id}" is {"stopped" if parent.stop else "disabled"}',
                    "job",
                    job_id,
                    namespace,
                )
            return launches.launch(tx, parent, tx.now, new_id)

    @submitting
    def dispatch(
        self,
        job_id: str,
        *,
        namespace: str = "default",
        meta: Mapping[str, str] = EMPTY,
        payload: bytes = b"",
        idempotency_token: str = "",
        priority: int | None = None,
        id_prefix: str = "",
    ) -> Submission:
        """Launch a child of a parameterized job. A repeated token gives the earlier child."""
        order = _Order(meta, payload, idempotency_token, priority, id_prefix)
        require_type(order, _Order, "the dispatch")
        with self._writing("register") as (tx, new_id):
            parent = tx.job(job_id, namespace=namespace)
            if parent.parameterized is None:
                raise Conflict(f'job "{job_id}" is not parameterized', "job", job_id, namespace)
            if parent.stop:
                raise Conflict(f'job "{job_id}" is stopped', "job", job_id, namespace)
            _check(order, parent.parameterized).raise_any(f'the dispatch of job "{job_id}"')
            if idempotency_token and (earlier := tx.dispatched_with(parent, idempotency_token)):
                return Submission(job=earlier, evaluation=None)
            stem = "-".join(filter(None, ["dispatch", id_prefix, str(int(tx.now.timestamp()))]))
            names = (f"{job_id}/{stem}-{each[:8]}" for each in iter(new_id, None))
            name = launches.free_name(tx, parent, names)
            admit(tx, child := completed(tx, _child(parent, name, order)))
            if (stored := save_job(tx, child)).is_parent:
                schedule(tx, stored)
            return job_events.submitted(tx, stored, Trigger.JOB_REGISTER, new_id)


def _child(parent: Job, name: str, order: _Order) -> Job:
    priority = parent.priority if order.priority is None else order.priority
    own = {"id": name, "name": name, "meta": {**parent.meta, **order.meta}, "priority": priority}
    return attrs.evolve(
        prepare_job(attrs.evolve(parent, parameterized=None, **own), parent),
        user="" if current_actor().is_anonymous else parent.user,
        parent_id=parent.id,
        dispatched=True,
        payload=order.payload,
        idempotency_token=order.idempotency_token,
    )


def _check(order: _Order, terms: Parameterized) -> Faults:
    at, size = Faults(), len(order.payload)
    at.refuse(terms.payload == "required" and not size, "payload", "is required")
    at.refuse(terms.payload == "forbidden" and size, "payload", "is forbidden by the job")
    if size > limits.PAYLOAD_BYTES:
        at.add("payload", f"must be at most {limits.PAYLOAD_BYTES:,} bytes, got {size:,}")
    if missing := [key for key in terms.meta_required if key not in order.meta]:
        at.add("meta", f"lacks the required {brief(', '.join(missing))}")
    allowed = dict.fromkeys([*terms.meta_required, *terms.meta_optional])
    if extra := [key for key in order.meta if key not in allowed]:
        known = brief(", ".join(allowed)) or "none"
        at.add(
            "meta", f"has {brief(', '.join(extra))}, but the keys that the job takes are: {known}"
        )
    if order.idempotency_token:
        at.name("idempotency_token", order.idempotency_token)
    return at
