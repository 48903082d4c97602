import pytest

BATCH, SYSTEM = 'type = "batch"', 'type = "system"'
DISCONNECT = 'disconnect {\nlost_after = "1h"\nreplace = false\n}'


@pytest.fixture(params=[True, False], ids=["simulated", "plain"])
def busy(steppe, request):
    """Node a has a service, a batch job and a system job. Node b is empty but for the last."""
    steppe.nodes("a", simulated=request.param)
    steppe.run(count=2)
    steppe.run("crunch", job=BATCH)
    steppe.run("agent", job=SYSTEM)
    steppe.nodes("b", simulated=request.param)


def fates(steppe, *words, status=0):
    before = steppe.index()
    forecast = steppe.json("node", "drain", "--enable", "--dry-run", *words, status=status)
    assert steppe.index() == before
    return {
        (each["Name"], each["Fate"], each["ToNodeName"], each["AtDeadline"])
        for each in forecast["Allocations"]
    }


@pytest.mark.parametrize(
    ("flags", "batch", "system"),
    [
        ("", ("stops", None, True), ("stops", None, True)),
        ("--force", ("stops", None, False), ("stops", None, False)),
        ("--no-deadline", ("waits", None, False), ("waits", None, False)),
        ("--ignore-system", ("stops", None, True), ("stays", None, False)),
    ],
)
def test_a_dry_run_tells_each_allocations_fate(steppe, busy, flags, batch, system):
    assert fates(steppe, "a", *flags.split()) == {
        ("web.main[0]", "moves", "b", False),
        ("web.main[1]", "moves", "b", False),
        ("crunch.main[0]", *batch),
        ("agent.main[0]", *system),
    }


def test_a_dry_run_says_what_would_find_no_room(steppe, busy):
    out = steppe.ok("node", "drain", "a", "b", "--dry-run", status=2)
    assert "Would stop, and find no room: 1 allocation" in out
    assert "Would wait for the deadline, and then be stopped: 3 allocations" in out
    assert "2 cannot be placed (no suitable node is ready)" in out
    (short,) = steppe.json("node", "drain", "a", "b", "--dry-run", status=2)["NoRoom"]
    assert (short["JobID"], short["Groups"][0]["Unplaced"]) == ("web", 2)


def test_a_dry_run_tells_of_preemption(steppe):
    steppe.nodes("a")
    steppe.run(memory=5000, job="priority = 90")
    steppe.nodes("b")
    steppe.run("small", memory=5000)
    steppe.ok("operator", "scheduler", "set-config", "--preempt-service-scheduler")
    assert fates(steppe, "a", status=2) == {
        ("web.main[0]", "moves", "b", False),
        ("small.main[0]", "no-room", None, False),
    }
    out = steppe.ok("node", "drain", "a", "--dry-run", status=2)
    assert "Would be preempted: 1 allocation" in out
    assert "full now" in out


def test_a_dry_run_is_not_blamed_for_what_was_pending(steppe):
    steppe.nodes("a")
    steppe.run("huge", memory=9000, status=2)
    assert "No allocation would be affected" in steppe.ok("node", "drain", "a", "--dry-run")
    steppe.run()
    steppe.nodes("b")
    steppe("job", "run", "--detach", steppe.job_file("giant", memory=9000))
    assert fates(steppe, "a") == {("web.main[0]", "moves", "b", False)}


@pytest.mark.local
def test_a_dry_run_does_not_count_on_a_node_that_has_gone_silent(steppe, wait):
    steppe.nodes("a")
    steppe.run()
    steppe.nodes("b", simulated=False, heartbeat_ttl="30s")
    assert fates(steppe, "a") == {("web.main[0]", "moves", "b", False)}
    wait(minutes=1)
    assert fates(steppe, "a") == {("web.main[0]", "moves", "b", False)}, "nor would the drain look"
    steppe.ok("eval", "process")
    assert fates(steppe, "a", status=2) == {("web.main[0]", "no-room", None, False)}


def test_a_drain_moves_services_and_ends_at_its_deadline(steppe, wait):
    steppe.nodes("a")
    steppe.run(count=2)
    steppe.run("crunch", job=BATCH)
    steppe.nodes("b")
    out = steppe.ok("node", "drain", "a", "--enable", "--deadline", "5m", "-m", "kernel")
    assert "2 stopped on a; 2 placed on b" in out
    assert "1 allocation left; the deadline is in 5m" in out
    assert "draining" in steppe.line(steppe.ok("node", "status"), "a")
    detail = steppe.ok("node", "status", "a")
    assert "(in 5m)" in detail
    assert "message=kernel" in detail
    wait(minutes=5)
    assert 'Node "a" has finished draining' in steppe.ok("eval", "process")
    assert steppe.line(steppe.ok("node", "status", "a"), "Last")[2] == "complete"


def test_on_plain_nodes_reports_drive_a_drain(steppe):
    steppe.nodes("a", simulated=False)
    steppe.run()
    (old,) = steppe.undecided()
    steppe.ok("alloc", "report", old, "--healthy")
    steppe.nodes("b", simulated=False)
    assert "reported ended" in steppe.ok("node", "drain", "a", "--enable", "--no-deadline")
    assert "has finished draining" in steppe.ok("alloc", "report", old, "--status", "complete")


def test_nodes_drained_together_take_none_of_each_others_work(steppe):
    steppe.nodes("a", "b")
    steppe.run(count=2)
    steppe.nodes("c", memory=50_000)
    assert "2 placed on c" in steppe.ok("node", "drain", "a", "b", "a", "--enable", "--force")
    assert len(steppe.json("job", "allocs", "web")) == 4


@pytest.mark.parametrize(
    ("flags", "state"), [("", "eligible"), ("--keep-ineligible", "ineligible")]
)
def test_cancelling_keeps_the_record(steppe, busy, flags, state):
    steppe.ok("node", "drain", "a", "--enable", "-m", "kernel", "--meta", "by=ann")
    out = steppe.ok("node", "drain", "a", "--disable", "-m", "later", *flags.split())
    assert f"has stopped draining, and is {state}" in out
    node = steppe.json("node", "status", "a")
    assert (node["SchedulingEligibility"], node["LastDrain"]["Status"]) == (state, "canceled")
    assert node["LastDrain"]["Meta"] == {
        "message": "kernel",
        "by": "ann",
        "cancel_message": "later",
    }


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("a", "either"),
        ("a --enable --disable", "either"),
        ("a --enable --force --deadline 1h", "only one of --deadline and --force"),
        ("a --enable --deadline 0s", "above 0"),
        ("a --enable --deadline soon", "not a duration"),
        ("a --disable --force", "--force goes with --enable"),
        ("a --disable --dry-run", "--dry-run goes with --enable"),
        ("a --enable --keep-ineligible", "goes with --disable"),
        ("a --enable --json", "goes with --dry-run"),
        ("a --enable --meta x", "NAME=VALUE"),
        ("a nowhere --enable", 'no node "nowhere"'),
    ],
)
def test_a_wrong_drain_changes_nothing(steppe, words, cause):
    steppe.nodes("a")
    assert cause in steppe.refused("node", "drain", *words.split())


@pytest.mark.local
def test_a_node_goes_silent_and_returns(steppe, wait):
    steppe.nodes("a", simulated=False, heartbeat_ttl="30s")
    steppe.run(group=DISCONNECT)
    (alloc,) = steppe.undecided()
    steppe.ok("alloc", "report", alloc, "--healthy")
    assert steppe.line(steppe.ok("node", "status", "a"), "TTL")[-1] == "30s"
    wait(seconds=20)
    assert "due within 30s" in steppe.ok("node", "set-status", "a", "ready")
    wait(seconds=20)
    assert "Node" not in steppe.ok("eval", "process")
    wait(seconds=20)
    assert "missed its heartbeat, and is now disconnected" in steppe.ok("eval", "process")
    assert "is now initializing" in steppe.ok("node", "set-status", "a", "ready")
    assert 'Node "a" is now ready' in steppe.ok("alloc", "report", alloc, "--status", "running")


def test_a_late_heartbeat_saves_a_node_that_nobody_has_found_silent(steppe, wait):
    steppe.nodes("a", simulated=False, heartbeat_ttl="30s")
    steppe.run()
    wait(seconds=31)
    assert "was already ready" in steppe.ok("node", "set-status", "a", "ready")
    assert [each["ClientStatus"] for each in steppe.json("alloc", "list")] == ["pending"]


@pytest.mark.parametrize("flags", ["", "--force"])
def test_a_dry_run_tells_of_the_gang_members_that_would_stop_elsewhere(steppe, flags):
    steppe.nodes("a", "b")
    steppe.run("train", count=2, memory=5000, job=f"{BATCH}\ngang {{}}")
    late = not flags
    assert fates(steppe, "a", *flags.split(), status=2) == {
        ("train.main[0]", "no-room", None, late),
        ("train.main[1]", "no-room", None, late),
    }
