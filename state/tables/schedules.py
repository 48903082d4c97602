"""The timer for each periodic job's next launch."""

from ...structs import Job
from ...structs.errors import Fault
from ...structs.syntax.cron import next_launch
from ...structs.warning import warn
from ..view import WritableView
from .alloc_reads import JobKey
from .timers import Timer, cancel_timers, set_timers

TIMER = "periodic"


def schedule(tx: WritableView, job: Job) -> None:
    """Set the timer for a job's next launch. A parameterized one has none until dispatched."""
    launches = job.periodic and not (job.stop or job.parameterized)
    if launches and job.periodic and (due := next_launch(job.periodic, tx.now)):
        set_timers(tx, TIMER, {"/".join(job.key): due})
        return
    unschedule(tx, job)
    if launches and job.periodic and job.periodic.enabled:
        warn(f'job "{job.id}"', [Fault("periodic", "will never launch: all its times have passed")])


def unschedule(tx: WritableView, job: Job) -> None:
    """Cancel a job's next launch."""
    if job.periodic:
        cancel_timers(tx, TIMER, ["/".join(job.key)])


def job_of(timer: Timer) -> JobKey:
    """Return the job that a timer launches. A namespace's name holds no slash."""
    namespace, _, job_id = timer.key.partition("/")
    return namespace, job_id
