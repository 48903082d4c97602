"""Host volumes and CSI volumes."""

import pytest

from steppe import mock
from steppe.structs import Capability, CSIVolume, HostVolume, Namespace, NodePlugin, VolumeRequest
from steppe.structs.node import NodeVolume
from support.placement import add_nodes, admitted, group, homes, job, only_on, refusals, run

SOLE, SHARED = "single-node-writer", "multi-node-multi-writer"
NO_HOST_VOLUME = "missing compatible host volumes"
both_schedulers = pytest.mark.parametrize("kind", ["service", "system"])


def host(**fields):
    return {"v": VolumeRequest(source="data", **fields)}


def csi(source="data", mode=SOLE, **fields):
    modes = {"access_mode": mode, "attachment_mode": "file-system"}
    return {source: VolumeRequest(type="csi", source=source, **modes, **fields)}


def add_dynamic(harness, node, mode=SOLE, attachment="file-system", **fields):
    offer = [Capability(mode, attachment)]
    volume = HostVolume(name="data", node_id=node, capabilities=offer, **fields)
    harness.cluster.register_volume(volume)


def storage(plugin="ebs", **settings):
    return {"csi_plugins": {plugin: NodePlugin(**settings)}}


def add_csi(harness, name="data", modes=(SOLE,), plugin="ebs", **fields):
    offer = [Capability(each) for each in modes]
    harness.cluster.register_volume(
        CSIVolume(id=name, plugin_id=plugin, capabilities=offer, **fields)
    )


@pytest.mark.parametrize(("read_only", "passing"), [(False, "a"), (True, "ab")])
def test_static_host_volume_must_be_writable_for_a_writer(harness, read_only, passing):
    offers = {"a": ("data", False), "b": ("data", True), "c": ("logs", False)}
    for node, (name, flag) in offers.items():
        add_nodes(harness, **{node: {"host_volumes": {name: NodeVolume(read_only=flag)}}})
    assert admitted(harness, group(volumes=host(read_only=read_only))) == passing


@pytest.mark.parametrize(
    ("request_fields", "passing"),
    [
        ({}, "a"),
        ({"read_only": True}, "b"),
        ({"read_only": True, "access_mode": SOLE}, ""),
        ({"attachment_mode": "block-device"}, "c"),
        ({"access_mode": "single-node-multi-writer"}, "f"),
        ({"access_mode": "single-node-multi-writer", "read_only": True}, "f"),
    ],
)
def test_dynamic_host_volume_must_offer_the_modes(harness, request_fields, passing):
    add_nodes(harness, **{name: {} for name in "abcdef"})
    harness.cluster.apply_namespace(Namespace(name="team"))
    add_dynamic(harness, "a")
    add_dynamic(harness, "b", "single-node-reader-only")
    add_dynamic(harness, "c", attachment="block-device")
    add_dynamic(harness, "d", state="pending")
    add_dynamic(harness, "e", namespace="team")
    add_dynamic(harness, "f", "single-node-multi-writer")
    assert admitted(harness, group(volumes=host(**request_fields))) == passing


@pytest.mark.parametrize(
    ("mode", "placed"), [("single-node-single-writer", 1), ("single-node-multi-writer", 3)]
)
def test_single_writer_host_volume_takes_one_writer_of_any_job(harness, mode, placed):
    add_nodes(harness, a={})
    add_dynamic(harness, "a", mode)
    jobs = [job(group(count=count, volumes=host(access_mode=mode))) for count in (2, 1)]
    assert sum(len(run(harness, each)) for each in jobs) == placed


def test_sticky_host_volume_keeps_its_replacement(harness):
    add_nodes(harness, a={}, snug={"cpu": 700})
    add_dynamic(harness, "a")
    run(harness, job(group(volumes=host(sticky=True)), id="db"))
    add_dynamic(harness, "snug")
    (moved,) = run(harness, job(group(volumes=host(sticky=True), cpu=600), id="db"))
    assert (moved.node_name, moved.job.version) == ("a", 1)
    scaled = run(harness, job(group(count=2, volumes=host(sticky=True), cpu=600), id="db"))
    assert homes(scaled) == ["a", "snug"]


def test_per_alloc_host_volume_follows_the_index(harness):
    for node, name in {"a": "data[1]", "b": "data[0]", "c": "data"}.items():
        add_nodes(harness, **{node: {"host_volumes": {name: NodeVolume()}}})
    db = job(group(count=3, volumes=host(per_alloc=True)))
    assert refusals(harness, db) == {NO_HOST_VOLUME: 3}
    assert homes(harness.allocs(db)) == ["b", "a"]


def test_per_alloc_csi_volume_follows_the_index(harness):
    add_nodes(harness, **{zone: storage(topology={"zone": zone}) for zone in "ab"})
    add_csi(harness, "data[0]", required_topologies=[{"zone": "b"}])
    add_csi(harness, "data[1]", required_topologies=[{"zone": "a"}])
    db = job(group(count=3, volumes=csi(per_alloc=True)))
    assert refusals(harness, db) == {"missing CSI Volume data[2]": 2}
    assert homes(harness.allocs(db)) == ["b", "a"]


@pytest.mark.parametrize("kind", ["service", "batch", "system", "sysbatch"])
def test_csi_volume_is_looked_up_in_the_namespace_of_the_job(harness, kind):
    add_nodes(harness, a=storage())
    harness.cluster.apply_namespace(Namespace(name="team"))
    add_csi(harness, namespace="team")
    user = group(volumes=csi())
    assert refusals(harness, job(user, type=kind)) == {"missing CSI Volume data": 1}
    assert homes(run(harness, job(user, type=kind, namespace="team"))) == ["a"]


def test_same_id_in_two_namespaces_is_two_volumes(harness):
    add_nodes(harness, a=storage("ebs"), b=storage("ceph"))
    harness.cluster.apply_namespace(Namespace(name="team"))
    for namespace, plugin, home in [("default", "ebs", "a"), ("team", "ceph", "b")]:
        add_csi(harness, namespace=namespace, plugin=plugin)
        db = job(group(volumes=csi()), id="db", namespace=namespace)
        assert homes(run(harness, db)) == [home]


@both_schedulers
def test_each_node_shows_its_first_csi_refusal(harness, kind):
    add_nodes(
        harness,
        a={},
        b=storage(healthy=False, max_volumes=1),
        c=storage(max_volumes=1),
        d=storage(topology={"zone": "south"}),
    )
    add_csi(harness, "other")
    add_csi(harness, required_topologies=[{"zone": "north"}])
    run(harness, job(group(volumes=csi("other")), constraints=only_on("c")))
    assert refusals(harness, job(group(volumes=csi()), type=kind)) == {
        "CSI plugin ebs is missing from client a": 1,
        "CSI plugin ebs is unhealthy on client b": 1,
        "CSI plugin ebs has the maximum number of volumes on client c": 1,
        "did not meet topology requirement": 1,
    }


def test_topology_is_any_one_whose_segments_the_node_includes(harness):
    segments = {"a": {"zone": "1", "rack": "7"}, "b": {"zone": "2"}, "c": {"zone": "2", "os": "x"}}
    add_nodes(harness, **{name: storage(topology=each) for name, each in segments.items()})
    add_csi(harness, modes=[SHARED], required_topologies=[{"zone": "1"}, segments["c"]])
    assert admitted(harness, group(volumes=csi(mode=SHARED))) == "ac"


def test_required_topologies_bind_only_through_registration(harness):
    add_nodes(harness, a=storage())
    harness.state.upsert_volume(mock.csi_volume("ebs", id="data", required_topologies=[{"z": "1"}]))
    assert admitted(harness, group(volumes=csi())) == "a"


@both_schedulers
@pytest.mark.parametrize(
    ("read_only", "ending"),
    [(True, "has exhausted its available reader claims"), (False, "is read-only")],
)
def test_volume_waits_for_its_controller(harness, kind, read_only, ending):
    add_nodes(harness, a=storage(requires_controller=True))
    add_csi(harness)
    db = job(group(volumes=csi(read_only=read_only)), type=kind, constraints=only_on("a"))
    assert refusals(harness, db) == {f"CSI volume data is unschedulable or {ending}": 1}
    add_nodes(harness, b=storage(requires_controller=True, controller=True))
    harness.settle()
    assert homes(harness.allocs(db)) == ["a"]


@pytest.mark.parametrize(
    ("offered", "first", "second", "refusal"),
    [
        ([SOLE], (SOLE, False), (SOLE, False), "has exhausted its available writer claims"),
        ([SOLE], (SOLE, False), (SOLE, True), None),
        ([SHARED], (SHARED, False), (SHARED, False), None),
        (
            [SOLE, SHARED],
            (SOLE, False),
            (SHARED, False),
            "has exhausted its available writer claims",
        ),
        (
            ["multi-node-single-writer"],
            ("multi-node-single-writer", True),
            ("multi-node-single-writer", False),
            None,
        ),
        (
            ["multi-node-reader-only", SOLE],
            ("multi-node-reader-only", True),
            (SOLE, False),
            "is unschedulable or is read-only",
        ),
    ],
)
def test_first_claim_fixes_the_mode_from_the_plan_on(harness, offered, first, second, refusal):
    add_nodes(harness, a=storage())
    add_csi(harness, modes=offered)
    early, late = (job(group(volumes=csi(mode=m, read_only=r))) for m, r in (first, second))
    harness.submit(early)
    if refusal:
        assert refusals(harness, late) == {f"CSI volume data {refusal}": 1}
        holders = harness.allocs(early)
        harness.cluster.stop_job(early.id)
        harness.settle()
        assert harness.allocs(late) == []
        harness.report(holders, "complete")
    assert homes(run(harness, late)) == ["a"]


def test_volume_with_no_writable_mode_refuses_a_writer(harness):
    add_nodes(harness, a=storage())
    add_csi(harness, modes=["multi-node-reader-only"])
    reason = "CSI volume data is unschedulable or is read-only"
    assert refusals(harness, job(group(volumes=csi()))) == {reason: 1}


@both_schedulers
def test_single_writer_volume_takes_no_second_writer_of_the_same_job(harness, kind):
    add_nodes(harness, a=storage(), b=storage())
    add_csi(harness)
    assert len(run(harness, job(*(group(n, volumes=csi()) for n in "xy"), type=kind))) == 1


def test_replacement_waits_for_its_own_stopped_writer(harness):
    add_nodes(harness, a=storage())
    add_csi(harness)
    (old,) = run(harness, job(group(volumes=csi()), id="db"))
    (new,) = run(harness, job(group(volumes=csi(), cpu=600), id="db"))
    assert new.waits_for == (old.id,)


def test_max_volumes_counts_each_attached_volume_once(harness):
    add_nodes(harness, a=storage(max_volumes=2))
    for name in ("one", "two", "three"):
        add_csi(harness, name, [SHARED])
    asks = [["one", "two", "three"], ["one"], ["two", "one"], ["three"], ["two"]]
    volumes = [{name: csi(name, SHARED)[name] for name in names} for names in asks]
    placed = [len(run(harness, job(group(count=2, volumes=each)))) for each in volumes]
    assert placed == [0, 2, 2, 0, 2]
