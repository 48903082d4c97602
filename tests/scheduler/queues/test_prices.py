"""Cores and shared cards cost a queue more on some nodes than on others."""

import attrs
import pytest

from steppe import mock
from steppe.structs import Allotment, Constraint, DeviceRequest, Queue, Resources
from support.cluster import gpus, job, node, placed, run
from support.queues import waiting

WANTS = {
    "cores": Resources(cores=1),
    "card": Resources(devices=[DeviceRequest("gpu", memory=8192)]),
}


def sized(name, cores, gibibytes):
    return node(
        name, cpu=8000, cores=cores, devices=gpus(1, attributes={"memory": f"{gibibytes} GiB"})
    )


@pytest.mark.parametrize("what", WANTS)
def test_a_limit_is_judged_on_a_node_that_the_queue_can_afford(cluster, what):
    cluster.register_nodes([sized("dear", 1, 8), sized("fair", 4, 16), sized("cheap", 8, 80)])
    cluster.apply_queues([Queue(name="q", cpu=Allotment(limit=4000), gpu=Allotment(limit=1))])
    only = [Constraint("${node.unique.name}", "=", "cheap")]
    run(cluster, job("filler", cpu=8000, constraints=only))
    spec = mock.with_task(job("j", type="batch", queue="q"), resources=WANTS[what])
    run(
        cluster,
        mock.with_group(spec, constraints=[Constraint("${node.unique.name}", "!=", "dear")]),
    )

    run(cluster, *(attrs.evolve(spec, id=name) for name in ("k", "l")))
    assert (placed(cluster, "j"), placed(cluster, "k")) == ({"fair": 1}, {"fair": 1})
    assert waiting(cluster, "l").reason == "over_limit"
