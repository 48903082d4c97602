import re
from pathlib import Path

import pytest

from steppe.api import Server
from steppe.control import Cluster

pytestmark = pytest.mark.local


def test_tokens_are_made_listed_and_revoked(steppe):
    made = steppe("token", "create", "--user", "ann", "--namespace", "vision", "--ttl", "1h")
    assert (made.status, 'no namespace "vision" yet' in made.err) == (0, True)
    assert re.fullmatch(r"stp_\w+\n", made.out)
    steppe.ok("token", "create", "--agent")
    (ann, agent), listed = steppe.json("token", "list"), steppe.ok("token", "list")
    assert (ann["Role"], ann["Namespaces"], agent["Role"]) == ("user", ["vision"], "agent")
    assert steppe.line(listed, "ann")[:4] == [ann["ID"], "user", "ann", "vision"]
    assert made.out.strip() not in listed
    assert steppe.ok("token", "revoke", ann["ID"]) == f"Token {ann['ID']} revoked\n"
    assert "no such token" in steppe.refused("token", "revoke", ann["ID"])


@pytest.mark.parametrize(
    "options", ["", "--user ann", "--agent --operator", "--agent --namespace a", "--agent --ttl 0s"]
)
def test_a_refusal_creates_no_store(steppe, options):
    steppe.refused("token", "create", *options.split())
    assert not Path("steppe.db").exists()


def test_a_user_works_in_their_namespace_through_a_server(steppe, monkeypatch):
    steppe.nodes("a")
    steppe("namespace", "apply", "vision", "--max-priority", 60, "--queue", "none")
    assert steppe.json("namespace", "status", "vision")["Queues"] == ["none"]
    steppe.ok("namespace", "apply", "vision", "--queue", "")
    assert steppe.line(steppe.ok("namespace", "status", "vision"), "priority")[-1] == "60"
    steppe.run("theirs", task='env { KEY = "hunter2" }')
    secret = steppe.ok("token", "create", "--user", "ann", "--namespace", "vision").strip()
    with Cluster.open("steppe.db") as cluster, Server(port=0).serving(cluster) as server:
        monkeypatch.setenv("STEPPE_ADDR", server.url)
        monkeypatch.setenv("STEPPE_TOKEN", secret)
        assert steppe.json("token", "self")["User"] == "ann"
        steppe.run("web")
        assert steppe.line(steppe.ok("job", "status", "web"), "User") == ["User", "ann"]
        assert steppe.line(steppe.ok("events"), "JobRegistered")[-2:] == ["by", "ann"]
        for words in ("job status", "node status", "queue status", "alloc list", "eval list"):
            assert "hunter2" not in steppe.ok(*words.split())
        assert "theirs" in steppe.ok("node", "status", "a")
        assert "hunter2" not in steppe.ok("node", "status", "a", "--json")
        assert "Permission denied" in steppe.refused(
            "job", "stop", "theirs", "--namespace", "default"
        )
        assert "Permission denied" in steppe.refused("token", "create", "--operator")
        steppe.ok("job", "stop", "web")
