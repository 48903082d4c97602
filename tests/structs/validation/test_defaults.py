"""What registration adds to a job: defaults, implicit constraints and Connect proxies."""

from datetime import timedelta

import pytest

from steppe.structs import Constraint, Lifecycle, Port, job_from_api
from steppe.structs.validation.job import prepare_job

CONSUL = "${attr.consul.version} semver >= 1.8.0"
DISCOVERY = "${attr.nomad.service_discovery} = true"
CHECK = {"Type": "tcp", "PortLabel": "http", "Interval": 10**10, "Timeout": 10**9}
BRIDGE = {"Networks": [{"Mode": "bridge"}]}
SIDECAR = {"SidecarService": {}}


def prepared(group=None, task=None, **fields):
    tasks = [{"Name": "app", "Driver": "exec"} | (task or {})]
    groups = [{"Name": "main", "Tasks": tasks} | (group or {})]
    job = prepare_job(job_from_api({"ID": "web", "TaskGroups": groups} | fields))
    assert prepare_job(job) == job, "registering a stored job again must add nothing"
    return job


def test_plain_job():
    job = prepared()
    assert (job.name, job.type, job.priority, job.datacenters) == ("web", "service", 50, ("*",))
    assert (job.namespace, job.node_pool) == ("default", "default")
    (group,) = job.groups
    assert (group.count, group.disk.size, group.constraints) == (1, 300, ())
    assert (group.tasks[0].resources.cpu, group.tasks[0].resources.memory) == (100, 300)


@pytest.mark.parametrize(
    ("kind", "restarts", "reschedule", "updates", "migrates"),
    [
        ("service", 2, (True, 0, timedelta(seconds=30)), True, True),
        ("batch", 3, (False, 1, timedelta(seconds=5)), False, False),
        ("system", 2, None, True, False),
        ("sysbatch", 3, None, False, False),
    ],
)
def test_policies_follow_the_type(kind, restarts, reschedule, updates, migrates):
    (group,) = prepared(Type=kind).groups
    policy = group.reschedule
    assert group.restart.attempts == group.tasks[0].restart.attempts == restarts
    assert (policy and (policy.unlimited, policy.attempts, policy.delay)) == reschedule
    assert (bool(group.update), bool(group.migrate)) == (updates, migrates)


def template(name, **fields):
    return {"EmbeddedTmpl": "x", "DestPath": name} | fields


@pytest.mark.parametrize(
    ("group", "task", "added"),
    [
        ({}, {"Vault": {}}, ["${attr.vault.version} semver >= 0.6.1"]),
        ({"Services": [{"Name": "a"}]}, {"Services": [{"Name": "b"}]}, [CONSUL]),
        ({"Services": [{"Provider": "nomad"}]}, {}, [DISCOVERY]),
        (
            {"Services": [{"Provider": "nomad", "Checks": [CHECK]}]},
            {},
            [DISCOVERY, "${attr.nomad.version} semver >= 1.4.0"],
        ),
        (
            {},
            {
                "KillSignal": "SIGTERM",
                "Templates": [
                    template("a", ChangeMode="signal", ChangeSignal="sigusr1"),
                    template("b", ChangeMode="signal"),
                    template("c", ChangeSignal="SIGUSR2"),
                ],
            },
            ["${attr.os.signals} set_contains SIGHUP,SIGTERM,SIGUSR1"],
        ),
        (
            BRIDGE,
            {},
            [
                f"${{attr.plugins.cni.version.{plugin}}} semver >= 0.4.0"
                for plugin in ("bridge", "firewall", "host-local", "loopback", "portmap")
            ],
        ),
    ],
)
def test_implicit_constraints(group, task, added):
    assert list(map(str, prepared(group, task).groups[0].constraints)) == added


@pytest.mark.parametrize(
    ("tool", "task"), [("vault", {"Vault": {}}), ("consul", {"Services": [{}]})]
)
def test_own_constraint_on_the_version_replaces_the_implicit_one(tool, task):
    own = {"LTarget": f"${{attr.{tool}.version}}", "Operand": "is_set"}
    (only,) = prepared({"Constraints": [own]}, task).groups[0].constraints
    assert only.operator == "is_set"


def test_only_registration_adds_constraints(harness):
    tasks = [{"Name": "app", "Driver": "exec", "Services": [{}]}]
    job = job_from_api({"ID": "web", "TaskGroups": [{"Name": "main", "Tasks": tasks}]})
    assert harness.state.upsert_job(job).groups[0].constraints == ()
    assert list(map(str, harness.submit(job).groups[0].constraints)) == [CONSUL]


@pytest.mark.parametrize(
    ("given", "name"), [("api", "api"), ("", "web-main"), ("${JOB}-api", "web-api")]
)
def test_sidecar_adds_a_task_and_a_port(given, name):
    (group,) = prepared(BRIDGE | {"Services": [{"Name": given, "Connect": SIDECAR}]}).groups
    _, proxy = group.tasks
    assert (proxy.name, proxy.driver) == (f"connect-proxy-{name}", "docker")
    assert (proxy.resources.cpu, proxy.resources.memory) == (250, 128)
    assert proxy.lifecycle == Lifecycle("prestart", sidecar=True)
    assert proxy.constraints == (Constraint("${attr.consul.grpc}", ">", "0"),)
    assert group.networks[0].ports == (Port(proxy.name, to=-1),)


@pytest.mark.parametrize(
    ("asked", "size"),
    [
        ({"CPU": 50}, (50, 0, 128)),
        ({"CPU": 0, "MemoryMB": 64}, (250, 0, 64)),
        ({"Cores": 1}, (0, 1, 128)),
    ],
)
def test_sidecar_task_overrides_the_proxy(asked, size):
    connect = SIDECAR | {"SidecarTask": {"Name": "", "Driver": "podman", "Resources": asked}}
    _, proxy = prepared(BRIDGE | {"Services": [{"Connect": connect}]}).groups[0].tasks
    resources = proxy.resources
    assert (proxy.driver, (resources.cpu, resources.cores, resources.memory)) == ("podman", size)


def test_gateway_is_a_main_task_and_native_connect_adds_none():
    gateway = {"Name": "edge", "Connect": {"Gateway": {"Ingress": {}}}}
    (proxy,) = prepared(BRIDGE | {"Services": [gateway], "Tasks": []}).groups[0].tasks
    assert (proxy.name, proxy.lifecycle) == ("connect-ingress-edge", None)
    native = {"PortLabel": "80", "Connect": {"Native": True}}
    assert len(prepared({"Services": [native]}).groups[0].tasks) == 1
