import io
import json
import subprocess
import sys

import pytest

from steppe.jobspec import load_job, parse_job, read_job
from steppe.jobspec.job_schema import JOB
from steppe.jobspec.schema import (
    BOOL,
    DURATION,
    INT,
    INTS,
    SPAN,
    SPAN_OR_NEVER,
    TEXT,
    TEXTS,
    Attr,
    Many,
    One,
)
from steppe.structs import InvalidJob, SteppeError

WEB = """job "web" {
  group "front" {
    count = 2
    network {
      port "any" {}
      port "http" { static = 80 }
    }
    task "app" {
      driver = "docker"
      env { ZONE = "${meta.zone}" }
      resources { cpu = 250 }
    }
  }
}
"""


def job(body):
    return parse_job(f'job "j" {{\n{body}\n}}')


def group(body):
    return job(f'group "g" {{\n{body}\n}}')["TaskGroups"][0]


def task(body):
    return group(f'task "t" {{\n{body}\n}}')["Tasks"][0]


def test_a_job_has_no_defaults_until_it_is_loaded():
    assert job('id = "other"\npriority = "7"\nregion = null') == {
        "ID": "other",
        "Name": "j",
        "Priority": 7,
        "Dispatched": False,
    }


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('attribute = "a"\nvalue = true', ("a", "=", "true")),
        ('attribute = "a"\nsemver = ">= 1"', ("a", "semver", ">= 1")),
        ('attribute = "a"\nset_contains_any = "x,y"', ("a", "set_contains_any", "x,y")),
        ("distinct_hosts = true", ("", "distinct_hosts", "true")),
        ('distinct_property = "a"\nvalue = 2', ("a", "distinct_property", "2")),
    ],
)
def test_constraint_shorthands(body, expected):
    (constraint,) = job(f"constraint {{\n{body}\n}}")["Constraints"]
    assert constraint == dict(zip(("LTarget", "Operand", "RTarget"), expected, strict=True))


def test_ports_are_sorted_into_reserved_and_dynamic():
    (network,) = parse_job(WEB)["TaskGroups"][0]["Networks"]
    assert [(each["Label"], each["Value"]) for each in network["ReservedPorts"]] == [("http", 80)]
    assert [each["Label"] for each in network["DynamicPorts"]] == ["any"]


def test_tasks_inherit_vault_and_secrets_and_a_lone_task_gets_a_group():
    groups = job("""
        vault { role = "job" }
        secret "job" {}
        group "g" {
          vault { role = "group" }
          secret "group" {}
          task "t" {
            secret "task" {}
          }
        }
        task "lone" {}
    """)["TaskGroups"]
    tasks = [each["Tasks"][0] for each in groups]
    assert [each["Name"] for each in groups] == ["lone", "g"]
    assert [each["Vault"]["Role"] for each in tasks] == ["job", "group"]
    secrets = [[secret["Name"] for secret in each["Secrets"]] for each in tasks]
    assert secrets == [["job"], ["task", "group", "job"]]


def test_driver_config_keeps_its_shape():
    assert task("""config {
        ratio  = 0.5
        unset  = null
        labels = { a = { b = 1 } }
        mounts = [{ a = 1 }]
        mount { a = 1 }
        mount "x" "y" { a = 2 }
    }""")["Config"] == {
        "ratio": 0.5,
        "labels": [{"a": {"b": 1}}],
        "mounts": [{"a": 1}],
        "mount": [{"a": 1}, {"x": [{"y": [{"a": 2}]}]}],
    }


def test_task_blocks():
    parsed = task("""
        kill_timeout = "1m0.5s"
        env = { "a.b" = 1 }
        identity { name = "extra" }
        identity { env = true }
        scaling "mem" { max = 9 }
        template { data = "x" }
    """)
    assert parsed["KillTimeout"] == 60_500_000_000
    assert parsed["Env"] == {"a.b": "1"}
    assert parsed["Identity"]["Env"] is True
    assert [each["Name"] for each in parsed["Identities"]] == ["extra"]
    assert parsed["ScalingPolicies"][0]["Type"] == "vertical_mem"
    defaults = {"ChangeMode": "restart", "Perms": "0644", "Splay": 5 * 10**9}
    assert parsed["Templates"] == [{"EmbeddedTmpl": "x", "ErrMissingKey": False, **defaults}]


def test_service_blocks():
    (service,) = group("""service {
        check {
          header { Accept = ["a", "b"] }
        }
        connect {
          gateway {
            proxy {
              envoy_gateway_bind_addresses "lan" { port = 1 }
            }
          }
        }
    }""")["Services"]
    assert service["Checks"][0]["Header"] == {"Accept": ["a", "b"]}
    addresses = service["Connect"]["Gateway"]["Proxy"]["EnvoyGatewayBindAddresses"]
    assert addresses == {"lan": {"Name": "lan", "Address": "", "Port": 1}}


def test_dynamic_blocks_nest_and_keep_their_place():
    groups = job("""
        group "first" {}
        dynamic "group" {
          for_each = { b = ["x", "y"], a = [] }
          iterator = each
          labels   = [each.key]
          content {
            dynamic "task" {
              for_each = each.value
              labels   = ["${each.key}-${task.key}-${task.value}"]
              content {}
            }
          }
        }
        group "last" {}
    """)["TaskGroups"]
    assert [each["Name"] for each in groups] == ["first", "a", "b", "last"]
    assert [each["Name"] for each in groups[2]["Tasks"]] == ["b-0-x", "b-1-y"]


SAMPLES = {TEXT: '"a"', INT: 1, BOOL: "true", DURATION: '"1s"', TEXTS: '["a"]', INTS: [1]}
SAMPLES |= {SPAN: '"1s"', SPAN_OR_NEVER: '"never"'}


def every_field(schema):
    for name, field in schema.fields.items():
        if isinstance(field, One | Many):
            label = '"cpu"' if field.schema.label else ""
            yield f"{name} {label} {{\n{''.join(every_field(field.schema))}}}\n"
        elif not isinstance(field, Attr):
            yield f"{name} {{}}\n"
        elif not (name == "type" and "policy" in schema.fields):
            yield f"{name} = {SAMPLES.get(field.kind, '{}')}\n"


def test_every_field_survives_api_json_in_any_letter_case():
    parsed = job("".join(every_field(JOB)))
    text = json.dumps({"Job": parsed | {"Unknown": 1}})
    assert '"_' not in text
    assert parse_job(text) == parsed
    lower = text.replace('"TaskGroups"', '"taskgroups"').replace('"MemoryMB"', '"memorymb"')
    assert parse_job(lower.replace('"Job"', '"job"')) == parsed
    assert parse_job(json.dumps(parsed)) == parsed


def test_hcl_json_syntax_gives_the_same_job():
    app = {"driver": "docker", "env": {"ZONE": "${meta.zone}"}, "resources": [{"cpu": 250}]}
    ports = {"for_each": {"any": 0, "http": 80}, "iterator": "p", "labels": ["${p.key}"]}
    network = {"dynamic": {"port": ports | {"content": {"static": "${p.value}"}}}}
    front = {"//": "a comment", "count": "${local.n}", "network": network, "task": {"app": app}}
    document = {
        "variable": {"n": {"type": "number", "default": 1}},
        "locals": {"n": "${var.n + 1}"},
        "job": {"web": {"group": [{"front": front}]}},
    }
    assert parse_job(json.dumps(document)) == parse_job(WEB)


@pytest.mark.parametrize("text", [WEB, json.dumps(parse_job(WEB), indent=1)])
def test_a_file_saved_on_windows_reads_the_same(write, text):
    saved = "\ufeff" + text.rstrip().replace("\n", "\r\n").replace("  ", "\t")
    assert read_job(write("web.nomad", saved)) == parse_job(saved) == parse_job(WEB)


def test_a_file_sees_the_environment_and_the_working_folder(write, monkeypatch):
    monkeypatch.setenv("NOMAD_VAR_name", "region.txt")
    write("region.txt", "north")
    text = 'variable "name" {}\njob "j" { region = file(var.name) }'
    assert read_job(write("jobs/j.hcl", text))["Region"] == "north"


def test_loading_from_a_stream_fills_in_defaults():
    loaded = load_job(io.BytesIO(WEB.encode()))
    assert (loaded.id, loaded.priority) == ("web", 50)
    assert loaded.groups[0].tasks[0].resources.cpu == 250


def test_every_fault_of_a_job_has_its_place(write):
    text = WEB.replace("= 2\n", "= -2\n").replace("80", "70000").replace('driver = "docker"', "")
    with pytest.raises(InvalidJob) as caught:
        load_job(write("web.hcl", text))
    assert str(caught.value).startswith("web.hcl: ")
    places = {each.path: each.message.rpartition(" ")[2] for each in caught.value.faults}
    assert places == {
        "groups[0].count": "(web.hcl:3:5)",
        "groups[0].networks[0].ports[0].static": "(web.hcl:6:21)",
        "groups[0].tasks[0].driver": "(web.hcl:8:5)",
    }


def test_a_wrong_type_in_api_json_has_its_place(write):
    name = write("j.json", '{"Job": {"ID": "j", "TaskGroups": [{\n  "count": "two"}]}}')
    with pytest.raises(InvalidJob, match=r"groups\[0\]\.count: .*\(j\.json:2:3\)"):
        load_job(name)


@pytest.mark.parametrize(("name", "reason"), [("missing", "no such file"), (".", "is a directory")])
def test_an_unreadable_file(write, name, reason):
    with pytest.raises(SteppeError, match=f"cannot read {name}: {reason}"):
        read_job(name)


def test_importing_leaves_heavy_libraries_alone():
    heavy = {"sqlalchemy", "numpy", "yaml", "bcrypt", "cryptography", "regex"}
    code = "import sys, steppe.jobspec; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert heavy.isdisjoint(loaded.decode().split())
