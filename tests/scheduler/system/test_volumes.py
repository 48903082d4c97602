"""A system job finds a CSI volume in its own namespace."""

import pytest

from steppe import mock
from steppe.structs import Namespace, NodePlugin, VolumeRequest
from support.lifecycle import ids, process

NAMESPACE = "non-default-namespace"
ZONES = [f"zone-{number}" for number in range(4)]
FIRST_ZONE = [{"zone": "zone-0"}]

pytestmark = pytest.mark.parametrize("make", [mock.system_job, mock.sysbatch_job])


def set_up(harness, make, plugin_of, **volume):
    """Twelve nodes in four zones, a volume for the first zone, and a job that asks for it."""
    harness.state.upsert_nodes(
        mock.node(
            datacenter=zone,
            csi_plugins={plugin_of(zone): NodePlugin(max_volumes=3, topology={"zone": zone})},
        )
        for zone in ZONES * 3
    )
    harness.state.upsert_namespace(Namespace(name=NAMESPACE))
    harness.state.upsert_volume(
        mock.csi_volume(plugin_of("zone-0"), "multi-node-multi-writer", id="myvolume", **volume)
    )
    request = VolumeRequest(name="unique", type="csi", source="myvolume")
    job = make(namespace=NAMESPACE, datacenters=ZONES)
    return harness.state.upsert_job(mock.with_group(job, volumes={"myvolume": request}))


@pytest.mark.parametrize(
    ("plugin_of", "volume"),
    [
        pytest.param("test-plugin-{}".format, {"required_topologies": FIRST_ZONE}, id="by plugin"),
        pytest.param(lambda zone: "test-plugin", {"topologies": FIRST_ZONE}, id="by topology"),
    ],
)
def test_it_runs_where_the_volume_is_reachable(harness, make, plugin_of, volume):
    job = set_up(harness, make, plugin_of, namespace=NAMESPACE, **volume)
    done = process(harness, job)
    (plan,) = harness.plans
    reachable = ids(node for node in harness.state.nodes() if node.datacenter == "zone-0")
    assert (plan.annotations, harness.created_evals, done.blocked_eval) == (None, [], "")
    assert len(reachable) == 3
    assert sorted(each.node_id for each in harness.allocs(job)) == sorted(reachable)
    assert (done.queued, done.failed) == ({job.groups[0].name: 0}, {})


def test_a_volume_of_another_namespace_is_missing(harness, make):
    job = set_up(harness, make, "test-plugin-{}".format, required_topologies=FIRST_ZONE)
    (failure,) = process(harness, job).failed.values()
    assert failure.constraint_filtered == {"missing CSI Volume myvolume": 12}
    assert harness.plans == []
