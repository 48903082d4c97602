"""`--address`, on a real server. The other tests of commands run through a server too."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from steppe.api import Server
from steppe.client import Client
from steppe.control import Cluster

pytestmark = pytest.mark.local
SECRET = "s3cret"


@pytest.fixture
def url(steppe, monkeypatch):
    with (
        Cluster.open("served.db") as cluster,
        Server(port=0, token=SECRET).serving(cluster) as server,
    ):
        monkeypatch.setenv("STEPPE_ADDR", server.url)
        monkeypatch.setenv("STEPPE_TOKEN", SECRET)
        yield server.url
    assert not Path("steppe.db").exists()


def test_the_address_and_the_token_come_from_options_too(steppe, url, monkeypatch):
    steppe.nodes("a")
    monkeypatch.delenv("STEPPE_ADDR")
    monkeypatch.setenv("STEPPE_DB", "other.db")
    monkeypatch.setenv("STEPPE_TOKEN", "wrong-one")
    error = steppe.refused("--address", url, "node", "status")
    assert ("token" in error, "wrong-one" in error, error.count("\n")) == (True, False, 1)
    Path("token").write_text(f"{SECRET}\n")
    before = steppe.ok("--address", url, "--token-file", "token", "node", "status")
    assert before == steppe.ok("node", "status", f"--address={url}", "--token-file", "token")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--db a.db job status", "--db and STEPPE_ADDR do not go together"),
        ("--db a.db --address URL job status", "--db and --address do not go together"),
        ("operator migrate", "`steppe operator migrate` needs the store itself"),
        ("operator snapshot save copy.db", "needs the store itself"),
        ("operator snapshot restore copy.db", "needs the store itself"),
        ("--address URL server", "needs the store itself"),
        ("job status --address", "requires an argument"),
    ],
)
def test_what_needs_the_store_says_so(steppe, monkeypatch, words, message):
    monkeypatch.setenv("STEPPE_ADDR", "http://127.0.0.1:1")
    assert message in steppe.refused(*words.split())
    assert [*Path().iterdir()] == []


def test_the_namespace_comes_from_the_environment(steppe, url, monkeypatch):
    steppe.nodes("a")
    steppe.ok("namespace", "apply", "vision")
    steppe.run("old")
    monkeypatch.setenv("STEPPE_NAMESPACE", "vision")
    steppe.run("new")
    assert [(e["Namespace"], e["ID"]) for e in steppe.json("job", "status")] == [("vision", "new")]
    assert [e["ID"] for e in steppe.json("job", "status", "--namespace", "default")] == ["old"]


def test_several_writes_are_whole_or_nothing(steppe, url):
    steppe.nodes("a")
    files = steppe.job_file("good"), steppe.job_file("bad", job='node_pool = "nope"')
    assert "nope" in steppe.refused("job", "run", *files)
    assert steppe.json("job", "status") == []


def test_a_deployment_is_followed_while_the_server_moves_it(steppe, url):
    steppe.nodes("a")
    file = steppe.job_file(group='update { min_healthy_time = "50ms" }')
    result = steppe("job", "run", "--wait", file)
    assert (result.status, "success" in result.out) == (0, True)


def test_a_user_works_in_the_namespace_of_the_token(steppe, url, monkeypatch):
    steppe.nodes("a", memory=1000)
    steppe.ok("namespace", "apply", "vision")
    steppe.ok("operator", "scheduler", "set-config", "--preempt-service-scheduler")
    steppe.run("theirs", memory=800, job="priority = 10")
    with Client(url, SECRET) as operator:
        made = operator.create_token(user="ann", namespaces=["vision"])
    monkeypatch.setenv("STEPPE_TOKEN", made.secret)
    told = steppe.run("own", memory=800)
    assert 'Job "own" in namespace "vision" registered' in told
    assert 'Job "theirs": 1 evicted on a' in told
    assert [each["ID"] for each in steppe.json("job", "status")] == ["own"]
    for words in ("job status own", "job explain own", "node status a", "queue status", "events"):
        steppe.ok(*words.split())
    assert "not for the namespace" in steppe.refused("job", "stop", "--namespace=default", "theirs")
    assert "token" in steppe.refused("node", "purge", "a")


SCRIPT = """
import json, sys
from steppe.cli import main
for words in json.loads(sys.argv[1]):
    assert main(words.split()) in (0, 1, 2), words
    assert not {"numpy", "sqlalchemy"} & sys.modules.keys(), words
"""


def test_no_command_imports_numpy_or_sqlalchemy(steppe, url):
    Path("nodes.json").write_text('[{"name": "a", "cpu": 4000, "memory": 8192, "disk": 9000}]')
    Path("queues.hcl").write_text('queue "q" {}')
    steppe.job_file()
    commands = [
        *("node register nodes.json", "job plan web.hcl", "job run web.hcl", "job status web"),
        *("job history -p web", "job explain web", "node drain --dry-run a", "node status a"),
        *("queue apply queues.hcl", "queue status", "capacity status", "capacity plan", "events"),
        *("deployment status web", "eval list", "alloc list", "volume status", "topology status"),
        *("namespace list", "operator check", "operator gc", "report", "job stop web"),
        "run --detach -- true",
    ]
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, json.dumps(commands)], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
