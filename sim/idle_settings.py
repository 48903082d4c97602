"""What a simulation was given that can have no effect on it."""

from collections.abc import Iterator, Sequence

from ..control import Cluster
from ..structs import Arrival, Job
from ..structs.errors import brief
from ..structs.limits import WHOLE_DEVICE
from .variant import Variant

_USUAL = Variant()


def idle_settings(
    copy: Cluster, workload: Sequence[Arrival], jobs: Sequence[Job], variant: Variant
) -> Iterator[str]:
    """Yield a warning for each. `jobs` stand for the workload in the variant's `copy`."""
    if variant.boot_delay != _USUAL.boot_delay and not copy.capacity.config().arrays:
        yield "the boot delay has no effect, as the cluster has no node arrays"
    if variant.repair_time != _USUAL.repair_time and not variant.mean_time_to_failure:
        yield "the repair time has no effect, as no node fails"
    if not jobs:
        return
    if variant.compress != 1 and not any(each.submit for each in workload):
        yield "compression has no effect, as every job arrives at the start"
    if variant.queues and not any(job.queue for job in jobs):
        yield 'the queues have no effect on the workload, as no job has a "queue"'
    if variant.topologies:
        yield "the topologies have no effect on the workload, whose jobs ask for none"
    driver = jobs[0].groups[0].tasks[0].driver
    if node := next((each for each in variant.nodes if driver not in each.drivers), None):
        yield f'node "{node.name}" gets no job, as it lacks the commonest driver, "{driver}"'
    for each in workload:
        if not each.gpus and (each.models or each.millicores != WHOLE_DEVICE):
            yield f'"{brief(each.name)}" asks for no GPUs, so its kind of card has no effect'
            break
