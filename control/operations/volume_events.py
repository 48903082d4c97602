"""What follows when a volume is registered."""

from ...scheduler.interface import NewId
from ...state.tables.evals import save_evals
from ...state.transaction import Transaction
from ...structs import CSIVolume, HostVolume, Job, Trigger
from ...structs.evaluation import evaluation_for


def evaluate_users(tx: Transaction, volume: CSIVolume | HostVolume, new_id: NewId) -> None:
    """Evaluate the system and sysbatch jobs that ask for it.

    They skip the nodes that lack a volume, and so have no blocked evaluation to wake.
    """
    wanted = ("csi", volume.id) if isinstance(volume, CSIVolume) else ("host", volume.name)
    jobs = [job for job in tx.jobs_on_every_node(volume.namespace) if _asks_for(job, wanted)]
    save_evals(tx, [evaluation_for(job, new_id(), Trigger.NODE_UPDATE) for job in jobs])


def _asks_for(job: Job, wanted: tuple[str, str]) -> bool:
    return any((v.type, v.source) == wanted for g in job.groups for v in g.volumes.values())
