"""`job retry`, `job hold`, `job release` and `alloc cancel`, and the elements in `job status`."""

import attrs
import pytest

from steppe.control import Cluster
from support.cluster import node

NO_RETRIES = "reschedule {\nattempts = 0\nunlimited = false\n}"


@pytest.fixture(autouse=True)
def _sweep(steppe):
    steppe.nodes("a")
    group = f'max_concurrent = 3\nmax_run_duration = "1h"\n{NO_RETRIES}'
    assert "throttled" in steppe.run("tune", count=6, job='type = "batch"', group=group)


def live(steppe):
    return {int(each["Name"][-2]): each["ID"] for each in steppe.live("tune")}


def end(steppe, status, *indexes):
    steppe.ok("alloc", "report", "--status", status, *map(live(steppe).get, indexes))


def test_the_status_counts_elements_and_a_retry_runs_the_unsuccessful(steppe):
    assert "nothing to retry" in steppe.ok("job", "retry", "tune")
    end(steppe, "failed", 0, 1)
    end(steppe, "complete", 2)
    end(steppe, "failed", 4)
    assert "is cancelled" in steppe.ok("alloc", "cancel", live(steppe)[3][:8])
    text = steppe.ok("job", "status", "tune").partition("Elements")[2]
    assert steppe.line(text, "main") == ["main", "0", "1", "1", "3", "1"]
    assert 'Failed indexes of "main": 0-1,4' in text
    assert steppe.json("job", "status", "tune")["Elements"]["main"]["FailedIndexes"] == "0-1,4"
    assert "retried as version 1" in steppe.ok("job", "retry", "tune")
    assert sorted(live(steppe)) == [0, 1, 5]


def test_a_held_job_says_so_until_it_is_released(steppe):
    assert "is held" in steppe.ok("job", "hold", "tune")
    end(steppe, "complete", 0, 1, 2)
    text = steppe.ok("job", "status", "tune")
    assert ("pending (held)" in text, "until it is released" in text) == (True, True)
    text = steppe.ok("job", "explain", "tune")
    assert ("held" in text, "0 waiting" in text) == (True, False)
    assert "3 placed" in steppe.ok("job", "release", "tune")
    assert "was not held" in steppe.ok("job", "release", "tune")


def test_a_name_means_the_latest_allocation_of_that_element_in_one_namespace(steppe):
    steppe.ok("namespace", "apply", "other")
    steppe.ok("alloc", "stop", "tune.main[1]")
    assert steppe.json("alloc", "status", "tune.main[1]")["ID"] == live(steppe)[1]
    assert "until it is placed" in steppe.refused("alloc", "cancel", "tune.main[5]")
    assert '"other"' in steppe.refused("alloc", "cancel", "--namespace", "other", "tune.main[1]")
    steppe.ok("alloc", "cancel", "tune.main[1]")
    assert sorted(live(steppe)) == [0, 2, 3]


def test_an_update_leaves_alone_what_runs_or_has_succeeded(steppe):
    end(steppe, "complete", 0)
    before = live(steppe)
    change = "job", "update", "tune", "--priority", 80, "--max-concurrent", 4, "--time", "02:00:00"
    assert "updated to version 1" in steppe.ok(*change)
    assert live(steppe) == before | {4: live(steppe)[4]}
    text = steppe.ok("job", "status", "tune")
    assert (steppe.line(text, "Priority")[1], steppe.line(text, "main")[2:4]) == ("80", ["4", "2h"])
    assert "unchanged at version 1" in steppe.ok(*change)
    assert "Give --priority" in steppe.refused("job", "update", "tune")
    steppe.ok("job", "stop", "tune")
    assert "is stopped" in steppe.refused(*change)


@pytest.mark.parametrize(
    ("given", "field"), [((), "Time limit"), (("--time", "1h"), "Max runtime")]
)
def test_an_update_sets_the_limit_that_a_job_has_or_else_gives_it_one(steppe, given, field):
    steppe.ok("run", "--detach", "--name", "one", *given, "true")
    steppe.ok("job", "update", "one", "--time", "3h")
    text = steppe.ok("job", "status", "one")
    assert (field in text, text.count("3h")) == (True, 1)


@pytest.mark.local
def test_an_element_that_ran_out_of_time_is_not_shown_as_complete(wait, steppe):
    steppe.run("brief", job='type = "batch"', group='max_run_duration = "1m"')
    wait(minutes=2)
    steppe.ok("eval", "process")
    assert "timed out" in steppe.ok("job", "allocs", "brief")
    titles, row = steppe.ok("job", "status", "brief").split("Groups\n")[1].splitlines()[:2]
    assert (row[titles.index("Complete") :].split(), titles[-9:]) == (["0", "0", "1"], "Timed out")


def test_an_evaluation_does_not_say_never_of_a_job_whose_node_is_starting(steppe):
    with Cluster.open("steppe.db") as cluster:
        cluster.register_nodes([attrs.evolve(node("large", memory=65_536), status="initializing")])
    steppe.run("big", memory=30_000, job="gang {}", status=2)
    (blocked,) = steppe.json("eval", "list", "--job", "big", "--status", "blocked")
    assert "1 node that suits it is starting" in steppe.ok("eval", "status", blocked["ID"])
    assert "is starting" in steppe.ok("job", "plan", "big.hcl", status=1)


def test_a_service_has_no_elements(steppe):
    steppe.run("web", count=2)
    assert "Elements" not in steppe.ok("job", "status", "web")
    for verb in ("retry", "hold", "release"):
        assert "is a service job" in steppe.refused("job", verb, "web")
