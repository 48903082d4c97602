"""No option or key is accepted and then ignored without a word."""

import json
from pathlib import Path

import pytest

from steppe.control import Cluster
from steppe.structs import JobSource
from support.nomad_client import own_job, through_nomads_types


def test_job_run_keeps_the_file_and_its_variables(steppe, monkeypatch):
    steppe.nodes("n1")
    path = steppe.job_file()
    path.write_text(text := "variables {\na = 1\nb = 1\nc = 1\n}\n" + path.read_text())
    Path("vars").write_text("c = 4")
    for name in ("b", "c", "other"):
        monkeypatch.setenv(f"NOMAD_VAR_{name}", "3")
    steppe.ok("job", "run", "--var", "a=2", "--var-file", "vars", path)
    with Cluster.open("steppe.db") as cluster:
        kept = JobSource(source=text, variable_flags={"a": "2", "b": "3"}, variables="c = 4")
        assert cluster.job_source("web", 0) == kept


def test_a_file_too_large_to_keep_is_run_all_the_same(steppe):
    steppe.nodes("n1")
    path = steppe.job_file()
    path.write_text(path.read_text().ljust(4 * 2**20))
    result = steppe("job", "run", path)
    assert (result.status, "is not kept" in result.err) == (0, True)


def test_output_honours_or_refuses_the_other_options(steppe):
    path = steppe.job_file()
    printed = steppe.ok("job", "run", "--output", "--namespace", "lab", path)
    assert json.loads(printed)["Job"]["Namespace"] == "lab"
    for other in (["--detach"], ["--check-index", "0"]):
        assert other[0] in steppe.refused("job", "run", "--output", *other, path)
    path = steppe.job_file(job='namespace = "own"')
    assert "leave one out" in steppe.refused("job", "run", "--output", "--namespace", "lab", path)


@pytest.mark.parametrize("verb", ["run", "plan", "validate"])
def test_each_verb_prints_a_files_warnings_once(steppe, verb):
    path = steppe.job_file(job='region = "eu"', asks="iops = 5")
    if verb == "plan":
        steppe.nodes("n1")
    first, second = steppe("job", verb, path).err.splitlines()
    assert first.startswith("Warning: web.hcl: ")
    assert ("iops has no effect" in first, "region" in second) == (True, True)
    if verb != "run":
        reply = json.loads(steppe("job", verb, "--json", path).out)
        assert len(reply["Warnings"].splitlines()) == 2


def test_a_job_that_nomad_inspected_runs_unchanged(steppe):
    steppe.ok("queue", "apply", "-", stdin='queue "team" {}')
    steppe("job", "run", "-", stdin=json.dumps(own_job()))
    copy = {"Job": through_nomads_types(steppe.json("job", "inspect", "train"))}
    result = steppe("job", "run", "-", stdin=json.dumps(copy))
    assert ("unchanged at version 0" in result.out, result.err) == (True, "")


def test_an_option_that_does_nothing_for_its_subject_says_so(steppe):
    steppe.nodes("n1", csi_plugins={"p": {}})
    batch = steppe.job_file("once", job='type = "batch"\nparameterized {}')
    assert "is not waited for" in steppe("job", "run", "--wait", batch).err
    steppe.run()
    assert "only for batch" in steppe("alloc", "stop", "--reschedule", steppe.live()[0]["ID"]).err
    assert "--all goes with" in steppe.refused("node", "drain", "n1", "--enable", "--all")
    twice = json.dumps([{"type": "csi", "id": "v", "plugin_id": "p", "clone_id": "w"}] * 2)
    said = steppe("volume", "register", "-", stdin=twice).err
    assert ("given 2 times" in said, "clone_id has no effect" in said) == (True, True)


def test_a_namespaces_restrictions_are_shown_kept_and_enforced(steppe):
    steppe.nodes("n1")
    steppe.run()
    text = 'name = "default"\ncapabilities { disabled_task_drivers = ["docker"] }'
    assert "until they are stopped: web" in steppe("namespace", "apply", "-", stdin=text).err
    steppe("namespace", "apply", "default", "--description", "Closed")
    assert steppe.line(steppe.ok("namespace", "status", "default"), "Disabled")[-1] == "docker"
    assert 'the driver "docker"' in steppe.refused("job", "run", steppe.job_file("new"))
