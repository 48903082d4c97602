import pytest
from attrs import evolve

from steppe import mock
from steppe.devices import Handover, cdi_document, discover, hand_over
from steppe.structs import (
    AllocatedDevice,
    AllocatedResources,
    AllocatedTask,
    Job,
    NotFound,
    Task,
    TaskGroup,
    nodes_from_entries,
)
from support.machine import T4

NO_NVIDIA = {"NVIDIA_VISIBLE_DEVICES": "void", "CUDA_VISIBLE_DEVICES": ""}
NO_INTEL = {"ZE_AFFINITY_MASK": "9999"}


@pytest.fixture
def node(machine):
    for number in (1, 2, 10):
        machine.card(number, tiles=2)
    machine.card(0, pci_id="0x46a6")
    rows = f"{T4}\n{T4.replace('GPU-a', 'GPU-b')}"
    return nodes_from_entries(
        [discover(machine.root, monitoring=True, nvidia_smi=lambda *_: rows)]
    )[0]


def intel(*ids, name="i915-56c0", **share):
    return AllocatedDevice(vendor="intel", type="gpu", name=name, ids=ids, **share)


def tiles(name="i915-56c0", **taken):
    return intel(*taken, name=name, millicores=500, tiles=taken.values())


def nvidia(*ids, **share):
    return AllocatedDevice(vendor="nvidia", type="gpu", name="Tesla T4", ids=ids, **share)


def listing(*groups, name="n"):
    """A node from a node file, with a group of NVIDIA cards for each of these."""
    kinds = ({"vendor": "nvidia", "type": "gpu", "name": m} for m in ("Tesla T4", "A100"))
    devices = [kind | each for kind, each in zip(kinds, groups, strict=False)]
    return nodes_from_entries(
        [{"name": name, "cpu": 1, "memory": 1, "disk": 1, "devices": devices}]
    )[0]


def holding(node, *devices, env=None, driver="exec"):
    tasks = [Task(name="main", driver=driver, env=env or {}), Task(name="log", driver="exec")]
    job = Job(id="j", groups=[TaskGroup(name="g", tasks=tasks)])
    granted = {"main": AllocatedTask(devices=devices), "log": AllocatedTask()}
    resources = AllocatedResources(tasks=granted)
    return evolve(mock.alloc(), job=job, group="g", node_id=node.id, resources=resources)


def given(node, *devices, **task):
    return hand_over(holding(node, *devices, **task), "main", node)


def test_an_intel_card(node):
    assert given(node, intel("card2")) == Handover(
        files=["/dev/dri/card2", "/dev/dri/renderD188"],
        mounts=[f"/dev/dri/by-path/pci-0000:02:00.0-{each}" for each in ("card", "render")],
        cdi_names=["intel.cdi.k8s.io/gpu=card2"],
        env=NO_NVIDIA,
    )


def test_nvidia_cards_of_several_asks(node):
    uuids = "GPU-b,GPU-a"
    assert given(node, nvidia("GPU-b"), nvidia("GPU-a")) == Handover(
        cdi_names=["nvidia.com/gpu=GPU-b", "nvidia.com/gpu=GPU-a"],
        env={"NVIDIA_VISIBLE_DEVICES": uuids, "CUDA_VISIBLE_DEVICES": uuids} | NO_INTEL,
    )


def test_a_task_is_kept_from_its_neighbours_cards(node):
    alloc = holding(node, intel("card1"), nvidia("GPU-a"))
    assert hand_over(alloc, "log", node) == Handover(env=NO_NVIDIA | NO_INTEL)
    assert hand_over(alloc, "log", evolve(node, devices=[])) == Handover()


BARE = "0f0f0f0f-1234-5678-9abc-def012345678"


@pytest.mark.parametrize(
    ("node", "held", "names"),
    [
        (listing({"count": 12}), ["n-Tesla T4-11", "n-Tesla T4-1"], "11,1"),
        (listing({"count": 2}, name="GPU-1"), ["GPU-1-Tesla T4-1"], "1"),
        (listing({"count": 2}, {"count": 2}), ["n-A100-0"], "2"),
        (listing({"ids": ["left", "right"], "unhealthy": ["left"]}), ["right"], "1"),
        (listing({"ids": ["3", "02"]}), ["3", "02"], "3,2"),
        (listing({"count": 2}, {"ids": ["1"]}), ["n-Tesla T4-1"], "2"),
        pytest.param(listing({"ids": ["GPU-a", "b"]}), ["b", "GPU-a"], "1,0", id="one form"),
        pytest.param(listing({"ids": [BARE]}), [BARE], "0", id="a Jetson"),
        pytest.param(listing({"count": 1}), ["n-Tesla T4-1", "n-Tesla T4-0"], "0", id="one gone"),
    ],
)
def test_cards_with_no_uuid_are_named_by_their_indices_in_pci_order(node, held, names):
    env = {"NVIDIA_VISIBLE_DEVICES": names, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    cdi_names = [f"nvidia.com/gpu={each}" for each in names.split(",")]
    bare = env | {"CUDA_VISIBLE_DEVICES": names}
    assert given(node, nvidia(*held)) == Handover(cdi_names=cdi_names, env=bare)
    assert given(node, nvidia(*held), driver="docker") == Handover(cdi_names=cdi_names, env=env)


@pytest.mark.parametrize(
    ("ids", "held", "name"),
    [
        (["GPU-a", BARE], BARE, f"GPU-{BARE}"),
        ([f"MIG-{BARE}"], f"MIG-{BARE}", f"MIG-{BARE}"),
        pytest.param(["GPU-a"], "GPU-b", "GPU-b", id="a UUID that has left"),
        pytest.param(["a"], "b", "", id="a name that has left"),
    ],
)
def test_uuids(ids, held, name):
    env = given(listing({"ids": ids}), nvidia(held), driver="docker").env
    assert env == {"NVIDIA_VISIBLE_DEVICES": name or "void", "CUDA_VISIBLE_DEVICES": name}


@pytest.mark.parametrize(
    ("devices", "portion"),
    [
        ([nvidia("GPU-a", "GPU-b", millicores=250)], "0.25"),
        ([intel("card1", millicores=1)], "0.001"),
        ([nvidia("GPU-a", memory=100)], "1"),
        pytest.param([nvidia("GPU-a", millicores=200)] * 2, "0.4", id="two parts of one card"),
        ([nvidia("GPU-a", millicores=700), nvidia("GPU-b", millicores=300)], "0.3"),
    ],
)
def test_portion(node, devices, portion):
    assert given(node, *devices).env["GPU_PORTION"] == portion


@pytest.mark.parametrize(
    ("devices", "flat", "composite"),
    [
        ([tiles(card1=[1], card2=[0])], "1,2", "0.1,1.0"),
        pytest.param([tiles(card10=[0], card2=[1])], "1,2", "0.1,1.0", id="the machine's order"),
        pytest.param([tiles(card2=[0]), tiles(card2=[1])], "0,1", "0.0,0.1", id="one card twice"),
        pytest.param([intel("card1"), tiles(card2=[1])], "0,1,3", "0,1.1", id="beside a whole one"),
        pytest.param([tiles("i915-46a6", card0=[0]), tiles(card1=[1])], "0,2", "0,1.1", id="mixed"),
        pytest.param([tiles("i915-46a6", card0=[0])], None, None, id="a card of one tile"),
        pytest.param([intel("card1", millicores=500)], None, None, id="no tile ask"),
    ],
)
def test_mask(node, devices, flat, composite):
    assert given(node, *devices).env.get("ZE_AFFINITY_MASK") == flat
    own = {"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}
    assert given(node, *devices, env=own).env.get("ZE_AFFINITY_MASK") == composite


@pytest.mark.parametrize(
    ("own", "mask"),
    [
        ({}, "0,3,4,6"),
        ({"ZE_ENABLE_PCI_ID_DEVICE_ORDER": "1"}, "0,1,4,5"),
        ({"ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}, "0.0,1.1,2.0,3"),
    ],
)
def test_the_mask_counts_discrete_cards_first_and_by_pci_address(machine, own, mask):
    machine.card(0, pci_id="0x46a6", address="0000:00:02.0")
    machine.card(1, tiles=2, address="10000:01:00.0")
    machine.card(2, tiles=2, address="2000:9a:00.0", pci_id="0x0bd5")
    machine.card(3, tiles=2, address="0000:a0:00.0")
    (node,) = nodes_from_entries([discover(machine.root)])
    held = (
        intel("card0", name="i915-46a6"),
        tiles(card1=[0], card3=[0]),
        tiles("i915-0bd5", card2=[1]),
    )
    assert given(node, *held, env=own).env["ZE_AFFINITY_MASK"] == mask


def test_a_monitor_gets_the_files_of_every_card(node):
    watcher = AllocatedDevice(vendor="intel", type="monitoring", name="i915", ids=["all"])
    files = [path for group in node.devices[:2] for card in group.instances for path in card.files]
    handed = given(node, watcher)
    assert (handed.files, handed.env, len(files)) == (tuple(files), NO_NVIDIA, 8)
    assert sorted(handed.cdi_names) == [f"intel.cdi.k8s.io/gpu=card{n}" for n in (0, 1, 10, 2)]
    assert sorted(given(node, intel("card1"), watcher).files) == sorted(files)


@pytest.mark.parametrize(("hierarchy", "mask"), [("FLAT", "3"), ("COMPOSITE", "2.0")])
def test_a_monitors_mask_counts_the_cards_that_it_watches(node, hierarchy, mask):
    """It sees card0, of one tile, and card1, of two, before its own."""
    watcher = AllocatedDevice(vendor="intel", type="monitoring", name="i915", ids=["all"])
    alloc = holding(node, tiles(card2=[0]), watcher, env={"ZE_FLAT_DEVICE_HIERARCHY": hierarchy})
    assert hand_over(alloc, "main", node).env["ZE_AFFINITY_MASK"] == mask


def test_a_card_that_has_left_has_only_its_name(node):
    assert given(node, intel("card7")) == Handover(
        cdi_names=["intel.cdi.k8s.io/gpu=card7"], env=NO_NVIDIA
    )


def test_another_task_or_node_is_refused(node):
    alloc = holding(node, intel("card1"))
    with pytest.raises(NotFound, match='no task "mian"'):
        hand_over(alloc, "mian", node)
    with pytest.raises(NotFound, match="is not on the node"):
        hand_over(alloc, "main", evolve(node, id="other"))


def test_the_cdi_document_resolves_what_is_handed_over(node):
    document, handed = cdi_document(node), given(node, intel("card2"))
    edits = {f"{document['kind']}={e['name']}": e["containerEdits"] for e in document["devices"]}
    assert (document["cdiVersion"], len(edits)) == ("0.5.0", 4)
    own = edits[handed.cdi_names[0]]
    assert tuple(each["path"] for each in own["deviceNodes"]) == handed.files
    assert tuple(e["containerPath"] for e in own["mounts"] if "ro" in e["options"]) == handed.mounts


def test_there_is_no_cdi_document_without_a_card():
    with pytest.raises(NotFound, match="has no Intel card"):
        cdi_document(listing({"count": 1}))
