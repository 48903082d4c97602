"""Jobs to and from API JSON, sound and malformed."""

import json
import random
from datetime import timedelta

import pytest

from steppe import mock
from steppe.structs import InvalidJob, Job, Port, job_from_api, validate_job
from steppe.structs.codec.nomad_json import write
from steppe.structs.codec.packing import pack, unpack
from steppe.structs.validation.defaults import with_defaults
from steppe.structs.validation.job import prepare_job

SECOND = 10**9
RULE = {"LTarget": "${meta.rack}", "Operand": "regexp", "RTarget": "^r"}
CHECK = {"Type": "http", "Path": "/", "Interval": 9 * SECOND, "Timeout": SECOND}
TASK = {
    "Name": "app",
    "Driver": "docker",
    "Config": {"image": "app", "args": ["-n", 1], "labels": [{"a": None}]},
    "Env": {"A": "b"},
    "KillSignal": "SIGINT",
    "KillTimeout": 9 * SECOND,
    "Vault": {},
    "Services": [{"PortLabel": "http", "Checks": [CHECK | {"CheckRestart": {"Limit": 2}}]}],
    "Templates": [{"EmbeddedTmpl": "x", "DestPath": "a", "Wait": {"Min": 1, "Max": SECOND}}],
    "Artifacts": [{"GetterSource": "s", "GetterOptions": {"checksum": "md5:" + "0" * 32}}],
    "VolumeMounts": [{"Volume": "data", "Destination": "/data"}],
    "Actions": [{"Name": "dump", "Command": "dump"}],
    "Identities": [{"Name": "cloud"}],
    "LogConfig": {"MaxFiles": 2},
    "Resources": {
        "Cores": 2,
        "MemoryMaxMB": 900,
        "SecretsMB": 5,
        "Devices": [{"Name": "gpu", "Affinities": [RULE | {"Weight": -5}]}],
    },
}
SIDECAR = {"SidecarService": {}, "SidecarTask": {"Resources": {"CPU": 50}}}
GROUP = {
    "Name": "main",
    "Count": 2,
    "Scaling": {"Min": 1, "Max": 5},
    "Networks": [
        {
            "Mode": "bridge",
            "ReservedPorts": [{"Label": "ssh", "Value": 2222, "To": 22}],
            "DynamicPorts": [{"Label": "http"}],
        }
    ],
    "Services": [{"Name": "api", "PortLabel": "9000", "Connect": SIDECAR}],
    "Volumes": {"data": {"Type": "host", "Source": "data"}},
    "Disconnect": {"LostAfter": 60 * SECOND},
    "ReschedulePolicy": {"Delay": 9 * SECOND},
    "RestartPolicy": {"Attempts": 1},
    "Tasks": [TASK, {"Name": "init", "Driver": "exec", "Lifecycle": {"Hook": "prestart"}}],
}
SHARED = {
    "ID": "web",
    "Priority": 60,
    "Datacenters": ["eu-*"],
    "Meta": {"owner": "ops"},
    "Constraints": [RULE],
    "Spreads": [{"Attribute": "${meta.rack}", "SpreadTarget": [{"Value": "r1", "Percent": 50}]}],
    "TaskGroups": [GROUP],
}
SERVICE = SHARED | {"Type": "service", "Update": {"Canary": 1}, "Migrate": {"MaxParallel": 2}}
BATCH = SHARED | {
    "Type": "batch",
    "Periodic": {"Spec": "0 3 * * *", "TimeZone": "UTC"},
    "ParameterizedJob": {"MetaRequired": ["a"]},
}
JOBS = {
    "service": prepare_job(job_from_api(SERVICE)),
    "batch": prepare_job(job_from_api(BATCH)),
    "system": with_defaults(mock.system_job()),
    "sysbatch": with_defaults(mock.sysbatch_job()),
}


def paths(plain):
    with pytest.raises(InvalidJob) as caught:
        validate_job(job_from_api(plain))
    return [fault.path for fault in caught.value.faults]


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_round_trip(job):
    assert job_from_api(json.loads(json.dumps({"Job": write(job)}))) == job


def test_what_only_an_executor_reads_is_kept_whole():
    (task, *_) = write(JOBS["service"])["TaskGroups"][0]["Tasks"]
    kept = ["Config", "Vault", "Services", "Templates", "Artifacts", "Actions", "LogConfig"]
    assert {key: task[key] for key in kept} == {key: TASK[key] for key in kept}


def test_keys_take_any_case_and_null_means_the_default():
    job = job_from_api({"job": {"id": "web", "NODEPOOL": "gpu", "Priority": None, "Name": ""}})
    assert job == Job(id="web", node_pool="gpu")


def test_what_the_store_sets_is_ignored():
    assert job_from_api({"ID": "web", "Version": 7, "Status": "dead", "Other": 1}) == Job(id="web")


def test_blocks_are_layered_field_by_field():
    (group,) = job_from_api(
        SERVICE | {"TaskGroups": [GROUP | {"Update": {"MaxParallel": 3}}]}
    ).groups
    assert (group.update.canary, group.update.max_parallel, group.migrate.max_parallel) == (1, 3, 2)
    assert (group.reschedule.delay, group.reschedule.unlimited) == (timedelta(seconds=9), True)
    assert (group.tasks[0].restart.attempts, group.tasks[0].restart.mode) == (1, "fail")
    assert group.networks[0].ports == (Port("ssh", 2222, 22), Port("http"))


def test_count_defaults_to_the_scaling_minimum():
    assert job_from_api({"TaskGroups": [{"Scaling": {"Min": 3}}]}).groups[0].count == 3


def test_every_wrong_type_is_reported_with_its_path():
    task = {"Env": {"A": [1]}, "Resources": {"CPU": "500", "MemoryMB": 2**70}, "Leader": 1}
    plain = {"ID": 7, "Type": "daemon", "Datacenters": "dc1", "TaskGroups": [3, {"Tasks": [task]}]}
    inside = ["env.A", "resources.cpu", "resources.memory", "leader"]
    outside = ["id", "type", "datacenters", "groups[0]"]
    assert paths(plain) == outside + [f"groups[1].tasks[0].{each}" for each in inside]


def nested(depth, wrap):
    value = 1
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("key", ["Config", "Vault"])
def test_nesting_is_limited(key):
    def job(depth):
        task = TASK | {key: nested(depth, lambda inner: {"a": inner})}
        return SERVICE | {"TaskGroups": [GROUP | {"Tasks": [task]}]}

    validate_job(job_from_api(job(90)))
    assert len(paths(job(101))) == len(paths(job(5000))) == 1


JUNK = [
    *(None, True, 0, -1, 2**31, 2**63 - 1, -(2**63) + 1, 2**64, 10**400, 10**5000),
    *(0.5, 1e308, float("inf"), float("nan")),
    *("", "x", "\0", "\ud800", "${", "9" * 5000, "\N{SUPERSCRIPT TWO}", "../" * 9, "\n"),
    *([], [None], [[]], [{}], ["\udfff"], {}, {"": {}}, {"\ud800": 1}, {"\ud800": {}}, {"a": [1]}),
    nested(3000, lambda inner: [inner]),
    nested(3000, lambda inner: {"Name": inner}),
]


def places(plain, path=()):
    yield path
    if isinstance(plain, dict | list):
        for key, each in plain.items() if isinstance(plain, dict) else enumerate(plain):
            yield from places(each, (*path, key))


def replaced(plain, path, value):
    if not path:
        return value
    changed = plain.copy()
    changed[path[0]] = replaced(plain[path[0]], path[1:], value)
    return changed


def is_refused(plain):
    """Any other exception fails the test, as does a job or an error that cannot be written."""
    try:
        job = prepare_job(job_from_api(plain))
    except InvalidJob as error:
        return bool(str(error).encode() and error.faults)
    assert unpack(pack(job), Job) == job
    assert job_from_api(json.loads(json.dumps(write(job), allow_nan=False))) == job
    return False


@pytest.mark.parametrize(
    "sound", [SERVICE, BATCH, write(JOBS["service"])], ids=["service", "batch", "stored"]
)
def test_malformed_json_is_refused_or_stored_whole(sound):
    dice, spots = random.Random(1), list(places(sound))
    outcomes = [
        is_refused(replaced(sound, dice.choice(spots), dice.choice(JUNK))) for _ in range(500)
    ]
    assert 50 < outcomes.count(False) < outcomes.count(True)
