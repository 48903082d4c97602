import json

import pytest

from steppe.jobspec import load_namespace, load_node_pool, load_volumes
from steppe.structs import Capability, HostVolume, InvalidInput, Namespace, NodePool

CSI = """
type         = "csi"
id           = "photos"
plugin_id    = "disks"
capacity_min = "1.5GiB"
capacity_max = "2G"
capability {
  access_mode     = "multi-node-reader-only"
  attachment_mode = "block-device"
}
topology_request {
  required {
    topology { segments { zone = "a", "example.com/row" = 1 } }
    topology { segments = { zone = "b" } }
  }
}
secrets { password = "hunter2" }
"""
SEGMENTS = [{"zone": "a", "example.com/row": "1"}, {"zone": "b"}]
CSI_JSON = {
    "type": "csi",
    "id": "photos",
    "plugin_id": "disks",
    "capacity_min": "1.5GiB",
    "capacity_max": "2G",
    "capability": [{"access_mode": "multi-node-reader-only", "attachment_mode": "block-device"}],
    "topology_request": {"required": [{"topology": {"segments": each}} for each in SEGMENTS]},
    "secrets": [{"password": "hunter2"}],
}


@pytest.mark.parametrize("text", [CSI, json.dumps(CSI_JSON), json.dumps([CSI_JSON])])
def test_a_csi_volume(write, text):
    (volume,) = load_volumes(write("volume", text))
    assert (volume.id, volume.plugin_id) == ("photos", "disks")
    assert list(volume.capabilities) == [Capability("multi-node-reader-only", "block-device")]
    assert list(volume.required_topologies) == SEGMENTS
    assert volume.extra == {"RequestedCapacityMin": 3 * 2**29, "RequestedCapacityMax": 2 * 10**9}
    assert "hunter2" not in repr(volume)


def test_a_host_volume(write):
    text = 'type = "host"\nname = "data"\nnode_id = "n1"\nhost_path = "/srv"'
    assert load_volumes(write("v", text)) == [HostVolume(name="data", node_id="n1", path="/srv")]


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", 'add type = "csi"'),
        ("[]", "no volumes"),
        ('{"Type": "csi", "PluginID": "a"}', '"type" and "plugin_id"'),
        ('type = "nfs"', '"csi" or "host"'),
        ('type = "csi"\nplugin = "a"', 'did you mean "plugin_id"?'),
        ('type = "csi"\ncapacity_min = "big"', "not a size"),
    ],
)
def test_a_wrong_volume_file(write, refusal, text, advice):
    assert advice in refusal(load_volumes, write("v", text)).message


def test_a_fault_in_a_volume_has_its_place(write):
    with pytest.raises(InvalidInput, match=r"access_mode: .*\(v:8:3\)"):
        load_volumes(write("v", CSI.replace("multi-node-reader-only", "shared")))


@pytest.mark.parametrize(
    "text",
    [
        'node_pool "gpu" {\nmeta { a = 1 }\nscheduler_config { scheduler_algorithm = "spread" }\n}',
        '{"node_pool": {"gpu": {"meta": {"a": 1}, '
        '"scheduler_config": {"scheduler_algorithm": "spread"}}}}',
        '{"Name": "gpu", "Meta": {"a": "1"}, '
        '"SchedulerConfiguration": {"SchedulerAlgorithm": "spread"}}',
    ],
)
def test_a_node_pool(write, text):
    expected = NodePool(name="gpu", meta={"a": "1"}, algorithm="spread")
    assert load_node_pool(write("pool", text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        'name = "lab"\nmeta { a = 1 }',
        '{"Name": "lab", "Meta": {"a": "1"}, "Hash": "", "CreateIndex": 4, "ModifyIndex": 5}',
    ],
)
def test_a_namespace(write, text):
    assert load_namespace(write("ns", text)) == Namespace(name="lab", meta={"a": "1"})


@pytest.mark.parametrize(
    ("load", "more", "meant"),
    [
        (load_namespace, '"Descripton": "a"', "Description"),
        (load_node_pool, '"scheduler_config": {}', "SchedulerConfiguration"),
        (load_node_pool, '"SchedulerConfiguration": {"Algorithm": "spread"}', "SchedulerAlgorithm"),
    ],
)
def test_a_misspelt_key_in_api_json_is_not_dropped(write, refusal, load, more, meant):
    error = refusal(load, write("file", f'{{"Name": "a",\n{more}}}'))
    assert (error.line, error.message.split()[-1]) == (2, f'"{meant}"?')
