"""Every route, with every kind of token."""

import re

import pytest

from steppe.api.app import App
from steppe.api.guard import Guard
from steppe.api.runtime import Runtime
from steppe.structs.codec.nomad_json import write
from support.teams import AGENTS, CALLERS, INVALID, MEMBERS, SECRET, STRANGERS, USERS

OWN_AGENT = AGENTS[1:]
WHO_MAY = {
    CALLERS: "GET agent/health, GET status/leader",
    (*USERS, *AGENTS): """GET /, GET status/peers, GET regions, GET agent/members, GET agent/self,
        PUT jobs/parse, PUT system/reconcile/summaries, POST call-outcome, POST call/{id},
        GET vars, GET services, GET service/{id}, GET allocation/{id}/services, GET quotas,
        GET job/{id}/services, GET job/{id}/actions, GET client/stats, GET allocation/{id}/checks,
        GET client/allocation/{id}/stats, GET client/allocation/{id}/checks, ANY client/{rest},
        ANY acl/{rest}, ANY volume/csi/{id}/create, ANY volume/csi/{id}/delete,
        ANY volume/csi/{id}/detach, ANY volume/host/create""",
    USERS: """GET /ui, GET /ui/, GET /ui/jobs, GET /ui/jobs/{id}, GET /ui/nodes, GET /ui/nodes/{id},
        GET /ui/queues, GET /ui/queues/{id}, GET /metrics, GET metrics, GET nodes, GET namespaces,
        GET node/pools, GET node/pool/{id}, GET node/pool/{id}/nodes, GET queues, GET queue/{id},
        GET topologies, GET topology/{id}, GET plugins, GET plugin/csi/{id},
        GET operator/scheduler/configuration, GET scaling/policy/{id}, GET usage""",
    (*USERS, *OWN_AGENT): "GET node/{id}, GET node/{id}/allocations",
    (*MEMBERS, *OWN_AGENT): "GET allocation/{id}",
    (*MEMBERS, AGENTS[0]): "GET volume/host/{id}",  # for another node's agent there is none
    MEMBERS: """GET event/stream, GET namespace/{id}, GET node/pool/{id}/jobs, GET jobs,
        GET job/{id}, GET job/{id}/summary, GET job/{id}/versions, GET job/{id}/submission,
        GET job/{id}/allocations, GET job/{id}/evaluations, GET job/{id}/deployments,
        GET job/{id}/deployment, GET job/{id}/scale, GET job/{id}/explain, GET scaling/policies,
        GET job/{id}/expected-start,
        GET allocations, GET evaluations, GET evaluations/count, GET evaluation/{id},
        GET evaluation/{id}/allocations, GET deployments, GET deployment/{id},
        GET deployment/allocations/{id}, GET volumes, GET volume/csi/{id},
        GET client/fs/logs/{id}, GET job/{id}/elements, PUT search""",
    MEMBERS[:1]: """PUT jobs, PUT job/{id}, DELETE job/{id}, PUT job/{id}/plan, PUT validate/job,
        PUT job/{id}/evaluate, PUT job/{id}/revert, PUT job/{id}/stable, PUT job/{id}/scale,
        PUT job/{id}/versions/{name}/tag, DELETE job/{id}/versions/{name}/tag,
        PUT job/{id}/dispatch, PUT job/{id}/periodic/force, PUT allocation/{id}/stop,
        PUT deployment/promote/{id}, PUT deployment/pause/{id}, PUT deployment/fail/{id},
        PUT deployment/allocation-health/{id}, PUT allocation/{id}/cancel, PUT job/{id}/retry,
        PUT job/{id}/hold, PUT job/{id}/release""",
    OWN_AGENT: "PUT nodes, PUT node/{id}/status, PUT allocations/status",
    AGENTS[:1]: "DELETE volume/host/{id}",  # likewise
    (): """PUT namespace, PUT namespace/{id}, DELETE namespace/{id}, PUT node/pools,
        PUT node/pool/{id}, DELETE node/pool/{id}, PUT node/{id}/eligibility, PUT node/{id}/drain,
        PUT nodes/windows, PUT nodes/windows/cancel, PUT node/{id}/device,
        PUT node/{id}/evaluate, PUT node/{id}/purge, PUT queues, PUT queue/{id}, DELETE queue/{id},
        PUT topology/{id}, DELETE topology/{id}, GET capacity, PUT capacity, GET capacity/plan,
        DELETE capacity/array/{id}, DELETE capacity/region/{id}, PUT capacity/node/{id}/keep-alive,
        PUT volume/csi/{id}, DELETE volume/csi/{id}, PUT volume/host/register,
        PUT operator/scheduler/configuration, PUT system/gc""",
}
"""Beside operators, when a request is about Ann's work."""
ROUTES = {each.strip(): {*who, "operator"} for who, v in WHO_MAY.items() for each in v.split(",")}


@pytest.mark.sqlite  # on PostgreSQL, a Runtime that never runs would keep its lease
def test_every_route_is_listed(cluster):
    runtime, served = Runtime(cluster, "127.0.0.1:4646", None), set()
    for path in App(runtime, Guard(runtime, None, ()))._router:
        method = "ANY" if {"GET", "PUT"} <= {*path.methods} else next(iter(path.methods))
        served.add(f"{method} {path.template.removeprefix('/v1/').replace(':path', '')}")
    assert served == ROUTES.keys()


def path_for(teams, template):
    alloc = teams.alloc
    ids = {
        "(client/)?allocation/|client/fs/": alloc.id,
        "evaluation/": alloc.eval_id,
        "deployment/": alloc.deployment_id,
        "node/pool/": "default",
        "node/|/ui/nodes/": "b",
        "namespace/": "vision",
        "queue/|/ui/queues/": "shared",
        "topology/": "racks",
        "volume/csi/": "data",
        "volume/host/": teams.host_volume.id,
        "plugin/": "ebs",
        "": "train",
    }
    key = next(key for start, key in ids.items() if re.match(start, template))
    return template.format(id=key, name="best", rest="x")


def body_for(teams, template):
    entry = {"name": "b", "cpu": 4000, "cores": 4, "memory": 8192, "disk": 100_000}
    return {
        **{
            key: {"Job": write(teams.update)}
            for key in ["jobs", "job/{id}", "job/{id}/plan", "validate/job"]
        },
        **{key: {"Name": "new"} for key in ["namespace", "node/pools"]},
        **{key: {"JobVersion": 0} for key in ["job/{id}/revert", "job/{id}/stable"]},
        "job/{id}/scale": {"Target": {"Group": "main"}, "Message": "hello"},
        "jobs/parse": {"JobHCL": 'job "x" {}'},
        "deployment/promote/{id}": {"All": True},
        "deployment/allocation-health/{id}": {"HealthyAllocationIDs": [teams.alloc.id]},
        "allocations/status": {"Allocs": [{"ID": teams.alloc.id, "ClientStatus": "running"}]},
        "nodes": {"Nodes": [entry]},
        **{key: {"Nodes": ["b"]} for key in ["nodes/windows", "nodes/windows/cancel"]},
        "node/{id}/device": {"Card": "g0", "Disabled": True},
        "node/{id}/status": {"Status": "ready"},
        "node/{id}/eligibility": {"Eligibility": "ineligible"},
        "capacity": {"Cluster": {"MaxCount": 1}},
        "queues": {"Queues": [{"Name": "new"}]},
        "volume/csi/{id}": {"Volumes": [{"ID": "data", "PluginID": "ebs"}]},
        "volume/host/register": {"Volume": {"Name": "new", "NodeID": "b", "HostPath": "/x"}},
    }.get(template, {})


@pytest.fixture
def send(teams, api, rehearsed):
    def ask(caller, route, namespace):
        method, template = route.replace("ANY", "POST").split()
        body = body_for(teams, template) if method == "PUT" else None
        query = {"namespace": namespace} | ({"type": "csi"} if template == "volumes" else {})
        query |= {"task": "app", "type": "stdout"} if "logs" in template else {}
        method = "HEAD" if template == "event/stream" else method  # its body has its own test
        reply = api.send(method, path_for(teams, template), body, teams.headers(caller), **query)
        assert reply.status != 500, (caller, route)
        assert teams.leaks(caller, f"{reply.text} {reply.headers}") == [], (caller, route)
        return reply

    return ask


def test_each_route_is_for_whom_it_is_listed(send):
    told, wrong = set(), {}
    for route, expected in ROUTES.items():
        replies = {each: send(each, route, "vision") for each in CALLERS}
        passed = {k for k, reply in replies.items() if reply.status not in (401, 403)}
        wrong |= (
            {route: {k: replies[k][:2] for k in passed ^ expected}} if passed != expected else {}
        )
        told |= {k for k, reply in replies.items() if SECRET in reply.text}
    assert wrong == {}
    assert told == {*CALLERS} - {*STRANGERS}


@pytest.mark.parametrize("namespace", ["*", "speech"])
def test_no_other_namespace_leads_to_the_secret(send, namespace):
    send("operator", "GET node/{id}/allocations", namespace)  # which the server then keeps
    for route in ROUTES:
        for caller in sorted({*STRANGERS} - {*INVALID}):
            reply = send(caller, route, namespace)
            if route in ("GET jobs", "GET allocations", "GET evaluations", "GET namespaces"):
                assert "vision" not in reply.text
                assert (reply.status == 200) == (caller in USERS)
