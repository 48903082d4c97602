"""`steppe job wait`, `job run --wait`, and how outcomes are shown."""

import pytest

BATCH = 'type = "batch"'
NO_RETRY = "reschedule { attempts = 0 }"


def brief_job(steppe, name, code=0):
    config = f'config {{\nrun_for = "1ms"\nexit_code = {code}\n}}'
    return steppe.job_file(name, job=BATCH, group=NO_RETRY, task=config)


@pytest.mark.local
@pytest.mark.parametrize(("code", "status", "word"), [(0, 0, "succeeded"), (3, 1, "failed")])
def test_with_no_server_the_wait_itself_fires_the_timers(steppe, code, status, word):
    steppe.nodes("a")
    files = brief_job(steppe, "good"), brief_job(steppe, "other", code)
    out = steppe.ok("job", "run", "--wait", *files, status=status)
    why = "  other.main[0] failed on a: exit code 3.\n" * status
    assert out.endswith(f'Job "good" succeeded.\nJob "other" {word}.\n{why}')
    assert steppe.json("job", "status", "other")["Outcome"] == word


def test_only_the_success_of_all_gives_0(steppe):
    steppe.nodes("a", simulated=False)
    steppe.run("good", job=BATCH)
    steppe.run("halted", job=BATCH)
    steppe.ok("alloc", "report", "--status", "complete", steppe.live("good")[0]["ID"])
    assert "has not ended" in steppe.refused("job", "wait", "good", "halted", "--timeout", "0s")
    steppe.ok("job", "stop", "halted")
    assert steppe.ok("job", "wait", "goo") == 'Job "good" succeeded.\n'
    assert '"halted" was cancelled' in steppe.ok("job", "wait", "good", "halted", status=1)


def test_it_says_that_a_job_waits_to_be_placed(steppe):
    steppe.nodes("a")
    steppe.run("huge", job=BATCH, memory=100_000, status=2)
    assert "`steppe job explain huge`" in steppe.refused("job", "wait", "huge", "--timeout", "0d")


def test_what_never_ends_is_refused(steppe):
    steppe.nodes("a")
    steppe.run("web")
    assert "only batch jobs end" in steppe.refused("job", "wait", "web")
    assert "nobody" in steppe.refused("job", "wait", "nobody")


def test_a_stopped_allocation_is_complete_only_in_nomads_json(steppe):
    steppe.nodes("a")
    steppe.run("work", job=BATCH)
    steppe.ok("job", "stop", "work")
    out = steppe.ok("job", "status", "work")
    counts = dict(zip(steppe.line(out, "Complete"), steppe.line(out, "main"), strict=True))
    assert (counts["Complete"], counts["Interrupted"]) == ("0", "1")
    assert "stopped" in steppe.line(out, "work.main[0]")
    assert steppe.json("job", "status", "work")["JobSummary"]["Summary"]["main"]["Complete"] == 1
