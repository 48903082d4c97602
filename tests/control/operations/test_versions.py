"""A job's history: versions, reverts, tags, sources and scaling events."""

from datetime import timedelta
from types import MappingProxyType

import attrs
import pytest

from steppe.structs import (
    Conflict,
    InvalidInput,
    InvalidJob,
    JobSource,
    NotFound,
    Parameterized,
    Report,
)
from support.cluster import job, live, node, run


def submit(cluster, *cpus):
    for cpu in cpus:
        cluster.submit(job("web", cpu=cpu), source=JobSource(source=f"cpu = {cpu}"))


def kept(cluster):
    return [each.version for each in cluster.job_versions("web")]


def test_a_revert_copies_a_version_and_its_source_forward(cluster):
    submit(cluster, 100, 200)
    cluster.tag_version("web", "first", version=0)
    for number, version in ((2, 0), (3, "first")):
        done = cluster.revert_job("web", version)
        assert done.job.spec() == cluster.job_versions("web")[-1].spec()
        assert (done.job.version, done.job.tag, done.job.stable) == (number, None, False)
        assert done.evaluation.triggered_by == "job-register"
        assert cluster.job_source("web", number).source == "cpu = 100"


def test_a_revert_can_start_or_stop_a_job(cluster):
    submit(cluster, 100)
    cluster.stop_job("web")
    assert [cluster.revert_job("web", version).job.stop for version in (0, 1)] == [False, True]


def test_six_versions_are_kept_with_the_latest_stable_one_among_them(cluster):
    cluster.register_nodes([node("a")])
    for cpu in (100, 200):
        run(cluster, job("web", cpu=cpu))
        cluster.report([Report(live(cluster, "web")[0].id, "running", True)])
        cluster.settle()
    submit(cluster, *range(1, 9))
    assert kept(cluster) == [9, 8, 7, 6, 5, 1]
    assert [cluster.job_source("web", number) is None for number in (4, 5)] == [True, False]
    assert cluster.job_versions("web")[-1].stable


def test_a_tagged_version_is_kept_besides_until_its_tag_goes(cluster, clock):
    submit(cluster, 100)
    before = cluster.job("web")
    tagged = cluster.tag_version("web", "gold", description="audited")
    assert (tagged, tagged.job_modify_index) == (cluster.job("web"), before.job_modify_index)
    assert (tagged.tag.description, tagged.tag.time) == ("audited", clock.now())
    submit(cluster, 100, *range(1, 9))
    assert kept(cluster) == [8, 7, 6, 5, 4, 3, 0]
    cluster.untag_version("web", "gold")
    submit(cluster, 9)
    assert kept(cluster) == [9, 8, 7, 6, 5, 4]


def test_a_new_tag_replaces_that_of_its_version(cluster):
    submit(cluster, 100)
    cluster.tag_version("web", "old")
    assert cluster.tag_version("web", "new").tag.name == "new"
    with pytest.raises(NotFound):
        cluster.untag_version("web", "old")


def test_the_latest_twenty_scalings_are_kept(cluster):
    submit(cluster, 100)
    for count in range(2, 27):
        meta = MappingProxyType({"load": [count, 0.5]})
        done = cluster.scale_job("web", "main", count, message="busy", meta=meta)
    latest, *earlier = cluster.scaling_events("web")
    assert (latest.count, latest.previous_count, latest.eval_id) == (26, 25, done.evaluation.id)
    assert (latest.message, list(latest.meta["load"]), len(earlier)) == ("busy", [26, 0.5], 19)


def test_a_purge_forgets_the_history(cluster):
    submit(cluster, 100)
    cluster.tag_version("web", "gold")
    cluster.scale_job("web", "main", 2)
    cluster.stop_job("web", purge=True)
    cluster.submit(job("web"))
    assert (kept(cluster), cluster.job("web").tag) == ([0], None)
    assert (cluster.job_source("web", 0), cluster.scaling_events("web")) == (None, [])


REFUSALS = [
    (lambda c: c.revert_job("web", 1), Conflict, "is at version 1 already"),
    (lambda c: c.revert_job("web", 7), NotFound, "it has 0, 1"),
    (lambda c: c.revert_job("web", "gild"), NotFound, 'did you mean "gold"'),
    (lambda c: c.revert_job("web", False), InvalidInput, "must be a whole number"),
    (lambda c: c.revert_job("absent", 0), NotFound, "no job"),
    (lambda c: c.tag_version("web", "gold"), Conflict, 'version 0 .* has the tag "gold"'),
    (lambda c: c.tag_version("web", "x", version=7), NotFound, "no version 7"),
    (lambda c: c.tag_version("web", "x", version="0"), InvalidInput, "whole number"),
    (lambda c: c.tag_version("web", " "), InvalidInput, "name: is required"),
    (lambda c: c.tag_version("web", "a/b"), InvalidInput, "must not contain"),
    (lambda c: c.tag_version("web", "x", description="x" * 20_000), InvalidInput, "at most"),
    (lambda c: c.untag_version("web", 0), InvalidInput, "must be a string"),
    (lambda c: c.scale_job("web", None, 1), InvalidInput, "group: must be a string"),
    (lambda c: c.scale_job("web", "main", "2"), InvalidInput, "count"),
    (lambda c: c.scale_job("web", "main", 2, meta={"a": object()}), InvalidInput, "meta"),
    (lambda c: c.scale_job("web", "main", 2, message="\ud800"), InvalidInput, "message"),
    (lambda c: c.submit(job("web"), source="job {}"), InvalidInput, "JobSource"),
    (lambda c: c.submit(job("web"), source=JobSource(source="x" * 2**23)), InvalidInput, "MiB"),
    (lambda c: c.submit(job("web"), check_index="3"), InvalidInput, "whole number"),
    (lambda c: c.job_source("web", 2**70), InvalidInput, "whole number"),
    (lambda c: c.job("\ud800"), InvalidInput, "ID or name"),
    (lambda c: c.drain_node("a", deadline=3600), InvalidInput, "deadline: must be a timedelta"),
    (lambda c: c.drain_node("a", deadline=timedelta.max), InvalidInput, "deadline"),
    (lambda c: c.drain_node("a", ignore_system_jobs="no"), InvalidInput, "True or False"),
    (lambda c: c.drain_node("a", meta={"a": 1}), InvalidInput, "must be a string"),
    (lambda c: c.drain_node("absent"), NotFound, "no node"),
    (lambda c: c.cancel_drain("a", eligible=None), InvalidInput, "True or False"),
    (lambda c: c.set_node_status("a", "up"), InvalidInput, "one of"),
]


@pytest.mark.parametrize(("call", "error", "words"), REFUSALS)
def test_a_refusal_is_clear_and_changes_nothing(cluster, call, error, words):
    cluster.register_nodes([node("a")])
    submit(cluster, 100, 200)
    cluster.tag_version("web", "gold", version=0)
    cluster.settle()
    before = cluster.index, cluster.next_due()
    with pytest.raises(error, match=words):
        call(cluster)
    assert (cluster.index, cluster.next_due()) == before


def test_a_stored_job_with_a_fault_can_still_be_scaled_and_dispatched(harness):
    odd = {"extra": {"Services": [{"Name": "web", "Provider": "nomad", "Tags": "a"}]}}
    parent = job("task", type="batch", parameterized=Parameterized(), group=odd)
    for each in (job("web", group=odd), parent):
        with pytest.raises(InvalidJob, match=r"(?i)tags"):
            harness.cluster.submit(each)
        harness.state.upsert_job(attrs.evolve(each, node_pool="default"))
    assert harness.cluster.scale_job("web", "main", 3).job.groups[0].count == 3
    assert harness.cluster.dispatch("task").job.parent_id == "task"
