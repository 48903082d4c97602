"""No key of a file is dropped without a word."""

import json
from datetime import timedelta

import pytest

from steppe.jobspec import (
    ParseError,
    load_job,
    load_namespace,
    load_node_pool,
    load_volumes,
    parse_job,
)
from steppe.jobspec.job_schema import JOB
from steppe.jobspec.schema import Many, One
from steppe.structs import (
    AllowList,
    DisconnectStrategy,
    InvalidInput,
    InvalidJob,
    Job,
    NamespaceCapabilities,
    job_from_api,
)
from steppe.structs.fields.declaration import input_fields
from support.http import job


def hcl(top="", group="", task="", before=""):
    inner = f'group "g" {{\n{group}\ntask "t" {{\ndriver = "exec"\n{task}\n}}\n}}'
    return f'{before}\njob "j" {{\n{top}\n{inner}\n}}'


def test_every_key_that_hcl_gives_is_read_kept_or_named():
    def unknown(schema, kind):
        for lower, (name, field) in schema.api_keys.items():
            if (known := input_fields(kind).get(lower)) is None:
                yield name
            elif isinstance(field, One | Many):
                yield from unknown(field.schema, known.inner)

    assert list(unknown(JOB, Job)) == []


@pytest.mark.parametrize(
    ("fields", "meant"),
    [
        ({"Constraint": [{"LTarget": "a"}]}, "Constraints"),
        ({"Groups": [{}]}, "TaskGroups"),
        ({"max_runtime": 5}, "MaxRuntime"),
        ({"Gang": {"Grase": 0}}, "Grace"),
        ({"group": {"Volumes": {"a": {"Readonly_": True}}}}, "ReadOnly"),
        ({"group": {"Tasks": [{"Resources": {"Memory": 9}}]}}, "MemoryMB"),
        ({"group": {"Networks": [{"ReservedPorts": [{"Values": 80}]}]}}, "Value"),
    ],
)
def test_a_misspelt_key_in_api_json_is_refused_by_every_reader(write, fields, meant):
    plain = job("a", **fields)
    with pytest.raises(InvalidJob, match=f'did you mean "{meant}"'):
        job_from_api(plain)
    text = json.dumps({"Job": plain}, indent=1)
    for read in (parse_job, lambda text: load_job(write("j", text))):
        with pytest.raises(ParseError, match=f'did you mean "{meant}"') as caught:
            read(text)
        assert caught.value.line > 2


def test_any_other_key_is_named_once_with_its_place(write, caplog):
    plain = {"Job": job("a", Comment="hello", Later=None, Off=False), "PreserveCounts": True}
    assert load_job(write("j", json.dumps(plain, indent=1))).id == "a"
    beside, inside = caplog.messages
    assert beside.startswith('j: job "a": PreserveCounts: unknown field, ignored')
    assert inside.startswith('j: job "a": Comment: unknown field, ignored')
    assert inside.endswith("(j:22:3)")


def test_a_flood_of_unknown_keys_is_refused():
    with pytest.raises(InvalidJob, match="too many unknown keys"):
        job_from_api(job("a", **{f"k{number}": 0 for number in range(50_000)}))


@pytest.mark.parametrize(
    ("parts", "named"),
    [
        ({"task": "resources { iops = 5 }"}, "iops has no effect"),
        ({"group": 'network { cidr = "10.0.0.0/8" }'}, "cidr has no effect"),
        ({"top": 'type = "batch"\nupdate { canary = 1 }'}, "batch job has no deployments"),
        (
            {"top": 'constraint {\nattribute = "a"\nvalue = "b"\nregexp = "c"\n}'},
            'regexp overrides "b"',
        ),
        (
            {"top": 'constraint {\nattribute = "a"\nversion = "1"\nsemver = "2"\n}'},
            'semver overrides "1"',
        ),
        ({"group": 'volume "v" { source = "a" }\nvolume "v" { source = "b" }'}, '"v" overrides'),
        ({"task": "config {\nmount = 1\nmount {}\n}"}, '"mount" overrides'),
        ({"before": "locals { a = 1 }\nlocals { a = 2 }"}, '"a" overrides that of line 1'),
        (
            {"before": 'variable "v" {\ntype = object({})\ndefault = { b = 1 }\n}'},
            'its type has no attribute "b"',
        ),
    ],
)
def test_what_hcl_takes_and_does_not_use_is_named(write, caplog, parts, named):
    load_job(write("j", hcl(**parts)))
    assert named in caplog.messages[0]


def test_the_older_disconnect_settings_are_honoured(write, caplog):
    older = 'max_client_disconnect = "1h"\nprevent_reschedule_on_lost = true'
    (group,) = load_job(write("j", hcl(group=older))).groups
    assert group.disconnect == DisconnectStrategy(lost_after=timedelta(hours=1), replace=False)
    assert len(caplog.messages) == 2


def test_a_namespace_file_has_its_restrictions(write, caplog):
    text = """name = "lab"
      capabilities { disabled_task_drivers = ["exec"] }
      node_pool_config {
        default = "gpu"
        allowed = []
      }
      vault { denied = ["prod-*"] }
      required_extra_claims { team = "${job.meta.team}" }"""
    found = load_namespace(write("ns", text))
    assert found.capabilities == NamespaceCapabilities(disabled_task_drivers=["exec"])
    assert found.node_pools == AllowList(default="gpu", allowed=[])
    assert (found.vault, found.consul) == (AllowList(denied=["prod-*"]), None)
    assert found.extra == {"RequiredExtraClaims": {"team": "${job.meta.team}"}}
    assert caplog.messages == []
    with pytest.raises(InvalidInput, match=r"quota: Steppe has no quotas.*\(ns:2:1\)"):
        load_namespace(write("ns", 'name = "lab"\nquota = "small"'))


CSI, HOST = (
    'type = "csi"\nid = "v"\nplugin_id = "p"\n',
    'type = "host"\nname = "v"\nnode_id = "n"\n',
)


@pytest.mark.parametrize(
    ("load", "text", "word"),
    [
        (load_volumes, CSI + 'secrets { key = "hush" }', "secrets"),
        (load_volumes, CSI + 'snapshot_id = "s"', "snapshot_id"),
        (load_volumes, CSI + 'clone_id = "s"', "clone_id"),
        (load_volumes, HOST + 'capacity_min = "1GiB"', "capacity_min"),
        (load_volumes, HOST + 'constraint { attribute = "a" }', "constraint"),
        (load_node_pool, 'node_pool "a" {\n\n\nnode_identity_ttl = "1h"\n}', "node_identity_ttl"),
    ],
)
def test_a_setting_of_a_volume_or_a_pool_with_no_effect_is_named(write, caplog, load, text, word):
    assert "hush" not in repr(load(write("f", text)))
    (message,) = caplog.messages
    assert f"{word} has no effect" in message
    assert message.endswith("(f:4:1)")


def test_an_empty_gang_in_the_wrong_place_is_named(caplog):
    tasks = [{"Name": "t", "Driver": "exec"}]
    job_from_api({"ID": "j", "TaskGroups": [{"Name": "g", "Gang": {}, "Tasks": tasks}]})
    assert "TaskGroups[0].Gang: unknown field" in caplog.text
