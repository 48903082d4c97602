import json

import pytest

from steppe.control import Cluster
from steppe.structs import Report

CANARY = "update { canary = 1 }"
SIDE = 'group "side" {{\nupdate {{ canary = 1 }}\ntask "t" {{\ndriver = "exec"\nuser = "{}"\n}}\n}}'


def latest(steppe, job="web"):
    return steppe.json("deployment", "status", job)


@pytest.fixture
def canary(steppe):
    """The start of the ID of a deployment whose canary is healthy."""
    steppe.nodes("a")
    steppe.run(count=3)
    steppe.run(count=3, memory=300, group=CANARY)
    return latest(steppe)["ID"][:8]


@pytest.fixture
def meanwhile(monkeypatch):
    """Each sleep does the next step, through a connection of its own, as another process would."""

    def plan(*steps):
        left = list(steps)

        def sleep(_):
            with Cluster.open("steppe.db") as other:
                left.pop(0)(other)

        monkeypatch.setattr("steppe.commands.common.following.sleep", sleep)
        return left

    return plan


def report_healthy(cluster):
    undecided = (a for a in cluster.allocations("web") if a.healthy is None and not a.terminal)
    cluster.report(Report(each.id, "running", True) for each in undecided)


def test_on_simulated_nodes_a_rollout_is_over_when_the_command_returns(steppe):
    steppe.nodes("a")
    steppe.run(count=2)
    assert "(version 1) completed successfully" in steppe.run(count=2, memory=300)
    assert "Deployment" not in steppe.run(count=2, memory=300)
    assert steppe.line(steppe.ok("job", "status", "web"), "Stable") == ["Stable", "yes"]


def test_reports_drive_a_rollout_with_the_commands_that_it_suggests(steppe):
    steppe.nodes("a", simulated=False)
    steppe.run(count=2)
    steppe.ok("alloc", "report", *steppe.undecided(), "--healthy")
    out = steppe.run(count=2, memory=300)
    assert "has started: 0 of 2 healthy" in out
    for expected in ("is running: 1 of 2 healthy", "completed successfully"):
        out = steppe.ok(*out.split("`steppe ")[1].split("`")[0].split())
        assert expected in out


def test_a_report_must_say_something(steppe):
    assert "--healthy" in steppe.refused("alloc", "report", "abcd")


def test_plan_counts_canaries(steppe):
    steppe.nodes("a")
    steppe.run(count=3)
    file = steppe.job_file(count=3, memory=300, group="update { canary = 2 }")
    out = steppe.ok("job", "plan", file, status=1)
    assert "would start with 2 canaries; after promotion" in out
    assert steppe.line(out, "web.main[1]") == ["web.main[1]", "a", "yes"]


@pytest.mark.parametrize("words", ["job status web", "deployment status web", "job run web.hcl"])
def test_a_wait_for_promotion_is_told(steppe, canary, words):
    assert f"promotion: `steppe deployment promote {canary}`" in steppe.ok(*words.split())


def test_allocations_show_their_part_in_it(steppe, canary):
    (new,) = [each["ID"][:8] for each in steppe.live() if each["JobVersion"] == 1]
    assert steppe.line(steppe.ok("alloc", "list"), new)[6:9] == [canary, "yes", "yes"]
    detail = steppe.ok("alloc", "status", new)
    facts = [steppe.line(detail, label)[1] for label in ("Deployment", "Healthy", "Canary")]
    assert facts == [canary, "yes", "yes"]


@pytest.mark.parametrize("words", ["deployment promote {}", "job promote web"])
def test_promotion_updates_the_rest(steppe, canary, words):
    assert "completed successfully" in steppe.ok(*words.format(canary).split())
    assert [each["JobVersion"] for each in steppe.live()] == [1, 1, 1]
    assert "has ended" in steppe.refused(*words.format(canary).split())


def test_groups_are_promoted_apart(steppe):
    steppe.nodes("a")
    steppe.run(job=SIDE.format("old"))
    steppe.run(job=SIDE.format("new"), memory=300, group=CANARY)
    assert 'did you mean "side"' in steppe.refused("job", "promote", "web", "--group", "sied")
    out = steppe.ok("deployment", "promote", "web", "--group", "side")
    assert 'Promoted group "side"' in out
    assert "waits for promotion" in out
    promoted = {name: each["Promoted"] for name, each in latest(steppe)["TaskGroups"].items()}
    assert promoted == {"side": True, "main": False}


def test_an_unhealthy_canary_is_not_promoted(steppe):
    steppe.nodes("a", simulated=False)
    steppe.run()
    steppe.ok("alloc", "report", *steppe.undecided(), "--healthy")
    assert "Once its canaries are healthy" in steppe.run(memory=300, group=CANARY)
    out = steppe.ok("alloc", "report", *steppe.undecided(), "--unhealthy")
    assert "held up by 1 unhealthy allocation" in out
    assert "0/1 healthy" in steppe.refused("deployment", "promote", "web")


def test_pause_and_resume(steppe, canary):
    assert f"`steppe deployment resume {canary}`" in steppe.ok("deployment", "pause", canary)
    assert "Already paused" in steppe.ok("deployment", "pause", canary)
    assert [
        each["JobVersion"] for each in steppe.json("deployment", "list", "--status", "paused")
    ] == [1]
    assert "Resumed" in steppe.ok("deployment", "resume", "web")
    assert "Already running" in steppe.ok("deployment", "resume", "web")


def test_failing_tells_the_way_back(steppe, canary):
    out = steppe.ok("deployment", "fail", canary)
    assert "was marked as failed" in out
    assert "`steppe job revert web 0`" in out
    assert [each["JobVersion"] for each in steppe.live()] == [0, 0, 0]


def test_failing_with_auto_revert_tells_of_both_deployments(steppe, canary):
    assert "was cancelled" in steppe.run(
        count=3, memory=400, group="update {\ncanary = 1\nauto_revert = true\n}"
    )
    out = steppe.ok("deployment", "fail", "web")
    assert "rolling back to job version 0" in out
    assert "(version 3) completed successfully" in out
    assert "job revert" not in out


def test_lists_are_newest_first(steppe, canary):
    listed = steppe.json("deployment", "list")
    assert [each["JobVersion"] for each in listed] == [1, 0]
    assert listed == steppe.json("job", "deployments", "web")
    assert listed[0] == steppe.json("job", "deployments", "web", "--latest")
    assert listed[1] == steppe.json("deployment", "status", listed[1]["ID"][:4])
    for words in ("deployment list --job web", "job deployments web"):
        assert steppe.line(steppe.ok(*words.split()), canary)[1:5] == ["web", "1", "running", "1/3"]
    assert "waits for promotion" in steppe.ok("job", "deployments", "web", "--latest")


def test_a_purged_jobs_deployments_are_not_its_namesakes(steppe, canary):
    steppe.ok("job", "stop", "--purge", "web")
    steppe.run()
    assert len(steppe.json("job", "deployments", "web")) == 1
    assert len(steppe.json("job", "deployments", "web", "--all")) == 3
    assert "cancelled" in steppe.ok("deployment", "status", canary)


def test_lookups(steppe, canary):
    steppe.run(canary[:4], job='type = "batch"')
    assert "batch job never has one" in steppe.refused("deployment", "fail", canary[:4])
    assert 'did you mean "web"' in steppe.refused("deployment", "status", "wbe")
    assert "no deployment" in steppe.refused("deployment", "status", "")
    steppe.ok("namespace", "apply", "lab")
    steppe.run("other", job='namespace = "lab"')
    assert "--namespace lab" in steppe.refused("deployment", "status", "other")
    assert steppe.json("deployment", "status", "other", "--namespace", "lab")["JobID"] == "other"


@pytest.mark.local
def test_wait_sees_others_reports_and_schedules_after_them(steppe, meanwhile):
    steppe.nodes("a", simulated=False)
    steppe.run(count=2)
    steppe.ok("alloc", "report", *steppe.undecided(), "--healthy")
    left = meanwhile(
        lambda _: None,
        report_healthy,
        lambda other: other.promote_deployment(other.deployments()[-1].id),
        report_healthy,
    )
    result = steppe("job", "run", "--wait", steppe.job_file(count=2, memory=300, group=CANARY))
    assert (result.status, left) == (0, [])
    assert result.out.endswith("version 1) completed successfully.\n")
    assert result.err.count("0 of 2 healthy") == 1
    assert "waits for an executor" in result.err
    assert "waits for promotion" in result.err


@pytest.mark.local
def test_wait_fires_the_progress_deadline(steppe, meanwhile, wait):
    steppe.nodes("a", simulated=False)
    meanwhile(lambda _: wait(minutes=11))
    result = steppe("job", "run", "--wait", steppe.job_file())
    assert result.status == 1
    assert "failed due to progress deadline" in result.out
    assert steppe("job", "run", "--wait", "web.hcl").status == 1


def test_wait_fails_if_the_deployment_is_cancelled(steppe, meanwhile):
    steppe.nodes("a", simulated=False)
    meanwhile(lambda other: other.stop_job("web", purge=True))
    result = steppe("job", "run", "--wait", steppe.job_file())
    assert result.status == 1
    assert "was cancelled because job is stopped" in result.out


@pytest.mark.local
def test_wait_succeeds_once_room_appears(steppe, meanwhile):
    steppe.nodes("a")
    steppe.run("hog", memory=8000)
    meanwhile(lambda other: other.stop_job("hog"))
    result = steppe("job", "run", "--wait", steppe.job_file())
    assert result.status == 0
    assert "1 allocation cannot be placed" in result.err


@pytest.mark.parametrize(("memory", "status"), [(256, 0), (9000, 2)])
def test_wait_with_no_deployment_keeps_the_usual_status(steppe, meanwhile, memory, status):
    steppe.nodes("a")
    meanwhile()
    file = steppe.job_file(job="update { max_parallel = 0 }", memory=memory)
    result = steppe("job", "run", "--wait", file)
    assert (result.status, "no deployment to wait for" in result.err) == (status, True)


def test_wait_tells_an_immediate_success_once(steppe, meanwhile):
    steppe.nodes("a")
    meanwhile()
    assert steppe.ok("job", "run", "--wait", steppe.job_file()).count("successfully") == 1
    assert "--detach" in steppe.refused("job", "run", "--wait", "--detach", "web.hcl")


def test_an_interrupted_wait_leaves_the_deployment_running(steppe, canary, meanwhile):
    def interrupt(_):
        raise KeyboardInterrupt

    meanwhile(interrupt)
    result = steppe("job", "run", "--wait", "web.hcl")
    assert (result.status, latest(steppe)["Status"]) == (130, "running")
    assert f"`steppe deployment status --monitor {canary}`" in result.err


@pytest.mark.parametrize(
    ("verb", "status", "ending"),
    [("promote_deployment", 0, "successful"), ("fail_deployment", 1, "failed")],
)
@pytest.mark.local
def test_monitor_prints_the_end(steppe, canary, meanwhile, verb, status, ending):
    meanwhile(lambda other: getattr(other, verb)(other.deployments()[-1].id))
    result = steppe("deployment", "status", "web", "--monitor", "--json")
    assert (result.status, json.loads(result.out)["Status"]) == (status, ending)
    assert "waits for promotion" in result.err
