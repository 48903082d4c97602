"""Namespaces, node pools and volumes from API JSON."""

import pytest

from steppe.structs import Capability, InvalidInput, NodePool
from steppe.structs.nomad.api_settings import (
    csi_volume_from_api,
    host_volume_from_api,
    namespace_from_api,
    node_pool_from_api,
)

CSI = {"ID": "data", "PluginID": "ebs"}
HOST = {"Name": "data", "NodeID": "n"}


def test_pool_reads_its_scheduler_settings():
    own = {"SchedulerAlgorithm": "spread", "MemoryOversubscriptionEnabled": False}
    pool = node_pool_from_api({"Name": "gpu", "SchedulerConfiguration": own})
    assert pool == NodePool(name="gpu", algorithm="spread", memory_oversubscription=False)


def test_csi_volume_reads_its_modes_and_topologies():
    modes = [{"AccessMode": "multi-node-multi-writer", "AttachmentMode": "block-device"}]
    zones = {"Required": [{"Segments": {"zone": "a"}}]}
    volume = csi_volume_from_api(
        CSI | {"RequestedCapabilities": modes, "RequestedTopologies": zones}
    )
    assert volume.capabilities == (Capability("multi-node-multi-writer", "block-device"),)
    assert (volume.name, volume.required_topologies) == ("data", ({"zone": "a"},))


def test_secrets_of_a_csi_volume_are_not_kept():
    volume = csi_volume_from_api(CSI | {"Secrets": {"key": "x"}, "Parameters": {"type": "ssd"}})
    assert volume.extra == {"Parameters": {"type": "ssd"}}


@pytest.mark.parametrize(
    ("read", "plain", "path"),
    [
        (namespace_from_api, {}, "name"),
        (namespace_from_api, {"Name": "a b"}, "name"),
        (namespace_from_api, {"Name": "a", "Description": "x" * 257}, "description"),
        (node_pool_from_api, {"Name": "a", "SchedulerAlgorithm": "best"}, "algorithm"),
        (csi_volume_from_api, {"ID": "data"}, "plugin_id"),
        (csi_volume_from_api, CSI | {"RequestedCapabilities": []}, "capabilities"),
        (host_volume_from_api, {"Name": "data"}, "node_id"),
        (
            host_volume_from_api,
            HOST | {"RequestedCapabilities": [{"AccessMode": "multi-node-multi-writer"}]},
            "capabilities[0].access_mode",
        ),
    ],
)
def test_fault_has_its_path(read, plain, path):
    with pytest.raises(InvalidInput) as caught:
        read(plain)
    assert [fault.path for fault in caught.value.faults] == [path]


def test_error_that_quotes_half_a_surrogate_pair_can_be_printed():
    with pytest.raises(InvalidInput) as caught:
        node_pool_from_api({"Name": "a", "SchedulerAlgorithm": "\ud800"})
    assert rb'got "\ud800"' in str(caught.value).encode()
