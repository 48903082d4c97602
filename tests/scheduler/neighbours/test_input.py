"""How the rules about other jobs are written, and what is refused."""

import pytest

from steppe import jobspec
from steppe.structs import InvalidJob, Parameterized, Proximity, job_from_api, validate_job
from steppe.structs.codec.nomad_json import write
from support.cluster import job, run
from support.neighbours import app, racks, rule

FILE = """
job "api" {
  meta { tenant = "a" }
  exclusive_by = "tenant"
  near {
    jobs   = { app = "cache" }
    within = "${meta.rack}"
    weight = 50
  }
  group "main" {
    apart { jobs = { app = "db" } }
    apart { jobs = { app = "etl" } }
    task "app" { driver = "exec" }
  }
}
"""


def rules_of(spec):
    return spec.exclusive_by, [*spec.near], [*spec.groups[0].apart]


def test_the_rules_pass_through_a_file_json_and_a_client_that_drops_them(cluster, tmp_path):
    (path := tmp_path / "api.hcl").write_text(FILE)
    stored = cluster.submit(jobspec.load_job(path)).job
    expected = "tenant", rule("cache", rack=True, weight=50), rule("db") + rule("etl")
    plain = write(stored)
    assert rules_of(stored) == rules_of(job_from_api(plain)) == expected
    del plain["ExclusiveBy"], plain["Near"], plain["TaskGroups"][0]["Apart"]
    del plain["TaskGroups"][0]["Tasks"][0]["Resources"]["Named"]
    assert rules_of(cluster.mend_job(job_from_api(plain), plain)) == expected


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"exclusive_by": "tenant"}, 'exclusive_by: the job\'s meta has no key "tenant"; add'),
        ({"exclusive_by": "tenant", "meta": {"tenat": "a"}}, 'did you mean "tenat"'),
        ({"near": [Proximity()]}, "near[0].jobs: names no jobs"),
        ({"group": {"apart": [Proximity()]}}, "groups[0].apart[0].jobs: names no jobs"),
        ({"near": [Proximity(jobs={"a": "b"}, within="rack")]}, '"rack" is no property of a node'),
        ({"near": [Proximity(jobs={" ": "b"})]}, "near[0].jobs: has an empty key"),
        ({"near": [Proximity(jobs={"a": ""})]}, 'near[0].jobs: has an empty value for "a"'),
        *(
            ({"near": [Proximity(jobs={"a": "b"}, within=text)]}, "is no property of a node")
            for text in (" ", "${meta.}", "${meta. }", "${node.rack}", "${meta.a}${meta.b}")
        ),
        ({"near": rule("db", weight=0)}, "near[0].weight: must be"),
        ({"apart": [Proximity(jobs={"a": 1})]}, "apart[0].jobs"),
        ({"near": rule("db"), "group": {"apart": rule("db", rack=True)}}, "can never be placed"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(fields, words):
    with pytest.raises(InvalidJob) as raised:
        validate_job(job("x", **fields))
    assert words in str(raised.value)


def test_a_dispatch_may_give_the_tenant(cluster):
    terms = Parameterized(meta_required=["tenant"])
    cluster.submit(job("x", type="batch", parameterized=terms, exclusive_by="tenant"))
    child = cluster.dispatch("x", meta={"tenant": "a"}).job
    assert (child.exclusive_by, child.meta) == ("tenant", {"tenant": "a"})


NOBODY = 'near: no other job that runs in namespace "default" has the meta '


@pytest.mark.parametrize(
    ("jobs", "within", "note"),
    [
        ({"app": "cahce"}, "", NOBODY + 'app = "cahce"; did you mean app = "cache"?'),
        ({"apps": "cache"}, "", NOBODY + 'apps = "cache"; did you mean app = "cache"?'),
        ({"app": "db"}, "${meta.rack}", NOBODY + 'app = "db"'),
        (
            {"app": "cache"},
            "${meta.rak}",
            'near: no node has ${meta.rak}, so each stands alone; did you mean "rack"?',
        ),
        ({"app": "cache"}, "", None),
    ],
)
def test_a_job_that_waits_is_told_if_its_near_names_nothing(cluster, jobs, within, note):
    racks(cluster)
    run(cluster, app("cache", cpu=3000))
    waiting = job("x", cpu=3000, near=[Proximity(jobs=jobs, within=within)])
    refusal = cluster.place(waiting).refusal
    run(cluster, waiting)
    for each in (refusal, cluster.explain("x")):
        assert [*each.groups[0].notes] == [note] * bool(note)
        assert (note or "near") in str(each)
