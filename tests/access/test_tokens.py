"""Making, using and ending tokens, also while a server runs and requests wait."""

import base64
import json
import os
import pwd
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest

from steppe.api import Server
from steppe.client import Client
from steppe.structs import Actor, InvalidInput, NotFound, PermissionDenied
from support import http
from support.cluster import job
from support.teams import SECRET, secret_job

ACCOUNT = pwd.getpwuid(os.geteuid()).pw_name


@pytest.fixture
def other_process(cluster, connect):
    return connect()


def status(api, secret, path="namespaces"):
    return api.send("GET", path, headers={"X-Nomad-Token": secret}).status


def test_only_a_hash_is_stored(cluster, tmp_path):
    made = cluster.create_token(user="ann", namespaces=["default"])
    assert cluster.authenticate(made.secret) == made.token.actor
    assert (cluster.tokens(), made.token.created_by) == ([made.token], ACCOUNT)
    assert made.secret not in repr(made) + repr(cluster.commits())
    assert not any(made.secret[-64:].encode() in each.read_bytes() for each in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("terms", "problem"),
    [
        ({"namespaces": ["a"]}, "user: is needed"),
        ({"user": "ann"}, "at least one"),
        ({"user": "a b", "namespaces": ["a"]}, "Unix account"),
        ({"user": "ann", "namespaces": ["*"]}, r"namespaces\[0\]"),
        ({"user": "ann", "namespaces": "vision"}, "namespaces"),
        ({"role": "agent", "user": "ann"}, "agent's token"),
        ({"role": "operator", "namespaces": ["a"]}, "only for a user's"),
        ({"role": "operator", "ttl": timedelta(0)}, "ttl"),
        ({"role": "admin"}, "role"),
    ],
)
def test_a_token_that_cannot_be_is_refused(cluster, terms, problem):
    with pytest.raises(InvalidInput, match=problem):
        cluster.create_token(**terms)
    assert not cluster.has_had_tokens()


def test_revoking_an_unknown_token_does_not_repeat_it(cluster):
    with pytest.raises(NotFound) as caught:
        cluster.revoke_token(cluster.create_token("agent").secret[:-1])
    assert "stp_" not in f"{caught.value} {vars(caught.value)}"


def test_a_server_asks_for_a_token_from_the_first_that_is_made(api, other_process):
    with Client(api.url, "unasked") as anyone:
        assert anyone.whoami().is_anonymous
        assert anyone.submit(job("web")).job.user == ""
        with pytest.raises(PermissionDenied, match="on the store itself"):
            anyone.create_token("operator", user="root")
    made = other_process.create_token("operator")
    assert (status(api, ""), status(api, made.secret)) == (403, 200)
    other_process.revoke_token(made.token.id)
    assert (status(api, ""), status(api, made.secret)) == (403, 403)
    assert (status(api, made.secret, "regions"), status(api, "", "agent/health")) == (403, 200)


def test_the_servers_own_token_is_an_operators_of_its_account(cluster):
    with Server(port=0, token="own").serving(cluster) as server, Client(server.url, "own") as own:
        assert own.whoami() == Actor(role="operator", user=ACCOUNT)
        assert own.submit(job("web")).job.user == own.create_token("operator").token.user == ACCOUNT


def test_a_token_expires(cluster, api, clock):
    secret = cluster.create_token("operator", ttl=timedelta(hours=1)).secret
    assert status(api, secret) == 200
    clock.advance(timedelta(hours=1))
    assert "expired at" in api.refused("GET", "jobs", None, {"X-Nomad-Token": secret}, status=403)


def until_waiting(api, teams, count):
    def waiting():
        return api.send("GET", "/metrics", None, teams.headers("operator")).text.splitlines()

    assert any(f"steppe_http_waiting {count}.0" in waiting() for _ in range(5000))


def test_a_revocation_ends_what_waits(teams, api, other_process):
    at = {"namespace": "vision", "index": teams.cluster.index + 1}
    query = api.begin("GET", "jobs", None, teams.headers("ann"), **at)
    stream = api.begin("GET", "event/stream", None, teams.headers("ann"), **at)
    until_waiting(api, teams, 2)
    other_process.revoke_token(teams.secrets["ann"])
    assert api.finish(query).status == 403
    assert set(api.finish(stream).text.split()) == {"{}"}


def test_an_expiry_ends_what_waits(teams, api, clock):
    secret = teams.cluster.create_token("operator", ttl=timedelta(seconds=1)).secret
    query = api.begin("GET", "jobs", None, {"X-Nomad-Token": secret}, index=teams.cluster.index)
    with Client(api.url, secret) as client, ThreadPoolExecutor(1) as pool:
        wait = pool.submit(client.wait, ["queued"], namespace="vision", timeout=20)
        until_waiting(api, teams, 2)
        clock.advance(timedelta(seconds=1))
        assert "expired" in str(wait.exception())
        assert api.finish(query).status == 403
        with pytest.raises(PermissionDenied, match="expired"):
            client.change([])


def test_a_stored_token_gains_nothing_by_being_the_servers_own(teams):
    secret = teams.secrets["ann"]
    with Server(port=0, token=secret).serving(teams.cluster) as at, Client(at.url, secret) as ann:
        assert ann.whoami().role == "user"
        teams.cluster.revoke_token(secret)
        with pytest.raises(PermissionDenied, match="revoked"):
            ann.nodes()


def test_a_stream_tells_nothing_after_its_token_has_expired(teams, api, clock):
    made = teams.cluster.create_token("operator", ttl=timedelta(minutes=1))
    headers, index = {"X-Nomad-Token": made.secret}, teams.cluster.index + 1
    stream = api.begin("GET", "event/stream", None, headers, namespace="*", index=index)
    until_waiting(api, teams, 1)
    clock.advance(timedelta(minutes=1))
    teams["ann"].submit(secret_job("later"))
    assert "later" not in api.finish(stream).text


@pytest.mark.parametrize(
    ("caller", "namespaces"),
    [("bob", {"", "vision"}), ("eve", {"", "speech"}), ("agent of a", {""})],
)
def test_a_stream_has_only_what_its_caller_may_see(teams, api, caller, namespaces):
    teams.cluster.set_node_eligibility("a", False)
    link, events = api.begin("GET", "event/stream", None, teams.headers(caller), namespace="*"), []
    with link.getresponse() as response:
        while not events or events[-1]["Type"] != "NodeEligibility":
            events += json.loads(response.readline()).get("Events", ())
    assert {each["Namespace"] for each in events} == namespaces
    assert (SECRET in json.dumps(events), events[-1]["Actor"]) == (caller == "bob", ACCOUNT)


def test_the_page_takes_any_token_as_a_password(teams, api):
    def page(caller):
        password = base64.b64encode(f"x:{teams.secrets[caller]}".encode()).decode()
        return api.send("GET", "/ui", None, {"Authorization": f"Basic {password}"})

    assert [page(each).status for each in ("ann", "eve", "revoked")] == [200, 200, 401]
    assert (SECRET in page("ann").text, SECRET in page("eve").text) == (True, False)
    assert "queued" in page("eve").text


def test_writes_that_arrive_together_keep_their_own_users(teams):
    with Server(port=0).serving(teams.cluster) as server, closing(http.Client(server.url)) as api:
        senders = {f"job-{n}": ("ann", "bob")[n // 2 % 2] for n in range(12)}
        with teams.cluster.batch():  # which holds the writer up
            bodies = {name: {"Job": http.job(name, Namespace="vision")} for name in senders}
            links = [
                api.begin("PUT", "jobs", bodies[k], teams.headers(v)) for k, v in senders.items()
            ]
        assert {api.finish(each).status for each in links} == {200}
    assert {name: teams.cluster.job(name, namespace="vision").user for name in senders} == senders
