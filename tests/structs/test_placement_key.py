"""Which jobs the scheduler may treat alike."""

from datetime import timedelta

import pytest
from attrs import evolve

from steppe import mock
from steppe.structs import Affinity, Constraint, EphemeralDisk, Lifecycle, VolumeRequest
from steppe.structs.fields.declaration import placement_key

JOB = mock.job()
RULE = "${meta.rack}", "=", "r1"


@pytest.mark.parametrize(
    ("other", "fits_alike", "waits_alike"),
    [
        (evolve(JOB, id="other", name="other", meta={"a": "b"}, version=3), True, True),
        (mock.with_group(JOB, name="other", count=77, affinities=[Affinity(*RULE)]), True, True),
        (mock.with_task(JOB, name="other", env={"A": "b"}, config={"c": [1]}), True, True),
        (evolve(JOB, priority=99), True, False),
        (evolve(JOB, queue="q"), True, False),
        (evolve(JOB, max_runtime=timedelta(hours=1)), True, False),
        (evolve(JOB, datacenters=["other"]), False, False),
        (evolve(JOB, node_pool="other"), False, False),
        (evolve(JOB, constraints=[Constraint(*RULE)]), False, False),
        (mock.with_group(JOB, disk=EphemeralDisk(size=11)), False, False),
        (mock.with_group(JOB, volumes={"v": VolumeRequest(source="v")}), False, False),
        (mock.with_task(JOB, driver="other"), False, False),
        (mock.with_task(JOB, lifecycle=Lifecycle("prestart")), False, False),
        (mock.with_resources(JOB, memory=11), False, False),
    ],
)
def test_two_jobs_share_a_key_unless_they_differ_in_what_counts(other, fits_alike, waits_alike):
    for precedence, alike in [(False, fits_alike), (True, waits_alike)]:
        keys = {placement_key(job, job.groups[0], precedence=precedence) for job in (JOB, other)}
        assert (len(keys) == 1) is alike
