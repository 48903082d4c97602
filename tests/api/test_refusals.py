"""A caller's mistake is a 4xx that names the cause, and changes nothing."""

import json

from steppe.api.bodies import BODY_BYTES
from steppe.api.routes import ROUTES
from support.http import job

GOOD = json.dumps({"Job": job("new")})


def test_careless_requests_are_told_why(api):
    api.nodes("a")
    api.run("web", group={"Update": {"MaxParallel": 0}})
    (alloc,) = api.live("web")

    def report(**fields):
        return {"Allocs": [{"ID": alloc["ID"], "ClientStatus": "running"} | fields]}

    for path, body, words in [
        ("jobs", b"", "Job: is required"),
        ("jobs", b'job "new" {}', "not JSON"),
        ("jobs", GOOD[:-9].encode(), "not JSON"),
        ("jobs", GOOD.encode("utf-16"), "not JSON"),
        ("jobs", GOOD.replace("100", "NaN").encode(), "not JSON"),
        ("jobs", GOOD.replace('"app:1"', "[" * 10**5 + "]" * 10**5).encode(), "not JSON"),
        ("jobs", GOOD.replace('"app:1"', "[" * 200 + "]" * 200).encode(), "nested"),
        ("jobs", [job("new")], "the body must be an object, got a list"),
        ("jobs", {"Job": "new"}, 'Job: must be an object, got "new"'),
        ("jobs", {"Job": job("new", 10**9)}, "100,000"),
        ("jobs", {"Job": job("new", Namespace="nowhere")}, 'no namespace "nowhere"'),
        ("jobs", {"Job": job("new"), "EnforceIndex": "yes"}, "must be true or false"),
        ("job/other", {"Job": job("new")}, 'the path names "other"'),
        ("job/web/scale", {"Count": 2}, "Target: is required"),
        ("job/web/scale", {"Count": -1, "Target": {"Group": "g"}}, "0 or more"),
        ("job/web/scale", {"Count": 1.5, "Target": {"Group": "g"}}, "whole number"),
        ("job/web/revert", {"JobVersion": 0}, "already"),
        ("job/web/dispatch", {}, "not parameterized"),
        ("jobs", {"Job": job("new", Region="europe")}, 'no region "europe"'),
        ("node/a/drain", b"", "body is empty"),
        ("deployment/pause/any", b"", "body is empty"),
        ("operator/scheduler/configuration", b"", "body is empty"),
        ("jobs/parse", {}, "JobHCL is required"),
        ("jobs/parse", {"JobHCL": 'job "a" {'}, "1:"),
        ("nodes", {"Nodes": [{"name": "b"}]}, "cpu"),
        ("nodes", {"Nodes": [7]}, "[0]"),
        ("node/a/status", {"Status": "asleep"}, "ready"),
        ("node/a/eligibility", {"Eligibility": "yes"}, "eligible, ineligible"),
        ("node/a/drain", {"DrainSpec": {"Deadline": "1h"}}, "DrainSpec.Deadline"),
        ("node/a/drain", {"DrainSpec": {}, "Meta": {"a": 1}}, "must be a string"),
        ("allocations/status", report(ClientStatus="lost"), "Allocs[0].ClientStatus"),
        ("allocations/status", report(Healthy="yes"), "Allocs[0].Healthy"),
        ("allocations/status", report(TaskStates={"t": {"State": "ok"}}), '["t"].State'),
        (
            "allocations/status",
            report(TaskStates={"t": {"State": "dead", "FinishedAt": "2026-01-01 09:00"}}),
            "a time such as",
        ),
    ]:
        assert words in api.refused("PUT", path, body), (path, words)

    for query, words in [
        ({"index": "soon"}, "index"),
        ({"index": 1, "wait": "30"}, "a unit"),
        ({"per_page": -1}, "per_page"),
        ({"next_token": "x"}, "next_token"),
        ({"reverse": "maybe"}, "true or false"),
        ({"region": "mars"}, "mars"),
    ]:
        assert words in api.refused("GET", "evaluations", **query), query
    assert "must be one of pending" in api.send("GET", "evaluations", status="done").text


def test_a_body_as_people_send_it_reads_like_a_clean_one(api):
    lenient = {"job": job("web") | {"priority": None, "Unknown": 1}, "enforceindex": None}
    api.put("jobs", ("\N{BYTE ORDER MARK}" + json.dumps(lenient, indent=1) + "\r\n").encode())
    api.put("jobs", {"Job": job("web")}, region="global", stale="")
    assert api.get("job/web")["Version"] == 0


def test_a_body_past_the_limit_is_refused_whether_or_not_its_size_is_declared(api):
    declared = {"Content-Length": str(BODY_BYTES + 1)}
    assert "16 MiB" in api.refused("PUT", "jobs", headers=declared, status=413)
    chunks = (b" " * 2**20 for _ in range(17))
    assert "16 MiB" in api.refused("PUT", "jobs", chunks, status=413)


def test_hcl_can_read_neither_files_nor_the_environment(api, tmp_path, monkeypatch):
    (secret := tmp_path / "secret").write_text('x = "hidden"')
    monkeypatch.setenv("NOMAD_VAR_x", "hidden")
    monkeypatch.chdir(tmp_path)

    def source(value):
        return f'variable "x" {{ default = "plain" }}\njob "a" {{\nmeta {{ x = {value} }}\n}}'

    assert api.put("jobs/parse", {"JobHCL": source("var.x")})["Meta"] == {"x": "plain"}
    for body in [
        {"JobHCL": source(f'file("{secret}")')},
        {"JobHCL": source('fileexists("secret")')},
        {"JobHCL": source('fileset(".", "*")')},
        {"JobHCL": source("var.x"), "Variables": 'x = file("secret")'},
        {"JobHCL": source("var.x"), "Variables": str(secret)},
    ]:
        assert "hidden" not in api.refused("PUT", "jobs/parse", body)


def test_no_route_fails_on_names_that_do_not_exist_or_on_odd_bodies(api):
    api.nodes("a")
    api.run("a")
    odd = ["a", [None], {"a": None}, 2**63, -1, True]
    fields = "Job Nodes Allocs Volumes Volume Target Count Meta Name Version DrainSpec Groups"
    bodies = [{}, *(dict.fromkeys(fields.split(), value) for value in odd)]
    for route in ROUTES:
        for name in ("a", "\0\N{SNOWMAN}"):
            path = route.path.replace(":path", "").format(id=name, name=name, rest=name)
            method = route.methods[0]
            for body in bodies if method == "PUT" else [None]:
                status = api.send(method, path, body).status
                assert status < 500 or path == "quotas", (method, path, body)
