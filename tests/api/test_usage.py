from datetime import timedelta

import pytest

from support.cluster import run
from support.queues import add_nodes, queue, task


@pytest.fixture(autouse=True)
def _work(cluster, clock):
    add_nodes(cluster, 4)
    cluster.apply_queues([queue("vision", 4)])
    run(cluster, task("train", "vision", 3, count=2))
    clock.advance(timedelta(days=3))


def test_usage_takes_dates_in_utc_and_keys(api, clock):
    day = (clock.now() - timedelta(days=1)).date().isoformat()
    (total,) = api.get("usage", since=day, until=day, by="model,queue")
    assert total.items() >= {"Queue": "vision", "Model": "A100", "GPUHours": 72}.items()
    assert api.get("usage")[0].keys().isdisjoint({"User", "Namespace", "Model"})
    assert "the parameter since" in api.refused("GET", "usage", since="monday")
    assert "team" in api.refused("GET", "usage", by="team")


def test_the_metrics_have_each_queue_s_amounts(api):
    gauges = api.get("metrics")["Gauges"]
    own = (each for each in gauges if each["Labels"] == {"queue": "vision", "resource": "gpus"})
    amounts = {each["Name"].removeprefix("steppe_queue_"): each["Value"] for each in own}
    assert amounts == {"share": 4, "held": 3, "waiting": 3}
