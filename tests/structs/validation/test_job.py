"""Each rule for which a job is refused, with its path, and what is close to a rule but sound."""

import pytest

from steppe.structs import InvalidJob, job_from_api, validate_job

S, MINUTE = 10**9, 60 * 10**9
G, T = "groups[0].", "groups[0].tasks[0]."
APP = {"Name": "app", "Driver": "exec"}
MAIN = {"Name": "main", "Tasks": [APP]}
HTTP = {"Networks": [{"DynamicPorts": [{"Label": "http"}]}]}
BRIDGE = {"Networks": [{"Mode": "bridge"}]}
CSI = {"Type": "csi", "AccessMode": "single-node-writer", "AttachmentMode": "file-system"}
TIMES = {"Interval": 10 * S, "Timeout": 2 * S}


def faults(job=None, group=None, task=None):
    main = MAIN | {"Tasks": [APP | (task or {})]} | (group or {})
    try:
        validate_job(job_from_api({"ID": "web", "TaskGroups": [main]} | (job or {})))
    except InvalidJob as error:
        return [fault.path for fault in error.faults]
    return []


def under(prefix, path):
    """The paths that a table row expects. None means that the row is sound."""
    return [] if path is None else [(prefix + path).rstrip(".")]


def rule(attribute="${meta.x}", operator="=", value="1", **more):
    return {"LTarget": attribute, "Operand": operator, "RTarget": value} | more


def test_error_lists_every_fault_in_words():
    task = APP | {"Resources": {"MemoryMB": 5}, "Constraints": [rule(operator="regex")]}
    job = job_from_api({"ID": "train", "TaskGroups": [MAIN | {"Count": -1, "Tasks": [task]}]})
    with pytest.raises(InvalidJob) as caught:
        validate_job(job)
    assert str(caught.value).splitlines() == [
        'job "train" has 3 problems',
        "  groups[0].count: must be 0 or more, got -1",
        "  groups[0].tasks[0].resources.memory: must be 10 or more, got 5",
        f'  {T}constraints[0].operator: "regex" is unknown; did you mean "regexp"?',
    ]


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"ID": ""}, "id"),
        ({"ID": "a b"}, "id"),
        ({"ID": "a\0"}, "id"),
        ({"ID": "x" * 255}, None),
        ({"ID": "\N{LATIN SMALL LETTER E WITH ACUTE}" * 128}, "id"),
        ({"Priority": 0}, "priority"),
        ({"Priority": 101}, "priority"),
        ({"Datacenters": []}, None),
        ({"Datacenters": ["dc1", ""]}, "datacenters[1]"),
        ({"TaskGroups": []}, "groups"),
        ({"TaskGroups": [MAIN, MAIN]}, "groups"),
        ({"TaskGroups": [MAIN | {"Name": f"g{n}"} for n in range(1001)]}, "groups"),
        ({"TaskGroups": [MAIN | {"Name": name, "Count": 50_001} for name in "ab"]}, "groups"),
        ({"Meta": {"notes": "x" * 4 * 2**20}}, ""),
        ({"Type": "system", "Affinities": [rule()]}, "affinities"),
        ({"Type": "system", "Spreads": [{"Attribute": "${meta.x}"}]}, "spreads"),
        ({"Type": "sysbatch", "Affinities": [rule()]}, None),
        ({"Periodic": {"Spec": "@daily"}}, "periodic"),
        ({"ParameterizedJob": {}}, "parameterized"),
    ],
)
def test_job(fields, path):
    assert faults(job=fields) == under("", path)


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"Periodic": {"Specs": ["@daily", "0 0 L * ?", "0 */5 * * * * 2030"]}}, None),
        ({"Periodic": {}}, "periodic.crons"),
        ({"Periodic": {"Spec": "61 * * * *"}}, "periodic.crons[0]"),
        ({"Periodic": {"Spec": "* * *"}}, "periodic.crons[0]"),
        ({"Periodic": {"Spec": "* * * * * daily"}}, "periodic.crons[0]"),
        ({"Periodic": {"Spec": "@daily", "Specs": ["@daily"]}}, "periodic"),
        ({"Periodic": {"Spec": "@daily", "TimeZone": "Mars/Base"}}, "periodic.time_zone"),
        ({"ParameterizedJob": {"Payload": "maybe"}}, "parameterized.payload"),
        (
            {"ParameterizedJob": {"MetaRequired": ["a"], "MetaOptional": ["a"]}},
            "parameterized.meta_optional",
        ),
    ],
)
def test_launch(fields, path):
    assert faults(job={"Type": "batch"} | fields) == under("", path)


@pytest.mark.parametrize(
    ("constraint", "path"),
    [
        (rule(operator="like"), "operator"),
        (rule(attribute=""), "attribute"),
        (rule(attribute="${node.rack}"), "attribute"),
        (rule(attribute="plain", value="${meta.x}"), None),
        (rule(value=""), "value"),
        (rule(operator="set_contains", value=""), "value"),
        (rule(operator="is_set"), "value"),
        (rule(operator="regexp", value=""), None),
        *((rule(operator="regexp", value=each), "value") for each in ("(", r"(a)\1", "(?=a)")),
        (rule(operator="version", value="~> 1.2, != 1.5"), None),
        (rule(operator="version", value="1.2.x"), "value"),
        (rule(operator="semver", value="~> 1.2"), "value"),
        (rule("", "distinct_hosts", ""), None),
        (rule("", "distinct_property", ""), "attribute"),
        (rule(operator="distinct_property", value="0"), "value"),
    ],
)
def test_constraint(constraint, path):
    assert faults(job={"Constraints": [constraint]}) == under("constraints[0].", path)
    assert faults(group={"Constraints": [constraint]}) == under(f"{G}constraints[0].", path)


@pytest.mark.parametrize(
    ("affinity", "path"),
    [
        (rule(Weight=-100), None),
        (rule(attribute="${node.rack}"), None),
        (rule(attribute=""), "attribute"),
        (rule(Weight=0), "weight"),
        (rule(Weight=101), "weight"),
        (rule(operator="is_set", value=""), "operator"),
        (rule(operator="distinct_hosts"), "operator"),
    ],
)
def test_affinity(affinity, path):
    assert faults(task={"Affinities": [affinity]}) == under(f"{T}affinities[0].", path)


def targets(*pairs):
    return {"SpreadTarget": [{"Value": value, "Percent": percent} for value, percent in pairs]}


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        (targets(("a", 100), ("b", 0)), None),
        (targets(("a", 60), ("b", 41)), "targets"),
        (targets(("a", 1), ("a", 1)), "targets"),
        (targets(("a", -1)), "targets[0].percent"),
        ({"Weight": 0}, "weight"),
        ({"Attribute": ""}, "attribute"),
    ],
)
def test_spread(fields, path):
    spreads = [{"Attribute": "${meta.x}"} | fields]
    assert faults(job={"Spreads": spreads}) == under("spreads[0].", path)


def limited(attempts, interval, function):
    fields = {"Attempts": attempts, "Interval": interval * S, "DelayFunction": function}
    return {"ReschedulePolicy": fields | {"Unlimited": False, "MaxDelay": 120 * S}}


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"Name": ""}, "name"),
        ({"Count": 100_000}, None),
        ({"Count": 100_001}, "count"),
        ({"Count": 5, "Scaling": {"Max": 3}}, "count"),
        ({"Count": 1, "Scaling": {"Min": 2}}, "count"),
        ({"EphemeralDisk": {"SizeMB": 10}}, None),
        ({"EphemeralDisk": {"SizeMB": 9}}, "disk.size"),
        ({"ShutdownDelay": -S}, "shutdown_delay"),
        ({"Tasks": []}, "tasks"),
        ({"Tasks": [APP, APP]}, "tasks"),
        ({"Tasks": [APP | {"Name": f"t{n}"} for n in range(101)]}, "tasks"),
        ({"Tasks": [APP | {"Name": name, "Leader": True} for name in "ab"]}, "tasks"),
        ({"RestartPolicy": {"Mode": "retry"}}, "restart.mode"),
        ({"RestartPolicy": {"Attempts": 5, "Interval": MINUTE}}, "restart.interval"),
        ({"ReschedulePolicy": {"Attempts": 3}}, "reschedule.attempts"),
        ({"ReschedulePolicy": {"Delay": S // 2}}, "reschedule.delay"),
        ({"ReschedulePolicy": {"MaxDelay": S}}, "reschedule.max_delay"),
        ({"ReschedulePolicy": {"DelayFunction": "linear"}}, "reschedule.delay_function"),
        (limited(3, 90, "constant"), None),
        (limited(3, 89, "constant"), "reschedule.interval"),
        (limited(3, 121, "exponential"), None),
        (limited(3, 119, "exponential"), "reschedule.interval"),
        (limited(6, 240, "fibonacci"), None),
        (limited(6, 239, "fibonacci"), "reschedule.interval"),
        ({"Update": {"AutoPromote": True}}, "update.auto_promote"),
        ({"Update": {"HealthCheck": "none"}}, "update.health_check"),
        ({"Update": {"Stagger": 0}}, "update.stagger"),
        ({"Update": {"MinHealthyTime": 5 * MINUTE}}, "update.healthy_deadline"),
        ({"Update": {"HealthyDeadline": 10 * MINUTE}}, "update.progress_deadline"),
        ({"Migrate": {"MinHealthyTime": 5 * MINUTE}}, None),
        ({"Migrate": {"MinHealthyTime": 6 * MINUTE}}, "migrate.healthy_deadline"),
        ({"Disconnect": {"Reconcile": "newest"}}, "disconnect.reconcile"),
        (
            {"Disconnect": {"LostAfter": S, "StopOnClientAfter": S}},
            "disconnect.stop_on_client_after",
        ),
    ],
)
def test_group(fields, path):
    assert faults(group=fields) == under(G, path)


def volume(**fields):
    return {"Volumes": {"v": {"Source": "data"} | fields}}


@pytest.mark.parametrize(
    ("kind", "fields", "path"),
    [
        ("system", {"Count": 2}, "count"),
        ("sysbatch", {"Count": 2}, None),
        ("system", {"ReschedulePolicy": {"Attempts": 0}}, "reschedule"),
        ("batch", {"Update": {"MaxParallel": 1}}, "update"),
        ("batch", {"Migrate": {}}, "migrate"),
        ("system", {"Disconnect": {"StopOnClientAfter": S}}, "disconnect.stop_on_client_after"),
        ("sysbatch", volume(PerAlloc=True), 'volumes["v"].per_alloc'),
    ],
)
def test_group_of_another_type(kind, fields, path):
    assert faults(job={"Type": kind}, group=fields) == under(G, path)


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        (volume(Type="nfs"), "type"),
        (volume(Source=""), "source"),
        (volume(AccessMode="multi-node-multi-writer"), "access_mode"),
        (volume(AccessMode="single-node-reader-only"), "read_only"),
        (volume(MountOptions={"FSType": "xfs"}), "mount_options"),
        (volume(PerAlloc=True, Sticky=True), "per_alloc"),
        (volume(PerAlloc=True) | {"Update": {"Canary": 1}}, "per_alloc"),
        (volume(**CSI, MountOptions={"FSType": "xfs"}), None),
        (volume(**CSI | {"AttachmentMode": ""}), "attachment_mode"),
        (volume(**CSI, Sticky=True), "sticky"),
        (volume(**CSI, PerAlloc=True) | {"Count": 2}, None),
        *(
            (volume(**CSI | {"AccessMode": mode}, ReadOnly=read_only) | {"Count": 2}, path)
            for mode, read_only, path in [
                ("single-node-reader-only", True, "access_mode"),
                ("single-node-writer", False, "access_mode"),
                ("multi-node-reader-only", True, None),
                ("multi-node-single-writer", True, None),
                ("multi-node-single-writer", False, "access_mode"),
                ("multi-node-multi-writer", False, None),
            ]
        ),
    ],
)
def test_volume(fields, path):
    assert faults(group=fields) == under(f'{G}volumes["v"].', path)


def ports(*each, **fields):
    numbered = [{"Label": f"p{n}", "Value": 80} | port for n, port in enumerate(each)]
    return {"ReservedPorts": numbered} | fields


@pytest.mark.parametrize(
    ("network", "path"),
    [
        ({"Mode": "brigde"}, "[0].mode"),
        (ports({"Value": 65536}), "[0].ports[0].static"),
        (ports({"To": -2}), "[0].ports[0].to"),
        (ports({"Label": ""}), "[0].ports[0].label"),
        (ports({}, {}), ""),
        (ports({}, {"Label": "p0", "Value": 81}), ""),
        (ports({}, {"HostNetwork": "wan"}, {"IgnoreCollision": True}), None),
        (ports({"IgnoreCollision": True}, Mode="bridge"), "[0].ports[0].ignore_collision"),
    ],
)
def test_network(network, path):
    assert faults(group={"Networks": [network]}) == under(f"{G}networks", path)


def test_port_label_is_not_shared_by_a_group_and_its_task():
    assert faults(group=HTTP, task={"Resources": HTTP}) == [f"{G}networks"]


def gpu(**fields):
    return {"Devices": [{"Name": "gpu"} | fields]}


@pytest.mark.parametrize(
    ("resources", "path"),
    [
        ({"CPU": 1, "MemoryMB": 10, "MemoryMaxMB": -1}, None),
        ({"CPU": 0, "Cores": 2}, None),
        ({"CPU": 0}, "cpu"),
        ({"CPU": 2**31}, "cpu"),
        ({"CPU": 100, "Cores": 1}, "cpu"),
        ({"MemoryMB": 0}, "memory"),
        ({"MemoryMaxMB": 299}, "memory_max"),
        ({"DiskMB": 5}, "disk"),
        ({"SecretsMB": 301}, "secrets"),
        (gpu(Name=""), "devices[0].name"),
        (gpu(Count=0), "devices[0].count"),
        (gpu(Constraints=[rule("${device.attr.memory}")]), None),
        (gpu(Constraints=[rule()]), "devices[0].constraints[0].attribute"),
        (gpu(Constraints=[rule(operator="distinct_hosts")]), "devices[0].constraints[0].operator"),
    ],
)
def test_resources(resources, path):
    assert faults(task={"Resources": resources}) == under(f"{T}resources.", path)


def template(**fields):
    return {"Templates": [{"EmbeddedTmpl": "x", "DestPath": "local/a"} | fields]}


def artifact(**fields):
    return {"Artifacts": [{"GetterSource": "s"} | fields]}


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"Name": "a/b"}, "name"),
        ({"Name": "alloc"}, "name"),
        ({"Driver": ""}, "driver"),
        ({"Lifecycle": {"Hook": "prestart"}}, None),
        ({"Lifecycle": {"Hook": "before"}}, "lifecycle.hook"),
        ({"KillTimeout": -S}, "kill_timeout"),
        ({"KillTimeout": 11 * MINUTE}, "kill_timeout"),
        ({"RestartPolicy": {"Attempts": 10, "Interval": MINUTE}}, None),
        ({"RestartPolicy": {"Attempts": -1}}, "restart.attempts"),
        ({"Constraints": [rule(operator="distinct_property")]}, "constraints[0].operator"),
        (template(DestPath="../alloc/a"), None),
        (template(DestPath="/etc/a"), None),
        (template(DestPath=""), "templates[0].destination"),
        (template(DestPath="a/../../../b"), "templates[0].destination"),
        (template(DestPath=7), "templates[0].destination"),
        (template(EmbeddedTmpl=""), "templates[0]"),
        (template(ChangeMode="reload"), "templates[0].change_mode"),
        (template(ChangeMode="signal", Envvars=True), "templates[0].change_mode"),
        (template(ChangeMode="script"), "templates[0].change_script"),
        (template(Perms="999"), "templates[0].perms"),
        (template(Wait={"Min": 5 * S, "Max": S}), "templates[0].wait.min"),
        ({"Templates": template()["Templates"] * 2}, "templates"),
        ({"Templates": "a.tpl"}, "templates"),
        ({"Templates": ["a.tpl"]}, "templates[0]"),
        (artifact(GetterSource=""), "artifacts[0].source"),
        (artifact(GetterMode="zip"), "artifacts[0].mode"),
        (artifact(RelativeDest="../../a"), "artifacts[0].destination"),
        (artifact(GetterOptions={"checksum": "sha256:${SUM}"}), None),
        (artifact(GetterOptions={"checksum": "sha256:abcd"}), "artifacts[0].options.checksum"),
        ({"LogConfig": {"MaxFiles": 0}}, "logs.max_files"),
        ({"LogConfig": {"MaxFileSizeMB": 29}}, None),
        ({"LogConfig": {"MaxFileSizeMB": 30}}, "logs"),
        ({"VolumeMounts": [{"Volume": "v", "PropagationMode": "private"}]}, None),
        ({"VolumeMounts": [{"Volume": "w"}]}, "volume_mounts[0].volume"),
        (
            {"VolumeMounts": [{"Volume": "v", "SELinuxLabel": "q"}]},
            "volume_mounts[0].selinux_label",
        ),
        ({"DispatchPayload": {"File": "../../../a"}}, "dispatch_payload.file"),
        ({"CSIPluginConfig": {"Type": "node"}}, "csi_plugin.id"),
        ({"Actions": [{"Name": "a b", "Command": "x"}]}, "actions[0].name"),
        ({"Actions": [{"Name": "a", "Command": "x"}] * 2}, "actions"),
        ({"Identities": [{"Name": "a b"}]}, "identities[0].name"),
        ({"Identity": {"ChangeMode": "signal"}}, "identity.change_signal"),
        ({"Vault": {"ChangeMode": "reload"}}, "vault.change_mode"),
    ],
)
def test_task(fields, path):
    assert faults(group=volume(), task=fields) == under(T, path)


def checked(kind, **fields):
    return {"PortLabel": "http", "Checks": [{"Type": kind} | TIMES | fields]}


def both(path):
    return path, path


@pytest.mark.parametrize(
    ("service", "in_group", "in_task"),
    [
        ({"Name": "${NOMAD_JOB_NAME}-api", "PortLabel": "http"}, *both(None)),
        ({"Name": "my_api"}, *both("name")),
        ({"Name": "a" * 64}, *both("name")),
        ({"Provider": "dns"}, *both("provider")),
        ({"OnUpdate": "wait"}, *both("on_update")),
        ({"PortLabel": "htp"}, None, "port"),
        ({"PortLabel": "8080"}, None, "port"),
        ({"PortLabel": "8080", "AddressMode": "driver"}, "address_mode", None),
        ({"AddressMode": "alloc"}, None, "address_mode"),
        ({"AddressMode": "host", "Address": "a.example"}, *both("address_mode")),
        ({"TaskName": "other"}, None, "task"),
        ({"PortLabel": "http", "Connect": {"Native": True}}, None, "connect"),
        ({"Connect": {"Native": True}}, "port", "connect"),
        ({"Connect": {}}, *both("connect")),
        (checked("TCP"), *both(None)),
        (checked("ping"), *both("checks[0].type")),
        (checked("grpc") | {"Provider": "nomad"}, *both("checks[0].type")),
        (checked("http"), *both("checks[0].path")),
        (checked("http", Path="http://a.example/"), *both("checks[0].path")),
        (checked("tcp", Interval=None), *both("checks[0].interval")),
        (checked("tcp", Timeout=S // 2), *both("checks[0].timeout")),
        (checked("tcp", Expose=True), *both("checks[0].expose")),
        (checked("tcp", InitialStatus="up"), *both("checks[0].initial_status")),
        (checked("tcp") | {"PortLabel": ""}, *both("checks[0].port")),
        (checked("tcp", PortLabel="htp"), None, "checks[0].port"),
        (
            checked("tcp", OnUpdate="ignore", CheckRestart={"Limit": 1}),
            *both("checks[0].on_update"),
        ),
        (checked("script", TaskName="app"), *both("checks[0].command")),
        (checked("script", Command="x"), "checks[0].task", None),
    ],
)
def test_service(service, in_group, in_task):
    services = {"Services": [service]}
    assert faults(group=HTTP | services) == under(f"{G}services[0].", in_group)
    assert faults(group=HTTP, task=services) == under(f"{T}services[0].", in_task)


def sidecar(**fields):
    return {"Services": [{"Connect": {"SidecarService": {}}} | fields]}


@pytest.mark.parametrize(
    ("fields", "path"),
    [
        ({"Services": [{"Name": "a"}, {"Name": "a", "PortLabel": "http"}]}, None),
        ({"Services": [{"Name": "a"}, {"Name": "a"}]}, ""),
        ({"Services": [{"Name": "a"}, {"Name": "b", "Provider": "nomad"}]}, ""),
        ({"Name": "my_group", "Services": [{}]}, "[0].name"),
        (sidecar(), "[0].connect"),
        (HTTP | sidecar(), "[0].connect"),
        (BRIDGE | sidecar(Provider="nomad"), "[0].connect"),
        (BRIDGE | sidecar(**checked("tcp")), "[0].checks[0].type"),
        (
            BRIDGE | sidecar(Connect={"SidecarService": {}, "SidecarTask": {"Driver": 1}}),
            "[0].connect.sidecar_task.driver",
        ),
    ],
)
def test_services_of_a_group(fields, path):
    assert faults(group=fields) == under(f"{G}services", path)
