"""A queue's default and greatest `max_runtime`."""

from datetime import timedelta

import pytest

from steppe.structs import InvalidInput, InvalidJob, Queue
from support.cluster import job

HOUR = timedelta(hours=1)


@pytest.fixture(autouse=True)
def queues(cluster):
    cluster.apply_queues(
        [
            Queue(name="top", greatest_max_runtime=8 * HOUR),
            Queue(name="plain", parent="top", greatest_max_runtime=24 * HOUR),
            Queue(name="brief", parent="top", default_max_runtime=HOUR),
            Queue(name="free", default_max_runtime=HOUR),
        ]
    )


@pytest.mark.parametrize(
    ("queue", "fields", "limit"),
    [
        ("brief", {}, HOUR),
        ("plain", {}, 8 * HOUR),
        ("brief", {"max_runtime": 8 * HOUR}, 8 * HOUR),
        ("brief", {"group": {"max_run_duration": 2 * HOUR}}, None),
        ("free", {"type": "service"}, None),
    ],
)
def test_only_a_batch_job_with_no_limit_gets_one(cluster, queue, fields, limit):
    given = job("j", queue=queue, **{"type": "batch"} | fields)
    assert cluster.submit(given).job.max_runtime == limit
    assert cluster.submit(given).job.version == 0


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"max_runtime": 9 * HOUR}, "is 9h"),
        ({"group": {"max_run_duration": 9 * HOUR}}, "is 9h"),
        ({"type": "service"}, "is required"),
    ],
)
def test_no_job_passes_the_greatest_of_any_queue_above_it(cluster, fields, words):
    with pytest.raises(InvalidJob, match=f'{words}; queue "top" allows at most 8h'):
        cluster.submit(job("j", queue="plain", **{"type": "batch"} | fields))


def test_a_default_above_the_greatest_is_refused(cluster):
    queue = Queue(name="q", default_max_runtime=2 * HOUR, greatest_max_runtime=HOUR)
    with pytest.raises(InvalidInput, match="at most greatest_max_runtime"):
        cluster.apply_queues([queue])
