def test_allocations_on_real_nodes_wait_for_reports(steppe):
    steppe.nodes("a", simulated=False)
    assert "2 allocations wait for an executor's report" in steppe.run(count=2)
    first, second = (each["ID"][:8] for each in steppe.live())
    steppe.ok("alloc", "report", first, "--status", "running", "--healthy")
    for words in [("job", "status", "web"), ("node", "status", "a"), ("alloc", "status", second)]:
        assert "1 allocation waits for an executor's report" in steppe.ok(*words)
    alloc = steppe.json("alloc", "status", first)
    assert (alloc["ClientStatus"], alloc["DeploymentStatus"]["Healthy"]) == ("running", True)
    assert steppe.json("alloc", "status", second)["DeploymentStatus"] is None


def test_a_failure_is_retried_later(steppe):
    steppe.nodes("a")
    steppe.run()
    failed = steppe.live()[0]["ID"]
    assert "evaluated again in" in steppe.ok("alloc", "report", failed, "--status", "failed")
    assert "already failed" in steppe.ok("alloc", "report", failed, "--status", "running")
    assert "more work is due in" in steppe.ok("eval", "process")


def test_forcing_replaces_a_failure_without_the_delay(steppe):
    steppe.nodes("a")
    steppe.run()
    failed = steppe.live()[0]["ID"]
    steppe.ok("alloc", "report", failed, "--status", "failed")
    assert "evaluated again in" in steppe.ok("eval", "create", "web")
    steppe.ok("eval", "create", "web", "--force-reschedule")
    (new,) = steppe.live()
    assert new["RescheduleTracker"]["Events"][0]["PrevAllocID"] == failed
    assert steppe.line(steppe.ok("alloc", "status", new["ID"]), "Replaces")[1] == failed[:8]


def test_stop_replaces_an_allocation(steppe):
    steppe.nodes("a")
    steppe.run()
    old = steppe.live()[0]["ID"]
    out = steppe.ok("alloc", "stop", old[:8])
    (new,) = steppe.live()
    assert "stopped" in steppe.line(out, "complete")
    assert "placed" in steppe.line(out, new["ID"][:8])
    assert "already stopped" in steppe.refused("alloc", "stop", old)
    assert "no allocation" in steppe.refused("alloc", "stop", "")


def test_status_shows_ports_and_cards(steppe):
    steppe.nodes("a", devices=[{"vendor": "nvidia", "type": "gpu", "name": "T4", "count": 1}])
    steppe.run(group='network {\nport "http" { static = 80 }\n}', asks='device "gpu" {}')
    out = steppe.ok("alloc", "status", steppe.live()[0]["ID"])
    assert steppe.line(out, "Ports") == ["Ports", "http", "192.0.2.1:80"]
    assert "a-T4-0" in steppe.line(out, "app")


def test_long_lists_are_cut_but_json_is_not(steppe):
    steppe.nodes("a", cpu=10_000)
    assert "and 50 more" in steppe.run(count=60, memory=10)
    cut, whole = steppe.ok("alloc", "list"), steppe.ok("alloc", "list", "--all")
    assert (cut.count("web.main["), whole.count("web.main[")) == (50, 60)
    assert "and 10 more" in cut
    assert len(steppe.json("alloc", "list")) == 60


def test_an_ambiguous_prefix_lists_its_matches(steppe):
    steppe.nodes("a")
    steppe.run(count=17, memory=10)
    ids = [each["ID"] for each in steppe.live()]
    shared = max((each[0] for each in ids), key=[each[0] for each in ids].count)
    message = steppe.refused("alloc", "status", shared)
    assert set(message.split()) >= set(sorted(each for each in ids if each[0] == shared)[:2])


def test_stop_with_reschedule_follows_a_batch_jobs_policy(steppe, wait):
    steppe.nodes("a")
    steppe.run(job='type = "batch"')
    out = steppe.ok("alloc", "stop", steppe.live()[0]["ID"], "--reschedule")
    assert "evaluated again in 5s" in out
    wait(seconds=5)
    assert "1 placed on a" in steppe.ok("eval", "process")
