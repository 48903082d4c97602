import json
from pathlib import Path

import pytest

ELSEWHERE = 'constraint {\nattribute = "${meta.rack}"\nvalue = "r9"\n}'
SYSTEM = 'type = "system"\n'


def test_run_shows_where_the_work_went(steppe):
    steppe.nodes("left", "right")
    out = steppe.run(count=2, memory=5000)
    assert "2 placed on 2 nodes" in out
    for alloc in steppe.live():
        assert steppe.line(out, alloc["ID"][:8])[1:3] == [alloc["Name"], alloc["NodeName"]]


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        pytest.param({"count": 3, "memory": 5000}, 2, "full now", id="some fit"),
        pytest.param({"memory": 9000}, 2, "could never fit", id="too large"),
        pytest.param({"job": SYSTEM + ELSEWHERE}, 2, "r9", id="system job filtered everywhere"),
        pytest.param({"job": SYSTEM + 'datacenters = ["x"]'}, 2, "datacenter", id="no such place"),
        pytest.param({"job": SYSTEM}, 0, "2 placed", id="system job"),
        pytest.param({"count": 0}, 0, "no allocation changed", id="nothing asked"),
        pytest.param(
            {"job": 'type = "batch"\nperiodic { crons = ["@daily"] }', "memory": 9000},
            0,
            "next launches at",
            id="periodic",
        ),
    ],
)
def test_run_and_plan_agree_on_what_fits(steppe, fields, status, words):
    steppe.nodes("a", "b")
    planned = steppe.ok("job", "plan", "--must-fit", steppe.job_file(**fields), status=status or 1)
    assert words in steppe.run(status=status, **fields)
    assert ("Would not be placed" in planned) == bool(status)
    assert steppe.json("job", "status", "web")["Version"] == 0


def test_system_job_that_some_nodes_filter_is_a_success(steppe):
    steppe.nodes("a")
    steppe.nodes("b", meta={"rack": "r9"})
    assert "1 placed on b" in steppe.run(job=SYSTEM + ELSEWHERE)


def test_running_an_unchanged_job_says_so(steppe):
    steppe.nodes("a")
    steppe.run()
    assert "unchanged at version 0" in steppe.run()


def test_an_eviction_is_told(steppe):
    steppe.nodes("a")
    steppe.run("small", memory=5000)
    steppe.ok("operator", "scheduler", "set-config", "--preempt-service-scheduler=true")
    file = steppe.job_file("big", memory=5000, job="priority = 90")
    plan = steppe.json("job", "plan", file, status=1)
    assert [each["JobID"] for each in plan["Annotations"]["PreemptedAllocs"]] == ["small"]
    assert 'Job "small": 1 evicted on a; 1 waiting' in steppe.ok("job", "run", file)


@pytest.mark.parametrize(
    ("second", "words"),
    [
        pytest.param({"job": "}}"}, "bad.hcl:2", id="broken"),
        pytest.param({"count": -1}, "count", id="invalid"),
        pytest.param({"job": 'namespace = "lab"'}, "namespace apply lab", id="no namespace"),
        pytest.param({"job": 'node_pool = "gpu"'}, 'no node pool "gpu"', id="no pool"),
    ],
)
@pytest.mark.parametrize("has_store", [True, False])
def test_a_bad_second_file_stores_nothing(steppe, second, words, has_store):
    if has_store:
        steppe.nodes("a")
    files = steppe.job_file("good"), steppe.job_file("bad", **second)
    assert words in steppe.refused("job", "run", *files)


def test_every_bad_file_is_named(steppe):
    message = steppe.refused("job", "validate", "gone.hcl", steppe.job_file(count=-1))
    assert "gone.hcl" in message
    assert "web.hcl" in message


def test_the_last_of_two_files_for_one_job_stands(steppe):
    steppe.nodes("a")
    first = steppe.job_file(count=1).rename("first.hcl")
    result = steppe("job", "run", first, steppe.job_file(count=2))
    assert "given 2 times" in result.err
    assert len(steppe.json("job", "allocs", "web")) == 2


def test_variables_and_standard_input(steppe):
    steppe.nodes("a")
    source = steppe.ok("job", "init", "-")
    Path("vars.hcl").write_text("count = 4")
    steppe.ok("job", "run", "-", "--var-file", "vars.hcl", stdin=source)
    assert len(steppe.live("example")) == 4
    steppe.ok("job", "run", "-", "--var-file", "vars.hcl", "--var", "count=3", stdin=source)
    assert len(steppe.live("example")) == 3
    assert "NAME=VALUE" in steppe.refused("job", "run", "-", "--var", "count", stdin=source)


def test_output_is_the_job_as_parsed_and_opens_no_store(steppe):
    job = json.loads(steppe.ok("job", "run", "--output", steppe.job_file(count=-1)))["Job"]
    assert (job["TaskGroups"][0]["Count"], job.get("Priority")) == (-1, None)
    assert steppe.index() is None


def test_namespace_option_never_overrules_the_file(steppe):
    steppe.nodes("a")
    steppe.ok("namespace", "apply", "lab")
    steppe.ok("job", "run", "--namespace", "lab", steppe.job_file())
    assert steppe.json("job", "status", "--namespace", "*")[0]["Namespace"] == "lab"
    named = steppe.job_file(job='namespace = "lab"')
    assert "leave one out" in steppe.refused("job", "run", "--namespace", "default", named)


def test_check_index_comes_from_the_plan(steppe):
    steppe.nodes("a")
    steppe.run()
    file = steppe.job_file(count=2)
    index = steppe.json("job", "plan", file, status=1)["JobModifyIndex"]
    assert f"--check-index {index}`" in steppe.ok("job", "plan", file, status=1)
    steppe.ok("job", "run", "--check-index", index, file)
    assert "Enforcing job modify" in steppe.refused("job", "run", "--check-index", index, file)


@pytest.mark.local
def test_detach_leaves_work_that_reads_warn_of_but_never_do(steppe):
    steppe.nodes("a")
    assert steppe("job", "run", "--detach", steppe.job_file()).status == 0
    for _ in range(2):
        listed = steppe("job", "allocs", "web", "--json")
        assert (json.loads(listed.out), "overdue" in listed.err) == ([], True)
    assert "1 placed on a" in steppe.ok("eval", "process")
    assert len(steppe.live()) == 1


def test_plan_shows_the_diff_and_the_placements_and_writes_nothing(steppe):
    steppe.nodes("a")
    steppe.run(task='kill_timeout = "5s"')
    before = Path("steppe.db").read_bytes()
    assert "unchanged" in steppe.ok("job", "plan", "web.hcl")
    file = steppe.job_file(count=2, memory=512, task='kill_timeout = "90s"')
    out = steppe.ok("job", "plan", file, status=1)
    assert 'Count: "1" => "2" (forces create)' in out
    assert 'Task "app" (forces create/destroy update)' in out
    assert 'KillTimeout: "5s" => "1m30s"' in out
    assert steppe.line(out, "web.main[1]") == ["web.main[1]", "a"]
    plan = steppe.json("job", "plan", file, status=1)
    counts = plan["Annotations"]["DesiredTGUpdates"]["main"]
    assert {kind: n for kind, n in counts.items() if n} == {"Place": 1, "Ignore": 1}
    assert "this is its first step, and the rest follow 1 at a time" in out
    assert [each["NodeName"] for each in plan["Placements"]] == ["a"]
    assert Path("steppe.db").read_bytes() == before


def test_plan_counts_an_update_in_place_as_a_change(steppe):
    steppe.nodes("a")
    steppe.run()
    assert "in-place" in steppe.ok("job", "plan", steppe.job_file(job="priority = 60"), status=1)


@pytest.mark.parametrize("words", [["web.hcl"], ["gone.hcl"], [], ["--bogus", "web.hcl"]])
@pytest.mark.local
def test_an_error_of_plan_cannot_be_taken_for_changes(steppe, words):
    steppe.job_file()
    assert steppe.refused("job", "plan", *words, status=255)


def test_validate_needs_no_store(steppe):
    assert steppe.ok("job", "validate", steppe.job_file()) == 'Job "web" is valid.\n'
    assert steppe.json("job", "validate", "web.hcl")["ValidationErrors"] is None
    assert "count" in steppe.json("job", "validate", steppe.job_file(count=-1), status=1)["Error"]
    assert steppe.index() is None


def test_init_never_overwrites(steppe):
    steppe.ok("job", "init")
    assert "is valid" in steppe.ok("job", "validate", "example.nomad.hcl")
    Path("example.nomad.hcl").write_text("mine")
    assert "already exists" in steppe.refused("job", "init")
    assert Path("example.nomad.hcl").read_text() == "mine"
    assert "No such file" in steppe.refused("job", "init", "gone/x.hcl")


def test_a_system_job_whose_volume_is_taken_is_not_placed(steppe):
    steppe.nodes("a", csi_plugins={"disks": {}})
    modes = 'access_mode = "single-node-writer"\nattachment_mode = "file-system"\n'
    volume = f'type = "csi"\nid = "data"\nplugin_id = "disks"\ncapability {{\n{modes}}}'
    steppe.ok("volume", "register", "-", stdin=volume)
    claim = f'volume "data" {{\ntype = "csi"\nsource = "data"\n{modes}}}'
    steppe.run("first", group=claim)
    steppe.ok("job", "plan", "--must-fit", steppe.job_file(job=SYSTEM, group=claim), status=2)
    assert 'a writer of job "first"' in steppe.run(job=SYSTEM, group=claim, status=2)


def test_a_finished_sysbatch_job_lacks_nothing(steppe):
    steppe.nodes("a", simulated=False)
    steppe.nodes("b", simulated=False, meta={"rack": "r9"})
    file = steppe.job_file(job='type = "sysbatch"\n' + ELSEWHERE)
    steppe.ok("job", "run", file)
    steppe.ok("alloc", "report", steppe.live()[0]["ID"], "--status", "complete")
    assert "no allocation changed" in steppe.ok("job", "run", file)
    steppe.ok("job", "plan", "--must-fit", file)
    steppe.run(job='type = "sysbatch"\n' + ELSEWHERE, memory=9000, status=2)


def test_a_plan_that_would_leave_a_system_job_nowhere_does_not_fit(steppe):
    steppe.nodes("a")
    steppe.run(job=SYSTEM)
    file = steppe.job_file(job=SYSTEM + ELSEWHERE)
    steppe.ok("job", "plan", "--must-fit", file, status=2)
    steppe.ok("job", "run", file, status=2)


def test_a_plan_names_no_allocation_that_will_never_exist(steppe):
    steppe.nodes("a")
    steppe.run("small", memory=5000)
    file = steppe.job_file(job=SYSTEM + "priority = 90", memory=5000)
    out = steppe.ok("job", "plan", file, status=1)
    assert steppe.line(out, "small.main[0]")[1:] == ["small.main[0]", "a"]


def test_a_variable_that_one_of_several_jobs_lacks_names_its_file(steppe):
    files = steppe.job_file("one"), steppe.job_file("two")
    message = steppe.refused("job", "run", "--var", "size=1", *files)
    assert "one.hcl: <--var size>" in message
    assert "two.hcl: <--var size>" in message
