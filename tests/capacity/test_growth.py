"""A pass over jobs that all differ tries each of them on few nodes."""

import random

import pytest

from steppe.capacity import hosts, mix, slot
from steppe.structs import ClusterLimit
from support.capacity import array, group, job, shape


@pytest.mark.parametrize("cores", [None, 400])
def test_unlike_jobs_cost_few_tries_each(cloud, monkeypatch, cores):
    dice, tries = random.Random(1), []
    shapes = [shape(f"s{n}", n, n * dice.uniform(0.9, 1.1), gpus=n // 8) for n in range(4, 18)]
    cloud.has(array("a", *shapes), cluster=ClusterLimit(max_cores=cores))
    sizes = ({"cpu": dice.randint(500, 3000), "gpus": int(n % 5 == 0)} for n in range(400))
    cloud.cluster.submit_all(job(f"j{n}", group(**size)) for n, size in enumerate(sizes))
    cloud.cluster.settle()
    for module in (hosts, mix):
        monkeypatch.setattr(module, "fit", lambda *given: tries.append(1) or slot.fit(*given))
    plan = cloud.capacity.plan()
    assert bool(plan.unmet) == bool(cores)
    assert 400 <= len(tries) <= 400 * 30
