"""The operations by which an operator steers a deployment."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ...scheduler.interface import NewId
from ...state.tables.allocs import save_allocs
from ...state.transaction import Transaction
from ...structs import Conflict, Deployment, NotFound
from ...structs.deployment import DeploymentStatus
from ...structs.errors import brief
from ...structs.faults import suggest
from ...structs.frozen import amended
from ...structs.validation.typecheck import require_type
from ..values import DeploymentUpdate
from ..watchers import deployments as watcher
from ..watchers import drains
from .core import CoreOperations


class DeploymentOperations(CoreOperations):
    """Steering deployments. One that has ended is a Conflict."""

    @contextmanager
    def _steering(self, cause: str, key: str) -> Iterator[tuple[Transaction, Deployment, NewId]]:
        with self._writing(cause) as (tx, new_id):
            if not (deployment := tx.deployment(key)).active:
                raise Conflict(
                    f"deployment {key} has ended: {deployment.status_description}",
                    "deployment",
                    deployment.id,
                    deployment.namespace,
                )
            yield tx, deployment, new_id

    def promote_deployment(
        self, deployment_id: str, *, groups: Sequence[str] | None = None
    ) -> DeploymentUpdate:
        """Promote the canaries of these groups, or of all. Each must be healthy."""
        require_type(groups, Sequence[str] | None, "the groups")
        with self._steering("promote", deployment_id) as (tx, deployment, new_id):
            for name in (each for each in groups or () if each not in deployment.groups):
                hint = suggest(name, deployment.groups)
                raise NotFound(
                    f'deployment {deployment_id} has no group "{brief(name)}"{hint}',
                    "group",
                    name,
                    deployment.namespace,
                )
            waiting = watcher.waiting_groups(deployment)
            if not (chosen := [name for name in waiting if groups is None or name in groups]):
                raise Conflict(
                    f"deployment {deployment_id} has no canaries to promote",
                    "deployment",
                    deployment_id,
                    deployment.namespace,
                )
            if shortfalls := watcher.shortfalls(tx, deployment, chosen):
                raise Conflict(
                    "\n".join(shortfalls), "deployment", deployment_id, deployment.namespace
                )
            # Even in a pause, or the canaries' namesakes would stop at whichever evaluation came.
            return watcher.with_evaluation(tx, watcher.promoted(tx, deployment, chosen), new_id)

    def pause_deployment(self, deployment_id: str) -> DeploymentUpdate:
        """Hold a deployment. If its job waits, an evaluation withdraws what the pause forbids."""
        paused = {"status": DeploymentStatus.PAUSED, "status_description": "Deployment is paused"}
        with self._steering("deployment", deployment_id) as (tx, deployment, new_id):
            deployment = watcher.save_and_void_plans(tx, amended(deployment, **paused))
            if any(each.status == "blocked" for each in tx.open_evaluations(deployment.job_key)):
                return watcher.with_evaluation(tx, deployment, new_id)
            return DeploymentUpdate(deployment=deployment)

    def resume_deployment(self, deployment_id: str) -> DeploymentUpdate:
        """Let a paused deployment go on. The pause does not count against its progress deadline."""
        with self._steering("deployment", deployment_id) as (tx, deployment, new_id):
            if deployment.status is DeploymentStatus.PAUSED:
                fresh = watcher.with_fresh_deadlines(tx, deployment, deployment.groups)
                running = amended(fresh, status=DeploymentStatus.RUNNING)
                deployment = watcher.save_and_void_plans(tx, running)
            return watcher.advance(tx, deployment, new_id)

    def fail_deployment(self, deployment_id: str) -> DeploymentUpdate:
        """End a deployment. With `auto_revert`, the latest stable version is registered again."""
        reason = "Deployment marked as failed"
        with self._steering("deployment", deployment_id) as (tx, deployment, new_id):
            return watcher.fail(tx, deployment, reason, deployment.groups, new_id)

    def set_deployment_health(
        self, deployment_id: str, verdicts: Mapping[str, bool]
    ) -> DeploymentUpdate:
        """Give an operator's verdicts, by allocation ID, in place of the executor's."""
        require_type(verdicts, Mapping[str, bool], "the verdicts")
        with self._steering("health", deployment_id) as (tx, deployment, new_id):
            rows = tx.rows_by_id(verdicts)
            for key in verdicts:
                if key not in rows or rows[key].full.deployment_id != deployment_id:
                    raise NotFound(
                        f'deployment {deployment_id} has no allocation "{brief(key)}"',
                        "allocation",
                        key,
                    )
                if rows[key].terminal:
                    raise Conflict(f'allocation "{key}" has already stopped', "allocation", key)
            judged = [amended(rows[key].full, healthy=healthy) for key, healthy in verdicts.items()]
            save_allocs(tx, judged, rows)
            drains.note_allocs(tx, judged)
            updates = watcher.note_allocs(tx, judged, rows, new_id)
            return updates[0] if updates else DeploymentUpdate(deployment=deployment)
