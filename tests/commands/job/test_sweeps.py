"""`job retry`, `job hold`, `job release` and `alloc cancel`, and the elements in `job status`."""

import pytest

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
    assert "held" in steppe.ok("job", "explain", "tune")
    assert "3 placed" in steppe.ok("job", "release", "tune")
    assert "was not held" in steppe.ok("job", "release", "tune")


def test_a_service_has_no_elements(steppe):
    steppe.run("web", count=2)
    assert "Elements" not in steppe.ok("job", "status", "web")
    for verb in ("retry", "hold", "release"):
        assert "is a service job" in steppe.refused("job", verb, "web")
