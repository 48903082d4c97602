import io
import json
from datetime import timedelta

import pytest

from steppe import mock
from steppe.jobspec import load_job, parse_job
from steppe.structs import NEVER, Gang, InvalidJob, TopologyRule, job_from_api
from steppe.structs.codec.nomad_json import write

TRAIN = """job "train" {
  type        = "batch"
  queue       = "vision"
  preemptible = false
  max_runtime = "6h"
  gang { grace = "90s" }
  topology {
    name      = "fabric"
    required  = "block"
    preferred = "rack"
  }
  group "leader" {
    count = 1
    task "lead" { driver = "exec" }
  }
  group "worker" {
    count     = 16
    min_count = 0
    topology {
      name     = "fabric"
      required = "rack"
    }
    task "rank" {
      driver = "exec"
      resources {
        device "nvidia/gpu" { count = 8 }
      }
    }
  }
}"""


def loaded(text):
    return load_job(io.BytesIO(text.encode()))


def test_every_field_is_read():
    job = loaded(TRAIN)
    assert (job.queue, job.preemptible, job.max_runtime) == ("vision", False, timedelta(hours=6))
    assert job.gang == Gang(grace=timedelta(seconds=90))
    assert job.topology == TopologyRule("fabric", required="block", preferred="rack")
    assert [(each.min_count, each.topology) for each in job.groups] == [
        (None, None),
        (0, TopologyRule("fabric", required="rack")),
    ]


@pytest.mark.parametrize(
    ("body", "grace", "written"),
    [
        ("", timedelta(minutes=1), 60 * 10**9),
        ('grace = "0s"', timedelta(0), 0),
        ('grace = "never"', NEVER, -1),
    ],
)
def test_a_job_reads_back_from_its_json(body, grace, written):
    text = TRAIN.replace('grace = "90s"', body)
    job = loaded(text)
    assert (job.gang.grace, write(job)["Gang"]) == (grace, {"Grace": written})
    assert loaded(json.dumps(write(job))) == loaded(json.dumps(parse_job(text))) == job


def test_api_json_may_say_never():
    assert job_from_api(write(loaded(TRAIN)) | {"Gang": {"grace": "never"}}).gang.grace == NEVER


def test_a_job_that_sets_none_is_written_without_them():
    added = {"Queue", "Preemptible", "MaxRuntime", "Gang", "Topology", "MinCount"}
    for plain in (write(mock.job()), parse_job('job "j" {\ngroup "g" {}\n}')):
        assert added & {*plain, *plain["TaskGroups"][0]} == set()


def test_a_duration_needs_a_unit(refusal):
    error = refusal(parse_job, TRAIN.replace('"90s"', "90"))
    assert (error.line, error.message[-10:]) == (6, 'or "never"')


def test_faults_point_at_their_lines():
    with pytest.raises(InvalidJob) as caught:
        loaded(TRAIN.replace('gang { grace = "90s" }', ""))
    assert [(path, why.split(":")[-2]) for path, why in caught.value.faults] == [
        ("topology", "7"),
        ("groups[1].min_count", "18"),
    ]
